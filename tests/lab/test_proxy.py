"""The proxy injects the faults that it is asked for, and hides nobody's identity."""

import concurrent.futures

import pytest

from lab.support import kube, tokens, wait


def through(proxy):
    return kube.Kube.from_kubeconfig(proxy.kubeconfig)


def test_a_held_write_arrives_only_when_released_and_under_its_senders_name(scene):
    proxy = scene.proxy_management()
    trap = proxy.hold(lambda request: request.is_write)

    with concurrent.futures.ThreadPoolExecutor() as pool:
        pool.submit(through(proxy).patch, scene.cluster.path, {"spec": {"paused": True}})
        trap.wait()
        paused_while_held = scene.cluster.paused
        trap.release()

    assert not paused_while_held
    writes = wait.until(
        lambda: scene.management.writes(user="tokenkeeper", namespace=scene.namespace),
        "an audit line",
    )
    assert [(write.verb, write.resource) for write in writes] == [("patch", "clusters")]


def test_requests_fail_on_demand_and_then_work_again(scene):
    proxy = scene.proxy_management()
    client = through(proxy)

    proxy.fail(lambda request: request.path == scene.cluster.path, 503)
    with pytest.raises(kube.KubeError, match=r"^503"):
        client.read(scene.cluster.path)
    proxy.refuse()
    with pytest.raises(kube.KubeError, match=r"^0"):
        client.read(scene.cluster.path)

    proxy.restore()
    assert client.read(scene.cluster.path)


def test_a_watch_streams_stalls_and_expires(scene):
    proxy = scene.proxy_management()
    watch = through(proxy).watch(scene.management.path("Cluster", scene.namespace))
    scene.cleanup.callback(watch.stop)

    def paused():
        return watch.get("cluster", scene.namespace)["spec"].get("paused")

    scene.cluster.pause()
    wait.until(paused, "the event")
    proxy.stall()
    scene.cluster.unpause()
    wait.throughout(paused, "no event", 0.5)
    proxy.restore()
    wait.until(lambda: not paused(), "the late event")

    proxy.expire_watches()
    wait.until(lambda: sum(request.is_watch for request in proxy.requests) == 2, "a new watch")


def test_expiries_are_shifted_both_ways(scene):
    client = through(scene.proxy_workload(clock_offset=3600))
    token = scene.cluster.add_machine("m").token()
    scene.bootstrap.stop()

    seen = client.patch(tokens.path(token), {"stringData": {"expiration": tokens.expiration(3700)}})

    assert tokens.Token.from_secret(seen).remaining == pytest.approx(3700, abs=10)
    assert scene.workload.token(token).remaining == pytest.approx(100, abs=10)
