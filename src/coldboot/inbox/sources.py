"""The items of effects, runs, checks, proposals and the store itself."""

import shlex
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from functools import partial
from typing import Any

from coldboot.base.text import counted, one_line
from coldboot.context import soul, work
from coldboot.effects.continuity import Continuity
from coldboot.effects.model import PENDING, UNKNOWN, WAITING
from coldboot.effects.register import EFFECTS, Register
from coldboot.inbox.leads import Lead, end_of, fingerprint, said
from coldboot.memory.rules import book
from coldboot.project.checks import FAILING, NEVER_RUN, PASSING, SUSPECT, CheckStatus, check_command
from coldboot.project.reviews import CHANGE, ReviewItem
from coldboot.project.status import StatusParts, UnfinishedRun
from coldboot.project.unfinished import ending
from coldboot.store import verified
from coldboot.store.runs import DIED
from coldboot.store.session import Session

_DECIDE = ["accept", "reject"]


def _quoted(words: str, longest: int) -> str:
    """At the end of a sentence."""
    return f'"{one_line(words, longest).removesuffix(".")}".'


def damage(session: Session) -> Iterator[Lead]:
    if (last := verified.last(session)) and last.problems:
        fields = {
            "title": "The store is damaged" if last.is_damage else "The seals cannot be confirmed",
            "cause": last.problems[0],
            "advice": f"{last.advice} Then verify it again.",
            "command": f"{session.store.command} verify",
            "output": "\n".join(last.problems[1:6]) or None,
            "is_failure": True,
            "at": datetime.fromtimestamp(last.failed_at or last.at, UTC),
        }
        yield Lead("damage", "store", "", partial(dict, fields))


# Effects


def effects(session: Session) -> Iterator[Lead]:
    store, register = session.store, Register(session)
    lapsed = (
        each for each in store.tagged_versions(EFFECTS, PENDING) if register.status(store.read(each)).status == UNKNOWN
    )
    for version in (*store.tagged_versions(EFFECTS, WAITING), *store.tagged_versions(EFFECTS, UNKNOWN), *lapsed):
        kind = "approval" if version.tag == WAITING else "doubt"
        yield Lead(kind, version.key, str(version.seq), partial(_effect, session, kind, version.key), version.seq)


def _effect(session: Session, kind: str, key: str) -> dict[str, Any]:
    effect, command = Register(session).get(key), f"{session.store.command} effects"
    assert effect is not None
    who, what = one_line(effect.actor, 60), one_line(effect.function or "a function")
    if kind == "approval":
        return {
            "title": f"Effect {key} needs approval",
            "cause": f"{who} asks to call `{what}`. Nothing has been sent.",
            "advice": "Read its arguments, then approve or deny it.",
            "command": f"{command} approve {shlex.quote(key)}",
            "actions": ["approve", "deny"],
            "at": effect.at,
        }
    return {
        "title": f"Effect {key} is in doubt",
        "cause": f"`{what}` may have gone through: {one_line(effect.note or 'its outcome is not known', 300)}.",
        "advice": "Check with the receiver, then say whether it happened.",
        "command": f"{command} resolve {shlex.quote(key)} (--done | --not-done)",
        "actions": ["done", "not-done"],
        "output": end_of(effect.output),
        "is_failure": True,
        "at": effect.at,
    }


def ledger(session: Session) -> Iterator[Lead]:
    for warning in Continuity(session).warnings():
        yield said("ledger", warning, title="The ledger needs a person", advice="", is_failure=True)
    if notice := session.store.notice():
        yield said("ledger", notice, title="The ledger may be incomplete", advice="")


# Runs and evidence


def runs(session: Session, parts: StatusParts) -> Iterator[Lead]:
    for id, (seq, read) in parts.open_ends.items():
        yield Lead("run", id, str(seq), partial(_run, session, read), seq)


def _run(session: Session, read: Callable[[], UnfinishedRun]) -> dict[str, Any]:
    run = read()
    store, last = session.store, session.store.last(run=run.id)
    job = work.job_at(store, work.job_entry(store, run.id))
    cause = f"its job was {_quoted(job, 160)}" if job else "it was given no job."
    return {
        "title": f"Run {run.id} ({one_line(run.actor, 60)}) {ending(run.status)}",
        "cause": cause + run.leavings,
        "advice": "Have another run finish its work. If that is done or no longer wanted, close it.",
        "command": f"{store.command} runs dismiss {shlex.quote(run.id)}",
        "output": last and f"Its last entry, {last.seq}: {last.summary}",
        "is_failure": run.status == DIED,
        "at": last and last.at,
    }


