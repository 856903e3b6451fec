"""scenarios.py [NAME]: things that programs do with TCP sockets, each with the result of doing it.

Without a name, this lists the names. Each scenario has to pass on TCP and under --sockets alike.
"""

import ctypes
import os
import re
import resource
import select
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import threading
import time

from calls import (CLOSERS, PATIENCE_S, buffer_of, events_of, eventually, libc, listener, outcome,
                   pair, raw, read_all, spawn, splice_to, status_of, stream, transfer_messages,
                   write_all)

SCENARIOS = {}
TCP = socket.IPPROTO_TCP
TCP_ESTABLISHED, TCP_CLOSE_WAIT = 1, 8
SO_ATTACH_FILTER = 26
DATA = bytes(range(251)) * 4000


def expects(expected):
    def register(scenario):
        SCENARIOS[scenario.__name__] = scenario, expected
    return register


def is_blocked(thread):
    with open(f"/proc/self/task/{thread.native_id}/stat") as status:
        return status.read().rpartition(")")[2].split()[0] == "S"


def start_blocked(call, *arguments):
    """Returns a function that waits for the outcome of the call."""
    results = []
    thread = threading.Thread(target=lambda: results.append(outcome(call, *arguments)), daemon=True)
    thread.start()
    eventually(lambda: is_blocked(thread))
    return lambda: eventually(lambda: results)[0]


def open_descriptors():
    return [fd for fd in map(int, os.listdir("/proc/self/fd")) if outcome(os.fstat, fd) != "EBADF"]


def echoes_once():
    near, far = pair()
    with near, far:
        near.send(b"ping")
        return far.recv(9) == b"ping"


def unused_address():
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        return bound.getsockname()


# Descriptors


@expects({name: (b"for the file", b"for the peer") for name in CLOSERS})
def a_closed_sockets_number_goes_to_a_file():
    def try_closing(close):
        near, far = pair()
        near.send(b"for the peer")
        with tempfile.TemporaryFile() as file:
            fd = near.detach()
            close(fd)
            reuse_number(file.fileno(), fd)
            os.write(fd, b"for the file")
            return os.pread(file.fileno(), 99, 0), read_all(far.fileno())

    return {name: try_closing(close) for name, close in CLOSERS.items()}


def reuse_number(fd, number):
    """Open the file of fd again at a free number, by a call that librspreload does not see."""
    opened = []
    while number not in opened:
        opened.append(os.open(f"/proc/self/fd/{fd}", os.O_RDWR))
        if opened[-1] > number:
            os.close(opened.pop())


@expects((b"second", b""))
def a_closed_sockets_number_goes_to_another_socket():
    (near, far), (other_near, other_far) = pair(), pair()
    fd = near.detach()
    raw("dup3", other_near.fileno(), fd, 0)
    os.write(fd, b"second")
    return other_far.recv(9), far.recv(9)


@expects([(b"", True), (b"x", True)])
def a_closed_sockets_number_goes_to_a_datagram_socket():
    near, far = pair()
    datagrams = socket.socket(type=socket.SOCK_DGRAM)
    datagrams.bind(("127.0.0.1", 0))
    address = datagrams.getsockname()
    datagrams.sendto(b"", address)
    datagrams.sendto(b"x", address)
    near.send(b"x")
    far.recv(1)
    raw("dup3", datagrams.fileno(), far.fileno(), 0)
    return [(data, origin == address) for data, origin in (far.recvfrom(9), far.recvfrom(9))]


@expects([3, 4, 5, 6])
def the_low_numbers_are_all_the_programs():
    os.closerange(3, 1024)
    server = listener()
    near, far = socket.create_connection(server.getsockname()), server.accept()[0]
    near.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    assert eventually(lambda: sum(fd < 256 for fd in open_descriptors()) == 6)
    os.dup2(0, 6)
    return [server.fileno(), near.fileno(), far.fileno(), 6]


