"""Which owners need a workflow, and a digest that changes when theirs should look again."""

import asyncio
from collections.abc import Iterable

from activities.kube import nodes
from activities.kube.home import Home
from activities.kube.workload import Workload
from tokenkeeper import observation
from tokenkeeper.owners import Kind, OwnerKey
from tokenkeeper.rules import cases
from tokenkeeper.settings import Mode


def pending(home: Home, key: OwnerKey) -> bool:
    """Its workload cluster is being listed. The home touches the owner when that is over."""
    owner = _candidate(home, key)
    if owner is None:
        return False
    connection = home.connection(key.namespace, owner.cluster)
    workload = connection.workload
    return connection.pending or bool(
        workload and nodes.wanted_by(owner) and workload.nodes.pending
    )


def wanted(home: Home, key: OwnerKey) -> bool:
    """A pool always needs one; a Machine only if it has not joined, or its token still exists."""
    owner = _candidate(home, key)
    if owner is None or key.kind is Kind.POOL:
        return owner is not None
    secret = token_secret(home, key)
    if owner.node_refs or _has_node(home, owner):
        return secret is not None and secret.origin is observation.Origin.GENERATED
    return secret is not None or not owner.provider_ids or owner.has_status


async def all_wanted(home: Home, keys: Iterable[OwnerKey]) -> list[OwnerKey]:
    """For a command, which waits where the watcher would come back later."""
    keys = sorted(keys, key=lambda key: (key.namespace, key.kind, key.name))
    waiting = keys
    while waiting := [key for key in waiting if pending(home, key)]:  # noqa: ASYNC110
        await asyncio.sleep(0.02)
    return [key for key in keys if wanted(home, key)]


def digest(home: Home, key: OwnerKey) -> int:
    """Of everything that the rules read, except token Secrets: those say when they matter."""
    owner = home.owner(key)
    at_home = (
        home.trouble_in(key.namespace) is None,
        owner,
        owner and home.cluster_of(owner),
        owner and home.config_of(owner),
    )
    if owner is None or _candidate(home, key) is None:
        return hash(at_home)
    connection = home.connection(key.namespace, owner.cluster)
    troubles = tuple(finding.reason for finding in connection.troubles)
    workload = connection.workload
    return hash((at_home, troubles, workload and workload.id, _nodes(home, owner)))


def token_secret(home: Home, key: OwnerKey) -> observation.TokenSecret | None:
    owner = _candidate(home, key)
    config = home.config_of(owner) if owner else None
    workload = _workload(home, owner) if owner else None
    return workload.secret(config.token.id) if workload and config and config.token else None


def _candidate(home: Home, key: OwnerKey) -> observation.Owner | None:
    """Leaves out the init Machine, which has no token, and whatever is switched off."""
    owner = home.owner(key)
    cluster = home.cluster_of(owner) if owner else None
    config = home.config_of(owner) if owner else None
    if owner is None or cluster is None:
        return None
    if (cases.annotated_mode(cluster, owner) or home.settings.mode) is Mode.OFF:
        return None
    if config is None:
        return owner if _config_overdue(home, cluster, owner) else None
    return owner if config.token or config.token_malformed or owner.store else None


def _config_overdue(home: Home, cluster: observation.Cluster, owner: observation.Owner) -> bool:
    """An apply or a move creates objects one by one, so a config may be missing for a while."""
    launched = owner.key.kind is Kind.MACHINE and bool(owner.provider_ids or owner.node_refs)
    active = observation.presence(cluster, owner, None) is observation.Presence.ACTIVE
    return active and not launched and home.api.clock.now() > owner.created + home.settings.ttl / 3


def _has_node(home: Home, owner: observation.Owner) -> bool:
    return any(node.provider_id in owner.provider_ids for node in _nodes(home, owner) or ())


def _workload(home: Home, owner: observation.Owner) -> Workload | None:
    return home.connection(owner.key.namespace, owner.cluster).workload


def _nodes(home: Home, owner: observation.Owner) -> tuple[observation.Node, ...] | None:
    workload = _workload(home, owner)
    return workload.nodes.of(owner) if workload and nodes.wanted_by(owner) else None
