"""What each release stored still opens: histories, memory, status, stamps and revocations."""

import datetime as dt
import json
from pathlib import Path

import pytest
from temporalio import client, worker, workflow
from temporalio.contrib.pydantic import pydantic_data_converter

from activities import payloads
from activities.kube import revocations
from tokenkeeper import owner_state, plans, stamps, status
from worker.service import pollers
from workflows import keeper

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/stamps.json"))
HISTORIES = [path for release in RELEASES for path in sorted(release.glob("history-*.json"))]

each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)


def load(path):
    return client.WorkflowHistory.from_json("recorded", path.read_text())


async def replay(history):
    replayer = worker.Replayer(
        workflows=[keeper.TokenKeeper],
        data_converter=pydantic_data_converter,
        workflow_runner=pollers.workflow_runner(),
    )
    await replayer.replay_workflow(history)


RETIRED = {"registered_at", "cohorts", "replaced"}
"""Stored fields that nothing reads. `cohorts` counted models, which the first look does again."""


def names_in(stored):
    if isinstance(stored, dict):
        return set(stored).union(*map(names_in, stored.values()))
    return set().union(*map(names_in, stored)) if isinstance(stored, list) else set()


def lost_in_opening(model, stored):
    """The names of the stored fields that today's model does not have."""
    opened = model.model_validate(stored).model_dump(mode="json")
    return names_in(stored) - names_in(opened) - RETIRED


def test_there_are_recordings():
    assert RELEASES and len(HISTORIES) > len(RELEASES)


@pytest.mark.parametrize("path", HISTORIES, ids=lambda path: f"{path.parent.name}/{path.stem}")
async def test_a_history_replays(path):
    await replay(load(path))


async def test_a_history_with_other_commands_does_not():
    history = load(HISTORIES[0])
    for event in history.events:
        if event.HasField("activity_task_scheduled_event_attributes"):
            event.activity_task_scheduled_event_attributes.activity_type.name = "other"
    with pytest.raises(workflow.NondeterminismError):
        await replay(history)


@each_release
def test_memory_status_and_outcomes_open_whole(release):
    opened = []
    for event in (event for path in release.glob("history-*") for event in load(path).events):
        for payload in event.activity_task_completed_event_attributes.result.payloads:
            result = json.loads(payload.data)
            if "memory" in result:
                opened.append((payloads.KeepResult, result))
                opened.append((owner_state.OwnerState, result["memory"]))
                opened.append((status.Status, result["status"]))
            else:
                opened.append((plans.Outcome, result))
    assert len({model for model, _ in opened}) == 4
    assert [lost for each in opened if (lost := lost_in_opening(*each))] == []


@each_release
def test_stamps_open_whole(release):
    stored = json.loads((release / "stamps.json").read_text())
    assert stored and all(map(stamps.Stamp.parse, stored))
    assert not any(lost_in_opening(stamps.Stamp, json.loads(each)) for each in stored)


@each_release
async def test_revocations_still_count(release):
    config_map = json.loads((release / "revocations.json").read_text())

    class Cluster:
        async def get(self, path):
            return (
                config_map
                if path.endswith("/kube-system/configmaps/capi-tokenkeeper-revoked")
                else None
            )

    listed = revocations.Revocations(Cluster(), max_age=dt.timedelta(0), in_use=bool)
    ids = frozenset(config_map["data"])
    assert ids and await listed.among(ids | {"other0"}, live=True) == ids
