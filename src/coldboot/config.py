"""`.coldboot/config.toml`, and the files that it names. It is tracked, so it cannot reach outside the project."""

import difflib
import tomllib
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from coldboot import text
from coldboot.errors import BadInput

MAX_FILE_BYTES = 1 << 20
_NAME = ".coldboot/config.toml"
_USUAL_FILES = {"identity": ["soul.md", "voice.md"], "constraints": ["constraints.md"]}


@dataclass(frozen=True)
class Document:
    name: str
    text: str


@dataclass(frozen=True)
class Config:
    identity: list[Document]
    constraints: list[Document]
    budget: int


def load(project: Path) -> Config:
    folder = project / ".coldboot"
    try:
        tables = tomllib.loads(_read(project, "config.toml")) if (folder / "config.toml").exists() else {}
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise BadInput(f"{_NAME} is not valid TOML: {error}.", hint="Fix that line.") from None
    _check_keys(tables, ["boot"], "")
    boot = tables.get("boot", {})
    if not isinstance(boot, dict):
        raise BadInput(f"In {_NAME}, boot is not a table.", hint="Write [boot] on a line of its own.")
    _check_keys(boot, [*_USUAL_FILES, "budget"], "boot.")
    budget = boot.get("budget", 2000)
    if type(budget) is not int or budget < 1:
        raise BadInput(f"In {_NAME}, boot.budget is {budget!r}.", hint="Give a number of tokens, such as 2000.")
    return Config(_documents(project, boot, "identity"), _documents(project, boot, "constraints"), budget)


def _check_keys(table: dict[str, Any], known: Collection[str], prefix: str) -> None:
    for key in table.keys() - known:
        close = difflib.get_close_matches(key.lower(), known, n=1)
        hint = f"Did you mean {prefix}{close[0]}?" if close else f"The keys are: {', '.join(known)}."
        raise BadInput(f"{_NAME} has an unknown key, {prefix + key!r}.", hint=hint)


def _documents(project: Path, boot: dict[str, Any], layer: str) -> list[Document]:
    """The usual files are read if they exist. One that the config names has to."""
    names = boot.get(layer, [name for name in _USUAL_FILES[layer] if (project / ".coldboot" / name).exists()])
    if not isinstance(names, list) or not all(isinstance(name, str) and name.isprintable() for name in names):
        raise BadInput(f"In {_NAME}, boot.{layer} is not a list of files.", hint=f'Write {layer} = ["file.md"].')
    return [Document(name, _read(project, name).strip()) for name in names]


def _read(project: Path, name: str) -> str:
    shown = f".coldboot/{name}"
    try:
        path = (project / ".coldboot" / name).resolve()
        if not path.is_relative_to(project) or path.is_relative_to(project / ".coldboot" / "state"):
            raise BadInput(f"{name} leads outside the project's own files.", hint="Keep a copy of it in .coldboot/.")
        if not path.is_file():
            raise BadInput(f"{shown} is missing.", hint=f"Write it, or take it out of {_NAME}.")
        if path.stat().st_size > MAX_FILE_BYTES:
            raise BadInput(f"{shown} is over {MAX_FILE_BYTES >> 20} MiB.", hint="Shorten it.")
        return text.decode(path.read_bytes(), shown)
    except (OSError, RuntimeError) as error:  # RuntimeError is a loop of links
        raise BadInput(f"{shown} cannot be read: {error}.", hint="Check the file and its permissions.") from None
