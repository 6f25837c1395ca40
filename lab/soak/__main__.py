"""Boot machines under a seeded sequence of faults, on a lab of its own. Exits 1 on any harm."""

import argparse
import logging
import secrets
import signal
import sys
from pathlib import Path

from lab.soak import run, scale
from lab.support import process
from worker.embedded import binaries

_SHORTEST_TTL = 30


def main() -> int:
    arguments = _parse()
    pace = scale.Scale(arguments.ttl)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%T")
    logging.getLogger("urllib3").setLevel(logging.ERROR)  # Outages overfill the lab's own pools.
    logging.getLogger(run.__name__).setLevel(logging.INFO)
    print(f"Seed {arguments.seed}, {arguments.minutes:g} minutes.")
    print(f"Every setting is its default divided by {pace.factor:g}:")
    print(" ".join(f"{name}={value}" for name, value in pace.settings.items()), flush=True)
    try:
        report = run.soak(
            minutes=arguments.minutes,
            seed=arguments.seed,
            pace=pace,
            logs=arguments.logs,
        )
    except (binaries.MissingBinaryError, process.ProcessError) as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    print(f"\n{report}")
    return 1 if report.problems else 0


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m lab.soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=30, help="default: 30")
    parser.add_argument(
        "--seed", type=int, default=secrets.randbelow(10**6), help="default: a random one"
    )
    parser.add_argument(
        "--ttl", type=int, default=90, help="in seconds; all else scales with it (default: 90)"
    )
    parser.add_argument("--logs", type=Path, help="a folder in which to keep the workers' logs")
    arguments = parser.parse_args()
    if arguments.ttl < _SHORTEST_TTL:
        parser.error(f"--ttl must be at least {_SHORTEST_TTL}, because restarts do not scale")
    return arguments


if __name__ == "__main__":
    sys.exit(main())
