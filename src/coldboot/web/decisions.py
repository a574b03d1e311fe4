"""The pages of effects, and the forms by which a person decides on an effect or a proposal.

Each decision is the library's own call, so the same rules refuse it.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from starlette.responses import RedirectResponse, Response

from coldboot.base.errors import BadInput, NotFound
from coldboot.base.text import from_json
from coldboot.context import soul
from coldboot.effects.arguments import CAPTURED
from coldboot.effects.ledger import StoreLedger
from coldboot.effects.model import APPROVED, DENIED, DONE, FAILED, PENDING, UNKNOWN, WAITING, Effect
from coldboot.effects.once import Effects
from coldboot.effects.register import DECISIONS, EFFECTS
from coldboot.web.rendering import exact
from coldboot.web.request import PageData, PageRequest
from coldboot.workspace.internals import internals

WRITTEN = (*DECISIONS.values(), soul.ACCEPT, soul.REJECT)  # the kinds of entry that the forms write
_MOST_UNDECIDED, _MOST_SETTLED = 50, 25
_ROOM_ON_A_CARD, _ROOM_OF_A_LINE = 1500, 40  # characters
_WAYS_BACK = ("effects", "memory")


@dataclass(frozen=True)
class DecisionCard:
    """An effect, with all that a person needs in order to decide on it."""

    effect: Effect
    arguments: dict[str, str]
    captured: list[str]  # those of them that the function reads, and is not passed
    is_whole: bool  # if not, it has no buttons: nobody approves what they were not shown


def effects(request: PageRequest) -> PageData:
    undecided = all_cards(request, _MOST_UNDECIDED)
    statuses = (PENDING, APPROVED, DENIED, FAILED, DONE)
    others = [each for status in statuses for each in request.ws.effects.list(status=status, limit=_MOST_SETTLED)]
    return {
        "cards": [card for found in undecided for card in found],
        "has_more": any(len(found) == _MOST_UNDECIDED for found in undecided),
        "others": sorted(others, key=lambda each: (each.status not in (PENDING, APPROVED), -each.seq)),
        "most": _MOST_SETTLED,
        "notice": request.store.notice(),
    }


def effect(request: PageRequest) -> PageData:
    key = request.needed_name("key")
    if (found := internals(request.ws).ledger.register.get(key)) is None:
        raise NotFound(f"There is no effect {key!r}.", hint="The Effects page lists those that need a person.")
    steps, older = request.versions(EFFECTS, key, request.number("before"))
    return {"card": _whole_card(found), "steps": steps, "older": older}


def all_cards(request: PageRequest, limit: int) -> list[list[DecisionCard]]:
    """Those in doubt, those that wait, and those of all tenants: up to `limit` of each."""
    own = [request.ws.effects.list(status=status, limit=limit) for status in (UNKNOWN, WAITING)]
    return [[_cut_to_fit(_whole_card(each)) for each in found] for found in (*own, of_tenants(request)[:limit])]


def of_tenants(request: PageRequest) -> Sequence[Effect]:
    return request.ws.tenants.waiting() if request.ws.tenant is None else []


def _whole_card(effect: Effect) -> DecisionCard:
    captured = {f"{CAPTURED}.{name}": value for name, value in effect.captured.items()}
    arguments = {name: exact(value) for name, value in (effect.arguments | captured).items()}
    return DecisionCard(effect, arguments, list(captured), is_whole=True)


def _cut_to_fit(card: DecisionCard) -> DecisionCard:
    arguments = list(card.arguments.items())
    if (
        sum(len(name) + len(shown) + _ROOM_OF_A_LINE * shown.count("\n") for name, shown in arguments)
        <= _ROOM_ON_A_CARD
    ):
        return card
    return DecisionCard(
        card.effect, {name[:80]: shown[:200] for name, shown in arguments[:5]}, card.captured, is_whole=False
    )


def decide_effect(request: PageRequest) -> Response:
    """The form names the version of the effect that it showed. If that is no longer the latest, nothing is written."""
    key, result = request.needed_name("key"), request.fields.get("result", "").strip()
    as_shown = Effects(StoreLedger(request.session, shown=request.needed_number("shown")))
    verdicts = {
        "approve": lambda: as_shown.approve(key),
        "deny": lambda: as_shown.deny(key),
        "done": lambda: as_shown.resolve(key, done=True, result=from_json(result, "The result") if result else None),
        "not-done": lambda: as_shown.resolve(key, done=False),
    }
    seq = verdicts[_verdict(request, verdicts)]().seq
    if request.ws.tenant is not None and request.fields.get("across"):
        return RedirectResponse(request.url("effects" if request.fields.get("back") else "", tenant=None), 303)
    if request.fields.get("back") == "effect":
        return RedirectResponse(request.url("effect", key=key, done=seq), 303)
    return _back(request, seq)


def decide_proposal(request: PageRequest) -> Response:
    """A proposal's words never change, so its id is enough to say what was shown."""
    verdicts = {"accept": request.ws.soul.accept, "reject": request.ws.soul.reject}
    return _back(request, verdicts[_verdict(request, verdicts)](request.needed_name("id")).seq)


def _verdict(request: PageRequest, known: Collection[str]) -> str:
    if (verdict := request.needed_name("verdict")) not in known:
        raise BadInput(f"There is no verdict {verdict!r}.", hint=f"Use one of: {', '.join(known)}.")
    return verdict


def _back(request: PageRequest, seq: int) -> Response:
    """Send the browser to the page that had the form, which then reports entry `seq`."""
    page = request.fields.get("back", "")
    return RedirectResponse(request.url(page if page in _WAYS_BACK else "", done=seq), 303)
