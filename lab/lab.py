"""The servers that scenes share. They take seconds to start, so a whole test run uses one set."""

import concurrent.futures
import json
import shutil
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Self, TypeVar

from lab import controlplane
from lab.support import process
from lab.temporal import Temporal

MANAGEMENT_CLUSTERS = {"management": "v1beta2", "target": "v1beta2", "legacy": "v1beta1"}
PARTS = (*MANAGEMENT_CLUSTERS, "workload", "temporal")

Server = controlplane.ApiServer | Temporal
S = TypeVar("S", bound=Server)


class Lab:
    """Starts the given `parts` when entered, and leaves nothing behind.

    `schemas` is a folder of real CRDs, `ui` turns on Temporal's web UI, and `dynamic_config` is
    passed to Temporal.
    """

    def __init__(
        self,
        parts: Collection[str] = PARTS,
        *,
        schemas: Path | None = None,
        ui: bool = False,
        dynamic_config: Mapping[str, object] | None = None,
        directory: Path | None = None,
    ) -> None:
        if unknown := set(parts) - set(PARTS):
            raise ValueError(f"a lab has no {', '.join(unknown)}; choose from {', '.join(PARTS)}")
        self._temporary = directory is None
        self.directory = directory or process.scratch_directory()
        self.descriptor = self.directory / "lab.json"
        self.schemas = schemas.absolute() if schemas else None
        self._ui, self._dynamic_config = ui, dynamic_config
        self.servers = {part: self._server(part, self.directory / part) for part in parts}

    @classmethod
    def attach(cls, descriptor: Path) -> Self:
        """Use a lab that another process runs. Do not enter or stop the result."""
        described = json.loads(descriptor.read_text())
        schemas = Path(described["schemas"]) if described["schemas"] else None
        return cls(described["parts"], schemas=schemas, directory=Path(described["directory"]))

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def management(self) -> controlplane.Management:
        return self._part("management", controlplane.Management)

    @property
    def target(self) -> controlplane.Management:
        """A second v1beta2 management cluster, to move to."""
        return self._part("target", controlplane.Management)

    @property
    def legacy(self) -> controlplane.Management:
        """A v1beta1 management cluster."""
        return self._part("legacy", controlplane.Management)

    @property
    def workload(self) -> controlplane.Workload:
        return self._part("workload", controlplane.Workload)

    @property
    def temporal(self) -> Temporal:
        return self._part("temporal", Temporal)

    def start(self) -> Self:
        try:
            with concurrent.futures.ThreadPoolExecutor(len(PARTS)) as pool:
                for started in [pool.submit(server.start) for server in self.servers.values()]:
                    started.result()
        except BaseException:
            self.stop()
            raise
        self.describe(self.descriptor)
        return self

    def stop(self) -> None:
        for server in self.servers.values():
            server.stop()
        self.descriptor.unlink(missing_ok=True)
        if self._temporary:
            shutil.rmtree(self.directory, ignore_errors=True)

    def describe(self, path: Path) -> None:
        """Write, in one step, the file that `attach` reads."""
        described = {
            "directory": str(self.directory),
            "parts": list(self.servers),
            "schemas": str(self.schemas) if self.schemas else None,
        }
        draft = path.with_suffix(".draft")
        draft.write_text(json.dumps(described, indent=2))
        draft.replace(path)

    def _server(self, part: str, directory: Path) -> Server:
        if part in MANAGEMENT_CLUSTERS:
            return controlplane.Management(
                directory, MANAGEMENT_CLUSTERS[part], schemas=self.schemas
            )
        if part == "workload":
            return controlplane.Workload(directory)
        return Temporal(directory, ui=self._ui, dynamic_config=self._dynamic_config)

    def _part(self, part: str, expected: type[S]) -> S:
        server = self.servers.get(part)
        if not isinstance(server, expected):
            raise LookupError(f"this lab was started without the part {part!r}")
        return server
