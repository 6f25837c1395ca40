"""Rules 11 to 15: when to rotate a pool's token, and when to look at or write to its cloud."""

import dataclasses
import datetime as dt
from collections.abc import Iterator, Mapping

from tokenkeeper import memory, plans
from tokenkeeper.observation import Origin
from tokenkeeper.plans import Task
from tokenkeeper.rules import publications, upkeep
from tokenkeeper.rules.cases import Alarm, Case
from tokenkeeper.rules.needs import Need
from tokenkeeper.settings import Mode

_BURST = 5  # cloud writes for one pool in a third of `ttl`


@dataclasses.dataclass(frozen=True, slots=True)
class _Wish:
    task: Task
    why: str
    at: dt.datetime
    store: str | None = None
    token: str | None = None
    replaces: str | None = None


def choose(case: Case, needed: Mapping[str, Need]) -> tuple[list[plans.Job], list[Alarm]]:
    """The jobs that are due, most urgent first. If there are none, alarms for those to come."""
    if not case.is_pool or case.memory.yielding or case.hints.job_running:
        return [], []
    wishes = [(_not_before(case, wish), wish) for wish in _wishes(case, needed)]
    if due := [_job(case, wish) for at, wish in wishes if at <= case.now]:
        return due, []
    return [], [Alarm(at, f"{wish.task.lower()}: {wish.why}") for at, wish in wishes]


def _job(case: Case, wish: _Wish) -> plans.Job:
    return plans.Job(
        task=wish.task,
        issued_at=case.now,
        why=wish.why,
        cluster=case.memory.cluster or "",
        store=wish.store,
        token=wish.token,
        replaces=wish.replaces,
        despite_pause=not case.active,
    )


def note(case: Case, job: plans.Job | None) -> Case:
    """A rotation keeps its token's ID until it is through, however often it is tried."""
    if job is not None and job.task == Task.ROTATE:
        return case.remember(rotating=job.token)
    rotating = case.memory.rotating
    through = rotating in (case.memory.spec_token, case.memory.store.token)
    abandoned = rotating in case.memory.tokens and rotating not in case.current | case.published
    return case.remember(rotating=None) if through or abandoned else case


def hand_back_pending(case: Case) -> bool:
    """Going to `off` first publishes, so that the cloud has the token that upstream renews."""
    trouble, since = case.memory.template.trouble, case.memory.template.failing_since
    if trouble is not None and not publications.passing(trouble.reason):
        return False
    if since is not None and case.now >= since + case.settings.hold:
        return False
    return case.is_pool and case.settled and case.mode is Mode.FULL and _can_catch_up(case)


def erase_pending(case: Case) -> bool:
    """Rule 14: what we stored goes with the pool. After `hold`, we give up."""
    gone_at = case.memory.gone_at
    if not case.deleted or gone_at is None or case.memory.store_address is None:
        return False
    return case.mode is Mode.FULL and case.now < gone_at + case.settings.hold


def behind(case: Case) -> bool:
    template = case.memory.template
    return case.data is not None and not (template.known and template.digest == case.data.digest)


def _can_catch_up(case: Case) -> bool:
    """Publishing data whose token does not work would only make things worse."""
    return behind(case) and case.valid(case.boot_token)


def _wishes(case: Case, needed: Mapping[str, Need]) -> Iterator[_Wish]:
    if erase_pending(case):
        yield _Wish(Task.ERASE, "the pool is deleted", case.now, case.memory.store_address)
    if case.owner is None or case.seen.workload is None:
        return
    if case.leaving:
        if hand_back_pending(case):
            yield _Wish(Task.PUBLISH, "handing back", case.now)
        return
    yield from _urgent_inspections(case, needed)
    if case.mode is Mode.FULL and not case.contested:
        yield from _store_rotation(case, needed)
        yield from _rotation(case, needed)
        yield from _publication(case, needed)
        yield from _annotations(case)
    yield from _routine_inspections(case)


def _not_before(case: Case, wish: _Wish) -> dt.datetime:
    """Backs off after trouble, and limits the rate of cloud writes."""
    if plans.writes_to_home(wish.task, wish.store):
        return max(wish.at, case.memory.home_retry_at or wish.at)
    place = case.memory.store if wish.store else case.memory.template
    at = max(wish.at, place.retry_at or wish.at)
    if wish.task != Task.INSPECT and len(place.writes) >= _BURST:
        return max(at, place.writes[-_BURST] + case.settings.ttl / 3)
    return at


def _places(case: Case) -> Iterator[tuple[str | None, memory.Publication]]:
    if case.memory.store_address:
        yield case.memory.store_address, case.memory.store
    yield None, case.memory.template


def _urgent_inspections(case: Case, needed: Mapping[str, Need]) -> Iterator[_Wish]:
    for store, place in _places(case):
        if place.checked_at is None:
            yield _Wish(Task.INSPECT, "first look", case.now, store)
        elif place.token and place.token not in case.seen.values:
            # The cloud may have the only copy of the value that a restore needs.
            died = case.memory.tokens[place.token].dead_since
            unread = died is not None and died > place.checked_at
            if unread and upkeep.restorable(case, place.token, needed[place.token]):
                yield _Wish(Task.INSPECT, f"token {place.token} is dead", case.now, store)


