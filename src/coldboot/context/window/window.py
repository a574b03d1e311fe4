"""A context window as its users see it."""

import re
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import date, datetime
from typing import Any, NamedTuple, Self

from coldboot.base import secrets
from coldboot.base.errors import BadInput, Refused
from coldboot.context.skills import Skills
from coldboot.context.window import layout, steering
from coldboot.context.window.contents import (
    MAX_ITEM_BYTES,
    RENDER,
    SETTINGS,
    SKILL,
    Contents,
    Item,
    Stance,
    WindowFacts,
    delete_window,
    quote_of,
    set_pattern,
    stance_in,
)
from coldboot.context.window.edit import Edit, Redact, Rendered, Summarise, checked_item, clean, recall_items, render
from coldboot.context.window.messages import STYLES, WindowMessage
from coldboot.memory.notes.note import checked_text
from coldboot.memory.notes.recall import Line
from coldboot.store.kinds import Kind
from coldboot.store.model import check_count, check_key
from coldboot.store.session import Session

ADD = Kind("context.add", WindowFacts, "An item was added to a window.", noun="item added to a window")
QUOTE = Kind("context.quote", WindowFacts, "A variable, a key or a note was quoted in a window.")
LOAD = Kind("context.load", WindowFacts, "A skill's text was put in a window.")
UNLOAD = Kind("context.unload", WindowFacts, "A skill's text was taken out of a window.")
INHERIT = Kind("context.inherit", WindowFacts, "A window took over another's pinned items and patterns.")
CONFIGURE = Kind("context.configure", WindowFacts, "A window's settings were changed.")
PIN = Kind("context.pin", WindowFacts, "An item was pinned in its window.")
UNPIN = Kind("context.unpin", WindowFacts, "An item was unpinned.")
PROMOTE = Kind("context.promote", WindowFacts, "A stored item was brought back into its window.")
DEMOTE = Kind("context.demote", WindowFacts, "An item was taken out of its window.")
_NAME = re.compile(r"\w[\w.-]{0,63}")


@dataclass(frozen=True)
class Cost:
    item: str  # an item's id, `pulled` for what requests brought back, or `notices`
    turns: int  # the renders that it was part of
    tokens: int  # over all of them


