"""Bootstrap data in each format: how it is rendered, and how a booting machine reads it.

The reader parses each format properly instead of searching for a token, so data that the product
has damaged fails to boot.
"""

import base64
import json
import tomllib
import urllib.parse

import yaml

from lab.support import objects
from lab.support.objects import Json

FORMATS = ("cloud-config", "ignition", "bottlerocket")

_CLOUD_INIT_PATH = "/run/kubeadm/kubeadm-join-config.yaml"
_IGNITION_PATH = "/etc/kubeadm.yml"
_CLOUD_INIT_HEADER = "## template: jinja\n#cloud-config\n\n"


class _BlockDumper(yaml.SafeDumper):
    """Writes text of several lines as a literal block."""

    def represent_scalar(self, tag: str, value: str, style: str | None = None) -> yaml.ScalarNode:
        return super().represent_scalar(tag, value, "|" if "\n" in value else style)


def render(spec: Json, data_format: str, extra_files: dict[str, str]) -> bytes:
    """Render the user data for a KubeadmConfig's spec."""
    join = {"apiVersion": "kubeadm.k8s.io/v1beta4", "kind": "JoinConfiguration"}
    join_text = "---\n" + yaml.safe_dump(join | _for_kubeadm(spec["joinConfiguration"]))
    files = extra_files | {file["path"]: file.get("content", "") for file in spec.get("files", [])}
    path = _IGNITION_PATH if data_format == "ignition" else _CLOUD_INIT_PATH
    files[path] = join_text
    commands = [
        *spec.get("preKubeadmCommands", []),
        f"kubeadm join --config {path}",
        *spec.get("postKubeadmCommands", []),
    ]
    renderers = {"cloud-config": _cloud_config, "ignition": _ignition, "bottlerocket": _toml}
    return renderers[data_format](files, commands).encode()


def files(data: bytes) -> dict[str, str]:
    """Return the files that a machine writes when it boots with this data."""
    text = data.decode()
    if text.startswith("{"):
        return {
            file["path"]: urllib.parse.unquote(file["contents"]["source"].removeprefix("data:,"))
            for file in json.loads(text)["storage"]["files"]
        }
    if text.startswith("[settings"):
        inner = tomllib.loads(text)["settings"]["host-containers"]["kubeadm-bootstrap"]
        return files(base64.b64decode(inner["user-data"]))
    return {file["path"]: file["content"] for file in yaml.safe_load(text)["write_files"]}


def discovery(data: bytes) -> Json:
    """Return the `discovery` section of the JoinConfiguration in the data."""
    written = files(data)
    join = yaml.safe_load(written.get(_CLOUD_INIT_PATH) or written[_IGNITION_PATH])
    return dict(join["discovery"])


def token(data: bytes) -> str | None:
    """Return the token that a machine would join with, or None under file discovery."""
    found: str | None = objects.dig(discovery(data), "bootstrapToken.token")
    return found


def _for_kubeadm(join: Json) -> Json:
    """Cluster API counts its timeouts in seconds, and kubeadm takes durations."""
    timeouts = {
        name.removesuffix("Seconds"): f"{seconds}s"
        for name, seconds in (join.get("timeouts") or {}).items()
    }
    return join | {"timeouts": timeouts} if timeouts else join


def _cloud_config(contents: dict[str, str], commands: list[str]) -> str:
    entries = [
        {"path": path, "owner": "root:root", "permissions": "0640", "content": content}
        for path, content in contents.items()
    ]
    document = {"write_files": entries, "runcmd": commands}
    return _CLOUD_INIT_HEADER + yaml.dump(document, Dumper=_BlockDumper, sort_keys=False)


def _ignition(contents: dict[str, str], commands: list[str]) -> str:
    script = "\n".join(["#!/bin/bash", "set -e", *commands, ""])
    entries = [
        {
            "filesystem": "root",
            "path": path,
            "contents": {"source": "data:," + urllib.parse.quote(content, safe="")},
            "mode": 0o600,
        }
        for path, content in (contents | {"/etc/kubeadm.sh": script}).items()
    ]
    document = {"ignition": {"version": "2.3.0"}, "storage": {"files": entries}}
    return json.dumps(document, separators=(",", ":"))


def _toml(contents: dict[str, str], commands: list[str]) -> str:
    return (
        "[settings.host-containers.kubeadm-bootstrap]\n"
        "enabled = true\n"
        "superpowered = true\n"
        f'user-data = "{objects.encode(_cloud_config(contents, commands))}"\n'
    )
