"""Bounds the number of models that a pool's instances use, without remembering each instance.

A cloud says only when an instance was created, and whether it is on the latest model. So we note
the span of time in which the latest model's instances were created. Once another model has
followed, any instance from that span still uses it. Of the rest, each may have a model of its own.
"""

import dataclasses
import datetime as dt
from collections.abc import Collection

from tokenkeeper.publication import Facts, Model

_BATCH = dt.timedelta(seconds=1)
"""Instances that were created so close together share a model: no update is that quick."""
_REMEMBERED = 10


@dataclasses.dataclass(frozen=True, slots=True, kw_only=True)
class Instance:
    created: dt.datetime | None = None
    on_latest: bool = False


def counted(facts: Facts, instances: Collection[Instance], known: Collection[Model]) -> Facts:
    """`facts` with the models in use. `known` holds those that the last count returned."""
    outdated = sorted(each.created for each in instances if each.created and not each.on_latest)
    undated = sum(each.created is None and not each.on_latest for each in instances)
    living = [model for model in known if any(_covers(model, at) for at in outdated)]
    unknown = [at for at in outdated if not any(_covers(model, at) for model in living)]
    latest_in_use = any(each.on_latest for each in instances)
    return facts.but(
        models_in_use=len(living) + _batches(unknown) + undated + latest_in_use,
        models=(*living, *_latest(instances, outdated))[-_REMEMBERED:],
    )


def _covers(model: Model, created: dt.datetime) -> bool:
    return model.first <= created <= model.last


def _batches(times: list[dt.datetime]) -> int:
    starts: list[dt.datetime] = []
    for at in times:
        if not starts or at - starts[-1] > _BATCH:
            starts.append(at)
    return len(starts)


def _latest(instances: Collection[Instance], outdated: list[dt.datetime]) -> list[Model]:
    """An old instance that was upgraded must not stretch the span over others that were not."""
    times = [each.created for each in instances if each.created and each.on_latest]
    times = [at for at in times if not outdated or at > outdated[-1]]
    return [Model(first=min(times), last=max(times))] if times else []
