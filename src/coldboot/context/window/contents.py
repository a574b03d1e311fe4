"""What a window holds, and where.

An item's content is written once. Whether it is in the window, and whether it is pinned, are keys of their own, so
branches merge them by union and a new process reads only what is in the window.
"""

import json
import os
import time
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from datetime import datetime
from functools import partial
from typing import Any, Literal

from xxhash import xxh3_64_hexdigest

from coldboot.base import data, secrets
from coldboot.base.errors import NotFound
from coldboot.base.text import counted, one_line
from coldboot.context.choff import Marker
from coldboot.context.skills import active_skills
from coldboot.memory.notes.note import is_live
from coldboot.runtime.host.records import VARIABLES, written_by
from coldboot.runtime.host.variables import variable_of
from coldboot.store import chain, search
from coldboot.store.branches import EITHER
from coldboot.store.kinds import QUOTED, F, Facts, Kind, Quoting
from coldboot.store.kv import KV
from coldboot.store.model import ITEMS, NOTES, Record, Space, check_key
from coldboot.store.queries import Queries
from coldboot.store.session import Session
from coldboot.store.transaction import Mode, Transaction, retried

SLOTS = Space("slot")  # WINDOW/ID, while the item is in the window
PINS = Space("pin")  # WINDOW/ID
SETTINGS = Space("window")  # WINDOW/NAME
NEVER_ERASED = ("budget", "choff", "collected")  # settings that share an entry with an item, and must outlive it
ITEM_KINDS = ("system", "user", "assistant", "tool_call", "tool_result", "document")
MAX_ITEM_BYTES = 8 << 20
RESULT = "r"  # a result's id is that of its call with this after it
Form = Literal["whole", "pointer", "stored"]
_State = dict[tuple[Space, str], str]


class WindowFacts(Facts):
    window: str


class RenderFacts(WindowFacts):
    tokens: int
    budget: int
    charged: Mapping[str, int]  # the tokens of each item


class DerivedFacts(WindowFacts, Quoting):
    pass


RENDER = Kind("context.render", RenderFacts, "A window was rendered for a model.", noun="render of a window")
DELETE = Kind("context.delete", WindowFacts, "A window was cleared or deleted.", work="bookkeeping")
DERIVED = Kind(
    "context.derived", DerivedFacts, "A summary or a copy was made of a window's items.", quoted=(QUOTED, chain.VALUE)
)


@dataclass(frozen=True)
class Content:
    """An item as it is stored."""

    kind: str  # one of KINDS, or quote, skill or summary
    text: str
    topic: str  # its window
    thread: str
    author: str | None
    at: str
    order: int
    tool: str | None = None
    call_id: str | None = None  # as the model's API knows the call
    quote: dict[str, Any] | None = None
    under: list[str] = field(default_factory=list)  # marks of the CHOFF context and states when it was added

    @classmethod
    def stored(cls, value: dict[str, Any]) -> "Content":
        return cls(**{each.name: value[each.name] for each in fields(cls)})


@dataclass
class Slot:
    """An item as one operation sees it. `text` is the content's, or for a quote what the store says now."""

    id: str
    content: Content
    text: str
    form: Form = "whole"
    used: int = 0  # when it was last asked for, on the scale of `order`
    pinned: bool = False
    stale: bool = False

    @property
    def unit(self) -> str:
        """What a call and its result have in common."""
        return self.id.removesuffix(RESULT)


@dataclass(frozen=True)
class Item:
    """An item as users see it."""

    id: str
    kind: str
    text: str  # whole, wherever it is
    author: str | None
    at: datetime
    tokens: int  # of its text
    form: Form  # in the window whole, as a pointer, or only in the store
    pinned: bool
    stale: bool  # it quotes a version that the store has moved on from
    tool: str | None
    call_id: str | None


