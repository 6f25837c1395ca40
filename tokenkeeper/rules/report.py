"""Turns a reconcile's findings into the owner's status. The most urgent verdict sets the state."""

import datetime as dt
from collections.abc import Iterator, Mapping

from tokenkeeper import owner_state, plans, stores
from tokenkeeper import status as statuses
from tokenkeeper.reasons import KnownError, Reason, State
from tokenkeeper.rules import diagnosis, jobs, needs, publications, upkeep
from tokenkeeper.rules.contexts import Context
from tokenkeeper.rules.diagnosis import Verdict, verdict
from tokenkeeper.settings import Mode
from tokenkeeper.status import Role

_URGENCY = (
    State.UNKNOWN,
    State.BLOCKED,
    State.JOINED,
    State.MOVING,
    State.PAUSED,
    State.WAITING,
    State.READY,
    None,
)
_UNSEEN = (Reason.MANAGEMENT_UNREACHABLE, Reason.WORKLOAD_UNREACHABLE, Reason.INTERNAL_ERROR)


def status(
    context: Context,
    needed: Mapping[str, needs.Need],
    writes: tuple[plans.Write, ...],
    due: list[plans.Job],
) -> statuses.Status:
    (state, first), *others = sorted(
        _verdicts(context, needed), key=lambda v: _URGENCY.index(v.state)
    )
    live = _live(context, needed)
    key = context.seen.key
    changes = [job for job in due if job.task != plans.Task.INSPECT]
    if (changes or context.hints.job_running) and _mends(context, first.reason):
        state, first = State.WAITING, first.but(remedy="Let the worker replace it.")
    return statuses.Status(
        kind=key.kind,
        namespace=key.namespace,
        name=key.name,
        cluster=context.state.cluster or "",
        management_id=context.seen.management_id,
        state=state or State.UNKNOWN,
        reason=first.reason,
        message=first.message,
        remedy=first.remedy,
        can_join=_can_join(context),
        checked_at=context.now,
        clock_skew_seconds=round(context.seen.skew.total_seconds()),
        mode=context.wanted_mode,
        tokens=tuple(_token(context, id, need) for id, need in needed.items()),
        findings=tuple(v.finding for v in others if v.finding.remedy or v.state is None),
        depends_on_us=publications.rotation_suspended(context)
        or any(upkeep.only_we_renew(context, id) for id in live if needed[id].until is None)
        or (bool(live) and not context.active),
        moving=context.moving,
        safe_until=_safe_until(context, needed),
        pending=tuple(map(str, (*writes, *changes))),
        actions=context.state.actions,
    )


def _mends(context: Context, reason: str) -> bool:
    """No person need act on a dead token that a job is about to replace."""
    with_problems = context.state.management_problem or context.state.template.problem_writing
    dead = (Reason.TOKEN_DEAD, Reason.TOKEN_REVOKED, Reason.PUBLISHED_TOKEN_DEAD)
    return reason in dead and context.settled and context.mode is Mode.FULL and not with_problems


def _token(context: Context, id: str, need: needs.Need) -> statuses.TokenStatus:
    token, secret = context.state.tokens[id], context.secret(id)
    visible = context.seen.workload is not None
    held_by = {Role.CURRENT: context.current, Role.PUBLISHED: context.published}
    return statuses.TokenStatus(
        id=id,
        expires=token.expires if secret or not visible else None,
        roles=tuple(role for role, ids in held_by.items() if id in ids) or (Role.SUPERSEDED,),
        origin=token.origin,
        born=token.born,
        valid=context.valid(id) if visible else None,
        revoked=token.revoked or token.deleted_early,
        needed=need.live(context.now),
        needed_until=need.until,
        held=secret is not None and secret.held,
    )


def _live(context: Context, needed: Mapping[str, needs.Need]) -> list[str]:
    return [id for id, need in needed.items() if need.live(context.now)]


