"""Changing a window within one transaction: adding items, pulling stored ones back in, and rendering."""

import json
import re
import warnings
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property, partial
from itertools import islice
from typing import Any

from coldboot.base import secrets
from coldboot.base.errors import BadInput, SecretWarning
from coldboot.context.window.contents import (
    ITEM_KINDS,
    MAX_ITEM_BYTES,
    RENDER,
    RESULT,
    Content,
    Contents,
    Item,
    RenderFacts,
    Slot,
    stance_in,
)
from coldboot.context.window.layout import PULLED, PULLED_HEADING, Layout, collect, cool, fit_budget
from coldboot.context.window.messages import STYLES, WindowMessage
from coldboot.memory.notes import embeddings, question, ranking, recall
from coldboot.memory.notes.note import checked_text, stored_time
from coldboot.store import chain
from coldboot.store.model import ITEMS, check_key

Summarise = Callable[[list[Item]], str]
Redact = Callable[[str], secrets.Redacted]


class Edit:
    """One change to a window: what is added or moved, and the collection that this causes."""

    def __init__(
        self, contents: Contents, count: Callable[[str], int], budget: int, summarise: Summarise | None
    ) -> None:
        self.contents = contents
        self.layout = Layout(contents, count, budget)
        self.budget = budget
        self._left: list[Slot] = []
        self._summarise = summarise

    def item(self, slot: Slot) -> Item:
        content = slot.content
        return Item(
            id=slot.id,
            kind=content.kind,
            text=slot.text,
            author=content.author,
            at=datetime.fromisoformat(content.at),
            tokens=self.layout.count(slot.text),
            form=slot.form,
            pinned=slot.pinned,
            stale=slot.stale,
            tool=content.tool,
            call_id=content.call_id,
        )

    def add(self, kind: str, text: str, *, at: str | None = None, thread: str | None = None, **fields: Any) -> Slot:
        """Add an item. Those of one day share a thread, unless they name another."""
        at, contents = at or chain.now(), self.contents
        under = stance_in(contents.settings).marks()
        fields = {"author": None, "order": contents.tick()} | fields
        content = Content(kind, text, contents.name, thread or at[:10], at=at, under=under, **fields)
        if kind == "tool_call" and content.call_id is None:
            content = replace(content, call_id=_own_id(content))
        if kind != "tool_result":
            return contents.add(content)
        call = self._call_for(content.call_id, content.tool)
        return contents.add(replace(content, tool=call.content.tool, call_id=call.content.call_id), call.id + RESULT)

    def _call_for(self, call_id: str | None, tool: str | None) -> Slot:
        """The latest call without a result. The store is searched only if the window has none."""
        contents = self.contents
        for ids in (contents.slots.copy, contents.every_id):
            calls = [each for id in ids() if (each := contents.get(id)).content.kind == "tool_call"]
            calls = [each for each in calls if call_id in (None, each.content.call_id, each.id)]
            if calls := [each for each in calls if not contents.find(each.id + RESULT)]:
                calls.sort(key=lambda each: each.content.order)
                return calls[-1] if call_id else self._only_call_meant(calls, tool)
        which = "no call" if call_id is None else f"no call {call_id!r}"
        raise BadInput(f"Window {contents.name!r} has {which} that awaits a result.", hint="Add the tool_call first.")

    def _only_call_meant(self, calls: list[Slot], tool: str | None) -> Slot:
        """The call that a result without an id answers. Raises BadInput if parallel calls leave that open."""
        calls = [each for each in calls if each.content.tool == tool] or calls
        said = (each.content.order for each in self.contents.slots.values() if each.content.tool is None)
        turn_began = max(said, default=0)
        given = [
            each for each in calls if each.content.order > turn_began and each.content.call_id != _own_id(each.content)
        ]
        if len(given) > 1:
            ids = ", ".join(repr(each.content.call_id) for each in given)
            raise BadInput(f"Several calls await a result: {ids}. Nothing was added.", hint="Give its call_id.")
        return calls[-1]

    def pin(self, slot: Slot, pinned: bool = True) -> None:
        for each in self.contents.pair(slot):
            each.pinned = pinned
        if pinned:
            self.contents.join(slot)

    def can_pin(self, slot: Slot) -> bool:
        """Whether pinning it would leave half of the budget for the work."""
        pinned = {each.id: each for each in self.contents.slots.values() if each.pinned} | {slot.id: slot}
        return sum(map(self.layout.cost_of, pinned.values())) <= self.budget // 2

    def pull(self, query: str, before: int | None, *, is_wanted: bool) -> None:
        self._left += _pull(self.layout, self.budget, query, before, is_wanted=is_wanted)

    def settle(self) -> None:
        """Bring the window within its budget, with a summary of what leaves it if there is a summariser."""
        left, self._left = self._left + fit_budget(self.layout, self.budget), []
        left = [each for each in left if not each.content.quote]  # or a forgotten note would live on in a summary
        if left and self._summarise and (summary := self._summary(self._summarise, left)):
            slot = self.add("summary", f"[Summary of earlier items] {summary}", order=left[0].content.order)
            self.contents.derive(slot, self.contents, left)
            slot.used = slot.content.order  # or it would be the first to go
            if self.layout.total() > self.budget:
                slot.form = "pointer"
            if self.layout.total() > self.budget:
                self.contents.leave(slot)

    def _summary(self, summarise: Summarise, left: list[Slot]) -> str | None:
        try:
            return clean(summarise(list(map(self.item, left)))).strip()
        except Exception as error:  # the originals are stored, so the work can go on
            warnings.warn(
                f"The summariser failed, so the window has no summary of {len(left)} items: {error!r}", stacklevel=2
            )
            return None


