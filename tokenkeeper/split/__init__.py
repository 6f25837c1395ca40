"""What `tokenkeeper split` prints: the manifests that take the token out of a pool's user data."""

from typing import Any

import yaml

from tokenkeeper import stores, tokens
from tokenkeeper.documents import Json
from tokenkeeper.split import clouds, fetch, manifests, steps


def render(
    *, pool: Json, config: Json, cluster: Json, infrastructure: Json, store: stores.Address
) -> str:
    """Multi-document YAML under a comment with the steps. Raises UsageError for a wrong store."""
    setup = clouds.setup(store, infrastructure)
    spec = manifests.config_spec(config, store, fetch.command(*setup.arguments))
    if name := manifests.topology_name(pool):
        documents = [
            manifests.config_template(config, spec),
            manifests.topology_cluster(cluster, name, store),
        ]
    else:
        documents = [manifests.kubeadm_config(config, spec), manifests.machine_pool(pool, store)]
    advice = f"{steps.describe(pool, config, from_class=bool(name))}\n{setup.access}"
    body = yaml.dump_all(
        documents, Dumper=_Dumper, explicit_start=True, sort_keys=False, width=4096
    )
    return _without_token(_comment(advice) + body, config)


class _Dumper(yaml.SafeDumper):
    """Writes scripts as literal blocks, so that they can be reviewed."""

    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
        return super().represent_scalar(tag, value, "|" if "\n" in value else style)

    def ignore_aliases(self, data: object) -> bool:
        return True


def _comment(text: str) -> str:
    return "".join(f"# {line}".rstrip() + "\n" for line in text.splitlines())


def _without_token(text: str, config: Json) -> str:
    """A user's own file or command may repeat it."""
    discovery = config.get("spec", {}).get("joinConfiguration", {}).get("discovery", {})
    token = tokens.Token.parse((discovery.get("bootstrapToken") or {}).get("token", ""))
    return text.replace(token.secret, "REDACTED") if token else text
