"""Starts commands and workers as forks of a process that has imported the product.

Imports are most of what a start costs. A fork is still a process of its own, with its own
environment, folder, output, signals and exit status. tests/packaging and tests/deploy start afresh.
"""

import atexit
import contextlib
import multiprocessing
import multiprocessing.connection
import os
import signal
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

from lab.support import process
from worker import cli

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload([__name__, *(f"worker.cli.commands.{c}" for c in cli.COMMANDS)])
_PROGRAM = [sys.executable, "-m", "worker"]
_ROOT = str(Path(cli.__file__).parents[2])
# An exit status can be read only once, and starting a fork reads those of the others.
_lock = threading.Lock()


class Process(process.Process):
    def start(self):
        if not _is_this_release(self.command, self.env):
            super().start()
        elif not self.running:
            self._child = _Fork(self.command, self.env, self.log_path.parent, [self.log_path] * 2)


def run(command, *, env, cwd, timeout):
    if not _is_this_release(command, env):
        return process.run(command, env=env, cwd=cwd, timeout=timeout)
    with tempfile.TemporaryDirectory() as folder:
        outputs = [Path(folder, name) for name in ("stdout", "stderr")]
        child = _Fork(command, env, cwd, outputs)
        try:
            status = child.wait(timeout)
        finally:
            child.send_signal(signal.SIGKILL)
        return subprocess.CompletedProcess(command, status, *map(Path.read_text, outputs))


def _is_this_release(command, env):
    return list(command[: len(_PROGRAM)]) == _PROGRAM and env.get("PYTHONPATH") == _ROOT


class _Fork:
    """As much of `subprocess.Popen` as the lab uses."""

    def __init__(self, command, env, cwd, outputs):
        self._words = ["tokenkeeper", *map(str, command[len(_PROGRAM) :])]
        given = (self._words, env, cwd, outputs, process.guarded_group())
        self._child = _CONTEXT.Process(target=_main, args=given, daemon=True)
        with _lock:
            self._child.start()
        self.pid = self._child.pid

    def poll(self):
        with _lock:
            return self._child.exitcode

    def wait(self, timeout=None):
        if not multiprocessing.connection.wait([self._child.sentinel], timeout):
            raise subprocess.TimeoutExpired(self._words, timeout)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)


def _main(words, env, cwd, outputs, group):
    os.setpgid(0, group)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for number, path in enumerate(outputs, start=1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600), number)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    sys.argv = words
    try:
        cli.main()
    finally:
        atexit._run_exitfuncs()  # A fork skips them, and would leave its temporary keys on disk.
