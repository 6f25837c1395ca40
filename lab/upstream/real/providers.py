"""A stand-in for the infrastructure and control plane providers that the real core waits for."""

from collections.abc import Iterable

from lab import controlplane
from lab.support import kinds, kube, objects
from lab.support.objects import Json
from lab.upstream import controller
from lab.upstream.real import servers

_RETRY = 0.2
_INFRASTRUCTURE = ("LabCluster", "AWSCluster", "AzureCluster", "LabMachine")


class Providers(controller.Controller):
    """Marks each object ready once its Cluster is reachable; a LabMachine, once it has a server."""

    def __init__(
        self, management: controlplane.Management, namespace: str, pools: Iterable[str]
    ) -> None:
        super().__init__(management, namespace)
        self.kinds = (*_INFRASTRUCTURE, *pools, servers.CONTROL_PLANE.name)

    def path(self, kind: str, name: str | None = None) -> str:
        if kind != (own := servers.CONTROL_PLANE).name:
            return super().path(kind, name)
        collection = f"/apis/{own.group}/{own.version}/namespaces/{self.namespace}/{own.plural}"
        return f"{collection}/{name}" if name else collection

    def changed(self, kind: str, obj: Json) -> None:
        self.enqueue(kind, objects.name_of(obj))

    def reconcile(self, kind: str, name: str) -> float | None:
        obj = self.cached(kind, name)
        if not obj or objects.dig(obj, "status.ready"):
            return None
        if kind == "LabMachine" and not objects.dig(obj, "spec.providerID"):
            return None
        if not self._cluster_is_reachable(obj):
            return _RETRY
        status: Json = {"ready": True}
        if kind == servers.CONTROL_PLANE.name:
            status["initialized"] = True
        if addresses := objects.dig(obj, "spec.addresses"):
            status["addresses"] = addresses
        with kube.ignoring(404):
            self.management.kube.patch(f"{self.path(kind, name)}/status", {"status": status})
        return None

    def _cluster_is_reachable(self, obj: Json) -> bool:
        name = objects.dig(obj, "metadata.labels", {}).get(kinds.CLUSTER_NAME)
        cluster = name and self.management.kube.get(self.path("Cluster", name))
        if not cluster or kinds.is_paused(cluster, obj):
            return False
        return self.management.kube.get(self.path("Secret", f"{name}-kubeconfig")) is not None
