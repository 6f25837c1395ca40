"""Runs the `keep` activity in an owner's management clusters, which may be slow or cut off."""

import asyncio
import dataclasses
import datetime as dt
from collections.abc import Iterable
from typing import Self

from temporalio import common, exceptions, workflow

from activities import payloads
from tokenkeeper import tokens
from workflows import failover, recent_actions, ui, waiting
from workflows.messages import OwnerCopy, WorkflowInput

_FIRST_RETRY = dt.timedelta(milliseconds=200)


@dataclasses.dataclass(frozen=True)
class Answer:
    copy: OwnerCopy
    request: payloads.KeepRequest
    result: payloads.KeepResult


class Reconcile:
    """Asks each management cluster at most once, and notes in `known` what it learns of them.

    It is a context manager. Leaving it withdraws the open requests, so that a worker which comes
    back later does not act on a state that is out of date.
    """

    def __init__(
        self, known: failover.Copies, workflow_input: WorkflowInput, job_queue: str | None
    ) -> None:
        self.answers: list[Answer] = []
        self._copies, self._input, self._job_queue = known, workflow_input, job_queue
        self._calls: dict[str, asyncio.Task[None]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for call in self._calls.values():
            call.cancel()

    async def ask_best(self) -> Answer | None:
        """Goes down the ranking until a management cluster sees the workload cluster; else the
        first answer.

        None once no management cluster has answered for a week.
        """
        while not self._reaching_workload() and (unasked := self._unasked()):
            await self._take_turn(unasked[0])
        return next(iter(self._reaching_workload() or self.answers), None)

    async def ask_all(self, asked: Iterable[OwnerCopy], why: str) -> None:
        """Does not wait for a management cluster that is silent already. Its answer may still come
        in.
        """
        calls = [(copy, self._start(copy)) for copy in asked]
        awaited = [(copy, call) for copy, call in calls if not self._copies.is_silent(copy)]
        await waiting.at_most(
            self._input.timeouts.failover_after,
            lambda: all(call.done() for _, call in awaited),
            why,
        )
        for copy, call in awaited:
            if not call.done():
                self._copies.silent(copy, workflow.now())

    async def _take_turn(self, copy: OwnerCopy) -> None:
        call = self._start(copy)
        # While there is nobody to turn to, it may take any time, and the reconcile needs no timer.
        await workflow.wait_condition(
            lambda: bool(self.answers or self._unasked()) or self._all_done()
        )
        await waiting.at_most(
            self._input.timeouts.failover_after,
            lambda: call.done() or bool(self._reaching_workload()),
            "ask the next management cluster",
        )
        if not call.done():
            self._copies.silent(copy, workflow.now())

    def _unasked(self) -> list[OwnerCopy]:
        return [copy for copy in self._copies.ranked() if copy.queue not in self._calls]

    def _reaching_workload(self) -> list[Answer]:
        return [answer for answer in self.answers if not answer.result.workload_unreachable]

    def _all_done(self) -> bool:
        return all(call.done() for call in self._calls.values())

    def _start(self, copy: OwnerCopy) -> asyncio.Task[None]:
        request = payloads.KeepRequest(
            owner=self._input.owner,
            state=recent_actions.left_out(self._input.state),
            signal=self._input.signal,
            other_copies=self._copies.others(copy),
            outcome=self._input.outcome,
            job_running=self._job_queue == copy.queue,
            spare_token="".join(workflow.random().choices(tokens.ALPHABET, k=tokens.ID_LENGTH)),
        )
        self._calls[copy.queue] = asyncio.create_task(self._call(copy, request))
        return self._calls[copy.queue]

    async def _call(self, copy: OwnerCopy, request: payloads.KeepRequest) -> None:
        timeouts = self._input.timeouts
        try:
            result: payloads.KeepResult = await workflow.execute_activity(
                payloads.KEEP,
                request,
                result_type=payloads.KeepResult,
                task_queue=copy.queue,
                start_to_close_timeout=timeouts.keep_timeout,
                schedule_to_close_timeout=failover.ABANDONED_AFTER,
                retry_policy=common.RetryPolicy(
                    initial_interval=_FIRST_RETRY, maximum_interval=timeouts.failover_after
                ),
                summary=ui.reconcile(copy.name, request.signal),
            )
        except exceptions.ActivityError:
            return  # Withdrawn, or abandoned. Every other failure is retried.
        self._copies.answered(copy, result.presence)
        self.answers.append(Answer(copy, request, result))
