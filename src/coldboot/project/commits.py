"""Judging a commit: no secret, no protected path, and no task marked done without evidence for what is staged."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from coldboot.base import git, text
from coldboot.base.errors import Error, NotFound, Refused
from coldboot.base.system import ospath
from coldboot.base.text import some, storable
from coldboot.clients.events import Action, ActionKind
from coldboot.guards import messages
from coldboot.guards.decision import decide
from coldboot.guards.definitions import rules_without_store
from coldboot.guards.guards import Guards
from coldboot.guards.rules import Rules
from coldboot.project.checks import PASSING, check_command, defined, status_of
from coldboot.project.tasks import DONE, TASKS, StoredTask, TaskFacts
from coldboot.project.tree import SUBMODULE, GitStatus, Move, Tree
from coldboot.store.kinds import Facts, Kind
from coldboot.store.location import HISTORY
from coldboot.store.session import Session
from coldboot.store.store import Store
from coldboot.store.transaction import retried

REFUSED_DONE = Kind("task.refused", TaskFacts, "A commit that marks a task done without evidence was refused.")
MAX_FILE_BYTES = 32 << 20
_BYTES_AT_ONCE = 32 << 20
_MOST_UNSTAGED, _LARGEST_UNSTAGED = 2000, 1 << 20
_MOST_COMMITS = 100
TasksIn = Callable[[str, str], Iterable[StoredTask]]  # from a mirror file's text and name


@dataclass(frozen=True)
class CommitVerdict:
    refusals: list[str]
    notices: list[str]


def judge_commit(
    project: Path, index: str | None, open_session: Callable[[], Session], tasks_in: TasksIn
) -> CommitVerdict:
    """Judge what is staged. If the store cannot be opened, the rules still apply, and nothing counts as evidence."""
    tree, session, notices = Tree(project, index=index), None, []
    if tree.git is None:
        return CommitVerdict([], [])
    try:
        session = open_session()
    except Error as error:
        if not isinstance(error, NotFound):
            notices.append(f"{error} So nothing is journaled, and no override counts.")
    rules = Guards(session).rules() if session else rules_without_store(project)
    suspect, before, after, unread = [], list[StoredTask](), list[StoredTask](), []
    for file in _staged_files(project, tree.git):
        action = Action(ActionKind.COMMIT, ospath.slashed(project), file.added, (file.path,))
        if not decide(rules, action).is_clear:  # so that memory holds few texts
            suspect.append(action)
        if file.is_too_large:
            unread.append(file.path)
        if file.path.startswith(f"{HISTORY}/") and "task" in file.new:
            before += tasks_in(file.old, file.path)
            after += tasks_in(file.new, file.path)
    if unread:
        notices.append(f"Not searched for secrets, being over {text.size(MAX_FILE_BYTES)}: {some(unread)}.")
    refusals = [each for task in _newly_done(before, after) if (each := _refusal_if_unproven(session, tree, task))]
    if session is None:
        if hits := [hit for action in suspect for hit in decide(rules, action).hits]:
            refusals.append(messages.refusal_without_store(rules, hits))
    elif suspect and not refusals:  # or an override would be used up by a commit that is not made
        verdict = Guards(session).review_all(suspect)
        if not verdict.allowed:
            refusals.append(verdict.message)
        if verdict.notice:
            notices.append(verdict.notice)
    if rules.problem and not any(rules.problem in notice for notice in notices):
        notices.append(messages.broken_config(rules.problem))
    return CommitVerdict(list(map(storable, refusals)), notices)


def refusal_to_stage_at_once(project: Path, rules: Rules) -> str:
    """For a command that stages and commits, and is judged before it runs. Empty if nothing suspect can be staged."""
    unstaged = git.run(project, "ls-files", "-z", "--modified", "--others", "--exclude-standard").out.split("\0")
    suspects = []
    for name in list(dict.fromkeys(filter(None, unstaged)))[:_MOST_UNSTAGED]:
        path, content = project / name, ""
        with suppress(OSError):
            if path.is_file() and not path.is_symlink() and path.stat().st_size <= _LARGEST_UNSTAGED:
                content = text.searchable(path.read_bytes())
        if decide(rules, Action(ActionKind.COMMIT, ospath.slashed(project), content, (name,))).hits:
            suspects.append(name)
    if not suspects:
        return ""
    return (
        f"This command stages and commits at once, and the guards may object to {some(suspects)}. "
        "Stage what you want in one command and commit it in the next, so that the commit can be judged."
    )


def made_since(project: Path, commit: str | None) -> list[str]:
    """The latest of the commits that follow this one."""
    return git.run(
        project, "rev-list", f"--max-count={_MOST_COMMITS}", f"{commit}..HEAD" if commit else "HEAD"
    ).out.split()


# Tasks that the commit marks done


class _EditFacts(Facts):
    edited: object = None  # the mirror sets it when it takes in a person's edit of a file


def _newly_done(before: list[StoredTask], after: list[StoredTask]) -> Iterator[StoredTask]:
    """A task that the commit also reopens is left out, and so is one whose file already said that it was done."""
    said = {(task.id, task.revision.round) for task in before if task.status == DONE}
    latest = {task.id: task for task in sorted(after, key=lambda task: task.order)}
    return (task for task in latest.values() if task.status == DONE and (task.id, task.revision.round) not in said)


def _refusal_if_unproven(session: Session | None, tree: Tree, task: StoredTask) -> str | None:
    try:
        problem = _problem(session.store, tree, task) if session else "there is no store here to hold any."
    except Error as error:
        problem = f"that cannot be told. {error} {error.hint}"
    if problem is None:
        return None
    if session:
        _journal(session, task)
    return (
        f"This commit marks task {task.id} done, in {text.one_line(task.source or '', 300)}. That needs fresh, "
        f"passing evidence for what is staged, and {problem}\n"
        f"If it is not done, run `coldboot task reopen {task.id}`, and stage {HISTORY}/ again."
    )


def _problem(store: Store, tree: Tree, task: StoredTask) -> str | None:
    names = list(dict.fromkeys([*task.checks, *_checks_on_record(store, task.id)]))
    checks = defined(tree.project)
    if not names:
        return "it has no check. Such a task can only be reported, with the status `unverified`."
    if unknown := [name for name in names if name not in checks]:
        return f"the config has no check {some(unknown)}."
    statuses = (status_of(store, store.home_branch, checks[name], tree, staged=True) for name in names)
    if not (owed := [each for each in statuses if each.status != PASSING]):
        return None
    command = check_command([each.name for each in owed])
    listed = "".join(f"\n- {each.line}" for each in owed)
    return f"there is none:{listed}\nRun `{command}`, and stage all the files that it covers."


def _checks_on_record(store: Store, id: str) -> list[str]:
    """A task's checks before any edit of its file, since the edit that says done could also take them away."""
    for version in reversed(store.history(TASKS, id)):
        if not store.facts(version.seq, _EditFacts).edited:
            return StoredTask.of(store.read(version)).checks
    return []


