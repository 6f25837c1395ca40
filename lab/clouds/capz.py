"""A pool on Azure, kept by a stand-in for CAPZ."""

import base64
import hashlib
from typing import Any, Literal

from lab import controlplane, scene, upstream
from lab.clouds import azure, certificates, entra, pool, server
from lab.support import kinds, objects
from lab.support.objects import Json

HASH_TAG = "capz-custom-data-hash"
HASH_ANNOTATION = "sigs.k8s.io/cluster-api-provider-azure-vmss-custom-data-hash"
OWNER_TAG = "sigs.k8s.io_cluster-api-provider-azure_cluster_"

_SCALED_OUTSIDE = f"{kinds.CORE}/replicas-managed-by"
_IDENTITY_TYPES = {
    "secret": "ServicePrincipal",
    "certificate": "ServicePrincipalCertificate",
    "managed": "UserAssignedMSI",
}


class AzurePool(pool.CloudPool):
    """With `hash_tag`, CAPZ is v1.21.2 or later and delivers new data only when it scales up.

    Without it, CAPZ keeps the hash in an annotation and delivers every change; like the oldest
    such versions, it also takes a tag that it does not know for a new model. The `managed`
    identity is one that only CAPZ can use, so the worker falls back on its own.
    """

    cluster_kind = "AzureCluster"
    pool_kind = "AzureMachinePool"
    also_watched = ("Cluster", "KubeadmConfig")

    def __init__(
        self,
        story: scene.Scene,
        cloud: azure.AzureCloud,
        name: str = "pool",
        *,
        identity: Literal["secret", "certificate", "managed"] = "secret",
        hash_tag: bool = True,
        flexible: bool = False,
        **options: Any,
    ) -> None:
        self.cloud, self._identity = cloud, identity
        self._hash_tag, self._flexible = hash_tag, flexible
        story.secrets[cloud.env["AZURE_CLIENT_SECRET"]] = "the worker's Azure client secret"
        super().__init__(story, name, **options)

    @property
    def writes(self) -> list[server.Write]:
        return [w for w in self.cloud.writes if w.resource.lower() == self.scale_set.id.lower()]

    def launch(self) -> bytes:
        with self.cloud.lock:
            return self.scale_set.launch()

    def versions(self) -> list[bytes]:
        return list(self.scale_set.models)

    def _cluster_spec(self) -> Json:
        management, name = self.cluster.management, f"{self.cluster.name}-identity"
        application = self.cloud.directory.register(name)
        self.scene.secrets[application.secret] = "the cluster's Azure client secret"
        material = application.secret.encode()
        if self._identity == "certificate":
            pair = certificates.self_signed()
            material = pair.key + pair.certificate
        data = {"clientSecret": objects.encode(material)}
        management.create("Secret", self.namespace, name, {"data": data})
        identity = {
            "type": _IDENTITY_TYPES[self._identity],
            "tenantID": entra.TENANT,
            "clientID": application.client_id,
            "clientSecret": {"name": name, "namespace": self.namespace},
            "allowedNamespaces": {"list": [self.namespace]},
        }
        management.create("AzureClusterIdentity", self.namespace, name, {"spec": identity})
        return {
            "location": "westeurope",
            "subscriptionID": azure.SUBSCRIPTION,
            "resourceGroup": self.namespace,
            "identityRef": {"kind": "AzureClusterIdentity", "name": name},
        }

    def _pool_spec(self) -> Json:
        return {
            "location": "westeurope",
            "orchestrationMode": "Flexible" if self._flexible else "Uniform",
            "template": {"vmSize": "Standard_D2s_v3", "osDisk": {"osType": "Linux"}},
        }

    def _create_resource(self, data: bytes) -> None:
        self.scale_set = self.cloud.add_scale_set(self.namespace, self.name, data, self._tags(data))
        self.scale_set.rollouts = self._rollouts
        if self._flexible:
            self.scale_set.orchestration_mode, self.scale_set.upgrade_mode = "Flexible", None
        provider_id = {"spec": {"providerID": f"azure://{self.scale_set.id}"}}
        self.cluster.management.kube.patch(self.pool.infrastructure_path, provider_id)
        self._note_hash(self.cluster.management, data)

    def _converge(
        self, management: controlplane.Management, pool: Json, own: Json, secret: Json
    ) -> None:
        data = objects.secret_data(secret)["value"]
        noted = objects.dig(own, "metadata.annotations", {}).get(HASH_ANNOTATION)
        changed = not self._hash_tag and noted != _hash(data)
        with self.cloud.lock:
            if self.scale_set.operation.running:
                raise upstream.controller.ReconcileError("an operation is in flight")
            surge = not self._hash_tag and self.scale_set.tags != self._tags(data)
            missing = self._instances_missing(pool)
            if surge:
                self._rollouts.append("the scale set's tags changed")
            if changed or surge or missing:
                self.scale_set.update(data, self._tags(data))
            for _ in range(missing):
                self.scale_set.launch()
        if changed:
            self._note_hash(management, data)

    def _instances_missing(self, pool: Json) -> int:
        if _SCALED_OUTSIDE in objects.dig(pool, "metadata.annotations", {}):
            return 0
        replicas: int = objects.dig(pool, "spec.replicas", 1)
        return max(replicas - len(self.scale_set.instances), 0)

    def _tags(self, data: bytes) -> dict[str, str]:
        owned = {OWNER_TAG + self.cluster.name: "owned"}
        return owned | {HASH_TAG: _hash(data)} if self._hash_tag else owned

    def _note_hash(self, management: controlplane.Management, data: bytes) -> None:
        if not self._hash_tag:
            annotation = {"metadata": {"annotations": {HASH_ANNOTATION: _hash(data)}}}
            management.kube.patch(
                management.path(self.pool_kind, self.namespace, self.name), annotation
            )


def _hash(data: bytes) -> str:
    return hashlib.sha256(base64.b64encode(data)).hexdigest()
