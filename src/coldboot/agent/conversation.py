"""An attempt's messages, kept in a context window. Each joins it in the same commit as the entry that it tells of."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from operator import itemgetter

from coldboot.agent import prompt, replies
from coldboot.agent.replies import Message
from coldboot.agent.results import Halt, Stop
from coldboot.base.errors import Refused
from coldboot.base.text import one_line
from coldboot.context.choff import Marker
from coldboot.context.window import contents, steering
from coldboot.context.window.contents import Item
from coldboot.context.window.edit import Edit, Summarise, render
from coldboot.context.window.layout import cached_counter
from coldboot.store.transaction import Transaction
from coldboot.workspace.facade import Workspace
from coldboot.workspace.internals import internals

_SMALL_WINDOW = 5000  # with the variables and a reply, it fits the 8,192 tokens of a small local model
_LARGEST_WINDOW = 64_000
_ROLES = {"system": "system", "assistant": "assistant", "call": "assistant"}
_OUTLINED_STEPS = 10
_OPENING = 4  # messages: the system's, the example's two, and the task


def budget_for(context_window: int | None) -> int:
    """The window's tokens for a model whose context has this many, if that is known."""
    return min(context_window * 3 // 5, _LARGEST_WINDOW) if context_window else _SMALL_WINDOW


class AttemptWindow:
    """The window of one attempt. It has the task's id as its name."""

    def __init__(self, fork: Workspace, name: str, budget: int, summarise: Summarise | None) -> None:
        self._session = internals(fork).session
        self._count = cached_counter(internals(fork).count_tokens)
        self._name = name
        self._budget = budget
        self._summarise = summarise or _outline

    @property
    def room_for_variables(self) -> int:
        return max(self._budget // 3, 300)

    def has_room(self, text: str) -> bool:
        """Whether a reply that was cut off is short enough to go back to the model beside the window."""
        return self._count(text) <= self._budget // 3

    def _edit(self, transaction: Transaction) -> Edit:
        held = contents.Contents(self._session, transaction, self._name)
        held.settings["budget"] = self._budget
        return Edit(held, self._count, self._budget, self._summarise)

    @contextmanager
    def _changing(self, transaction: Transaction) -> Iterator[Edit]:
        """Edit the window in a transaction. Room is made at the next render, so no entry fails for the lack of it."""
        yield (edit := self._edit(transaction))
        edit.contents.stage()

    @property
    def budget(self) -> int:
        return self._budget

    @property
    def has_choff(self) -> bool:
        """The window keeps this, so a task that is resumed without the option goes on as it began."""
        record = self._session.store.record(contents.SETTINGS, f"{self._name}/choff", on=self._session.branch)
        return bool(record and record.value)

    def open(
        self, transaction: Transaction, messages: Sequence[Message], skills: Sequence[str], *, choff: bool
    ) -> None:
        """Pin the opening messages and the last, which is the task. The loaded skills go just before that."""
        with self._changing(transaction) as edit:
            edit.contents.settings |= {"choff": True} if choff else {}
            for number, message in enumerate(messages[:-1]):
                edit.pin(edit.add(message["role"], message["content"]), number < _OPENING)
            for skill in skills:
                steering.add_skill(edit, skill)
            edit.pin(edit.add(messages[-1]["role"], messages[-1]["content"]))

    def add_step(
        self, transaction: Transaction, said: str, observed: str, skills: Sequence[str], markers: Sequence[Marker]
    ) -> None:
        """Add a step as a call and its result, so that old output makes way first and no half of a step is left."""
        with self._changing(transaction) as edit:
            call = edit.add("tool_call", said or prompt.EMPTY, tool="python")
            edit.add("tool_result", observed, call_id=call.id)
            steering.steer(edit, markers, None)
            for skill in skills:
                steering.add_skill(edit, skill)

    def add(self, transaction: Transaction, text: str) -> None:
        with self._changing(transaction) as edit:
            edit.add("user", text)

    def messages(self) -> list[Message]:
        """What fits the budget. The roles take turns, as some chat templates insist."""
        with self._session.begin() as transaction:
            edit = self._edit(transaction)
            if not any(slot.content.kind == "system" for slot in edit.contents.slots.values()):
                raise Halt(Stop.ABANDONED, "Its prompt was erased, so it starts again.")
            try:
                render(edit, None, "openai", charge=True)
            except Refused:
                raise Halt(
                    Stop.OVERFLOW,
                    f"The task and its instructions take more than the window's {self._budget:,} tokens.",
                    "Put data in variables and not in the task, or run the same task again with a larger window.",
                ) from None
        shown = []
        for message in edit.layout.messages():
            slot = edit.contents.slots.get(message.item or "")
            text = prompt.left_out(len(slot.text)) if slot and slot.form == "pointer" else message.text
            shown.append((_ROLES.get(message.role, "user"), text if slot or not message.wording else ""))
        if edit.contents.settings.get("collected"):  # the window's own notice names commands that a cell cannot run
            shown = [each for each in shown if each[1]]
            from_user = [number for number, (role, _) in enumerate(shown) if role == "user"]  # the example's is first
            after_task = from_user[1] + 1 if len(from_user) > 1 else len(shown)
            shown.insert(after_task, ("user", prompt.LEFT_OUT))
        turns = groupby(shown, itemgetter(0))
        return [Message(role=role, content="\n\n".join(text for _, text in turn)) for role, turn in turns]

    def delete(self) -> None:
        """Delete the window, which a merge would otherwise add to the user's branch. The journal keeps each prompt."""
        contents.delete_window(self._session, self._name)

    def shrink(self) -> bool:
        """Halve what is not pinned, for a model that found it too long. False if there is nothing to take out."""
        with self._session.view() as transaction:
            layout = self._edit(transaction).layout
            pinned, total = layout.pinned(), layout.total()
        if total > pinned:
            self._budget = pinned + (total - pinned) // 2
        return total > pinned


def _outline(items: list[Item]) -> str:
    """The summary that costs no request. The variables are listed in every turn, so it need only say what was run."""
    lines = [line for item in items if item.kind == "summary" for line in item.text.splitlines()[1:]]
    codes = (replies.parse(item.text).code for item in items if item.kind == "tool_call")
    lines += [f"- {one_line(code, 80)}" for code in codes if code]
    return "\n".join(["You ran:", *lines[-_OUTLINED_STEPS:]]) if lines else ""
