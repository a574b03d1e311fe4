"""The values that this process has loaded: fetching them on first use, saving those that changed, rolling back.

A loaded unit stays warm between cells. It is checked against the store each time a cell first touches it, so a
commit that failed, an undo and another process's write all need no notice: the address no longer matches.
"""

import gc
import io
import sys
import types
from collections import deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from coldboot.errors import Damaged, LoadError
from coldboot.runtime.describe import describe
from coldboot.runtime.outline import outline
from coldboot.runtime.protocol import Changes, Host, Member, UnitWrite
from coldboot.runtime.reach import Reach, reach_of
from coldboot.runtime.values import kinds
from coldboot.runtime.values.chunks import Bytes
from coldboot.runtime.values.loading import Loader
from coldboot.runtime.values.packing import Alone, Chunk, Packed
from coldboot.runtime.values.pickler import Context, Leaf
from coldboot.runtime.values.survey import Group, Survey, is_class_key

_CHUNKS_QUICK_TO_LOAD = 8


@dataclass(eq=False)
class Unit:
    """Loaded values that share objects, and what they looked like when they last matched the store."""

    address: str
    names: list[str]  # all that were stored in it, though some may since have been rebound
    values: dict[str, object]
    chunks: dict[str, Chunk]
    broken: dict[str, str] = field(default_factory=dict)
    fingerprint: str | None = None
    alone: dict[str, str | None] = field(default_factory=dict)
    classes: dict[str, type] = field(default_factory=dict)
    anchors: dict[str, object] = field(default_factory=dict)
    reach: Reach = field(default_factory=Reach)


