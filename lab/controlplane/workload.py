"""A workload cluster: an API server with Kubernetes' real token cleaner and signer."""

import contextlib
from collections.abc import Mapping, Sequence
from pathlib import Path

from lab.controlplane import kubeadm, server
from lab.support import tokens, wait
from lab.support.objects import Json

NODES = "/api/v1/nodes"
CLUSTER_INFO = "/api/v1/namespaces/kube-public/configmaps/cluster-info"
_REVOKED = "/api/v1/namespaces/kube-system/configmaps/capi-tokenkeeper-revoked"
CONTROLLERS_USER = "kube-controller-manager"

_SIGNING_TIME = 5


class Workload(server.ApiServer):
    """Methods that name a token take its ID or its whole value."""

    def token(self, token: str) -> tokens.Token | None:
        secret = self.kube.get(tokens.path(token))
        return tokens.Token.from_secret(secret) if secret else None

    def create_token(
        self,
        value: str | None = None,
        *,
        ttl: float | None = None,
        description: str = "made by hand",
    ) -> tokens.Token:
        """Create a token as a user would. Without a `ttl` in seconds, it never expires."""
        manifest = tokens.manifest(value or tokens.generate(), ttl, description)
        return tokens.Token.from_secret(self.kube.create(tokens.SECRETS, manifest))

    def delete_token(self, token: str) -> None:
        self.kube.delete(tokens.path(token))

    def expire_token(self, token: str) -> None:
        """Move a token's expiry to now, and wait until the cleaner or a renewal gets to it."""
        patch = {"stringData": {"expiration": tokens.expiration(0)}}
        expired = tokens.Token.from_secret(self.kube.patch(tokens.path(token), patch))
        wait.until(lambda: self.token(token) != expired, f"the cleaner to take {expired.id}")

    def is_valid(self, token: str) -> bool:
        """Whether the token's Secret exists, is armed and has not expired."""
        found = self.token(token)
        return found is not None and found.valid and token in {found.id, found.value}

    def is_signed(self, token: str) -> bool:
        return f"jws-kubeconfig-{tokens.id_of(token)}" in self.kube.read(CLUSTER_INFO)["data"]

    def revocations(self) -> Json:
        """Return the data of the product's ConfigMap of revoked token IDs."""
        return dict(self.kube.read(_REVOKED)["data"])

    def add_node(
        self,
        name: str,
        *,
        provider_id: str | None = None,
        address: str | None = None,
        taints: Sequence[Json] = (),
        labels: Mapping[str, str] | None = None,
    ) -> Json:
        """Register a Ready Node, as a kubelet would."""
        addresses = [{"type": "InternalIP", "address": address}] if address else []
        node = {
            "metadata": {"name": name, "labels": dict(labels or {})},
            "spec": {"providerID": provider_id, "taints": list(taints)},
            "status": {
                "addresses": [*addresses, {"type": "Hostname", "address": name}],
                "conditions": [{"type": "Ready", "status": "True", "reason": "KubeletReady"}],
            },
        }
        return self.kube.create(NODES, node)

    def join(self, token: str) -> kubeadm.Join:
        """Run kubeadm's token discovery."""
        # A real node retries for minutes, so the signer's short lag must not decide the verdict.
        with contextlib.suppress(wait.WaitError):
            wait.until(
                lambda: self.is_signed(token) == self.is_valid(tokens.id_of(token)),
                "the signer to catch up",
                _SIGNING_TIME,
            )
        discovery = {
            "apiServerEndpoint": self.endpoint,
            "token": token,
            "caCertHashes": [self.authority.pin],
        }
        return kubeadm.join({"bootstrapToken": discovery})

    def join_with_file(self, path: Path) -> kubeadm.Join:
        """Run kubeadm's file discovery. The server remembers a good token for up to 10 s."""
        return kubeadm.join({"file": {"kubeConfigPath": str(path)}})

    def stop_controllers(self) -> None:
        """End the token cleaner and the signer, which only the process that started them can."""
        self._processes.pop().kill()

    def _prepare(self) -> None:
        for manifest in kubeadm.cluster_objects(self.endpoint, self._cluster_entry()):
            self.kube.apply(manifest)
        flags = [
            f"--kubeconfig={self.kubeconfig_file(CONTROLLERS_USER)}",
            "--controllers=tokencleaner,bootstrapsigner",
            "--kube-api-qps=1000",
            "--kube-api-burst=2000",
            "--leader-elect=false",
            "--secure-port=0",
        ]
        controllers = self._launch("kube-controller-manager", flags)
        probe = self.create_token()
        controllers.wait_until(lambda: self.is_signed(probe.id))
        self.delete_token(probe.id)

    def discovery_file(self, token: str) -> str:
        """Return a kubeconfig for file discovery with this token."""
        return self.kubeconfig_with({"token": token})