def _safe_until(context: Context, needed: Mapping[str, needs.Need]) -> dt.datetime | None:
    if context.seen.workload is None or (context.active and not context.moving):
        return None
    until = context.now + context.settings.hold
    for secret in filter(None, map(context.secret, _live(context, needed))):
        end = needed[secret.id].until
        if secret.expires is None or (end and secret.expires >= end):
            continue
        if not secret.held and secret.expires < until:
            return None
        until = min(until, secret.expires)
    return until.replace(microsecond=0)


def _can_join(context: Context) -> bool | None:
    if context.seen.workload is None or context.deleted or context.state.handed_over:
        return None
    if context.config and context.config.token_malformed:
        return False
    if not context.is_pool and (needs.joined(context) or needs.presumed_joined(context)):
        return None
    template, store = context.state.template, context.state.store
    token = context.boot_token
    if context.state.store_address and not template.token:
        if store.checked_at is None:
            return None
        token = store.token
    elif template.known:
        token = template.token or token
    elif template.checked_at and not template.hash_unavailable:
        return False  # The cloud's data matches no token that is alive.
    elif token is None or (publications.limits_models(context) and context.valid(token)):
        return None
    return context.valid(token) and context.signed(token)


def _verdicts(context: Context, needed: Mapping[str, needs.Need]) -> Iterator[Verdict]:
    title = context.seen.key.title
    if context.unmanaged:
        yield verdict(State.UNKNOWN, Reason.NOT_MANAGED, f"{title} is left to Cluster API.")
    elif context.deleted:
        yield verdict(State.UNKNOWN, Reason.OWNER_DELETED, f"{title} is deleted.")
    elif context.state.handed_over:
        message = f"Another management cluster's worker keeps the tokens of {title}."
        remedy = "If this copy is left over from a move, delete it as the moving guide says."
        yield verdict(State.PAUSED, Reason.KEPT_ELSEWHERE, message, remedy)
    else:
        yield from _of_sources(context)
        if context.owner:
            of_nodes = diagnosis.of_pool_nodes if context.is_pool else diagnosis.of_machine_node
            yield from of_nodes(context, context.owner)
        yield from diagnosis.of_token(context, needed)
        yield from _of_clouds(context)
        yield from diagnosis.of_clock(context)
        yield from _of_copies(context, needed)
        yield _baseline(context)


def _of_sources(context: Context) -> Iterator[Verdict]:
    owner, config, data = context.owner, context.config, context.data
    for finding in context.seen.problems:
        # A move takes objects away one by one, and what is missing then is no fault.
        expected = context.moving and context.seen.workload is not None
        state = State.UNKNOWN if finding.reason in _UNSEEN else State.BLOCKED
        yield Verdict(None if expected else state, finding)
    if owner is None or config is None:
        return
    name = f"KubeadmConfig {owner.key.namespace}/{config.name}"
    if config.token_malformed:
        message = f"The discovery token in {name} is malformed."
        remedy = "Remove it, or write six and sixteen characters of a-z0-9 with a dot between."
        yield verdict(State.BLOCKED, Reason.TOKEN_MALFORMED, message, remedy)
    if config.token and data and data.token is None:
        message = f"Secret {owner.key.namespace}/{data.name} does not show the token of {name}."
        remedy = "The token is kept alive, but only Cluster API can rotate it."
        yield verdict(None, Reason.TOKEN_NOT_IN_DATA, message, remedy)
    try:
        if owner.store:
            stores.parse(owner.store)
    except KnownError as problem:
        yield Verdict(State.BLOCKED, problem.finding)
    if owner.store and not config.file_discovery:
        message = f"{owner.key.title} names a store, but {name} does not use discovery.file."
        remedy = "Apply what `tokenkeeper split` prints, or remove the store annotation."
        yield verdict(State.BLOCKED, Reason.STORE_NEEDS_FILE_DISCOVERY, message, remedy)
    if any(part.mode not in (None, *Mode) for part in (owner, context.seen.cluster) if part):
        message = f"The mode annotation of {owner.key.title} or of its Cluster is ignored."
        remedy = "Set capi-tokenkeeper/mode to off, observe, keep or full."
        yield verdict(State.BLOCKED, Reason.MODE_INVALID, message, remedy)


