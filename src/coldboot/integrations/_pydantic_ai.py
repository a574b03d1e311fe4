"""The plug-in for pydantic-ai: a capability, its memory tools, and the toolset that runs tools as effects."""

import asyncio
import copy
import logging
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from enum import Enum
from functools import partial
from inspect import ismemberdescriptor
from pathlib import PurePath
from types import MethodType, SimpleNamespace
from typing import Any, Self, get_args
from uuid import UUID

from pydantic_ai import AgentRunResult, DeferredToolRequests, FunctionToolset, RunContext, ToolReturn
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.exceptions import ApprovalRequired, ToolFailed
from pydantic_ai.messages import ModelMessage, ModelRequest, ToolCallPart, ToolReturnPart, UserPromptPart
from pydantic_ai.models import ModelRequestContext
from pydantic_ai.toolsets import AbstractToolset, ToolsetTool, WrapperToolset

from coldboot.base import data
from coldboot.base.errors import BadInput, NotFound, Refused
from coldboot.base.threads import in_thread, started
from coldboot.effects.arguments import with_fields
from coldboot.integrations import _tasks
from coldboot.integrations._effects import Declared, EffectCall, NotSent, Tool, ToolEffect, ToolEffects, Waiting
from coldboot.integrations._owners import Owner
from coldboot.integrations._places import Places, ToTenant, Where
from coldboot.integrations._pydantic_ai_history import History, text_of
from coldboot.integrations._tasks import PluginTask
from coldboot.integrations._values import Arguments, as_declared, fields_of, storable

_DEPTH = 5
_STOPPING_SECONDS = 1  # for which a cancelled run waits for its handoff, which is written all the same
_SAYS_WHO = re.compile(r"(^|_)(id|uuid|pk|name|email|phone|user|customer|account|tenant|owner)s?$|^user", re.IGNORECASE)
_MADE_UP = re.compile(r"[0-9a-f]{8}-[0-9a-f]{4}-7[0-9a-f]{3}-[0-9a-f]{4}-[0-9a-f]{12}")
_MEMORY_TOOLS = ("memory_note", "memory_recall", "memory_read")
_log = logging.getLogger("coldboot")


