"""The kinds that a management cluster serves, and what differs between Cluster API versions."""

import dataclasses

from lab.support import objects
from lab.support.objects import Json

CORE = "cluster.x-k8s.io"
BOOTSTRAP = f"bootstrap.{CORE}"
CONTROL_PLANE = f"controlplane.{CORE}"
INFRASTRUCTURE = f"infrastructure.{CORE}"

PAUSED = f"{CORE}/paused"
CLUSTER_NAME = f"{CORE}/cluster-name"
TOKEN_FIELD = "spec.joinConfiguration.discovery.bootstrapToken.token"


@dataclasses.dataclass(frozen=True)
class Kind:
    name: str
    group: str
    version: str | None = None
    """None for a kind that follows the management cluster's Cluster API version."""
    namespaced: bool = True
    has_status: bool = True

    @property
    def plural(self) -> str:
        lower = self.name.lower()
        return lower[:-1] + "ies" if lower.endswith("y") else lower + "s"


BUILT_IN = (
    Kind("ConfigMap", "", "v1"),
    Kind("Event", "", "v1"),
    Kind("Secret", "", "v1"),
)
CUSTOM = (
    Kind("Cluster", CORE),
    Kind("Machine", CORE),
    Kind("MachinePool", CORE),
    Kind("KubeadmConfig", BOOTSTRAP),
    Kind("KubeadmConfigTemplate", BOOTSTRAP, has_status=False),
    Kind("KubeadmControlPlane", CONTROL_PLANE),
    Kind("AWSCluster", INFRASTRUCTURE, "v1beta2"),
    Kind("AWSMachine", INFRASTRUCTURE, "v1beta2"),
    Kind("AWSMachinePool", INFRASTRUCTURE, "v1beta2"),
    *(
        Kind(f"AWSCluster{how}Identity", INFRASTRUCTURE, "v1beta2", False, has_status=False)
        for how in ("Controller", "Role", "Static")
    ),
    Kind("AzureCluster", INFRASTRUCTURE, "v1beta1"),
    Kind("AzureClusterIdentity", INFRASTRUCTURE, "v1beta1"),
    Kind("AzureMachine", INFRASTRUCTURE, "v1beta1"),
    Kind("AzureMachinePool", INFRASTRUCTURE, "v1beta1"),
    Kind("LabCluster", INFRASTRUCTURE, "v1beta1"),
    Kind("LabMachine", INFRASTRUCTURE, "v1beta1"),
    Kind("LabMachinePool", INFRASTRUCTURE, "v1beta1"),
)
BY_NAME = {kind.name: kind for kind in (*BUILT_IN, *CUSTOM)}


@dataclasses.dataclass(frozen=True)
class Flags:
    """Where one Cluster API version keeps each of its status flags."""

    infrastructure: str
    control_plane: str
    bootstrap: str
    config: str


FLAGS = {
    "v1beta1": Flags(
        infrastructure="status.infrastructureReady",
        control_plane="status.controlPlaneReady",
        bootstrap="status.bootstrapReady",
        config="status.ready",
    ),
    "v1beta2": Flags(
        infrastructure="status.initialization.infrastructureProvisioned",
        control_plane="status.initialization.controlPlaneInitialized",
        bootstrap="status.initialization.bootstrapDataSecretCreated",
        config="status.initialization.dataSecretCreated",
    ),
}


def machine_field(kind: str, field: str) -> str:
    """Return the path of a Machine spec field, which a pool keeps in its template."""
    return f"spec.template.spec.{field}" if kind == "MachinePool" else f"spec.{field}"


def is_paused(cluster: Json, obj: Json) -> bool:
    """Whether a controller leaves `obj` alone."""
    annotations = objects.dig(obj, "metadata.annotations", {})
    return bool(objects.dig(cluster, "spec.paused")) or PAUSED in annotations


def initialized_cluster(api_version: str) -> Json:
    """Return the status patch of a Cluster whose control plane is up."""
    flags = FLAGS[api_version]
    condition = {
        "type": "ControlPlaneInitialized",
        "status": "True",
        "reason": "Initialized",
        "message": "",
        "lastTransitionTime": objects.timestamp(objects.now()),
    }
    return objects.merge(
        {"status": {"phase": "Provisioned", "conditions": [condition]}},
        objects.nest(flags.infrastructure, True),
        objects.nest(flags.control_plane, True),
    )


def node_reference(node: Json, *, name_only: bool = False) -> Json:
    name = objects.name_of(node)
    if name_only:
        return {"name": name}
    return {"apiVersion": "v1", "kind": "Node", "name": name, "uid": node["metadata"]["uid"]}
