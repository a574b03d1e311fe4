"""The values that this process has loaded, and what becomes of them when a cell succeeds or fails.

A unit is loaded on first use, and stays *warm* between cells. It is checked against the store each time a cell first
touches it. So a commit that failed, an undo and another process's write need no notice: the address no longer matches.

An *anchor* is an object of the host's, such as a provided one, which is stored by its name. An *outsider* is a module,
a thread or the host, when it holds a part of a value and so could change it behind a cell's back.
"""

import gc
import sys
import types
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from coldboot.base import libraries
from coldboot.base.errors import Damaged, LoadError
from coldboot.runtime.output import noting_redactions
from coldboot.runtime.protocol import (
    RECIPE,
    UNTRUSTED,
    Bytes,
    Changes,
    Host,
    IsDerived,
    Member,
    UnitWrite,
    is_class_key,
    is_setting,
    untrusted,
    untrusted_recipe,
)
from coldboot.runtime.source import HiddenAccess, reach_of
from coldboot.runtime.values import imported, traits
from coldboot.runtime.values.arrays import ChunkHashes
from coldboot.runtime.values.descriptions import Outlines, describe
from coldboot.runtime.values.imported import ModuleObject, refill
from coldboot.runtime.values.loader import EXPORT_ANCHOR, PlainLoader, SkillExports, UnitLoader, export_anchors
from coldboot.runtime.values.pickler import LiveObject, PickleContext
from coldboot.runtime.values.survey import Group, Survey
from coldboot.runtime.values.units import PickledGroup, Standalone, StoredUnit

_DATA_MODULES = frozenset(
    {"builtins", "collections", "copyreg", "datetime", "decimal", "zoneinfo", "dateutil"}
    | {"numpy", "pandas", "pyarrow", "coldboot"}
)


@dataclass(eq=False)
class Unit:
    """Loaded values that share objects, and what they looked like when they last matched the store."""

    address: str
    names: list[str]  # all that were stored in it, though some may since have been rebound
    values: dict[str, object]
    stored: StoredUnit
    broken: dict[str, str] = field(default_factory=dict)  # the names that did not load, and why
    fingerprint: str | None = None
    alone: dict[str, str | None] = field(default_factory=dict)  # the fingerprint of each value by itself
    classes: dict[str, type] = field(default_factory=dict)  # those of other units that it refers to
    anchors: dict[str, object] = field(default_factory=dict)  # the host's objects that it refers to
    is_plain_data: bool = False
    is_inert: bool = False  # it is data, in which a cell can find nothing to call
    size: int = 0
    hashes: ChunkHashes | None = None  # of its arrays
    modules: list[str] = field(default_factory=list)  # those of the user's that it needs
    imported: list[ModuleObject] = field(default_factory=list)
    reach: HiddenAccess = field(default_factory=HiddenAccess)  # of the functions in it


