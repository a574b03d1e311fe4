"""CHOFF markers as instructions to a window.

`state`, `pattern` and `context` change its settings. `branch`, `branch_end` and `merge` act on real branches.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, count, pairwise
from typing import Any

from coldboot.base.errors import BadInput, Conflict, NotFound
from coldboot.context.choff import Marker, parse
from coldboot.context.skills import Skills
from coldboot.context.window.contents import SETTINGS, SKILL, Slot, WindowFacts, apply_marker, quote_of, short_name
from coldboot.context.window.edit import Edit
from coldboot.memory.notes import Notes
from coldboot.store import branches
from coldboot.store.kinds import Kind
from coldboot.store.model import BRANCHES, MAIN
from coldboot.store.session import Session
from coldboot.store.transaction import Mode

_LOADED = "loaded"  # the items that the current context brought in
_MOST_NOTES = 20
BRANCH = Kind("context.branch", WindowFacts, "A CHOFF marker moved a window to another branch.")
MAX_DEPTH = 30
MAX_MOVES = 200  # in one text
_MOVES = ("branch", "branch_end", "merge")


@dataclass
class Stretch:
    """Text that belongs to one branch, with the markers in it that set the configuration."""

    opens: Marker | None = None
    text: str = ""
    settings: list[Marker] = field(default_factory=list)
    closes: Marker | None = None
    beside: str | None = None  # the open branch of which the one that it opens is a sibling


def stretches(text: str) -> Iterator[Stretch]:
    """A text, cut where it changes branch. Joined, they are the text again. Markers in code do nothing."""
    markers = [each for each in parse(text).markers if short_name(each.name)]
    if sum(each.kind in _MOVES for each in markers) > MAX_MOVES:
        raise BadInput(f"The text opens, ends or merges over {MAX_MOVES} branches.", hint="Add it in smaller parts.")
    stretch, start = Stretch(), 0
    for marker in markers:
        if marker.kind not in _MOVES:
            stretch.settings.append(marker)
        elif marker.kind != "branch":
            end = marker.end if text[marker.end :].strip() else len(text)
            stretch.text, stretch.closes = text[start:end], marker
            yield stretch
            stretch, start = Stretch(), end
        elif text[start : marker.start].strip():
            stretch.text = text[start : marker.start]
            yield stretch
            stretch, start = Stretch(opens=marker), marker.start
        else:
            stretch.opens = marker
    if start < len(text):
        stretch.text = text[start:]
        yield stretch


def with_siblings(parts: list[Stretch]) -> list[Stretch]:
    """A branch that is opened straight after another in one text is its sibling.

    It is inside that one only if the text goes on to end that one, or to merge both, the inner first.
    """
    for place, (before, stretch) in enumerate(pairwise(parts), 1):
        if before.opens and stretch.opens and not before.closes:
            outer, inner = short_name(before.opens.name), short_name(stretch.opens.name)
            closed = [short_name(each.closes.name) for each in parts[place:] if each.closes]
            ended = [short_name(e.closes.name) for e in parts[place:] if e.closes and e.closes.kind == "branch_end"]
            if not (outer in ended or (inner in closed and outer in closed[closed.index(inner) :])):
                stretch.beside = outer
    return parts


def steer(edit: Edit, markers: Iterable[Marker], skill: str | None) -> None:
    """Apply markers to the settings. A new context brings in its skill and notes, in place of the last one's."""
    contents, before = edit.contents, edit.contents.settings.get("context")
    for marker in markers:
        apply_marker(contents.settings, marker)
    if (context := contents.settings.get("context")) == before:
        return
    for id in contents.settings.pop(_LOADED, ()):
        if id in contents.slots:
            contents.leave(contents.slots[id])
    loaded = [add_skill(edit, skill)] if skill else []
    room = edit.budget // 4
    for note in Notes(contents.session, edit.layout.count).list(topic=context, limit=_MOST_NOTES):
        if (room := room - edit.layout.count(note.text) - 16) < 0:
            edit.add("document", f"[More notes are in this topic: `coldboot notes list` with --topic {context}]")
            break
        loaded.append(edit.add("quote", note.id, quote=quote_of(contents.session, "note", note.id, refresh=True)))
    if loaded:
        contents.settings[_LOADED] = [each.id for each in loaded]