def _own_id(call: Content) -> str:
    """The id of a call that was given none."""
    return f"call_{call.order:x}"


def checked_item(
    kind: str, text: object, at: object, redact: Redact, **labels: str | None
) -> tuple[str, dict[str, str]]:
    """An item's text and the fields that are given, as they are stored."""
    if kind not in ITEM_KINDS:
        raise BadInput(f"There is no kind of item {kind!r}.", hint=f"Use one of: {', '.join(ITEM_KINDS)}.")
    fields = {name: clean(check_key(name, value, 200)) for name, value in labels.items() if value is not None}
    is_tool = kind.startswith("tool_")
    if kind == "tool_call" and "tool" not in fields:
        raise BadInput("A tool_call needs the name of its tool.", hint="Give it as tool.")
    if not is_tool and fields.keys() & {"tool", "call_id"}:
        raise BadInput(f"An item of kind {kind} has no tool or call id.", hint="Use the kind tool_call or tool_result.")
    said = clean(_arguments_as_text(text) if kind == "tool_call" else text, redact)
    if not said.strip() and not is_tool:
        raise BadInput("The item is empty.", hint="Give it some text.")
    return said, fields if at is None else fields | {"at": stored_time(at)}


def clean(text: object, redact: Redact = secrets.redact) -> str:
    """An item's text as it may be stored."""
    redacted = redact(checked_text(text, "item", MAX_ITEM_BYTES))
    if redacted.kinds:
        kinds = ", ".join(dict.fromkeys(redacted.kinds))
        warnings.warn(
            f"Redacted what looked like a secret ({kinds}) from a window's item.", SecretWarning, stacklevel=3
        )
    return redacted.text


def _arguments_as_text(arguments: object) -> object:
    try:
        return json.dumps(arguments, ensure_ascii=False, allow_nan=False) if isinstance(arguments, dict) else arguments
    except (TypeError, ValueError, RecursionError) as error:
        raise BadInput(f"The call's arguments are not JSON: {error}.", hint="Pass JSON data, or text.") from None


@dataclass(frozen=True)
class Rendered:
    """A window as it goes to a model."""

    system: str | None  # for the APIs that take it apart from the messages
    messages: list[dict[str, Any]]
    text: str  # the same, for a model that takes plain text
    tokens: int
    _left_out: Callable[[], list[str]] = field(repr=False, compare=False)

    @cached_property
    def left_out(self) -> list[str]:
        """The ids of the items that are not shown whole. They are read on first use, as there may be very many."""
        return self._left_out()


def render(edit: Edit, query: str | None, style: str, *, charge: bool) -> Rendered:
    """Fit the window and shape it for an API. With `charge`, commit that as a turn."""
    contents, layout, budget = edit.contents, edit.layout, edit.budget
    if query is not None:
        last = contents.in_order()[-1:]
        edit.pull(query, last[0].content.order if last and last[0].content.kind == "user" else None, is_wanted=True)
    cool(layout)
    messages, text = _fitted(edit)
    charged = Counter[str]()
    for message in messages:
        charged[message.item or "notices"] += layout.cost(message)
    tokens = max(charged.total(), layout.count(text))
    if charge:
        summary = f"window {contents.name}: render {tokens:,} tokens"
        facts = RenderFacts(window=contents.name, tokens=tokens, budget=budget, charged=charged)
        contents.commit(RENDER, summary, facts, always=True)
    shown = {*filter(layout.shows, contents.slots), *(each.key for each in layout.pulled() if each.excerpt is None)}
    return Rendered(
        *STYLES[style](messages), text, tokens, lambda: [id for id in contents.every_id() if id not in shown]
    )


