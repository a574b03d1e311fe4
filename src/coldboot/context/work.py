"""What the journal and git witnessed of a stretch of work, for handoffs and boot pages.

It is told in names, keys and numbers, never in content. So it can go into the mirror, and nothing that is erased or
forgotten lives on in it. How an entry counts, and what it is called, follows from the declaration of its kind.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Unpack

from coldboot.base import config, git, secrets
from coldboot.base.text import counted, one_line, storable
from coldboot.effects.keys import alias_of
from coldboot.effects.register import EFFECTS, Register
from coldboot.files import kinds as file_kinds
from coldboot.project import turns
from coldboot.runtime.host import cell_entries
from coldboot.runtime.host.cell_entries import CELL
from coldboot.runtime.host.records import VARIABLES
from coldboot.store.branches import DROP, MERGE, MergeFacts
from coldboot.store.kinds import EMPTY, Facts, Kind, Quoting
from coldboot.store.kv import KV
from coldboot.store.model import BRANCHES, EVERY_BRANCH, NOTES, EntryRow
from coldboot.store.queries import Filter
from coldboot.store.runs import RUN_START, Run
from coldboot.store.session import Session
from coldboot.store.store import Store

LOOK_BACK = 2000  # entries
NOTHING = "Nothing was changed."
_MOST_NAMES = 10
_MOST_KEYS = 5000
_STATE = (VARIABLES.name, KV.name)
# For the kinds that declare no noun, by the first word of their names
_NOUNS = {
    **dict.fromkeys(("graph", "plugin"), "step of a framework"),
    **dict.fromkeys(("evidence", "settings", "soul"), "decision on a proposal"),
    **dict.fromkeys(("erase", "forget"), "erasure"),
    **{each: f"change to a {each}" for each in ("job", "routine", "skill", "task", "tenant", "worker")},
    **{each: each for each in ("import", "ingest", "replay", "restore", "transaction", "undo")},
    "context": "change to a context window",
    "conversation": "change to the conversations",
    "gc": "clean-up of old values",
    "guard": "decision of a guard",
    "mirror": "update from the mirror",
    "rebuild": "rebuild of a derived variable",
    "records": "change to a table",
    "rollout": "step of a rollout",
}
_SPACES = (*_STATE, NOTES.name, EFFECTS.name)


class BootFacts(Quoting):
    files: Mapping[str, str] = EMPTY  # the identity and constraints files, each with its SHA-256
    soul_words: int | None = None
    commit: str | None = None
    budget: int
    tokens: int
    job_in: int | None = None  # the earlier boot that gave the run its job, if this one gave none
    watched: Sequence[str] = ()  # with the next: the work tree, as the run's first boot found it
    uncommitted: int | None = None


BOOT = Kind("boot", BootFacts, "A run was given its boot page.", work="bookkeeping", common=True)


def job_entry(store: Store, run: str) -> int | None:
    """The boot that last gave a run its job."""
    boot = store.last(BOOT, run=run)
    return (boot.facts.job_in or boot.seq) if boot else None


def job_at(store: Store, seq: int | None) -> str:
    return str(store.content(seq, "job") or "") if seq else ""


def job_of(session: Session, run: str) -> str:
    """The job that a run was given, or else the first prompt of its conversation."""
    if job := job_at(session.store, job_entry(session.store, run)):
        return job
    prompt = turns.first_prompt(session, run)
    return prompt.text if prompt else ""


def commit_at_start(store: Store, run: str) -> str | None:
    """The commit on which a run began in this worktree."""
    return next((boot.facts.commit for boot in store.entries(BOOT, run=run) if store.is_from_here(boot.seq)), None)


class Work(NamedTuple):
    """Entries other than bookkeeping, oldest first."""

    rows: list[EntryRow]
    is_cut: bool = False  # a limit may have hidden earlier ones


def latest(store: Store, **where: Unpack[Filter]) -> Work:
    """The work among the last `limit` entries that match."""
    where["newest_first"] = True
    rows = list(store.rows(**where))
    done = [row for row in reversed(rows) if Kind.named(row.kind).work != "bookkeeping"]
    return Work(done, len(rows) == where.get("limit"))


def of_run(store: Store, run: str, limit: int = LOOK_BACK) -> Work:
    return latest(store, run=run, limit=limit)


def of_run_and_actor(
    store: Store, run: str | None, actor: str, after: int, before: int | None = None, limit: int = LOOK_BACK
) -> Work:
    """A run's work, and what its actor did in no run meanwhile, as a shell without COLDBOOT_RUN does."""
    in_run = of_run(store, run, limit) if run else Work([])
    since = max(after, (before or store.head()) - 10 * limit)  # nothing indexes an actor's entries
    by_actor = latest(store, after=since, before=before, actor=actor, limit=limit)
    outside = [
        row
        for row in by_actor.rows
        if row.run is None and not is_from_mirror(row) and store.is_from_this_folder(row.seq)
    ]
    return Work(sorted(in_run.rows + outside), in_run.is_cut or by_actor.is_cut or since > after)