def load_module(skills: Skills, markers: Iterable[Marker]) -> str | None:
    """Activate the skill that the last `context` names, if there is one. This is a commit of its own."""
    for marker in [each for each in markers if each.kind == "context"][-1:]:
        with suppress(NotFound):
            return skills.load(short_name(marker.name), by_model=True).name
    return None


def add_skill(edit: Edit, name: str) -> Slot:
    """Show a skill's text. It is pinned if there is room, since an agent would not notice losing it."""
    quote = {"kind": SKILL, "name": name}
    slot = next((each for each in edit.contents.slots.values() if each.content.quote == quote), None)
    slot = slot or edit.add("skill", name, quote=quote)
    slot.form = "whole"
    edit.pin(slot, edit.can_pin(slot))
    return slot


class SideBranches:
    """The branches that one window's markers have opened, and which it is on. This is state of its home branch."""

    def __init__(self, home: Session, window: str) -> None:
        self._home = home
        self._window = window
        self._key = f"{window}/lines@{home.branch}"
        record = home.store.record(SETTINGS, self._key, on=home.branch)
        stored: dict[str, Any] = record.value if record else {"open": [], "unmerged": {}}
        self._unmerged: dict[str, str] = {id: name for id, name in stored["unmerged"].items() if self._exists(name)}
        self._open: list[str] = [id for id in stored["open"] if id in self._unmerged]
        self._eldest: dict[str, str] = stored.get("eldest", {})  # for each sibling, the first of its kind

    def _exists(self, branch: str) -> bool:
        return branch == MAIN or self._home.store.record(BRANCHES, branch) is not None

    @property
    def session(self) -> Session:
        return self._home.on(self._unmerged[self._open[-1]]) if self._open else self._home

    def line(self) -> str:
        ended = [id for id in self._unmerged if id not in self._open]
        said = [f"Open branches: {', '.join(self._open)}, so it is on {self.session.branch}."] if self._open else []
        return " ".join([*said, *([f"Not merged: {', '.join(ended)}."] if ended else [])])

    def move(self, marker: Marker, beside: str | None = None) -> str | None:
        """Act on a `branch`, `branch_end` or `merge`. If that cannot be done, returns what to tell the agent."""
        id = short_name(marker.name)
        if marker.kind == "branch":
            if beside and self._open[-1:] == [beside]:
                self._eldest[id] = self._eldest.setdefault(beside, self._open.pop())
            problem = self._enter(id)
        elif id not in self._unmerged:
            return f"There is no branch {id} to {'merge' if marker.kind == 'merge' else 'end'}."
        else:
            # To merge a sibling is to choose it, so the window leaves whichever of them it is on.
            kin = [
                e
                for e in self._open
                if e == id or (marker.kind == "merge" and self._eldest.get(e, e) == self._eldest.get(id))
            ]
            self._open = self._open[: self._open.index(kin[0])] if kin else self._open
            problem = self._merge(id) if marker.kind == "merge" else None
        with self._home.begin() as transaction:
            value: dict[str, Any] = {"open": self._open, "unmerged": self._unmerged}
            value["eldest"] = {id: first for id, first in self._eldest.items() if id in self._unmerged}
            transaction.put(SETTINGS, self._key, value, tag=branches.EITHER, mode=Mode.BLIND)
            summary = f"window {self._window} is on {self.session.branch}"
            transaction.commit(BRANCH, summary, WindowFacts(window=self._window))
        return problem

    def _enter(self, id: str) -> str | None:
        """Fork a branch, or take up again one that ended without a merge."""
        if id in self._open:
            del self._open[self._open.index(id) + 1 :]
            return None
        if len(self._open) >= MAX_DEPTH:
            return f"Branch {id} was not opened: {MAX_DEPTH} are open already."
        if id not in self._unmerged:
            base = f"{self._window}.{re.sub(r'[^0-9A-Za-z_-]+', '-', id)}"
            names = chain([base], (f"{base}-{number}" for number in count(2)))
            name = next(each for each in names if not self._exists(each))
            branches.fork(self._home.store, self.session.author(), name)
            self._unmerged[id] = name
        self._open.append(id)
        return None

    def _merge(self, id: str) -> str | None:
        try:
            branches.merge(self._home.store, self.session.author(), self._unmerged[id], None)
        except Conflict as conflict:
            if not conflict.names:
                raise
            return f"{conflict} To settle it: `coldboot branch merge {self._unmerged[id]} --prefer ours|theirs`."
        del self._unmerged[id]
        return None