class Window:
    """`ws.context`. Each call reads it from the store and commits what it changes, so a kill loses none."""

    def __init__(
        self,
        session: Session,
        skills: Callable[[Session], Skills],
        count: Callable[[str], int],
        name: str,
        *,
        budget: int | None,
        choff: bool | None,
        summarise: Summarise | None,
    ) -> None:
        if not isinstance(name, str) or not _NAME.fullmatch(name):
            raise BadInput(f"{str(name)[:80]!r} cannot name a window.", hint="Use up to 64 letters, digits, . - and _.")
        if summarise is not None and not callable(summarise):
            raise BadInput("summarise is not a function.", hint="Pass one that takes a list of items and returns text.")
        self.name = name
        self._home = session
        self._skills = skills
        self._count = layout.cached_counter(count)
        self._summarise = summarise
        self._redact: Redact = secrets.redact
        self._lock = threading.RLock()
        given = {"budget": budget if budget is None else check_count("budget", budget), "choff": choff}
        if choff not in (None, True, False):
            raise BadInput(f"choff is {choff!r}.", hint="Give True or False.")
        self._given = {setting: value for setting, value in given.items() if value is not None}

    @contextmanager
    def _open(self, *, writing: bool) -> Iterator[Edit]:
        self._home.require("context")
        with self._lock:
            session = steering.SideBranches(self._home, self.name).session
            with session.begin() if writing else session.view() as transaction:
                contents = Contents(session, transaction, self.name)
                contents.settings |= self._given
                if "budget" not in contents.settings:
                    raise BadInput(
                        f"There is no window {self.name!r} on branch {session.branch} yet, and no budget to start one.",
                        hint="Add an item with a budget in tokens. `coldboot context list` shows the windows.",
                    )
                yield Edit(contents, self._count, contents.settings["budget"], self._summarise if writing else None)

    @contextmanager
    def _change(self, kind: Kind[WindowFacts], what: str, *, settle: bool = True) -> Iterator[Edit]:
        with self._open(writing=True) as edit:
            yield edit
            if settle:
                edit.settle()
            summary = f"window {self.name}: {kind.removeprefix('context.')} {what}"
            edit.contents.commit(kind, summary, WindowFacts(window=self.name))

    @property
    def branch(self) -> str:
        """The branch that it is on now, which CHOFF markers can change."""
        return steering.SideBranches(self._home, self.name).session.branch

    @property
    def budget(self) -> int:
        with self._open(writing=False) as edit:
            return edit.budget

    @property
    def stance(self) -> Stance:
        """The state, patterns and context that CHOFF markers have set."""
        with self._open(writing=False) as edit:
            return stance_in(edit.contents.settings)

    # Adding

    def add(
        self,
        text: str | dict[str, Any],
        *,
        kind: str = "user",
        author: str | None = None,
        at: datetime | date | str | None = None,
        thread: str | None = None,
        tool: str | None = None,
        call_id: str | None = None,
        pin: bool | None = None,
    ) -> Item:
        """Add an item. A `system` one is pinned unless `pin=False`, and a `user` one brings back what it calls for.

        A `tool_call` names its `tool`, and its text is the arguments. A `tool_result` answers the call that has its
        `call_id`, or else the latest one of its `tool`. Parallel calls that have ids need them here too.
        """
        said, fields = checked_item(
            kind, text, at, self._redact, author=author, thread=thread, tool=tool, call_id=call_id
        )
        pinned = kind == "system" if pin is None else pin
        with self._lock:
            if kind == "assistant" and self._follows_markers():
                return self._follow_markers(said, fields, pinned)
            with self._change(ADD, kind) as edit:
                slot = edit.add(kind, said, **fields)
                if pinned:
                    edit.pin(slot)
                if kind == "user":
                    edit.pull(said, slot.content.order, is_wanted=False)
        return edit.item(slot)

    def _follows_markers(self) -> bool:
        if "choff" in self._given:
            return bool(self._given["choff"])
        record = self._home.store.record(SETTINGS, f"{self.name}/choff", on=self.branch)
        return bool(record and record.value)

    def _follow_markers(self, text: str, fields: dict[str, str], pinned: bool) -> Item:
        """Add a reply in stretches, acting on its markers. What cannot be done is told to the agent."""
        with self._change(CONFIGURE, "choff"):  # before any fork, so that every branch has the settings
            pass
        sides = steering.SideBranches(self._home, self.name)
        for stretch in steering.with_siblings(list(steering.stretches(text))):
            problems, skill = [stretch.opens and sides.move(stretch.opens, stretch.beside)], None
            try:
                skill = steering.load_module(self._skills(sides.session), stretch.settings)
            except (BadInput, Refused) as error:
                problems.append(str(error))
            with self._change(ADD, "assistant") as edit:
                slot = edit.add("assistant", stretch.text, **fields)
                edit.pin(slot, pinned)
                steering.steer(edit, stretch.settings, skill)
            for problem in filter(None, [*problems, stretch.closes and sides.move(stretch.closes)]):
                self.add(f"[{problem}]", kind="document")
        return edit.item(slot)

    def quote(
        self,
        *,
        variable: str | None = None,
        key: str | None = None,
        note: str | None = None,
        refresh: bool = True,
        pin: bool = False,
    ) -> Item:
        """Show a variable's description, a key's value or a note. When it changes it is refreshed, or else marked."""
        named = {
            kind: name for kind, name in (("variable", variable), ("key", key), ("note", note)) if name is not None
        }
        if len(named) != 1:
            raise BadInput("A quote is of one thing.", hint="Give one of variable=, key= and note=.")
        ((kind, name),) = named.items()
        with self._change(QUOTE, kind) as edit:
            slot = edit.add("quote", name, quote=quote_of(edit.contents.session, kind, name, refresh=refresh))
            edit.pin(slot, pin)
        return edit.item(slot)

    def load(self, skill: str) -> Item:
        """Activate a skill, and show its text."""
        loaded = self._skills(steering.SideBranches(self._home, self.name).session).load(skill)
        with self._change(LOAD, loaded.name) as edit:
            slot = steering.add_skill(edit, loaded.name)
        return edit.item(slot)

    def unload(self, skill: str) -> None:
        with self._change(UNLOAD, check_key("skill's name", skill), settle=False) as edit:
            self._skills(edit.contents.session).unload(skill)
            for slot in list(edit.contents.slots.values()):
                if slot.content.quote == {"kind": SKILL, "name": skill}:
                    edit.contents.leave(slot)

    def inherit(self, name: str) -> list[Item]:
        """Take over another window's pinned items, and its CHOFF patterns. Doing so again adds only what is new."""
        other = Window(self._home, self._skills, self._count, name, budget=None, choff=None, summarise=None)
        with other._open(writing=False) as theirs, self._change(INHERIT, name) as edit:
            taken = []
            for slot in (each for each in theirs.contents.in_order() if each.pinned):
                if (own := edit.contents.find(slot.id)) is None:
                    own = edit.contents.add(replace(slot.content, topic=self.name), slot.id)
                    edit.contents.derive(own, theirs.contents, [slot])
                edit.pin(own)
                taken.append(own)
            for pattern, flow in stance_in(theirs.contents.settings).patterns.items():
                set_pattern(edit.contents.settings, pattern, flow)
        return list(map(edit.item, taken))

    # Moving

    def pin(self, id: str) -> None:
        """Keep an item in the window, whole, until `unpin`. Raises Refused if the pinned items would not fit."""
        with self._change(PIN, _id(id)) as edit:
            edit.pin(edit.contents.get(id))

    def unpin(self, id: str) -> None:
        """Let an item be collected again. It works while the pins do not fit, as after a merge."""
        with self._change(UNPIN, _id(id), settle=False) as edit:
            edit.pin(edit.contents.get(id), False)

    def promote(self, id: str) -> Item:
        """Bring an item back whole, making room if need be. Raises Refused if the budget can never hold it."""
        with self._change(PROMOTE, _id(id)) as edit:
            slot = edit.contents.get(id)
            edit.contents.join(slot)
            slot.form, slot.used = "whole", edit.contents.tick()
            edit.settle()
            if not edit.layout.shows(id):
                raise Refused(
                    f"Item {id} has {self._count(slot.text):,} tokens, more than window {self.name!r} has room for.",
                    hint=f"Read it with `coldboot context get {id}`, or raise the budget.",
                )
        return edit.item(slot)

    def demote(self, id: str) -> None:
        """Take an item out of the window, with its call or result. It stays in the store."""
        with self._change(DEMOTE, _id(id)) as edit:
            if (slot := edit.contents.get(id)).pinned:
                raise Refused(f"Item {id} is pinned.", hint="Unpin it first.")
            edit.contents.leave(slot)

    # Reading

    def get(self, id: str) -> Item:
        """An item, whole, wherever it is."""
        with self._open(writing=False) as edit:
            return edit.item(edit.contents.get(_id(id)))

    def items(self, *, stored: bool = False) -> list[Item]:
        """Those in the window, in order. `stored=True` adds those that have left it."""
        with self._open(writing=False) as edit:
            contents = edit.contents
            slots = (
                sorted(map(contents.get, contents.every_id()), key=lambda each: each.content.order) if stored else []
            )
            return list(map(edit.item, slots or contents.in_order()))

    def costs(self) -> list[Cost]:
        """What each item has cost in tokens over the turns that it stayed, the dearest first. A turn is a render."""
        turns, tokens = Counter[str](), Counter[str]()
        with self._open(writing=False):  # a name that no window has is an error here too
            for entry in self._home.store.entries(RENDER):  # on every branch: no undo or merge gives tokens back
                if entry.facts.window == self.name:
                    turns.update(entry.facts.charged.keys())
                    tokens.update(entry.facts.charged)
        return [Cost(item, turns[item], spent) for item, spent in tokens.most_common()]

    def render(self, query: str | None = None, *, style: str = "openai", charge: bool = True) -> Rendered:
        """The window as messages, within its budget. A `query` brings back what it calls for, as a request would.

        `charge=False` is a look that counts as no turn and writes nothing.
        """
        if not isinstance(style, str) or style not in STYLES:
            raise BadInput(f"There is no style {style!r}.", hint=f"Use one of: {', '.join(STYLES)}.")
        with self._open(writing=charge) as edit:
            return render(edit, None if query is None else clean(query), style, charge=charge)

    # For the plug-ins

    def with_redactor(self, redact: Redact) -> Self:
        """Have this object redact what is added with another function."""
        self._redact = redact
        return self

    def plain_messages(self) -> list[WindowMessage]:
        """`render`, but in no API's shape, and with each message's item."""
        with self._open(writing=True) as edit:
            render(edit, None, "openai", charge=True)
            return edit.layout.messages()

    def recall_lines(self, query: str, budget: int) -> list[Line]:
        """The items that best match a query, whether or not they are in the window. Nothing moves."""
        with self._open(writing=False) as edit:
            return recall_items(edit.layout, checked_text(query, "query", MAX_ITEM_BYTES), budget)

    def clear(self) -> None:
        """Take all of its items away, the pinned and the stored too. Its budget and its CHOFF setting stay."""
        self._home.require("context")
        delete_window(self._home, self.name, keeping=("budget", "choff"))

    def delete(self) -> None:
        """Take it off the branch. Like any change of state, that can be undone, and stays in the journal."""
        self._home.require("context")
        delete_window(self._home, self.name)


def _id(id: str) -> str:
    return check_key("item id", id, 40)


class Outline(NamedTuple):
    text: str
    entries: list[int]  # that it quotes


def outline(session: Session, name: str) -> Outline | None:
    """A window's budget, CHOFF state and branches in a line. None if the session's branch has no such window."""
    sides = steering.SideBranches(session, name)
    records = session.store.records(SETTINGS, f"{name}/", on=sides.session.branch)
    settings = {each.key.partition("/")[2]: each.value for each in records if not each.erased}
    if "budget" not in settings:
        return None
    said = [f"{settings['budget']:,} tokens{', with CHOFF' if settings.get('choff') else ''}."]
    said += [stance_in(settings).line().strip("[]"), sides.line()]
    return Outline(" ".join(filter(None, said)), [each.origin for each in records])


def window_names(session: Session) -> list[str]:
    keys = session.store.versions(SETTINGS, on=session.branch)
    return [name for name, _, setting in (key.partition("/") for key in keys) if setting == "budget"]
