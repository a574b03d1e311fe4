"""How two points differ, in the user's terms. It compares what was noted at commit time, and loads no value."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from coldboot.base import data
from coldboot.base.errors import BadInput
from coldboot.base.text import counted, some
from coldboot.runtime.host import records
from coldboot.runtime.host.records import AMBIENT, RUNS_CODE, VARIABLES, is_in_heap, outlined, written_by
from coldboot.runtime.inspection.outlines import IN_BLOCKS, NOT_COMPARED, UNSEEN, Gap, in_variable
from coldboot.runtime.inspection.points import described, entry_named, resolve, run_named
from coldboot.runtime.values.descriptions import preview
from coldboot.store.branches import have_one_fingerprint, origin_of
from coldboot.store.kv import KV
from coldboot.store.model import MAIN, MERGED, ROWS, EntryRow, Point, Record, Space, check_key
from coldboot.store.queries import Queries, Snapshot
from coldboot.store.store import Store

_KINDS = {VARIABLES.name: "variable", KV.name: "key", AMBIENT.name: "setting", "skill": "skill"}
_WINDOW_SPACES = ("item", "slot", "pin", "window")  # their keys start with the window's name and a slash
_COMPARED = {*_KINDS, *RUNS_CODE, ROWS.name, MERGED.name, "cell.files"}  # or told of by those that are
_MAX_DETAILS, _MAX_PRINTED, _MOST_ENTRIES = 1000, 50, 500
_Key = tuple[str, str]  # a space, and a key in it
_ABSENT = object()


@dataclass(frozen=True)
class Change:
    """How one variable, key, table or setting differs. `before` and `after` are summaries."""

    name: str
    kind: str  # variable, key, table, setting or file
    change: str  # added, removed or changed
    before: str | None
    after: str | None
    details: list[str]


@dataclass(frozen=True)
class Diff:
    """The changes from one point to another."""

    a: str
    b: str
    changes: list[Change]
    windows: Sequence[str] = ()  # the context windows that differ, whose items are not compared
    sides: Sequence[str] = ()  # the branch, the entry and the time of each point
    not_compared: Sequence[str] = ()  # a sentence for whatever else may differ
    entries: Sequence[int] = ()  # after which each point lies

    @property
    def text(self) -> str:
        lines = []
        for each in self.changes:
            sign = {"added": "+", "removed": "-", "changed": "~"}[each.change]
            sides = [side for side in dict.fromkeys([each.before, each.after]) if side is not None]
            label = each.name if each.kind == "variable" else f"{each.kind} {each.name}"
            is_told = each.details not in ([], [NOT_COMPARED])
            summary = "".join(sides[-1:]) if is_told else " -> ".join(sides)
            lines.append(f"{sign} {label}: {summary}" if sides else f"{sign} {label}")
            lines += [f"    {detail}" for detail in _at_most(each.details, _MAX_PRINTED, ", which --json lists")]
        lines += [f"~ window {name}: its items were not compared" for name in self.windows]
        lines += self.not_compared
        return "\n".join(lines) or f"No differences between {self.a} and {self.b}."

    def __str__(self) -> str:
        return self.text


def diff(
    store: Store, a: int | str, b: int | str | None = None, *, branch: str = MAIN, whole_tables: bool = True
) -> Diff:
    """How two points differ. `whole_tables` adds the totals and columns of tables, by reading all their batches."""
    if b is None:
        return _of_one(store, a, whole_tables)
    with store.snapshot() as snapshot:
        points = resolve(snapshot, a, branch), resolve(snapshot, b, branch)
        keys = snapshot.keys_between(*points)
        windows, gaps = _not_compared(_differing(snapshot, points, keys))
        sides = [described(snapshot, each) for each in points]
    changes = _with_stale(_between(store, points, keys, whole_tables), records.stale_at(store, points[1]))
    gaps += _rough(changes)
    return Diff(
        str(a), str(b), sorted(changes, key=_listing_order), windows, sides, gaps, [each[0].upto for each in points]
    )


def _of_one(store: Store, name: int | str, whole_tables: bool) -> Diff:
    """What an entry or a run changed by itself, on its own branch, whatever others wrote meanwhile."""
    with store.snapshot() as snapshot:
        if (seq := entry_named(name)) is not None:
            first = last = snapshot.row(seq)
            rows = [first]
        elif isinstance(name, str) and (run := run_named(snapshot, check_key("run id", name.strip()))):
            first, last = (next(snapshot.rows(run=run, newest_first=each, limit=1)) for each in (False, True))
            rows = list(snapshot.rows(run=run, changes_state=True, newest_first=True, limit=_MOST_ENTRIES))
        else:
            raise BadInput(f"{name!r} is no entry and no run.", hint="Give a second point to compare it with.")
        gaps = [f"Only its latest {_MOST_ENTRIES:,} writes were compared."] if len(rows) == _MOST_ENTRIES else []
        if others := sorted({row.branch for row in rows} - {first.branch}):
            gaps.append(f"What it wrote on {some(others)} and did not merge was not compared.")
        changes, differing = [], []
        for (oldest, newest), keys in _spans(snapshot, [row for row in rows if row.branch == first.branch]).items():
            points = _before(snapshot, oldest), snapshot.point_after(newest)
            changes += _between(snapshot, points, keys, whole_tables)
            differing += _differing(snapshot, points, keys)
        windows, more_gaps = _not_compared(differing)
        start = _before(snapshot, first.seq)
        sides = [described(snapshot, each) for each in (start, (start[0]._replace(upto=last.seq),))]
    changes.sort(key=_listing_order)
    gaps += _rough(changes)
    return Diff(str(first.seq - 1), str(name), changes, windows, sides, gaps + more_gaps, [first.seq - 1, last.seq])


def _rough(changes: list[Change]) -> list[str]:
    names = sorted(each.name for each in changes if any(IN_BLOCKS in detail for detail in each.details))
    return [f"In {some(names)}, single rows were not compared, only blocks, which go by position."] if names else []


def _spans(snapshot: Snapshot, rows: list[EntryRow]) -> dict[tuple[int, int], list[_Key]]:
    """The keys that these entries wrote, by the first and the last entry that wrote each. A table counts as one."""
    seqs, keys = defaultdict(list), defaultdict(set)
    for row in rows:
        for version in (each for each in snapshot.written_by(row.seq) if each.branch == row.branch):
            thing = version.space, version.key.partition("/")[0] if version.space == ROWS.name else version.key
            seqs[thing].append(row.seq)
            keys[thing].add((version.space, version.key))
    spans = defaultdict[tuple[int, int], list[_Key]](list)
    for thing, found in seqs.items():
        spans[min(found), max(found)] += sorted(keys[thing])
    return spans


def _before(queries: Queries, seq: int) -> Point:
    """Just before an entry on its own branch, whichever branch the entry before it was on."""
    own, *ancestors = queries.point_after(seq)
    return own._replace(upto=seq - 1), *ancestors


def of_entry(store: Store, seq: int) -> list[Change]:
    return _of_one(store, seq, whole_tables=False).changes


def shown_names(keys: list[tuple[str, str]]) -> list[str]:
    """Of the keys that an undo or merge wrote, those that users know by name."""
    return sorted({key for space, key in keys if space in _KINDS} | _tables_of(keys))


def _listing_order(change: Change) -> tuple[bool, str, str]:
    return change.kind != "variable", change.kind, change.name


def _between(store: Queries, points: tuple[Point, Point], keys: list[_Key], whole_tables: bool) -> list[Change]:
    changes: list[Change | None] = []
    with store.snapshot() as snapshot:
        for table in _tables_of(keys):
            prefixes = [f"{table}/"] if whole_tables else _batches_among(keys, table)
            old, new = (_batches(snapshot, point, prefixes) for point in points)
            if whole_tables:
                changes.append(_compare_tables(table, old, new))
            else:
                changes.append(
                    _compare_rows(table, old, new, *(snapshot.has_any(ROWS, f"{table}/", each) for each in points))
                )
        for space, key in ((Space(name), key) for name, key in keys if name in _KINDS):
            versions = [snapshot.version(space, key, on=point) for point in points]
            if origin_of(versions[0]) != origin_of(versions[1]):
                before, after = (snapshot.read(each) if each and each.tag is not None else None for each in versions)
                changes.append(compare(snapshot, space, key, before, after))
    return list(filter(None, changes))


def _differing(snapshot: Snapshot, points: tuple[Point, Point], keys: list[_Key]) -> list[_Key]:
    """Of the state that is not compared, the space and the first part of each key whose versions differ."""
    found = set()
    for space, key in keys:
        if space not in _COMPARED and (thing := (space, key.partition("/")[0])) not in found:
            before, after = (origin_of(snapshot.version(Space(space), key, on=point)) for point in points)
            if before != after:
                found.add(thing)
    return sorted(found)


def _not_compared(differing: list[_Key]) -> tuple[list[str], list[str]]:
    """The names of the windows, and a sentence if there is anything else."""
    windows = sorted({name for space, name in differing if space in _WINDOW_SPACES})
    is_more = any(space not in _WINDOW_SPACES for space, _ in differing)
    return windows, ["What a framework's plug-in has stored differs, and was not compared."] * is_more


def _with_stale(changes: list[Change], stale: Iterator[tuple[Record, list[str]]]) -> list[Change]:
    """The changes, and each derived variable that one of them has made stale, even if its recipe is the same."""
    variables = {each.name: each for each in changes if each.kind == "variable"}
    changed = set(variables)
    for record, moved in stale:
        if changed & {record.key, *moved}:
            summary = _summary(VARIABLES, record)
            change = variables.get(record.key, Change(record.key, "variable", "changed", summary, summary, []))
            variables[record.key] = replace(change, details=[*change.details, f"stale: {', '.join(moved)} changed"])
    return [*variables.values(), *(each for each in changes if each.kind != "variable")]


def compare(queries: Queries, space: Space, key: str, before: Record | None, after: Record | None) -> Change | None:
    """How two versions of a record differ, or None if they do not."""
    sides = _summary(space, before), _summary(space, after)
    kind = _KINDS[space.name]
    if before is None or after is None:
        return Change(key, kind, "added" if before is None else "removed", *sides, [])
    if before.erased or after.erased:
        found: Iterator[str] = iter(["a value is no longer stored, so its contents cannot be compared"])
    elif space == VARIABLES or (space == AMBIENT and is_in_heap(before.value) and is_in_heap(after.value)):
        if written_by(before) == written_by(after) or before.value["unit"] == after.value["unit"]:
            return None
        if have_one_fingerprint(before, after):
            return None
        found = in_variable(outlined(queries, before), outlined(queries, after))
    elif repr(before.value) == repr(after.value):
        return None
    elif space == KV:
        found = _in_data("", data.decode(before.value), data.decode(after.value))
    else:
        found = _in_environment(before.value, after.value) if key.endswith("environ") else iter([])
    details = _at_most(list(found), _MAX_DETAILS)
    return Change(key, kind, "changed", *sides, details or (["its contents changed"] if sides[0] == sides[1] else []))


def _summary(space: Space, record: Record | None) -> str | None:
    if record is None or record.erased:
        return "(no longer stored)" if record else None
    if space.name == "skill":
        return ", ".join(f"{file} {digest[:8]}" for file, digest in record.value["sha256"].items())
    if space == AMBIENT:  # the environment may hold secrets
        return ", ".join(record.value) if record.key.endswith("environ") else "set by a cell"
    return str(record.value["about"]["summary"]) if space == VARIABLES else preview(data.decode(record.value))


def _at_most(details: list[str], most: int, where: str = "") -> list[str]:
    """The first details, and all that say what was not compared."""
    found, gaps = ([each for each in details if isinstance(each, Gap) is is_gap] for is_gap in (False, True))
    more = [Gap(f"and {counted(len(found) - most, 'more change')}{where}")] if len(found) > most else []
    return [*found[:most], *more, *gaps]


def _in_environment(before: dict[str, Any], after: dict[str, Any]) -> Iterator[str]:
    """The variables that differ. Only their names, since a value may be a secret."""
    return (f"{name} changed" for name in before | after if before.get(name, _ABSENT) != after.get(name, _ABSENT))


def _in_data(path: str, before: Any, after: Any) -> Iterator[str]:
    if type(before) is type(after) and isinstance(before, list | tuple):
        before, after = dict(enumerate(before)), dict(enumerate(after))
    if isinstance(before, dict) and isinstance(after, dict):
        for key in before | after:
            yield from _in_data(f"{path}[{preview(key)}]", before.get(key, _ABSENT), after.get(key, _ABSENT))
    elif before is _ABSENT or after is _ABSENT:
        yield f"{path} added: {preview(after)}" if before is _ABSENT else f"{path} removed"
    elif path and repr(data.encode(before)) != repr(data.encode(after)):
        was, now = preview(before), preview(after)
        yield f"{path} {UNSEEN}" if was == now else f"{path}: {was} -> {now}"


# Tables of records


class _Batch(NamedTuple):
    """The rows that one entry added to a table."""

    size: int
    deleted: set[int]
    columns: list[str]


def _tables_of(keys: list[tuple[str, str]]) -> set[str]:
    return {key.partition("/")[0] for space, key in keys if space == ROWS.name}


def _batches_among(keys: list[tuple[str, str]], table: str) -> list[str]:
    own = (key for space, key in keys if space == ROWS.name and key.startswith(f"{table}/"))
    return sorted({"/".join(key.split("/")[:2]) for key in own})


def _batches(snapshot: Snapshot, point: Point, prefixes: list[str]) -> dict[str, _Batch]:
    found = {}
    for record in (each for prefix in prefixes for each in snapshot.records(ROWS, prefix, on=point)):
        value = record.value
        if "deleted" not in value:
            found[record.key] = _Batch(value["count"], set(), list(value["columns"]))
        elif batch := found.get(record.key.rpartition("/")[0]):  # its batch's key is a prefix, and so came first
            batch.deleted.update(value["deleted"])
    return found


def _compare_tables(table: str, before: dict[str, _Batch], after: dict[str, _Batch]) -> Change | None:
    was, now = (counted(_rows_beyond(side, {}), "row") if side else None for side in (before, after))
    if not before or not after:
        return Change(table, "table", "added" if after else "removed", was, now, []) if before or after else None
    old, new = ({name.lower(): name for batch in side.values() for name in batch.columns} for side in (before, after))
    details = _in_rows(before, after)
    details += [f"column {name!r} added" for key, name in new.items() if key not in old]
    details += [f"column {name!r} removed" for key, name in old.items() if key not in new]
    return Change(table, "table", "changed", was, now, _at_most(details, _MAX_DETAILS)) if details else None


def _compare_rows(
    table: str, before: dict[str, _Batch], after: dict[str, _Batch], was: bool, is_now: bool
) -> Change | None:
    fate = "changed" if was and is_now else "added" if is_now else "removed"
    return Change(table, "table", fate, None, None, details) if (details := _in_rows(before, after)) else None


def _in_rows(before: dict[str, _Batch], after: dict[str, _Batch]) -> list[str]:
    counts = {"added": _rows_beyond(after, before), "removed": _rows_beyond(before, after)}
    return [f"{counted(count, 'row')} {fate}" for fate, count in counts.items() if count]


def _rows_beyond(these: dict[str, _Batch], those: dict[str, _Batch]) -> int:
    """How many rows the first batches have that the second lack."""
    return sum(
        len(those[key].deleted - batch.deleted) if key in those else batch.size - len(batch.deleted)
        for key, batch in these.items()
    )