class Heap:
    """The loaded units of one namespace. With `from_host` it serves `ws.vars`, and hands out copies."""

    def __init__(self, namespace: dict[str, Any], project: str, *, from_host: bool = False) -> None:
        self.globals = namespace
        self.from_host = from_host
        self.stores_data = False  # beside each pickle, as a sandbox does
        self.identity = object()  # by which to know this heap without keeping it alive
        self.host: Host
        self.warm: dict[str, Unit] = {}  # every loaded name
        self.touched: dict[str, Unit] = {}  # those that this cell has checked against the store
        self.loading: dict[str, UnitLoader] = {}
        self.held: dict[Unit, None] = {}  # an outsider can change these, so every cell checks them
        self.live: dict[str, dict[str, LiveObject]] = {}  # by name, then token: the objects that could not be stored
        self.class_keys: dict[int, str] = {}  # by id, for each loaded class that a cell defined
        self.anchors: dict[str, object] = {}
        self.anchor_names: dict[int, str] = {}  # by id
        self.outlines = Outlines()
        self._exports = SkillExports(project)

    def begin(self, host: Host) -> None:
        self.host = host
        self.touched = {}

    def anchor(self, objects: Mapping[str, object]) -> None:
        """Have these objects of the host's stored by name, never by value."""
        if any(self.anchors.get(name, self) is not thing for name, thing in objects.items()):
            self.anchors |= objects
            self.anchor_names = {id(thing): name for name, thing in self.anchors.items() if _needs_anchor(name, thing)}

    def exported(self, name: str) -> dict[str, object]:
        """The exports of the active skill that has this name among them, if there is one."""
        exported = self._exports.with_name(name, self.host)
        self.anchor(export_anchors(exported))
        return exported

    def anchored_export(self, anchor: str) -> object:
        name = anchor.removeprefix(EXPORT_ANCHOR)
        if name not in (exported := self.exported(name)):
            raise LoadError(f"It needs {name!r}, from a skill that is not active.", hint="Load that skill again.")
        return exported[name]

    # Loading

    @property
    def is_loading(self) -> bool:
        return bool(self.loading)

    def touch(self, name: str) -> Unit | None:
        """The unit that holds a name, loaded and current, or None if there is no such name."""
        if name in self.touched:
            return self.touched[name]
        [address] = self.host.locate([name], True)
        unit = self.warm.get(name)
        if unit is not None and (unit.address != address or not self._is_current(unit, depend=True)):
            self.evict(unit)
            unit = None
        if address is None:
            return None
        if address.startswith(RECIPE):
            raise IsDerived(name, address)
        if address.startswith(UNTRUSTED + RECIPE):
            raise untrusted_recipe(name)
        if unit is None:
            unit = self._load(name, address)
        elif unit.fingerprint is None:
            self.measure(unit)
        self.touched |= dict.fromkeys([*unit.values, *unit.broken], unit)
        return unit

    def value_of(self, name: str) -> object:
        """Raises KeyError if there is no such name, and LoadError if its value does not load."""
        if name in self.loading:  # a `__setstate__` is asking for a name in its own unit
            return self._partly_loaded(name)
        unit = self.touch(name)
        if unit is None:
            raise KeyError(name)
        if name in unit.broken and unit.address.startswith(UNTRUSTED):
            what = "a class that this value needs" if is_class_key(name) else repr(name)
            raise untrusted(what, f"it cannot leave as data: {unit.broken[name]}")
        if name in unit.broken:
            raise LoadError(
                f"{'A class that it needs' if is_class_key(name) else repr(name)} is stored, "
                f"but does not load: {unit.broken[name]}",
                hint="Put back what it needs, such as a file or a package, or assign it again. It stays stored.",
            )
        return unit.values[name]

    def warm_value(self, name: str) -> object:
        """For code that runs between cells: a loaded value, which the next cell will then check for changes."""
        unit = self.warm[name]
        self.held[unit] = None
        return unit.values[name]

    def _partly_loaded(self, name: str) -> object:
        loader = self.loading[name]
        by_name = {kind.__name__: kind for kind in loader.classes.values()}
        if name in (found := by_name | loader.classes | loader.values):
            return found[name]
        raise LoadError(f"{name!r} is needed to load itself.", hint="Assign it again.")

    def _members(self, address: str, names: list[str], *, depend: bool) -> list[str]:
        """Those of the names that the store still has in this unit."""
        return [name for name, at in zip(names, self.host.locate(names, depend), strict=True) if at == address]

    def _is_current(self, unit: Unit, *, depend: bool) -> bool:
        """Whether a warm unit still has the names, anchors and classes that a fresh load would give it."""
        is_checked = depend and len(unit.names) == 1
        if not is_checked and set(self._members(unit.address, unit.names, depend=depend)) != unit.values.keys():
            return False
        if depend and not all(self._exports_stand(unit)):
            return False
        if any(self.anchors.get(name) is not anchor for name, anchor in unit.anchors.items()):
            return False
        if not depend:
            return all(self.warm.get(key) and self.warm[key].values[key] is kind for key, kind in unit.classes.items())
        return all((home := self.touch(key)) and home.values.get(key) is kind for key, kind in unit.classes.items())

    def _exports_stand(self, unit: Unit) -> Iterator[bool]:
        """Whether each export that a unit needs is still there. To ask also renews its anchor, after a reload."""
        for anchor in unit.anchors:
            if anchor.startswith(EXPORT_ANCHOR):
                yield bool(self.exported(anchor.removeprefix(EXPORT_ANCHOR)))

    def _load(self, name: str, address: str) -> Unit:
        try:
            loader = self._loader(address)
            members = self._members(address, loader.names, depend=True) if len(loader.names) > 1 else [name]
            self.loading |= dict.fromkeys(members, loader)
            try:
                broken = loader.load(self.live_in(members))
            finally:
                for member in members:
                    del self.loading[member]
        except Damaged as error:
            raise Damaged(f"{name!r} cannot be loaded. {error}", hint=error.hint) from None
        values = {member: loader.values[member] for member in members if member not in broken}
        unit = Unit(address, loader.names, values, loader.stored())
        unit.broken = {member: broken[member] for member in members if member in broken}
        missing = dict.fromkeys(loader.missing_anchors)
        del loader, values  # their references would look like an outsider's
        self.keep(unit)
        self.measure(unit)
        unit.anchors |= missing
        return unit

    def _loader(self, address: str) -> UnitLoader:
        if address.startswith(UNTRUSTED):
            return PlainLoader(address.removeprefix(UNTRUSTED), self)
        return UnitLoader(address, self)

    def measure(self, unit: Unit) -> None:
        """Take the fingerprint of values as loaded. Pickling them again need not give the bytes that were stored."""
        if not unit.values:
            return
        survey = self._survey()
        groups = survey.groups(unit.values, [list(unit.values)])
        group = replace(next(each for each in groups if each.values.keys() & unit.values.keys()), values=unit.values)
        packed = PickledGroup(group, self.context(self.class_keys, unit.values))
        self.remember_state(unit, group, packed, packed.by_name())

    def remember_state(self, unit: Unit, group: Group, packed: PickledGroup, alone: dict[str, Standalone]) -> None:
        """Note what a unit looks like while it matches the store."""
        unit.fingerprint = packed.fingerprint
        unit.alone = {name: each.fingerprint for name, each in alone.items()}
        unit.classes = packed.classes
        unit.anchors = {name: self.anchors[name] for name in group.anchors}
        unit.is_plain_data = packed.is_plain_data
        unit.is_inert = _is_inert(group, packed)
        unit.size = packed.size
        unit.hashes = _hashes_to_keep(group, packed)
        unit.modules = list(filter(traits.is_users, packed.modules))
        unit.imported = [imported.BY_ID[identity] for identity in group.imported]
        unit.reach = reach_of(group.code)
        unit.reach.exposes |= bool(group.anchors & {"<globals>", "<main>"})

    def fetch(self, address: str) -> Bytes:
        return self.host.fetch(address)

    def listed(self, address: str) -> list[str]:
        return self.host.listed(address)

    def submodules(self, package: str) -> list[str]:
        return self.host.submodules(package)

    def class_of(self, key: str) -> type:
        kind = self.value_of(key)
        assert isinstance(kind, type)
        return kind

    # Keeping track

    def keep(self, unit: Unit) -> None:
        """Make a unit the warm one for its names."""
        for name, value in unit.values.items():
            self.release(name)
            self.warm[name] = unit
            if is_class_key(name):
                self.class_keys[id(value)] = name

    def release(self, name: str) -> None:
        """Take a name out of its warm unit. The rest of the unit stays loaded."""
        if unit := self.warm.pop(name, None):
            if is_class_key(name):
                self.class_keys.pop(id(unit.values[name]), None)
            del unit.values[name]
            unit.fingerprint = None
            if not unit.values:
                self.held.pop(unit, None)

    def evict(self, unit: Unit) -> None:
        """Drop a unit, so that it loads again on next use."""
        for name in list(unit.values):
            if self.warm.get(name) is unit:
                self.release(name)

    def keep_only_classes(self) -> None:
        """Drop the values that were handed out. Classes stay, so that their instances compare as they should."""
        self.finish()
        self.held.clear()
        for unit in distinct_units(self.warm.values()):
            if not all(isinstance(value, type) for value in unit.values.values()):
                self.evict(unit)

    def live_in(self, names: Iterable[str]) -> dict[str, LiveObject]:
        return {token: each for name in names for token, each in self.live.get(name, {}).items()}

    def live_objects(self, names: Iterable[str]) -> list[object]:
        return [each.thing for each in self.live_in(names).values()]

    def forget_live(self, thing: object) -> None:
        """Forget a live object. From now on, a variable that held it raises NotStored in its place."""
        for name, live in list(self.live.items()):
            if any(each.thing is thing for each in live.values()):
                self.live[name] = {token: each for token, each in live.items() if each.thing is not thing}
                if unit := self.warm.get(name):
                    self.evict(unit)

    def _survey(self) -> Survey:
        return Survey(self.anchor_names, self.class_keys)

    def context(self, class_keys: dict[int, str], names: Iterable[str]) -> PickleContext:
        live = {id(each.thing): each for each in self.live_in(names).values()}
        return PickleContext(self.anchor_names, class_keys, self.from_host, live)

    def forget_positions(self) -> list[Unit]:
        """Forget touched generators and the like, which no stored version matches any longer. Returns their units."""
        spent = []
        for name, unit in self.touched.items():
            live = self.live.get(name, {})
            if tokens := [token for token, each in live.items() if traits.is_spent_by_reading(each.thing)]:
                self.live[name] = {token: each for token, each in live.items() if token not in tokens}
                spent.append(unit)
        return spent

    def _units_at_risk(self) -> list[Unit]:
        """The units that the cell touched, and those that it could have changed through an outsider."""
        touched = dict.fromkeys(self.touched.values())
        for unit in [each for each in self.held if each not in touched]:
            if not self._is_current(unit, depend=False):
                self.evict(unit)
        return [unit for unit in touched | self.held if unit.values]

    def regroup(self, bindings: dict[str, object], deleted: set[str]) -> tuple[list[Group], dict[int, str], set[str]]:
        """Group anew all that the cell may have changed.

        Returns the groups, the keys of the classes in them by id, and the names that were bound to another object.
        """
        while True:
            units = self._units_at_risk()
            roots = {name: value for unit in units for name, value in unit.values.items() if name not in deleted}
            rebound = {name for name in bindings if name not in roots or roots[name] is not bindings[name]}
            roots |= bindings
            intact = [list(unit.values) for unit in units if not unit.values.keys() & (rebound | deleted)]
            live = self.live_objects(roots)
            holders = [bindings, self.globals, live, live]  # the list twice: for itself, and for `self.live`
            survey = self._survey()
            groups = survey.groups(roots, intact, [*holders, *(each.values for each in units)])
            if not survey.findings.classes_elsewhere:
                return groups, survey.findings.class_keys, rebound
            for key in survey.findings.classes_elsewhere:
                self.touch(key)

    def leave_unchecked(self, unit: Unit) -> None:
        """Have the save pass over a unit that the cell provably did not change."""
        self.touched = {name: each for name, each in self.touched.items() if each is not unit}

    def set_held(self, unit: Unit, held: bool) -> None:
        if held:
            self.held[unit] = None
        else:
            self.held.pop(unit, None)

    def finish(self) -> None:
        for unit in distinct_units(self.touched.values()):
            if unit.broken:  # the next cell tries all of it again
                self.evict(unit)
        self.touched = {}


