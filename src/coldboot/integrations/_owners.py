"""Whose a plug-in's task is, and what belongs to that owner and is shown to no other: windows, notes and effects."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from hashlib import sha256
from typing import Any

from coldboot.base import data
from coldboot.effects.keys import Key
from coldboot.effects.model import Effect
from coldboot.effects.register import EffectFacts
from coldboot.memory.notes.recall import Line
from coldboot.store.kinds import Facts, Kind
from coldboot.store.model import ITEMS, Space
from coldboot.store.transaction import Mode, retried
from coldboot.workspace.facade import Workspace
from coldboot.workspace.internals import internals

EFFECT_OWNERS = Space("plugin.effect", history=True, kept=True)  # by the digest of a key, and tagged with its owner
WINDOW_OWNERS = Space("plugin.window", history=True, kept=True)  # by the digest of a name
EFFECT_OWNED = Kind("plugin.effect", Facts, "A plug-in noted which conversation had asked for an effect.")
WINDOW_OWNED = Kind("plugin.window", Facts, "A plug-in gave a named window to its first user.")
_NOTES_BUDGET = 1000  # the window is only searched, so this is how much of it is read at each note


@dataclass(frozen=True)
class Owner:
    """What the application has said about whose task this is. With nothing said, a task sees no other."""

    single_user: bool = False  # everything in the workspace is one user's
    user: str | None = None
    window: str | None = None
    conversation: str | None = None
    turns: tuple[str, ...] = ()  # the framework's ids for the runs in its history, and last for this one

    @property
    def name(self) -> str | None:
        """A digest that is the same for tasks which share their notes and variables."""
        given = {"user": self.user, "window": self.window, "conversation": self.conversation}
        return next((digest(kind, name) for kind, name in given.items() if name is not None), None)


def digest(*parts: object) -> str:
    return sha256(ascii(list(parts)).encode()).hexdigest()[:32]


def window_for(ws: Workspace, name: str, user: str | None) -> str:
    """The window that a user gets under a name. It is its first user's, and any other gets one of their own.

    Runs with no user count as one more.
    """
    key, owner = digest(name), digest(user)

    def attempt() -> str:
        with internals(ws).session.begin() as transaction:
            if known := transaction.get(WINDOW_OWNERS, key):
                return name if known.tag == owner else f"{name[:50]}-{digest(name, user)[:12]}"
            transaction.put(WINDOW_OWNERS, key, {}, tag=owner)
            transaction.commit(WINDOW_OWNED, "gave a window to its first user")
            return name

    return retried(attempt)


class OwnNotes:
    """One owner's notes. They are the items of a window, which keeps them out of the project's notes and out of git."""

    def __init__(self, ws: Workspace, owner: str) -> None:
        self._ws = ws
        self._window = ws.context(f"notes-{owner}", budget=_NOTES_BUDGET)

    def add(self, text: str) -> str:
        return self._window.add(text, kind="document", author="note").id

    def recall(self, query: str, budget: int) -> list[Line]:
        return self._window.recall_lines(query, budget)

    def entry_of(self, line: Line) -> int | None:
        record = internals(self._ws).store.record(ITEMS, f"{self._window.name}/{line.key}", on=self._ws.branch)
        return record.origin if record else None

    def delete(self) -> None:
        self._window.delete()


class OwnEffects:
    """One owner's effects. A key blocks for the whole workspace, but only its owner sees its arguments and result.

    `turns` has the ids of the runs in a task's message history, and last its own. What they asked for is its too.
    """

    def __init__(self, ws: Workspace, owner: str, turns: Sequence[str]) -> None:
        self._inner = internals(ws)
        self._owner = owner
        self._turns = [digest(each) for each in turns]

    def __contains__(self, key: str) -> bool:
        record = self._inner.store.record(EFFECT_OWNERS, digest(key))
        return record is not None and (record.tag == self._owner or record.value["turn"] in self._turns)

    def adopt(self, key: str, arguments: Mapping[str, Any]) -> None:
        """Record an effect as this owner's, unless what the ledger has is another's request with other arguments."""
        register = self._inner.ledger.register
        effect = register.get(key) or register.get(key.as_given if isinstance(key, Key) else key)
        if effect and key not in self and _has_arguments(effect, arguments):
            with self._inner.session.begin() as transaction:
                value = {"entry": effect.seq, "turn": self._turns[-1] if self._turns else None}
                transaction.put(EFFECT_OWNERS, digest(key), value, tag=self._owner, mode=Mode.BLIND)
                transaction.commit(EFFECT_OWNED, f"noted whose effect that of entry {effect.seq} is")

    def newest(self, limit: int) -> Iterator[Effect]:
        store = self._inner.store
        records = store.tagged(EFFECT_OWNERS, self._owner, limit)
        keys = (store.facts(each.value["entry"], EffectFacts).key for each in records)
        return filter(None, map(self._inner.ledger.register.get, keys))


class Chat:
    """The caller of an effect in a framework that keeps its own history: one thread or session."""

    is_operator = False

    def __init__(self, ws: Workspace, id: object) -> None:
        self.ws = ws
        # A tenant's are all its own. With no id, nothing tells this call's conversation from another.
        self._effects = (
            None if ws.tenant else OwnEffects(ws, digest("chat", os.urandom(8) if id is None else str(id)), ())
        )

    def adopt(self, key: str, arguments: Mapping[str, Any]) -> None:
        if self._effects is not None:
            self._effects.adopt(key, arguments)

    def owns(self, key: str) -> bool:
        return self._effects is None or key in self._effects


def _has_arguments(effect: Effect, arguments: Mapping[str, Any]) -> bool:
    recorded = effect.requested or effect.arguments
    for name in recorded.keys() & arguments.keys():
        with suppress(data.NoStoredForm):  # an ignored one, of which nothing is on record
            if data.encode(arguments[name]) != data.encode(recorded[name]):
                return False
    return True
