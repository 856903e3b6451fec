"""hang_up.py COMMAND...: run a command on a terminal, and hang up once it has printed a line.

Prints the number of the signal that ends the command, or 0.
"""

import os
import pty
import sys

pid, terminal = pty.fork()
if not pid:
    os.execvp(sys.argv[1], sys.argv[1:])
os.read(terminal, 99)
os.close(terminal)
print(os.WTERMSIG(os.waitpid(pid, 0)[1]))
