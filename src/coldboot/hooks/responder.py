"""Answering one event. There are three ways, and each is the fallback of the one before:

- from the cached rules, if they allow the action and nothing has to be journaled or shown;
- with the store, through `store_work.py`;
- by the rules alone, if the store is locked or damaged.
"""

from contextlib import suppress
from zlib import crc32

from coldboot.base.errors import StoreError
from coldboot.clients import heartbeat
from coldboot.clients.client import redacted
from coldboot.clients.events import Answer, EventKind
from coldboot.clients.steps import BOOT_MARKER
from coldboot.guards.rules import Rules, cached_rules, doc_stamp
from coldboot.hooks import listening, own_checks, recording
from coldboot.hooks.call import HookCall, describe, launch_folder
from coldboot.hooks.conversation import BootState
from coldboot.store import place

_HIDDEN = "The tool ran. coldboot replaced what looked like secrets in its output with [redacted: KIND]."
_KEEP_IT = "That output holds what looks like a secret. Do not repeat it or write it anywhere."
_NOT_HIDDEN = "A secret in {} reached the model, since the client cannot hide that. Rotate it."
_REPORT_AGAIN = (
    "Your report holds what looks like a secret, so it was not passed on. Reply with the whole report again, "
    "exactly as it stands below, and with nothing else."
)
_MOST_OPENINGS, _MOST_REPORTS = 20, 2
_NEEDING_BOOT_TEXT = (EventKind.START, EventKind.SUB_AGENT_START, EventKind.MODEL_REQUEST)


def respond(call: HookCall) -> Answer:
    match call.event.kind:
        case EventKind.TOOL_CALL:
            answer = (_from_cache(call) or _with_store(call)).with_notices(*call.notices)
            if call.notices:
                _save(call)
            if not answer.refusal:
                _expect_own_commands(call)
                listening.hear(call)
                return answer.with_notices(*recording.record(call).notices)
            return answer
        case EventKind.TOOL_RESULT:
            recorded = _joined(recording.record(call), Answer(context=listening.hear(call)))
            answer = _from_cache(call) or _with_store(call)
            return _joined(_for_secret_output(call, answer) if answer.refusal else answer, recorded)
        case EventKind.START | EventKind.PROMPT | EventKind.STOP | EventKind.END:
            recorded = recording.record(call)
            return _joined(_with_store(call), recorded)
        case EventKind.NOTICE:
            answer = _from_cache(call) or _with_store(call)
            return _for_secret_output(call, answer) if answer.refusal else answer
        case EventKind.SUB_AGENT_REPORT:
            return _for_report(call, _from_cache(call) or _with_store(call))
        case EventKind.MODEL_REQUEST:
            return _with_store(call) if _has_lost_boot_text(call) else Answer()
    return _with_store(call)


def _joined(answer: Answer, recorded: Answer) -> Answer:
    """A client takes either a refusal or context, so what the record has to say goes with the one that it gets."""
    if recorded.context and answer.refusal:
        answer = answer._replace(refusal=f"{answer.refusal}\n{recorded.context}")
    elif recorded.context:
        answer = answer._replace(context=f"{recorded.context}\n\n{answer.context}".rstrip())
    return answer.with_notices(*recorded.notices)


# The three ways


def _from_cache(call: HookCall) -> Answer | None:
    """None if the store is needed."""
    rules = cached_rules(*call.place)
    if rules is None:
        return None
    decisions = call.decisions(rules)  # first, so that no script takes up the time that the store is given
    if call.state.checking or own_checks.about_to_run(call) or not all(each.is_clear for each in decisions):
        return None
    if call.event.kind != EventKind.TOOL_CALL:
        return None if call.is_boot_due() else Answer()
    if call.is_first_change(decisions) or call.writes_unoriented(decisions) or call.commits_unchecked():
        return None
    if not call.state.run and call.own_commands():
        return None
    _tell_if_broken(call, rules)
    if any(decision.changes for decision in decisions):
        with suppress(OSError):  # the heartbeat has failed too
            heartbeat.change(call.place.state, call.state.run)
    return Answer()


def _with_store(call: HookCall) -> Answer:
    try:
        from coldboot.hooks import apart

        call.conversation.expect_command()
        call.conversation.save()  # this fails early if nothing can be remembered, which would repeat every refusal
        answer = apart.answer(call)
    except Exception as error:  # whatever it is, the rules still hold
        if call.event.kind == EventKind.END and call.client.seconds_at_end and isinstance(error, StoreError):
            return Answer()  # it is only late
        call.problems.append(describe(error))
        _stop_waiting_for_store(call)
        answer = None
    return answer or by_rules_alone(call)


