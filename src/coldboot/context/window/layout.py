"""What a window shows, what that costs, and what leaves it when the budget is passed.

A collection frees much at once and then leaves the window alone, to keep the cached prefix stable.
"""

import json
import math
from bisect import bisect
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from coldboot import terms
from coldboot.base.errors import Refused
from coldboot.base.text import one_line
from coldboot.context.window.contents import RESULT, Contents, Slot, Stance, stance_in
from coldboot.context.window.messages import Fetch, WindowMessage, with_distinct_ids
from coldboot.memory.notes import recall

PULLED = "pulled"
_FRAME = 2  # tokens that an API spends on a message, beyond the label that its text form has
_WORTH_COUNTING = 100_000  # characters
_ROLES = {"tool_call": "call", "tool_result": "result", "system": "system", "assistant": "assistant"}
_COLLECTED = WindowMessage(
    "user",
    "[Earlier items are stored. `coldboot context items --all` lists them.]",
    wording=lambda fetch: "[Earlier items are stored.]",
)
_NO_RESULT = "[No result was recorded.]"
PULLED_HEADING = "[From earlier, as it may bear on what follows]\n"
_PIECE = 50_000  # characters: some tokenizers refuse a long text
_MOST_REMEMBERED = 1 << 15


class Layout:
    """A window's items and notices as messages. What changes most often comes last, so that prompt caches hit."""

    def __init__(self, contents: Contents, count: Callable[[str], int], budget: int) -> None:
        self.contents = contents
        self.count = count
        self._budget = budget
        self.is_bare = False  # without notices, for a budget that has no room even for them
        self._lines: dict[str, recall.Line | None] = {}

    def cost(self, message: WindowMessage) -> int:
        if len(message.text) > max(_WORTH_COUNTING, 32 * self._budget):
            return self._budget + 1
        forms = (message, replace(message, text=message.arguments)) if message.role == "call" else (message,)
        return max(self.count(each.as_text) for each in forms) + _FRAME

    def total(self) -> int:
        return sum(map(self.cost, self.messages()))

    def pinned(self) -> int:
        """The tokens that the pinned items take."""
        return sum(self.cost_of(each) for each in self.contents.slots.values() if each.pinned)

    def cost_of(self, slot: Slot) -> int:
        return self.cost(self.message(slot))

    def message(self, slot: Slot) -> WindowMessage:
        content = slot.content
        wording = partial(_pointer, slot) if slot.form == "pointer" else None
        text = wording(_get_command) if wording else slot.text
        if content.tool and slot.unit not in self.contents.slots and slot.form != "stored":  # its call was erased
            return WindowMessage("user", text, slot.id, is_pointer=bool(wording), wording=wording)
        role = _ROLES.get(content.kind, "user")
        return WindowMessage(role, text, slot.id, content.tool, content.call_id, bool(wording), wording)

    def _notices(self, slots: list[Slot]) -> Iterator[tuple[int | None, WindowMessage]]:
        """The messages that are no items. Each goes before the first item of this `order` or later, or else last."""
        settings = self.contents.settings
        if settings.get("collected"):
            yield min((each.content.order for each in slots if each.content.kind != "system"), default=None), _COLLECTED
        if lines := self.pulled():
            wording = partial(_pulled_text, lines)
            yield settings[PULLED]["before"], WindowMessage("user", wording(_get_command), PULLED, wording=wording)
        if line := stance_in(settings).line():
            request = max((each.content.order for each in slots if each.content.kind == "user"), default=None)
            yield request, WindowMessage("user", line)

    def messages(self) -> list[WindowMessage]:
        slots = self.contents.in_order()
        inserts = [] if self.is_bare else list(self._notices(slots))
        messages: list[WindowMessage] = []
        for turn in (turns := self._turns(slots)):
            due = [each for each in inserts if each[0] is not None and each[0] <= turn[0].content.order]
            inserts = [each for each in inserts if each not in due]
            messages += (message for _, message in due)
            messages += self._with_answers(turn, is_last=turn is turns[-1] and not inserts)
        return with_distinct_ids(messages + [message for _, message in inserts])

    def _turns(self, slots: list[Slot]) -> list[list[Slot]]:
        """The items but for results, each alone. Calls that were made before any was answered go together."""
        turns: list[list[Slot]] = []
        answered_at: list[int] = []  # the results of the last turn's calls
        for slot in slots:
            if slot.id != slot.unit and slot.unit in self.contents.slots:
                answered_at.append(slot.content.order)
                continue
            kind, is_unanswered = slot.content.kind, all(slot.content.order < each for each in answered_at)
            goes_on = kind == "tool_call" or (kind == "assistant" and bool(answered_at))
            if turns and turns[-1][0].content.kind == "tool_call" and goes_on and is_unanswered:
                turns[-1].append(slot)
            else:
                turns.append([slot])
                answered_at = []
        return turns

    def _with_answers(self, turn: list[Slot], *, is_last: bool) -> Iterator[WindowMessage]:
        """A turn and its results. APIs refuse a call without one, as a killed process leaves it."""
        yield from (said := list(map(self.message, turn)))
        results = {each: self.contents.slots.get(f"{each.item}{RESULT}") for each in said if each.role == "call"}
        if not is_last or any(results.values()):
            for call, result in results.items():
                yield (
                    self.message(result)
                    if result
                    else WindowMessage("result", _NO_RESULT, call.item, call.tool, call.call_id)
                )

    def pulled(self) -> list[recall.Line]:
        """What the task has brought back from the store, the most relevant first."""
        lines = []
        for id, ranges in self.contents.settings.get(PULLED, {}).get("items", ()):
            if (line := self.line(id)) and not self.shows(id):
                lines.append(replace(line, excerpt=recall.from_ranges(ranges, line.body) if ranges else None))
        return lines

    def shows(self, id: str) -> bool:
        return id in self.contents.slots and self.contents.slots[id].form == "whole"

    def line(self, id: str) -> recall.Line | None:
        """A stored item as one line. A result names its call."""
        if id not in self._lines:
            slot = self.contents.find(id)
            self._lines[id] = self._line(slot) if slot else None
        return self._lines[id]

    def _line(self, slot: Slot) -> recall.Line | None:
        content = slot.content
        if content.kind in ("tool_call", "skill"):
            return None
        who = f"{content.tool}({one_line(self.contents.pair(slot)[0].text, 80)})" if content.tool else content.author
        mark = _excerpt_mark(slot.id, _get_command)
        return recall.Line(slot.id, (content.at, content.order), f"{who or content.kind}: ", slot.text, cut_mark=mark)


