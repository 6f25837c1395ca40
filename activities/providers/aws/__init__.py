"""AWS: the launch templates of AWSMachinePools, and SSM Parameter Store."""

from activities.providers import base, objects
from activities.providers.aws import identities, launch_template, parameter, sdk
from tokenkeeper import stores
from tokenkeeper.documents import Json
from tokenkeeper.reasons import KnownError, Reason


async def template(pool: base.PoolDescription) -> base.Target:
    machine_pool = await objects.infrastructure(pool, pool.infrastructure)
    name = machine_pool["metadata"]["name"]
    if _keeps_data_in_s3(pool, machine_pool):
        raise KnownError(
            Reason.PROVIDER_UNSUPPORTED,
            f"AWSMachinePool {pool.namespace}/{name} keeps its Ignition data in S3, "
            "which only its own controller writes.",
        )
    return launch_template.LaunchTemplate(pool, name, await sdk.ec2(await identities.access(pool)))


async def store(pool: base.PoolDescription, address: stores.Address) -> base.Store:
    return parameter.Parameter(pool, address.name, await sdk.ssm(await identities.access(pool)))


async def check_credentials(pool: base.PoolDescription) -> str:
    sts = await sdk.sts(await identities.access(pool))
    return (await sdk.call("identify the caller", sts.get_caller_identity))["Arn"]


def _keeps_data_in_s3(pool: base.PoolDescription, machine_pool: Json) -> bool:
    ignition = machine_pool.get("spec", {}).get("ignition")
    if pool.data_format != "ignition" or ignition is None:
        return False
    return ignition.get("storageType") in (None, "ClusterObjectStore")
