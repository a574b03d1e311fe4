"""Versions of variables, and what each was made from.

A version is known by a name and an entry alone: it is what the name held after that entry, on that entry's own branch.
A derived variable has a version for its recipe, and one for each later build. A build that got no entry is known by
the cell that read it.
"""

from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple, cast

from coldboot.base.system import ospath
from coldboot.runtime.host.cell_entries import DERIVED_PART, CellFacts
from coldboot.runtime.host.records import BUILDS, REBUILD, VARIABLES, address_of, freshness, is_derived, written_by
from coldboot.runtime.protocol import BuildRecord
from coldboot.store.model import MAIN, Point, Record, Space
from coldboot.store.queries import NEWEST, Queries
from coldboot.store.session import Session

_LONGEST_LINEAGE = 30  # besides the direct inputs
_LOOK_BACK = 20  # versions


@dataclass(frozen=True)
class Source:
    """An earlier entry that a value comes from, by way of the variable `name`."""

    name: str
    seq: int
    actor: str
    summary: str
    depth: int
    read_in: int = 0  # the entry that read it
    version: int | None = None  # `seq`, or the entry of the build that was read. None if that build is not on record


class Lineage(NamedTuple):
    sources: list[Source]  # the nearest first
    is_cut: bool


def lineage_of(queries: Queries, seq: int, name: str) -> Lineage:
    """The variables that a version was made from, and those that they were made from in turn."""
    sources: list[Source] = []
    waiting, seen = deque([(seq, name, 1)]), {(seq, "")}  # what one cell wrote has the same inputs
    with queries.snapshot() as snapshot:
        while waiting:
            reader, made, depth = waiting.popleft()
            inputs = inputs_of(snapshot, reader, made)
            for read, source in inputs.items():
                if depth > 1 and sum(each.depth > 1 for each in sources) == _LONGEST_LINEAGE:
                    return Lineage(sources, is_cut=True)
                entry, version = snapshot.entry(source), version_read(snapshot, reader, read, inputs)
                sources.append(Source(read, source, entry.actor, entry.summary, depth, reader, version))
                if version and (key := (version, read if version != source else "")) not in seen:
                    seen.add(key)
                    waiting.append((version, read, depth + 1))
    return Lineage(sources, is_cut=False)


def inputs_of(queries: Queries, seq: int, name: str) -> Mapping[str, int]:
    """The variables that a version was made from, each with the entry that wrote it."""
    point, inputs = queries.point_after(seq), queries.facts(seq, CellFacts).inputs
    record = queries.record(VARIABLES, name, on=point)
    if record is None or not is_derived(record) or (build := later_build(queries, seq, record)) is None:
        return inputs
    if queries.row(seq).kind != REBUILD:
        return {read: inputs[read] for read in build["inputs"] if read in inputs}
    found = {}
    for read, address in build["inputs"].items():
        same = (each for each in _back(queries, VARIABLES, read, point) if address_of(each) == address)
        if earlier := next(same, None):
            found[read] = written_by(earlier)
    return found


def later_build(queries: Queries, seq: int, record: Record) -> BuildRecord | None:
    """The build of a derived variable that this entry journaled, or that its cell read."""
    later = queries.record(BUILDS, record.value["unit"], at=seq)
    if later and later.seq == seq and later.value:
        return cast(BuildRecord, later.value[0])
    return _read_by(queries, seq, record.key)


def _read_by(queries: Queries, seq: int, name: str) -> BuildRecord | None:
    return cast(BuildRecord | None, (queries.content(seq, DERIVED_PART) or {}).get(name))


def version_read(queries: Queries, reader: int, name: str, inputs: Mapping[str, int]) -> int | None:
    """The version of one of an entry's `inputs`."""

    def as_read(each: str) -> Record | None:
        return queries.record(VARIABLES, each, on=queries.point_after(inputs[each]))

    record = as_read(name)
    if record is None or not is_derived(record):
        return inputs[name]
    changed, seen = queries.facts(reader, CellFacts).changed, _read_by(queries, reader, name)

    def fits(build: BuildRecord) -> bool:
        """Recipes and the cells of release 0.1.0 do not say which build they read, so their inputs have to."""
        if seen:
            return (build["inputs"], build["about"]) == (seen["inputs"], seen["about"])
        found = ((each, as_read(each), address) for each, address in build["inputs"].items() if each in inputs)
        return all(each not in changed and (was is None or address_of(was) == address) for each, was, address in found)

    # A build is journaled just after the cell that caused it, unless that cell went on to change its inputs.
    row = queries.row(reader)
    after = next(queries.rows(after=reader, before=reader + 200, actor=row.actor, branch=row.branch, limit=1), None)
    builds = builds_of(queries, record, after.seq if after and after.kind == REBUILD else reader)
    own = reader if seen and name not in changed else None
    return next((seq for seq, build in builds.items() if fits(build)), own)


def builds_of(queries: Queries, record: Record, upto: int = NEWEST) -> dict[int, BuildRecord]:
    """The latest builds of a derived variable by their entries, the newest first."""
    builds = {each.seq: each.value[0] for each in _back(queries, BUILDS, record.value["unit"], MAIN, upto)}
    return dict(sorted((builds | {written_by(record): record.value["sighting"]}).items(), reverse=True))


def present_version(session: Session, record: Record) -> int:
    """The version of a variable that its session's branch has now."""
    if not is_derived(record):
        return record.seq
    with session.view() as transaction:
        best = freshness(ospath.slashed(session.project), transaction, record)[0]
    return next((seq for seq, build in builds_of(session.store, record).items() if build == best), record.seq)


def _back(queries: Queries, space: Space, key: str, on: Point | str, at: int = NEWEST) -> Iterator[Record]:
    """The latest few values of a key that are still stored, the newest first."""
    stored = (
        queries.read(each)
        for each in islice(queries.versions_back(space, key, on, at), _LOOK_BACK)
        if each.tag is not None
    )
    return (each for each in stored if not each.erased)
