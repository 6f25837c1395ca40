"""The last few writes, which the status shows and no rule reads.

They are half of a pool's state, so they stay in the workflow. An activity is sent none, and so
returns only those that it added.
"""

from activities.payloads import JOURNAL, REMEMBERED_ACTIONS, Json

_ACTIONS = "actions"
_WORKLOAD = "workload"


def left_out(state: Json) -> Json:
    return {name: value for name, value in state.items() if name != _ACTIONS}


def carried_over(before: Json, after: Json) -> Json:
    """The state `after`, with the actions of both, unless they are of two workload clusters."""
    same_cluster = before.get(_WORKLOAD) in (None, after.get(_WORKLOAD))
    known = before.get(_ACTIONS, []) if same_cluster else []
    new = [action for action in after.get(_ACTIONS, []) if action not in known]
    return {**after, _ACTIONS: [*known, *new][-REMEMBERED_ACTIONS:]}


def added(state: Json, discarded: Json) -> Json:
    """The `state`, with the actions of a reconcile whose own state does not count."""
    return carried_over(state, {**state, _ACTIONS: discarded.get(_ACTIONS, [])})


def shown(status: Json, state: Json) -> Json:
    """A status spells out the fields that a state leaves at their defaults."""
    actions = [{"token": None, "reason": "", **action} for action in state.get(_ACTIONS, [])]
    fields = {name: value for name, value in status.items() if name != JOURNAL}
    return fields and {**fields, _ACTIONS: actions}
