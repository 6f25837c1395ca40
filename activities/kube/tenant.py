"""A kubeconfig Secret is tenant input, and never reaches the client library's loader.

That loader runs exec plugins, and reads files that would hand the worker's own credentials to the
tenant's server. Here only an allow-list of inline fields is read.
"""

import base64
import pathlib
import re
import ssl
import tempfile
import urllib.parse
from typing import Any

from activities.kube import api as apis
from tokenkeeper import documents, settings
from tokenkeeper.reasons import KnownError, Reason

MAX_BYTES = 256 * 1024

_CLUSTER_KEYS = {"server", "certificate-authority-data", "tls-server-name"}
_USER_KEYS = {"client-certificate-data", "client-key-data", "token"}
_INERT_KEYS = {"extensions", "disable-compression"}


def connect(raw: bytes, *, secret: str, name: str, configured: settings.Settings) -> apis.Api:
    """`secret` names the Secret that `raw` came from, and `name` the cluster, for messages."""
    try:
        cluster, user = _current(documents.load_mapping(raw, max_bytes=MAX_BYTES))
        _refuse_unsafe(cluster, user, secret, configured)
        # The client takes a key only from a file, and has read it once it is constructed.
        with tempfile.TemporaryDirectory() as folder:
            return apis.Api(
                _configuration(cluster, user, pathlib.Path(folder)),
                name=name,
                timeout=configured.request_timeout,
                down=Reason.WORKLOAD_UNREACHABLE,
            )
    except documents.DocumentError as error:
        cause = str(error)
    except (ssl.SSLError, ValueError, TypeError):
        cause = "a certificate, key or URL in it cannot be read"
    raise KnownError(
        Reason.KUBECONFIG_INVALID,
        f"The kubeconfig in Secret {secret} is unusable: {cause}.",
        "Put the cluster's admin kubeconfig under its key `value`.",
    )


def _current(config: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    context = _entry(config, "context", config.get("current-context"))
    return (
        _entry(config, "cluster", context.get("cluster")),
        _entry(config, "user", context.get("user")),
    )


def _entry(config: dict[str, Any], kind: str, name: object) -> dict[str, Any]:
    """With no name given, the only entry."""
    listed = config.get(f"{kind}s")
    entries = [e for e in listed if isinstance(e, dict)] if isinstance(listed, list) else []
    found = [entry.get(kind) for entry in entries if not name or entry.get("name") == name]
    if len(found) != 1 or not isinstance(found[0], dict):
        raise documents.DocumentError(f"it does not name exactly one current {kind}")
    return {str(key): value for key, value in found[0].items() if value}


def _refuse_unsafe(
    cluster: dict[str, Any], user: dict[str, Any], secret: str, configured: settings.Settings
) -> None:
    proxy = {"proxy-url"} if configured.allow_kubeconfig_proxy else set()
    refused = ((set(cluster) - _CLUSTER_KEYS - proxy) | (set(user) - _USER_KEYS)) - _INERT_KEYS
    if refused:
        names = sorted(key if re.fullmatch(r"[\w-]{1,30}", key) else "?" for key in refused)
        hint = " A proxy needs allow_kubeconfig_proxy." if "proxy-url" in refused else ""
        raise KnownError(
            Reason.KUBECONFIG_UNSAFE,
            f"The kubeconfig in Secret {secret} uses {', '.join(names[:5])}, which we refuse.",
            f"Use only a server, inline certificates or a token, and a TLS server name.{hint}",
        )


def _configuration(
    cluster: dict[str, Any], user: dict[str, Any], folder: pathlib.Path
) -> apis.Configuration:
    server = urllib.parse.urlsplit(str(cluster.get("server", "")))
    addressed = server.hostname and server.port != 0  # `port` raises if it is not a number
    if server.scheme != "https" or not addressed or server.username or server.query:
        raise documents.DocumentError("its server is not a plain https URL")
    configuration = apis.Configuration(host=f"https://{server.netloc}{server.path.rstrip('/')}")
    configuration.tls_server_name = str(cluster.get("tls-server-name", "")) or None
    configuration.proxy = str(cluster.get("proxy-url", "")) or None
    if "certificate-authority-data" in cluster:
        configuration.ca_cert_data = base64.b64decode(
            cluster["certificate-authority-data"]
        ).decode()
    if "token" in user:
        configuration.api_key["BearerToken"] = f"Bearer {str(user['token']).strip()}"
    if "client-certificate-data" in user:
        parts = (user["client-certificate-data"], user.get("client-key-data", ""))
        pem = b"\n".join(map(base64.b64decode, parts))
        if b"ENCRYPTED" in pem:  # OpenSSL would ask the terminal for the passphrase.
            raise documents.DocumentError("its key is encrypted")
        (folder / "client.pem").write_bytes(pem)
        configuration.cert_file = str(folder / "client.pem")
    elif "token" not in user:
        raise documents.DocumentError("it has neither a client certificate nor a token")
    return configuration
