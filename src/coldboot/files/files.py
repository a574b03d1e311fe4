"""`ws.files`: looking at what happened to the project's files, and taking it back."""

import os
import reprlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from itertools import islice
from typing import Protocol

from coldboot.base import secrets
from coldboot.base.disk import AnyPath
from coldboot.base.errors import BadInput, Conflict, NotFound, Refused
from coldboot.base.system import ospath
from coldboot.base.text import one_line, some
from coldboot.files import applying, blame, calls, cells, diffs, entries, kinds, lines, model, plans, worktree
from coldboot.files import settings as file_settings
from coldboot.files.coverage import NARROW_IT, gap_lines
from coldboot.files.ignores import Ignores
from coldboot.files.model import ABSENT, UNKNOWN, Cause, StoredChange, Version
from coldboot.files.participant import LONGEST_CAUSE, FileRecord
from coldboot.files.plans import Plan
from coldboot.files.recorder import Recorder
from coldboot.store.model import check_count
from coldboot.store.session import Session

_BY_NOBODY = Cause(model.OUTSIDE)
_SEE_THE_LOG = "`coldboot files log` lists the changes."
_CAUSES = {
    model.FOUND: "there before it was recorded",
    model.EDIT: "edited between turns",
    model.OUTSIDE: "changed outside any call",
    model.CELL: "a cell",
    model.SAVE: "saved",
    model.ROLLBACK: "rollback of a failed cell",
}


@dataclass(frozen=True)
class FileChange:
    """One change of the work tree."""

    seq: int
    at: datetime
    actor: str
    run: str | None
    paths: list[str]
    cause: str  # the command, the tool and its files, a cell's code, or a few words
    prompt: str | None  # that the agent was answering
    said: str | None  # by the agent, at the end of that turn
    kind: str  # call, cell, edit, outside, save, found, undo, restore or rollback
    gaps: dict[str, str] = field(default_factory=dict)  # the paths that cannot simply be taken back, and why

    def told(self, what: str) -> str:
        """This change as the answer to why `what` is as it is."""
        who = f" by {one_line(self.actor, 60)}" if self.kind != model.FOUND else ""
        run = f" in run {self.run}" if self.run else ""
        details = {"Cause": self.cause, "Prompt": self.prompt, "It said at the end of that turn": self.said}
        heading = f"{some([what])} comes from entry {self.seq}{who}{run}, at {self.at:%Y-%m-%d %H:%M:%S}Z."
        return "\n".join([heading, *(f"{name}: {one_line(text, 1000)}" for name, text in details.items() if text)])


@dataclass(frozen=True)
class PutBack:
    """What an undo or a restore did."""

    seq: int | None  # its own change, which can be undone in turn. None in a dry run, or if there was nothing to do
    target: int
    paths: list[str]  # all that it wrote or deleted
    deleted: list[str]
    merged: list[str]  # those in which it kept later changes
    kept: dict[str, str]  # what it left as it is, and why
    text: str
    plan: str = ""  # of a dry run: a fingerprint of all that it would write


class Turns(Protocol):
    def __call__(self, run: str, at: datetime) -> tuple[str | None, str | None]:
        """What a run had been asked at a moment, and what it said at the end of that turn."""


Review = Callable[[Sequence[str], bool], None]
"""Raises if the guards forbid an agent to write these paths. It is told whether they are the agent's own change."""


