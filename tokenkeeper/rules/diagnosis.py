"""Why a machine could not join, or has no nodeRef: ordered checks, each with its remedy."""

import collections
import datetime as dt
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from tokenkeeper import durations, observation
from tokenkeeper.observation import Origin
from tokenkeeper.reasons import Finding, Reason, State
from tokenkeeper.rules import needs, upkeep
from tokenkeeper.rules.cases import Alarm, Case

_NOTABLE_SKEW = dt.timedelta(minutes=1)


class Verdict(NamedTuple):
    state: State | None
    """None for a remark that leaves the state as it is."""
    finding: Finding


def verdict(state: State | None, reason: Reason, message: str, remedy: str = "") -> Verdict:
    return Verdict(state, Finding(reason=reason, message=message, remedy=remedy))


def alarms(case: Case, needed: Mapping[str, needs.Need]) -> Iterator[Alarm]:
    """The times at which a verdict changes with no event to say so."""
    token = case.boot_token
    secret = case.secret(token)
    if secret and case.valid(token) and not case.signed(token) and needed[secret.id].live(case.now):
        age = case.now - secret.created
        wait = min(max(age / 2, dt.timedelta(seconds=0.5)), case.settings.ttl / 3)
        yield Alarm(case.now + wait, f"the signature of token {token}")
    if deadline := needs.join_deadline(case):
        yield Alarm(deadline, "join_deadline")
    if case.owner and not case.is_pool and not case.owner.node_refs:
        for node in needs.matching_nodes(case):
            yield Alarm(_node_ref_due(case, node), "the nodeRef")
        for node in needs.stray_nodes(case):
            yield Alarm(node.created + case.settings.revoke_delay, "the Node's providerID")


def of_token(case: Case, needed: Mapping[str, needs.Need]) -> Iterator[Verdict]:
    id = case.boot_token
    if id is None or case.seen.workload is None:
        return
    too_old = needs.too_old_at(case, case.memory.tokens[id])
    if too_old and too_old <= case.now and not case.memory.tokens[id].spent_at:
        message = f"Token {id} of {case.seen.key.title} is older than max_token_age."
        yield verdict(State.BLOCKED, Reason.TOKEN_TOO_OLD, message, _replace(case))
    elif not needed[id].live(case.now):
        return
    elif not case.valid(id):
        yield _why_dead(case, id, needed[id])
    elif not case.signed(id):
        yield _unsigned(case, id)


def of_clock(case: Case) -> Iterator[Verdict]:
    skew = case.seen.skew
    if case.seen.workload is not None and abs(skew) >= _NOTABLE_SKEW:
        yield verdict(
            None,
            Reason.CLOCK_SKEW,
            f"The workload cluster's clock is {durations.show(abs(skew))} "
            f"{'ahead of' if skew > dt.timedelta(0) else 'behind'} the management cluster's, "
            "so the expiries that Cluster API writes are wrong by as much.",
            "Synchronise the clocks of both control planes.",
        )


def of_machine_node(case: Case, owner: observation.Owner) -> Iterator[Verdict]:
    title = owner.key.title
    matching, strays = needs.matching_nodes(case), needs.stray_nodes(case)
    deadline = needs.join_deadline(case)
    if owner.node_refs or needs.presumed_joined(case):
        yield verdict(State.JOINED, Reason.NODE_JOINED, f"{title} has joined.")
    elif len(matching) > 1:
        yield _duplicated(matching)
    elif matching:
        yield _matched(case, matching[0])
    elif strays:
        settling = case.now < strays[0].created + case.settings.revoke_delay
        yield Verdict(State.WAITING if settling else State.BLOCKED, _stray(owner, strays[0]))
    elif any(token.registered_at for token in case.memory.tokens.values()):
        yield verdict(
            State.BLOCKED,
            Reason.TOKEN_DEAD,
            f"The token of {title} was ended when a Node registered, and that Node is gone.",
            f"Replace the Machine, or let it join again with `{_command(case, 'restore')}`.",
        )
    elif deadline and deadline <= case.now:
        yield verdict(
            State.BLOCKED,
            Reason.JOIN_DEADLINE_PASSED,
            f"{title} is provisioned, but no Node appeared within join_deadline.",
            "Read the machine's boot log and check its route to the API server. Then replace "
            f"the Machine, or give it more time with `{_command(case, 'restore')}`.",
        )


