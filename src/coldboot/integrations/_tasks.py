"""One run of a framework's agent: its coldboot run, what it may see, and the window that a later try takes over."""

import logging
import os
import re
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from typing import Any

from coldboot.agent.replies import watch_for_keys
from coldboot.base import secrets
from coldboot.base.config import BootSettings
from coldboot.base.errors import BadInput, Conflict, Error
from coldboot.base.secrets.model import MARKS
from coldboot.base.text import one_line
from coldboot.context import history
from coldboot.context.boot import Reader, boot
from coldboot.context.handoff import hand_off
from coldboot.context.page import Block, Need, Rank, Sources, brief, lines
from coldboot.context.window import Window
from coldboot.context.window.contents import RESULT
from coldboot.context.window.messages import WindowMessage
from coldboot.effects.model import UNKNOWN, WAITING
from coldboot.integrations._owners import OwnEffects, Owner, OwnNotes, digest, window_for
from coldboot.memory.notes import Notes
from coldboot.memory.notes import recall as recalling
from coldboot.store import callers, chain
from coldboot.store.branches import EITHER
from coldboot.store.claims import Claim
from coldboot.store.kinds import Facts, Kind
from coldboot.store.model import Space
from coldboot.store.runs import Runs, new_id
from coldboot.store.transaction import Mode, retried
from coldboot.workspace.facade import Workspace
from coldboot.workspace.internals import internals

TASKS = Space("plugin.task")  # DIGEST/ID, until the task is finished
TASK = Kind("plugin.task", Facts, "A framework's agent began, resumed or finished a task.")
BUDGET, _LEAST_BUDGET = 100_000, 1000
_LEASES = "plugin"
_LONGEST_ITEM = 2_000_000  # characters, which is within a window's limit in bytes
_LONGEST_QUOTE, _NOTE_TOKENS = 2000, 500
_MARK = re.compile(MARKS)
_EFFECTS_TO_KNOW = {
    UNKNOWN: "Effects in doubt. Each may have happened, so check before you repeat it:",
    WAITING: "Waiting for a person's approval:",
}
_RESUMED = (
    "[The work above was begun at {began:%Y-%m-%d %H:%M} UTC and interrupted. It is {now:%Y-%m-%d %H:%M} now, and its "
    "task is given again. Carry on from where it stopped, and do not repeat what was done, but look up afresh whatever "
    "may have changed since.]"
)
# A token that is named for a thing, such as a card or a page, stands for that thing in the next call.
_HANDLE = re.compile(
    r"""(?<![\w-])(?P<name>[\w-]{0,40}?)[_ -]?[tT]oken\\?["'`]?(?:\s{0,8}[=:]\s{0,8}| is )\\?["'`]?"""
    r"(?P<value>[\w.+/=:-]{8,500})"
)
_FOR_LOGGING_IN = re.compile(r"access|refresh|auth|api|bearer|bot|secret|private|personal|admin|^id$", re.IGNORECASE)
_log = logging.getLogger("coldboot")


@dataclass
class _RunUsers:
    """The tasks in a workspace's run. It has one run at a time, so tasks that overlap share it."""

    lock: "threading.RLock" = field(default_factory=threading.RLock)
    tasks: int = 0
    is_ours: bool = False  # a task opened it, so the last one hands off. The host's own run is the host's to close


_run_users: "weakref.WeakKeyDictionary[Runs, _RunUsers]" = weakref.WeakKeyDictionary()
_run_lock = threading.Lock()
_calling_a_tool: ContextVar["PluginTask | None"] = ContextVar("task", default=None)


