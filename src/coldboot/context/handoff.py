"""Handoffs: closing a run, and finding what earlier runs left.

A handoff keeps what the agent says apart from what the journal witnessed. For a run that was killed, the next boot
reconstructs one from the journal alone.
"""

import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cached_property
from hashlib import sha256
from typing import Any

from coldboot.base import data, secrets
from coldboot.base.errors import BadInput, Error, MirrorWarning, SecretWarning
from coldboot.base.text import counted, one_line
from coldboot.context import work
from coldboot.effects.ledger import StoreLedger
from coldboot.project import changes, turns
from coldboot.project.changes import Inspection
from coldboot.project.unfinished import FINISHED, PASSED_BY, Leftover, UnfinishedRuns
from coldboot.runtime.host import cell_entries
from coldboot.seals.handoffs import seal_handoff
from coldboot.store.kinds import EMPTY, Kind, Quoting
from coldboot.store.model import HANDOFFS, Record, Space
from coldboot.store.runs import OPEN, Run, is_conversation, new_id
from coldboot.store.session import Session
from coldboot.store.store import Store
from coldboot.store.transaction import Mode, Transaction, retried

MAX_CHARACTERS = 1 << 20
OWN_PARTS = ("text", "witnessed")  # these outlive the record, which goes when its job is erased
MOST_SEARCHED = 50  # the latest handoffs, among which that of a git branch is sought
MOST_TOLD = 10  # unfinished runs on one boot page
_LAST_ON = Space("handoff.last", history=True, kept=True)  # by git branch, however many handoffs have come since
_STAMP = "%Y%m%dT%H%M%S%fZ"
_MOST_COMMITS = 100
_ENTRIES_COMPARED = 200


class HandoffFacts(Quoting):
    job_in: int | None = None  # the boot whose job it repeats
    of: str | None = None  # the run
    reconstructed: bool = False
    watched: Sequence[str] = ()  # with the next: the work tree, for a conversation that may go on
    uncommitted: int | None = None
    left: Mapping[str, Any] = EMPTY  # how many files the run changed, and whether the checks vouch for them


HANDOFF = Kind(
    "handoff",
    HandoffFacts,
    "A run handed off, or the handoff of one that had died was reconstructed.",
    work="bookkeeping",
    common=True,
    titles={"text": "In its own words", "witnessed": "What the journal witnessed"},
)


@dataclass(frozen=True)
class Handoff:
    seq: int
    run: str | None
    text: str  # the agent's own words if it gave any, else the same as `witnessed`
    witnessed: str


@dataclass(frozen=True)
class StoredHandoff:
    """A handoff as history has it, whether it was written here or came from another clone."""

    key: str
    name: str  # what `coldboot runs show` takes: its run's id, or for work in no run, an id of its own
    seq: int
    actor: str
    at: datetime
    text: str
    witnessed: str
    job: str
    commit: str | None
    git_branch: str | None
    reconstructed: bool
    source: str | None  # the mirror file that it came from


def checked_words(what: str, text: object, hint: str) -> str:
    """A job or a claim, as it may be stored and mirrored."""
    if text is not None and (not isinstance(text, str) or data.is_over(text, MAX_CHARACTERS)):
        raise BadInput(f"A {what} is text of at most 1 MiB.", hint=hint)
    cleaned, kinds = secrets.redact((text or "").strip().encode(errors="backslashreplace").decode())
    if kinds:
        warnings.warn(f"The {what} was redacted, since it held: {', '.join(kinds)}.", SecretWarning, stacklevel=4)
    return cleaned


