"""Why a machine could not join, or has no nodeRef: ordered checks, each with its remedy."""

import collections
import datetime as dt
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from tokenkeeper import durations, observation
from tokenkeeper.observation import Origin
from tokenkeeper.reasons import Finding, Reason, State
from tokenkeeper.rules import needs, upkeep
from tokenkeeper.rules.contexts import Context, Requeue

_NOTABLE_SKEW = dt.timedelta(minutes=1)


class Verdict(NamedTuple):
    state: State | None
    """None for a remark that leaves the state as it is."""
    finding: Finding


def verdict(state: State | None, reason: Reason, message: str, remedy: str = "") -> Verdict:
    return Verdict(state, Finding(reason=reason, message=message, remedy=remedy))


def requeues(context: Context, needed: Mapping[str, needs.Need]) -> Iterator[Requeue]:
    """The times at which a verdict changes with no event to say so."""
    token = context.boot_token
    secret = context.secret(token)
    if (
        secret
        and context.valid(token)
        and not context.signed(token)
        and needed[secret.id].live(context.now)
    ):
        age = context.now - secret.created
        wait = min(max(age / 2, dt.timedelta(seconds=0.5)), context.settings.ttl / 3)
        yield Requeue(context.now + wait, f"the signature of token {token}")
    if deadline := needs.join_deadline(context):
        yield Requeue(deadline, "join_deadline")
    if context.owner and not context.is_pool and not context.owner.node_refs:
        for node in needs.matching_nodes(context):
            yield Requeue(_node_ref_due(context, node), "the nodeRef")
        for node in needs.stray_nodes(context):
            yield Requeue(node.created + context.settings.revoke_delay, "the Node's providerID")


def of_token(context: Context, needed: Mapping[str, needs.Need]) -> Iterator[Verdict]:
    id = context.boot_token
    if id is None or context.seen.workload is None:
        return
    too_old = needs.too_old_at(context, context.state.tokens[id])
    if too_old and too_old <= context.now and not context.state.tokens[id].spent_at:
        message = f"Token {id} of {context.seen.key.title} is older than max_token_age."
        yield verdict(State.BLOCKED, Reason.TOKEN_TOO_OLD, message, _replace(context))
    elif not needed[id].live(context.now):
        return
    elif not context.valid(id):
        yield _why_dead(context, id, needed[id])
    elif not context.signed(id):
        yield _unsigned(context, id)


def of_clock(context: Context) -> Iterator[Verdict]:
    skew = context.seen.skew
    if context.seen.workload is not None and abs(skew) >= _NOTABLE_SKEW:
        yield verdict(
            None,
            Reason.CLOCK_SKEW,
            f"The workload cluster's clock is {durations.show(abs(skew))} "
            f"{'ahead of' if skew > dt.timedelta(0) else 'behind'} the management cluster's, "
            "so the expiries that Cluster API writes are wrong by as much.",
            "Synchronise the clocks of both control planes.",
        )


def of_machine_node(context: Context, owner: observation.Owner) -> Iterator[Verdict]:
    title = owner.key.title
    matching, strays = needs.matching_nodes(context), needs.stray_nodes(context)
    deadline = needs.join_deadline(context)
    if owner.node_refs or needs.presumed_joined(context):
        yield verdict(State.JOINED, Reason.NODE_JOINED, f"{title} has joined.")
    elif len(matching) > 1:
        yield _duplicated(matching)
    elif matching:
        yield _matched(context, matching[0])
    elif strays:
        settling = context.now < strays[0].created + context.settings.revoke_delay
        yield Verdict(State.WAITING if settling else State.BLOCKED, _stray(owner, strays[0]))
    elif any(token.registered_at for token in context.state.tokens.values()):
        yield verdict(
            State.BLOCKED,
            Reason.TOKEN_DEAD,
            f"The token of {title} was ended when a Node registered, and that Node is gone.",
            f"Replace the Machine, or let it join again with `{_command(context, 'restore')}`.",
        )
    elif deadline and deadline <= context.now:
        yield verdict(
            State.BLOCKED,
            Reason.JOIN_DEADLINE_PASSED,
            f"{title} is provisioned, but no Node appeared within join_deadline.",
            "Read the machine's boot log and check its route to the API server. Then replace "
            f"the Machine, or give it more time with `{_command(context, 'restore')}`.",
        )


def of_pool_nodes(context: Context, owner: observation.Owner) -> Iterator[Verdict]:
    by_id = collections.defaultdict(list)
    for node in needs.matching_nodes(context):
        by_id[node.provider_id].append(node)
    yield from (_duplicated(nodes) for nodes in by_id.values() if len(nodes) > 1)
    instances = {id.rpartition("/")[2] for id in owner.provider_ids}
    for node in needs.stray_nodes(context)[:1]:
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


def _command(context: Context, verb: str) -> str:
    return f"tokenkeeper {verb} {context.seen.key.arguments}"


def _replace(context: Context) -> str:
    if not context.is_pool:
        return "Replace the Machine."
    rotate = _command(context, "rotate")
    return f"{'Run' if context.active else 'Unpause the pool, and run'} `{rotate}`."


def _why_dead(context: Context, id: str, need: needs.Need) -> Verdict:
    token, secret = context.state.tokens[id], context.secret(id)
    subject = f"Token {id} of {context.seen.key.title}"
    restore = f"{_replace(context)} To bring this value back, run `{_command(context, 'restore')}`."
    if token.revoked or token.deleted_early:
        return verdict(State.BLOCKED, Reason.TOKEN_REVOKED, f"{subject} was revoked.", restore)
    name = f"Secret kube-system/bootstrap-token-{id}"
    if context.mismatched(id):
        message = f"{subject} differs from the value in {name}."
        remedy = f"Correct that Secret. Otherwise: {_replace(context)}"
        return verdict(State.BLOCKED, Reason.TOKEN_MISMATCH, message, remedy)
    if secret and secret.expiry_malformed:
        message = f"{subject} is invalid, because the expiration in {name} is not a time."
        remedy = "Write it in RFC 3339, like 2030-01-31T12:00:00Z."
        return verdict(State.BLOCKED, Reason.EXPIRY_MALFORMED, message, remedy)
    if token.origin == Origin.USER:
        message = f"{subject} is your own, and {_fate(context, secret)}."
        remedy = "Create it in the workload cluster with `kubeadm token create`."
        return verdict(State.BLOCKED, Reason.USER_TOKEN_DEAD, message, remedy)
    message = f"{subject} {_fate(context, secret)}."
    if id in context.seen.values and upkeep.restorable(context, id, need):
        restore = f"Let the worker restore it, or run `{_command(context, 'restore')}`."
    return verdict(State.BLOCKED, Reason.TOKEN_DEAD, message, restore)


def _fate(context: Context, secret: observation.TokenSecret | None) -> str:
    if secret is None:
        return "is gone from the workload cluster"
    return "has expired" if secret.expired(context.now) else "is disabled"


def _unsigned(context: Context, id: str) -> Verdict:
    secret = context.secret(id)
    message = f"ConfigMap kube-public/cluster-info has no signature for token {id}."
    if secret and context.now - secret.created < context.settings.ttl / 3:
        return verdict(State.WAITING, Reason.AWAITING_SIGNATURE, message)
    remedy = "Check that kube-controller-manager is running with its bootstrapsigner controller."
    return verdict(State.BLOCKED, Reason.SIGNATURE_MISSING, message, remedy)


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
    if not context.active:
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
