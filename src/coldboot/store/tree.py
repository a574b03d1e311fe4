"""The journal as an RFC 6962 tree, whose heads and proofs cost O(log n).

The store caches the hash of each complete subtree of 16 entries or more. Sealing fills that cache, so no other
commit pays for it, and what it lacks is computed from the entries.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence

from coldboot.store import chain
from coldboot.store.backend import Subtree
from coldboot.store.queries import Snapshot
from coldboot.store.store import Store

LOWEST_CACHED = 4
_FILLED_AT_ONCE = 1 << 14  # entries for each hold of the write lock

Hasher = Callable[[int, int], bytes]
"""The tree head over the leaves from one position up to another."""

_Span = tuple[int, int]


class Frontier:
    """A tree that grows leaf by leaf, of which only the complete subtrees along its right edge are kept."""

    def __init__(self, size: int = 0, edge: Iterable[bytes] = ()) -> None:
        self.size, self.edge = size, list(edge)

    def add(self, leaf: bytes) -> list[Subtree]:
        """Returns the subtrees that this leaf completes, the lowest first."""
        completed = [Subtree(0, self.size, leaf)]
        while completed[-1].position & 1:
            height, position, right = completed[-1]
            completed.append(Subtree(height + 1, position >> 1, chain.node_hash(self.edge.pop(), right)))
        self.edge.append(completed[-1].hash)
        self.size += 1
        return completed

    def root(self) -> bytes:
        root = self.edge[-1] if self.edge else chain.tree_root([])
        for left in reversed(self.edge[:-1]):
            root = chain.node_hash(left, root)
        return root


class MerkleTree:
    """The tree at one moment. Leaf i is entry i + 1."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self.uncached: dict[tuple[int, int], bytes] = {}

    def hash(self, start: int, end: int) -> bytes:
        """The tree head over the leaves from `start` up to `end`."""
        size = end - start
        if size < 1 << LOWEST_CACHED:
            return chain.tree_root(self._leaves(start, end))
        if size.bit_count() > 1 or start % size:
            return self._join(start, end)
        place = size.bit_length() - 1, start // size
        known = self.uncached.get(place) or self._snapshot._reader.journal.subtree(*place)
        if known is None:
            is_lowest = place[0] == LOWEST_CACHED
            known = chain.tree_root(self._leaves(start, end)) if is_lowest else self._join(start, end)
            self.uncached[place] = known
        return known

    def _join(self, start: int, end: int) -> bytes:
        middle = start + chain.left_size(end - start)
        return chain.node_hash(self.hash(start, middle), self.hash(middle, end))

    def _leaves(self, start: int, end: int) -> list[bytes]:
        rows = list(self._snapshot.rows(after=start, before=end + 1))
        leaves = [chain.leaf_hash(row.header) for row in rows if isinstance(row.header, bytes)]
        if len(leaves) != end - start:
            intact = {row.seq for row in rows if isinstance(row.header, bytes)}
            raise chain.damaged_entry(min(set(range(start + 1, end + 1)) - intact, default=end))
        return leaves


# Proofs. Each is a walk down the tree, with its hashes listed upwards.


def inclusion_proof(hasher: Hasher, position: int, size: int) -> list[bytes]:
    return [hasher(*span) for span in _walk(position, size, to_leaf=True)[1]]


def is_included(leaf: bytes, position: int, size: int, proof: Sequence[bytes], root: bytes) -> bool:
    siblings = _walk(position, size, to_leaf=True)[1]
    if not 0 <= position < size or len(proof) != len(siblings):
        return False
    for (start, _), sibling in zip(siblings, proof, strict=True):
        leaf = chain.node_hash(sibling, leaf) if start < position else chain.node_hash(leaf, sibling)
    return leaf == root


