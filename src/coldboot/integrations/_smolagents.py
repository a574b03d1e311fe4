"""The plug-in for smolagents: an executor in which each step of a CodeAgent is a cell."""

import ast
import inspect
import re
import shutil
import sys
import weakref
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from types import FrameType
from typing import Any

from smolagents import (
    ActionStep,
    AgentGenerationError,
    AgentMaxStepsError,
    ChatMessage,
    CodeAgent,
    FinalAnswerStep,
    MessageRole,
)
from smolagents.agents import MultiStepAgent
from smolagents.local_python_executor import DEFAULT_MAX_LEN_OUTPUT, CodeOutput, InterpreterError, PythonExecutor
from smolagents.memory import MemoryStep, TaskStep
from smolagents.utils import BASE_BUILTIN_MODULES, truncate_content

from coldboot.agent.branches import exists, fork_or_open
from coldboot.base.disk import AnyPath
from coldboot.base.errors import BadInput, Error, Refused, Untrusted
from coldboot.base.rights import CONVERSATION_SERVICES
from coldboot.base.system import ospath
from coldboot.context.window.messages import WindowMessage
from coldboot.effects.model import ResultNotStored
from coldboot.integrations import _smolagents_code as code
from coldboot.integrations import _tasks
from coldboot.integrations._effects import Declared, EffectCall, NotSent, Tool, ToolEffect, ToolEffects
from coldboot.integrations._owners import Owner
from coldboot.integrations._places import Places, ToTenant
from coldboot.integrations._tasks import PluginTask
from coldboot.integrations._values import as_declared
from coldboot.runtime.host.cell_entries import Cell
from coldboot.runtime.host.runtime import check_timeout
from coldboot.runtime.sandbox import bubblewrap
from coldboot.store import branches, callers
from coldboot.store.location import state_for
from coldboot.store.model import check_key
from coldboot.store.transaction import retried
from coldboot.workspace.facade import Workspace, on_branch
from coldboot.workspace.internals import internals
from coldboot.workspace.projects import reopen

_FINAL_ANSWER = "final_answer"
_UNCONFINED_SECONDS = 300  # a sandbox has a limit of its own
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")  # in the task, where `additional_args` are quoted
_INTERRUPTED = (
    "[Interrupted. The variables show whether this step's changes were kept. Run it again to learn how its calls "
    "ended: an effect that was done is not sent twice, but an unprotected tool may have run already.]"
)
_ROLLED_BACK = "This step was rolled back: all variables are as they were before it."


