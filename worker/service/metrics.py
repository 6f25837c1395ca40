"""Prometheus metrics. Labels stop at the cluster, so their number does not grow with machines.

The gauges come from the workflows' memos, so every replica exports the same ones.
"""

import collections
import importlib.metadata
import math
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence

from prometheus_client import core, registry

from activities.kube.management_cluster import ManagementCluster
from tokenkeeper import status

_GROUP = ("cluster_namespace", "cluster", "kind")


class Collector(registry.Collector):
    def __init__(self) -> None:
        self.management_clusters: list[ManagementCluster] = []
        self._statuses: Sequence[status.Status] = ()
        self._listed_at = 0.0

    def update(self, statuses: Iterable[status.Status]) -> None:
        ours = {
            management.id: management.scope.namespaces for management in self.management_clusters
        }
        self._statuses = [
            each
            for each in statuses
            if each.management_id in ours
            and each.namespace in (ours[each.management_id] or (each.namespace,))
        ]
        self._listed_at = time.time()

    def collect(self) -> Iterator[core.Metric]:
        version = importlib.metadata.version("capi-tokenkeeper")
        yield _gauge("build_info", "The release.", ["version"], {(version,): 1})
        yield _gauge(
            "ttl_seconds",
            "The ttl setting, by which alerts scale their thresholds.",
            [],
            {(): self.management_clusters[0].settings.ttl.total_seconds()}
            if self.management_clusters
            else {},
        )
        yield _gauge(
            "temporal_last_success_timestamp_seconds",
            "When the workflows were last listed.",
            [],
            {(): self._listed_at},
        )
        yield _gauge(
            "watch_last_success_timestamp_seconds",
            "When a management cluster's watch last proved alive.",
            ["home", "resource"],
            {
                (h.id, each.plural): each.heard_at
                for h in self.management_clusters
                for each in h.all_informers
            },
        )
        yield from self._of_owners()

    def _of_owners(self) -> Iterator[core.Metric]:
        counts: collections.Counter[tuple[str, ...]] = collections.Counter()
        can_join: dict[tuple[str, ...], float] = {}
        expiry: dict[tuple[str, ...], float] = {}
        age: dict[tuple[str, ...], float] = {}
        for each in self._statuses:
            group, skew = (each.namespace, each.cluster, each.kind), each.clock_skew_seconds
            counts[*group, each.state, each.reason] += 1
            if each.can_join is not None:
                can_join[group] = min(can_join.get(group, 1), each.can_join)
            for token in each.tokens:
                if token.born and token.valid:
                    age[group] = max(age.get(group, 0), time.time() + skew - token.born.timestamp())
            if deadline := each.renewal_deadline():
                expiry[group] = min(expiry.get(group, math.inf), deadline.timestamp())
        yield _gauge("owners", "Owners by state and reason.", [*_GROUP, "state", "reason"], counts)
        yield _gauge("can_join", "0 if a machine of some owner could not join.", _GROUP, can_join)
        yield _gauge(
            "token_expiry_timestamp_seconds",
            "The nearest known expiry of a token that must be renewed.",
            _GROUP,
            expiry,
        )
        yield _gauge("token_age_seconds", "The age of the oldest valid token.", _GROUP, age)


def _gauge(
    name: str, text: str, labels: Sequence[str], samples: Mapping[tuple[str, ...], float]
) -> core.Metric:
    family = core.GaugeMetricFamily(f"tokenkeeper_{name}", text, labels=labels)
    for values, sample in samples.items():
        family.add_metric(values, float(sample))
    return family
