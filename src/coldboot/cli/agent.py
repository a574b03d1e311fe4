"""coldboot's own agent: giving it a task, and reports on its models and attempts."""

import dataclasses
import os
import shlex
import sys
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from coldboot.base import libraries
from coldboot.base.errors import BadInput, Error
from coldboot.base.text import counted, from_json
from coldboot.cli import environment
from coldboot.cli.common import (
    Invocation,
    command,
    option,
    options,
    or_stdin,
    sandbox_options,
    sandbox_settings,
    say,
    table,
)
from coldboot.workspace.internals import internals

if TYPE_CHECKING:
    from coldboot.agent.results import Event, Result
    from coldboot.agent.routing import RoutingReport
    from coldboot.workspace.facade import Workspace

_LONGEST_TASK = 1 << 20
_MOST_LINES_OF_A_STEP = 12

_price = option(
    "--price NAME=IN,OUT", "A model's price, in dollars for a million tokens.", name="prices", multiple=True
)
# These have the names of the parameters of `Agent`.
_agent_options = options(
    option("--instructions TEXT", "More text for the system prompt."),
    option("--max-steps N", "The most steps for each model. [default: 30]", type=int),
    option("--max-errors N", "Drop a model after N failed steps in a row. [default: 3]", type=int),
    option("--max-checks N", "The most answers to check from each model. [default: 1]", type=int),
    option("--max-seconds N", "The most time for each model.", type=float),
    option("--max-tokens N", "The most tokens for each model, sent and received.", type=int),
    option("--max-cost DOLLARS", "The most that the whole task may cost.", type=float),
    option("--retries N", "How often to resend an unanswered request. [default: 5]", type=int),
    option("--cell-timeout SECONDS", "How long one step's code may run. [default: 300]", type=float),
    option("--idle-timeout SECONDS", "How long a model may be silent. [default: 300]", type=float),
    option("--window TOKENS", "The size of the context window.", type=int),
    option("--choff", "Let the model use CHOFF, and try branches side by side."),
)


@command("run")
@click.argument("task", required=False)
@option("--model NAME", "A model to try, the cheapest first. [default: $COLDBOOT_MODEL]", name="models", multiple=True)
@option("--check NAME", "A check from the config that the result has to pass.")
@option("--kind NAME", "The kind of task. A model that keeps failing a kind is skipped for it.")
@option("--setting NAME=VALUE", "A setting for the models, such as temperature=0.", name="settings", multiple=True)
@_price
@_agent_options
@sandbox_options
@option("--unconfined", "Run the model's code with all of your rights, and no sandbox.")
@option("--fresh", "Abandon an unfinished try at this task, and start again.")
@option("--prefer", "Which side wins a conflict. Theirs is the agent's.", type=click.Choice(["ours", "theirs"]))
@option("-q --quiet", "Do not show the steps.")
def run(cli: Invocation, task: str | None, models: tuple[str, ...], quiet: bool, **given: Any) -> int:
    """Have a model do a task by writing Python, in a sandbox.

    TASK is text, or - for standard input. If the task is killed or paused, the same command goes on with it, and so
    does `coldboot --run ID run`.

    $ coldboot run 'Which city sold most?' --model ollama:smollm2
    $ coldboot run 'Fix the totals' --model ollama:smollm2 --model openai:gpt-6.1-sol --check totals
    """
    from coldboot.agent.agent import Agent
    from coldboot.agent.routing import parse_prices

    environment.enter(cli)
    names = list(models) or os.environ.get("COLDBOOT_MODEL", "").replace(",", " ").split()
    task = task and or_stdin(task, _LONGEST_TASK)
    if not (task.strip() if task is not None else cli.run or os.environ.get("COLDBOOT_RUN")):
        raise click.UsageError("Give a TASK, or --run ID to go on with that run's.")
    if task and not names:
        raise _no_model(["ollama:smollm2"])
    for_the_task = {name: given.pop(name) for name in ("check", "kind", "fresh", "prefer")}
    for_the_sandbox = {name: given.pop(name) for name in ("unconfined", "read", "write", "trust")}
    given |= {"settings": _model_settings(given["settings"]), "prices": parse_prices(given["prices"])}

    ws = cli.open(create=task is not None, **_runtime_settings(cli, **for_the_sandbox))
    if task is None:
        task, names = _task_of_the_run(ws, names, is_asked_anew=bool(for_the_task["fresh"] or for_the_task["check"]))
    agent = Agent(ws, names, **{name: value for name, value in given.items() if value is not None})
    try:
        result = agent.run(task, on_event=None if quiet else partial(_show_event, ws), **for_the_task)
    except KeyboardInterrupt:
        raise Error("Interrupted.", hint="Run the same command again to go on.") from None
    _show_result(cli, result)
    return 0 if result.ok else 1