def of_pool_nodes(case: Case, owner: observation.Owner) -> Iterator[Verdict]:
    by_id = collections.defaultdict(list)
    for node in needs.matching_nodes(case):
        by_id[node.provider_id].append(node)
    yield from (_duplicated(nodes) for nodes in by_id.values() if len(nodes) > 1)
    instances = {id.rpartition("/")[2] for id in owner.provider_ids}
    for node in needs.stray_nodes(case)[:1]:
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


def _command(case: Case, verb: str) -> str:
    return f"tokenkeeper {verb} {case.seen.key.arguments}"


def _replace(case: Case) -> str:
    if not case.is_pool:
        return "Replace the Machine."
    return f"{'Run' if case.active else 'Unpause the pool, and run'} `{_command(case, 'rotate')}`."


def _why_dead(case: Case, id: str, need: needs.Need) -> Verdict:
    token, secret = case.memory.tokens[id], case.secret(id)
    subject = f"Token {id} of {case.seen.key.title}"
    restore = f"{_replace(case)} To bring this value back, run `{_command(case, 'restore')}`."
    if token.revoked or token.deleted_early:
        return verdict(State.BLOCKED, Reason.TOKEN_REVOKED, f"{subject} was revoked.", restore)
    name = f"Secret kube-system/bootstrap-token-{id}"
    if case.mismatched(id):
        message = f"{subject} differs from the value in {name}."
        remedy = f"Correct that Secret. Otherwise: {_replace(case)}"
        return verdict(State.BLOCKED, Reason.TOKEN_MISMATCH, message, remedy)
    if secret and secret.expiry_malformed:
        message = f"{subject} is invalid, because the expiration in {name} is not a time."
        remedy = "Write it in RFC 3339, like 2030-01-31T12:00:00Z."
        return verdict(State.BLOCKED, Reason.EXPIRY_MALFORMED, message, remedy)
    if token.origin == Origin.USER:
        message = f"{subject} is your own, and {_fate(case, secret)}."
        remedy = "Create it in the workload cluster with `kubeadm token create`."
        return verdict(State.BLOCKED, Reason.USER_TOKEN_DEAD, message, remedy)
    message = f"{subject} {_fate(case, secret)}."
    if id in case.seen.values and upkeep.restorable(case, id, need):
        restore = f"Let the worker restore it, or run `{_command(case, 'restore')}`."
    return verdict(State.BLOCKED, Reason.TOKEN_DEAD, message, restore)


def _fate(case: Case, secret: observation.TokenSecret | None) -> str:
    if secret is None:
        return "is gone from the workload cluster"
    return "has expired" if secret.expired(case.now) else "is disabled"


def _unsigned(case: Case, id: str) -> Verdict:
    secret = case.secret(id)
    message = f"ConfigMap kube-public/cluster-info has no signature for token {id}."
    if secret and case.now - secret.created < case.settings.ttl / 3:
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


def _node_ref_due(case: Case, node: observation.Node) -> dt.datetime:
    return max(node.created, case.memory.since or node.created) + case.settings.join_grace


def _matched(case: Case, node: observation.Node) -> Verdict:
    message = f"Node {node.name} has joined, and {case.seen.key.title} has no nodeRef"
    if not case.active:
        return verdict(State.JOINED, Reason.AWAITING_NODE_REF, f"{message} while it is paused.")
    if case.now < _node_ref_due(case, node):
        return verdict(State.JOINED, Reason.AWAITING_NODE_REF, f"{message} yet.")
    if case.seen.cluster and case.seen.cluster.probe_failing:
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
