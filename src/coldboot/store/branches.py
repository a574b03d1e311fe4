"""Versions of state: fork, drop, merge, undo and restore.

A branch is a parent and a fork point, and the other operations point to values that are already stored. So each of
them appends one small entry, and none copies or erases a value.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass

from coldboot.base.errors import BadInput, Conflict, Refused
from coldboot.store import chain
from coldboot.store.kinds import GC, Facts, Kind
from coldboot.store.model import (
    BRANCHES,
    EVERY_BRANCH,
    MAIN,
    MERGED,
    Author,
    Point,
    Record,
    Scope,
    Space,
    Version,
    check_key,
)
from coldboot.store.queries import Snapshot
from coldboot.store.store import Store
from coldboot.store.transaction import Transaction, who_changed

FINGERPRINT = "fingerprint"  # in the value of a record that has blobs
EITHER = "either"  # begins the tag of a value, such as a random stream, of which either side's is as good
_SEEN = "seen"


class MergeFacts(Facts):
    source: tuple[str, int, int]  # the other branch's name, the entry that forked it, and its last entry seen
    prefer: str | None


class UndoFacts(Facts):
    undid: int
    next: int  # the entry that another undo would revert, or 0


class RestoreFacts(Facts):
    restored: int


FORK = Kind("fork", Facts, "A branch was made.", noun="fork", common=True)
DROP = Kind("drop", Facts, "A branch was dropped.", noun="drop")
MERGE = Kind("merge", MergeFacts, "Another branch was merged in.", noun="merge", always_named=True, common=True)
UNDO = Kind("undo", UndoFacts, "An actor's latest change of state was reverted.", always_named=True, common=True)
RESTORE = Kind("restore", RestoreFacts, "A branch was set to what it was after an earlier entry.", always_named=True)


@dataclass(frozen=True)
class Branch:
    name: str
    parent: str | None
    forked_at: int


@dataclass(frozen=True)
class Merged:
    seq: int | None  # None if there was nothing to merge
    keys: list[tuple[str, str]]
    conflicts: list[str]  # those that `prefer` settled


@dataclass(frozen=True)
class Rewound:
    """Entry `seq` undid entry `target`, or restored the state after it."""

    seq: int
    target: int
    keys: list[tuple[str, str]]  # space and key


# Branches


def list_branches(store: Store) -> list[Branch]:
    forks = [(each.key, Scope(*each.value["from"][0])) for each in reversed(store.tagged(BRANCHES, ""))]
    return [Branch(MAIN, None, 0), *(Branch(name, parent.branch, parent.upto) for name, parent in forks)]


def fork(store: Store, author: Author, name: str, at: int | None = None) -> int:
    """Make a branch from the author's present state, or from the state after entry `at`."""
    check_key("branch name", name, 200)
    if name.isdigit() or name.startswith("run:") or name != name.strip():
        raise BadInput(f"{name!r} could be taken for an entry number or a run.", hint="Choose another branch name.")
    while True:
        with Transaction(store, author) as transaction:
            if name == MAIN or transaction.get(BRANCHES, name):
                raise BadInput(f"Branch {name!r} already exists.", hint="Choose another name, or drop it first.")
            point = transaction.point
            if at is not None:
                with store.snapshot() as snapshot:
                    point = snapshot.point_after(at)
                    _refuse_if_out_of_reach(snapshot, point, transaction.point)
            transaction.conflict_if_appended(GC)
            transaction.put(BRANCHES, name, {"from": point})
            try:
                return transaction.commit(FORK, f"forked {name} from {point[0].branch} at entry {point[0].upto}")
            except Conflict as conflict:
                if not conflict.names:
                    raise


def _refuse_if_out_of_reach(snapshot: Snapshot, point: Point, present: Point) -> None:
    if snapshot.first(GC, after=point[0].upto):
        for space, key in snapshot.keys_between(point, present):
            _refuse_if_collected(snapshot, snapshot.version(Space(space), key, on=point))


def drop(store: Store, author: Author, name: str) -> int:
    if name in (MAIN, author.branch):
        which = "The main branch" if name == MAIN else f"{name!r} is the current branch, which"
        raise Refused(f"{which} cannot be dropped.", hint="Drop a side branch, from another branch.")
    with Transaction(store, author) as transaction:
        store.point(check_key("branch name", name))
        transaction.delete(BRANCHES, name)
        return transaction.commit(DROP, f"dropped {name}")