def distinct_units(units: Iterable[Unit]) -> list[Unit]:
    return list(dict.fromkeys(units))


def _is_inert(group: Group, packed: PickledGroup) -> bool:
    if group.anchors or group.imported or packed.classes or packed.live:
        return False
    # The walk does not look into an index or an extension array, but the pickle names their modules.
    return all(map(traits.is_data_type, group.kinds)) and all(
        str(each).partition(".")[0] in _DATA_MODULES for each in packed.modules
    )


def _hashes_to_keep(group: Group, packed: PickledGroup) -> ChunkHashes | None:
    if packed.is_plain_data:
        return None
    frames = libraries.loaded("pandas", "DataFrame", "Series")
    return packed.hashed.detached(of_frames=all(type(each) in frames for each in group.values.values()))


def _needs_anchor(name: str, thing: object) -> bool:
    """Whether a provided object is the host's own, and not a value or something that any process can import."""
    if name.startswith(EXPORT_ANCHOR):
        return not traits.is_importable(thing)
    return not (isinstance(thing, type) or traits.is_value_type(type(thing)) or traits.found_by_name(thing))


# After a cell that succeeded


def save(heap: Heap, bindings: dict[str, object], deleted: set[str], *, wrote_no_array: bool = False) -> Changes:
    """Write every unit that is new or has changed. `bindings` are the names that the cell left bound."""
    groups, class_keys, rebound = heap.regroup(bindings, deleted)
    heap.forget_positions()
    context = heap.context(class_keys, [name for group in groups for name in group.values])
    before = {name: heap.warm[name] for group in groups for name in group.values if name in heap.warm}
    known = {unit: (unit.fingerprint, list(unit.values)) for unit in before.values()}
    changes = Changes(units=[], deleted=sorted(deleted), lost={}, redacted={})
    for group in groups:
        unit = before.get(next(iter(group.values)))
        fingerprint, order = known[unit] if unit else (None, [])
        if set(order) == group.values.keys():
            group.values = {name: group.values[name] for name in order}
        older = unit.hashes if unit else None
        is_same = wrote_no_array and unit is not None and unit not in heap.held
        packed = PickledGroup(group, context, hashed=ChunkHashes(older if is_same else None, older))
        if unit is None or packed.fingerprint != fingerprint or rebound & group.values.keys():
            unit = _write(heap, group, packed, before, rebound, changes)
        else:
            unit.hashes = _hashes_to_keep(group, packed)
        heap.set_held(unit, group.held)
        if group.borrows:  # reloaded, it is a copy of its own, as it would be in a new process
            heap.evict(unit)
        del packed  # before the next one takes memory
    for name in deleted:
        heap.release(name)
        heap.live.pop(name, None)
    heap.finish()
    return changes