def _model_settings(flags: tuple[str, ...]) -> dict[str, Any]:
    settings = {}
    for name, equals, value in (flag.partition("=") for flag in flags):
        if not (name and equals):
            raise BadInput("A --setting is not NAME=VALUE.", hint="Write one such as --setting temperature=0.")
        settings[name] = from_json(value, f"The setting {name}")
    return settings


def _runtime_settings(cli: Invocation, *, unconfined: bool, **sandbox: Any) -> dict[str, Any]:
    settings = sandbox_settings(cli, **sandbox)
    if not unconfined:
        return settings | {"runtime": "sandbox"}
    if settings["sandbox"]:
        raise click.UsageError("--read and --write are for the sandbox, and --unconfined has none.")
    sys.path.append(os.getcwd())
    return settings | {"runtime": "worker"}


def _task_of_the_run(ws: "Workspace", models: list[str], *, is_asked_anew: bool) -> tuple[str, list[str]]:
    """The task to go on with, and its models.

    The journal must not choose where a prompt is sent. So the models that it names are used only for a task that has
    ended, whose result needs no request.
    """
    from coldboot.agent import runs

    job = runs.latest_in_run(internals(ws).session)
    if not models and (job.ending is None or is_asked_anew):
        raise _no_model(job.models)
    return job.task, models or job.models


def _no_model(examples: list[str]) -> BadInput:
    flags = " ".join(f"--model {shlex.quote(name)}" for name in examples)
    return BadInput("No model is named.", hint=f"Add {flags}, or set COLDBOOT_MODEL.")


def _show_event(ws: "Workspace", event: "Event") -> None:
    match event.kind:
        case "attempt":
            say(f"{event.model}: {event.text} in run {ws.run}")
        case "code":
            say(f"Step {event.step}\n{_indented(event.text, '  > ')}")
        case "output" | "error" | "timeout" | "refused" | "check" if event.text:
            say(_indented(event.text, "    "))
        case "answer" if event.printed:
            say(_indented(event.printed, "    "))
        case "dropped":
            say(f"{event.model}: dropped. {event.text}")
        case "status":
            say(event.text)


def _indented(text: str, indent: str) -> str:
    lines = [line[:200] for line in text.splitlines() if line.strip()]
    if len(lines) > _MOST_LINES_OF_A_STEP:
        lines[_MOST_LINES_OF_A_STEP:] = [f"... and {len(lines) - _MOST_LINES_OF_A_STEP} more lines"]
    return "\n".join(indent + line for line in lines)


def _show_result(cli: Invocation, result: "Result") -> None:
    try:
        value = _in_builtins(result.value)
        plain = result.value.to_string() if _is_pandas(result.value) else str(value)
    except (Error, RecursionError) as error:
        value, plain = None, result.answer or ""
        say(f"Only a description of the answer is shown. {error} {getattr(error, 'hint', '')}".strip())
    fields = {each.name: getattr(result, each.name) for each in dataclasses.fields(result) if each.repr}
    cli.show(fields | {"value": value}, plain if result.ok else "")
    cost = "an unknown cost" if result.cost is None else f"${result.cost:.4f}"
    tokens = counted(result.input_tokens + result.output_tokens, "token")
    tokens += f" ({result.cached_tokens:,} from the cache)" if result.cached_tokens else ""
    say(f"Run {result.run}: {counted(result.steps, 'step')}, {tokens}, {cost}.")
    say(result.message if result.ok else f"Error: {result.message}\nHint: {result.hint or ''}")


def _is_pandas(value: object) -> bool:
    return isinstance(value, libraries.loaded("pandas", "DataFrame", "Series"))


