"""OpenCode. It has no hooks, so the plug-in `opencode.js` tells of its events in the protocol that the others share."""

import json
import os
from contextlib import suppress

from coldboot.base.light_typing import TYPE_CHECKING, Any
from coldboot.base.system import USES_POWERSHELL, ospath
from coldboot.clients import patches
from coldboot.clients.client import SERVER, Client, all_text, redacted, text_of, write
from coldboot.clients.events import Action, ActionKind, Event, EventKind, Json

if TYPE_CHECKING:
    from coldboot.clients.site import Site
    from coldboot.clients.steps import Ending


class OpenCode(Client):
    name = "opencode"
    title = "OpenCode"

    folder = ".opencode"
    instructions = "AGENTS.md"
    server_file = ".opencode/plugins/coldboot.js"
    hook_files = (server_file,)
    script = os.path.join(os.path.dirname(__file__), "opencode.js")

    conversation_variable = "OPENCODE_SESSION_ID"  # the plug-in sets it

    events = {  # noqa: RUF012
        name: kind
        for name, kind in Client.events.items()
        if kind not in (EventKind.COMPACTED, EventKind.SUB_AGENT_REPORT)
    }
    shell_tool = "bash"
    passive_tools = ("glob", "grep", "list", "lsp", "webfetch", "websearch", "skill", "task", "todowrite", "question")
    todo_tool = ("todowrite", "todos", "content")
    mcp_prefix = f"{SERVER}_"

    context_bytes = 29_000

    next_step = "Start `opencode` here. With --pure it loads no plug-in."

    def actions(self, tool: str, given: Any, cwd: str) -> tuple[Action, ...]:
        if tool == self.shell_tool:
            command, folder = text_of(given, "command"), ospath.typed(str(given.get("workdir") or "."))
            is_powershell = USES_POWERSHELL and "bash" not in os.environ.get("SHELL", "")
            return (Action(ActionKind.SHELL, ospath.normpath(ospath.join(cwd, folder)), command, (), is_powershell),)
        if tool == "read":
            return (Action(ActionKind.READ, cwd, paths=(text_of(given, "filePath"),)),)
        if tool in ("write", "edit"):
            return write(cwd, text_of(given, "filePath"), [given.get("content"), given.get("newString")])
        if tool == "apply_patch":
            return patches.writes(text_of(given, "patchText"), cwd)
        return ()

    def ending(self, event: Event) -> "Ending":
        from coldboot.clients.steps import Ending, Outcome

        call, output, status = self.call_id(event), all_text(self.result(event.payload)), event.payload.get("exit_code")
        if event.payload.get("tool_name") != self.shell_tool:
            return Ending(call, Outcome.OK)
        if not isinstance(status, int):  # it timed out, or was interrupted
            return Ending(call, Outcome.UNKNOWN)
        return Ending(call, Outcome.FAILED if status else Outcome.OK, status, output.removeprefix("(no output)"))

    def users_words(self, prompt: str) -> str:
        """`opencode run` puts quotes around an argument that has a space."""
        with suppress(ValueError):
            if prompt.startswith('"') and isinstance(words := json.loads(prompt, strict=False), str):
                return words
        return prompt

    def hide(self, event: Event, reason: str) -> Json:
        return {"updatedToolOutput": redacted(event.actions[0].text), **self.add_context(event, reason)}

    def diagnose(self, site: "Site") -> None:
        for variable in ("OPENCODE_PURE", "OPENCODE_DISABLE_PROJECT_CONFIG"):
            if os.environ.get(variable, "").lower() in ("1", "true"):
                site.problem(f"{variable} is set, so the project's plug-ins are not loaded.", "Unset it.")
        site.note("`opencode --pure` loads no plug-in.")


CLIENT = OpenCode()
