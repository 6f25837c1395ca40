"""A pool as a job finds it. Everything is read live, because a job acts on what it reads."""

import dataclasses
from typing import Self

from activities import gather, providers
from activities.kube.management_cluster import ManagementCluster
from activities.kube.workload import Workload
from activities.providers import base
from tokenkeeper import observation, owners, stores


class Overtaken(Exception):
    """The pool has changed since the job was decided on. The next reconcile decides again."""


@dataclasses.dataclass(frozen=True)
class LivePool:
    management: ManagementCluster
    cluster: observation.Cluster
    owner: observation.Owner
    config: observation.Config
    workload: Workload

    @classmethod
    async def load(cls, management: ManagementCluster, key: owners.OwnerKey) -> Self:
        owner = await management.owners[key.kind].fetch((key.namespace, key.name))
        if owner is None:
            raise Overtaken(f"{key.title} does not exist, or has no KubeadmConfig")
        cluster = await management.clusters.fetch((key.namespace, owner.cluster))
        config = await management.configs.fetch((key.namespace, owner.config))
        if cluster is None or config is None:
            raise Overtaken(f"{key.title} lacks its Cluster or its KubeadmConfig")
        workload = await management.connection(key.namespace, owner.cluster).require()
        return cls(management, cluster, owner, config, workload)

    @property
    def key(self) -> owners.OwnerKey:
        return self.owner.key

    @property
    def data_secret(self) -> str:
        return gather.data_secret_name(self.owner, self.config)

    @property
    def paused(self) -> bool:
        presence = observation.presence(self.cluster, self.owner, self.config)
        return presence is observation.Presence.PAUSED

    def require_unpaused(self) -> None:
        if self.paused:
            raise Overtaken(f"{self.key.title} is paused")

    async def data(self) -> tuple[bytes, str]:
        return await gather.read_data(self.management, self.owner, self.data_secret)

    async def template(self, data_format: str) -> base.Target:
        described = describe(self.management, self.key, self.owner.cluster, self.cluster)
        return await providers.template(
            dataclasses.replace(
                described,
                infrastructure=self.owner.infrastructure,
                data_secret=self.data_secret,
                data_format=data_format,
                paused=self.paused,
            )
        )

    async def store(self, annotation: str) -> base.Store:
        described = describe(self.management, self.key, self.owner.cluster, self.cluster)
        return await providers.store(described, stores.parse(annotation))


def describe(
    management: ManagementCluster, key: owners.OwnerKey, name: str, cluster: observation.Cluster
) -> base.PoolDescription:
    """As much as a provider can be told from the Cluster alone."""
    return base.PoolDescription(
        namespace=key.namespace,
        name=key.name,
        cluster=name,
        infrastructure=None,
        cluster_infrastructure=cluster.infrastructure,
        data_secret=None,
        data_format="",
        management=management,
        settings=management.settings,
    )
