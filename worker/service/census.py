"""Which workflows are running, and their statuses."""

import contextlib
from collections.abc import Callable, Collection

import prometheus_client
import structlog
from temporalio import service

from tokenkeeper.owners import OwnerKey
from workflows import client

log = structlog.get_logger()

_failing = prometheus_client.Gauge(
    "tokenkeeper_visibility_failing", "1 if Temporal answers, but cannot list its workflows."
)


class Census:
    """A listing is cheap, but comes from the visibility store, which may lag or be down. So the
    workflows that it lacks, or makes look late, are each asked for by their ID.
    """

    def __init__(self, fleet: client.Fleet) -> None:
        self._fleet = fleet
        self._listing_fails = False

    async def take(
        self, expected: Collection[OwnerKey], looks_late: Callable[[client.Running], bool]
    ) -> list[client.Running] | None:
        """None if Temporal does not answer."""
        listing = None
        with contextlib.suppress(service.RPCError):
            listing = await self._fleet.running()
        listed = {each.key: each for each in listing or ()}
        doubted = {key for key, each in listed.items() if looks_late(each)}
        doubted |= set(expected) - listed.keys()
        try:
            described = await self._fleet.describe_all(doubted)
        except service.RPCError:
            return None
        self._note(failed=listing is None)
        trusted = (each for key, each in listed.items() if key not in doubted)
        return [*trusted, *described.values()]

    def _note(self, *, failed: bool) -> None:
        if failed and not self._listing_fails:
            log.warning(
                "Temporal lists no workflows, so `tokenkeeper status` and `signal` fail. Tokens "
                "are kept as usual. Check Temporal's visibility store."
            )
        self._listing_fails = failed
        _failing.set(failed)
