"""A move fails, its Cluster stays paused past the TTL, and the autoscaler wants a node."""

from lab.capi import move
from lab.clouds import capa
from lab.demo.take import PATIENCE, Case, Take
from lab.support import objects, userdata, wait


def play(take: Take) -> str:
    scene = take.scene
    group = capa.AwsPool(scene, take.clouds.aws, take.own("spot"))
    group.move_to(scene.target)
    take.say("Cluster API", f"Pool {group.name} is an AWS Auto Scaling group with 0 instances.")
    if take.kept:
        scene.wait_for(group.pool, state="Ready", timeout=PATIENCE)
        take.report(f"Workflow {group.pool.workflow_id} keeps its tokens.")
    first_run = scene.temporal.describe(group.pool.workflow_id)

    attempt = scene.move()
    attempt.run(until="create-half")
    take.say("clusterctl", "move pauses the Cluster, copies half of its objects, and fails.")
    if take.kept:
        wait.until(lambda: _safe_until(take, group), "the tokens to be held", PATIENCE)
        take.report("Nothing upstream renews a paused Cluster's tokens, so it holds them.")
    take.let_pass(ttls=3)

    data = group.launch()
    token = userdata.token(data) or ""
    fate = "is still valid" if scene.workload.is_valid(token) else "has expired and is gone"
    take.say("Kubernetes", f"Three TTLs later, the launch template's token {fate}.")
    take.say("autoscaler", "Scales the group from 0 to 1.")
    take.judge("the new instance", group.pool.boot(data), joined=take.kept)
    if not take.kept:
        return "The pool cannot scale: its token expired during the pause."

    _retry(take, attempt, group)
    same = scene.temporal.describe(group.pool.workflow_id) == first_run
    take.expect(same, "the same workflow to carry on")
    take.report(f"Workflow {group.pool.workflow_id} carries on there, unbroken.")
    take.say("autoscaler", "Scales the group from 1 to 2.")
    take.judge("the new instance", group.pool.boot(group.launch()), joined=True)
    return "Nodes join during the pause and after the move, under one workflow."


def _safe_until(take: Take, group: capa.AwsPool) -> object:
    return objects.dig(take.scene.status(group.pool), "safe_until")


def _retry(take: Take, attempt: move.Move, group: capa.AwsPool) -> None:
    attempt.retry()
    take.say("clusterctl", "move is retried, and the pool reaches the other management cluster.")
    target = take.scene.target.kube.read("/api/v1/namespaces/kube-system")["metadata"]["uid"]
    take.scene.wait_for(group.pool, home=target, state="Ready", timeout=PATIENCE)


CASE = Case(
    name="long-pause",
    title="a failed move leaves the Cluster paused",
    premise="Cluster API renews no token while a Cluster is paused, but the cloud goes on "
    "launching instances with the token in its launch template.",
    script=play,
    suggestion="explain machinepool/spot -n long-pause --kubeconfig {target}",
    moves=True,
)