def hand_off(
    session: Session,
    ledger: StoreLedger,
    text: str | None,
    also: Callable[[Transaction], object] | None = None,
    *,
    summary: str | None = None,
    writes_back: bool = True,
) -> Handoff:
    """Write a handoff, and close the run if there is one.

    `also` adds to the same entry, as a job's outcome does. `summary` is for the log alone, and is not mirrored.
    Unless it `writes_back`, the caller has to call `Session.write_back`.
    """
    claim = checked_words("handoff", text, "Say what was done and what comes next.")
    store, actor = session.store, session.runs.actor
    session.refresh()
    run = _run_to_close(session)
    inspection, commit, git_branch = (
        Inspection(session),
        work.head_commit(session.project),
        work.git_branch(session.project),
    )
    files = inspection.files_of(run.id) if run else None
    witnessed = _witnessed(session, ledger, run, files, commit)
    in_short = one_line(secrets.redact(summary).text if summary else claim, 80) or "handed off"
    left = changes.at_handoff(inspection, run.id) if run else {}

    def attempt() -> int:
        with session.begin() as transaction:
            facts = _put(transaction, run, actor, witnessed, commit, text=claim or None, git_branch=git_branch)
            if also:
                also(transaction)
            if run is None:
                return transaction.commit(HANDOFF, in_short, HandoffFacts(**facts))
            settle_finished_runs(inspection, transaction, run, files or [], has_words=bool(claim))
            if is_conversation(run.id):
                facts |= inspection.keep(transaction)  # it may go on, and then only what it changes next is news
                if not claim and store.last(turns.PROMPT, run=run.id) and not turns.has_answered(store, run.id):
                    UnfinishedRuns(inspection).note_interrupted(transaction, run.id)
            return session.runs.close(transaction, run, HANDOFF, in_short, HandoffFacts(**facts, **left))

    seq = retried(attempt)
    seal_handoff(session)
    try:
        if writes_back:
            session.write_back(run.id if run else None)
    except Error as error:
        warnings.warn(f"The handoff is stored, but git may not have it. {error} {error.hint}", MirrorWarning, 3)
    return Handoff(seq, run.id if run else None, claim or witnessed, witnessed)


def reconstruct(session: Session, ledger: StoreLedger) -> None:
    """Write the handoff of each run that has been killed since the last look."""
    store = session.store

    def write(transaction: Transaction, run: Run) -> None:
        done = work.of_run(store, run.id)
        account = work.witness(store, ledger.register, done) if done.rows else ""
        witnessed = f"{account} {work.last_step(store, done)}".strip()
        facts = _put(transaction, run, run.actor, witnessed, work.commit_at_start(store, run.id), reconstructed=True)
        summary = f"found that run {run.id} had died, and reconstructed its handoff"
        transaction.commit(HANDOFF, summary, HandoffFacts(**facts))

    cell_entries.record_dead_cells(session)
    session.runs.record_deaths(session.branch, write)


def _run_to_close(session: Session) -> Run | None:
    """This process's run. Failing that, the last that this actor left idle in this folder, as `coldboot boot` does."""
    runs = session.runs
    if runs.current is None:
        own = (run for run in runs.with_status(OPEN, 100) if run.actor == runs.actor)
        idle = (run for run in own if session.store.is_from_this_folder(run.seq) and runs.liveness(run) is None)
        run = next(idle, None)
        if run is None or _last_entry_by(session.store, runs.actor) > run.seq:
            return None
        runs.join(run.id, session.branch)
    return runs.get(session.author().run or "")


def _last_entry_by(store: Store, actor: str) -> int:
    """The entry in which this actor last handed off here, or 0."""
    entries = store.entries(HANDOFF, actor=actor, newest_first=True, limit=20)
    return next(
        (each.seq for each in entries if store.is_from_this_folder(each.seq) and not each.facts.reconstructed), 0
    )


