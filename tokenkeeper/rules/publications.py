"""Rules 4 and 13: which tokens are, or may be, in a pool's template and in its store."""

import datetime as dt

from tokenkeeper import memory, observation, plans, stores
from tokenkeeper.plans import Task
from tokenkeeper.reasons import Reason, Trouble
from tokenkeeper.rules import cases
from tokenkeeper.rules.cases import Case
from tokenkeeper.settings import Mode

# Each write to one of these uses up one of ten models, and its controller cannot be nudged.
_SPARING_KINDS = frozenset({"AzureMachinePool"})
_CROWDED_MODELS = 8
_REMEMBERED = 8
_LONGEST_WAIT = 6  # times provider_resync

_NO_ACCESS = frozenset({Reason.PROVIDER_UNSUPPORTED, Reason.CLOUD_CREDENTIALS_MISSING})
_PASSING = frozenset(
    {
        Reason.CLOUD_THROTTLED,
        Reason.CLOUD_UNAVAILABLE,
        Reason.CLOUD_BUSY,
        Reason.CLOUD_RESOURCE_MISSING,
        Reason.ROLLOUT_PENDING,
        Reason.HOME_UNREACHABLE,
        Reason.WORKLOAD_UNREACHABLE,
        Reason.INTERNAL_ERROR,
    }
)


def learn(case: Case) -> Case:
    if not case.is_pool or case.memory.yielding:
        return case
    case = _note_instances(_follow_store(case))
    if outcome := case.hints.outcome:
        case = _absorb(case, outcome)
    elif _home_write_dropped(case):
        case = case.remember(home_trouble=None, home_retry_at=None)
    template, remembered = case.memory.template, case.memory
    # The provider's own controller can publish the data Secret at any moment.
    candidates = {*template.candidates, remembered.data_token or remembered.spec_token}
    kept = sorted(id for id in candidates if id and not _presumed_replaced(case, id))
    return case.remember(template=template.but(candidates=tuple(kept)))


def sparing(case: Case) -> bool:
    infrastructure = case.owner.infrastructure if case.owner else None
    return infrastructure is not None and infrastructure.kind in _SPARING_KINDS


def no_access(publication: memory.Publication) -> bool:
    return publication.trouble is not None and publication.trouble.reason in _NO_ACCESS


def passing(reason: str) -> bool:
    """Trouble that tends to end without anyone's help."""
    return reason in _PASSING


def delegated(case: Case) -> bool:
    """Rule 13: we cannot see the template, and rely on the provider's controller."""
    return no_access(case.memory.template) and not sparing(case)


def presumed_replaced_at(case: Case, id: str) -> dt.datetime | None:
    """When the provider's controller will have replaced a token, if that is all we can go by."""
    until = case.memory.tokens[id].current_until if id in case.memory.tokens else None
    if until is None or not (delegated(case) and case.settled):
        return None
    if case.mode is Mode.FULL and _unannounced(case, until) and not case.memory.home_trouble:
        return None  # The nudge has yet to land, or the provider's own object is paused.
    return max(until, case.memory.since or until) + case.settings.provider_resync


def needs_nudge(case: Case, data: observation.Data) -> bool:
    template, tokens = case.memory.template, case.memory.tokens
    ended = filter(None, (tokens[id].current_until for id in template.candidates))
    untold = any(until <= case.now and _unannounced(case, until) for until in ended)
    return untold or template.nudged != data.digest


def crowded(case: Case) -> bool:
    return sum(map(bool, case.memory.template.cohorts)) >= _CROWDED_MODELS


def held_still(case: Case) -> bool:
    """Rule 13: a new token could not be published, so upstream must not make one."""
    template = case.memory.template
    if not case.is_pool or delegated(case):
        return False
    if sparing(case) and (case.mode is not Mode.FULL or (template.opaque and crowded(case))):
        return True
    if template.trouble is None or template.failing_since is None:
        return False
    lasting = case.now - template.failing_since >= case.settings.ttl
    return lasting or not passing(template.trouble.reason)