class DurableExecutor(PythonExecutor):  # type: ignore[misc]
    """Runs a smolagents CodeAgent's steps as cells, so that its variables and its progress survive a kill.

    Cells are real Python, not smolagents' restricted interpreter, so they run in the sandbox unless `unconfined` is
    set. `effects` maps a tool's name to its key template, or to the keyword arguments of `ws.effects.wrap`. A run sees
    nothing of another unless it has `reset=False` or the same `user`, or `single_user` says that the workspace is one
    user's. `tenant` is a function from the run's `additional_args` to the name of its tenant.
    """

    def __init__(
        self,
        workspace: Workspace | AnyPath | None = None,
        *,
        effects: Declared | None = None,
        unconfined: bool = False,
        timeout: float | None = None,
        budget: int = _tasks.BUDGET,
        user: str | None = None,
        single_user: bool = False,
        tenant: ToTenant = None,
        boot: bool = True,
    ) -> None:
        self._user = None if user is None else check_key("user", user)
        self._single_user = _tasks.checked_flag("single_user", single_user)
        self._effects = ToolEffects(effects)
        self._budget = _tasks.checked_budget(budget)
        runtime = _runtime_for(workspace, unconfined is True)
        self._timeout = _UNCONFINED_SECONDS if timeout is None and runtime != "sandbox" else timeout
        self._boots = _tasks.checked_flag("boot", boot)
        self._places = Places(workspace, tenant, has_effects=bool(self._effects.by_tool), runtime=runtime)
        self._home = self._ws = self._places.home
        check_timeout(timeout)
        self._owns_home = self._home is not workspace
        self._watched = weakref.WeakSet[CodeAgent]()
        self._agent: CodeAgent | None = None
        self._task: PluginTask | None = None
        self._branch: _OwnBranch | None = None  # of the latest task, if it had one of its own
        self._variables: dict[str, Any] = {}
        self._others_arguments: set[str] = set()  # the additional_args of earlier conversations
        self._own_arguments: set[str] = set()
        self._tools: dict[str, Any] = {}
        self._notices: list[str] = []
        self.state = {"_print_outputs": ""}  # where CodeAgent looks for the logs of a step that failed

    @property
    def unprotected(self) -> list[str]:
        """The tools and managed agents seen so far that are not effects."""
        return sorted(self._effects.unprotected)

    def send_variables(self, variables: dict[str, Any]) -> None:
        self._variables = {name: value for name, value in variables.items() if name.isidentifier()}
        if self._task is not None and _calling_agent(self) is None:  # a run's own are assigned as it begins
            self._assign(overwrite=True)

    def send_tools(self, tools: dict[str, Any]) -> None:
        """`CodeAgent.run` calls this as it starts, so the task begins here."""
        self._stop("a new task")
        last_agent, agent = self._agent, _calling_agent(self)
        self._agent = agent
        if missing := sorted(self._effects.by_tool.keys() - tools.keys()):
            raise self._effects.no_such_tool(missing[0], tools.keys() - {_FINAL_ANSWER})
        if _is_shared(self, tools.values()):
            raise BadInput(
                "An agent has the same executor as one that it manages.",
                hint="Give each agent a DurableExecutor of its own. They can share a workspace.",
            )
        prompt, earlier = (agent.task, _earlier_tasks(agent)) if agent else ("", [])
        caller, last_tenant = _tasks.calling_task(), self._home.tenant
        if self._places.has_tenants and caller and caller.ws.tenant is not None:  # a managed agent has its manager's
            self._home = self._places.home.tenants.open(caller.ws.tenant)
        else:
            self._home = self._places.of(_locals_of_run(self).get("additional_args") or {}, is_start=True)
        is_anothers = self._home.tenant != last_tenant
        if is_anothers and earlier:
            raise Refused("This agent's memory is of another tenant's run.", hint="Run it with reset=True.")
        before = self._branch if earlier and agent is last_agent else None  # that of the turn which this one follows
        self._branch = None
        # With no agent there are no conversations: the caller drives the workspace itself.
        owner = Owner(self._single_user or agent is None, self._user or self._home.tenant)
        self._sort_arguments(is_new=is_anothers or not (owner.single_user or owner.user or before))
        self._ws = self._workspace_for(agent, owner)
        said = [*(each for each in earlier if each != prompt), prompt]
        identity = _ADDRESS.sub("", "\0".join(filter(None, [owner.user, *said])))
        follows = before.task if before else None
        self._task = task = PluginTask(self._ws, agent and agent.name, prompt, identity, self._budget, owner, follows)
        try:
            task.begin(lambda tool: _INTERRUPTED)
            if not owner.single_user:
                self._branch = _OwnBranch(task, before)
                self._ws = self._branch.ws
            self._set_up_cells(task, tools)
            if agent is not None:
                self._brief_agent(agent, task)
        except BaseException as error:
            self._stop(type(error).__name__)
            raise

    def _sort_arguments(self, *, is_new: bool) -> None:
        """Keep earlier conversations' `additional_args` from a new one. The agent hands over all that it has had."""
        if is_new:
            self._others_arguments, self._own_arguments = self._others_arguments | self._own_arguments, set()
        self._own_arguments.update(_arguments_of_run(self))
        self._others_arguments -= self._own_arguments

    def _workspace_for(self, agent: CodeAgent | None, owner: Owner) -> Workspace:
        """Where the task runs. A managed agent is within its manager's cell, so it needs a kernel of its own."""
        if _tasks.calling_task() is None:
            return self._home
        with reopen(self._home) as other:
            if not owner.single_user:
                return on_branch(other, other.branch)
            name = re.sub(r"[^A-Za-z0-9_]", "_", (agent and agent.name) or "agent")
            return fork_or_open(other, f"managed-{name[:40]}")

    def _set_up_cells(self, task: PluginTask, given: dict[str, Any]) -> None:
        ws, effects = self._ws, self._effects
        session = internals(ws).session
        session.rights = replace(session.rights, sees_conversations=False)
        self._tools = {
            name: _as_function(name, tool, effects.by_tool.get(name), task, ws, self._notices.append)
            for name, tool in given.items()
        }
        names = self._tools.keys() - {_FINAL_ANSWER}
        for name in names:
            ws.provide(name, self._tools[name])
        effects.list_unprotected(ws, task.agent, names)
        self._assign(overwrite=not task.is_resumed)
        self._drop_answer()
        if error := ws.exec(code.FINAL_ANSWER).error:
            raise Refused(f"No code can be run: {error.message}", hint=error.hint or "See `coldboot log`.")

    def _assign(self, *, overwrite: bool) -> None:
        """Store the agent's variables. A resumed task does not `overwrite` what its steps have made of them."""
        ws = self._ws
        for name, value in self._variables.items():
            if name not in self._others_arguments and (overwrite or name not in ws.vars):
                try:
                    ws.vars[name] = value
                except BadInput:  # it is a live object, or has been provided as one
                    with suppress(KeyError):
                        del ws.vars[name]
                    ws.provide(name, value)

    def _brief_agent(self, agent: CodeAgent, task: PluginTask) -> None:
        has_forgotten = task.is_resumed and agent.task not in _earlier_tasks(agent)
        _add_to_memory(agent, task.boot(self._ws) if self._boots else "", task.shown() if has_forgotten else [])
        if agent.task.strip():
            task.add("user", agent.task)
        if agent not in self._watched:
            self._watched.add(agent)
            _watch(agent, self._finish, self._stop)

    def __call__(self, code_action: str) -> CodeOutput:
        self.state["_print_outputs"] = ""
        self._notices.clear()
        if self._task is None:
            self.send_tools({})
        task = self._task
        assert task is not None
        call = task.add("tool_call", code_action, tool="python_interpreter")
        try:
            if objection := task.objection_to(code_action):
                raise InterpreterError(objection)
            result = self._step(code_action)
        except Exception as error:
            task.add("tool_result", f"{self.state['_print_outputs']}Error:\n{error}", call_id=call)
            raise
        shown = truncate_content(str(result.output))
        task.add("tool_result", f"Execution logs:\n{result.logs}Last output from code snippet:\n{shown}", call_id=call)
        return result

    def _step(self, code_action: str) -> CodeOutput:
        imports = self._agent.authorized_imports if self._agent else BASE_BUILTIN_MODULES
        step = code.prepared(code_action, imports, self._tools)
        try:
            if names := [name for name in sorted(step.from_math - self._variables.keys()) if name not in self._ws.vars]:
                self._ws.exec(f"from math import {', '.join(names)}")
            with callers.serving("an agent's code"):
                cell = self._ws.exec(step.code, timeout=self._timeout)
        except Error as error:
            self.state["_print_outputs"] = "".join(f"{line}\n" for line in self._notices)
            raise InterpreterError(f"Code execution failed due to: {error} {error.hint}") from error
        parts = self._ws.journal.show(cell.seq).parts  # uncut, since the model cannot ask for the rest
        logs = self.state["_print_outputs"] = self._logs(cell, parts)
        if cell.error:
            raise InterpreterError(
                f"Code execution failed due to: {cell.error.type}: {cell.error.message}\n"
                f"{cell.error.traceback}{_ROLLED_BACK}"
            )
        if code.ANSWER in cell.changed:
            return CodeOutput(self._answer(cell), logs, is_final_answer=True)
        return CodeOutput(_value(parts.get("result")), logs, is_final_answer=False)

    def _logs(self, cell: Cell, parts: dict[str, Any]) -> str:
        longest = (self._agent and self._agent.max_print_outputs_length) or DEFAULT_MAX_LEN_OUTPUT
        printed: str = truncate_content(parts.get("stdout", "") + parts.get("stderr", ""), longest)
        lost = [f"[{name} will not survive a restart: {reason}]" for name, reason in cell.lost.items()]
        notices = "".join(f"{line}\n" for line in dict.fromkeys([*self._notices, *lost]))
        if notices and printed and not printed.endswith("\n"):
            printed += "\n"
        return printed + notices

    def _answer(self, cell: Cell) -> Any:
        try:
            args, kwargs = self._ws.vars[code.ANSWER]
            if self._ws.vars.describe(code.ANSWER).seq != cell.seq:
                raise KeyError(code.ANSWER)
        except KeyError:
            raise InterpreterError("Another agent on this branch answered just then. Give the answer again.") from None
        except Error as error:
            cause = "Only plain data can leave the sandbox." if isinstance(error, Untrusted) else str(error)
            raise InterpreterError(
                f"The final answer could not be passed on. {cause} Give text, numbers, lists, dicts, arrays or tables."
            ) from error
        finally:
            self._drop_answer()
        return self._tools.get(_FINAL_ANSWER, lambda answer: answer)(*args, **kwargs)

    def _drop_answer(self) -> None:
        if code.ANSWER in self._ws.vars:
            del self._ws.vars[code.ANSWER]

    def _finish(self, answer: object) -> None:
        last = self._agent.memory.steps[-1] if self._agent else None
        if isinstance(getattr(last, "error", None), AgentMaxStepsError):
            self._stop("its limit of steps")
        elif task := self._task:
            self._task = None
            try:
                task.finish(answer, self._branch.discard if self._branch else None)
            finally:
                self._leave(task)

    def _stop(self, reason: str) -> None:
        if task := self._task:
            self._task = None
            task.stop(reason)
            self._leave(task)

    def _leave(self, task: PluginTask) -> None:
        if self._branch:
            self._branch.close()
        if task.ws is not self._home:
            task.ws.close()
        self._ws = self._home

    def cleanup(self) -> None:
        """Hand off a task that is still open, and end the process in which its cells ran."""
        self._stop("the agent's clean-up")
        self._branch = None
        if self._owns_home:
            internals(self._home).runtime.close()


