"""One durable loop per owner: run a round, then sleep until its alarm, a signal or a job's end.

It decides nothing about tokens. Histories that are months old must replay against this code, so
change the order of its commands only behind `workflow.patched`.
"""

import asyncio
import contextlib
import datetime as dt
from collections.abc import Callable

from temporalio import common, exceptions, workflow

with workflow.unsafe.imports_passed_through():
    from activities import payloads
    from tokenkeeper import plans, reasons, tokens
    from tokenkeeper.observation import Presence
    from workflows import homes, messages, story

_RUN_LENGTH = dt.timedelta(days=1)
_ABANDONED_AFTER = dt.timedelta(days=7)
_JOB_ATTEMPTS = 3
_UNFINISHED = {
    "reason": reasons.Reason.INTERNAL_ERROR.value,
    "message": "No worker finished the job.",
    "remedy": "It is tried again. If it lasts, check that the worker is not being restarted.",
}

_Round = workflow.ActivityHandle[payloads.KeepResult]


@workflow.defn(name=messages.WORKFLOW)
class TokenKeeper:
    @workflow.init
    def __init__(self, carried: messages.Carried) -> None:
        self._carried = carried
        self._homes = homes.Homes(carried.homes)
        self._woken = True
        self._signals = 0
        self._job: asyncio.Task[None] | None = None
        self._job_queue = ""

    @workflow.run
    async def run(self, _: messages.Carried) -> payloads.Opaque:
        started = workflow.now()
        await workflow.wait_condition(lambda: bool(self._homes.all()))
        while served := await self._round():
            home, result = served
            alarm = workflow.now() + result.wake_after
            self._show(result)
            self._start_job(home, result)
            if result.done and self._may_finish(home, result):
                break
            await self._ask_rivals(home)
            await self._wait(lambda: self._woken, alarm - workflow.now(), result.wake_for)
            old = workflow.now() - started >= _RUN_LENGTH
            if (old or workflow.info().is_continue_as_new_suggested()) and self._job is None:
                workflow.continue_as_new(self._carried.but(homes=self._homes.all()))
        return self._carried.status

    @workflow.signal(name=messages.OBSERVED)
    def observed(self, home: messages.Home) -> None:
        self._homes.heard(home)
        self._woken = True

    # These take any payload or none: one typed by hand must not be able to fail the workflow.

    @workflow.signal(name=messages.WAKE)
    def wake(self, *_: object) -> None:
        self._woken = True

    @workflow.signal(name=plans.MoveSignal.STARTED.value)
    def move_started(self, *_: object) -> None:
        self._note_move(plans.MoveSignal.STARTED)

    @workflow.signal(name=plans.MoveSignal.FINISHED.value)
    def move_finished(self, *_: object) -> None:
        self._note_move(plans.MoveSignal.FINISHED)

    @workflow.signal(name=plans.MoveSignal.FAILED.value)
    def move_failed(self, *_: object) -> None:
        self._note_move(plans.MoveSignal.FAILED)

    @workflow.query(name=messages.STATUS)
    def status(self) -> payloads.Opaque:
        return self._carried.status

    @workflow.query(name=messages.STATE)
    def state(self) -> messages.Carried:
        return self._carried.but(homes=self._homes.all())

    def _note_move(self, signal: plans.MoveSignal) -> None:
        self._carried = self._carried.but(signal=signal.value)
        self._signals += 1
        self._woken = True

    async def _round(self) -> tuple[messages.Home, payloads.KeepResult] | None:
        """Asks the best home, and the next too if that one is slow or blind.

        None once no home has answered for a week: its worker is gone for good.
        """
        self._woken = False
        carried, signals = self._carried, self._signals
        answer = await self._first_answer(carried)
        if answer is None:
            return None
        home, result = answer
        self._homes.served(home.id, forget_before=workflow.now() - _ABANDONED_AFTER)
        self._carried = self._carried.but(
            memory=result.memory,
            pace=result.pace,
            signal=None if signals == self._signals else self._carried.signal,
            outcome=None if carried.outcome is self._carried.outcome else self._carried.outcome,
        )
        return answer

    async def _first_answer(
        self, carried: messages.Carried
    ) -> tuple[messages.Home, payloads.KeepResult] | None:
        asked: dict[str, tuple[messages.Home, _Round]] = {}
        waiting: list[tuple[messages.Home, _Round]] = []
        best = None

        def unasked() -> list[messages.Home]:
            return [home for home in self._homes.ranked() if home.queue not in asked]

        def any_done() -> bool:
            return any(handle.done() for _, handle in waiting)

        while (best is None or best[1].blind) and (unasked() or (waiting and best is None)):
            for home in unasked()[:1]:
                asked[home.queue] = (home, self._keep(home, carried))
                waiting.append(asked[home.queue])
            if best is None:
                await workflow.wait_condition(lambda: any_done() or bool(unasked()))
            await self._wait(any_done, carried.pace.patience, "ask the next home")
            for home, handle in [entry for entry in waiting if entry[1].done()]:
                waiting.remove((home, handle))
                if not handle.exception() and (best is None or best[1].blind):
                    self._homes.answered(home, handle.result().presence)
                    best = best if best and handle.result().blind else (home, handle.result())
        for home, handle in waiting:
            self._give_up_on(home, handle)
        return best

    async def _ask_rivals(self, served: messages.Home) -> None:
        """Rule 17: with two unpaused copies, each has tokens that only its home knows."""
        for home in self._homes.rivals(served):
            if self._woken and home.silent_since:
                continue
            handle = self._keep(home, self._carried.but(signal=None, outcome=None))
            await self._wait(handle.done, self._carried.pace.patience, "the other unpaused copy")
            if handle.done() and not handle.exception():
                self._homes.answered(home, handle.result().presence)
                self._carried = self._carried.but(memory=handle.result().memory)
            else:
                self._give_up_on(home, handle)
            # The last round was told otherwise of this home.
            now = self._homes.others(served).get(home.id)
            self._woken |= (now == home.presence) == bool(home.silent_since)

    def _keep(self, home: messages.Home, carried: messages.Carried) -> _Round:
        spare = "".join(workflow.random().choices(tokens.ALPHABET, k=tokens.ID_LENGTH))
        request = payloads.KeepRequest(
            owner=carried.owner,
            memory=carried.memory,
            signal=carried.signal,
            other_homes=self._homes.others(home),
            outcome=carried.outcome,
            job_running=self._job is not None and self._job_queue == home.queue,
            spare_token=spare,
        )
        return workflow.start_activity(
            payloads.KEEP,
            request,
            result_type=payloads.KeepResult,
            task_queue=home.queue,
            start_to_close_timeout=carried.pace.keep_timeout,
            schedule_to_close_timeout=_ABANDONED_AFTER,
            retry_policy=common.RetryPolicy(
                initial_interval=dt.timedelta(milliseconds=200),
                maximum_interval=carried.pace.patience,
            ),
            summary=f"Check tokens: {carried.signal}" if carried.signal else "Check tokens",
        )

    def _give_up_on(self, home: messages.Home, handle: _Round) -> None:
        handle.cancel()
        handle.add_done_callback(lambda done: done.cancelled() or done.exception())
        self._homes.silent(home, workflow.now())

    def _may_finish(self, home: messages.Home, result: payloads.KeepResult) -> bool:
        """A move that never ended may have left a copy in another home, which is then followed."""
        deleted = result.status.get("reason") == reasons.Reason.OWNER_DELETED
        elsewhere = set(self._homes.others(home).values()) - {Presence.GONE}
        if result.presence == Presence.GONE and not deleted and elsewhere:
            self._homes.drop(home.id)
            self._woken = True
        return not self._woken

    def _start_job(self, home: messages.Home, result: payloads.KeepResult) -> None:
        if self._job and self._job_queue != home.queue:
            self._job.cancel()
            self._job = None
        if result.job and self._job is None and self._carried.outcome is None:
            self._job_queue = home.queue
            self._job = asyncio.create_task(self._run_job(result.job, result.job_summary))

    async def _run_job(self, job: payloads.Opaque, summary: str) -> None:
        pace = self._carried.pace
        try:
            outcome = await workflow.execute_activity(
                payloads.JOB,
                payloads.JobRequest(
                    owner=self._carried.owner, job=job, memory=self._carried.memory
                ),
                task_queue=payloads.job_queue(self._job_queue),
                start_to_close_timeout=pace.job_timeout,
                schedule_to_close_timeout=_JOB_ATTEMPTS * pace.job_timeout,
                heartbeat_timeout=3 * pace.patience,
                retry_policy=common.RetryPolicy(maximum_attempts=_JOB_ATTEMPTS),
                summary=story.summary(summary),
            )
        except exceptions.ActivityError as error:
            if isinstance(error.cause, exceptions.CancelledError):
                return
            outcome = {"job": job, "trouble": _UNFINISHED}
        self._carried = self._carried.but(outcome=outcome)
        self._job, self._woken = None, True

    def _show(self, result: payloads.KeepResult) -> None:
        before, status = self._carried.status, result.status
        workflow.set_current_details(story.details(status))
        if {**before, "checked_at": None} == {**status, "checked_at": None}:
            return
        self._carried = self._carried.but(status=status)
        workflow.upsert_memo({messages.STATUS: status})
        if result.searchable and before.get("state") != status.get("state"):
            workflow.upsert_search_attributes([messages.STATE_KEY.value_set(status["state"])])

    async def _wait(self, condition: Callable[[], bool], timeout: dt.timedelta, why: str) -> None:
        if not condition() and timeout > dt.timedelta(0):
            with contextlib.suppress(TimeoutError):
                await workflow.wait_condition(
                    condition, timeout=timeout, timeout_summary=story.summary(f"Next: {why}")
                )