@expects(True)
def with_its_sockets_closed_a_program_may_close_everything_and_start_again():
    for close_all in (lambda: os.closerange(3, 1 << 20), lambda: libc.closefrom(3)) * 2:
        assert echoes_once()
        close_all()
    return echoes_once()


@expects(b"still here")
def closing_all_other_descriptors_spares_a_socket():
    near, far = pair()
    os.dup2(near.detach(), 0)
    os.dup2(far.detach(), 3)
    os.closerange(4, 1024)
    for fd in range(4, 1024):
        outcome(os.close, fd)
    raw("write", 0, b"still here", 10)
    return os.read(3, 99)


@expects(["EBADF"] * 2)
def closing_a_range_closes_paths_too():
    near, far = pair()
    paths = [os.open("/", os.O_PATH) for _ in range(2)]
    os.closerange(paths[0], paths[0] + 1)
    libc.closefrom(paths[1])
    return [outcome(os.fstat, fd) for fd in paths]


@expects(b"one two three four")
def writes_by_libc_and_by_system_call_stay_in_order():
    near, far = pair()
    libc.dprintf(near.fileno(), b"%s ", b"one")
    near.send(b"two ")
    raw("write", near.fileno(), b"three ", 6)
    near.sendto(b"four", far.getsockname())
    near.close()
    return read_all(far.fileno())


@expects(True)
def the_kernels_list_of_unix_sockets_is_still_text():
    near, far = pair()
    with open("/proc/net/unix", encoding="ascii") as names:
        return all(line.strip().isprintable() for line in names)


@expects(40)
def a_server_recovers_from_a_shortage_of_descriptors():
    server = listener()
    wait, go = os.pipe()

    def connect_all():
        clients = [socket.create_connection(server.getsockname()) for _ in range(40)]
        os.write(go, b"x")
        assert all(client.recv(1) == b"x" for client in clients)

    child = spawn(connect_all)
    os.read(wait, 1)
    resource.setrlimit(resource.RLIMIT_NOFILE, (60, 60))
    fillers = list(iter(lambda: outcome(os.dup, wait), "EMFILE"))
    if outcome(server.accept) == "EMFILE":
        for fd in fillers:
            os.close(fd)
    served = sum(server.accept()[0].send(b"x") for _ in range(40))
    return served if status_of(child) == 0 else None


# Waiting


@expects([select.EPOLLIN])
def a_copy_of_an_epoll_descriptor_is_the_same_set():
    near, far = pair()
    original = select.epoll()
    select.epoll.fromfd(os.dup(original.fileno())).register(far, select.EPOLLIN)
    near.send(b"x")
    return [events for _, events in original.poll(PATIENCE_S)]


@expects((1, 0))
def a_fork_does_not_rearm_a_single_shot():
    near, far = pair()
    poller = select.epoll()
    poller.register(far, select.EPOLLIN | select.EPOLLONESHOT)
    near.send(b"x")
    first = poller.poll(PATIENCE_S)
    status_of(spawn(lambda: None))
    return len(first), len(poller.poll(0.1))


@expects(True)
def an_edge_triggered_writer_hears_of_room_after_a_short_write():
    near, far = pair()
    poller = select.epoll()
    poller.register(near, select.EPOLLOUT | select.EPOLLET)
    near.setblocking(False)
    received, left = start_blocked(read_all, far.fileno()), memoryview(DATA * 20)
    while left and poller.poll(PATIENCE_S):
        sent = outcome(near.send, left)
        left = left[0 if sent == "EAGAIN" else sent:]
    near.close()
    return received() == DATA * 20


@expects("EINVAL")
def shutdown_wakes_accept():
    server = listener()
    accepted = start_blocked(server.accept)
    server.shutdown(socket.SHUT_RDWR)
    return accepted()


@expects(b"")
def shutdown_wakes_a_reader_after_a_fork():
    near, far = pair()
    received = start_blocked(far.recv, 9)
    subprocess.run("true")
    far.shutdown(socket.SHUT_RDWR)
    return received()


# Ports, options and errors


