"""Predicts what encryption costs, from the network and the cipher measured apart.

No encrypted transfer goes into the fit. docs/model.md has the equations.
"""

import math
import statistics
from dataclasses import dataclass, replace
from typing import NamedTuple

from contenders import PARTS, BareSocket, Case
from report import figure, table
from stats import Times, median_interval
from suites import KIB, MIB, OURS, Suite, ours, tuned

SIZES = (KIB, 64 * KIB, 256 * KIB, MIB, 4 * MIB)
FIRST_FRAGMENT = 60 * KIB
RENDEZVOUS = 256 * KIB
TOLERANCE = 0.15
LEADERS = (1, 16)


class Line(NamedTuple):
    """Hockney's model: microseconds, and microseconds per byte."""

    a: float
    b: float

    @classmethod
    def fit(cls, points: dict[int, float]) -> "Line":
        """Least squares on the relative error, or the largest size would decide."""
        x, y = [1 / t for t in points.values()], [m / t for m, t in points.items()]
        xx, xy, yy = (
            math.fsum(p * q for p, q in zip(u, v, strict=True))
            for u, v in ((x, x), (x, y), (y, y))
        )
        a = max(0.0, (sum(x) * yy - sum(y) * xy) / (xx * yy - xy * xy))
        return cls(a, (sum(y) - a * xy) / yy)

    def at(self, size: float) -> float:
        return self.a + self.b * size


@dataclass
class Model:
    net: Line  # one way, in plaintext
    wire: float  # microseconds per byte of a stream
    host: Line  # what a core spends on TCP
    seal: Line
    open: Line  # and copy into place
    gain: float  # the max-rate model's B / A: what each further core adds

    @classmethod
    def fit(cls, samples: dict[Case, float]) -> "Model":
        def line(pattern: str) -> Line:
            return Line.fit({m: samples[Case(pattern, m)] for m in SIZES})

        gain = 2 * line("seal").b / line("seal2").b - 1
        return cls(
            *(line("latency"), line("stream").b, line("rawstream")),
            *(line("seal"), line("open"), min(1, max(0.01, gain))),
        )

    def on_link(self, gigabits: float | None) -> "Model":
        wire = max(self.wire, 8e-3 / gigabits) if gigabits else self.wire
        return replace(self, wire=wire, net=Line(self.net.a, max(self.net.b, wire)))

    def hockney(self, size: float) -> float:
        """The enhanced Hockney model: seal, then send, then open."""
        return self.net.at(size) + self.seal.at(size) + self.open.at(size)

    def slowest_stage(self, size: float) -> float:
        cipher = max(self.seal.at(size), self.open.at(size))
        return max(self.wire * size, self.host.at(size) + cipher)

    def predict(self, case: Case) -> float:
        """The pipelined form. A lone message first has to fill the pipeline."""
        if case.pattern == "stream":
            return self.slowest_stage(case.size)

        first = min(case.size, FIRST_FRAGMENT)
        rendezvous = 3 * self.net.a if case.size >= RENDEZVOUS else 0
        rest = self.slowest_stage(case.size) - self.slowest_stage(first)
        return rendezvous + self.hockney(first) + rest

    def allreduce(self, size: float, nodes: int, leaders: int) -> float:
        """Between nodes, for a large message. A node's leaders share its link."""
        share = 2 * size * (nodes - 1) / nodes / leaders
        core = 2 * self.host.at(share) + self.seal.at(share) + self.open.at(share)
        return max(self.wire * share * leaders, core)

    def cores(self, gigabits: float, over_tcp: bool) -> int:
        """The max-rate model, A + B (k - 1), solved for k."""
        cost = max(self.seal.b, self.open.b) + (self.host.b if over_tcp else 0)
        return max(1, math.ceil(1 + (gigabits / 8e-3 * cost - 1) / self.gain))


def suite(gigabits: int | None) -> Suite:
    patterns = (*PARTS, "stream", "latency")
    return Suite(
        f"model-{gigabits}gbit" if gigabits else "model",
        [
            ours,
            replace(tuned, name="network", unshaped=True),
            BareSocket("parts", 480 * KIB, patterns=PARTS, local=True),
        ],
        [Case(pattern, size) for size in SIZES for pattern in patterns],
        gigabits=gigabits,
        is_quick=not gigabits,
        needs_test_bed=bool(gigabits),
    )


SUITES = [suite(gigabits) for gigabits in (None, 10, 25)]


def check(suite: Suite, times: Times, models: list[Model]) -> str:
    """Each round's fit against that round's measurement. The shaper lets a lone
    message through in one burst, so on a shaped link only streams are compared."""
    rows = [[suite.name, "measured", "predicted", "time ÷ measured", "within 15%"]]
    for pattern in ["stream"] if suite.gigabits else ["stream", "latency"]:
        for case in (Case(pattern, size) for size in SIZES[1:]):
            measured = times[case][OURS]
            predicted = [m.on_link(suite.gigabits).predict(case) for m in models]
            low, median, high = median_interval(
                [p / m for p, m in zip(predicted, measured, strict=True)]
            )
            figures = [
                figure(case, statistics.median(t)) for t in (measured, predicted)
            ]
            rows.append(
                [str(case), *figures, f"{median:.2f} ({low:.2f}-{high:.2f})"]
                + ["yes" if abs(median - 1) <= TOLERANCE else "no"]
            )
    return table(rows)


def parameters(model: Model) -> str:
    lines = {"network": model.net, "TCP's work": model.host}
    lines |= {"seal": model.seal, "open and copy": model.open}
    rows = [
        [name, f"{a:.2f} µs", f"{1e-3 / b:.2f} GB/s"] for name, (a, b) in lines.items()
    ]
    rows.append(["each further core", "", f"{model.gain:.2f} of the first"])
    return table([["fitted", "a", "1 / b"], *rows])


def forecast(model: Model) -> str:
    rows = [["predicted", "one rank fills", "cores over TCP", "cores over RDMA"]]
    rows[0] += [f"all-reduce, 8 nodes, L = {count}" for count in LEADERS]
    for gigabits in (10, 25, 100, 200, 400):
        link = replace(model, wire=8e-3 / gigabits)
        rows.append(
            [
                f"{gigabits} Gb/s",
                f"{link.wire * SIZES[-1] / link.slowest_stage(SIZES[-1]):.0%}",
            ]
            + [str(model.cores(gigabits, over_tcp)) for over_tcp in (True, False)]
            + [f"{link.allreduce(SIZES[-1], 8, n) / 1e3:.2f} ms" for n in LEADERS]
        )
    return table(rows)


def render(suite: Suite, times: Times) -> str:
    parts = {case: row.get("parts") or row["network"] for case, row in times.items()}
    models = [
        Model.fit(dict(zip(parts, samples, strict=True)))
        for samples in zip(*parts.values(), strict=True)
    ]
    if suite.gigabits:
        return check(suite, times, models)

    overall = Model.fit({case: statistics.median(row) for case, row in parts.items()})
    return "\n".join(
        [parameters(overall), check(suite, times, models), forecast(overall)]
    )
