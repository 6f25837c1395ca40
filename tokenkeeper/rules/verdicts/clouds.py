"""What is wrong with a pool's template or store, or with our writes to them."""

from collections.abc import Iterator

from tokenkeeper.publication import Publication
from tokenkeeper.reasons import Reason, State
from tokenkeeper.rules import model_budget, publications
from tokenkeeper.rules.contexts import Context
from tokenkeeper.rules.phases import Phase
from tokenkeeper.rules.verdicts.base import Needed, Verdict, verdict
from tokenkeeper.settings import Mode


def check(context: Context, needed: Needed) -> Iterator[Verdict]:
    template, title, limits = context.state.template, context.seen.key.title, context.limits
    if (problem := context.state.management_problem) and context.phase is Phase.ACTIVE:
        yield Verdict(
            State.WAITING if publications.is_transient(problem.reason) else State.BLOCKED, problem
        )
    yield from _of_problem(context, context.state.store)
    if publications.delegated(context) and template.problem:
        message = f"The provider's controller publishes for {title}. {template.problem.message}"
        yield verdict(None, Reason.PUBLISH_DELEGATED, message)
    else:
        yield from _of_problem(context, template)
    if context.seen.workload is None:
        return
    if template.checked_at and context.valid(context.boot_token) and _published_dead(context):
        launches = "launches" if template.known else "may launch"
        message = f"The cloud {launches} the machines of {title} with a token that is not valid."
        remedy = "Run the worker in full mode, with credentials for that cloud."
        yield verdict(State.BLOCKED, Reason.PUBLISHED_TOKEN_DEAD, message, remedy)
    if not limits.wakes_on_annotation and context.mode is Mode.KEEP:
        message = (
            f"In keep mode nothing updates the {limits.resource} of {title}, so it cannot rotate."
        )
        yield verdict(State.BLOCKED, Reason.PUBLISH_DISABLED, message, "Use full mode.")
    if model_budget.near_limit(context) and publications.behind(context):
        message = (
            f"The {limits.resource} of {title} may use {model_budget.in_use(context)} of its "
            f"{limits.max_models} models, so its token stays."
        )
        remedy = "Upgrade or remove its oldest instances."
        yield verdict(None, Reason.MODEL_LIMIT_NEAR, message, remedy)


def _published_dead(context: Context) -> bool:
    template = context.state.template
    if not template.known:
        return not template.hash_unavailable
    return template.token is not None and not context.valid(template.token)


def _of_problem(context: Context, place: Publication) -> Iterator[Verdict]:
    if place.problem and place.failing_since:
        brief = context.now - place.failing_since < context.settings.ttl
        waiting = brief and publications.is_transient(place.problem.reason)
        yield Verdict(State.WAITING if waiting else State.BLOCKED, place.problem)