class Files:
    """The record of one work tree. A path may be absolute, or start from the project."""

    def __init__(self, session: Session, turns: Turns, review: Review) -> None:
        self._session, self._turns, self._review = session, turns, review
        self._record = FileRecord.of(session)

    @contextmanager
    def _open(self, *, must_exist: bool = True) -> Iterator[Recorder]:
        if self._session.store.tenant:
            raise Refused("A tenant records no files.", hint="Use the project's own workspace for those.")
        if must_exist and not self._record.site.exists:
            raise NotFound(
                "No file of this project has been recorded on this machine.",
                hint="A coding client's hooks record them, and so does `coldboot files save`.",
            )
        self._record.recover()
        with self._record.recorder() as recorder:
            self._record.journal(recorder)
            yield recorder

    # Recording

    def save(self, message: str | None = None) -> int:
        """Record what has changed. Returns an entry after which the files were as they are now."""
        self._session.require("files")
        if message is not None and not isinstance(message, str):
            raise BadInput(f"The message is {reprlib.repr(message)}.", hint="Give a line of text, or none.")
        if fault := file_settings.read(self._session.project)[1]:
            raise fault
        cause = self._cause(model.SAVE, secrets.redact((message or "")[: 4 * LONGEST_CAUSE]).text[:LONGEST_CAUSE])
        with self._open(must_exist=False) as recorder:
            with recorder.transaction():
                cause_of = calls.from_outside(recorder.site, cause)
                saved = [id for id in recorder.scan(cause_of, retries=True) if self._kind(recorder, id) == model.SAVE]
                refusal = recorder.refusal
            if refusal:
                raise Refused(f"{refusal}, so its files are not recorded.", hint=NARROW_IT)
            recorder.fill(cause_of, retries=True)
            with recorder.transaction():
                if not saved and (message or not recorder.history.first()):
                    recorder.add(cause, [])
            self._record.journal(recorder)
            return next(each.seq for each in recorder.history.newest_first() if each.seq)

    def _kind(self, recorder: Recorder, id: int) -> str:
        return recorder.history.change(id).kind

    def _cause(self, kind: str, text: str = "") -> Cause:
        self._session.store.check_writable()
        author = self._session.author()
        return Cause(kind, author.actor, author.run, text=text)

    def _catch_up(self, recorder: Recorder, paths: Iterable[str] = ()) -> None:
        """Record the tree as it is now. Where it is not recorded as a whole, `paths` are."""
        with recorder.transaction():
            cause_of = calls.from_outside(recorder.site, _BY_NOBODY)
            if recorder.index.listing(""):
                recorder.scan(cause_of)
            # Only a listing can tell two spellings apart where case is ignored, so a listed file is not asked for.
            rows = ((path, recorder.index.row(path)) for path in paths)
            unsure = [path for path, row in rows if (row and row.gap) or not self._is_listed(recorder, path)]
            plans.catch_up(recorder, unsure, cause_of)

    def _is_listed(self, recorder: Recorder, path: str) -> bool:
        return not recorder.refusal and recorder.index.listing(worktree.split(path)[0]) is not None

    # Looking

    def gaps(self) -> list[str]:
        """A sentence for each reason why files were left out at the last look."""
        if not self._record.site.exists:
            return []
        with self._record.recorder() as recorder, recorder.transaction():
            return gap_lines(recorder)

    def log(self, path: AnyPath | None = None, *, last: int | None = None) -> list[FileChange]:
        """The changes, newest first: all, or those of a file or a folder."""
        limit, folder = None if last is None else check_count("last", last), self._path(path or "")
        if not self._record.site.exists:
            return []
        with self._open() as recorder:
            changes: Iterable[StoredChange] = recorder.history.newest_first()
            if folder:
                with recorder.transaction():
                    ids = sorted({each.change for each in recorder.history.under(folder)}, reverse=True)
                    changes = list(map(recorder.history.change, ids))
            return [self._shown(recorder, each) for each in islice((each for each in changes if each.seq), limit)]

    def _shown(self, recorder: Recorder, change: StoredChange) -> FileChange:
        is_erased, at = change.fate == model.ERASED, datetime.fromtimestamp(change.at, UTC)
        with recorder.transaction():
            versions = [] if is_erased else recorder.history.versions(change.id)
            cause = "(erased)" if is_erased else cause_text(recorder, change)
        prompt, said = self._turns(change.run, at) if change.run else (None, None)
        gaps = {
            worktree.shown(each.path): each.note if change.kind == model.CELL else f"it {each.note}"
            for each in versions
            if each.note and not each.is_of_a_folder
        }
        who = entries.actor_of(change), change.run
        return FileChange(change.seq or 0, at, *who, entries.paths_of(versions), cause, prompt, said, change.kind, gaps)

    def read(self, path: AnyPath, *, at: int) -> bytes:
        """A file's bytes after entry `at`. Those of a link are its target's name."""
        name = self._path(path)
        with self._open() as recorder, recorder.transaction():
            state, what = recorder.history.state_at(name, self._point(recorder, at)), some([name or "."])
            if not name or (state and state.is_folder):
                raise BadInput(f"{what} is a folder.", hint="Name one of its files.")
            hint = f"`coldboot files log {what}` lists its changes, and `coldboot status` what is not covered."
            if state is None or state in (ABSENT, UNKNOWN):
                fate = "did not exist" if state == ABSENT else "is not on record as it was"
                raise NotFound(f"{what} {fate} after entry {at}.", hint=hint)
            if (agent := self._session.agent()) and ignores_of(recorder).has(name):
                raise Refused(
                    f"{what} is ignored and may hold secrets, so it is not shown to {agent}.",
                    hint=f"`coldboot files restore {at} {what}` puts it back without showing it.",
                )
            if gone := recorder.contents.fate(state.hash):
                raise NotFound(f"The bytes of {what} after entry {at} were {gone}.", hint=hint)
            return recorder.contents.read(state.hash)

    def diff(self, a: int, b: int | None = None, *, paths: AnyPath | Iterable[AnyPath] = ()) -> diffs.FileDiff:
        """How the files differ after entry `b`, or now, from after entry `a`. Ignored files are named, never shown."""
        folders = self._paths(paths) or [""]
        with self._open() as recorder:
            with recorder.transaction():
                start = self._point(recorder, a)
                if b is None:
                    self._catch_up(
                        recorder, {each.path for one in folders for each in recorder.history.under(one, start)}
                    )
                end = recorder.history.now() if b is None else self._point(recorder, b)
                versions = diffs.between(recorder, start, end, folders)
            text = diffs.text_of(recorder, versions, ignores_of(recorder).has)
        return diffs.FileDiff(a, b, entries.paths_of(versions), text)

    def why(self, path: AnyPath, line: int | None = None) -> FileChange:
        """The change that wrote a line of a file as it is now, or that last wrote the file. It follows renames."""
        name = self._path(path)
        with self._open() as recorder:
            with recorder.transaction():
                self._catch_up(recorder, [name] if recorder.history.of_path(name) else [])
                if line is not None:
                    self._check_line(recorder, name, line)
            self._record.journal(recorder)
            if (change := blame.writer_of(recorder, name, line)) is None:
                hint = "Check the path. `coldboot status` lists what is not covered."
                raise NotFound(f"{some([name or '.'])} is not on record.", hint=hint)
            return self._shown(recorder, change)

    def _check_line(self, recorder: Recorder, path: str, line: object) -> None:
        if not (state := recorder.index.state(path)).hash:
            hint = "Check the path, or leave the line out to get its last change."
            raise NotFound(f"{some([path or '.'])} is not a recorded file now, so it has no lines.", hint=hint)
        count = len(lines.split(recorder.contents.read(state.hash)))
        if type(line) is not int or not 1 <= line <= count:
            raise BadInput(f"{some([path])} has no line {reprlib.repr(line)}.", hint=f"It has {count:,}, from 1 on.")

    # Taking back

    def undo(
        self, seq: int | None = None, *, paths: AnyPath | Iterable[AnyPath] = (), dry_run: bool = False, plan: str = ""
    ) -> PutBack:
        """Take back one change, or some `paths` of it, and keep later ones. By default it is an agent's latest.

        Raises:
            Conflict: a later change to the same lines is in the way, or it would no longer do what the `plan` of a dry
                run did. Nothing was changed.
        """
        self._session.require("files")
        folders, cause = self._paths(paths) or None, self._cause(model.UNDO)
        with self._open() as recorder:
            self._catch_up(recorder)
            self._record.journal(recorder)
            change = self._latest(recorder) if seq is None else self._change_in(recorder, seq)
            with recorder.transaction():
                versions = [each for each in recorder.history.versions(change.id) if _is_among(each.path, folders)]
                kept = {each.path: each.note for each in versions if _is_anothers(change, each)}
                versions = [each for each in versions if each.path not in kept]
                self._catch_up(recorder, [each.path for each in versions])
                recorder.database.commit()
                now = plans.undoing(recorder, versions)
                now.kept |= kept
                self._refuse_conflicts(recorder, change, now)
                if plan not in ("", now.fingerprint):
                    raise Conflict("The files have changed since the preview. Nothing was changed.", hint="Look again.")
                what = f"#{change.seq} ({entries.actor_of(change)}: {one_line(cause_text(recorder, change), 60)})"
            # A part of a change leaves the rest of it to be taken back.
            cause = (
                cause._replace(undoes=change.id) if folders is None else cause._replace(text=f"undo in {change.seq}")
            )
            is_agents = change.kind in (model.CALL, model.CELL)
            return self._carry_out(
                recorder, now, None if dry_run else cause, change.seq or 0, f"Took back {what}", is_agents
            )

    def _latest(self, recorder: Recorder) -> StoredChange:
        """An agent that has changed files takes back its own, whatever others have done since."""
        run = self._session.runs.current
        with recorder.transaction():
            own = [each for each in recorder.history.of_run(run) if _is_agents(each)] if run else []
        for change in reversed(own) if own else filter(_is_agents, recorder.history.newest_first()):
            with recorder.transaction():
                versions = recorder.history.versions(change.id) if change.seq and not change.fate else []
                if any(not _is_anothers(change, each) for each in versions) and not recorder.history.is_undone(
                    change.id
                ):
                    return change
        raise Refused(
            f"No change by {'this run' if own else 'an agent or a cell'} is left to take back.",
            hint=f"To take back another, give its number. {_SEE_THE_LOG}",
        )

    def _change_in(self, recorder: Recorder, seq: int) -> StoredChange:
        row = self._session.store.row(seq)
        with recorder.transaction():
            change = recorder.history.with_uid(row.commit_id)
        if change is None and row.kind not in kinds.KINDS:
            raise BadInput(f"Entry {seq} ({row.kind}) changed no file.", hint=_SEE_THE_LOG)
        if change is None or change.fate == model.ELSEWHERE or change.tree != recorder.site.tree:
            hint = "Take it back where it was made, or import an export that was made with --files."
            raise Refused(f"Entry {seq} changed the files of another worktree or machine.", hint=hint)
        if change.fate == model.ERASED:
            raise Refused(f"Entry {seq} was erased.", hint=f"`coldboot files restore {seq - 1} PATH` needs none of it.")
        if change.kind == model.FOUND:
            raise Refused(f"Entry {seq} only found files as they were, so it changed none.", hint=_SEE_THE_LOG)
        return change

    def _refuse_conflicts(self, recorder: Recorder, change: StoredChange, plan: Plan) -> None:
        """An ignored file, such as a cache that is rewritten all the time, does not stand in the way of the others."""
        ignores = ignores_of(recorder)
        if any(not ignores.has(path) for path in plan.conflicts) or (plan.conflicts and not plan.targets):
            reasons = "; ".join(
                f"in {some([worktree.shown(path)])}, {why}" for path, why in islice(plan.conflicts.items(), 5)
            )
            raise Conflict(
                f"Entry {change.seq} cannot be taken back cleanly: {reasons}. Nothing was changed.",
                hint=f"Undo the later change first, or name the other paths after `coldboot files undo {change.seq}`. "
                f"`coldboot files restore {(change.seq or 1) - 1} PATH` puts a file back whole, and keeps what it "
                "displaces on record.",
                names=sorted(map(worktree.shown, plan.conflicts)),
            )
        plan.kept |= plan.conflicts
        if plan.kept and not plan.targets:
            told = " ".join(cells.sentences_for(plan.kept, "Left"))
            raise Refused(f"Nothing of entry {change.seq} can be taken back. {told}", hint=_SEE_THE_LOG)

    def restore(self, seq: int, *, paths: AnyPath | Iterable[AnyPath] = (), dry_run: bool = False) -> PutBack:
        """Put some `paths`, or all recorded files, back as they were after an entry. This can be undone."""
        self._session.require("files")
        named = self._paths(paths)
        cause = None if dry_run else self._cause(model.RESTORE, f"restore to entry {seq}")
        with self._open() as recorder:
            with recorder.transaction():
                point, history = self._point(recorder, seq), recorder.history
                self._catch_up(recorder, {each.path for one in named or [""] for each in history.under(one, point)})
                recorder.database.commit()
                if unknown := [path for path in named if not history.under(path)]:
                    raise NotFound(f"{some(unknown)} is not on record. Nothing was changed.", hint=_SEE_THE_LOG)
                versions = sorted(
                    {each for one in named or [""] for each in history.under(one, point)}, key=lambda each: each.change
                )
                plan = plans.restoring(recorder, versions)
                self._spare_others_work(recorder, plan, versions, named)
            return self._carry_out(recorder, plan, cause, seq, f"Went back to #{seq}", False)

    def _spare_others_work(self, recorder: Recorder, plan: Plan, versions: list[Version], named: list[str]) -> None:
        """Unless it is named, a person's ignored file is not deleted, and an agent overwrites nobody else's edit."""
        ignores, run, is_agent = ignores_of(recorder), self._session.runs.current, self._session.agent()
        changes = {id: recorder.history.change(id) for id in {each.change for each in versions}}
        for path, change in ((each.path, changes[each.change]) for each in versions if each.new.hash):
            if path in named or path not in plan.targets or not recorder.index.state(path).hash:
                continue
            if plan.targets[path].new == ABSENT and not _is_agents(change) and ignores.has(path):
                plan.kept[path] = "it is ignored, and no agent made it (name it to delete it)"
            elif is_agent and change.kind != model.FOUND and (change.run is None or change.run != run):
                plan.kept[path] = "someone else has changed it (name it to restore it anyway)"
            else:
                continue
            del plan.targets[path]

    def _carry_out(
        self, recorder: Recorder, plan: Plan, cause: Cause | None, target: int, heading: str, is_agents: bool
    ) -> PutBack:
        """With no `cause` it is a dry run. The guards may write to the journal, so they are asked without the lock."""
        planned = list(plan.targets.values())
        if cause and self._session.agent():
            self._review(
                [each.path for each in planned if each.old.hash and worktree.ROOT_END not in each.path], is_agents
            )
        seq, kept = None, plan.kept
        if cause and planned:
            with recorder.transaction():
                id, left = applying.apply(recorder.contents, cause, planned)
                planned, kept = recorder.history.versions(id), kept | left
                recorder.pack()
            self._record.journal(recorder)
            with recorder.transaction():
                seq = recorder.history.change(id).seq
        done = _put_back(seq, target, planned, plan.merged, kept, heading if cause else None)
        return done if cause else replace(done, plan=plan.fingerprint)

    # Arguments

    def _point(self, recorder: Recorder, seq: int) -> int:
        self._session.store.row(seq)
        point, first = recorder.history.point_after(seq), recorder.history.first()
        if first is None or (point < first.id and first.kind == model.FOUND):
            began = f"The record begins with entry {first.seq}." if first else "Nothing is on record yet."
            raise NotFound(f"The files were not recorded as of entry {seq}. {began}", hint=_SEE_THE_LOG)
        return point

    def _paths(self, given: AnyPath | Iterable[AnyPath]) -> list[str]:
        is_one = isinstance(given, str | bytes | os.PathLike) or not isinstance(given, Iterable)
        return list(map(self._path, [given] if is_one else given))  # type: ignore[arg-type]

    def _path(self, given: AnyPath) -> str:
        """A link in the project is named, and not followed."""
        if not isinstance(given, str | bytes | os.PathLike) or "\0" in (text := os.fsdecode(given)):
            raise BadInput(f"{reprlib.repr(given)} is not a path.", hint="Give one inside the project.")
        project = self._record.site.project
        whole = ospath.normpath(ospath.join(project, ospath.typed(text)))
        resolved = ospath.join(ospath.realpath(os.path.dirname(whole)), os.path.basename(whole))
        for each in (whole, resolved, ospath.realpath(whole)):
            if worktree.is_within(each, project):
                return each.removeprefix(project).lstrip("/")
        raise BadInput(f"{some([text])} is outside the project, {project}.", hint="Only its own files are recorded.")


