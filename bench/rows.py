"""What is measured, beside what, and the ratio between the two that it has to reach."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial

from tools import ADDRESS, URCM, in_lab, lossy, numbers_of, pair

Measure = Callable[[], float]
KIB, MIB = 1 << 10, 1 << 20


@dataclass
class Row:
    work: str
    ours: Measure
    beside: str
    theirs: Measure
    unit: str
    target: float | None  # of ours over theirs: at most, for a time, and at least, for a rate

    def is_time(self) -> bool:
        return self.unit in ("us", "ms")


def own(command: str, field: int = 0) -> Measure:
    return lambda: numbers_of(f"bench/{command}")[field]


def connection_rate(kind: str) -> Measure:
    return lambda: 1000 / own(f"connect {kind} 256 {200000 if kind == 'rdma' else 20000}")()


def perftest(test: str, size: int, count: int, host: str = "") -> list[float]:
    return pair(f"{URCM} ib_{test} -F -x 0 -s {size} -n {count}", f" {size} ", host)


def latency(test: str, host: str = "") -> float:
    return perftest(f"{test}_lat", 8, 20000 if host else 200000, host)[5]


def message_rate() -> float:
    return perftest("send_bw -N", 8, 5000000)[4]


def bandwidth(test: str, size: int, total: int = 4 << 30, host: str = "") -> float:
    return perftest(f"{test}_bw -N", size, total // size, host)[4] * size / 1000


def ucx(transport: str, test: str, size: int, count: int) -> list[float]:
    """Of the numbers, 3 is the mean latency and 7 the messages a second."""
    layer = "-x posix -d memory" if test == "am_lat" else ""
    command = f"env UCX_TLS={transport} ucx_perftest -t {test} -s {size} -n {count} -w 1000 {layer}"
    return pair(command, "Final:")


def ucx_latency(transport: str, test: str = "tag_lat") -> float:
    return ucx(transport, test, 8, 50000 if transport == "tcp" else 500000)[3]


def ucx_bandwidth(size: int) -> float:
    return ucx("sm", "tag_bw", size, (4 << 30) // size)[7] * size / 1e9


def rstream(prefix: str, shape: str, field: int) -> Measure:
    return lambda: pair(f"{prefix} {shape}", "custom", to=f"-s {ADDRESS}")[field]


@cache
def cmtime_runs(rounds: int) -> dict[str, Iterator[float]]:
    """All rounds in one boot of the guest: for each library, the milliseconds of all steps."""
    said = in_lab(f"""for round in $(seq {rounds}); do for run in env '{URCM}'; do
        $run cmtime -b {ADDRESS} -c 1000 >/dev/null 2>&1 & sleep 2
        echo "== $run"; $run cmtime -s {ADDRESS} -c 1000; kill $!; wait; done; done""")
    totals: dict[str, list[float]] = {"env": [], URCM: []}
    for run in said.split("== ")[1:]:
        steps = re.findall(r"^[a-z ]+: +([\d.]+)", run, re.MULTILINE)
        if "connect " not in run:
            raise RuntimeError(f"cmtime failed:\n{run}")
        totals[run.split("\n")[0]].append(sum(map(float, steps)))
    return {run: iter(times) for run, times in totals.items()}


def connections(rounds: int) -> Iterator[Row]:
    yield Row("Connect, disconnect, destroy", own("connect rdma 1 20000"),
              "TCP connect, greet, close", own("connect tcp 1 10000"), "us", 1)
    yield Row("The same, 256 in flight", connection_rate("rdma"),
              "TCP, 256 in flight", connection_rate("tcp"), "k/s", 3)
    yield Row("`cmtime -c 1000`, in the lab's guest", lambda: next(cmtime_runs(rounds)[URCM]),
              "librdmacm on Soft-RoCE", lambda: next(cmtime_runs(rounds)["env"]), "ms", 0.1)


def one_host() -> Iterator[Row]:
    sending = partial(latency, "send")
    yield Row("`ib_send_lat`, 8 B", sending,
              "UCX `tag_lat`, sm", partial(ucx_latency, "sm"), "us", 0.6)
    yield Row("`ib_send_lat`, 8 B", sending,
              "UCX `am_lat`, sm", partial(ucx_latency, "sm", "am_lat"), "us", None)
    for test in ("write", "read"):
        yield Row(f"`ib_{test}_lat`, 8 B", partial(latency, test),
                  "UCX `tag_lat`, tcp", partial(ucx_latency, "tcp"), "us", 0.7)
    yield Row("`ib_send_bw`, 8 B", message_rate,
              "UCX `tag_bw`, sm", lambda: ucx("sm", "tag_bw", 8, 5000000)[7] / 1e6, "M/s", 1.5)
    for size, name in ((64 * KIB, "64 KiB"), (MIB, "1 MiB")):
        for test in ("send", "write", "read"):
            yield Row(f"`ib_{test}_bw`, {name}", partial(bandwidth, test, size),
                      "UCX `tag_bw`, sm", partial(ucx_bandwidth, size), "GB/s", 1.5)
        yield Row(f"`ib_write_bw`, {name}", partial(bandwidth, "write", size),
                  "memcpy", own(f"limits memcpy {size}"), "GB/s", None)
    for work, shape, field, unit, target in (
        ("64 B", "-S 64 -C 1 -I 50000", -1, "us", 0.25),
        ("64 KiB", "-S 65536 -C 20000 -I 1", -2, "Gb/s", 2),
    ):
        yield Row(f"rstream, {work}", rstream(f"{URCM} rstream", shape, field),
                  "`rstream -T s`, TCP", rstream(f"{URCM} rstream -T s", shape, field),
                  unit, target)


def two_hosts(host: str) -> Iterator[Row]:
    def with_loss(percent: int) -> float:
        with lossy(host, percent):
            return bandwidth("write", 64 * KIB, 256 * MIB, host)

    def tcp_stream() -> float:
        return pair("qperf", " +bw", host, f"{ADDRESS} -uu -t 1 -m 64K tcp_bw")[0] / 1e9

    yield Row("Over veth: `ib_send_lat`, 8 B", partial(latency, "send", host),
              "UDP, polling", lambda: pair("bench/limits udp", "", host)[0], "us", 1.5)
    yield Row("Over veth: `ib_write_bw`, 64 KiB",
              partial(bandwidth, "write", 64 * KIB, 1 << 30, host),
              "One TCP stream", tcp_stream, "GB/s", 0.8)
    yield Row("Over veth, unbatched: the same, 1% lost", partial(with_loss, 1),
              "None lost", partial(with_loss, 0), "GB/s", 0.3)


def scale() -> Iterator[Row]:
    yield Row("Each of 100,000 connections", own("scale hold 100000"),
              "Each of 10,000", own("scale hold 10000"), "us", 1.5)
    yield Row("Latency beside 10,000 idle QPs", own("scale idle 10000"),
              "Beside none", own("scale idle 0"), "us", 1.2)
    yield Row("Two threads on separate QPs", own("scale threads 2"),
              "One thread", own("scale threads 1"), "M/s", 1)


def all_rows(rounds: int, host: str) -> list[Row]:
    return [*connections(rounds), *one_host(), *two_hosts(host), *scale()]


# Figures that stand beside nothing: what, how, and the unit.
FIGURES = [
    ("Memory for each of 100,000 idle connections, per side", own("scale hold 100000", 1), "B"),
    ("64 processes, all connected, 100 messages each way", own("scale mesh 64"), "s"),
    ("Memory of each of those processes", own("scale mesh 64", 1), "KiB"),
]
