"""The calls that Python lacks, and the pairs of sockets that the tests of --sockets start from."""

import ctypes
import errno
import fcntl
import os
import platform
import select
import socket
import struct
import termios
import time

PATIENCE_S = 30

libc = ctypes.CDLL(None, use_errno=True)
libc.fdopen.restype = ctypes.c_void_p

NUMBERS = {
    "x86_64": {"read": 0, "write": 1, "close": 3, "ioctl": 16, "dup3": 292},
    "aarch64": {"read": 63, "write": 64, "close": 57, "ioctl": 29, "dup3": 24},
}.get(platform.machine())


def checked(result):
    if result < 0:
        raise OSError(ctypes.get_errno(), "")
    return result


def raw(name, *arguments):
    """A system call that no preloaded library sees."""
    words = [ctypes.c_long(each) if isinstance(each, int) else each for each in arguments]
    return checked(libc.syscall(ctypes.c_long(NUMBERS[name]), *words))


def stream(fd, mode=b"w"):
    return ctypes.c_void_p(libc.fdopen(fd, mode))


def replace_by_null(fd):
    null = os.open(os.devnull, os.O_RDONLY)
    os.dup2(null, fd)
    os.close(null)
    raw("close", fd)


CLOSERS = {
    "close": os.close,
    "syscall": lambda fd: raw("close", fd),
    "close_range": lambda fd: os.closerange(fd, fd + 1),
    "fclose": lambda fd: libc.fclose(stream(fd)),
    "dup2": replace_by_null,
}


def outcome(call, *arguments):
    """What the call returns, or the name of its errno."""
    try:
        return call(*arguments)
    except OSError as error:
        return errno.errorcode[error.errno]


def events_of(fd, timeout_s=0, wanted=select.POLLIN | select.POLLOUT | select.POLLRDHUP):
    poller = select.poll()
    poller.register(fd, wanted)
    return sum(events for _, events in poller.poll(timeout_s * 1000))


def unread(fd):
    return struct.unpack("i", fcntl.ioctl(fd, termios.FIONREAD, b"    "))[0]


def read_raw(fd, size):
    buffer = ctypes.create_string_buffer(size)
    count = raw("read", fd, buffer, size)
    return buffer.raw[:count]


def transfer_messages(call, fd, buffers, flags=0, name=None):
    """Call recvmmsg or sendmmsg, with a message for each buffer.

    Returns msg_len and msg_namelen of each message that was transferred.
    """
    piece, message = struct.Struct("PN"), struct.Struct("PIPNPNi0PI0P")
    pieces = [ctypes.create_string_buffer(piece.pack(ctypes.addressof(each), len(each)))
              for each in buffers]
    address = (ctypes.addressof(name), len(name)) if name else (0, 0)
    messages = ctypes.create_string_buffer(
        b"".join(message.pack(*address, ctypes.addressof(each), 1, 0, 0, 0, 0) for each in pieces))
    count = checked(call(fd, messages, len(buffers), flags, None))
    return [(fields[-1], fields[1])
            for fields in message.iter_unpack(messages.raw[:count * message.size])]


def buffer_of(data):
    return ctypes.create_string_buffer(data, len(data))


def splice_to(fd, data):
    source, sink = os.pipe()
    os.write(sink, data)
    return checked(libc.splice(source, None, fd, None, len(data), 0))


def eventually(condition):
    """Only a failure takes as long as the limit."""
    limit = time.monotonic() + PATIENCE_S
    while not (result := condition()) and time.monotonic() < limit:
        time.sleep(0.001)
    return result


def spawn(body, end=os._exit):
    pid = os.fork()
    if pid == 0:
        try:
            body()
        except BaseException as error:
            print("a child failed:", repr(error), flush=True)
            os._exit(1)
        end(0)
    return pid


def status_of(pid):
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def listener(port=0, **options):
    return socket.create_server(("127.0.0.1", port), **options)


def pair():
    with listener() as server:
        return socket.create_connection(server.getsockname()), server.accept()[0]


def read_all(fd):
    return b"".join(iter(lambda: os.read(fd, 1 << 20), b""))


def write_all(fd, data):
    while data:
        data = data[os.write(fd, data):]
