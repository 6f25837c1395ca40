"""A stand-in for Cluster API's core controller, as far as bootstrap tokens depend on it.

It names each owner's data Secret, matches Nodes by exact provider ID, and so rebuilds the status
that a move drops. It does nothing while paused.
"""

from lab.controlplane import workload
from lab.support import kinds, kube, objects
from lab.support.objects import Json
from lab.upstream import controller

_OWNERS = ("Machine", "MachinePool")


class Core(controller.Controller):
    kinds = ("KubeadmConfig", *_OWNERS, "Cluster")

    def changed(self, kind: str, obj: Json) -> None:
        if kind == "KubeadmConfig":
            for reference in objects.dig(obj, "metadata.ownerReferences", []):
                self.enqueue(reference["kind"], reference["name"])
            return
        self.enqueue(kind, objects.name_of(obj))
        if kind == "Cluster":
            for owner_kind in _OWNERS:
                for owner in self.all_cached(owner_kind):
                    self.enqueue(owner_kind, objects.name_of(owner))

    def reconcile(self, kind: str, name: str) -> None:
        obj = self.cached(kind, name)
        parent = self.cached("Cluster", objects.dig(obj, "spec.clusterName", name))
        if not obj or not parent or kinds.is_paused(parent, obj):
            return
        if kind == "Cluster":
            if "status" not in obj:
                self._update(kind, obj, kinds.initialized_cluster(self.management.api_version))
        elif not self._name_data_secret(kind, obj):
            nodes = self._nodes(parent)
            status = self._machine_status if kind == "Machine" else self._pool_status
            self._update(kind, obj, status(obj, nodes))

    def _name_data_secret(self, kind: str, owner: Json) -> bool:
        """Copy the Secret's name from the config. Returns whether there was anything to copy."""
        field = kinds.machine_field(kind, "bootstrap.dataSecretName")
        config_name = objects.dig(owner, kinds.machine_field(kind, "bootstrap.configRef.name"), "")
        name = objects.dig(self.cached("KubeadmConfig", config_name), "status.dataSecretName")
        if not name or objects.dig(owner, field):
            return False
        with kube.ignoring(404):
            path = self.path(kind, objects.name_of(owner))
            self.management.kube.patch(path, objects.nest(field, name), controller.MANAGER)
        return True

    def _machine_status(self, machine: Json, nodes: dict[str, Json]) -> Json:
        flags = self.management.flags
        if not objects.dig(machine, "spec.bootstrap.dataSecretName"):
            return {"status": {"phase": "Pending"}}
        patch = objects.nest(flags.bootstrap, True)
        status: Json = {"phase": "Provisioning"}
        if provider_id := objects.dig(machine, "spec.providerID"):
            patch = objects.merge(patch, objects.nest(flags.infrastructure, True))
            status = {"phase": "Provisioned", **self._addresses(machine)}
        if objects.dig(machine, "status.nodeRef"):
            status["phase"] = "Running"
        elif node := nodes.get(provider_id):
            reference = kinds.node_reference(
                node, name_only=self.management.api_version != "v1beta1"
            )
            status |= {"phase": "Running", "nodeRef": reference}
        return objects.merge(patch, {"status": status})

    def _addresses(self, machine: Json) -> Json:
        if objects.dig(machine, "status.addresses"):
            return {}
        server = self.management.kube.get(self.path("LabMachine", objects.name_of(machine)))
        addresses = objects.dig(server, "spec.addresses")
        return {"addresses": addresses} if addresses else {}

    def _pool_status(self, pool: Json, nodes: dict[str, Json]) -> Json:
        if not objects.dig(pool, "spec.template.spec.bootstrap.dataSecretName"):
            return {"status": {"phase": "Pending"}}
        instances = objects.dig(pool, "spec.providerIDList", [])
        references = [kinds.node_reference(nodes[each]) for each in instances if each in nodes]
        missing = objects.dig(pool, "spec.replicas", 1) - len(references)
        phase = "ScalingUp" if missing > 0 else "ScalingDown" if missing < 0 else "Running"
        status: Json = {"phase": phase, "replicas": len(instances)}
        emptied = not instances and objects.dig(pool, "spec.replicas", 1) == 0
        # While no instance has a Node, upstream leaves the references to earlier ones in place.
        if references or (emptied and objects.dig(pool, "status.nodeRefs")):
            status["nodeRefs"] = references or None
        return objects.merge(
            {"status": status},
            objects.nest(self.management.flags.bootstrap, True),
            objects.nest(self.management.flags.infrastructure, True),
        )

    def _update(self, kind: str, obj: Json, patch: Json) -> None:
        if objects.merge(obj, patch) == obj:
            return
        # A conflict means that an event with the newer object is on its way.
        version = objects.nest("metadata.resourceVersion", obj["metadata"]["resourceVersion"])
        with kube.ignoring(404, 409):
            path = self.path(kind, objects.name_of(obj))
            self.management.kube.patch(f"{path}/status", patch | version, controller.MANAGER)

    def _nodes(self, parent: Json) -> dict[str, Json]:
        """Return a Cluster's Nodes by provider ID, from a watch that starts on first use."""
        server = controller.workload_of(parent)
        if server.url not in self._watches:
            self._watches[server.url] = server.kube.watch(workload.NODES, self._on_node)
        nodes = self._watches[server.url].items()
        return {node["spec"]["providerID"]: node for node in nodes if "providerID" in node["spec"]}

    def _on_node(self, _event: str, node: Json) -> None:
        provider_id = objects.dig(node, "spec.providerID", "")
        for kind in _OWNERS:
            for owner in self.all_cached(kind):
                spec = owner["spec"]
                if provider_id in {spec.get("providerID"), *spec.get("providerIDList", [])}:
                    self.enqueue(kind, objects.name_of(owner))
