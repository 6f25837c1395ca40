"""One of upstream's controllers, as a process that serves one namespace and listens nowhere."""

import os
from collections.abc import Sequence
from pathlib import Path

from lab import controlplane
from lab.support import process
from lab.upstream import controller
from lab.upstream.real import releases

AGENT = controller.MANAGER
"""How the controllers appear in an audit log, where they share a user with the worker."""

_WITH_CRD_MIGRATION = 10


class Manager(process.Process):
    def __init__(
        self,
        release: releases.Release,
        program: str,
        management: controlplane.Management,
        namespace: str,
        directory: Path,
        flags: Sequence[str] = (),
    ) -> None:
        directory.mkdir(parents=True)
        # A real install has this name for the program, and the field manager is taken from it.
        link = directory / controller.MANAGER
        link.symlink_to(release.directory / program)
        # No flag keeps the webhook server off other interfaces, and nothing here calls it. It
        # reads its certificate before it listens, so a pipe that nobody writes keeps it closed.
        for name in ("tls.crt", "tls.key"):
            os.mkfifo(directory / name)
        command: list[str | Path] = [
            link,
            f"--kubeconfig={management.kubeconfig_file(program)}",
            f"--namespace={namespace}",
            f"--webhook-cert-dir={directory}",
            "--health-addr=0",
            "--diagnostics-address=0",
            *flags,
        ]
        if release.minor >= _WITH_CRD_MIGRATION:
            command.append(
                "--skip-crd-migration-phases=StorageVersionMigration,CleanupManagedFields"
            )
        super().__init__(command, directory / f"{program}.log", release.env)

    def working(self) -> bool:
        return "Starting workers" in self.log()

    def errors(self, name: str) -> list[str]:
        """Return the log lines of an object's failed reconciliations."""
        lines = self.log().splitlines()
        return [line for line in lines if "Reconciler error" in line and f'/{name}"' in line]
