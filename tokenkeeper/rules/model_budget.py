"""Counts the models that a pool's instances use, where its provider limits them.

Each write of user data makes a new model, and an instance uses the one that it was born under for
as long as it lives. At the limit the pool cannot scale.
"""

from tokenkeeper.publication import Publication
from tokenkeeper.rules import contexts
from tokenkeeper.rules.contexts import Context

_RESERVE = 2
"""Models that are kept free for the writes that a join needs."""


def track_models(context: Context) -> Context:
    if context.owner is None or context.limits.max_models is None:
        return context
    template = context.state.template
    living = {contexts.short_hash(id) for id in context.owner.provider_ids}
    *older, newest = [living & set(group) for group in template.instances_by_model or [()]]
    newest |= living.difference(*older)
    groups = tuple(tuple(sorted(group)) for group in (*filter(None, older), newest))
    return context.remember(template=template.but(instances_by_model=groups))


def with_new_model(template: Publication) -> Publication:
    groups = template.instances_by_model
    return template.but(instances_by_model=(*groups, ())) if groups else template


def in_use(context: Context) -> int:
    return sum(map(bool, context.state.template.instances_by_model))


def near_limit(context: Context) -> bool:
    limit = context.limits.max_models
    return limit is not None and in_use(context) >= limit - _RESERVE
