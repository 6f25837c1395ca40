"""One owner in one reconcile: the inputs, and the facts that several rules ask about."""

import dataclasses
import datetime as dt
import hashlib
from collections.abc import Iterable
from typing import Any, NamedTuple, Self

from tokenkeeper import observation, owner_state, owners, plans, settings, stamps
from tokenkeeper.observation import Presence
from tokenkeeper.settings import Mode


class Requeue(NamedTuple):
    at: dt.datetime
    why: str


def annotated_mode(
    cluster: observation.Cluster | None, owner: observation.Owner | None
) -> Mode | None:
    """The owner's annotation, else its Cluster's. One that we cannot read changes nothing."""
    return _first_mode(part.mode for part in (owner, cluster) if part)


def _first_mode(texts: Iterable[str | None]) -> Mode | None:
    return next((Mode(text) for text in texts if text in tuple(Mode)), None)


def short_hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Context:
    seen: observation.Observation
    state: owner_state.OwnerState
    hints: plans.Hints
    settings: settings.Settings

    def remember(self, **changes: Any) -> Self:
        return dataclasses.replace(self, state=self.state.but(**changes))

    @property
    def now(self) -> dt.datetime:
        return self.seen.now

    @property
    def is_pool(self) -> bool:
        return self.seen.key.kind is owners.Kind.POOL

    @property
    def trusted(self) -> bool:
        """The management cluster can be read, and its copy is not one that a failed move left
        behind.
        """
        active = self.seen.presence is Presence.ACTIVE
        outdated = self.seen.management_id in self.state.stale_copies and not active
        return self.seen.management_readable and not outdated

    @property
    def owner(self) -> observation.Owner | None:
        return self.seen.owner if self.trusted else None

    @property
    def config(self) -> observation.Config | None:
        return self.seen.config if self.owner else None

    @property
    def data(self) -> observation.Data | None:
        return self.seen.data if self.owner else None

    @property
    def active(self) -> bool:
        """CABPK's controllers are at work on this copy."""
        return self.owner is not None and self.seen.presence is Presence.ACTIVE

    @property
    def move_overdue(self) -> bool:
        move = self.state.move
        return move is not None and self.now >= move.since + self.settings.move_deadline

    @property
    def moving(self) -> bool:
        return self.state.move is not None and not self.move_overdue

    @property
    def deleted(self) -> bool:
        """Really deleted, as opposed to moved."""
        return self.state.gone_at is not None and self.state.move is None

    @property
    def contested(self) -> bool:
        """Another unpaused copy exists, whose needs we do not know."""
        if not self.active:
            return False
        if Presence.ACTIVE in self.hints.other_copies.values():
            return True
        stamp = self.foreign_stamp
        return bool(stamp and stamp.active and self.now - stamp.at < self.settings.hold)

    @property
    def foreign_stamp(self) -> stamps.Stamp | None:
        """The newest stamp from a management cluster with its own Temporal, since our copy last
        changed.
        """
        workload, since = self.seen.workload, self.state.since
        if workload is None or since is None:
            return None
        secrets = [*workload.secrets.values(), *(d.secret for d in workload.deletions.values())]
        foreign = [
            stamp
            for stamp in (secret.stamp for secret in secrets)
            if stamp and stamp.owner == str(self.seen.key) and stamp.at >= since
            if stamp.management_id != self.seen.management_id
            and stamp.management_id not in self.hints.other_copies
        ]
        return max(foreign, key=lambda stamp: stamp.at, default=None)

    @property
    def settled(self) -> bool:
        """One unpaused copy and no move: the only time that we write to a management cluster."""
        return self.active and not self.moving and not self.contested

    @property
    def annotated_mode(self) -> Mode | None:
        if self.owner is None or self.owner.moved:
            return _first_mode([self.state.annotated_mode])
        return annotated_mode(self.seen.cluster, self.owner)

    @property
    def wanted_mode(self) -> Mode:
        return self.annotated_mode or self.settings.mode

    @property
    def mode(self) -> Mode:
        """What may be written. Handing back may write what the mode before it could."""
        if self.wanted_mode is Mode.OFF:
            return _first_mode([self.state.mode]) or Mode.OBSERVE
        return self.wanted_mode

    @property
    def unmanaged(self) -> bool:
        """Switched off, out of scope, or the Machine that initializes its cluster."""
        out_of_scope = self.owner is not None and self.seen.cluster is None
        initializes = self.data is not None and self.data.initializes
        return self.wanted_mode is Mode.OFF or out_of_scope or initializes

    @property
    def leaving(self) -> bool:
        return self.unmanaged or (self.move_overdue and self.state.gone_at is not None)

    @property
    def current(self) -> frozenset[str]:
        ids = (self.state.spec_token, self.state.data_token, self.state.store.token)
        return frozenset(filter(None, ids))

    @property
    def boot_token(self) -> str | None:
        """The token that the owner's own data, or else its store, gives a machine."""
        return self.state.data_token or self.state.spec_token or self.state.store.token

    @property
    def published(self) -> frozenset[str]:
        return self.stored.union(self.state.template.candidates)

    @property
    def stored(self) -> frozenset[str]:
        return frozenset((*self.state.store.candidates, *self.state.in_previous_store))

    def secret(self, token: str | None) -> observation.TokenSecret | None:
        workload = self.seen.workload
        return workload.secrets.get(token) if workload and token else None

    def mismatched(self, token: str) -> bool:
        """A Secret with this ID exists, but machines would boot with another value."""
        secret, value = self.secret(token), self.seen.values.get(token)
        return secret is not None and value is not None and secret.token != value

    def valid(self, token: str | None) -> bool:
        secret = self.secret(token)
        if secret is None or secret.expired(self.now):
            return False
        return secret.armed and not self.mismatched(secret.id)

    def signed(self, token: str | None) -> bool:
        return self.seen.workload is not None and token in self.seen.workload.signed
