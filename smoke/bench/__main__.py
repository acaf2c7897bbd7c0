"""Measures a real gateway and prints a Markdown table. Exits with 1 if a target is missed."""

import argparse
import resource
import sys
from pathlib import Path

import uvloop

from smoke.bench import measures
from smoke.bench.rig import running_provider

QUICK = ["overhead", "streams", "uploads", "slow_reader"]
ON_A_LEDGER = ["large_ledger", "commands", "console"]
NAMES = [*QUICK, *ON_A_LEDGER, "memory"]


async def measure(names, ledger):
    met = True
    print("| | Measured | Target |\n|---|---|---|", flush=True)
    with running_provider() as provider_url:
        for name in names:
            async for row in getattr(measures, name)(provider_url, ledger):
                verdict = "" if row.met else ": **missed**"
                print(f"| {row.what} | {row.measured} | {row.target}{verdict} |", flush=True)
                met &= row.met
    return met


def main():
    parser = argparse.ArgumentParser(prog="python -m smoke.bench", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"{', '.join(NAMES)}; default: the quick ones")
    parser.add_argument(
        "--ledger",
        type=lambda text: Path(text).resolve(),
        metavar="HOME",
        help=f"a home filled by smoke.big_ledger, for {', '.join(ON_A_LEDGER)}; it is added to",
    )
    options = parser.parse_args()
    names = options.names or QUICK + (ON_A_LEDGER if options.ledger else [])
    if unknown := [name for name in names if name not in NAMES]:
        parser.error(f"no measure is called {unknown[0]}: choose from {', '.join(NAMES)}")
    if set(names) & set(ON_A_LEDGER) and not (
        options.ledger and (options.ledger / "postgres").is_dir()
    ):
        parser.error("give --ledger a home that `python -m smoke.big_ledger 1000000` has filled")
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    sys.exit(not uvloop.run(measure(names, options.ledger)))


main()