@expects("EADDRINUSE")
def a_second_server_cannot_have_a_wildcard_port():
    first = socket.create_server(("", 0))
    return outcome(socket.create_server, first.getsockname())


@expects(b"x")
def a_port_is_shared_and_then_left_to_the_other_listener():
    first = listener(reuse_port=True)
    second = listener(first.getsockname()[1], reuse_port=True)
    first.close()

    def connect():
        client = socket.socket()
        client.settimeout(PATIENCE_S)
        return client if client.connect_ex(second.getsockname()) == 0 else None

    eventually(connect).send(b"x")
    return second.accept()[0].recv(1)


@expects(30)
def a_port_is_free_as_soon_as_it_is_closed():
    server, count = listener(), 0
    port = server.getsockname()[1]
    for close in list(CLOSERS.values()) * 6:
        subprocess.run("true")
        close(server.detach())
        server, count = listener(port), count + 1
    return count


@expects([b"served"] * 8)
def a_listener_may_close_once_it_has_accepted():
    def serve_once():
        address, (ready, tell) = unused_address(), os.pipe()

        def serve():
            with listener(address[1]) as server:
                os.write(tell, b"x")
                far = server.accept()[0]
            far.send(b"served")

        spawn(serve)
        os.read(ready, 1)
        return socket.create_connection(address, PATIENCE_S).recv(9)

    return [serve_once() for _ in range(8)]


def start_connecting(address):
    client = socket.socket()
    client.setblocking(False)
    client.connect_ex(address)
    return client


def ask_why(clients):
    def by_option(client):
        raise OSError(client.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR), "")

    ways = by_option, lambda client: client.recv(1), lambda client: client.send(b"x")
    return [(bool(events_of(client, PATIENCE_S, select.POLLOUT) & select.POLLERR),
             outcome(ask, client), outcome(client.getpeername))
            for client, ask in zip(clients, ways)]


@expects([(True, "ECONNREFUSED", "ENOTCONN")] * 3)
def a_refused_connect_is_reported_by_each_call():
    return ask_why([start_connecting(unused_address()) for _ in range(3)])


@expects([(True, "ECONNREFUSED", "ENOTCONN")] * 3)
def so_is_one_that_is_refused_after_a_wait():
    with listener(backlog=0) as server:
        admitted = []
        while events_of(client := start_connecting(server.getsockname()), 0.2, select.POLLOUT):
            admitted.append(client)
        waiting = [client] + [start_connecting(server.getsockname()) for _ in range(2)]
    return ask_why(waiting)


@expects(("EAGAIN", b"data", ["ENOTCONN"] * 2))
def a_read_of_the_wrong_kind_takes_nothing():
    server = listener()
    near = socket.create_connection(server.getsockname())
    near.send(b"data")
    events_of(server, PATIENCE_S, select.POLLIN)
    on_listener = [outcome(server.recv, 9)]
    never_waited = threading.Thread(target=lambda: on_listener.append(outcome(server.recv, 9)))
    never_waited.start()
    never_waited.join()
    far = server.accept()[0]
    events_of(far, PATIENCE_S, select.POLLIN)
    return outcome(far.recv, 9, socket.MSG_ERRQUEUE), far.recv(9), on_listener


@expects((2, b"..", 2, b"o"))
def a_truncating_read_discards():
    near, far = pair()
    near.send(b"hello")
    buffer = ctypes.create_string_buffer(b"..")
    return (libc.recv(far.fileno(), buffer, 2, socket.MSG_TRUNC), buffer.value,
            libc.recv(far.fileno(), None, 2, socket.MSG_TRUNC), far.recv(9))


@expects(1 << 16)
def a_truncating_read_can_wait_for_all():
    near, far = pair()
    near.sendall(DATA[:1 << 16])
    return libc.recv(far.fileno(), None, 1 << 16, socket.MSG_TRUNC | socket.MSG_WAITALL)


