"""An agent's task in the journal: its kinds of entry, the values that they are read into, and the one writer.

A task has an attempt for each model that tried, and an attempt has steps. The loop reads its own place from here, so a
new process knows all that the last one did. Reading loads no model library and no stored value.

In stored facts and records, a task is called a `job`.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from hashlib import sha256
from typing import Any, Self, TypedDict

from coldboot.agent import replies
from coldboot.agent.replies import Message
from coldboot.agent.results import Stop
from coldboot.base.errors import Conflict, NotFound
from coldboot.base.text import one_line
from coldboot.runtime.host.cell_entries import CELL, CellFacts
from coldboot.store.claims import Claim
from coldboot.store.kinds import QUOTED, F, Facts, Kind, Quoting
from coldboot.store.model import Entry, Record, Space
from coldboot.store.queries import Queries, TypedEntry
from coldboot.store.session import Session
from coldboot.store.transaction import Transaction

# A task's record has its `start` entry, its `runs`, whether the last is an agent's `own_run`, and its `holder`.
TASKS = Space("agent", history=True, kept=True)
OPEN, ENDED = "open", "ended"
LEASES = "agent"
_ERASED = "(erased)"


# Entries


class AgentTaskFacts(Facts):
    job: str


class StartFacts(AgentTaskFacts):
    task_kind: str
    models: list[str]
    skipped: list[int]  # places in `models`
    check: str | None
    tools: list[str]
    parent: str | None


class ResumeFacts(AgentTaskFacts):
    check: str | None


class AttemptFacts(AgentTaskFacts, Quoting):
    attempt: int
    tier: int
    model: str


class EndingFacts(AgentTaskFacts):
    attempt: int | None
    tier: int | None
    model: str | None
    task_kind: str
    stop: str
    verified: bool
    keys: list[str]


class StepFacts(AgentTaskFacts):
    attempt: int
    step: int


class StepId(TypedDict):
    """The facts that every entry of a step has, its cell's too."""

    job: str
    attempt: int
    step: int


class RetryFacts(StepFacts):
    model: str
    status: int | None
    wait: float


class ReplyFacts(StepFacts, Quoting):
    model: str
    input_tokens: int
    output_tokens: int
    cached_tokens: int  # of the input
    estimated: bool  # the provider gave no counts
    cost: float | None
    cost_on_largest: float | None  # of the same tokens, at the last model's prices
    seconds: float
    cut_off: bool
    shared: int  # how many messages begin as in the request before. The entry holds only the rest
    above: Sequence[str] = ()  # for a sub-agent: the tasks that it works for


class ResultFacts(StepFacts, Quoting):
    status: str  # ok, answer, error, refused, no_code, cut_off, branched or unwitnessed
    seconds: float
    unwitnessed: Sequence[str] = ()  # what its answer says has passed, with nothing to bear that out


class CheckFacts(StepFacts):
    passed: bool
    suspect: bool = False  # its evidence has to be accepted by a person
    seconds: float


_WITH_WINDOW = (QUOTED, "value")  # the entry also writes its text into the attempt's window
START = Kind("agent.start", StartFacts, "An agent took on a task.", noun="task given to an agent")
RESUME = Kind("agent.resume", ResumeFacts, "A process went on with an agent's unfinished task.", work="bookkeeping")
PAUSE = Kind("agent.pause", EndingFacts, "An agent's task stopped, and can be resumed.", noun="pause")
END = Kind("agent.end", EndingFacts, "An agent's task ended.", work="bookkeeping")
ATTEMPT = Kind("agent.attempt", AttemptFacts, "A model began its attempt.", work="bookkeeping", quoted=_WITH_WINDOW)
OUTCOME = Kind("agent.outcome", EndingFacts, "A model's attempt ended.", work="bookkeeping")
RETRY = Kind("agent.retry", RetryFacts, "A request to a model got no reply.", noun="request sent again")
REPLY = Kind("agent.reply", ReplyFacts, "A model replied to a request.", noun="response from a model")
RESULT = Kind(
    "agent.result", ResultFacts, "A model was told how its step went.", work="bookkeeping", quoted=_WITH_WINDOW
)
CHECK = Kind("agent.check", CheckFacts, "A model's answer was checked.", noun="answer checked")
_READ: dict[str, Kind[Any]] = {kind: kind for kind in (RESUME, PAUSE, END, ATTEMPT, OUTCOME, REPLY, RESULT, CHECK)}


