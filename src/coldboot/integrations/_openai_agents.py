"""The plug-in for the OpenAI Agents SDK: a session, which also makes tools effects."""

import copy
import inspect
import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar

from agents import FunctionTool, RunContextWrapper, RunState, SessionSettings, TResponseInputItem
from agents.exceptions import ModelBehaviorError
from agents.function_schema import function_schema
from agents.memory import SessionABC
from agents.tool import maybe_invoke_function_tool_failure_error_function, set_function_tool_failure_error_function
from agents.tool_context import ToolContext
from pydantic_core import to_json

from coldboot.base.errors import BadInput, Refused
from coldboot.base.threads import in_thread
from coldboot.effects.model import DENIED, WAITING, Effect
from coldboot.integrations._effects import Declared, EffectCall, NotSent, Tool, ToolEffect, ToolEffects, Waiting
from coldboot.integrations._items import ItemList
from coldboot.integrations._owners import Chat
from coldboot.integrations._places import Places, ToTenant, Where
from coldboot.integrations._values import Arguments, as_declared, storable
from coldboot.workspace.facade import Workspace
from coldboot.workspace.internals import internals

_Tool = TypeVar("_Tool")
_State = TypeVar("_State", bound=RunState[Any, Any])
_MOST_PAUSED = 100  # of a session's latest calls that paused, for those that may still wait
_BY_THE_SDK = "the application"  # who decided, if that was done with the SDK's own `approve` or `reject`


class DurableSession(SessionABC):
    """One chat's history.

    `effects` maps a tool's name to its key template, and applies to the tools that are passed through `tools`.
    `tenant` is a function from the session's id to the name of its tenant.
    """

    def __init__(
        self,
        workspace: Where = None,
        session_id: str = "main",
        *,
        effects: Declared | None = None,
        tenant: ToTenant = None,
        session_settings: SessionSettings | None = None,
    ) -> None:
        if not isinstance(session_id, str) or not session_id:
            raise BadInput(f"The session's id is {session_id!r}.", hint="Give it as text, after the workspace.")
        self.session_id, self.session_settings = session_id, session_settings
        self._effects = ToolEffects(effects)
        self._places = Places(workspace, tenant, has_effects=bool(self._effects.by_tool))
        self._ws: Workspace | None = None

    def _workspace(self) -> Workspace:
        """Found once, so that a session which is under way cannot write back a tenant that has been erased."""
        self._ws = self._ws or self._places.of(self.session_id, is_start=True)
        return self._ws

    def _list(self, name: str = "items") -> ItemList:
        return ItemList(self._workspace(), "openai", self.session_id, name)

    async def get_items(self, limit: int | None = None) -> list[TResponseInputItem]:
        limit = self.session_settings.limit if limit is None and self.session_settings else limit
        return await in_thread(lambda: self._list().read(None if limit is None or limit < 0 else limit) or [])

    async def add_items(self, items: list[TResponseInputItem]) -> None:
        await in_thread(self._add, list(items))

    def _add(self, items: list[Any]) -> None:
        self._list().append(items)
        if answered := {each.get("call_id") for each in items if each.get("type") == "function_call_output"}:
            self._close_rejected(answered)

    def _close_rejected(self, answered: set[str]) -> None:
        """A call that is answered while its request waits was rejected in the SDK, which tells no tool of that."""
        for call, effect in self._paused().items():
            if call in answered and effect and effect.status == WAITING:
                with suppress(Refused):  # it was decided just now
                    self._workspace().effects.deny(effect.key, by=_BY_THE_SDK)

    async def with_decisions(self, state: _State) -> _State:
        """A paused run's state, with what people have decided in the ledger meanwhile. Give it to `Runner.run`."""
        effects = await in_thread(self._paused)
        for item in state.get_interruptions():
            if (effect := effects.get(item.call_id or "")) and effect.status == DENIED:
                state.reject(item, rejection_message=f"This action was denied. {effect.reason or ''}".strip())
            elif effect and effect.status != WAITING:
                state.approve(item)
        return state

    def _paused(self) -> dict[str, Effect | None]:
        """The effect of each call that has paused a run, by the call's id."""
        register = internals(self._workspace()).ledger.register
        return {call: register.get(key) for call, key in self._list("paused").read(_MOST_PAUSED) or ()}

    async def pop_item(self) -> TResponseInputItem | None:
        item: TResponseInputItem | None = await in_thread(lambda: self._list().pop())
        return item

    async def clear_session(self) -> None:
        await in_thread(lambda: ItemList(self._workspace(), "openai", self.session_id).delete())

    def tools(self, tools: Sequence[_Tool]) -> list[_Tool | FunctionTool]:
        """The same tools, of which those that `effects` names run as this session's effects. Give them to no other."""
        named = [each.name for each in tools if isinstance(each, FunctionTool)]
        self._effects.check_names(None, "openai", named)
        effects = self._effects.by_tool
        return [
            _EffectTool(self, each, effects[each.name]).made()
            if isinstance(each, FunctionTool) and each.name in effects
            else each
            for each in tools
        ]