def _runtime_for(workspace: Workspace | AnyPath | None, is_unconfined: bool) -> str:
    if isinstance(workspace, Workspace):
        kind = internals(workspace).runtime_kind
        if kind == "sandbox" or is_unconfined:
            return kind
        raise Refused(
            f"In the runtime {kind!r}, the model's code could do whatever this process can, which smolagents' own "
            "interpreter does not allow.",
            hint="Open the workspace with runtime='sandbox', or accept that with unconfined=True.",
        )
    if is_unconfined:
        return "worker"
    try:
        bubblewrap.require_bubblewrap()
    except Refused as error:
        hint = f"{error.hint} With unconfined=True, the model's code runs with all of this process's rights instead."
        raise Refused(str(error), hint=hint) from None
    return "sandbox"


def _value(shown: str | None) -> object:
    """The last expression, from its repr: itself if that is a literal, or else the text."""
    if shown is not None and len(shown) <= DEFAULT_MAX_LEN_OUTPUT:
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return ast.literal_eval(shown)
    return shown


class _OwnBranch:
    """Where a conversation's cells run: on a branch and in a sandbox folder of its own, out of reach of history.

    It starts from the workspace's branch, or from where the turn `before` left off.
    """

    def __init__(self, task: PluginTask, before: "_OwnBranch | None") -> None:
        home, name = task.ws, f"plugin-{task.memory}"
        self.task = task
        self._folder = Path(ospath.realpath(state_for(home.path, internals(home).store)), "conversations", task.memory)
        self._last_entry: int | None = None
        if not exists(home, name):
            session = internals(home).session
            branches.fork(session.store, session.author(), name, before._last_entry if before else None)
            if before and before._folder.exists():
                shutil.copytree(before._folder, self._folder, symlinks=True, dirs_exist_ok=True)
        self.ws = on_branch(home, name, services=CONVERSATION_SERVICES)
        internals(self.ws).runtime.own_folder = self._folder / "sandbox"
        if task.owner.name and not task.is_resumed:  # for what the application has stored since their last task
            retried(lambda: self.ws.merge(home.branch, prefer="theirs"))

    def close(self) -> None:
        inner = internals(self.ws)
        if not inner.session.is_closed:
            last = inner.store.last(branch=self.ws.branch)
            self._last_entry = last.seq if last else None
            self.ws.close()

    def discard(self) -> None:
        """Drop the branch, unless it is a named user's. Its folder stays for as long as another turn may follow."""
        self.close()
        if self.task.owner.name is None:
            self.task.ws.drop(self.ws.branch)
            weakref.finalize(self, shutil.rmtree, self._folder, ignore_errors=True)


