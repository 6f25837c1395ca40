"""Rations the models that a pool's instances use, where its provider limits them.

Each write of user data makes a new model, and an instance uses the one that it was born under for
as long as it lives. At the limit the pool cannot scale. The jobs count them: see `models`.
"""

from tokenkeeper.observation import PublishLimits
from tokenkeeper.publication import Facts
from tokenkeeper.rules import contexts
from tokenkeeper.rules.contexts import Context

_RESERVE = 2
"""Models that a routine publish leaves free: one for a config edit, and one for a join's need."""


def adopt_stored_groups(context: Context) -> Context:
    """Release 0.1.0 stored every instance. Its count stands until a job has counted again."""
    template = context.state.template
    if context.owner is None or not template.instances_by_model:
        return context
    living = {contexts.short_hash(id) for id in context.owner.provider_ids}
    count = sum(not living.isdisjoint(group) for group in template.instances_by_model)
    facts = template.facts.but(models_in_use=count)
    return context.remember(template=template.but(instances_by_model=(), facts=facts))


def in_use(context: Context) -> int:
    return context.state.template.facts.models_in_use


def near_limit(context: Context) -> bool:
    limit = context.limits.max_models
    return limit is not None and in_use(context) >= limit - _RESERVE


def only_last_is_free(limits: PublishLimits, facts: Facts) -> bool:
    """Only a publish that a join needs may take it."""
    return limits.max_models is not None and facts.models_in_use >= limits.max_models - 1