@expects([(1, 0, b"untouched"), (b"y", None), b"z"])
def a_read_gives_no_senders_address_after_the_peer_has_closed():
    near, far = pair()
    near.send(b"xyz")
    near.close()
    events_of(far, PATIENCE_S, select.POLLRDHUP)
    name, length = ctypes.create_string_buffer(b"untouched", 128), ctypes.c_uint(16)
    size = libc.recvfrom(far.fileno(), ctypes.create_string_buffer(1), 1, 0, name,
                         ctypes.byref(length))
    return [(size, length.value, name.value), far.recvmsg(1)[::3], far.recv(9)]


@expects(([(1, 0)] * 2, b"untouched"))
def nor_does_a_read_of_several_messages():
    near, far = pair()
    near.send(b"xy")
    near.close()
    events_of(far, PATIENCE_S, select.POLLRDHUP)
    name, buffers = buffer_of(b"untouched"), [buffer_of(b"?"), buffer_of(b"?")]
    return transfer_messages(libc.recvmmsg, far.fileno(), buffers, name=name), name.raw


@expects(["EAGAIN", [(2, 0)], b"??", b"z"])
def a_read_of_several_messages_follows_its_flags():
    near, far = pair()
    near.send(b"xyz")
    events_of(far, PATIENCE_S, select.POLLIN)
    buffer = buffer_of(b"??")
    results = [outcome(transfer_messages, libc.recvmmsg, far.fileno(), [buffer], flags)
               for flags in (socket.MSG_ERRQUEUE, socket.MSG_TRUNC)]
    return results + [buffer.raw, outcome(far.recv, 9, socket.MSG_DONTWAIT)]


@expects([[(2, 0), (2, 0)], [(2, 0), (0, 0)]])
def a_read_of_several_messages_fills_them_all_when_it_peeks_or_meets_the_end():
    near, far = pair()
    near.send(b"xy")
    near.close()
    events_of(far, PATIENCE_S, select.POLLRDHUP)
    return [transfer_messages(libc.recvmmsg, far.fileno(), [buffer_of(b"??")] * 2, flags)
            for flags in (socket.MSG_PEEK, 0)]


@expects(([3, 3], 0, b"onetwo" * 2))
def a_write_of_several_messages_ignores_their_address():
    def write():
        name = buffer_of(struct.pack("H14x", socket.AF_INET))
        return [size for size, _ in transfer_messages(
            libc.sendmmsg, near.fileno(), [buffer_of(b"one"), buffer_of(b"two")], name=name)]

    near, far = pair()
    results = write(), status_of(spawn(write))
    near.close()
    return *results, read_all(far.fileno())


@expects(b"x")
def a_long_filter_can_be_attached():
    near, far = pair()
    load, accept = struct.pack("HBBI", 0, 0, 0, 1), struct.pack("HBBI", 6, 0, 0, 0xffffffff)
    code = ctypes.create_string_buffer(load * 19 + accept)
    far.setsockopt(socket.SOL_SOCKET, SO_ATTACH_FILTER,
                   struct.pack("HP", 20, ctypes.addressof(code)))
    near.send(b"x")
    return far.recv(9)


@expects((b"hello", b"hello"))
def a_peek_can_wait_for_all():
    near, far = pair()
    near.send(b"hel")
    events_of(far, PATIENCE_S, select.POLLIN)
    threading.Timer(0.05, near.send, [b"lo"]).start()
    return far.recv(5, socket.MSG_PEEK | socket.MSG_WAITALL), far.recv(9)


@expects(["ECONNRESET"] * 20)
def connections_that_are_never_accepted_are_reset():
    with listener() as server:
        clients = [socket.create_connection(server.getsockname()) for _ in range(20)]
        # The last handshake has ended at the server too once a later one has.
        pair()
    return [outcome(client.recv, 1) for client in clients]


@expects([TCP_ESTABLISHED, TCP_CLOSE_WAIT])
def the_state_shows_that_the_peer_has_closed():
    near, far = pair()
    before = near.getsockopt(TCP, socket.TCP_INFO, 1)[0]
    far.close()
    events_of(near, PATIENCE_S, select.POLLIN)
    return [before, near.getsockopt(TCP, socket.TCP_INFO, 1)[0]]


