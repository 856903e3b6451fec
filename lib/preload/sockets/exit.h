/* The end of a process that owns bridges. The caller of these holds no lock. */
#pragma once

/* Release the program's files, as its exit would. Devices and standard error are kept. */
void exit_release_files(void);

/* Deliver the data that the rsockets hold, or leave it to an heir. */
void exit_deliver_before_exec(void);

/* Deliver what has been written, and keep alive the sockets that other processes hold. */
void exit_finish_bridges(void);
