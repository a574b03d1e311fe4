"""`.coldboot/config.toml`, and the files that it names. It is tracked, so it cannot reach outside the project."""

import posixpath
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from hashlib import sha256
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from coldboot.base import disk, text
from coldboot.base.errors import BadInput

MAX_FILE_BYTES = 1 << 20
MAX_LIST_ITEMS = 100
FOLDER = ".coldboot"
SOUL = "soul.md"
FILE = "config.toml"
NAME = f"{FOLDER}/{FILE}"
_USUAL_FILES = {"identity": [SOUL, "voice.md"], "constraints": ["constraints.md"]}


@dataclass(frozen=True)
class BootSettings:
    identity: list[str] | None = None  # None: the usual files, if they exist
    constraints: list[str] | None = None
    budget: int = 2000
    topics: list[str] = field(default_factory=list)
    recent: int = 10


@dataclass(frozen=True)
class SoulSettings:
    limit: int = 400


@dataclass(frozen=True)
class MirrorSettings:
    enabled: bool | None = None
    results: bool = False
    outputs: list[str] = field(default_factory=list)


class Setting(NamedTuple):
    """What a key of the config accepts."""

    name: str  # for a sentence, such as "a number of words"
    example: str
    accepts: Callable[[Any], bool]


def is_count(value: Any) -> bool:
    return type(value) is int and value > 0


def seconds(example: str, most: int) -> Setting:
    return Setting(
        f"a number of seconds up to {most:,}", example, lambda value: type(value) in (int, float) and 0 < value <= most
    )


def is_names(value: Any) -> bool:
    is_short_list = isinstance(value, list) and len(value) <= MAX_LIST_ITEMS
    return is_short_list and all(isinstance(each, str) and each.strip() and each.isprintable() for each in value)


_FILES = Setting(f"a list of up to {MAX_LIST_ITEMS} files", '["file.md"]', is_names)


def _is_output(name: str) -> bool:
    steps = posixpath.normpath(name).casefold().split("/")
    return (
        not re.match(r"[/~]|\w:", name)
        and "\\" not in name
        and steps[0] not in ("..", ".", FOLDER)
        and ".git" not in steps
    )


_OUTPUTS = Setting(
    "a list of files and folders inside the project, from its root",
    '["posts/"]',
    lambda value: is_names(value) and all(map(_is_output, value)),
)
SWITCH = Setting("true or false", "true", lambda value: isinstance(value, bool))
_TABLES: dict[str, dict[str, Setting]] = {
    "boot": {
        "identity": _FILES,
        "constraints": _FILES,
        "budget": Setting("a number of tokens", "2000", is_count),
        "topics": Setting(f"a list of up to {MAX_LIST_ITEMS} topics", '["mistakes"]', is_names),
        "recent": Setting("a number of notes", "10", is_count),
    },
    "soul": {"limit": Setting("a number of words", "400", is_count)},
    "mirror": {"enabled": SWITCH, "results": SWITCH, "outputs": _OUTPUTS},
    "mcp": {"tools": Setting("a list of the names of tools", '["exec", "vars"]', is_names)},
}
# Each is checked by the room that reads it.
_ROOM_TABLES = ("guard", "guards", "checks", "stop", "habits", "hooks", "sandbox", "files", "conversations")


def boot_settings(project: Path) -> BootSettings:
    """A byte that is not text is passed over here, so that a run still gets its page, where a warning names it."""
    return BootSettings(**checked(unchecked(project)).get("boot", {}))


def soul_settings(project: Path) -> SoulSettings:
    return SoulSettings(**_tables(project).get("soul", {}))


def mirror_settings(project: Path) -> MirrorSettings:
    return MirrorSettings(**_tables(project).get("mirror", {}))


def outputs(project: Path) -> dict[str, Path]:
    """`mirror.outputs`, each with the file or the folder that holds it. Raises BadInput if a link leads outside."""
    found = {}
    for name in mirror_settings(project).outputs:
        fixed = name if "*" not in name else name.partition("*")[0].rpartition("/")[0]
        try:
            found[name] = locate(project, f"../{fixed}")
        except BadInput:
            message = f"In {NAME}, the output {name} leads outside the project's own files."
            raise BadInput(message, hint="Name a folder of the project's that is no link.") from None
    return found


