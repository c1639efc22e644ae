"""Times ucx-crypto beside its rivals, interleaved, and judges the targets."""

import argparse
import contextlib
import json
import os
import random
import sys
import time
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import model
import suites
from contenders import Case, Contender, Rival
from hosts import BUILD, Site
from plots import plot
from report import machine, render
from stats import MIN_ROUNDS, Times, verdict
from suites import TOTAL, Suite


class Effort(NamedTuple):
    sample: float  # seconds for one case and contender
    rounds: int  # before a target may count as decided
    patience: float  # seconds after which a suite stops at MIN_ROUNDS or more


QUICK, FULL = Effort(0.015, MIN_ROUNDS, 15), Effort(0.03, 15, 150)


def one_round(suite: Suite, site: Site, cases: list[Case], seconds: float) -> Times:
    """Fresh jobs, which take turns on each case in a random order."""
    times: Times = defaultdict(dict)
    order = random.sample(suite.contenders, len(suite.contenders))
    with contextlib.ExitStack() as jobs:
        timers = {
            contender.name: jobs.enter_context(contender.start(site))
            for contender in order
            if any(map(contender.takes, cases))
        }
        for case in cases:
            random.shuffle(order)
            for name in (each.name for each in order if each.takes(case)):
                times[case][name] = [
                    sum(row[name][0] for row in times.values() if name in row)
                    if case == TOTAL
                    else timers[name](case, seconds)
                ]
    return times


def measure(suite: Suite, site: Site, effort: Effort) -> Times:
    """After the first rounds, only the cases with an undecided target go on."""
    times: Times = defaultdict(lambda: defaultdict(list))
    cases, rounds, deadline = suite.cases, 0, time.monotonic() + effort.patience
    site = site.three() if suite.three_hosts else site
    with site.shaped(suite.gigabits):
        while cases and (rounds < MIN_ROUNDS or time.monotonic() < deadline):
            rounds += 1
            print(f"{suite.name}: round {rounds}, {len(cases)} cases", file=sys.stderr)
            for case, row in one_round(suite, site, cases, effort.sample).items():
                for name, micros in row.items():
                    times[case][name] += micros

            if rounds >= effort.rounds:
                left = {
                    t.case for t in suite.targets if verdict(times, t) == "undecided"
                }
                cases = [case for case in suite.cases if left & {case, TOTAL}]
    return times


def rival(text: str) -> Contender:
    name, _, command = text.partition("=")
    if not command.strip():
        raise argparse.ArgumentTypeError("expected NAME=COMMAND")
    return Rival(name.strip(), command)


def two_hosts(text: str) -> list[str]:
    hosts = text.replace(",", " ").split()
    if len(hosts) != 2:
        raise argparse.ArgumentTypeError("expected two hosts, as A,B")
    return hosts


def parse_arguments() -> tuple[argparse.Namespace, list[Suite]]:
    known = {suite.name: suite for suite in [*suites.BUILT_IN, *model.SUITES]}
    parser = argparse.ArgumentParser(prog="./setup bench", description=__doc__)
    add = parser.add_argument
    add("suites", nargs="*", type=str.lower, help=f"some of: {', '.join(known)}")
    add("--full", action="store_true", help="more rounds, and by default every suite")
    add("--hosts", type=two_hosts, metavar="A,B", help="two of your own hosts")
    add("--osu", type=Path, metavar="DIR", help="run the OSU binaries below DIR")
    add("--npb", type=Path, metavar="DIR", help="run the NAS binaries in DIR")
    add(
        "--rival",
        type=rival,
        action="append",
        metavar="NAME=COMMAND",
        help="compare with COMMAND, which starts mpi_bench as built with another MPI",
    )
    add("--output", type=Path, default=BUILD / "bench", metavar="DIR")
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(known):
        parser.error(f"no suite {unknown.pop()}; choose from {', '.join(known)}")

    chosen = [known[name] for name in arguments.suites]
    chosen += [suites.osu(arguments.osu.resolve())] if arguments.osu else []
    chosen += [suites.nas(arguments.npb.resolve())] if arguments.npb else []
    chosen += [suites.rivals(arguments.rival)] if arguments.rival else []
    default = [suite for suite in known.values() if arguments.full or suite.is_quick]
    return arguments, chosen or default


def obstacle(suite: Suite, site: Site) -> str | None:
    if suite.needs_test_bed and not site.is_test_bed:
        return "it runs only on the test bed"
    if suite.name == "wireguard" and not os.access("/dev/net/tun", os.W_OK):
        return "it needs /dev/net/tun"
    return None


def main() -> None:
    arguments, chosen = parse_arguments()
    folder: Path = arguments.output
    folder.mkdir(parents=True, exist_ok=True)
    samples: dict[str, dict[str, dict[str, list[float]]]] = {}
    about = machine()
    print(about)

    with Site.open(arguments.hosts) as site, open(folder / "tables.md", "w") as tables:
        for suite in chosen:
            if cause := obstacle(suite, site):
                print(f"\n{suite.name} is skipped: {cause}")
                continue

            times = measure(suite, site, FULL if arguments.full else QUICK)
            if suite in model.SUITES:
                text = model.render(suite, times)
            else:
                text = render(suite, times)
                plot(suite, times, folder / f"{suite.name}.svg")
            for output in (sys.stdout, tables):
                print(text, file=output, flush=True)

            samples[suite.name] = {str(case): row for case, row in times.items()}
            document = {"machine": about, "microseconds": samples}
            (folder / "samples.json").write_text(json.dumps(document, indent=1) + "\n")
    print(f"\nThe tables, the plots and every sample are in {folder}")


if __name__ == "__main__":
    main()
