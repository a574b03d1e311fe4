"""Running a run's cells again on a scratch branch, and reporting where the outcome differs."""

import base64
import io
import os
import pickle
import re
import types
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache
from itertools import count
from typing import Any, NoReturn

from xxhash import xxh3_128

from coldboot.base.errors import Error, NotFound, Refused, Untrusted
from coldboot.base.text import one_line
from coldboot.runtime import stopping
from coldboot.runtime.engines.channel import ready
from coldboot.runtime.host.cell_entries import CELL, DIED, CellFacts, CellOrigin, RecordedCall, arguments_digest
from coldboot.runtime.host.records import VARIABLES
from coldboot.runtime.host.runtime import Runtime
from coldboot.runtime.host.variables import Variables
from coldboot.runtime.inspection.diff import compare
from coldboot.runtime.output import type_name
from coldboot.runtime.values import former_names, traits
from coldboot.runtime.values.placeholder import Placeholder
from coldboot.store import branches
from coldboot.store.kinds import Facts, Kind
from coldboot.store.kv import KV
from coldboot.store.model import EVERY_BRANCH, Author, Entry, Record, Space
from coldboot.store.queries import Queries
from coldboot.store.runs import Run, Runs
from coldboot.store.session import Session
from coldboot.store.store import Store
from coldboot.store.verify import Progress

REPLAY = Kind("replay", Facts, "A replay repeated the writes of an entry without running its code.")
_ADDRESS = re.compile(r" at 0x[0-9a-f]+")  # in a repr
_STOPPED_FROM_OUTSIDE = (stopping.INTERRUPT, stopping.CANCELLED, stopping.TIMEOUT)


@dataclass(frozen=True)
class Divergence:
    """A cell that came out differently, or could not be run again."""

    seq: int  # the original entry
    replayed_as: int | None
    differences: list[str]


@dataclass(frozen=True)
class Replay:
    """The result of replaying a run."""

    run: str
    ok: bool  # every cell came out the same
    cells: int
    divergences: list[Divergence]


def require_consent(confirm: bool) -> None:
    if not confirm:
        raise Refused(
            "A replay repeats whatever the cells did to files and the network outside effects.",
            hint="If that is safe, pass confirm=True.",
        )


def replay(
    session: Session,
    run_id: str,
    make_runtime: Callable[[Session, bool], Runtime],
    provided: list[str],
    timeout: float | None,
    progress: Progress | None,
) -> Replay:
    """Run a run's cells again, and compare each with its original.

    Args:
        make_runtime: gives a runtime whose ledger only replays, in a sandbox if it is asked for one.
        provided: the names of the host's objects, which are replaced by their recorded calls.
    """
    store, run = session.store, session.runs.get(run_id)
    if run is None:
        raise NotFound(f"There is no run {run_id}.", hint="`coldboot log` shows each entry's run.")
    stretches = list(_stretches(store, run))
    entries = [entry for _, stretch in stretches for entry in stretch]
    divergences, counter = list[Divergence](), count(1)
    for start, stretch in stretches:
        with _scratch(session, start, make_runtime) as (scratch, runtimes):
            player = _Player(scratch, runtimes, provided, timeout)
            for entry in stretch:
                divergences += player.play(entry)
                if progress:
                    progress(next(counter), len(entries))
    divergences.sort(key=lambda each: each.seq)
    return Replay(run_id, not divergences, sum(entry.kind == CELL for entry in entries), divergences)


def _stretches(store: Store, run: Run) -> Iterator[tuple[int, list[Entry]]]:
    """The run's entries on its own branch, and on that of each attempt of an agent's, with the entry to start after."""
    by_branch: dict[str, list[Entry]] = {}
    for entry in store.entries(run=run.id):
        by_branch.setdefault(entry.branch, []).append(entry)
    own = by_branch.pop(run.branch)
    yield own[0].seq, own
    for branch, entries in by_branch.items():
        first = next((each for each in entries if each.kind == CELL and store.facts(each.seq, CellFacts).job), None)
        if first and (start := store.last(branch=branch, before=first.seq)):
            yield start.seq, [each for each in entries if each.seq >= first.seq]


@contextmanager
def _scratch(
    session: Session, at: int, make_runtime: Callable[[Session, bool], Runtime]
) -> Iterator[tuple[Session, Callable[[bool], Runtime]]]:
    """A fork that is dropped after the block, and a function that gives its runtime or its sandbox."""
    store, author, branch = session.store, Author(session.runs.actor), f"replay-{os.urandom(4).hex()}"
    scratch = replace(session, runs=Runs(store, session.runs.actor, None), branch=branch)
    branches.fork(store, author, branch, at)
    try:
        with ExitStack() as stack:
            yield scratch, cache(lambda sandboxed: stack.enter_context(closing(make_runtime(scratch, sandboxed))))
    finally:
        branches.drop(store, author, branch)


