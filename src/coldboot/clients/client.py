"""`Client`: what coldboot has to know of a coding client. The defaults are the protocol that most of them share."""

import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress

from coldboot.base.errors import BadInput
from coldboot.base.light_typing import TYPE_CHECKING, Any
from coldboot.base.system import ospath
from coldboot.clients.events import (
    Action,
    ActionKind,
    Answer,
    BackgroundTask,
    Event,
    EventKind,
    Json,
    McpCall,
    ToolCall,
)

if TYPE_CHECKING:
    from pathlib import Path

    from coldboot.clients.site import Site
    from coldboot.clients.steps import Ending, Step

SERVER = "coldboot"  # the name of the MCP server in a client's settings
HOOK_SECONDS = 30  # the timeout that `install` gives each hook
NO_PAGE_VARIABLE = "COLDBOOT_NO_PAGE"  # set for a hook that is to give no boot page
_PICTURES = ("base64", "inlineData")  # fields that hold no text
_PATH_FIELDS = ("file_path", "filePath", "path")
_UNUSED_EVENTS = "PreCompact PreCompress Notification PermissionRequest StopFailure AfterModel BeforeToolSelection"
_LONGEST_PASSWORD = 200
_OWN_TOOLS_THAT_RUN_CODE = ("exec", "check")


