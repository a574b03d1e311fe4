"""The real coding clients: how each is started against a mock model, and what it expects that model to send."""

import json
from pathlib import Path
from typing import NamedTuple

INSTALLED = Path(__file__).parents[2] / ".venv/clients/node_modules/.bin"  # never one that is on the PATH
SUMMARY = "The work so far, in short."


class Call(NamedTuple):
    tool: str
    arguments: dict


def _stream(events, *, named=True):
    lines = (f"event: {event['type']}\n" if named else "" for event in events)
    body = "".join(f"{line}data: {json.dumps(event)}\n\n" for line, event in zip(lines, events, strict=True))
    return "text/event-stream", body


def _write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


class Claude:
    name, resume = "claude", "--continue"

    def launch(self, home, project, url):
        tools = "Agent,Bash,Read,Edit,EnterWorktree,Skill,Write,mcp__coldboot"
        return ["--permission-mode", "default", f"--allowedTools={tools}", "-p"], {
            "ANTHROPIC_BASE_URL": url,
            "ANTHROPIC_API_KEY": "dummy",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "CLAUDE_CODE_TMPDIR": str(home.parent / "tmp"),
            "CLAUDE_CODE_USE_POWERSHELL_TOOL": "1",  # where it finds pwsh
            "DISABLE_AUTOUPDATER": "1",
            "MCP_TIMEOUT": "120000",
        }

    def shell(self, command):
        return Call("Bash", {"command": command})

    def write(self, path, content):
        return Call("Write", {"file_path": str(path), "content": content})

    def edit(self, path, old, new):
        return [
            Call("Read", {"file_path": str(path)}),  # or it refuses the edit itself
            Call("Edit", {"file_path": str(path), "old_string": old, "new_string": new}),
        ]

    def mcp(self, tool, arguments):
        return Call(f"mcp__coldboot__{tool}", arguments)

    def delegate(self, task):
        return Call("Agent", {"description": "Help", "prompt": task, "run_in_background": True})

    def messages(self, request):
        return [(each["role"] == "assistant", each) for each in request["messages"]]

    def wants_summary(self, path, request):
        return "detailed summary" in json.dumps(request["messages"][-2:])

    def reply(self, path, request, step, number, tokens):
        if isinstance(step, Call):
            block = {"type": "tool_use", "id": f"toolu_{number}", "name": step.tool, "input": {}}
            delta, reason = {"type": "input_json_delta", "partial_json": json.dumps(step.arguments)}, "tool_use"
        else:
            block, delta, reason = {"type": "text", "text": ""}, {"type": "text_delta", "text": step}, "end_turn"
        message = {"id": f"msg_{number}", "type": "message", "role": "assistant", "model": request["model"]}
        message |= {"content": [], "usage": {"input_tokens": tokens, "output_tokens": 1}}
        return _stream(
            [
                {"type": "message_start", "message": message},
                {"type": "content_block_start", "index": 0, "content_block": block},
                {"type": "content_block_delta", "index": 0, "delta": delta},
                {"type": "content_block_stop", "index": 0},
                {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": {"output_tokens": 1}},
                {"type": "message_stop"},
            ]
        )


class Codex:
    name, resume = "codex", "resume --last"

    def launch(self, home, project, url):
        config = f"""
            model = "gpt-5.5"
            model_provider = "mock"
            check_for_update_on_startup = false
            analytics.enabled = false
            feedback.enabled = false
            features.plugins = false
            sandbox_workspace_write.exclude_slash_tmp = true  # a real project is not under /tmp, where it may write
            projects.{json.dumps(str(project))}.trust_level = "trusted"
            model_providers.mock = {{name = "mock", base_url = "{url}/v1", wire_api = "responses", env_key = "KEY"}}
        """
        _write(home / ".codex/config.toml", config)
        approval = 'mcp_servers.coldboot.default_tools_approval_mode="approve"'  # for the user to grant, as is trust
        settings = ["-c", approval, "-c", "mcp_servers.coldboot.startup_timeout_sec=120"]
        return ["exec", "--dangerously-bypass-hook-trust", *settings, "-s", "workspace-write"], {"KEY": "dummy"}

    def shell(self, command):
        return Call("exec_command", {"cmd": command, "login": False, "yield_time_ms": 30_000})

    def write(self, path, content):
        added = "".join(f"+{line}\n" for line in content.splitlines())
        return Call("apply_patch", f"*** Begin Patch\n*** Add File: {path}\n{added}*** End Patch\n")

    def edit(self, path, old, new):
        return [Call("apply_patch", f"*** Begin Patch\n*** Update File: {path}\n@@\n-{old}\n+{new}\n*** End Patch\n")]

    def mcp(self, tool, arguments):
        return Call(f"mcp__coldboot.{tool}", arguments)

    def delegate(self, task):
        return Call("multi_agent_v1.spawn_agent", {"message": task})

    def messages(self, request):
        return [(each.get("role") == "assistant" or each["type"].endswith("_call"), each) for each in request["input"]]

    def wants_summary(self, path, request):
        return not request.get("tools")

    def reply(self, path, request, step, number, tokens):
        if not isinstance(step, Call):
            item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": step}]}
        elif step.tool == "apply_patch":
            item = {"type": "custom_tool_call", "call_id": f"call_{number}", "name": step.tool, "input": step.arguments}
        else:
            namespace, _, name = step.tool.rpartition(".")
            item = {"type": "function_call", "call_id": f"call_{number}", "name": name, "namespace": namespace or None}
            item["arguments"] = json.dumps(step.arguments)
        usage = {"input_tokens": tokens, "output_tokens": 1, "total_tokens": tokens + 1}
        return _stream(
            [
                {"type": "response.created", "response": {"id": f"r{number}"}},
                {"type": "response.output_item.done", "item": item},
                {"type": "response.completed", "response": {"id": f"r{number}", "usage": usage}},
            ]
        )


class Gemini:
    name, resume = "gemini", "--resume latest"

    def launch(self, home, project, url):
        settings = {
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            "privacy": {"usageStatisticsEnabled": False},
            "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
        }
        _write(home / ".gemini/settings.json", json.dumps(settings))
        return ["-m", "gemini-2.5-pro", "--approval-mode", "yolo"], {
            "GOOGLE_GEMINI_BASE_URL": url,
            "GEMINI_API_KEY": "dummy",
            "GEMINI_CLI_TRUST_WORKSPACE": "true",
            "GEMINI_CLI_NO_RELAUNCH": "true",
        }

    def shell(self, command):
        return Call("run_shell_command", {"command": command})

    def write(self, path, content):
        return Call("write_file", {"file_path": str(path), "content": content})

    def edit(self, path, old, new):
        return [Call("replace", {"file_path": str(path), "old_string": old, "new_string": new, "instruction": "Edit"})]

    def mcp(self, tool, arguments):
        return Call(f"mcp_coldboot_{tool}", arguments)

    def messages(self, request):
        return [(each["role"] == "model", each) for each in request["contents"]]

    def wants_summary(self, path, request):
        return path.endswith(":generateContent")

    def reply(self, path, request, step, number, tokens):
        is_call = isinstance(step, Call)
        part = {"functionCall": {"name": step.tool, "args": step.arguments}} if is_call else {"text": step}
        event = {
            "candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}],
            "usageMetadata": {"promptTokenCount": tokens, "candidatesTokenCount": 1, "totalTokenCount": tokens + 1},
        }
        return _stream([event], named=False) if "alt=sse" in path else ("application/json", json.dumps(event))


class _ChatCompletions:
    """The protocol of the clients that take any provider."""

    def messages(self, request):
        return [(each["role"] == "assistant", each) for each in request["messages"]]

    def reply(self, path, request, step, number, tokens):
        if isinstance(step, Call):
            function = {"name": step.tool, "arguments": json.dumps(step.arguments)}
            delta = {"tool_calls": [{"index": 0, "id": f"call_{number}", "type": "function", "function": function}]}
        else:
            delta = {"content": step}
        reason = "tool_calls" if isinstance(step, Call) else "stop"
        event = {"id": f"chat_{number}", "object": "chat.completion.chunk", "created": 1, "model": request["model"]}
        event["choices"] = [{"index": 0, "delta": {"role": "assistant"} | delta, "finish_reason": reason}]
        event["usage"] = {"prompt_tokens": tokens, "completion_tokens": 1, "total_tokens": tokens + 1}
        kind, body = _stream([event], named=False)
        return kind, f"{body}data: [DONE]\n\n"

    def shell(self, command):
        return Call("bash", {"command": command, "description": "Run it"})


class Copilot(_ChatCompletions):
    name, resume = "copilot", "--continue"
    before_the_prompt = ("-p",)

    def launch(self, home, project, url):
        return ["--allow-all", "--no-auto-update"], {
            "COPILOT_OFFLINE": "true",
            "COPILOT_PROVIDER_BASE_URL": f"{url}/v1",
            "COPILOT_MODEL": "mock",
            "COPILOT_ALLOW_ALL": "true",  # which trusts the folder
        }

    def write(self, path, content):
        path.parent.mkdir(exist_ok=True)  # which its own tool does not do
        return Call("create", {"path": str(path), "file_text": content})

    def edit(self, path, old, new):
        return [Call("edit", {"path": str(path), "old_str": old, "new_str": new})]

    def mcp(self, tool, arguments):
        return Call(f"coldboot-{tool}", arguments)

    def delegate(self, task):
        about = {"description": "Help", "name": "helper", "agent_type": "general-purpose"}
        return Call("task", about | {"prompt": task})

    def wants_summary(self, path, request):
        return "detailed summary" in json.dumps(request["messages"][-1])


class OpenCode(_ChatCompletions):
    name, resume = "opencode", "--continue"

    def launch(self, home, project, url):
        model = {"tool_call": True, "limit": {"context": 200_000, "output": 8000}}
        provider = {"npm": "@ai-sdk/openai-compatible", "options": {"baseURL": f"{url}/v1"}, "models": {"mock": model}}
        config = {"provider": {"mock": provider}, "model": "mock/mock", "permission": "allow", "share": "disabled"}
        config |= {"autoupdate": False, "lsp": False, "formatter": False, "snapshot": False}
        _write(home / ".config/opencode/opencode.json", json.dumps(config))
        off = ("MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD")
        return ["run", "--title", "Test"], {f"OPENCODE_DISABLE_{each}": "true" for each in off} | {
            "PWD": str(project),
            "npm_config_offline": "true",  # or it tries for minutes to install the types of its plug-ins
        }

    def write(self, path, content):
        return Call("write", {"filePath": str(path), "content": content})

    def edit(self, path, old, new):
        return [Call("edit", {"filePath": str(path), "oldString": old, "newString": new})]

    def mcp(self, tool, arguments):
        return Call(f"coldboot_{tool}", arguments)

    def delegate(self, task):
        return Call("task", {"description": "Help", "prompt": task, "subagent_type": "general"})

    def wants_summary(self, path, request):
        return not request.get("tools")


CLIENTS = {each.name: each for each in (Claude(), Codex(), Gemini(), Copilot(), OpenCode())}
NEXT_CLIENT = dict(zip(CLIENTS, [*CLIENTS][1:] + [*CLIENTS][:1], strict=True))