def _fitted(edit: Edit) -> tuple[list[WindowMessage], str]:
    """The messages and their text. A counter may charge the whole more than its parts, so that is counted too."""
    budget = edit.budget
    while True:
        edit.settle()
        messages = edit.layout.messages()
        text = "".join(each.as_text for each in messages)
        if edit.layout.count(text) <= budget:
            return messages, text
        edit.budget = edit.layout.total() - 1


# Pulling stored items back in

_CALLS_FOR = 0.6  # the share of a request's words that one stored item has, if the request is about it
_MOST_PULLED = 4000  # tokens: more would be mostly noise, however large the budget
_LEAST_KEPT = 0.1  # the share of the budget that the latest items keep in any case
_ENOUGH, _WIDEST = 10, 5000  # matches of this branch, and the most candidates among which to look for them
_ONE_QUESTION = re.compile(r"[^.!?\n]*(?:\.\S[^.!?\n]*)*[?\uff1f]\W*")


def _pull(layout: Layout, budget: int, query: str, before: int | None, *, is_wanted: bool) -> list[Slot]:
    """Bring back the stored items that a request calls for, and return those that left to make room.

    A pull costs the cached prefix. So unless it `is_wanted`, it happens only for a question or a close match.
    """
    contents = layout.contents
    if not contents.settings.get("collected") and all(each.form == "whole" for each in contents.slots.values()):
        return []
    nearness = embeddings.nearness_of_items(contents.session.store, query, contents.name)
    asked, hits = _search(layout, query, recall.breadth_for(min(budget, _MOST_PULLED)), nearness)
    is_wanted = is_wanted or bool(_ONE_QUESTION.fullmatch(query[:1000]))
    about = nearness.about if nearness else ()
    if not any(
        _line_for(layout, hit) for hit in hits if is_wanted or hit.covers >= _CALLS_FOR or hit.passage.id in about
    ):
        return []
    left = collect(layout, max(layout.pinned() + int(budget * _LEAST_KEPT), budget - _MOST_PULLED))
    room = budget - layout.total() - layout.cost(WindowMessage("user", PULLED_HEADING))
    lines = recall.Packer(min(room, _MOST_PULLED), layout.count, asked.weights).fill(hits, partial(_line_for, layout))
    # An excerpt is kept as ranges, so that erasing the item leaves no copy.
    items = [[line.key, line.excerpt and recall.ranges_of(line.excerpt, line.body)] for line in lines]
    contents.settings[PULLED] = {"before": before or contents.tick(), "items": items}
    while items and layout.total() > budget:
        items.pop()
    return left


def recall_items(layout: Layout, query: str, budget: int) -> list[recall.Line]:
    """The items that best match a query, whether or not they are in the window. Nothing moves."""
    nearness = embeddings.nearness_of_items(layout.contents.session.store, query, layout.contents.name)
    asked, hits = _search(layout, query, recall.breadth_for(budget), nearness)
    return recall.Packer(budget, layout.count, asked.weights).fill(hits, lambda hit: layout.line(_id_of(hit)))


def _search(
    layout: Layout, query: str, breadth: int, nearness: embeddings.Nearness | None
) -> tuple[question.Question, list[ranking.Hit]]:
    """Rank items as recall ranks notes. The index has every branch's, so it is asked again if few are this one's."""
    contents = layout.contents
    while True:
        with contents.session.store.snapshot() as snapshot:
            index = snapshot.search(ITEMS)
            asked = question.read_question(index, query)
            hits = ranking.rank(index, asked, contents.name, breadth, nearness)
        own = (hit for hit in hits if hit.signals.match and contents.find(_id_of(hit)))
        if len(hits) < breadth or breadth >= _WIDEST or len(list(islice(own, _ENOUGH))) == _ENOUGH:
            return asked, hits
        breadth *= 4


def _id_of(hit: ranking.Hit) -> str:
    return hit.passage.key.partition("/")[2]


def _line_for(layout: Layout, hit: ranking.Hit) -> recall.Line | None:
    """The line to pull in for a hit, or None if it is shown already. A call that matches brings its result."""
    lines = (layout.line(id) for id in (_id_of(hit), _id_of(hit) + RESULT) if not layout.shows(id))
    return next(filter(None, lines), None)
