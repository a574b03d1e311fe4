"""Variables as records in the store: a kernel's view of a transaction, and the records of derived variables.

A variable's record names its `unit`, and describes the value in `about` and `outline`. A derived one's has a `recipe`
in place of a value.
"""

import builtins
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from coldboot.base.errors import Error, StoreError
from coldboot.base.rights import KEEPERS
from coldboot.base.system import ospath
from coldboot.base.text import one_line
from coldboot.runtime import output
from coldboot.runtime.kernel.recipe_files import file_state
from coldboot.runtime.protocol import (
    FIGURE_KEY,
    RECIPE,
    UNTRUSTED,
    Build,
    BuildRecord,
    Bytes,
    Changes,
    Export,
    FileState,
    Member,
    Recipe,
    UnitWrite,
    class_name_in,
    is_class_key,
    is_setting,
    is_variable_name,
    setting_key,
)
from coldboot.store import blob_lists, chain
from coldboot.store.branches import EITHER, FINGERPRINT
from coldboot.store.kinds import ABSENT, EMPTY, Facts, Kind
from coldboot.store.model import Author, Point, Record, Space
from coldboot.store.queries import Queries
from coldboot.store.session import Session
from coldboot.store.store import Store
from coldboot.store.transaction import Mode, Transaction

VARIABLES = Space("var")
CLASSES = Space("class")  # those that cells defined, by key
AMBIENT = Space("ambient")  # settings
IMPORTS = Space("import")  # the submodules that cells imported, which loading their package imports again
EXPORTS = Space("export")  # the names that active skills give
BUILDS = Space("build", history=True)  # by a recipe's address: its last few builds, the newest first
RUNS_CODE = [space.name for space in (VARIABLES, CLASSES, AMBIENT, IMPORTS, EXPORTS)]  # using them runs their author's
_Content = TypeVar("_Content")
_OF_SANDBOXES = "sandbox "  # before the keys of their settings and imports, which would steer a process outside
_MOST_ITEMS_IN_A_RECORD = 8
_KEPT_BUILDS = 4  # so that an undo, or work on another branch, does not make a description look stale


def is_derived(record: Record) -> bool:
    return "recipe" in record.value


def is_sandboxed(record: Record) -> bool:
    return "sandboxed" in record.value


def is_in_heap(setting: object) -> bool:
    """Whether a setting is stored as a variable is, and not as JSON."""
    return isinstance(setting, dict) and isinstance(setting.get("outline"), dict)


def written_by(record: Record) -> int:
    """The entry that gave a variable its value. A later one may have moved it to another unit, or put it back."""
    return int(record.value.get("since") or record.origin)


def outlined(queries: Queries, record: Record) -> dict[str, Any]:
    """A variable's record as a dict, with all of its outline."""
    value: dict[str, Any] = record.value
    if "blob" not in (outline := value["outline"]):
        return value
    return value | {"outline": json.loads(bytes(queries.blob(outline["blob"]))) | {"length": outline["length"]}}


def address_of(record: Record) -> str:
    unit: str = record.value["unit"]
    return RECIPE + unit if is_derived(record) else unit


def _is_pyplots(space: Space, key: str) -> bool:
    """Whether a key is that of an open figure, or of their order."""
    return space == AMBIENT and key.removeprefix(_OF_SANDBOXES).startswith(FIGURE_KEY)


