"""Measure urcm beside its peers, and print the table of docs/performance.md."""

import argparse
import os
import re
import sys
from importlib.util import find_spec
from statistics import median

from rows import FIGURES, Row, all_rows
from tools import SOURCE, Unavailable, second_host


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}".rstrip(".")


def spread(values: list[float], unit: str) -> str:
    return f"{figure(median(values))} {unit} ({figure(min(values))} to {figure(max(values))})"


def is_met(row: Row, ratio: float) -> bool:
    return row.target is None or (ratio <= row.target if row.is_time() else ratio >= row.target)


def measure(row: Row, rounds: int) -> float:
    """Prints the row, and returns its ratio. The two sides take turns, so both feel any drift."""
    turns = [(row.ours(), row.theirs()) for _ in range(rounds)]
    ours, theirs = [turn[0] for turn in turns], [turn[1] for turn in turns]
    ratio = median(ours) / median(theirs)
    target = f"{'at most' if row.is_time() else 'at least'} {row.target}" if row.target else ""
    print(f"| {row.work} | {spread(ours, row.unit)} | {row.beside} | {spread(theirs, row.unit)} "
          f"| {ratio:#.3g} | {target}{'' if is_met(row, ratio) else ': **missed**'} |", flush=True)
    return ratio


def plot(ratios: list[tuple[Row, float]], path: str) -> None:
    from matplotlib import pyplot, ticker  # only this option needs it

    def speed(row: Row, ratio: float) -> float:
        return 1 / ratio if row.is_time() else ratio

    rows = [(row, ratio) for row, ratio in reversed(ratios) if row.target]
    places = range(len(rows))
    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "urcm"})
    picture, axes = pyplot.subplots(figsize=(10, 0.3 * len(rows) + 1), layout="constrained")
    axes.barh(places, [speed(*row) - 1 for row in rows], left=1,
              color=["tab:blue" if is_met(*row) else "tab:orange" for row in rows])
    axes.scatter([speed(row, row.target or 1) for row, _ in rows], places, c="black", marker="|",
                 zorder=3, label="target")
    axes.set_yticks(places, [f"{row.work} / {row.beside}".replace("`", "") for row, _ in rows])
    axes.set(xscale="log", xlabel="Speed, as a multiple of what it is measured beside")
    axes.xaxis.set_major_formatter(ticker.FormatStrFormatter("%g"))
    axes.legend()
    picture.savefig(path, metadata={"Date": None, "Creator": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="of rows to run")
    parser.add_argument("--rounds", type=int, default=5, choices=range(1, 100), metavar="N")
    parser.add_argument("--plot", metavar="FILE.svg", help="needs matplotlib")
    options = parser.parse_args()
    if options.plot and not find_spec("matplotlib"):
        parser.error(f"--plot needs matplotlib, which {sys.executable} does not have")
    if "BENCH_USER" not in os.environ:
        os.environ["BENCH_USER"] = str(os.geteuid())
        os.execv(SOURCE / "tests/in-namespace", ["in-namespace", *sys.orig_argv])

    ratios = []
    print("| Work | urcm | Beside | That | Ratio | Target |\n" + "| --- " * 6 + "|")
    with second_host() as host:
        for row in all_rows(options.rounds, host):
            try:
                if re.search(options.pattern, row.work):
                    ratios.append((row, measure(row, options.rounds)))
            except Unavailable as reason:
                print(f"| {row.work} | skipped: {reason} | | | | |")
    for work, method, unit in FIGURES:
        if re.search(options.pattern, work):
            values = [method() for _ in range(options.rounds)]
            print(f"| {work} | {spread(values, unit)} | | | | |", flush=True)
    if options.plot:
        plot(ratios, options.plot)


main()
