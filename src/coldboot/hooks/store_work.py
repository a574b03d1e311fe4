"""What each event does with the workspace: the boot text, notes for a prompt, the journal, stops and handoffs.

It runs in a child process: see `apart.py`.
"""

import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from zlib import crc32

from coldboot.base import config, tokens
from coldboot.base.errors import BadInput, SecretWarning
from coldboot.clients.client import NO_PAGE_VARIABLE
from coldboot.clients.events import ActionKind, Answer, EventKind
from coldboot.clients.steps import BOOT_MARKER
from coldboot.context import handoff, work
from coldboot.files.participant import FileRecord
from coldboot.guards.guards import Guards
from coldboot.guards.rules import SETTINGS
from coldboot.hooks import conversation, own_checks
from coldboot.hooks.call import HookCall, describe
from coldboot.hooks.config import HookSettings
from coldboot.hooks.conversation import BootState
from coldboot.hooks.turn_work import TurnWork
from coldboot.memory.notes import recall
from coldboot.project import checks, commits, stop, turns
from coldboot.project.changes import BOOT, HANDOFF, Inspection
from coldboot.project.claims import ClaimVerdict
from coldboot.store import place
from coldboot.store.callers import CHECKING_VARIABLE
from coldboot.store.cells import CELL_VARIABLE
from coldboot.store.kinds import Facts, Quoting
from coldboot.store.runs import CLOSED, conversation_id
from coldboot.store.session import Participant, Session
from coldboot.workspace import projects
from coldboot.workspace.facade import Workspace
from coldboot.workspace.internals import internals

_NOT_ORIENTED = (
    "This change was held back once, because you have not been shown this project's first page. Nothing is wrong "
    "with it. Read the page, then make the change again if it still fits."
)
_HEADING = (
    f"{BOOT_MARKER} Before you decide or debug something that may have come up before, search notes and earlier "
    "conversations with the tool recall, or `coldboot recall WORDS`. Keep a decision with the tool note, or `coldboot "
    "note TEXT`; if the user corrects you in a way that should last, propose it by a note with the topic rules."
)
_FOR_SUB_AGENTS = (
    "coldboot keeps this project's memory and rules, and they hold for you as for the agent that started you. "
    "`coldboot recall WORDS` searches its notes and earlier conversations. Leave the handoff to that agent."
)
_BOOT_FAILED = "coldboot could not boot, so you lack this project's memory. Run `coldboot boot` to see why."
_FEWEST_BYTES_A_TOKEN, _MOST_BYTES_A_TOKEN = 3, 8
_MOST_NOTES_REMEMBERED, _SENT_BACK_KEPT = 500, 200


@contextmanager
def session_for(call: HookCall) -> Iterator[Session]:
    """For work that belongs to no run."""
    with projects.open(call.place.project, actor=call.state.actor or call.client.name) as ws:
        yield internals(ws).session


