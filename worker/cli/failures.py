"""How a command ends when it cannot go on: one message with the remedy, and no traceback."""

import os
import sys
from collections.abc import Iterable

from temporalio import service

from tokenkeeper import reasons
from worker.embedded import binaries
from worker.environment import terminal

EXIT_STATUS = 2
"""Not 1, which `audit` and `doctor` use for their verdict."""


def report_unread(problems: Iterable[reasons.Finding]) -> int:
    """For a command that has printed what it could: it succeeds only if it left nothing unread."""
    lines = dict.fromkeys(map(str, problems))
    for line in lines:
        terminal.warn(f"tokenkeeper: Not checked: {line}")
    return EXIT_STATUS if lines else 0


def report(error: Exception) -> int:
    while isinstance(error, ExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, BrokenPipeError):
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    terminal.warn(f"tokenkeeper: {message(error)}")
    return EXIT_STATUS


def message(error: Exception) -> str:
    if isinstance(error, reasons.UsageError | reasons.KnownError | binaries.MissingBinaryError):
        return str(error)
    if isinstance(error, service.RPCError):
        return (
            f"Temporal refused or did not answer ({error.status.name}). Run `tokenkeeper doctor`."
        )
    return reasons.finding_of(error, "The command").message