def _write(
    heap: Heap, group: Group, packed: PickledGroup, before: dict[str, Unit], rebound: set[str], changes: Changes
) -> Unit:
    """Store a group as a new unit, and add it to `changes`. `before` has the unit that each name was in."""
    # Only a unit that this cell has checked against the store is sure to have its chunks there.
    olds = distinct_units(heap.touched[name] for name in group.values if name in heap.touched)
    stored = packed.store(heap.host, [old.stored for old in olds], with_data=heap.stores_data)
    alone = packed.by_name()
    members: dict[str, Member] = {}
    for name, value in group.values.items():
        if is_class_key(name):
            members[name] = Member(changed=True, about={}, outline={}, lost=None)
            continue
        was = before[name].alone.get(name) if name in before else None
        changed = name in rebound or was is None or was != alone[name].fingerprint
        with noting_redactions(changes["redacted"], f"the description of {name}"):
            lost = _loss(value, alone[name].live)
            about = describe(value, name) | {"size": alone[name].size}
            outline = heap.outlines.of(value, packed.hashed)
            members[name] = Member(changed=changed, about=about, outline=outline, lost=lost)
        if lost and changed:
            changes["lost"][name] = lost
    if packed.live and not any(member["lost"] for member in members.values()):
        kind: Any = next(iter(group.values.values()))  # a class that no variable names
        changes["lost"][kind.__name__] = _loss(kind, list(packed.live.values())) or ""
    imported = len(members) == 1 and _is_imported(next(iter(group.values.values())))
    fingerprint = packed.fingerprint if stored.stream else None
    changes["units"].append(
        UnitWrite(
            address=stored.address, blobs=stored.blobs, fingerprint=fingerprint, members=members, imported=imported
        )
    )
    unit = Unit(stored.address, list(group.values), dict(group.values), stored)
    heap.keep(unit)
    heap.remember_state(unit, group, packed, alone)
    for name in group.values:
        heap.live.pop(name, None)
        if packed.live:
            heap.live[name] = packed.live
    return unit


