"""A pool's instances that have no Node yet, and may still need the token that they booted with."""

import datetime as dt

from tokenkeeper.rules import contexts
from tokenkeeper.rules.contexts import Context


def track_instances(context: Context) -> Context:
    owner, workload = context.owner, context.seen.workload
    if not context.is_pool or owner is None or workload is None or workload.nodes is None:
        return context
    waiting = set(owner.provider_ids) - {node.provider_id for node in workload.nodes}
    known, keys = context.state.unjoined, sorted(map(contexts.short_hash, waiting))
    return context.remember(unjoined={key: known.get(key, context.now) for key in keys})


def any_waiting_from(context: Context, start: dt.datetime, end: dt.datetime) -> bool:
    """Whether an instance that was first seen in this period has no Node."""
    return any(start <= first_seen <= end for first_seen in context.state.unjoined.values())


def all_joined(context: Context) -> bool:
    """Then whichever instance an earlier worker was waiting for has joined, or is gone."""
    workload = context.seen.workload
    visible = context.owner is not None and workload is not None and workload.nodes is not None
    return visible and not context.state.unjoined