def _routine_inspections(case: Case) -> Iterator[_Wish]:
    for store, place in _places(case):
        if place.checked_at is None:
            continue
        yield _Wish(
            Task.INSPECT, "routine", place.checked_at + case.settings.provider_resync, store
        )
        for id in set(place.candidates) - {place.token}:
            until = case.memory.tokens[id].current_until
            if until is not None and until > place.checked_at and not place.opaque:
                yield _Wish(Task.INSPECT, f"token {id} may be there", until, store)


def _lost(case: Case, id: str, needed: Mapping[str, Need]) -> bool:
    """Dead, and not about to be restored."""
    restoring = id in case.seen.values and upkeep.restorable(case, id, needed[id])
    return not case.valid(id) and not restoring


def _old_at(case: Case, id: str) -> dt.datetime:
    return case.memory.tokens[id].born + case.settings.before_max_age(case.settings.rotate_after)


def _new_token(case: Case) -> str | None:
    rotating = case.memory.rotating
    usable = rotating and rotating not in case.current and not _unusable(case, rotating)
    return rotating if usable else case.hints.spare_token


def _unusable(case: Case, id: str) -> bool:
    return case.seen.workload is not None and id in case.seen.workload.revoked


def _store_rotation(case: Case, needed: Mapping[str, Need]) -> Iterator[_Wish]:
    """Rule 14. It writes nothing to the home, so a dead token is replaced even in a pause."""
    address, store = case.memory.store_address, case.memory.store
    if address is None or store.checked_at is None:
        return
    old, new = store.token, _new_token(case)
    if old is None or _lost(case, old, needed):
        yield _Wish(Task.ROTATE, "the store has no valid token", case.now, address, new, old)
    elif case.settled:
        why = f"token {old} is older than rotate_after"
        yield _Wish(Task.ROTATE, why, _old_at(case, old), address, new, old)


def _rotation(case: Case, needed: Mapping[str, Need]) -> Iterator[_Wish]:
    """Rule 11."""
    in_spec, in_data = case.memory.spec_token, case.memory.data_token
    if not case.settled or in_spec is None or in_data is None or not _own_data(case):
        return
    if any(case.memory.tokens[id].origin == Origin.USER for id in (in_spec, in_data)):
        return
    if _lost(case, in_data, needed):
        yield _Wish(
            Task.ROTATE, f"token {in_data} is dead", case.now, None, _new_token(case), in_data
        )
    elif in_data != in_spec:
        secret = case.secret(in_data)
        if secret and secret.stamp and secret.stamp.replaces == in_spec:
            yield _Wish(Task.ROTATE, "it stopped half-way", case.now, None, in_data, in_spec)
    elif not publications.held_still(case):
        why = f"token {in_data} is older than rotate_after"
        yield _Wish(Task.ROTATE, why, _old_at(case, in_data), None, _new_token(case), in_data)


def _own_data(case: Case) -> bool:
    """After a change of configRef, the pool names the old config's data Secret for a while."""
    config, data = case.config, case.data
    return config is not None and data is not None and data.name == config.data_secret


def _publication(case: Case, needed: Mapping[str, Need]) -> Iterator[_Wish]:
    """Rules 12 and 15."""
    template = case.memory.template
    if template.checked_at is None or not _can_catch_up(case):
        return
    if not case.active and template.checked_at < (case.memory.since or case.now):
        # The provider may have published just before the pause.
        yield _Wish(Task.INSPECT, "the pool was paused", case.now)
    elif not template.known:
        yield _Wish(Task.PUBLISH, "its token is unknown", case.now)
    elif template.token and _lost(case, template.token, needed):
        yield _Wish(Task.PUBLISH, f"token {template.token} is dead", case.now)
    elif case.active and not publications.sparing(case):
        yield _Wish(Task.PUBLISH, "the data Secret has changed", case.now)
    elif case.active:
        yield from _sparing_publication(case, template)


def _sparing_publication(case: Case, template: memory.Publication) -> Iterator[_Wish]:
    secret = case.secret(case.memory.data_token)
    if template.token is None or (case.data and case.data.fingerprint != template.fingerprint):
        yield _Wish(Task.PUBLISH, "provisioning has changed", case.now)
    elif secret and secret.stamp and secret.stamp.requested:
        yield _Wish(Task.PUBLISH, "a rotation was requested", case.now)
    elif template.trouble_writing:
        yield _Wish(Task.PUBLISH, "the last publish failed", case.now)
    elif publications.crowded(case):
        return
    elif template.opaque:
        yield _Wish(Task.PUBLISH, "the data Secret has changed", case.now)
    else:
        born = case.memory.tokens[template.token].born
        wait = case.settings.before_max_age(case.settings.azure_republish_after)
        yield _Wish(Task.PUBLISH, "azure_republish_after", (template.changed_at or born) + wait)


def _annotations(case: Case) -> Iterator[_Wish]:
    owner, data = case.owner, case.data
    if not case.settled or owner is None or data is None:
        return
    if publications.delegated(case) and publications.needs_nudge(case, data):
        yield _Wish(Task.NUDGE, "the provider must publish the data Secret", case.now)
    if owner.fingerprint != data.fingerprint:
        why = "provisioning has changed" if owner.fingerprint else "the pool has none yet"
        yield _Wish(Task.FINGERPRINT, why, case.now)
