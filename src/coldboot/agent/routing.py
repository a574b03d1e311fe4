"""Cheap first: which models a task is offered to, what their replies cost, and the report on both.

A model that keeps failing a kind of task, or costs more than it saves, is skipped for it and now and then tried again.
Each pair of a kind and a model has one key, written in the same entry as the outcome that moved it. So a decision
reads one key for each model, however long the journal is.

The report reads the journal, and loads no model library and no value.
"""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

from coldboot.agent import transcript
from coldboot.agent.transcript import AgentTask, Reply, total_cost
from coldboot.base.errors import BadInput
from coldboot.store.model import Space, check_count, check_key, known_to
from coldboot.store.transaction import Mode, Transaction
from coldboot.workspace.facade import Workspace
from coldboot.workspace.internals import internals

if TYPE_CHECKING:
    from pydantic_ai.models import Model
    from pydantic_ai.usage import RequestUsage

__all__ = ["report"]

Given = Mapping[str, Sequence[float]]  # prices as a caller gives them
GENERAL = "general"  # the kind of a task that names none
TRACK_RECORDS = Space("standing", history=True, kept=True)
PATIENCE = 5  # failures in a row before the first skip; a model that is right two times in three seldom has as many
LONGEST_REST = 32  # tasks
_FADING = 0.95  # so that the last twenty attempts or so decide
_BEARABLE_LOSS = 2  # in attempts of the largest model: a few early failures may be chance
_SHORTEST_SECONDS = 1  # to time a quicker attempt would measure the machine
_LONGEST_KIND = 200
_COUNTS = ("served", "attempts", "failed", "skipped", "input_tokens", "cached_tokens", "output_tokens")


# Skipping


class Spending(NamedTuple):
    """What an attempt cost. `dollars` is None if a price is unknown."""

    dollars: float | None = None
    seconds: float = 0.0


@dataclass(frozen=True)
class TrackRecord:
    """How one model has fared lately at one kind of task. In the sums, each attempt weighs less than the next."""

    failures: int = 0  # in a row
    rest: int = 0  # how many more tasks it sits out
    rests: int = 0  # how often it has sat out since it last paid
    attempts: float = 0.0
    successes: float = 0.0
    seconds: float = 0.0
    dollars: float | None = 0.0

    def after_attempt(self, *, failed: bool, spent: Spending, largest: "TrackRecord") -> "TrackRecord":
        """A failure sends it to rest if it keeps failing or does not pay, each time for twice as long."""
        now = TrackRecord(
            failures=self.failures + 1 if failed else 0,
            attempts=self.attempts * _FADING + 1,
            successes=self.successes * _FADING + (not failed),
            seconds=self.seconds * _FADING + spent.seconds,
            dollars=None if spent.dollars is None else (self.dollars or 0) * _FADING + spent.dollars,
        )
        if now.failures < PATIENCE and now.loss(largest) <= _BEARABLE_LOSS:
            return now
        if not failed:
            return replace(now, rests=self.rests)
        rests = max(self.rests, now.failures - PATIENCE)  # an earlier coldboot counted only those
        return replace(now, rest=min(2 << rests, LONGEST_REST), rests=rests + 1)

    def loss(self, largest: "TrackRecord") -> float:
        """What its attempts cost less what its successes saved, in attempts of the largest model.

        Where the largest has no price or is free, as a local one is, the cost is time.
        """
        if largest.dollars and self.dollars is not None:
            return self.dollars / largest.dollars * largest.attempts - self.successes
        if largest.seconds > largest.attempts * _SHORTEST_SECONDS:
            return self.seconds / largest.seconds * largest.attempts - self.successes
        return 0.0


_NOTHING = Spending()


def check_kind(kind: object) -> str:
    return check_key("kind of task", kind, _LONGEST_KIND)


def skipped_models(transaction: Transaction, kind: str, names: Sequence[str]) -> dict[str, str]:
    """The models that sit this task out, each with the reason. The last one never does."""
    check_kind(kind)
    skipped = {}
    for name in names[:-1]:
        record = _read(transaction, kind, name)
        if record.rest:
            record = replace(record, rest=record.rest - 1)
            _write(transaction, kind, name, record)
            when = f"after {record.rest} more" if record.rest else "on the next"
            why = (
                f"failed its last {record.failures}"
                if record.failures >= PATIENCE
                else "has cost more than it saved on"
            )
            skipped[name] = f"it {why} tasks of kind {kind!r}, and is tried again {when}"
    return skipped


def record_outcome(
    transaction: Transaction, kind: str, name: str, failed: bool, spent: Spending = _NOTHING, largest: str = ""
) -> None:
    """Count an attempt that ended on the model's own merits, which an unreachable server is not."""
    before = _read(transaction, check_kind(kind), name)
    other = _read(transaction, kind, largest) if largest not in ("", name) else TrackRecord()
    _write(transaction, kind, name, before.after_attempt(failed=failed, spent=spent, largest=other))


