"""Which of an owner's tokens a workflow should have renewed or restored by now.

This reads only the informers, so it costs a healthy fleet no request. It may name a token that
nobody needs: the rules have the last word.
"""

import dataclasses
import datetime as dt
from collections.abc import Iterator

from activities.kube.management_cluster import ManagementCluster
from activities.kube.workload import Workload
from tokenkeeper.owners import OwnerKey
from tokenkeeper.status import Status


@dataclasses.dataclass(frozen=True, slots=True)
class Overdue:
    ids: frozenset[str] = frozenset()
    about_to_expire: frozenset[str] = frozenset()
    """Those that cannot wait. The others are dead already, or have some of their hold left."""

    def __bool__(self) -> bool:
        return bool(self.ids)


def of(management: ManagementCluster, key: OwnerKey, status: Status | None) -> Overdue:
    owner, configured = management.owner(key), management.settings
    cluster = owner.cluster if owner else status and status.cluster
    workload = management.connection(key.namespace, cluster).workload if cluster else None
    if workload is None:
        return Overdue()
    now, late, expiring = workload.now(), set(), set()
    for id, needed_until in _tokens(management, workload, key, status):
        secret = workload.secret(id)
        if secret is None or secret.expired(now):
            if needed_until is None or needed_until > now:
                late.add(id)
        elif secret.expires is None or (needed_until and needed_until <= secret.expires):
            continue
        elif secret.expires - now < configured.intervals.missed_renewal:
            expiring.add(id)
        elif secret.held and secret.expires - now < configured.hold / 4:
            late.add(id)
    return Overdue(frozenset(late | expiring), frozenset(expiring))


def _tokens(
    management: ManagementCluster, workload: Workload, key: OwnerKey, status: Status | None
) -> Iterator[tuple[str, dt.datetime | None]]:
    """Each token that something says is needed, with the end of that need."""
    owner = management.owner(key)
    config = management.config_of(owner) if owner else None
    if config and config.token:
        yield config.token.id, None
    known = {token.id: token for token in status.tokens} if status else {}
    yield from ((id, token.needed_until) for id, token in known.items() if token.needed)
    for secret in map(workload.secret, workload.stamped_for(str(key)) - known.keys()):
        if secret and secret.stamp:
            yield secret.id, secret.stamp.until
