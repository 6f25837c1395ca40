"""`python -m lab up` keeps a lab running, so that test runs can attach to it and start at once."""

import argparse
import contextlib
import signal
import sys
import threading
from pathlib import Path

from lab import controlplane, lab
from lab.support import process, programs
from worker.embedded import binaries


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m lab", description=__doc__)
    parser.add_argument(
        "command",
        choices=["up", "fetch", "newest-python"],
        help="fetch only installs the programs; newest-python installs it and prints its path",
    )
    parser.add_argument("--crds", type=Path, help="a folder of real CRDs, a subfolder per project")
    parser.add_argument("--parts", nargs="+", choices=lab.PARTS, default=lab.PARTS)
    arguments = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        if arguments.command == "fetch":
            for name in programs.PACKAGES:
                programs.find(name)
            return
        if arguments.command == "newest-python":
            print(binaries.install("python3", programs.NEWEST_PYTHON))
            return
        with (
            contextlib.suppress(KeyboardInterrupt),
            lab.Lab(arguments.parts, schemas=arguments.crds, ui=True) as running,
        ):
            _announce(running)
            threading.Event().wait()
    except (binaries.MissingBinaryError, process.ProcessError, FileNotFoundError) as error:
        sys.exit(str(error))


def _announce(running: lab.Lab) -> None:
    for part, server in running.servers.items():
        if isinstance(server, controlplane.ApiServer):
            print(f"{part:9} {server.kubeconfig}", file=sys.stderr)
        else:
            print(f"{part:9} {server.address}, UI at {server.ui_url}", file=sys.stderr)
    print("Ctrl-C stops the lab. To test against it, set LAB_DESCRIPTOR to:", file=sys.stderr)
    print(running.descriptor, flush=True)


if __name__ == "__main__":
    main()