def _is_imported(value: object) -> bool:
    return isinstance(value, types.ModuleType) or (callable(value) and traits.found_by_name(value))


def _loss(value: object, live: list[LiveObject]) -> str | None:
    """The sentence for `cell.lost`, if a value has live objects in it."""
    if not live:
        return None
    first = live[0]
    if first.thing is value:
        return f"this {first.kind} cannot be stored: {first.reason}"
    others = f" and {len(live) - 1} more objects" if len(live) > 1 else ""
    return f"stored without the {first.kind}{others} inside it: {first.reason}"


# After a cell that failed

_BYTES_QUICK_TO_LOAD = 2 << 20


def roll_back(heap: Heap) -> list[str]:
    """Drop every value that a failed cell changed. Returns the names whose changed copy an outsider still holds."""
    was_held = set(heap.held)
    for unit in heap.forget_positions():
        heap.evict(unit)
    groups, class_keys, _ = heap.regroup({}, set())
    stranded = []
    while groups:
        group = groups.pop()
        units = distinct_units(heap.warm[name] for name in group.values if name in heap.warm)
        if len(units) == 1 and _can_stay_loaded(heap, units[0], group, class_keys):
            heap.set_held(units[0], group.held)
            continue
        for unit in units:
            _forget_entangled(heap, unit)
            if unit in was_held and group.held and not group.imported:  # a load fills a module's object again
                stranded += _restore_in_place(heap, unit)
            else:
                heap.evict(unit)
    heap.finish()
    return stranded


