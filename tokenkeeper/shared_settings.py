"""The settings that verdicts depend on. A status carries them, so that commands judge alike.

Addresses and credentials are not among them: a status must not be able to redirect a command.
"""

import datetime as dt
from collections.abc import Mapping

from tokenkeeper import settings

NAMES = (
    *("mode", "ttl", "hold", "join_grace", "join_deadline", "revoke_delay", "rotate_after"),
    *("max_token_age", "restore_unseen", "provider_resync", "azure_republish_after"),
    "move_deadline",
)

_DEFAULTS = settings.Settings()


def pack(configured: settings.Settings) -> dict[str, str]:
    """Only those that differ from their defaults, since a status is stored in every reconcile."""
    values = ((name, getattr(configured, name)) for name in NAMES)
    return {name: _text(value) for name, value in values if value != getattr(_DEFAULTS, name)}


def unpack(packed: Mapping[str, str]) -> dict[str, str]:
    """All of them, as a user would write them."""
    return {name: packed.get(name) or _text(getattr(_DEFAULTS, name)) for name in NAMES}


def _text(value: object) -> str:
    if isinstance(value, dt.timedelta):
        return f"{value.total_seconds():.3f}".rstrip("0").rstrip(".") + "s"
    return str(value).lower()
