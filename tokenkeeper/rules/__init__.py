"""The decision: observation, memory and settings in; a plan out.

It runs inside an activity, so the rules can change without breaking any workflow's replay.
docs/how-it-works.md numbers the rules that the docstrings here refer to.
"""

from tokenkeeper import observation, owner_state, plans, settings
from tokenkeeper.rules import (
    contexts,
    jobs,
    ledger,
    moves,
    needs,
    publications,
    report,
    schedule,
    upkeep,
)


def decide(
    seen: observation.Observation,
    remembered: owner_state.OwnerState,
    hints: plans.Hints,
    configured: settings.Settings,
) -> plans.Plan:
    context = contexts.Context(seen=seen, state=remembered, hints=hints, settings=configured)
    for learn in (moves.learn, ledger.learn, publications.learn, needs.learn):
        context = learn(context)

    needed = needs.of(context)
    due, job_requeues = jobs.choose(context, needed)
    job = due[0] if due else None
    leaving = context.leaving and job is None and not jobs.hand_back_pending(context)
    writes = upkeep.hand_back(context, needed) if leaving else upkeep.writes(context, needed)
    done = schedule.finished(context, needed, leaving=leaving) and not writes and job is None
    status = report.status(context, needed, writes, due)
    requeue = schedule.next_requeue(context, needed, job_requeues)

    context = jobs.note(ledger.forget_ended(context, needed), job)
    return plans.Plan(
        mode=context.mode,
        state=context.state,
        status=status,
        writes=writes,
        job=job,
        wake_at=requeue.at,
        wake_for=requeue.why,
        done=done,
    )