def _read(transaction: Transaction, kind: str, name: str) -> TrackRecord:
    found = transaction.peek(TRACK_RECORDS, _key(kind, name))
    return TrackRecord(**known_to(TrackRecord, found.value)) if found else TrackRecord()


def _write(transaction: Transaction, kind: str, name: str, record: TrackRecord) -> None:
    # Blind, since tasks that run side by side should rather lose a count than fail with a Conflict.
    transaction.put(TRACK_RECORDS, _key(kind, name), asdict(record), mode=Mode.BLIND)


def _key(kind: str, name: str) -> str:
    return json.dumps([kind, name], ensure_ascii=False, separators=(",", ":"))  # either may hold any separator


# Prices


class Price(NamedTuple):
    """US dollars for a million tokens."""

    input: float
    output: float

    def of(self, input_tokens: int, output_tokens: int) -> float:
        return (self.input * input_tokens + self.output * output_tokens) / 1e6


def checked_prices(given: Given | None) -> dict[str, Price]:
    hint = 'Give dollars for a million input and output tokens, such as {"ollama:smollm2": (0, 0)}.'
    if not isinstance(given, Mapping | None):
        raise BadInput(f"The prices are a {type(given).__name__}, not a dict.", hint=hint)
    for name, pair in (given or {}).items():
        if not isinstance(name, str) or not _is_price(pair):
            raise BadInput(f"The price of {name!r} is {pair!r}.", hint=hint)
    return {name: Price(*map(float, pair)) for name, pair in (given or {}).items()}


def parse_prices(flags: Iterable[str]) -> dict[str, Price]:
    """Prices from the command line, each as `NAME=INPUT,OUTPUT`."""
    found = {}
    for flag in flags:
        name, _, figures = flag.rpartition("=")
        try:
            pair = [float(figure.strip().removeprefix("$")) for figure in figures.split(",")]
        except ValueError:
            pair = []
        if not name.strip() or not _is_price(pair):
            raise BadInput(
                f"{flag!r} is not a price.",
                hint="Write NAME=INPUT,OUTPUT in dollars for a million tokens, such as ollama:smollm2=0,0.",
            )
        found[name.strip()] = Price(*pair)
    return found


def _is_price(pair: object) -> bool:
    return (
        isinstance(pair, list | tuple)
        and len(pair) == 2
        and all(isinstance(each, int | float) and not isinstance(each, bool) and 0 <= each < math.inf for each in pair)
    )


def reply_cost(name: str, model: "Model", usage: "RequestUsage", given: Mapping[str, Price]) -> float | None:
    """US dollars by the user's prices, or else by those of genai-prices, or None if neither has the model.

    A local model has no listed price, and is free only if the user says so.
    """
    from pydantic_ai import ModelResponse

    price = given.get(name) or given.get(model.model_name)
    if price == (0, 0):
        return 0.0
    if not usage.input_tokens:  # the server did not count
        return None
    if price:
        return price.of(usage.input_tokens, usage.output_tokens)
    reply = ModelResponse(
        [], usage=usage, model_name=model.model_name, provider_name=model.system, provider_url=model.base_url
    )
    try:
        return float(reply.cost().total_price)
    except (LookupError, ValueError):
        return None


# The report


@dataclass(frozen=True)
class ModelReport:
    """What one model did in the tasks of a report."""

    model: str
    served: int  # the tasks that it finished
    share: float  # of all that were finished
    attempts: int
    failed: int
    skipped: int
    input_tokens: int
    output_tokens: int
    cost: float | None  # in US dollars; None if a price is unknown
    seconds: float
    cached_tokens: int = 0  # of the input, read from the provider's cache


@dataclass(frozen=True)
class RoutingReport:
    """Which model served what, and at what cost."""

    tasks: int
    passed: int
    unverified: int  # finished, with no check
    failed: int
    unfinished: int
    tiers: list[ModelReport]  # the cheapest first
    input_tokens: int
    output_tokens: int
    cost: float | None
    cost_always_largest: float | None  # an estimate, unless the largest model worked on every task
    saving: float | None  # as a fraction of that; below 0 if the cascade cost more
    notes: list[str]  # what is estimated or unknown
    cached_tokens: int = 0


