"""Turns a round's findings into the owner's status. The most urgent verdict sets the state."""

import datetime as dt
from collections.abc import Iterator, Mapping

from tokenkeeper import memory, plans, stores
from tokenkeeper import status as statuses
from tokenkeeper.reasons import Reason, State, Trouble
from tokenkeeper.rules import diagnosis, jobs, needs, publications, upkeep
from tokenkeeper.rules.cases import Case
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
_UNSEEN = (Reason.HOME_UNREACHABLE, Reason.WORKLOAD_UNREACHABLE, Reason.INTERNAL_ERROR)


def status(
    case: Case,
    needed: Mapping[str, needs.Need],
    writes: tuple[plans.Write, ...],
    due: list[plans.Job],
) -> statuses.Status:
    (state, first), *others = sorted(_verdicts(case, needed), key=lambda v: _URGENCY.index(v.state))
    live = _live(case, needed)
    key = case.seen.key
    changes = [job for job in due if job.task != plans.Task.INSPECT]
    if (changes or case.hints.job_running) and _mends(case, first.reason):
        state, first = State.WAITING, first.but(remedy="Let the worker replace it.")
    return statuses.Status(
        kind=key.kind,
        namespace=key.namespace,
        name=key.name,
        cluster=case.memory.cluster or "",
        home=case.seen.home,
        state=state or State.UNKNOWN,
        reason=first.reason,
        message=first.message,
        remedy=first.remedy,
        can_join=_can_join(case),
        checked_at=case.now,
        clock_skew_seconds=round(case.seen.skew.total_seconds()),
        mode=case.wanted_mode,
        tokens=tuple(_token(case, id, need) for id, need in needed.items()),
        findings=tuple(v.finding for v in others if v.finding.remedy or v.state is None),
        depends_on_us=publications.held_still(case)
        or any(upkeep.only_we_renew(case, id) for id in live if needed[id].until is None)
        or (bool(live) and not case.active),
        moving=case.moving,
        safe_until=_safe_until(case, needed),
        pending=tuple(map(str, (*writes, *changes))),
        actions=case.memory.actions,
    )


def _mends(case: Case, reason: str) -> bool:
    """No person need act on a dead token that a job is about to replace."""
    troubled = case.memory.home_trouble or case.memory.template.trouble_writing
    dead = (Reason.TOKEN_DEAD, Reason.TOKEN_REVOKED, Reason.PUBLISHED_TOKEN_DEAD)
    return reason in dead and case.settled and case.mode is Mode.FULL and not troubled


def _token(case: Case, id: str, need: needs.Need) -> statuses.Token:
    token, secret = case.memory.tokens[id], case.secret(id)
    visible = case.seen.workload is not None
    held_by = {Role.CURRENT: case.current, Role.PUBLISHED: case.published}
    return statuses.Token(
        id=id,
        expires=token.expires if secret or not visible else None,
        roles=tuple(role for role, ids in held_by.items() if id in ids) or (Role.SUPERSEDED,),
        origin=token.origin,
        born=token.born,
        valid=case.valid(id) if visible else None,
        revoked=token.revoked or token.deleted_early,
        needed=need.live(case.now),
        needed_until=need.until,
        held=secret is not None and secret.held,
    )


def _live(case: Case, needed: Mapping[str, needs.Need]) -> list[str]:
    return [id for id, need in needed.items() if need.live(case.now)]


def _safe_until(case: Case, needed: Mapping[str, needs.Need]) -> dt.datetime | None:
    if case.seen.workload is None or (case.active and not case.moving):
        return None
    until = case.now + case.settings.hold
    for secret in filter(None, map(case.secret, _live(case, needed))):
        end = needed[secret.id].until
        if secret.expires is None or (end and secret.expires >= end):
            continue
        if not secret.held and secret.expires < until:
            return None
        until = min(until, secret.expires)
    return until.replace(microsecond=0)


def _can_join(case: Case) -> bool | None:
    if case.seen.workload is None or case.deleted or case.memory.yielding:
        return None
    if case.config and case.config.token_malformed:
        return False
    if not case.is_pool and (needs.joined(case) or needs.presumed_joined(case)):
        return None
    template, store = case.memory.template, case.memory.store
    token = case.boot_token
    if case.memory.store_address and not template.token:
        if store.checked_at is None:
            return None
        token = store.token
    elif template.known:
        token = template.token or token
    elif template.checked_at and not template.opaque:
        return False  # The cloud's data matches no token that is alive.
    elif token is None or (publications.sparing(case) and case.valid(token)):
        return None
    return case.valid(token) and case.signed(token)


def _verdicts(case: Case, needed: Mapping[str, needs.Need]) -> Iterator[Verdict]:
    title = case.seen.key.title
    if case.unmanaged:
        yield verdict(State.UNKNOWN, Reason.NOT_MANAGED, f"{title} is left to Cluster API.")
    elif case.deleted:
        yield verdict(State.UNKNOWN, Reason.OWNER_DELETED, f"{title} is deleted.")
    elif case.memory.yielding:
        message = f"Another management cluster's worker keeps the tokens of {title}."
        remedy = "If this copy is left over from a move, delete it as the moving guide says."
        yield verdict(State.PAUSED, Reason.KEPT_ELSEWHERE, message, remedy)
    else:
        yield from _of_sources(case)
        if case.owner:
            of_nodes = diagnosis.of_pool_nodes if case.is_pool else diagnosis.of_machine_node
            yield from of_nodes(case, case.owner)
        yield from diagnosis.of_token(case, needed)
        yield from _of_clouds(case)
        yield from diagnosis.of_clock(case)
        yield from _of_homes(case, needed)
        yield _baseline(case)


