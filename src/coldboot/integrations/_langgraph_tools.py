"""LangGraph's tools as effects. A call that needs approval interrupts its graph."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import wraps
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.messages.tool import ToolOutputMixin
from langchain_core.runnables import ensure_config
from langchain_core.tools import BaseTool, StructuredTool
from langchain_core.tools import tool as as_tool
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.errors import GraphInterrupt
from langgraph.types import Command, interrupt

from coldboot.base.threads import in_thread
from coldboot.integrations._effects import EffectCall, NotSent, Sent, Tool, ToolEffect, ToolEffects, Waiting
from coldboot.integrations._owners import Chat
from coldboot.integrations._places import Places
from coldboot.integrations._values import Arguments, as_declared, storable

_SERIALIZED = "langgraph"  # in a stored result that plain data cannot stand for, such as a Command


def as_effects(
    given: Sequence[BaseTool | Callable[..., Any]], effects: ToolEffects, places: Places, serde: SerializerProtocol
) -> list[BaseTool]:
    tools = [each if isinstance(each, BaseTool) else as_tool(each) for each in given]
    effects.check_names(places.home, "langgraph", [each.name for each in tools])
    return [
        _EffectTool(each, effects.by_tool[each.name], places, serde).made() if each.name in effects.by_tool else each
        for each in tools
    ]


class _EffectTool:
    def __init__(self, tool: BaseTool, effect: ToolEffect, places: Places, serde: SerializerProtocol) -> None:
        self._tool, self._effect, self._places, self._serde = tool, effect, places, serde
        schema = tool.tool_call_schema  # it lacks the arguments that LangGraph injects
        self._parameters = list(schema.get("properties", ()) if isinstance(schema, dict) else schema.model_fields)  # type: ignore[union-attr]
        effect.check({"config", *self._parameters})

    def made(self) -> BaseTool:
        tool = self._tool
        if isinstance(tool, StructuredTool):
            plain, awaited = tool.func, tool.coroutine
        else:
            shared: dict[str, Any] = {name: getattr(tool, name) for name in BaseTool.model_fields}
            shared["args_schema"] = tool.get_input_schema()
            plain, awaited = tool._run, tool._arun if type(tool)._arun is not BaseTool._arun else None
            tool = StructuredTool(**shared)
        return tool.model_copy(
            update={"func": plain and self._plain(plain), "coroutine": awaited and self._awaited(awaited)}
        )

    def _plain(self, function: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(function)
        def run(*args: Any, **kwargs: Any) -> Any:
            while True:
                try:
                    call, tool, injected = self._call(function, args, kwargs)
                    return self._result(call.send(tool), function, injected)
                except NotSent as refusal:
                    if said := self._after(refusal):
                        return said

        return run

    def _awaited(self, function: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(function)
        async def run(*args: Any, **kwargs: Any) -> Any:
            while True:
                try:
                    call, tool, injected = await in_thread(self._call, function, args, kwargs)
                    return self._result(await call.asend(tool), function, injected)
                except NotSent as refusal:
                    if said := self._after(refusal):
                        return said

        return run

    def _call(
        self, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> tuple[EffectCall, Tool, dict[str, Any]]:
        config, parameters = ensure_config(), inspect.signature(function).parameters
        given = {name: each.default for name, each in parameters.items() if each.default is not each.empty}
        given |= dict(zip(parameters, args, strict=False)) | kwargs
        arguments = Arguments({name: value for name, value in given.items() if name in self._parameters})
        injected = {name: value for name, value in given.items() if name not in self._parameters}
        key = self._effect.key_for({"config": config["configurable"]} | arguments.given)
        chat = Chat(self._places.of(config), config["configurable"].get("thread_id"))
        tool = Tool(
            lambda recorded: function(**arguments.as_of(recorded), **injected),
            code={"tool": function},
            is_async=inspect.iscoroutinefunction(function),
            pauses=(GraphInterrupt,),
            stored=lambda result: self._stored(result, injected),
        )
        return EffectCall(self._effect, chat, key, arguments.stored), tool, injected

    def _after(self, refusal: NotSent) -> Any:
        """What the model is told, or None if the call is to be made again. A resume decides nothing by itself."""
        if isinstance(refusal, Waiting) and ensure_config()["configurable"].get("__pregel_checkpointer"):
            interrupt({"approval": refusal.key, "tool": self._tool.name, "arguments": refusal.arguments})
            return None
        return self._said(refusal.words)

    def _said(self, words: str) -> Any:
        return (words, None) if self._tool.response_format == "content_and_artifact" else words

    def _stored(self, result: Any, injected: dict[str, Any]) -> Any:
        items = result if isinstance(result, list | tuple) else [result]
        if any(isinstance(each, ToolOutputMixin) for each in items):
            return {_SERIALIZED: list(self._serde.dumps_typed(result)), "call": _call_id(injected)}
        return storable(result)

    def _result(self, sent: Sent, function: Callable[..., Any], injected: dict[str, Any]) -> Any:
        if sent.in_its_place:
            return self._said(sent.in_its_place)
        result = sent.result
        if sent.is_replay:
            if isinstance(result, dict) and result.keys() == {_SERIALIZED, "call"}:
                result = _answering(
                    self._serde.loads_typed(tuple(result[_SERIALIZED])), result["call"], _call_id(injected)
                )
            else:
                result = as_declared(function, result)
            if self._tool.response_format == "content_and_artifact":
                result = tuple(result) if isinstance(result, list | tuple) and len(result) == 2 else (result, None)
        return sent.with_remark(result)


def _call_id(injected: dict[str, Any]) -> str | None:
    """A tool that answers its call by itself has been given its id, alone or in its runtime."""
    ids = (each if "call_id" in name else getattr(each, "tool_call_id", None) for name, each in injected.items())
    return next((each for each in ids if isinstance(each, str)), None)


def _answering(value: Any, old: str | None, new: str | None) -> Any:
    """A stored result whose messages answer this call, which has another id than the first had."""
    if old == new:
        return value
    if isinstance(value, Command):
        return replace(value, update=_answering(value.update, old, new))
    if isinstance(value, ToolMessage) and value.tool_call_id == old:
        return value.model_copy(update={"tool_call_id": new, "id": None})
    if type(value) is dict:
        return {
            name: new if name == "tool_call_id" and each == old else _answering(each, old, new)
            for name, each in value.items()
        }
    return [_answering(each, old, new) for each in value] if type(value) is list else value
