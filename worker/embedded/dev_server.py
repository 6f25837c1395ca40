"""The Temporal server that `run` starts when it is given none: one process, loopback, SQLite."""

import asyncio
import contextlib
import ctypes
import dataclasses
import fcntl
import os
import pathlib
import re
import signal
import sys
from collections.abc import AsyncIterator

import platformdirs

from tokenkeeper import reasons
from worker.embedded import binaries, loopback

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
_PR_SET_PDEATHSIG = 1


@dataclasses.dataclass(frozen=True)
class Server:
    address: str
    ui: str
    process: asyncio.subprocess.Process

    async def supervise(self) -> None:
        await self.process.wait()
        raise _failed("has stopped")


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
        # Another program may take a usual port between our probe and the server's bind.
        for preferred in (_USUAL_PORTS, _ANY_PORTS):
            port, ui_port = map(loopback.free_port, preferred)
            process = await _start(folder, port, ui_port)
            try:
                if await _announces(process, port):
                    address = f"{loopback.HOST}:{port}"
                    print(address, file=lock, flush=True)
                    yield Server(address, f"http://{loopback.HOST}:{ui_port}", process)
                    return
            finally:
                await _stop(process)
        raise _failed("did not start")


async def _start(folder: pathlib.Path, port: int, ui_port: int) -> asyncio.subprocess.Process:
    binary = await asyncio.to_thread(binaries.find, "temporal", binaries.TEMPORAL)
    with _log_path().open("w") as log:
        return await asyncio.create_subprocess_exec(
            binary,
            *("server", "start-dev"),
            *(f"--ip={loopback.HOST}", f"--port={port}", f"--ui-port={ui_port}"),
            f"--db-filename={folder / 'temporal.db'}",
            *TUNING,
            stdin=asyncio.subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            env={name: value for name, value in os.environ.items() if "TEMPORAL_" not in name},
            start_new_session=True,  # Ctrl-C must not take it away while the worker drains.
            preexec_fn=_die_with_parent if sys.platform == "linux" else None,
        )


def _die_with_parent() -> None:
    """At once, since the lock is gone and the next worker may open the database."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


async def _announces(process: asyncio.subprocess.Process, port: int) -> bool:
    """An open port would prove less: it may be another program's, or not yet be served."""
    banner = re.compile(rb"Server: +\S+:%d\b" % port)
    for _ in range(_START_SECONDS * 10):
        if process.returncode is not None:
            break
        if banner.search(_log_path().read_bytes()):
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


def _log_path() -> pathlib.Path:
    return state_directory() / "temporal.log"


def _failed(what: str) -> reasons.UsageError:
    return reasons.UsageError(f"The embedded Temporal {what}. Its log is {_log_path()}.")
