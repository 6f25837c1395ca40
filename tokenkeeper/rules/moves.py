"""Rules 16 to 18: which copy of the owner we follow, and whether it is on the move."""

import dataclasses

from tokenkeeper import memory, plans
from tokenkeeper.observation import Presence
from tokenkeeper.rules.cases import Case
from tokenkeeper.settings import Mode


def learn(case: Case) -> Case:
    case = _believe_last_home(_forget_another_workload(case))
    was = case.memory
    case = _follow_copy(case)
    case = case.remember(move=_move(case, was))
    return _yield_to_stranger(_note_leftovers(case))


def _forget_another_workload(case: Case) -> Case:
    """Rule 16: memory belongs to the workload cluster, not to the name."""
    workload = case.seen.workload
    if workload is None:
        return case
    if case.memory.workload not in (None, workload.id):
        case = dataclasses.replace(case, memory=memory.Memory(), hints=case.hints.spent())
    return case.remember(workload=workload.id, skew_seconds=round(case.seen.skew.total_seconds()))


def _believe_last_home(case: Case) -> Case:
    """A leftover that is gone, with no other home to outrank it, means that the owner is gone."""
    last = case.seen.presence is Presence.GONE and not case.hints.other_homes
    return case.remember(leftovers=()) if last else case


def _note_leftovers(case: Case) -> Case:
    """Rule 17: an unpaused copy outranks a paused one, and one in a home that is dead."""
    homes, move = case.hints.other_homes, case.memory.move
    if case.owner is None and move and move.left and len(homes) == 1:
        return case.remember(leftovers=())  # A second attempt has overwritten the first's copy.
    if not case.active or case.moving:
        return case
    outranked = (Presence.PAUSED, Presence.UNKNOWN)
    return case.remember(leftovers=tuple(sorted(h for h in homes if homes[h] in outranked)))


def _follow_copy(case: Case) -> Case:
    was, owner = case.memory, case.owner
    if not case.trusted:
        return case
    if owner is None:
        return case.remember(gone_at=was.gone_at or case.now)

    paused = not case.active
    if owner.uid != was.uid:
        case = case.remember(provisioned_at=None, has_yielded=False, yielding=False)
        since = min(owner.created + case.seen.skew, case.now) if paused else case.now
    else:
        since = case.now if paused != was.paused else was.since or case.now
    mode = was.mode if case.wanted_mode is Mode.OFF else case.wanted_mode
    return case.remember(
        uid=owner.uid, cluster=owner.cluster, mode=mode, paused=paused, since=since, gone_at=None
    )


def _move(case: Case, was: memory.Memory) -> memory.Move | None:
    move = was.move
    if case.hints.signal == plans.MoveSignal.STARTED:
        # It may announce a second attempt, which has its own deadline and its own pause.
        if case.active:
            return memory.Move(since=case.now)
        move = move.but(since=case.now) if move else memory.Move(since=case.now)
    if not case.trusted:
        return move
    if case.active:
        return None if move is None or _over(case, move, was) else move

    marked = bool(case.seen.left_for_move or (case.owner and case.owner.moved))
    if case.owner is None and not marked and _really_deleted(case, move):
        return None
    if move is None and not (marked or case.owner is None or _second_home(case)):
        return None
    move = move or memory.Move(since=case.now)
    return move.but(paused=True, left=move.left or marked)


def _over(case: Case, move: memory.Move, was: memory.Memory) -> bool:
    """A home is unpaused. That ends the move, unless clusterctl has yet to pause it."""
    called_off = case.hints.signal in (plans.MoveSignal.FINISHED, plans.MoveSignal.FAILED)
    arrived = was.uid not in (None, case.memory.uid)
    never_began = case.now >= move.since + min(case.settings.hold, case.settings.move_deadline)
    return move.paused or called_off or arrived or never_began


def _second_home(case: Case) -> bool:
    return any(
        presence != Presence.GONE and home not in case.memory.leftovers
        for home, presence in case.hints.other_homes.items()
    )


def _really_deleted(case: Case, move: memory.Move | None) -> bool:
    """An absent owner has moved, unless something shows that it left an unpaused cluster."""
    if (move and move.left) or _second_home(case):
        return False
    cluster = case.seen.cluster
    if cluster is not None and not cluster.paused:
        return True
    already_judged = case.memory.gone_at != case.now and move is None
    return case.seen.left_for_move is False or already_judged


def _yield_to_stranger(case: Case) -> Case:
    """Rule 18: a home with its own Temporal has taken over.

    What we remember goes with it, or we would restore tokens that the other home has ended.
    """
    if case.active:
        return case.remember(yielding=False, has_yielded=False)
    stamp = case.stranger
    if stamp is None:
        return case
    if not stamp.active:
        return case.remember(yielding=False)
    nothing = memory.Publication()
    return case.remember(
        yielding=True,
        has_yielded=True,
        tokens={},
        spec_token=None,
        data_token=None,
        template=nothing,
        store=nothing,
    )
