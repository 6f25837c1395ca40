"""`tokenkeeper status`"""

import asyncio
from typing import Annotated, Literal

from cyclopts import Parameter

from tokenkeeper import reasons
from tokenkeeper.settings import Settings
from tokenkeeper.status import Status
from worker.cli import failures, listing
from worker.cli.commands import options
from worker.environment import config, temporal, terminal
from workflows import client

_WATCH_SECONDS = 2
_OUTDATED = (
    "Some rows are out of date, so the worker may be down. "
    "`tokenkeeper audit` reads the clusters themselves."
)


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
) -> None:
    """List the owners that have a workflow.

    Args:
        watch: Go on, and print each owner again when its state or tokens change.
        kubeconfig: Only the owners in this kubeconfig's management cluster.
        context: Only the owners in this context's management cluster.
    """
    configured, namespace = config.load(flags), None if all_namespaces else namespace
    fleet = client.Fleet(await temporal.connect(temporal.find()), configured)
    management_id = None
    if kubeconfig or context:
        management_id = await _identify(kubeconfig, context, namespace, configured)

    async def listed() -> list[Status]:
        found = (each.status for each in await fleet.running(namespace, cluster) if each.status)
        return [each for each in found if management_id in (None, each.management_id)]

    statuses = await listed()
    if namespace and not statuses and not management_id:
        await _check_namespace(namespace, configured)
    printer = listing.Printer(output)
    printer.show(statuses)
    if not statuses:
        whose = f" of Cluster {cluster}" if cluster else ""
        where = f" in namespace {namespace}" if namespace else ""
        terminal.warn(
            f"No owner{whose}{where} has a workflow. If one should, run `tokenkeeper doctor`."
        )
    elif any(map(_outdated, statuses)):
        terminal.warn(_OUTDATED)
    while watch:
        await asyncio.sleep(_WATCH_SECONDS)
        shown, statuses = set(map(_gist, statuses)), await listed()
        if news := [each for each in statuses if _gist(each) not in shown]:
            printer.show(news)


async def _identify(
    kubeconfig: str | None, context: str | None, namespace: str | None, configured: Settings
) -> str:
    # Importing the Kubernetes client takes longer than all the rest of this command.
    from activities.kube import workload
    from worker.cli import survey
    from worker.environment import kubeconfigs

    api = await kubeconfigs.one(kubeconfig, context).connect(configured)
    try:
        if namespace:
            await survey.require_namespace(api, namespace)
        return await workload.identify(api)
    finally:
        await api.close()


async def _check_namespace(namespace: str, configured: Settings) -> None:
    """This command needs no kubeconfig, but one that works can tell a typo from a quiet fleet."""
    try:
        await _identify(None, None, namespace, configured)
    except failures.UnknownNamespaceError:
        raise
    except (reasons.UsageError, reasons.KnownError):
        return


def _outdated(status: Status) -> bool:
    """A worker looks again before a token that must be renewed expires."""
    return any(t.valid and t.renew_by and t.renew_by < listing.now(status) for t in status.tokens)


def _gist(status: Status) -> object:
    tokens = tuple(token.id for token in status.tokens)
    owner = (status.kind, status.namespace, status.name)
    return owner, status.state, status.reason, status.can_join, tokens