@expects([(b"last words", "ECONNRESET")] * 3)
def a_reset_follows_the_data():
    def reset(has_unread_data, has_shut_down):
        near, far = pair()
        if has_unread_data:
            far.send(b"unread")
            events_of(near, PATIENCE_S, select.POLLIN)
        else:
            near.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        if has_shut_down:
            far.shutdown(socket.SHUT_WR)
        near.send(b"last words")
        near.close()
        return far.recv(99), outcome(far.recv, 99)

    return [reset(True, False), reset(False, False), reset(True, True)]


def read_messages_to_the_end(fd):
    """Returns the last data, and the name of the errno, which is None at the end of the file."""
    word, seen = buffer_of(bytes(9)), []
    while not isinstance(seen, str) and (0, 0) not in seen:
        seen = outcome(transfer_messages, libc.recvmmsg, fd, [word] * 2)
    return word.raw, seen if isinstance(seen, str) else None


@expects(b"ECONNRESET")
def a_read_of_several_messages_finds_no_end_before_a_reset():
    def read():
        near.close()
        events_of(far, PATIENCE_S, select.POLLHUP)
        os.write(results, str(read_messages_to_the_end(far.fileno())[1]).encode())

    (near, far), (report, results) = pair(), os.pipe()
    near.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    spawn(read)
    far.close()
    near.send(b"last")
    near.close()
    return os.read(report, 99)


@expects(dict.fromkeys(CLOSERS, "ECONNRESET"))
def lingering_for_no_time_resets_however_the_socket_is_closed():
    def reset(close):
        near, far = pair()
        near.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        close(near.detach())
        return outcome(far.recv, 1)

    return {name: reset(close) for name, close in CLOSERS.items()}


@expects({(1, "EPIPE")})
def only_one_write_succeeds_straight_after_the_peer_has_closed():
    def write_twice(has_shut_down):
        near, far = pair()
        with far:
            if has_shut_down:
                near.shutdown(socket.SHUT_WR)
            else:
                near.send(b"x")
            events_of(far, PATIENCE_S, select.POLLIN)
            far.recv(1)
            near.close()
            return outcome(far.send, b"x"), outcome(far.send, b"x")

    return {write_twice(each) for each in (False, True) * 50}


@expects([["ECONNRESET", "EPIPE"]] * 10)
def a_write_reports_a_reset_once():
    def write_twice(write, has_shut_down):
        near, far = pair()
        if has_shut_down:
            far.shutdown(socket.SHUT_WR)
        near.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        near.close()
        events_of(far, PATIENCE_S, select.POLLHUP)
        return [outcome(write, fd) for fd in (os.dup(far.fileno()), far.fileno())]

    with open(__file__) as file:
        writes = [lambda fd: os.write(fd, b"x"), lambda fd: os.sendfile(fd, file.fileno(), 0, 1),
                  lambda fd: os.pwritev(fd, [b"x"], -1), lambda fd: splice_to(fd, b"x"),
                  lambda fd: transfer_messages(libc.sendmmsg, fd, [buffer_of(b"x")])]
        return [write_twice(write, each) for write in writes for each in (False, True)]


@expects([b"", 1, 77, socket.AF_INET, TCP, 0, 1, "ENOPROTOOPT", "EINVAL"])
def options_are_inherited_and_shared_by_every_copy():
    server = socket.socket()
    server.setsockopt(TCP, socket.TCP_NODELAY, 1)
    server.bind(("127.0.0.1", 0))
    server.listen()
    with socket.create_connection(server.getsockname()):
        far = server.accept()[0].dup()
        status_of(spawn(lambda: far.setsockopt(TCP, socket.TCP_KEEPIDLE, 77)))
        return [far.getsockopt(socket.IPPROTO_IP, socket.IP_OPTIONS, 200),
                far.getsockopt(TCP, socket.TCP_NODELAY),
                far.getsockopt(TCP, socket.TCP_KEEPIDLE),
                far.getsockopt(socket.SOL_SOCKET, socket.SO_DOMAIN),
                far.getsockopt(socket.SOL_SOCKET, socket.SO_PROTOCOL),
                far.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN),
                server.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN),
                outcome(far.getsockopt, TCP, 999),
                outcome(far.setsockopt, TCP, socket.TCP_KEEPIDLE, 0)]


