"""Carries out one write to a token Secret, only if the Secret is still as it was observed."""

from activities import audit_log
from activities.kube import api as apis
from activities.kube import secrets
from activities.kube.workload import Workload
from tokenkeeper import durations, observation, plans, tokens
from tokenkeeper.plans import Verb

_REPLACED = "its Secret is dead, and is replaced"


async def apply(
    workload: Workload,
    write: plans.Write,
    *,
    owner: str,
    secret: observation.TokenSecret | None,
    value: tokens.Token | None = None,
) -> bool:
    """False if someone else got there first. The informer then shows what they left."""
    with workload.quietly(write.token):
        try:
            await _send(workload, write, owner, secret, value)
        except apis.ApiError as error:
            if not error.stale:
                raise
            await workload.tokens.fetch(secrets.key(write.token))
            return False
    _record(workload, write, owner)
    return True


def _record(workload: Workload, write: plans.Write, owner: str) -> None:
    details = {"expires": durations.moment(write.expires)} if write.expires else {}
    details |= {"policy": write.policy} if write.policy else {}
    target = workload.api.name
    audit_log.record(
        write.verb, owner=owner, target=target, why=write.why, token=write.token, **details
    )


async def _send(
    workload: Workload,
    write: plans.Write,
    owner: str,
    secret: observation.TokenSecret | None,
    value: tokens.Token | None,
) -> None:
    api, informer, key = workload.api, workload.tokens, secrets.key(write.token)
    if write.verb is Verb.RECORD_REVOCATION:
        await workload.revocations.add(write.token, owner=owner, why=write.why)
    elif write.verb is Verb.DELETE and secret:
        await _delete(workload, secret)
    elif (
        write.verb in (Verb.RESTORE, Verb.MINT)
        and value
        and not _only_disarmed(workload, secret, value)
    ):
        if secret:  # The cleaner may have chosen it already, and deletes by UID.
            await _delete(workload, secret)
            _record(workload, plans.Write(verb=Verb.DELETE, token=secret.id, why=_REPLACED), owner)
        collection = apis.path("/api/v1", secrets.NAMESPACE, "secrets")
        informer.put(await api.create(collection, secrets.whole(value, write)))
    elif secret:
        informer.put(await api.patch(informer.path(key), secrets.patch(secret, write)))
    else:
        raise ValueError(f"{write.verb} lacks a Secret or a value")


def _only_disarmed(
    workload: Workload, secret: observation.TokenSecret | None, value: tokens.Token
) -> bool:
    """One patch then restores it, and no failure can leave it half done."""
    intact = secret is not None and secret.token == value and not secret.groups_malformed
    return bool(intact and secret and not secret.armed and not secret.expired(workload.now()))


async def _delete(workload: Workload, secret: observation.TokenSecret) -> None:
    key = secrets.key(secret.id)
    preconditions = {"uid": secret.uid, "resourceVersion": secret.version}
    await workload.api.delete(workload.tokens.path(key), preconditions=preconditions)
    await workload.tokens.fetch(key)  # A finalizer may keep it.