class Contents:
    """A window's part of one transaction. It is read once, changed in memory and written as a difference."""

    def __init__(self, session: Session, transaction: Transaction, name: str) -> None:
        self.session = session
        self.name = name
        self.slots: dict[str, Slot] = {}
        self._transaction = transaction
        self._new: dict[str, Content] = {}
        self._sources: dict[str, list[tuple[str, str]]] = {}  # of new items that repeat others: branches and keys
        with session.store.snapshot() as snapshot:
            places, pins, self.settings = (self._read(snapshot, space) for space in (SLOTS, PINS, SETTINGS))
            found = {id: self._content(snapshot, id) for id in places.keys() | pins.keys()}
        for id, content in found.items():
            if content:
                slot = self.slots[id] = self._slot(id, content)
                slot.form, slot.used = places.get(id, ("whole", 0))
                slot.pinned = id in pins
        self._saved = self._state()
        for slot in list(self.slots.values()):  # a merge can bring in half of a pair
            self.join(slot)

    def _read(self, queries: Queries, space: Space) -> dict[str, Any]:
        records = queries.tagged_state(space, _tag_of(self.name), self._transaction.point)
        return {each.key.partition("/")[2]: each.value for each in records}

    def _content(self, queries: Queries, id: str) -> Content | None:
        record = queries.record(ITEMS, f"{self.name}/{id}", on=self._transaction.point)
        return Content.stored(record.value) if record else None

    def _slot(self, id: str, content: Content) -> Slot:
        text, stale = _resolve_quote(self.session, content.quote) if content.quote else (content.text, False)
        return Slot(id, content, text, "stored", stale=stale)

    def in_order(self) -> list[Slot]:
        """The items in the window. Each result follows its call at once, as model APIs require."""

        def place(slot: Slot) -> tuple[int, str]:
            return self.slots.get(slot.unit, slot).content.order, slot.id

        return sorted(self.slots.values(), key=place)

    def find(self, id: str) -> Slot | None:
        """An item, whether it is in the window or only in the store."""
        if id in self.slots:
            return self.slots[id]
        content = self._new.get(id) or self._content(self.session.store, id)
        return self._slot(id, content) if content else None

    def get(self, id: str) -> Slot:
        if slot := self.find(id):
            return slot
        raise NotFound(
            f"Window {self.name!r} has no item {id!r} on branch {self.session.branch}.",
            hint=f"`coldboot context items --all --window {self.name}` lists its items.",
        )

    def every_id(self) -> list[str]:
        """Also the ids of items that are only in the store. This alone costs more as the window grows old."""
        return [key.partition("/")[2] for key in self._transaction.keys(ITEMS, f"{self.name}/")]

    def pair(self, slot: Slot) -> list[Slot]:
        """A call with its result, if it has one, or else the item alone."""
        is_tool = slot.content.tool is not None
        ids = (slot.unit, slot.unit + RESULT) if is_tool else (slot.id,)
        return [each for id in ids if (each := slot if id == slot.id else self.find(id))]

    def join(self, slot: Slot) -> None:
        """Put an item in the window, with its call or result. One that is there keeps its form."""
        pair = self.pair(slot)
        for each in pair:
            each.pinned = any(other.pinned for other in pair)
            each.form = "whole" if each.form == "stored" or each.pinned else each.form
            self.slots[each.id] = each

    def leave(self, slot: Slot) -> list[Slot]:
        """Take an item out of the window with its call or result, and return them."""
        for each in (pair := self.pair(slot)):
            each.form, each.pinned = "stored", False
            self.slots.pop(each.id, None)
        self.settings["collected"] = True
        return pair

    def tick(self) -> int:
        """The `order` for something new: later than all in the window, even if the clock has stepped back."""
        return max([time.time_ns() // 1000, *(max(each.content.order, each.used) + 1 for each in self.slots.values())])

    def add(self, content: Content, id: str | None = None) -> Slot:
        while id is None or (self.find(id) and not id.endswith(RESULT)):
            id = str(10**8 + int.from_bytes(os.urandom(8)) % (9 * 10**8))
        self._new[id] = content
        slot = self._slot(id, content)
        self.join(slot)
        return slot

    def derive(self, slot: Slot, origin: "Contents", sources: Iterable[Slot]) -> None:
        """Have a new item erased whenever one of those that it was made from is."""
        self._sources[slot.id] = [(origin.session.branch, f"{origin.name}/{each.id}") for each in sources]

    def _state(self) -> _State:
        state: dict[tuple[Space, str], Any] = {(SETTINGS, name): value for name, value in self.settings.items()}
        for slot in self.slots.values():
            state[SLOTS, slot.id] = [slot.form, slot.used]
            if slot.pinned:
                state[PINS, slot.id] = True
        return {key: json.dumps(value) for key, value in state.items()}

    def commit(self, kind: Kind[F], summary: str, facts: F, *, always: bool = False) -> None:
        """Write the changes as one entry. Unless it is `always` wanted, there is none if nothing has changed."""
        if self.stage() or always:
            self._transaction.commit(kind, summary, facts)
            for id in self._sources:
                retried(partial(self._commit_derived, id))

    def _commit_derived(self, id: str) -> None:
        """A derived item gets an entry of its own, so that no other is erased with it. Until then its slot is empty."""
        with self.session.begin() as transaction:
            transaction.conflict_if_erased()
            sources = [self.session.store.record(ITEMS, key, on=branch) for branch, key in self._sources[id]]
            quotes = [each.origin for each in sources if each and not each.erased]
            if len(quotes) == len(sources):
                transaction.put(ITEMS, f"{self.name}/{id}", asdict(self._new[id]), tag=search.LIVE, mode=Mode.BLIND)
                summary = f"window {self.name}: made {id} from {counted(len(quotes), 'item')}"
                transaction.commit(DERIVED, summary, DerivedFacts(window=self.name, quotes=sorted(set(quotes))))

    def stage(self) -> bool:
        """Put any changes in the transaction. Writers to one window never conflict: each item has keys of its own."""
        state, transaction = self._state(), self._transaction
        for id, content in self._new.items():
            if id not in self._sources:
                transaction.put(ITEMS, f"{self.name}/{id}", asdict(content), tag=search.LIVE)
        for space, key in sorted(self._saved.keys() - state.keys(), key=str):
            transaction.delete(space, f"{self.name}/{key}", mode=Mode.BLIND)
        for (space, key), value in state.items():
            if self._saved.get((space, key)) != value:
                where = replace(space, kept=space is SETTINGS and key in NEVER_ERASED)
                transaction.put(where, f"{self.name}/{key}", json.loads(value), tag=_tag_of(self.name), mode=Mode.BLIND)
        return bool(self._new) or state != self._saved


def _tag_of(window: str) -> str:
    """The tag of a window's slots. It has a merge keep this branch's view where two disagree: no item is lost."""
    return f"{EITHER}:{window}"


def delete_window(session: Session, name: str, *, keeping: tuple[str, ...] = ()) -> None:
    """Take a window's items off its branch, and its settings but for those that it is `keeping`."""
    with session.begin() as transaction:
        spaces = (ITEMS, SLOTS, PINS, SETTINGS)
        keys = [(space, key) for space in spaces for key in transaction.keys(space, f"{name}/")]
        keys = [(space, key) for space, key in keys if space != SETTINGS or key.partition("/")[2] not in keeping]
        for space, key in keys:
            transaction.delete(space, key, mode=Mode.BLIND)
        if keys:
            transaction.commit(
                DELETE, f"window {name}: {'cleared' if keeping else 'deleted'}", WindowFacts(window=name)
            )


# Quotes: items that stand for something in the store

SKILL = "skill"  # the kind of quote that shows a loaded skill


_SPACES = {"variable": VARIABLES, "key": KV, "note": NOTES}
_LISTED_BY = {"variable": "vars", "key": "kv list", "note": "notes list"}


def quote_of(session: Session, kind: str, name: str, *, refresh: bool) -> dict[str, Any]:
    """What an item stores to stand for a variable, a key or a note: a reference, and no copy."""
    record = _now(session, kind, check_key(kind, name))
    if record is None:
        raise NotFound(f"There is no {kind} {name!r}.", hint=f"`coldboot {_LISTED_BY[kind]}` shows what there is.")
    return {"kind": kind, "name": name, "version": _version(kind, record), "seq": record.origin, "refresh": refresh}


def _resolve_quote(session: Session, quote: dict[str, Any]) -> tuple[str, bool]:
    """What a quote says today, and whether that is out of date."""
    kind, name = quote["kind"], quote["name"]
    if kind == SKILL:
        text = next((skill.text for skill in active_skills(session) if skill.name == name), None)
        return text or f"[Skill {name} is no longer loaded.]", text is None
    now = _now(session, kind, name)
    if now is None:
        return f"[The {kind} {name} no longer exists.]", True
    if quote["refresh"] or _version(kind, now) == quote["version"]:
        return f"{kind} {name}: {_says(session, kind, now)}", False
    then = session.store.record(_SPACES[kind], name, on=session.store.point_after(quote["seq"]), at=quote["seq"])
    old = _says(session, kind, then) if then and not then.erased else "(erased)"
    return f"{kind} {name}: {old} [out of date: it changed in entry {now.seq}]", True


def _now(session: Session, kind: str, name: str) -> Record | None:
    if kind == "note":
        session.refresh()
    record = session.store.record(_SPACES[kind], name, on=session.branch)
    return record if kind != "note" or is_live(record) else None


def _version(kind: str, record: Record) -> int:
    return written_by(record) if kind == "variable" else record.origin


def _says(session: Session, kind: str, record: Record) -> str:
    """A record's text. That of a variable is its description: no value is loaded."""
    if kind == "variable":
        variable = variable_of(session, record)
        remark = f" [{variable.remark}]" if variable.remark else ""
        return f"{variable.type} = {variable.summary}{remark}"
    if kind == "key":
        text = json.dumps(data.decode(record.value), ensure_ascii=False, default=str)
        return secrets.redact(text, name=record.key).text
    return str(record.value["text"])


# The settings that CHOFF markers change

_PATTERN = "pattern:"  # each has a key of its own, so that branches merge them by union
_MOST_PATTERNS = 12
_MOST_STATES = 8
_LONGEST_NAME = 60


@dataclass(frozen=True)
class Stance:
    """The configuration that CHOFF markers have set. It manages context, and does not reach inside a model."""

    state: dict[str, float | None]
    patterns: dict[str, str | None]  # each with its flow, the oldest first
    context: str | None

    def marks(self) -> list[str]:
        """Hashes of the context and the states, which each new item keeps."""
        return [_mark(name) for name in (self.context, *self.state) if name]

    def line(self) -> str:
        states = [name if weight is None else f"{name} {weight:g}" for name, weight in self.state.items()]
        patterns = [f"{name} ({flow})" if flow else name for name, flow in self.patterns.items()]
        parts = {"Context": self.context, "State": ", ".join(states), "Patterns": ", ".join(patterns)}
        text = " ".join(f"{title}: {said}." for title, said in parts.items() if said)
        return text and f"[{text}]"


def stance_in(settings: dict[str, Any]) -> Stance:
    patterns = {name: flow for _, name, flow in map(settings.__getitem__, _pattern_keys(settings))}
    return Stance(dict(settings.get("state", {})), patterns, settings.get("context"))


def apply_marker(settings: dict[str, Any], marker: Marker) -> None:
    """A state replaces the one before. Patterns add up, and the oldest give way."""
    if marker.kind == "state":
        weights = marker.weights or ((marker.name, None),)
        settings["state"] = {short_name(name): weight for name, weight in weights[:_MOST_STATES]}
    elif marker.kind == "pattern":
        set_pattern(settings, short_name(marker.name), marker.label and short_name(marker.label))
    elif marker.kind == "context":
        settings["context"] = short_name(marker.name)


def set_pattern(settings: dict[str, Any], name: str, flow: str | None) -> None:
    newest = max((settings[key][0] for key in _pattern_keys(settings)), default=0)
    settings[_PATTERN + _mark(name)] = [newest + 1, name, flow]
    for key in _pattern_keys(settings)[:-_MOST_PATTERNS]:
        del settings[key]


def short_name(name: str) -> str:
    return one_line("".join(filter(str.isprintable, name[: 2 * _LONGEST_NAME])), _LONGEST_NAME)


def _pattern_keys(settings: dict[str, Any]) -> list[str]:
    return sorted((key for key in settings if key.startswith(_PATTERN)), key=lambda key: (settings[key][0], key))


def _mark(name: str) -> str:
    """A hash that stands for a name in keys and in later items, which erasing the name's text would not reach."""
    return xxh3_64_hexdigest(name.encode())