def abandon(heap: Heap) -> None:
    """Roll back without looking at any value, for when there is no time or memory to."""
    heap.forget_positions()
    for unit in distinct_units([*heap.touched.values(), *heap.held]):
        heap.evict(unit)
    heap.loading.clear()
    heap.finish()


def _can_stay_loaded(heap: Heap, unit: Unit, group: Group, class_keys: dict[int, str]) -> bool:
    """Whether a unit is unchanged, and a reload would do harm. Else one is safer: pickle misses some changes."""
    is_tied = group.held or heap.live_in(unit.values) or any(map(is_class_key, unit.values))
    if unit.values.keys() != group.values.keys() or not (is_tied or unit.size > _BYTES_QUICK_TO_LOAD):
        return False
    packed = PickledGroup(replace(group, values=unit.values), heap.context(class_keys, unit.values))
    unit.hashes = None
    return packed.fingerprint == unit.fingerprint


def _forget_entangled(heap: Heap, unit: Unit) -> None:
    """Forget each live object that wraps a part of the unit, such as a csv writer: it would use the old copy."""
    live = heap.live_in(unit.values)
    if not live:
        return
    insides = {f" {token}": gc.get_referents(each.thing) for token, each in live.items()}
    stops = heap.anchor_names | {id(each.thing): token for token, each in live.items()}
    groups = Survey(stops, heap.class_keys).groups({**unit.values, **insides})
    tied = {name for group in groups if group.values.keys() & unit.values.keys() for name in group.values}
    for name in unit.values:
        heap.live[name] = {token: each for token, each in live.items() if f" {token}" not in tied}


def _restore_in_place(heap: Heap, unit: Unit) -> list[str]:
    """Put the stored contents back into the very objects that an outsider holds, where that is safe."""
    changed = dict(unit.values)
    heap.evict(unit)
    for name in changed:
        heap.touched.pop(name, None)
    name = next(iter(changed))
    fresh = heap.touch(name)
    if fresh is None or len(changed) > 1 or name not in fresh.values:
        return [each for each in changed if not is_class_key(each) and not is_setting(each)]
    is_unshared = sys.getrefcount(fresh.values[name]) == 2
    if not is_unshared or not refill(changed[name], fresh.values[name]):
        return [name]
    fresh.values[name] = changed[name]
    heap.measure(fresh)
    heap.set_held(fresh, True)
    return []
