"""One lazy index of a workload cluster's Nodes, shared by all of its owners."""

import asyncio
import time
from collections.abc import Callable, Iterable, Iterator

from activities.kube import api as apis
from activities.kube import capi, informers
from tokenkeeper import observation, owners, reasons, settings
from tokenkeeper.documents import Json

_UNINITIALIZED = "node.cloudprovider.kubernetes.io/uninitialized"
_MATCHED = ("cluster.x-k8s.io/machine", "cluster.x-k8s.io/owner-name")


def read(item: Json) -> observation.Node:
    spec, notes = item.get("spec") or {}, capi.dig(item, "metadata", "annotations") or {}
    return observation.Node(
        name=item["metadata"]["name"],
        created=capi.time(item["metadata"]["creationTimestamp"]),
        provider_id=spec.get("providerID") or None,
        addresses=capi.internal_addresses(item.get("status") or {}),
        uninitialized=any(taint.get("key") == _UNINITIALIZED for taint in spec.get("taints") or ()),
        matched=any(annotation in notes for annotation in _MATCHED),
    )


def clues(provider_ids: Iterable[str | None], addresses: Iterable[str]) -> Iterator[str]:
    """What ties a Node to an owner, even when Cluster API's exact match fails."""
    yield from filter(None, provider_ids)
    yield from addresses


def wanted_by(owner: observation.Owner) -> bool:
    """Whether Nodes could tell us anything that the owner's own status does not."""
    instances = len(owner.provider_ids)
    if owner.key.kind is owners.Kind.MACHINE:
        return not owner.node_refs and bool(instances or owner.addresses)
    # A pool's nodeRefs prove nothing: Cluster API keeps the old ones until a new instance joins.
    return bool(instances or owner.replicas)


class Nodes:
    """Lists Nodes when first asked, and follows them until nobody has asked for a while."""

    def __init__(
        self,
        api: apis.Api,
        configured: settings.Settings,
        on_change: Callable[[observation.Node | None], None],
    ) -> None:
        self._on_change = on_change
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

    def of(self, owner: observation.Owner) -> tuple[observation.Node, ...] | None:
        """Nodes with one of its providerIDs or addresses. None if Nodes cannot be read."""
        if not self._loaded or self.problem:
            return None
        keys = {
            k for clue in clues(owner.provider_ids, owner.addresses) for k in self._by_clue[clue]
        }
        return tuple(self._informer.items[key] for key in sorted(keys))

    def unmatched(self) -> Iterator[observation.Node]:
        return (node for node in self._informer.items.values() if not node.matched)

    def _changed(self, change: informers.Change[observation.Node]) -> None:
        for node in filter(None, (change.old, change.new) if self._loaded else ()):
            self._on_change(node)

    async def _run(self) -> None:
        await self._informer.try_load()
        self._loaded = True
        self._tried.set()
        self._on_change(None)
        await self._informer.follow()
