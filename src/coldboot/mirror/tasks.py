"""Tasks as cards: one for each change, with the title as its text. No card carries evidence."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from coldboot.base.errors import BadInput
from coldboot.base.text import one_line
from coldboot.mirror.cards import Card, CardKind, Taken, broken, parse, redacted, split
from coldboot.project.checks import is_name
from coldboot.project.tasks import (
    ERASED,
    MAX_DESCRIPTION,
    MAX_LINKS,
    MAX_TITLE,
    OPEN,
    STATUSES,
    TASKS,
    Revision,
    StoredTask,
    reaches,
)
from coldboot.store.kinds import Facts, Kind
from coldboot.store.model import Version
from coldboot.store.queries import Snapshot
from coldboot.store.transaction import Transaction

_ID = re.compile(r"[a-z0-9][a-z0-9_-]{0,39}")
_REVISION = re.compile(r"[0-9]{1,9}\.[0-9]{1,9}\.[0-9a-f]{0,200}")
_SUPERSEDED = "A later file of task {} stands in its place. Edit that one, or use `coldboot task`."
_LOOP = "Task {} would wait for itself. Take a dependency out with `coldboot task edit`."


class TaskCardFacts(Facts):
    file: str
    task: str
    edited: bool  # by a person


TASK = Kind("mirror.task", TaskCardFacts, "A change to a task was taken in from the mirror.")


class TaskCards(CardKind):
    name = "task"
    space = TASKS
    is_piecemeal = False  # whether dependencies make a loop shows only in all of them together

    def subject(self, card: Card) -> str:
        return card.need("id")

    def label(self, card: Card) -> str:
        return f"{card.need('status')} {self.subject(card)}"

    def card(self, snapshot: Snapshot, version: Version) -> Card | None:
        record = snapshot.read(version)
        if record.erased:
            return None
        task = StoredTask.of(record)
        return Card.of(
            task.title,
            kind=self.name,
            id=task.id,
            status=task.status,
            checks=task.checks,
            after=task.after,
            actor=redacted(task.actor),
            run=redacted(task.run),
            revision=str(task.revision),
            edits=task.edits,
            priority=None if task.priority is None else f"P{task.priority}",
            description=task.description,
            imported=task.imported,
        )

    def check(self, card: Card) -> None:
        _task(card)

    def take(self, cards: Sequence[Card]) -> Taken:
        by_task = defaultdict(list)
        for card in cards:
            by_task[self.subject(card)].append(card)
        skipped: dict[str, str] = {}
        changed = {}
        latest = {id: max(found, key=lambda card: _task(card).order) for id, found in by_task.items()}
        with self.session.begin() as transaction:
            for id, found in by_task.items():
                current = _current(transaction, id)
                winner, lost = _settle(current, found)
                skipped |= {card.file: _SUPERSEDED.format(id) for card in lost}
                if winner != current:
                    changed[id] = winner

            def after(id: str) -> Iterable[str]:
                task = changed.get(id) or _current(transaction, id)
                return task.after if task else ()

            for id in sorted(changed):
                if reaches(changed[id].after, id, after):
                    del changed[id]
                    skipped[latest[id].file] = _LOOP.format(id)
        for id, task in changed.items():
            self._write(task, latest[id])
        return Taken(skipped=skipped)

    def _write(self, task: StoredTask, card: Card) -> None:
        """Each task has an entry of its own, so that it can be erased alone."""
        with self.session.begin() as transaction:
            current = _current(transaction, task.id)
            if current is None or current.order < task.order:
                task.put(transaction)
                summary = f"took in that {task.id} is {task.status}, from {card.file}"
                transaction.commit(TASK, summary, TaskCardFacts(file=card.file, task=task.id, edited=bool(card.edit)))

    def blanked(self, snapshot: Snapshot, card: Card, key: str) -> Card | None:
        """Its title and description go. The rest stays, so that no clone takes it for unfinished."""
        return Card({name: each for name, each in card.fields.items() if name != "description"}) if card.text else None


def tasks_in(content: str, file: str) -> Iterator[StoredTask]:
    """What a file says of tasks, as far as an intake would accept it."""
    with suppress(BadInput):
        for piece in split(content):
            if (card := parse(piece, file)).kind == TaskCards.name:
                yield _task(card)


def _current(transaction: Transaction, id: str) -> StoredTask | None:
    record = transaction.get(TASKS, id)
    return StoredTask.of(record) if record else None


def _task(card: Card) -> StoredTask:
    id, status = card.need("id"), (card.get("status") or OPEN).strip().lower()
    checks, after, revision = card.all("checks"), card.all("after"), card.get("revision") or "0.0."
    title = " ".join(redacted(card.text).split())
    if not all(map(_ID.fullmatch, [id, *after])) or redacted(id) != id:
        raise broken("a task's id is up to 40 small letters, digits and dashes")
    if status not in STATUSES:
        raise broken(f"its status is not one of {', '.join(STATUSES)}")
    if max(len(checks), len(after)) > MAX_LINKS or not all(map(is_name, checks)):
        raise broken(f"its checks and after have to be lists of up to {MAX_LINKS} names")
    if not _REVISION.fullmatch(revision):
        raise broken("its revision is not like 0.2.1f3a9c00")
    if len(title) > 2 * MAX_TITLE or (card.edit and not title):  # redacting can make one longer
        raise broken(f"its text, which is the title, has to have 1 to {MAX_TITLE:,} characters")
    round, step, nonce = Revision.parse(revision)
    actor, run = (one_line(redacted(card.get(name)), 200) or None for name in ("actor", "run"))
    task = StoredTask(id, status, checks=checks, after=after, actor=actor, run=run, source=card.file)
    priority, description = card.get("priority") or "", redacted(card.get("description") or "")[:MAX_DESCRIPTION]
    task = replace(task, description=description, imported=one_line(card.get("imported") or "", 20))
    task = replace(task, priority=int(priority[-1]) if re.fullmatch("[Pp]?[0-4]", priority) else None)
    edits = [one_line(each, 20) for each in card.all("edits")[-MAX_LINKS:]]
    if card.edit:
        edits.append(card.edit)
    return replace(
        task, title=title or task.title, edits=edits, revision=Revision(round, step, nonce + (card.edit or ""))
    )


def _settle(current: StoredTask | None, cards: list[Card]) -> tuple[StoredTask, list[Card]]:
    """The version that stands, on which every clone agrees, and the edits that come too late to count."""
    arrivals = [(card, _task(card)) for card in cards]
    winner = max([*filter(None, [current]), *(task for _, task in arrivals)], key=lambda task: task.order)
    if current and current.title == ERASED:  # an older commit's files must not bring it back
        winner = current if winner.order <= current.order else replace(winner, title=ERASED, description="")
    seen = {*winner.edits, *(current.edits if current else ())}
    lost = [card for card, _ in arrivals if card.edit and card.edit not in seen]
    if current and winner is not current and winner.status == current.status:
        # A new title leaves a claim as it was, and evidence too, unless other checks are now asked for.
        is_same_claim = (winner.actor, winner.run) == (current.actor, current.run)
        if winner.checks == current.checks and (current.evidence or is_same_claim):
            kept = {
                name: getattr(current, name) for name in ("evidence", "doubts", "worktree", "actor", "run", "source")
            }
            winner = replace(winner, **kept)
    return winner, lost
