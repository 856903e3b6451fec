"""Measure urcm beside its peers, and print the table of docs/performance.md."""

import argparse
import os
import re
import sys
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from statistics import median

from rows import ROWS, Row
from tools import SOURCE, Failed, Unavailable, prepare_lab, second_host, setup

# A row is measured again if a side's largest value is more than this multiple of its smallest.
WIDE_SPREAD = 1.3


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}".rstrip(".")


def spread(values: list[float], unit: str) -> str:
    return f"{figure(median(values))} {unit} ({figure(min(values))} to {figure(max(values))})"


def is_met(row: Row, ratio: float) -> bool:
    if row.target is None:
        return True
    return ratio <= row.target if row.lower_is_better() else ratio >= row.target


def widest_spread(sides: list[list[float]]) -> float:
    return max(max(values) / min(values) for values in sides)


def sample(row: Row, rounds: int) -> list[list[float]]:
    """The values of each side. The sides take turns, so that both feel any drift."""
    measures = [row.ours, row.theirs] if row.theirs else [row.ours]
    turns = [[measure() for measure in measures] for _ in range(rounds)]
    if any(value <= 0 for turn in turns for value in turn):
        raise Failed(f"a result is not positive: {turns}")
    return [list(values) for values in zip(*turns)]


def print_row(row: Row, rounds: int, reruns: int) -> float:
    """Returns the row's ratio. Of several attempts, the one with the narrowest spread counts."""
    sides = sample(row, rounds)
    for _ in range(reruns):
        if widest_spread(sides) > WIDE_SPREAD:
            sides = min(sides, sample(row, rounds), key=widest_spread)
    ratio = median(sides[0]) / (median(sides[1]) if row.theirs else 1)
    target = f"at {'most' if row.lower_is_better() else 'least'} {row.target}" if row.target else ""
    cells = [row.work, spread(sides[0], row.unit), row.beside, "", "",
             target + ("" if is_met(row, ratio) else ": **missed**")]
    if row.theirs:
        cells[3:5] = spread(sides[1], row.unit), f"{ratio:#.3g}"
    if widest_spread(sides) > WIDE_SPREAD:
        cells[4] += " (wide spread)"
    print("|", " | ".join(cells), "|", flush=True)
    return ratio


def against(row: Row, build: Path) -> Row:
    """The row with another build in place of its peer. Ours may be at most 10% worse."""
    def on_other_build() -> float:
        ours, setup.build = setup.build, build
        try:
            return row.ours()
        finally:
            setup.build = ours

    return replace(row, beside=str(build), theirs=on_other_build,
                   target=1.1 if row.lower_is_better() else 0.9)


def plot(ratios: list[tuple[Row, float]], path: str) -> None:
    from matplotlib import pyplot, ticker  # only this option needs it

    def speed(row: Row, ratio: float) -> float:
        return 1 / ratio if row.lower_is_better() else ratio

    rows = [(row, ratio) for row, ratio in reversed(ratios) if row.target and row.theirs]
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


def build_directory(text: str) -> Path:
    if not os.access(Path(text) / "urcm", os.X_OK):
        raise argparse.ArgumentTypeError(f"{text} has no urcm; give a build directory")
    return Path(text)


def regular_expression(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise argparse.ArgumentTypeError(f"'{text}' is no regular expression: {error}") from error


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", type=regular_expression, metavar="PATTERN",
                        help="run the rows whose name or description matches; by default all")
    parser.add_argument("--list", action="store_true", help="print the rows' names, and run none")
    parser.add_argument("--rounds", type=int, default=5, choices=range(1, 100), metavar="N")
    parser.add_argument("--reruns", type=int, default=1, choices=range(10), metavar="N",
                        help="how often to repeat a row whose spread is wide (1)")
    parser.add_argument("--build", type=build_directory, default=".", metavar="DIRECTORY",
                        help="measure the urcm of another build")
    parser.add_argument("--against", type=build_directory, metavar="DIRECTORY",
                        help="compare with the urcm of another build, and not with the peers")
    parser.add_argument("--plot", metavar="FILE.svg", help="needs matplotlib")
    options = parser.parse_intermixed_args()
    if options.plot and not find_spec("matplotlib"):
        parser.error(f"--plot needs matplotlib, which {sys.executable} does not have")
    for pattern in options.patterns:
        if not chosen_rows([pattern]):
            parser.error(f"no row matches '{pattern.pattern}'; see --list")
    return options


def chosen_rows(patterns: list[re.Pattern[str]]) -> list[Row]:
    return [row for row in ROWS
            if not patterns or any(p.search(row.name) or p.search(row.work) for p in patterns)]


def main() -> int:
    """Returns 1 if a row has failed. A skipped row or a missed target is no failure."""
    options = parse_options()
    rows = chosen_rows(options.patterns)
    if options.list:
        print("\n".join(f"{row.name:22} {row.work}" for row in rows))
        return 0
    if "BENCH_NAMESPACE" not in os.environ:
        os.environ["BENCH_NAMESPACE"] = "1"
        if any(row.name.startswith("lab-") for row in rows):
            prepare_lab()
        os.execv(SOURCE / "tests/in-namespace", ["in-namespace", *sys.orig_argv])

    setup.build = options.build
    if options.against:
        rows = [against(row, options.against) for row in rows]
    ratios, status = [], 0
    print("| Work | urcm | Beside | That | Ratio | Target |\n" + "| --- " * 6 + "|")
    with second_host():
        for row in rows:
            try:
                ratios.append((row, print_row(row, options.rounds, options.reruns)))
            except (Unavailable, Failed) as reason:
                outcome = "failed" if isinstance(reason, Failed) else "skipped"
                status |= isinstance(reason, Failed)
                print(f"| {row.work} | {outcome}: {' '.join(str(reason).split())} | | | | |",
                      flush=True)
    if options.plot:
        plot(ratios, options.plot)
    return status


sys.exit(main())
