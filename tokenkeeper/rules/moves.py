"""Which copy of the owner we follow, and whether it is on the move."""

import dataclasses

from tokenkeeper import owner_state, plans
from tokenkeeper.observation import Presence
from tokenkeeper.rules.contexts import Context
from tokenkeeper.settings import Mode


def learn(context: Context) -> Context:
    context = _believe_last_copy(_forget_another_workload(context))
    was = context.state
    context = _follow_copy(context)
    context = context.remember(move=_move(context, was))
    return _yield_to_stranger(_note_leftovers(context))


def _forget_another_workload(context: Context) -> Context:
    """Memory belongs to the workload cluster, not to the name."""
    workload = context.seen.workload
    if workload is None:
        return context
    if context.state.workload not in (None, workload.id):
        context = dataclasses.replace(
            context, state=owner_state.OwnerState(), hints=context.hints.spent()
        )
    return context.remember(
        workload=workload.id, skew_seconds=round(context.seen.skew.total_seconds())
    )


def _believe_last_copy(context: Context) -> Context:
    """A leftover that is gone, with no other management cluster to outrank it, means that the owner
    is gone.
    """
    last = context.seen.presence is Presence.GONE and not context.hints.other_copies
    return context.remember(stale_copies=()) if last else context


def _note_leftovers(context: Context) -> Context:
    """An unpaused copy outranks a paused one, and one in a management cluster that is dead."""
    management_clusters, move = context.hints.other_copies, context.state.move
    if context.owner is None and move and move.left and len(management_clusters) == 1:
        return context.remember(
            stale_copies=()
        )  # A second attempt has overwritten the first's copy.
    if not context.active or context.moving:
        return context
    outranked = (Presence.PAUSED, Presence.UNKNOWN)
    return context.remember(
        stale_copies=tuple(
            sorted(h for h in management_clusters if management_clusters[h] in outranked)
        )
    )


def _follow_copy(context: Context) -> Context:
    was, owner = context.state, context.owner
    if not context.trusted:
        return context
    if owner is None:
        return context.remember(gone_at=was.gone_at or context.now)

    paused = not context.active
    if owner.uid != was.uid:
        context = context.remember(provisioned_at=None, was_handed_over=False, handed_over=False)
        since = min(owner.created + context.seen.skew, context.now) if paused else context.now
    else:
        since = context.now if paused != was.paused else was.since or context.now
    mode = was.mode if context.wanted_mode is Mode.OFF else context.wanted_mode
    return context.remember(
        uid=owner.uid, cluster=owner.cluster, mode=mode, paused=paused, since=since, gone_at=None
    )


def _move(context: Context, was: owner_state.OwnerState) -> owner_state.Move | None:
    move = was.move
    if context.hints.signal == plans.MoveSignal.STARTED:
        # It may announce a second attempt, which has its own deadline and its own pause.
        if context.active:
            return owner_state.Move(since=context.now)
        move = move.but(since=context.now) if move else owner_state.Move(since=context.now)
    if not context.trusted:
        return move
    if context.active:
        return None if move is None or _over(context, move, was) else move

    marked = bool(context.seen.left_for_move or (context.owner and context.owner.moved))
    if context.owner is None and not marked and _really_deleted(context, move):
        return None
    if move is None and not (marked or context.owner is None or _second_copy(context)):
        return None
    move = move or owner_state.Move(since=context.now)
    return move.but(paused=True, left=move.left or marked)


def _over(context: Context, move: owner_state.Move, was: owner_state.OwnerState) -> bool:
    """A management cluster is unpaused. That ends the move, unless clusterctl has yet to
    pause it.
    """
    called_off = context.hints.signal in (plans.MoveSignal.FINISHED, plans.MoveSignal.FAILED)
    arrived = was.uid not in (None, context.state.uid)
    never_began = context.now >= move.since + min(
        context.settings.hold, context.settings.move_deadline
    )
    return move.paused or called_off or arrived or never_began


def _second_copy(context: Context) -> bool:
    return any(
        presence != Presence.GONE and management not in context.state.stale_copies
        for management, presence in context.hints.other_copies.items()
    )


def _really_deleted(context: Context, move: owner_state.Move | None) -> bool:
    """An absent owner has moved, unless something shows that it left an unpaused cluster."""
    if (move and move.left) or _second_copy(context):
        return False
    cluster = context.seen.cluster
    if cluster is not None and not cluster.paused:
        return True
    already_judged = context.state.gone_at != context.now and move is None
    return context.seen.left_for_move is False or already_judged


def _yield_to_stranger(context: Context) -> Context:
    """A management cluster with its own Temporal has taken over.

    What we remember goes with it, or we would restore tokens that the other management cluster has
    ended.
    """
    if context.active:
        return context.remember(handed_over=False, was_handed_over=False)
    stamp = context.foreign_stamp
    if stamp is None:
        return context
    if not stamp.active:
        return context.remember(handed_over=False)
    nothing = owner_state.Publication()
    return context.remember(
        handed_over=True,
        was_handed_over=True,
        tokens={},
        spec_token=None,
        data_token=None,
        template=nothing,
        store=nothing,
    )
