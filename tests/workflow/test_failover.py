"""The real workflow on a real Temporal, with a scripted `keep` in each management cluster."""

import asyncio
import contextlib
import datetime as dt

import pytest
from temporalio import activity, client, worker
from temporalio.contrib.pydantic import pydantic_data_converter

from activities import payloads
from worker.service import pollers
from workflows import keeper, messages

pytestmark = pytest.mark.extended


class Rig:
    def __init__(self, temporal, stack):
        self.temporal, self.stack = temporal, stack
        self.requests, self.results = [], {}
        # Longer than any wait here, so that a slow answer is not taken for silence.
        self.timeouts = payloads.Timeouts(failover_after=dt.timedelta(minutes=5))

    async def work(self, queue, **parts):
        runner = pollers.workflow_runner()
        polling = worker.Worker(self.temporal, task_queue=queue, workflow_runner=runner, **parts)
        await self.stack.enter_async_context(polling)

    async def serve(self, id, **result):
        self.results[id] = result

        @activity.defn(name=payloads.KEEP)
        async def keep(request: payloads.KeepRequest) -> payloads.KeepResult:
            self.requests.append((id, request))
            usual = {"state": {"by": id}, "status": {"home": id}, "timeouts": self.timeouts}
            return payloads.KeepResult(**usual | self.results[id], wake_after=dt.timedelta(hours=1))

        await self.work(id, activities=[keep])

    async def start(self, **presences):
        copies = [messages.OwnerCopy(id=id, queue=id, presence=p) for id, p in presences.items()]
        given = messages.WorkflowInput(owner="machine/ns/m", timeouts=self.timeouts, copies=copies)
        self.handle = await self.temporal.start_workflow(
            messages.WORKFLOW, given, id="machine/ns/m", task_queue="workflows"
        )

    async def until(self, condition):
        async with asyncio.timeout(60):
            while not condition(await self.handle.query(messages.STATE)):  # noqa: ASYNC110
                await asyncio.sleep(0.1)

    async def served_by(self, id):
        await self.until(lambda state: state["status"].get("home") == id)

    @property
    def asked(self):
        return "".join(id for id, _ in self.requests)


@pytest.fixture
async def rig(lab):
    namespace = lab.temporal.namespace()
    temporal = await client.Client.connect(
        lab.temporal.address, namespace=namespace.name, data_converter=pydantic_data_converter
    )
    async with contextlib.AsyncExitStack() as stack:
        made = Rig(temporal, stack)
        await made.work("workflows", workflows=[keeper.TokenKeeper])
        yield made
    namespace.terminate_all()


async def test_only_the_unpaused_copy_is_asked(rig):
    await rig.serve("a", presence="paused")
    await rig.serve("b")
    await rig.start(a="paused", b="active")

    await rig.served_by("b")

    assert rig.asked == "b"
    assert rig.requests[0][1].other_copies == {"a": "paused"}


async def test_one_that_cannot_reach_the_workload_cluster_is_passed_over(rig):
    await rig.serve("a", workload_unreachable=True)
    await rig.serve("b", presence="paused")
    await rig.start(a="active", b="paused")

    await rig.served_by("b")

    assert rig.asked.startswith("ab")
    assert rig.requests[1][1].state == {}


async def test_if_none_reaches_it_the_best_ranked_answer_stands(rig):
    await rig.serve("a", workload_unreachable=True)
    await rig.serve("b", workload_unreachable=True, presence="paused")
    await rig.start(b="paused", a="active")

    await rig.served_by("a")

    assert rig.asked == "ab"


async def test_a_dead_one_is_passed_over_and_resumes_from_the_stand_ins_state(rig):
    rig.timeouts = payloads.Timeouts(failover_after=dt.timedelta(seconds=10))
    await rig.serve("b", presence="paused")
    await rig.start(a="active", b="paused")
    await rig.served_by("b")
    assert rig.requests[0][1].other_copies == {"a": "unknown"}

    await rig.serve("a")
    await rig.served_by("a")

    first = next(request for id, request in rig.requests if id == "a")
    assert first.state == {"by": "b"}, "the request from before the failover was withdrawn"


async def test_a_move_signal_goes_to_the_best_copy_and_not_to_its_rival(rig):
    await rig.serve("a")
    await rig.serve("b")
    await rig.start(a="active", b="active")
    await rig.until(lambda _: rig.asked == "ab")

    await rig.handle.signal("move-started")
    await rig.until(lambda _: rig.asked == "abab")

    assert [request.signal for _, request in rig.requests] == [None, None, "move-started", None]


async def test_recent_actions_stay_in_the_workflow_and_show_in_its_memo(rig):
    def wrote(*numbers):
        actions = [{"action": f"write {number}"} for number in numbers]
        return {"state": {"actions": actions}, "status": {"home": str(numbers[-1])}}

    await rig.serve("a", **wrote(*range(6)))
    await rig.start(a="active")
    await rig.served_by("5")
    rig.results["a"] = wrote(6, 7, 8)
    await rig.handle.signal(messages.WAKE)
    await rig.served_by("8")

    memo = await (await rig.handle.describe()).memo_value(messages.STATUS)
    assert [each["action"] for each in memo["actions"]] == [f"write {n}" for n in range(1, 9)]
    assert [request.state for _, request in rig.requests] == [{}, {}]


async def test_a_spent_token_keeps_its_workflow_while_a_paused_copy_remains(rig):
    await rig.serve("a", done=True, spent=True)
    await rig.serve("b", presence="paused")
    await rig.start(a="active", b="paused")
    await rig.until(lambda _: rig.asked == "ab")

    rig.results["b"] = {"presence": "gone"}
    await rig.handle.signal(messages.WAKE)

    assert (await asyncio.wait_for(rig.handle.result(), 60))["home"] == "a"
    assert rig.asked == "abab"
