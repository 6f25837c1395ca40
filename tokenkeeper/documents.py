"""Reads YAML from people and from tenants, within limits that keep a hostile file cheap."""

import codecs
from typing import Any

import yaml

Json = dict[str, Any]

MAX_BYTES = 1024 * 1024
MAX_DEPTH = 32
MAX_NODES = 50_000
"""Counted with every alias expanded."""

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class DocumentError(ValueError):
    """Says where and why, and never quotes the document, which may hold a key."""


def load_mapping(raw: bytes, *, max_bytes: int = MAX_BYTES) -> Json:
    """An empty document is an empty mapping. A BOM, UTF-16 and CRLF read like their absence."""
    if len(raw) > max_bytes:
        raise DocumentError(f"it is larger than {max_bytes // 1024} KiB")
    text = _decode(raw)
    try:
        _check_shape(text)
        document = yaml.load(text, Loader=_LOADER)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        where = f" at line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        raise DocumentError(f"it is not valid YAML{where}") from None
    except DocumentError:
        raise
    except ValueError:
        raise DocumentError("it holds a date or a number that is out of range") from None
    if not isinstance(document, dict | None):
        raise DocumentError("it is not a mapping of keys to values")
    return {str(key): value for key, value in (document or {}).items()}


def _decode(raw: bytes) -> str:
    wide = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return raw.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError:
        return raw.decode("latin-1")  # A comment saved in a legacy code page.


def _check_shape(text: str) -> None:
    """Walks the parser's events, so that nothing is built or expanded before it is measured."""
    total = 0
    sizes: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []
    for event in yaml.parse(text, Loader=_LOADER):
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, total))
            sizes[event.anchor] = MAX_NODES  # An alias inside its own anchor has no end.
            total += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor] = total - before
        elif isinstance(event, yaml.AliasEvent):
            total += sizes.get(event.anchor, 1)
        elif isinstance(event, yaml.ScalarEvent):
            total += 1
        if len(opened) > MAX_DEPTH:
            raise DocumentError(f"it is nested more than {MAX_DEPTH} levels deep")
        if total > MAX_NODES:
            raise DocumentError(f"it has more than {MAX_NODES} values with its aliases expanded")
