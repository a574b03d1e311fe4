"""Joining the record of files to the rooms that it knows nothing of: turns, guards and `diff`."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from coldboot.base.errors import Refused
from coldboot.base.system import ospath
from coldboot.files.model import ABSENT, State
from coldboot.files.participant import FileRecord
from coldboot.runtime.inspection import diff
from coldboot.store.session import Session

if TYPE_CHECKING:
    from coldboot.files.files import Files


def files_of(session: Session) -> "Files":
    from coldboot.files.files import Files
    from coldboot.project.turns import TurnFinder

    return Files(session, TurnFinder(session), partial(_review, session))


def _review(session: Session, paths: Sequence[str], is_own_change: bool) -> None:
    """Putting a file back is a write like any other. But an agent may undo its own slip, except in the settings."""
    from coldboot.clients.events import Action, ActionKind
    from coldboot.guards.decision import decide
    from coldboot.guards.guards import Guards
    from coldboot.guards.rules import BUILT_IN

    guards = Guards(session)
    actions = [Action(ActionKind.WRITE, ospath.slashed(session.project), paths=(path,)) for path in paths]
    rules = guards.rules()
    hit = [
        each for each in actions if any(not is_own_change or one.rule in BUILT_IN for one in decide(rules, each).hits)
    ]
    if hit and not (verdict := guards.review_all(hit)).allowed:
        raise Refused(f"{verdict.message}\nNothing was changed.", hint="Name only the other paths, or ask the user.")


def diff_with_files(session: Session, a: int | str, b: int | str | None, *, whole_tables: bool = True) -> diff.Diff:
    """Files have no branches, so they are compared by time alone."""
    if has_files := (record := FileRecord.of(session)).site.exists:
        record.before_read()
    found = diff.diff(session.store, a, b, branch=session.branch, whole_tables=whole_tables)
    if not has_files:
        return found
    from coldboot.files import accounts

    first, last = found.entries
    versions = accounts.between(session, first, last)
    if b is None and last > first + 1:
        own = accounts.since(session, session.store.row(last).run or "", first).own
        versions = [each for each in versions if each.path in own]
    changes = [diff.Change(path, "file", _how(old, new), None, None, []) for path, old, new, *_ in versions]
    return replace(found, changes=[*found.changes, *changes])


def _how(old: State, new: State) -> str:
    return "added" if old == ABSENT else "removed" if new == ABSENT else "changed"
