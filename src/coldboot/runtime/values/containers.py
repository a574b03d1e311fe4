"""Long lists, dicts and sets of plain data, which are too long to walk in Python or to pickle with a memo.

A *tree* is made of builtin containers and scalars, and nothing else refers to any container in it.
"""

import gc
import marshal
import sys
from collections import Counter
from collections.abc import Collection
from itertools import chain, compress, islice
from typing import Any

from xxhash import xxh3_128_digest

from coldboot.runtime.values.traits import SCALARS

PLAIN = frozenset({dict, list, tuple, set})
LONG = 4096  # items
_BLOCK = 1024  # items: few enough to stay in the processor's cache from one pass to the next
_MOST_BYTES_PER_OBJECT = 64  # with more, to marshal a block takes longer than to walk it
_MOST_REMEMBERED = 1 << 16
_SHORT, _DEEPEST = 64, 3  # the containers in which a long one is looked for
_SAMPLE = 256

_weights: dict[bytes, int] = {}  # of the blocks that were found to be trees, by their hash


def _count_of_a_sole_child() -> int:
    parent: list[object] = [[]]
    return max(map(sys.getrefcount, gc.get_referents(parent)))


SOLE = _count_of_a_sole_child()  # what `getrefcount` says, when mapped over a layer, of an object with one parent


def without_trees(layer: list[object]) -> tuple[list[object], int]:
    """Empty a layer of referents. Returns its blocks that are not all trees, and how many objects the others have.

    Marshal's bytes say what type each object is and whether it has a second reference, in half the time of a walk. So
    a block whose bytes have been seen is not walked again.
    """
    rest: list[list[object]] = []
    weight, is_quick = 0, False
    while layer:
        start = (len(layer) - 1) // _BLOCK * _BLOCK
        block = layer[start:]
        del layer[start:]
        found = _weight_of_trees(block, is_quick)
        is_quick = found is not None and found[1]
        if found:
            weight += found[0]
        else:
            rest.append(block)
    return list(chain.from_iterable(reversed(rest))), weight


def _weight_of_trees(block: list[object], is_quick: bool) -> tuple[int, bool] | None:
    """If all are trees, how many objects are below them, and whether marshal is the quick way for such a block."""
    kinds = set(map(type, block))
    if not kinds <= PLAIN | SCALARS or max(map(sys.getrefcount, _containers(block, kinds)), default=0) > SOLE + 1:
        return None
    if kinds <= SCALARS:
        return 0, False
    marshalled = _marshalled(block) if is_quick else b""
    if marshalled and (known := _weights.get(xxh3_128_digest(marshalled))) is not None:
        return known, True
    weight, layer, has_bytes = 0, block, bytes in kinds
    while layer := gc.get_referents(*layer):
        weight += len(layer)
        kinds = set(map(type, layer))
        has_bytes |= bytes in kinds
        layer = _containers(layer, kinds)
        if not kinds <= PLAIN | SCALARS or max(map(sys.getrefcount, layer), default=0) > SOLE:
            return None
    if has_bytes:  # marshal writes any buffer as it writes those, so an array could take their place unnoticed
        return weight, False
    marshalled = marshalled or _marshalled(block)
    if len(_weights) > _MOST_REMEMBERED:
        _weights.clear()
    _weights[xxh3_128_digest(marshalled)] = weight
    return weight, 0 < len(marshalled) < _MOST_BYTES_PER_OBJECT * weight


def _containers(layer: list[object], kinds: set[type]) -> list[object]:
    return layer[:] if kinds <= PLAIN else list(compress(layer, map(PLAIN.__contains__, map(type, layer))))


def _marshalled(block: list[object]) -> bytes:
    try:
        return marshal.dumps(block)
    except ValueError:  # a type that it does not know, or deep nesting
        return b""


# What pickling without a memo has to know


def long_ones_in(value: Any, depth: int = _DEEPEST) -> list[Any]:
    """The value if it is a long container, or else those that it holds in short lists and dicts."""
    if type(value) not in PLAIN:
        return []
    if len(value) >= LONG:
        return [value]
    if not depth or len(value) > _SHORT or type(value) not in (dict, list):
        return []
    return [
        each for item in (value.values() if type(value) is dict else value) for each in long_ones_in(item, depth - 1)
    ]


def sample(container: Any) -> list[object]:
    """The first items of a container: for a dict its keys, and then its values."""
    first = list(islice(container, _SAMPLE))
    return [*first, *islice(container.values(), _SAMPLE)] if type(container) is dict else first


def share_of_sample(container: Collection[object]) -> float:
    return _SAMPLE / len(container)


def field_names(items: list[object]) -> list[str]:
    """The keys that many of the dicts in these items have."""
    counts = Counter[str]()
    for _ in range(_DEEPEST):
        counts.update(key for each in items if type(each) is dict for key in each if type(key) is str)
        items = gc.get_referents(*(each for each in items if type(each) in PLAIN))[: 16 * _SAMPLE]
    return sorted(key for key, count in counts.items() if count >= _SAMPLE // 4)


def repeated_in(value: object, elsewhere: Collection[int]) -> list[object]:
    """The containers that a value reaches twice, or that are among the ids `elsewhere`, in the order of a walk."""
    seen: dict[int, object] = {}
    repeated: set[int] = set()
    layer = [value]
    while layer:
        layer, _ = without_trees(layer) if len(layer) >= LONG else (layer, 0)
        parents = []
        for thing in layer:
            if type(thing) in PLAIN or type(thing) in (frozenset, bytearray):
                if id(thing) in seen or id(thing) in elsewhere:
                    repeated.add(id(thing))
                if id(thing) not in seen:
                    seen[id(thing)] = thing
                    parents.append(thing)
        layer = gc.get_referents(*parents)
    return [thing for identity, thing in seen.items() if identity in repeated]
