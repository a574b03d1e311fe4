"""The agent's step: ask the model, run its code, show it the result, and check its answer.

Each turn of `Loop.run` does the one thing that the journal says comes next, and ends with a commit. So there is no
separate way to resume: a new process takes the next turn.
"""

import asyncio
import math
import random
import re
import shlex
import time
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import takewhile
from typing import TYPE_CHECKING, Any, TypeVar

from coldboot.agent import branches, checks, claims, prompt, replies, siblings, tools
from coldboot.agent.config import AgentConfig, Sibling, TaskCall
from coldboot.agent.conversation import AttemptWindow
from coldboot.agent.replies import Completion, Message, RequestFailure, storable
from coldboot.agent.results import ANSWER, GO_ON, Halt, Stop
from coldboot.agent.transcript import (
    CHECK,
    REPLY,
    RESULT,
    RETRY,
    CheckFacts,
    ReplyFacts,
    ResultFacts,
    RetryFacts,
    Step,
    StepCell,
    StepFacts,
    StepId,
    TaskJournal,
)
from coldboot.base.text import counted, one_line
from coldboot.effects.continuity import REMEDY, Continuity
from coldboot.effects.model import APPROVED, DONE, FAILED, PENDING, UNKNOWN, WAITING, Effect
from coldboot.project.claims import UNWITNESSED, refusal_for
from coldboot.project.claims import record as record_claim
from coldboot.runtime import output
from coldboot.runtime.host.cell_entries import CellOrigin
from coldboot.store.kinds import ABSENT, QUOTED, Kind
from coldboot.store.transaction import Transaction
from coldboot.workspace.facade import Workspace
from coldboot.workspace.internals import internals

if TYPE_CHECKING:
    from coldboot.agent.models import Tier

_Facts = TypeVar("_Facts", bound=StepFacts)
_CONTINUATIONS, _COMPACTIONS = 3, 2
_FIRST_WAIT, _LONGEST_BACKOFF = 0.5, 30.0
_LONGEST_WAIT = 120.0  # a provider that asks for more gets a pause instead
_LONGEST_OUTPUT, _SHOWN_START, _LONGEST_ERROR = 5000, 2000, 1500  # characters
_HELD_BACK = ("ApprovalNeeded", "EffectUnknown", "EffectPending")  # errors that only a person or time can mend
_INTERRUPTED = ("KeyboardInterrupt", "CancelledError")
# By status. The others have the name of their status.
_EVENTS = {
    "ok": "output",
    "no_code": "status",
    "cut_off": "status",
    siblings.BRANCHED: "output",
    claims.SENT_BACK: "refused",
}
_CELL_LINE = re.compile(r'File "<cell \w+>", line \d+.*\n +(\S.*)')
_HINTS = {
    Stop.NO_KEY: "Set what the provider needs in the environment.",
    Stop.REJECTED: "Check the model's name, its settings and the account's credit.",
    Stop.UNAVAILABLE: "Check that the server is up and that its address is right.",
    Stop.OVERFLOW: "Shorten the instructions, or use a model with a larger context.",
}
_NOT_FOUND_HINT = (
    "Check the model's name, and the address, which usually ends in /v1. If the server has only chat completions, "
    "write openai-chat:NAME for openai:NAME."
)


@dataclass(frozen=True)
class _Request:
    messages: list[Message]
    quotes: list[int]  # the entries that its text comes from


@dataclass(frozen=True)
class _StepResult:
    status: str  # as in `ResultFacts`
    for_model: str
    for_caller: str  # without the advice
    skills: list[str] = field(default_factory=list)  # those that the step loaded
    printed: str = ""
    unwitnessed: list[str] = field(default_factory=list)


