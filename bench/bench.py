"""Times ucx-crypto beside its rivals, interleaved, and judges the targets."""

import argparse
import json
import sys
from collections import defaultdict
from pathlib import Path

from contenders import BUILD, Site
from report import Times, machine, render, verdict
from suites import SUITES, Suite

MIN_ROUNDS = 5


def undecided(suite: Suite, times: Times) -> bool:
    """Whether the interval of some ratio still has its target inside it."""
    return any(verdict(times, target) == "undecided" for target in suite.targets)


def measure(suite: Suite, site: Site, seconds: float, max_rounds: int) -> Times:
    """Each round runs every contender once, starting with another one each time."""
    times: Times = defaultdict(lambda: defaultdict(list))
    with site.shaped(suite.rate):
        for number in range(max_rounds):
            if number >= MIN_ROUNDS and not undecided(suite, times):
                break
            print(f"{suite.name}: round {number + 1}", file=sys.stderr)
            turn = number % len(suite.contenders)
            for contender in suite.contenders[turn:] + suite.contenders[:turn]:
                for case, micros in contender.run(site, suite.cases, seconds).items():
                    times[case][contender.name].append(micros)
    return times


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./setup bench", description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"some of: {', '.join(SUITES)}")
    parser.add_argument("--full", action="store_true", help="more time and rounds")
    parser.add_argument("--hosts", help="two of your own hosts, as A,B")
    parser.add_argument("--output", type=Path, default=BUILD / "bench.json")
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(SUITES):
        parser.error(f"no suite {unknown.pop()}; choose from {', '.join(SUITES)}")
    if arguments.hosts and len(arguments.hosts.replace(",", " ").split()) != 2:
        parser.error("--hosts takes two hosts, as A,B")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    seconds, max_rounds = (0.2, 21) if arguments.full else (0.05, 7)
    suites = [SUITES[name] for name in arguments.suites or SUITES]
    results: dict[str, dict[str, dict[str, list[float]]]] = {}

    with Site.open(arguments.hosts) as site:
        about = machine()
        print(about)
        for suite in suites:
            if suite.rate and arguments.hosts:
                print(f"\n{suite.name} is skipped: only the test bed's link is shaped")
                continue
            times = measure(suite, site, seconds, max_rounds)
            print(render(suite, times), flush=True)
            results[suite.name] = {str(case): row for case, row in times.items()}

    document = {"machine": about, "microseconds": results}
    arguments.output.write_text(json.dumps(document, indent=1) + "\n")
    print(f"\nEvery sample is in {arguments.output}")


if __name__ == "__main__":
    main()