def _of_clouds(context: Context) -> Iterator[Verdict]:
    template, title = context.state.template, context.seen.key.title
    if (problem := context.state.management_problem) and context.settled:
        yield Verdict(
            State.WAITING if publications.is_transient(problem.reason) else State.BLOCKED, problem
        )
    yield from _of_problem(context, context.state.store)
    if publications.delegated(context) and template.problem:
        message = f"The provider's controller publishes for {title}. {template.problem.message}"
        yield verdict(None, Reason.PUBLISH_DELEGATED, message)
    else:
        yield from _of_problem(context, template)
    if context.seen.workload is None:
        return
    if template.checked_at and context.valid(context.boot_token) and _published_dead(context):
        launches = "launches" if template.known else "may launch"
        message = f"The cloud {launches} the machines of {title} with a token that is not valid."
        remedy = "Run the worker in full mode, with credentials for that cloud."
        yield verdict(State.BLOCKED, Reason.PUBLISHED_TOKEN_DEAD, message, remedy)
    if publications.limits_models(context) and context.mode is Mode.KEEP:
        message = f"In keep mode nothing updates the scale set of {title}, so it cannot rotate."
        yield verdict(State.BLOCKED, Reason.PUBLISH_DISABLED, message, "Use full mode.")
    if publications.near_model_limit(context) and jobs.behind(context):
        message = f"The scale set of {title} may use eight of its ten models, so its token stays."
        remedy = "Upgrade or remove its oldest instances."
        yield verdict(None, Reason.MODEL_LIMIT_NEAR, message, remedy)


def _published_dead(context: Context) -> bool:
    template = context.state.template
    if not template.known:
        return not template.hash_unavailable
    return template.token is not None and not context.valid(template.token)


def _of_problem(context: Context, place: owner_state.Publication) -> Iterator[Verdict]:
    if place.problem and place.failing_since:
        brief = context.now - place.failing_since < context.settings.ttl
        waiting = brief and publications.is_transient(place.problem.reason)
        yield Verdict(State.WAITING if waiting else State.BLOCKED, place.problem)


def _of_copies(context: Context, needed: Mapping[str, needs.Need]) -> Iterator[Verdict]:
    title = context.seen.key.title
    if context.contested:
        message = f"{title} is unpaused in two management clusters, so no token is ended."
        yield verdict(State.BLOCKED, Reason.TWO_ACTIVE_COPIES, message, "Pause one of the copies.")
    if context.move_overdue:
        message = f"The move of {title} did not finish within move_deadline."
        remedy = "Finish the move, or unpause the Cluster where it is to stay."
        yield verdict(None, Reason.MOVE_DEADLINE_PASSED, message, remedy)
    held = (
        "Its tokens are held." if _safe_until(context, needed) else "Its tokens are not held yet."
    )
    if context.moving:
        yield verdict(State.MOVING, Reason.HELD_FOR_MOVE, f"{title} is moving. {held}")
    elif not context.active:
        yield verdict(State.PAUSED, Reason.HELD_FOR_PAUSE, f"{title} is paused. {held}")


def _baseline(context: Context) -> Verdict:
    title = context.seen.key.title
    if context.state.store_address and context.state.store.token is None:
        return verdict(State.WAITING, Reason.AWAITING_PUBLISH, f"The store of {title} is empty.")
    if context.boot_token is None:
        return verdict(State.WAITING, Reason.AWAITING_BOOTSTRAP, f"{title} has no token yet.")
    if context.is_pool:
        return verdict(State.READY, Reason.TOKEN_VALID, f"{title} has a valid token.")
    if context.state.provisioned_at is None:
        message = f"{title} is waiting for its infrastructure."
        return verdict(State.WAITING, Reason.AWAITING_INFRASTRUCTURE, message)
    return verdict(State.WAITING, Reason.AWAITING_NODE, f"{title} is waiting for its Node.")