class DurableCapability(AbstractCapability[Any]):
    """Gives a pydantic-ai agent boot text, memory tools, a window that survives a kill, and effects.

    `effects` maps a tool's name to its key template, or to the keyword arguments of `ws.effects.wrap`. Each task has
    a window of its own, unless `window` names one that goes on from run to run. Runs see nothing of each other unless
    they have the same `user_id`, window or `conversation_id`, or `single_user` says that the workspace is one user's.
    `tenant` is a function from the run's context to the name of its tenant.
    """

    __eq__, __hash__ = object.__eq__, object.__hash__  # the base compares only its own fields

    def __init__(
        self,
        workspace: Where = None,
        *,
        effects: Declared | None = None,
        window: str | Callable[[RunContext[Any]], str] | None = None,
        budget: int = _tasks.BUDGET,
        memory: bool = True,
        single_user: bool = False,
        tenant: ToTenant = None,
        boot: bool = True,
    ) -> None:
        super().__init__()
        if not (window is None or isinstance(window, str) or callable(window)):
            raise BadInput(f"window is {window!r}.", hint="Give a name, or a function from the run's context to one.")
        self._effects = ToolEffects(effects)
        self._single_user = _tasks.checked_flag("single_user", single_user)
        self._window, self._budget, self._has_memory = window, _tasks.checked_budget(budget), memory
        self._boots = _tasks.checked_flag("boot", boot)
        self._places = Places(workspace, tenant, has_effects=bool(self._effects.by_tool))
        self._running: tuple[PluginTask, History] | None = None
        self._boot: str | None = None

    @property
    def unprotected(self) -> list[str]:
        """The tools seen so far that are not effects."""
        return sorted(self._effects.unprotected)

    @classmethod
    def get_serialization_name(cls) -> None:
        return None

    async def for_run(self, ctx: RunContext[Any]) -> Self:
        """Each run has a copy, which holds its task."""
        return copy.copy(self)

    def _begun(self) -> tuple[PluginTask, History]:
        if self._running is None:
            raise Refused("This capability is not in a run.", hint="Use it through agent.run or agent.iter.")
        return self._running

    def _task(self) -> PluginTask:
        return self._begun()[0]

    def get_instructions(self) -> Any:
        async def boot_text() -> str:
            if self._boot is None:  # once a run, so that the provider's cache hits
                self._boot = await in_thread(self._task().boot)
            return self._boot

        return boot_text if self._boots else None

    def get_toolset(self) -> AbstractToolset[Any] | None:
        return _memory_tools(self._task) if self._has_memory else None

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
        return _EffectsToolset(toolset, self._effects, self._task)

    async def wrap_run(self, ctx: RunContext[Any], *, handler: Any) -> AgentRunResult[Any]:
        prompt = "" if ctx.prompt is None else text_of(UserPromptPart(ctx.prompt))
        said = [text_of(part) for message in ctx.messages for part in message.parts]
        identity = prompt, said, ctx.user_id, _identity_of(ctx.deps)
        window = self._window(ctx) if callable(self._window) else self._window
        turns = tuple(filter(None, [*(message.run_id for message in ctx.messages), ctx.run_id]))
        ws = await in_thread(self._places.of, ctx, is_start=True)
        user = ws.tenant if _user(ctx.user_id) is None else ctx.user_id
        owner = Owner(self._single_user, user, window, _chosen_id(ctx.conversation_id), turns)
        task = await in_thread(
            PluginTask, ws, ctx.agent.name if ctx.agent else None, prompt, identity, self._budget, owner
        )
        self._running = task, History(task, ctx.messages)
        try:
            await in_thread(task.begin, self._effects.interrupted)
            result: AgentRunResult[Any] = await handler()
            await self._record(result.all_messages())
            await in_thread(task.finish, result.output)
        except (Exception, asyncio.CancelledError) as error:
            stopping = asyncio.wrap_future(started(partial(task.stop, type(error).__name__)))
            await asyncio.wait([stopping], timeout=None if isinstance(error, Exception) else _STOPPING_SECONDS)
            raise
        except BaseException as error:
            task.stop(type(error).__name__)  # it may not await again
            raise
        return result

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        await self._record(request_context.messages)
        request_context.messages = await in_thread(self._begun()[1].fitted, list(request_context.messages))
        return request_context

    async def wrap_tool_execute(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: Any, args: Any, handler: Any
    ) -> Any:
        """Store a call before it runs, and its result without waiting for the calls beside it."""
        await self._record(ctx.messages)
        if objection := self._task().objection_to(call.args_as_json_str()):
            raise ToolFailed(objection)
        with self._task().calling_a_tool():
            result = await handler(args)
        latest = ctx.messages[-1].parts if ctx.messages else ()  # a call that another tool makes is not among them
        if any(isinstance(part, ToolCallPart) and part.tool_call_id == call.tool_call_id for part in latest):
            value = result.return_value if isinstance(result, ToolReturn) else result
            returned = ModelRequest([ToolReturnPart(call.tool_name, value, call.tool_call_id)])
            await self._record([*ctx.messages, returned])
        return result

    async def _record(self, messages: Sequence[ModelMessage]) -> None:
        await in_thread(self._begun()[1].record, list(messages))


def _user(user_id: str | None) -> str | None:
    """An empty id names nobody. An object's text may be its address, which the next user's object can have too."""
    try:
        data.encode(user_id)
    except data.NoStoredForm:
        raise BadInput(f"user_id is a {type(user_id).__name__}.", hint="Give the user's id as text.") from None
    return None if user_id == "" else user_id


