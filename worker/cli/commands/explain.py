"""`tokenkeeper explain`"""

import datetime as dt
from typing import Annotated, Literal

from tokenkeeper import durations, observation, owner_state, owners, reasons
from tokenkeeper.status import Status, TokenStatus
from worker.cli import survey
from worker.cli.commands import options
from worker.environment import config, kubeconfigs, terminal

_NO_WORKFLOW = "none answers, so this is from the clusters alone"


async def explain(
    owner: options.Owner,
    /,
    *,
    namespace: options.Namespace = None,
    output: Annotated[Literal["text", "json"], options.OUTPUT] = "text",
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    flags: config.Flags = config.NO_FLAGS,
) -> None:
    """Say why one Machine or MachinePool can or cannot join. It works with Temporal down."""
    configured, access = config.load(flags), kubeconfigs.one(kubeconfig, context)
    key = owners.OwnerKey.from_argument(owner, namespace or access.namespace)
    async with survey.open_management(access, key.namespace, configured) as management:
        remembered = await survey.recall(key, configured)
        if remembered is None:
            survey.require_owner(management, key)
        look = await survey.Surveyor(management).look(key, remembered)
        status = look.plan.status
        if management.owner(key) is None and status.reason == reasons.Reason.KUBECONFIG_MISSING:
            raise reasons.UsageError(
                f"{key.title} has a workflow, but is not in this management cluster. If it has "
                "moved, pass the new one's --kubeconfig. `tokenkeeper status` needs none."
            )
    if remembered is None:
        status = status.but(actions=_stamped_actions(look.seen))
    if output == "json":
        terminal.document(status.model_dump(mode="json"), output)
    else:
        _describe(
            key, status, _NO_WORKFLOW if remembered is None else key.workflow_id(configured.fleet)
        )


def _stamped_actions(seen: observation.Observation) -> tuple[owner_state.Action, ...]:
    """Without the workflow's memory, each token's stamp still shows our last write to it."""
    secrets = seen.workload.secrets.values() if seen.workload else ()
    actions = (
        owner_state.Action(at=s.stamp.at, action=s.stamp.action, token=s.id)
        for s in secrets
        if s.stamp
    )
    return tuple(sorted(actions, key=lambda action: action.at))


def _describe(key: owners.OwnerKey, status: Status, workflow: str) -> None:
    fields = {
        "Owner": key.title,
        "Cluster": status.cluster,
        "State": f"{status.state} ({status.reason})",
        "Can join": terminal.answer(status.can_join),
        "Cause" if status.remedy else "Summary": status.message,
        "Remedy": status.remedy,
        "Workflow": workflow,
    }
    for label, text in fields.items():
        if text:
            terminal.say(f"{label + ':':<10} {text}")
    now = status.checked_at
    if status.tokens:
        terminal.heading("Tokens")
        header = ("ID", "ROLES", "ORIGIN", "VALID", "EXPIRES", "NEEDED")
        terminal.table(header, (_token_row(token, now) for token in status.tokens), indent="  ")
    terminal.section("Also", (f"{finding.reason}: {finding}" for finding in status.findings))
    terminal.section("Writes that are due", status.pending)
    if status.actions:
        terminal.heading("Recent actions")
        rows = (
            (_time(a.at, now), a.action, a.token or "-", a.reason or "-") for a in status.actions
        )
        terminal.table(("TIME", "ACTION", "TOKEN", "WHY"), rows, indent="  ")


def _token_row(token: TokenStatus, now: dt.datetime) -> tuple[str, ...]:
    until = f"for {terminal.span(token.needed_until - now)}" if token.needed_until else "yes"
    valid = "revoked" if token.revoked else terminal.answer(token.valid)
    needed = until if token.needed else "no"
    return token.id, ",".join(token.roles), token.origin, valid, _time(token.expires, now), needed


def _time(time: dt.datetime | None, now: dt.datetime) -> str:
    return f"{durations.moment(time)} ({terminal.relative(time, now)})" if time else "-"
