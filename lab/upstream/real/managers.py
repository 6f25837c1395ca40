"""One of upstream's controllers, as a process that serves one namespace and listens nowhere."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from lab import controlplane
from lab.support import process
from lab.upstream import controller

AGENT = controller.MANAGER
"""How the controllers appear in an audit log, where they share a user with the worker."""


class Manager(process.Process):
    def __init__(
        self,
        program: Path,
        management: controlplane.Management,
        namespace: str,
        directory: Path,
        *,
        flags: Sequence[str],
        env: Mapping[str, str],
    ) -> None:
        directory.mkdir(parents=True)
        # A real install has this name for the program, and the field manager is taken from it.
        link = directory / controller.MANAGER
        link.symlink_to(program)
        # No flag keeps the webhook server off other interfaces, and nothing here calls it. It
        # reads its certificate before it listens, so a pipe that nobody writes keeps it closed.
        for name in ("tls.crt", "tls.key"):
            os.mkfifo(directory / name)
        command: list[str | Path] = [
            link,
            f"--kubeconfig={management.kubeconfig_file(program.name)}",
            f"--namespace={namespace}",
            f"--webhook-cert-dir={directory}",
            "--health-addr=0",
            "--diagnostics-address=0",
            *flags,
        ]
        super().__init__(
            command, directory / f"{program.name}.log", {"HOME": str(directory), **env}
        )

    def working(self) -> bool:
        return "Starting workers" in self.log()

    def errors(self, name: str) -> list[str]:
        """Return the log lines of an object's failed reconciliations."""
        lines = self.log().splitlines()
        return [line for line in lines if "Reconciler error" in line and f'/{name}"' in line]