# Merge


def merge(
    store: Store,
    author: Author,
    name: str,
    prefer: str | None,
    *,
    choose: Callable[[str, str], str] | None = None,
    strict: Collection[str] = (),
) -> Merged:
    """Take what changed on another branch since the two last met, key by key.

    `choose` stands in for `prefer`, with a side for each space and key that conflicts. In the `strict` spaces, two
    changes to one value conflict even if they came out equal, as two increments do.
    """
    if prefer not in (None, "ours", "theirs"):
        raise BadInput(f"prefer is {prefer!r}.", hint="Use 'ours' for this branch's values, or 'theirs'.")
    if check_key("branch name", name) == author.branch:
        raise BadInput(
            f"{name!r} is the current branch.", hint="Merge from the branch that should receive the changes."
        )
    with Transaction(store, author) as transaction:
        transaction.conflict_if_appended(GC)
        with store.snapshot() as snapshot:
            ours, theirs = transaction.point, snapshot.point(name, transaction.as_of)
            seen = [_seen_by(snapshot, side) for side in (ours, theirs)]
            common = [Scope(*each, min(seen[0][each], seen[1][each])) for each in seen[0].keys() & seen[1].keys()]
            taken, conflicts = [], []
            for space, key in snapshot.keys_between(ours, theirs):
                if space == MERGED.name:
                    continue
                our, their = (snapshot.version(Space(space), key, on=side) for side in (ours, theirs))
                base = _base(snapshot, common, space, key)
                is_strict = space in strict and snapshot.is_present(base)
                is_shared = origin_of(their) == origin_of(our) if is_strict else _same(snapshot, their, our)
                if is_shared or _same(snapshot, their, base):
                    continue
                if their and their.tag is not None and not snapshot.is_present(their):
                    continue  # an erased value must not take a good one with it
                if not _same(snapshot, our, base):
                    if any(side and (side.tag or "").startswith(EITHER) for side in (our, their)):
                        continue
                    conflicts.append(key)
                    if (choose(space, key) if choose else prefer) != "theirs":
                        transaction.get(Space(space), key)
                        continue
                transaction.put_back(Space(space), key, their)
                taken.append((space, key))
        if conflicts and not (prefer or choose):
            raise Conflict(
                f"Both {author.branch} and {name} changed {', '.join(map(repr, conflicts))}. Nothing was merged.",
                hint=f"Look at `coldboot diff {author.branch} {name}`, then prefer 'ours' or 'theirs'.",
                names=conflicts,
            )
        if not taken and not conflicts:
            return Merged(None, [], [])
        both = {each: max(side.get(each, 0) for side in seen) for each in seen[0].keys() | seen[1].keys()}
        transaction.put(MERGED, _SEEN, sorted([*each, upto] for each, upto in both.items()))
        seq = transaction.commit(MERGE, f"merged {name}", MergeFacts(source=theirs[0], prefer=prefer))
        return Merged(seq, taken, conflicts)


def _seen_by(snapshot: Snapshot, point: Point) -> dict[tuple[str, int], int]:
    """How far into each branch a point has seen, by descent or by merges.

    Merges are recorded as state, so undoing one, or restoring to before it, lets it be made again.
    """
    merges = snapshot.record(MERGED, _SEEN, on=point)
    seen: dict[tuple[str, int], int] = {}
    for branch, born, upto in [*point, *(merges.value if merges else ())]:
        seen[branch, born] = max(upto, seen.get((branch, born), 0))
    return seen


def _base(snapshot: Snapshot, common: list[Scope], space: str, key: str) -> Version | None:
    """The newest version of a key that both sides have seen."""
    candidates = (snapshot.version(Space(space), key, on=(scope,)) for scope in common)
    return max((each for each in candidates if each), key=lambda each: each.seq, default=None)


def _same(snapshot: Snapshot, first: Version | None, second: Version | None) -> bool:
    """Whether two versions have the same value, by their stored bytes and never by `==`."""
    if origin_of(first) == origin_of(second):
        return True
    if not (first and second and first.tag is not None and second.tag is not None):
        return False
    one, other = snapshot.read(first), snapshot.read(second)
    if one.erased or other.erased:
        return False
    if not one.blobs:
        return chain.to_json(one.value) == chain.to_json(other.value)
    return one.blobs == other.blobs or have_one_fingerprint(one, other)