def report(
    workspace: Workspace,
    *,
    kind: str | None = None,
    since: int = 0,
    last: int | None = None,
    prices: Given | None = None,
) -> RoutingReport:
    """Sum up the tasks that began after entry `since`, or the `last` of them. `prices` replace the recorded ones."""
    store = internals(workspace).store
    tasks: Iterable[AgentTask] = transcript.tasks(store, newest_first=True, after=check_count("since", since))
    if kind is not None:
        check_kind(kind)
        tasks = (task for task in tasks if task.kind == kind)
    tally = _Tally(checked_prices(prices))
    for task in islice(tasks, None if last is None else check_count("last", last)):
        tally.add(task)
    return tally.report()


@dataclass
class _ModelTally:
    place: int = 0  # the furthest along that it has been in a list of models
    counts: Counter[str] = field(default_factory=Counter)
    cost: float | None = 0.0
    seconds: float = 0.0


class _Tally:
    """The sums of a report, to which tasks are added one at a time."""

    def __init__(self, prices: Mapping[str, Price]) -> None:
        self._prices = prices
        self._models: dict[str, _ModelTally] = defaultdict(_ModelTally)
        self._fates: Counter[str] = Counter()
        self._on_largest: float | None = 0.0
        self._unpriced: set[str] = set()
        self._guessed_tasks = self._guessed_replies = 0

    def add(self, task: AgentTask) -> None:
        self._fates["unfinished" if task.outcome == "waiting" else task.outcome] += 1
        for place, name in enumerate(task.models):
            model = self._models[name]
            model.place = max(model.place, place)
            model.counts["skipped"] += place in task.skipped
        for attempt in task.attempts:
            model, has_won = self._models[attempt.model], attempt is task.winner
            model.counts.update(attempts=1, served=int(has_won), failed=int(bool(attempt.ending) and not has_won))
            model.seconds += attempt.seconds
        for reply in task.replies:
            model = self._models[reply.model]
            model.counts.update(input_tokens=reply.input_tokens, output_tokens=reply.output_tokens)
            model.counts.update(cached_tokens=reply.cached_tokens)
            model.cost = total_cost([model.cost, self._priced(reply.model, reply, reply.cost)])
            self._guessed_replies += reply.estimated
        self._add_to_baseline(task)

    def _add_to_baseline(self, task: AgentTask) -> None:
        """Add what the largest model would have cost: its own attempt, or else the last one's tokens at its prices."""
        if not task.attempts:
            return
        attempt = task.attempts[-1]
        largest = task.models[-1] if attempt.model in task.models else attempt.model  # it was resumed with another
        self._guessed_tasks += attempt.model != largest
        for reply in attempt.replies:
            recorded = reply.cost if reply.model == largest else reply.cost_on_largest
            self._on_largest = total_cost([self._on_largest, self._priced(largest, reply, recorded)])

    def _priced(self, name: str, reply: Reply, recorded: float | None) -> float | None:
        if price := self._prices.get(name):
            return price.of(reply.input_tokens, reply.output_tokens)
        if recorded is None:
            self._unpriced.add(name)
        return recorded

    def report(self) -> RoutingReport:
        finished = self._fates["passed"] + self._fates["unverified"]
        tiers = [
            ModelReport(
                model=name,
                share=model.counts["served"] / finished if finished else 0.0,
                cost=model.cost,
                seconds=round(model.seconds, 3),
                **{count: model.counts[count] for count in _COUNTS},
            )
            for name, model in sorted(self._models.items(), key=lambda each: (each[1].place, each[0]))
        ]
        cost = total_cost([tier.cost for tier in tiers])
        return RoutingReport(
            tasks=self._fates.total(),
            **{fate: self._fates[fate] for fate in ("passed", "unverified", "failed", "unfinished")},
            tiers=tiers,
            input_tokens=sum(tier.input_tokens for tier in tiers),
            output_tokens=sum(tier.output_tokens for tier in tiers),
            cached_tokens=sum(tier.cached_tokens for tier in tiers),
            cost=cost,
            cost_always_largest=self._on_largest,
            saving=1 - cost / self._on_largest if cost is not None and self._on_largest else None,
            notes=list(self._notes()),
        )

    def _notes(self) -> Iterator[str]:
        if self._guessed_tasks:
            yield (
                f"The cost of always using the largest model is an estimate. It never saw {self._guessed_tasks} of "
                "these tasks, for which a smaller model's tokens are counted at its prices."
            )
        if unverified := self._fates["unverified"]:
            yield f"No check looked at {unverified} of the answers, so a cheap one may be wrong."
        if self._guessed_replies:
            yield f"The server gave no token counts for {self._guessed_replies} of the replies, so those are estimates."
        if self._unpriced:
            yield (
                f"No price is known for {', '.join(sorted(self._unpriced))}. Give one with --price NAME=INPUT,OUTPUT "
                "or prices=, in dollars for a million tokens."
            )
        if unused := self._prices.keys() - self._models.keys():
            yield f"A price was given for {', '.join(sorted(unused))}, which none of these tasks used."
