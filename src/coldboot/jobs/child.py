"""The process of a job that is a function or an agent's task. It is in the job's run from the start."""

import inspect
import json
import os
import pkgutil
import sys
import traceback
from pathlib import Path
from typing import TYPE_CHECKING, Any

import coldboot
from coldboot.base import config, data, telemetry
from coldboot.base.errors import Error, Unreachable
from coldboot.effects.ledger import report_to_worker
from coldboot.jobs import records
from coldboot.jobs.records import MAX_BYTES, Work, has_store_password
from coldboot.runtime.sandbox.settings import settings_for
from coldboot.workspace.facade import Workspace
from coldboot.workspace.internals import internals

if TYPE_CHECKING:
    from coldboot.agent.results import Event


def main(runtime: str) -> int:
    telemetry.configure()
    try:
        with coldboot.open(
            create=False, runtime=runtime, sandbox=_with_outputs() if runtime == "sandbox" else None
        ) as ws:
            job = records.get_job(internals(ws).store, ws.run or "")
            work = records.work_of(internals(ws).store, job) or {}
            if "task" in work:
                return _ask_agent(ws, work, job.seq)
            _report_result(ws, _call(ws, work))
            return 0
    except Exception as error:
        if runtime == "sandbox" and isinstance(error, Error):  # none of the user's code led to it
            print(f"Error: {error}\nHint: {error.hint}", file=sys.stderr)
        else:
            _print_traceback(error)
        report_to_worker(raised=type(error).__name__, unreachable=_lost_the_store(error))
    return 1


def _with_outputs() -> dict[str, list[Path]]:
    """A task may write the project's outputs, or its files would stay in the sandbox's own folder."""
    project = Path.cwd().resolve()
    places = [path if path.exists() or not path.suffix else path.parent for path in config.outputs(project).values()]
    return {"write": [*settings_for(project, None).write, *(each for each in places if each != project)]}


def _call(ws: Workspace, work: Work) -> object:
    sys.path.insert(0, os.getcwd())
    result = pkgutil.resolve_name(work["function"])(ws, **data.decode(work["kwargs"]))
    if inspect.isgenerator(result) or inspect.isasyncgen(result):
        raise TypeError(f"{work['function']} is a generator, so calling it does nothing.")
    if inspect.iscoroutine(result):
        import asyncio

        return asyncio.run(result)
    return result


def _ask_agent(ws: Workspace, work: Work, claimed_in: int) -> int:
    from coldboot.agent import runs, transcript
    from coldboot.agent.agent import Agent

    def narrate(event: "Event") -> None:
        if event.kind in ("attempt", "code", "output", "error", "check", "dropped", "status"):
            print(f"[{event.kind}] {event.text.rstrip()}")

    agent = Agent(ws, work["models"], choff=work.get("choff", False))
    while not (result := agent.run(work["task"], check=work["check"], on_event=narrate)).ok:
        # An agent first gives back each result that its run already has, so a retry has to get past those.
        ending = transcript.read(internals(ws).store, result.id).ending
        if ending is None or ending.entry.seq > claimed_in:
            print(result.message, result.hint or "", file=sys.stderr)
            for key in result.keys:
                report_to_worker(key=key, settles=False)
            report_to_worker(stopped=result.stop)
            return 1
    report_to_worker(words=runs.account(ws, transcript.read(internals(ws).store, result.id)))
    try:
        _report_result(ws, result.value)
    except Error:  # such as an object that may not leave the sandbox
        _report_result(ws, result.answer)
    return 0


def _report_result(ws: Workspace, result: object) -> None:
    try:
        stored: Any = data.encode(result, limit=MAX_BYTES)
        if has_store_password(internals(ws).store, json.dumps(stored, ensure_ascii=False)):
            raise data.NoStoredForm("it holds the store's password")
    except data.NoStoredForm as problem:
        print(f"Warning: The job's result was not stored: {problem}.", file=sys.stderr)
    else:
        report_to_worker(result=stored)


def _print_traceback(error: Exception) -> None:
    """Print the traceback from the job's own code on."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals.get("__name__", "").startswith(("__main__", "pkgutil", "importlib")):
        frames = frames.tb_next
    traceback.print_exception(type(error), error, frames)


def _lost_the_store(error: BaseException | None) -> bool:
    """Whether an outage of the store is among the causes of an error."""
    for _ in range(20):
        if error is None or isinstance(error, Unreachable):
            break
        error = error.__cause__ or error.__context__
    return isinstance(error, Unreachable)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
