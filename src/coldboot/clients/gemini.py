"""Gemini CLI. It has no event for compaction, so its requests to the model are watched for the boot text."""

import os
import re

from coldboot.base.light_typing import TYPE_CHECKING, Any
from coldboot.base.system import USES_POWERSHELL, by_system, ospath
from coldboot.clients.client import SERVER, Client, all_text, specific, text_of, texts, write
from coldboot.clients.events import Action, ActionKind, Event, EventKind, Json

if TYPE_CHECKING:
    from pathlib import Path

    from coldboot.clients.site import Site
    from coldboot.clients.steps import Ending

_CONTEXT_START, _CONTEXT_END = "<hook_context>", "</hook_context>"
_AFTER_THE_OUTPUT = r"(Exit Code|Error|Signal|Background PIDs|Process Group PGID): (.*)"
_UNFINISHED = ("Command was cancelled", "Command moved to background", "Command is running in background")


class Gemini(Client):
    name = "gemini"
    title = "Gemini CLI"

    folder = ".gemini"
    instructions = "GEMINI.md"
    server_file = ".gemini/settings.json"
    hook_files = (server_file,)
    trust_files = (".gemini/trustedFolders.json",)
    allows_comments = True
    managed_folder = by_system(
        linux="/etc/gemini-cli", macos="/Library/Application Support/GeminiCli", windows="%ProgramData%/gemini-cli"
    )

    project_variable = "GEMINI_PROJECT_DIR"
    shell_variable = "GEMINI_CLI"

    events = {  # noqa: RUF012
        "SessionStart": EventKind.START,
        "BeforeAgent": EventKind.PROMPT,
        "BeforeModel": EventKind.MODEL_REQUEST,
        "BeforeTool": EventKind.TOOL_CALL,
        "AfterTool": EventKind.TOOL_RESULT,
        "AfterAgent": EventKind.STOP,
        "SessionEnd": EventKind.END,
    }
    shell_tool = "run_shell_command"
    passive_tools = (
        *("read_many_files", "list_directory", "glob", "grep_search", "web_fetch", "google_web_search"),
        *("write_todos", "ask_user"),
    )
    todo_tool = ("write_todos", "todos", "description")
    last_message_field = "prompt_response"
    mcp_prefix = f"mcp_{SERVER}_"
    added_arguments = ("wait_for_previous",)

    context_bytes = 29_000
    skips_git_hooks = True
    timeout_scale = 1000

    next_step = "Start `gemini` in this very folder and trust it. In a subfolder or with --skip-trust it runs no hooks."

    def actions(self, tool: str, given: Any, cwd: str) -> tuple[Action, ...]:
        if tool == self.shell_tool:
            command, folder = text_of(given, "command"), str(given.get("dir_path") or ".")
            return (
                Action(
                    ActionKind.SHELL, ospath.normpath(ospath.join(cwd, folder)), command, is_powershell=USES_POWERSHELL
                ),
            )
        if tool == "read_file":
            return (Action(ActionKind.READ, cwd, paths=(text_of(given, "file_path"),)),)
        if tool in ("write_file", "replace"):
            return write(cwd, text_of(given, "file_path"), [given.get("content"), given.get("new_string")])
        return ()

    def result(self, payload: Json) -> object:
        response = payload.get("tool_response")
        return response.get("llmContent") if isinstance(response, dict) else response

    def ending(self, event: Event) -> "Ending":
        response = event.payload.get("tool_response")
        has_failed = isinstance(response, dict) and bool(response.get("error"))
        return self.ending_in("", all_text(self.result(event.payload)), has_failed=has_failed)

    def ending_in(self, call: str, result: str, *, has_failed: bool) -> "Ending":
        """How a call ended, from what the model is told of it. An exit code of 0 is usually left out."""
        from coldboot.clients.steps import Ending, Outcome

        text = result.partition(_CONTEXT_START)[0].strip()
        text = text.removeprefix("<untrusted_context>").removesuffix("</untrusted_context>").strip()
        if text.startswith(_UNFINISHED):
            return Ending(call, Outcome.UNKNOWN)
        _, is_of_a_command, printed = text.partition("Output: ")
        lines, fields = (printed if is_of_a_command else text).split("\n"), dict[str, str]()
        while (field := re.match(_AFTER_THE_OUTPUT, lines[-1])) and len(lines) > 1 and field[1] not in fields:
            if field[1] == "Error" and field[2] != "(none)":  # it may as well be the command's own last line
                break
            fields[field[1]] = field[2]
            lines.pop()
        code = int(status) if (status := fields.get("Exit Code", "")).isdecimal() and len(status) < 10 else None
        output = "\n".join(lines).removeprefix("(empty)")
        was_killed = fields.get("Signal", "0") not in ("0", "(none)")
        if code or has_failed or was_killed or text.startswith("Command was automatically cancelled"):
            return Ending(call, Outcome.FAILED, code or None, output)
        return Ending(call, Outcome.OK, 0, output)

    def users_words(self, prompt: str) -> str:
        """In a headless run, the first prompt comes with the boot text in front."""
        if prompt.startswith(_CONTEXT_START) and _CONTEXT_END in prompt:
            return prompt.partition(_CONTEXT_END)[2].strip()
        return prompt

    def opening_without(self, marker: str, event: Event) -> str | None:
        request = event.payload.get("llm_request")
        messages = request.get("messages") if isinstance(request, dict) else None
        if not (messages and isinstance(messages, list)) or any(marker in text for _, text in texts(messages)):
            return None
        return all_text(messages[:2])

    def add_context(self, event: Event, context: str) -> Json:
        if event.kind != EventKind.MODEL_REQUEST:
            return super().add_context(event, context)
        first, *rest = event.payload["llm_request"]["messages"]  # this changes one request, not the history
        first = first | {"content": f"{first['content']}\n\n{context}"}
        return specific(event, llm_request={"messages": [first, *rest]})

    def deny(self, event: Event, reason: str) -> Json:
        return {"decision": "deny", "reason": reason}

    def denial_in(self, reply: Json) -> str:
        return str(reply.get("reason", "")) if reply.get("decision") == "deny" else ""

    def block(self, event: Event, reason: str) -> Json:
        return super().block(event, reason) if event.kind == EventKind.STOP else self.deny(event, reason)

    def diagnose(self, site: "Site") -> None:
        home = site.path("~", unless="GEMINI_CLI_HOME") / self.folder
        system = site.path(f"{self.managed_folder}/settings.json", unless="GEMINI_CLI_SYSTEM_SETTINGS_PATH")
        layers = [system, *self.hook_paths(site), home / "settings.json"]
        if not _is_trusted(site, system, home):
            site.problem(
                "This folder is not trusted, so Gemini CLI exits, or with --skip-trust runs without hooks and MCP.",
                "Start `gemini` here and trust the folder, or set GEMINI_CLI_TRUST_WORKSPACE=true.",
            )
        if site.here != site.project:
            site.problem(
                "Started in a subfolder such as this one, Gemini CLI loads neither the hooks nor the MCP server.",
                f"Start it in {site.project}.",
            )
        if (found := site.first(layers, "hooksConfig", "enabled")).value is False:
            site.problem(f"hooksConfig.enabled is false in {found.file}, so no hook runs.", "Take it out.")
        names = [hook.entry.get(key) for hook in site.hooks(*self.hook_paths(site)) for key in ("name", "command")]
        if file := site.listing(layers, [*filter(None, names)], "hooksConfig", "disabled"):
            site.problem(f"The hook is listed in hooksConfig.disabled in {file}.", "Take it out of the list.")
        if file := site.listing(layers, [SERVER], "mcp", "excluded"):
            site.warning(f"The MCP server is listed in mcp.excluded in {file}.", "Take it out of the list.")
        site.note("Gemini CLI's shell skips git's hooks, so its commits are judged before the command runs.")


def _is_trusted(site: "Site", system: "Path", home: "Path") -> bool:
    if os.environ.get("GEMINI_RESTRICTED_MODE") == "true":
        return False
    if (forced := os.environ.get("GEMINI_CLI_TRUST_WORKSPACE")) in ("true", "false"):
        return forced == "true"
    if site.first([system, home / "settings.json"], "security", "folderTrust", "enabled").value is False:
        return True
    rules = site.get(site.path(f"{home}/trustedFolders.json", unless="GEMINI_CLI_TRUSTED_FOLDERS_PATH"))
    for folder in sorted(rules if isinstance(rules, dict) else (), key=len, reverse=True):
        covered = os.path.dirname(folder) if rules[folder] == "TRUST_PARENT" else folder
        if os.path.isdir(covered) and site.project.is_relative_to(ospath.realpath(covered)):
            return rules[folder] in ("TRUST_FOLDER", "TRUST_PARENT")
    return False


CLIENT = Gemini()
