"""A wait on a durable timer that a condition can cut short."""

import contextlib
import datetime as dt
from collections.abc import Callable

from temporalio import workflow

from workflows import ui


async def at_most(
    timeout: dt.timedelta, condition: Callable[[], bool], why: str, headline: str = ""
) -> None:
    """Starts no timer if there is nothing to wait for. The UI shows the words on the timer."""
    if timeout > dt.timedelta(0) and not condition():
        with contextlib.suppress(TimeoutError):
            await workflow.wait_condition(
                condition, timeout=timeout, timeout_summary=ui.summary(f"{headline}Next: {why}")
            )
