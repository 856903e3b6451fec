"""hosts.py ROLE PORT: the servers and clients of hosts.sh. The servers are on the far host."""

import ctypes
import os
import signal
import socket
import struct
import sys

from calls import PATIENCE_S, checked, eventually, libc, outcome, read_all

ADDRESS = "10.77.0.1", int(sys.argv[2])
STREAMS, DATA = 16, bytes(range(250)) * 100


def is_bridged(connection):
    with open("/proc/net/unix") as sockets:
        return f" {os.fstat(connection.fileno()).st_ino} " in sockets.read()


def listen():
    server = socket.create_server(ADDRESS)
    print("ready", flush=True)
    return server


def greet():
    server = listen()
    while True:
        with server.accept()[0] as connection:
            connection.send(b"hello")


def greet_by_rsocket():
    server = checked(libc.rsocket(socket.AF_INET, socket.SOCK_STREAM, 0))
    name = (struct.pack("H", socket.AF_INET) + struct.pack("!H", ADDRESS[1]) +
            socket.inet_aton(ADDRESS[0]) + bytes(8))
    checked(libc.rbind(server, name, len(name)) or libc.rlisten(server, 9))
    print("ready", flush=True)
    while True:
        connection = checked(libc.raccept(server, None, None))
        libc.rwrite(connection, b"hello", ctypes.c_size_t(5))
        libc.rclose(connection)


def swallow_datagrams():
    with socket.socket(type=socket.SOCK_DGRAM) as sink:
        sink.bind(ADDRESS)
        print("ready", flush=True)
        signal.pause()


def read_streams():
    """The client drops, unused, each connection that has gone by TCP."""
    server, whole = listen(), 0
    while whole < STREAMS:
        with server.accept()[0] as connection:
            if is_bridged(connection):
                assert read_all(connection.fileno()) == DATA
                whole += 1


def connect(timeout=None):
    """With a timeout, Python connects without blocking."""
    return socket.create_connection(ADDRESS, timeout)


def connect_by_rdma(timeout=None):
    """A server that is slow to answer is reached by TCP, so this may take several tries."""
    def try_once():
        connection = outcome(connect, timeout)
        return not isinstance(connection, str) and is_bridged(connection) and connection

    return eventually(try_once)


def block():
    assert connect().recv(9) == b"hello"


def do_not_block():
    assert connect(PATIENCE_S).recv(9) == b"hello"


def be_refused():
    assert [outcome(connect, timeout) for timeout in (PATIENCE_S, None)] == ["ECONNREFUSED"] * 2


def use_rdma():
    assert [connect_by_rdma(timeout).recv(9) for timeout in (PATIENCE_S, None)] == [b"hello"] * 2


def write_streams():
    for connection in [connect_by_rdma() for _ in range(STREAMS)]:
        connection.sendall(DATA)
        connection.close()


signal.alarm(2 * PATIENCE_S)
globals()[sys.argv[1]]()
