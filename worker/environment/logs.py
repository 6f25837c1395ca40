"""Structured logs on stderr. Libraries' lines take the same path, and so the same redaction."""

import asyncio
import logging
import sys

import structlog
from structlog.typing import EventDict

from activities import audit_log
from tokenkeeper import reasons, settings
from worker.environment import terminal

_OURS = ("tokenkeeper", "activities", "workflows", "worker")
_CLOUD_SDKS = ("azure", "msal", "boto3", "botocore", "urllib3")


def configure(configured: settings.Settings, *, quiet: bool = False) -> None:
    """`quiet` is for commands that print their own results: it leaves the audit lines alone."""
    as_text = configured.log_format == "text" or (
        configured.log_format == "auto" and sys.stderr.isatty()
    )
    shared: list[structlog.typing.Processor] = [
        structlog.contextvars.merge_contextvars,
        structlog.stdlib.add_log_level,
        structlog.stdlib.add_logger_name,
        structlog.processors.TimeStamper(fmt="iso", key="time" if not as_text else "timestamp"),
    ]
    structlog.configure(
        processors=[
            structlog.stdlib.filter_by_level,
            *shared,
            structlog.stdlib.ProcessorFormatter.wrap_for_formatter,
        ],
        logger_factory=structlog.stdlib.LoggerFactory(),
        wrapper_class=structlog.stdlib.BoundLogger,
        cache_logger_on_first_use=True,
    )
    renderer = (
        structlog.dev.ConsoleRenderer(colors=False)
        if as_text
        else structlog.processors.JSONRenderer()
    )
    handler = logging.StreamHandler(sys.stderr)
    handler.addFilter(_worth_logging)
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            foreign_pre_chain=shared,
            processors=[
                structlog.stdlib.ProcessorFormatter.remove_processors_meta,
                _safe,
                renderer,
            ],
        )
    )
    level = "ERROR" if quiet else configured.log_level.upper()
    logging.basicConfig(handlers=[handler], level="ERROR" if quiet else "WARNING", force=True)
    logging.captureWarnings(True)
    for package in _OURS:
        logging.getLogger(package).setLevel(level)
    logging.getLogger(audit_log.LOGGER).setLevel(logging.INFO)


def _worth_logging(record: logging.LogRecord) -> bool:
    """The cloud SDKs log request bodies and replies. We report their failures in our own words."""
    package = record.name.partition(".")[0]
    if record.exc_info and isinstance(record.exc_info[1], asyncio.CancelledError):
        return False  # Temporal's SDK reports an activity that was called off as a failure.
    return package in _OURS or (record.levelno >= logging.WARNING and package not in _CLOUD_SDKS)


def _safe(_logger: object, _method: str, event: EventDict) -> EventDict:
    """An exception's own text is never logged."""
    info = event.pop("exc_info", None)
    if isinstance(info, tuple) and info[1] is not None:
        event["error"] = reasons.finding_of(info[1], "It").message
    return {
        key: terminal.clean(value) if isinstance(value, str) else value
        for key, value in event.items()
    }