# Tools


def _as_function(
    name: str, tool: Any, effect: ToolEffect | None, task: PluginTask, ws: Workspace, tell: Callable[[str], None]
) -> Any:
    """A tool or a managed agent as a function that a cell can call, and that runs in the host.

    `tell` gets what the model has to hear of an effect, even if its code catches the exception.
    """

    def call(*args: Any, **kwargs: Any) -> Any:
        with task.calling_a_tool():
            if effect is None:
                return tool(*args, **kwargs)
            arguments = _by_name(tool, args, kwargs)
            return _once(EffectCall(effect, task, effect.key_for(arguments), arguments), tool, ws, tell)

    if effect is not None:
        effect.check(tool.inputs)
        if awaited := [option for option, value in effect.options.items() if inspect.iscoroutinefunction(value)]:
            raise BadInput(
                f"The {awaited[0]} of tool {name!r} is async.", hint="smolagents awaits nothing: use a plain one."
            )
    call.__name__ = call.__qualname__ = name
    call.__signature__ = _signature(tool)  # type: ignore[attr-defined]
    return call


def _signature(tool: Any) -> inspect.Signature:
    """The tool's `inputs` with its function's defaults. `@tool` gives that function a `self` which it does not take."""
    own = inspect.signature(tool.forward).parameters if hasattr(tool, "forward") else None
    parameters = []
    for name in [each for each in own or () if each in tool.inputs] or tool.inputs:
        default = own[name].default if own and name in own else inspect.Parameter.empty
        if name.isidentifier():
            parameters.append(inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD, default=default))
    return inspect.Signature(parameters, __validate_parameters__=False)


