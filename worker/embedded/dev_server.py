"""The Temporal server that `run` starts when it is given none: one process, loopback, SQLite."""

import asyncio
import contextlib
import dataclasses
import fcntl
import os
import pathlib
import re
import shutil
import sqlite3
from collections.abc import AsyncIterator

import platformdirs
import structlog

from tokenkeeper import reasons
from worker.embedded import binaries, database, loopback

TUNING = (
    "--sqlite-pragma=journal_mode=WAL",
    "--sqlite-pragma=synchronous=NORMAL",
    "--log-level=error",
    "--dynamic-config-value=frontend.enableServerVersionCheck=false",
    '--dynamic-config-value=history.timerProcessorMaxTimeShift="50ms"',
)
"""The chart's bundled Temporal has the same."""

_USUAL_PORTS = (7233, 8233)
_ANY_PORTS = (0, 0)
_START_SECONDS = 60
# Kills the server when the pipe on standard input closes, so when the worker ends, however it ends.
# At once, since the lock is gone and the next worker may open the database.
_WHILE_WE_LIVE = ("/bin/sh", "-c", 'exec 3<&0; { read -r _ <&3; kill -s KILL 0; } & exec "$0" "$@"')

log = structlog.get_logger()


@dataclasses.dataclass(frozen=True)
class Server:
    address: str
    ui: str
    process: asyncio.subprocess.Process
    log_path: pathlib.Path

    async def supervise(self) -> None:
        await self.process.wait()
        raise reasons.UsageError(f"The embedded Temporal has stopped. Its log is {self.log_path}.")


def state_directory() -> pathlib.Path:
    return platformdirs.user_state_path("tokenkeeper")


def running_address() -> str | None:
    """The lock file holds the address, and is locked for as long as that is true."""
    try:
        with (state_directory() / "temporal.lock").open() as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return lock.read().strip() or None
    except OSError:
        pass
    return None


@contextlib.asynccontextmanager
async def serve() -> AsyncIterator[Server]:
    folder = state_directory()
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = (folder / "temporal.lock").open("a")
    except OSError as error:
        raise reasons.UsageError(
            f"The state folder {folder} cannot be written: {error.strerror}. Set XDG_STATE_HOME."
        ) from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise reasons.UsageError(
                f"Another `tokenkeeper run` is using the embedded Temporal in {folder}. "
                f"Stop it, or join it with TEMPORAL_ADDRESS={running_address()}."
            ) from None
        lock.truncate(0)
        program = await asyncio.to_thread(binaries.find, "temporal", binaries.TEMPORAL)
        await upgrade(program, folder / "temporal.db")
        async with _running(program, folder / "temporal.db", _USUAL_PORTS) as server:
            print(server.address, file=lock, flush=True)
            yield server


async def upgrade(program: pathlib.Path, stored: pathlib.Path) -> None:
    """Has the program make an empty database, which shows the schema that it needs."""
    if not await asyncio.to_thread(stored.exists):
        return
    fresh = stored.parent / "upgrade" / stored.name
    shutil.rmtree(fresh.parent, ignore_errors=True)
    fresh.parent.mkdir()
    async with _running(program, fresh, _ANY_PORTS):
        pass
    try:
        if await asyncio.to_thread(database.upgrade, stored, fresh):
            log.info("Upgraded Temporal's database", path=str(stored))
    except sqlite3.Error as error:
        log.warning(f"Temporal's database {stored} is used as it is, with no upgrade: {error}.")
    shutil.rmtree(fresh.parent)


@contextlib.asynccontextmanager
async def _running(
    program: pathlib.Path, file: pathlib.Path, ports: tuple[int, int]
) -> AsyncIterator[Server]:
    log_path = file.with_suffix(".log")
    # Another program may take a port between our probe and the server's bind.
    for preferred in (ports, _ANY_PORTS):
        port, ui_port = map(loopback.free_port, preferred)
        async with _child(
            log_path,
            *(program, "server", "start-dev", f"--db-filename={file}", *TUNING),
            *(f"--ip={loopback.HOST}", f"--port={port}", f"--ui-port={ui_port}"),
        ) as process:
            if await _announces(process, port, log_path):
                address, ui = f"{loopback.HOST}:{port}", f"http://{loopback.HOST}:{ui_port}"
                yield Server(address, ui, process, log_path)
                return
    raise reasons.UsageError(f"The embedded Temporal did not start. Its log is {log_path}.")


@contextlib.asynccontextmanager
async def _child(
    log_path: pathlib.Path, *command: str | pathlib.Path
) -> AsyncIterator[asyncio.subprocess.Process]:
    reading, writing = os.pipe()
    with os.fdopen(writing, "w"):
        with os.fdopen(reading) as pipe, log_path.open("w") as output:
            process = await asyncio.create_subprocess_exec(
                *_WHILE_WE_LIVE,
                *command,
                stdin=pipe,
                stdout=output,
                stderr=output,
                env={name: value for name, value in os.environ.items() if "TEMPORAL_" not in name},
                start_new_session=True,  # Ctrl-C must not take it away while the worker drains.
            )
        try:
            yield process
        finally:
            await _stop(process)


async def _announces(
    process: asyncio.subprocess.Process, port: int, log_path: pathlib.Path
) -> bool:
    """An open port would prove less: it may be another program's, or not yet be served."""
    banner = re.compile(rb"Server: +\S+:%d\b" % port)
    for _ in range(_START_SECONDS * 10):
        if process.returncode is not None:
            break
        if banner.search(await asyncio.to_thread(log_path.read_bytes)):
            return True
        await asyncio.sleep(0.1)
    return False


async def _stop(process: asyncio.subprocess.Process) -> None:
    with contextlib.suppress(ProcessLookupError):
        process.terminate()
        try:
            await asyncio.wait_for(process.wait(), 10)
        except TimeoutError:
            process.kill()
            await process.wait()
