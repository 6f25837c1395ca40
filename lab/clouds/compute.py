"""A virtual machine scale set, as Resource Manager shows it and as its instances see it."""

import base64
import dataclasses
import time

from lab.clouds import rest
from lab.support.objects import Json

MAX_MODELS = 10

_MAX_CUSTOM_DATA = 65_535


@dataclasses.dataclass
class Operation:
    ends: float = 0.0
    error: str | None = None

    @property
    def running(self) -> bool:
        return time.monotonic() < self.ends

    def view(self) -> Json:
        if self.running:
            return {"status": "InProgress"}
        if self.error:
            return {"status": "Failed", "error": {"code": self.error, "message": "It failed."}}
        return {"status": "Succeeded"}


@dataclasses.dataclass
class ScaleSet:
    id: str
    tags: dict[str, str]
    models: list[bytes] = dataclasses.field(repr=False)
    """The custom data of every model so far, oldest first."""
    upgrade_mode: str | None = "Manual"
    orchestration_mode: str = "Uniform"
    instances: list[int] = dataclasses.field(default_factory=list)
    """The model that each instance was made from."""
    rollouts: list[str] = dataclasses.field(default_factory=list)
    operation: Operation = dataclasses.field(default_factory=Operation)
    operation_seconds: float = 0.0
    next_error: str | None = None
    """The code with which the next update fails, after it was accepted."""
    revision: int = 1

    @property
    def etag(self) -> str:
        return f'"{self.revision}"'

    def view(self) -> Json:
        """It never holds the custom data."""
        status = self.operation.view()["status"]
        properties: Json = {
            "provisioningState": "Updating" if self.operation.running else status,
            "orchestrationMode": self.orchestration_mode,
            "virtualMachineProfile": {"osProfile": {"adminUsername": "capi"}},
        }
        if self.upgrade_mode:
            properties["upgradePolicy"] = {"mode": self.upgrade_mode}
        return {
            "id": self.id,
            "name": self.id.rpartition("/")[2],
            "location": "westeurope",
            "etag": self.etag,
            "tags": self.tags,
            "sku": {"name": "Standard_D2s_v3", "capacity": len(self.instances)},
            "properties": properties,
        }

    def patch(self, body: Json, if_match: str | None) -> Operation:
        if if_match not in (None, "*", self.etag):
            raise rest.AzureError(412, "PreconditionFailed")
        if self.operation.running:
            raise rest.AzureError(409, "Conflict")
        profile = body.get("properties", {}).get("virtualMachineProfile", {})
        data = base64.b64decode(profile.get("osProfile", {}).get("customData", ""))
        if len(data) > _MAX_CUSTOM_DATA:
            raise rest.AzureError(400, "InvalidParameter")
        if "sku" in body or profile.keys() - {"osProfile"}:
            self.rollouts.append("an update changed more than the custom data")
        self.operation = Operation(time.monotonic() + self.operation_seconds, self.next_error)
        self.next_error = None
        if self.operation.error is None:
            self.update(data or None, body.get("tags"))
        return self.operation

    def update(self, data: bytes | None, tags: dict[str, str] | None) -> None:
        """Tags are replaced as a whole."""
        self.revision += 1
        if tags is not None:
            self.tags = tags
        if data is not None and data != self.models[-1]:
            self.models.append(data)
            if self.upgrade_mode in ("Automatic", "Rolling") and self.instances:
                self.rollouts.append(f"a new model in upgrade mode {self.upgrade_mode}")

    def launch(self) -> bytes:
        latest = len(self.models) - 1
        if self.orchestration_mode == "Uniform" and len({*self.instances, latest}) > MAX_MODELS:
            raise rest.AzureError(409, "OperationNotAllowed")
        self.instances.append(latest)
        self.revision += 1
        return self.models[latest]