def _witnessed(session: Session, ledger: StoreLedger, run: Run | None, files: list[str] | None, end: str | None) -> str:
    """What the journal and git show of a run, or with none, of the actor's work since its last handoff."""
    store, actor = session.store, session.runs.actor
    if run is None:
        done = work.of_run_and_actor(store, None, actor, _last_entry_by(store, actor))
        return work.witness(store, ledger.register, done)
    done = work.of_run_and_actor(store, run.id, actor, run.began_after)
    account = work.witness(store, ledger.register, done, files=files if is_conversation(run.id) else None)
    start = work.commit_at_start(store, run.id)
    if start and end and start != end and (made := work.commits(session.project, f"{start}..{end}", _MOST_COMMITS)):
        amount = f"at least {_MOST_COMMITS} commits" if len(made) == _MOST_COMMITS else counted(len(made), "commit")
        return f"{account.removesuffix(work.NOTHING)} Git gained {amount}: {start[:10]}..{end[:10]}.".strip()
    return account


def _put(
    transaction: Transaction, run: Run | None, actor: str, witnessed: str, commit: str | None, **fields: Any
) -> dict[str, Any]:
    """Put a handoff in the transaction, and return the facts of its entry."""
    store, now = transaction.store, datetime.now(UTC)
    transaction.conflict_if_erased()
    job_in = work.job_entry(store, run.id) if run else None
    value: dict[str, Any] = {
        "text": None,
        "job": work.job_at(store, job_in) or None,
        "run": run.id if run else None,
        "at": now.isoformat(),
        "reconstructed": False,
        "source": None,
        "actor": actor,
        "witnessed": witnessed,
        "commit": commit,
        **fields,
    }
    key = f"{_after_the_last(store, now):{_STAMP}}-{run.id if run else new_id()}"
    transaction.put(HANDOFFS, key, value, tag="" if value["reconstructed"] else actor)
    if not value["reconstructed"]:
        transaction.put(_LAST_ON, _place(store, value["git_branch"]), key, mode=Mode.BLIND)
    attach_words(transaction, value)
    return {"quotes": [], "job_in": job_in, "of": value["run"], "reconstructed": value["reconstructed"]}


def attach_words(transaction: Transaction, value: dict[str, Any]) -> None:
    for part in OWN_PARTS:
        if value[part]:
            transaction.attach(part, value[part])


def _place(store: Store, git_branch: str | None) -> str:
    """The key in `_LAST_ON`. It is a hash, since a branch's name can be longer than a key."""
    return sha256((f"branch {git_branch}" if git_branch else f"worktree {store.worktree}").encode()).hexdigest()[:16]


def _after_the_last(store: Store, now: datetime) -> datetime:
    """The time for a new key. A clock that is behind another clone's must not make a new handoff look old."""
    last = [_time_of(each.key) for each in store.last_versions(HANDOFFS, 1)]
    return max([now, *(each + timedelta(microseconds=1) for each in last if each.year < datetime.max.year)])


# Earlier runs that this one has finished


@dataclass
class _Effort:
    """What one run was asked, and what it changed."""

    session: Session
    run: Run
    files: list[str]

    @cached_property
    def job(self) -> str:
        return work.job_of(self.session, self.run.id)

    @cached_property
    def changed(self) -> set[tuple[str, str]]:
        done = work.of_unclosed_run(self.session.store, self.run, _ENTRIES_COMPARED)
        return work.keys_written(self.session.store, done) | {("file", name) for name in self.files}

    def has_job_of(self, other: "_Effort") -> bool:
        return bool(self.job) and self.job == other.job


def settle_finished_runs(
    inspection: Inspection, transaction: Transaction, run: Run, files: list[str], *, has_words: bool
) -> None:
    """In a run's last entry, mark the unfinished runs that its boot page told it of and whose work it has done."""
    store, unfinished = inspection.session.store, UnfinishedRuns(inspection)
    boot = store.last(work.BOOT, run=run.id)
    if boot is None:
        return
    own = _Effort(inspection.session, run, files)
    for left in unfinished.runs[:MOST_TOLD]:
        was_told = left.noted_in and left.noted_in <= boot.seq
        if was_told and _finishes(own, left, has_words=has_words):
            earlier = _Effort(inspection.session, left.run, left.files)
            is_its_work = left.uncommitted or own.has_job_of(earlier) or own.changed & earlier.changed
            unfinished.settle(transaction, left.run.id, FINISHED if is_its_work else PASSED_BY)


