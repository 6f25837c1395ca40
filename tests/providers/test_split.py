import asyncio
import json
import stat

import pytest
import yaml

from activities import providers
from lab.clouds import split as converting
from lab.clouds.server import Fault
from tokenkeeper import annotations, reasons, split, stores
from tokenkeeper.split import fetch

TOKEN = "abcdef.0123456789abcdef"
SSM = stores.parse("aws-ssm:/tokenkeeper/prod/web")
AWS_CLUSTER = {"kind": "AWSCluster", "spec": {"region": "us-gov-west-1"}}
TOPOLOGY_LABEL = {"topology.cluster.x-k8s.io/pool-name": "web"}
TOPOLOGY = {"version": "v1.34.0", "workers": {"machinePools": [{"name": "web", "class": "web"}]}}


def render(store=SSM, infrastructure=AWS_CLUSTER, labels=None, spec=None):
    def live(kind, spec, **metadata):
        metadata |= {"name": "web", "namespace": "team", "uid": "1"}
        return {"apiVersion": "x/v1beta2", "kind": kind, "metadata": metadata, "spec": spec}

    spec = spec or {
        "joinConfiguration": {"discovery": {"bootstrapToken": {"token": TOKEN}}},
        "preKubeadmCommands": [f"echo {TOKEN}"],
    }
    copy = {"cluster.x-k8s.io/conversion-data": json.dumps(spec)}
    return split.render(
        pool=live("MachinePool", {"template": {"spec": {"bootstrap": {}}}}, labels=labels),
        config=live("KubeadmConfig", spec, annotations=copy),
        cluster=live("Cluster", {"topology": TOPOLOGY}),
        infrastructure=infrastructure,
        store=store,
    )


def config_spec(text):
    return next(yaml.safe_load_all(text))["spec"]


@pytest.mark.parametrize("labels", [None, TOPOLOGY_LABEL], ids=["plain", "class"])
def test_the_output_begins_with_what_happens_to_nodes_and_holds_no_token(labels):
    text = render(labels=labels)
    assert text.startswith("# No node is replaced")
    assert TOKEN.partition(".")[2] not in text
    assert "arn:aws-us-gov:ssm:us-gov-west-1:*:parameter/tokenkeeper/prod/web" in text
    assert f"{annotations.STORE}: {SSM}" in text


def test_with_a_class_the_token_is_removed_before_the_config_gets_a_file():
    text = render(labels=TOPOLOGY_LABEL)
    assert text.index('"bootstrapToken": null') < text.index("Apply and commit the class")


def test_converting_again_changes_nothing():
    once = config_spec(render())
    assert config_spec(render(spec=once)) == once


def test_a_store_in_another_cloud_is_a_usage_error():
    with pytest.raises(reasons.UsageError):
        render(infrastructure={"kind": "AzureCluster"})


@pytest.mark.parametrize("kind", stores.Kind)
def test_a_script_holds_no_template_syntax(kind):
    assert not [mark for mark in ("{{", "{%", "{#") if mark in fetch.script(kind)]


def test_the_api_server_accepts_the_manifests(any_scene):
    management, cluster = any_scene.management, any_scene.cluster
    for data_format in ("cloud-config", "ignition"):
        pool = cluster.add_pool(data_format, format=data_format)
        live = {"config": pool.config(), "infrastructure": AWS_CLUSTER, "store": SSM}
        text = split.render(pool=pool.read(), cluster=cluster.read(), **live)
        converting.apply(pool, text)
        discovery = pool.config()["spec"]["joinConfiguration"]["discovery"]
        assert discovery == {"file": {"kubeConfigPath": fetch.DISCOVERY_PATH}}
        converting.render_again(pool, text)

    legacy = any_scene.api_version == "v1beta1"
    cluster_class = {"class": "c"} if legacy else {"classRef": {"name": "c"}}
    cluster.patch({"spec": {"topology": TOPOLOGY | cluster_class}})
    pool.patch({"metadata": {"labels": TOPOLOGY_LABEL}})
    text = split.render(pool=pool.read(), cluster=cluster.read(), **live)
    template, annotated = yaml.safe_load_all(text)
    made = management.create(
        template["kind"], pool.namespace, template["metadata"]["name"], template
    )
    assert made["spec"]["template"]["spec"]["joinConfiguration"]["discovery"] == discovery
    (entry,) = cluster.patch(annotated)["spec"]["topology"]["workers"]["machinePools"]
    assert entry["metadata"]["annotations"] == {annotations.STORE: str(SSM)}


@pytest.fixture(params=["aws", "azure"])
async def node(request, management, tmp_path):
    """A machine that runs the printed command, with the printed script."""
    cloud = request.getfixturevalue(f"on_{request.param}")
    if request.param == "aws":
        address = stores.parse(f"aws-ssm:/tokenkeeper/{management.name}")
    else:
        address = stores.parse(f"azure-key-vault:{cloud.url}/secrets/{management.name}")
    env = converting.node_env(cloud)
    spec = config_spec(render(address, management.cluster))
    (tmp_path / "fetch.sh").write_text(spec["files"][-1]["content"])
    command = spec["preKubeadmCommands"][-1].replace(fetch.SCRIPT_PATH, str(tmp_path / "fetch.sh"))

    class Node:
        file = tmp_path / "run" / "discovery.yaml"
        failing = cloud.failing

        async def boot(self, seconds):
            timing = {
                "TOKENKEEPER_FETCH_SECONDS": str(seconds),
                "TOKENKEEPER_FETCH_INTERVAL": "0.1",
            }
            return await asyncio.create_subprocess_shell(
                command,
                env=env | timing | {"TOKENKEEPER_DISCOVERY_FILE": str(self.file)},
                stdout=asyncio.subprocess.PIPE,
                stderr=asyncio.subprocess.STDOUT,
            )

    Node.store = await providers.store(management.pool(), address)
    return Node()


async def test_a_node_retries_until_it_has_a_file_that_kubeadm_joins_with(node, make_scene):
    scene = make_scene(ttl=900)
    token = scene.cluster.add_pool("pool").token()
    discovery = scene.workload.discovery_file(token).encode()
    script = await node.boot(60)
    output = b""
    while not output.strip() and not script.stdout.at_eof():
        output += await script.stdout.readline()
    await node.store.write(discovery)
    output += (await script.communicate())[0]
    assert script.returncode == 0, output
    assert token.encode() not in output
    assert node.file.read_bytes().rstrip() == discovery.rstrip()
    assert stat.S_IMODE(node.file.stat().st_mode) == 0o600
    assert scene.workload.join_with_file(node.file).ok


async def test_a_node_gives_up_at_the_deadline_and_leaves_no_file(node, management):
    await node.store.write(management.first)
    with node.failing(Fault.DENY):
        script = await node.boot(0)
        output, _ = await script.communicate()
    assert (script.returncode, list(node.file.parent.iterdir())) == (1, [])
    assert b"gave up" in output