def _home_write_dropped(case: Case) -> bool:
    """A write that failed has not been tried again, so it is no longer wanted."""
    retry_at = case.memory.home_retry_at
    idle = retry_at is not None and case.now > retry_at + case.settings.ttl / 3
    return idle and not case.hints.job_running


def _presumed_replaced(case: Case, id: str) -> bool:
    at = presumed_replaced_at(case, id)
    return at is not None and at <= case.now


def _follow_store(case: Case) -> Case:
    """Rule 14. Machines read the store that their user data names, whatever the annotation says."""
    if case.owner is None or case.config is None or case.data is None:
        return case
    was = case.memory
    in_use = (case.data.digest, was.template.digest)
    stranded = {id: at for id, at in was.stranded.items() if at in in_use and id != was.store.token}
    address = _store_address(case.owner) if case.config.file_discovery else None
    if address == was.store_address:
        return case.remember(stranded=stranded)
    if was.store_address is None:
        # Its candidates, if it has any, come from stamps and belong to the store that we now learn.
        store = memory.Publication(candidates=was.store.candidates)
        return case.remember(store_address=address, store=store, stranded=stranded)
    stranded |= dict.fromkeys(was.store.candidates, was.template.digest or case.data.digest)
    return case.remember(store_address=address, store=memory.Publication(), stranded=stranded)


def _store_address(owner: observation.Owner) -> str | None:
    """A malformed annotation could hold anything, so it is not remembered."""
    try:
        return str(stores.parse(owner.store)) if owner.store else None
    except Trouble:
        return None


def _note_instances(case: Case) -> Case:
    """An instance pins the model that it was born under, for as long as it lives."""
    if case.owner is None or not sparing(case):
        return case
    living = {cases.short_hash(id) for id in case.owner.provider_ids}
    *older, newest = [living & set(cohort) for cohort in case.memory.template.cohorts or [()]]
    newest |= living.difference(*older)
    cohorts = tuple(tuple(sorted(cohort)) for cohort in (*filter(None, older), newest))
    return case.remember(template=case.memory.template.but(cohorts=cohorts))


def _absorb(case: Case, outcome: plans.Outcome) -> Case:
    job = outcome.job
    if job.task not in tuple(Task):
        return case  # A later release asked for it, and was rolled back.
    if job.task == Task.ROTATE and outcome.trouble is None:
        case = case.remember(rotating=None)
    if plans.writes_to_home(job.task, job.store):
        return _absorb_home_write(case, outcome)
    if job.store is not None and job.store != case.memory.store_address:
        return case
    place = "store" if job.store else "template"
    publication: memory.Publication = getattr(case.memory, place)
    if outcome.trouble:
        return case.remember(**{place: _failed(case, publication, outcome)})
    if job.task == Task.ERASE:
        return case.remember(store_address=None)
    if outcome.sighting is None:
        return case.remember(**{place: publication.but(retry_at=_soon(case))})
    publication = _confirmed(case, publication, outcome, outcome.sighting)
    return case.remember(**{place: publication})


def _absorb_home_write(case: Case, outcome: plans.Outcome) -> Case:
    if outcome.job.task == Task.NUDGE and outcome.sighting:
        case = _nudged(case, outcome.sighting)
    retry_at = None if outcome.wrote else _soon(case)
    return case.remember(home_trouble=outcome.trouble, home_retry_at=retry_at)


def _unannounced(case: Case, current_until: dt.datetime) -> bool:
    nudged_at = case.memory.template.nudged_at
    return nudged_at is None or nudged_at < current_until


def _nudged(case: Case, sighting: plans.Sighting) -> Case:
    """The provider's time starts now, for the tokens that it had not been told to replace."""
    tokens = {
        id: token.but(current_until=case.now)
        if token.current_until and _unannounced(case, token.current_until)
        else token
        for id, token in case.memory.tokens.items()
    }
    template = case.memory.template.but(nudged=sighting.digest, nudged_at=case.now)
    return case.remember(template=template, tokens=tokens)


