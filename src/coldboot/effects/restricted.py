"""The ledgers of callers that may do less: a replay, a rollout and a sandbox."""

import builtins
from datetime import UTC, datetime
from typing import Any, NoReturn

from coldboot.base import data
from coldboot.base.data import conforms
from coldboot.base.errors import BadInput, Refused, refused_in_cell
from coldboot.base.text import one_line
from coldboot.effects.ledger import StoreLedger, check_same_call, replay_of
from coldboot.effects.model import DONE, FAILED, UNKNOWN, Decision, Effect, Outcome, Request, Ruling
from coldboot.store.model import check_count, check_key
from coldboot.store.session import Session

MOST_EFFECTS = 10_000  # in one rollout
_REHEARSED = "it was rehearsed in a rollout, and not sent"
_SANDBOXED = "sandbox:"  # goes before the name of an effect's function, which the sandbox chooses
_LONGEST_NOTE = 1000


class ReplayLedger(StoreLedger):
    """For a replay: it gives back recorded results, and neither dispatches nor writes."""

    def notice(self) -> None:
        return None

    def claim(self, request: Request, resend: bool) -> Ruling:
        record = self.record_of(request)
        if record is None or record.tag != DONE:
            raise Refused(
                f"A replay dispatches nothing, and effect {request['key']!r} has no recorded result.",
                hint="Run the cell for real to send it.",
            )
        check_same_call(record, request)
        return replay_of(record)


class RehearsalLedger(ReplayLedger):
    """For a rollout: it notes each effect in `asked` and sends none.

    It starts empty, so a score does not depend on what the real ledger has come to hold.
    """

    def __init__(self, session: Session, asked: dict[str, Effect]) -> None:
        super().__init__(session)
        self._asked = asked

    def claim(self, request: Request, resend: bool) -> Ruling:
        key = check_key("effect's key", request["key"])
        if key not in self._asked:
            if len(self._asked) >= MOST_EFFECTS:
                raise Refused(f"A rollout can ask for {MOST_EFFECTS:,} effects at most.", hint="Ask for fewer.")
            self._asked[key] = Effect(
                key=key,
                status=DONE,
                function=request["function"],
                arguments=data.decode(request["arguments"]),
                result=None,
                note=_REHEARSED,
                approved_by=None,
                seq=0,
                at=datetime.now(UTC),
                actor=self._session.runs.actor,
                run=None,
            )
        return Ruling("replay", unstored=_REHEARSED)

    def list(self, status: str | None, limit: int | None) -> builtins.list[Effect]:
        newest_first = [each for each in reversed(self._asked.values()) if status in (None, each.status)]
        return newest_first[: None if limit is None else check_count("limit", limit)]

    def finish(self, attempt: str, outcome: Outcome) -> None:
        _refuse_to_settle()

    def looked_up(self, key: str, seq: int, outcome: Outcome) -> None:
        _refuse_to_settle()

    def decide(self, key: str, status: str, outcome: Outcome | None, decision: Decision | None = None) -> Effect:
        _refuse_to_settle()


def _refuse_to_settle() -> NoReturn:
    raise Refused("A rollout cannot settle an effect.", hint="Its effects are only rehearsed.")


class SandboxLedger:
    """For a sandbox, whose calls are checked, and whose word counts only for the effects that a sandbox began."""

    def __init__(self, ledger: StoreLedger) -> None:
        self._ledger = ledger
        self._attempts: set[str] = set()
        self._doubts: dict[str, Ruling] = {}
        self.notice, self.warnings, self.list = ledger.notice, ledger.warnings, ledger.list

    def claim(self, request: Request, resend: bool) -> Ruling:
        _require(conforms(request, Request) and _is_stored_form(request["arguments"]))
        _require(type(data.decode(request["arguments"])) is dict)
        captured = request["coverage"]["captured"] if "coverage" in request else {}
        _require(_is_stored_form(captured) and type(data.decode(captured)) is dict)
        _require(all(0 <= (each or 0) <= 1e12 for each in (request["dedupe_for"], request.get("settle_for"))))
        record = self._ledger.record_of(request)
        known = record and self._ledger.register.get(record.key)
        if known and known.status != DONE and not (known.function or "").startswith(_SANDBOXED):
            raise Refused(
                f"Effect {known.key!r} is {known.status}, and belongs to the host. Nothing was sent.",
                hint="Call the host's tool for it, or use another key for another action.",
            )
        marked = request.copy()
        marked["function"] = _SANDBOXED + one_line(request["function"], _LONGEST_NOTE)
        ruling = self._ledger.claim(marked, resend)
        if ruling.action == "dispatch":
            self._attempts.add(ruling.attempt)
        elif ruling.action == "doubt":
            self._doubts[ruling.key] = ruling
        return ruling

    def finish(self, attempt: str, outcome: Outcome) -> None:
        _require(attempt in self._attempts)
        self._ledger.finish(attempt, _checked(outcome, DONE, FAILED, UNKNOWN))
        if not outcome.get("runs_on"):
            self._attempts.discard(attempt)

    def looked_up(self, key: str, seq: int, outcome: Outcome) -> None:
        doubt = self._doubts.pop(key, None)
        _require(doubt and doubt.seq == seq)
        self._ledger.looked_up(key, seq, _checked(outcome, DONE, FAILED))

    def decide(self, *anything: object) -> Effect:
        raise refused_in_cell("approve, deny or resolve an effect")

    def accept(self, *anything: object) -> None:
        raise refused_in_cell("accept what the ledger reports")


def _checked(outcome: Outcome, *statuses: str) -> Outcome:
    _require(conforms(outcome, Outcome) and outcome["status"] in statuses and _is_stored_form(outcome["result"]))
    outcome["note"] = outcome["note"] and one_line(outcome["note"], _LONGEST_NOTE)
    return outcome


def _is_stored_form(stored: Any) -> bool:
    """Whether listing the effects will be able to read it."""
    try:
        data.encode(data.decode(stored))
    except Exception:
        return False
    return True


def _require(holds: object) -> None:
    if not holds:
        raise BadInput("This is not a call that the ledger takes from a sandbox.", hint="Use effects.once.")