class _Player:
    """Repeats entries on one scratch branch."""

    def __init__(
        self, scratch: Session, runtimes: Callable[[bool], Runtime], provided: list[str], timeout: float | None
    ) -> None:
        self._scratch = scratch
        self._store = scratch.store
        self._runtimes = runtimes
        self._timeout = timeout
        self._calls: list[RecordedCall] = []
        self._values = Variables(scratch, dict)
        self._provided = set(provided)

    def _runtime_for(self, facts: CellFacts) -> Runtime:
        """The runtime for a cell. What ran in a sandbox runs in one again."""
        runtime = self._runtimes(facts.sandboxed)
        self._provided.update(call["name"] for call in self._calls)
        for name in self._provided - runtime.provided.keys():
            runtime.share(name, ReplayedObject(name, self._calls))
        return runtime

    def play(self, entry: Entry) -> Iterator[Divergence]:
        if entry.kind != CELL:
            self._copy_writes(entry)
            return
        parts = self._store.contents(entry.seq)
        if "code" not in parts:
            yield Divergence(entry.seq, None, ["its code was erased, so it was skipped"])
            return
        facts = self._store.facts(entry.seq, CellFacts)
        if "code" in facts.redacted:
            self._copy_writes(entry)
            yield Divergence(entry.seq, None, ["a secret was redacted from its code, so its writes were copied"])
            return
        if facts.error == DIED:
            return  # it left nothing, and only the start of a long cell's code was noted
        if facts.error in _STOPPED_FROM_OUTSIDE and self._timeout is None:
            return  # it left nothing, and might never end
        self._calls[:] = parts.get("calls", [])
        cell = self._runtime_for(facts).exec(parts["code"], self._timeout, CellOrigin(replays=entry.seq))
        if differences := list(self._differences(entry, cell.seq, cell.error.message if cell.error else None)):
            yield Divergence(entry.seq, cell.seq, differences)

    def _copy_writes(self, entry: Entry) -> None:
        """Apply an entry's writes as they were, as for an assignment or an undo between cells."""
        with self._store.snapshot() as snapshot:
            point = snapshot.point_after(entry.seq)
            writes = {key: snapshot.version(*key, on=point) for key in _state_written_by(snapshot, entry.seq)}
        if writes:
            with self._scratch.begin() as transaction:
                for (space, key), version in writes.items():
                    transaction.put_back(space, key, version)
                transaction.commit(REPLAY, f"applied entry {entry.seq}")

    def _differences(self, entry: Entry, again: int, message: str | None) -> Iterator[str]:
        seqs = entry.seq, again
        was, now = (self._store.facts(seq, CellFacts).error for seq in seqs)
        if was != now:
            fate = f"fails with {now}: {one_line(message or '', 200)}" if now else "succeeds"
            yield f"it {f'failed with {was}' if was else 'succeeded'}, and now {fate}"
            return
        for part in ("stdout", "result"):
            was, now = (_ADDRESS.sub("", self._store.content(seq, part) or "") for seq in seqs)
            if was != now:
                start = max(0, len(os.path.commonprefix([was, now])) - 20)  # noqa: RUF071
                yield f"its {part} was {one_line(was[start:], 60)!r}, and is now {one_line(now[start:], 60)!r}"
        points = [self._store.point_after(seq) for seq in seqs]
        written = {key for seq in seqs for key in _state_written_by(self._store, seq) if key[0] in (VARIABLES, KV)}
        for space, key in sorted(written, key=lambda each: (each[0].name, each[1])):
            before, after = (self._store.record(space, key, on=point) for point in points)
            change = compare(self._store, space, key, before, after) if before or after else None
            if change and not (space == VARIABLES and before and after and self._loads_alike(before, after, seqs)):
                yield f"{change.kind} {key}: " + "; ".join(change.details or [f"{change.before} -> {change.after}"])

    def _loads_alike(self, before: Record, after: Record, seqs: tuple[int, int]) -> bool:
        """Whether two records hold equal values. Those need not be stored as equal bytes, so they are loaded."""
        try:
            first, second = (_content_hash(self._values.as_of(seq, before.key)) for seq in seqs)
        except Untrusted:  # only the descriptions can be compared out here
            first, second = (_ADDRESS.sub("", str(each.value["about"])).encode() for each in (before, after))
        except Error:
            return True  # it was not stored, so there is nothing to compare
        return first == second


def _state_written_by(store: Queries, seq: int) -> list[tuple[Space, str]]:
    return [(Space(each.space), each.key) for each in store.written_by(seq) if each.branch != EVERY_BRANCH]


class ReplayedObject:
    """Stands in for a provided object in a replay. `calls` holds those of the present cell that are still unused."""

    def __init__(self, name: str, calls: list[RecordedCall]) -> None:
        self._name = name
        self._calls = calls

    def __call__(self, /, *args: object, **kwargs: object) -> Any:
        wanted = self._name, arguments_digest(args, kwargs)
        call = next((each for each in self._calls if (each["name"], each["arguments"]) == wanted), None)
        if call is None or call["ending"] is None:
            self._refuse("this call")
        self._calls.remove(call)
        raised, result = former_names.loads(base64.b64decode(call["ending"]))
        if raised:
            raise result
        return ready(result) if call["is_async"] else result

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        self._refuse(f"its attribute {name!r}")

    def _refuse(self, what: str) -> NoReturn:
        raise Refused(
            f"A replay does not reach the provided {self._name!r}, and has no record of {what}.",
            hint="Only the results of provided functions are recorded, up to 1 MiB each.",
        )


def _content_hash(value: object) -> bytes:
    for fast in (True, False):  # without the memo, unless the value has a cycle
        file = io.BytesIO()
        pickler = _ContentPickler(file, pickle.HIGHEST_PROTOCOL)
        pickler.fast = fast
        with suppress(Exception):
            pickler.dump(value)
            return xxh3_128(file.getbuffer()).digest()
    return b""


class _ContentPickler(pickle.Pickler):
    """Leaves out what differs between equal values: the order of sets, and the identity of strings and classes."""

    def persistent_id(self, thing: Any) -> object:
        if isinstance(thing, type | types.FunctionType | types.ModuleType) and not traits.is_importable(thing):
            return getattr(thing, "__qualname__", thing.__name__)
        if type(thing) is str:  # whether two equal strings are one object is an accident
            return thing.encode(errors="surrogatepass")
        if type(thing) in (set, frozenset):
            return sorted(map(_content_hash, thing))
        return type_name(type(thing)) if type(thing) is Placeholder else None
