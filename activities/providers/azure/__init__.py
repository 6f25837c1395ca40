"""Azure: the scale sets of AzureMachinePools, and Key Vault."""

from activities.providers import base, objects
from activities.providers.azure import identities, scale_set, sdk, vault
from tokenkeeper import stores


async def template(pool: base.PoolDescription) -> base.Target:
    machine_pool = await objects.infrastructure(pool, pool.infrastructure)
    return scale_set.ScaleSet(pool, machine_pool, await identities.access(pool))


async def store(pool: base.PoolDescription, address: stores.Address) -> base.Store:
    return vault.Secret(pool, address, await identities.access(pool))


async def check_credentials(pool: base.PoolDescription) -> str:
    access = await identities.access(pool)
    async with sdk.connect(access, "sign in") as connection:
        await connection.get_token(access.cloud.management_scope)
    return str(access.identity)
