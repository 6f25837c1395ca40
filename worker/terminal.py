"""Plain output, as kubectl prints it. Text from a cluster cannot move the cursor or add a line."""

import datetime as dt
import json
import sys
from collections.abc import Iterable, Sequence

import yaml

from tokenkeeper import tokens

NONE = "<none>"


def clean(text: object) -> str:
    escaped = (c if c.isprintable() else c.encode("unicode_escape").decode() for c in str(text))
    return tokens.redact("".join(escaped))


def say(text: str = "") -> None:
    print(clean(text), flush=True)


def warn(text: str) -> None:
    print(clean(text), file=sys.stderr, flush=True)


def table(header: Sequence[str], rows: Iterable[Sequence[object]], indent: str = "") -> None:
    cells = [list(header), *([clean(cell) or NONE for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ("   ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
    print("\n".join(indent + line for line in lines), flush=True)


def document(value: object, form: str) -> None:
    text = yaml.safe_dump(value, sort_keys=False) if form == "yaml" else json.dumps(value, indent=2)
    print(text.rstrip("\n"), flush=True)


def answer(value: bool | None) -> str:
    return {True: "yes", False: "no", None: "-"}[value]


def span(duration: dt.timedelta) -> str:
    seconds = round(abs(duration.total_seconds()))
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * size:
            return f"{seconds // size}{unit}"
    return f"{seconds}s"
