"""Why a Machine has no nodeRef, or a pool lacks some."""

import collections
import datetime as dt
from collections.abc import Iterator

from tokenkeeper import observation
from tokenkeeper.reasons import Finding, Reason, State
from tokenkeeper.rules import joins
from tokenkeeper.rules.contexts import Context, Requeue
from tokenkeeper.rules.verdicts.base import Needed, Verdict, command, verdict


def check(context: Context, needed: Needed) -> Iterator[Verdict]:
    if context.owner:
        yield from (_of_pool if context.is_pool else _of_machine)(context, context.owner)


def requeues(context: Context) -> Iterator[Requeue]:
    if deadline := joins.deadline(context):
        yield Requeue(deadline, "join_deadline")
    if context.owner and not context.is_pool and not context.owner.node_refs:
        for node in joins.matching_nodes(context):
            yield Requeue(_node_ref_due(context, node), "the nodeRef")
        for node in joins.stray_nodes(context):
            yield Requeue(node.created + context.settings.revoke_delay, "the Node's providerID")


def _of_machine(context: Context, owner: observation.Owner) -> Iterator[Verdict]:
    title = owner.key.title
    matching, strays = joins.matching_nodes(context), joins.stray_nodes(context)
    deadline = joins.deadline(context)
    joined = joins.joined(context)
    if joined and (owner.node_refs or not (matching or strays)):
        yield verdict(State.JOINED, Reason.NODE_JOINED, f"{title} has joined.")
    elif len(matching) > 1:
        yield _duplicated(matching)
    elif joined and matching:
        yield _matched(context, matching[0])
    elif strays and not owner.node_refs:
        settling = context.now < strays[0].created + context.settings.revoke_delay
        yield Verdict(State.WAITING if settling else State.BLOCKED, _stray(owner, strays[0]))
    elif deadline and deadline <= context.now:
        yield verdict(
            State.BLOCKED,
            Reason.JOIN_DEADLINE_PASSED,
            f"{title} is provisioned, but no Node appeared within join_deadline.",
            "Read the machine's boot log and check its route to the API server. Then replace "
            f"the Machine, or give it more time with `{command(context, 'restore')}`.",
        )
    elif matching:
        message = (
            f"{title} is waiting for its host. Node {matching[0].name} is from an earlier join."
        )
        yield verdict(State.WAITING, Reason.AWAITING_NODE, message)


def _of_pool(context: Context, owner: observation.Owner) -> Iterator[Verdict]:
    by_id = collections.defaultdict(list)
    for node in joins.matching_nodes(context):
        by_id[node.provider_id].append(node)
    yield from (_duplicated(nodes) for nodes in by_id.values() if len(nodes) > 1)
    instances = {id.rpartition("/")[2] for id in owner.provider_ids}
    for node in joins.stray_nodes(context)[:1]:
        if not node.provider_id or node.provider_id.rpartition("/")[2] in instances:
            yield Verdict(None, _stray(owner, node))
            continue
        yield verdict(
            None,
            Reason.NODE_NOT_LISTED,
            f"Node {node.name} belongs to no Machine or pool, and {owner.key.title} lacks nodes.",
            "If it is this pool's, the infrastructure provider has yet to add it to "
            "spec.providerIDList. Wait for its resync, or check that it is running.",
        )


def _duplicated(nodes: list[observation.Node]) -> Verdict:
    return verdict(
        State.BLOCKED,
        Reason.PROVIDER_ID_DUPLICATED,
        f"Nodes {', '.join(sorted(node.name for node in nodes[:5]))} share the providerID "
        f"{nodes[0].provider_id}, so Cluster API matches none of them.",
        "Delete the Node that is out of date.",
    )


def _node_ref_due(context: Context, node: observation.Node) -> dt.datetime:
    return max(node.created, context.state.since or node.created) + context.settings.join_grace


def _matched(context: Context, node: observation.Node) -> Verdict:
    message = f"Node {node.name} has joined, and {context.seen.key.title} has no nodeRef"
    if not context.unpaused:
        return verdict(State.JOINED, Reason.AWAITING_NODE_REF, f"{message} while it is paused.")
    if context.now < _node_ref_due(context, node):
        return verdict(State.JOINED, Reason.AWAITING_NODE_REF, f"{message} yet.")
    if context.seen.cluster and context.seen.cluster.probe_failing:
        remedy = "The Cluster's RemoteConnectionProbe is false: let Cluster API reach the cluster."
    else:
        remedy = "Check that Cluster API's core controller is running, and read its log."
    return verdict(State.BLOCKED, Reason.NODE_REF_OVERDUE, f"{message}.", remedy)


def _stray(owner: observation.Owner, node: observation.Node) -> Finding:
    subject = f"Node {node.name} has joined, but cannot be matched to {owner.key.title}"
    if not owner.provider_ids:
        return Finding(
            reason=Reason.AWAITING_INFRASTRUCTURE,
            message=f"{subject}, which has no providerID.",
            remedy="Check that the infrastructure provider is running and reports one.",
        )
    if node.provider_id:
        return Finding(
            reason=Reason.PROVIDER_ID_MISMATCH,
            message=f"{subject}: its providerID is {node.provider_id}, and Cluster API expects "
            f"one like {owner.provider_ids[0]}.",
            remedy="The strings must be equal. Correct the kubelet's --provider-id or the cloud "
            "controller manager, and replace the machine.",
        )
    if node.uninitialized:
        return Finding(
            reason=Reason.NODE_UNINITIALIZED,
            message=f"{subject}: no cloud controller manager has given it a providerID.",
            remedy="Install the cloud controller manager, or read why it is failing.",
        )
    return Finding(
        reason=Reason.NODE_LACKS_PROVIDER_ID,
        message=f"{subject}: it has no providerID, and its kubelet is not waiting for one.",
        remedy="Set `cloud-provider: external` in kubeletExtraArgs and install the cloud "
        "controller manager, or set the Node's spec.providerID.",
    )
