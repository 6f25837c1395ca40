"""The flags that several commands share, spelt as kubectl spells them."""

from typing import Annotated

from cyclopts import Parameter

from tokenkeeper import owners, reasons


def names(_: object, value: str | list[str] | None) -> None:
    for name in [value] if isinstance(value, str) else value or ():
        if not owners.is_name(name):
            raise reasons.UsageError(f"{name!r} is not a Kubernetes name. Check its spelling.")


Owner = Annotated[
    str, Parameter(name="KIND/NAME", help="machine/NAME, machinepool/NAME or a workflow ID.")
]
Kubeconfig = Annotated[str | None, Parameter(help="The management cluster's kubeconfig.")]
Context = Annotated[str | None, Parameter(help="The kubeconfig context to use.")]
Namespace = Annotated[
    str | None,
    Parameter(alias="-n", help="The namespace. The default is the context's.", validator=names),
]
AnyNamespace = Annotated[
    str | None, Parameter(alias="-n", help="Only this namespace, not all.", validator=names)
]
AllNamespaces = Annotated[
    bool,
    Parameter(alias="-A", negative=(), help="All namespaces, even with -n.", show_default=False),
]
Cluster = Annotated[str | None, Parameter(help="The name of a Cluster.", validator=names)]
OUTPUT = Parameter(alias="-o", help="The output format.")