def _in_builtins(value: Any) -> Any:
    """A value with its numbers, arrays and tables as Python's own, so that it prints plainly and is whole in JSON."""
    if _is_pandas(value):
        if value.ndim == 1:
            return _in_builtins(value.to_dict() if value.index.is_unique else value.tolist())
        is_labelled = any(value.index.names) or value.index.dtype.kind != "i"
        return _in_builtins((value.reset_index(allow_duplicates=True) if is_labelled else value).to_dict("records"))
    if isinstance(value, libraries.loaded("polars", "DataFrame", "Series")):
        frame: Any = value
        return frame.to_dicts() if hasattr(frame, "to_dicts") else frame.to_list()
    if type(value) is dict:
        return {_in_builtins(key): _in_builtins(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_in_builtins, value))
    is_numpy = type(value).__module__ == "numpy" and hasattr(value, "tolist")
    return value.tolist() if is_numpy and value.dtype.kind not in "Mm" else value


# Reports

_which_tasks = options(
    option("--kind NAME", "Only tasks of this kind."),
    option("--since SEQ", "Only tasks after this entry.", type=click.IntRange(0), default=0),
)
_HOW_TO_KEEP = {"failed": "--only checked keeps the failed.", "unchecked": "--only all keeps the unchecked."}


@command("routing")
@_which_tasks
@option("--last N", "Only the latest N tasks.", type=click.IntRange(0))
@_price
def routing(cli: Invocation, prices: tuple[str, ...], **which: Any) -> None:
    """Show which models did the tasks, and what they cost.

    $ coldboot routing
    $ coldboot routing --kind tables --price ollama:smollm2=0,0
    """
    from coldboot.agent.routing import parse_prices, report

    found = report(cli.open(), prices=parse_prices(prices), **which)
    cli.show(found, _routed(found) if found.tasks else "No agent has run such a task here. `coldboot run` does.")


def _routed(found: "RoutingReport") -> list[str]:
    heads = ["model", "served", "share", "attempts", "failed", "skipped", "tokens in", "cached", "tokens out", "cost"]
    rows = [
        [
            *(tier.model, tier.served, f"{tier.share:.0%}", tier.attempts, tier.failed, tier.skipped),
            *(f"{tier.input_tokens:,}", f"{tier.cached_tokens:,}", f"{tier.output_tokens:,}", _dollars(tier.cost)),
        ]
        for tier in found.tiers
    ]
    counts = {outcome: getattr(found, outcome) for outcome in ("passed", "unverified", "failed", "unfinished")}
    outcomes = ", ".join(f"{count} {outcome}" for outcome, count in counts.items() if count)
    costs = f"Cost: {_dollars(found.cost)}. Always using the largest model: {_dollars(found.cost_always_largest)}."
    if found.saving is not None:
        costs += f" That is {abs(found.saving):.0%} {'saved' if found.saving >= 0 else 'lost'}."
    return [f"Tasks: {found.tasks} ({outcomes})", "", *table([heads, *rows]), "", costs, *found.notes]


def _dollars(cost: float | None) -> str:
    if cost is None:
        return "unknown"
    decimals = 2 if cost >= 1 or not cost else 4 if cost >= 0.01 else 6
    return f"${cost:,.{decimals}f}"


@command("rewards")
@click.argument("file")
@option(
    "--format",
    "Write a line for each attempt, for each reply, or for each task.",
    type=click.Choice(["messages", "completions", "prompts"]),
    default="messages",
)
@option(
    "--only",
    "Which attempts to write. [default: passed for messages, and otherwise checked]",
    type=click.Choice(["checked", "passed", "all"]),
)
@option("--of-run ID", "Only the tasks of this run.")
@_which_tasks
def rewards(cli: Invocation, file: str, of_run: str | None, **which: Any) -> None:
    """Export the models' attempts as training data.

    FILE gets JSON Lines, with each check's verdict as the reward. Use - for standard output.

    $ coldboot rewards good.jsonl
    $ coldboot rewards labelled.jsonl --format completions
    """
    from coldboot.agent.rewards import export

    if file == "-" and cli.json:
        raise BadInput("The lines and --json would both go to standard output.", hint="Name a file, or drop --json.")
    done = export(cli.open(), sys.stdout if file == "-" else file, run=of_run, **which)
    if file != "-":
        cli.show(done, f"Wrote {file}. Lines: {done.lines:,}. Attempts: {done.attempts:,}.")
    if done.left_out:
        reasons = ", ".join(f"{number:,} {reason}" for reason, number in done.left_out.items())
        advice = [how for reason, how in _HOW_TO_KEEP.items() if reason in done.left_out]
        say(" ".join([f"Attempts left out: {reasons}.", *advice]))