def cause_text(recorder: Recorder, change: StoredChange) -> str:
    if change.kind == model.UNDO and change.undoes:
        return f"undo of entry {recorder.history.change(change.undoes).seq}"
    return recorder.contents.read_text(change.text) or change.tool or _CAUSES.get(change.kind, change.kind)


def ignores_of(recorder: Recorder) -> Ignores:
    """By today's rules and every earlier one, since the command that deletes a secret can delete its rule too."""

    def earlier(path: str) -> list[bytes]:
        with recorder.transaction():
            hashes = {each.new.hash for each in recorder.history.of_path(path)}
            return [recorder.contents.read(hash) for hash in hashes if hash and not recorder.contents.fate(hash)]

    return Ignores(recorder.site.project, earlier)


def _is_among(path: str, folders: list[str] | None) -> bool:
    return folders is None or any(worktree.is_within(path, each) for each in folders)


def _is_agents(change: StoredChange) -> bool:
    return change.kind in (model.CALL, model.CELL) or (change.kind == model.SAVE and change.run is not None)


def _is_anothers(change: StoredChange, version: Version) -> bool:
    """Whether it is in a cell's change, but is not for an undo to revert, such as what an effect wrote."""
    return change.kind == model.CELL and version.note not in ("", cells.UNSEEN)


def _put_back(
    seq: int | None, target: int, versions: list[Version], merged: list[str], kept: dict[str, str], heading: str | None
) -> PutBack:
    paths = entries.paths_of(versions)
    deleted = sorted(set(paths) & set(entries.paths_of([each for each in versions if each.new == ABSENT])))
    written = sorted(set(paths) - set(deleted))
    verbs = ("restored", "deleted") if heading else ("would restore", "would delete")
    done = "; ".join(f"{verb} {some(each, 10)}" for verb, each in zip(verbs, (written, deleted), strict=True) if each)
    nothing = "No file was changed." if kept else "No file has to change."
    text = [f"{heading or 'A dry run'}: {done}." if done else nothing]
    if merged := [worktree.shown(path) for path in merged if path not in kept]:
        text[0] += f" Later changes are kept in {some(merged)}."
    if seq:
        text[0] += f" `coldboot files undo {seq}` reverses this."
    text += cells.sentences_for(kept, "Left")
    shown = {worktree.shown(path): why for path, why in kept.items()}
    return PutBack(seq, target, paths, deleted, merged, shown, "\n".join(text))
