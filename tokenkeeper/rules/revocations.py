"""Whether a token is revoked. That takes a request, or a delete that a watch has seen.

A Secret that is merely missing is no proof: a restore of etcd loses Secrets too. It can also lose
the revocation list, which is then written again from the owner's state.
"""

import datetime as dt

from tokenkeeper import observation, owner_state
from tokenkeeper.observation import Origin
from tokenkeeper.rules.contexts import Context

_REMEMBERED = 16


def track_revocations(context: Context) -> Context:
    workload = context.seen.workload
    if workload is None:
        return context
    tokens, known = {}, dict(context.state.revocations)
    for id, token in context.state.tokens.items():
        listed = id in workload.revoked
        lost = not listed and id in known and not _taken_off(context, workload, id, known[id])
        if listed and id in workload.revoked_at:
            known[id] = workload.revoked_at[id]
        elif not lost:
            known.pop(id, None)
        unlisted = lost or (not listed and _deleted_by_hand(context, workload, id, token))
        tokens[id] = token.but(revoked=listed, deleted_early=unlisted)
    latest = sorted(known.items(), key=lambda item: item[1])[-_REMEMBERED:]
    return context.remember(tokens=tokens, revocations=dict(latest))


def _taken_off(
    context: Context, workload: observation.Workload, id: str, added: dt.datetime
) -> bool:
    """A person has removed it from the list, or has asked for it with `tokenkeeper restore`."""
    secret = context.secret(id)
    requested = secret.stamp.requested if secret and secret.stamp else None
    return any(time and time >= added for time in (workload.revoked_at.get(id), requested))


def _deleted_by_hand(
    context: Context, workload: observation.Workload, id: str, token: owner_state.TrackedToken
) -> bool:
    """It went while it worked, and too soon for the token cleaner to have taken it."""
    secret, deletion = context.secret(id), workload.deletions.get(id)
    if secret and secret.terminating_since:
        deletion = observation.Deletion(secret=secret, at=secret.terminating_since)
    elif secret:
        return False
    if token.revoked:
        return False  # It has just been taken off the list.
    if token.spent_at or token.origin == Origin.USER:
        return False
    if deletion is None or not deletion.watched or deletion.secret.expires is None:
        return token.deleted_early
    if (added := workload.revoked_at.get(id)) and added >= deletion.secret.created:
        return False  # It went with a revocation that a person has undone since.
    if deletion.secret.stamp and deletion.secret.stamp.disarmed:
        return False  # We disarm a token before we delete it, if its need could come back.
    replaced = deletion.replaced or token.replaced
    early = deletion.at < deletion.secret.expires - context.settings.intervals.cleaner_margin
    return token.deleted_early or (early and (replaced is None or deletion.at < replaced))
