"""What is measured, beside what, and the ratio between the two that it has to reach."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import measures as m
from measures import KIB, MIB

Measure = Callable[[], float]


@dataclass
class Row:
    name: str  # for choosing rows on the command line
    work: str
    ours: Measure
    unit: str
    beside: str = ""
    theirs: Measure | None = None
    # The limit on ours over theirs, or on ours alone if it stands beside nothing.
    target: float | None = None

    def lower_is_better(self) -> bool:
        return "/s" not in self.unit


def own(command: str, field: int = 0) -> Measure:
    return partial(m.own, command, field)


def servers() -> Iterator[Row]:
    work = "Request and reply through epoll, 64 B"
    for name, shape, case, target in (
        ("1", "1 2", "1 connection", 1),
        ("50", "50 2", "50 connections", 1),
        ("one-core", "1 1", "1 connection, on one core", 0.7),
    ):
        yield Row(f"epoll-{name}", f"{work}, {case}", own(f"requests rdma {shape}"), "k/s",
                  "TCP", own(f"requests tcp {shape}"), target)
    yield Row("epoll-unix", f"{work}, 1 connection", own("requests rdma 1 2"), "k/s",
              "A Unix socket", own("requests unix 1 2"))
    yield Row("limit-epoll-50", "Limit: only a token for each message, 50 connections",
              own("wakeups 50"), "k/s", "TCP", own("requests tcp 50 2"))


def two_hosts() -> Iterator[Row]:
    for count, text, target in ((1, "1 connection", 0.5), (50, "50 connections", 0.7)):
        tcp = partial(m.over_veth, f"requests tcp {count} 2")
        yield Row(f"veth-epoll-{count}", f"Over veth: request and reply through epoll, {text}",
                  partial(m.over_veth, f"requests rdma {count} 2"), "k/s", "TCP", tcp, target)
        yield Row(f"limit-veth-epoll-{count}", f"Limit: only its datagrams and tokens, {text}",
                  partial(m.over_veth, f"wakeups {count} prompt"), "k/s", "TCP", tcp)
    yield Row("limit-veth-epoll-held", "Limit: the same, with replies held for a batch",
              partial(m.over_veth, "wakeups 50 held"), "k/s", "TCP", tcp)
    for test, mtu, target in (("write", 1500, 0.8), ("read", 1500, 0.8), ("write", 9000, 1)):
        yield Row(f"veth-{mtu}-{test}", f"Over veth, MTU {mtu}: `ib_{test}_bw`, 64 KiB",
                  partial(m.veth_bandwidth, test, mtu), "GB/s",
                  "One TCP stream", partial(m.tcp_bandwidth, mtu), target)
    for test in ("write", "read"):
        yield Row(f"veth-qps-{test}", f"Over veth, MTU 1500: `ib_{test}_bw`, 16 KiB, 16 QPs",
                  partial(m.veth_bandwidth, test, 1500, size=16 * KIB, qps=16), "GB/s",
                  "One TCP stream", partial(m.tcp_bandwidth, 1500))
    for test in ("write", "read"):
        yield Row(f"veth-busy-{test}",
                  f"Over veth, MTU 1500, beside four busy loops: `ib_{test}_bw`, 4 QPs x 128",
                  partial(m.veth_bandwidth, test, 1500, qps=4, loops=4, total=256 * MIB), "GB/s",
                  "One TCP stream beside them", partial(m.tcp_bandwidth, 1500, loops=4), 0.5)
    for kind, parts in (("crc", ", copies and CRCs"), ("plain", " and copies")):
        yield Row(f"limit-veth-{kind}", f"Limit for one QP: only its datagrams{parts}",
                  partial(m.over_veth, f"datagrams {kind}"), "GB/s",
                  "One TCP stream", partial(m.tcp_bandwidth, 1500))
    yield Row("veth-latency", "Over veth: `ib_send_lat`, 8 B", m.veth_latency, "us",
              "UDP, polling", m.udp_latency, 1.5)
    yield Row("veth-loss", "Over veth, MTU 9000, unbatched, 1% lost: `ib_write_bw`, 64 KiB",
              partial(m.lossy_bandwidth, 1), "GB/s",
              "None lost", partial(m.lossy_bandwidth, 0), 0.3)


def connections() -> Iterator[Row]:
    yield Row("connect-1", "Connect, disconnect, destroy", own("connect rdma 1 20000"), "us",
              "TCP connect, greet, close", own("connect tcp 1 10000"), 0.3)
    yield Row("connect-256", "The same, 256 in flight", partial(m.connection_rate, "rdma"), "k/s",
              "TCP, 256 in flight", partial(m.connection_rate, "tcp"), 3)


def small_messages() -> Iterator[Row]:
    sending = partial(m.latency, "send")
    yield Row("send-lat", "`ib_send_lat`, 8 B", sending, "us",
              "UCX `tag_lat`, sm", partial(m.ucx_latency, "sm"), 1.5)
    yield Row("send-lat-am", "`ib_send_lat`, 8 B", sending, "us",
              "UCX `am_lat`, sm", partial(m.ucx_latency, "sm", "am_lat"))
    for test, target in (("write", 1.5), ("read", 0.7)):
        yield Row(f"{test}-lat", f"`ib_{test}_lat`, 8 B", partial(m.latency, test), "us",
                  "UCX `tag_lat`, tcp", partial(m.ucx_latency, "tcp"), target)
    yield Row("send-rate", "`ib_send_bw`, 8 B", m.message_rate, "M/s",
              "UCX `tag_bw`, sm", m.ucx_message_rate, 1)
    yield Row("instructions", "A SEND, its receive and both completions",
              partial(m.instructions, "send"), "instructions", target=1500)


def large_messages() -> Iterator[Row]:
    for size, name, text, target in ((64 * KIB, "64k", "64 KiB", 1.3), (MIB, "1m", "1 MiB", 1.3)):
        for test in ("send", "write", "read"):
            yield Row(f"bw-{name}-{test}", f"`ib_{test}_bw`, {text}",
                      partial(m.bandwidth, test, size), "GB/s",
                      "UCX `tag_bw`, sm", partial(m.ucx_bandwidth, size), target)
        yield Row(f"memcpy-{name}", f"`ib_write_bw`, {text}", partial(m.bandwidth, "write", size),
                  "GB/s", "memcpy", own(f"limits memcpy {size}"))


def sockets() -> Iterator[Row]:
    for name, text, shape, field, unit, target in (
        ("64", "64 B", "-S 64 -C 1 -I 50000", -1, "us", 0.25),
        ("64k", "64 KiB", "-S 65536 -C 20000 -I 1", -2, "Gb/s", 2),
    ):
        yield Row(f"rstream-{name}", f"rstream, {text}", partial(m.rstream, shape, field), unit,
                  "`rstream -T s`, TCP", partial(m.rstream, f"-T s {shape}", field), target)
    for clients, text in ((1, "1 client"), (50, "50 clients")):
        yield Row(f"redis-{clients}", f"`redis-benchmark` GET under `--sockets`, {text}",
                  partial(m.redis, True, clients), "k/s",
                  "TCP", partial(m.redis, False, clients), 1)


def scale() -> Iterator[Row]:
    yield Row("hold", "Each of 100,000 connections", own("scale hold 100000"), "us",
              "Each of 10,000", own("scale hold 10000"), 1.5)
    yield Row("idle-qps", "Latency beside 10,000 idle QPs", own("scale idle 10000"), "us",
              "Beside none", own("scale idle 0"), 1.2)
    for count in (100, 1000):
        yield Row(f"idle-processes-{count}",
                  f"A server's CPU for a round trip, beside {count:,} idle client processes",
                  own(f"processes {count}"), "us", "Beside none", own("processes 0"), 1.2)
    for name, command, text in (("polling", "threads", "polling"),
                                ("channels", "sleepers", "with completion channels")):
        yield Row(f"threads-{name}", f"Two threads on separate QPs, {text}",
                  own(f"scale {command} 2"), "M/s", "One thread", own(f"scale {command} 1"), 1.6)
    yield Row("mpi", "An MPI allreduce and all-to-all, 8 ranks on 2 cores, UCX `rc`",
              partial(m.collectives, "rc"), "us", "UCX `tcp`", partial(m.collectives, "tcp"), 1)
    yield Row("hold-memory", "Memory for each of 100,000 idle connections, per side",
              own("scale hold 100000", 1), "B")
    yield Row("mesh", "64 processes, all connected, 100 messages each way",
              own("scale mesh 64"), "s")
    yield Row("mesh-memory", "Memory of each of those processes", own("scale mesh 64", 1), "KiB")
    yield Row("hosts", "Starting and ending `urcm hosts 64`", partial(m.hosts, 64), "s", target=1)


def links() -> Iterator[Row]:
    for count in (32, 128):
        work = f"{count} processes on 3 completion vectors, all exchanging 64 KiB messages"
        yield Row(f"links-{count}-descriptors", f"{work}: descriptors for each peer process",
                  partial(m.descriptors_per_peer, count), "descriptors")
        yield Row(f"links-{count}-idle", f"{work}: memory of each link after 3 s idle",
                  own(f"links {count}", 1), "KiB", target=128)
        yield Row(f"links-{count}-busy", f"{work}: one process's peak memory in links",
                  own(f"links {count}", 2), "MiB")


def failover() -> Iterator[Row]:
    for field, (name, step) in enumerate((("arm", "connect and arm"), ("migrate", "fail over"))):
        yield Row(f"failover-{name}", f"CPU time to {step}, for each of 20,000 connections",
                  own("failover 20000", field), "us",
                  "Each of 500", own("failover 500", field), 1.5)


def lab() -> Iterator[Row]:
    for name, work, measure, unit, target in (
        ("cmtime", "`cmtime -c 1000`", m.lab_cmtime, "ms", 0.1),
        ("latency", "`ib_send_lat`, 8 B", m.lab_latency, "us", 0.2),
        ("bandwidth", "`ib_write_bw`, 64 KiB", m.lab_bandwidth, "MB/s", 5),
    ):
        yield Row(f"lab-{name}", f"{work}, in the lab's guest", partial(measure, True), unit,
                  "Soft-RoCE there", partial(measure, False), target)
    yield Row("lab-own-cm", "`cmtime -c 1000` with `--cm user` on Soft-RoCE, in the lab's guest",
              partial(m.lab_cmtime_on, "--device real --cm user", True), "ms",
              "the kernel's CM on that device", partial(m.lab_cmtime, False), 1)


ROWS = [*servers(), *two_hosts(), *connections(), *small_messages(), *large_messages(), *sockets(),
        *scale(), *links(), *failover(), *lab()]
