"""An ordinary TCP echo server on port 7000, written in the way that its argument names."""

import asyncio
import os
import select
import selectors
import socket
import sys
import threading

CHUNK = 50000


def echo(connection):
    with connection:
        assert connection.getpeername()[0] == "10.77.0.2"
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := connection.recv(CHUNK):
            connection.sendall(data)


def with_threads(listener):
    while True:
        threading.Thread(target=echo, args=[listener.accept()[0]]).start()


def pre_forked(listener):
    for _ in range(2):
        if os.fork() == 0:
            while True:
                echo(listener.accept()[0])
    os.wait()


def with_selector(listener, selector):
    selector.register(listener, selectors.EVENT_READ)
    while True:
        for key, _ in selector.select():
            if key.fileobj is listener:
                selector.register(listener.accept()[0], selectors.EVENT_READ)
            elif data := key.fileobj.recv(CHUNK):
                key.fileobj.sendall(data)
            else:
                selector.unregister(key.fileobj).fileobj.close()


def echo_until_blocked(connection, unsent):
    """Returns False at the end of the data."""
    try:
        while True:
            if not unsent:
                unsent += connection.recv(CHUNK)
            if not unsent:
                return False
            del unsent[: connection.send(unsent)]
    except BlockingIOError:
        return True


def edge_triggered(listener):
    poller, connections = select.epoll(), {}
    poller.register(listener, select.EPOLLIN)
    while True:
        for fd, _ in poller.poll():
            if fd == listener.fileno():
                connection = listener.accept()[0]
                connection.setblocking(False)
                connections[connection.fileno()] = connection, bytearray()
                poller.register(connection, select.EPOLLIN | select.EPOLLOUT | select.EPOLLET)
            elif not echo_until_blocked(*connections[fd]):
                connections.pop(fd)[0].close()


async def with_asyncio(listener):
    async def serve(reader, writer):
        while data := await reader.read(CHUNK):
            writer.write(data)
            await writer.drain()
        writer.close()

    await (await asyncio.start_server(serve, sock=listener)).serve_forever()


WAYS = {
    "asyncio": lambda listener: asyncio.run(with_asyncio(listener)),
    "edge-triggered": edge_triggered,
    "poll": lambda listener: with_selector(listener, selectors.PollSelector()),
    "select": lambda listener: with_selector(listener, selectors.SelectSelector()),
    "threads": with_threads,
    "pre-forked": pre_forked,
}

WAYS[sys.argv[1]](socket.create_server(("10.77.0.2", 7000)))
