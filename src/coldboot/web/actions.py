"""What a person can do. Each is the library's own call, so the same rules refuse it.

A form names the version of what it showed. If that is no longer the latest, nothing is written.
"""

from collections.abc import Callable, Mapping
from typing import Any

from coldboot.base.errors import BadInput, Conflict
from coldboot.base.text import from_json, one_line
from coldboot.effects.ledger import StoreLedger
from coldboot.effects.model import APPROVED, DENIED, DONE, Effect
from coldboot.effects.once import Effects
from coldboot.inbox import inbox
from coldboot.inbox.jobs import failed_jobs
from coldboot.jobs import overview, records
from coldboot.jobs.jobs import cancel_job, retry_job
from coldboot.jobs.routines import set_status
from coldboot.memory.notes import writer
from coldboot.web.effects import card_of, edits_in
from coldboot.web.memory import rule_version
from coldboot.web.request import PageRequest
from coldboot.web.work import routine_version

Action = Callable[[PageRequest], str]
"""Returns how things stand afterwards."""


def _chosen(request: PageRequest, verdicts: Mapping[str, Callable[[], Any]]) -> Any:
    if (verdict := request.needed_name("verdict")) not in verdicts:
        raise BadInput(f"There is no verdict {verdict!r}.", hint=f"Use one of: {', '.join(verdicts)}.")
    return verdicts[verdict]()


def _changed(what: str) -> Conflict:
    return Conflict(f"{what} changed after you were shown it. Nothing was written.", hint="Look at it as it is now.")


def _typed(request: PageRequest, field: str) -> str:
    return request.fields.get(field, "").replace("\r\n", "\n").strip()


# Effects


def decide_effect(request: PageRequest) -> str:
    key, result, reason = request.needed_name("key"), _typed(request, "result"), _typed(request, "reason") or None
    as_shown = Effects(StoreLedger(request.session, shown=request.needed_number("shown")))
    verdicts = {
        "approve": lambda: as_shown.approve(
            key, reason=reason, arguments=edits_in(request, card_of(request.ws, key, is_on_its_page=True))
        ),
        "deny": lambda: as_shown.deny(key, reason=reason),
        "done": lambda: as_shown.resolve(key, done=True, result=from_json(result, "The result") if result else None),
        "not-done": lambda: as_shown.resolve(key, done=False),
    }
    effect: Effect = _chosen(request, verdicts)
    said = {
        APPROVED: f"approved by {effect.decided_by}{', with your edits' * bool(effect.requested)}. "
        "It is sent when its caller next asks.",
        DENIED: f"denied by {effect.decided_by}. It will not be sent.",
        DONE: "on record as done. It will not be sent again.",
    }.get(effect.status, "on record as not done. It may be sent again.")
    parked = [job for job in records.jobs(request.store, records.PARKED) if effect.key in job.waits_for]
    return " ".join([f"{one_line(key, 200)}: {said}", *(_state_of(request, job.id) for job in parked)])


# Jobs and routines


def _state_of(request: PageRequest, id: str) -> str:
    job = request.ws.jobs.get(id)
    said = f"Job {id} is {job.state}" + (f": {job.reason}." if job.status == records.PARKED else ".")
    if job.status in (records.QUEUED, records.PARKED) and not overview.is_served(request.store, job.queue):
        said += " No worker serves its queue: start `coldboot worker`."
    return said


def _on_job(request: PageRequest, id: str, seq: int) -> dict[str, Callable[[], str]]:
    def doing(change: Callable[..., None]) -> str:
        change(request.session, id, seq=seq)
        return _state_of(request, id)

    return {"retry": lambda: doing(retry_job), "cancel": lambda: doing(cancel_job)}


def decide_job(request: PageRequest) -> str:
    return str(_chosen(request, _on_job(request, request.needed_name("id"), request.needed_number("shown"))))


def _set_routine(request: PageRequest, name: str, status: str, seq: int | None = None) -> str:
    set_status(request.session, name, status, seq=seq)
    after = "It fires no more until you resume it." if status == records.PAUSED else "Missed ticks are not made up."
    return f"The routine {name} is {status}. {after}"


