"""Runs the `keep` activity in an owner's homes, any of which may be slow, blind or dead."""

import asyncio
import dataclasses
import datetime as dt
from collections.abc import Iterable
from typing import Self

from temporalio import common, exceptions, workflow

from activities import payloads
from tokenkeeper import tokens
from workflows import homes, waiting
from workflows.messages import Carried, Home

_FIRST_RETRY = dt.timedelta(milliseconds=200)


@dataclasses.dataclass(frozen=True)
class Answer:
    home: Home
    request: payloads.KeepRequest
    result: payloads.KeepResult


class Round:
    """Asks each home at most once, and notes in `known` what it learns of them.

    It is a context manager. Leaving it withdraws the open requests, so that a worker which comes
    back later does not act on memory that is out of date.
    """

    def __init__(self, known: homes.Homes, carried: Carried, job_queue: str | None) -> None:
        self.answers: list[Answer] = []
        self._homes, self._carried, self._job_queue = known, carried, job_queue
        self._calls: dict[str, asyncio.Task[None]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for call in self._calls.values():
            call.cancel()

    async def ask_best(self) -> Answer | None:
        """Goes down the ranking until a home sees the workload cluster; else the first answer.

        None once no home has answered for a week.
        """
        while not self._sighted() and (unasked := self._unasked()):
            await self._take_turn(unasked[0])
        return next(iter(self._sighted() or self.answers), None)

    async def ask_all(self, asked: Iterable[Home], why: str) -> None:
        """Does not wait for a home that is silent already. Its answer may still come in."""
        calls = [(home, self._start(home)) for home in asked]
        awaited = [(home, call) for home, call in calls if not self._homes.is_silent(home)]
        await waiting.at_most(
            self._carried.pace.patience, lambda: all(call.done() for _, call in awaited), why
        )
        for home, call in awaited:
            if not call.done():
                self._homes.silent(home, workflow.now())

    async def _take_turn(self, home: Home) -> None:
        call = self._start(home)
        # While there is nobody to turn to, it may take any time, and the round needs no timer.
        await workflow.wait_condition(
            lambda: bool(self.answers or self._unasked()) or self._all_done()
        )
        await waiting.at_most(
            self._carried.pace.patience,
            lambda: call.done() or bool(self._sighted()),
            "ask the next home",
        )
        if not call.done():
            self._homes.silent(home, workflow.now())

    def _unasked(self) -> list[Home]:
        return [home for home in self._homes.ranked() if home.queue not in self._calls]

    def _sighted(self) -> list[Answer]:
        return [answer for answer in self.answers if not answer.result.blind]

    def _all_done(self) -> bool:
        return all(call.done() for call in self._calls.values())

    def _start(self, home: Home) -> asyncio.Task[None]:
        request = payloads.KeepRequest(
            owner=self._carried.owner,
            memory=self._carried.memory,
            signal=self._carried.signal,
            other_homes=self._homes.others(home),
            outcome=self._carried.outcome,
            job_running=self._job_queue == home.queue,
            spare_token="".join(workflow.random().choices(tokens.ALPHABET, k=tokens.ID_LENGTH)),
        )
        self._calls[home.queue] = asyncio.create_task(self._call(home, request))
        return self._calls[home.queue]

    async def _call(self, home: Home, request: payloads.KeepRequest) -> None:
        pace = self._carried.pace
        try:
            result: payloads.KeepResult = await workflow.execute_activity(
                payloads.KEEP,
                request,
                result_type=payloads.KeepResult,
                task_queue=home.queue,
                start_to_close_timeout=pace.keep_timeout,
                schedule_to_close_timeout=homes.ABANDONED_AFTER,
                retry_policy=common.RetryPolicy(
                    initial_interval=_FIRST_RETRY, maximum_interval=pace.patience
                ),
                summary=f"Check tokens: {request.signal}" if request.signal else "Check tokens",
            )
        except exceptions.ActivityError:
            return  # Withdrawn, or abandoned. Every other failure is retried.
        self._homes.answered(home, result.presence)
        self.answers.append(Answer(home, request, result))
