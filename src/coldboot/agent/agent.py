"""`coldboot.Agent`: its options, and the ways to call it."""

import asyncio
import contextvars
import queue
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import replace
from functools import partial
from inspect import iscoroutinefunction
from typing import TYPE_CHECKING, Any, TypeVar

from coldboot.agent import cascade, checks, routing, runs
from coldboot.agent.checks import Check, CodeRules
from coldboot.agent.config import AgentConfig, Listener, SubAgent, TaskCall
from coldboot.agent.driver import Driver
from coldboot.agent.replies import storable, watch_for_keys
from coldboot.agent.results import Event, Result
from coldboot.agent.routing import Given
from coldboot.base.errors import BadInput, Refused
from coldboot.context.handoff import checked_words
from coldboot.context.window.edit import Summarise
from coldboot.workspace.facade import Workspace
from coldboot.workspace.internals import internals

if TYPE_CHECKING:
    from pydantic_ai.models import Model

_Result = TypeVar("_Result")


class Agent:
    """Models that work on a workspace by writing code. `models` goes from the cheapest to the largest.

    The limits apply to each model's attempt, except `max_cost`, which is for the whole task.
    """

    def __init__(
        self,
        ws: Workspace,
        /,
        models: "Sequence[str | Model]",
        *,
        instructions: str | None = None,
        settings: Mapping[str, Any] | None = None,
        agents: "Mapping[str, Agent] | None" = None,
        forbid: Mapping[str, Sequence[str]] | None = None,
        prices: Given | None = None,
        max_steps: int = 30,
        max_errors: int = 3,
        max_checks: int = 1,
        max_seconds: float | None = None,
        max_tokens: int | None = None,
        max_input_tokens: int | None = None,
        max_output_tokens: int | None = None,
        max_cost: float | None = None,
        retries: int = 5,
        cell_timeout: float | None = 300,
        idle_timeout: float | None = 300,
        window: int | None = None,
        summarise: Summarise | None = None,
        streaming: bool | None = None,
        skip: bool = True,
        choff: bool = False,
    ) -> None:
        _expect(isinstance(ws, Workspace), "The first argument is not a workspace.", "Pass coldboot.open().")
        is_list = isinstance(models, list | tuple) and len(models) > 0
        _expect(is_list, "models is not a list of models.", 'Give one or more, as in ["ollama:smollm2"].')
        _expect(isinstance(instructions, str | None), "instructions is not text.", "Pass a str.")
        _expect(isinstance(settings, Mapping | None), "settings is not a dict.", 'Pass one such as {"temperature": 0}.')
        _expect(
            summarise is None or callable(summarise), "summarise is not a function.", "Pass one from items to text."
        )
        _expect(isinstance(choff, bool), "choff is not True or False.", "Pass one of those.")
        self._workspace = ws
        self._config = AgentConfig(
            models=list(models),
            settings=dict(settings or {}),
            prices=routing.checked_prices(prices),
            instructions=instructions,
            rules=CodeRules.checked(forbid),
            agents=self._checked_sub_agents(agents),
            summarise=summarise,
            streaming=streaming,
            skip=skip,
            choff=choff,
            max_steps=max_steps,
            max_errors=max_errors,
            max_checks=max_checks,
            max_seconds=max_seconds,
            max_tokens=max_tokens,
            max_input_tokens=max_input_tokens,
            max_output_tokens=max_output_tokens,
            max_cost=max_cost,
            retries=retries,
            cell_timeout=cell_timeout,
            idle_timeout=idle_timeout,
            window=window,
        )

    def run(
        self,
        task: str,
        *,
        check: Check | None = None,
        kind: str | None = None,
        fresh: bool = False,
        prefer: str | None = None,
        on_event: Listener | None = None,
    ) -> Result:
        """Do a task, or go on with it if an earlier process left it unfinished. A stop is a result.

        `check` is a function of the attempt's workspace, or the name of a configured check. Without one, the result
        is not `verified`. `fresh` abandons an unfinished try at the same task.
        """
        return self._solve(self._checked(TaskCall(task, Driver(), on_event, check, kind, fresh, prefer)))

    async def arun(
        self,
        task: str,
        *,
        check: Check | None = None,
        kind: str | None = None,
        fresh: bool = False,
        prefer: str | None = None,
        on_event: Listener | None = None,
    ) -> Result:
        """`run` without blocking the event loop. Cancelling it leaves the task to be resumed."""
        call = self._checked(TaskCall(task, Driver(asyncio.get_running_loop()), on_event, check, kind, fresh, prefer))
        done = asyncio.wrap_future(_in_thread(partial(self._solve, call)))
        try:
            return await asyncio.shield(done)
        except asyncio.CancelledError:
            call.driver.cancel()
            await asyncio.wait([done])
            if not done.cancelled():
                done.exception()  # or asyncio would log that nobody has looked at it
            raise

    def stream(
        self,
        task: str,
        *,
        check: Check | None = None,
        kind: str | None = None,
        fresh: bool = False,
        prefer: str | None = None,
    ) -> Iterator[Event]:
        """`run` as events, the last of which has the result. Closing it early leaves the task to be resumed."""
        events = queue.SimpleQueue[Event | None]()
        call = self._checked(TaskCall(task, Driver(), events.put, check, kind, fresh, prefer))
        done = _in_thread(partial(self._solve, call))
        done.add_done_callback(lambda _: events.put(None))
        try:
            yield from iter(events.get, None)
        finally:
            call.driver.cancel()
            wait([done])
        done.result()

    async def astream(
        self,
        task: str,
        *,
        check: Check | None = None,
        kind: str | None = None,
        fresh: bool = False,
        prefer: str | None = None,
    ) -> AsyncIterator[Event]:
        """`stream` for `async for`."""
        events = asyncio.Queue[Event | None]()
        loop = asyncio.get_running_loop()

        def put(event: Event | None) -> None:
            loop.call_soon_threadsafe(events.put_nowait, event)

        running = self.arun(task, check=check, kind=kind, fresh=fresh, prefer=prefer, on_event=put)
        done = asyncio.ensure_future(running)
        done.add_done_callback(lambda _: put(None))
        try:
            while event := await events.get():
                yield event
        finally:
            done.cancel()
            await asyncio.wait([done])
        done.result()

    def run_all(
        self,
        tasks: Sequence[str],
        *,
        check: Check | None = None,
        kind: str | None = None,
        fresh: bool = False,
        prefer: str | None = None,
        on_event: Listener | None = None,
    ) -> list[Result]:
        """`run` for several tasks in parallel. Each has its own fork, and is merged when it is done."""
        _expect(isinstance(tasks, list | tuple), "tasks is not a list.", "Pass a list of texts, or use run().")
        driver = Driver()
        calls = [self._checked(TaskCall(task, driver, on_event, check, kind, fresh, prefer)) for task in tasks]
        if not calls:
            return []
        with runs.entered(self._workspace, [call.task for call in calls]):
            return driver.in_parallel([partial(self._solve, call) for call in calls])

    def _solve(self, call: TaskCall) -> Result:
        return cascade.solve(self._workspace, self._config, call)

    def _solve_as_sub_agent(self, home: Workspace, call: TaskCall) -> Result:
        return cascade.solve(home, self._config, self._checked(call))

    def _checked(self, call: TaskCall) -> TaskCall:
        """The call with its task as that is stored. Raises BadInput unless all of it makes sense."""
        if not call.above and internals(self._workspace).session.cell_on_any_branch():
            raise Refused("A cell cannot run an agent on its own workspace.", hint="Make it a sub-agent, with agents=.")
        watch_for_keys(self._config.models, self._config.settings)
        checks.check_name(self._workspace, call.check)
        if call.kind is not None:
            routing.check_kind(call.kind)
        _expect(call.prefer in (None, "ours", "theirs"), f"prefer is {call.prefer!r}.", "Use 'ours' or 'theirs'.")
        can_listen = call.listener is None or (callable(call.listener) and not iscoroutinefunction(call.listener))
        _expect(can_listen, "on_event is not a plain function.", "Pass one. For async code, use astream().")
        text = checked_words("task", call.task, "Put data in variables, and say in words what is to be done.")
        text = storable(text.removeprefix("\ufeff").replace("\r\n", "\n")).strip()
        _expect(bool(text), "The task is empty.", "Say what is to be done.")
        return replace(call, task=text)

    def _checked_sub_agents(self, agents: "Mapping[str, Agent] | None") -> dict[str, SubAgent]:
        hint = (
            'Pass agents of this same workspace by the names that cells call them, as in {"analyst": Agent(ws, ...)}.'
        )
        _expect(isinstance(agents, Mapping | None), "agents is not a dict.", hint)
        inner, found = internals(self._workspace), {}
        for name, agent in (agents or {}).items():
            is_ours = isinstance(agent, Agent) and internals(agent._workspace).store is inner.store
            _expect(is_ours and isinstance(name, str) and name.isidentifier(), f"{name!r} cannot be a sub-agent.", hint)
            is_taken = name in self._workspace.vars or name in inner.runtime.provided
            _expect(not is_taken, f"The sub-agent {name!r} would hide a variable or a tool.", "Give it another name.")
            found[name] = SubAgent(agent._workspace, agent._config.instructions, agent._solve_as_sub_agent)
        return found


def _expect(is_so: bool, message: str, hint: str) -> None:
    if not is_so:
        raise BadInput(message, hint=hint)


def _in_thread(call: Callable[[], _Result]) -> "Future[_Result]":
    threads = ThreadPoolExecutor(1, "coldboot agent")
    done = threads.submit(contextvars.copy_context().run, call)
    threads.shutdown(wait=False)
    return done
