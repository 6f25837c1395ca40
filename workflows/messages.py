"""The workflow's public names, and what it is sent. All of it is kept stable across releases."""

import datetime as dt

from pydantic import Field
from temporalio import common

from activities import payloads
from tokenkeeper import records

WORKFLOW = "TokenKeeper"
OBSERVED = "observed"
WAKE = "wake"
STATUS = "status"
"""The name of a query, and of the memo that holds the same."""
STATE = "state"
CLUSTER_MEMO = "cluster"

CLUSTER_KEY = common.SearchAttributeKey.for_keyword("TokenkeeperCluster")
KIND_KEY = common.SearchAttributeKey.for_keyword("TokenkeeperKind")
STATE_KEY = common.SearchAttributeKey.for_keyword("TokenkeeperState")
SEARCH_KEYS = (CLUSTER_KEY, KIND_KEY, STATE_KEY)


def task_queue(fleet: str | None) -> str:
    return f"tokenkeeper/{fleet}" if fleet else "tokenkeeper"


class OwnerCopy(records.Record):
    """A management cluster, how it has the owner, and where its worker takes activities."""

    id: str
    name: str = ""
    queue: str
    presence: str = "active"
    silent_since: dt.datetime | None = None


class WorkflowInput(records.Record):
    """The workflow's input, and all that it takes from one run into the next."""

    owner: str
    timeouts: payloads.Timeouts = Field(default=payloads.Timeouts(), alias="pace")
    copies: tuple[OwnerCopy, ...] = Field(default=(), alias="homes")
    state: payloads.Opaque = Field(default_factory=dict, alias="memory")
    status: payloads.Opaque = Field(default_factory=dict)
    signal: str | None = None
    outcome: payloads.Opaque | None = None