class TransactionHost:
    """A cell's transaction: it answers the kernel, as `protocol.Host`, and writes the changes that the kernel reports.

    Args:
        in_sandbox: the kernel is in one, so what it writes is marked.
        trust: the kernel may load what a sandbox wrote, although it is not in one.
    """

    def __init__(self, transaction: Transaction, *, in_sandbox: bool = False, trust: bool = False) -> None:
        self.transaction = transaction
        self.in_sandbox = in_sandbox
        self.fault: StoreError | None = None  # such as a full disk, which is no fault of the cell
        self.recipes_running = 0
        self.on_claim: Callable[[str, bool, str], str] | None = None
        self.on_read: Callable[[str], None] | None = None
        self.has_written_settings = False
        self._loads_anything = in_sandbox or trust
        self._prefix = _OF_SANDBOXES if in_sandbox else ""
        self._seen: dict[str, Record | None] = {}

    # What the kernel asks

    def locate(self, names: list[str], depend: bool) -> list[str | None]:
        return [self._address_for_kernel(self._read(name, depend)) for name in names]

    def versions(self, names: list[str], *, depend: bool = True) -> dict[str, str | None]:
        return {name: self._version(name, depend) for name in names}

    def building(self, has_begun: bool) -> None:
        self.recipes_running += 1 if has_begun else -1

    def names(self, prefix: str) -> list[str]:
        return self.transaction.keys(VARIABLES, prefix)

    def submodules(self, package: str) -> list[str]:
        keys = self.transaction.keys(IMPORTS, f"{package}.")
        if self._loads_anything:
            keys += self.transaction.keys(IMPORTS, f"{_OF_SANDBOXES}{package}.")
        return [key.removeprefix(_OF_SANDBOXES) for key in keys]

    def export(self, name: str) -> Export | None:
        record = self.transaction.get(EXPORTS, name) if name.isidentifier() else None
        if record is None or record.erased:
            return None
        value = record.value
        return Export(skill=value["skill"], file=value["file"], names=value["names"], source=record.blobs[0])

    def fetch(self, address: str) -> Bytes:
        return self.transaction.blob(address)

    def put(self, data: Bytes) -> str:
        return self._added(self.transaction.add_blob, data)

    def put_list(self, addresses: list[str]) -> str:
        return self._added(self.transaction.add_list, addresses)

    def _added(self, add: Callable[[_Content], str], content: _Content) -> str:
        try:
            return add(content)
        except StoreError as error:
            self.fault = error
            raise

    def listed(self, address: str) -> list[str]:
        return blob_lists.unfold(address, self.fetch)

    def claim(self, path: str, is_whole: bool, keeper: str) -> str:
        is_sound = "\0" not in path and (not path or (ospath.isabs(path) and path == ospath.normpath(path)))
        # A sandbox can send anything. And what a recipe writes is no part of the cell that happened to need its value.
        if self.on_claim and is_sound and keeper in ("", *KEEPERS) and not self.recipes_running:
            return self.on_claim(path, is_whole, keeper)
        return ""

    def reading(self, path: str) -> None:
        if self.on_read:
            self.on_read(path)

    def distrusts(self, record: Record) -> bool:
        """Whether the kernel must not unpickle or run what a record holds."""
        return is_sandboxed(record) and not self._loads_anything

    def _address_for_kernel(self, record: Record | None) -> str | None:
        if record is None:
            return None
        return UNTRUSTED + address_of(record) if self.distrusts(record) else address_of(record)

    def _version(self, name: str, depend: bool) -> str | None:
        if record := self._read(name, depend):
            return address_of(record)
        export = None if name in vars(builtins) else self.export(name)
        return export["source"] if export else None

    def _read(self, name: str, depend: bool) -> Record | None:
        # Every cell runs under the settings, so to depend on them would make any change to one a conflict for all.
        read = self.transaction.get if depend and not is_setting(name) else self.transaction.peek
        self._seen[name] = record = read(*self._place(name)) if name.isprintable() else None
        return record

    def _place(self, name: str) -> tuple[Space, str]:
        """The space and key of a name in the heap."""
        if is_setting(name):
            return AMBIENT, self._prefix + setting_key(name)
        return CLASSES if is_class_key(name) else VARIABLES, name

    # Before and after the cell

    def stored_settings(self) -> dict[str, Any]:
        """Each setting by key: its JSON, or the address of its unit. An open figure has only its key."""
        stored: dict[str, Any] = {}
        for key in self.transaction.keys(AMBIENT):
            if key.startswith(_OF_SANDBOXES) != self.in_sandbox:
                continue
            name = key.removeprefix(self._prefix)
            if name.startswith(f"{FIGURE_KEY} "):  # there may be many
                stored[name] = None
            elif record := self.transaction.peek(AMBIENT, key):
                stored[name] = {"unit": record.value["unit"]} if is_in_heap(record.value) else record.value
        return stored

    def seen(self, name: str) -> Record | None:
        return self._seen.get(name)

    @property
    def names_seen(self) -> list[str]:
        return list(filter(is_variable_name, self._seen))

    def writers_of(self, names: list[str]) -> dict[str, int]:
        """For each of these variables that the kernel read, the entry that wrote what it read."""
        return {name: written_by(record) for name in names if (record := self._seen.get(name))}

    def write(self, changes: Changes, mode: Mode = Mode.CHECKED) -> list[str]:
        """Put a kernel's changes in the transaction, and return the variables that changed."""
        changed = list(changes["deleted"])
        for name in changes["deleted"]:
            space, key = self._place(name)
            self.has_written_settings |= space == AMBIENT
            self.transaction.delete(space, key, mode=Mode.BLIND if _is_pyplots(space, key) else Mode.CHECKED)
        for unit in changes["units"]:
            changed += [name for name, member in unit["members"].items() if self._write(name, member, unit, mode)]
        return sorted(name for name in changed if not is_class_key(name) and not is_setting(name))

    def write_settings(self, settings: dict[str, Any], imports: list[str]) -> None:
        """Put the settings that are JSON in the transaction, and the submodules that the cell imported."""
        for name, value in settings.items():
            self._put(AMBIENT, self._prefix + name, value, Mode.IDEMPOTENT)
        for name in imports:
            self.transaction.put(IMPORTS, self._prefix + name, None, mode=Mode.IDEMPOTENT)

    def marked(self, record: dict[str, Any]) -> dict[str, Any]:
        """A variable's record, with the mark of a sandbox if the kernel is in one."""
        return record | {"sandboxed": True} if self.in_sandbox else record

    def _write(self, name: str, member: Member, unit: UnitWrite, mode: Mode) -> bool:
        """Returns whether its value changed."""
        space, key = self._place(name)
        outline, outline_blobs = self._set_aside(member["outline"])
        record = self.marked(
            {"unit": unit["address"], "about": member["about"], "outline": outline, "lost": member["lost"]}
        )
        if unit["fingerprint"] and not self.in_sandbox:
            record[FINGERPRINT] = unit["fingerprint"]
        old = self.transaction.peek(space, key) if unit["imported"] or not member["changed"] else None
        if old and unit["imported"] and self._is_same_import(old, unit["address"]):
            return False
        if old and not unit["imported"]:
            record["since"] = written_by(old)
        if unit["imported"] or space == AMBIENT:
            mode = Mode.IDEMPOTENT  # two cells that import the same module, or choose the same options, do not disagree
        self._put(space, key, record, mode, [*unit["blobs"], *outline_blobs])
        return member["changed"]

    def _set_aside(self, outline: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
        """Move the first items of a container to a blob, which its versions then share for as long as it only grows."""
        if len(outline.get("items", ())) < _MOST_ITEMS_IN_A_RECORD:
            return outline, []
        address = self.put(chain.to_json({part: outline[part] for part in outline if part != "length"}).encode())
        return {"length": outline["length"], "blob": address}, [address]

    def _put(self, space: Space, key: str, value: object, mode: Mode, blobs: Iterable[str] = ()) -> None:
        self.has_written_settings |= space == AMBIENT
        tag = ""
        if _is_pyplots(space, key):  # two writers that both draw do not disagree: the last has its figures open
            tag, mode = EITHER, Mode.BLIND
        elif space == AMBIENT and key.endswith("random"):  # a merge may keep either branch's stream
            tag = EITHER
        self.transaction.put(space, key, value, tag=tag, blobs=blobs, mode=mode)

    def _is_same_import(self, old: Record, address: str) -> bool:
        if old.value["unit"] == address:
            return True
        if not self.in_sandbox or is_sandboxed(old):
            return False
        # A sandbox's manifest has more in it. If it imports what the host has imported, the name stays the host's.
        was, now = (json.loads(bytes(self.fetch(each))).get("stream") for each in (old.value["unit"], address))
        return bool(was == now)


class CopyingHost(TransactionHost):
    """A host that keeps what it is given in memory, to carry a derived value from the kernel to `ws.vars`."""

    def __init__(self, transaction: Transaction, *, in_sandbox: bool = False, trust: bool = False) -> None:
        super().__init__(transaction, in_sandbox=in_sandbox, trust=trust)
        self._trust = trust
        self._units: dict[str, str] = {}
        self._blobs: dict[str, Bytes] = {}

    def hand_over(self, units: dict[str, str]) -> None:
        """From here on it serves `ws.vars`, which is outside any sandbox. `units` has the address of each name's."""
        prefix = UNTRUSTED if self.in_sandbox and not self._trust else ""
        self._units = {name: prefix + address for name, address in units.items()}
        self._loads_anything = self._trust

    def put(self, data: Bytes) -> str:
        address = f"{len(self._blobs):064x}"
        self._blobs[address] = data
        return address

    def put_list(self, addresses: list[str]) -> str:
        root, lists = blob_lists.fold(addresses)
        self._blobs |= lists
        return root

    def fetch(self, address: str) -> Bytes:
        return self._blobs[address] if address in self._blobs else super().fetch(address)

    def locate(self, names: list[str], depend: bool) -> list[str | None]:
        return [self._units.get(name, at) for name, at in zip(names, super().locate(names, depend), strict=True)]


# Derived variables
#
# The recipe is state, and the record of each build is history. So a rebuild is nothing to undo and nothing to conflict
# with, and a reading command can tell whether a description still holds by comparing addresses and files.


class DeriveFacts(Facts):
    changed: Sequence[str]  # the one variable
    inputs: Mapping[str, int] = EMPTY  # the variables that it was built from, each with the entry that wrote it
    read: Sequence[int] = ()
    sandboxed: bool = False


class RebuildFacts(Facts):
    rebuilt: Sequence[str]
    read: Sequence[int] = ()


DERIVE = Kind("derive", DeriveFacts, "A variable was defined by a recipe.")
REBUILD = Kind("rebuild", RebuildFacts, "Derived variables were built from new inputs, and described again.")


def commit_recipe(host: TransactionHost, recipe: Recipe, build: Build, inputs: list[str]) -> int:
    """Commit a recipe that has just been built. Only its blob has the code as it was given: the rest is redacted."""
    transaction, redacted = host.transaction, dict(build["redacted"])
    with output.noting_redactions(redacted, "code"):
        code = output.without_secrets(recipe.code)
    address = build["address"].removeprefix(RECIPE)
    record = {
        "unit": address,
        "about": {"type": "recipe", "summary": f"derived from `{one_line(code)}`", "size": 0},
        "outline": {},
        "lost": None,
        "recipe": code,
        "sighting": build["sighting"],
    }
    transaction.put(VARIABLES, recipe.name, host.marked(record), blobs=[address])
    transaction.attach("code", code)
    facts = DeriveFacts(
        changed=[recipe.name],
        inputs=host.writers_of(inputs),
        read=sorted(set(transaction.origins.values())),
        sandboxed=host.in_sandbox or ABSENT,
    )
    seq = transaction.commit(DERIVE, f"derived {recipe.name}: {one_line(code, 60)}", facts)
    output.warn_of_redactions(seq, redacted)
    return seq


def record_rebuilds(session: Session, builds: dict[str, Build]) -> None:
    """Journal the builds whose inputs are new. If that fails, the variables only go on looking stale."""
    if not builds:
        return
    with suppress(Error), session.begin() as transaction:
        rebuilt, read, redacted = [], set[int](), output.Redactions()
        for name, build in builds.items():
            record = transaction.peek(VARIABLES, name)
            if record is None or RECIPE + record.value["unit"] != build["address"]:
                continue
            known, new = _builds_of(transaction, record), build["sighting"]
            if not any(_covers(each, new) for each in known):
                transaction.put(BUILDS, record.value["unit"], [new, *known][:_KEPT_BUILDS], mode=Mode.BLIND)
                rebuilt.append(name)
                read.update(found.origin for each in new["inputs"] if (found := transaction.peek(VARIABLES, each)))
                redacted |= build["redacted"]
        if rebuilt:
            facts = RebuildFacts(rebuilt=rebuilt, read=sorted(read))
            seq = transaction.commit(REBUILD, f"rebuilt {one_line(', '.join(rebuilt))}", facts)
            output.warn_of_redactions(seq, redacted)


def files_of_recipe(transaction: Transaction, record: Record) -> list[str]:
    """Those that a derived variable's latest build read."""
    return list(_builds_of(transaction, record)[0]["files"])


def recipe_files_now(project: str, transaction: Transaction, record: Record) -> dict[str, bool]:
    """The same, each with whether it is still as it was then."""
    files = _builds_of(transaction, record)[0]["files"]
    return {path: file_state(project, path, was)["content"] == was["content"] for path, was in files.items()}


def freshness(project: str | None, transaction: Transaction, record: Record) -> tuple[BuildRecord, list[str]]:
    """The build that best describes a derived variable, and the inputs that have changed since it was made.

    Without a `project`, files are not looked at.
    """
    host, files = TransactionHost(transaction), dict[str, FileState]()

    def moved_since(build: BuildRecord) -> Iterator[str]:
        for name, version in host.versions(list(build["inputs"]), depend=False).items():
            if version != build["inputs"][name]:
                yield class_name_in(name) if is_class_key(name) else name
        if project is None:
            return
        for path, was in build["files"].items():
            if path not in files:
                files[path] = file_state(project, path, was)
            if files[path]["content"] != was["content"]:
                yield path

    newest, *older = _builds_of(transaction, record)
    moved = list(dict.fromkeys(moved_since(newest)))
    for build in older if moved else ():
        if not list(moved_since(build)):
            return build, []
    return newest, moved


def stale_at(store: Store, point: Point) -> Iterator[tuple[Record, list[str]]]:
    """Each variable that was stale at a point, with the inputs that had changed. Files are not part of a point."""
    names = {name for entry in store.entries(DERIVE) for name in entry.facts.changed}
    with Transaction(store, Author("")) as past:
        past.point = point
        for record in filter(None, (past.peek(VARIABLES, name) for name in sorted(names))):
            if is_derived(record) and (moved := freshness(None, past, record)[1]):
                yield record, moved


def _builds_of(transaction: Transaction, record: Record) -> list[BuildRecord]:
    """Those of a recipe that are on record, the newest first."""
    first: list[BuildRecord] = [record.value["sighting"]]
    later = transaction.peek(BUILDS, record.value["unit"])
    if later is None or later.erased:
        return first
    others: list[BuildRecord] = [each for each in later.value if each not in first]
    known = others + first if later.seq > record.origin else first + others
    # A build by a version that did not track opened files would look fresh whatever became of them.
    return [each for each in known if not _tracked_fewer_files(each, known[0])]


def _tracked_fewer_files(build: BuildRecord, newest: BuildRecord) -> bool:
    return build["inputs"] == newest["inputs"] and build["files"].keys() < newest["files"].keys()


def _covers(known: BuildRecord, new: BuildRecord) -> bool:
    """Whether a build adds nothing to a known one. A new stamp does: it spares readers from hashing that file."""
    if known["inputs"] != new["inputs"] or known["files"].keys() != new["files"].keys():
        return False
    pairs = ((known["files"][path], state) for path, state in new["files"].items())
    return all(was["content"] == now["content"] and now["stamp"] in (None, was["stamp"]) for was, now in pairs)
