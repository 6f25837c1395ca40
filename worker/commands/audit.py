"""`tokenkeeper audit`"""

import asyncio
import datetime as dt
from collections.abc import Iterable, Sequence
from typing import Annotated, Literal

from tokenkeeper import owners
from tokenkeeper.reasons import State
from tokenkeeper.status import Status
from worker import config, kubeconfigs, roster, survey, terminal
from worker.commands import options, status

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
    async with survey.open_home(
        kubeconfigs.one(kubeconfig, context), namespace, configured
    ) as home:
        surveyor, limit = survey.Surveyor(home, clouds=clouds), asyncio.Semaphore(_AT_ONCE)

        async def look(key: owners.OwnerKey) -> Status:
            async with limit:
                return (await surveyor.look(key)).plan.status

        statuses = await asyncio.gather(*map(look, await roster.all_wanted(home, home.keys())))
    status.show(statuses, output)
    if output == "table":
        _summarize(statuses)
    return int(any(each.can_join is False for each in statuses))


def _summarize(statuses: Sequence[Status]) -> None:
    failing = [each for each in statuses if each.can_join is False]
    troubled = [
        each
        for each in statuses
        if each.state in (State.BLOCKED, State.UNKNOWN) and each.can_join is not False
    ]
    _section("Could not join now", ((e, f"{e.message} {e.remedy}") for e in failing))
    _section("Needs attention", ((e, f"{e.message} {e.remedy}") for e in troubled))
    _section(
        "Tokens that outlive their need",
        ((e, t.id) for e in statuses for t in e.tokens if t.valid and not t.needed),
    )
    _section(
        "Only tokenkeeper would renew these",
        ((e, ", ".join(t.id for t in e.tokens if t.needed)) for e in statuses if e.depends_on_us),
    )
    _section("The worker would write", ((e, write) for e in statuses for write in e.pending))


def _section(title: str, entries: Iterable[tuple[Status, str]]) -> None:
    lines = [f"  {each.namespace}/{status.name(each)}: {text}".rstrip() for each, text in entries]
    for line in ("", f"{title}:", *lines) if lines else ():
        terminal.say(line)