def decide_routine(request: PageRequest) -> str:
    routine = records.get_routine(request.store, name := request.needed_name("id"))
    if routine_version(routine) != request.needed_name("shown"):
        raise _changed(f"The routine {name}, which is {routine.status},")
    verdicts = {
        "pause": lambda: _set_routine(request, name, records.PAUSED, routine.seq),
        "resume": lambda: _set_routine(request, name, records.ACTIVE, routine.seq),
    }
    return str(_chosen(request, verdicts))


# The inbox


def decide_item(request: PageRequest) -> str:
    ws, id, version = request.ws, request.fields.get("id", ""), request.fields.get("shown", "")
    lead = inbox.find(request.session, id, version)
    item, subject = lead.read(), lead.subject

    def settled(change: Callable[..., object], outcome: str, **options: Any) -> Callable[[], str]:
        def act() -> str:
            change(subject, **options)
            words = f" {one_line(item.output, 300)}" if item.output and lead.kind != "review" else ""
            return f"{outcome}{words}"

        return act

    verdicts: dict[str, Callable[[], str]] = {}
    if lead.kind in ("job", "firings"):
        job = failed_jobs(request.session)[id][0].key if lead.kind == "firings" else subject
        routine = records.get_job(request.store, job).routine or ""
        verdicts = _on_job(request, job, lead.seq) | {"pause": lambda: _set_routine(request, routine, records.PAUSED)}
    elif lead.kind == "routine":
        verdicts = {"pause": lambda: _set_routine(request, subject, records.PAUSED)}
    elif lead.kind == "review":
        verdicts["accept"] = settled(ws.reviews.accept, f"Accepted. {item.title}.", seq=lead.seq)
        verdicts["reject"] = settled(ws.reviews.reject, f"Rejected. {item.title}.", seq=lead.seq)
    elif lead.kind == "rule":
        verdicts["accept"] = settled(ws.rules.accept, "This rule is in force:")
        verdicts["reject"] = settled(ws.rules.drop, "This rule is rejected:")
    elif lead.kind == "soul":
        verdicts["accept"] = settled(ws.soul.accept, "Added to the soul:")
        verdicts["reject"] = settled(ws.soul.reject, "Rejected for the soul:")
    offered = {name: act for name, act in verdicts.items() if name in item.actions}
    dismiss = {"dismiss": lambda: f"Dismissed: {ws.inbox.dismiss(id, version=version).title}."}
    return str(_chosen(request, offered | dismiss))


def verify(request: PageRequest) -> str:
    request.viewer.checker.check_all(request.session)
    return "You asked for a full check. This page shows its result as soon as there is one."


# Memory


def decide_note(request: PageRequest) -> str:
    notes, id = request.ws.notes, request.needed_name("id")
    if (note := notes.get(id)) is None or note.seq != request.needed_number("shown"):
        raise _changed(f"Note {id}")

    def save() -> str:
        written = writer.reword(request.session, note, _typed(request, "text"))
        return f"Note {id} " + (
            "is unchanged: your words are a proposal." if written.proposed else "has its new words."
        )

    def forget() -> str:
        in_git = " Git's history still has it." if notes.forget(id).in_git else ""
        return f"Note {id} is forgotten, with all of its versions.{in_git}"

    return str(_chosen(request, {"save": save, "forget": forget}))


def decide_rule(request: PageRequest) -> str:
    rules, id, shown = request.ws.rules, request.needed_name("id"), request.needed_name("shown")
    if not any(each.id == id and rule_version(each) == shown for each in rules.list()):
        raise _changed(f"Rule {id}")
    verdicts = {
        "save": lambda: f"The rule now reads: {rules.edit(id, _typed(request, 'text')).text}",
        "accept": lambda: f"This rule is in force: {rules.accept(id).text}",
        "share": lambda: f"This rule now travels in git: {rules.share(id).text}",
        "drop": lambda: f"This rule is not in force: {rules.drop(id).text}",
    }
    return one_line(_chosen(request, verdicts), 400)


# Files


def take_back(request: PageRequest) -> str:
    return request.ws.files.undo(request.needed_number("seq"), plan=request.needed_name("shown")).text


ACTIONS: dict[str, Action] = {
    "/effect/decide": decide_effect,
    "/inbox/decide": decide_item,
    "/job/decide": decide_job,
    "/routine/decide": decide_routine,
    "/note/decide": decide_note,
    "/rule/decide": decide_rule,
    "/change/undo": take_back,
    "/verify": verify,
}
