"""Rules 5 to 10: what to write to each token Secret now, and when to look at it again."""

import datetime as dt
from collections.abc import Mapping

from tokenkeeper import observation, plans, stamps
from tokenkeeper.observation import Origin
from tokenkeeper.plans import Verb
from tokenkeeper.rules import publications
from tokenkeeper.rules.cases import Alarm, Case
from tokenkeeper.rules.needs import Need

_SECOND = dt.timedelta(seconds=1)


def writes(case: Case, needed: Mapping[str, Need]) -> tuple[plans.Write, ...]:
    if case.seen.workload is None:
        return ()
    return tuple(filter(None, (_write(case, id, need) for id, need in needed.items())))


def hand_back(case: Case, needed: Mapping[str, Need]) -> tuple[plans.Write, ...]:
    """Brings down what this home held, and ends nothing: upstream or another home may need it."""
    held = [
        secret
        for secret in map(case.secret, needed)
        if secret and secret.held and secret.origin is not Origin.USER
        if secret.stamp and secret.stamp.home == case.seen.home
        if secret.expires and secret.expires > case.now + case.settings.ttl
    ]
    expires = _whole_seconds(case.now + case.settings.ttl)
    return tuple(_stamped(case, s.id, Verb.SHORTEN, Need("handing back"), expires) for s in held)


def alarm(case: Case, id: str, need: Need) -> Alarm | None:
    secret = case.secret(id)
    if need.over(case.now):
        return None
    if secret is None:
        return Alarm(need.until, "finish") if need.lingering and need.until else None
    alarms = []
    if need.live(case.now) and (due := _renewal_due(case, secret, need)):
        alarms.append(Alarm(due, f"renew token {id}"))
    lapses_in_time = case.is_pool and secret.held and _lasts(secret, need)
    if need.until and not (lapses_in_time and id not in case.current):
        alarms.append(Alarm(need.until, f"end token {id}"))
    return min(alarms, default=None)


def only_we_renew(case: Case, id: str) -> bool:
    """Rule 6."""
    return not case.active or case.moving or id != case.memory.spec_token


def restorable(case: Case, id: str, need: Need) -> bool:
    """Rules 7 to 9, given its value."""
    token, secret = case.memory.tokens[id], case.secret(id)
    if token.revoked or token.deleted_early or token.origin == Origin.USER:
        return False
    if not need.live(case.now) or case.mismatched(id) or _disarmed_by_another(secret):
        return False
    if _may_have_joined(case):
        return False
    if token.seen:
        return True
    frozen = not case.is_pool or not case.active
    return case.settings.restore_unseen and frozen and not case.memory.has_yielded


def _may_have_joined(case: Case) -> bool:
    """Rule 1: a missing nodeRef alone never revives a token."""
    unreadable = case.seen.workload is None or case.seen.workload.nodes is None
    return not case.is_pool and unreadable


def _disarmed_by_another(secret: observation.TokenSecret | None) -> bool:
    return secret is not None and not secret.armed and not (secret.stamp and secret.stamp.disarmed)


def _write(case: Case, id: str, need: Need) -> plans.Write | None:
    token, secret = case.memory.tokens[id], case.secret(id)
    if token.revoked:
        return plans.Write(verb=Verb.DELETE, token=id, why="it is revoked") if secret else None
    if token.deleted_early and need.live(case.now):
        why = "someone deleted it well before its expiry"
        return plans.Write(verb=Verb.RECORD_REVOCATION, token=id, why=why)
    if need.over(case.now):
        return _end(case, secret, need) if secret else None
    if need.lingering:
        return None
    if secret and case.valid(id):
        return _renew(case, secret, need)
    if id in case.seen.values and restorable(case, id, need):
        return _stamped(case, id, Verb.RESTORE, need, _expiry(case, id, need))
    return None


