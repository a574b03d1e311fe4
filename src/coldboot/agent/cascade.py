"""One task, from its call to its result.

Each model tries on a branch of its own, the cheapest first. The first attempt whose answer passes is merged.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

from coldboot.agent import branches, checks, prompt, routing, runs, transcript
from coldboot.agent.config import AgentConfig, TaskCall
from coldboot.agent.conversation import AttemptWindow, budget_for
from coldboot.agent.driver import Driver
from coldboot.agent.replies import Message
from coldboot.agent.results import (
    AFRESH,
    ANSWER,
    LONGEST_WORDS,
    NEEDS_A_PERSON,
    NOT_THE_MODELS_FAULT,
    Halt,
    Result,
    Stop,
)
from coldboot.agent.runs import SharedRun
from coldboot.agent.step import Loop
from coldboot.agent.transcript import (
    ATTEMPT,
    END,
    OUTCOME,
    PAUSE,
    AgentTask,
    AttemptFacts,
    EndingFacts,
    StartFacts,
    TaskJournal,
)
from coldboot.base.errors import BadInput, Error
from coldboot.base.text import one_line
from coldboot.context import boot
from coldboot.project import checks as evidence
from coldboot.runtime.host.records import VARIABLES
from coldboot.store.kinds import Kind
from coldboot.store.transaction import Transaction
from coldboot.workspace.facade import Workspace
from coldboot.workspace.internals import internals

if TYPE_CHECKING:
    from coldboot.agent.models import Tier

_REVIEW = "`coldboot review` shows why, and a person can accept it there."


def solve(home: Workspace, config: AgentConfig, call: TaskCall) -> Result:
    """Do a task on the branch `home`, or go on with it, or return the result that its run already has."""
    call.tell("task", call.task)
    check = checks.check_name(home, call.check)
    with runs.entered(home, [call.task]) as run:
        task = None if call.fresh else run.take_finished(home, call.task, check, again=bool(call.above))
        if task:
            call.tell("status", f"Run {task.runs[-1]} has done this task already, so no model is asked.")
        else:
            with _connected(config, call.driver) as models, TaskJournal(internals(home).session) as journal:
                task = Cascade(home, config, call, models, journal).work(run)
        result = _result_of(home, task)
    call.tell("stopped", result.message, result.model, result=result)
    return result


@contextmanager
def _connected(config: AgentConfig, driver: Driver) -> Iterator["list[Tier]"]:
    from coldboot.agent.models import connect  # pydantic-ai is slow to import, and an extra

    models = connect(config.models, config.settings, config.prices)
    try:
        if config.max_cost and (unpriced := next((each for each in models if not each.has_price), None)):
            raise BadInput(
                f"max_cost cannot be kept, since the price of {unpriced.name} is unknown.",
                hint="Give its dollars for a million input and output tokens, with prices= or --price.",
            )
        yield models
    finally:
        for model in models:
            with suppress(Exception):
                driver.detached().wait(model.close)


@dataclass
class Cascade:
    """Takes one task from wherever it stands to its end, or to a pause."""

    home: Workspace
    config: AgentConfig
    call: TaskCall
    models: "list[Tier]"
    journal: TaskJournal

    def __post_init__(self) -> None:
        self.inner = internals(self.home)

    @property
    def task(self) -> AgentTask:
        return self.journal.task

    def work(self, run: SharedRun) -> AgentTask:
        session = self.inner.session
        session.author()  # joins the run that the span belongs to
        about = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": session.runs.actor}
        with session.span("invoke_agent", **about).ending() as span:
            with run.lock:
                if not self._resume(run):
                    self._start(run)
            self._run = run
            run.returned.add(self.task.id)
            self._try_each_model()
            task = self.task
            stop = str((task.ending or task.pauses[-1]).stop)
            span.set(job=task.id, stop=stop, verified=task.verified)
            if not task.winner:
                span.fail(stop)
        return task

    # Taking the task on

    def _resume(self, run: SharedRun) -> bool:
        """Take over an unfinished try at this task, if there is one. With `fresh` it is taken over only to end it."""
        for record in runs.unfinished(self.inner.session, self.call.task):
            check = self.call.check
            if not self.call.fresh:
                begun = transcript.read(self.inner.store, record.key)
                self._refuse_without_its_tools(begun)
                if check is None:
                    check = checks.resumed_check(self.home, begun.check)
            if not self.journal.take_over(record, own_run=run.is_ours, check=checks.check_name(self.home, check)):
                continue
            if self.call.fresh:
                self._abandon()
                return False
            self.call = replace(self.call, check=check)
            self.call.tell("status", f"Going on with this task, which began in entry {self.task.entry.seq}.")
            return True
        return False

    def _refuse_without_its_tools(self, task: AgentTask) -> None:
        """The model would work around a tool that has gone, and finish with an approved action undone."""
        gone = [name for name in task.tools if name not in self.inner.runtime.provided]
        if gone and task.parent is None:
            raise BadInput(
                f"This task was begun with {one_line(', '.join(gone), 200)} provided, and cannot go on without that.",
                hint=f"Run the program that began it again, or start afresh with {AFRESH}.",
            )

    def _abandon(self) -> None:
        halt = Halt(Stop.ABANDONED, "The task was started afresh.")
        if self.task.open_attempt:
            self._end_attempt(halt)
        self._end_task(halt)

    def _start(self, run: SharedRun) -> None:
        call, names = self.call, [model.name for model in self.models]
        kind, check = call.kind or routing.GENERAL, checks.check_name(self.home, call.check)
        with self.inner.session.begin() as transaction:
            reasons = routing.skipped_models(transaction, kind, names) if self.config.skip else {}
            skipped = {names.index(name): reason for name, reason in reasons.items()}
            facts = StartFacts(
                job="a" + os.urandom(6).hex(),
                task_kind=kind,
                models=names,
                skipped=list(skipped),
                check=check,
                tools=sorted(self.inner.runtime.provided),
                parent=call.above[-1] if call.above else None,
            )
            self.journal.start(transaction, call.task, skipped, facts, own_run=run.is_ours)
        for name, reason in reasons.items():
            call.tell("status", f"Skipping {name}: {reason}.", name)

    # Attempts

    def _try_each_model(self) -> None:
        while (tier := self._next_tier()) is not None:
            try:
                halt = self._attempt(tier)
            except Halt as stopped:
                halt = stopped
            if self._should_pause(tier, halt.stop):
                self._write_ending(PAUSE, "paused", halt)
                return
            self._end_attempt(halt)
        ending = self.task.attempts[-1].ending
        assert ending is not None
        self._end_task(Halt(ending.stop, ending.message, ending.hint or ""))

    def _next_tier(self) -> int | None:
        """The place of the model whose turn it is, or None if the task is over."""
        task, last = self.task, len(self.models) - 1
        if attempt := task.open_attempt:
            if not attempt.steps or branches.exists(self.home, attempt.branch):
                return min(attempt.tier, last)
            self._end_attempt(Halt(Stop.ABANDONED, f"Someone dropped its branch {attempt.branch}."))
        first = 0
        if task.attempts and (ending := task.attempts[-1].ending):
            if ending.stop in (Stop.DONE, Stop.COST):
                return None
            tier = task.attempts[-1].tier
            first = min(tier, last) if ending.stop == Stop.ABANDONED else tier + 1
        return next((tier for tier in range(first, last + 1) if tier == last or tier not in task.skipped), None)

    def _should_pause(self, tier: int, stop: Stop) -> bool:
        """With no larger model to turn to, the work so far is kept, so that it can go on once the cause is mended."""
        if stop in NEEDS_A_PERSON:
            return True
        is_last_chance = tier == len(self.models) - 1 or stop == Stop.COST
        if self.call.sibling:  # a branch that got no reply has not been tried
            return stop in (Stop.NO_KEY, Stop.REJECTED, Stop.UNAVAILABLE)
        return is_last_chance and stop not in (Stop.DONE, Stop.CHECK_FAILED, Stop.ABANDONED) and not self.call.above

    @property
    def _branch_prefix(self) -> str:
        """A sub-agent's branches are named under its parent's, and so are dropped with them."""
        task = self.task
        return f"{task.entry.branch}.{task.id}-" if task.parent else f"agent-{task.id}-"

    def _attempt(self, tier: int) -> Halt:
        """Begin or resume an attempt, and merge it once it has an answer. Raises Halt if it gets no further."""
        task, config, call, model = self.task, self.config, self.call, self.models[tier]
        attempt = task.open_attempt
        number = attempt.number if attempt else len(task.attempts) + 1
        steps = len(attempt.steps) if attempt else 0  # with none there is nothing to lose, so it forks again
        branch = f"{self._branch_prefix}{number}"
        if not steps:
            branches.drop_all(self.home, self._branch_prefix)
        elif changed := one_line(", ".join(branches.changed_since_fork(self.home, branch)), 200):
            where = self.home.branch
            call.tell("status", f"The model does not see what has changed on {where} since it began: {changed}.")

        with branches.fork_or_open(self.home, branch) as fork:
            internals(fork).runtime.start()  # before a model is paid for code that could not run
            context_window = call.driver.wait(partial(model.context_window, config.idle_timeout))
            conversation = AttemptWindow(fork, task.id, config.window or budget_for(context_window), config.summarise)
            if not steps:
                self._begin_attempt(fork, conversation, number, tier)
            elif self._run.needs_its_job():
                boot.begin_run(self.inner.session, self.inner.ledger, task.task)
            call.tell("attempt", "going on" if steps else "starting", model.name, steps or None)
            Loop(config, call, self.journal, fork, conversation, model, self.models[-1], solve).run()
            conversation.delete()
        branches.merge(self.home, branch, call.prefer)
        if (verdict := task.attempts[-1].verdict) and verdict.suspect:
            return Halt(Stop.DONE, "The answer is unverified, since its check passed on suspect evidence.", _REVIEW)
        if verdict:
            return Halt(Stop.DONE, "The answer passed its check.")
        return Halt(Stop.DONE, "The answer is unverified, since there was no check.")

    def _begin_attempt(self, fork: Workspace, conversation: AttemptWindow, number: int, tier: int) -> None:
        task, name = self.task, self.models[tier].name
        if own := self.call.sibling:  # a page of its own would tell it what the others are doing
            told = Message(role="user", content=prompt.on_a_branch(own.id, own.preface, own.stretch))
            messages, quotes, skills = [*own.window, told], own.quotes, []
        else:
            earlier, gives_job = runs.failed_before(self.inner.session, task.task), self._run.needs_its_job()
            messages, quotes = prompt.opening(
                self.home, fork, self.config, task, earlier, window=conversation.budget, gives_job=gives_job
            )
            skills = [skill.name for skill in fork.skills.active()]
        facts = AttemptFacts(job=task.id, attempt=number, tier=tier, model=name, quotes=quotes)
        summary = f"attempt {number}, by {name}"
        with self.journal.writing(ATTEMPT, summary, facts, on=internals(fork).session) as transaction:
            branches.forget_answer(transaction)
            conversation.open(transaction, messages, skills, choff=self.config.choff)

    # Endings

    def _end_attempt(self, halt: Halt) -> None:
        attempt, check = self.task.attempts[-1], self.call.check

        def settle(transaction: Transaction) -> None:
            if halt.stop not in NOT_THE_MODELS_FAULT and not self.call.sibling:
                spent = routing.Spending(
                    transcript.total_cost([each.cost for each in attempt.replies]), attempt.seconds
                )
                failed, largest = halt.stop != Stop.DONE, self.models[-1].name
                routing.record_outcome(transaction, self.task.kind, attempt.model, failed, spent, largest)
            if halt.stop == Stop.DONE and isinstance(check, str):
                evidence.adopt(transaction, attempt.branch, check)

        self._write_ending(OUTCOME, f"attempt {attempt.number} ended", halt, settle)
        if halt.stop != Stop.DONE:
            self.call.tell("dropped", halt.message, attempt.model)

    def _end_task(self, halt: Halt) -> None:
        branches.drop_all(self.home, self._branch_prefix)
        self._write_ending(END, "the task ended", halt)

    def _write_ending(
        self, kind: Kind[EndingFacts], what: str, halt: Halt, also: Callable[[Transaction], None] | None = None
    ) -> None:
        task = self.task
        attempt = task.attempts[-1] if task.attempts else None
        facts = EndingFacts(
            job=task.id,
            attempt=attempt.number if attempt else None,
            tier=attempt.tier if attempt else None,
            model=attempt.model if attempt else None,
            task_kind=task.kind,
            stop=str(halt.stop),
            verified=bool(halt.stop == Stop.DONE and attempt and attempt.verdict and not attempt.verdict.suspect),
            keys=halt.keys,
        )
        with self.journal.writing(kind, f"{what}: {'verified' if facts.verified else halt.stop}", facts) as transaction:
            transaction.attach("message", halt.message)
            if halt.hint:
                transaction.attach("hint", halt.hint)
            if also:
                also(transaction)


def _result_of(workspace: Workspace, task: AgentTask) -> Result:
    """The result comes from the journal alone, so a later process gets the same as the one that did the work."""
    ending, usage, store = task.ending or task.pauses[-1], task.usage, internals(workspace).store
    answer, words, value, unreadable = None, None, None, None
    if task.winner and (observation := task.winner.steps[-1].observation):
        record = store.record(VARIABLES, ANSWER, on=store.point_after(observation.entry.seq))
        answer = record.value["about"]["summary"] if record else None
        words = one_line(branches.answer_in_words(workspace, observation.entry.seq), LONGEST_WORDS)
        try:
            value = workspace.vars.as_of(observation.entry.seq, ANSWER)
        except Error as error:
            unreadable = error
    return Result(
        ok=ending.stop == Stop.DONE,
        verified=task.verified,
        stop=ending.stop,
        message=ending.message,
        hint=ending.hint,
        answer=answer,
        resumable=task.ending is None,
        keys=ending.keys,
        model=task.attempts[-1].model if task.attempts else None,
        run=task.runs[-1],
        id=task.id,
        steps=task.steps,
        input_tokens=sum(each.input_tokens for each in usage),
        output_tokens=sum(each.output_tokens for each in usage),
        cached_tokens=sum(each.cached_tokens for each in usage),
        cost=transcript.total_cost([each.cost for each in usage]),
        seconds=round(sum(attempt.seconds for attempt in task.attempts), 3),
        words=words,
        _value=value,
        _unreadable=unreadable,
    )