def _get_command(id: str) -> str:
    return f"`coldboot context get {id}`"


def _pointer(slot: Slot, fetch: Fetch) -> str:
    text = f"[{len(slot.text):,} characters: {one_line(slot.text, 60)} | {fetch(slot.id)}]"
    return json.dumps({"stored": text}, ensure_ascii=False) if slot.content.kind == "tool_call" else text


def _excerpt_mark(id: str, fetch: Fetch) -> str:
    return f"[excerpt | {fetch(id)}]"


def _pulled_text(lines: list[recall.Line], fetch: Fetch) -> str:
    return PULLED_HEADING + recall.render([replace(each, cut_mark=_excerpt_mark(each.key, fetch)) for each in lines])


def cached_counter(count: Callable[[str], int]) -> Callable[[str], int]:
    """A counter that remembers. It goes by a text's hash, since the text of every render would take a gigabyte."""
    known: dict[tuple[int, int], int] = {}

    def counted(text: str) -> int:
        if (tokens := known.get(key := (len(text), hash(text)))) is None:
            if len(known) >= _MOST_REMEMBERED:
                known.clear()
            tokens = known[key] = sum(count(text[start : start + _PIECE]) for start in range(0, len(text), _PIECE))
        return tokens

    return counted


_TURNS_WARM = 2  # the model often looks at a result once more, in the step after it has used it
_LEAST_COLD, _LEAST_GAIN = 200, 400  # tokens: less is not worth making the model fetch it again
_WORKING_SHARE = 0.5  # of the budget: what a collection leaves


