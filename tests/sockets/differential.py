"""differential.py record|replay DIRECTORY FIRST_SEED COUNT

Makes a random sequence of socket, descriptor, poll, fork and exec calls for each seed. Run "record"
on kernel TCP, and then "replay" under --sockets, which has to see the same. After each step the
state of every socket is compared too. TCP on loopback acts at once and a network does not, so a
replay waits for that state.

The sequences leave out what docs/sockets.md lists as different.
"""

import contextlib
import fcntl
import os
import pickle
import random
import select
import signal
import socket
import struct
import sys
import tempfile
import zlib

from calls import (CLOSERS, PATIENCE_S, checked, events_of, eventually, libc, outcome, raw,
                   read_all, read_raw, spawn, status_of, unread, write_all)

STEPS = 60
MAX_SOCKETS = 12
OPTIONS = [(socket.IPPROTO_TCP, socket.TCP_NODELAY), (socket.IPPROTO_TCP, socket.TCP_KEEPIDLE),
           (socket.SOL_SOCKET, socket.SO_KEEPALIVE), (socket.IPPROTO_IP, socket.IP_TTL),
           (socket.SOL_SOCKET, socket.SO_DOMAIN), (socket.SOL_SOCKET, socket.SO_TYPE),
           (socket.SOL_SOCKET, socket.SO_ACCEPTCONN), (socket.SOL_SOCKET, socket.SO_PROTOCOL)]


@contextlib.contextmanager
def borrowed(fd):
    wrapper = socket.socket(fileno=fd)
    try:
        yield wrapper
    finally:
        wrapper.detach()


def in_child(call):
    """The outcome of a call that a child makes."""
    results, report = os.pipe()
    child = spawn(lambda: write_all(report, pickle.dumps(outcome(call))))
    os.close(report)
    result = pickle.loads(read_all(results))
    os.close(results)
    status_of(child)
    return result


def passed(fd):
    near, far = socket.socketpair()
    with near, far:
        socket.send_fds(near, [b"x"], [fd])
        return socket.recv_fds(far, 1, 1)[1][0]


def send_file(fd, data):
    with tempfile.TemporaryFile(buffering=0) as file:
        file.write(data)
        return os.sendfile(fd, file.fileno(), 0, len(data))


def send_message(fd, data):
    with borrowed(fd) as wrapper:
        return wrapper.sendmsg([data[:1], data[1:]])