# What they are read into. The pieces of a step each have the facts of their entry, and its text.


class Reply(ReplyFacts):
    entry: Entry
    messages: tuple[Message, ...] | None  # exactly what was sent; None if some of it was erased
    text: str
    thinking: str


class StepCell(CellFacts):
    """The cell that ran a step's code. `journal.show(entry.seq)` has its output."""

    entry: Entry
    code: str


class Observation(ResultFacts):
    """What came of a step, and what the model was told."""

    entry: Entry
    text: str


class CheckVerdict(CheckFacts):
    """What the check said of an answer."""

    entry: Entry
    text: str


@dataclass(frozen=True)
class Ending:
    """Why an attempt or a task ended, or paused."""

    entry: Entry
    stop: Stop
    message: str
    hint: str | None
    keys: list[str]  # the effects that it waits for


@dataclass
class Step:
    number: int  # from 1 in each attempt
    replies: list[Reply] = field(default_factory=list)  # more than one if it was cut off and continued
    cell: StepCell | None = None  # the latest, if it ran again after a pause
    observation: Observation | None = None
    verdict: CheckVerdict | None = None

    @property
    def text(self) -> str:
        """The model's reply, with its continuations."""
        return replies.joined([reply.text for reply in self.replies])

    @property
    def has_answer(self) -> bool:
        return self.observation is not None and self.observation.status == "answer"

    @property
    def seconds(self) -> float:
        return sum(each.seconds for each in (*self.replies, self.observation, self.verdict) if each)


@dataclass
class Attempt:
    """One model's try at a task, on a branch of its own."""

    entry: Entry
    number: int  # from 1
    tier: int  # the model's place in the task's list, from 0
    model: str  # the last to reply, since a task can be resumed with other models
    steps: list[Step] = field(default_factory=list)
    ending: Ending | None = None

    @property
    def replies(self) -> list[Reply]:
        return [reply for step in self.steps for reply in step.replies]

    @property
    def branch(self) -> str:
        return self.entry.branch

    @property
    def verdict(self) -> CheckVerdict | None:
        return next((step.verdict for step in reversed(self.steps) if step.verdict), None)

    @property
    def seconds(self) -> float:
        return sum(step.seconds for step in self.steps)


@dataclass
class AgentTask:
    """One task that was given to an agent, with all that has come of it."""

    entry: Entry  # its branch is the one that gets the winner's state
    id: str
    task: str  # its text
    kind: str
    models: list[str]
    skipped: dict[int, str]  # tiers, each with the reason
    check: str | None  # its name
    tools: list[str]  # the names that the host provided
    parent: str | None  # for a sub-agent: the task of which this is a part
    runs: tuple[str, ...]  # a later run may take up what an earlier one left
    read_to: int  # the last entry that has been read into it
    attempts: list[Attempt] = field(default_factory=list)
    delegated: list[ReplyFacts] = field(default_factory=list)  # the replies to its sub-agents, and to theirs
    pauses: list[Ending] = field(default_factory=list)
    is_paused: bool = False
    ending: Ending | None = None

    @property
    def began(self) -> datetime:
        return self.entry.at

    @property
    def replies(self) -> list[Reply]:
        return [reply for attempt in self.attempts for reply in attempt.replies]

    @property
    def usage(self) -> list[ReplyFacts]:
        """The tokens and cost of each reply, also of those to its sub-agents."""
        return [*self.replies, *self.delegated]

    @property
    def open_attempt(self) -> Attempt | None:
        return self.attempts[-1] if self.attempts and not self.attempts[-1].ending else None

    @property
    def winner(self) -> Attempt | None:
        return next((each for each in self.attempts if each.ending and each.ending.stop == Stop.DONE), None)

    @property
    def verified(self) -> bool:
        return bool(
            self.winner and self.winner.verdict and self.winner.verdict.passed and not self.winner.verdict.suspect
        )

    @property
    def outcome(self) -> str:
        """One of passed, unverified, failed, waiting and unfinished."""
        if self.winner:
            return "passed" if self.verified else "unverified"
        if self.ending:
            return "failed"
        return "waiting" if self.is_paused else "unfinished"

    @property
    def steps(self) -> int:
        return sum(len(attempt.steps) for attempt in self.attempts)

    @property
    def tokens(self) -> int:
        """Those of its own models, without its sub-agents'."""
        return sum(reply.input_tokens + reply.output_tokens for reply in self.replies)

    @property
    def cost(self) -> float | None:
        """That of its own models, without its sub-agents'."""
        return total_cost([reply.cost for reply in self.replies])


