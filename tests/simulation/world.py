"""Everything but us, on a simulated clock: upstream, the token cleaner, a provider and machines."""

import dataclasses
import datetime as dt
import itertools

from tokenkeeper import observation, tokens
from tokenkeeper.observation import Origin
from tokenkeeper.owners import Kind, OwnerKey
from tokenkeeper.settings import Settings

SETTINGS = Settings()
START = dt.datetime(2030, 1, 1, tzinfo=dt.UTC)
TTL = SETTINGS.ttl
SHAPES = ("machine", "aws", "azure", "azure-untagged", "other", "split")


@dataclasses.dataclass(frozen=True)
class UserData:
    provisioning: int
    token: str | None

    @property
    def digest(self):
        return f"{self.provisioning}/{self.token}"


@dataclasses.dataclass
class Instance:
    id: str
    token: str
    launched: dt.datetime
    model: int
    listed: bool = False
    joined: bool = False


def value(token_id):
    return tokens.Token(token_id, "s" * 16)


class World:
    """One owner. `now` is the workload cluster's time, and upstream's clock is `skew` behind."""

    def __init__(self, shape, skew):
        self.shape, self.skew, self.now = shape, skew, START
        self.key = OwnerKey(Kind.MACHINE if shape == "machine" else Kind.POOL, "ns", "owner")
        self.serial = itertools.count(1)
        self.secrets, self.revoked, self.deletions, self.minted = {}, set(), {}, {}
        self.changed = False
        """Something happened that the watcher signals."""

        self.management, self.uid, self.created = "a", "uid-0", START - skew
        self.paused = self.deleted = False
        self.has_status = self.upstream_up = self.cloud_up = True
        self.provisioned_at = None
        self.node_refs = 0
        self.instances = []
        self.wanted_provisioning, self.edited_at = 0, None

        self.spec = None if shape == "split" else self.upstream_token()
        self.data = self.template = UserData(0, self.spec)
        self.model, self.stored = 0, None
        self.next_upstream = self.now + TTL / 3
        self.next_provider = self.now + SETTINGS.provider_resync

    @property
    def is_pool(self):
        return self.key.kind is Kind.POOL

    def new_id(self):
        return f"{next(self.serial):06d}"

    def put(self, token_id, *, expires, stamp=None, origin=Origin.GENERATED):
        self.deletions.pop(token_id, None)
        self.minted.setdefault(token_id, self.now)
        self.secrets[token_id] = observation.TokenSecret(
            id=token_id,
            token=value(token_id),
            created=self.now,
            origin=origin,
            expires=expires,
            stamp=stamp,
        )

    def update(self, token_id, **changes):
        self.secrets[token_id] = dataclasses.replace(self.secrets[token_id], **changes)

    def remove(self, token_id):
        secret = self.secrets.pop(token_id)
        self.deletions[token_id] = observation.Deletion(secret=secret, at=self.now)
        return secret

    def valid(self, token_id):
        secret = self.secrets.get(token_id)
        return secret is not None and secret.armed and not secret.expired(self.now)

    def next_event(self):
        expiries = (secret.expires for secret in self.secrets.values())
        return max(self.now, min(self.next_upstream, self.next_provider, *expiries))

    def tick(self):
        """Does what is due, and returns the tokens that the cleaner took."""
        if self.next_upstream <= self.now:
            self.reconcile()
        if self.next_provider <= self.now:
            self.resync()
        expired = [id for id, secret in self.secrets.items() if secret.expired(self.now)]
        for secret in map(self.remove, expired):
            planned = secret.stamp and secret.stamp.until and secret.stamp.until <= self.now
            self.changed |= not planned
        return expired

    def upstream_token(self):
        token_id = self.new_id()
        self.put(token_id, expires=self.now - self.skew + TTL)
        return token_id

    def reconcile(self):
        """The core and kubeadm bootstrap controllers of v1.14."""
        self.next_upstream = self.now + TTL / 3
        if self.paused or self.deleted or not self.upstream_up:
            return
        joined = sum(instance.joined and instance.listed for instance in self.instances)
        self.changed |= (self.has_status, self.node_refs) != (True, joined)
        self.has_status, self.node_refs = True, joined
        if self.spec is None or (joined and not self.is_pool):
            return
        secret = self.secrets.get(self.spec)
        left = secret.expires - (self.now - self.skew) if secret else None
        if self.is_pool and (secret is None or (self.settled and left < TTL / 2)):
            self.spec = self.upstream_token()
            self.data = UserData(self.wanted_provisioning, self.spec)
            self.changed, self.edited_at = True, None
        elif secret and not (self.is_pool and self.settled) and left < TTL * 5 / 6:
            self.update(self.spec, expires=self.now - self.skew + TTL)

    @property
    def settled(self):
        return self.node_refs == sum(instance.listed for instance in self.instances)

    def resync(self):
        """The provider lists instances. Current CAPZ publishes only when it scales up itself."""
        self.next_provider = self.now + SETTINGS.provider_resync
        if self.paused or self.deleted:
            return
        for instance in self.instances:
            self.changed |= not instance.listed
            instance.listed = True
        if self.shape != "azure" and self.shape != "azure-untagged":
            self.publish()

    def publish(self):
        self.model += self.template != self.data
        self.template = self.data

    def launch(self):
        instance = Instance(f"i-{next(self.serial)}", self.boot_token, self.now, self.model)
        self.instances.append(instance)
        return instance

    @property
    def boot_token(self):
        if not self.is_pool:
            return self.data.token
        return self.stored if self.shape == "split" else self.template.token
