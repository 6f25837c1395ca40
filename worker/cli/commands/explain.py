"""`tokenkeeper explain`"""

from collections.abc import Sequence
from typing import Annotated, Literal

from cyclopts import Parameter

from activities.kube.management_cluster import ManagementCluster
from tokenkeeper import observation, owner_state, owners, reasons
from tokenkeeper.rules.verdicts import checklist
from worker.cli import description, failures, listing, selection, subjects, survey, workers
from worker.cli.commands import options
from worker.cli.selection import Group
from worker.environment import config, kubeconfigs, terminal
from worker.service import predicates

_NO_WORKFLOW = "none answers, so this is from the clusters alone"


async def explain(
    subject: Annotated[str, Parameter(name="KIND/NAME")],
    /,
    *,
    namespace: options.Namespace = None,
    cluster: options.Cluster = None,
    output: Annotated[Literal["text", "json", "yaml"], options.OUTPUT] = "text",
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    flags: config.Flags = config.NO_FLAGS,
) -> int:
    """Say which link of a join is broken. It works with Temporal down.

    Exits 2 if a cluster or cloud could not be read.

    Args:
        subject: A cluster, machinedeployment, machine, machinepool or node, or a workflow ID.
        cluster: Look for a Node only in this Cluster. Without -n, all namespaces are searched.
    """
    access = kubeconfigs.one(kubeconfig, context)
    kind, name = selection.Subject.parse(subject, (*selection.WORKLOADS, Group.NODE))
    scope = namespace if kind is Group.NODE else namespace or access.namespace
    namespace, cluster = scope or "", name if kind is Group.CLUSTER else cluster
    key = owners.OwnerKey(kind, namespace, name) if isinstance(kind, owners.Kind) else None
    async with survey.open_beside_worker(access, scope, flags, key=key, cluster=cluster) as opened:
        management, worker = opened
        if key:
            return await _one(management, worker, key, output)
        title = f"{kind} {namespace}/{name}"
        if kind is Group.CLUSTER:
            keys = survey.owners_in(management, name)
        elif kind is Group.DEPLOYMENT:
            keys = await subjects.machines_of(management, namespace, name)
        else:
            title, keys = f"Node {name}", await subjects.owners_of_node(*opened, cluster, name)
        if kind is Group.NODE and len(keys) == 1 and output == "text":
            return await _one(management, worker, keys[0], output)
        shown = keys if kind is Group.NODE else await _unsettled(management, keys)
        looks = await survey.Surveyor(management).look_at_all(sorted(shown), worker)
        statuses = [look.status for look in looks]
        unread = await survey.unread_clusters(management, keys)
        unread += (each for look in looks for each in look.unread())
        if output != "text":
            listing.Printer(output).show(statuses)
            return failures.report_unread(unread)
        description.show_group(title, statuses, len(keys), complete=not unread)
        if kind is Group.CLUSTER and not unread and not any(each.checks for each in statuses):
            prober = (await management.connection(namespace, name).require()).prober(None)
            await prober.wait()
            description.show_checks(checklist.of_cluster(prober.access))
        return failures.report_unread(unread)


async def _one(
    management: ManagementCluster, worker: workers.Worker, key: owners.OwnerKey, output: str
) -> int:
    remembered = (await worker.recall(management, [key])).get(key)
    if remembered is None:
        survey.require_owner(management, key)
    look = await survey.Surveyor(management).look(key, remembered)
    status = look.status
    if management.owner(key) is None and status.reason == reasons.Reason.KUBECONFIG_MISSING:
        raise reasons.UsageError(
            f"{key.title} has a workflow, but is not in this management cluster. If it has "
            "moved, pass the new one's --kubeconfig. `tokenkeeper status` needs none."
        )
    if remembered is None:
        status = status.but(actions=_stamped_actions(look.seen))
    if output != "text":
        terminal.document(status.model_dump(mode="json"), output)
    else:
        workflow = key.workflow_id(management.settings.fleet)
        description.show(status, _NO_WORKFLOW if remembered is None else workflow)
    return failures.report_unread(look.unread())


async def _unsettled(
    management: ManagementCluster, keys: Sequence[owners.OwnerKey]
) -> list[owners.OwnerKey]:
    """Leaves out the Machines that have joined, and whose token is gone."""
    unjoined = (key for key in keys if (owner := management.owner(key)) and not owner.node_refs)
    return list({*unjoined, *await predicates.all_wanted(management, keys)})


def _stamped_actions(seen: observation.Observation) -> tuple[owner_state.Action, ...]:
    """Without the workflow's state, each token's stamp still shows our last write to it."""
    secrets = seen.workload.secrets.values() if seen.workload else ()
    actions = (
        owner_state.Action(at=s.stamp.at, action=s.stamp.action, token=s.id)
        for s in secrets
        if s.stamp
    )
    return tuple(sorted(actions, key=lambda action: action.at))
