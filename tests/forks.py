"""Runs a command in a fork of a process that has imported it: imports are most of its cost.

It is still a process of its own, with its own environment, folder, output and exit status.
"""

import atexit
import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from lab.support import process
from lab.worker import run_command as _run_afresh
from worker import cli

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    ["lab.support.process", *(f"worker.cli.commands.{c}" for c in cli.COMMANDS)]
)


def run(arguments, *, env, cwd, timeout):
    if env.get("PYTHONPATH") != str(Path(cli.__file__).parents[2]):  # another release
        return _run_afresh(arguments, env=env, cwd=cwd, timeout=timeout)
    words = ["tokenkeeper", *map(str, arguments)]
    with tempfile.TemporaryDirectory() as folder:
        outputs = [Path(folder, name) for name in ("stdout", "stderr")]
        given = (words, env, cwd, outputs, process.guarded_group())
        child = _CONTEXT.Process(target=_main, args=given)
        child.start()
        child.join(timeout)
        if child.exitcode is None:
            child.kill()
            child.join()
            raise subprocess.TimeoutExpired(words, timeout)
        return subprocess.CompletedProcess(words, child.exitcode, *map(Path.read_text, outputs))


def _main(words, env, cwd, outputs, group):
    os.setpgid(0, group)
    for number, path in enumerate(outputs, start=1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT), number)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    sys.argv = words
    try:
        cli.main()
    finally:
        atexit._run_exitfuncs()  # A fork skips them, and would leave its temporary keys on disk.
