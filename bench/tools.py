"""Running the programs that measure: a server on core 0 and its client on core 1."""

import os
import re
import shlex
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

SOURCE = Path(__file__).resolve().parent.parent
URCM = "./urcm run --device soft"
ADDRESS = "10.77.0.2"
LIMIT_S = 600


class Unavailable(Exception):
    """Says why a row cannot be measured on this machine."""


def output_of(command: str) -> str:
    words = shlex.split(command)
    done = subprocess.run(words, capture_output=True, text=True, timeout=LIMIT_S, check=False)
    if done.returncode in (77, 127):
        raise Unavailable(done.stderr.strip())
    if done.returncode:
        raise RuntimeError(f"{command} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def numbers_of(command: str, line: str = "") -> list[float]:
    """The numbers in the last line of its output that begins with the pattern."""
    found = re.findall(rf"^{line}.*\d.*$", output_of(command), re.MULTILINE)[-1]
    return [float(number) for number in re.findall(r"\d+(?:\.\d+)?", found)]


def is_listening() -> bool:
    names = Path("/proc/net/unix").read_text(encoding="utf-8")
    return bool(output_of("ss -Htul") or re.search(r"@urcm\d+/port/", names))


@contextmanager
def server(command: str) -> Iterator[None]:
    words = shlex.split(f"taskset -c 0 {command}")
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            while not is_listening():
                if process.poll() is not None:
                    raise Unavailable(f"{command} does not start; is it installed?")
                time.sleep(0.01)
            yield
        finally:
            process.kill()


def pair(command: str, line: str, host: str = "", to: str = ADDRESS) -> list[float]:
    """The client is the same command with an address. The host's words go in front of it."""
    with server(command):
        return numbers_of(f"{host} taskset -c 1 {command} {to}", line)


@contextmanager
def second_host() -> Iterator[str]:
    """A namespace at the far end of eth0, with MTU 9000. Gives the words that enter it."""
    words = ["unshare", "--net", "sh", "-c", "echo && exec cat"]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout
        holder.stdout.readline()
        enter = f"nsenter --net --target {holder.pid}"
        output_of(f"{SOURCE}/tests/scripts/second-host {holder.pid}")
        output_of("ip link set eth0 mtu 9000")
        output_of(f"{enter} ip link set far mtu 9000")
        yield enter


@contextmanager
def lossy(host: str, percent: int) -> Iterator[None]:
    """Each host drops that share of what reaches it. Batches are split first, to drop singly."""
    rules = (
        "add table inet loss; add chain inet loss in { type filter hook input priority 0; };"
        f"add rule inet loss in udp dport 4791 numgen random mod 100 < {percent} drop"
    )
    ends = [("", "eth0"), (host, "far")]
    for enter, link in ends:
        output_of(f"{enter} ip link set {link} gso_max_segs 1")
        if percent:
            output_of(f"{enter} nft '{rules}'")
    yield
    for enter, link in ends:
        output_of(f"{enter} ip link set {link} gso_max_segs 65535")
        output_of(f"{enter} nft flush ruleset")


def in_lab(script: str) -> str:
    """What a script prints in the guest of tests/kernel/lab."""
    if not os.access("/dev/net/tun", os.W_OK) or os.environ["BENCH_USER"] != "0":
        raise Unavailable("the lab needs root; see docs/testing.md")
    return output_of(f"{SOURCE}/tests/kernel/lab -t {LIMIT_S} {shlex.quote(script)}")
