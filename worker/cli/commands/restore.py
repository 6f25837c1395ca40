"""`tokenkeeper restore`"""

from activities import audit_log, writes
from activities.kube import secrets
from activities.kube.workload import Workload
from tokenkeeper import owners, plans, stamps, tokens
from tokenkeeper.observation import Origin, Presence
from tokenkeeper.reasons import Finding, Reason, UsageError
from tokenkeeper.settings import Settings
from tokenkeeper.status import Role, Status
from worker.cli import survey
from worker.cli.commands import options
from worker.environment import config, kubeconfigs, terminal

_ATTEMPTS = 3
_WHY = "requested"


async def restore(
    owner: options.Owner,
    /,
    *,
    namespace: options.Namespace = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    flags: config.Flags = config.NO_FLAGS,
) -> None:
    """Bring back an owner's token with the same value, even a revoked one, with your credentials.

    A Machine also gets a new join_deadline. Its nodeRef is overridden, so that a host can join
    again.
    """
    access = kubeconfigs.one(kubeconfig, context)
    key = owners.OwnerKey.from_argument(owner, namespace or access.namespace)
    async with survey.open_beside_worker(access, key.namespace, flags, key=key) as (management, _):
        found = survey.require_owner(management, key)
        if key.kind is owners.Kind.MACHINE and found.node_refs:
            terminal.warn(f"{key.title} has a nodeRef. Its token is kept until it joins again.")
        workload = await management.connection(key.namespace, found.cluster).require()
        look = await survey.Surveyor(management).look(key)
        in_use = [t for t in look.plan.status.tokens if Role.SUPERSEDED not in t.roles]
        if not any(token.id in look.values for token in in_use):
            raise UsageError(f"{key.title} has no token to restore. {look.plan.status.message}")
        for token in in_use:
            if token.valid and (key.kind is owners.Kind.POOL or token.origin == Origin.USER):
                terminal.say(f"Token {token.id} is valid already.")
            elif token.id in look.values:
                await _restore(workload, look, look.values[token.id], management.settings)
                terminal.say(f"Token {token.id} of {key.title} is valid.")
        if key.kind is owners.Kind.POOL:
            await _mend_cloud(survey.Surveyor(management), key)


async def _mend_cloud(surveyor: survey.Surveyor, key: owners.OwnerKey) -> None:
    """The cloud may hold another token, whose value it does not give back."""
    plan, cause = (await surveyor.look(key)).plan, ""
    if _published_dead(plan) and plan.job and plan.job.task == plans.Task.PUBLISH:
        outcome, _ = await surveyor.jobs.run(key, plan.job)
        if outcome.wrote:
            terminal.say("It is published to the cloud, in place of a dead one.")
            return
        plan, cause = (await surveyor.look(key)).plan, f" {outcome.problem or ''}".rstrip()
    if dead := _published_dead(plan):
        raise UsageError(
            f"New machines still cannot join. {dead.message}{cause or ' ' + dead.remedy}"
        )
    if problem := plan.state.template.problem or plan.state.store.problem:
        terminal.warn(f"Which token the cloud gives new machines is not known. {problem.message}")


def _published_dead(plan: plans.Plan) -> Finding | Status | None:
    said: tuple[Finding | Status, ...] = (plan.status, *plan.status.findings)
    return next((each for each in said if each.reason == Reason.PUBLISHED_TOKEN_DEAD), None)


async def _restore(
    workload: Workload, look: survey.Look, value: tokens.Token, configured: Settings
) -> None:
    """The list comes first: the worker deletes a token that is on it."""
    owner, now, active = str(look.seen.key), workload.now(), look.seen.presence is Presence.ACTIVE
    if await workload.revocations.remove(value.id):
        audit_log.record(
            "Unrevoke", owner=owner, target=workload.api.name, why=_WHY, token=value.id
        )
    expires = (now + (configured.ttl if active else configured.hold)).replace(microsecond=0)
    stamp = stamps.Stamp.of_write(
        plans.Verb.RESTORE,
        owner=look.seen.key,
        management_id=look.seen.management_id,
        now=now,
        active=active,
        held=None if active else expires,
        requested=True,
    )
    for _ in range(_ATTEMPTS):
        secret = await workload.tokens.fetch(secrets.key(value.id))
        if secret and secret.terminating_since:
            raise UsageError(
                f"A finalizer keeps the deleted Secret of token {value.id}. Remove it."
            )
        usable = secret and secret.token == value and secret.works(now)
        write = plans.Write(
            verb=plans.Verb.RENEW if usable else plans.Verb.RESTORE,
            token=value.id,
            why=_WHY,
            expires=expires,
            stamp=stamp,
            origin=Origin(look.plan.state.tokens[value.id].origin),
        )
        if await writes.apply(workload, write, owner=owner, secret=secret, value=value):
            await workload.await_signature(value.id)
            return
    raise UsageError(f"Something else keeps changing token {value.id}. Try again.")