def total_cost(costs: Sequence[float | None]) -> float | None:
    """The sum, or None if any of them is unknown."""
    return None if None in costs else sum(filter(None, costs), 0.0)


# Reading


def tasks(store: Queries, *, run: str | None = None, newest_first: bool = False, after: int = 0) -> Iterator[AgentTask]:
    """The tasks that began after an entry, or in one run. Each is read only when it is asked for."""
    for entry in store.entries(START, after=after, run=run, newest_first=newest_first):
        yield read(store, entry.facts.job)


def read(store: Queries, id: str) -> AgentTask:
    record = store.record(TASKS, id)
    if record is None:
        raise NotFound(f"There is no job {id!r}.", hint="`coldboot log --kind agent.start` lists the jobs.")
    entry = store.entry(start_of(record), START)
    facts, parts = entry.facts, store.contents(entry.seq)
    task = AgentTask(
        entry=entry,
        id=id,
        task=parts.get("task", _ERASED),
        kind=facts.task_kind,
        models=facts.models,
        skipped={tier: parts.get("skipped", {}).get(str(tier), _ERASED) for tier in facts.skipped},
        check=facts.check,
        tools=facts.tools,
        parent=facts.parent,
        runs=tuple(record.value["runs"]),
        read_to=entry.seq,
    )
    _catch_up(store, task, before=record.seq + 1 if record.tag.startswith(ENDED) else None)
    return task


def start_of(record: Record) -> int:
    """The entry that began a task. That entry cannot know its own number, so it stores null."""
    return int(record.value["start"] or record.seq)


def tag_for(status: str, branch: str, text: str) -> str:
    """What a task's record is found by. A tag is never erased, so its hash is too short to give the task away."""
    return f"{status}:{sha256(f'{branch} {text}'.encode()).hexdigest()[:8]}"


def _catch_up(store: Queries, task: AgentTask, before: int | None = None) -> None:
    """Read into a task what its runs have written since it was last read."""
    rows = [row for run in task.runs for row in store.rows(run=run, after=task.read_to, before=before)]
    for row in sorted(rows, key=lambda each: each.seq):
        if row.kind == CELL and (ran := store.facts(row.seq, CellFacts)).job == task.id:
            code = store.contents(row.seq, "code").get("code", _ERASED)
            task.attempts[-1].steps[-1].cell = StepCell(**vars(ran), entry=store.entry(row.seq), code=code)
        elif row.kind in _READ:
            entry = store.entry(row.seq, _READ[row.kind])
            if entry.facts.job == task.id:
                _apply(task, entry, store.contents(row.seq))
            elif row.kind == REPLY and task.id in entry.facts.above:
                task.delegated.append(entry.facts)
        task.read_to = row.seq


def _apply(task: AgentTask, entry: TypedEntry[Any], parts: dict[str, Any]) -> None:
    match facts := entry.facts:
        case ResumeFacts():
            _resume(task, facts.check)
        case AttemptFacts():  # one with no step may begin again, under the same number
            task.attempts[facts.attempt - 1 :] = [Attempt(entry, facts.attempt, facts.tier, facts.model)]
        case ReplyFacts():
            _add_reply(task.attempts[-1], entry, parts)
        case ResultFacts():
            text = parts.get(QUOTED, _ERASED)
            task.attempts[-1].steps[-1].observation = Observation(**vars(facts), entry=entry, text=text)
        case CheckFacts():
            text = parts.get("text", _ERASED)
            task.attempts[-1].steps[-1].verdict = CheckVerdict(**vars(facts), entry=entry, text=text)
        case EndingFacts():
            ending = Ending(entry, Stop(facts.stop), parts.get("message", _ERASED), parts.get("hint"), facts.keys)
            if entry.kind == OUTCOME:
                task.attempts[-1].ending = ending
            elif entry.kind == END:
                task.ending = ending
            else:
                task.pauses.append(ending)
                task.is_paused = True


