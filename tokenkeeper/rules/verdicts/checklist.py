"""The links of a join, in order, each passed, broken or not known.

A link is broken only if a verdict says so, which keeps the list and the status from disagreeing.
"""

import http
from collections.abc import Callable
from typing import NamedTuple

from tokenkeeper import observation
from tokenkeeper.reasons import BROKEN_BY, Link, Reason, State
from tokenkeeper.rules import joins, needs, progress, verdicts
from tokenkeeper.rules.contexts import Context
from tokenkeeper.status import Check, Result

_NOT_ASKED = "the workload cluster did not say"
_OF_TOKEN_DISCOVERY = (Link.ENDPOINT, Link.CLUSTER_INFO, Link.SIGNATURE, Link.CA)
_SKIPPED_BY_INIT = (Link.TOKEN, Link.CONFIG, Link.REQUEST, Link.CERTIFICATE)


class Evidence(NamedTuple):
    passed: bool
    detail: str


def of(context: Context) -> tuple[Check, ...]:
    """Empty for an owner that is not kept here, and for a Machine that has joined."""
    found = verdicts.of(context, needs.of(context))
    if context.owner is None or found[0].finding.reason in (Reason.NOT_MANAGED, Reason.NODE_JOINED):
        return ()
    blocking = [each.finding.reason for each in found if each.state is State.BLOCKED]
    return tuple(filter(None, (_check(context, link, blocking) for link in Link)))


def of_cluster(access: observation.JoinAccess) -> tuple[Check, ...]:
    """What a machine would meet, for a Cluster that has none on its way to tell of it."""
    answers = {http.HTTPStatus.OK.value: True, http.HTTPStatus.FORBIDDEN.value: False}
    return (
        _asked(Link.CLUSTER_INFO, "anonymous callers", answers.get(access.anonymous_status or 0)),
        _asked(Link.CONFIG, "kubeadm's tokens", access.reads_config),
        _asked(Link.REQUEST, "kubeadm's tokens", access.requests_certificate),
    )


def _asked(link: str, who: str, allowed: bool | None) -> Check:
    if allowed is None:
        return Check(link=link, result=Result.UNKNOWN, detail=_NOT_ASKED)
    if allowed:
        return Check(link=link, result=Result.PASSED, detail=f"{who} may")
    return Check(link=link, result=Result.BROKEN, detail=f"{who} may not")


def _check(context: Context, link: Link, blocking: list[str]) -> Check | None:
    """None if the link is no part of this owner's join."""
    if reason := next((each for each in blocking if each in BROKEN_BY.get(link, ())), None):
        return Check(link=link, result=Result.BROKEN, detail=reason)
    if link in _OF_TOKEN_DISCOVERY and _discovery(context) is None:
        return None
    if link in _SKIPPED_BY_INIT and context.data and context.data.initializes:
        return None
    evidence = _EVIDENCE[link](context)
    result = Result.PASSED if evidence.passed else Result.UNKNOWN
    return Check(link=link, result=result, detail=evidence.detail)


def _has_data(context: Context) -> Evidence:
    if context.data:
        return Evidence(True, f"Secret {context.data.name}")
    return Evidence(False, (context.config and context.config.condition) or "not rendered yet")


def _boots(context: Context) -> Evidence:
    if progress.requests(context) or context.state.certified_node or _nodes(context):
        return Evidence(True, "a machine has reached the cluster")
    if context.is_pool:
        return Evidence(False, "no machine has been heard from")
    if context.state.provisioned_at:
        return Evidence(False, "provisioned, but not heard from")
    return Evidence(False, "not provisioned, though some providers say so only after the join")


def _finds_api_server(context: Context) -> Evidence:
    discovery, cluster = _discovery(context), context.seen.cluster
    if not (discovery and discovery.endpoint and cluster and cluster.endpoint):
        return Evidence(False, "the data or the Cluster shows no endpoint")
    same = discovery.endpoint == cluster.endpoint
    return Evidence(same, f"{discovery.endpoint} is {'' if same else 'not '}the Cluster's endpoint")


