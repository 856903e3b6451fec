"""The measurements. Each runs its programs once, and returns one number."""

import re
import shlex
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from tools import (ADDRESS, SOURCE, Failed, Unavailable, background, in_lab, lossy, need,
                   numbers_in, numbers_of, output_of, pair, server, set_links, setup,
                   small_buffers, urcm)

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30


def own(command: str, field: int = 0) -> float:
    """Run one of our programs. The preloaded library wins over the one it was linked with."""
    return numbers_of(f"{urcm()} bench/{command}")[field]


def connection_rate(kind: str) -> float:
    return 1000 / own(f"connect {kind} 256 {200000 if kind == 'rdma' else 20000}")


def descriptors_per_peer(processes: int) -> float:
    """Beyond a run with one peer. This includes up to two that each shard opens on demand."""
    return (own(f"links {processes}") - own("links 2")) / (processes - 2)


def hosts(count: int) -> float:
    start = time.monotonic()
    output_of(f"{shlex.quote(str(setup.build.resolve() / 'urcm'))} hosts {count} true")
    return time.monotonic() - start


def instructions(step: str) -> float:
    need("valgrind")
    said = output_of(f"{urcm()} valgrind --tool=callgrind --callgrind-out-file=/dev/null "
                     f"--fair-sched=yes --toggle-collect=counted --log-fd=1 "
                     f"bench/repeat {step} 1000")
    return numbers_in(said, r"==\d+== Collected")[-1] / 1000


def perftest(test: str, size: int, count: int, host: str = "", prefix: str = "") -> list[float]:
    need(f"ib_{test.split()[0]}")
    return pair(f"{prefix} {urcm()} ib_{test} -F -x 0 -s {size} -n {count}", f" {size} ", host)


def latency(test: str) -> float:
    return perftest(f"{test}_lat", 8, 20000 if test == "write" else 200000)[5]


def message_rate() -> float:
    return perftest("send_bw -N", 8, 5000000)[4]


