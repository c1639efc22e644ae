"""The tables."""

import re
import statistics
from pathlib import Path

from contenders import Case
from hosts import TOOL, capture
from stats import Interval, Times, median_interval, pairs, verdict
from suites import OURS, Suite, Target


def is_rate(case: Case) -> bool:
    return bool(
        re.fullmatch(r"stream|blocking|bothways|put|get|self|.*bw", case.pattern)
    )


def figure(case: Case, micros: float) -> str:
    if is_rate(case):
        return f"{case.size / micros:,.1f} MB/s"
    return f"{micros:,.2f} µs" if micros < 1e4 else f"{micros / 1e3:,.0f} ms"


def ratio(times: Times, case: Case, rival: str) -> Interval:
    """Our figure divided by the rival's."""
    power = -1 if is_rate(case) else 1
    return median_interval([(a / b) ** power for a, b in pairs(times, case, rival)])


def comparison(times: Times, case: Case, rival: str) -> str:
    if not (rounds := pairs(times, case, rival)):
        return ""
    low, median, high = ratio(times, case, rival)
    theirs = figure(case, statistics.median(theirs for _, theirs in rounds))
    return f"{theirs}; {median:.2f} ({low:.2f}-{high:.2f})"


def goal(times: Times, target: Target) -> str:
    if not target.factor:
        bound = f"≤ {target.extra:g} µs"
    elif target.extra:
        bound = f"≤ {target.rival} + {target.extra:g} µs"
    elif is_rate(target.case):
        bound = f"≥ {1 / target.factor:.3g} × {target.rival}"
    else:
        bound = f"≤ {target.factor:.3g} × {target.rival}"
    return f"{bound}: {verdict(times, target)}"


def rivals(suite: Suite) -> list[str]:
    return list({other.name.partition("/")[0]: 0 for other in suite.contenders[1:]})


def table(rows: list[list[str]]) -> str:
    """In Markdown. The first row is the heading."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows = [rows[0], ["-" * width for width in widths], *rows[1:]]
    lines = (" | ".join(map(str.ljust, row, widths)) for row in rows)
    return "".join(f"\n| {line} |" for line in lines)


def render(suite: Suite, times: Times) -> str:
    names = rivals(suite)
    rows = [[suite.name, "rounds", OURS, *(f"{n}; ratio" for n in names), "Target"]]
    for case in suite.cases:
        ours = times[case][OURS]
        rows.append(
            [
                *(str(case), str(len(ours)), figure(case, statistics.median(ours))),
                *(comparison(times, case, name) for name in names),
                ", ".join(goal(times, t) for t in suite.targets if t.case == case),
            ]
        )
    return table(rows)


def machine() -> str:
    cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    version = capture([TOOL, "--version"]).strip()
    return f"{version}, on {cpu[1] if cpu else 'an unnamed CPU'}"
