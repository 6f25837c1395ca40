"""The worker with a `keep` activity that does nothing: what Temporal alone would allow."""

import datetime

from temporalio import activity

from activities import keeper, payloads
from worker import cli


@activity.defn(name=payloads.KEEP)
async def keep(_self: keeper.Keeper, request: payloads.KeepRequest) -> payloads.KeepResult:
    return payloads.KeepResult(wake_after=datetime.timedelta(minutes=10))


if __name__ == "__main__":
    keeper.Keeper.keep = keep  # type: ignore[method-assign,assignment]
    cli.main()
