"""Rewrites the times in Kubernetes traffic, so that a server's clock appears to be off."""

import base64
import datetime
import email.utils
import json
from typing import Any

from lab.support import objects

_TIMESTAMPS = frozenset(
    {"creationTimestamp", "deletionTimestamp", "lastTransitionTime", "lastHeartbeatTime", "time"}
)


def date_header(value: str, seconds: float) -> str:
    moment = email.utils.parsedate_to_datetime(value) + datetime.timedelta(seconds=seconds)
    return email.utils.format_datetime(moment, usegmt=True)


def body(raw: bytes, seconds: float) -> bytes:
    """Shift the timestamps and token expiries in a JSON body. Any other body is unchanged."""
    if not seconds:
        return raw
    try:
        document = json.loads(raw)
    except ValueError:
        return raw
    return json.dumps(_walk(document, seconds, "", "")).encode() + b"\n"


def _walk(value: Any, seconds: float, parent: str, key: str) -> Any:
    if isinstance(value, list):
        return [_walk(item, seconds, parent, key) for item in value]
    if isinstance(value, dict):
        if "op" in value and "value" in value:
            parent, key = f"/{value['path']}".split("/")[-2:]
            return {**value, "value": _walk(value["value"], seconds, parent, key)}
        return {name: _walk(item, seconds, key, name) for name, item in value.items()}
    if not isinstance(value, str):
        return value
    if (parent, key) == ("data", "expiration"):
        try:
            return objects.encode(_shift(base64.b64decode(value).decode(), seconds))
        except ValueError:
            return value
    if key in _TIMESTAMPS or (parent, key) == ("stringData", "expiration"):
        return _shift(value, seconds)
    return value


def _shift(text: str, seconds: float) -> str:
    try:
        moment = datetime.datetime.fromisoformat(text)
    except ValueError:
        return text
    return objects.timestamp(moment + datetime.timedelta(seconds=seconds))
