"""`tokenkeeper signal`"""

from typing import Annotated, Literal

from cyclopts import Parameter

from worker.cli.commands import options
from worker.environment import config, temporal, terminal
from workflows import client


async def signal(
    name: Literal["move-started", "move-finished", "move-failed"],
    /,
    *,
    namespace: Annotated[str, Parameter(alias="-n", validator=options.names)],
    cluster: options.Cluster = None,
    flags: config.Flags = config.NO_FLAGS,
) -> None:
    """Tell workflows that a move has started, finished or failed.

    Args:
        name: The signal.
        namespace: The Kubernetes namespace whose workflows get it.
    """
    configured = config.load(flags)
    fleet = client.Fleet(await temporal.connect(temporal.find()), configured)
    count = await fleet.signal_all(
        (each.key for each in await fleet.running(namespace, cluster)), name
    )
    terminal.say(f"Sent {name} to {count} workflow{'' if count == 1 else 's'} in {namespace}.")
