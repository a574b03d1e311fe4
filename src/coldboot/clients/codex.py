"""Codex CLI. It reads through the shell, and edits with patches that can touch many files."""

import json
import re

from coldboot.base.light_typing import TYPE_CHECKING, Any
from coldboot.base.system import USES_POWERSHELL, by_system, ospath
from coldboot.clients import patches
from coldboot.clients.client import SERVER, Client, text_of
from coldboot.clients.events import Action, ActionKind

if TYPE_CHECKING:
    from pathlib import Path

    from coldboot.clients.site import Hook, Site

_PATCH_COMMAND = r"""(?:^|[;&|(\n])[ \t]*(?:cd[ \t]+["']?([^\n"'&;]+?)["']?[ \t]*&&[ \t]*)?apply_?patch\b"""


class Codex(Client):
    name = "codex"
    title = "Codex"

    folder = ".codex"
    instructions = "AGENTS.md"
    hook_files = (".codex/hooks.json",)
    server_file = ".codex/config.toml"
    server_table = "mcp_servers"
    server_options = {  # noqa: RUF012
        "tool_timeout_sec": 600,  # its own limit would cut a check short
        "omit_tools_from": ["deferred"],  # or its model has to search for the tools first
    }
    manual_skill_setting = ("agents/openai.yaml", "policy", "allow_implicit_invocation")
    managed_folder = by_system(linux="/etc/codex", macos="/etc/codex", windows="%ProgramData%/OpenAI/Codex")

    conversation_variable = "CODEX_THREAD_ID"

    passive_tools = ("update_plan", "view_image", "spawn_agent", "wait_agent", "send_input", "close_agent")
    todo_tool = ("update_plan", "plan", "step")

    seconds_at_end = 3
    hides_exit_status = True

    next_step = (
        "Start `codex` here, trust the project, and approve coldboot's hooks with /hooks. Until then it skips "
        "them without a word."
    )

    def actions(self, tool: str, given: Any, cwd: str) -> tuple[Action, ...]:
        if tool == "apply_patch":
            return patches.writes(text_of(given, "command"), cwd)
        if tool != self.shell_tool:
            return ()
        command = text_of(given, "command")
        before, begin, patch = command.partition(patches.BEGINNING)
        call = begin and re.search(_PATCH_COMMAND, before[-1000:])
        patched = patches.writes(patch, ospath.join(cwd, call[1] or "")) if call else ()
        return (Action(ActionKind.SHELL, cwd, command, is_powershell=USES_POWERSHELL), *patched)

    def hooks_root(self, site: "Site") -> "Path":
        return site.in_main_worktree

    def diagnose(self, site: "Site") -> None:
        user, managed = site.path("~/.codex", unless="CODEX_HOME") / "config.toml", site.path(self.managed_folder)
        layers = [managed / "requirements.toml", site.project / self.server_file, user, managed / "config.toml"]
        levels = (site.get(user, "projects", str(each), "trust_level") for each in (site.project, site.main_root))
        if next(filter(None, levels), None) != "trusted":
            site.problem(
                "The project is not trusted, so Codex loads neither its hooks nor its MCP server.",
                f'Start `codex` here and trust it. That sets trust_level = "trusted" for it in {user}.',
            )
        for feature in ("hooks", "codex_hooks"):
            if (found := site.first(layers, "features", feature)).value is False:
                site.problem(f"The feature {feature} is switched off in {found.file}.", "Take that line out.")
        if (found := site.first(layers[:1], "allow_managed_hooks_only")).value:
            site.forbidden(f"allow_managed_hooks_only is set in {found.file}.")
        self._diagnose_approvals(site, user)
        if site.first(layers, self.server_table, SERVER, "enabled").value is False:
            site.warning("The MCP server is switched off.", f"Take `enabled` out of [mcp_servers.{SERVER}].")
        if site.first(layers, self.server_table, SERVER, "default_tools_approval_mode").value != "approve":
            site.warning(
                "`codex exec` cancels the MCP calls that need approval, since nobody is there to give it.",
                f'To allow them all, put default_tools_approval_mode = "approve" under [mcp_servers.{SERVER}]. '
                "The tool check runs the project's checks outside Codex's sandbox.",
            )

    def _diagnose_approvals(self, site: "Site", user: "Path") -> None:
        """The user approves each hook, and has to do so again whenever its entry changes."""
        events: dict[str, list[str]] = {}
        for hook in site.hooks(*self.hook_paths(site)):
            event = re.sub("(?<=.)(?=[A-Z])", "_", hook.event).lower()
            state = ("hooks", "state", f"{hook.file}:{event}:{hook.group}:{hook.position}")
            approved = site.get(user, *state, "trusted_hash")
            if site.get(user, *state, "enabled") is False:
                events.setdefault("are disabled", []).append(hook.event)
            elif approved is None:
                events.setdefault("are not approved", []).append(hook.event)
            elif approved != _trusted_hash(event, hook):
                events.setdefault("were modified after they were approved", []).append(hook.event)
        for fate, names in events.items():
            site.problem(
                f"The hooks for {', '.join(names)} {fate}, so Codex skips them without a word.",
                "Start `codex` here, and approve them with /hooks.",
            )


def _trusted_hash(event: str, hook: "Hook") -> str:
    """What Codex keeps when the user approves a hook."""
    from hashlib import sha256

    identity = {"event_name": event, "hooks": [{"async": False, "timeout": 600} | hook.entry]}
    if hook.matcher is not None:
        identity["matcher"] = hook.matcher
    canonical = json.dumps(identity, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    return f"sha256:{sha256(canonical.encode(errors='replace')).hexdigest()}"


CLIENT = Codex()
