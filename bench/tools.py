"""Running the programs that measure: a server on core 0 and its client on core 1."""

import os
import re
import shlex
import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

SOURCE = Path(__file__).resolve().parent.parent
LAB = shlex.quote(str(SOURCE / "tests/kernel/lab"))
ADDRESS = "10.77.0.2"
LIMIT_S = 600


class Unavailable(Exception):
    """Says why a row cannot be measured on this machine."""


class Failed(Exception):
    """Says how a program that should have worked has failed."""


@dataclass
class Setup:
    build: Path = Path(".")  # the directory whose urcm is being measured
    far: str = ""  # the words that run a command on the second host
    far_namespace: str = ""  # the file of its network namespace


setup = Setup()


def urcm(device: str = "--device soft") -> str:
    """The words that run a command on the build that is being measured."""
    return f"{shlex.quote(str(setup.build.resolve() / 'urcm'))} run {device}"


def need(*programs: str) -> None:
    for program in programs:
        if not shutil.which(program, path=f"{os.environ['PATH']}:/usr/sbin:/sbin"):
            raise Unavailable(f"{program} is not installed")


def output_of(command: str) -> str:
    words = shlex.split(command)
    need(words[0])
    try:
        done = subprocess.run(words, capture_output=True, text=True, timeout=LIMIT_S, check=False)
    except subprocess.TimeoutExpired as error:
        raise Failed(f"{command} did not end within {LIMIT_S} s") from error
    if done.returncode:
        said = (done.stderr.strip() or done.stdout.strip())[-300:]
        if done.returncode in (77, 127):
            raise Unavailable(said or f"{command} cannot run here")
        raise Failed(f"{command} ended with status {done.returncode}: {said}")
    return done.stdout


def numbers_in(text: str, line: str = "") -> list[float]:
    """The numbers in the last line that begins with the pattern."""
    found = re.findall(rf"^{line}.*\d.*$", text, re.MULTILINE)
    if not found:
        raise Failed(f"no result in: {text[-300:]}")
    return [float(number) for number in re.findall(r"\d+(?:\.\d+)?", found[-1])]


def numbers_of(command: str, line: str = "") -> list[float]:
    return numbers_in(output_of(command), line)


def is_listening() -> bool:
    names = Path("/proc/net/unix").read_text(encoding="utf-8")
    return bool(output_of("ss -Htul") or re.search(r"@urcm\d+/port/", names))


@contextmanager
def background(command: str) -> Iterator["subprocess.Popen[bytes]"]:
    """The command is killed when the block ends, or if this process dies first."""
    words = ["setpriv", "--pdeathsig", "KILL", *shlex.split(command)]
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def server(command: str, cores: str = "0") -> Iterator[None]:
    limit = time.monotonic() + 60
    with background(f"taskset -c {cores} {command}") as process:
        while not is_listening():
            if process.poll() == 127:
                raise Unavailable(f"the program of '{command}' is not installed")
            if process.returncode is not None or time.monotonic() > limit:
                raise Failed(f"the server '{command}' does not start")
            time.sleep(0.01)
        yield
    # A child of the server may outlive it for a moment, and keep the port from the next one.
    limit = time.monotonic() + 60
    while is_listening():
        if time.monotonic() > limit:
            raise Failed(f"the server '{command}' has left a socket listening")
        time.sleep(0.01)


def pair(command: str, line: str, host: str = "", to: str = ADDRESS,
         cores: tuple[str, str] = ("0", "1")) -> list[float]:
    """The client is the same command with an address. The host's words go in front of it."""
    with server(command, cores[0]):
        return numbers_of(f"{host} taskset -c {cores[1]} {command} {to}", line)


@contextmanager
def second_host() -> Iterator[None]:
    """A namespace at the far end of eth0, which setup.far enters."""
    words = ["unshare", "--net", "sh", "-c", "echo && exec cat"]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout
        holder.stdout.readline()
        setup.far = f"nsenter --net --target {holder.pid}"
        setup.far_namespace = f"/proc/{holder.pid}/ns/net"
        output_of(f"{shlex.quote(str(SOURCE))}/tests/scripts/second-host {holder.pid}")
        yield


def set_links(setting: str) -> None:
    """Apply a setting of 'ip link' to both ends of the veth pair."""
    output_of(f"ip link set eth0 {setting}")
    output_of(f"{setup.far} ip link set far {setting}")


def small_buffers() -> str:
    """The words that run a command with the socket buffers that most machines allow."""
    words = f"env LD_PRELOAD={shlex.quote(os.path.abspath('bench/.libs/small-buffers.so'))}"
    with server(f"{words} {urcm()} {shlex.split(urcm())[0]} ping --device soft -s {ADDRESS}"):
        for _ in range(500):
            if sizes := re.findall(r"\brb(\d+)", output_of("ss -Hulm sport 4791")):
                break
            time.sleep(0.01)
    # The kernel doubles the size that a program asks for.
    if not sizes or max(map(int, sizes)) > 2 * 212992:
        raise Failed(f"small-buffers.so has no effect: the receive buffers are {sizes}")
    return words


@contextmanager
def lossy(percent: int) -> Iterator[None]:
    """Each host drops that share of what reaches it. Batches are split first, to drop singly."""
    rules = (
        "add table inet loss; add chain inet loss in { type filter hook input priority 0; };"
        f"add rule inet loss in udp dport 4791 numgen random mod 100 < {percent} drop"
    )
    need("nft")
    try:
        set_links("gso_max_segs 1")
        for host in ("", setup.far) if percent else ():
            output_of(f"{host} nft '{rules}'")
        yield
    finally:
        set_links("gso_max_segs 65535")
        for host in ("", setup.far):
            output_of(f"{host} nft flush ruleset")


def prepare_lab() -> None:
    """Call this outside our namespace, where the lab can still download its kernel."""
    try:
        if os.geteuid() != 0 or not os.access("/dev/net/tun", os.W_OK):
            raise Unavailable("the lab needs root; see docs/testing.md")
        need("qemu-system-x86_64", "busybox", "cpio", "depmod", "rdma", "apt-get")
        output_of(f"{LAB} --prepare")
    except (Unavailable, Failed) as reason:
        os.environ["BENCH_NO_LAB"] = str(reason)


def in_lab(script: str) -> str:
    """What a script prints in the guest of tests/kernel/lab."""
    if reason := os.environ.get("BENCH_NO_LAB"):
        raise Unavailable(reason)
    return output_of(f"{LAB} -t {LIMIT_S} {shlex.quote(script)}")
