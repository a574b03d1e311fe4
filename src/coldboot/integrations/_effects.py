"""Tools as effects: which ones are, their keys, and what a model is told when a call is not sent."""

import asyncio
import dataclasses
import inspect
import logging
import shlex
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple, Protocol

from coldboot.base.errors import ApprovalNeeded, BadInput, EffectError, EffectMismatch, EffectPending, Error, NotDone
from coldboot.base.text import one_line
from coldboot.base.threads import in_thread
from coldboot.context import boot
from coldboot.effects import keys, once
from coldboot.effects.arguments import CAPTURED, redacted
from coldboot.effects.model import DENIED, DONE, FAILED, PENDING, UNKNOWN, WAITING, Effect, ResultNotStored
from coldboot.workspace.facade import Workspace
from coldboot.workspace.internals import internals

Declared = Mapping[str, str | Mapping[str, Any] | None]
_REFUSALS = (EffectError, NotDone, BadInput)
_EXAMPLE = 'Write it like effects={"pay": "pay:{invoice}"}, or {"pay": {"key": "pay:{invoice}", "ignore": ["memo"]}}.'
_FATES = {UNKNOWN: "and may or may not have happened", WAITING: "and waits for approval", DENIED: "and was denied"}
_FOR_A_CUSTOMER = {
    UNKNOWN: "This action may or may not have happened. Nothing was sent now.",
    WAITING: "This action needs a person's approval. Nothing was sent.",
    DENIED: "This action was denied. Nothing was sent.",
    PENDING: "This action is being carried out just now. Nothing more was sent.",
}
_WITHHELD = (
    "[Effect {!r} is done, and was not sent twice. It was asked for outside this conversation, so its result is not "
    "shown here.]"
)
_log = logging.getLogger("coldboot")


class NotSent(Error):
    """A call of a tool that did not go through, in words for the model."""

    @property
    def words(self) -> str:
        return f"{self} {self.hint}"


class Waiting(NotSent):
    """It waits for a person's approval. A framework that can pause its run does so."""

    def __init__(self, message: str, hint: str, key: str, arguments: dict[str, Any]) -> None:
        super().__init__(message, hint=hint)
        self.key, self.arguments = key, arguments


class ToolEffect:
    """The key template and the options with which one tool runs as an effect."""

    def __init__(self, tool: str, declared: object) -> None:
        options: dict[str, Any] = dict(declared) if isinstance(declared, Mapping) else {"key": declared}
        template, ignore = options.pop("key", None), options.get("ignore", ())
        if not isinstance(template, str) or not template.strip():
            raise BadInput(f"The effect of tool {tool!r} has no key template.", hint=_EXAMPLE)
        once.check_options(**options)
        self.tool, self.template = tool, template
        self.options: dict[str, Any] = options | {"ignore": [ignore] if isinstance(ignore, str) else list(ignore)}

    def check(self, parameters: Collection[str]) -> None:
        """Raise BadInput if the template or `ignore` names an argument that the tool lacks."""
        known = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in parameters if name.isidentifier()]
        keys.check_template(self.template, inspect.Signature(known))
        for path in self.options["ignore"]:
            if path.partition(".")[0].partition("[")[0] not in (*parameters, CAPTURED):
                raise BadInput(
                    f"Tool {self.tool!r} has no argument {path!r} to ignore.",
                    hint=f"Use some of: {', '.join(parameters)}.",
                )

    def key_for(self, values: dict[str, Any]) -> str:
        """The key of a call with these arguments. Raises NotSent if they do not fill the template."""
        try:
            return keys.fill_template(self.template, values)
        except BadInput as error:
            raise NotSent(str(error), hint="Call it again with the arguments that identify the action.") from None


