"""What a sandbox says that its cell did, checked before any of it is written or shown."""

import json
import re
from typing import Any, NotRequired, TypedDict

from coldboot.base.data import Malformed, conforms, require
from coldboot.base.errors import Error
from coldboot.runtime.engines import CellRequest
from coldboot.runtime.protocol import (
    RECIPE,
    RESERVED,
    Build,
    BuildRequest,
    CellOutcome,
    Changes,
    FileState,
    Host,
    Member,
    Recipe,
    is_class_key,
    is_setting,
    is_variable_name,
)
from coldboot.runtime.values.descriptions import MAX_CELLS, MAX_DEPTH, numbered
from coldboot.runtime.values.units import blobs_of
from coldboot.store.blobs import is_list

_ADDRESS = re.compile("[0-9a-f]{64}")
_LONGEST_NAME = 255
_LONGEST_SUMMARY = 1000
_LARGEST_DESCRIPTION = 1 << 20
_MOST_SETTINGS, _MOST_FIGURES = 16, 1000
_Chunks = list[tuple[str, int, str]]

# The shapes of descriptions, outlines and manifests.


class _About(TypedDict):
    type: str
    summary: str
    size: int
    shape: NotRequired[list[int]]
    columns: NotRequired[list[str]]
    dtypes: NotRequired[list[str]]


class _Items(TypedDict):
    noun: str
    length: int
    items: dict[str, str]
    digests: dict[str, str | None]
    inner: dict[str, dict[str, Any]]


class _Head(TypedDict):
    columns: list[str]
    index: list[str] | None
    rows: list[list[str]]


class _Table(TypedDict):
    block: int
    columns: dict[str, list[str] | None]
    index: NotRequired[list[str] | None]
    rest: NotRequired[dict[str, str | None]]
    head: NotRequired[_Head]


class _Data(TypedDict):
    stream: _Chunks
    buffers: list[_Chunks]


class _Manifest(TypedDict):
    names: list[str]
    stream: _Chunks | str
    arrays: list[_Chunks]
    buffers: list[_Chunks]
    data: _Data


def validated(outcome: Any, request: CellRequest, most_bytes: int) -> CellOutcome:
    """The outcome, if all of it is in order. `most_bytes` bounds what reading one of its values can allocate.

    Raises:
        Malformed: and then nothing of it may be used.
    """
    require(conforms(outcome, CellOutcome), "an outcome of the wrong shape")
    checked: CellOutcome = outcome
    if checked["error"] is None:
        require(_parts_due(request.code) <= checked.keys(), "an outcome that is not whole")
        if isinstance(request.code, BuildRequest):
            made = checked.get("copy" if request.code.wants_copy else "builds") or {}
            require(request.code.name in made, "nothing for the recipe that it was given")  # type: ignore[operator]
    if "changes" in checked:
        _check_changes(checked["changes"], request.host, most_bytes)
    for name, address in checked.get("copy", {}).items():
        require(
            name in _check_unit(address, request.host, most_bytes)[0], "a value that does not hold the names it lists"
        )
    _check_the_rest(checked)
    checked["builds"] = _builds(checked.get("builds", {}), request)
    return checked


def _parts_due(code: str | BuildRequest) -> set[str]:
    if isinstance(code, BuildRequest):
        return {"copy" if code.wants_copy else "inputs"}
    return {"inputs", "value", "changes", "ambient", "imports"}


def is_plain_address(text: str) -> bool:
    return bool(_ADDRESS.fullmatch(text)) and not is_list(text)


def _is_key(name: str) -> bool:
    return name.isprintable() and 0 < len(name.strip()) <= len(name) <= _LONGEST_NAME


def _is_variable(name: str) -> bool:
    return (is_variable_name(name) and name not in RESERVED) or (is_setting(name) and _is_key(name))


def _is_small(value: object) -> bool:
    """Whether a value is small, and is JSON, which is less than the channel carries."""
    try:
        return len(json.dumps(value, allow_nan=False)) <= _LARGEST_DESCRIPTION
    except (TypeError, ValueError):
        return False


def _check_the_rest(outcome: CellOutcome) -> None:
    ambient = outcome.get("ambient", {})
    require(len(ambient) <= _MOST_SETTINGS and all(map(_is_small, ambient.values())), "settings that are too large")
    names = [*ambient, *outcome.get("imports", []), *outcome.get("inputs", []), *outcome.get("builds", {})]
    for name, build in outcome.get("derived", {}).items():
        _check_about(build["about"])
        require(_is_small(build), "a build that is too large")
        names += [name, *build["inputs"]]
    require(all(map(_is_key, names)), "a name that cannot be one")
    require(len(outcome.get("figures", [])) <= _MOST_FIGURES, "too many figures")