def _by_name(tool: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """A call's arguments by name. One that does not fit fails here, before an intent could leave it in doubt."""
    if len(args) == 1 and not kwargs and isinstance(args[0], dict) and args[0].keys() <= tool.inputs.keys():
        kwargs, args = args[0], args[1:]  # as `Tool.__call__` reads it
    signature = _signature(tool)
    bound = signature.bind_partial(*args, **kwargs)
    bound.apply_defaults()
    takes_any = not hasattr(tool, "forward") or not inspect.signature(tool.forward).parameters.keys() & tool.inputs
    for name, described in tool.inputs.items():
        if name not in bound.arguments and not (takes_any and described.get("nullable")):
            raise TypeError(f"{tool.name}() is missing the argument {name!r}")
    return dict(bound.arguments)


def _once(call: EffectCall, tool: Any, ws: Workspace, tell: Callable[[str], None]) -> Any:
    forward = getattr(tool, "forward", None)
    try:
        sent = call.send(Tool(lambda recorded: tool(**recorded), {"tool.forward": forward} if forward else {}), ws)
    except NotSent as told:
        tell(f"[{told.words}]")
        raise RuntimeError(told.words) from None
    if sent.in_its_place and not isinstance(
        sent.result, ResultNotStored
    ):  # text in its place could pass for the result
        tell(sent.in_its_place)
        raise RuntimeError(sent.in_its_place)
    for words in filter(None, [call.replayed if sent.is_replay else "", sent.remark]):
        tell(words)
    return sent.in_its_place or (as_declared(forward, sent.result) if sent.is_replay else sent.result)


# Reaching the agent. smolagents hands an executor only tools, variables and code, and a resumed agent needs more.


@dataclass
class EarlierSteps(MemoryStep):  # type: ignore[misc]
    """What a process that did not finish had done."""

    turns: list[tuple[str, str]]

    def to_messages(self, summary_mode: bool = False) -> list[ChatMessage]:
        return [ChatMessage(MessageRole(role), [{"type": "text", "text": text}]) for role, text in self.turns]


def _calling_agent(executor: object) -> CodeAgent | None:
    """The agent whose `run` is calling this executor."""
    return _locals_of_run(executor).get("self")


def _arguments_of_run(executor: object) -> list[str]:
    """The names of this run's own `additional_args`."""
    return list(_locals_of_run(executor).get("additional_args") or ())


def _locals_of_run(executor: object) -> dict[str, Any]:
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        caller = frame.f_locals.get("self") if frame.f_code.co_name == "run" else None
        if isinstance(caller, CodeAgent) and caller.python_executor is executor:
            return frame.f_locals
        frame = frame.f_back
    return {}


def _is_shared(executor: object, tools: Iterable[object]) -> bool:
    """Whether an agent among these tools, or one under it, has this executor too."""
    return any(
        getattr(each, "python_executor", None) is executor or _is_shared(executor, each.managed_agents.values())
        for each in tools
        if isinstance(each, MultiStepAgent)
    )


def _earlier_tasks(agent: CodeAgent) -> list[str]:
    """The tasks before this one that are still in the agent's memory, as with `reset=False`."""
    return [step.task for step in agent.memory.steps[:-1] if isinstance(step, TaskStep)]


def _add_to_memory(agent: CodeAgent, boot: str, earlier: Sequence[WindowMessage]) -> None:
    """Add the boot text to the system prompt, which `run` has just made afresh, and earlier steps before the task."""
    agent.memory.system_prompt.system_prompt += boot and f"\n\n{boot}"
    if earlier:
        agent.memory.steps.insert(-1, EarlierSteps([_turn(each, agent.code_block_tags) for each in earlier]))


def _turn(message: WindowMessage, tags: tuple[str, str]) -> tuple[str, str]:
    if message.role == "call":
        return MessageRole.ASSISTANT.value, f"{tags[0]}\n{message.text}\n{tags[1]}"
    if message.role == "result":
        return MessageRole.TOOL_RESPONSE.value, f"Observation:\n{message.text}"
    return MessageRole.USER.value, message.text


def _watch(agent: CodeAgent, finished: Callable[[object], None], stopped: Callable[[str], None]) -> None:
    """Have the agent say when a run has finished, or was stopped by an error."""

    def after_action(step: ActionStep) -> None:
        error = sys.exception()  # smolagents calls back from a `finally`, and has no hook for a run that fails
        is_fatal = isinstance(error, AgentGenerationError) or not isinstance(error, Exception | None)
        trace = error and error.__traceback__
        if is_fatal and trace and trace.tb_frame.f_code.co_name == "_run_stream":  # not one that its caller is handling
            stopped(type(error).__name__)

    def after_answer(step: FinalAnswerStep) -> None:
        finished(step.output)

    agent.step_callbacks.register(ActionStep, after_action)
    agent.step_callbacks.register(FinalAnswerStep, after_answer)
