"""The plug-in for the Claude Agent SDK: a session store, which also has hooks and makes tools effects."""

import asyncio
import json
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from claude_agent_sdk import HookMatcher, SdkMcpTool, fold_session_summary, project_key_for_directory
from claude_agent_sdk.types import (
    SessionKey,
    SessionListSubkeysKey,
    SessionStore,
    SessionStoreEntry,
    SessionStoreListEntry,
    SessionSummaryEntry,
)

from coldboot import clients
from coldboot.base.errors import BadInput
from coldboot.base.system import ospath
from coldboot.base.threads import in_thread
from coldboot.clients.client import HOOK_SECONDS, NO_PAGE_VARIABLE
from coldboot.clients.events import Answer
from coldboot.integrations._effects import Declared, EffectCall, NotSent, Tool, ToolEffect, ToolEffects, Waiting
from coldboot.integrations._items import ItemList
from coldboot.integrations._owners import Chat
from coldboot.integrations._places import Places, ToTenant, Where
from coldboot.integrations._tasks import checked_flag, page_for_tenant
from coldboot.store.location import environment_for
from coldboot.workspace.facade import Workspace
from coldboot.workspace.internals import internals

Json = dict[str, Any]
_EVENTS = (
    "UserPromptSubmit",
    "PreToolUse",
    "PostToolUse",
    "PostToolUseFailure",
    "SubagentStart",
    "SubagentStop",
    "Stop",
)


class DurableSessionStore(SessionStore):
    """The transcripts of sessions, from which the SDK can resume one on any machine.

    `effects` maps a tool's name to its key template, and applies to the tools that are passed through `tools`.
    `tenant` is a function from a session's key, which has its `project_key`, to the name of its tenant.
    """

    def __init__(
        self, workspace: Where = None, *, effects: Declared | None = None, tenant: ToTenant = None, boot: bool = True
    ) -> None:
        self._effects, self._boots = ToolEffects(effects), checked_flag("boot", boot)
        self._places = Places(workspace, tenant, has_effects=bool(self._effects.by_tool))
        self._tools: dict[str, tuple[SdkMcpTool[Any], ToolEffect, Any]] = {}
        self._begun: set[str] = set()

    # The store

    def _list(self, key: Mapping[str, Any], *, is_start: bool = True) -> ItemList:
        path = [key[name] for name in ("project_key", "session_id", "subpath") if key.get(name) is not None]
        return ItemList(self._places.of(key, is_start=is_start), "claude", *path)

    async def append(self, key: SessionKey, entries: list[SessionStoreEntry]) -> None:
        def about(earlier: Any, new: list[SessionStoreEntry]) -> Json:
            if subpath := key.get("subpath"):
                return {"subpath": subpath}
            return {"summary": fold_session_summary(earlier and earlier["summary"], key, new)}

        await in_thread(
            lambda: self._list(key, is_start=False).append(entries, id_of=lambda each: each.get("uuid"), about=about)
        )

    async def load(self, key: SessionKey) -> list[SessionStoreEntry] | None:
        return await in_thread(lambda: self._list(key).read())

    async def list_session_summaries(self, project_key: str) -> list[SessionSummaryEntry]:
        lists = await in_thread(lambda: self._list({"project_key": project_key}).below())
        return [about["summary"] | {"mtime": at} for at, about in lists if "summary" in about]

    async def list_sessions(self, project_key: str) -> list[SessionStoreListEntry]:
        summaries = await self.list_session_summaries(project_key)
        return [{"session_id": each["session_id"], "mtime": each["mtime"]} for each in summaries]

    async def list_subkeys(self, key: SessionListSubkeysKey) -> list[str]:
        return [about["subpath"] for _, about in await in_thread(lambda: self._list(key).below())]

    async def delete(self, key: SessionKey) -> None:
        await in_thread(lambda: self._list(key).delete())

    # Tools

    def tools(
        self, tools: Sequence[SdkMcpTool[Any]], *, session: Mapping[str, Any] | None = None
    ) -> list[SdkMcpTool[Any]]:
        """The same tools, of which those that `effects` names run as effects.

        The SDK does not tell a tool who calls it. So to keep sessions apart, make them for each, with its key.
        """
        if session is None and self._places.has_tenants:
            raise BadInput("The tenant of these tools is not known.", hint="Pass the session's key as session=.")
        self._effects.check_names(None, "claude", [each.name for each in tools])
        made = []
        for tool in tools:
            if effect := self._effects.by_tool.get(tool.name):
                effect.check(_parameters(tool))
                self._tools[tool.name] = tool, effect, session
                tool = replace(tool, handler=_Handler(self, tool, effect, session))
            made.append(tool)
        return made

    def _call(self, tool: SdkMcpTool[Any], effect: ToolEffect, session: Any, given: Json) -> tuple[EffectCall, Tool]:
        chat = Chat(self._places.of(session), (session or {}).get("session_id", ""))

        async def invoke(recorded: Json) -> Json:
            if (result := await tool.handler(recorded)).get("is_error"):
                raise _Failed(result)
            return result

        return EffectCall(effect, chat, effect.key_for(given), given), Tool(
            invoke, {"tool": tool.handler}, is_async=True
        )

    # Hooks

    def hooks(self) -> Any:
        """For `ClaudeAgentOptions(hooks=)`: the project's guards, its record of files and its memory."""
        return {event: [HookMatcher(hooks=[self._hook], timeout=HOOK_SECONDS)] for event in _EVENTS}

    async def _hook(self, payload: Any, tool_use_id: str | None, context: object) -> Any:
        key = {"project_key": project_key_for_directory(payload["cwd"]), "session_id": payload["session_id"]}
        ws = await in_thread(self._places.of, key, is_start=payload["hook_event_name"] == "UserPromptSubmit")
        is_first = payload["hook_event_name"] == "UserPromptSubmit" and payload["session_id"] not in self._begun
        if is_first:
            self._begun.add(payload["session_id"])
        if ws.tenant is not None:
            reply = await in_thread(self._for_tenant, ws, payload, is_first and self._boots)
        elif is_first:  # the SDK has no hook for the start of a session
            start = await self._as_installed(ws, payload | {"hook_event_name": "SessionStart", "source": "startup"})
            reply = _after(start, await self._as_installed(ws, payload))
        else:
            reply = await self._as_installed(ws, payload)
        if "permissionDecision" not in reply.get("hookSpecificOutput", {}) and await self._has_to_wait(payload, key):
            return {"hookSpecificOutput": {"hookEventName": "PreToolUse", "permissionDecision": "defer"}}
        return reply

    async def _as_installed(self, ws: Workspace, payload: Json) -> Json:
        """The very hook that `coldboot install claude` sets up. It forks and sets alarms, so it needs a process."""
        environment = environment_for(ws.path, internals(ws).store) | {"CLAUDE_PROJECT_DIR": ospath.slashed(ws.path)}
        environment |= {} if self._boots else {NO_PAGE_VARIABLE: "1"}
        pipe, words = asyncio.subprocess.PIPE, ("-P", "-m", "coldboot", "hook", "claude")
        hook = await asyncio.create_subprocess_exec(
            sys.executable, *words, stdin=pipe, stdout=pipe, env=environment, cwd=ws.path
        )
        output, _ = await hook.communicate(json.dumps(payload).encode())
        return dict(json.loads(output or "{}"))

    def _for_tenant(self, ws: Workspace, payload: Json, boots: bool) -> Json:
        """Files and conversations are recorded for the whole project, so a tenant gets only guards and a page."""
        client = clients.named("claude")
        event, answer = client.read(payload, ospath.slashed(ws.path)), Answer()
        if event.actions and not (verdict := ws.guards.review_all(event.actions)).allowed:
            answer = Answer(verdict.message)
        elif boots:
            answer = Answer(context=page_for_tenant(ws, payload.get("prompt", "")))
        return dict(client.render(event, answer))

    async def _has_to_wait(self, payload: Json, key: Json) -> bool:
        """Whether the call needs an approval that it lacks. The run then ends, and makes the call again on resuming."""
        name = payload.get("tool_name", "") if payload["hook_event_name"] == "PreToolUse" else ""
        if not name.startswith("mcp__") or not (known := self._tools.get(name.split("__", 2)[-1])):
            return False
        tool, effect, session = known
        try:
            if effect.options.get("approval"):
                call, relay = await in_thread(
                    self._call,
                    tool,
                    effect,
                    session and {name: key[name] for name in key if name in session},
                    payload["tool_input"],
                )
                await call.ask(relay)
        except NotSent as refusal:
            return isinstance(refusal, Waiting)
        return False


