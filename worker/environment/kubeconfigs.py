"""Finds the operator's own credentials for management clusters, the way kubectl does."""

import dataclasses
import os
import pathlib
import ssl
import time
from collections.abc import Sequence
from typing import Any

from kubernetes.aio.config import config_exception, incluster_config, kube_config

from activities.kube import api as apis
from tokenkeeper import reasons, settings
from worker.environment import config

MAX_BYTES = 4 * 1024 * 1024

_SERVICE_ACCOUNT = pathlib.Path("/var/run/secrets/kubernetes.io/serviceaccount")
_PATH_KEYS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")
_REFRESH_SECONDS = 60


@dataclasses.dataclass(frozen=True)
class Access:
    """One context of a kubeconfig, or with neither, the Pod's service account."""

    document: dict[str, Any] | None = dataclasses.field(default=None, repr=False)
    context: str | None = None

    @property
    def name(self) -> str:
        return f"management cluster {self.context}" if self.context else "management cluster"

    @property
    def namespace(self) -> str:
        """Where a command looks for an object when it is given no -n."""
        if self.document is None:
            own = _SERVICE_ACCOUNT / "namespace"
            return own.read_text().strip() if own.exists() else "default"
        entry = next(each for each in self.document["contexts"] if each["name"] == self.context)
        return str((entry.get("context") or {}).get("namespace") or "default")

    async def connect(self, configured: settings.Settings) -> apis.Api:
        try:
            return apis.Api(
                await self._configuration(),
                name=self.name,
                timeout=configured.request_timeout,
                down=reasons.Reason.MANAGEMENT_UNREACHABLE,
            )
        except config_exception.ConfigException as error:
            cause = str(error).partition(" in kube-config")[0][:200]
        except (ssl.SSLError, OSError, ValueError, TypeError, AttributeError, KeyError):
            cause = "a certificate, key or entry is malformed"
        raise reasons.UsageError(
            f"The credentials for the {self.name} are unusable: {cause}. Check them with kubectl."
        )

    async def _configuration(self) -> apis.Configuration:
        configuration = apis.Configuration()
        if self.document is None:
            incluster_config.load_incluster_config(client_configuration=configuration)
            return configuration
        loader = kube_config.KubeConfigLoader(self.document, active_context=self.context)
        await loader.load_and_set(configuration)
        loaded = time.monotonic()

        async def refresh(_: object) -> None:
            """Exec plugins and token files give tokens that expire."""
            nonlocal loaded
            if time.monotonic() - loaded > _REFRESH_SECONDS:
                loaded = time.monotonic()
                await loader.load_and_set(configuration)

        configuration.refresh_api_key_hook = refresh  # type: ignore[assignment]
        return configuration


def in_pod() -> bool:
    return "KUBERNETES_SERVICE_HOST" in os.environ


def find(files: Sequence[str] = (), contexts: Sequence[str] = ()) -> list[Access]:
    """Each file's current context. With `contexts`, those contexts, from all the files."""
    groups = [[pathlib.Path(file).expanduser()] for file in files] or [_default_files()]
    if not groups[0]:
        if in_pod() and not contexts:
            return [Access()]
        raise reasons.UsageError(
            "There is no kubeconfig. Give the management cluster's with --kubeconfig or KUBECONFIG."
        )
    if contexts:
        paths = [path for group in groups for path in group]
        return [_access(paths, context) for context in contexts]
    return [_access(group, None) for group in groups]


def one(file: str | None, context: str | None) -> Access:
    return find([file] if file else [], [context] if context else [])[0]


def _default_files() -> list[pathlib.Path]:
    listed = os.environ.get("KUBECONFIG", "").split(os.pathsep)
    paths = [pathlib.Path(path).expanduser() for path in listed if path]
    found = [path for path in paths or [pathlib.Path.home() / ".kube/config"] if path.exists()]
    return found or paths  # If none of those named exists, the error says so of the first.


def _access(paths: Sequence[pathlib.Path], context: str | None) -> Access:
    """Merges as kubectl does: the first file to define a name, or the current context, wins."""
    sections: dict[str, dict[str, Any]] = {"clusters": {}, "contexts": {}, "users": {}}
    for path in paths:
        document = config.read_file(path, "kubeconfig", MAX_BYTES)
        context = context or document.get("current-context")
        for section, entries in sections.items():
            for entry in _entries(document, section, path):
                entries.setdefault(entry["name"], entry)
    if not isinstance(context, str) or context not in sections["contexts"]:
        lack = f"no context named {context}" if context else "no current context"
        known = ", ".join(sections["contexts"]) or "none"
        raise reasons.UsageError(
            f"The kubeconfig {os.pathsep.join(map(str, paths))} has {lack}. "
            f"Choose one with --context; it has: {known}."
        )
    return Access({name: list(entries.values()) for name, entries in sections.items()}, context)


def _entries(document: dict[str, Any], section: str, path: pathlib.Path) -> list[dict[str, Any]]:
    entries = document.get(section) or []
    named = isinstance(entries, list) and all(isinstance(e, dict) and "name" in e for e in entries)
    if not named:
        raise reasons.UsageError(f"In the kubeconfig {path}, each of {section} needs a name.")
    for entry in entries:
        entry["name"] = str(entry["name"])
        body = entry.get(section.removesuffix("s"))
        for key in _PATH_KEYS if isinstance(body, dict) else ():
            if body.get(key):
                body[key] = str(path.absolute().parent / str(body[key]))
    return list(entries)
