"""What we see of a workload cluster: its tokens, their signatures, revocations and Nodes."""

import asyncio
import contextlib
import datetime as dt
import time
from collections.abc import Iterable, Iterator
from typing import Protocol, Self

from activities.kube import api as apis
from activities.kube import informers, join_access, nodes, revocations, secrets
from tokenkeeper import cabpk, observation, reasons, settings

_SIGNATURE = "jws-kubeconfig-"
_SIGNER_PAUSE = 0.2


class Listener(Protocol):
    def token_changed(self, secret: observation.TokenSecret) -> None:
        """Someone else made, deleted, disarmed or took over a token. Not for an extension."""

    def token_used(self, token_id: str) -> None:
        """A certificate request that was made with it, or the Node that it names, has changed."""

    def node_changed(self, node: observation.Node | None) -> None:
        """None stands for any of them."""

    def health_changed(self) -> None: ...


async def identify(api: apis.Api) -> str:
    """A cluster's identity is the UID of its kube-system namespace."""
    namespace = await api.get("/api/v1/namespaces/kube-system")
    return str(namespace["metadata"]["uid"]) if namespace else ""


class Workload:
    def __init__(
        self, api: apis.Api, id: str, configured: settings.Settings, listener: Listener
    ) -> None:
        self.api, self.id = api, id
        self.deletions: dict[str, observation.Deletion] = {}
        self.revocations = revocations.Revocations(api, max_age=configured.intervals.resync)
        self.tokens = informers.Informer(
            api,
            configured,
            prefix="/api/v1",
            plural="secrets",
            parse=secrets.read,
            namespaces=[secrets.NAMESPACE],
            query={"fieldSelector": f"type={secrets.TYPE}"},
            on_change=self._token_changed,
            on_health=listener.health_changed,
        )
        self._by_owner = self.tokens.index(lambda _, s: [s.stamp.owner] if s.stamp else [])
        self._deleted_by_owner: dict[str, set[str]] = {}
        self._settings, self._listener = configured, listener
        self._replaced: dict[str, tuple[dt.datetime, dt.datetime]] = {}
        self._quiet: set[str] = set()
        self._loaded = False
        self._nodes: nodes.Nodes | None = None
        self._probers: dict[tuple[str, ...], join_access.Prober] = {}
        self._signed: set[str] = set()
        self._signed_at = -float("inf")
        self._signed_lock = asyncio.Lock()

    @classmethod
    async def open(cls, api: apis.Api, configured: settings.Settings, listener: Listener) -> Self:
        try:
            workload = cls(api, await identify(api), configured, listener)
            await workload.tokens.load()
        except BaseException:
            await api.close()
            raise
        workload._loaded = True
        return workload

    async def close(self) -> None:
        if self._nodes:
            self._nodes.close()
        for prober in self._probers.values():
            prober.close()
        await self.api.close()

    def now(self) -> dt.datetime:
        return self.api.clock.now()

    def secret(self, token_id: str) -> observation.TokenSecret | None:
        return self.tokens.items.get(secrets.key(token_id))

    def stamped_for(self, owner: str) -> set[str]:
        living = {self.tokens.items[key].id for key in self._by_owner[owner]}
        return living | (self._deleted_by_owner.get(owner, set()) & self.deletions.keys())

    def known_secrets(self) -> Iterator[observation.TokenSecret]:
        yield from self.tokens.items.values()
        yield from (deletion.secret for deletion in self.deletions.values())

    @property
    def nodes(self) -> nodes.Nodes:
        if self._nodes is None:
            self._nodes = nodes.Nodes(
                self.api, self._settings, self._listener.node_changed, self._listener.token_used
            )
        self._nodes.used_at = time.monotonic()
        return self._nodes

    def prober(self, token_id: str | None) -> join_access.Prober:
        """Tokens with the same groups share one. A token that is gone would come back with ours."""
        secret = self.secret(token_id) if token_id else None
        groups = secret.groups if secret else (cabpk.TOKEN_GROUP,)
        if groups not in self._probers:
            self._probers[groups] = join_access.Prober(
                self.api, self._settings, groups, self._listener.health_changed
            )
        self._probers[groups].used_at = time.monotonic()
        return self._probers[groups]

    @contextlib.contextmanager
    def quietly(self, token_id: str) -> Iterator[None]:
        """A change of our own making wakes nobody."""
        self._quiet.add(token_id)
        try:
            yield
        finally:
            self._quiet.discard(token_id)

    async def cluster_info(self) -> dict[str, str]:
        return dict((await self.api.get(join_access.CLUSTER_INFO) or {}).get("data") or {})

    async def signed(self, ids: Iterable[str]) -> frozenset[str]:
        """Those that cluster-info has a signature for. Many reconciles share one read."""
        wanted, asked = frozenset(ids), time.monotonic()
        fresh = asked - self._signed_at < self._settings.intervals.resync.total_seconds()
        if wanted and not (fresh and wanted <= self._signed):
            async with self._signed_lock:
                if self._signed_at < asked:
                    started = time.monotonic()
                    self._signed = {
                        key.removeprefix(_SIGNATURE) for key in await self.cluster_info()
                    }
                    self._signed_at = started
        return wanted & self._signed

    async def await_signature(self, token_id: str) -> None:
        deadline = time.monotonic() + self._settings.job_timeout.total_seconds() / 2
        while not await self.signed([token_id]):
            if time.monotonic() > deadline:
                raise reasons.KnownError(
                    reasons.Reason.SIGNATURE_MISSING,
                    f"cluster-info in the {self.api.name} got no signature for token {token_id}.",
                    "Check that kube-controller-manager runs its bootstrapsigner controller.",
                )
            await asyncio.sleep(_SIGNER_PAUSE)

    async def look_for_deletion(self, token_id: str, version: str) -> None:
        """Asks for what has happened to a missing Secret since this resourceVersion.

        The API server's history is short, and a restore of etcd breaks it. Then we learn nothing.
        """
        namespace, name = secrets.key(token_id)
        query = {"fieldSelector": f"metadata.name={name}", "resourceVersion": version}
        events = self.api.watch(apis.path("/api/v1", namespace, "secrets"), query, 1)
        with contextlib.suppress(apis.ApiError):
            deleted = [event["object"] async for event in events if event["type"] == "DELETED"]
            if deleted and self.secret(token_id) is None and (last := secrets.read(deleted[-1])):
                self._record(observation.Deletion(secret=last, at=self.now()))

    def tidy(self) -> None:
        """Drops what no reconcile has needed for as long as a hold lasts."""
        hold = self._settings.hold
        if self._nodes and time.monotonic() - self._nodes.used_at > hold.total_seconds():
            self._nodes.close()
            self._nodes = None
        for groups, prober in list(self._probers.items()):
            if time.monotonic() - prober.used_at > hold.total_seconds():
                self._probers.pop(groups).close()
        old = self.now() - hold
        self.inherit({id: gone for id, gone in self.deletions.items() if gone.at > old})

    def inherit(self, deletions: dict[str, observation.Deletion]) -> None:
        self.deletions, self._deleted_by_owner = {}, {}
        for deletion in deletions.values():
            if self.secret(deletion.secret.id) is None:
                self._record(deletion)

    def _record(self, deletion: observation.Deletion) -> None:
        secret = deletion.secret
        self.deletions[secret.id] = deletion
        if secret.stamp:
            self._deleted_by_owner.setdefault(secret.stamp.owner, set()).add(secret.id)

    def _token_changed(self, change: informers.Change[observation.TokenSecret]) -> None:
        old, new, now = change.old, change.new, self.now()
        secret = new or change.last or old
        if secret is None:
            return
        if new is None:
            at, expiry = self._replaced.pop(secret.id, (None, None))
            recent = at is not None and now - at <= self._settings.intervals.cleaner_margin
            self._record(
                observation.Deletion(
                    secret=secret,
                    at=now,
                    replaced=expiry if recent else None,
                    watched=change.last is not None,
                )
            )
            self._signed.discard(secret.id)
        else:
            self.deletions.pop(secret.id, None)
            if old and old.expires and old.expires != new.expires:
                self._replaced[secret.id] = (now, old.expires)
        if self._loaded and secret.id not in self._quiet and _is_news(old, new, now):
            self._listener.token_changed(secret)


def _is_news(
    old: observation.TokenSecret | None, new: observation.TokenSecret | None, now: dt.datetime
) -> bool:
    if old is None:
        return new is not None
    if new is None:
        lapsed_as_planned = old.stamp and old.stamp.until and old.stamp.until <= now
        return not lapsed_as_planned
    handed_over = old.stamp is not None and _keeper(old) != _keeper(new)
    shortened = bool(old.expires and new.expires and new.expires < old.expires) and old.held
    return handed_over or shortened or _substance(old) != _substance(new)


def _keeper(secret: observation.TokenSecret) -> tuple[str, bool] | None:
    return (secret.stamp.management_id, secret.stamp.active) if secret.stamp else None


def _substance(secret: observation.TokenSecret) -> tuple[object, ...]:
    requested = secret.stamp.requested if secret.stamp else None
    return (
        secret.uid,
        secret.token,
        secret.armed,
        secret.refused,
        secret.expiry_malformed,
        requested,
    )
