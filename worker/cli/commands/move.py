"""`tokenkeeper move`, which clusterctl also finds as its plugin `clusterctl tokenkeeper move`."""

import argparse
import asyncio
import contextlib
import functools
import shutil
import signal
from collections.abc import Callable, Coroutine, Sequence
from typing import Annotated, Any

from cyclopts import Parameter
from temporalio import service

from activities.kube import api as apis
from activities.kube import fields
from activities.kube.management_cluster import ManagementCluster
from tokenkeeper import owners
from tokenkeeper.plans import MoveSignal
from tokenkeeper.reasons import KnownError, UsageError
from tokenkeeper.settings import Mode, Settings
from worker.cli import holds, survey
from worker.cli.commands import options
from worker.environment import config, kubeconfigs, temporal, terminal
from worker.service import predicates, replicas
from workflows import client

_KILLED = 128  # plus the signal's number, as a shell reports it


async def move(*arguments: Annotated[str, Parameter(allow_leading_hyphen=True)]) -> int:
    """Run clusterctl move, with every token held first. Returns clusterctl's exit status.

    Args:
        arguments: The arguments of clusterctl move. Settings come from TOKENKEEPER_* variables.
    """
    clusterctl = shutil.which("clusterctl")
    if clusterctl is None:
        raise UsageError("clusterctl is not on PATH. Install it, or add its folder to PATH.")
    configured, asked = config.load(), _parse(arguments)
    namespace, expected = await _prepare(asked, configured)
    command = [clusterctl, "move", *arguments]
    if asked.dry_run:
        terminal.say(f"A real move would first hold the tokens of {holds.count(expected)}.")
        return await _run(command)

    fleet = client.Fleet(await temporal.connect(temporal.find()), configured)
    exit_status = None
    try:
        await _check_target(fleet, asked, configured)
        holding = holds.secure(fleet, namespace, expected, configured)
        exit_status = await _unless_interrupted(holding) or await _run(command)
        return exit_status
    finally:
        await _announce(fleet, namespace, expected, failed=exit_status != 0)


def _parse(arguments: Sequence[str]) -> argparse.Namespace:
    """Only what we need to know. Judging the arguments is clusterctl's job."""
    parser = argparse.ArgumentParser(prog="tokenkeeper move", add_help=False, allow_abbrev=False)
    parser.add_argument("-n", "--namespace")
    for name in ("kubeconfig", "kubeconfig-context", "to-kubeconfig", "to-kubeconfig-context"):
        parser.add_argument(f"--{name}")
    parser.add_argument("--from-directory")
    parser.add_argument("--to-directory")
    parser.add_argument("--dry-run", nargs="?", const="true", default="false")
    asked = parser.parse_known_args(arguments)[0]
    asked.dry_run = asked.dry_run.lower() in ("1", "t", "true")
    if asked.dry_run and (asked.from_directory or asked.to_directory):
        raise UsageError("clusterctl ignores --dry-run with a directory, and would really move.")
    options.names(None, asked.namespace or None)
    return asked


async def _prepare(
    asked: argparse.Namespace, configured: Settings
) -> tuple[str, set[owners.OwnerKey]]:
    """The namespace that moves, and its owners whose holds must be confirmed."""
    if asked.from_directory:
        target = kubeconfigs.one(asked.to_kubeconfig, asked.to_kubeconfig_context)
        return asked.namespace or target.namespace, set()
    source = kubeconfigs.one(asked.kubeconfig, asked.kubeconfig_context)
    namespace = asked.namespace or source.namespace
    async with survey.open_management(source, namespace, configured) as management:
        if waiting := await _without_node_ref(management, namespace):
            terminal.warn("clusterctl refuses to move while these Machines have no nodeRef:")
            for name in waiting:
                terminal.warn(f"  machine/{name}")
        wanted = await predicates.all_wanted(management, management.keys())
        return namespace, {key for key in wanted if not _joined(management, key)}


async def _check_target(
    fleet: client.Fleet, asked: argparse.Namespace, configured: Settings
) -> None:
    """Only a warning, since the target's worker may have a Temporal of its own."""
    if asked.to_directory or not (asked.to_kubeconfig or asked.to_kubeconfig_context):
        return
    try:
        target = kubeconfigs.one(asked.to_kubeconfig, asked.to_kubeconfig_context)
        modes = await replicas.serving_modes(fleet, await target.identify(configured))
    except (KnownError, UsageError, service.RPCError):
        terminal.warn("Whether a worker serves the target could not be checked.")
        return
    if not modes & {Mode.KEEP, Mode.FULL}:
        terminal.warn(
            "No worker of this Temporal keeps tokens in the target. Unless one with another "
            "Temporal does, the tokens that Cluster API makes after the move are not kept."
        )


def _joined(management: ManagementCluster, key: owners.OwnerKey) -> bool:
    """Such a Machine needs no hold, and its workflow is about to end."""
    owner = management.owner(key)
    return key.kind is owners.Kind.MACHINE and owner is not None and owner.node_refs > 0


async def _without_node_ref(management: ManagementCluster, namespace: str) -> list[str]:
    """Of all Machines, not just those that we keep."""
    path = apis.path(management.resources["Machine"].prefix, namespace, "machines")
    machines = [item async for page in management.api.pages(path) for item in page["items"]]
    return [m["metadata"]["name"] for m in machines if not fields.dig(m, "status", "nodeRef")]


async def _unless_interrupted(work: Coroutine[Any, Any, None]) -> int:
    """Zero once the work is done, or else the exit status for the signal that ended it."""
    task, received = asyncio.create_task(work), []

    def interrupt(number: int) -> None:
        received.append(number)
        task.cancel()

    _on_interrupt(interrupt)
    with contextlib.suppress(asyncio.CancelledError):
        await task
    if not received:
        return 0
    terminal.warn("Interrupted before clusterctl was started.")
    return _KILLED + received[0]


async def _run(command: Sequence[str]) -> int:
    """An interrupt is passed on to clusterctl, and we stay to signal the outcome."""
    process = await asyncio.create_subprocess_exec(*command)
    _on_interrupt(functools.partial(_forward, process))
    exit_status = await process.wait()
    return _KILLED - exit_status if exit_status < 0 else exit_status


def _forward(process: asyncio.subprocess.Process, number: int) -> None:
    if process.returncode is None:
        process.send_signal(number)


def _on_interrupt(handler: Callable[[int], None]) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, handler, number)


async def _announce(
    fleet: client.Fleet, namespace: str, expected: set[owners.OwnerKey], *, failed: bool
) -> None:
    outcome = MoveSignal.FAILED if failed else MoveSignal.FINISHED
    try:
        await holds.announce(fleet, namespace, expected, outcome)
    except service.RPCError:
        terminal.warn(
            f"Temporal did not take {outcome}. The holds end when a management cluster is unpaused."
        )
    if failed:
        terminal.warn(
            "The move did not finish. Tokens stay held for as long as the Cluster is paused."
        )
