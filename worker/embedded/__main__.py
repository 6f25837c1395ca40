"""For the chart's bundled Temporal: `python -m worker.embedded PROGRAM DATABASE` upgrades it."""

import asyncio
import pathlib
import sys

from worker.embedded import dev_server

asyncio.run(dev_server.upgrade(*map(pathlib.Path, sys.argv[1:])))
