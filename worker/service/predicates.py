"""Which owners need a workflow, and a digest that changes when theirs should look again."""

import asyncio
from collections.abc import Iterable

from activities.kube import nodes
from activities.kube.management_cluster import ManagementCluster
from activities.kube.workload import Workload
from tokenkeeper import observation
from tokenkeeper.owners import Kind, OwnerKey
from tokenkeeper.rules import contexts
from tokenkeeper.settings import Mode


def pending(management: ManagementCluster, key: OwnerKey) -> bool:
    """Its workload cluster is being listed. The management cluster touches the owner when that is
    over.
    """
    owner = _candidate(management, key)
    if owner is None:
        return False
    connection = management.connection(key.namespace, owner.cluster)
    workload = connection.workload
    return connection.pending or bool(
        workload and nodes.wanted_by(owner) and workload.nodes.pending
    )


def wanted(management: ManagementCluster, key: OwnerKey) -> bool:
    """A pool always needs one; a Machine only if it has not joined, or its token still exists."""
    owner = _candidate(management, key)
    if owner is None or key.kind is Kind.POOL:
        return owner is not None
    secret = token_secret(management, key)
    if owner.node_refs or _has_node(management, owner):
        return secret is not None and secret.origin is observation.Origin.GENERATED
    return secret is not None or not owner.provider_ids or owner.has_status


async def all_wanted(management: ManagementCluster, keys: Iterable[OwnerKey]) -> list[OwnerKey]:
    """For a command, which waits where the watcher would come back later."""
    keys = sorted(keys, key=lambda key: (key.namespace, key.kind, key.name))
    waiting = keys
    while waiting := [key for key in waiting if pending(management, key)]:  # noqa: ASYNC110
        await asyncio.sleep(0.02)
    return [key for key in keys if wanted(management, key)]


def digest(management: ManagementCluster, key: OwnerKey) -> int:
    """Of everything that the rules read, except token Secrets: those say when they matter."""
    owner = management.owner(key)
    in_management = (
        management.problem_in(key.namespace) is None,
        owner,
        owner and management.cluster_of(owner),
        owner and management.config_of(owner),
    )
    if owner is None or _candidate(management, key) is None:
        return hash(in_management)
    connection = management.connection(key.namespace, owner.cluster)
    problems = tuple(finding.reason for finding in connection.problems)
    workload = connection.workload
    return hash((in_management, problems, workload and workload.id, _nodes(management, owner)))


def token_secret(management: ManagementCluster, key: OwnerKey) -> observation.TokenSecret | None:
    owner = _candidate(management, key)
    config = management.config_of(owner) if owner else None
    workload = _workload(management, owner) if owner else None
    return workload.secret(config.token.id) if workload and config and config.token else None


def _candidate(management: ManagementCluster, key: OwnerKey) -> observation.Owner | None:
    """Leaves out the init Machine, which has no token, and whatever is switched off."""
    owner = management.owner(key)
    cluster = management.cluster_of(owner) if owner else None
    config = management.config_of(owner) if owner else None
    if owner is None or cluster is None:
        return None
    if (contexts.annotated_mode(cluster, owner) or management.settings.mode) is Mode.OFF:
        return None
    if config is None:
        return owner if _config_overdue(management, cluster, owner) else None
    return (
        owner
        if config.token or config.token_malformed or observation.store(owner, config)
        else None
    )


def _config_overdue(
    management: ManagementCluster, cluster: observation.Cluster, owner: observation.Owner
) -> bool:
    """An apply or a move creates objects one by one, so a config may be missing for a while."""
    launched = owner.key.kind is Kind.MACHINE and bool(owner.provider_ids or owner.node_refs)
    active = observation.presence(cluster, owner, None) is observation.Presence.ACTIVE
    return (
        active
        and not launched
        and management.api.clock.now() > owner.created + management.settings.intervals.resync
    )


def _has_node(management: ManagementCluster, owner: observation.Owner) -> bool:
    return any(node.provider_id in owner.provider_ids for node in _nodes(management, owner) or ())


def _workload(management: ManagementCluster, owner: observation.Owner) -> Workload | None:
    return management.connection(owner.key.namespace, owner.cluster).workload


def _nodes(
    management: ManagementCluster, owner: observation.Owner
) -> tuple[observation.Node, ...] | None:
    workload = _workload(management, owner)
    return workload.nodes.of(owner) if workload and nodes.wanted_by(owner) else None