def for_people(project: Path) -> list[str]:
    """The files that an agent can only propose changes to, from the project's root. It reads what it can."""
    tables: dict[str, Any] = {}
    with suppress(BadInput):
        tables = unchecked(project)
    boot, guards = tables.get("boot"), tables.get("guard")
    names = [FILE, *(name for usual in _USUAL_FILES.values() for name in usual)]
    for layer in _USUAL_FILES:
        names += boot[layer] if isinstance(boot, dict) and is_names(boot.get(layer)) else []
    for guard in guards if isinstance(guards, list) else ():
        names += [f"../{guard['script']}"] if isinstance(guard, dict) and is_names([guard.get("script")]) else []
    return list(dict.fromkeys(posixpath.normpath(f"{FOLDER}/{name}") for name in names))


def mcp_tools(project: Path) -> list[str]:
    """Those that a coding client gets besides the usual few."""
    return list(_tables(project).get("mcp", {}).get("tools", ()))


def mirror_switch(project: Path) -> bool | None:
    """`mirror.enabled`, or None. A mistake elsewhere in the file must not turn on a mirror that was turned off."""
    with suppress(BadInput):
        return mirror_settings(project).enabled
    with suppress(BadInput):
        if says_false(text.legible(read_bytes(project, FILE)), "mirror", "enabled"):
            return False
    return None


def says_false(source: str, table: str, key: str) -> bool:
    """Whether a config that may not be valid TOML plainly turns something off."""
    tables = re.findall(rf"^[ \t]*\[[ \t]*{table}[ \t]*\]([^[]*)", source, re.MULTILINE)
    return set(re.findall(rf"^[ \t]*{key}[ \t]*=[ \t]*(\w+)", "".join(tables), re.MULTILINE)) == {"false"}


def room_table(project: Path, name: str) -> Any:
    """A table as it was written, or None. The caller checks it, with `check_table`."""
    return _tables(project).get(name)


def _tables(project: Path) -> dict[str, Any]:
    if not is_present(project, FILE):
        return {}
    text.decode(content := read_bytes(project, FILE), NAME)
    return checked(_parsed(content))


def check_encoding(project: Path) -> None:
    if is_present(project, FILE):
        text.decode(read_bytes(project, FILE), NAME)


def unchecked(project: Path) -> dict[str, Any]:
    """What can be read of the tables, so that a stray byte switches no guard off. `check_encoding` reports it."""
    return _parsed(read_bytes(project, FILE)) if is_present(project, FILE) else {}


def _parsed(content: bytes) -> dict[str, Any]:
    import tomllib

    source = text.legible(content)
    try:
        return tomllib.loads(source)
    except RecursionError:
        raise BadInput(f"{NAME} is nested too deeply.", hint="No setting needs more than a list.") from None
    except ValueError as error:
        text.decode(content, NAME)
        raise BadInput(f"{NAME} is not valid TOML: {error}.", hint=_syntax_hint(source, str(error))) from None


def checked(tables: dict[str, Any]) -> dict[str, Any]:
    """Check all the tables, whichever is wanted, since a misspelt one would otherwise read as absent."""
    for name, table in tables.items():
        if name in _TABLES:
            check_table(name, table, _TABLES[name])
        elif name not in _ROOM_TABLES:
            raise _unknown("", name, [*_TABLES, *_ROOM_TABLES])
    return tables


def _syntax_hint(source: str, problem: str) -> str:
    place, lines = re.search(r"at line (\d+)", problem), source.split("\n")
    line = lines[int(place[1]) - 1] if place else lines[-1]
    if re.search("[\u2018\u2019\u201c\u201d]", line):
        return 'Use straight quotes, as in "soul.md".'
    if "\u00a0" in line:
        return "The line has a no-break space, as text from a web page does. Type it again."
    if "\\" in line:
        return "Write paths with forward slashes."
    return f"Fix this line: {text.one_line(line)}" if line.strip() else "Close the quote or bracket that is open."


