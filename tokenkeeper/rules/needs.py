"""Which tokens a machine may still boot with, and until when."""

import dataclasses
import datetime as dt
from collections.abc import Mapping

from tokenkeeper import observation, owner_state
from tokenkeeper.observation import Origin
from tokenkeeper.rules import instances, publications
from tokenkeeper.rules.contexts import Context
from tokenkeeper.rules.phases import Phase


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


def track_join(context: Context) -> Context:
    context = instances.track_instances(context) if context.is_pool else _note_provisioning(context)
    spent = context.phase is Phase.DELETED or (not context.is_pool and joined(context))
    return context.remember(
        tokens={
            id: _note_role(context, id, token, spent) for id, token in context.state.tokens.items()
        }
    )


def of(context: Context) -> dict[str, Need]:
    need = _of_pool if context.is_pool else _of_machine
    return {
        id: _capped(context, token, _of_spent(context, token) or need(context, id, token))
        for id, token in context.state.tokens.items()
    }


def live(context: Context, needed: Mapping[str, Need]) -> list[str]:
    return [id for id, need in needed.items() if need.live(context.now)]


def joined(context: Context) -> bool:
    """It has a nodeRef, or a Node has its providerID."""
    return context.owner is not None and (
        context.owner.node_refs > 0 or bool(matching_nodes(context))
    )


def presumed_joined(context: Context) -> bool:
    """A Machine that lost its status in a move, and whose token was already gone."""
    owner = context.owner
    if context.is_pool or owner is None or owner.has_status or not owner.provider_ids:
        return False
    return context.seen.workload is not None and not any(
        t.seen for t in context.state.tokens.values()
    )


def matching_nodes(context: Context) -> list[observation.Node]:
    ids = set(context.owner.provider_ids) if context.owner else set()
    return [node for node in _nodes(context) if node.provider_id in ids]


def stray_nodes(context: Context) -> list[observation.Node]:
    """Nodes that look like the owner's, but that Cluster API cannot match to it."""
    owner = context.owner
    if owner is None:
        return []
    ids, created = set(owner.provider_ids), owner.created + context.seen.skew
    return [n for n in _nodes(context) if n.provider_id not in ids and n.created >= created]


def join_deadline(context: Context) -> dt.datetime | None:
    """No limit until it is provisioned. `tokenkeeper restore` starts the clock again."""
    provisioned = context.state.provisioned_at
    if provisioned is None:
        return None
    return max(provisioned, _requested(context) or provisioned) + context.settings.join_deadline


def _requested(context: Context) -> dt.datetime | None:
    stamps = [secret.stamp for secret in map(context.secret, context.current) if secret]
    return max((s.requested for s in stamps if s and s.requested), default=None)


def _nodes(context: Context) -> tuple[observation.Node, ...]:
    return (context.seen.workload.nodes if context.seen.workload else None) or ()


def _note_provisioning(context: Context) -> Context:
    owner = context.owner
    if owner is None or not owner.provisioned or context.state.provisioned_at:
        return context
    reported = owner.provisioned_at + context.seen.skew if owner.provisioned_at else context.now
    return context.remember(provisioned_at=min(reported, context.now))


def _note_role(
    context: Context, id: str, token: owner_state.TrackedToken, spent: bool
) -> owner_state.TrackedToken:
    in_use = id in context.current or id in context.published
    replaced = publications.presumed_replaced_at(context, id) or context.now
    superseded_at = None if in_use else token.superseded_at or min(replaced, context.now)
    spent_at = _unless_asked_back(context, token.spent_at) or (context.now if spent else None)
    if context.is_pool and context.owner and in_use:
        spent_at = None  # The pool was deleted, and has been put back with the same token.
    times = (
        token.registered_at,
        *(node.created for node in stray_nodes(context) if not context.is_pool),
    )
    registered_at = min(filter(None, (_unless_asked_back(context, t) for t in times)), default=None)
    return token.but(
        superseded_at=superseded_at,
        spent_at=spent_at,
        registered_at=registered_at,
        promised_until=None if instances.all_joined(context) else token.promised_until,
    )


def _unless_asked_back(context: Context, ended: dt.datetime | None) -> dt.datetime | None:
    """`tokenkeeper restore` outweighs what ended a need before it."""
    return None if ended and (_requested(context) or ended) > ended else ended


def _of_spent(context: Context, token: owner_state.TrackedToken) -> Need | None:
    if token.spent_at is None:
        return None
    why = "its owner is deleted" if context.phase is Phase.DELETED else "its Machine has joined"
    return Need(why, token.spent_at + context.settings.revoke_delay, lingering=True)


def _of_machine(context: Context, id: str, token: owner_state.TrackedToken) -> Need:
    if presumed_joined(context):
        return Need("its Machine has probably joined", context.now, lingering=True)
    if token.registered_at:
        until = token.registered_at + context.settings.revoke_delay
        return Need("its Machine's Node has registered", until, lingering=True)
    deadline = join_deadline(context)
    if deadline and deadline <= context.now:
        return Need("join_deadline has passed", deadline)
    return Need("its Machine has not joined", deadline)


def _of_pool(context: Context, id: str, token: owner_state.TrackedToken) -> Need:
    if id in context.current:
        return Need("it is the pool's current token")
    if token.superseded_at is None:
        replaced = publications.presumed_replaced_at(context, id)
        until = (
            replaced + context.settings.join_grace
            if replaced and id not in context.stored
            else None
        )
        return Need("the cloud may launch a machine with it", until)
    grace = token.superseded_at + context.settings.join_grace
    if instances.any_waiting_from(context, token.born, grace):
        until = max(grace, token.superseded_at + context.settings.join_deadline)
        return Need("an instance from its time has no Node", until)
    return Need("it is superseded", max(grace, token.promised_until or grace))


def too_old_at(context: Context, token: owner_state.TrackedToken) -> dt.datetime | None:
    limit = context.settings.max_token_age
    return token.born + limit if limit and token.origin != Origin.USER else None


def _capped(context: Context, token: owner_state.TrackedToken, need: Need) -> Need:
    """Rule 10: `max_token_age` ends a token, needed or not."""
    end = too_old_at(context, token)
    if end is None or (need.until is not None and need.until <= end):
        return need
    why = "it is older than max_token_age" if end <= context.now else need.why
    return Need(why, end, need.lingering)
