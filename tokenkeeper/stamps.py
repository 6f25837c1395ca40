"""The note that each of our writes leaves on a token Secret.

It is how a worker with an empty Temporal, or one in another management cluster, learns what was
being held.
"""

from typing import Annotated, Self

import pydantic
from pydantic import Field

from tokenkeeper import durations, records

ANNOTATION = "capi-tokenkeeper/stamp"

_Time = Annotated[
    pydantic.AwareDatetime, pydantic.Field(ge=durations.EARLIEST, le=durations.LATEST)
]


class Stamp(records.Record):
    owner: str
    management_id: str = Field(alias="home")
    at: _Time
    action: str = ""
    active: bool = False
    """The management cluster's copy of the owner was unpaused, and no move was under way."""
    held: _Time | None = None
    """The expiry that was written, if only we were renewing the token."""
    until: _Time | None = None
    """The end of the token's need, if known."""
    superseded: _Time | None = None
    born: _Time | None = None
    """When the value was made. A restored Secret is younger than its value."""
    disarmed: bool = False
    requested: _Time | None = None
    """When a person asked for this token, with `rotate` or `restore`."""
    replaces: str | None = None
    """The ID of the token in whose place we minted this one."""

    @classmethod
    def parse(cls, annotation: str | None) -> Self | None:
        """A stamp that someone has garbled counts as none."""
        try:
            return cls.model_validate_json(annotation) if annotation else None
        except pydantic.ValidationError:
            return None

    def annotation(self) -> str:
        return self.model_dump_json(exclude_defaults=True)
