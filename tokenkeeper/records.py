"""The base of every model that outlives a process, in Temporal or in an annotation."""

from typing import Any, Self

import pydantic


class Record(pydantic.BaseModel):
    """Frozen, and tolerant of other releases: fields are only ever added, with defaults.

    Unknown fields are kept, so that a rollback does not erase what a later release stored.
    """

    model_config = pydantic.ConfigDict(frozen=True, extra="allow", hide_input_in_errors=True)

    def but(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)

    def to_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_defaults=True)
