"""Checks that a project has before anyone defines one, and adding one to the config."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from coldboot.base import config, text
from coldboot.base.errors import BadInput, Refused
from coldboot.guards import proposed
from coldboot.guards.definitions import editing_config, with_tables, write_config
from coldboot.project import checks
from coldboot.store.session import Session

_RUNNERS = {"uv.lock": "uv run ", "poetry.lock": "poetry run ", "pdm.lock": "pdm run "}
_MANAGERS = {"pnpm-lock.yaml": "pnpm", "yarn.lock": "yarn", "bun.lock": "bun run", "bun.lockb": "bun run"}
_MOST_BYTES = 1 << 20


def propose(project: Path) -> str | None:
    """The command that most likely runs the project's tests. A Makefile's comes first, since someone wrote it."""
    return next(_commands(project), None)


def _commands(project: Path) -> Iterator[str]:
    def source(name: str) -> str:
        with suppress(OSError), (project / name).open("rb") as file:
            return text.legible(file.read(_MOST_BYTES))
        return ""

    def first(choices: dict[str, str], usual: str) -> str:
        return next((word for name, word in choices.items() if (project / name).exists()), usual)

    makefile = "".join(source(name) for name in ("Makefile", "makefile", "GNUmakefile") if (project / name).is_file())
    yield from (f"make {target}" for target in ("test", "check") if re.search(rf"(?m)^{target}\s*:(?!=)", makefile))
    mentions = any("pytest" in source(name) for name in ("pyproject.toml", "setup.cfg", "tox.ini", "pytest.ini"))
    patterns = ("conftest.py", "test_*.py", "test*/test_*.py", "test*/*/test_*.py", "test*/*_test.py", "pytest.ini")
    if mentions or any(any(project.glob(each)) for each in patterns):
        yield f"{first(_RUNNERS, '')}pytest -q"
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        if "no test specified" not in json.loads(source("package.json"))["scripts"]["test"]:
            yield f"{first(_MANAGERS, 'npm')} test"
    yield from (run for name, run in {"Cargo.toml": "cargo test", "go.mod": "go test ./..."}.items() if source(name))


def add(session: Session, name: str, run: str, paths: Sequence[str] = ()) -> checks.CheckDefinition:
    """A check that exists is not replaced. An agent's is only proposed, or it could set its own standard."""
    project = session.project
    table = {"run": run} | ({"paths": list(paths)} if paths else {})
    wanted = checks.definition(name, table)
    with editing_config(project):
        if known := checks.defined(project).get(name):
            if known.digest == wanted.digest:
                return known
            raise Refused(f"There is a check {name!r} already.", hint=f"Give another name, or edit {config.NAME}.")
        if content := with_tables(project, {"checks": {name: table}}, lambda read: read["checks"][name] == table):
            if session.agent():
                raise proposed.instead_of_editing(session, content, f"It adds the check {name}.")
            write_config(project, content)
            return wanted
    raise BadInput(f"A check cannot be added to {config.NAME} as it is written.", hint="Add it there by hand.")