def fit_budget(layout: Layout, budget: int) -> list[Slot]:
    """Bring the window within its budget, and return the items that left it.

    Raises:
        Refused: the pinned items alone are too large.
    """
    if layout.total() <= budget:
        return []
    pinned = layout.pinned()
    if pinned > budget:
        raise _too_much_pinned(layout, budget)
    for slot in _unpinned(layout):
        if layout.cost_of(slot) > budget - pinned:
            _point(layout, slot)
    _trim_pulled(layout, budget)
    if layout.total() <= budget:
        return []
    left = collect(layout, pinned + int((budget - pinned) * _WORKING_SHARE))
    return left + _give_up_needed(layout, budget)


def collect(layout: Layout, target: int) -> list[Slot]:
    """Free what can be spared until `target` is reached: consumed tool output, then whatever is worth least."""
    contents = layout.contents
    contents.settings.pop(PULLED, None)
    size, needed = layout.total(), _needed(contents.slots)
    spare = [each for each in _unpinned(layout) if each.unit not in needed]
    for slot in spare:
        if slot.content.kind == "tool_result" and not slot.used and size > target:
            size -= _point(layout, slot)
    if size <= target:
        return []
    left: list[Slot] = []
    worths = _worth_by_unit(contents.in_order(), stance_in(contents.settings))
    for slot in sorted(spare, key=lambda each: worths[each.unit]):
        if size > target and slot.form != "stored":
            size -= sum(map(layout.cost_of, contents.pair(slot)))
            left += contents.leave(slot)
    return sorted(left, key=lambda each: each.content.order)


def cool(layout: Layout) -> None:
    """Turn used tool output into pointers, where that saves more than the prompt cache that it breaks.

    A cached token costs about a tenth of a new one. So over ten turns, an item's tokens save what it costs to send as
    many anew, and that has to be done with all that follows the first pointer.
    """
    slots = layout.contents.in_order()
    turns = [each.content.order for each in slots if each.content.kind in ("assistant", "tool_call")]
    answered = sorted(each.content.order for each in slots if each.content.kind in ("tool_result", "user"))
    gain, best, chosen, cold = 0, _LEAST_GAIN, 0, list[Slot]()
    for slot in reversed(slots):
        is_output = slot.content.kind == "tool_result" and slot.form == "whole" and not (slot.pinned or slot.used)
        is_used = is_output and _turns_after(slot.content.order, turns, answered) >= _TURNS_WARM
        if is_used and (saved := layout.cost_of(slot) - layout.cost_of(replace(slot, form="pointer"))) >= _LEAST_COLD:
            cold.append(slot)
            gain += saved
            best, chosen = (gain, len(cold)) if gain > best else (best, chosen)
        else:
            gain -= layout.cost_of(slot)
    for slot in cold[:chosen]:
        slot.form = "pointer"


def _turns_after(order: int, turns: list[int], answered: list[int]) -> int:
    """How often the model has replied since. What it said and called with no answer between is one reply."""
    return len({bisect(answered, each) for each in turns if each > order})


