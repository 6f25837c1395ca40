"""One lazy index of a workload cluster's Nodes and their certificate requests."""

import asyncio
import time
from collections.abc import Callable, Iterable, Iterator

from activities.kube import api as apis
from activities.kube import capi, certificates, informers
from tokenkeeper import observation, owners, reasons, settings
from tokenkeeper.documents import Json

_UNINITIALIZED = "node.cloudprovider.kubernetes.io/uninitialized"
_CONTROL_PLANE = "node-role.kubernetes.io/control-plane"
_MATCHED = ("cluster.x-k8s.io/machine", "cluster.x-k8s.io/owner-name")


def read(item: Json) -> observation.Node:
    spec, notes = item.get("spec") or {}, capi.dig(item, "metadata", "annotations") or {}
    return observation.Node(
        name=item["metadata"]["name"],
        created=capi.time(item["metadata"]["creationTimestamp"]),
        provider_id=spec.get("providerID") or None,
        addresses=capi.internal_addresses(item.get("status") or {}),
        ready=any(
            (each.get("type"), each.get("status")) == ("Ready", "True")
            for each in capi.dig(item, "status", "conditions") or ()
        ),
        control_plane=_CONTROL_PLANE in (capi.dig(item, "metadata", "labels") or {}),
        uninitialized=any(taint.get("key") == _UNINITIALIZED for taint in spec.get("taints") or ()),
        matched=any(annotation in notes for annotation in _MATCHED),
    )


def clues(provider_ids: Iterable[str | None], addresses: Iterable[str]) -> Iterator[str]:
    """What ties a Node to an owner, even when Cluster API's exact match fails."""
    yield from filter(None, provider_ids)
    yield from addresses


def wanted_by(owner: observation.Owner) -> bool:
    """A nodeRef proves nothing, since it may name the Node of a host's earlier life."""
    return owner.key.kind is owners.Kind.MACHINE or bool(owner.provider_ids or owner.replicas)


class Nodes:
    """Lists Nodes when first asked, and follows them until nobody has asked for a while."""

    def __init__(
        self,
        api: apis.Api,
        configured: settings.Settings,
        on_change: Callable[[observation.Node | None], None],
        on_use: Callable[[str], None],
    ) -> None:
        """`on_use` is told of a token whose request, or the Node that it names, has changed."""
        self._on_change, self._on_use = on_change, on_use
        self.requests = certificates.Requests(api, configured, on_use)
        self._informer = informers.Informer(
            api,
            configured,
            prefix="/api/v1",
            plural="nodes",
            parse=read,
            on_change=self._changed,
            on_health=lambda: on_change(None),
        )
        self._by_clue = self._informer.index(lambda _, n: clues([n.provider_id], n.addresses))
        self._tried = asyncio.Event()
        self._loaded = False
        self._task = asyncio.create_task(self._run())
        self.used_at = time.monotonic()

    @property
    def pending(self) -> bool:
        return not self._tried.is_set()

    @property
    def problem(self) -> reasons.Finding | None:
        return self._informer.problem

    async def wait(self) -> None:
        await self._tried.wait()

    def close(self) -> None:
        self._task.cancel()
        self._tried.set()

    def of(
        self, owner: observation.Owner, names: Iterable[str] = ()
    ) -> tuple[observation.Node, ...] | None:
        """Nodes with its providerIDs or addresses, or these names. None if they cannot be read."""
        if not self._loaded or self.problem:
            return None
        keys = {
            k for clue in clues(owner.provider_ids, owner.addresses) for k in self._by_clue[clue]
        }
        keys |= {key for name in names if (key := ("", name)) in self._informer.items}
        return tuple(self._informer.items[key] for key in sorted(keys))

    def unmatched(self) -> Iterator[observation.Node]:
        return (node for node in self._informer.items.values() if not node.matched)

    def _changed(self, change: informers.Change[observation.Node]) -> None:
        for node in filter(None, (change.old, change.new) if self._loaded else ()):
            self._on_change(node)
            for token_id in self.requests.tokens_of(node.name):
                self._on_use(token_id)

    async def _run(self) -> None:
        both = (self._informer, self.requests.informer)
        await asyncio.gather(*(each.try_load() for each in both))
        self._loaded = True
        self._tried.set()
        self._on_change(None)
        await asyncio.gather(*(each.follow() for each in both))
