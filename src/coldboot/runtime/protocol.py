"""What a kernel and its host say to each other. All of it is plain data, so it can cross to a worker.

Values that share objects are stored together as a *unit*, which is known by its address. The kernel's heap holds
them by *name*: that of a variable, the key of a class that a cell defined, or the name of a setting.
"""

import json
from dataclasses import asdict, dataclass
from typing import Any, NotRequired, Protocol, Self, TypedDict

from coldboot.base.errors import LoadError, Untrusted
from coldboot.runtime.output import Redactions

Bytes = bytes | bytearray | memoryview

# An exception with this attribute set to True ends a cell early, with success. Stored code sets it.
COMPLETES_CELL = "completes_cell"


# Names

CLASS_PREFIX = "<class "  # and then the class's name and a random id
_SETTING_PREFIX = "<setting "  # and then the setting's key
FIGURE_KEY = "figure"  # how the setting of each open figure begins, before its number
# What Python itself keeps in a module. These are never variables.
RESERVED = frozenset(
    {"__name__", "__doc__", "__package__", "__loader__", "__spec__", "__builtins__"}
    | {"__annotations__", "__warningregistry__", "__conditional_annotations__", "__annotate__"}
)


def is_variable_name(name: object) -> bool:
    """Whether a value can be stored under this name. It need not be an identifier."""
    return (
        isinstance(name, str)
        and bool(name.strip())
        and len(name) <= 255
        and name.isprintable()
        and not name.startswith((CLASS_PREFIX, _SETTING_PREFIX))
    )


def is_class_key(name: str) -> bool:
    return name.startswith(CLASS_PREFIX)


def class_name_in(key: str) -> str:
    return key.split()[1]


def is_setting(name: str) -> bool:
    return name.startswith(_SETTING_PREFIX)


def setting_name(key: str) -> str:
    return f"{_SETTING_PREFIX}{key}>"


def setting_key(name: str) -> str:
    return name.removeprefix(_SETTING_PREFIX).removesuffix(">")


# Addresses

RECIPE = "recipe:"  # before the address of a recipe, which a derived variable has in place of a unit
UNTRUSTED = "untrusted:"  # before the address of what a sandbox wrote, for a kernel that must not unpickle or run it


class IsDerived(LoadError):
    """A name has no stored value, only the address of a recipe."""

    def __init__(self, name: str, address: str) -> None:
        super().__init__(f"{name!r} is derived, and cannot be built here.", hint="Read it in a cell.")
        self.address = address


def untrusted(what: str, why: str) -> Untrusted:
    """The error for something that a sandbox wrote and that cannot be used outside one."""
    return Untrusted(
        f"A sandbox wrote {what}, and {why}.",
        hint="Use it in a sandbox, turn it into plain data there (JSON types, arrays, tables), or define it again. "
        "trust=True, or --trust, loads it here and runs any code that is in it.",
    )


def untrusted_recipe(name: str) -> Untrusted:
    return untrusted(f"the recipe of {name!r}", "building it here would run that code")


# What the kernel asks of the host


class Export(TypedDict):
    """Where a name that a skill exports comes from."""

    skill: str
    file: str  # relative to the project, or starting with ~
    names: list[str]  # all that the file exports
    source: str  # the address of its text


class Host(Protocol):
    """A cell's transaction, as its kernel sees it."""

    def locate(self, names: list[str], depend: bool) -> list[str | None]:
        """The address of each name's unit. With `depend`, the commit fails if one has moved."""

    def versions(self, names: list[str]) -> dict[str, str | None]:
        """For each name, something that changes when its value does. The commit fails if one has moved."""

    def building(self, has_begun: bool) -> None:
        """Say that a recipe has begun or ended. While one runs, the workspace is out of its reach."""

    def names(self, prefix: str) -> list[str]:
        """The variables whose names start with `prefix`."""

    def submodules(self, package: str) -> list[str]:
        """Those of a package that cells have imported."""

    def export(self, name: str) -> Export | None:
        """Where a name comes from, if an active skill exports it."""

    def fetch(self, address: str) -> Bytes:
        """Read a blob."""

    def put(self, data: Bytes) -> str:
        """Add a blob, and return its address."""

    def put_list(self, addresses: list[str]) -> str:
        """Return one address that stands for these blobs, in their order."""

    def listed(self, address: str) -> list[str]:
        """The reverse of `put_list`."""

    def claim(self, path: str, is_whole: bool, keeper: str) -> str:
        """Say that a file is about to be written, and learn if that is refused. `kernel/writes.py` has the rest."""

    def reading(self, path: str) -> None:
        """Say that a file is about to be read."""


