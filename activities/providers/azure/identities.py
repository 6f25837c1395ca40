"""Turn an AzureCluster's environment and identityRef into endpoints and an identity.

URLs come from our own table or from the settings, and paths from the worker's environment.
An object in a management cluster chooses among them and supplies none.
"""

import dataclasses
import enum
import os
import re

from activities.providers import base, objects
from tokenkeeper import settings, stores
from tokenkeeper.documents import Json

_KIND = "AzureClusterIdentity"
_ID = re.compile(r"[A-Za-z0-9][-A-Za-z0-9.]{0,127}")
_HOSTS = {
    stores.DEFAULT_AZURE_CLOUD: ("management.azure.com", "login.microsoftonline.com"),
    "AzureChinaCloud": ("management.chinacloudapi.cn", "login.chinacloudapi.cn"),
    "AzureUSGovernmentCloud": ("management.usgovcloudapi.net", "login.microsoftonline.us"),
    "AzureGermanCloud": ("management.microsoftazure.de", "login.microsoftonline.de"),
}


@dataclasses.dataclass(frozen=True)
class Cloud:
    management: str
    authority: str
    vault_domain: str

    @property
    def management_scope(self) -> str:
        return f"{self.management}/.default"


class Method(enum.StrEnum):
    SECRET = "client secret"
    CERTIFICATE = "certificate"
    FEDERATED = "workload identity"
    ENVIRONMENT = "the worker's environment"
    AMBIENT = "the worker's managed identity or developer sign-in"


@dataclasses.dataclass(frozen=True)
class Identity:
    method: Method
    tenant: str = ""
    client: str = ""
    secret: bytes = dataclasses.field(default=b"", repr=False)

    def __str__(self) -> str:
        if not self.client:
            return self.method
        return f"client {self.client} of tenant {self.tenant} ({self.method})"


@dataclasses.dataclass(frozen=True)
class Access:
    cloud: Cloud
    identity: Identity
    subscription: str | None
    settings: settings.Settings


async def access(pool: base.PoolDescription) -> Access:
    cluster = await objects.infrastructure(pool, pool.cluster_infrastructure)
    spec = cluster.get("spec", {})
    environment = spec.get("azureEnvironment") or stores.DEFAULT_AZURE_CLOUD
    if environment not in _HOSTS:
        raise objects.invalid_identity(
            f"AzureCluster {pool.namespace}/{cluster['metadata']['name']} "
            "has an unknown spec.azureEnvironment."
        )
    reference = spec.get("identityRef")
    identity = await _cluster_identity(pool, reference) if reference else None
    return Access(
        cloud=_cloud(environment, pool.settings),
        identity=identity or _own_identity(),
        subscription=spec.get("subscriptionID"),
        settings=pool.settings,
    )


def _cloud(environment: str, chosen: settings.Settings) -> Cloud:
    management, authority = _HOSTS[environment]
    return Cloud(
        management=(chosen.azure_endpoint or f"https://{management}").rstrip("/"),
        authority=(chosen.azure_authority or f"https://{authority}").rstrip("/"),
        vault_domain=stores.VAULT_DOMAINS[environment],
    )


async def _cluster_identity(pool: base.PoolDescription, reference: Json) -> Identity | None:
    """None if it is allowed but its material is in CAPZ's Pod, or we are told not to use it."""
    name, namespace = reference.get("name", ""), reference.get("namespace") or pool.namespace
    spec = await objects.identity(pool, _KIND, name, namespace)
    await objects.require_allowed(pool, spec.get("allowedNamespaces"), f"{_KIND} {name}")
    method = _method(spec)
    if method is None or pool.settings.cloud_identity == "own":
        return None
    tenant, client = spec.get("tenantID", ""), spec.get("clientID", "")
    if not (_ID.fullmatch(tenant) and _ID.fullmatch(client)):
        raise objects.invalid_identity(f"{_KIND} {name} has no valid tenantID or clientID.")
    if method is Method.FEDERATED:
        return Identity(method, tenant, client)
    secret = spec.get("clientSecret") or {}
    data = await objects.identity_secret(
        pool, secret.get("namespace") or namespace, secret.get("name", ""), "clientSecret"
    )
    return Identity(method, tenant, client, data["clientSecret"])


def _method(spec: Json) -> Method | None:
    match spec.get("type"):
        case "ServicePrincipal" | "ManualServicePrincipal":
            return Method.SECRET
        case "ServicePrincipalCertificate" if not spec.get("certPath"):
            return Method.CERTIFICATE
        case "WorkloadIdentity" if os.environ.get("AZURE_FEDERATED_TOKEN_FILE"):
            return Method.FEDERATED
    return None


def _own_identity() -> Identity:
    """The SDK's default chain hides why it failed, so it gets only what is not configured."""
    tenant, client = os.environ.get("AZURE_TENANT_ID"), os.environ.get("AZURE_CLIENT_ID")
    if tenant and client:
        if os.environ.get("AZURE_CLIENT_SECRET") or os.environ.get("AZURE_CLIENT_CERTIFICATE_PATH"):
            return Identity(Method.ENVIRONMENT, tenant, client)
        if os.environ.get("AZURE_FEDERATED_TOKEN_FILE"):
            return Identity(Method.FEDERATED, tenant, client)
    return Identity(Method.AMBIENT)
