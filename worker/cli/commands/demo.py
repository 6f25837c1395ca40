"""`tokenkeeper demo`. The only module of the product that imports the lab."""

from typing import Annotated, Literal

from cyclopts import Parameter

from tokenkeeper import reasons

Case = Literal[
    "long-pause", "slow-machine", "stale-scale-set", "no-node-ref", "split-pool", "temporal-outage"
]


def demo(
    case: Case | None = None, /, *, keep: Annotated[bool, Parameter(negative=())] = False
) -> int:
    """Watch joins fail without the worker and succeed with it, on a local lab.

    It touches no cluster or cloud of yours. Exits 1 if a verdict is not as expected.

    Args:
        case: Play only this case.
        keep: Keep the lab and its workers up afterwards, until Ctrl-C.
    """
    try:
        from lab import demo
    except ModuleNotFoundError as error:
        raise reasons.UsageError(
            f"The demo needs the module {error.name}, which this installation lacks; the container "
            "image leaves the lab out. Install capi-tokenkeeper with pip or pipx, and run it there."
        ) from None
    return demo.run(case, keep=keep)
