"""The pages of effects, and the cards on which a person decides on one."""

import json
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, time
from decimal import Decimal

from coldboot.base.errors import NotFound
from coldboot.base.text import from_json, inert
from coldboot.effects.arguments import CAPTURED
from coldboot.effects.model import APPROVED, DENIED, DONE, FAILED, PENDING, UNKNOWN, WAITING, Effect
from coldboot.effects.register import EFFECTS
from coldboot.web.rendering import exact
from coldboot.web.request import PageData, PageRequest
from coldboot.workspace.facade import Workspace
from coldboot.workspace.internals import internals

_MOST_UNDECIDED, _MOST_SETTLED = 50, 25
_ROOM_ON_A_CARD, _ROOM_OF_A_LINE = 1500, 40  # characters


@dataclass(frozen=True)
class DecisionCard:
    """An effect, with all that a person needs in order to decide on it."""

    effect: Effect
    tenant: str | None
    arguments: dict[str, str]
    captured: list[str]  # those of them that the function reads, and is not passed
    editable: dict[str, str]  # those that a field can hold, as it holds them
    is_whole: bool  # if not, it has no buttons: nobody approves what they were not shown


def effects(request: PageRequest) -> PageData:
    def latest(statuses: tuple[str, ...], limit: int) -> list[Effect]:
        keys = (each.key for status in statuses for each in request.store.tagged_versions(EFFECTS, status, limit))
        return [found for key in keys if (found := request.sound(internals(request.ws).ledger.register.get, key))]

    found = latest((UNKNOWN, WAITING, PENDING), _MOST_UNDECIDED) + latest(
        (APPROVED, DENIED, FAILED, DONE), _MOST_SETTLED
    )
    undecided = [each for each in found if each.status in (UNKNOWN, WAITING)]
    others = [each for each in found if each.status not in (UNKNOWN, WAITING)]
    return {
        "cards": [
            _card(each, request.ws.tenant, is_on_its_page=False)
            for each in sorted(undecided, key=lambda each: each.status)
        ],
        "has_more": len(undecided) >= _MOST_UNDECIDED,
        "others": sorted(others, key=lambda each: (each.status not in (PENDING, APPROVED), -each.seq)),
        "most": _MOST_SETTLED,
        "notice": request.store.notice(),
    }


def effect(request: PageRequest) -> PageData:
    card = card_of(request.ws, key := request.needed_name("key"), is_on_its_page=True)
    steps, older = request.versions(EFFECTS, key)
    return {"card": card, "steps": steps, "older": older}


def card_of(ws: Workspace, key: str, *, is_on_its_page: bool = False) -> DecisionCard:
    if (found := internals(ws).ledger.register.get(key)) is None:
        raise NotFound(f"There is no effect {key!r}.", hint="The Effects page lists those that need a person.")
    return _card(found, ws.tenant, is_on_its_page=is_on_its_page)


def _card(effect: Effect, tenant: str | None, *, is_on_its_page: bool) -> DecisionCard:
    captured = {f"{CAPTURED}.{name}": value for name, value in effect.captured.items()}
    arguments = {name: exact(value) for name, value in (effect.arguments | captured).items()}
    room = sum(len(name) + len(shown) + _ROOM_OF_A_LINE * shown.count("\n") for name, shown in arguments.items())
    if room > _ROOM_ON_A_CARD and not is_on_its_page:
        first = {name[:80]: shown[:200] for name, shown in list(arguments.items())[:5]}
        return DecisionCard(effect, tenant, first, list(captured), {}, is_whole=False)
    editable = {name: text for name, value in effect.arguments.items() if (text := _in_a_field(value)) is not None}
    return DecisionCard(effect, tenant, arguments, list(captured), editable, is_whole=True)


def _in_a_field(value: object) -> str | None:
    """None if it would not come back from a form as it is."""
    if isinstance(value, str):
        return value if inert(value) == value and "\r" not in value else None
    if isinstance(value, Decimal | date | time):
        return str(value)
    with suppress(TypeError, ValueError, RecursionError):
        if json.loads(text := json.dumps(value, ensure_ascii=False, allow_nan=False)) == value:
            return _in_a_field(text)
    return None


def edits_in(request: PageRequest, card: DecisionCard) -> dict[str, object]:
    """The arguments whose fields no longer hold what the card had in them."""
    edits = {}
    for place, (name, was) in enumerate(card.editable.items()):
        if (now := request.fields.get(f"argument.{place}", was).replace("\r\n", "\n")) != was:
            is_text = isinstance(card.effect.arguments[name], str | Decimal | date | time)
            edits[name] = now if is_text else from_json(now, name)
    return edits