def _trim_pulled(layout: Layout, budget: int) -> None:
    """Halve what the latest request pulled in, until the window fits."""
    pulled = layout.contents.settings.get(PULLED)
    requests = (each.content.order for each in layout.contents.slots.values() if each.content.kind == "user")
    if not pulled or max(requests, default=0) > pulled["before"]:
        return
    while pulled["items"] and layout.total() > budget:
        pulled["items"] = pulled["items"][: len(pulled["items"]) // 2]


def _give_up_needed(layout: Layout, budget: int) -> list[Slot]:
    """The last resort: what the model is about to answer turns to pointers, the notices go, and then it goes."""
    left = []
    for slot in sorted(_unpinned(layout), key=lambda each: (each.used, -layout.cost_of(each))):
        if layout.total() > budget:
            _point(layout, slot)
    layout.is_bare = layout.total() > budget
    for slot in _unpinned(layout):
        if slot.form != "stored" and layout.total() > budget:
            left += layout.contents.leave(slot)
    if layout.total() > budget:
        raise _too_much_pinned(layout, budget)
    return left


def _needed(by_id: dict[str, Slot]) -> set[str]:
    """The latest request and item, what was promoted since, and calls that the model has yet to see answered."""
    last = {each.content.kind: each.content.order for each in sorted(by_id.values(), key=lambda s: s.content.order)}
    newest = max(last.values(), default=0)
    moved_on = max(last.get("assistant", 0), last.get("user", 0))

    def is_needed(slot: Slot) -> bool:
        kind, order = slot.content.kind, slot.content.order
        if order in (newest, last.get("user")) or slot.used > newest:
            return True
        if kind == "tool_result":
            return order > max(moved_on, last.get("tool_call", 0))
        return kind == "tool_call" and order > moved_on and slot.id + RESULT not in by_id

    return {each.unit for each in by_id.values() if is_needed(each)}


def _point(layout: Layout, slot: Slot) -> int:
    """Make it a pointer if that is shorter, and return the tokens saved."""
    before, form = layout.cost_of(slot), slot.form
    slot.form = "pointer"
    if (saved := before - layout.cost_of(slot)) <= 0:
        slot.form = form
    return max(saved, 0)


def _unpinned(layout: Layout) -> list[Slot]:
    return [each for each in layout.contents.in_order() if not each.pinned]


def _too_much_pinned(layout: Layout, budget: int) -> Refused:
    name = layout.contents.name
    return Refused(
        f"The pinned items of window {name!r} take more tokens than its budget of {budget:,}. Nothing was changed.",
        hint=f"Raise the budget, or pin less. `coldboot context items --window {name}` shows what each takes.",
    )


_FOCUS = 4  # the latest items, which say what the work is about
_READ = 4000  # characters of an item by which its relevance is judged
_RELEVANCE, _SAME_STANCE, _USED = 1.0, 0.3, 1.0  # beside its age, which counts from 0 to 1


def _worth_by_unit(slots: list[Slot], stance: Stance) -> dict[str, float]:
    """What each item is worth keeping, by age, use, relevance and stance. A call and its result count as one."""
    relevance, marks = _relevance(slots, stance), set(stance.marks())
    worth: dict[str, float] = {}
    for place, each in enumerate(sorted(slots, key=lambda each: max(each.content.order, each.used))):
        same_stance = len(marks.intersection(each.content.under)) / max(1, len(marks))
        own = place / len(slots) + _RELEVANCE * relevance[each.id] + _SAME_STANCE * same_stance
        worth[each.unit] = max(worth.get(each.unit, 0), own + _USED if each.used else own)
    return worth


def _relevance(slots: list[Slot], stance: Stance) -> dict[str, float]:
    """From 0 to 1, by the rare words that an item shares with the latest ones and the configuration."""
    words = {each.id: set(terms.telling(each.text[:_READ])) for each in slots}
    spoken = [each for each in slots if each.content.kind != "tool_result"]
    requests = [each for each in slots if each.content.kind == "user"]
    focus = {term: 1.0 for each in (*spoken[-_FOCUS:], *requests[-1:]) for term in words[each.id]}
    for name, weight in [*stance.state.items(), *((name, 1) for name in (*stance.patterns, stance.context or ""))]:
        focus |= dict.fromkeys(terms.telling(name), 2 * (1 if weight is None else weight))
    frequency = Counter(term for found in words.values() for term in found)

    def shared(found: set[str]) -> float:
        return math.fsum(focus[term] * math.log(1 + len(slots) / frequency[term]) for term in found & focus.keys())

    return {id: math.tanh(shared(found) / math.sqrt(len(found) + 5)) for id, found in words.items()}
