"""The objects that `explain` starts from, and the owners that each stands for."""

import asyncio
import enum
from typing import NamedTuple, Self

from activities.kube import api as apis
from activities.kube import capi, nodes
from activities.kube.management_cluster import ManagementCluster
from tokenkeeper import owners, reasons
from tokenkeeper.owners import Kind, OwnerKey
from worker.cli import survey, workers
from worker.environment import terminal
from worker.service import predicates


class Group(enum.StrEnum):
    CLUSTER = "Cluster"
    DEPLOYMENT = "MachineDeployment"
    NODE = "Node"


_SHORT_NAMES = {
    Group.CLUSTER: "cl",
    Group.DEPLOYMENT: "md",
    Group.NODE: "no",
}
_SPELLINGS = {
    spelling: group
    for group, short in _SHORT_NAMES.items()
    for spelling in (group.lower(), f"{group.lower()}s", short)
}
_DEPLOYMENT_LABEL = f"{capi.CORE_GROUP}/deployment-name"


class Subject(NamedTuple):
    kind: Group | Kind
    name: str

    @classmethod
    def parse(cls, argument: str) -> Self:
        kind, _, name = argument.partition("/")
        if (group := _SPELLINGS.get(kind.lower().partition(".")[0])) and owners.is_name(name):
            return cls(group, name)
        try:
            return cls(OwnerKey.from_argument(argument, "default").kind, name)
        except reasons.UsageError:
            raise reasons.UsageError(
                f"{argument!r} names nothing to explain. Write KIND/NAME, where KIND is cluster, "
                "machinedeployment, machine, machinepool or node."
            ) from None


def cluster_named(argument: str) -> str | None:
    """The name in `cluster/NAME`, however its kind is spelt."""
    kind, _, name = argument.partition("/")
    is_cluster = _SPELLINGS.get(kind.lower().partition(".")[0]) is Group.CLUSTER
    return name if is_cluster and owners.is_name(name) else None


async def machines_of(management: ManagementCluster, namespace: str, name: str) -> list[OwnerKey]:
    """By the label that Cluster API gives them, which needs no further permission."""
    machines = management.resources[Kind.MACHINE]
    pages = management.api.pages(
        apis.path(machines.prefix, namespace, machines.plural),
        {"labelSelector": f"{_DEPLOYMENT_LABEL}={name}"},
    )
    found = [capi.machine(item) async for page in pages for item in page["items"]]
    if not any(found):
        raise reasons.UsageError(
            f"No Machine with a KubeadmConfig belongs to MachineDeployment {namespace}/{name}. "
            "Check the name and -n. If it should have some, its own conditions say why not."
        )
    return sorted(owner.key for owner in found if owner)


async def owners_of_node(
    management: ManagementCluster, worker: workers.Worker, cluster: str | None, name: str
) -> list[OwnerKey]:
    clusters = survey.clusters(management, cluster)
    found = await asyncio.gather(*(_of_node(management, worker, each, name) for each in clusters))
    if keys := [key for each in found for key in each or ()]:
        return keys
    if holders := [
        "/".join(c) for c, each in zip(clusters, found, strict=True) if each is not None
    ]:
        raise reasons.UsageError(
            f"Node {name} of Cluster {holders[0]} has no providerID, address or name that a "
            "Machine or MachinePool with a KubeadmConfig has. Explain the Cluster instead."
        )
    raise reasons.UsageError(
        f"No Cluster that could be read has a Node {name}, or a certificate request for one. "
        "Explain its Machine or its Cluster instead."
    )


async def _of_node(
    management: ManagementCluster, worker: workers.Worker, cluster: tuple[str, str], name: str
) -> list[OwnerKey] | None:
    """None if this cluster has not heard of the Node."""
    try:
        workload = await management.connection(*cluster).require()
        item = await workload.api.get(apis.path("/api/v1", None, "nodes", name))
    except reasons.KnownError as problem:
        terminal.warn(f"Cluster {'/'.join(cluster)} is left out. {problem.finding.message}")
        return None
    await workload.nodes.wait()
    node, token_ids = nodes.read(item) if item else None, workload.nodes.requests.tokens_of(name)
    if node is None and not token_ids:
        return None
    if node and node.provider_id and (matched := management.with_clue(*cluster, node.provider_id)):
        return matched
    waiting = await predicates.all_wanted(management, management.in_cluster(*cluster))
    looks = await survey.Surveyor(management, clouds=False).look_at_all(waiting, worker)
    by_token = [look.seen.key for look in looks if token_ids & look.plan.state.tokens.keys()]
    seen = (look.seen for look in looks)
    return by_token or [s.key for s in seen if s.workload and node in (s.workload.nodes or ())]