class Client:
    """A subclass sets the attributes that have no value here, writes `actions`, and overrides what else differs."""

    name: str  # as in `coldboot install NAME`. It is also the client's own command
    title: str

    # Where it keeps things. Paths start from the project, unless they start with ~.

    folder: str  # it has the client's skills in skills/, both in a project and in the home folder
    instructions: str  # the file that it shows its model at the start
    hook_files: Sequence[str]
    hook_file_fields: Mapping[str, object] = {}  # what such a file has to say besides its hooks
    script: str | None = None  # for a client with no hooks: a plug-in of ours, of which its one hook file is a copy
    server_file: str  # where its MCP servers are listed, in JSON or TOML
    server_table = "mcpServers"
    server_options: Mapping[str, object] = {}  # what a new entry for the server says besides its command
    private_file: str | None = None  # the hook file that git should ignore
    trust_files: Sequence[str] = ()  # other files in its folder that decide whether hooks run
    allows_comments = False  # in its JSON files
    # A skill that is not for the model to choose says so in a field of its front matter, or in a YAML file beside it.
    manual_skill_field: str | None = None  # true there means manual
    manual_skill_setting: tuple[str, ...] = ()  # the file, and the keys to a value for which false means manual

    # What it puts in the environment

    plug_in_variable: str | None = None  # for a hook that comes from coldboot's plug-in, and not from the project
    project_variable: str | None = None  # the project's folder, for its hooks and commands
    hooks_follow_cd = False  # if so, hooks run wherever the agent is, even outside the project
    conversation_variable: str | None = None  # the conversation's id, in its shell
    shell_variable: str | None = None  # for a shell that is told no id: any variable that shows whose it is

    # How it spells events and tools

    events: Mapping[str, EventKind] = {
        "SessionStart": EventKind.START,
        "UserPromptSubmit": EventKind.PROMPT,
        "PreToolUse": EventKind.TOOL_CALL,
        "PostToolUse": EventKind.TOOL_RESULT,
        "Stop": EventKind.STOP,
        "SessionEnd": EventKind.END,
        "SubagentStart": EventKind.SUB_AGENT_START,
        "SubagentStop": EventKind.SUB_AGENT_REPORT,
        "PostCompact": EventKind.COMPACTED,
    }
    shell_tool = "Bash"
    passive_tools: Sequence[str] = ()  # they write no file themselves. Any other that is not known may
    todo_tool = ("", "", "")  # its name, the argument that is the list, and the field of an item that has its words
    last_message_field = "last_assistant_message"
    mcp_prefix = f"mcp__{SERVER}__"
    added_arguments: Sequence[str] = ()  # it offers these to its model with every MCP tool, and passes them on

    # Its limits

    context_bytes = 9500  # more than this does not reach the model whole
    starts_after_compaction = True  # its main agent's start hook runs again then
    repeats_events = False  # it runs the hook once for each file of settings that names it
    skips_git_hooks = False
    hides_exit_status = False  # from its hooks. Its transcript has it
    seconds_at_end: int | None = None  # if it gives the last hook less time than the others
    timeout_scale = 1  # a hook's timeout is in seconds times this

    next_step: str  # what only the user can do after `install`

    @property
    def settings_files(self) -> list[str]:
        """The files that `install` edits."""
        return list(dict.fromkeys([*self.hook_files, self.server_file]))

    # Reading a hook's payload

    def read(self, payload: object, here: str) -> Event:
        """Raises BadInput if the payload is not one of this client's. `here` stands in for a folder that is gone."""
        if not isinstance(payload, dict):
            raise malformed("is not a JSON object")
        name = text_of(payload := self._in_common_words(payload), "hook_event_name")
        if name not in self.events and name not in _UNUSED_EVENTS.split():
            raise malformed(f"names the event {name[:60]!r}, which is not one of {self.title}'s")
        cwd = payload.get("cwd")
        event = Event(
            kind=self.events.get(name, EventKind.UNUSED),
            name=name,
            conversation=str(payload.get("session_id") or "unnamed"),
            cwd=ospath.realpath(cwd) if isinstance(cwd, str) and os.path.isdir(cwd) else here,
            payload=payload,
            agent=plain_name(str(payload["agent_id"])) if payload.get("agent_id") else "",
        )
        return self._in_detail(event)

    def _in_common_words(self, payload: Json) -> Json:
        return payload

    def _in_detail(self, event: Event) -> Event:
        payload, cwd = event.payload, event.cwd
        given = payload.get("tool_input")
        match event.kind:
            case EventKind.TOOL_CALL:
                call = ToolCall(text_of(payload, "tool_name"), given)
                actions = self.actions(call.name, given, cwd)
                actions = actions or (Action(ActionKind.OTHER, cwd, "" if self.mcp_call(event) else all_text(given)),)
                return event._replace(actions=tuple(each._replace(call=call) for each in actions))
            case EventKind.TOOL_RESULT:
                path = next(filter(None, map(given.get, _PATH_FIELDS)), None) if isinstance(given, dict) else None
                return event._replace(actions=output(cwd, self.result(payload), path))
            case EventKind.PROMPT:
                prompt = self.users_words(text_of(payload, "prompt"))
                if self.is_notice(event):
                    return event._replace(kind=EventKind.NOTICE, actions=output(cwd, prompt))
                return event._replace(prompt=prompt, actions=(Action(ActionKind.PROMPT, cwd, prompt),))
            case EventKind.STOP:
                prompt = self.users_words(str(payload.get("prompt") or ""))
                return event._replace(prompt=prompt, last_message=all_text(payload.get(self.last_message_field)))
            case EventKind.SUB_AGENT_REPORT:
                return event._replace(actions=output(cwd, payload.get(self.last_message_field)))
            case EventKind.START | EventKind.SUB_AGENT_START:
                kind = EventKind.SUB_AGENT_START if event.agent else event.kind
                return event._replace(kind=kind, is_after_compaction=payload.get("source") == "compact")
            case EventKind.COMPACTED if not event.agent and self.starts_after_compaction:
                return event._replace(kind=EventKind.UNUSED)
        return event

    def actions(self, tool: str, given: Any, cwd: str) -> tuple[Action, ...]:
        """What a tool call amounts to. Empty if the tool is not known."""
        raise NotImplementedError

    def changing_actions(self, event: Event) -> tuple[Action, ...]:
        """Before a tool call or after it: what it amounts to, if it may change files."""
        tool, given = event.payload.get("tool_name"), event.payload.get("tool_input")
        if not isinstance(tool, str) or tool in self.passive_tools:
            return ()
        if (own := self.mcp_call(event)) and own.tool not in _OWN_TOOLS_THAT_RUN_CODE:
            return ()
        with suppress(BadInput):
            if actions := self.actions(tool, given, event.cwd):
                return tuple(each for each in actions if each.kind in (ActionKind.SHELL, ActionKind.WRITE))
        return (Action(ActionKind.OTHER, event.cwd),)

    def result(self, payload: Json) -> object:
        """What the model is about to be shown of a tool's result."""
        return payload.get("tool_response")

    def ending(self, event: Event) -> "Ending":
        """How the call ended whose result this is."""
        from coldboot.clients.steps import Ending, Outcome

        return Ending(self.call_id(event), Outcome.UNKNOWN, None, all_text(event.payload.get("tool_response")))

    def call_id(self, event: Event) -> str:
        return str(event.payload.get("tool_use_id") or "")

    def steps(self, tool: str, given: Any, cwd: str, at: float) -> "list[Step]":
        """What a call amounts to in the record of a conversation, whether a hook tells of it or the transcript."""
        from coldboot.clients.steps import Step, StepKind, todo_list

        if tool == self.todo_tool[0]:
            items = given[self.todo_tool[1]]
            return [Step(StepKind.TODOS, at, todo_list((each["status"], each[self.todo_tool[2]]) for each in items))]
        actions = self.actions(tool, given, cwd)
        found = [Step(StepKind.COMMAND, at, each.text) for each in actions if each.kind == ActionKind.SHELL]
        for kind, done in ((ActionKind.WRITE, StepKind.EDIT), (ActionKind.READ, StepKind.READ)):
            paths = [
                ospath.join(each.cwd, ospath.typed(path))
                for each in actions
                if each.kind == kind
                for path in each.paths
            ]
            found += [Step(done, at, paths=tuple(map(ospath.normpath, paths)))] if paths else []
        return found

    def transcripts_of(self, event: Event) -> list[str]:
        path = event.payload.get("transcript_path")
        return [path] if isinstance(path, str) and ospath.isabs(path) and "\0" not in path and not event.agent else []

    def users_words(self, prompt: str) -> str:
        """A prompt without what the client has put around it."""
        return prompt

    def is_notice(self, event: Event) -> bool:
        """Whether a prompt comes from a program. A sub-agent's comes from its parent."""
        return bool(event.agent)

    def background_tasks(self, event: Event) -> list[BackgroundTask]:
        """What is still running at a stop, and will wake the agent when it ends."""
        return []

    def is_own_tool(self, tool: str) -> bool:
        """Whether a tool in its transcript is of coldboot's MCP server."""
        return tool.startswith(self.mcp_prefix)

    def mcp_call(self, event: Event) -> McpCall | None:
        """None unless the tool is one of coldboot's own."""
        tool, payload = event.payload["tool_name"], event.payload
        if not tool.startswith(self.mcp_prefix) or tool == self.mcp_prefix:
            return None
        return McpCall(tool.removeprefix(self.mcp_prefix), payload.get("tool_input"), self.call_id(event))

    def opening_without(self, marker: str, event: Event) -> str | None:
        """How a request to the model opens, if it lacks `marker`. For a client that does not announce compaction."""
        return None

    # Spelling a hook's answer

    def render(self, event: Event | None, answer: Answer) -> Json:
        """To allow something is to say nothing, since a client may ignore a whole reply that has a key too many."""
        reply: Json = {}
        if event and answer.refusal:
            refuse = {EventKind.TOOL_CALL: self.deny, EventKind.TOOL_RESULT: self.hide}.get(event.kind, self.block)
            reply = refuse(event, answer.refusal)
        elif event and answer.context:
            reply = self.add_context(event, answer.context)
        if answer.notices:
            reply["systemMessage"] = "\n".join(f"coldboot: {each}" for each in answer.notices)
        return reply

    def add_context(self, event: Event, context: str) -> Json:
        return specific(event, additionalContext=context)

    def deny(self, event: Event, reason: str) -> Json:
        """Refuse a tool call."""
        return specific(event, permissionDecision="deny", permissionDecisionReason=reason)

    def block(self, event: Event, reason: str) -> Json:
        """Refuse a prompt, a stop or a sub-agent's report."""
        return {"decision": "block", "reason": reason}

    def can_hide(self, event: Event) -> bool:
        return True

    def hide(self, event: Event, reason: str) -> Json:
        """Replace a tool's result with a copy that has no secrets."""
        return self.block(event, f"{reason}\n\n{redacted(event.actions[0].text)}")

    # For `install` and `doctor`

    def hook_group(self, event: str, command: str) -> Json:
        """The item that runs `command` in an event's list of hooks. A change may make users approve it again."""
        is_last = self.events[event] == EventKind.END
        seconds = self.seconds_at_end if is_last and self.seconds_at_end else HOOK_SECONDS
        return {"hooks": [{"type": "command", "command": command, "timeout": seconds * self.timeout_scale}]}

    def hooks_root(self, site: "Site") -> "Path":
        """The folder from which it reads `hook_files`."""
        return site.project

    def hook_paths(self, site: "Site") -> "list[Path]":
        return [self.hooks_root(site) / name for name in self.hook_files]

    def shell_payload(self, event: str, command: str, cwd: str) -> Json:
        """What it would send to the hook `event` before it runs a command."""
        call = {"tool_name": self.shell_tool, "tool_input": {"command": command}}
        return {"session_id": "doctor", "cwd": cwd, "hook_event_name": event, **call}

    def denial_in(self, reply: Json) -> str:
        """The reverse of `deny`. Empty if the reply allows the call."""
        said = reply.get("hookSpecificOutput", {})
        return str(said.get("permissionDecisionReason", "")) if said.get("permissionDecision") == "deny" else ""

    def has_plug_in(self, site: "Site") -> bool:
        """Whether the user has coldboot's plug-in on, which brings the hooks to every project."""
        return False

    def diagnose(self, site: "Site") -> None:
        """Report to `site` whatever leaves the hooks or the MCP server off although they are installed."""


