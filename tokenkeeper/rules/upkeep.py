"""What to write to each token Secret now, and when to look at it again."""

import datetime as dt
from collections.abc import Mapping

from tokenkeeper import observation, plans, stamps
from tokenkeeper.observation import Origin
from tokenkeeper.plans import Verb
from tokenkeeper.rules import publications
from tokenkeeper.rules.contexts import Context, Requeue
from tokenkeeper.rules.needs import Need

_SECOND = dt.timedelta(seconds=1)


def writes(context: Context, needed: Mapping[str, Need]) -> tuple[plans.Write, ...]:
    if context.seen.workload is None:
        return ()
    return tuple(filter(None, (_write(context, id, need) for id, need in needed.items())))


def hand_back(context: Context, needed: Mapping[str, Need]) -> tuple[plans.Write, ...]:
    """Brings down what this management cluster held, and ends nothing: CABPK or another management
    cluster may need it.
    """
    held = [
        secret
        for secret in map(context.secret, needed)
        if secret and secret.held and secret.origin is not Origin.USER
        if secret.stamp and secret.stamp.management_id == context.seen.management_id
        if secret.expires and secret.expires > context.now + context.settings.ttl
    ]
    expires = _whole_seconds(context.now + context.settings.ttl)
    return tuple(_stamped(context, s.id, Verb.SHORTEN, Need("handing back"), expires) for s in held)


def requeue(context: Context, id: str, need: Need) -> Requeue | None:
    secret = context.secret(id)
    if need.over(context.now):
        return None
    if secret is None:
        return Requeue(need.until, "finish") if need.lingering and need.until else None
    requeues = []
    if need.live(context.now) and (due := _renewal_due(context, secret, need)):
        requeues.append(Requeue(due, f"renew token {id}"))
    lapses_in_time = context.is_pool and secret.held and _lasts(secret, need)
    if need.until and not (lapses_in_time and id not in context.current):
        requeues.append(Requeue(need.until, f"end token {id}"))
    return min(requeues, default=None)


def only_we_renew(context: Context, id: str) -> bool:
    return not context.active or context.moving or id != context.state.spec_token


def restorable(context: Context, id: str, need: Need) -> bool:
    """Given its value."""
    token, secret = context.state.tokens[id], context.secret(id)
    if token.revoked or token.deleted_early or token.origin == Origin.USER:
        return False
    if not need.live(context.now) or context.mismatched(id) or _disarmed_by_another(secret):
        return False
    if _may_have_joined(context):
        return False
    if token.seen:
        return True
    frozen = not context.is_pool or not context.active
    return context.settings.restore_unseen and frozen and not context.state.was_handed_over


def _may_have_joined(context: Context) -> bool:
    """A missing nodeRef alone never revives a token."""
    unreadable = context.seen.workload is None or context.seen.workload.nodes is None
    return not context.is_pool and unreadable


def _disarmed_by_another(secret: observation.TokenSecret | None) -> bool:
    return secret is not None and not secret.armed and not (secret.stamp and secret.stamp.disarmed)


def _write(context: Context, id: str, need: Need) -> plans.Write | None:
    token, secret = context.state.tokens[id], context.secret(id)
    if token.revoked:
        return plans.Write(verb=Verb.DELETE, token=id, why="it is revoked") if secret else None
    if token.deleted_early and need.live(context.now):
        why = "someone deleted it well before its expiry"
        return plans.Write(verb=Verb.RECORD_REVOCATION, token=id, why=why)
    if need.over(context.now):
        return _end(context, secret, need) if secret else None
    if need.lingering:
        return None
    if secret and context.valid(id):
        return _renew(context, secret, need)
    if id in context.seen.values and restorable(context, id, need):
        return _stamped(context, id, Verb.RESTORE, need, _expiry(context, id, need))
    return None


def _renew(context: Context, secret: observation.TokenSecret, need: Need) -> plans.Write | None:
    if secret.expires is None:
        return None
    expires = _expiry(context, secret.id, need)
    alone = only_we_renew(context, secret.id)
    may_shorten = secret.held and secret.origin is not Origin.USER and not context.contested
    if may_shorten and (not alone or (need.until and secret.expires > expires + _SECOND)):
        return _stamped(context, secret.id, Verb.SHORTEN, need, expires)
    due = _renewal_due(context, secret, need)
    if due is None or context.now < due or expires <= secret.expires:
        return None
    return _stamped(context, secret.id, Verb.HOLD if alone else Verb.RENEW, need, expires)


def _renewal_due(
    context: Context, secret: observation.TokenSecret, need: Need
) -> dt.datetime | None:
    if secret.expires is None or _lasts(secret, need):
        return None
    settings = context.settings
    if only_we_renew(context, secret.id):
        long_enough = secret.held or secret.expires >= context.now + settings.hold
        return secret.expires - settings.hold / 2 if long_enough else context.now
    # Rule 13 keeps it well clear of the half below which CABPK rotates.
    return secret.expires - settings.ttl * (
        0.75 if publications.rotation_suspended(context) else 0.25
    )


def _lasts(secret: observation.TokenSecret, need: Need) -> bool:
    return need.until is not None and secret.expires is not None and secret.expires >= need.until


def _expiry(context: Context, id: str, need: Need) -> dt.datetime:
    ttl = context.settings.ttl
    if only_we_renew(context, id):
        hold = context.now + context.settings.hold
        return _whole_seconds(min(hold, need.until or hold))
    if _upstream_rotates(context) and not publications.rotation_suspended(context):
        # At half or more, CABPK would never rotate it, nor deliver config edits.
        return _whole_seconds(context.now + ttl / 2 - max(ttl / 60, _SECOND))
    return _whole_seconds(context.now + ttl)


def _upstream_rotates(context: Context) -> bool:
    return (
        context.is_pool
        and context.owner is not None
        and context.owner.node_refs == context.owner.replicas
    )


def _end(context: Context, secret: observation.TokenSecret, need: Need) -> plans.Write | None:
    id = secret.id
    if secret.origin is Origin.USER or context.contested or context.mismatched(id):
        return None
    if id in context.seen.wanted_elsewhere or secret.expired(context.now):
        return None
    if _upstream_would_miss(context, id) or (context.moving and not context.is_pool):
        return _stamped(context, id, Verb.DISARM, need, None) if secret.armed else None
    if secret.origin is Origin.GENERATED and not context.moving:
        return plans.Write(verb=Verb.DELETE, token=id, why=need.why)
    lapse = _whole_seconds(context.now + context.settings.ttl)
    if secret.held and secret.expires and secret.expires > lapse:
        return _stamped(context, id, Verb.SHORTEN, need, lapse)
    return None


def _upstream_would_miss(context: Context, id: str) -> bool:
    """It looks for a Machine's token until the nodeRef is set, and loops on errors without it."""
    if context.is_pool or context.deleted or id != context.state.spec_token:
        return False
    return context.owner is None or context.owner.node_refs == 0


def _stamped(
    context: Context, id: str, verb: Verb, need: Need, expires: dt.datetime | None
) -> plans.Write:
    """What an earlier stamp said of the value's past carries over."""
    token, secret = context.state.tokens[id], context.secret(id)
    earlier = secret.stamp if secret else None
    holding = only_we_renew(context, id) and need.live(context.now) and not context.leaving
    stamp = stamps.Stamp(
        owner=str(context.seen.key),
        management_id=context.seen.management_id,
        at=context.now,
        action=verb,
        active=context.active and not context.moving,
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
