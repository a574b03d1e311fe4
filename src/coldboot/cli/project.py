"""Checks, tasks and guards: what a project's work is held to."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from coldboot.base.config import MAX_FILE_BYTES
from coldboot.base.errors import BadInput
from coldboot.base.system import ospath, processes
from coldboot.base.text import one_line
from coldboot.cli.common import (
    Invocation,
    command,
    group,
    option,
    options,
    or_stdin,
    progress,
    read_text,
    say,
    table,
    warn,
    when,
)

if TYPE_CHECKING:
    from coldboot.guards.guards import Guard, Guards
    from coldboot.project.tasks import Task

_LONGEST_COMMAND = 32 << 20


@command("check")
@click.argument("words", nargs=-1, metavar="[NAME] | add [NAME] [COMMAND]")
@option("--path PATTERN", "For add: the files that it covers. [default: all]", name="paths", multiple=True)
def check(cli: Invocation, words: tuple[str, ...], paths: tuple[str, ...]) -> int:
    """Run the project's checks, and record the evidence.

    Checks are commands, such as the tests, that are named in .coldboot/config.toml. Without NAME, it runs them all.
    It exits with 1 if one fails, or if its files changed while it ran.

    `check add` adds one to the config. With no COMMAND, it takes the one that `init` proposed.

    $ coldboot check
    $ coldboot check tests
    $ coldboot check add lint 'ruff check' --path '*.py'
    """
    from coldboot.project.checks import defined

    if words[:1] == ("add",) and (words[1:] or "add" not in defined(cli.project())):
        return _add_check(cli, words[1:], paths)
    if words[1:] or paths:
        raise BadInput("check takes one name, and no --path.", hint="To add one: coldboot check add NAME 'COMMAND'")
    ws = cli.open_configured()
    with progress("Checking"):
        checked = ws.check(*words)
    cli.show(checked, checked.text)
    return 0 if checked.ok else 1


def _add_check(cli: Invocation, words: tuple[str, ...], paths: tuple[str, ...]) -> int:
    from coldboot.project import check_setup, checks
    from coldboot.workspace.internals import internals

    project, name = cli.project(), "tests"
    if words and checks.is_name(words[0]):
        name, words = words[0], words[1:]
    if not (run := words[0] if len(words) == 1 else processes.shell_line(words) or check_setup.propose(project)):
        raise BadInput("No tests were found in this project.", hint="Name them: coldboot check add tests 'COMMAND'")
    check_setup.add(internals(cli.open(create=True)).session, name, run, paths)
    cli.show({"name": name, "run": run}, f"Added the check {name}, which runs: {run}")
    return 0


@command("pre-commit", hidden=True)
def pre_commit(cli: Invocation) -> int:
    """Review what is staged. git's pre-commit hook runs this.

    It exits with 3 if the commit is refused.

    $ coldboot pre-commit
    """
    from coldboot.guards.precommit import REFUSED
    from coldboot.workspace import projects

    index = os.environ.get("GIT_INDEX_FILE")
    index = index and ospath.abspath(index)  # git names it from the repository's root, which -C is about to leave
    project = cli.project()
    if not (project / ".coldboot").is_dir():  # as on a git branch from before `init`
        return 0
    verdict = projects.review_commit(project, index, cli.open)
    for message in verdict.notices + verdict.refusals:
        say(f"coldboot: {message}")
    return REFUSED if verdict.refusals else 0


# Tasks

_requirements = options(
    option("--check NAME", "A check that has to pass.", name="checks", multiple=True),
    option("--no-check", "It needs no check, and will show as unverified when finished."),
    option("--after ID", "A task to finish first.", multiple=True),
)


@group("task", works_alone=True)
def task(cli: Invocation) -> None:
    """Keep tasks, which are done only when their checks pass.

    By itself, it lists them.

    $ coldboot task
    """
    click.get_current_context().invoke(list_tasks)


@command("add", task)
@click.argument("title")
@_requirements
def add_task(cli: Invocation, title: str, checks: Sequence[str], no_check: bool, after: Sequence[str]) -> None:
    """Add a task, and print its id.

    Without --check, it needs every check that the project has at this moment.

    $ coldboot task add 'Fix the login page' --check tests
    """
    names = _list_option("check", checks, none=no_check)
    added = cli.open(create=True).tasks.add(title, checks=names, after=after)
    cli.show(added, added.id)
    if not cli.json:
        say(f"It needs: {', '.join(added.checks)}." if added.checks else "It has no check, so it can only be reported.")


@command("list", task)
@option("--all", "Also those that were dropped, or finished long ago.", name="everything")
def list_tasks(cli: Invocation, everything: bool) -> None:
    """List the tasks: claimed, ready, waiting, then the latest finished.

    $ coldboot task list --all
    """
    from coldboot.project.tasks import LATEST, UNFINISHED

    found = cli.open().tasks.list(all=everything)
    if not everything and sum(each.status not in UNFINISHED for each in found) == LATEST:
        say(f"Of the finished, these are the latest {LATEST}. --all lists the rest.")
    cli.show(found, [each.line for each in found] or "No tasks.")


@command("show", task)
@click.argument("id")
def show_task(cli: Invocation, id: str) -> None:
    """Print a task with its description.

    $ coldboot task show t3f9a
    """
    found = cli.open().tasks.get(id)
    cli.show(found, f"{found.line}\n\n{found.description}".strip())


@command("claim", task)
@click.argument("id")
@option("--take-over", "Take it from someone who claimed it and has gone.")
def claim_task(cli: Invocation, id: str, take_over: bool) -> None:
    """Claim a task, so that nobody else works on it.

    $ coldboot task claim t3f9a
    """
    _show_task(cli, cli.open().tasks.claim(id, take_over=take_over))


@command("release", task)
@click.argument("id")
def release_task(cli: Invocation, id: str) -> None:
    """Give up your claim, or clear that of a run that has ended.

    $ coldboot task release t3f9a
    """
    _show_task(cli, cli.open().tasks.release(id))


@command("done", task)
@click.argument("id")
def finish_task(cli: Invocation, id: str) -> None:
    """Finish a task.

    Its checks must have passed on the files as they are. A task with no check shows as unverified.

    $ coldboot check && coldboot task done t3f9a
    """
    _show_task(cli, cli.open().tasks.done(id))


@command("edit", task)
@click.argument("id")
@option("--title TEXT", "Its new title.")
@_requirements
@option("--no-after", "It waits for no other task.")
def edit_task(
    cli: Invocation,
    id: str,
    title: str | None,
    checks: Sequence[str],
    no_check: bool,
    after: Sequence[str],
    no_after: bool,
) -> None:
    """Replace a task's title, its checks, or the tasks that it waits for.

    $ coldboot task edit t3f9a --after t07c1
    """
    names, ids = _list_option("check", checks, none=no_check), _list_option("after", after, none=no_after)
    _show_task(cli, cli.open().tasks.edit(id, title=title, checks=names, after=ids))


@command("drop", task)
@click.argument("id")
def drop_task(cli: Invocation, id: str) -> None:
    """Give up on a task. Other tasks stop waiting for it.

    $ coldboot task drop t3f9a
    """
    _show_task(cli, cli.open().tasks.drop(id))


@command("reopen", task)
@click.argument("id")
def reopen_task(cli: Invocation, id: str) -> None:
    """Reopen a task that was finished or dropped.

    $ coldboot task reopen t3f9a
    """
    _show_task(cli, cli.open().tasks.reopen(id))


def _list_option(name: str, values: Sequence[str], *, none: bool) -> Sequence[str] | None:
    """The values of --NAME, an empty list for --no-NAME, and None if neither was given."""
    if values and none:
        raise BadInput(f"--{name} and --no-{name} contradict each other.", hint="Leave one out.")
    return values if values or none else None


def _show_task(cli: Invocation, changed: "Task") -> None:
    cli.show(changed, changed.line)


# Guards


@group("guard")
def guard() -> None:
    """Add, test and list the rules that agents are held to.

    $ coldboot guard add --command 'grep -r' --reason 'Use rg: it skips ignored files.' --example 'grep -rn TODO .'
    $ coldboot guard test 'cd src && grep -rl TODO'
    """


@command("add", guard)
@option("--command WORDS", "Refuse this program when it is given these words.", multiple=True)
@option("--path PATTERN", "Refuse writes to these files, as in a .gitignore.", multiple=True)
@option("--tool NAME", "Refuse this tool of a client. A * stands for any text.", multiple=True)
@option("--content REGEX", "Refuse only text that matches, in the files of --path or in all.")
@option("--script FILE", "Have this script judge the call. It gets JSON, and exits with 2 to refuse.")
@option("--reason TEXT", "What went wrong that makes the rule necessary.", required=True)
@option("--example TEXT", "A command, a path, a tool or a text that the rule has to catch.", required=True)
@option("--say TEXT", "What the agent should do instead.")
@option("--read-first FILE", "Refuse only the first time, and show the agent this file.")
@option("--name NAME", "The rule's name. [default: its first pattern]")
def add_guard(cli: Invocation, **rule: Any) -> None:
    """Add a rule to .coldboot/config.toml.

    $ coldboot guard add --path 'gen/**' --say 'Run make gen.' --reason 'An edit there was lost.' --example gen/api.py
    """
    rule["script"] = rule["script"] and cli.here() / rule["script"]
    added = cli.open(create=True).guards.add(**rule)
    cli.show(added, f"Added the guard {added.name!r} to .coldboot/config.toml.")


@command("test", guard)
@click.argument("line", metavar="[COMMAND]", required=False)
@option("--path FILE", "Test a write to this file, in place of a command.")
@option("--text TEXT", "What is written to --path.", default="")
@option("--tool NAME", "Test a call of this tool.")
def test_guards(cli: Invocation, line: str | None, path: str | None, text: str, tool: str | None) -> int:
    """Say whether the guards would refuse a command, without running it.

    COMMAND is one quoted line, or - for standard input. It exits with 1 if the command would be refused.

    $ coldboot guard test 'git push --force'
    """
    if (line is None) == (path is None) and (line or not tool):
        raise BadInput("There is not one thing to test.", hint="Give a command in quotes, --path FILE or --tool NAME.")
    guards = cli.open_configured().guards
    verdict = guards.test(line and or_stdin(line, _LONGEST_COMMAND), path=path, text=text, tool=tool, cwd=cli.here())
    cli.show(verdict, verdict.message or "Allowed.")
    return _report_problems(guards, verdict.notice) or (0 if verdict.allowed else 1)


@command("list", guard)
def list_guards(cli: Invocation) -> int:
    """List the guards, with how often each has fired.

    $ coldboot guard list
    """
    guards = cli.open_configured().guards
    found = guards.list()
    rows = [(each.name, each.fired, each.overridden, when(each.last_fired, "never"), _purpose(each)) for each in found]
    cli.show(found, table([("GUARD", "FIRED", "OVERRIDDEN", "LAST", "WHAT"), *rows]))
    return _report_problems(guards, guards.problem())


def _purpose(rule: "Guard") -> str:
    if rule.built_in:
        return f"built in: {rule.say}"
    verb = f"{rule.read_first} before" if rule.read_first else "protects" if rule.path else "refuses"
    verb = f"{rule.script} judges" if rule.script else f"keeps {rule.content} out of" if rule.content else verb
    subjects = ", ".join(rule.command or rule.path or rule.tool) or ("every call" if rule.script else "every file")
    what, why = f"{verb} {subjects}", rule.say or rule.reason
    return one_line(f"{what}: {why}" if why else what)


def _report_problems(guards: "Guards", warning: str | None) -> int:
    """Returns the exit status: 2 if the config's rules cannot be read, and otherwise 0."""
    if problem := guards.rules().problem:
        say(f"Error: {problem}\nHint: Until that is fixed, the last good rules apply.")
        return 2
    if warning:
        warn(warning)
    return 0