# Parts of payloads and replies


def malformed(problem: str) -> BadInput:
    return BadInput(
        f"The hook's payload {problem}, so nothing was checked or recorded.",
        hint="If this goes on, run `coldboot doctor`, and check that the hook names the right client.",
    )


def text_of(fields: object, name: str) -> str:
    value = fields.get(name) if isinstance(fields, dict) else None
    if not isinstance(value, str):
        raise malformed(f"has no text under {name!r}")
    return value


def plain_name(id: str) -> str:
    """An id that a client gave, made fit for a file's name or a key."""
    if len(id) <= 100 and id.isascii() and id.replace("-", "").isalnum():
        return id
    from hashlib import sha256

    return sha256(id.encode(errors="surrogatepass")).hexdigest()


def specific(event: Event, **fields: object) -> Json:
    return {"hookSpecificOutput": {"hookEventName": event.name, **fields}}


def write(cwd: str, path: str, added: object) -> tuple[Action, ...]:
    return (Action(ActionKind.WRITE, cwd, all_text(added), (path,)),)


def output(cwd: str, value: object, path: object = None) -> tuple[Action, ...]:
    text = "\n".join(_labelled(each, field) for field, each in texts(value))
    return (Action(ActionKind.OUTPUT, cwd, text, (path,) if isinstance(path, str) else ()),) if text else ()