def _chosen_id(conversation: str | None) -> str | None:
    """The application's own id. If it gave none, pydantic-ai makes up a version 7 UUID, and another after a kill."""
    return None if not conversation or _MADE_UP.fullmatch(conversation) else conversation


def _identity_of(deps: object, depth: int = _DEPTH) -> object:
    """What tells one caller's deps from another's and is the same after a restart: ids and names, not connections."""
    if isinstance(deps, str | bytes | int | Decimal | UUID | Enum | date | PurePath):
        return str(deps)
    if not depth:
        return None
    if isinstance(deps, tuple | list):
        return [_identity_of(each, depth - 1) for each in deps]
    if isinstance(deps, set | frozenset):
        return sorted((_identity_of(each, depth - 1) for each in deps), key=ascii)
    fields = dict(deps) if isinstance(deps, Mapping) else fields_of(deps)
    is_data = fields is not None or depth == _DEPTH  # any other object may be a client, whose state changes
    marks = {
        str(name): _identity_of(each, depth - 1)
        for name, each in (_attributes(deps) if fields is None else fields).items()
        if _SAYS_WHO.search(str(name)) or (is_data and not str(name).startswith("_"))
    }
    return marks or None


def _attributes(thing: object) -> dict[str, object]:
    slots = (name for kind in type(thing).__mro__ for name, each in vars(kind).items() if ismemberdescriptor(each))
    return {name: getattr(thing, name, None) for name in slots} | dict(getattr(thing, "__dict__", {}))


# Memory


def _memory_tools(task: Callable[[], PluginTask]) -> FunctionToolset[Any]:
    """The tools with which the model keeps and finds things. It is shown their docstrings."""

    def memory_note(text: str) -> str:
        """Keep one decision, finding or mistake for later runs, with its reason. It has to make sense by itself."""
        with _telling_the_model():
            return task().note(text)

    def memory_recall(query: str) -> str:
        """Search the notes of earlier runs in plain words, before you decide what may have come up before."""
        with _telling_the_model():
            return task().recall(query) or "No note matches."

    def memory_read(item: str, start: int = 0) -> str:
        """Read an item of this conversation that was shortened to a pointer, from character `start` on."""
        with _telling_the_model():
            return task().read_item(item, start)

    return FunctionToolset([memory_note, memory_recall, memory_read], id="coldboot-memory")


@contextmanager
def _telling_the_model() -> Iterator[None]:
    try:
        yield
    except (BadInput, NotFound, Refused) as error:
        raise ToolFailed(str(error)) from None


# Effects