def of_unclosed_run(store: Store, run: Run, limit: int) -> Work:
    """The work of a run that never handed off. What its actor did in no run counts too, until it began another."""
    later = store.first(RUN_START, after=run.seq, actor=run.actor)
    return of_run_and_actor(store, run.id, run.actor, run.began_after, later.seq if later else None, limit)


def has_changed(store: Store, run: str, after: int) -> bool:
    """Whether a run has done more than look since an entry."""
    rows = latest(store, after=after, run=run, limit=LOOK_BACK).rows
    return any(row.changes_state if row.kind == CELL else Kind.named(row.kind).work == "change" for row in rows)


def is_from_mirror(row: EntryRow) -> bool:
    return Kind.named(row.kind).is_from_mirror


class _CommonFacts(Facts):
    """Facts that mean the same in every kind that has them."""

    ok: bool = True
    error: str | None = None
    changed: Sequence[str] = ()  # variables
    key: object = None
    files: Any = 0  # in a cell or a change of files, how many


class _Step(NamedTuple):
    row: EntryRow
    is_ok: bool
    keys: list[tuple[str, str]]  # those that it wrote, each with its space
    is_lost: bool  # its state went with a branch that was dropped

    @property
    def kept(self) -> list[tuple[str, str]]:
        return [(space, key) for space, key in self.keys if not (self.is_lost and space in _STATE)]

    @property
    def needs_naming(self) -> bool:
        """Whether no other sentence of the account covers it."""
        if self.row.kind in (CELL, file_kinds.CHANGE) or self.row.kind in turns.KINDS:
            return False
        return not self.keys or Kind.named(self.row.kind).always_named


def _latest_steps(store: Store, rows: list[EntryRow]) -> list[_Step]:
    """Oldest first. It stops going back once it has read many keys, as after an ingest."""
    steps, room = [], _MOST_KEYS
    lost: set[str] = set()  # branches that were dropped later on, and not merged into one that was kept
    with store.snapshot() as snapshot:
        for row in reversed(rows):
            facts = snapshot.facts(row.seq, _CommonFacts)
            touched = snapshot.touched(row.seq - 1, row.seq, row.branch if row.changes_state else EVERY_BRANCH)
            # A cell also rewrites variables that only share objects with those that it changed.
            keys = [(VARIABLES.name, name) for name in facts.changed]
            keys += [(space, key) for space, key in touched if space in _SPACES and space != VARIABLES.name]
            branches = {key for space, key in touched if space == BRANCHES.name}
            lost = lost | branches if row.kind == DROP else lost - branches
            if row.kind == MERGE and row.branch not in lost:
                lost.discard(snapshot.facts(row.seq, MergeFacts).source[0])
            steps.append(_Step(row, facts.ok, keys, row.changes_state and row.branch in lost))
            room -= len(touched)
            if room < 0:
                break
    return steps[::-1]


def keys_written(store: Store, work: Work) -> set[tuple[str, str]]:
    """The variables, keys, notes and effects, each with its space."""
    return {key for step in _latest_steps(store, work.rows) for key in step.kept}


def died_in(store: Store, seq: int) -> bool:
    """Whether an entry is a cell whose process died while it ran."""
    return store.facts(seq, _CommonFacts).error == cell_entries.DIED


def witness(store: Store, register: Register, work: Work, *, files: list[str] | None = None) -> str:
    """What the work amounts to. `files` are those that a conversation has changed until now, if that is known."""
    if not work.rows:
        return "Nothing was changed in the latest entries." if work.is_cut else NOTHING
    steps = _latest_steps(store, work.rows)
    variables, keys, notes, effects = (
        list(dict.fromkeys(key for step in steps for space, key in step.kept if space == wanted)) for wanted in _SPACES
    )
    sentences = []
    if work.is_cut or len(steps) < len(work.rows):
        sentences.append(f"From entry {steps[0].row.seq} on:")
    sentences += _conversation(store, work.rows, files)
    if cells := [step for step in steps if step.row.kind == CELL]:
        failed = sum(not cell.is_ok for cell in cells)
        sentences.append(f"Ran {counted(len(cells), 'cell')}" + (f", of which {failed} failed." if failed else "."))
    if variables:
        sentences.append(f"Wrote {_listed(variables)}.")
    if keys:
        sentences.append(f"Changed {counted(len(keys), 'key')}: {_listed(keys)}.")
    if notes:
        sentences.append(f"Changed {counted(len(notes), 'note')}: {_listed(notes, 3)}.")
    if effects:
        shown = filter(None, map(register.get, effects[-_MOST_NAMES:]))
        outcomes = [f"{_key_to_show(store, effect.key)} ({effect.status})" for effect in shown]
        sentences.append(f"{counted(len(effects), 'effect')}: {_listed(outcomes, total=len(effects))}.")
    if others := Counter(_noun(step.row.kind) for step in steps if step.needs_naming):
        sentences.append(f"Also {', '.join(_counted(noun, count) for noun, count in others.items())}.")
    return " ".join(sentences)


