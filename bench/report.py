"""Paired ratios with their confidence intervals, and the table that shows them."""

import math
import re
import statistics
from pathlib import Path
from typing import NamedTuple

from contenders import TOOL, Case, capture
from suites import OURS, Suite, Target

# Microseconds per message: by case, by contender, one for each round.
Times = dict[Case, dict[str, list[float]]]

CONFIDENCE = 0.9
RATES = ("stream", "blocking", "bothways", "put", "get", "self")


class Interval(NamedTuple):
    low: float
    median: float
    high: float


def median_interval(samples: list[float]) -> Interval:
    """From order statistics, so it assumes nothing about the distribution."""
    ordered, count, cut = sorted(samples), len(samples), 0
    while (
        2 * sum(math.comb(count, i) for i in range(cut + 2)) / 2**count
        <= 1 - CONFIDENCE
    ):
        cut += 1
    return Interval(ordered[cut], statistics.median(ordered), ordered[-1 - cut])


def pairs(times: Times, case: Case, rival: str) -> list[tuple[float, float]]:
    return list(zip(times[case][OURS], times[case][rival], strict=True))


def verdict(times: Times, target: Target) -> str:
    excess = median_interval(
        [
            ours - target.factor * theirs - target.extra
            for ours, theirs in pairs(times, target.case, target.rival)
        ]
    )
    return "met" if excess.high <= 0 else "missed" if excess.low > 0 else "undecided"


def figure(case: Case, micros: float) -> str:
    return (
        f"{case.size / micros:,.1f} MB/s"
        if case.pattern in RATES
        else f"{micros:,.2f} µs"
    )


def comparison(times: Times, case: Case, rival: str) -> str:
    """The rival's figure, and ours divided by it."""
    if rival not in times[case]:
        return ""
    power = -1 if case.pattern in RATES else 1
    ratio = median_interval(
        [(ours / theirs) ** power for ours, theirs in pairs(times, case, rival)]
    )
    theirs = figure(case, statistics.median(times[case][rival]))
    return f"{theirs}; {ratio.median:.2f} ({ratio.low:.2f}-{ratio.high:.2f})"


def goal(times: Times, target: Target) -> str:
    if target.extra:
        bound = f"≤ {target.rival} + {target.extra:g} µs"
    elif target.case.pattern in RATES:
        bound = f"≥ {1 / target.factor:.3g} × {target.rival}"
    else:
        bound = f"≤ {target.factor:.3g} × {target.rival}"
    return f"{bound}: {verdict(times, target)}"


def render(suite: Suite, times: Times) -> str:
    """A Markdown table."""
    rivals = [contender.name for contender in suite.contenders[1:]]
    rows = [[suite.name, OURS, *(f"{name}; ratio" for name in rivals), "Target"]]
    for case in suite.cases:
        ours = figure(case, statistics.median(times[case][OURS]))
        goals = ", ".join(goal(times, t) for t in suite.targets if t.case == case)
        rows.append(
            [str(case), ours, *(comparison(times, case, r) for r in rivals), goals]
        )

    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    lines = (" | ".join(map(str.ljust, row, widths)) for row in rows)
    return "".join(f"\n| {line} |" for line in lines)


def machine() -> str:
    cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    version = capture([TOOL, "--version"]).strip()
    ciphers = capture([TOOL, "speed"])
    return f"{version}, on {cpu[1] if cpu else 'an unnamed CPU'}\n{ciphers}"