@dataclass
class _EffectsToolset(WrapperToolset[Any]):
    """The agent's toolset, in which the tools that have a key template run as effects."""

    effects: ToolEffects
    task: Callable[[], PluginTask]
    seen: set[frozenset[str]] = field(default_factory=set)
    locks: defaultdict[str, asyncio.Lock] = field(default_factory=lambda: defaultdict(asyncio.Lock))

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        tools = await super().get_tools(ctx)
        if (names := frozenset(tools).difference(_MEMORY_TOOLS)) not in self.seen:
            for name, effect in self.effects.by_tool.items():
                if name in tools:
                    _check(effect, tools[name])
                elif not self.seen:
                    self._check_missing(name, names)
            self.seen.add(names)
            await in_thread(self.effects.list_unprotected, self.task().ws, self.task().agent, names)
        return tools

    def _check_missing(self, name: str, offered: frozenset[str]) -> None:
        """Refuse a name in `effects` that no tool has, unless the tool is hidden for now or may come from a server."""
        leaves: list[AbstractToolset[Any]] = []
        self.wrapped.apply(lambda each: None if isinstance(each, WrapperToolset) else leaves.append(each))
        error = self.effects.no_such_tool(name, offered)
        if any(each.endswith(f"_{name}") for each in offered):  # it goes by its prefixed name
            raise error
        if not any(isinstance(each, FunctionToolset) and name in each.tools for each in leaves):
            if all(isinstance(each, FunctionToolset) for each in leaves):
                raise error
            _log.warning("coldboot: effects names %r, which is not among the agent's tools so far.", name)

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        if (effect := self.effects.by_tool.get(name)) is None:
            return await super().call_tool(name, tool_args, ctx, tool)
        arguments = _Arguments(tool_args, tool)
        try:
            key = effect.key_for({"deps": ctx.deps} | arguments.given)
            async with self.locks[key]:  # parallel calls with one key: the second gets the result of the first
                return await self._once(EffectCall(effect, self.task(), key, arguments.stored), arguments, ctx, tool)
        except NotSent as error:
            if isinstance(error, Waiting) and _can_pause(ctx):
                raise ApprovalRequired(metadata={"approval": error.key}) from None
            raise ToolFailed(error.words) from None

    async def _once(
        self, call: EffectCall, arguments: "_Arguments", ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        schema = _schema(tool)
        relay = Tool(
            lambda recorded: self.wrapped.call_tool(call.effect.tool, arguments.as_of(recorded), ctx, tool),
            _code(schema, ctx),
            is_async=True,
            pauses=(ApprovalRequired,),
            stored=lambda result: storable(result.return_value if isinstance(result, ToolReturn) else result),
        )
        sent = await call.asend(relay)
        if sent.in_its_place:
            return sent.in_its_place
        if sent.is_replay:
            return ToolReturn(as_declared(schema and schema.function, sent.result), content=call.replayed + sent.remark)
        return (
            ToolReturn(sent.result, content=sent.remark)
            if sent.remark and not isinstance(sent.result, ToolReturn)
            else sent.result
        )


def _can_pause(ctx: RunContext[Any]) -> bool:
    """Whether the agent may end its run with requests for approval."""
    pending: list[Any] = [ctx.agent and ctx.agent.output_type]
    for each in pending:
        pending += each if isinstance(each, list | tuple) else get_args(each)
    return any(each is DeferredToolRequests for each in pending)


def _check(effect: ToolEffect, tool: ToolsetTool[Any]) -> None:
    if tool.tool_def.kind == "external":
        raise BadInput(
            f"Tool {effect.tool!r} runs outside the agent, so effects cannot protect it.",
            hint="Use ws.effects.once where it is run.",
        )
    effect.check({"deps", *_parameters(tool)})


def _schema(tool: Any) -> Any:
    """What pydantic-ai knows of the tool's function. A server's tool has none."""
    while hasattr(tool, "source_tool"):
        tool = tool.source_tool
    return getattr(getattr(tool, "call_func", None), "__self__", None)


def _code(schema: Any, ctx: RunContext[Any]) -> dict[str, object]:
    """The tool's function, bound to the deps if it takes them."""
    if schema is None:
        return {}
    function = schema.function
    return (
        {"ctx.tool": MethodType(function, SimpleNamespace(deps=ctx.deps))} if schema.takes_ctx else {"tool": function}
    )


def _parameters(tool: ToolsetTool[Any]) -> list[str]:
    return list(tool.tool_def.parameters_json_schema.get("properties", ()))


class _Arguments(Arguments):
    """A call's arguments as the model sees them: where a tool takes one object, they are its fields."""

    def __init__(self, validated: dict[str, Any], tool: ToolsetTool[Any]) -> None:
        self._validated, given = validated, validated
        self._whole: str | None = None
        if len(validated) == 1:
            ((name, value),) = validated.items()
            if name not in _parameters(tool) and (fields := fields_of(value)) is not None:
                self._whole, given = name, fields
        super().__init__(given)

    def as_of(self, recorded: dict[str, Any]) -> dict[str, Any]:
        if (values := super().as_of(recorded)) is self.given:
            return self._validated
        return {self._whole: with_fields(self._validated[self._whole], values)} if self._whole else values