def last_step(store: Store, work: Work) -> str:
    """Where work that was cut short had got to."""
    if not work.rows:
        return "It died before it had changed anything."
    last = work.rows[-1]
    if died_in(store, last.seq):
        return f"It died in the cell of entry {last.seq}."
    key = store.facts(last.seq, _CommonFacts).key
    what = f"{last.kind} {_name(key)}" if isinstance(key, str) else last.kind
    return f"It died after entry {last.seq} ({what})."


def _conversation(store: Store, rows: list[EntryRow], files: list[str] | None) -> list[str]:
    """What a coding client's hooks saw, and the files that are on record as changed."""
    kinds = [row.kind for row in rows if row.kind in turns.KINDS]
    sentences = [f"Had {counted(kinds.count(turns.PROMPT), 'prompt')}."] if turns.PROMPT in kinds else []
    is_known = bool(kinds) if files is not None else kinds[-1:] == [turns.STOP]  # or a turn was still in progress
    files, total = _recorded_files(store, rows) if files is None else (files, len(files))
    if total:
        sentences.append(f"Changed {counted(total, 'file')}: {_listed(files, total=total)}.")
    elif is_known:
        sentences.append("Changed no file.")
    elif turns.FIRST_CHANGE in kinds:
        sentences.append("Began to make changes.")
    return sentences


def _recorded_files(store: Store, rows: list[EntryRow]) -> tuple[list[str], int]:
    """Some of their names, and at least how many there are. A stop sums up its run until then."""
    last_stops = {row.run: row.seq for row in rows if row.kind == turns.STOP}
    stops = [store.facts(seq, turns.StopFacts) for seq in last_stops.values()]
    names, least = {name: None for stop in stops for name in stop.files}, sum(stop.file_count for stop in stops)
    for row in (
        each for each in rows if each.kind in (CELL, file_kinds.CHANGE) and each.seq > last_stops.get(each.run, 0)
    ):
        facts = store.facts(row.seq, _CommonFacts)
        if facts.files and facts.ok and (part := store.content(row.seq, file_kinds.PART)):
            # A sandbox's own folder may be one user's of a plug-in, and a handoff goes into git.
            own = [path for path in part["paths"] if not path.startswith(f"{config.FOLDER}/state/")]
            names |= dict.fromkeys(own)
            least = max(least, facts.files - len(part["paths"]) + len(own))
    return list(names), max(least, len(names))


def _key_to_show(store: Store, key: str) -> str:
    """An erased effect's key must not go into git."""
    record = store.record(EFFECTS, key)
    return alias_of(key) if record and record.erased else key


def _noun(kind: str) -> str:
    return Kind.named(kind).noun or _NOUNS.get(kind.partition(".")[0]) or f"step of the kind {kind}"


def _counted(noun: str, count: int) -> str:
    """Such as "2 tasks added"."""
    first, _, rest = noun.partition(" ")
    return f"{counted(count, first)} {rest}".strip()


def _name(name: str) -> str:
    """Redacted before it is cut, since half of a secret is no longer recognised."""
    return one_line(secrets.redact(name).text, 120)


def _listed(names: list[str], most: int = _MOST_NAMES, total: int = 0) -> str:
    shown = ", ".join(map(_name, names[-most:]))
    unnamed = max(total, len(names)) - min(most, len(names))
    return f"{shown} and {unnamed:,} more" if unnamed else shown


def head_commit(project: Path) -> str | None:
    return git.run(project, "rev-parse", "--verify", "--quiet", "HEAD").out.strip() or None


def git_branch(project: Path) -> str | None:
    name = git.run(project, "symbolic-ref", "--quiet", "HEAD").out.rstrip("\n").removeprefix("refs/heads/")
    return secrets.redact(storable(name)).text or None


def commits(project: Path, selection: str, most: int) -> list[str] | None:
    """One line for each, newest first, without those that only the mirror made. None if git cannot tell."""
    options = ["--no-show-signature", "--no-merges", "--format=%h %an: %s", f"--max-count={most}", "-z"]
    answer = git.run(project, "log", *options, selection, "--", ".", ":(exclude).coldboot/history")
    return list(filter(None, answer.out.split("\0"))) if answer.ok else None