class Heap:
    def __init__(self, namespace: dict[str, Any], *, from_host: bool = False) -> None:
        self._from_host = from_host
        self.globals = namespace
        self.anchors: dict[str, object] = {}
        self._anchor_names: dict[int, str] = {}
        self.host: Host
        self.touched: dict[str, Unit] = {}
        self._warm: dict[str, Unit] = {}
        self._class_keys: dict[int, str] = {}
        self._held: dict[Unit, None] = {}  # something outside can change these, so every cell checks them
        self._live: dict[str, dict[str, Leaf]] = {}  # by name, then token: the objects that could not be stored
        self._loading: dict[str, Loader] = {}

    def begin(self, host: Host) -> None:
        self.host = host
        self.touched = {}

    def anchor(self, objects: Mapping[str, object]) -> None:
        """Have these objects of the host's stored by name, never by value."""
        if any(self.anchors.get(name, self) is not thing for name, thing in objects.items()):
            self.anchors |= objects
            self._anchor_names = {id(thing): name for name, thing in self.anchors.items() if _needs_anchor(thing)}

    # Loading

    @property
    def is_loading(self) -> bool:
        return bool(self._loading)

    def touch(self, name: str) -> Unit | None:
        """The unit that holds a name, loaded and current, or None if there is no such name."""
        if name in self.touched:
            return self.touched[name]
        [address] = self.host.locate([name], True)
        unit = self._warm.get(name)
        if unit is not None and (unit.address != address or not self._is_current(unit, depend=True)):
            self.evict(unit)
            unit = None
        if address is None:
            return None
        if unit is None:
            unit = self._load(name, address)
        elif unit.fingerprint is None:
            self._measure(unit)
        self.touched |= dict.fromkeys([*unit.values, *unit.broken], unit)
        return unit

    def value_of(self, name: str) -> object:
        """Raises KeyError if there is no such name, and LoadError if its value does not load."""
        if name in self._loading:  # a `__setstate__` is asking for a name in its own unit
            return self._partly_loaded(name)
        unit = self.touch(name)
        if unit is None:
            raise KeyError(name)
        if name in unit.broken:
            raise LoadError(
                f"{'A class that it needs' if is_class_key(name) else repr(name)} is stored, "
                f"but does not load: {unit.broken[name]}",
                hint="Put back what it needs, such as a file or a package, or assign it again. It stays stored.",
            )
        return unit.values[name]

    def warm_value(self, name: str) -> object:
        """For code that runs between cells: a loaded value, which the next cell will then check for changes."""
        unit = self._warm[name]
        self._held[unit] = None
        return unit.values[name]

    def _partly_loaded(self, name: str) -> object:
        loader = self._loading[name]
        by_name = {kind.__name__: kind for kind in loader.classes.values()}
        if name in (found := by_name | loader.classes | loader.values):
            return found[name]
        raise LoadError(f"{name!r} is needed to load itself.", hint="Assign it again.")

    def _members(self, address: str, names: list[str], *, depend: bool) -> list[str]:
        return [name for name, at in zip(names, self.host.locate(names, depend), strict=True) if at == address]

    def _is_current(self, unit: Unit, *, depend: bool) -> bool:
        is_checked = depend and len(unit.names) == 1
        if not is_checked and set(self._members(unit.address, unit.names, depend=depend)) != unit.values.keys():
            return False
        if any(self.anchors.get(name) is not anchor for name, anchor in unit.anchors.items()):
            return False
        if not depend:
            return all(
                self._warm.get(key) and self._warm[key].values[key] is kind for key, kind in unit.classes.items()
            )
        return all((home := self.touch(key)) and home.values.get(key) is kind for key, kind in unit.classes.items())

    def _load(self, name: str, address: str) -> Unit:
        try:
            loader = Loader(address, self)
            members = self._members(address, loader.names, depend=True) if len(loader.names) > 1 else [name]
            self._loading |= dict.fromkeys(members, loader)
            try:
                broken = loader.load(self._leaves_of(members))
            finally:
                for member in members:
                    del self._loading[member]
        except Damaged as error:
            raise Damaged(f"{name!r} cannot be loaded. {error}", hint=error.hint) from None
        values = {member: loader.values[member] for member in members if member not in broken}
        unit = Unit(address, loader.names, values, loader.chunks())
        unit.broken = {member: broken[member] for member in members if member in broken}
        missing = dict.fromkeys(loader.missing_anchors)
        del loader, values  # their references would look like an outsider's
        self._keep(unit)
        self._measure(unit)
        unit.anchors |= missing
        return unit

    def _measure(self, unit: Unit) -> None:
        """Take the fingerprint of values as loaded. Pickling them again need not give the bytes that were stored."""
        if not unit.values:
            return
        survey = self._survey()
        groups = survey.groups(unit.values, [list(unit.values)])
        group = replace(next(each for each in groups if each.values.keys() & unit.values.keys()), values=unit.values)
        packed = Packed(group, self._context(self._class_keys, unit.values))
        self._note(unit, group, packed, packed.by_name())

    def _note(self, unit: Unit, group: Group, packed: Packed, alone: dict[str, Alone]) -> None:
        unit.fingerprint = packed.fingerprint
        unit.alone = {name: each.fingerprint for name, each in alone.items()}
        unit.classes = packed.classes
        unit.anchors = {name: self.anchors[name] for name in group.anchors}
        unit.reach = reach_of(group.code)
        unit.reach.exposes |= bool(group.anchors & {"<globals>", "<main>"})

    def fetch(self, address: str) -> Bytes:
        return self.host.fetch(address)

    def submodules(self, package: str) -> list[str]:
        return self.host.submodules(package)

    def class_of(self, key: str) -> type:
        kind = self.value_of(key)
        assert isinstance(kind, type)
        return kind

    # Keeping track

    def _keep(self, unit: Unit) -> None:
        for name, value in unit.values.items():
            self._release(name)
            self._warm[name] = unit
            if is_class_key(name):
                self._class_keys[id(value)] = name

    def _release(self, name: str) -> None:
        """Take a name out of its warm unit. The rest of the unit stays loaded."""
        if unit := self._warm.pop(name, None):
            if is_class_key(name):
                self._class_keys.pop(id(unit.values[name]), None)
            del unit.values[name]
            unit.fingerprint = None
            if not unit.values:
                self._held.pop(unit, None)

    def evict(self, unit: Unit) -> None:
        for name in list(unit.values):
            if self._warm.get(name) is unit:
                self._release(name)

    def is_warm(self, name: str) -> bool:
        return name in self._warm

    def keep_only_classes(self) -> None:
        """For a heap that hands its values away: classes stay, so that their instances compare as they should."""
        self._finish()
        self._held.clear()
        for unit in _distinct(self._warm.values()):
            if not all(isinstance(value, type) for value in unit.values.values()):
                self.evict(unit)

    def _leaves_of(self, names: Iterable[str]) -> dict[str, Leaf]:
        return {token: leaf for name in names for token, leaf in self._live.get(name, {}).items()}

    def _survey(self) -> Survey:
        return Survey(self._anchor_names, self._class_keys)

    def _context(self, class_keys: dict[int, str], names: Iterable[str]) -> Context:
        leaves = {id(leaf.thing): leaf for leaf in self._leaves_of(names).values()}
        return Context(self._anchor_names, class_keys, self._from_host, leaves)

    def _forget_positions(self) -> list[Unit]:
        """Forget the tokens of touched generators and the like: no stored version matches them any longer."""
        spent = []
        for name, unit in self.touched.items():
            live = self._live.get(name, {})
            if tokens := [token for token, leaf in live.items() if kinds.is_spent_by_reading(leaf.thing)]:
                self._live[name] = {token: leaf for token, leaf in live.items() if token not in tokens}
                spent.append(unit)
        return spent

    def _units_at_risk(self) -> list[Unit]:
        """Those that the cell touched, and those that it could have changed through someone else."""
        touched = dict.fromkeys(self.touched.values())
        for unit in [each for each in self._held if each not in touched]:
            if not self._is_current(unit, depend=False):
                self.evict(unit)
        return [unit for unit in touched | self._held if unit.values]

    def _regroup(self, bindings: dict[str, object], deleted: set[str]) -> tuple[list[Group], dict[int, str], set[str]]:
        while True:
            units = self._units_at_risk()
            roots = {name: value for unit in units for name, value in unit.values.items() if name not in deleted}
            rebound = {name for name in bindings if name not in roots or roots[name] is not bindings[name]}
            roots |= bindings
            intact = [list(unit.values) for unit in units if not unit.values.keys() & (rebound | deleted)]
            leaves = [[leaf.thing for leaf in self._leaves_of(roots).values()]] * 2  # once for this list itself
            survey = self._survey()
            groups = survey.groups(roots, intact, [bindings, self.globals, *leaves, *(each.values for each in units)])
            if not survey.classes_elsewhere:
                return groups, survey.class_keys, rebound
            for key in survey.classes_elsewhere:
                self.touch(key)

    # Ending a cell

    def save(self, bindings: dict[str, object], deleted: set[str]) -> Changes:
        """Write every unit that is new or has changed. `bindings` are the names that the cell left bound."""
        groups, class_keys, rebound = self._regroup(bindings, deleted)
        self._forget_positions()
        context = self._context(class_keys, [name for group in groups for name in group.values])
        before = {name: self._warm[name] for group in groups for name in group.values if name in self._warm}
        known = {unit: (unit.fingerprint, list(unit.values)) for unit in before.values()}
        changes = Changes(units=[], deleted=sorted(deleted), lost={})
        for group in groups:
            unit = before.get(next(iter(group.values)))
            fingerprint, order = known[unit] if unit else (None, [])
            if set(order) == group.values.keys():
                group.values = {name: group.values[name] for name in order}
            packed = Packed(group, context)
            if unit is None or packed.fingerprint != fingerprint or rebound & group.values.keys():
                unit = self._write(group, packed, before, rebound, changes)
            self._set_held(unit, group.held)
            if group.borrows:  # reloaded, it is a copy of its own, as it would be in a new process
                self.evict(unit)
            del packed
        for name in deleted:
            self._release(name)
            self._live.pop(name, None)
        self._finish()
        return changes

    def _write(
        self, group: Group, packed: Packed, before: dict[str, Unit], rebound: set[str], changes: Changes
    ) -> Unit:
        # Only a unit that this cell has checked against the store is sure to have its chunks there.
        olds = _distinct(self.touched[name] for name in group.values if name in self.touched)
        stored = packed.store(self.host.put, {xxh3: chunk for old in olds for xxh3, chunk in old.chunks.items()})
        alone = packed.by_name()
        members: dict[str, Member] = {}
        for name, value in group.values.items():
            if is_class_key(name):
                members[name] = Member(changed=True, about={}, outline={}, lost=None)
                continue
            was = before[name].alone.get(name) if name in before else None
            changed = name in rebound or was is None or was != alone[name].fingerprint
            lost = _loss(value, alone[name].leaves)
            about = describe(value) | {"size": alone[name].size}
            members[name] = Member(changed=changed, about=about, outline=outline(value, packed.hashed), lost=lost)
            if lost and changed:
                changes["lost"][name] = lost
        if packed.leaves and not any(member["lost"] for member in members.values()):
            kind: Any = next(iter(group.values.values()))  # a class that no variable names
            changes["lost"][kind.__name__] = _loss(kind, list(packed.leaves.values())) or ""
        imported = len(members) == 1 and _is_imported(next(iter(group.values.values())))
        changes["units"].append(
            UnitWrite(address=stored.address, blobs=stored.blobs, members=members, imported=imported)
        )
        unit = Unit(stored.address, list(group.values), dict(group.values), stored.chunks)
        self._keep(unit)
        self._note(unit, group, packed, alone)
        for name in group.values:
            self._live.pop(name, None)
            if packed.leaves:
                self._live[name] = packed.leaves
        return unit

    def _set_held(self, unit: Unit, held: bool) -> None:
        if held:
            self._held[unit] = None
        else:
            self._held.pop(unit, None)

    def roll_back(self) -> list[str]:
        """Drop every value that changed. Return the names whose changed copy an outsider still holds."""
        was_held = set(self._held)
        for unit in self._forget_positions():
            self.evict(unit)
        groups, class_keys, _ = self._regroup({}, set())
        stranded = []
        while groups:
            group = groups.pop()
            units = _distinct(self._warm[name] for name in group.values if name in self._warm)
            if len(units) == 1 and self._can_stay(units[0], group, class_keys):
                self._set_held(units[0], group.held)
                continue
            for unit in units:
                self._forget_entangled(unit)
                if unit in was_held and group.held:
                    stranded += self._restore_in_place(unit)
                else:
                    self.evict(unit)
        self._finish()
        return stranded

    def _can_stay(self, unit: Unit, group: Group, class_keys: dict[int, str]) -> bool:
        """Reloading also drops changes that pickle cannot see, so a unit stays only where that would do harm."""
        is_tied = group.held or self._leaves_of(unit.values) or any(map(is_class_key, unit.values))
        if unit.values.keys() != group.values.keys() or not (is_tied or len(unit.chunks) > _CHUNKS_QUICK_TO_LOAD):
            return False
        packed = Packed(replace(group, values=unit.values), self._context(class_keys, unit.values))
        return packed.fingerprint == unit.fingerprint

    def _forget_entangled(self, unit: Unit) -> None:
        """A live object, such as a csv writer, would go on using the old copy of a value that is reloaded."""
        leaves = self._leaves_of(unit.values)
        if not leaves:
            return
        insides = {f" {token}": gc.get_referents(leaf.thing) for token, leaf in leaves.items()}
        stops = self._anchor_names | {id(leaf.thing): token for token, leaf in leaves.items()}
        groups = Survey(stops, self._class_keys).groups({**unit.values, **insides})
        tied = {name for group in groups if group.values.keys() & unit.values.keys() for name in group.values}
        for name in unit.values:
            self._live[name] = {token: leaf for token, leaf in leaves.items() if f" {token}" not in tied}

    def _restore_in_place(self, unit: Unit) -> list[str]:
        """Put the stored contents back into the very objects that an outsider holds, where that is safe."""
        changed = dict(unit.values)
        self.evict(unit)
        for name in changed:
            self.touched.pop(name, None)
        figures = [value for value in changed.values() if kinds.is_a(value, "matplotlib.figure", "Figure")]
        for figure in figures if "matplotlib.pyplot" in sys.modules else ():
            sys.modules["matplotlib.pyplot"].close(figure)  # the stored one takes its place as it loads
        name = next(iter(changed))
        fresh = self.touch(name)
        if fresh is not None and figures:
            self._set_held(fresh, True)
            return []
        if fresh is None or len(changed) > 1 or name not in fresh.values:
            return [each for each in changed if not is_class_key(each)]
        is_unshared = sys.getrefcount(fresh.values[name]) == 2
        if not is_unshared or not _refill(changed[name], fresh.values[name]):
            return [name]
        fresh.values[name] = changed[name]
        self._measure(fresh)
        self._set_held(fresh, True)
        return []

    def abandon(self) -> None:
        """Roll back without looking at any value, for when there is no time or memory to."""
        self._forget_positions()
        for unit in _distinct([*self.touched.values(), *self._held]):
            self.evict(unit)
        self._loading.clear()
        self._finish()

    def _finish(self) -> None:
        for unit in _distinct(self.touched.values()):
            if unit.broken:  # the next cell tries all of it again
                self.evict(unit)
        self.touched = {}


