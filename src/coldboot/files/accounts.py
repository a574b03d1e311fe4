"""Who changed which files, for boot pages, handoffs, stops and `diff`."""

from typing import NamedTuple

from coldboot.files import diffs, model
from coldboot.files.ignores import Ignores
from coldboot.files.model import Version
from coldboot.files.participant import FileRecord
from coldboot.store.session import Session


class Authorship(NamedTuple):
    own: set[str]  # what a run changed, even if it has since been put back or deleted. No ignored file is among them
    others: set[str]  # what only other runs, or a person between its turns, changed


def since(session: Session, run: str, seq: int) -> Authorship:
    """What the record knows of the changes after an entry."""
    record = FileRecord.of(session)
    if not record.site.exists:
        return Authorship(set(), set())
    with record.recorder() as recorder, recorder.transaction():
        history = recorder.history
        versions = [
            each for each in history.under("", history.point_after(seq), only_changes=True) if not each.is_of_a_folder
        ]
        changes = {id: history.change(id) for id in {each.change for each in versions}}
    own, others, unknown = set[str](), set[str](), set[str]()
    for version in versions:
        change = changes[version.change]
        (own if change.run == run else others if change.run or change.kind == model.EDIT else unknown).add(version.path)
    is_ignored = Ignores(record.site.project).has
    return Authorship({path for path in own if not is_ignored(path)}, others - own - unknown)


def is_an_agents(session: Session, path: str) -> bool:
    """Whether the last change of a file that is on record was made by a call or a cell."""
    record = FileRecord.of(session)
    if not record.site.exists:
        return False
    with record.recorder() as recorder, recorder.transaction():
        last = max((each.change for each in recorder.history.of_path(path)), default=None)
        return last is not None and recorder.history.change(last).kind in (model.CALL, model.CELL)


def between(session: Session, a: int, b: int) -> list[Version]:
    """The files that differ after two entries."""
    record = FileRecord.of(session)
    if not record.site.exists:
        return []
    with record.recorder() as recorder, recorder.transaction():
        return diffs.between(recorder, recorder.history.point_after(a), recorder.history.point_after(b), [""])