def by_rules_alone(call: HookCall) -> Answer:
    """Nothing is journaled, and no override counts."""
    from coldboot.guards.messages import refusal_without_store

    if not call.event.actions:
        return Answer()
    rules = _rules(call)
    _tell_if_broken(call, rules)
    hits = [hit for decision in call.decisions(rules) for hit in decision.hits]
    if hits and all(hit.doc for hit in hits):  # a doc holds an action back only once
        shown = {hit.doc: doc_stamp(rules.project, hit.doc) for hit in hits if hit.doc}
        call.state.docs = {**call.state.docs, **shown}
        if not _save(call):
            return Answer()
    return Answer(refusal_without_store(rules, hits)) if hits else Answer()


def _stop_waiting_for_store(call: HookCall) -> None:
    """Give up what this call wanted of a store that is locked, so that not every tool call waits for it."""
    if call.event.kind == EventKind.TOOL_CALL and call.is_first_change(call.decisions(_rules(call))):
        call.state.changed_in = [*call.state.changed_in, call.place.project]
        _save(call)
    if call.event.kind in _NEEDING_BOOT_TEXT or call.is_boot_due():
        call.state.boot = BootState.FAILED
        _save(call)


def _rules(call: HookCall) -> Rules:
    if cached := cached_rules(*call.place):
        return cached
    from pathlib import Path

    from coldboot.guards.definitions import rules_without_store

    return rules_without_store(Path(call.place.project))


def _tell_if_broken(call: HookCall, rules: Rules) -> None:
    if rules.problem:
        from coldboot.guards.messages import broken_config

        call.problems.append(broken_config(rules.problem))


def _save(call: HookCall) -> bool:
    try:
        call.conversation.save()
    except OSError as error:
        call.problems.append(describe(error))
        return False
    return True


# Particular events


def _expect_own_commands(call: HookCall) -> None:
    """Leave word of whose command or MCP call is coming, so that it lands in this conversation's run and worktree."""
    if not (commands := call.own_commands()):
        return
    from coldboot.clients import tickets

    state = call.state
    if "recall" in commands:
        state.consulted = True
    if "boot" in commands:
        state.boot = BootState.DELIVERED
    if call.conversation.changes():
        _save(call)
    with suppress(OSError):  # the call then lands in no run, and the folder's fault has been told
        if (mcp_call := call.client.mcp_call(call.event)) is None:
            call.conversation.expect_command()
        elif state.run and isinstance(mcp_call.arguments, dict):
            started_in = state.home or launch_folder(call.client)
            home = (place.find(started_in) if started_in else None) or call.place
            ticket = tickets.Ticket(state.run, state.actor, call.place.project, home.project, mcp_call.id)
            tickets.leave(home.state, mcp_call.tool, mcp_call.arguments, ticket)


def _for_secret_output(call: HookCall, answer: Answer) -> Answer:
    """Hide it where the client can. A notice cannot be rewritten, and one that is blocked is lost."""
    is_result = call.event.kind == EventKind.TOOL_RESULT
    if is_result and call.client.can_hide(call.event):
        return answer._replace(refusal=_HIDDEN)
    where = "a failed command's output" if is_result else "a message from another agent or task"
    return answer._replace(refusal="", context=_KEEP_IT).with_notices(_NOT_HIDDEN.format(where))


def _for_report(call: HookCall, answer: Answer) -> Answer:
    """No hook can take a secret out of a background sub-agent's report, so its author is asked to, a few times."""
    sent_back = call.state.reports
    if answer.refusal and sent_back < _MOST_REPORTS:
        call.state.reports = sent_back + 1
        if _save(call):
            return answer._replace(refusal=f"{_REPORT_AGAIN}\n\n{redacted(call.event.actions[0].text)}")
    if sent_back:
        call.state.reports = 0
        _save(call)
    if answer.refusal:
        return answer._replace(refusal="").with_notices("A sub-agent would not take a secret out of its report.")
    return answer


def _has_lost_boot_text(call: HookCall) -> bool:
    """Whether a request to the model shows that compaction has dropped the boot text.

    Text that came with a tool's result cannot be seen in a request, so the request also has to open in a new way.
    """
    state, opening = call.state, call.client.opening_without(BOOT_MARKER, call.event)
    if opening is None:
        if state.openings:
            state.openings = []
            _save(call)
        return False
    checksum = crc32(opening.encode(errors="replace"))
    if is_new := checksum not in state.openings:
        state.openings = [*state.openings[-_MOST_OPENINGS:], checksum]
        _save(call)
    return state.boot == BootState.REINJECTING or (is_new and state.boot == BootState.DELIVERED)