def check_table(name: str, table: Any, settings: Mapping[str, Setting]) -> None:
    if not isinstance(table, dict):
        raise BadInput(f"In {NAME}, {name} is not a table.", hint=f"Write [{name}] on a line of its own.")
    for key, value in table.items():
        if key not in settings:
            raise _unknown(f"{name}.", key, settings)
        if not settings[key].accepts(value):
            raise BadInput(
                f"In {NAME}, {name}.{key} is {text.one_line(repr(value), 60)}, which is not {settings[key].name}.",
                hint=f"Write it like this: {key} = {settings[key].example}",
            )


def _unknown(prefix: str, key: str, known: Iterable[str]) -> BadInput:
    """The error for an unknown key, which may be misspelt, or under the wrong table, or both."""
    import difflib

    homes = {each: f"{each} under [{table}]" for table, settings in _TABLES.items() for each in settings}
    homes |= {each: prefix + each for each in known}
    close = difflib.get_close_matches(key[:100].lower(), homes, n=1)
    hint = f"Did you mean {homes[close[0]]}?" if close else f"The keys here are: {', '.join(known)}."
    return BadInput(f"{NAME} has an unknown key, {text.one_line(prefix + key)!r}.", hint=hint)


@dataclass(frozen=True)
class Document:
    """A file that the config names, such as the soul."""

    name: str  # as the config has it: relative to .coldboot/
    text: str
    sha256: str  # of the file as it is saved


def documents(project: Path, layer: str, names: list[str] | None) -> list[Document]:
    """The files that the config names for a layer, or else the usual ones that exist. One that is not UTF-8 says so."""
    if names is None:
        names = [name for name in _USUAL_FILES[layer] if is_present(project, name)]
    return [document(project, name, text.decode_to_show) for name in dict.fromkeys(names)]


def document(project: Path, name: str, decode: Callable[[bytes, str], str] = text.decode) -> Document:
    content = read_bytes(project, name)
    return Document(name, decode(content, f"{FOLDER}/{name}"), sha256(content).hexdigest())


def is_present(project: Path, name: str) -> bool:
    """Whether a file in .coldboot/ exists. A broken link counts, since someone meant there to be a file."""
    path = project / FOLDER / name
    return path.is_symlink() or path.exists()


def locate(project: Path, name: str) -> Path:
    """Where a name relative to .coldboot/ leads, if that is one of the project's own files."""
    try:
        path = (project / FOLDER / disk.check_nameable(name)).resolve()
    except (OSError, RuntimeError) as error:  # RuntimeError is a loop of links
        raise _unreadable(name, error) from None
    # Folded, since .GIT is .git on a Mac.
    steps = [step.casefold() for step in path.relative_to(project).parts] if path.is_relative_to(project) else None
    if steps is None or ".git" in steps or (FOLDER, "state") in pairwise(steps):
        raise BadInput(f"{name} leads outside the project's own files.", hint=f"Keep a copy of it in {FOLDER}/.")
    return path


def read_bytes(project: Path, name: str) -> bytes:
    path = locate(project, name)
    try:
        if not path.is_file():
            raise _missing(project, name)
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise _unreadable(name, error) from None
    if len(content) > MAX_FILE_BYTES:
        raise BadInput(f"{FOLDER}/{name} is over {MAX_FILE_BYTES >> 20} MiB.", hint="Shorten it.")
    return content


def _missing(project: Path, name: str) -> BadInput:
    if (project / FOLDER / name).exists():
        return BadInput(f"{FOLDER}/{name} is not a file.", hint=f"Name each file by itself in {NAME}.")
    if (project / name).is_file():
        hint = f'Paths in {NAME} start from {FOLDER}/, so write "../{name}".'
    else:
        hint = f"Write it, or take it out of {NAME}."
    return BadInput(f"{FOLDER}/{name} is missing.", hint=hint)


def _unreadable(name: str, error: Exception) -> BadInput:
    return BadInput(f"{FOLDER}/{name} cannot be read: {error}.", hint="Check the file and its permissions.")
