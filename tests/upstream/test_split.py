"""Split pools beside the real bootstrap controller, made so from the start or converted."""

import shlex

from lab.clouds import capa, split
from lab.support import objects, process, programs, tokens, userdata, wait
from lab.upstream import real

PATIENCE = 180


def kubectl(scene, *arguments):
    env = {"KUBECONFIG": str(scene.management.kubeconfig), "HOME": str(scene.directory)}
    result = process.run([programs.find("kubectl"), *arguments], env=env)
    assert result.returncode == 0, result.stderr


def test_a_split_pool_gets_no_token_from_upstream(kept, aws_cloud):
    name, since = f"born-{kept.namespace}", objects.now()
    built = capa.AwsPool(
        kept,
        aws_cloud,
        name,
        cluster=kept.add_cluster("born-split"),
        config=objects.nest("joinConfiguration.discovery.file.kubeConfigPath", "/run/join"),
        annotations={"capi-tokenkeeper/store": f"aws-ssm:/{name}"},
    )
    data = built.pool.user_data()

    kept.wait_for(built.pool, state="Ready", can_join=True, timeout=PATIENCE)
    wait.throughout(lambda: built.pool.user_data() == data, "the same user data", kept.ttl)

    assert not built.pool.token()
    assert userdata.token(data) is None
    assert real.AGENT not in {write.agent for write in built.cluster.workload_writes(since)}
    assert split.join(kept.workload, aws_cloud.stored(f"/{name}"))


def test_the_printed_steps_convert_a_pool_in_place(kept, aws_cloud):
    name = f"converted-{kept.namespace}"
    built = capa.AwsPool(kept, aws_cloud, name, cluster=kept.add_cluster("converted"))
    pool = built.pool
    kept.wait_for(pool, state="Ready", can_join=True, timeout=PATIENCE)
    store = f"--store=aws-ssm:/{name}"
    printed = kept.cli("split", pool.ref, "-n", kept.namespace, store, timeout=PATIENCE)
    manifests = kept.directory / "split.yaml"
    manifests.write_text(printed.stdout)
    swap, render = (line for line in printed.stdout.splitlines() if "kubectl patch" in line)

    kubectl(kept, *shlex.split(swap.lstrip("# "))[1:])
    kubectl(kept, "apply", "-f", manifests)
    wait.until(lambda: aws_cloud.stored(f"/{name}"), "the discovery file", PATIENCE)
    old = userdata.token(pool.user_data())
    wait.throughout(lambda: kept.workload.is_valid(old), "the old token to last", kept.ttl + 2)
    assert pool.boot(built.launch())
    kubectl(kept, *shlex.split(render.lstrip("# "))[1:])

    wait.until(lambda: not userdata.token(built.versions()[-1]), "the new user data", PATIENCE)
    assert userdata.discovery(built.launch()).keys() == {"file"}
    wait.until(lambda: not kept.workload.token(old), f"the end of {tokens.id_of(old)}", PATIENCE)
    assert split.join(kept.workload, aws_cloud.stored(f"/{name}"))
    assert (pool.token(), built.rollouts) == ("", [])