class PluginTask:
    """One run of an agent. `begin` it, and then `finish` or `stop` it.

    Args:
        identity: with the agent's name, what makes it the same task as one that did not finish, which it then resumes.
        budget: the tokens of its window.
        follows: the turn before, in a conversation that has no name.
    """

    def __init__(
        self,
        ws: Workspace,
        agent: str | None,
        prompt: str,
        identity: object,
        budget: int,
        owner: Owner,
        follows: "PluginTask | None" = None,
    ) -> None:
        watch_for_keys()
        self.ws = ws
        self.owner = owner
        self.agent = re.sub(r"\W", "_", agent or "agent", flags=re.ASCII)[:40]
        self.is_resumed = False
        self._inner = internals(ws)
        self._prompt = prompt[:_LONGEST_QUOTE]
        self._budget = budget
        self._id, self._began = os.urandom(6).hex(), chain.now()  # a resumed task takes those of its first try
        self._claim = Claim(self._inner.store, _LEASES, takes_paused=False)
        caller = calling_task()
        apart = filter(None, [owner.conversation, caller and caller._id])
        self._digest: str = digest(self.agent, owner.window, identity, *apart)
        earlier = follows or caller
        self._effects_owner: str = owner.name or (earlier._effects_owner if earlier else self._digest)
        self._effects = OwnEffects(ws, self._effects_owner, owner.turns)
        self._marks: set[str] = set()  # what the model was shown in place of secrets
        self._run: _RunUsers | None = None
        self._is_over = False
        self._lock = threading.Lock()  # a run that is cancelled may stop the task while another thread begins it
        self.window = self._window(owner.window)

    def _window(self, name: str | None) -> Window:
        name = f"{self.agent}-{self._id}" if name is None else name
        return self.ws.context(name, budget=self._budget).with_redactor(_redact)

    @property
    def memory(self) -> str:
        """The name of its notes and variables, which end with the task unless they have a named owner."""
        return self.owner.name or self._id

    @property
    def _notes(self) -> OwnNotes:
        return OwnNotes(self.ws, self.memory)

    @contextmanager
    def calling_a_tool(self) -> Iterator[None]:
        """Within the block, an agent that a tool runs is this task's sub-agent."""
        token = _calling_a_tool.set(self)
        try:
            with callers.serving("an agent's tool"):
                yield
        finally:
            _calling_a_tool.reset(token)

    # Beginning

    def begin(self, interrupted: Callable[[str | None], str]) -> None:
        """Join a run and claim the task. `interrupted` words the result of a tool's call that a kill cut short."""
        with self._lock:
            if self._is_over:
                return
            self._join_run()
            self._claim.hold()
            self._id, self._began, self.is_resumed = retried(self._take)
            self._claim.leases.sweep()
            name = self.owner.window
            if name is not None and not self.owner.single_user:
                name = window_for(self.ws, name, self.owner.user)
            self.window = self._window(name)
            if self.is_resumed:
                self._mend_window(interrupted)

    def _join_run(self) -> None:
        session = self._inner.session
        with _run_lock:
            run = _run_users.setdefault(session.runs, _RunUsers())
        with run.lock:
            if not run.tasks:
                run.is_ours = session.runs.current is None
                if run.is_ours:
                    session.runs.join(new_id(), session.branch)
            run.tasks += 1
            self._run = run

    def _take(self) -> tuple[str, str, bool]:
        """Claim an unfinished try at this task, or else a new one. Returns its id, its start, and which it was."""
        prefix = f"{self._digest}/"
        with self._inner.session.begin() as transaction:
            records = (transaction.peek(TASKS, key) for key in transaction.keys(TASKS, prefix))
            left = next((each for each in records if each and self._claim.is_free(each)), None)
            key, began = (left.key, left.value["began"]) if left else (prefix + self._id, self._began)
            if not self._claim.take(transaction, TASKS, key, {"began": began}, tag=EITHER):
                raise Conflict("The task's holder has come back.", hint="Try again.", names=[key])
            transaction.commit(TASK, f"{'resumed' if left else 'began'} a task of {self.agent}")
        return key.removeprefix(prefix), began, left is not None

    def _mend_window(self, interrupted: Callable[[str | None], str]) -> None:
        """Give each call a result, since APIs refuse one that has none, and tell the model that it is resumed."""
        own = self._own_items()
        for id, tool in own.items():
            if tool and not id.endswith(RESULT) and id + RESULT not in own:
                self.add("tool_result", interrupted(tool), call_id=id)
        if own:
            self.add("document", _RESUMED.format(began=datetime.fromisoformat(self._began), now=datetime.now(UTC)))

    def _own_items(self) -> dict[str, str | None]:
        """The ids of the window's items that this task added, each with its tool."""
        began = datetime.fromisoformat(self._began)
        return {each.id: each.tool for each in self.window.items() if each.at >= began}

    # What it may see

    def boot(self, cells: Workspace | None = None) -> str:
        """The boot page for the system prompt, with the variables of `cells` if the agent runs any.

        It lacks the last section, the job: the agent has its prompt, and a user's words are not instructions.
        """
        inner = internals(cells or self.ws)
        inner.session.require("boot")
        job, own_history = None, None
        if not self.owner.single_user:  # and with no job, which would go into the handoff and so into git
            own_history = partial(self._own_history, has_cells=cells is not None)
        elif self._run and self._run.is_ours:
            job = self._prompt or None
        reader = Reader(has_its_job=True, sees_conversations=False, history=own_history)
        return boot(inner.session, inner.ledger, inner.runtime.descriptions, inner.count_tokens, job, None, reader).text

    def _own_history(self, sources: Sources, settings: BootSettings, *, has_cells: bool) -> list[Block]:
        """The page's history: what this owner has left, and what the project holds for all of them."""
        effects, notes = list(self._effects.newest(sources.most_lines)), self._notes
        blocks = []
        for status, heading in _EFFECTS_TO_KNOW.items():
            keys = lines([f"- {brief(each.key, 200)}" for each in effects if each.status == status])
            blocks.append(Block(f"{status} effects", heading, "coldboot effects list", keys, Need.WANTED))
        if self.is_resumed:
            blocks.append(Block("the last try", "", "", ["This task was begun before, by a run that stopped or died."]))
        if has_cells:
            blocks += [history.variables(sources), history.tables(sources)]
        noted = notes.recall(self._prompt, _NOTE_TOKENS)
        sources.quotes.update(filter(None, map(notes.entry_of, noted)))
        told = lines(f"- {brief(each.excerpt or each.body, 400)}" for each in noted)
        blocks.append(Block("your notes", "Your notes on this conversation:", "memory_recall", told, rank=Rank.TOPIC))
        return blocks + history.notes(sources, settings, self._prompt)

    def note(self, text: str) -> str:
        """Keep a note, and return what the model is told."""
        if self.owner.single_user:
            return f"Kept as note {self.ws.notes.add(text).id}."
        id = self._notes.add(text)
        return f"Kept as note {id}." if self.owner.name else f"Kept as note {id}, but only until this task ends."

    def recall(self, query: str) -> str:
        """The owner's notes and the project's that match a query."""
        project = Notes(self._inner.session, self._inner.count_tokens).recall(query, budget=_NOTE_TOKENS)
        own = [] if self.owner.single_user else self._notes.recall(query, _NOTE_TOKENS)
        return recalling.render(own) + (project.text if project.notes or not own else "")

    def read_item(self, id: str, start: int) -> str:
        """A page of an item that the window has shortened to a pointer."""
        text, start = self.window.get(id).text, max(start, 0)
        end = start + min(self._budget // 4, 8000)  # characters, so that a page is never made a pointer in its turn
        if len(text) <= end:
            return text[start:]
        return f"{text[start:end]}\n[{len(text) - end:,} more characters, from start={end}.]"

    @property
    def is_operator(self) -> bool:
        return self.owner.single_user and self.ws.tenant is None

    def adopt(self, key: str, arguments: Mapping[str, Any]) -> None:
        """Make an effect this task's own, as it is sent or put up for approval."""
        if not self.owner.single_user:
            self._effects.adopt(key, arguments)

    def owns(self, key: str) -> bool:
        """Whether it may be shown this effect's arguments and result."""
        return self.owner.single_user or key in self._effects

    def objection_to(self, call: str) -> str | None:
        """Why a call may not run: it has a redaction mark that the model copied, which a tool would take as real."""
        mark = next((each[0] for each in _MARK.finditer(call) if each[0] in self._marks), None)
        return mark and (
            f"Nothing was run: {mark} only stands for a value that was not stored. "
            "Get the value again, from the tool or the person that gave it."
        )

    # The window

    def add(self, kind: str, text: str, *, tool: str | None = None, call_id: str | None = None) -> str:
        """Add an item to the window, and return its id."""
        if len(text) > _LONGEST_ITEM:
            text = f"{text[:_LONGEST_ITEM]}\n[Only the first {_LONGEST_ITEM:,} of {len(text):,} characters are stored.]"
        stored = text.encode(errors="backslashreplace").decode()
        return self.window.add(stored, kind=kind, tool=tool and (one_line(tool, 200) or "?"), call_id=call_id).id

    def shown(self, *, only_own: bool = False) -> list[WindowMessage]:
        """The messages that fit the budget. `only_own` leaves out other tasks' items in a named window."""
        messages = self.window.plain_messages()
        self._marks.update(mark[0] for each in messages for mark in _MARK.finditer(each.text))
        if only_own and self.owner.window is not None:
            own = self._own_items()
            return [each for each in messages if each.item in own]
        return messages

    # Ending

    def finish(self, answer: object, tidy: Callable[[], None] | None = None) -> None:
        """End the task for good. `tidy` runs once it can no longer be resumed, and before the handoff."""
        try:
            with self._inner.session.begin() as transaction:
                transaction.delete(TASKS, f"{self._digest}/{self._id}", mode=Mode.BLIND)
                transaction.commit(TASK, f"finished a task of {self.agent}")
            if self.owner.window is None:  # or they would pile up, one for each task
                self.window.delete()
            if self.owner.name is None:
                self._notes.delete()
            if tidy:
                tidy()
        finally:
            said = f"Answered: {one_line(str(answer), _LONGEST_QUOTE)}"
            self._leave_run(said if self.owner.single_user else "Answered.", for_the_log=said)

    def stop(self, reason: str) -> None:
        """Leave the task for the next try."""
        try:
            self._leave_run(f"Stopped by {reason} before it was finished. The same task, run again, carries on.")
        except Error as error:  # it must not hide the failure that stopped the task
            _log.warning("coldboot: no handoff was written. %s", error)

    def _leave_run(self, handoff: str, for_the_log: str | None = None) -> None:
        with self._lock:
            run, self._run, self._is_over = self._run, None, True
        if run is None:
            return
        with run.lock:
            run.tasks -= 1
            self._claim.release()
            if not run.tasks and run.is_ours and self.ws.run is not None:
                hand_off(self._inner.session, self._inner.ledger, handoff, summary=for_the_log)


def page_for_tenant(ws: Workspace, prompt: str) -> str:
    """The boot page of a tenant's session, with its own effects and notes, and nothing of the project's work."""
    task = PluginTask(ws, None, prompt, None, BUDGET, Owner(user=ws.tenant))
    try:
        task.begin(lambda tool: "")
        return task.boot()
    finally:
        task.finish("")


def calling_task() -> PluginTask | None:
    """The task whose tool is the caller, as it is for an agent that another delegates to."""
    return _calling_a_tool.get()


def _redact(text: str) -> secrets.Redacted:
    """Like `secrets.redact`, but it keeps the handles that a later turn needs, unless they look like keys."""
    pieces, done = [], 0
    for found in _HANDLE.finditer(text):
        if not _FOR_LOGGING_IN.search(found["name"]):
            pieces += [text[done : found.start("value")], found["value"]]
            done = found.end()
    redacted = [secrets.redact(piece) for piece in [*pieces, text[done:]]]
    kinds = dict.fromkeys(kind for each in redacted for kind in each.kinds)
    return secrets.Redacted("".join(each.text for each in redacted), list(kinds))


# A plug-in's options


def checked_budget(budget: object) -> int:
    if type(budget) is not int or budget < _LEAST_BUDGET:
        raise BadInput(f"The budget is {budget!r}.", hint=f"Give a number of tokens, {_LEAST_BUDGET:,} or more.")
    return budget


def checked_flag(name: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise BadInput(f"{name} is {value!r}.", hint="Give True or False.")
    return value
