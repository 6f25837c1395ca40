"""Rule 19: every write leaves one audit line, and is counted."""

import prometheus_client
import structlog

LOGGER = "tokenkeeper.audit"

_log = structlog.get_logger(LOGGER)
_writes = prometheus_client.Counter(
    "tokenkeeper_writes", "Writes to clusters and clouds, by what they were for.", ["reason"]
)


def record(action: str, *, owner: object, target: str, why: str, **details: object) -> None:
    _writes.labels(action).inc()
    _log.info("write", action=str(action), owner=str(owner), target=target, why=why, **details)
