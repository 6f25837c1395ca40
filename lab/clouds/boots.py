"""What Azure shows of a boot: plain virtual machines, instance views, and serial logs in blobs."""

import dataclasses
import secrets

from werkzeug import wrappers

from lab.clouds import rest
from lab.support.objects import Json

BLOBS = "blobs"

_PAGE = 512


@dataclasses.dataclass
class Log:
    end: bytes
    before: int = 0
    """How many bytes come before that. They are made up when asked for."""
    url: str | None = None
    """In place of the lab's, as a storage account of the tenant's own would have."""


class Boots:
    """Each table is by resource ID, in lower case."""

    def __init__(self) -> None:
        self.machines: dict[str, Json] = {}
        self.failures: dict[str, tuple[str, str]] = {}
        """An instance view's error code and message."""
        self.logs: dict[str, Log] = {}
        self.bytes_served = 0
        self.signature = secrets.token_hex(16)

    def answer(self, request: wrappers.Request) -> wrappers.Response | None:
        """None if the request is about something else."""
        id, _, last = request.path.lower().rpartition("/")
        if last == "instanceview":
            return rest.answer({"statuses": [self._status(id)]})
        if last == "retrievebootdiagnosticsdata":
            if id not in self.logs:
                raise rest.AzureError(409, "OperationNotAllowed")
            ours = f"{request.host_url}{BLOBS}{id}?sig={self.signature}"
            return rest.answer({"serialConsoleLogBlobUri": self.logs[id].url or ours})
        if id.endswith("/microsoft.compute/virtualmachines"):
            if request.path.lower() not in self.machines:
                raise rest.AzureError(404, "ResourceNotFound")
            return rest.answer(self.machines[request.path.lower()])
        return None

    def blob(self, request: wrappers.Request) -> wrappers.Response:
        """A page blob, which ends in NULs. It wants its signature, and must get no bearer token."""
        if request.args.get("sig") != self.signature or "Authorization" in request.headers:
            return wrappers.Response(status=403)
        log = self.logs[request.path.removeprefix(f"/{BLOBS}")]
        end = log.end + bytes(-(log.before + len(log.end)) % _PAGE)
        size = log.before + len(end)
        if request.method == "HEAD":
            return wrappers.Response(iter(()), headers={"Content-Length": str(size)})
        first, stop = (request.range and request.range.range_for_length(size)) or (0, size)
        body = (b"\n" * max(log.before - first, 0) + end[max(first - log.before, 0) :])[
            : stop - first
        ]
        self.bytes_served += len(body)
        return wrappers.Response(body, 206 if request.range else 200)

    def _status(self, id: str) -> Json:
        if id not in self.failures:
            return {"code": "ProvisioningState/succeeded", "level": "Info"}
        code, message = self.failures[id]
        return {"code": f"ProvisioningState/failed/{code}", "level": "Error", "message": message}
