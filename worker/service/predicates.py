"""Which owners need a workflow, and a digest that changes when theirs should look again."""

import asyncio
from collections.abc import Iterable

from activities.kube import nodes
from activities.kube.management_cluster import ManagementCluster
from activities.kube.workload import Workload
from tokenkeeper import observation
from tokenkeeper.observation import Origin
from tokenkeeper.owners import Kind, OwnerKey
from tokenkeeper.rules import contexts
from tokenkeeper.settings import Mode


def pending(management: ManagementCluster, key: OwnerKey) -> bool:
    """Its workload cluster is being listed. The owner is touched when that is over."""
    owner = _candidate(management, key) or _departed(management, key)
    if owner is None:
        return False
    connection = management.connection(key.namespace, owner.cluster)
    workload = connection.workload
    return connection.pending or bool(
        workload and _nodes_matter(management, owner) and workload.nodes.pending
    )


def wanted(management: ManagementCluster, key: OwnerKey) -> bool:
    """A pool always needs one; a Machine only if it has not joined, or its token still exists."""
    if _left_a_token(management, key):
        return True
    owner = _candidate(management, key)
    if owner is None or key.kind is Kind.POOL:
        return owner is not None
    secret = token_secret(management, key)
    if owner.node_refs or _has_node(management, owner):
        return secret is not None and (secret.origin is Origin.GENERATED or _asked_back(secret))
    put_back = management.departures.get(key) is not None
    return secret is not None or not owner.provider_ids or owner.has_status or put_back


def cluster_name(management: ManagementCluster, key: OwnerKey) -> str:
    """That of an owner that is `wanted`."""
    owner = management.owner(key) or _departed(management, key)
    return owner.cluster if owner else ""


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
    return hash((in_management, problems, workload and workload.id, _evidence(management, owner)))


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
    if _is_off(management, cluster, owner):
        return None
    if config is None:
        return owner if _config_overdue(management, cluster, owner) else None
    return (
        owner
        if config.token or config.token_malformed or observation.store(owner, config)
        else None
    )


def _is_off(
    management: ManagementCluster, cluster: observation.Cluster, owner: observation.Owner
) -> bool:
    return (contexts.annotated_mode(cluster, owner) or management.settings.mode) is Mode.OFF


def _departed(management: ManagementCluster, key: OwnerKey) -> observation.Owner | None:
    """A Machine that was really deleted. It may have come and gone with no workflow."""
    departure = management.departures.get(key)
    if departure is None or departure.for_move is not False or not departure.tokens:
        return None
    owner, cluster = departure.owner, management.cluster_of(departure.owner)
    kept = cluster is not None and not _is_off(management, cluster, owner)
    return owner if kept and management.owner(key) is None else None


def _left_a_token(management: ManagementCluster, key: OwnerKey) -> bool:
    owner, departure = _departed(management, key), management.departures.get(key)
    workload = _workload(management, owner) if owner else None
    secrets = map(workload.secret, departure.tokens) if workload and departure else ()
    return any(secret and secret.origin is Origin.GENERATED for secret in secrets)


def _asked_back(secret: observation.TokenSecret) -> bool:
    return bool(secret.stamp and secret.stamp.requested and not secret.stamp.spent)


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


def _workload(management: ManagementCluster, owner: observation.Owner) -> Workload | None:
    return management.connection(owner.key.namespace, owner.cluster).workload


def _nodes_matter(management: ManagementCluster, owner: observation.Owner) -> bool:
    """A cluster whose Machines all joined long ago costs no list of its Nodes."""
    settled = owner.key.kind is Kind.MACHINE and owner.node_refs
    return nodes.wanted_by(owner) and not (settled and not token_secret(management, owner.key))


def _has_node(management: ManagementCluster, owner: observation.Owner) -> bool:
    workload = _workload(management, owner)
    found = workload.nodes.of(owner) if workload else None
    return any(node.provider_id in owner.provider_ids for node in found or ())


def _evidence(management: ManagementCluster, owner: observation.Owner) -> object:
    """What the workload cluster shows of the owner's joins."""
    workload, config = _workload(management, owner), management.config_of(owner)
    if workload is None or not _nodes_matter(management, owner):
        return None
    if owner.key.kind is Kind.POOL:
        found = workload.nodes.of(owner)
        return found and tuple((node.name, node.provider_id) for node in found)
    requests = workload.nodes.requests.made_with(
        [config.token.id] if config and config.token else []
    )
    return requests, workload.nodes.of(owner, (request.node for request in requests or ()))