class _EffectTool:
    def __init__(self, session: DurableSession, tool: FunctionTool, effect: ToolEffect) -> None:
        self._session, self._tool, self._effect = session, tool, effect
        self._function: Callable[..., Any] | None = getattr(tool, "__wrapped__", None)
        self._model = self._function and function_schema(self._function, strict_json_schema=False).params_pydantic_model
        self._raising = set_function_tool_failure_error_function(
            copy.copy(tool), None
        )  # or a failure would pass for done
        effect.check({"context", *tool.params_json_schema.get("properties", ())})

    def made(self) -> FunctionTool:
        tool = copy.copy(self._tool)
        tool.on_invoke_tool = self._invoke
        if tool.needs_approval or self._effect.options.get("approval"):
            tool.needs_approval = self._needs_approval
        return tool

    async def _needs_approval(self, context: RunContextWrapper[Any], arguments: dict[str, Any], call_id: str) -> bool:
        """It puts the request in the ledger, where a person in any process can decide it."""
        asks: Any = self._tool.needs_approval
        asks = asks(context, arguments, call_id) if callable(asks) else asks
        try:
            call, tool = await in_thread(self._call, context, json.dumps(arguments))
            if await asks if inspect.isawaitable(asks) else asks:
                call = replace(call, needs_approval=True)
            await call.ask(tool)
        except Waiting as waiting:
            paused = [[call_id, waiting.key]]
            await in_thread(lambda: self._session._list("paused").append(paused, id_of=lambda each: each[0]))
            return True
        except (NotSent, ModelBehaviorError):  # the call itself tells the model
            return False
        return False

    async def _invoke(self, context: ToolContext[Any], given: str) -> Any:
        try:
            sent = await self._send(context, given)
        except NotSent as refusal:
            return refusal.words
        except Exception as error:
            said = await maybe_invoke_function_tool_failure_error_function(
                function_tool=self._tool, context=context, error=error
            )
            if said is None:
                raise
            return said
        return sent.in_its_place or sent.with_remark(
            as_declared(self._function, sent.result) if sent.is_replay else sent.result
        )

    async def _send(self, context: ToolContext[Any], given: str) -> Any:
        call, tool = await in_thread(self._call, context, given)
        try:
            return await call.asend(tool)
        except Waiting as waiting:
            if not context.is_tool_approved(context.tool_name, context.tool_call_id):
                raise
            await call.caller.ws.aio.effects.approve(waiting.key, by=_BY_THE_SDK)
        return await call.asend(tool)

    def _call(self, context: Any, given: str) -> tuple[EffectCall, Tool]:
        """Arguments that do not fit fail here, before an intent could leave them in doubt."""
        try:
            fields = json.loads(given or "{}")
            arguments = Arguments(dict(self._model.model_validate(fields) if self._model else fields))
        except (ValueError, TypeError) as error:
            raise ModelBehaviorError(f"Invalid JSON input for tool {self._tool.name}: {error}") from error

        def invoke(recorded: dict[str, Any]) -> Any:
            values = arguments.as_of(recorded)
            return self._raising.on_invoke_tool(
                context, given if values is arguments.given else to_json(values, by_alias=True).decode()
            )

        key = self._effect.key_for({"context": context.context} | arguments.given)
        tool = Tool(invoke, code={"tool": self._function} if self._function else {}, is_async=True, stored=storable)
        chat = Chat(self._session._workspace(), self._session.session_id)
        return EffectCall(self._effect, chat, key, arguments.stored), tool