def _finishes(own: _Effort, left: Leftover, *, has_words: bool) -> bool:
    store, earlier = own.session.store, _Effort(own.session, left.run, left.files)
    if not left.is_here and (left.uncommitted or store.last(turns.FIRST_CHANGE, run=left.run.id)):
        return False  # its files are in another folder
    if left.uncommitted:
        return set(left.uncommitted) <= set(own.files) or (bool(own.files) and own.has_job_of(earlier))
    if own.has_job_of(earlier) or turns.has_answered(store, left.run.id) or not (earlier.job or earlier.changed):
        return True
    if not (has_words or own.changed):  # it only passed through
        return False
    return not own.job or not earlier.changed or bool(own.changed & earlier.changed)


# Reading


def last_for_here(session: Session) -> StoredHandoff | None:
    """The handoff that a boot on this git branch shows first."""
    store = session.store
    return next(nearest(store, work.git_branch(session.project), newest(store, MOST_SEARCHED)), None)


def newest(store: Store, limit: int, *, of: str | None = None) -> Iterator[StoredHandoff]:
    """The latest handoffs of all clones, newest first. Each is read only when it is asked for."""
    for version in store.last_versions(HANDOFFS, limit):
        if of in (None, _name_in(version.key)):
            yield stored(store, store.read(version))


def nearest(store: Store, git_branch: str | None, latest: Iterable[StoredHandoff]) -> Iterator[StoredHandoff]:
    """Handoffs for whoever is on this git branch: its own, failing those this worktree's, and failing those any.

    `latest` is where to inspection, newest first. One that names no branch belongs to its worktree.
    """
    others, is_found = [], False
    for each in latest:
        if each.reconstructed:
            continue
        is_own = each.git_branch == git_branch if each.git_branch else each.source or store.is_from_here(each.seq)
        if is_own:
            is_found = True
            yield each
        else:
            others.append(each)
    if is_found:
        return
    older = store.record(_LAST_ON, _place(store, git_branch))
    if older and (record := store.record(HANDOFFS, older.value)):
        yield stored(store, record)
    else:
        yield from [each for each in others if not each.source and store.is_from_here(each.seq)] or others


def written_in(store: Store, seq: int) -> StoredHandoff | None:
    """The handoff that an entry wrote, as it is now."""
    keys = [each.key for each in store.written_by(seq) if each.space == HANDOFFS.name]
    record = store.record(HANDOFFS, keys[0]) if keys else None
    return stored(store, record) if record else None


def stored(store: Store, record: Record) -> StoredHandoff:
    value = record.value
    if record.erased:
        was_reconstructed = store.facts(record.seq, HandoffFacts).reconstructed
        value = {"witnessed": "(erased)", "reconstructed": was_reconstructed} | store.contents(record.seq)
    commit = value.get("commit")  # it may come from a file that anyone can edit, and goes on git's command line
    return StoredHandoff(
        key=record.key,
        name=_name_in(record.key),
        seq=record.seq,
        actor=value.get("actor") or record.tag or "unknown",
        at=_time_of(record.key),
        text=value.get("text") or "",
        witnessed=value.get("witnessed") or "",
        job=value.get("job") or "",
        commit=commit if isinstance(commit, str) and re.fullmatch("[0-9a-f]{7,64}", commit) else None,
        git_branch=value.get("git_branch"),
        reconstructed=bool(value.get("reconstructed")),
        source=value.get("source"),
    )


def _name_in(key: str) -> str:
    return key.partition("-")[2]


def _time_of(key: str) -> datetime:
    try:
        return datetime.fromisoformat(f"{key[:15]}.{key[15:21]}Z")
    except ValueError:
        return datetime.fromtimestamp(0, UTC)