@dataclass
class Loop:
    """One model's attempt at a task, which has begun on the branch `fork`."""

    config: AgentConfig
    call: TaskCall
    journal: TaskJournal
    fork: Workspace
    conversation: AttemptWindow
    model: "Tier"
    largest: "Tier"  # only to compare prices with
    solve: siblings.Solve

    def __post_init__(self) -> None:
        self.inner = internals(self.fork)
        self.task = self.journal.task  # the journal keeps these two up to date
        self.attempt = self.task.attempts[-1]
        self.siblings = siblings.Siblings(self.fork, self.config, self.call, self.task, self.solve)

    def run(self) -> None:
        """Return once the model has an answer that passes any check. Raises Halt if it stops short of that."""
        steps, check = self.attempt.steps, self.call.check
        while True:
            self.call.driver.raise_if_cancelled()
            step = steps[-1] if steps else None
            if step and not step.observation and self._needs_continuing(step):
                self._ask(step.number)
            elif step and not step.observation:
                self._act(step)
            elif step and step.has_answer and not step.verdict and check is not None:
                self._verify(step, check)
            elif step and step.has_answer and (not step.verdict or step.verdict.passed):
                return
            elif not step and (own := self.call.sibling) and replies.parse(own.stretch).code:
                self._take_as_a_reply(own)
            else:
                self.config.enforce_before_step(self.task, lambda a, b: not self.fork.diff(a, b).changes)
                self._ask(len(steps) + 1)

    def _id(self, number: int) -> StepId:
        return StepId(job=self.task.id, attempt=self.attempt.number, step=number)

    def _writing(self, kind: Kind[_Facts], summary: str, facts: _Facts) -> AbstractContextManager[Transaction]:
        return self.journal.writing(kind, f"step {facts.step}: {summary}", facts, on=self.inner.session)

    def _tell(self, number: int, kind: str, text: str, printed: str = "") -> None:
        self.call.tell(kind, text, self.model.name, number, printed=printed)

    # Asking the model

    def _needs_continuing(self, step: Step) -> bool:
        return _is_incomplete(step) and len(step.replies) <= _CONTINUATIONS and self.conversation.has_room(step.text)

    def _ask(self, number: int) -> None:
        """Journal a reply for this step: its first, or the next piece of one that was cut off."""
        self.config.enforce_before_request(self.task)
        began = time.monotonic()
        request, completion = self._send_with_retries(number, began + self.config.seconds_left(self.task))
        self._record_reply(number, request, completion, time.monotonic() - began)
        if completion.thinking:
            self._tell(number, "thought", completion.thinking)
        self._tell(number, "reply", completion.text)

    def _take_as_a_reply(self, own: Sibling) -> None:
        """A branch that came with its code need not be asked for it."""
        usage = self.model.estimated_usage(0, 0)
        self._record_reply(1, _Request([], own.quotes), Completion(own.stretch.partition("}")[2], "", False, usage), 0)

    def _request(self, number: int) -> _Request:
        steps = self.attempt.steps
        *messages, last = self.conversation.messages()
        variables, quotes = prompt.variables(self.fork, self.conversation.room_for_variables)
        listed = storable(prompt.with_variables(last["content"], variables, is_first=number == 1))
        messages.append(Message(role=last["role"], content=listed))
        if number == len(steps):  # this step has a reply already, which was cut off
            messages.append(Message(role="assistant", content=steps[-1].text or prompt.EMPTY))
            messages.append(Message(role="user", content=prompt.CONTINUE))
        recent = (each for step in steps[-2:] for each in (*step.replies, step.observation, step.verdict) if each)
        return _Request(messages, sorted({self.attempt.entry.seq, *quotes, *(each.entry.seq for each in recent)}))

    def _send_with_retries(self, number: int, deadline: float) -> tuple[_Request, Completion]:
        request, compactions, failures = self._request(number), 0, 0
        while True:
            try:
                return request, self.call.driver.wait(partial(self._send, number, request, deadline))
            except RequestFailure as failure:
                if failure.stop == Stop.OVERFLOW and compactions < _COMPACTIONS and self.conversation.shrink():
                    compactions += 1
                    request, wait, how = self._request(number), 0.0, "with a shorter prompt"
                else:
                    failures += 1
                    wait = self._wait_after(failure, failures)
                    how = f"in {wait:.1f} s"
                if time.monotonic() + wait > deadline:
                    raise self.config.out_of_time() from None
                facts = RetryFacts(
                    **self._id(number), model=self.model.name, status=failure.status, wait=round(wait, 3)
                )
                with self._writing(RETRY, "no reply, so it will ask again", facts) as transaction:
                    transaction.attach("message", str(failure))
                self._tell(number, "status", f"{failure} Asking again {how}.")
                self.call.driver.sleep(wait)

    async def _send(self, number: int, request: _Request, deadline: float) -> Completion:
        streaming = self.config.streaming
        is_streamed = self.call.listener is not None if streaming is None else streaming
        on_text = partial(self._tell, number) if is_streamed else None
        try:
            async with asyncio.timeout(None if deadline == math.inf else deadline - time.monotonic()):
                return await self.model.request(request.messages, self.config.idle_timeout, on_text)
        except TimeoutError:
            raise self.config.out_of_time() from None

    def _wait_after(self, failure: RequestFailure, tries: int) -> float:
        """The seconds until the next try. Raises Halt if there is to be none."""
        backoff = min(_FIRST_WAIT * 2.0 ** min(tries - 1, 10), _LONGEST_BACKOFF)
        wait = backoff * random.SystemRandom().uniform(0.75, 1) if failure.retry_after is None else failure.retry_after
        if failure.stop == Stop.UNAVAILABLE and tries <= self.config.retries and wait <= _LONGEST_WAIT:
            return wait
        in_tries = f" in {tries} tries" if tries > 1 else ""
        message = f"{self.model.name} gave no reply{in_tries}. {failure}"
        if wait > _LONGEST_WAIT:
            message += f" It asks for a wait of {wait:.0f} seconds."
        hint = _NOT_FOUND_HINT if failure.status == 404 else _HINTS[failure.stop]
        raise Halt(failure.stop, message, f"{hint} {GO_ON}.") from None

    def _record_reply(self, number: int, request: _Request, completion: Completion, seconds: float) -> None:
        usage, messages, count = completion.usage, request.messages, self.inner.count_tokens
        if usage is None:
            sent = sum(count(message["content"]) for message in messages)
            usage = self.model.estimated_usage(sent, count(completion.thinking + completion.text))
        before = self.attempt.steps[-1].replies[-1].messages if self.attempt.steps else None
        shared = len(list(takewhile(lambda pair: pair[0] == pair[1], zip(before or (), messages[:-1], strict=False))))
        facts = ReplyFacts(
            **self._id(number),
            model=self.model.name,
            input_tokens=usage.input_tokens,
            output_tokens=usage.output_tokens,
            cached_tokens=usage.cache_read_tokens,
            estimated=completion.usage is None,
            cost=self.model.cost(usage),
            cost_on_largest=self.largest.cost(usage),
            seconds=round(seconds, 3),
            cut_off=completion.is_cut_off,
            shared=shared,
            above=list(self.call.above),
            quotes=request.quotes,
        )
        summary = f"{one_line(self.model.name, 60)} replied with {counted(usage.output_tokens, 'token')}"
        with self._writing(REPLY, summary, facts) as transaction:
            transaction.attach("text", completion.text)
            if completion.thinking:
                transaction.attach("thinking", completion.thinking)
            transaction.attach(QUOTED, messages[shared:])

    # Acting on its reply

    def _act(self, step: Step) -> None:
        """Run the reply's code at most once, and journal what the model is to be told."""
        began, parsed = time.monotonic(), replies.parse(step.text)
        marked = siblings.read(step.text if self.conversation.has_choff else "")
        if _is_incomplete(step):
            result = _StepResult("cut_off", prompt.CUT_OFF, "The reply was cut off.")
        elif marked.stretches:
            result, parsed = self._branch(step, marked), replace(parsed, said=step.text)
        else:
            result = self._carry_out(step, parsed, marked)
        if result.status == "answer":
            result = self._held_to_the_record(result)
        text, status = storable(result.for_model), result.status
        quotes = [each.entry.seq for each in (*step.replies, step.cell) if each]
        facts = ResultFacts(
            **self._id(step.number),
            status=status,
            seconds=_seconds_since(began),
            quotes=quotes,
            unwitnessed=result.unwitnessed or ABSENT,
        )
        with self._writing(RESULT, status.replace("_", " "), facts) as transaction:
            transaction.attach(QUOTED, text)
            self.conversation.add_step(transaction, parsed.said, text, result.skills, marked.settings)
            if status != "answer":
                branches.forget_answer(transaction)
        kind = "timeout" if step.cell and step.cell.error == "TimeoutError" else _EVENTS.get(status, status)
        self._tell(step.number, kind, storable(result.for_caller), storable(result.printed))

    def _carry_out(self, step: Step, parsed: replies.Parsed, marked: siblings.Reply) -> _StepResult:
        merged = self.siblings.merge(marked.merges, step)
        ends_here = self.call.sibling is not None and self.call.sibling.id in marked.ends
        if parsed.code is None:
            if merged and not ends_here:
                return _StepResult("ok", prompt.go_on(merged), " ".join(merged))
            return self._take_prose(parsed.said, is_final=ends_here)
        if not step.cell and (reason := self.config.rules.objection(self.fork, parsed.code)):
            return _StepResult("refused", prompt.refused(reason), reason)
        result = self._run_code(step, parsed.code, [*merged, *([prompt.ONLY_FIRST_BLOCK] if parsed.has_more else [])])
        if ends_here and result.status == "ok":
            return self._take_prose(result.for_caller or "It printed nothing.", is_final=True)
        return result

    def _branch(self, step: Step, marked: siblings.Reply) -> _StepResult:
        if reason := self.siblings.objection(marked):
            return _StepResult("refused", prompt.refused(reason), reason)
        found = self.siblings.explore(step, marked, self.conversation.messages())
        self.journal.catch_up()
        return _StepResult(siblings.BRANCHED, "\n".join([found, *self.siblings.merge(marked.merges, step)]), found)

    def _take_prose(self, said: str, *, is_final: bool = False) -> _StepResult:
        """Words are an answer if they follow code that worked. Before that, they are a guess."""
        statuses = [step.observation.status for step in self.attempt.steps if step.observation]
        with_code = [status for status in statuses if status not in ("no_code", "cut_off")]
        if not said or not (is_final or with_code[-1:] in (["ok"], [claims.SENT_BACK])):
            return _StepResult("no_code", prompt.NO_CODE, "The reply had no code.")
        self.fork.vars[ANSWER] = said
        return _StepResult("answer", self._answer_line(), said)

    def _held_to_the_record(self, result: _StepResult) -> _StepResult:
        """An answer that says that tests passed goes back once, if no cell and no check can have run them."""
        if isinstance(self.call.check, str) or self.fork.vars.describe(ANSWER).type != "str":
            return result
        names = [*self.inner.runtime.provided, *self.config.agents]
        found = claims.unwitnessed(self.fork, self.attempt.steps, branches.answer_in_words(self.fork), names)
        statuses = [step.observation.status for step in self.attempt.steps if step.observation]
        if not found or siblings.BRANCHED in statuses:
            return result
        about = [each.about for each in found]
        if claims.SENT_BACK not in statuses:
            return _StepResult(claims.SENT_BACK, prompt.go_on([refusal := refusal_for(found)]), refusal)
        record_claim(self.inner.session, UNWITNESSED, about)
        return replace(result, unwitnessed=about)

    def _answer_line(self) -> str:
        return f"{ANSWER}: {self.fork.vars.describe(ANSWER).summary}"

    def _run_code(self, step: Step, code: str, remarks: list[str]) -> _StepResult:
        skills = tools.load_skills(self.fork, code)
        delegation = tools.Delegation(self.config.agents, self.fork, step.number)
        if step.cell is None or self._was_only_held_up(step, step.cell):
            self._exec(step, code, delegation)
        cell = step.cell
        assert cell is not None
        effects = self._effects_of(step, cell)
        self._pause_for_a_person(cell, effects)

        if clashes := delegation.settle(keep=cell.ok):
            remarks.append(prompt.clashed(clashes))
        parts = self.inner.store.contents(cell.entry.seq)
        printed = self._output_of(step, parts)
        if not cell.ok:
            remarks += [prompt.done_anyway(each.key) for each in effects if each.status == DONE]
            error = _error_of(cell, parts)
            return _StepResult("error", prompt.failed(printed, error, remarks), error, skills)
        unsent = [each for each in effects if each.status == APPROVED]  # the code caught the refusal and went on
        lost = parts.get("lost", {})
        if ANSWER in self.fork.vars and ANSWER not in lost and not unsent:
            text = "\n".join(filter(None, [printed, self._answer_line()]))
            return _StepResult("answer", text, text, skills, printed)
        remarks += [prompt.approved(each.key) for each in unsent]
        remarks += [prompt.not_kept(name, reason) for name, reason in lost.items()]
        return _StepResult("ok", prompt.ran(printed, remarks), printed, skills)

    def _exec(self, step: Step, code: str, delegation: tools.Delegation) -> None:
        timeout, reply = self.config.timeout_for_cell(self.task), step.replies[-1]
        origin = CellOrigin(**self._id(step.number), model=reply.model, task=self.task.entry.seq, reply=reply.entry.seq)
        self._tell(step.number, "code", code)
        with delegation.offered(self.call, self.task.id, timeout):
            self.call.driver.exec(self.inner, code, timeout, origin)
        self.journal.catch_up()

    def _output_of(self, step: Step, parts: dict[str, Any]) -> str:
        """What a cell printed. If that is long, the model gets its start, and the whole in a variable."""
        printed = "\n".join(parts[name].rstrip() for name in ("stdout", "stderr", "result") if parts.get(name))
        if len(printed) <= _LONGEST_OUTPUT:
            return printed
        name = f"{branches.LONG_OUTPUT}{step.number}"
        self.fork.vars[name] = printed
        return prompt.long_output(output.whole_words(printed[:_SHOWN_START]), len(printed), name)

    # Effects that hold a step up

    def _was_only_held_up(self, step: Step, cell: StepCell) -> bool:
        """Whether an earlier process's cell is to run again. One that failed left no state, and repeats no effect."""
        if cell.ok:
            return False
        if cell.error in _INTERRUPTED:
            return True
        effects = self._effects_of(step, cell)
        if any(each.status == WAITING for each in effects):
            return False
        was_paused = any(pause.entry.seq > cell.entry.seq for pause in self.task.pauses)
        if cell.error in _HELD_BACK:
            return was_paused or any(each.seq > cell.entry.seq for each in effects)
        # The effect's own function raised. If it is known not to have happened, that error is the model's to mend.
        return was_paused and all(each.status != FAILED for each in effects)

    def _effects_of(self, step: Step, cell: StepCell) -> list[Effect]:
        """The effects that a cell asked for or was held back by, and any that a kill in this step left in doubt."""
        register = self.inner.ledger.register
        keys = [each["key"] for each in cell.effects]
        if cell.error in _HELD_BACK:
            keys += cell.blocked
            keys += [key for pause in self.task.pauses if pause.entry.seq > cell.entry.seq for key in pause.keys]
        for doubt in register.find(UNKNOWN, None):
            if doubt.run in self.task.runs and step.replies[0].entry.seq < doubt.seq < cell.entry.seq:
                keys.append(doubt.key)
        return list(filter(None, map(register.get, dict.fromkeys(keys))))

    def _pause_for_a_person(self, cell: StepCell, effects: list[Effect]) -> None:
        """Raise Halt for an effect in doubt or awaiting approval. A model that was told of it would try another key."""
        if cell.error == "EffectUnknown" and (problem := Continuity(self.inner.session).problem()):
            raise Halt(Stop.IN_DOUBT, f"No effect can be sent: {problem}.", f"{REMEDY} {GO_ON}.")
        if keys := [each.key for each in effects if each.status in (UNKNOWN, PENDING)]:
            settle = f"coldboot effects resolve {shlex.quote(keys[0])}"
            hint = f"Ask the receiver, and run `{settle} --done` or `--not-done`. {GO_ON}."
            raise Halt(Stop.IN_DOUBT, f"Effect {keys[0]!r} may or may not have happened.", hint, keys)
        if keys := [each.key for each in effects if each.status == WAITING]:
            hint = f"Run `coldboot effects approve {shlex.quote(keys[0])}`, or deny it. {GO_ON}."
            raise Halt(Stop.APPROVAL, f"Effect {keys[0]!r} needs a person's approval.", hint, keys)

    # Checking its answer

    def _verify(self, step: Step, check: checks.Check) -> None:
        began = time.monotonic()
        passed, text, is_suspect = checks.judge(self.fork, check, self.call.driver)
        text, summary = storable(text), "the check passed" if passed else "the check failed"
        facts = CheckFacts(
            **self._id(step.number), passed=passed, suspect=is_suspect or ABSENT, seconds=_seconds_since(began)
        )
        with self._writing(CHECK, summary, facts) as transaction:
            transaction.attach("text", text)
            if not passed:
                branches.forget_answer(transaction)
                self.conversation.add(transaction, prompt.check_failed(text))
        self._tell(step.number, "check", f"{summary.capitalize()}. {text}".strip())


def _is_incomplete(step: Step) -> bool:
    """Whether a reply was cut off before the end of its first block of code."""
    if not step.replies[-1].cut_off:
        return False
    parsed = replies.parse(step.text)
    return parsed.code is None or parsed.is_open or "```" not in step.text


def _error_of(cell: StepCell, parts: dict[str, Any]) -> str:
    """The exception, the model's own line and any hint. The frames of libraries are of no use to a model."""
    traceback = parts.get("traceback", "")
    lines = traceback.splitlines()
    named = [number for number, line in enumerate(lines) if re.match(rf"[\w.<>]*{re.escape(cell.error or '')}\b", line)]
    message = "\n".join(lines[named[-1] :]) if named else traceback.strip() or str(cell.error)
    error = message[:_LONGEST_ERROR]
    if own_lines := _CELL_LINE.findall(traceback):
        error += f"\nIn the line: {one_line(own_lines[-1], 200)}"
    if (hint := parts.get("hint")) and hint not in error:
        error += f"\nHint: {hint}"
    return error


def _seconds_since(began: float) -> float:
    return round(time.monotonic() - began, 3)