# Derived variables


@dataclass(frozen=True)
class Recipe:
    """A derived variable's code, and the files that were declared as its inputs. It is stored as JSON in a blob."""

    name: str
    code: str
    files: list[str]

    def dump(self) -> bytes:
        return json.dumps(asdict(self)).encode()

    @classmethod
    def load(cls, stored: Bytes) -> Self:
        return cls(**json.loads(bytes(stored)))


@dataclass(frozen=True)
class BuildRequest:
    """Work for a kernel that is no cell, and changes nothing: to try a new recipe, or to copy a derived value."""

    name: str
    address: str
    wants_copy: bool


class FileState(TypedDict):
    """How a file, a folder or the matches of a pattern were at one moment."""

    content: str  # a hash
    stamp: str | None  # a hash of sizes and times. While it holds, the content is not read again
    direct: NotRequired[bool]  # a sandbox chose the path, so no link in it is followed


class BuildRecord(TypedDict):
    """What a derived variable was built from, and the description of what came out."""

    inputs: dict[str, str | None]  # as `Host.versions` gave them
    files: dict[str, FileState]
    about: dict[str, Any]


class Build(TypedDict):
    """A build that took place during a cell."""

    address: str  # of the recipe
    sighting: BuildRecord
    redacted: Redactions


# What the kernel reports


class Member(TypedDict):
    """A name in a unit that is being written."""

    changed: bool  # false if it only moved because a value that it shares objects with changed
    about: dict[str, Any]
    outline: dict[str, Any]
    lost: str | None


class UnitWrite(TypedDict):
    """A unit whose blobs the kernel has given to the host."""

    address: str
    blobs: list[str]
    fingerprint: str | None  # of its bytes, where its address depends on its history too
    members: dict[str, Member]
    imported: bool  # the value is found by name, so binding it again changes nothing


class Changes(TypedDict):
    """What a cell did to the names in the heap."""

    units: list[UnitWrite]
    deleted: list[str]
    lost: dict[str, str]  # the names that are not stored whole, and why
    redacted: Redactions  # from descriptions


class Failure(TypedDict):
    """The exception that ended a cell or a build."""

    type: str
    message: str
    traceback: str
    hint: str | None
    stopped_at: NotRequired[str]  # if the host stopped it: the traceback without its last line
    first_cause: NotRequired[str]  # for a build: the traceback of the exception in the recipe's own lines


class Figure(TypedDict):
    """A picture of a figure that a cell drew on."""

    title: str
    png: str | None  # in base64. None if it could not be drawn, or is one too many
    names: list[str]  # the variables that hold it, or a part of it


class CellOutcome(TypedDict):
    """How a cell or a build ended."""

    error: Failure | None
    value: NotRequired[str | None]  # the repr of its last expression
    inputs: NotRequired[list[str]]  # the variables that it read
    changes: NotRequired[Changes]
    ambient: NotRequired[dict[str, Any]]  # the settings that it changed and that are stored as JSON
    imports: NotRequired[list[str]]  # the submodules that it imported
    sources: NotRequired[dict[str, int]]  # the files of the user's modules that it imported, with their times
    figures: NotRequired[list[Figure]]
    derived: NotRequired[dict[str, BuildRecord]]  # the derived variables that it read, as it read them
    builds: NotRequired[dict[str, Build]]
    copy: NotRequired[dict[str, str]]  # the units of the derived value that a `BuildRequest` wanted
    process_ended: NotRequired[bool]  # the engine adds this: its worker has gone