def _renew(case: Case, secret: observation.TokenSecret, need: Need) -> plans.Write | None:
    if secret.expires is None:
        return None
    expires = _expiry(case, secret.id, need)
    alone = only_we_renew(case, secret.id)
    may_shorten = secret.held and secret.origin is not Origin.USER and not case.contested
    if may_shorten and (not alone or (need.until and secret.expires > expires + _SECOND)):
        return _stamped(case, secret.id, Verb.SHORTEN, need, expires)
    due = _renewal_due(case, secret, need)
    if due is None or case.now < due or expires <= secret.expires:
        return None
    return _stamped(case, secret.id, Verb.HOLD if alone else Verb.RENEW, need, expires)


def _renewal_due(case: Case, secret: observation.TokenSecret, need: Need) -> dt.datetime | None:
    if secret.expires is None or _lasts(secret, need):
        return None
    settings = case.settings
    if only_we_renew(case, secret.id):
        long_enough = secret.held or secret.expires >= case.now + settings.hold
        return secret.expires - settings.hold / 2 if long_enough else case.now
    # Rule 13 keeps it well clear of the half below which upstream rotates.
    return secret.expires - settings.ttl * (0.75 if publications.held_still(case) else 0.25)


def _lasts(secret: observation.TokenSecret, need: Need) -> bool:
    return need.until is not None and secret.expires is not None and secret.expires >= need.until


def _expiry(case: Case, id: str, need: Need) -> dt.datetime:
    ttl = case.settings.ttl
    if only_we_renew(case, id):
        hold = case.now + case.settings.hold
        return _whole_seconds(min(hold, need.until or hold))
    if _upstream_rotates(case) and not publications.held_still(case):
        # Rule 5: at half or more, upstream would never rotate it, nor deliver config edits.
        return _whole_seconds(case.now + ttl / 2 - max(ttl / 60, _SECOND))
    return _whole_seconds(case.now + ttl)


def _upstream_rotates(case: Case) -> bool:
    return case.is_pool and case.owner is not None and case.owner.node_refs == case.owner.replicas


def _end(case: Case, secret: observation.TokenSecret, need: Need) -> plans.Write | None:
    """Rule 10."""
    id = secret.id
    if secret.origin is Origin.USER or case.contested or case.mismatched(id):
        return None
    if id in case.seen.wanted_elsewhere or secret.expired(case.now):
        return None
    if _upstream_would_miss(case, id) or (case.moving and not case.is_pool):
        return _stamped(case, id, Verb.DISARM, need, None) if secret.armed else None
    if secret.origin is Origin.GENERATED and not case.moving:
        return plans.Write(verb=Verb.DELETE, token=id, why=need.why)
    lapse = _whole_seconds(case.now + case.settings.ttl)
    if secret.held and secret.expires and secret.expires > lapse:
        return _stamped(case, id, Verb.SHORTEN, need, lapse)
    return None


def _upstream_would_miss(case: Case, id: str) -> bool:
    """It looks for a Machine's token until the nodeRef is set, and loops on errors without it."""
    if case.is_pool or case.deleted or id != case.memory.spec_token:
        return False
    return case.owner is None or case.owner.node_refs == 0


def _stamped(
    case: Case, id: str, verb: Verb, need: Need, expires: dt.datetime | None
) -> plans.Write:
    """Rule 18. What an earlier stamp said of the value's past carries over."""
    token, secret = case.memory.tokens[id], case.secret(id)
    earlier = secret.stamp if secret else None
    holding = only_we_renew(case, id) and need.live(case.now) and not case.leaving
    stamp = stamps.Stamp(
        owner=str(case.seen.key),
        home=case.seen.home,
        at=case.now,
        action=verb,
        active=case.active and not case.moving,
        held=expires if holding else None,
        until=need.until,
        superseded=token.superseded_at,
        born=token.born,
        disarmed=verb is Verb.DISARM,
        requested=earlier.requested if earlier else None,
        replaces=earlier.replaces if earlier else None,
    )
    origin = Origin.GENERATED if token.origin == Origin.GENERATED else Origin.UNKNOWN
    return plans.Write(
        verb=verb, token=id, why=need.why, expires=expires, stamp=stamp, origin=origin
    )


def _whole_seconds(time: dt.datetime) -> dt.datetime:
    """Rounds up, because an expiry has no fraction and must not fall short."""
    return time.replace(microsecond=0) + _SECOND if time.microsecond else time
