"""The listing behind `status`, `signal` and the worker's census."""

from lab import temporal
from lab.support import wait
from tokenkeeper import owners, settings
from workflows import client, messages


def test_every_page_is_read_and_only_this_fleets_running_workflows_count(lab, monkeypatch):
    monkeypatch.setattr(client, "_PAGE", 2)
    namespace = lab.temporal.namespace()
    ours, theirs = (
        client.Fleet(namespace.client, settings.Settings(fleet=name)) for name in (None, "other")
    )
    ended, *running = (owners.OwnerKey(owners.Kind.MACHINE, "ns", f"m{n}") for n in range(6))

    def start(fleet, key):
        request = namespace.client.start_workflow(
            messages.WORKFLOW,
            id=key.workflow_id(None if fleet is ours else "other"),
            task_queue=fleet.task_queue,
            memo={messages.CLUSTER_MEMO: "cluster"},
        )
        return temporal.call(request)

    temporal.call(start(ours, ended).terminate())
    start(theirs, ended)
    for key in running:
        start(ours, key)
    statuses = ["RUNNING"] * 6 + ["TERMINATED"]
    wait.until(lambda: sorted(run.status for run in namespace.workflows()) == statuses, "the runs")

    assert temporal.call(ours.running()) == [client.Running(k, "cluster", None) for k in running]
    assert [each.key for each in temporal.call(theirs.running())] == [ended]