def have_one_fingerprint(one: Record, other: Record) -> bool:
    """Whether two records say that they have the same bytes, though different edits cut those into different blobs."""
    first, second = (each.value.get(FINGERPRINT) if isinstance(each.value, dict) else None for each in (one, other))
    return first is not None and first == second


# Undo and restore


def undo(store: Store, author: Author) -> Rewound:
    """Revert the actor's latest change of state on this branch that is not yet undone."""
    with Transaction(store, author) as transaction:
        transaction.conflict_if_appended(actor=author.actor, branch=author.branch, changes_state=True)
        transaction.conflict_if_appended(GC)
        with store.snapshot() as snapshot:
            born = transaction.point[0].born
            target = _still_to_undo(snapshot, author, born, transaction.as_of + 1)
            if not target:
                raise Refused(
                    f"{author.actor} has nothing to undo on branch {author.branch}.",
                    hint="Undo reverts your own changes only. `coldboot log` shows who made each one.",
                )
            keys = _put_back_before(transaction, snapshot, target)
            then = _still_to_undo(snapshot, author, born, target)
        seq = transaction.commit(UNDO, f"undid entry {target}", UndoFacts(undid=target, next=then))
        return Rewound(seq, target, keys)


def _still_to_undo(snapshot: Snapshot, author: Author, born: int, before: int) -> int:
    """The author's last change of state between two entries that is not yet undone, or 0."""
    last = snapshot.last(after=born, before=before, actor=author.actor, branch=author.branch, changes_state=True)
    if last is None:
        return 0
    return snapshot.facts(last.seq, UndoFacts).next if last.kind == UNDO else last.seq


def _put_back_before(transaction: Transaction, snapshot: Snapshot, target: int) -> list[tuple[str, str]]:
    before, after = (snapshot.point(transaction.author.branch, at) for at in (target - 1, target))
    keys, moved = [(each.space, each.key) for each in snapshot.written_by(target) if each.branch != EVERY_BRANCH], []
    for space, key in keys:
        old, written, current = (
            snapshot.version(Space(space), key, on=at) for at in (before, after, transaction.point)
        )
        if current and origin_of(current) != origin_of(written):
            moved.append(current)
        _refuse_if_collected(snapshot, old)
        transaction.put_back(Space(space), key, old)
    if moved:
        raise Conflict(
            f"Entry {target} cannot be undone: {who_changed(snapshot, moved)}. Nothing was written.",
            hint="Have the later change undone first, or assign the value that you want.",
            names=[version.key for version in moved],
        )
    return keys


def restore(store: Store, author: Author, seq: int) -> Rewound:
    """Set the whole branch to what it was after entry `seq`. 0 is the empty state."""
    with Transaction(store, author) as transaction:
        transaction.conflict_if_appended(branch=author.branch, changes_state=True)
        transaction.conflict_if_appended(GC)
        keys = []
        with store.snapshot() as snapshot:
            if seq != 0:
                snapshot.row(seq)
            then = snapshot.point(author.branch, seq)
            for space, key in snapshot.keys_between(then, transaction.point):
                old, current = (snapshot.version(Space(space), key, on=at) for at in (then, transaction.point))
                if origin_of(old) != origin_of(current):
                    _refuse_if_collected(snapshot, old)
                    transaction.put_back(Space(space), key, old)
                    keys.append((space, key))
        done = transaction.commit(RESTORE, f"restored the state after entry {seq}", RestoreFacts(restored=seq))
        return Rewound(done, seq, keys)


def origin_of(version: Version | None) -> tuple[int, int]:
    """Where a version's value is stored, or (0, 0) if it has none. Versions with one origin are the same write."""
    return (version.origin, version.origin_part) if version and version.tag is not None else (0, 0)


def _refuse_if_collected(snapshot: Snapshot, version: Version | None) -> None:
    """Refuse to bring back a value that gc removed. One that someone erased is meant to stay absent, and passes."""
    by = snapshot.erased_by(version) if version and version.tag is not None else None
    if version and by and snapshot.row(by).kind == GC:
        raise Refused(
            f"The value of {version.key!r} from entry {version.origin} was removed by gc in entry {by}. "
            "Nothing was changed.",
            hint="Choose a later point, or import an older export into another folder.",
        )
