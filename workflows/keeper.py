"""One durable loop per owner: run a reconcile, then sleep until a timer, a signal or a job's end.

It decides nothing about tokens. Histories that any release wrote must replay against this package,
and ours against that release's, so the commands that follow from given results never change.
"""

import contextlib
import datetime as dt

from temporalio import workflow

with workflow.unsafe.imports_passed_through():
    import pydantic

    from activities import payloads
    from tokenkeeper import plans
    from tokenkeeper.observation import Presence
    from workflows import failover, jobs, messages, recent_actions, reconciles, ui, waiting

RUN_EVENTS = 300
"""A restart replays every run, and one that outlasts its task's timeout never gets its reconcile.
Temporal's own suggestion, at 4,096 events, comes too late for that."""
_RUN_LENGTH = dt.timedelta(days=1)


@workflow.defn(name=messages.WORKFLOW)
class TokenKeeper:
    @workflow.init
    def __init__(self, workflow_input: messages.WorkflowInput) -> None:
        self._input = workflow_input
        self._copies = failover.Copies(workflow_input.copies)
        self._woken = False
        self._job: jobs.RunningJob | None = None

    @workflow.run
    async def run(self, _: messages.WorkflowInput) -> payloads.Opaque:
        await workflow.wait_condition(lambda: bool(self._copies.all()))
        while answer := await self._ask():
            self._show(answer)
            self._start_job(answer)
            if answer.result.done and await self._may_finish(answer):
                break
            await self._rest(answer)
            self._collect_job()
            if self._job is None and _run_is_long():
                workflow.continue_as_new(
                    self.state(),
                    memo=workflow.memo(),
                    search_attributes=workflow.info().typed_search_attributes,
                )
        return self.status()

    # Signals take any payload or none: one typed by hand must not be able to fail the workflow.

    @workflow.signal(name=messages.OBSERVED)
    def observed(self, *reports: object) -> None:
        for report in reports:
            with contextlib.suppress(pydantic.ValidationError):
                self._copies.heard(messages.OwnerCopy.model_validate(report))
        self._woken = True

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
        return recent_actions.shown(self._input.status, self._input.state)

    @workflow.query(name=messages.STATE)
    def state(self) -> messages.WorkflowInput:
        return self._input.but(copies=self._copies.all())

    def _note_move(self, signal: plans.MoveSignal) -> None:
        self._input = self._input.but(signal=signal.value)
        self._woken = True

    def _new_reconcile(self, workflow_input: messages.WorkflowInput) -> reconciles.Reconcile:
        return reconciles.Reconcile(
            self._copies, workflow_input, self._job.queue if self._job else None
        )

    def _side_reconcile(self) -> reconciles.Reconcile:
        """For management clusters other than the best. A signal that is waiting is not theirs to
        consume.
        """
        return self._new_reconcile(self._input.but(signal=None))

    async def _ask(self) -> reconciles.Answer | None:
        """Hands over the signal and the outcome. What comes meanwhile is for the next reconcile."""
        with self._new_reconcile(self._input) as asking:
            self._input, self._woken = self._input.but(signal=None, outcome=None), False
            answer = await asking.ask_best()
        if answer:
            self._copies.served(answer.copy.id, workflow.now())
            self._input = self._input.but(timeouts=answer.result.timeouts)
            self._remember(answer)
        return answer

    def _remember(self, answer: reconciles.Answer) -> None:
        state = recent_actions.carried_over(self._input.state, answer.result.state)
        self._input = self._input.but(state=state)

    async def _rest(self, answer: reconciles.Answer) -> None:
        """Another unpaused copy has tokens that only its management cluster knows, so it gets a
        turn.

        A silent management cluster is asked during the sleep, which ends if it answers.
        """
        began = workflow.now()
        with self._side_reconcile() as asking:
            await asking.ask_all(self._copies.rivals(answer.copy), "the other unpaused copy")
            prompt = len(asking.answers)
            results = [each.result for each in (answer, *asking.answers)]
            soonest = min(results, key=lambda result: result.wake_after)
            await waiting.at_most(
                began + soonest.wake_after - workflow.now(),
                lambda: self._outdated(answer) or len(asking.answers) > prompt,
                soonest.wake_for,
                ui.headline(answer.result.status, answer.result.did),
            )
        if asking.answers:
            self._remember(asking.answers[-1])

    def _outdated(self, answer: reconciles.Answer) -> bool:
        """Something has happened that its reconcile did not know of."""
        job_done = self._job is not None and self._job.done()
        others = self._copies.others(answer.copy)
        return self._woken or job_done or others != answer.request.other_copies

    async def _may_finish(self, answer: reconciles.Answer) -> bool:
        """A move that never ended may have left a copy in another management cluster."""
        if answer.result.spent:
            # A new workflow would know no better than to restore that copy's spent token.
            return not await self._paused_copy_remains(answer.copy) and not self._woken
        elsewhere = set(self._copies.others(answer.copy).values()) - {Presence.GONE}
        if answer.result.presence == Presence.GONE and elsewhere:
            self._copies.drop(answer.copy.id)
            self._woken = True
        return not self._woken

    async def _paused_copy_remains(self, serving: messages.OwnerCopy) -> bool:
        """A management cluster that does not answer still has its copy, until it counts as
        abandoned.
        """
        with self._side_reconcile() as asking:
            await asking.ask_all(self._copies.paused_beside(serving), "the paused copy")
        return bool(self._copies.paused_beside(serving))

    def _start_job(self, answer: reconciles.Answer) -> None:
        """A management cluster that takes over ends another's job. One that only stands in for it
        does not.
        """
        result, queue = answer.result, answer.copy.queue
        takes_over = result.job is not None or result.presence == Presence.ACTIVE
        if self._job and self._job.queue != queue and takes_over and not self._job.done():
            self._job.cancel()
            self._job = None
        if result.job and self._job is None:
            given = self._input.but(state=recent_actions.left_out(self._input.state))
            self._job = jobs.RunningJob(queue, given, result.job, result.job_summary)

    def _collect_job(self) -> None:
        if self._job and self._job.done():
            self._input = self._input.but(outcome=self._job.outcome())
            self._job = None

    def _show(self, answer: reconciles.Answer) -> None:
        """The memo changes with the status, and after a move signal, whose sender waits for it."""
        before, status = self._input.status, answer.result.status
        shown = recent_actions.shown(status, self._input.state)
        workflow.set_current_details(ui.details(shown, answer.copy.name))
        if answer.result.searchable:
            _make_searchable(status)
        same = {**before, "checked_at": None} == {**status, "checked_at": None}
        if same and answer.request.signal is None:
            return
        self._input = self._input.but(status=status)
        workflow.upsert_memo({messages.STATUS: shown})


def _make_searchable(status: payloads.Opaque) -> None:
    """The attributes may have been registered after this workflow started."""
    values = {
        messages.CLUSTER_KEY: f"{status.get('namespace')}/{status.get('cluster')}",
        messages.KIND_KEY: str(status.get("kind")),
        messages.STATE_KEY: str(status.get("state")),
    }
    known = workflow.info().typed_search_attributes
    if changes := [key.value_set(text) for key, text in values.items() if known.get(key) != text]:
        workflow.upsert_search_attributes(changes)


def _run_is_long() -> bool:
    info = workflow.info()
    return (
        info.get_current_history_length() >= RUN_EVENTS
        or info.is_continue_as_new_suggested()
        or workflow.now() - info.start_time >= _RUN_LENGTH
    )