def read_vector(fd, size):
    pieces = [bytearray(size // 2), bytearray(size - size // 2)]
    count = os.readv(fd, pieces)
    return b"".join(pieces)[:count]


def receive(flags):
    def call(fd, size):
        with borrowed(fd) as wrapper:
            return wrapper.recv(size, flags)
    return call


WRITERS = [os.write, send_file, send_message,
           lambda fd, data: os.writev(fd, [data[:7], b"", data[7:]]),
           lambda fd, data: raw("write", fd, data, len(data)),
           lambda fd, data: checked(libc.dprintf(fd, b"%s", data)),
           lambda fd, data: in_child(lambda: os.write(fd, data))]
READERS = [os.read, read_raw, read_vector, receive(0), receive(socket.MSG_PEEK),
           lambda fd, size: in_child(lambda: os.read(fd, size))]
COPIERS = [libc.dup, passed, lambda fd: fcntl.fcntl(fd, fcntl.F_DUPFD, 20)]


class End:
    """One end of a connection, or a listener. The program may have several copies of it."""

    def __init__(self, fds, is_listener=False):
        self.fds, self.is_listener = fds, is_listener
        self.peer = None
        self.sees_resets = True  # which only the process that made the connection always does


class Run:
    def __init__(self, path, seed, expected):
        self.path, self.seed, self.expected = path, seed, expected
        self.random = random.Random(seed)
        self.seen, self.ends, self.addresses, self.holders = [], [], [], []
        self.steps_left = STEPS
        self.sets = [libc.epoll_create1(0)]
        self.sets.append(libc.dup(self.sets[0]))
        self.registered = set()

    # Comparing

    def see(self, what, look):
        """Record what look() returns, or wait until it returns what was recorded."""
        if self.expected is None:
            seen = eventually(lambda: (first := [look()]) == [look()] and first)[0]
        else:
            wanted = self.expected[len(self.seen)]
            seen = wanted[1] if eventually(lambda: (what, look()) == wanted) else look()
            if (what, seen) != wanted:
                print(*self.seen[-12:], sep="\n")
                raise AssertionError(f"seed {self.seed}: TCP gave {wanted}, this {what, seen}")
        self.seen.append((what, seen))

    def epoll_call(self, call):
        poller = select.epoll.fromfd(os.dup(self.sets[len(self.seen) % 2]))
        with poller:
            return call(poller)

    def state(self):
        def state_of(end):
            fd = end.fds[0]
            in_set = [ready.get(each, 0) & ~select.POLLERR for each in end.fds]
            readable = select.select([fd], [], [], 0)[0] == [fd]
            return (events_of(fd) & ~select.POLLERR, readable, in_set,
                    0 if end.is_listener else unread(fd))

        def is_free(family, address):
            with socket.socket(family) as probe:
                probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                return outcome(probe.bind, address)

        ready = dict(self.epoll_call(lambda poller: poller.poll(0)))
        return [state_of(end) for end in self.ends], [is_free(*each) for each in self.addresses]

    # Choosing

    def pick(self, is_listener=None):
        ends = [end for end in self.ends if is_listener in (None, end.is_listener)]
        end = self.random.choice(ends) if ends else None
        return end, end and self.random.choice(end.fds)

    def pick_idle(self):
        """Both ends of a connection that is open and has nothing to read."""
        end, fd = self.pick(False)
        if end and end.peer.fds and events_of(fd) == events_of(end.peer.fds[0]) == select.POLLOUT:
            return fd, end.peer.fds[0]
        return None, None

    def text(self, size):
        return self.random.randbytes(size // 2 + 1).hex().encode()

    def watch(self, fd):
        events = self.random.choice([select.EPOLLIN, select.EPOLLOUT, select.EPOLLRDHUP])
        if fd in self.registered:
            self.epoll_call(lambda poller: poller.modify(fd, events))
        else:
            self.epoll_call(lambda poller: poller.register(fd, events))
        self.registered.add(fd)

    def fresh_socket(self, family):
        """Programs may copy a socket, or watch it, before it connects or listens."""
        fresh = socket.socket(family)
        fresh.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        fresh.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        copies = [os.dup(fresh.fileno()) for _ in range(self.random.random() < 0.2)]
        if self.random.random() < 0.3:
            self.watch(fresh.fileno())
        return fresh, copies

    def listening_at(self):
        end, fd = self.pick(True)
        if not end or len(self.ends) >= MAX_SOCKETS:
            return None, None, None
        with borrowed(fd) as server:
            return fd, server.family, server.getsockname()

    def accept(self, fd):
        assert events_of(fd, PATIENCE_S, select.POLLIN), "no connection came"
        with borrowed(fd) as server:
            return server.accept()

    # Steps. Each returns what it has seen.

    def listen(self):
        if sum(end.is_listener for end in self.ends) < 2:
            family, host = self.random.choice([(socket.AF_INET, "127.0.0.1"),
                                               (socket.AF_INET6, "::1")])
            server, copies = self.fresh_socket(family)
            server.bind((host, 7000 + len(self.addresses)))
            server.listen()
            self.addresses.append((family, server.getsockname()))
            self.ends.append(End([server.detach()] + copies, True))

    def connect(self):
        fd, family, address = self.listening_at()
        if not fd:
            return None
        client, copies = self.fresh_socket(family)
        client.setblocking(self.random.random() < 0.5)
        result = client.connect_ex(address)
        events_of(client, PATIENCE_S, select.POLLOUT)
        accepted, origin = self.accept(fd)
        names_match = (origin == client.getsockname() == accepted.getpeername() and
                       address == client.getpeername() == accepted.getsockname())
        client.setblocking(False)
        accepted.setblocking(False)
        near, far = End([client.detach()] + copies), End([accepted.detach()])
        near.peer, far.peer = far, near
        far.sees_resets = next(end for end in self.ends if fd in end.fds).sees_resets
        self.ends += [near, far]
        return result, names_match

    def connect_in_vain(self):
        with socket.socket() as client:
            client.settimeout(self.random.choice([None, PATIENCE_S]))
            return outcome(client.connect, ("127.0.0.1", 6999))

    def write(self):
        end, fd = self.pick(False)
        if not end or (end.peer.fds and unread(end.peer.fds[0]) > 8000) or self.holders:
            return None
        way = self.random.randrange(len(WRITERS))
        result = outcome(WRITERS[way], fd, self.text(self.random.choice([1, 50, 2000])))
        if way > 3 and result in ("EPIPE", "ECONNRESET"):
            end.sees_resets = False
        return way, "EPIPE" if result == "ECONNRESET" and not end.sees_resets else result

    def read(self):
        end, fd = self.pick(False)
        if not end:
            return None
        way = self.random.randrange(len(READERS))
        result = outcome(READERS[way], fd, self.random.choice([1, 100, 20000]))
        if way in (1, 5) and result in (b"", "ECONNRESET"):
            end.sees_resets = False
        if result == "ECONNRESET" and not end.sees_resets:
            result = b""
        return way, result if isinstance(result, str) else (len(result), zlib.crc32(result))

    def transfer(self):
        """A child writes more than the buffers hold, while this process reads."""
        fd, peer = self.pick_idle()
        if fd is None:
            return None
        data, received = self.random.randbytes(self.random.choice([70000, 3000000])), b""

        def write():
            left = memoryview(data)
            while left and events_of(fd, PATIENCE_S, select.POLLOUT):
                left = left[os.write(fd, left):]

        child = spawn(write)
        while len(received) < len(data) and events_of(peer, PATIENCE_S, select.POLLIN):
            received += os.read(peer, 1 << 20)
        return status_of(child), received == data

    def converse(self):
        """Many short messages, each read when epoll says so, and then one that is left unread."""
        fd, peer = self.pick_idle()
        if fd is None:
            return None
        heard = b""
        with select.epoll() as poller:
            poller.register(fd, select.EPOLLIN | self.random.choice([0, select.EPOLLET]))
            for left in reversed(range(self.random.choice([3, 100]))):
                os.write(peer, self.text(20))
                assert poller.poll(PATIENCE_S) == [(fd, select.EPOLLIN)]
                heard += os.read(fd, 99) if left else b""
        return zlib.crc32(heard)

    def visit(self):
        """A child connects, writes, and ends in one of several ways."""
        fd, family, address = self.listening_at()
        if not fd:
            return None
        data, way = self.text(self.random.choice([10, 400000])), self.random.randrange(4)

        def write():
            client = socket.create_connection(address[:2]).detach()
            write_all(client, data)
            if way == 3:
                os.dup2(client, 1)
            if way >= 2:
                os.execvp("echo", ["echo"] + ["-n"] * (way == 2))

        child = spawn(write, libc.exit if way else os._exit)
        with self.accept(fd)[0] as accepted:
            received = read_all(accepted.fileno())
        return way, status_of(child), len(received), received.startswith(data)

    def copy(self):
        end, fd = self.pick()
        if end and len(end.fds) < 3:
            way = self.random.randrange(len(COPIERS))
            end.fds.append(COPIERS[way](fd))
            end.sees_resets &= way != 1

    def close(self):
        """A file then takes the number, and has to get what is written to it."""
        end, fd = self.pick()
        if not end:
            return None
        if fd in self.registered:
            self.epoll_call(lambda poller: poller.unregister(fd))
            self.registered.remove(fd)
        way = self.random.choice(list(CLOSERS))
        if len(end.fds) == 1 and not (end.is_listener or self.holders):
            self.maybe_abort(end, fd)
        end.fds.remove(fd)
        self.ends = [each for each in self.ends if each.fds]
        with tempfile.TemporaryFile() as file:
            if self.random.random() < 0.8:
                CLOSERS[way](fd)
                return way
            raw("dup3", file.fileno(), fd, 0)
            os.write(fd, b"for the file")
            os.close(fd)
            return os.pread(file.fileno(), 99, 0)

    def maybe_abort(self, end, fd):
        if end.sees_resets and self.random.random() < 0.3:
            with borrowed(fd) as wrapper:
                wrapper.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

    def shut_down(self):
        end, fd = self.pick(False)
        if not end or events_of(fd) & select.POLLHUP:
            return None
        with borrowed(fd) as wrapper:
            return outcome(wrapper.shutdown, socket.SHUT_WR)

    def change_interest(self):
        end, fd = self.pick()
        if end:
            self.watch(fd)

    def use_options(self):
        end, fd = self.pick()
        if not end:
            return None
        with borrowed(fd) as wrapper:
            result = outcome(wrapper.setsockopt, *self.random.choice(OPTIONS[1:5]),
                             self.random.choice([0, 60, 120]))
            return result, [wrapper.getsockopt(*option) for option in OPTIONS]

    def fork_or_reap(self):
        """A child holds copies of everything, until a later step ends it."""
        if self.holders:
            os.kill(self.holders[0], signal.SIGKILL)
            return status_of(self.holders.pop())
        self.holders.append(spawn(lambda: signal.sigwait([signal.SIGALRM])))
        return None

    def execute(self):
        if self.holders:
            return
        for end in self.ends:
            end.sees_resets = False
            for fd in end.fds:
                os.set_inheritable(fd, True)
        with open(self.path + ".state", "wb") as file:
            pickle.dump(self, file)
        os.execv(sys.executable, [sys.executable, __file__, "resume", self.path + ".state"])

    WEIGHTS = {listen: 4, connect: 8, connect_in_vain: 1, write: 16, read: 14, transfer: 1,
               converse: 3, visit: 1, copy: 4, close: 8, shut_down: 2, change_interest: 4,
               use_options: 2, fork_or_reap: 2, execute: 0.4}

    def finish(self):
        signal.alarm(5 * PATIENCE_S)
        try:
            while self.steps_left:
                self.steps_left -= 1
                step = self.random.choices(list(self.WEIGHTS), self.WEIGHTS.values())[0]
                result = step(self)
                self.see(step.__name__, lambda: result)
                self.see("state", self.state)
        finally:
            if self.holders:
                self.fork_or_reap()
        if self.expected is None:
            with open(self.path, "wb") as file:
                pickle.dump(self.seen, file)


def load(path):
    with open(path, "rb") as file:
        return pickle.load(file)


def ports_are_free():
    """A listener that outlived an exec is closed by another process, a moment later."""
    with open("/proc/net/tcp") as v4, open("/proc/net/tcp6") as v6:
        return all(line.split()[3] != "0A" for line in [*v4, *v6])


def main(mode, place, first=0, count=0):
    if mode == "resume":
        return load(place).finish()
    for seed in range(int(first), int(first) + int(count)):
        path = os.path.join(place, str(seed))
        expected = load(path) if mode == "replay" else None
        if status_of(spawn(lambda: Run(path, seed, expected).finish())):
            return f"seed {seed} failed"
        eventually(ports_are_free)
    return None


sys.exit(main(*sys.argv[1:]))
