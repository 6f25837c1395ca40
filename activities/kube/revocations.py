"""The ConfigMap of revoked token IDs.

It lives in the workload cluster, so it outlasts a move and the loss of Temporal. Each key is a
token ID. Its value is a JSON note for people, and nothing reads it.

An annotation for each ID says when it was added. It stays when a person removes the key, and goes
with the key when etcd is restored from an earlier snapshot, so the two can be told apart.
"""

import contextlib
import datetime as dt
import json
import time

from activities.kube import api as apis
from activities.kube import capi
from tokenkeeper import durations
from tokenkeeper.documents import Json

NAME = "capi-tokenkeeper-revoked"

_ADDED = "added.capi-tokenkeeper/"
_COLLECTION = "/api/v1/namespaces/kube-system/configmaps"
_PATH = f"{_COLLECTION}/{NAME}"


class Revocations:
    def __init__(self, api: apis.Api, *, max_age: dt.timedelta) -> None:
        self._api, self._max_age = api, max_age.total_seconds()
        self._ids: frozenset[str] = frozenset()
        self._annotations: dict[str, str] = {}
        self._read_at = -float("inf")

    async def among(self, ids: frozenset[str], *, live: bool) -> frozenset[str]:
        """Nothing is deleted on the word of a cached list."""
        if live or ids & self._ids or time.monotonic() - self._read_at > self._max_age:
            self._keep(await self._api.get(_PATH))
        return ids & self._ids

    def added_at(self, ids: frozenset[str]) -> dict[str, dt.datetime]:
        """As of the last read. Release 0.1.0, or a person, may have left no annotation."""
        times = {}
        for id in ids:
            with contextlib.suppress(KeyError, ValueError):
                times[id] = capi.time(self._annotations[_ADDED + id])
        return times

    async def add(self, token_id: str, *, owner: str, why: str) -> None:
        now = self._api.clock.now()
        note = {"at": durations.moment(now), "owner": owner, "why": why}
        data: Json = {
            "metadata": {"name": NAME, "annotations": {_ADDED + token_id: now.isoformat()}},
            "data": {token_id: json.dumps(note)},
        }
        listed = await self._api.get(_PATH)
        if token_id in (capi.dig(listed, "data") or ()):
            del data["data"]  # The first note stays.
        if listed is None:
            try:
                self._keep(await self._api.create(_COLLECTION, data))
                return
            except apis.ApiError as error:
                if not error.stale:
                    raise
        self._keep(await self._api.patch(_PATH, data))

    async def remove(self, token_id: str) -> bool:
        """False if it was not on the list."""
        listed = bool(await self.among(frozenset([token_id]), live=True))
        if listed:
            self._keep(await self._api.patch(_PATH, {"data": {token_id: None}}))
        return listed

    def _keep(self, config_map: Json | None) -> None:
        self._ids = frozenset((config_map or {}).get("data") or ())
        self._annotations = capi.dig(config_map, "metadata", "annotations") or {}
        self._read_at = time.monotonic()
