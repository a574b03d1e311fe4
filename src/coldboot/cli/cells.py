"""Running Python as cells, and looking at the variables that they leave."""

import os
import sys
from typing import TYPE_CHECKING, Any

import click

from coldboot.base.errors import BadInput
from coldboot.base.text import one_line, size, some
from coldboot.cli import environment
from coldboot.cli.common import (
    Invocation,
    command,
    option,
    options,
    progress,
    read_text,
    sandbox_options,
    sandbox_settings,
    say,
    table,
)

if TYPE_CHECKING:
    from coldboot import Workspace
    from coldboot.runtime.host.cell_entries import Cell
    from coldboot.runtime.host.variables import Variable

_LONGEST_SCRIPT = 10 << 20
_LIKE_CODE = frozenset(" =(")
_optional_sandbox = options(
    option("--sandbox", "Run it with no network, and with only the folders that you allow."), sandbox_options
)


@command("exec")
@click.argument("file", required=False)
@option("-c CODE", "The code to run, in place of a file.", name="code")
@option("--timeout SECONDS", "Stop the cell and roll it back after this long.", type=float)
@_optional_sandbox
def exec_(cli: Invocation, file: str | None, code: str | None, timeout: float | None, **sandbox: Any) -> int:
    """Run Python, and keep its variables for next time.

    The code is one cell: if it fails, crashes or times out, its changes to variables and files are rolled back. FILE
    is a script, or - for standard input.

    $ coldboot exec -c 'rows = [1, 2, 3]; sum(rows)'
    """
    environment.enter(cli)
    code = _script(cli, file, code)
    ws = _open_for_cells(cli, **sandbox)
    with progress("Running"):
        cell = ws.exec(code, timeout=timeout)
    if cli.json:
        cli.show(cell, "")
    else:
        _print_cell(cell)
    return 0 if cell.ok else 1


def _script(cli: Invocation, file: str | None, code: str | None) -> str:
    """The code to run. The modules beside it become importable."""
    if (file is None) == (code is None):
        raise click.UsageError("Give either -c CODE or a FILE (- for standard input).")
    cli.here()
    if file and not _LIKE_CODE.isdisjoint(file) and not os.path.lexists(file):
        raise BadInput(f"There is no file {one_line(file)!r}.", hint="If that is code, put -c before it.")
    script = (code or "") if file is None else read_text(file, _LONGEST_SCRIPT, python=True)
    # They come last, so that a project's own random.py cannot break coldboot.
    sys.path += dict.fromkeys([os.path.dirname(os.path.abspath(file or "-")), os.getcwd()])
    return script


def _open_for_cells(cli: Invocation, *, sandbox: bool, **given: Any) -> "Workspace":
    if not sandbox and (given["read"] or given["write"]):
        raise click.UsageError("--read and --write declare a sandbox's folders. Add --sandbox.")
    return cli.open(create=True, runtime="sandbox" if sandbox else "worker", **sandbox_settings(cli, **given))


def _print_cell(cell: "Cell") -> None:
    sys.stdout.write(cell.stdout if cell.value is None else f"{_whole_lines(cell.stdout)}{cell.value}\n")
    sys.stdout.flush()
    sys.stderr.write(_whole_lines(cell.stderr))
    for effect in cell.effects:
        if effect.replayed:
            say(f"Effect {effect.key} was done before, and was not sent again.")
    for name, reason in cell.lost.items():
        say(f"Not stored: {name}: {reason}")
    if cell.error:
        hint = f"Hint: {cell.error.hint or 'Fix the cell and run it again.'}"
        say(cell.error.traceback.rstrip().removesuffix(hint).rstrip())  # so that the hint shows once, and last
        say(f"Error: The cell failed and was rolled back (entry {cell.seq}).\n{hint}")
    elif cell.changed:
        say(f"Entry {cell.seq} wrote {one_line(', '.join(cell.changed), 300)}")
    if cell.ok and cell.files:
        say(f"Entry {cell.seq} changed {some(cell.files, 10)}")


def _whole_lines(output: str) -> str:
    return output if not output or output.endswith("\n") else f"{output}\n"


@command("vars")
@click.argument("name", required=False)
def vars_(cli: Invocation, name: str | None) -> None:
    """Describe the variables, or one of them.

    No value is loaded, so none of their code runs.

    $ coldboot vars rows
    """
    variables = cli.open().vars
    if name is None:
        found = variables.descriptions()
        rows = [(each.name, size(each.size), each.seq, _summary(each)) for each in found]
        cli.show(found, table([("NAME", "SIZE", "ENTRY", "VALUE"), *rows]) if found else "No variables yet.")
        return
    variable = variables.describe(name)
    stored = f"{size(variable.size)} when built, not stored" if variable.derived else size(variable.size)
    written = f"written in entry {variable.seq}" + (" by a sandbox" if variable.sandboxed else "")
    columns = [("", *column) for column in zip(variable.columns or (), variable.dtypes or (), strict=False)]
    cli.show(variable, [f"{name}: {_summary(variable)}", f"{stored}, {written}", *table(columns)])


def _summary(variable: "Variable") -> str:
    return f"{variable.summary} [{variable.remark}]" if variable.remark else variable.summary


@command("why")
@click.argument("name")
@option("--kind", "What NAME is, if it is more than one of these.", type=click.Choice(["var", "kv", "effect"]))
def why(cli: Invocation, name: str, kind: str | None) -> None:
    """Trace a variable, a key or an effect back to its sources.

    It gives the files that were read and whether they have changed, the cells, the models, and the approval.

    $ coldboot why total
    $ coldboot why pay:812
    """
    ws = cli.open()
    found = ws.why(name, kind=kind)
    heading, *lines = found.text.split("\n")
    if found.of != "var":
        cli.show(found, found.text)
        return
    variable, remarks = ws.vars.why(name), []
    if variable.derived:
        remarks.append("It is derived: only this recipe is stored.")
    if variable.stale:
        remarks[-1] += f" It is stale: {', '.join(variable.moved)} changed, so its next use builds it again."
    if variable.put_back_by:
        remarks.append(f"Entry {variable.put_back_by} made it the current value.")
    cli.show(vars(variable) | vars(found), [heading, *remarks, *lines])


@command("derive")
@click.argument("name")
@click.argument("file", required=False)
@option("-c CODE", "The recipe, in place of a file.", name="code")
@option("--watch PATH", "A file, folder or pattern that the recipe reads.", multiple=True)
@_optional_sandbox
def derive(
    cli: Invocation, name: str, file: str | None, code: str | None, watch: tuple[str, ...], **sandbox: Any
) -> None:
    """Keep the code that makes a variable, and not its value.

    This recipe ends in an expression or assigns NAME, and runs in the project's folder. It runs again on first use in
    each process, and whenever a variable that it reads or a watched file has changed.

    $ coldboot derive total -c 'sum(rows)'
    """
    environment.enter(cli)
    code = _script(cli, file, code)
    ws = _open_for_cells(cli, **sandbox)
    with progress("Building"):
        variable = ws.derive(name, code, files=[os.path.abspath(path) for path in watch])
    cli.show(variable, f"{name}: {_summary(variable)}")
