"""Claude Code."""

import os

from coldboot.base.light_typing import TYPE_CHECKING, Any
from coldboot.base.system import by_system
from coldboot.clients.client import SERVER, Client, all_text, map_texts, output, redacted, specific, text_of, write
from coldboot.clients.events import Action, ActionKind, BackgroundTask, Event, EventKind, Json

if TYPE_CHECKING:
    from pathlib import Path

    from coldboot.clients.site import Site
    from coldboot.clients.steps import Ending, Step

_PLUG_IN_PREFIX = f"mcp__plugin_coldboot_{SERVER}__"
_FAILURE = "PostToolUseFailure"
SHELL_TOOLS = ("Bash", "PowerShell")
EDITING_TOOLS = ("Write", "Edit", "MultiEdit", "NotebookEdit")
# A prompt's `source` is not always sent, so what the client wraps around a program's message has to tell too.
_PEOPLE = ("user", "sdk")
NOTICES = ("<task-notification>", "<teammate-message ", "<cross-session-message", "<agent-message", "<channel source=")
_ENDLESS_TASKS = ("shell", "monitor")
_TASK_ENDINGS = ("completed", "failed", "killed", "stopped")


class Claude(Client):
    name = "claude"
    title = "Claude Code"

    folder = ".claude"
    instructions = "CLAUDE.md"
    private_file = ".claude/settings.local.json"
    hook_files = (".claude/settings.json", private_file)  # from a subfolder, it reads only the second
    server_file = ".mcp.json"
    server_options = {"alwaysLoad": True}  # noqa: RUF012  # or its model has to search for the tools first
    manual_skill_field = "disable-model-invocation"
    managed_folder = by_system(
        linux="/etc/claude-code", macos="/Library/Application Support/ClaudeCode", windows="%ProgramFiles%/ClaudeCode"
    )

    plug_in_variable = "CLAUDE_PLUGIN_ROOT"
    project_variable = "CLAUDE_PROJECT_DIR"
    hooks_follow_cd = True
    conversation_variable = "CLAUDE_CODE_SESSION_ID"

    events = {**Client.events, _FAILURE: EventKind.TOOL_RESULT, "PreSkillShellCommand": EventKind.TOOL_CALL}  # noqa: RUF012
    todo_tool = ("TodoWrite", "todos", "content")

    passive_tools = (
        *("Glob", "Grep", "LSP", "WebFetch", "WebSearch", "ToolSearch", "Skill", "Agent", "Task", "SendMessage"),
        *("TodoWrite", "TaskCreate", "TaskGet", "TaskList", "TaskUpdate", "AskUserQuestion"),
        *("EnterPlanMode", "ExitPlanMode", "EnterWorktree", "ExitWorktree"),
    )

    next_step = "Start `claude` here, trust the folder, and approve the coldboot MCP server when it asks."

    def read(self, payload: object, here: str) -> Event:
        if isinstance(payload, dict) and "cursor_version" in payload:  # Cursor can load these settings too
            return Event(EventKind.UNUSED, "", "", here, payload)
        return super().read(payload, here)

    def _in_common_words(self, payload: Json) -> Json:
        tool = payload.get("tool_name")
        if isinstance(tool, str) and tool.startswith(_PLUG_IN_PREFIX):
            return payload | {"tool_name": self.mcp_prefix + tool.removeprefix(_PLUG_IN_PREFIX)}
        return payload

    def is_own_tool(self, tool: str) -> bool:
        return tool.startswith((self.mcp_prefix, _PLUG_IN_PREFIX))

    def actions(self, tool: str, given: Any, cwd: str) -> tuple[Action, ...]:
        if tool in SHELL_TOOLS or (tool == "Monitor" and isinstance(given, dict) and "command" in given):
            return (Action(ActionKind.SHELL, cwd, text_of(given, "command"), is_powershell=tool == "PowerShell"),)
        if tool == "SubagentHandback":  # a sub-agent's report
            return output(cwd, given)
        if tool == "Read":
            return (Action(ActionKind.READ, cwd, paths=(text_of(given, "file_path"),)),)
        if tool in EDITING_TOOLS:
            path = text_of(given, "notebook_path" if tool == "NotebookEdit" else "file_path")
            edits = [each for each in (given, *(given.get("edits") or ())) if isinstance(each, dict)]
            added = [each.get(key) for each in edits for key in ("content", "new_string", "new_source")]
            return write(cwd, path, added)
        return ()

    def result(self, payload: Json) -> object:
        if payload.get("tool_name") in EDITING_TOOLS:  # the response has the whole file, which the model is not shown
            return payload.get("error")
        return payload.get("tool_response", payload.get("error"))

    def ending(self, event: Event) -> "Ending":
        from coldboot.clients.steps import Ending, Outcome

        call, response = self.call_id(event), event.payload.get("tool_response")
        fields = response if isinstance(response, dict) else {"stdout": response}
        if event.payload.get("is_interrupt") or fields.get("interrupted") or fields.get("backgroundTaskId"):
            return Ending(call, Outcome.UNKNOWN)
        if event.name == _FAILURE:
            return self.failure(call, all_text(event.payload.get("error")))
        return self.success(call, fields)

    def success(self, call: str, fields: Json) -> "Ending":
        """It takes status 1 of grep, diff and test for a success, and then says what that status means."""
        from coldboot.clients.steps import Ending, Outcome

        status = 1 if fields.get("returnCodeInterpretation") else 0
        return Ending(call, Outcome.OK, status, all_text([fields.get("stdout"), fields.get("stderr")]))

    def failure(self, call: str, error: str) -> "Ending":
        from coldboot.clients.steps import Ending, Outcome

        first, _, rest = error.partition("\n")
        code = first.removeprefix("Error: ").removeprefix("Exit code ").strip()
        if code != first and code.isdecimal() and len(code) < 10:
            return Ending(call, Outcome.FAILED, int(code), rest)
        return Ending(call, Outcome.FAILED, None, error)

    def steps(self, tool: str, given: Any, cwd: str, at: float) -> "list[Step]":
        from coldboot.clients.steps import Step, StepKind

        if tool == "ExitPlanMode" and given.get("plan"):
            return [Step(StepKind.PLAN, at, text_of(given, "plan"))]
        return super().steps(tool, given, cwd, at)

    def is_notice(self, event: Event) -> bool:
        source = event.payload.get("source") or "sdk"
        is_wrapped = source != "user" and event.payload["prompt"].lstrip().startswith(NOTICES)
        return super().is_notice(event) or source not in _PEOPLE or is_wrapped

    def background_tasks(self, event: Event) -> list[BackgroundTask]:
        listed = event.payload.get("background_tasks")
        return [
            BackgroundTask(str(task.get("id")), may_never_end=task.get("type") in _ENDLESS_TASKS)
            for task in (listed if isinstance(listed, list) else ())
            if isinstance(task, dict) and task.get("status") not in _TASK_ENDINGS
        ]

    def block(self, event: Event, reason: str) -> Json:
        """Unless told not to, it prints a blocked prompt, secret and all."""
        reply = super().block(event, reason)
        return reply | specific(event, suppressOriginalPrompt=True) if event.kind == EventKind.PROMPT else reply

    def can_hide(self, event: Event) -> bool:
        return event.name != _FAILURE

    def hide(self, event: Event, reason: str) -> Json:
        hidden = map_texts(self.result(event.payload), redacted)
        return specific(event, updatedToolOutput=hidden, additionalContext=reason)

    def has_plug_in(self, site: "Site") -> bool:
        layers = [*self.hook_paths(site)[::-1], site.path("~/.claude", unless="CLAUDE_CONFIG_DIR") / "settings.json"]
        return bool(site.first(layers, "enabledPlugins", "coldboot@coldboot").value)

    def diagnose(self, site: "Site") -> None:
        shared, private = self.hook_paths(site)
        folder = site.path(self.managed_folder)
        managed = [*sorted(folder.glob("managed-settings.d/*.json"), reverse=True), folder / "managed-settings.json"]
        layers = [*managed, private, shared, site.path("~/.claude", unless="CLAUDE_CONFIG_DIR") / "settings.json"]
        if (found := site.first(layers, "disableAllHooks")).value:
            site.problem(f"disableAllHooks is set in {found.file}, so no hook runs.", "Take it out.")
        if (found := site.first(managed, "allowManagedHooksOnly")).value:
            site.forbidden(f"allowManagedHooksOnly is set in {found.file}, so these hooks do not run.")
        for variable, flag in (("CLAUDE_CODE_SIMPLE", "--bare"), ("CLAUDE_CODE_SAFE_MODE", "--safe-mode")):
            if os.environ.get(variable, "").lower() in ("1", "true", "yes", "on"):
                site.problem(f"{variable} is set, which like {flag} runs no hooks.", "Unset it.")
        if not site.hooks(private, site.in_main_worktree / self.private_file):
            report = site.warning if site.here == site.project else site.problem
            report(
                f"Started in a subfolder, Claude Code does not run the hooks of {site.shown(shared)}.",
                f"Run `coldboot install claude`, which also puts them in {site.shown(private)}.",
            )
        self._diagnose_consent(site, layers)
        site.note("`claude --bare` and `claude --safe-mode` run no hooks.")

    def _diagnose_consent(self, site: "Site", layers: "list[Path]") -> None:
        """It keeps the user's answers by folder, in a file of its own."""
        answers = site.path("~", unless="CLAUDE_CONFIG_DIR") / ".claude.json"
        folders = [str(each) for each in (site.here, *site.here.parents, site.in_main_worktree)]

        def has_server(key: str) -> bool:
            answered = (site.listing([answers], [SERVER], "projects", folder, key) for folder in folders)
            return bool(site.listing(layers, [SERVER], key) or any(answered))

        if not any(site.get(answers, "projects", folder, "hasTrustDialogAccepted") for folder in folders):
            site.warning(
                "This folder is not trusted yet, so only `claude -p` runs its hooks.",
                "Start `claude` here, and accept the question about trust.",
            )
        if has_server("disabledMcpjsonServers"):
            site.warning(
                "The MCP server was declined: it is in disabledMcpjsonServers.",
                "Take it out of that list, or run `claude mcp reset-project-choices`.",
            )
        elif not has_server("enabledMcpjsonServers") and not site.first(layers, "enableAllProjectMcpServers").value:
            site.warning(
                "The MCP server is pending approval, so only `claude -p` uses it.",
                "Start `claude` here, and approve it.",
            )


CLIENT = Claude()