def _reads_cluster_info(context: Context) -> Evidence:
    status = _access(context).anonymous_status
    if status == http.HTTPStatus.OK:
        return Evidence(True, "anonymous callers may")
    return Evidence(
        False, f"{_access(context).address} answered {status}" if status else _NOT_ASKED
    )


def _is_signed(context: Context) -> Evidence:
    signed = context.signed(context.boot_token)
    if signed is None:
        return Evidence(False, _NOT_ASKED)
    return Evidence(signed, f"{'' if signed else 'not '}seen for token {context.boot_token}")


def _trusts_ca(context: Context) -> Evidence:
    discovery = _discovery(context)
    pinned = discovery.ca_hashes if discovery else ()
    if shared := sorted(set(pinned) & set(_access(context).ca_hashes)):
        return Evidence(True, f"{shared[0][:19]}... is the cluster's")
    return Evidence(False, "not compared" if pinned else "the data shows no hash")


def _authenticates(context: Context) -> Evidence:
    token = context.boot_token
    if context.valid(token):
        return Evidence(True, f"token {token} is valid")
    if token and context.state.tokens[token].spent_at:
        return Evidence(True, f"token {token} has done its work")
    return Evidence(False, f"token {token} is not seen to be valid" if token else "no token yet")


def _permitted(allowed: bool | None) -> Evidence:
    if allowed is None:
        return Evidence(False, _NOT_ASKED)
    return Evidence(allowed, f"the token's groups may{'' if allowed else ' not, by now'}")


def _gets_certificate(context: Context) -> Evidence:
    if waiting := progress.unanswered(context):
        return Evidence(False, f"request {waiting[0].name} is {waiting[0].state.lower()}")
    issued = progress.last_issued(context)
    if node := issued.node if issued else context.state.certified_node:
        return Evidence(True, f"issued for Node {node}")
    if context.owner and context.is_pool and not context.owner.provider_ids:
        return Evidence(False, "the pool lists no instance")
    if progress.requests(context) is None:
        return Evidence(False, "its requests cannot be read, or told from others'")
    approver = {
        True: "; one would be approved automatically",
        False: "; one would need an approver other than kube-controller-manager",
        None: "",
    }
    return Evidence(False, f"no request is kept{approver[_access(context).auto_approved]}")


def _registers(context: Context) -> Evidence:
    nodes = _nodes(context)
    return Evidence(True, f"Node {nodes[-1].name}") if nodes else Evidence(False, "no Node is seen")


def _is_matched(context: Context) -> Evidence:
    matched = bool(context.owner and context.owner.node_refs and _nodes(context))
    return Evidence(matched, f"it has {'a' if matched else 'no'} nodeRef to a Node that it made")


def _nodes(context: Context) -> list[observation.Node]:
    if context.is_pool:
        return joins.matching_nodes(context) or progress.unmatched_pool_nodes(context)
    return (joins.matching_nodes(context) if joins.joined(context) else []) or joins.stray_nodes(
        context
    )


def _discovery(context: Context) -> observation.Discovery | None:
    return context.data.discovery if context.data else None


def _access(context: Context) -> observation.JoinAccess:
    return context.seen.workload.access if context.seen.workload else observation.JoinAccess()


_EVIDENCE: dict[Link, Callable[[Context], Evidence]] = {
    Link.DATA: _has_data,
    Link.BOOT: _boots,
    Link.ENDPOINT: _finds_api_server,
    Link.CLUSTER_INFO: _reads_cluster_info,
    Link.SIGNATURE: _is_signed,
    Link.CA: _trusts_ca,
    Link.TOKEN: _authenticates,
    Link.CONFIG: lambda context: _permitted(_access(context).reads_config),
    Link.REQUEST: lambda context: _permitted(_access(context).requests_certificate),
    Link.CERTIFICATE: _gets_certificate,
    Link.NODE: _registers,
    Link.NODE_REF: _is_matched,
}
