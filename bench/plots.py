"""A plot for each suite: our figure divided by each rival's, with its interval."""

from pathlib import Path

import matplotlib
from contenders import Case
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter
from report import is_rate, ratio, rivals
from stats import Times, pairs
from suites import OURS, Suite

COLUMNS = 4


def panel(axes: Axes, suite: Suite, times: Times, cases: list[Case]) -> None:
    for rival in rivals(suite):
        shared = [case for case in cases if pairs(times, case, rival)]
        sizes = [case.size for case in shared]
        lows, medians, highs = zip(
            *(ratio(times, c, rival) for c in shared), strict=True
        )
        (line,) = axes.plot(sizes, medians, marker=".", label=rival.replace("$", r"\$"))
        axes.fill_between(sizes, lows, highs, color=line.get_color(), alpha=0.2, lw=0)

    kind, better = ("rate", "higher") if is_rate(cases[0]) else ("time", "lower")
    axes.set(xscale="log", yscale="log", xlabel="bytes per message")
    axes.set_title(f"{cases[0].pattern}: {kind}, {better} is better")
    axes.axhline(1, color="black", linewidth=0.8)
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 1.5, 2, 3, 5, 7)))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axes.yaxis.set_minor_formatter(NullFormatter())
    axes.grid(alpha=0.3)
    axes.legend(title=f"{OURS} ÷")


def plot(suite: Suite, times: Times, path: Path) -> None:
    """Of the patterns that have several sizes, if any do."""
    by_pattern: dict[str, list[Case]] = {}
    for case in suite.cases:
        by_pattern.setdefault(case.pattern, []).append(case)
    series = [cases for cases in by_pattern.values() if len(cases) > 1]
    if not series:
        return

    columns, rows = min(len(series), COLUMNS), -(-len(series) // COLUMNS)
    figure = Figure(figsize=(4.5 * columns, 3.4 * rows), layout="constrained")
    for number, cases in enumerate(series):
        panel(figure.add_subplot(rows, columns, number + 1), suite, times, cases)
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None})