@command("override", guard)
@click.argument("name")
@option("--reason TEXT", "Why the rule does not fit this case. It is recorded.", required=True)
@option("--for-run", "For the rest of one run, and not just once.")
def override_guard(cli: Invocation, name: str, reason: str, for_run: bool) -> None:
    """Let the next action past one guard.

    $ coldboot guard override 'git push --force' --reason 'The user asked to rewrite their own branch.'
    """
    granted = cli.open_configured().guards.override(name, reason=reason, for_run=for_run)
    scope = "for the rest of one run" if for_run else "once"
    cli.show(granted, f"Recorded in entry {granted.seq}. The guard {name!r} will give way {scope}.")


@command("trust", guard)
@click.argument("name")
def trust_guard(cli: Invocation, name: str) -> None:
    """Let a guard's script run on this machine. Read it first.

    It holds until the script changes.

    $ coldboot guard trust tools/judge.py
    """
    trusted = cli.open_configured().guards.trust(name)
    cli.show(trusted, f"{trusted.script} is trusted on this machine, as it is now.")


# What only a person can settle


@command("propose")
@click.argument("file")
@option("--from FILE", "Your version of it, whole. A dash is standard input.", name="source", default="-")
@option("--reason TEXT", "Why it should change.", required=True)
def propose(cli: Invocation, file: str, source: str, reason: str) -> None:
    """Ask a person to change the config, the soul or the constraints.

    $ coldboot propose .coldboot/config.toml --from /tmp/config.toml --reason 'The tests have moved.'
    """
    path, content = str(cli.here() / file), read_text(source, MAX_FILE_BYTES)
    made = cli.open_configured().reviews.propose(path, content, reason=reason)
    cli.show(made, f"Proposed as {made.id}. Tell the user that `coldboot review accept {made.id}` puts it in force.")


