"""Rules 1 to 4: which tokens a machine may still boot with, and until when."""

import dataclasses
import datetime as dt

from tokenkeeper import memory, observation
from tokenkeeper.observation import Origin
from tokenkeeper.rules import cases, publications
from tokenkeeper.rules.cases import Case


@dataclasses.dataclass(frozen=True, slots=True)
class Need:
    why: str
    until: dt.datetime | None = None
    lingering: bool = False
    """It has done its work. It is left alone for `revoke_delay`, but not kept alive."""

    def over(self, now: dt.datetime) -> bool:
        return self.until is not None and self.until <= now

    def live(self, now: dt.datetime) -> bool:
        return not self.lingering and not self.over(now)


def learn(case: Case) -> Case:
    case = _note_unjoined(case) if case.is_pool else _note_provisioning(case)
    spent = case.deleted or (not case.is_pool and joined(case))
    return case.remember(
        tokens={id: _note_role(case, id, token, spent) for id, token in case.memory.tokens.items()}
    )


def of(case: Case) -> dict[str, Need]:
    need = _of_pool if case.is_pool else _of_machine
    return {
        id: _capped(case, token, _of_spent(case, token) or need(case, id, token))
        for id, token in case.memory.tokens.items()
    }


def joined(case: Case) -> bool:
    """Rule 1: it has a nodeRef, or a Node has its providerID."""
    return case.owner is not None and (case.owner.node_refs > 0 or bool(matching_nodes(case)))


def presumed_joined(case: Case) -> bool:
    """Rule 1: a Machine that lost its status in a move, and whose token was already gone."""
    owner = case.owner
    if case.is_pool or owner is None or owner.has_status or not owner.provider_ids:
        return False
    return case.seen.workload is not None and not any(t.seen for t in case.memory.tokens.values())


def matching_nodes(case: Case) -> list[observation.Node]:
    ids = set(case.owner.provider_ids) if case.owner else set()
    return [node for node in _nodes(case) if node.provider_id in ids]


def stray_nodes(case: Case) -> list[observation.Node]:
    """Rule 2: Nodes that look like the owner's, but that Cluster API cannot match to it."""
    owner = case.owner
    if owner is None:
        return []
    ids, created = set(owner.provider_ids), owner.created + case.seen.skew
    return [n for n in _nodes(case) if n.provider_id not in ids and n.created >= created]


def join_deadline(case: Case) -> dt.datetime | None:
    """Rule 2: no limit until it is provisioned. `tokenkeeper restore` starts the clock again."""
    provisioned = case.memory.provisioned_at
    if provisioned is None:
        return None
    return max(provisioned, _requested(case) or provisioned) + case.settings.join_deadline


def _requested(case: Case) -> dt.datetime | None:
    stamps = [secret.stamp for secret in map(case.secret, case.current) if secret]
    return max((s.requested for s in stamps if s and s.requested), default=None)


def _nodes(case: Case) -> tuple[observation.Node, ...]:
    return (case.seen.workload.nodes if case.seen.workload else None) or ()


def _note_provisioning(case: Case) -> Case:
    owner = case.owner
    if owner is None or not owner.provisioned or case.memory.provisioned_at:
        return case
    reported = owner.provisioned_at + case.seen.skew if owner.provisioned_at else case.now
    return case.remember(provisioned_at=min(reported, case.now))


def _note_unjoined(case: Case) -> Case:
    owner, workload = case.owner, case.seen.workload
    if owner is None or workload is None or workload.nodes is None:
        return case
    waiting = set(owner.provider_ids) - {node.provider_id for node in workload.nodes}
    known = case.memory.unjoined
    return case.remember(
        unjoined={key: known.get(key, case.now) for key in sorted(map(cases.short_hash, waiting))}
    )


def _note_role(case: Case, id: str, token: memory.Token, spent: bool) -> memory.Token:
    in_use = id in case.current or id in case.published
    replaced = publications.presumed_replaced_at(case, id) or case.now
    superseded_at = None if in_use else token.superseded_at or min(replaced, case.now)
    spent_at = _unless_asked_back(case, token.spent_at) or (case.now if spent else None)
    if case.is_pool and case.owner and in_use:
        spent_at = None  # The pool was deleted, and has been put back with the same token.
    times = (token.registered_at, *(node.created for node in stray_nodes(case) if not case.is_pool))
    registered_at = min(filter(None, (_unless_asked_back(case, t) for t in times)), default=None)
    return token.but(
        superseded_at=superseded_at,
        spent_at=spent_at,
        registered_at=registered_at,
        promised_until=None if _all_instances_joined(case) else token.promised_until,
    )


def _all_instances_joined(case: Case) -> bool:
    """Then whichever instance an earlier worker was waiting for has joined, or is gone."""
    workload = case.seen.workload
    visible = case.owner is not None and workload is not None and workload.nodes is not None
    return visible and not case.memory.unjoined


def _unless_asked_back(case: Case, ended: dt.datetime | None) -> dt.datetime | None:
    """`tokenkeeper restore` outweighs what ended a need before it."""
    return None if ended and (_requested(case) or ended) > ended else ended


def _of_spent(case: Case, token: memory.Token) -> Need | None:
    """Rule 10."""
    if token.spent_at is None:
        return None
    why = "its owner is deleted" if case.deleted else "its Machine has joined"
    return Need(why, token.spent_at + case.settings.revoke_delay, lingering=True)


def _of_machine(case: Case, id: str, token: memory.Token) -> Need:
    if presumed_joined(case):
        return Need("its Machine has probably joined", case.now, lingering=True)
    if token.registered_at:
        until = token.registered_at + case.settings.revoke_delay
        return Need("its Machine's Node has registered", until, lingering=True)
    deadline = join_deadline(case)
    if deadline and deadline <= case.now:
        return Need("join_deadline has passed", deadline)
    return Need("its Machine has not joined", deadline)


def _of_pool(case: Case, id: str, token: memory.Token) -> Need:
    """Rule 3."""
    if id in case.current:
        return Need("it is the pool's current token")
    if token.superseded_at is None:
        replaced = publications.presumed_replaced_at(case, id)
        until = replaced + case.settings.join_grace if replaced and id not in case.stored else None
        return Need("the cloud may launch a machine with it", until)
    grace = token.superseded_at + case.settings.join_grace
    if any(token.born <= first_seen <= grace for first_seen in case.memory.unjoined.values()):
        until = max(grace, token.superseded_at + case.settings.join_deadline)
        return Need("an instance from its time has no Node", until)
    return Need("it is superseded", max(grace, token.promised_until or grace))


def too_old_at(case: Case, token: memory.Token) -> dt.datetime | None:
    limit = case.settings.max_token_age
    return token.born + limit if limit and token.origin != Origin.USER else None


def _capped(case: Case, token: memory.Token, need: Need) -> Need:
    """Rule 10: `max_token_age` ends a token, needed or not."""
    end = too_old_at(case, token)
    if end is None or (need.until is not None and need.until <= end):
        return need
    why = "it is older than max_token_age" if end <= case.now else need.why
    return Need(why, end, need.lingering)
