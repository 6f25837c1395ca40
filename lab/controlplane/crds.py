"""The CRDs of a management cluster: schemaless ones of the lab's own, or upstream's real ones."""

from pathlib import Path

import yaml

from lab.support import kinds, objects
from lab.support.objects import Json

_CONTRACTS = ("v1beta1", "v1beta2")


def manifests(api_version: str, schemas: Path | None = None) -> list[Json]:
    """Return a CRD for every kind in the lab.

    `schemas` holds a subfolder of CRD files for each project and release. A real CRD that stores
    the wanted version takes the place of the lab's own.
    """
    real = _load(schemas) if schemas else {}
    chosen = []
    for kind in kinds.CUSTOM:
        version = kind.version or api_version
        crd = real.get((kind.name, version)) or schemaless(kind, version)
        # Cluster API resolves a reference that has no version through these labels.
        labels = {f"{kinds.CORE}/{contract}": version for contract in _CONTRACTS}
        labels[f"clusterctl.{kinds.CORE}"] = ""
        chosen.append(objects.merge(crd, {"metadata": {"labels": labels}}))
    return chosen


def _load(schemas: Path) -> dict[tuple[str, str], Json]:
    found = {}
    for path in sorted(schemas.glob("*/*.yaml")):
        crd = yaml.load(path.read_text(), yaml.CSafeLoader)
        stored = next(version for version in crd["spec"]["versions"] if version["storage"])
        found[crd["spec"]["names"]["kind"], stored["name"]] = crd
    if not found:
        raise FileNotFoundError(f"{schemas} has no subfolder with CRD files")
    return found


def schemaless(kind: kinds.Kind, version: str) -> Json:
    schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{kind.plural}.{kind.group}"},
        "spec": {
            "group": kind.group,
            "scope": "Namespaced" if kind.namespaced else "Cluster",
            "names": {"kind": kind.name, "plural": kind.plural},
            "versions": [
                {
                    "name": version,
                    "served": True,
                    "storage": True,
                    "schema": {"openAPIV3Schema": schema},
                    "subresources": {"status": {}} if kind.has_status else {},
                }
            ],
        },
    }
