"""`tokenkeeper tokens`"""

import asyncio
import dataclasses
import datetime as dt
from typing import Annotated, Literal

from tokenkeeper import reasons
from worker.cli import failures, inventory, survey
from worker.cli.commands import options
from worker.environment import config, kubeconfigs, terminal

_HEADER = ("NAMESPACE", "CLUSTER", "ID", "ORIGIN", "OWNER", "VALID", "NEEDED", "EXPIRES", "NODES")
_NODES_SHOWN = 3


async def tokens(
    *,
    cluster: options.Cluster = None,
    namespace: options.Namespace = None,
    all_namespaces: options.AllNamespaces = False,
    output: Annotated[Literal["table", "json"], options.OUTPUT] = "table",
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    flags: config.Flags = config.NO_FLAGS,
) -> int:
    """List every bootstrap token in the workload clusters, and who needs it. It ends none."""
    access = kubeconfigs.one(kubeconfig, context)
    namespace = None if all_namespaces else namespace or access.namespace
    async with survey.open_beside_worker(access, namespace, flags, cluster=cluster) as opened:
        clusters = survey.clusters(opened[0], cluster)
        results = await asyncio.gather(
            *(inventory.of(*opened, each) for each in clusters), return_exceptions=True
        )
    entries, unread = [], []
    for result in results:
        if isinstance(result, BaseException):
            unread.append(reasons.finding_of(result, "Listing tokens"))
        else:
            entries += result[0]
            unread += result[1]
    if output == "json":
        terminal.document([dataclasses.asdict(entry) for entry in entries], output)
    elif entries:
        _show(entries)
    elif not unread:
        where = f"namespace {namespace}" if namespace else "any namespace"
        terminal.warn(f"Found no {'bootstrap token' if clusters else 'Cluster'} in {where}.")
    return failures.report_unread(unread)


def _show(entries: list[inventory.Entry]) -> None:
    terminal.table(_HEADER, map(_row, entries))
    terminal.section(
        "No owner is known to need these. To end one",
        (
            f"tokenkeeper revoke --token-id {each.id} --cluster {each.cluster} -n {each.namespace}"
            for each in entries
            if each.orphaned and each.valid
        ),
    )


def _row(entry: inventory.Entry) -> tuple[str, ...]:
    kind, *_, name = (entry.owner or "/").split("/")
    more = len(entry.nodes) - _NODES_SHOWN
    return (
        entry.namespace,
        entry.cluster,
        entry.id,
        entry.origin,
        f"{kind}/{name}" if entry.owner else "<orphaned>" if entry.orphaned else "",
        terminal.answer(entry.valid),
        terminal.answer(entry.needed),
        terminal.relative(entry.expires, dt.datetime.now(dt.UTC)) if entry.expires else "never",
        ",".join(entry.nodes[:_NODES_SHOWN]) + (f" + {more} more" if more > 0 else ""),
    )
