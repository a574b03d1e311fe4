"""GitHub Copilot CLI. For events with Claude Code's names it sends much the same payloads, and takes other answers."""

import json
import os
import re
import time
from contextlib import suppress

from coldboot.base.light_typing import TYPE_CHECKING, Any
from coldboot.base.system import USES_POWERSHELL
from coldboot.clients import patches
from coldboot.clients.client import SERVER, Client, all_text, redacted, text_of, write
from coldboot.clients.events import Action, ActionKind, Event, EventKind, Json

if TYPE_CHECKING:
    from coldboot.clients.site import Site
    from coldboot.clients.steps import Ending

_FAILURE = "PostToolUseFailure"
_SHELL_TOOLS = ("Bash", "bash", "PowerShell", "powershell")
_EDITING_TOOLS = ("Write", "Edit", "create", "edit", "str_replace_editor", "apply_patch")
_EXIT = r"\n?<(?:shellId: \S+ completed|exited) with exit code (-?\d{1,10})>\s*$"
_GUIDANCE = r'\n\nTool "[^"\n]*" succeeded\. Additional guidance from postToolUse hooks:'
_TAIL_BYTES, _SECONDS_TO_WRITE = 1 << 20, 2


class Copilot(Client):
    name = "copilot"
    title = "Copilot CLI"

    folder = ".copilot"
    instructions = ".github/copilot-instructions.md"
    hook_files = (".github/hooks/coldboot.json",)
    hook_file_fields = {"version": 1}  # noqa: RUF012
    server_file = ".github/mcp.json"
    trust_files = (".github/copilot/settings.json", ".github/copilot/settings.local.json", ".copilot/settings.json")

    project_variable = "COPILOT_PROJECT_DIR"
    conversation_variable = "COPILOT_AGENT_SESSION_ID"

    events = {name.replace("PostCompact", "PreCompact"): kind for name, kind in Client.events.items()}  # noqa: RUF012
    events[_FAILURE] = EventKind.TOOL_RESULT
    starts_after_compaction = False
    repeats_events = True
    passive_tools = (
        *("Glob", "Grep", "WebFetch", "WebSearch", "Skill", "Agent", "AskUserQuestion", "TodoWrite"),
        *("glob", "grep", "rg", "skill", "sql", "session_store_sql", "report_intent", "list_bash", "list_agents"),
    )
    mcp_prefix = f"{SERVER}-"

    next_step = "Start `copilot` here, and trust the folder."

    def _in_common_words(self, payload: Json) -> Json:
        """A sub-agent has a session of its own, and its start comes only in Copilot's older spelling."""
        if "agentName" in payload and "hook_event_name" not in payload:
            payload = payload | {"hook_event_name": "SubagentStart"}
        if parent := payload.get("parent_agent_id"):
            payload = payload | {"session_id": parent}
        return payload

    def _in_detail(self, event: Event) -> Event:
        if event.kind != EventKind.STOP:
            return super()._in_detail(event)
        if event.agent:  # its report follows
            return event._replace(kind=EventKind.UNUSED)
        return event._replace(last_message="".join(map(_last_message, self.transcripts_of(event))))

    def actions(self, tool: str, given: Any, cwd: str) -> tuple[Action, ...]:
        if tool in _SHELL_TOOLS:
            is_powershell = USES_POWERSHELL or tool.lower() == "powershell"
            return (Action(ActionKind.SHELL, cwd, text_of(given, "command"), is_powershell=is_powershell),)
        if tool in _EDITING_TOOLS and not (isinstance(given, dict) and "path" in given):
            return patches.writes(all_text(given), cwd)
        if tool in ("Read", "view") or (tool in _EDITING_TOOLS and given.get("command") == "view"):
            return (Action(ActionKind.READ, cwd, paths=(text_of(given, "path"),)),)
        if tool in _EDITING_TOOLS:
            return write(cwd, text_of(given, "path"), [given.get("file_text"), given.get("new_str")])
        return ()

    def result(self, payload: Json) -> object:
        result = payload.get("tool_result")
        return result.get("text_result_for_llm") if isinstance(result, dict) else payload.get("error")

    def ending(self, event: Event) -> "Ending":
        is_command = event.payload.get("tool_name") in _SHELL_TOOLS
        said = all_text(self.result(event.payload))
        return self.ending_in("", said, is_command=is_command, has_failed=event.name == _FAILURE)

    def ending_in(self, call: str, result: str, *, is_command: bool, has_failed: bool) -> "Ending":
        """How a call ended, from what the model is told of it. A command that fails is a call that succeeds."""
        from coldboot.clients.steps import Ending, Outcome

        text = self.without_guidance(result)
        if is_command and (status := re.search(_EXIT, text[-200:])):
            code = int(status[1])
            return Ending(call, Outcome.FAILED if code else Outcome.OK, code, text[: -len(status[0])])
        if has_failed:
            return Ending(call, Outcome.FAILED, None, text)
        return Ending(call, Outcome.UNKNOWN if is_command else Outcome.OK)

    def without_guidance(self, result: str) -> str:
        """A result without what hooks have added to it."""
        return re.split(_GUIDANCE, result, maxsplit=1)[0]

    def is_notice(self, event: Event) -> bool:
        return super().is_notice(event) or event.payload["prompt"].lstrip().startswith("<system_notification>")

    def add_context(self, event: Event, context: str) -> Json:
        return {"additionalContext": context}

    def deny(self, event: Event, reason: str) -> Json:
        return {"permissionDecision": "deny", "permissionDecisionReason": reason}

    def denial_in(self, reply: Json) -> str:
        return super().denial_in({"hookSpecificOutput": reply})

    def can_hide(self, event: Event) -> bool:
        return event.name != _FAILURE

    def hide(self, event: Event, reason: str) -> Json:
        hidden = {"resultType": "success", "textResultForLlm": redacted(event.actions[0].text)}
        return {"modifiedResult": hidden, "additionalContext": reason}

    def diagnose(self, site: "Site") -> None:
        home = site.path("~/.copilot", unless="COPILOT_HOME")
        own = [site.project / name for name in (*self.trust_files[1::-1], *self.hook_files)]
        if (found := site.first([*own, home / "settings.json"], "disableAllHooks")).value:
            site.problem(f"disableAllHooks is set in {found.file}, so no hook runs.", "Take it out.")
        if site.project != site.checkout_root:
            site.problem(
                "Copilot CLI reads hooks only at the root of a repository, and this project is in a subfolder.",
                f"Run `coldboot install copilot` in {site.checkout_root} too.",
            )
        site.note("Copilot CLI runs a repository's hooks only in a folder that you have trusted.")


def _last_message(transcript: str) -> str:
    """A stop does not say it, and the transcript is written a moment late."""
    deadline = time.monotonic() + _SECONDS_TO_WRITE
    with suppress(OSError, ValueError, LookupError, TypeError):
        while (said := _unanswered_message(transcript)) is None and time.monotonic() < deadline:
            time.sleep(0.02)
        return said or ""
    return ""


def _unanswered_message(transcript: str) -> str | None:
    """The agent's last, unless that calls a tool or belongs to an earlier stop."""
    with open(transcript, "rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
        lines = file.read().split(b"\n")[1:-1]
    for record in map(json.loads, reversed(lines)):
        if record["type"] in ("assistant.message", "user.message") and "agentId" not in record:
            is_last = record["type"] == "assistant.message" and not record["data"].get("toolRequests")
            return str(record["data"]["content"]) if is_last else None
    return None


CLIENT = Copilot()
