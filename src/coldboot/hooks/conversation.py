"""What the hooks remember of a conversation between calls, and which conversation a command belongs to.

The state is in a small file for each conversation, and one for each of its sub-agents. If one is lost, things are
shown to the model again.
"""

import json
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from enum import StrEnum

from coldboot import clients
from coldboot.base.light_typing import Any
from coldboot.base.system import ospath
from coldboot.clients import heartbeat
from coldboot.clients.client import Client, plain_name
from coldboot.store import place

_KEPT_SECONDS = 90 * 24 * 3600


class BootState(StrEnum):
    """Whether the model has the boot text."""

    NEVER_SENT = "missed"  # there was no start hook. The first write is held back once, to show it
    DELIVERED = "given"
    REINJECTING = "lent"  # compaction dropped it, so it goes into each request until it can be delivered for good
    FAILED = "failed"  # it could not be made, and is tried again at each prompt


class AgentState:
    """What one model has been shown. A sub-agent has this apart from its parent."""

    boot: BootState = BootState.NEVER_SENT
    shown_in: Sequence[str] = ()  # the worktrees whose boot text it has seen
    docs: Mapping[str, str] = {}  # the stamp of each guard's doc that it has seen
    notes: Sequence[int] = ()  # the entries of the notes that it has seen
    openings: Sequence[int] = ()  # checksums of how the requests began that were found to lack the boot text
    passages: Sequence[int] = ()  # the digests of those of conversations that it has seen
    errors: Sequence[int] = ()  # those of which it has been told that they were seen before
    overridden: int = 0  # a checksum of the patch that an override let through, which a client may ask about again
    sent_back: str = ""  # the start of the last reason to go on, which a client may hand back as a prompt
    reports: int = 0  # how many in a row were sent back for holding a secret


class ConversationState(AgentState):
    """Adds what all of a conversation's agents share. Replace a value, and never change one in place."""

    run: str = ""
    actor: str = ""
    home: str = ""  # the project in which the client was started, and so its MCP server
    changed_in: Sequence[str] = ()  # the worktrees in which its first change is journaled
    consulted: bool = False  # whether the agent has itself asked for notes
    waited_for: Sequence[str] = ()  # the background tasks that were running at its last stop
    is_kept: bool = False  # whether its tool calls go into the record of conversations
    checks: Mapping[str, str] = {}  # the command of each check
    faults: Sequence[int] = ()  # checksums of what the user has been told about the guards' scripts
    may_edit_settings: bool = False  # a person's override has let its latest call through
    checking: Sequence[Any] = ()  # about the check whose command it is running, if it is


_OWN_FIELDS = tuple(AgentState.__annotations__)
_ALL_FIELDS = (*ConversationState.__annotations__, *_OWN_FIELDS)


class Conversation:
    """A conversation's files, as its main agent sees them, or else its sub-agent `agent`. Edit `state`, then `save`."""

    def __init__(self, state_folder: str, client: Client, id: str, agent: str = "") -> None:
        self._state_folder = state_folder
        self._client = client
        self._id = id
        stem = ospath.join(state_folder, "hooks", f"{client.name}.{plain_name(id)}")
        self._files = {f"{stem}.json": _ALL_FIELDS}
        if agent:
            self._files[f"{stem}.{agent}.json"] = _OWN_FIELDS
        self.state = ConversationState()
        self._load()

    def _load(self) -> None:
        self._saved: dict[str, Any] = {}
        for path, fields in self._files.items():
            self._saved |= _read(path, fields)
        vars(self.state).update(self._saved)

    def changes(self) -> dict[str, Any]:
        """The fields of `state` that have not been saved."""
        return {name: value for name, value in vars(self.state).items() if value != self._saved[name]}

    def save(self, more: Mapping[str, Any] = {}) -> None:
        """Write the changes, and `more` of them. Hooks of one conversation can run at once, so the rest is reread."""
        from coldboot.base import disk, locks

        changes = {**self.changes(), **more}
        with locks.locked(heartbeat.folder_in(self._state_folder), seconds=float("inf")):
            for path, fields in reversed(self._files.items()):  # a sub-agent's file takes what is its own
                stored = _read(path, fields) | {name: changes.pop(name) for name in fields if name in changes}
                disk.replace(path, json.dumps(stored).encode(), safety="cache", draft=f"{path}.draft")
            self._load()

    def expect_command(self) -> None:
        """Let `of_this_process` find it from a shell that is told no id, by the client's process above both."""
        if self._client.shell_variable:
            from coldboot.base.system import lineage

            with open(
                _process_note(self._state_folder, lineage.starter()), "w", encoding="utf-8", errors="replace"
            ) as file:
                file.write(self._id)


def _read(path: str, fields: Sequence[str]) -> dict[str, Any]:
    """A field that is missing or damaged has its default."""
    values = {name: getattr(ConversationState, name) for name in fields}
    with suppress(OSError, ValueError, AttributeError, RecursionError), open(path, "rb") as file:
        for name, value in json.load(file).items():
            if name == "boot" and value in tuple(BootState):
                values[name] = BootState(value)
            elif name in values and type(value) is (list if values[name] == () else type(values[name])):
                values[name] = value
    return values


def clear_old(state_folder: str) -> None:
    """Remove the files of conversations that ended long ago."""
    with os.scandir(heartbeat.folder_in(state_folder)) as files:
        for file in files:
            with suppress(FileNotFoundError):
                is_of_a_conversation = file.name.endswith((".json", heartbeat.ACTIVE))
                if is_of_a_conversation and file.stat().st_mtime < time.time() - _KEPT_SECONDS:
                    os.unlink(file)


# A `coldboot` command that an agent runs in its client's shell


def of_this_process(project: str) -> tuple[str, str] | None:
    """The run and the actor of the conversation that started this process, if one did.

    Only the command line asks. A program of the project's own that opens the workspace keeps its own runs.
    """
    around = [
        each for each in clients.every() if (each.shell_variable or each.conversation_variable or "") in os.environ
    ]
    found = place.find(project) if around else None
    if found is None or not os.path.isdir(ospath.join(found.state, "hooks")):
        return None
    for client in sorted(around, key=lambda each: not each.shell_variable):  # an id may be an outer client's
        for id in _possible_ids(client, found.state):
            state = Conversation(found.state, client, id).state
            if state.run:
                return state.run, state.actor
    return None


def _possible_ids(client: Client, state_folder: str) -> Iterator[str]:
    if id := os.environ.get(client.conversation_variable or ""):
        yield id
    if not client.shell_variable:
        return
    from coldboot.base.system import lineage

    for process in lineage.ancestors():
        with suppress(OSError, ValueError), open(_process_note(state_folder, process), encoding="utf-8") as file:
            yield file.read()


def _process_note(state_folder: str, process: int) -> str:
    return ospath.join(heartbeat.folder_in(state_folder), f"process.{process}.json")
