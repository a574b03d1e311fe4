"""One call of a hook, and the questions about it that are asked both with the store and without."""

import os
from collections.abc import Iterator, Sequence
from zlib import crc32

from coldboot.base.errors import Error
from coldboot.base.light_typing import TYPE_CHECKING
from coldboot.base.system import ospath
from coldboot.clients.client import Client
from coldboot.clients.events import ActionKind, Event, EventKind
from coldboot.guards.decision import decide
from coldboot.guards.rules import Decision, Rules
from coldboot.hooks.conversation import BootState, Conversation
from coldboot.store.place import Place

if TYPE_CHECKING:
    from coldboot.guards.shell.calls import Call
    from coldboot.guards.shell.options import Shape

_MOST_NAMED = 200


class HookCall:
    """An event, the project in which it happened, and what is remembered of its conversation."""

    def __init__(self, client: Client, event: Event, place: Place) -> None:
        self.client = client
        self.event = event
        self.place = place
        self.conversation = Conversation(place.state, client, event.conversation, event.agent)
        self.state = self.conversation.state
        self.problems: list[str] = []  # of coldboot's own. The user is told of them, and `doctor` lists them
        self.notices: list[str] = []  # for the user too, but `doctor` finds these by itself
        self.named: list[str] = []  # the paths that a call plainly writes, once it has been judged
        self.is_from_a_program = False  # a cell or a check started the client, so no person types its prompts

    def decisions(self, rules: Rules) -> list[Decision]:
        decisions = [decide(rules, action, self.state.docs) for action in self.event.actions]
        self.named = [path for each in decisions for path in each.writes][:_MOST_NAMED]
        self.problems += [text for each in decisions for text in each.troubles if text not in self.problems]
        for fault in (text for each in decisions for text in each.faults):
            if (checksum := crc32(fault.encode(errors="replace"))) not in self.state.faults:  # it holds for every call
                self.state.faults = [*self.state.faults, checksum]
                self.notices.append(fault)
        return decisions

    def is_first_change(self, decisions: Sequence[Decision]) -> bool:
        """Whether the conversation is about to change this worktree for the first time."""
        return self.place.project not in self.state.changed_in and any(each.changes for each in decisions)

    def writes_unoriented(self, decisions: Sequence[Decision]) -> bool:
        """Whether the main agent is about to write without having been sent the boot text."""
        is_unoriented = not self.event.agent and self.state.boot == BootState.NEVER_SENT
        return is_unoriented and any(each.writes for each in decisions)

    def is_boot_due(self) -> bool:
        """Whether the boot text should go with this tool's result."""
        state = self.state
        if self.event.kind != EventKind.TOOL_RESULT:
            return False
        if self.event.agent:
            return state.boot == BootState.NEVER_SENT
        match state.boot:
            case BootState.NEVER_SENT:
                return bool(state.changed_in)
            case BootState.DELIVERED:  # it has moved to another worktree
                return bool(state.shown_in) and self.place.project not in state.shown_in
        return state.boot == BootState.REINJECTING

    # What a tool call runs

    def own_commands(self) -> list[str]:
        """The MCP tools or the commands of coldboot's own that the agent is calling, such as "boot" and "recall"."""
        if mcp_call := self.client.mcp_call(self.event):
            return [mcp_call.tool]
        if not self._mentions("coldboot"):
            return []
        from coldboot.guards.shell.options import Shape, coldboot_words

        plain = filter(None, (coldboot_words(call.words) for call in self._shell_calls()))
        return [name for words in plain for name in Shape(words).operands[:1]]

    def commits_unchecked(self) -> bool:
        """Whether it runs `git commit` in the project, in a shell that skips git's pre-commit hook."""
        if not (self.client.skips_git_hooks and self._mentions("commit")):
            return False
        return any(git.operands[0] == "commit" for git in self._git_calls())

    def stages(self) -> bool:
        """Whether it may add to what is staged, as `git add` and `git commit -a` do."""
        return any(
            git.operands[0] in ("add", "stage")
            or (git.operands[0] == "commit" and (git.operands[1:] or git.flags & {"-a", "--all"}))
            for git in self._git_calls()
        )

    def _mentions(self, word: str) -> bool:
        """It spares most commands a second parse."""
        return any(action.kind == ActionKind.SHELL and word in action.text for action in self.event.actions)

    def _git_calls(self) -> "Iterator[Shape]":
        from coldboot.guards.shell.options import Shape

        project = self.place.project
        for call in self._shell_calls():
            is_inside = call.words and call.cwd and ospath.is_within(call.cwd, project)
            if is_inside and (shape := Shape(call.words)).program == "git" and shape.operands:
                yield shape

    def _shell_calls(self) -> "Iterator[Call]":
        from coldboot.guards.shell import TooComplex
        from coldboot.guards.shell.calls import Script

        for action in self.event.actions:
            try:
                if action.kind == ActionKind.SHELL:
                    yield from Script(action.text, action.cwd, is_powershell=action.is_powershell).calls
            except TooComplex:  # a rule refuses it
                continue


def launch_folder(client: Client) -> str:
    """Where the client was started, if it says."""
    named = os.environ.get(client.project_variable or "")
    return ospath.realpath(named) if named else ""


def describe(error: BaseException) -> str:
    """A failure in a hook, as one line for the user."""
    from coldboot.base import secrets
    from coldboot.base.text import one_line

    said = f"{error} {error.hint}" if isinstance(error, Error) else f"A hook failed: {type(error).__name__}: {error}."
    return one_line(secrets.redact(said[:20_000]).text, 600)
