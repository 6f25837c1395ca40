"""Rules 12 and 13: reads what a cloud holds, and gets the data Secret's bytes into it."""

from activities import pools, trail
from activities.kube import capi, secrets
from activities.providers import base
from tokenkeeper import annotations, discovery, plans, tokens, userdata
from tokenkeeper.reasons import Reason, Trouble

Found = tuple[plans.Sighting, tokens.Token | None]
"""What may go into Temporal, and the value that may not."""


async def inspect(pool: pools.Pool, store: str | None) -> Found:
    if store:
        file = (await (await pool.store(store)).read()).data or b""
        token = discovery.token_in(file)
        return _sighting(file, token), token
    try:
        data, data_format = await pool.data()
    except Trouble as trouble:
        if trouble.finding.reason != Reason.DATA_SECRET_MISSING:
            raise
        data, data_format = b"", ""  # The template still holds a token that must stay valid.
    holding = await (await pool.template(data_format)).read()
    held = _held_bytes(pool, holding, data)
    if held is None:
        return plans.Sighting(digest=holding.receipt), None
    token = userdata.find(held) or (pool.config.token if held == data else None)
    if token is None and not pool.config.file_discovery:
        return plans.Sighting(digest=userdata.digest(held)), None
    return _sighting(held, token), token


async def publish(pool: pools.Pool, job: plans.Job) -> plans.Sighting:
    if not job.despite_pause:
        pool.require_unpaused()
    data, data_format = await pool.data()
    token = userdata.find(data) or pool.config.token
    if token:
        if await pool.workload.tokens.fetch(secrets.key(token.id)) is None:
            raise pools.Overtaken(f"token {token.id} is dead")
        await pool.workload.await_signature(token.id)
    await (await pool.template(data_format)).write(data)
    sighting = _sighting(data, token)
    trail.record("Publish", owner=pool.key, target=_title(pool), why=job.why, token=sighting.token)
    return sighting


async def nudge(pool: pools.Pool, job: plans.Job) -> plans.Sighting:
    """A changed annotation wakes the provider's controller, which watches no Secrets."""
    pool.require_unpaused()
    digest = userdata.digest((await pool.data())[0])
    reference = pool.owner.infrastructure
    path = await pool.home.catalog.path(reference, pool.key.namespace) if reference else None
    # The reference is tenant input, and must not lead us to annotate just any object.
    if path and reference and reference.group.endswith("cluster.x-k8s.io"):
        item = await pool.home.api.get(path)
        notes = (item or {}).get("metadata", {}).get("annotations") or {}
        if capi.PAUSED in notes:
            raise pools.Overtaken(f"{_title(pool)} is paused")
        if item and notes.get(annotations.DATA_HASH) != digest:
            await pool.home.api.patch(path, _annotated(annotations.DATA_HASH, digest))
            trail.record("Nudge", owner=pool.key, target=_title(pool), why=job.why)
    return plans.Sighting(digest=digest)


async def fingerprint(pool: pools.Pool, job: plans.Job) -> None:
    pool.require_unpaused()
    value = userdata.fingerprint((await pool.data())[0])
    if pool.owner.fingerprint != value:
        mirror = pool.home.owners[pool.key.kind]
        path = mirror.path((pool.key.namespace, pool.key.name))
        mirror.put(await pool.home.api.patch(path, _annotated(annotations.FINGERPRINT, value)))
        trail.record("Fingerprint", owner=pool.key, target=pool.key.title, why=job.why)


def _held_bytes(pool: pools.Pool, holding: base.Holding, data: bytes) -> bytes | None:
    """Azure gives back only a hash. If just the token differs, some token we know will match it."""
    if holding.data is not None or holding.receipt is None:
        return holding.data
    if userdata.digest(data) == holding.receipt:
        return data
    if userdata.find(data) is None:
        return None
    values = filter(None, (secret.token for secret in pool.workload.known_secrets()))
    guesses = (userdata.replace(data, value) for value in values)
    return next((guess for guess in guesses if userdata.digest(guess) == holding.receipt), None)


def _sighting(data: bytes, token: tokens.Token | None) -> plans.Sighting:
    return plans.Sighting(
        digest=userdata.digest(data),
        identified=True,
        token=token.id if token else None,
        fingerprint=userdata.fingerprint(data),
    )


def _annotated(name: str, value: str) -> dict[str, object]:
    return {"metadata": {"annotations": {name: value}}}


def _title(pool: pools.Pool) -> str:
    reference = pool.owner.infrastructure
    return f"{reference.kind} {pool.key.namespace}/{reference.name}" if reference else "no provider"
