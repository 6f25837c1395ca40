"""The SDK gives up on a namespace that is gone, and about half its workers then hang."""

import asyncio

import pytest
from temporalio import activity

from lab import temporal
from lab.support import wait
from tokenkeeper import settings
from worker.service import pollers
from workflows import client

QUEUES = [f"queue-{number}" for number in range(20)]


@activity.defn
async def idle():
    pass


@pytest.mark.extended
async def test_every_queue_asks_for_a_new_connection_after_the_sdk_gives_up(tmp_path):
    asked = []

    def reconnect():
        asked.append(asyncio.Future())
        return asked[-1]

    def lose_the_namespace():
        wait.until(lambda: all(temporal.call(fleet.pollers(each)) for each in QUEUES), "pollers")
        server.empty()
        wait.until(lambda: len(asked) == len(QUEUES), "every queue to try again", 180)

    configured = settings.Settings()
    polling = pollers.Pollers(configured, reconnect)
    with temporal.Temporal(tmp_path) as server:
        fleet = client.Fleet(server.namespace().client, configured)
        polls = asyncio.gather(*(polling.poll(fleet, each, activities=[idle]) for each in QUEUES))

        await asyncio.to_thread(lose_the_namespace)

        polls.cancel()
        with pytest.raises(asyncio.CancelledError):  # and not an error that ended one of them
            await polls
