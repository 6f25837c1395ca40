"""A scene in which the real controllers run, and the real clusterctl moves."""

import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import ClassVar

from lab import controlplane, scene, worker
from lab.capi import cluster, owners
from lab.support import kinds, objects, process, wait
from lab.support.objects import Json
from lab.upstream.real import managers, providers, servers

_PATIENCE = 240


class RealScene(scene.Scene):
    """The stand-ins `bootstrap` and `core` never start. Ask `manager` what the real ones said.

    The real core takes a pool's instances from its infrastructure object: use `set_instances`.
    """

    imitated_pools: ClassVar[tuple[str, ...]] = (
        "LabMachinePool",
        "AWSMachinePool",
        "AzureMachinePool",
    )
    """The kinds that no real provider keeps, so that the lab marks them ready."""

    def __init__(self, lab: servers.RealLab, *, ttl: float = 12) -> None:
        super().__init__(lab, api_version=lab.release.api_version, ttl=ttl, name="real")
        self.release = lab.release
        self.managers: dict[tuple[controlplane.Management, str], managers.Manager] = {}

    def manager(self, program: str = "kubeadm-bootstrap") -> managers.Manager:
        return self.managers[self.management, program]

    def add_cluster(
        self,
        name: str,
        *,
        infrastructure: Json | None = None,
        labels: Mapping[str, str] | None = None,
    ) -> cluster.Cluster:
        added = super().add_cluster(name, infrastructure=infrastructure, labels=labels)
        self._add_authority(added)
        self._add_control_plane(added)
        wait.until(lambda: _is_initialized(added), f"the core to take up {name}", _PATIENCE)
        return added

    def set_instances(self, pool: owners.Pool, *provider_ids: str) -> None:
        """List a pool's instances as its provider would, and wait until the core has them."""
        path, instances = pool.infrastructure_path, list(provider_ids)
        pool.management.kube.patch(path, {"spec": {"providerIDList": instances}})
        pool.management.kube.patch(f"{path}/status", {"status": {"replicas": len(instances)}})
        wait.until(lambda: pool.instances() == instances, f"the instances of {pool}", _PATIENCE)

    def move_arguments(self) -> list[str]:
        """Return the arguments of a `clusterctl move` from the source to the target."""
        return [
            f"--kubeconfig={self.source.kubeconfig_file('clusterctl')}",
            f"--to-kubeconfig={self.target.kubeconfig_file('clusterctl')}",
            f"--namespace={self.namespace}",
        ]

    def clusterctl(self, *arguments: str | Path) -> subprocess.CompletedProcess[str]:
        """Run clusterctl, in an environment that also suits its plugin `tokenkeeper`."""
        settings = {"ttl": f"{self.ttl:g}s"}
        env = worker.environment(self.directory, self.temporal, settings, self.release.env)
        command = [self.release.directory / "clusterctl", *arguments]
        self.outputs.append(process.run(command, env=env, cwd=self.directory, timeout=_PATIENCE))
        return self.outputs[-1]

    def follow_move(self) -> None:
        """Point every handle at the target."""
        for each in self.clusters:
            each.management = self.target

    def _start_upstream(self, management: controlplane.Management) -> None:
        self.cleanup.enter_context(
            providers.Providers(management, self.namespace, self.imitated_pools)
        )
        flags = {
            "core": [],
            "kubeadm-bootstrap": [
                f"--bootstrap-token-ttl={self.ttl:g}s",
                "--feature-gates=KubeadmBootstrapFormatIgnition=true",
            ],
        }
        for program, own in flags.items():
            path, env = self.release.directory / program, self.release.env
            self._start_manager(path, management, flags=[*own, *self.release.flags], env=env)

    def _start_manager(
        self,
        program: Path,
        management: controlplane.Management,
        *,
        flags: Sequence[str],
        env: Mapping[str, str],
    ) -> None:
        directory = self.directory / f"{management.directory.name}-{program.name}"
        manager = managers.Manager(
            program, management, self.namespace, directory, flags=flags, env=env
        )
        self.managers[management, program.name] = manager
        self.cleanup.callback(manager.kill)
        manager.start()
        manager.wait_until(manager.working)

    def _add_authority(self, of: cluster.Cluster) -> None:
        pair = {
            "tls.crt": self.workload.authority.certificate.decode(),
            "tls.key": (self.workload.directory / "ca.key").read_text(),
        }
        metadata = {"labels": {kinds.CLUSTER_NAME: of.name}}
        body = {"metadata": metadata, "type": f"{kinds.CORE}/secret", "stringData": pair}
        of.management.create("Secret", self.namespace, f"{of.name}-ca", body)

    def _add_control_plane(self, of: cluster.Cluster) -> None:
        kind = servers.CONTROL_PLANE
        head = {"apiVersion": f"{kind.group}/{kind.version}", "kind": kind.name}
        where = {"name": of.name, "namespace": self.namespace}
        of.management.kube.apply(head | {"metadata": where, "spec": {}})
        reference = {"apiGroup": kind.group, "kind": kind.name, "name": of.name}
        if self.api_version == "v1beta1":
            reference = head | where
        of.patch({"spec": {"controlPlaneRef": reference}})


def _is_initialized(handle: cluster.Cluster) -> bool:
    found = handle.read()
    conditions = {it["type"]: it["status"] for it in objects.dig(found, "status.conditions", [])}
    return (
        objects.dig(found, "status.observedGeneration") == found["metadata"]["generation"]
        and conditions.get("ControlPlaneInitialized") == "True"
    )
