"""Beside the real CAPA and CAPZ, a pool with the worker loses no node that its twin keeps."""

import psutil
import pytest

from lab.support import objects, userdata, wait
from lab.upstream.real import clouds, pools
from tests.upstream import conftest

PROGRAMS = clouds.programs_given()
PATIENCE = 300
ROTATIONS = 10
ALONE = {"capi-tokenkeeper/mode": "off"}
AUTOSCALED = {"cluster.x-k8s.io/replicas-managed-by": "autoscaler"}

pytestmark = [
    pytest.mark.skipif(not PROGRAMS, reason=f"{clouds.VARIABLE} names no real CAPA and CAPZ"),
    pytest.mark.timeout(1500),
]


@pytest.fixture(scope="module")
def site(real_lab):
    if real_lab.release.api_version != "v1beta2":
        pytest.skip("these providers need a Cluster API that serves v1beta2")
    with conftest.searched_for_leaks(clouds.CloudScene(real_lab, PROGRAMS, ttl=30)) as scene:
        scene.start_capa()
        scene.start_capz()
        # Every rotation is published, which is the most that the worker can do to a scale set.
        settings = {"hold": "10m", "join_grace": "20s", "azure_republish_after": "1s"}
        scene.start_worker(env=scene.aws.env | scene.azure.env, **settings)
        yield scene
        assert scene.gateway.refused == []
        for program in ("capa", "capz"):
            sockets = psutil.Process(scene.manager(program).pid).net_connections()
            assert {each.raddr.ip if each.raddr else "listening" for each in sockets} == {
                "127.0.0.1"
            }


def until(predicate, what):
    return wait.until(predicate, what, PATIENCE)


def add_twins(site, name):
    """Returns the pools with the worker, and those without."""
    kinds = {"asg": pools.CapaPool, "vmss": pools.CapzPool}
    kept = [add(site, f"{name}-{kind}", replicas=2) for kind, add in kinds.items()]
    alone = [
        add(site, f"{name}-{kind}-alone", replicas=2, annotations=ALONE)
        for kind, add in kinds.items()
    ]
    for each in (*kept, *alone):
        each.wait_until_joined()
    return kept, alone


def our_publishes(site, built):
    return len(site.workers[0].lines(action="Publish", owner=built.pool.workflow_id))


def rollout_steps(built):
    """In order, except for which deletion is which: CAPZ takes instances of one age either way."""
    steps = list(built.rollouts)
    deletions = iter(sorted(why for why in steps if "deleted" in why))
    return [next(deletions) if "deleted" in why else why for why in steps]


def test_ten_rotations_a_config_edit_and_a_pause_replace_no_node(site):
    kept = [
        pools.CapaPool(site, "steady-asg", replicas=2),
        pools.CapzPool(site, "steady-vmss", replicas=2),
        pools.CapzPool(site, "autoscaled-vmss", replicas=2, annotations=AUTOSCALED),
    ]
    for each in kept:
        each.wait_until_joined()
    instances = {each: each.instances() for each in kept}
    delivered = {each: {userdata.token(each.published())} for each in kept}

    def rotated_enough():
        for each in kept:
            delivered[each].add(userdata.token(each.published()))
        return all(len(tokens) > ROTATIONS for tokens in delivered.values())

    wait.until(rotated_enough, "ten new tokens in each cloud", ROTATIONS * 2 * site.ttl)

    for each in kept:
        edit = objects.nest("spec.preKubeadmCommands", ["echo edited"])
        site.management.kube.patch(each.pool.config_path, edit)
    until(
        lambda: all(b"echo edited" in each.published() for each in kept), "the edit in the clouds"
    )

    for each in kept:
        each.cluster.pause()
    wait.throughout(
        lambda: all(site.workload.is_valid(userdata.token(each.published())) for each in kept),
        "the clouds' tokens to outlast the pause",
        1.5 * site.ttl,
    )
    paused_with = {each: each.published() for each in kept}
    for each in kept:
        assert each.pool.boot(each.published())
        each.cluster.unpause()
    until(lambda: all(each.published() != paused_with[each] for each in kept), "a rotation")

    def undisturbed():
        return all((each.instances(), each.rollouts) == (instances[each], []) for each in kept)

    wait.throughout(undisturbed, "the same instances, and no rollout", 2 * site.sync_period)
    for each in kept:
        assert our_publishes(site, each) >= ROTATIONS
        assert each.pool.boot(each.published())
        each.cluster.pause()  # They cost the next test less that way.


def test_an_image_change_causes_the_same_rollout_with_us_and_without(site):
    kept, alone = add_twins(site, "rolled")
    until(lambda: all(our_publishes(site, each) for each in kept), "a publish of ours")
    scale_sets = {each: set(each.instances()) for each in (kept[1], alone[1])}

    for each in (*kept, *alone):
        each.change_image()

    until(lambda: all(each.rollouts for each in (*kept, *alone)), "the rollouts to begin")
    for each, before in scale_sets.items():
        until(lambda each=each, before=before: before.isdisjoint(each.instances()), "new instances")
        each.wait_until_joined()
    expected = [["an instance refresh"], rollout_steps(alone[1])]
    wait.throughout(
        lambda: [rollout_steps(each) for each in (*kept, *alone)] == expected * 2,
        f"the same rollouts, {expected}, and no more",
        2 * site.sync_period,
    )
    assert [why for why in expected[1] if "deleted" in why] == [
        "instance 0 was deleted",
        "instance 1 was deleted",
    ]


def test_capz_deletes_the_oldest_node_of_a_set_that_grew_from_outside_as_we_warned(site):
    vmss = pools.CapzPool(site, "grown-vmss", replicas=1)
    vmss.wait_until_joined()
    site.wait_for(vmss.pool, state="Ready", timeout=PATIENCE)
    vmss.cluster.pause()  # so that CAPZ cannot be quicker than our look

    with site.azure.lock:
        vmss.scale_set.launch()

    def findings():
        return [each["reason"] for each in site.status(vmss.pool).get("findings", ())]

    until(lambda: "ScaledFromOutside" in findings(), "the warning")
    vmss.cluster.unpause()
    until(lambda: vmss.rollouts == ["instance 0 was deleted"], "CAPZ to delete the oldest")