def _distinct(units: Iterable[Unit]) -> list[Unit]:
    return list(dict.fromkeys(units))


def _is_imported(value: object) -> bool:
    return isinstance(value, types.ModuleType) or (callable(value) and kinds.found_by_name(value))


def _needs_anchor(thing: object) -> bool:
    """Whether a provided object is the host's own, and not a value or something that any process can import."""
    return not (isinstance(thing, type) or kinds.is_value_type(type(thing)) or kinds.found_by_name(thing))


def _loss(value: object, leaves: list[Leaf]) -> str | None:
    if not leaves:
        return None
    leaf = leaves[0]
    if leaf.thing is value:
        return f"this {leaf.kind} cannot be stored: {leaf.reason}"
    others = f" and {len(leaves) - 1} more objects" if len(leaves) > 1 else ""
    return f"stored without the {leaf.kind}{others} inside it: {leaf.reason}"


def _refill(target: Any, source: Any) -> bool:
    kind = type(target)
    if kind is not type(source):
        return False
    if kind in (list, deque, dict, set):
        target.clear()
        (target.extend if kind in (list, deque) else target.update)(source)
        return True
    if kind in (io.StringIO, io.BytesIO):
        target.__setstate__(source.__getstate__())
        return True
    is_plain_instance = all(not kinds.is_native(base) and "__slots__" not in vars(base) for base in kind.__mro__[:-1])
    return is_plain_instance and hasattr(target, "__dict__") and _refill(vars(target), vars(source))
