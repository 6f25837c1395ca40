"""The objects of a converted pool, made from the live ones without what controllers wrote."""

import copy

from tokenkeeper import annotations, reasons, stores
from tokenkeeper.documents import Json
from tokenkeeper.split import fetch

_TOPOLOGY_NAME = "topology.cluster.x-k8s.io/pool-name"
_CLONED_FROM = "cluster.x-k8s.io/cloned-from-name"
_SCALED_OUTSIDE = "cluster.x-k8s.io/replicas-managed-by"
# The first two are copies of the whole object, token included.
_LIVE_ANNOTATIONS = (
    "cluster.x-k8s.io/conversion-data",
    "kubectl.kubernetes.io/last-applied-configuration",
    annotations.FINGERPRINT,
)


def topology_name(pool: Json) -> str | None:
    """The pool's name in its Cluster's topology, if it comes from a ClusterClass."""
    labels: dict[str, str] = pool["metadata"].get("labels") or {}
    return labels.get(_TOPOLOGY_NAME)


def config_spec(config: Json, store: stores.Address, command: str) -> Json:
    """Converting what is already converted replaces the script and the command."""
    spec: Json = copy.deepcopy(config.get("spec", {}))
    discovery = spec.setdefault("joinConfiguration", {}).setdefault("discovery", {})
    discovery.pop("bootstrapToken", None)
    discovery.pop("tlsBootstrapToken", None)
    discovery["file"] = {"kubeConfigPath": fetch.DISCOVERY_PATH}
    script = {
        "path": fetch.SCRIPT_PATH,
        "owner": "root:root",
        "permissions": "0700",
        "content": fetch.script(store.kind),
    }
    files = [f for f in spec.get("files", ()) if f.get("path") != fetch.SCRIPT_PATH]
    commands = [c for c in spec.get("preKubeadmCommands", ()) if fetch.SCRIPT_PATH not in c]
    return spec | {"files": [*files, script], "preKubeadmCommands": [*commands, command]}


def kubeadm_config(config: Json, spec: Json) -> Json:
    """The null makes one `kubectl apply` swap the kinds of discovery: kubeadm refuses both."""
    manifest = _declared(config | {"spec": spec})
    manifest["spec"]["joinConfiguration"]["discovery"]["bootstrapToken"] = None
    return manifest


def machine_pool(pool: Json, store: stores.Address) -> Json:
    manifest = _declared(pool)
    spec = manifest["spec"]
    spec.pop("providerIDList", None)
    spec["template"]["spec"]["bootstrap"].pop("dataSecretName", None)
    if _SCALED_OUTSIDE in manifest["metadata"].get("annotations", {}):
        spec.pop("replicas", None)
    _annotate(manifest, store)
    return manifest


def config_template(config: Json, spec: Json) -> Json:
    """A new one, because the store's name in it is one pool's and the old one may be shared."""
    metadata = config["metadata"]
    name = (metadata.get("annotations") or {}).get(_CLONED_FROM, metadata["name"])
    return {
        "apiVersion": config["apiVersion"],
        "kind": "KubeadmConfigTemplate",
        "metadata": {"name": f"{name}-split", "namespace": metadata["namespace"]},
        "spec": {"template": {"spec": spec}},
    }


def topology_cluster(cluster: Json, name: str, store: stores.Address) -> Json:
    manifest = _declared(cluster)
    workers = manifest["spec"].get("topology", {}).get("workers", {})
    entry = next((p for p in workers.get("machinePools", ()) if p["name"] == name), None)
    if entry is None:
        raise reasons.UsageError(
            f"The topology of Cluster {cluster['metadata']['name']} has no machine pool {name}."
        )
    _annotate(entry, store)
    return manifest


def _declared(live: Json) -> Json:
    metadata = live["metadata"]
    notes = metadata.get("annotations") or {}
    kept = {key: metadata.get(key) for key in ("name", "namespace", "labels")}
    kept["annotations"] = {k: v for k, v in notes.items() if k not in _LIVE_ANNOTATIONS}
    return {
        "apiVersion": live["apiVersion"],
        "kind": live["kind"],
        "metadata": {key: value for key, value in kept.items() if value},
        "spec": copy.deepcopy(live["spec"]),
    }


def _annotate(holder: Json, store: stores.Address) -> None:
    holder.setdefault("metadata", {}).setdefault("annotations", {})[annotations.STORE] = str(store)