@group("review", works_alone=True)
def review(cli: Invocation) -> None:
    """Accept or reject proposed changes and suspect evidence.

    By itself, it lists what waits.

    $ coldboot review
    """
    click.get_current_context().invoke(list_reviews)


@command("list", review)
def list_reviews(cli: Invocation) -> None:
    """List what waits for a person.

    $ coldboot review list
    """
    found = cli.open_configured().reviews.list()
    cli.show(found, [each.line for each in found] or "Nothing waits.")


@command("show", review)
@click.argument("id")
def show_review(cli: Invocation, id: str) -> None:
    """Print one with its diff.

    $ coldboot review show e12
    """
    found = cli.open().reviews.get(id)
    cli.show(found, f"{found.line}\n\n{found.diff}".rstrip())


@command("accept", review)
@click.argument("id")
def accept_review(cli: Invocation, id: str) -> None:
    """Make a proposed change, or let suspect evidence count.

    $ coldboot review accept e12
    """
    found = cli.open().reviews.accept(id)
    cli.show(found, f"Accepted {found.line}")


@command("reject", review)
@click.argument("id")
def reject_review(cli: Invocation, id: str) -> None:
    """Drop a proposed change, or refuse suspect evidence.

    Tasks that were finished on that evidence are open again.

    $ coldboot review reject e12
    """
    found = cli.open().reviews.reject(id)
    cli.show(found, f"Rejected {found.line}")
