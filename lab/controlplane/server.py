"""One etcd and one kube-apiserver: what management and workload clusters have in common."""

import datetime
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import yaml

from lab.controlplane import audit, pki
from lab.support import kube, objects, process, programs

LAB_USER = "lab"
ADMINS = ("system:masters",)

# Fewer garbage collections, for memory that the lab can spare and CPU that it cannot.
GO_ENV = {"GOGC": "200"}

_UNUSED_APIS = (
    "autoscaling/v1",
    "autoscaling/v2",
    "batch/v1",
    "node.k8s.io/v1",
    "resource.k8s.io/v1",
)


class ApiServer:
    """A control plane whose whole state is in one folder.

    Any process can use it by naming that folder. Only the one that started it can stop it.
    """

    def __init__(self, directory: Path, host: str | None = None) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self.directory = directory
        self.authority = pki.Authority(directory)
        port_file = directory / "port"
        if not port_file.exists():
            port_file.write_text(str(process.free_port()))
        self.port = int(port_file.read_text())
        host_file = directory / "host"
        if host:
            host_file.write_text(host)
        self.host = host_file.read_text() if host_file.exists() else process.LOOPBACK
        self.endpoint = f"{self.host}:{self.port}"
        self.url = f"https://{self.endpoint}"
        self.kubeconfig = self.kubeconfig_file(LAB_USER)
        self.kube = kube.Kube.from_kubeconfig(self.kubeconfig)
        self._audit = audit.AuditLog(directory / "audit.log")
        self._processes: list[process.Process] = []

    def __enter__(self) -> Self:
        try:
            return self.start()
        except BaseException:
            self._kill()
            raise

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> Self:
        """Start, or start again with the same address and data."""
        if not self._processes:
            etcd_port = process.free_port()
            etcd = self._launch("etcd", self._etcd_flags(etcd_port))
            etcd.wait_until(lambda: process.listening(etcd_port))
            self._launch("kube-apiserver", self._flags(etcd_port)).wait_until(self._ready)
            self._prepare()
        return self

    def stop(self) -> None:
        """End the servers abruptly, as a crash would. Their data stays."""
        if not self._processes and process.listening(self.port, self.host):
            raise process.ProcessError(
                f"{self.directory.name} belongs to another process. "
                "To stop a control plane in a test, start one of your own."
            )
        self._kill()

    def writes(
        self,
        *,
        user: str | None = None,
        namespace: str | None = None,
        resource: str | None = None,
        since: datetime.datetime | None = None,
    ) -> list[audit.Write]:
        return [
            write
            for write in self._audit.read()
            if user in {None, write.user}
            and namespace in {None, write.namespace}
            and resource in {None, write.resource}
            and (since is None or write.time >= since)
        ]

    def kubeconfig_for(
        self, user: str, groups: Sequence[str] = ADMINS, *, url: str | None = None
    ) -> str:
        """Return a kubeconfig with a new certificate for the user."""
        pair = self.authority.issue(user, groups)
        credentials = {
            "client-certificate-data": objects.encode(pair.certificate),
            "client-key-data": objects.encode(pair.key),
        }
        return self.kubeconfig_with(credentials, url=url)

    def kubeconfig_with(self, credentials: objects.Json, *, url: str | None = None) -> str:
        name = self.directory.name
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": name, "cluster": self._cluster_entry(url)}],
            "users": [{"name": name, "user": credentials}],
            "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
            "current-context": name,
        }
        return yaml.safe_dump(config)

    def kubeconfig_file(self, user: str, groups: Sequence[str] = ADMINS) -> Path:
        """Return the file with the user's kubeconfig, made on first use."""
        path = self.directory / f"{user}.kubeconfig"
        if not path.exists():
            path.touch(0o600)
            path.write_text(self.kubeconfig_for(user, groups))
        return path

    def _cluster_entry(self, url: str | None = None) -> objects.Json:
        authority = objects.encode(self.authority.certificate)
        return {"server": url or self.url, "certificate-authority-data": authority}

    def _prepare(self) -> None:
        """Finish starting, once the API server answers."""

    def _launch(self, program: str, flags: Sequence[str]) -> process.Process:
        log = self.directory / f"{program}.log"
        child = process.Process([programs.find(program), *flags], log, GO_ENV)
        self._processes.append(child)
        child.start()
        return child

    def _kill(self) -> None:
        while self._processes:
            self._processes.pop().kill()

    def _ready(self) -> bool:
        try:
            self.kube.read("/readyz")
            self.kube.read("/api/v1/namespaces/kube-public")
        except kube.KubeError:
            return False
        return True

    def _etcd_flags(self, port: int) -> list[str]:
        clients = f"http://{process.LOOPBACK}:{port}"
        peers = f"http://{process.LOOPBACK}:{process.free_port()}"
        return [
            f"--data-dir={self.directory / 'etcd'}",
            f"--listen-client-urls={clients}",
            f"--advertise-client-urls={clients}",
            f"--listen-peer-urls={peers}",
            f"--initial-advertise-peer-urls={peers}",
            f"--initial-cluster=default={peers}",
            "--unsafe-no-fsync",
        ]

    def _flags(self, etcd_port: int) -> list[str]:
        serving = self.authority.issue("kube-apiserver").write(self.directory / "serving.pem")
        signing = self.directory / "service-accounts.key"
        if not signing.exists():
            signing.write_bytes(pki.private_pem(pki.new_key()))
        policy = self.directory / "audit-policy.json"
        policy.write_text(json.dumps(audit.POLICY))
        return [
            f"--etcd-servers=http://{process.LOOPBACK}:{etcd_port}",
            f"--bind-address={self.host}",
            f"--advertise-address={self.host}",
            f"--secure-port={self.port}",
            f"--tls-cert-file={serving}",
            f"--tls-private-key-file={serving}",
            f"--client-ca-file={self.authority.certificate_path}",
            f"--service-account-issuer={self.url}",
            f"--service-account-key-file={signing}",
            f"--service-account-signing-key-file={signing}",
            f"--audit-policy-file={policy}",
            f"--audit-log-path={self._audit.path}",
            "--audit-log-maxsize=100000",
            "--authorization-mode=RBAC",
            "--enable-bootstrap-token-auth",
            "--service-cluster-ip-range=10.96.0.0/24",
            "--endpoint-reconciler-type=none",
            # etcd 3.4 cannot serve the streaming lists that a watch without a version needs.
            "--feature-gates=WatchList=false",
            "--runtime-config=" + ",".join(f"{api}=false" for api in _UNUSED_APIS),
            "--disable-admission-plugins=RuntimeClass,TaintNodesByCondition",
            "--enable-priority-and-fairness=false",
            "--profiling=false",
        ]