# The ends of processes

ENDS = [os._exit, libc.exit, lambda _: os.execvp("true", ["true"])]


def forbid_heir():
    """A process with an rsocket of its own has to keep its connections, as on a real device."""
    if hasattr(libc, "rsocket"):
        libc.rsocket(socket.AF_INET, socket.SOCK_STREAM, 0)


def after_parent(body):
    """A body for spawn() that starts once this process has ended, or called exec."""
    gone, alive = os.pipe()

    def wait_and_start():
        os.close(alive)
        os.read(gone, 1)
        body()

    return wait_and_start


@expects([True] * 3)
def all_that_was_written_arrives_after_the_writer_is_gone():
    def fill_and(end):
        server = listener()
        counts, report = os.pipe()

        def fill():
            client, total = socket.create_connection(server.getsockname()), 0
            client.setblocking(False)
            while events_of(client, 0.2, select.POLLOUT):
                total += client.send(DATA[total % 251:])
            os.write(report, b"%d" % total)
            client.detach()

        child = spawn(fill, end)
        far = server.accept()[0]
        status_of(child)
        total = int(os.read(counts, 99))
        return read_all(far.fileno()) == (DATA * (total // len(DATA) + 1))[:total]

    return [fill_and(end) for end in ENDS]


def await_end(pid):
    os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)


def write_to_stopped_reader(end, prepare, wait):
    """More is written than a link holds. Half of the streams are still open at the end."""
    count, size = 40, 50000
    address, (heard, tell) = unused_address(), os.pipe()

    def read():
        server = listener(address[1], backlog=count)
        os.write(tell, b"x")
        peers = [server.accept()[0] for _ in range(count)]
        os.kill(os.getpid(), signal.SIGSTOP)
        assert all(read_all(peer.fileno()) == DATA[:size] for peer in peers)

    def write():
        prepare()
        peers = [socket.create_connection(address) for _ in range(count)]
        os.read(heard, 1)
        for number, peer in enumerate(peers):
            peer.sendall(DATA[:size])
            (peer.close if number % 2 else peer.detach)()

    reader = spawn(read)
    os.read(heard, 1)
    writer = spawn(write, end)
    os.waitpid(reader, os.WUNTRACED)
    os.write(tell, b"x")
    wait(writer)
    os.kill(reader, signal.SIGCONT)
    return status_of(reader), status_of(writer)


@expects([(0, 0)] * 3)
def a_stopped_reader_does_not_hold_up_the_writers_end_and_gets_all():
    return [write_to_stopped_reader(end, lambda: None, await_end) for end in ENDS]


@expects((0, 0))
def closing_every_descriptor_does_not_stop_the_delivery():
    def close_all_and_exit(status):
        for fd in range(3, 1024):
            outcome(os.close, fd)
        os._exit(status)

    return write_to_stopped_reader(close_all_and_exit, lambda: None, await_end)


@expects([(0, 0)] * 3)
def a_stopped_reader_gets_all_without_an_heir_too():
    return [write_to_stopped_reader(end, forbid_heir, lambda _: time.sleep(1)) for end in ENDS]


@expects([True] * 5)
def a_killed_writers_data_is_never_cut_short_without_an_error():
    def is_whole_or_reset(size):
        server = listener()

        def write():
            client = socket.create_connection(server.getsockname())
            client.sendall(DATA[:size])
            os.kill(os.getpid(), signal.SIGKILL)

        child = spawn(write)
        received = outcome(read_all, server.accept()[0].detach())
        status_of(child)
        return received in (DATA[:size], "ECONNRESET")

    return [is_whole_or_reset(size) for size in (10, 30000, 1 << 16, 200000, len(DATA))]


@expects(True)
def nor_is_a_childs_when_its_parent_is_killed():
    server = listener()

    def connect_and_die():
        client = socket.create_connection(server.getsockname())
        spawn(after_parent(lambda: outcome(client.send, b"from the child")))
        os.kill(os.getpid(), signal.SIGKILL)

    spawn(connect_and_die)
    return outcome(read_all, server.accept()[0].detach()) in (b"from the child", "ECONNRESET")


def copy_by_read(client, results):
    os.write(results, b"%a" % outcome(read_all, client.fileno()))


def copy_by_preadv2(client, results):
    word = bytearray(9)
    os.write(results, b"%a %a" % (outcome(os.preadv, client.fileno(), [word], -1), word))


def copy_by_recvmmsg(client, results):
    os.write(results, b"%a %a" % read_messages_to_the_end(client.fileno()))


def copy_by_sendfile(client, results):
    os.write(results, b"%a" % outcome(os.sendfile, results, client.fileno(), None, 9))


def copy_by(command):
    def copy(client, results):
        os.dup2(client.fileno(), 0)
        os.dup2(results, 1)
        os.execvp("sh", ["sh", "-c", f"all=$({command} 2>&1) && echo $all || echo ECONNRESET"])

    return copy


def copy_by_fscanf(client, results):
    file, word = stream(client.fileno(), b"r"), ctypes.create_string_buffer(99)
    libc.fscanf(file, b"%9s", word)
    os.write(results, b"ECONNRESET" if libc.ferror(file) else word.value)


# cat uses read(), and the other commands use stdio.
READERS = [copy_by_read, copy_by_preadv2, copy_by_recvmmsg, copy_by_fscanf,
           *map(copy_by, ["cat", "sort", "cut -c 1-", "sed -n p"])]
# Older kernels cannot sendfile() from a socket to a pipe.
if tuple(map(int, re.findall(r"\d+", os.uname().release)[:2])) >= (5, 12):
    READERS.append(copy_by_sendfile)


def read_in_orphan(read, end_parent, end_connection):
    """What a child makes of a connection that its parent no longer holds."""
    server, (report, results) = listener(), os.pipe()

    def connect():
        client = socket.create_connection(server.getsockname())
        spawn(after_parent(lambda: read(client, results)))
        client.close()
        end_parent()

    parent = spawn(connect)
    os.close(results)
    with server.accept()[0] as far:
        status_of(parent)
        outcome(end_connection, far)
    return read_all(report)


@expects([True] * len(READERS))
def a_child_reads_all_or_an_error_when_its_parent_is_killed():
    def is_whole_or_reset(read):
        result = read_in_orphan(read, lambda: os.kill(os.getpid(), signal.SIGKILL),
                                lambda far: far.send(b"whole"))
        return b"whole" in result or b"ECONNRESET" in result

    return [is_whole_or_reset(read) for read in READERS]


@expects([(True, False)] * len(READERS))
def a_child_tells_a_reset_from_the_end_of_the_data():
    def reset(far):
        far.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

    return [tuple(b"ECONNRESET" in read_in_orphan(read, lambda: None, end)
                  for end in (reset, lambda far: far.send(b"whole"))) for read in READERS]


@expects(b"buffered")
def exit_flushes_a_stream_on_a_socket():
    server = listener()

    def write():
        libc.fputs(b"buffered", stream(socket.create_connection(server.getsockname()).detach()))

    spawn(write, libc.exit)
    return read_all(server.accept()[0].detach())


@expects((0, b""))
def a_blocked_thread_does_not_hold_up_an_exit():
    server = listener()
    errors, error_pipe = os.pipe()

    def block():
        os.dup2(error_pipe, 2)
        start_blocked(socket.create_connection(server.getsockname()).recv, 1)

    child = spawn(block)
    os.close(error_pipe)
    with server.accept()[0]:
        return status_of(child), read_all(errors)


def exec_connected(server, script, prepare=lambda: None):
    def body():
        prepare()
        client = socket.create_connection(server.getsockname())
        os.dup2(client.fileno(), 0)
        os.dup2(client.fileno(), 1)
        assert outcome(os.execv, "/nonexistent", ["nonexistent"]) == "ENOENT"
        os.execvp("sh", ["sh", "-c", script])

    return spawn(body), server.accept()[0]


@expects([(True, 7)] * 2)
def a_connection_survives_exec():
    def echo(prepare):
        child, far = exec_connected(listener(), "cat; exit 7", prepare)
        received = start_blocked(read_all, far.fileno())
        write_all(far.fileno(), DATA)
        far.shutdown(socket.SHUT_WR)
        return received() == DATA, status_of(child)

    return [echo(lambda: None), echo(forbid_heir)]


@expects(True)
def exec_keeps_a_connection_and_the_process_id_among_threads():
    child, far = exec_connected(listener(), "echo $$", lambda: start_blocked(time.sleep, 600))
    return int(read_all(far.fileno())) == child


@expects([-signal.SIGTERM, -signal.SIGKILL] * 2)
def a_signal_reaches_the_program_after_exec():
    def kill(prepare, number):
        child, far = exec_connected(listener(), "echo ready; exec sleep 600", prepare)
        far.recv(6, socket.MSG_WAITALL)
        os.kill(child, number)
        assert outcome(far.recv, 1) in (b"", "ECONNRESET")
        return status_of(child)

    return [kill(prepare, number) for prepare in (lambda: None, forbid_heir)
            for number in (signal.SIGTERM, signal.SIGKILL)]


@expects([(0, b"echo")] * 3)
def an_idle_connection_outlives_the_parent_that_made_it():
    def leave(end):
        server = listener()

        def connect():
            client = socket.create_connection(server.getsockname())
            spawn(lambda: client.send(client.recv(9)))
            client.detach()

        parent, far = spawn(connect, end), server.accept()[0]
        status = status_of(parent)
        far.send(b"echo")
        return status, read_all(far.fileno())

    return [leave(end) for end in ENDS]


@expects(b"from the child")
def a_parent_without_an_heir_stays_for_its_childs_connection():
    server = listener()

    def connect_and_leave():
        forbid_heir()
        client = socket.create_connection(server.getsockname())
        spawn(after_parent(lambda: client.send(b"from the child")))
        client.detach()

    spawn(connect_and_leave)
    return read_all(server.accept()[0].detach())


@expects((b"old", b"new"))
def a_failed_exec_spares_connections_and_listeners():
    server, (near, far) = listener(), pair()
    assert outcome(os.execv, "/nonexistent", ["nonexistent"]) == "ENOENT"
    near.send(b"old")
    socket.create_connection(server.getsockname()).send(b"new")
    return far.recv(9), server.accept()[0].recv(9)


@expects([b"served"] * 2)
def a_listener_outlives_the_process_that_made_it():
    program = "import socket; socket.socket(fileno=29).accept()[0].send(b'served')"

    def daemonise(server):
        spawn(lambda: server.accept()[0].send(b"served"))
        server.detach()

    def run(server):
        os.dup2(server.fileno(), 29)
        os.execv(sys.executable, [sys.executable, "-c", f"import os; os.close(28); {program}"])

    def serve(way):
        address = unused_address()
        ready, starting = os.pipe()

        def start():
            os.dup2(starting, 28)
            way(listener(address[1]))

        child = spawn(start)
        os.close(starting)
        if way is daemonise:
            status_of(child)
        else:
            os.read(ready, 1)
        return socket.create_connection(address, PATIENCE_S).recv(9)

    return [serve(daemonise), serve(run)]


def main():
    if len(sys.argv) == 1:
        print(*SCENARIOS, sep="\n")
        return
    signal.alarm(3 * PATIENCE_S)
    scenario, expected = SCENARIOS[sys.argv[1]]
    result = scenario()
    if result != expected:
        sys.exit(f"expected {expected}\nbut got  {result}")


main()