def _of_sources(case: Case) -> Iterator[Verdict]:
    owner, config, data = case.owner, case.config, case.data
    for finding in case.seen.troubles:
        # A move takes objects away one by one, and what is missing then is no fault.
        expected = case.moving and case.seen.workload is not None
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
    except Trouble as trouble:
        yield Verdict(State.BLOCKED, trouble.finding)
    if owner.store and not config.file_discovery:
        message = f"{owner.key.title} names a store, but {name} does not use discovery.file."
        remedy = "Apply what `tokenkeeper split` prints, or remove the store annotation."
        yield verdict(State.BLOCKED, Reason.STORE_NEEDS_FILE_DISCOVERY, message, remedy)
    if any(part.mode not in (None, *Mode) for part in (owner, case.seen.cluster) if part):
        message = f"The mode annotation of {owner.key.title} or of its Cluster is ignored."
        remedy = "Set capi-tokenkeeper/mode to off, observe, keep or full."
        yield verdict(State.BLOCKED, Reason.MODE_INVALID, message, remedy)


def _of_clouds(case: Case) -> Iterator[Verdict]:
    template, title = case.memory.template, case.seen.key.title
    if (trouble := case.memory.home_trouble) and case.settled:
        yield Verdict(
            State.WAITING if publications.passing(trouble.reason) else State.BLOCKED, trouble
        )
    yield from _of_trouble(case, case.memory.store)
    if publications.delegated(case) and template.trouble:
        message = f"The provider's controller publishes for {title}. {template.trouble.message}"
        yield verdict(None, Reason.PUBLISH_DELEGATED, message)
    else:
        yield from _of_trouble(case, template)
    if case.seen.workload is None:
        return
    if template.checked_at and case.valid(case.boot_token) and _published_dead(case):
        launches = "launches" if template.known else "may launch"
        message = f"The cloud {launches} the machines of {title} with a token that is not valid."
        remedy = "Run the worker in full mode, with credentials for that cloud."
        yield verdict(State.BLOCKED, Reason.PUBLISHED_TOKEN_DEAD, message, remedy)
    if publications.sparing(case) and case.mode is Mode.KEEP:
        message = f"In keep mode nothing updates the scale set of {title}, so it cannot rotate."
        yield verdict(State.BLOCKED, Reason.PUBLISH_DISABLED, message, "Use full mode.")
    if publications.crowded(case) and jobs.behind(case):
        message = f"The scale set of {title} may use eight of its ten models, so its token stays."
        remedy = "Upgrade or remove its oldest instances."
        yield verdict(None, Reason.MODEL_LIMIT_NEAR, message, remedy)


def _published_dead(case: Case) -> bool:
    template = case.memory.template
    if not template.known:
        return not template.opaque
    return template.token is not None and not case.valid(template.token)


def _of_trouble(case: Case, place: memory.Publication) -> Iterator[Verdict]:
    if place.trouble and place.failing_since:
        brief = case.now - place.failing_since < case.settings.ttl
        waiting = brief and publications.passing(place.trouble.reason)
        yield Verdict(State.WAITING if waiting else State.BLOCKED, place.trouble)


def _of_homes(case: Case, needed: Mapping[str, needs.Need]) -> Iterator[Verdict]:
    title = case.seen.key.title
    if case.contested:
        message = f"{title} is unpaused in two management clusters, so no token is ended."
        yield verdict(State.BLOCKED, Reason.TWO_ACTIVE_HOMES, message, "Pause one of the copies.")
    if case.move_overdue:
        message = f"The move of {title} did not finish within move_deadline."
        remedy = "Finish the move, or unpause the Cluster where it is to stay."
        yield verdict(None, Reason.MOVE_DEADLINE_PASSED, message, remedy)
    held = "Its tokens are held." if _safe_until(case, needed) else "Its tokens are not held yet."
    if case.moving:
        yield verdict(State.MOVING, Reason.HELD_FOR_MOVE, f"{title} is moving. {held}")
    elif not case.active:
        yield verdict(State.PAUSED, Reason.HELD_FOR_PAUSE, f"{title} is paused. {held}")


def _baseline(case: Case) -> Verdict:
    title = case.seen.key.title
    if case.memory.store_address and case.memory.store.token is None:
        return verdict(State.WAITING, Reason.AWAITING_PUBLISH, f"The store of {title} is empty.")
    if case.boot_token is None:
        return verdict(State.WAITING, Reason.AWAITING_BOOTSTRAP, f"{title} has no token yet.")
    if case.is_pool:
        return verdict(State.READY, Reason.TOKEN_VALID, f"{title} has a valid token.")
    if case.memory.provisioned_at is None:
        message = f"{title} is waiting for its infrastructure."
        return verdict(State.WAITING, Reason.AWAITING_INFRASTRUCTURE, message)
    return verdict(State.WAITING, Reason.AWAITING_NODE, f"{title} is waiting for its Node.")
