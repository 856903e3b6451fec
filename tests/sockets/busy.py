"""What programs see of a connection that they have long been reading whenever epoll said so.

librspreload then reports data before the kernel has it. Each case has to pass on TCP too.
"""

import ctypes
import fcntl
import os
import select
import signal
import socket
import sys
import termios

from calls import (CLOSERS, PATIENCE_S, events_of, eventually, libc, outcome, pair, raw, read_raw,
                   spawn, status_of, unread)

IN, OUT = select.EPOLLIN, select.EPOLLOUT
IS_BRIDGED = "librspreload" in os.environ.get("LD_PRELOAD", "")


class Busy:
    """A connection whose end `far` is in the set `poller`, and has nothing to read."""

    def __init__(self, events=IN):
        self.near, self.far = pair()
        self.far.setblocking(False)
        self.fd = self.far.fileno()
        self.poller = select.epoll()
        self.poller.register(self.fd, events)
        assert eventually(self.converse), "no data was reported ahead of the kernel"

    def converse(self):
        for _ in range(100):
            self.send(b"x")
            self.wait()
            queued = ctypes.c_int()
            raw("ioctl", self.fd, termios.FIONREAD, ctypes.byref(queued))
            assert self.far.recv(9) == b"x"
        return not (IS_BRIDGED and queued.value)

    def send(self, data=b"data"):
        self.near.send(data)
        return self

    def wait(self):
        return eventually(lambda: [events for _, events in self.poller.poll(0) if events & IN])

    def events(self):
        return [events for _, events in self.poller.poll(0.01)]

    def readable(self):
        self.send().wait()
        return self


# The registration changes just before the wait


def removed(busy):
    busy.poller.unregister(busy.fd)
    return busy.events()


def removed_through_a_copy_of_the_set(busy):
    select.epoll.fromfd(os.dup(busy.poller.fileno())).unregister(busy.fd)
    return busy.events()


def changed_to(events):
    def change(busy):
        busy.poller.modify(busy.fd, events)
        return busy.wait() if events & IN else busy.events(), busy.events()
    return change


def closed_by(close):
    def change(busy):
        close(busy.far.detach())
        return busy.events()
    return change


def set_replaced_after(close):
    def change(busy):
        number = busy.poller.fileno()
        close(number)
        sets = [select.epoll()]
        while sets[-1].fileno() < number:
            sets.append(select.epoll())
        return sets[-1].fileno() == number, sets[-1].poll(0.01)
    return change


def set_overwritten(busy):
    with select.epoll() as other:
        os.dup2(other.fileno(), busy.poller.fileno())
    return busy.events()


def in_another_set(busy):
    """Both sets get numbers that have never been used, so that only the number tells them apart."""
    ours, other = (select.epoll.fromfd(fcntl.fcntl(poller, fcntl.F_DUPFD, 100))
                   for poller in (busy.poller, select.epoll()))
    ours.modify(busy.fd, IN)
    return other.poll(0.01)


BEFORE_WAITING = {
    "removed": (removed, []),
    "removed through a copy of the set": (removed_through_a_copy_of_the_set, []),
    "for writing only": (changed_to(OUT), ([OUT], [OUT])),
    "for the end of the data only": (changed_to(select.EPOLLRDHUP), ([], [])),
    "for both, in one event": (changed_to(IN | OUT), ([IN | OUT], [IN | OUT])),
    "a single shot": (changed_to(IN | select.EPOLLONESHOT), ([IN], [])),
    **{f"closed by {name}": (closed_by(close), []) for name, close in CLOSERS.items()},
    "its set closed": (set_replaced_after(os.close), (True, [])),
    "its set closed unseen": (set_replaced_after(CLOSERS["syscall"]), (True, [])),
    "its set overwritten": (set_overwritten, []),
    "another set": (in_another_set, []),
}


# The program does something other than a plain read, once epoll has reported the data


def read_in_child(busy):
    busy.far.setblocking(True)
    return status_of(spawn(lambda: os._exit(len(os.read(busy.fd, 9)))))


def close_unread(busy):
    busy.far.close()
    return outcome(busy.near.recv, 9)


def shut_down_and_read(busy):
    busy.far.shutdown(socket.SHUT_RD)
    return busy.far.recv(9)


def splice_to_pipe(busy):
    return libc.splice(busy.fd, None, os.pipe()[1], None, ctypes.c_size_t(9), 0)


def more_arrives(busy):
    busy.send(b" and more")
    busy.far.setblocking(True)
    return busy.far.recv(13, socket.MSG_WAITALL)


def read_raw_after_another_wait(busy):
    busy.wait()
    return read_raw(busy.fd, 9)


AFTER_WAITING = {
    "counting": (lambda busy: unread(busy.fd), 4),
    "peeking": (lambda busy: (busy.far.recv(9, socket.MSG_PEEK), busy.far.recv(9)), (b"data",) * 2),
    "discarding": (lambda busy: len(busy.far.recv(9, socket.MSG_TRUNC)), 4),
    "polling": (lambda busy: events_of(busy.fd), IN | OUT),
    "waiting again": (Busy.events, [IN]),
    "reading part": (lambda busy: (busy.far.recv(1), read_raw(busy.fd, 9)), (b"d", b"ata")),
    "reading in a child": (read_in_child, 4),
    "reading by system call, later": (read_raw_after_another_wait, b"data"),
    "splicing": (splice_to_pipe, 4),
    "shutting down": (shut_down_and_read, b"data"),
    "closing": (close_unread, "ECONNRESET"),
    "reading more": (more_arrives, b"data and more"),
}


# Others


def queued_data_comes_first():
    busy = Busy().readable()
    busy.events()
    first = busy.far.recv(1)
    busy.send(b"!").wait()
    busy.far.setblocking(True)
    return first + busy.far.recv(99)[:3] == b"data"


def each_message_is_one_edge():
    busy = Busy(IN | select.EPOLLET).readable()
    return (busy.far.recv(9), busy.events()) == (b"data", [])


def other_descriptors_are_reported():
    busy, (ready, writing) = Busy(), os.pipe()
    os.write(writing, b"x")
    busy.poller.register(ready, IN)
    busy.send()
    return any(fd == ready for fd, _ in busy.poller.poll(0, 2))


def a_program_that_often_reads_by_system_call_always_finds_its_data():
    near, far = pair()
    far.setblocking(False)
    poller = select.epoll()
    poller.register(far, IN)
    for turn in range(1, 400):
        near.send(b"x")
        poller.poll(PATIENCE_S)
        if outcome(os.read if turn % 20 else read_raw, far.fileno(), 9) != b"x":
            return False
    return True


OTHERS = [queued_data_comes_first, each_message_is_one_edge, other_descriptors_are_reported,
          a_program_that_often_reads_by_system_call_always_finds_its_data]


def passes(name, case, expected):
    """Each has a process of its own, since some leave Python with descriptors that are closed."""
    def run():
        signal.alarm(3 * PATIENCE_S)
        result = case()
        assert result == expected, f"{name}: expected {expected}, but got {result}"

    return status_of(spawn(run)) == 0


sys.exit(not all([
    *(passes(name, lambda: change(Busy().send()), expected)
      for name, (change, expected) in BEFORE_WAITING.items()),
    *(passes(name, lambda: act(Busy().readable()), expected)
      for name, (act, expected) in AFTER_WAITING.items()),
    *(passes(case.__name__, case, True) for case in OTHERS),
]))