class ToolEffects:
    """An agent's tools: those that are effects, and the rest."""

    def __init__(self, declared: Declared | None) -> None:
        declared = {} if declared is None else declared
        if not isinstance(declared, Mapping) or not all(isinstance(name, str) for name in declared):
            raise BadInput("effects has to map the names of tools to their key templates.", hint=_EXAMPLE)
        self.by_tool = {name: ToolEffect(name, each) for name, each in declared.items() if each is not None}
        self.unprotected: set[str] = set()
        self._mentioned = set(declared)

    def no_such_tool(self, name: str, tools: Collection[str]) -> BadInput:
        return BadInput(
            f"effects names {name!r}, which is not one of this agent's own tools, so it would protect nothing.",
            hint=f"Use some of: {', '.join(sorted(tools)) or '(it has none)'}.",
        )

    def check_names(self, ws: Workspace | None, agent: str, tools: Collection[str]) -> None:
        """For a framework whose tools are all known at the start."""
        if missing := sorted(self.by_tool.keys() - set(tools)):
            raise self.no_such_tool(missing[0], tools)
        self.list_unprotected(ws, agent, tools)

    def list_unprotected(self, ws: Workspace | None, agent: str, tools: Collection[str]) -> None:
        """Record which of the agent's tools are not effects, and warn once of each that `effects` does not name."""
        self.unprotected |= set(tools) - self.by_tool.keys()
        if news := sorted(self.unprotected - self._mentioned):
            self._mentioned.update(news)
            _log.warning(
                "coldboot: after a crash these unprotected tools may run twice: %s. In effects=, give each a key "
                "template, or None if a repeat does no harm.",
                ", ".join(news),
            )
        if ws:
            boot.record_unprotected_tools(internals(ws).session, agent, sorted(self.unprotected))

    def interrupted(self, tool: str | None) -> str:
        """What stands in for the result of a call that a kill cut short."""
        if tool in self.by_tool:
            return "[Interrupted. Make the same call again to learn how it ended: what was done is not sent twice.]"
        return "[Interrupted. It may or may not have run, and nothing stops a repeat, so check before you call again.]"


class Caller(Protocol):
    """Whose call it is. A key blocks for the whole workspace, but only its owner is shown its arguments and result."""

    ws: Workspace

    @property
    def is_operator(self) -> bool:
        """Whether the model talks to the person who runs coldboot, and not to a customer."""

    def adopt(self, key: str, arguments: Mapping[str, Any]) -> None: ...

    def owns(self, key: str) -> bool: ...


@dataclasses.dataclass(frozen=True)
class Tool:
    """How a framework's tool is run.

    Args:
        call: takes the arguments as the ledger has them.
        code: what an approval covers besides those.
        pauses: the exceptions by which the tool has its framework wait, before it acts. They leave no doubt.
        stored: what the ledger keeps of a result.
    """

    call: Callable[[dict[str, Any]], Any]
    code: Mapping[str, object]
    is_async: bool = False
    pauses: tuple[type[BaseException], ...] = ()
    stored: Callable[[Any], Any] = lambda result: result


class Sent(NamedTuple):
    result: Any  # the tool's own, or for a replay the stored one
    is_replay: bool
    in_its_place: str = ""  # what the model is told if it cannot have the result
    remark: str = ""  # that the approver changed the call

    def with_remark(self, result: Any) -> Any:
        return f"{result}\n{self.remark}" if self.remark and type(result) is str else result