def consistency_proof(hasher: Hasher, old: int, size: int) -> list[bytes]:
    if old in (0, size):
        return []
    shared, siblings = _walk(old - 1, size, to_leaf=False)
    spans = [shared, *siblings] if shared[0] else siblings  # the verifier has a complete old tree's hash
    return [hasher(*span) for span in spans]


def is_consistent(old: int, old_root: bytes, size: int, root: bytes, proof: Sequence[bytes]) -> bool:
    if old == 0:
        return not proof and old_root == chain.tree_root([]) and (size > 0 or root == old_root)
    if not 0 < old < size:
        return not proof and (old, old_root) == (size, root)
    shared, siblings = _walk(old - 1, size, to_leaf=False)
    hashes = list(proof) if shared[0] else [old_root, *proof]  # a complete old tree is its own first hash
    if len(hashes) != len(siblings) + 1:
        return False
    then = now = hashes[0]
    for (start, _), sibling in zip(siblings, hashes[1:], strict=True):
        if start < old:
            then, now = chain.node_hash(sibling, then), chain.node_hash(sibling, now)
        else:
            now = chain.node_hash(now, sibling)
    return (then, now) == (old_root, root)


def _walk(leaf: int, size: int, *, to_leaf: bool) -> tuple[_Span, list[_Span]]:
    """Go down to the leaf, or else to the largest subtree that ends with it. Returns that, and the siblings passed."""
    start, end, siblings = 0, size, []
    while end - start > 1 and (to_leaf or end != leaf + 1):
        middle = start + chain.left_size(end - start)
        siblings.append((middle, end) if leaf < middle else (start, middle))
        start, end = (start, middle) if leaf < middle else (middle, end)
    return (start, end), siblings[::-1]


# The cache


def fill(store: Store, size: int, progress: Callable[[int, int], None] | None = None) -> None:
    """Cache the subtrees of the first `size` entries, in bounded memory and short transactions."""
    for end in _steps(store, size):
        with store.snapshot() as snapshot:
            tree = MerkleTree(snapshot)
            tree.hash(0, end)
        if subtrees := [Subtree(*place, digest) for place, digest in tree.uncached.items()]:
            _cache(store, subtrees)
        if progress:
            progress(end, size)


def _cache(store: Store, subtrees: list[Subtree]) -> None:
    store._backend.write(lambda writer: writer.journal.put_subtrees(subtrees))


def _steps(store: Store, size: int) -> Iterator[int]:
    """The sizes up to which to fill the cache in turn, starting where an earlier fill stopped."""
    height, filled = _FILLED_AT_ONCE.bit_length() - 1, size // _FILLED_AT_ONCE
    with store.snapshot() as snapshot:
        while filled and snapshot._reader.journal.subtree(height, filled - 1) is None:
            filled -= 1
    yield from range((filled + 1) * _FILLED_AT_ONCE, size, _FILLED_AT_ONCE)
    yield size


class CacheAudit:
    """Checks the cache against the entries. `add` each header, in order."""

    def __init__(self, snapshot: Snapshot, cached: int) -> None:
        self._journal = snapshot._reader.journal
        self._frontier = Frontier()
        self._unaccounted = cached

    def add(self, header: object) -> None:
        if self._unaccounted and isinstance(header, bytes):
            for height, position, digest in self._frontier.add(chain.leaf_hash(header))[LOWEST_CACHED:]:
                if self._journal.subtree(height, position) == digest:
                    self._unaccounted -= 1

    @property
    def is_sound(self) -> bool:
        return not self._unaccounted


def repair(store: Store) -> None:
    """Empty the cache if it disagrees with the entries. The next seal fills it again."""
    with store.snapshot() as snapshot:
        audit, rows = CacheAudit(snapshot, snapshot._reader.journal.counts()["subtrees"]), snapshot.rows()
        while not audit.is_sound and (row := next(rows, None)):
            audit.add(row.header)
    if not audit.is_sound:
        store._backend.write(lambda writer: writer.journal.clear_subtrees())