def _soon(case: Case) -> dt.datetime:
    return case.now + case.settings.retry_delay


def _failed(case: Case, was: memory.Publication, outcome: plans.Outcome) -> memory.Publication:
    """Waits as long again as the trouble has lasted, and at least as long as the cloud asks."""
    since = was.failing_since or case.now
    resync = case.settings.provider_resync
    shortest, longest = case.settings.retry_delay, resync
    if outcome.trouble and outcome.trouble.reason == Reason.PROVIDER_UNSUPPORTED:
        # That seldom changes, and a pool that its own controller serves loses nothing by waiting.
        shortest, longest = resync, resync if sparing(case) else _LONGEST_WAIT * resync
    asked = min(outcome.retry_after or dt.timedelta(0), _LONGEST_WAIT * resync)
    delay = max(min(max(case.now - since, shortest), longest), asked)
    if outcome.trouble and outcome.trouble.reason in _NO_ACCESS and not outcome.job.store:
        was = was.but(known=False, token=None, digest=None, checked_at=None)
    return was.but(
        trouble=outcome.trouble,
        trouble_writing=outcome.job.task != Task.INSPECT,
        failing_since=since,
        retry_at=case.now + delay,
    )


def _confirmed(
    case: Case, was: memory.Publication, outcome: plans.Outcome, sighting: plans.Sighting
) -> memory.Publication:
    """Rule 4: only a look that began after a token stopped being current can rule it out."""
    job = outcome.job
    now = was.but(checked_at=job.issued_at, retry_at=None)
    if job.task != Task.INSPECT or not _still_cannot_write(case, was, sighting):
        now = now.but(trouble=None, failing_since=None, trouble_writing=False)
    if outcome.wrote:
        now = now.but(writes=(*was.writes, case.now)[-_REMEMBERED:])
    if job.task == Task.INSPECT:
        now = now.but(opaque=sighting.digest is None)
    if sighting.digest is None:
        return now

    if sighting.digest != was.digest:
        now = _changed(case, now, sighting, trusted=outcome.wrote)
    elif sighting.identified and (outcome.wrote or not _returned(case, was, sighting)):
        now = now.but(known=True, token=sighting.token, fingerprint=sighting.fingerprint)
    if not now.known:
        return now
    since = {id: token.current_until for id, token in case.memory.tokens.items()}
    recent = {id for id in was.candidates if (since.get(id) or job.issued_at) > job.issued_at}
    return now.but(candidates=tuple(sorted(recent | set(filter(None, [now.token])))))


def _still_cannot_write(case: Case, was: memory.Publication, sighting: plans.Sighting) -> bool:
    """Being able to read does not show that a refused write would now succeed."""
    caught_up = case.data is not None and sighting.digest == case.data.digest
    return was.trouble_writing and not caught_up and not no_access(was)


def _returned(case: Case, was: memory.Publication, sighting: plans.Sighting) -> bool:
    """Rule 12: a hash tag that comes back was written without its data."""
    return sparing(case) and sighting.digest in was.earlier


def _changed(
    case: Case, was: memory.Publication, sighting: plans.Sighting, *, trusted: bool
) -> memory.Publication:
    known = sighting.identified and (trusted or not _returned(case, was, sighting))
    first = was.digest is None and not trusted
    earlier = tuple(filter(None, (*was.earlier, was.digest))) if sparing(case) else ()
    return was.but(
        known=known,
        token=sighting.token if known else None,
        fingerprint=sighting.fingerprint if known else None,
        digest=sighting.digest,
        changed_at=None if first else case.now,
        earlier=earlier[-_REMEMBERED:],
        cohorts=was.cohorts if first or not was.cohorts else (*was.cohorts, ()),
    )
