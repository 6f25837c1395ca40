"""Plain output, as kubectl prints it. Text from a cluster cannot move the cursor or add a line."""

import datetime as dt
import json
import sys
from collections.abc import Iterable, Sequence

import yaml

from tokenkeeper import durations, reasons, tokens

NONE = "<none>"


def clean(text: object) -> str:
    escaped = (c if c.isprintable() else c.encode("unicode_escape").decode() for c in str(text))
    return tokens.redact("".join(escaped))


def say(text: str = "") -> None:
    print(clean(text), flush=True)


def warn(text: str) -> None:
    print(clean(text), file=sys.stderr, flush=True)


def heading(title: str) -> None:
    say()
    say(f"{title}:")


def section(title: str, lines: Iterable[str]) -> None:
    """Prints nothing if there are no lines."""
    for number, line in enumerate(lines):
        if number == 0:
            heading(title)
        say(f"  {line}")


class Table:
    """Rows that come later line up under the same header, as in `kubectl get --watch`."""

    def __init__(self, header: Sequence[str], indent: str = "") -> None:
        self._unprinted, self._indent = [list(header)], indent
        self._widths = [0] * len(header)

    def add(self, rows: Iterable[Sequence[object]]) -> None:
        cells = [*self._unprinted, *([clean(cell) or NONE for cell in row] for row in rows)]
        self._unprinted = []
        for row in cells:
            self._widths = list(map(max, self._widths, map(len, row)))
        for row in cells:
            print(self._indent + "   ".join(map(str.ljust, row, self._widths)).rstrip())
        sys.stdout.flush()


def table(header: Sequence[str], rows: Iterable[Sequence[object]], indent: str = "") -> None:
    Table(header, indent).add(rows)


def document(value: object, form: str) -> None:
    text = (
        yaml.safe_dump(value, sort_keys=False)
        if form == "yaml"
        else json.dumps(value, indent=2, default=durations.moment)
    )
    print(text.rstrip("\n"), flush=True)


def answer(value: bool | None) -> str:
    return {True: "yes", False: "no", None: "-"}[value]


def relative(time: dt.datetime, now: dt.datetime) -> str:
    return f"in {span(time - now)}" if time >= now else f"{span(now - time)} ago"


def span(duration: dt.timedelta) -> str:
    seconds = round(abs(duration.total_seconds()))
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * size:
            return f"{seconds // size}{unit}"
    return f"{seconds}s"


def confirm(warning: str) -> None:
    """Returns only if a person at a terminal agrees."""
    if not sys.stdin.isatty():
        raise reasons.UsageError(f"{warning} Add --yes to go on.")
    warn(f"{warning} Go on? [y/N]")
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise reasons.UsageError("Nothing was written.")
