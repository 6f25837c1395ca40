"""The decision: observation, memory and settings in; a plan out.

It runs inside an activity, so the rules can change without breaking any workflow's replay.
docs/how-it-works.md numbers the rules that the docstrings here refer to.
"""

from tokenkeeper import memory, observation, plans, settings
from tokenkeeper.rules import (
    cases,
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
    remembered: memory.Memory,
    hints: plans.Hints,
    configured: settings.Settings,
) -> plans.Plan:
    case = cases.Case(seen=seen, memory=remembered, hints=hints, settings=configured)
    for learn in (moves.learn, ledger.learn, publications.learn, needs.learn):
        case = learn(case)

    needed = needs.of(case)
    due, job_alarms = jobs.choose(case, needed)
    job = due[0] if due else None
    leaving = case.leaving and job is None and not jobs.hand_back_pending(case)
    writes = upkeep.hand_back(case, needed) if leaving else upkeep.writes(case, needed)
    done = schedule.finished(case, needed, leaving=leaving) and not writes and job is None
    status = report.status(case, needed, writes, due)
    alarm = schedule.next_alarm(case, needed, job_alarms)

    case = jobs.note(ledger.forget_ended(case, needed), job)
    return plans.Plan(
        mode=case.mode,
        memory=case.memory,
        status=status,
        writes=writes,
        job=job,
        wake_at=alarm.at,
        wake_for=alarm.why,
        done=done,
    )
