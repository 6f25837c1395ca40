"""`tokenkeeper move`, which clusterctl also finds as its plugin `clusterctl tokenkeeper move`."""

import argparse
import asyncio
import shutil
import signal
import sys
import time
from collections.abc import Sequence
from typing import Annotated

import rich.console
import rich.progress
from cyclopts import Parameter
from temporalio import service

from activities.kube import api as apis
from activities.kube import capi
from activities.kube.home import Home
from tokenkeeper import durations, owners
from tokenkeeper.plans import MoveSignal
from tokenkeeper.reasons import UsageError
from tokenkeeper.settings import Mode, Settings
from tokenkeeper.status import Status
from worker import config, kubeconfigs, roster, survey, temporal, terminal
from worker.commands import options
from workflows import client

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_POLL_SECONDS = 0.5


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
        terminal.say(f"A real move would hold the tokens of {len(expected)} owners first.")
        return await _run(command)

    fleet = client.Fleet(await temporal.connect(temporal.find()), configured)
    task = asyncio.current_task()
    for number in _SIGNALS:
        asyncio.get_running_loop().add_signal_handler(number, lambda: task and task.cancel())
    exit_status = 128 + signal.SIGINT
    try:
        await _hold(fleet, namespace, expected, configured)
        exit_status = await _run(command)
    except asyncio.CancelledError:
        terminal.warn("Interrupted before clusterctl was started.")
    finally:
        await _announce(fleet, namespace, failed=exit_status != 0)
    return exit_status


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
    async with survey.open_home(source, namespace, configured) as home:
        if waiting := await _without_node_ref(home, namespace):
            terminal.warn("clusterctl refuses to move while these Machines have no nodeRef:")
            for name in waiting:
                terminal.warn(f"  machine/{name}")
        return namespace, set(await roster.all_wanted(home, home.keys()))


async def _without_node_ref(home: Home, namespace: str) -> list[str]:
    """Of all Machines, not just those that we keep."""
    path = apis.path(home.resources["Machine"].prefix, namespace, "machines")
    machines = [item async for page in home.api.pages(path) for item in page["items"]]
    return [m["metadata"]["name"] for m in machines if not capi.dig(m, "status", "nodeRef")]


async def _hold(
    fleet: client.Fleet, namespace: str, expected: set[owners.OwnerKey], configured: Settings
) -> None:
    patience = min(max(configured.ttl.total_seconds() / 3, 20), 60)
    told: set[owners.OwnerKey] = set()
    held: dict[owners.OwnerKey, Status] = {}
    deadline = time.monotonic() + patience
    console = rich.console.Console(stderr=True)
    with rich.progress.Progress(console=console, disable=not sys.stderr.isatty()) as progress:
        bar = progress.add_task("Holding tokens", total=len(expected))
        while True:
            running = {each.key: each.status for each in await fleet.running(namespace)}
            await fleet.signal_all(running.keys() - told, MoveSignal.STARTED)
            finished = told - running.keys()  # A Machine has joined meanwhile.
            told |= running.keys()
            confirmed = {key: each for key, each in running.items() if each and _confirmed(each)}
            if confirmed.keys() - held.keys():
                deadline = time.monotonic() + patience
            held = confirmed
            waiting = expected - held.keys() - finished
            progress.update(bar, completed=len(expected) - len(waiting))
            if not waiting:
                break
            if time.monotonic() > deadline:
                raise _unconfirmed(waiting)
            await asyncio.sleep(_POLL_SECONDS)
    _report(list(held.values()))


def _confirmed(status: Status) -> bool:
    return status.mode == Mode.OBSERVE or (status.moving and status.safe_until is not None)


def _unconfirmed(waiting: set[owners.OwnerKey]) -> UsageError:
    names = ", ".join(str(key) for key in sorted(waiting)[:5])
    return UsageError(
        f"No hold was confirmed for {len(waiting)} owners ({names}), so nothing was moved. "
        "Check the worker with `tokenkeeper status`, or run `clusterctl move` itself."
    )


def _report(statuses: Sequence[Status]) -> None:
    held = [each.safe_until for each in statuses if each.safe_until and each.mode != Mode.OBSERVE]
    if observed := sum(each.mode == Mode.OBSERVE for each in statuses):
        terminal.warn(f"{observed} owners are in observe mode, so their tokens are not held.")
    if held:
        terminal.say(
            f"The tokens of {len(held)} owners are safe until {durations.moment(min(held))}, "
            "even if the worker stops. While it runs, it goes on extending them."
        )


async def _run(command: Sequence[str]) -> int:
    """An interrupt is passed on to clusterctl, and we stay to signal the outcome."""
    process = await asyncio.create_subprocess_exec(*command)
    for number in _SIGNALS:
        asyncio.get_running_loop().add_signal_handler(number, _forward, process, number)
    exit_status = await process.wait()
    return 128 - exit_status if exit_status < 0 else exit_status


def _forward(process: asyncio.subprocess.Process, number: int) -> None:
    if process.returncode is None:
        process.send_signal(number)


async def _announce(fleet: client.Fleet, namespace: str, *, failed: bool) -> None:
    outcome = MoveSignal.FAILED if failed else MoveSignal.FINISHED
    try:
        await fleet.signal_all((each.key for each in await fleet.running(namespace)), outcome)
    except service.RPCError:
        terminal.warn(f"Temporal did not take {outcome}. The holds end when a home is unpaused.")
    if failed:
        terminal.warn(
            "The move did not finish. Tokens stay held for as long as the Cluster is paused."
        )