def _journal(session: Session, task: StoredTask) -> None:
    def attempt() -> None:
        with session.begin() as transaction:
            transaction.commit(REFUSED_DONE, f"refused a commit that marks {task.id} done", TaskFacts(task=task.id))

    with suppress(Error):  # the refusal stands without it
        retried(attempt)


# What is staged


class _StagedFile(NamedTuple):
    path: str
    old: str  # its text; empty if it is absent or not text
    new: str
    is_too_large: bool = False

    @property
    def added(self) -> str:
        known = set(self.old.split("\n"))
        return "\n".join(line for line in self.new.split("\n") if line not in known)


def _staged_files(project: Path, survey: GitStatus) -> Iterator[_StagedFile]:
    """In a merge, only the files that neither side has: the rest were judged when they were committed there."""
    if (moves := survey.staged_since(survey.commit)) is None:
        raise Refused("git cannot tell what is staged.", hint="Get `git diff --cached` to work.")
    merged = git.run(project, "rev-parse", "--verify", "--quiet", "MERGE_HEAD").out.strip()
    if merged and (theirs := survey.staged_since(merged)) is not None:
        moves = {path: move for path, move in moves.items() if path in theirs}
    renamed = {_blob(move.old) for move in moves.values() if not move.new}
    moves = {path: Move(move.new, move.new) if _blob(move.new) in renamed else move for path, move in moves.items()}
    asked = "".join(f"{blob}\n" for blob in {_blob(id) for move in moves.values() for id in move if _blob(id)})
    listed = survey.ask("cat-file", "--batch-check=%(objectname) %(objectsize)", stdin=asked).split()
    sizes = {blob: int(size) for blob, size in zip(listed[::2], listed[1::2], strict=True) if size.isdecimal()}
    batch, room = {}, _BYTES_AT_ONCE
    for path, move in moves.items():
        size = max(sizes.get(_blob(id), 0) for id in move)
        if not move.new or size > MAX_FILE_BYTES:
            yield _StagedFile(path, "", "", is_too_large=bool(move.new))
            continue
        batch[path], room = move, room - size
        if room < 0:
            yield from _read(survey, batch, sizes)
            batch, room = {}, _BYTES_AT_ONCE
    yield from _read(survey, batch, sizes)


def _blob(id: str) -> str:
    return "" if id.startswith(SUBMODULE) else id.partition(" ")[2]


def _read(survey: GitStatus, moves: dict[str, Move], sizes: dict[str, int]) -> Iterator[_StagedFile]:
    blobs = list({_blob(id) for move in moves.values() for id in move} & sizes.keys())
    answer = os.fsencode(survey.ask("cat-file", "--batch", stdin="".join(f"{blob}\n" for blob in blobs)))
    texts, end = {}, -1
    for blob in blobs:  # each is a line about it, its bytes, and a line break
        start = answer.index(b"\n", end + 1) + 1
        end = start + sizes[blob]
        texts[blob] = text.searchable(answer[start:end])
    return (
        _StagedFile(path, texts.get(_blob(move.old), ""), texts.get(_blob(move.new), ""))
        for path, move in moves.items()
    )
