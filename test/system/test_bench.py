"""The benchmark runs and reports. Nothing here depends on a speed."""

import json
import shlex
import sys

import pytest
from harness import BUILD, MPIRUN, PLAINTEXT, TOP, env, run

sys.path.insert(0, str(TOP / "bench"))

from contenders import Case  # noqa: E402
from model import Line, Model  # noqa: E402
from stats import median_interval, verdict  # noqa: E402
from suites import OURS, Target  # noqa: E402


def bench(*arguments):
    return run(
        *env(BED_PIN=1), "python3", TOP / "bench/bench.py", *arguments, seconds=600
    )


@pytest.mark.slow
def test_on_given_hosts_beside_a_rival(home):
    rival = [MPIRUN, "-H", "c,d", *PLAINTEXT, BUILD / "main/bench/mpi_bench"]
    result = bench(
        *("10gbit", "worker", "--hosts", "c, d", "--output", "out"),
        *("--rival", f"other={shlex.join(map(str, rival))}"),
    ).check()

    assert "10gbit is skipped" in result.output
    samples = json.loads((home / "out/samples.json").read_text())["microseconds"]
    assert len(samples["rivals"]["stream:1024"]["other"]) == 6
    assert len(samples["worker"]["self:16777216"]["no-pool"]) >= 6
    assert "other; ratio" in (home / "out/tables.md").read_text()
    assert "other</text>" in (home / "out/rivals.svg").read_text()


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        (["udp"], "choose from tcp"),
        (["--hosts", "a"], "two hosts"),
        (["--npb", "."], "like cg.A.x"),
        (["--osu", "."], "osu_latency"),
    ],
)
def test_bad_arguments(home, arguments, phrase):
    bench(*arguments).check_stopped(phrase)


def test_interval_matches_the_sign_test_table():
    assert median_interval(list(range(1, 7))) == (1, 3.5, 6)
    assert median_interval(list(range(1, 21))) == (6, 10.5, 15)


@pytest.mark.parametrize(
    ("factor", "expected"), [(1.3, "met"), (1.1, "undecided"), (0.9, "missed")]
)
def test_verdict_is_against_the_best_variant(factor, expected):
    case = Case("latency", 8)
    row = {OURS: [10, 12] * 3, "socket/fast": [10] * 6, "socket/slow": [20] * 6}
    assert verdict({case: row}, Target(case, "socket", factor)) == expected


def test_line_is_recovered():
    line = Line.fit({size: 7 + size / 4000 for size in (1000, 50000, 4000000)})
    assert line == pytest.approx((7, 1 / 4000))


def test_model_follows_the_slowest_stage():
    gigabyte_per_second = Line(0, 1e-3)
    model = Model(Line(5, 1e-3), 1e-4, *[gigabyte_per_second] * 3, gain=0.5)
    assert model.predict(Case("stream", 10**6)) == pytest.approx(2000)
    assert model.on_link(1).predict(Case("stream", 10**6)) == pytest.approx(8000)
    assert model.cores(22, over_tcp=False) == 5  # 1 + 4 x 0.5 GB/s
    assert model.allreduce(10**6, nodes=2, leaders=4) == pytest.approx(1000)
    assert model.on_link(1).allreduce(10**6, 2, 4) == pytest.approx(8000)
