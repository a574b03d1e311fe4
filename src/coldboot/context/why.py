"""`why`: following a variable, a key or an effect back to the files, cells, models and people behind it."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from difflib import get_close_matches
from typing import Any

from coldboot.base.errors import BadInput, NotFound
from coldboot.base.system import ospath
from coldboot.base.text import counted, inert, one_line, some
from coldboot.effects.model import Effect
from coldboot.effects.register import DECISIONS, EFFECTS, Register
from coldboot.project.turns import TurnFinder
from coldboot.runtime.host.cell_entries import CELL, CellFacts
from coldboot.runtime.host.records import VARIABLES, is_derived, recipe_files_now, written_by
from coldboot.runtime.values.descriptions import preview
from coldboot.store import sources
from coldboot.store.kv import KV
from coldboot.store.model import ROWS, check_key
from coldboot.store.runs import is_conversation
from coldboot.store.session import Session
from coldboot.store.sources import Sources, mark

VARIABLE, KEY, EFFECT = KINDS = "var", "kv", "effect"
_NOUNS = {VARIABLE: "a variable", KEY: "a key", EFFECT: "an effect"}
_MOST_LINES_OF_CODE = 30


@dataclass(frozen=True)
class FileRead:
    path: str
    sha256: str | None  # as it was read. None if it was too large to hash
    state: str  # same, changed, gone or unknown


@dataclass(frozen=True)
class Step:
    """One entry behind a value."""

    seq: int
    kind: str
    at: datetime
    actor: str
    run: str | None
    depth: int  # 0 for the one that wrote the value or called the effect
    gave: list[str]  # what the chain takes from it
    typed: list[str]  # those of them that an agent wrote out, and did not compute
    summary: str
    code: str | None
    files: list[FileRead]
    more_files: int
    inputs: list[int]
    model: str | None
    task: str | None  # of the built-in agent, or the prompt that a coding client's agent was answering
    prompt: int | None  # the entry that holds all that the model was sent


@dataclass(frozen=True)
class Approval:
    by: str
    at: datetime
    seq: int


@dataclass(frozen=True)
class Why:
    name: str
    of: str  # var, kv or effect
    chain: list[Step]  # the nearest first
    approval: Approval | None
    text: str

    @property
    def files(self) -> list[FileRead]:
        return list(dict.fromkeys(file for step in self.chain for file in step.files))


def why(session: Session, name: str, kind: str | None) -> Why:
    """Without a `kind`, a variable comes before a key, and a key before an effect."""
    if kind not in (None, *KINDS):
        raise BadInput(f"There is no kind {kind!r}.", hint=f"Use one of: {', '.join(KINDS)}.")
    session.refresh()
    store, name = session.store, check_key("name", name)
    spaces = {VARIABLE: VARIABLES, KEY: KV, EFFECT: EFFECTS}
    found = {each: record for each in KINDS if (record := store.record(spaces[each], name, on=session.branch))}
    if (kind := kind or next(iter(found), None)) not in found or kind is None:
        close = get_close_matches(name, [*store.versions(VARIABLES, on=session.branch)], n=1)
        hint = "`coldboot vars`, `coldboot kv list` and `coldboot effects list` show what there is."
        hint = f"Did you mean {close[0]!r}?" if close else hint
        raise NotFound(f"There is no variable, key or effect {name!r} on branch {session.branch}.", hint=hint)
    record, approval = found[kind], None
    if effect := Register(session).get(name) if kind == EFFECT else None:
        own = [each.seq for each in store.history(EFFECTS, name)]
        starts, approval = sources.behind_effect(store, name, own), _approval(session, effect, own)
        wanted = {mark(EFFECT, name, each): f"the argument {each}" for each in effect.arguments}
        heading = list(_of_effect(effect, approval, is_traced=bool(starts)))
    else:
        starts, wanted = [written_by(record) if kind == VARIABLE else record.origin], {mark(kind, name): name}
        entry = store.entry(starts[0])
        heading = [
            f"{name} was written in entry {entry.seq} ({entry.kind}) by {_who(entry.actor, entry.run, entry.at)}."
        ]
    chain = list(_Tracer(session, wanted).steps(starts))
    if kind == VARIABLE and is_derived(record):
        with session.view() as transaction:
            watched = recipe_files_now(ospath.slashed(session.project), transaction, record)
        chain[0] = replace(chain[0], files=[_as_built(session, *each) for each in watched.items()])
    others = [f"It is also {_NOUNS[each]}: add --kind {each}." for each in found if each != kind]
    lines = [
        *heading,
        *others,
        *_warnings(chain),
        *(line for step in chain for line in _lines(step, of_an_effect=kind == EFFECT)),
    ]
    return Why(name, kind, chain, approval, inert("\n".join(lines)))


class _Tracer:
    def __init__(self, session: Session, wanted: dict[str, str]) -> None:
        self._session, self._store, self._turns = session, session.store, TurnFinder(session)
        self._wanted = wanted  # by mark, the names of what is asked about
        self._taken: dict[int, dict[str, str]] = {}  # likewise for each earlier entry

    def steps(self, starts: list[int]) -> Iterator[Step]:
        self._taken = {seq: dict(self._wanted) for seq in starts}
        for seq, depth in list(sources.chain(starts, self._inputs_of)):
            yield self._step(seq, depth)

    def _inputs_of(self, seq: int) -> list[int]:
        """Release 0.1.0 kept only the variables that a cell read."""
        named: list[list[Any]] = [
            [each, mark(VARIABLE, name)] for name, each in self._store.facts(seq, CellFacts).inputs.items()
        ]
        inputs = sources.of_entry(self._store, seq).inputs or named
        for source, marked in inputs:
            self._taken.setdefault(source, {})[marked] = self._names_in(source).get(marked, "a value")
        return list(dict.fromkeys(source for source, _ in inputs))

    def _names_in(self, seq: int) -> dict[str, str]:
        names = {mark(VARIABLE, name): name for name in self._store.facts(seq, CellFacts).changed}
        for each in self._store.written_by(seq):
            if each.space == ROWS.name:
                table = each.key.partition("/")[0]
                names[mark(ROWS.name, table)] = f"the table {table}"
            elif each.space in (VARIABLE, KEY):
                names[mark(each.space, each.key)] = each.key if each.space == VARIABLE else f"the key {each.key}"
        return names

    def _step(self, seq: int, depth: int) -> Step:
        store = self._store
        entry, found, taken = store.entry(seq), sources.of_entry(store, seq), self._taken[seq]
        is_given = entry.kind == "kv.put" and entry.run is not None and is_conversation(entry.run)
        return Step(
            seq=seq,
            kind=entry.kind,
            at=entry.at,
            actor=entry.actor,
            run=entry.run,
            depth=depth,
            gave=list(dict.fromkeys(taken.values())),
            typed=[name for marked, name in taken.items() if marked in found.typed or is_given],
            summary=entry.summary,
            code=store.content(seq, "code"),
            files=[_now(self._session, path, digest) for path, digest in found.files.items()],
            more_files=found.more_files,
            inputs=self._inputs_of(seq),
            model=found.model,
            task=self._task(found, entry.run, entry.at),
            prompt=found.reply,
        )

    def _task(self, found: Sources, run: str | None, at: datetime) -> str | None:
        if found.task:
            return str(self._store.content(found.task, "task") or "(erased)")
        return self._turns(run, at)[0] if run and (found.by_agent or is_conversation(run)) else None


def _now(session: Session, path: str, digest: str | None) -> FileRead:
    try:
        now = sources.digest_of(session.project / path) if digest else None
    except FileNotFoundError:
        return FileRead(path, digest, "gone")
    except OSError:
        return FileRead(path, digest, "unknown")
    return FileRead(path, digest, "unknown" if not digest else "same" if now == digest else "changed")


def _as_built(session: Session, path: str, is_same: bool) -> FileRead:
    """A recipe keeps no SHA-256. While its file is as it was, that can be had now."""
    with suppress(OSError):
        if is_same:
            return FileRead(path, sources.digest_of(session.project / path), "same")
    return FileRead(path, None, "same" if is_same else "changed")


def _approval(session: Session, effect: Effect, own: list[int]) -> Approval | None:
    approvals = [seq for seq in own if session.store.row(seq).kind == DECISIONS["approve"]]
    if not (effect.approved_by and approvals):
        return None
    return Approval(effect.approved_by, session.store.entry(approvals[-1]).at, approvals[-1])


# In words


def _who(actor: str, run: str | None, at: datetime) -> str:
    return f"{one_line(actor, 60)}{f' in run {run}' if run else ''} at {at:%Y-%m-%d %H:%M:%S}Z"


def _of_effect(effect: Effect, approval: Approval | None, *, is_traced: bool) -> Iterator[str]:
    arguments = ", ".join(f"{name}={preview(value, name)}" for name, value in effect.arguments.items())
    call = f": {one_line(f'{effect.function}({arguments})', 400)}" if effect.function else ""
    yield f"The effect {effect.key} is {effect.status}, as of entry {effect.seq}{call}"
    if approval:
        yield f"It was approved by {_who(approval.by, None, approval.at)}, in entry {approval.seq}."
    else:
        yield f"It was approved by {one_line(effect.approved_by)}." if effect.approved_by else "Nobody approved it."
    if not is_traced:
        yield "It was not called from a cell here, so nothing shows where its arguments came from."


def _warnings(chain: list[Step]) -> Iterator[str]:
    """What a reader must not miss comes first."""
    for step in chain:
        if step.typed:
            who = step.model or one_line(step.actor, 60)
            yield f"{who} typed {some(step.typed)} in entry {step.seq}, and did not compute that from any input."
    for path, state in dict.fromkeys((file.path, file.state) for step in chain for file in step.files):
        if state in ("changed", "gone"):
            yield f"{one_line(path, 300)} has {state} since it was read."
    if len(chain) == sources.MOST_LINKS:
        yield f"These are only the nearest {sources.MOST_LINKS} entries."


def _lines(step: Step, *, of_an_effect: bool) -> Iterator[str]:
    yield ""
    if step.depth or of_an_effect:
        did = f"gave {some(step.gave)}" if step.depth else "called it"
        yield f"Entry {step.seq} ({step.kind}) {did}, by {_who(step.actor, step.run, step.at)}:"
    if step.model:
        yield f"  Model: {one_line(step.model)}. Its prompt and reply: coldboot show {step.prompt}"
    if step.task:
        yield f"  {'Task' if step.model else 'Prompt'}: {one_line(step.task, 300)}"
    states = {"same": "still the same", "changed": "changed since", "gone": "gone since", "unknown": "not compared"}
    for file in step.files:
        digest = f"sha256 {file.sha256}" if file.sha256 else "no hash"
        yield f"  Read {one_line(file.path, 300)} ({digest}): {states[file.state]}"
    if step.more_files:
        yield f"  It read {counted(step.more_files, 'more file')}."
    if step.inputs:
        yield f"  From {'entry' if len(step.inputs) == 1 else 'entries'} {', '.join(map(str, step.inputs))}"
    elif step.kind == CELL and not step.files:
        yield "  It read no variable and no file."
    code = (step.code or "").strip().splitlines()
    yield from (f"    {line[:200]}" for line in code[:_MOST_LINES_OF_CODE])
    if len(code) > _MOST_LINES_OF_CODE:
        yield f"    ... `coldboot show {step.seq}` has the rest"
    elif not code:
        yield f"    {one_line(step.summary, 200)}"