class StoreWork:
    """One event's work. What it learns goes into the conversation's state, for the parent process to save."""

    def __init__(self, call: HookCall, settings: HookSettings) -> None:
        self._call = call
        self._event = call.event
        self._state = call.state
        self._project = call.place.project
        self._settings = settings
        self._notices: list[str] = []
        self._participants: Sequence[Participant] = ()
        self._is_overridden = False  # if so, holding the action back would waste the override
        self._state.run = self._run = conversation_id(call.client.name, call.event.conversation)
        self._state.actor = self._state.actor or os.environ.get("COLDBOOT_ACTOR") or call.client.name

    def answer(self) -> Answer | None:
        handlers = {
            EventKind.START: self._on_start,
            EventKind.PROMPT: self._on_prompt,
            EventKind.NOTICE: self._on_output,
            EventKind.MODEL_REQUEST: self._on_model_request,
            EventKind.TOOL_CALL: self._on_tool_call,
            EventKind.TOOL_RESULT: self._on_output,
            EventKind.STOP: self._on_stop,
            EventKind.END: self._on_end,
            EventKind.SUB_AGENT_START: self._on_start,
            EventKind.COMPACTED: self._on_compacted,
            EventKind.SUB_AGENT_REPORT: self._on_output,
        }
        self._call.is_from_a_program = bool(os.environ.pop(CELL_VARIABLE, None) or os.environ.get(CHECKING_VARIABLE))
        if self._event.kind in (EventKind.START, EventKind.SUB_AGENT_START):
            self._state.boot = BootState.FAILED  # until the store has opened and the text is made
        answer = None
        with warnings.catch_warnings(record=True) as warned:
            warnings.simplefilter("ignore", SecretWarning)
            with self._tolerant(), self._ws:
                if self._event.kind not in (EventKind.TOOL_CALL, EventKind.TOOL_RESULT, EventKind.START):
                    self._call.problems += FileRecord.of(self._session).before_read()  # they come before this event
                if self._state.checking:
                    with self._tolerant(), self._turn.listening() as listener:
                        own_checks.finish(self._call, self._session, listener.record if listener else None)
                answer = handlers[self._event.kind]()
        return answer and answer._replace(
            notices=(*self._notices, *self._call.notices, *(str(each.message) for each in warned))
        )

    @contextmanager
    def _tolerant(self) -> Iterator[None]:
        """A part that fails is reported, and the rest of the work goes on."""
        try:
            yield
        except Exception as error:
            self._call.problems.append(describe(error))

    @cached_property
    def _ws(self) -> Workspace:
        ws = projects.open(self._project, actor=self._state.actor, run=self._run, count_tokens=self._count)
        self._participants = internals(ws).session.participants
        for participant in self._participants:
            participant.is_in_a_hurry = True
        return ws

    @property
    def has_put_off(self) -> bool:
        """Whether the mirror has files left to read after a start."""
        return self._event.kind == EventKind.START and any(each.has_put_off for each in self._participants)

    @property
    def _session(self) -> Session:
        return internals(self._ws).session

    @cached_property
    def _turn(self) -> TurnWork:
        return TurnWork(self._call, self._session)

    @cached_property
    def _guards(self) -> Guards:
        return Guards(self._session)

    # Events

    def _on_start(self) -> Answer:
        with self._tolerant():
            self._guards.rules()  # this caches them for the calls to come
            if problem := self._guards.problem():
                self._call.problems.append(problem)
            conversation.clear_old(self._call.place.state)
        if not self._event.agent and not self._event.is_after_compaction:
            self._state.home = self._project
        with self._tolerant():
            self._learn_checks()
            self._turn.start()
        text = self._boot_text(is_compacted=self._event.is_after_compaction)
        return Answer(context=_BOOT_FAILED if self._state.boot == BootState.FAILED else text)

    def _on_compacted(self) -> Answer:
        """This event takes no text, so the boot text goes with the next result."""
        state = self._state
        state.boot = BootState.NEVER_SENT if self._event.agent else BootState.REINJECTING
        state.notes, state.passages, state.errors = [], [], []
        self._forget_docs()
        return Answer()

    def _on_model_request(self) -> Answer:
        if text := self._boot_text(is_compacted=self._state.boot != BootState.REINJECTING):
            self._state.boot = BootState.REINJECTING
        return Answer(context=text)

    def _on_prompt(self) -> Answer:
        prompt, state = self._event.prompt, self._state
        is_our_own = bool(state.sent_back) and state.sent_back in prompt
        refusal = "" if is_our_own else self._review()
        lacks_boot_text = state.boot in (BootState.REINJECTING, BootState.FAILED)
        context = self._boot_text() if lacks_boot_text and not refusal else ""
        if is_our_own:
            state.sent_back = ""
            return Answer(context=context)
        found, quoted, words = recall.NO_REMINDER, "", ""
        if not refusal:
            with self._tolerant():
                room = self._room - len(context.encode())
                found = recall.reminder_for(self._session, prompt, self._settings.notes, room, set(state.notes))
                self._remember_notes(found.entries)
        with self._tolerant():
            budget = 0 if refusal else self._settings.notes - (tokens.estimate(found.text) if found.text else 0)
            room = (self._room - len(f"{context}{found.text}".encode())) // _MOST_BYTES_A_TOKEN
            words, quoted, notices = self._turn.prompt(min(budget, room), is_refused=bool(refusal))
            self._notices += notices
        with self._tolerant():
            turns.record_prompt(self._session, words, recalled=found.ids, is_refused=bool(refusal))
        self._learn_checks()
        return Answer(refusal, "\n\n".join(filter(None, [context, found.text, quoted])))

    def _on_tool_call(self) -> Answer:
        if refusal := self._review() or self._review_commit():
            return Answer(refusal)
        call, state = self._call, self._state
        decisions = call.decisions(self._guards.rules())
        if call.writes_unoriented(decisions) and not self._is_overridden and (text := self._boot_text()):
            return Answer(f"{_NOT_ORIENTED}\n\n{text}")
        if call.is_first_change(decisions):
            state.changed_in = [*state.changed_in, self._project]
            with self._tolerant():
                if state.boot != BootState.FAILED and not self._has_booted_here():
                    from coldboot.context import boot

                    boot.begin_run(self._session, internals(self._ws).ledger)  # with the files as they are now
            with self._tolerant():
                is_oriented = state.boot in (BootState.DELIVERED, BootState.REINJECTING)
                turns.record_first_change(self._session, self._run, is_oriented=is_oriented)
        if name := own_checks.about_to_run(call):
            with self._tolerant():
                own_checks.begin(call, self._session, name)
        return Answer()

    def _on_output(self) -> Answer:
        if refusal := self._review():
            return Answer(refusal)
        return Answer(context=self._boot_text() if self._call.is_boot_due() else "")

    def _on_stop(self) -> Answer:
        verdict, may_send_back, store = None, None, self._session.store
        with self._tolerant():
            if not self._is_only_pausing():
                may_send_back = stop.settings(self._session.project).mode == "block"
                verdict = stop.judge(self._session)
        with self._tolerant():
            earlier = store.last(turns.STOP, run=self._run) or store.first(run=self._run)
            self._notices += stop.suspicions(self._session, after=earlier.seq if earlier else 0)
        claim = ClaimVerdict()
        with self._tolerant():
            claim = self._record_stop(verdict, may_send_back)
        is_owed = verdict is not None and verdict.action == stop.SEND_BACK
        self._notices += [claim.notice, verdict.text if verdict and not is_owed else ""]
        refusal = "\n\n".join(filter(None, [verdict.text if verdict and is_owed else "", claim.refusal]))
        if refusal:
            self._state.sent_back = refusal[:_SENT_BACK_KEPT].strip()
        return Answer(refusal)

    def _on_end(self) -> Answer:
        store = self._session.store
        with self._tolerant():
            self._turn.end()
        last_handoff = next(store.rows(HANDOFF, run=self._run, newest_first=True, limit=1), None)
        since = last_handoff.seq if last_handoff else 0
        words = turns.last_exchange(self._session, self._run, after=since) if self._settings.mirror else None
        for project in self._state.shown_in:
            if project != self._project and project in self._state.changed_in:
                with self._tolerant():
                    self._hand_off_in(project, words)
        has_changed_files = Inspection(self._session).has_changes_to_hand_off(self._run)
        if words or has_changed_files or work.has_changed(store, self._run, after=since):
            self._ws.handoff(words)
        else:
            self._close_without_handoff()
        return Answer()

    # The boot text

    def _boot_text(self, *, is_compacted: bool = False) -> str:
        """Empty if it cannot be made."""
        from coldboot.context import boot  # a third of the imports, which a prompt seldom needs

        state = self._state
        state.boot = BootState.FAILED
        with self._tolerant():
            ledger = internals(self._ws).ledger
            if is_compacted:
                self._forget_docs()
            if NO_PAGE_VARIABLE in os.environ:
                boot.begin_run(self._session, ledger)
                state.boot, state.shown_in = BootState.DELIVERED, [*state.shown_in, self._project]
                return ""
            if self._event.agent:
                text = boot.for_sub_agent(self._session, ledger, self._count, self._budget, _FOR_SUB_AGENTS)
                state.boot = BootState.DELIVERED
                return text
            page = boot.boot(self._session, ledger, {}, self._count, None, self._budget, boot.Reader(_HEADING))
            if is_compacted:
                state.notes, state.passages, state.errors, state.shown_in = [], [], [], []
            if self._project not in state.shown_in:
                state.shown_in = [*state.shown_in, self._project]
            self._remember_notes(self._session.store.facts(page.seq, Quoting).quotes)
            state.boot = BootState.DELIVERED
            return page.text
        return ""

    @cached_property
    def _room(self) -> int:
        """The bytes that the client lets through, less the heading."""
        return self._call.client.context_bytes - len(_FOR_SUB_AGENTS if self._event.agent else _HEADING) - 2

    @cached_property
    def _budget(self) -> int:
        return min(config.boot_settings(Path(self._project)).budget, self._room // _FEWEST_BYTES_A_TOKEN)

    def _count(self, text: str) -> int:
        """Bytes are charged too, so that a page within its budget is within the client's limit."""
        return max(tokens.estimate(text), -(-len(text.encode(errors="replace")) * self._budget // self._room))

    def _learn_checks(self) -> None:
        with suppress(BadInput):  # the page and the stop tell of that
            self._state.checks = {name: each.run.strip() for name, each in checks.defined(self._ws.path).items()}

    def _has_booted_here(self) -> bool:
        return turns.last_here(self._session.store, self._run, BOOT) > 0

    def _remember_notes(self, entries: Sequence[int]) -> None:
        self._state.notes = [*self._state.notes, *entries][-_MOST_NOTES_REMEMBERED:]

    def _forget_docs(self) -> None:
        self._state.docs = {}
        self._guards.compacted(agent=self._event.agent)

    # Guards

    def _review(self) -> str:
        """Why the event's actions are refused, if they are."""
        actions, state = self._event.actions, self._state
        patch = crc32(ascii([(each.paths, each.text) for each in actions if each.kind == ActionKind.WRITE]).encode())
        if patch == state.overridden:
            state.overridden, self._is_overridden = 0, True
            return ""
        verdict = self._guards.review_all(actions, agent=self._event.agent)
        state.docs = {**state.docs, **verdict.seen}
        self._call.decisions(self._guards.rules())  # for what it tells of scripts and patterns
        self._call.problems += verdict.faults
        self._notices += verdict.remarks
        self._is_overridden = verdict.allowed and bool(verdict.rules)
        if self._is_overridden and SETTINGS in verdict.rules:
            state.may_edit_settings = actions[0].kind == ActionKind.SHELL
        if self._is_overridden and {each.kind for each in actions} == {ActionKind.SHELL, ActionKind.WRITE}:
            state.overridden = patch
        return verdict.message

    def _review_commit(self) -> str:
        """Stand in for git's pre-commit hook, before the command runs."""
        if not self._call.commits_unchecked():
            return ""
        path = self._ws.path
        if self._call.stages() and (refusal := commits.refusal_to_stage_at_once(path, self._guards.rules())):
            return refusal
        verdict = projects.review_commit(path, None, lambda: self._ws)
        self._notices += verdict.notices
        return "\n".join(verdict.refusals)

    # Stops and ends

    def _is_only_pausing(self) -> bool:
        """Whether background work will wake the agent. A command that outlasts one stop is taken for a server."""
        tasks, earlier = self._call.client.background_tasks(self._event), self._state.waited_for
        self._state.waited_for = [task.id for task in tasks]
        return any(not (task.may_never_end and task.id in earlier) for task in tasks)

    def _record_stop(self, verdict: stop.StopVerdict | None, may_send_back: bool | None) -> ClaimVerdict:
        session, run = self._session, self._run
        if self._event.prompt and not session.store.last(turns.PROMPT, run=run):  # the prompt's hook was missed
            turns.record_prompt(session, self._turn.prompt(0, is_refused=False)[0])
        made, words, claim = [], "", ClaimVerdict()
        with self._tolerant():
            words, claim = self._turn.stop(may_send_back=may_send_back)
        if self._has_booted_here():
            made = commits.made_since(session.project, work.commit_at_start(session.store, run))
        turns.record_stop(
            session,
            words,
            files=verdict.files if verdict else Inspection(session).files_of(run) or [],
            commits=made,
            has_consulted=self._state.consulted,
            verdict=verdict.action if verdict else None,
        )
        return claim

    def _hand_off_in(self, project: str, words: str | None) -> None:
        """Hand off in a worktree that the conversation has changed and then left, unless it is gone."""
        if place.find(project) == place.Place(project, self._call.place.state) and os.path.isdir(project):
            with projects.open(project, actor=self._state.actor, run=self._run, create=False) as ws:
                if Inspection(internals(ws).session).has_changes_to_hand_off(self._run):
                    ws.handoff(words)

    def _close_without_handoff(self) -> None:
        """A handoff would be a change in git, and would bury the last real one."""
        session, runs = self._session, self._session.runs
        if (run := runs.get(self._run)) and run.status != CLOSED:
            with session.begin() as transaction:
                handoff.settle_finished_runs(Inspection(session), transaction, run, [], has_words=False)
                runs.close(
                    transaction, runs.get(self._run) or run, turns.END, "ended with nothing to hand off", Facts()
                )
