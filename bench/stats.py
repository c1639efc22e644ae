"""Paired ratios, their confidence intervals, and what they say about a target."""

import math
import statistics
from typing import NamedTuple

from contenders import Case
from suites import OURS, Target

# Microseconds per message: by case, by contender, one for each round.
Times = dict[Case, dict[str, list[float]]]

CONFIDENCE = 0.95
MIN_ROUNDS = 6  # the fewest that give such an interval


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
    """Our time and the rival's in each round. Of a rival's variants, the one that does
    best over all rounds counts: the best of each round would be the luckiest."""
    variants = [
        list(zip(times[case][OURS], theirs, strict=True))
        for name, theirs in times[case].items()
        if name.partition("/")[0] == rival
    ]
    return max(
        variants,
        key=lambda rounds: statistics.median(ours / theirs for ours, theirs in rounds),
        default=[],
    )


def verdict(times: Times, target: Target) -> str:
    excess = median_interval(
        [
            ours - target.factor * theirs - target.extra
            for ours, theirs in pairs(times, target.case, target.rival)
        ]
    )
    return "met" if excess.high <= 0 else "missed" if excess.low > 0 else "undecided"