def evidence(session: Session, parts: StatusParts) -> Iterator[Lead]:
    for check in parts.checks:
        if check.status not in (PASSING, SUSPECT):  # suspect evidence is up for review
            version = f"{check.status} {check.seq}"
            yield Lead("check", check.name, version, partial(_check, session, check), check.seq or 0)
    for claim in parts.unwitnessed:
        yield said("claim", claim, title="A claim has no evidence", advice="Run it yourself before you rely on it.")
    for line in parts.unpushed:
        yield said("unpushed", line, title="Not pushed", advice="")


def _check(session: Session, check: CheckStatus) -> dict[str, Any]:
    is_failing = check.status == FAILING
    return {
        "title": f"The check {check.name} " + ("has never run" if check.status == NEVER_RUN else f"is {check.status}"),
        "cause": f"{check.cause or 'nothing shows that it passes'}.",
        "advice": "Fix that, then run it again." if is_failing else "Run it.",
        "command": check_command([check.name]),
        "output": end_of(session.store.content(check.seq, "output")) if is_failing and check.seq else None,
        "is_failure": is_failing,
        "at": session.store.entry(check.seq).at if check.seq else None,
    }


def guards(session: Session, parts: StatusParts) -> Iterator[Lead]:
    health = parts.guards()
    for warning in health.warnings:
        yield said("guards", warning, title="Guards may be off", advice="")
    if health.rules and not health.hooks and not health.warnings:
        cause = f"the project has {counted(health.rules, 'rule')}, and no coding client's hooks are installed."
        advice = "If you use no coding client, dismiss this. Otherwise install its hooks."
        fields = {"title": "Guards are off", "cause": cause, "advice": advice, "command": "coldboot install CLIENT"}
        yield Lead("guards", "hooks", "", partial(dict, fields))


def problems(session: Session, parts: StatusParts) -> Iterator[Lead]:
    """Ask for these last, since reading the other parts is what finds them."""
    for problem in [each for each in parts.problems if each not in parts.guard_warnings]:
        yield said("problem", problem, title="Something could not be read", advice="", is_failure=True)


# Proposals


def proposals(session: Session, parts: StatusParts) -> Iterator[Lead]:
    for review in parts.reviews:
        yield Lead("review", review.id, str(review.seq), partial(_review, session, review), review.seq)
    for rule in (*book.proposed(session.store), *book.local(session)):
        if rule.status == book.PROPOSED:
            yield Lead("rule", rule.id, fingerprint(rule.text), partial(_rule, session, rule), rule.seq or 0)
    for each in soul.waiting_proposals(session.store):
        unread = "" if soul.is_loaded(session.project) else f" {soul.NOT_LOADED}"
        fields = {
            "title": "Words are proposed for the soul",
            "cause": f"by {one_line(each.actor, 60)}, who says {_quoted(each.reason, 1000)}{unread}",
            "advice": "Read them, then accept or reject them.",
            "command": f"{session.store.command} soul accept {each.id}",
            "actions": _DECIDE,
            "output": each.text,
            "at": each.at,
        }
        yield Lead("soul", each.id, str(each.seq), partial(dict, fields), each.seq)


def _review(session: Session, review: ReviewItem) -> dict[str, Any]:
    is_change = review.kind == CHANGE
    return {
        "title": f"A change to {review.subject} is proposed" if is_change else f"Suspect evidence for {review.subject}",
        "cause": f"from {one_line(review.actor, 60)}: {one_line(review.reason, 600).removesuffix('.')}.",
        "advice": "Read the change, then accept or reject it.",
        "command": f"{session.store.command} review show {review.id}",
        "actions": _DECIDE,
        "output": review.diff or None,
        "at": review.at,
    }


def _rule(session: Session, rule: book.Rule) -> dict[str, Any]:
    replacing = f" It would replace the rule {rule.replaces}." if rule.replaces else ""
    return {
        "title": "A rule is proposed",
        "cause": f"by {one_line(rule.author, 60)}, {one_line(rule.origin or 'who gave no reason', 300)}.{replacing}",
        "advice": "Read it, then accept or reject it.",
        "command": f"{session.store.command} rules accept {shlex.quote(rule.id)}",
        "actions": _DECIDE,
        "output": rule.text,
        "at": rule.at,
    }
