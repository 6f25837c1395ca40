"""How a replica shows in Temporal that it serves a management cluster, and in which mode."""

import asyncio
import contextlib
import datetime as dt
import os
import socket

from temporalio import service

from tokenkeeper.settings import Mode
from workflows import client

GONE_AFTER = dt.timedelta(seconds=75)
"""A poll lasts a minute. Temporal lists a poller for several more."""


def identity(mode: Mode) -> str:
    """The SDK's own, and the mode if it is not `full`."""
    name = f"{os.getpid()}@{socket.gethostname()}"
    return name if mode is Mode.FULL else f"{name} ({mode})"


def mode_of(identity: str) -> Mode:
    return next((mode for mode in Mode if identity.endswith(f" ({mode})")), Mode.FULL)


async def attend(fleet: client.Fleet, management_id: str) -> None:
    """A replica's activity queues are named by its scope too, which a command does not know."""
    while True:
        with contextlib.suppress(service.RPCError):
            await fleet.idle_poll(f"{fleet.task_queue}/{management_id}/replicas")
        await asyncio.sleep(1)


async def serving_modes(fleet: client.Fleet, management_id: str) -> set[Mode]:
    """Empty if no replica serves it. Those of release 0.1.0 show only on the activity queue."""
    queue, recently = f"{fleet.task_queue}/{management_id}", dt.datetime.now(dt.UTC) - GONE_AFTER
    pollers = await fleet.pollers(queue) | await fleet.pollers(f"{queue}/replicas")
    return {mode_of(name) for name, polled_at in pollers.items() if polled_at > recently}
