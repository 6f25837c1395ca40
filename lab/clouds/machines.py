"""A Machine on AWS or Azure, launched and tagged as its provider would, with a console to write."""

import dataclasses
from collections.abc import Callable
from typing import Any

from lab import scene
from lab.capi import cluster, owners
from lab.clouds import autoscaling, aws, azure, boots, capz, compute, pool, resource_manager
from lab.support import kube, objects
from lab.support.objects import Json


@dataclasses.dataclass(frozen=True)
class CloudMachine:
    machine: owners.Machine
    provider_id: str
    write_console: Callable[[bytes], None]

    def provision(self) -> None:
        self.machine.provision(self.provider_id)


def on_aws(
    story: scene.Scene, cloud: aws.AwsCloud, parent: cluster.Cluster, name: str, **options: Any
) -> CloudMachine:
    def cluster_spec() -> Json:
        identity = {"kind": "AWSClusterControllerIdentity", "name": "default"}
        with kube.ignoring(409):
            everyone: Json = {"spec": {"allowedNamespaces": {}}}
            parent.management.create(identity["kind"], "", identity["name"], everyone)
        return {"region": aws.REGION, "identityRef": identity}

    pool.add_cluster_infrastructure(parent, "AWSCluster", cluster_spec)
    tags = {
        f"sigs.k8s.io/cluster-api-provider-aws/cluster/{parent.name}": "owned",
        "MachineName": f"{story.namespace}/{name}",
    }
    (instance,) = cloud.ec2.run_instances(
        ImageId=autoscaling.FIRST_AMI,
        MinCount=1,
        MaxCount=1,
        TagSpecifications=[
            {"ResourceType": "instance", "Tags": [{"Key": k, "Value": v} for k, v in tags.items()]}
        ],
    )["Instances"]
    id = instance["InstanceId"]
    spec = {"instanceType": autoscaling.INSTANCE_TYPE, "providerID": aws.provider_id(id)}
    machine = _add(parent, "AWSMachine", name, spec, options)
    return CloudMachine(
        machine, spec["providerID"], lambda text: cloud.consoles.outputs.update({id: text})
    )


def on_azure(
    story: scene.Scene, cloud: azure.AzureCloud, parent: cluster.Cluster, name: str, **options: Any
) -> CloudMachine:
    def cluster_spec() -> Json:
        return capz.cluster_spec(story, cloud, parent.management, parent.name)

    pool.add_cluster_infrastructure(parent, "AzureCluster", cluster_spec)
    id = resource_manager.machine_id(story.namespace, name)
    cloud.boots.machines[id.lower()] = {"id": id, "tags": {capz.OWNER_TAG + parent.name: "owned"}}
    spec = {"vmSize": compute.SIZE, "osDisk": {"osType": "Linux"}, "providerID": f"azure://{id}"}
    machine = _add(parent, "AzureMachine", name, spec, options)
    return CloudMachine(
        machine,
        f"azure://{id}",
        lambda text: cloud.boots.logs.update({id.lower(): boots.Log(text)}),
    )


def _add(
    parent: cluster.Cluster, kind: str, name: str, spec: Json, options: dict[str, Any]
) -> owners.Machine:
    made = parent.management.create(kind, parent.namespace, name, objects.nest("spec", spec))
    return parent.add_machine(name, infrastructure=made, **options)