def _check_changes(changes: Changes, host: Host, most_bytes: int) -> None:
    require(all(map(_is_variable, changes["deleted"])), "a name that cannot be one")
    require(_is_small(changes["lost"]) and _is_small(changes["redacted"]), "notices that are too long")
    for unit in changes["units"]:
        require(all(map(_ADDRESS.fullmatch, unit["blobs"])), "an address that is none")
        names, used = _check_unit(unit["address"], host, most_bytes)
        require(names == list(unit["members"]), "a value that does not hold the names it lists")
        require(used == set(unit["blobs"]), "a value that is not made of the blobs it lists")
        for name, member in unit["members"].items():
            if is_class_key(name):
                require(_is_key(name) and not member["about"] and not member["outline"], "a class of the wrong shape")
            else:
                require(_is_variable(name), "a name that cannot be one")
                _check_member(member)


def _check_unit(address: str, host: Host, most_bytes: int) -> tuple[list[str], set[str]]:
    """Check a unit's manifest, and return its names and its blobs."""
    require(_ADDRESS.fullmatch(address), "an address that is none")
    manifest = _json_at(address, host)
    require(conforms(manifest, _Manifest), "a manifest of the wrong shape")
    plain = [chunk for segment in (manifest["data"]["stream"], *manifest["data"]["buffers"]) for chunk in segment]
    require(sum(abs(length) for _, length, _ in plain) <= most_bytes, "a value larger than its memory")
    return manifest["names"], {address, *blobs_of(manifest)}


def _json_at(address: str, host: Host) -> Any:
    try:
        return json.loads(bytes(host.fetch(address)))
    except (Error, ValueError, RecursionError):
        raise Malformed("an address that leads to no manifest") from None


def _check_about(about: dict[str, Any]) -> None:
    require(conforms(about, _About) and _is_small(about), "a description of the wrong shape")
    require(all(0 <= each < 1 << 63 for each in [about["size"], *about.get("shape", [])]), "a size that is none")
    for text in ("type", "summary"):
        about[text] = _line(about[text])


def _line(text: str) -> str:
    """A text as one printable line, since it goes into every boot."""
    return " ".join(text.encode(errors="backslashreplace").decode().split())[:_LONGEST_SUMMARY]


def _check_member(member: Member) -> None:
    _check_about(member["about"])
    member["lost"] = member["lost"] and _line(member["lost"])
    outline = member["outline"]
    fits = outline == {"whole": True} or _fits_items(outline) or _fits_table(outline, member["about"])
    if not (fits and _is_small(outline)):
        member["outline"] = {}  # it only adds detail to a diff


def _fits_items(outline: dict[str, Any], depth: int = 0) -> bool:
    is_shaped = depth <= MAX_DEPTH and conforms(outline, _Items)
    return is_shaped and all(_fits_items(each, depth + 1) for each in outline["inner"].values())


def _fits_table(outline: dict[str, Any], about: dict[str, Any]) -> bool:
    if not (conforms(outline, _Table) and about.get("shape") and 0 <= outline["block"] < 1 << 63):
        return False
    names, block = numbered(about.get("columns", [""])), outline["block"]
    pieces = -(-about["shape"][0] // max(block, 1))
    columns = [*outline["columns"].values(), outline.get("index")]
    is_whole = all(column is None or len(column) == pieces for column in columns)
    if not block and (pieces > MAX_CELLS or None in outline["columns"].values()):
        return False
    return is_whole and len(names) == len(about.get("dtypes", ())) and outline["columns"].keys() <= set(names)


def _builds(builds: dict[str, Build], request: CellRequest) -> dict[str, Build]:
    known = dict(zip(builds, request.host.locate(list(builds), False), strict=True))
    if isinstance(request.code, BuildRequest):
        known[request.code.name] = request.code.address
    for name, build in builds.items():
        require(build["address"] == known[name], "another recipe than it was given")
    return {name: _build(build, request) for name, build in builds.items()}


def _build(build: Build, request: CellRequest) -> Build:
    """A build, with only the files that were declared or given to the sandbox: reading commands will hash them."""
    sighting, host = build["sighting"], request.host
    _check_about(sighting["about"])
    require(_is_small(sighting) and _is_small(build["redacted"]), "a build that is too large")
    require(all(map(_is_key, sighting["inputs"])), "a name that cannot be one")
    recipes = [build["address"], *host.locate(list(sighting["inputs"]), False)]
    addresses = [each.removeprefix(RECIPE) for each in recipes if each and each.startswith(RECIPE)]
    declared = {path for address in addresses for path in Recipe.load(host.fetch(address)).files}
    sighting["files"] = {
        path: FileState(content=seen["content"], stamp=seen["stamp"], direct=path not in declared)
        for path, seen in sighting["files"].items()
        if path in declared or (path.isprintable() and request.can_watch(path))
    }
    return build
