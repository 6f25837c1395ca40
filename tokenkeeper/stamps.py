"""The note that each of our writes leaves on a token Secret.

It is how a worker with an empty Temporal, or one in another home, learns what was being held.
"""

from typing import Self

import pydantic
from pydantic import AwareDatetime

from tokenkeeper import records

ANNOTATION = "capi-tokenkeeper/stamp"


class Stamp(records.Record):
    owner: str
    home: str
    at: AwareDatetime
    action: str = ""
    active: bool = False
    """The home's copy of the owner was unpaused, and no move was under way."""
    held: AwareDatetime | None = None
    """The expiry that was written, if only we were renewing the token."""
    until: AwareDatetime | None = None
    """The end of the token's need, if known."""
    superseded: AwareDatetime | None = None
    born: AwareDatetime | None = None
    """When the value was made. A restored Secret is younger than its value."""
    disarmed: bool = False
    requested: AwareDatetime | None = None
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
