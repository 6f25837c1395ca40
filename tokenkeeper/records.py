"""The base of every model that outlives a process, in Temporal or in an annotation."""

from typing import Any, Self

import pydantic


class Record(pydantic.BaseModel):
    """Frozen, and tolerant of other releases: fields are only ever added, with defaults.

    Unknown fields are kept, so that a rollback does not erase what a later release stored. A field
    with an `alias` is stored under that name, which never changes.
    """

    model_config = pydantic.ConfigDict(
        frozen=True,
        extra="allow",
        hide_input_in_errors=True,
        validate_by_name=True,
        serialize_by_alias=True,
    )

    def but(self, **changes: Any) -> Self:
        """A copy with other values. A misspelt name is an error, and not one more unknown field."""
        if unknown := changes.keys() - type(self).model_fields.keys():
            raise TypeError(f"{type(self).__name__} has no field {', '.join(sorted(unknown))}")
        return self.model_copy(update=changes)

    def to_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_defaults=True)
