"""The one way to a pool's template or store: each read and write first settles whose it is."""

import asyncio
import dataclasses
import http
from collections.abc import Awaitable, Callable

from activities import providers
from activities.kube import api as apis
from activities.kube.management_cluster import ManagementCluster, Scope
from activities.providers import base
from tokenkeeper import annotations, observation, owners, ownership, stores, userdata
from tokenkeeper.ownership import Standing
from tokenkeeper.reasons import KnownError, Reason

Recognize = Callable[[base.CloudData], Awaitable[bytes | None]]
"""Gives a resource's bytes, if the pool knows the token in them or can make them itself."""
Claimants = Callable[[], Awaitable[list[base.PoolDescription]]]


@dataclasses.dataclass
class Claimed:
    """A target that refuses a resource which may be somebody else's. It lasts one job."""

    target: base.Target
    pool: base.PoolDescription
    claimants: Claimants
    remedy: str
    recognize: Recognize | None = None
    _settled: bool = False

    async def read(self) -> base.CloudData:
        held = await self.target.read()
        known = await self.recognize(held) if self.recognize else None
        claim = ownership.Claim(
            namespace=self.pool.namespace,
            tagged_for=held.namespace,
            knows_token=known is not None and userdata.find(known) is not None,
        )
        if ownership.decide(claim) is Standing.UNOPPOSED and (claimants := await self.claimants()):
            ours, *theirs = await asyncio.gather(*map(self.target.place, (self.pool, *claimants)))
            places = [each for each in theirs if each is not None]
            claim = dataclasses.replace(claim, place=ours or (), claimants=places)
        standing = ownership.decide(claim)
        if standing in (Standing.FOREIGN, Standing.CONTESTED):
            raise self._refusal(standing)
        self._settled = True
        if known is not None:
            return dataclasses.replace(held, data=known)
        if standing is Standing.UNOPPOSED and held.data and userdata.find(held.data):
            return dataclasses.replace(held, data=None, receipt=userdata.digest(held.data))
        return held

    async def write(self, data: bytes) -> None:
        if not self._settled:
            await self.read()
        await self.target.write(data)

    def _refusal(self, standing: Standing) -> KnownError:
        """It names no other tenant."""
        title, pool = self.target.title, f"MachinePool {self.pool.namespace}/{self.pool.name}"
        message = (
            f"The {title} is tagged as another namespace's, so it is not used for {pool}."
            if standing is Standing.FOREIGN
            else f"Another owner claims the {title} too, and nothing proves that it belongs to "
            f"{pool}, so it is neither read nor written."
        )
        return KnownError(Reason.CLOUD_RESOURCE_NOT_OWNED, message, self.remedy)


async def template(
    management: ManagementCluster, pool: base.PoolDescription, recognize: Recognize
) -> Claimed:
    """Its provider tags it with a Cluster's name, so only a namesake Cluster can claim it."""

    async def claimants() -> list[base.PoolDescription]:
        clusters = (await _widest_view(management)).clusters.items
        return [
            _namesake(pool, namespace, cluster)
            for (namespace, name), cluster in clusters.items()
            if name == pool.cluster and namespace != pool.namespace
        ]

    remedy = "Give the pool or its Cluster a name that no other namespace uses in that cloud."
    return Claimed(await providers.template(pool), pool, claimants, remedy, recognize)


async def store(
    management: ManagementCluster, pool: base.PoolDescription, address: stores.Address
) -> Claimed:
    """Its tags prove whose it is. Until it exists, every other pool that names it claims it."""

    async def claimants() -> list[base.PoolDescription]:
        view = await _widest_view(management, with_pools=True)
        return [
            _namesake(pool, key[0], view.cluster_of(each))
            for key, each in view.owners[owners.Kind.POOL].items.items()
            if key != (pool.namespace, pool.name)
            and address.is_named_by(observation.store(each, view.config_of(each)))
        ]

    remedy = f"Put a name that is not in use in the {annotations.STORE} annotation."
    return Claimed(await providers.store(pool, address), pool, claimants, remedy)


def _namesake(
    pool: base.PoolDescription, namespace: str, cluster: observation.Cluster | None
) -> base.PoolDescription:
    """A pool of the same names in another Cluster."""
    infrastructure = cluster.infrastructure if cluster else None
    return dataclasses.replace(pool, namespace=namespace, cluster_infrastructure=infrastructure)


async def _widest_view(
    management: ManagementCluster, *, with_pools: bool = False
) -> ManagementCluster:
    """A claimant counts even outside what we serve, if we may list it."""
    for scope in (Scope(), Scope(management.scope.namespaces)):
        if scope == management.scope:
            break
        view = ManagementCluster(
            management.api, management.id, management.resources, scope, management.settings
        )
        try:
            await view.clusters.load()
            if with_pools:
                await view.owners[owners.Kind.POOL].load()
                await view.configs.load()
        except apis.ApiError as error:
            if error.status != http.HTTPStatus.FORBIDDEN:
                raise
        else:
            return view
    return management
