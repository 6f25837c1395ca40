"""What is stored of a pool's launch template, scale set or store. Add fields, with defaults."""

from pydantic import AwareDatetime, Field

from tokenkeeper import reasons, records


class Publication(records.Record):
    """What we know of one place from which new machines get their token."""

    candidates: tuple[str, ...] = ()
    """Every token that is, or may be, there."""
    known: bool = False
    token: str | None = None
    digest: str | None = None
    fingerprint: str | None = None
    hash_unavailable: bool = Field(default=False, alias="opaque")
    """The cloud gives back neither the data nor a hash of it."""
    checked_at: AwareDatetime | None = None
    changed_at: AwareDatetime | None = None
    earlier: tuple[str, ...] = ()
    instances_by_model: tuple[tuple[str, ...], ...] = Field(default=(), alias="cohorts")
    """Short hashes of the pool's instances, grouped by the model that they were born under."""
    writes: tuple[AwareDatetime, ...] = ()
    problem: reasons.Finding | None = Field(default=None, alias="trouble")
    problem_writing: bool = Field(default=False, alias="trouble_writing")
    failing_since: AwareDatetime | None = None
    retry_at: AwareDatetime | None = None
    nudged: str | None = None
    nudged_at: AwareDatetime | None = None