def bandwidth(test: str, size: int) -> float:
    return perftest(f"{test}_bw -N", size, 4 * GIB // size)[4] * size / 1000


def ucx(transport: str, test: str, size: int, count: int) -> list[float]:
    """Of the numbers, 3 is the mean latency and 7 the messages a second."""
    need("ucx_perftest")
    layer = "-x posix -d memory" if test == "am_lat" else ""
    command = f"env UCX_TLS={transport} ucx_perftest -t {test} -s {size} -n {count} -w 1000 {layer}"
    return pair(command, "Final:")


def ucx_latency(transport: str, test: str = "tag_lat") -> float:
    return ucx(transport, test, 8, 50000 if transport == "tcp" else 500000)[3]


def ucx_message_rate() -> float:
    return ucx("sm", "tag_bw", 8, 5000000)[7] / 1e6


def ucx_bandwidth(size: int) -> float:
    return ucx("sm", "tag_bw", size, 4 * GIB // size)[7] * size / 1e9


def collectives(transport: str) -> float:
    """Eight ranks on two cores. Debian's mpi4py is for the system's Python."""
    need("mpirun")
    try:
        output_of("/usr/bin/python3 -c 'import mpi4py'")
    except Failed as error:
        raise Unavailable("python3-mpi4py is not installed") from error
    options = ("--allow-run-as-root --oversubscribe --bind-to none -n 8 "
               "--mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any --mca btl self "
               f"--mca mpi_yield_when_idle 1 --mca osc ^ucx -x UCX_TLS={transport},self")
    script = shlex.quote(str(SOURCE / "bench/collectives.py"))
    return numbers_of(f"taskset -c 0,1 {urcm()} mpirun {options} /usr/bin/python3 {script}",
                      "result")[0]


def rstream(options: str, field: int) -> float:
    need("rstream")
    return pair(f"{urcm()} rstream {options}", "custom", to=f"-s {ADDRESS}")[field]


def redis(by_rdma: bool, clients: int) -> float:
    """Thousands of GETs a second."""
    need("redis-server", "redis-benchmark")
    prefix = f"{urcm()} --sockets" if by_rdma else ""
    with server(f"{prefix} redis-server --bind 127.0.0.1 --save ''"):
        said = output_of(f"taskset -c 1 {prefix} redis-benchmark -h 127.0.0.1 -t get --csv "
                         f"-c {clients} -n {50000 if clients == 1 else 100000}")
    return numbers_in(said, '"GET"')[0] / 1000


@contextmanager
def busy_loops(count: int) -> Iterator[None]:
    with ExitStack() as loops:
        for _ in range(count):
            loops.enter_context(background("sh -c 'while :; do :; done'"))
        yield


def over_veth(command: str) -> float:
    """Run one of our programs that starts both ends, with its client on the second host."""
    set_links("mtu 1500")
    return own(f"{command} {ADDRESS} {setup.far_namespace}")


def veth_latency() -> float:
    set_links("mtu 9000")
    return perftest("send_lat", 8, 20000, setup.far, small_buffers())[5]


def udp_latency() -> float:
    return pair("bench/limits udp", "", setup.far)[0]


def veth_bandwidth(test: str, mtu: int, size: int = 64 * KIB, qps: int = 1, loops: int = 0,
                   total: int = GIB) -> float:
    set_links(f"mtu {mtu}")
    prefix = small_buffers()
    with busy_loops(loops):
        numbers = perftest(f"{test}_bw -N -q {qps} -t 128", size, total // size // qps, setup.far,
                           prefix)
    return numbers[4] * size / 1000


def lossy_bandwidth(percent: int) -> float:
    with lossy(percent):
        return veth_bandwidth("write", 9000, total=256 * MIB)


def tcp_bandwidth(mtu: int, loops: int = 0) -> float:
    """The best of several placements and write sizes, since each alone can halve TCP's speed."""
    need("qperf")
    set_links(f"mtu {mtu}")
    with busy_loops(loops):
        return max(pair("qperf", " +bw", setup.far, f"{ADDRESS} -uu -t 1 -m {size} tcp_bw", on)[0]
                   for on in (("0", "1"), ("0,1", "0,1"), ("0", "0"))
                   for size in ("64K", "1M")) / 1e9


def pair_in_lab(server: str, client: str) -> str:
    """What the client prints in the lab's guest. It starts once the server listens."""
    return in_lab(f"""{server} >/dev/null 2>&1 &
        until ss -Htl | grep -q . || grep -q '@urcm[0-9]*/port/' /proc/net/unix ||
            rdma resource show cm_id | grep -q LISTEN; do kill -0 $! || exit; sleep 0.1; done
        sleep 1; {client}; status=$?; kill $! 2>/dev/null; exit $status""")


def lab_cmtime_on(device: str, on_urcm: bool) -> float:
    """The milliseconds of all its steps."""
    need("cmtime")
    command = f"{urcm(device) if on_urcm else ''} cmtime -c 1000"
    said = pair_in_lab(f"{command} -b {ADDRESS}", f"{command} -s {ADDRESS}")
    if "connect " not in said:
        raise Failed(f"cmtime failed: {said}")
    return sum(map(float, re.findall(r"^[a-z ]+: +([\d.]+)", said, re.MULTILINE)))


def lab_cmtime(on_urcm: bool) -> float:
    return lab_cmtime_on("--device soft", on_urcm)


def lab_perftest(on_urcm: bool, test: str, size: int, count: int) -> list[float]:
    need(f"ib_{test}")
    command = f"{urcm() if on_urcm else ''} ib_{test} -F -x {int(not on_urcm)} -s {size} -n {count}"
    return numbers_in(pair_in_lab(command, f"{command} {ADDRESS}"), f" {size} ")


def lab_latency(on_urcm: bool) -> float:
    return lab_perftest(on_urcm, "send_lat", 8, 2000)[5]


def lab_bandwidth(on_urcm: bool) -> float:
    return lab_perftest(on_urcm, "write_bw", 64 * KIB, 1000)[3] * MIB / 1e6