class _Failed(Exception):
    """A tool's own report of an error, which does not say that nothing was done."""


class _Handler:
    def __init__(self, store: DurableSessionStore, tool: SdkMcpTool[Any], effect: ToolEffect, session: Any) -> None:
        self._store, self._tool, self._effect, self._session = store, tool, effect, session

    async def __call__(self, given: Json) -> Json:
        try:
            call, tool = await in_thread(self._store._call, self._tool, self._effect, self._session, given)
            sent = await call.asend(tool)
        except NotSent as refusal:
            return {"content": [_text(refusal.words)], "is_error": True}
        except _Failed as failure:
            return dict(failure.args[0])
        if sent.in_its_place:
            return {"content": [_text(sent.in_its_place)]}
        result = sent.result
        if not (isinstance(result, dict) and "content" in result):  # a lookup or a person gave it
            result = {"content": [_text(result if isinstance(result, str) else json.dumps(result, default=str))]}
        remarks = filter(None, [call.replayed if sent.is_replay else "", sent.remark])
        return {**result, "content": [*result["content"], *map(_text, remarks)]}


def _after(start: Json, prompt: Json) -> Json:
    """The answer to a prompt, with the boot page that the start of its session gave."""
    texts = [each.get("hookSpecificOutput", {}).get("additionalContext") for each in (start, prompt)]
    if "decision" in prompt or not any(texts):
        return prompt
    context = "\n\n".join(filter(None, texts))
    return prompt | {"hookSpecificOutput": {"hookEventName": "UserPromptSubmit", "additionalContext": context}}


def _text(words: str) -> Json:
    return {"type": "text", "text": words}


def _parameters(tool: SdkMcpTool[Any]) -> list[str]:
    schema = tool.input_schema
    if not isinstance(schema, dict):
        return list(schema.__annotations__)
    return list(schema["properties"] if schema.get("type") == "object" and "properties" in schema else schema)
