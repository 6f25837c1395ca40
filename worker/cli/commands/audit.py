"""`tokenkeeper audit`"""

import asyncio
import collections
import datetime as dt
from collections.abc import Iterable, Iterator, Sequence
from typing import Annotated, Literal

from tokenkeeper import owners
from tokenkeeper.reasons import Finding, State
from tokenkeeper.status import Status
from worker.cli import listing, survey
from worker.cli.commands import options
from worker.environment import config, kubeconfigs, terminal
from worker.service import predicates

_AT_ONCE = 32


async def audit(
    *,
    namespace: options.AnyNamespace = None,
    output: Annotated[Literal["table", "json"], options.OUTPUT] = "table",
    clouds: bool = True,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    flags: config.Flags = config.NO_FLAGS,
) -> int:
    """Show what is wrong and what the worker would write. Exits 1 if some owner could not join.

    Args:
        clouds: Also read launch templates, scale sets and stores.
    """
    # With no memory, every join would look as if it had happened just now.
    configured = config.load(flags).model_copy(update={"revoke_delay": dt.timedelta(0)})
    async with survey.open_management(
        kubeconfigs.one(kubeconfig, context), namespace, configured
    ) as management:
        surveyor, limit = survey.Surveyor(management, clouds=clouds), asyncio.Semaphore(_AT_ONCE)

        async def look(key: owners.OwnerKey) -> Status:
            async with limit:
                return (await surveyor.look(key)).plan.status

        statuses = await asyncio.gather(
            *map(look, await predicates.all_wanted(management, management.keys()))
        )
    listing.Printer(output).show(statuses)
    if output == "table":
        _summarize(statuses, namespace)
    return int(any(each.can_join is False for each in statuses))


def _summarize(statuses: Sequence[Status], namespace: str | None) -> None:
    if not statuses:
        where = f"namespace {namespace}" if namespace else "any namespace"
        terminal.say(f"Found no waiting Machine and no MachinePool in {where}.")
        return
    failing = [each for each in statuses if each.can_join is False]
    with_problems = [
        each
        for each in statuses
        if each.state in (State.BLOCKED, State.UNKNOWN) and each.can_join is not False
    ]
    remarks = (finding for each in statuses for finding in each.findings)
    terminal.section("Could not join now", _diagnoses(failing))
    terminal.section("Needs attention", _diagnoses(with_problems))
    terminal.section("Also", _diagnoses(remarks))
    terminal.section(
        "Tokens that outlive their need",
        (_about(e, t.id) for e in statuses for t in e.tokens if t.valid and not t.needed),
    )
    terminal.section(
        "Only tokenkeeper would renew these",
        (_about(e, t.id) for e in statuses if e.depends_on_us for t in e.tokens if t.needed),
    )
    terminal.section(
        "The worker would write", (_about(e, write) for e in statuses for write in e.pending)
    )


def _diagnoses(found: Iterable[Status | Finding]) -> Iterator[str]:
    """Each message once, and each remedy once, after all the messages that it answers."""
    by_remedy: dict[str, dict[str, None]] = collections.defaultdict(dict)
    for each in found:
        by_remedy[each.remedy][each.message] = None
    for remedy, messages in by_remedy.items():
        yield from messages
        if remedy:
            yield f"  Fix: {remedy}"


def _about(owner: Status, text: str) -> str:
    return f"{owner.namespace} {listing.name(owner)}: {text}"
