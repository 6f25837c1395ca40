"""When an owner is left to Cluster API, and what must be true before its workflow ends."""

from tokenkeeper.rules import publications
from tokenkeeper.rules.contexts import Context
from tokenkeeper.rules.phases import Phase
from tokenkeeper.settings import Mode


def unmanaged(context: Context) -> bool:
    """Switched off, out of scope, or the Machine that initializes its cluster."""
    out_of_scope = context.owner is not None and context.seen.cluster is None
    initializes = context.data is not None and context.data.initializes
    return context.wanted_mode is Mode.OFF or out_of_scope or initializes


def wanted(context: Context) -> bool:
    return unmanaged(context) or context.phase is Phase.MOVE_ABANDONED


def must_publish_first(context: Context) -> bool:
    """So that the cloud has the token that CABPK renews."""
    problem, since = context.state.template.problem, context.state.template.failing_since
    if problem is not None and not publications.is_transient(problem.reason):
        return False
    if since is not None and context.now >= since + context.settings.hold:
        return False
    allowed = context.phase is Phase.ACTIVE and context.mode is Mode.FULL
    return context.is_pool and allowed and publications.can_catch_up(context)