@dataclasses.dataclass(frozen=True)
class EffectCall:
    """One call of a tool that is an effect. If it does not go through, it raises NotSent."""

    effect: ToolEffect
    caller: Caller
    key: str
    arguments: dict[str, Any]
    needs_approval: bool = False  # by the framework's own rules

    def send(self, tool: Tool, ws: Workspace | None = None) -> Sent:
        """`ws` is the branch of the calling cell, if there is one."""
        results: list[Any] = []
        try:
            stored = self._once((ws or self.caller.ws).effects, tool, results)
            if inspect.iscoroutine(stored):  # for its lookup or its predicate
                stored = asyncio.run(stored)
        except _REFUSALS as error:
            raise self._refusal(error, tool) from None
        return self._sent(stored, results)

    async def asend(self, tool: Tool, *, only_asks: bool = False) -> Sent:
        results: list[Any] = []
        try:
            stored = await self._once(self.caller.ws.aio.effects, tool, results, only_asks)
        except _REFUSALS as error:
            raise await in_thread(self._refusal, error, tool) from None
        return await in_thread(self._sent, stored, results)

    async def ask(self, tool: Tool) -> None:
        """Raise what sending it would, such as Waiting, and send nothing."""
        await self.asend(tool, only_asks=True)

    def _once(self, effects: Any, tool: Tool, results: list[Any], only_asks: bool = False) -> Any:
        @contextmanager
        def pausing() -> Iterator[None]:
            try:
                yield
            except tool.pauses as pause:
                raise NotDone("The tool paused before it acted.") from pause

        def relay(**recorded: Any) -> Any:
            with pausing():
                results.append(tool.call(recorded))
            return tool.stored(results[0])

        async def async_relay(**recorded: Any) -> Any:
            with pausing():
                results.append(await tool.call(recorded))
            return tool.stored(results[0])

        send = async_relay if tool.is_async else relay
        send.__qualname__ = self.effect.tool
        vars(send).update(stands_for=lambda: dict(tool.code), before=self._adopt, only_asks=only_asks)
        options = self.effect.options | ({"approval": True} if self.needs_approval else {})
        return effects.once(self.key, send, kwargs=self.arguments, **options)

    def _adopt(self) -> None:
        """Make the effect its caller's own, so that its result is too, even after a kill."""
        try:
            self.caller.adopt(self.key, self.arguments)
        except Error as error:
            raise NotDone(str(error)) from error

    def _on_record(self, key: str) -> Effect | None:
        return internals(self.caller.ws).ledger.register.get(key)

    def _sent(self, stored: Any, results: list[Any]) -> Sent:
        if not self.caller.owns(self.key) and self._on_record(self.key):
            return Sent(None, True, _WITHHELD.format(self.key))
        if not results and isinstance(stored, ResultNotStored):
            return Sent(stored, True, f"[Done, but {stored.note}]")
        effect = self._on_record(self.key) if self.effect.options.get("approval") or self.needs_approval else None
        remark = ""
        if effect and effect.requested is not None:
            changed = {name: value for name, value in effect.arguments.items() if value != effect.requested.get(name)}
            remark = f"[The approver changed the call: {one_line(repr(redacted(changed)), 1000)}]"
        return Sent(results[0] if results else stored, not results, remark=remark)

    @property
    def replayed(self) -> str:
        return (
            f"[Effect {self.key!r} had been done before, and was not sent again. The result is that of the first call.]"
        )

    def _refusal(self, error: Error, tool: Tool) -> BaseException:
        """A refusal in words for the model. The ledger's own hints suggest a new key, which it must never try."""
        if isinstance(error.__cause__, tool.pauses):
            return error.__cause__
        is_waiting = isinstance(error, ApprovalNeeded) and not error.denied
        if is_waiting:
            self.caller.adopt(self.key, self.arguments)
        on_record = error.key if isinstance(error, EffectError) else self.key
        effect = self._on_record(on_record)
        status, message = effect.status if effect else None, str(error)
        if effect and isinstance(error, EffectError) and not self.caller.owns(self.key):
            fate = (
                "with other arguments"
                if isinstance(error, EffectMismatch)
                else _FATES.get(effect.status, "and is open")
            )
            message = f"Effect {self.key!r} was asked for outside this conversation, {fate}. Nothing was sent."
            effect = None
        if isinstance(error, EffectMismatch):
            return _mismatch(message, effect)
        if effect and not self.caller.is_operator and effect.status in _FOR_A_CUSTOMER:
            reason = f" The reason: {one_line(effect.reason, 500)}" if effect.reason and effect.status == DENIED else ""
            message = _FOR_A_CUSTOMER[effect.status] + reason
        hint = self._hint(error, status, shlex.quote(on_record))
        return Waiting(message, hint, on_record, self.arguments) if is_waiting else NotSent(message, hint=hint)

    def _hint(self, error: Error, status: str | None, quoted: str) -> str:
        is_operator = self.caller.is_operator
        if isinstance(error, ApprovalNeeded) and error.denied:
            return "Do not try it again in any form. Report that it was denied."
        if isinstance(error, ApprovalNeeded):
            whom = f"a person to run `coldboot effects approve {quoted}`" if is_operator else "review by the staff"
            return f"Report that it waits for {whom}. Do not work around it."
        if isinstance(error, EffectPending):
            return "Make the same call again shortly to get its result."
        if status == UNKNOWN:
            _log.warning("coldboot: effect %r is in doubt. `coldboot effects resolve %s` settles it.", self.key, quoted)
            step = "the staff will check it"
            if is_operator:
                step = "a person has to ask the receiver, and then run "
                step += f"`coldboot effects resolve {quoted} --done` or `--not-done`"
            return f"Do not try it again in any other form. Report that {step}."
        if status == FAILED:
            return "Nothing was done, so it may be tried again."
        if isinstance(error, EffectError) and not is_operator:  # such as a ledger that has lost effects
            _log.warning("coldboot: %s %s", error, error.hint)
            return "Do not try it again in any other form. Report that the staff will check it."
        return error.hint


def _mismatch(message: str, recorded: Effect | None) -> NotSent:
    """`recorded` is None if the task may not see it."""
    if recorded is None:
        return NotSent(message, hint="Report that to a person. Do not work around it with another call.")
    if recorded.status == DONE:
        message += f" The recorded call was done, with the result: {one_line(repr(recorded.result), 1000)}"
        return NotSent(message, hint="Report the difference to a person. Do not work around it with another call.")
    if recorded.status == UNKNOWN:
        message += " The recorded call may have happened."
    hint = "Call again with the recorded arguments, or report the difference. Do not change what identifies it."
    return NotSent(message, hint=hint)