def _resume(task: AgentTask, check: str | None) -> None:
    if task.winner:
        return
    # A pass holds only for the check that gave it, and not over a pause, in which a person may change the branch.
    verdict = task.attempts[-1].verdict if task.attempts else None
    if verdict and verdict.passed and (task.is_paused or check != task.check):
        task.attempts[-1].steps[-1].verdict = None
    task.is_paused, task.check = False, check


def _add_reply(attempt: Attempt, entry: TypedEntry[ReplyFacts], parts: dict[str, Any]) -> None:
    facts = entry.facts
    before = attempt.steps[-1].replies[-1].messages if facts.shared else ()
    sent = (*before[: facts.shared], *parts[QUOTED]) if before is not None and QUOTED in parts else None
    text, thinking = parts.get("text", ""), parts.get("thinking", "")
    if facts.step > len(attempt.steps):
        attempt.steps.append(Step(facts.step))
    attempt.steps[-1].replies.append(Reply(**vars(facts), entry=entry, messages=sent, text=text, thinking=thinking))
    attempt.model = facts.model


# Writing


class TaskJournal:
    """Holds one task and writes its entries. Another process can write none, until it has taken the task over.

    Use it as a context manager, and `start` or `take_over` a task. From then on, `task` is as the journal has it.
    """

    task: AgentTask

    def __init__(self, session: Session) -> None:
        self._session = session
        self._store = session.store
        self._claim = Claim(session.store, LEASES)

    def __enter__(self) -> Self:
        self._claim.hold()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._claim.release()
        if isinstance(error, NotFound) and hasattr(self, "task"):  # its branch is gone if another has finished it
            self._claim.check(self._store.record(TASKS, self.task.id))

    def start(
        self, transaction: Transaction, text: str, skipped: Mapping[int, str], facts: StartFacts, *, own_run: bool
    ) -> None:
        """Commit the transaction as a new task's first entry."""
        value = {"start": None, "runs": [transaction.author.run], "own_run": own_run}
        self._claim.take(transaction, TASKS, facts.job, value, tag=tag_for(OPEN, self._session.branch, text))
        transaction.attach("task", text)
        if skipped:
            transaction.attach("skipped", {str(tier): reason for tier, reason in skipped.items()})
        transaction.commit(START, f"took on: {one_line(text, 80)}", facts)
        self.task = read(self._store, facts.job)

    def take_over(self, record: Record, *, own_run: bool, check: str | None) -> bool:
        """Claim an unfinished task for this process and its run. False if another process got there first."""
        with self._session.begin() as transaction:
            run = transaction.author.run
            runs = [*(each for each in record.value["runs"] if each != run), run]
            value = {"start": start_of(record), "runs": runs, "own_run": own_run}
            is_unchanged = transaction.get(TASKS, record.key) == record
            if not (is_unchanged and self._claim.take(transaction, TASKS, record.key, value, tag=record.tag)):
                return False
            try:
                transaction.commit(RESUME, "went on with its task", ResumeFacts(job=record.key, check=check))
            except Conflict as conflict:
                if conflict.names:  # the record moved. With no names, it is our run that was taken over
                    return False
                raise
        self._claim.leases.sweep()
        self.task = read(self._store, record.key)
        return True

    @contextmanager
    def writing(self, kind: Kind[F], summary: str, facts: F, *, on: Session | None = None) -> Iterator[Transaction]:
        """Commit what the block writes as one entry, on the task's branch or `on` an attempt's.

        Raises:
            Conflict: another process has taken the task over.
        """
        with (on or self._session).begin() as transaction:
            record = self._claim.check(transaction.get(TASKS, self.task.id))
            if kind == END:
                value = record.value | {"start": self.task.entry.seq}
                transaction.put(TASKS, record.key, value, tag=record.tag.replace(OPEN, ENDED))
            yield transaction
            transaction.commit(kind, summary, facts)
        self.catch_up()

    def catch_up(self) -> None:
        """Bring `task` up to date with what others have written for it, such as a step's cell."""
        _catch_up(self._store, self.task)
