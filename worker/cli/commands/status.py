"""`tokenkeeper status`"""

import asyncio
from typing import Annotated, Literal

from cyclopts import Parameter

from tokenkeeper.settings import Settings
from tokenkeeper.status import Status
from worker.cli import failures, listing, staleness
from worker.cli.commands import options
from worker.environment import config, temporal, terminal
from workflows import client

_WATCH_SECONDS = 2


async def status(
    *,
    namespace: options.AnyNamespace = None,
    all_namespaces: options.AllNamespaces = False,
    cluster: options.Cluster = None,
    output: Annotated[Literal["table", "wide", "json", "yaml"], options.OUTPUT] = "table",
    watch: Annotated[bool, Parameter(alias="-w", negative=())] = False,
    kubeconfig: str | None = None,
    context: str | None = None,
    flags: config.Flags = config.NO_FLAGS,
) -> int:
    """List the owners that have a workflow. Exits 2 if a status is stale.

    Args:
        watch: Go on, and print each owner again when its state or tokens change.
        kubeconfig: Only the owners in this kubeconfig's management cluster.
        context: Only the owners in this context's management cluster.
    """
    configured, namespace = config.load(flags), None if all_namespaces else namespace
    fleet = client.Fleet(await temporal.connect(temporal.find()), configured)
    management_id = None
    if kubeconfig or context:
        management_id = await _identify(kubeconfig, context, configured)

    async def listed() -> list[Status]:
        running = await fleet.running(namespace, cluster)
        found = [each.status for each in running if each.status]
        if not watch and len(found) < len(running):
            terminal.warn(f"Workflows with no status are left out: {len(running) - len(found)}.")
        return await staleness.mark(
            fleet, (each for each in found if management_id in (None, each.management_id))
        )

    statuses = await listed()
    if not statuses and (namespace or cluster):
        from worker.cli import survey

        await survey.expected_workflows(kubeconfig, context, namespace, cluster, configured)
    printer = listing.Printer(output)
    printer.show(statuses)
    if not statuses:
        whose = f" of Cluster {cluster}" if cluster else ""
        where = f" in namespace {namespace}" if namespace else ""
        terminal.warn(
            f"No owner{whose}{where} has a workflow. If one should, run `tokenkeeper doctor`."
        )
    if stale := sum(map(staleness.is_stale, statuses)):
        terminal.warn(
            f"The status of {stale} of {len(statuses)} owners is stale, so whether they can join "
            f"is not known. {staleness.REMEDY}"
        )
    while watch:
        await asyncio.sleep(_WATCH_SECONDS)
        shown, statuses = set(map(_gist, statuses)), await listed()
        if news := [each for each in statuses if _gist(each) not in shown]:
            printer.show(news)
    return failures.EXIT_STATUS if stale else 0


async def _identify(kubeconfig: str | None, context: str | None, configured: Settings) -> str:
    # Importing the Kubernetes client takes longer than all the rest of this command.
    from worker.environment import kubeconfigs

    return await kubeconfigs.one(kubeconfig, context).identify(configured)


def _gist(status: Status) -> object:
    tokens = tuple(token.id for token in status.tokens)
    owner = (status.kind, status.namespace, status.name)
    return owner, status.state, status.reason, status.can_join, tokens