def _labelled(text: str, field: str) -> str:
    """A password is known only by the field that holds it, so there the field's name comes along."""
    if field and len(text) <= _LONGEST_PASSWORD and redacted(text, field) != redacted(text):
        return f"{field}: {json.dumps(text)}"
    return text


def texts(value: object, field: str = "") -> Iterator[tuple[str, str]]:
    """Every text in a JSON value, after the name of the field that holds it."""
    if isinstance(value, str):
        yield field, value
    elif isinstance(value, list):
        for each in value:
            yield from texts(each, field)
    elif isinstance(value, dict):
        for name, each in value.items():
            if name not in _PICTURES:
                yield from texts(each, name)


def all_text(value: object) -> str:
    return "\n".join(text for _, text in texts(value))


def map_texts(value: object, change: Callable[[str, str], str], field: str = "") -> object:
    """A copy of a JSON value. `change` is given each text, and the name of the field that holds it."""
    if isinstance(value, list):
        return [map_texts(each, change, field) for each in value]
    if isinstance(value, dict):
        return {name: each if name in _PICTURES else map_texts(each, change, name) for name, each in value.items()}
    return change(value, field) if isinstance(value, str) else value


def redacted(text: str, field: str = "") -> str:
    from coldboot.base import secrets

    return secrets.redact(text, name=field).text
