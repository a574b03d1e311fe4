"""Writing a unit: a group of values is pickled, its fingerprint says whether it changed, and only then is it stored.

A stored unit is a manifest that lists chunks. They are cut so that a small change to a value changes few of them.
"""

import gc
import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

from xxhash import xxh3_128, xxh3_128_hexdigest

from coldboot.runtime.output import without_secrets
from coldboot.runtime.protocol import Bytes, Host, is_class_key
from coldboot.runtime.values import arrays, containers, streams, traits
from coldboot.runtime.values.pickler import (
    AnchoringPickler,
    LiveObject,
    LoadTimeCall,
    NeedsMemo,
    PickleContext,
    Pickler,
)
from coldboot.runtime.values.streams import Stream
from coldboot.runtime.values.survey import Group

_LAYERS_AT_A_TIME = 40
_SMALL_BYTES = 4 << 20
Chunk = tuple[str, int, str]  # address, length, xxh3


@dataclass(frozen=True)
class StoredUnit:
    """A unit whose blobs have been given to the host."""

    address: str  # of the manifest
    blobs: list[str]
    chunks: dict[str, Chunk]  # by xxh3, to skip those that the next version shares
    stream: list[streams.Chunk]  # likewise, if the stream is long


@dataclass(frozen=True)
class Standalone:
    """What one name of a group would be if it were stored by itself."""

    fingerprint: str | None  # None when it was too costly to find out
    size: int
    live: list[LiveObject]


class PickledGroup:
    """A group's pickles in memory.

    Args:
        whole: given when this is one name of a larger group, pickled by itself.
        hashed: what is known of its arrays already.
    """

    def __init__(
        self,
        group: Group,
        context: PickleContext,
        whole: "PickledGroup | None" = None,
        hashed: arrays.ChunkHashes | None = None,
    ) -> None:
        self._group = group
        self._context = context
        # The classes to write out here. Others are referred to by key.
        self._home: set[int] = {
            id(value)
            for name, value in group.values.items()
            if (id(value) in whole._home if whole else is_class_key(name))
        }
        self.hashed: arrays.ChunkHashes = hashed or arrays.ChunkHashes(whole.hashed if whole else None)
        self._given_up: dict[str, str] = {}
        self._needing_memo: set[str] = set()
        self._array_hashes: list[list[str]] = []
        self._pickle()
        self.live = self._pickler.live
        self.classes = self._pickler.classes
        self.is_plain_data = self._pickler.met_only_builtins and not group.anchors
        self.modules = self._pickler.modules

    def _pickle(self) -> None:
        """Try the plain way, then the way for very deep values. A name that fails both is lost alone."""
        deep = False
        while True:
            try:
                return self._dump(deep=deep)
            except MemoryError:
                raise
            except NeedsMemo:
                self._needing_memo.add(self._current)
            except Exception as error:
                if not deep:  # also the second chance for a value that another thread was changing
                    deep = True
                elif self._current in self._given_up:
                    raise
                elif isinstance(error, RecursionError):
                    self._given_up[self._current] = "it is nested too deeply"
                else:
                    self._given_up[self._current] = without_secrets(f"{type(error).__name__}: {error}")[:200]

    def _dump(self, *, deep: bool) -> None:
        kind = AnchoringPickler if self._group.anchors or self._group.imported else Pickler
        pickler = kind(self._context, self._home, self._group)
        pickler.postponed = [] if deep else None
        self._pickler, self._digest, self._array_hashes, self.size = pickler, xxh3_128(), [], 0
        self._first: Standalone | None = None
        self._pieces_seen, self._is_first_as_if_alone = 0, True
        self._buffer_hashes: list[list[str]] = []
        needs_memo = deep or kind is AnchoringPickler or self._group.scopes
        for self._current, value in self._group.values.items():  # noqa: B020
            if self._current in self._given_up:
                function, arguments = pickler.lose(value, self._given_up[self._current])
                value = LoadTimeCall(function, *arguments)
            elif deep:
                for layer in _innermost_first(value):
                    pickler.add(None, layer)
            if needs_memo or self._current in self._needing_memo or not containers.long_ones_in(value):
                pickler.add(self._current, value)
            else:
                repeated = self._group.repeated
                pickler.add_long(self._current, value, containers.repeated_in(value, repeated) if repeated else [])
                self._is_first_as_if_alone &= not repeated
            while pickler.postponed:
                batch, pickler.postponed = pickler.postponed, []
                pickler.add(None, batch)
            self._take_in()
            self._first = self._first or Standalone(self.fingerprint, self.size, list(pickler.live.values()))
        pickler.clear_memo()

    def _take_in(self) -> None:
        """Add what the pickler has written since the last call to the fingerprint."""
        pickler = self._pickler
        for piece in pickler.file.pieces[self._pieces_seen :]:
            self._digest.update(piece)
            self.size += len(piece)
        self._pieces_seen = len(pickler.file.pieces)
        for array in pickler.arrays[len(self._array_hashes) :]:
            self._array_hashes.append(self._count(self.hashed.of(array), array.nbytes))
        for buffer in pickler.buffers[len(self._buffer_hashes) :]:
            self._buffer_hashes.append(self._count(list(map(xxh3_128_hexdigest, arrays.by_size(buffer))), len(buffer)))

    def _count(self, hashes: list[str], size: int) -> list[str]:
        self._digest.update("".join(hashes).encode())
        self.size += size
        return hashes

    @property
    def fingerprint(self) -> str:
        return self._digest.hexdigest()

    def by_name(self) -> dict[str, Standalone]:
        """Each variable by itself, to tell which of a group's names a change or a loss belongs to."""
        values = self._group.values
        first = next(iter(values))
        found = {}
        is_as_if_alone = self._is_first_as_if_alone and not (self._home or self._group.views)
        if self._first and (len(values) == 1 or is_as_if_alone):
            found[first] = self._first
        allowance = max(_SMALL_BYTES, 3 * self.size)  # many names for one large object must not multiply its cost
        for name in values:
            if name in found or is_class_key(name):
                continue
            if allowance < 0 and not self.live:
                found[name] = Standalone(None, self.size, [])
                continue
            alone = PickledGroup(self._by_itself(name), self._context, self)
            found[name] = Standalone(alone.fingerprint, alone.size, list(alone.live.values()))
            allowance -= alone.size
        return found

    def _by_itself(self, name: str) -> Group:
        value, repeated = self._group.values[name], self._group.repeated
        if repeated and containers.long_ones_in(value):
            repeated = set(map(id, containers.repeated_in(value, ())))
        return replace(self._group, values={name: value}, views=set(), repeated=repeated)

    def store(self, host: Host, earlier: Sequence[StoredUnit] = (), *, with_data: bool) -> StoredUnit:
        """Write the chunks that `earlier` units lack, then the manifest. `with_data` adds a form that runs no code."""
        known = {xxh3: chunk for each in earlier for xxh3, chunk in each.chunks.items()}
        written: dict[str, Chunk] = {}

        def keep(piece: Bytes, xxh3: str) -> Chunk:
            if chunk := known.get(xxh3) or written.get(xxh3):
                return chunk
            piece = bytes(piece)  # another thread could change the array between the hash and the write
            xxh3 = xxh3_128_hexdigest(piece)
            written[xxh3] = host.put(piece), len(piece), xxh3
            return written[xxh3]

        def keep_all(pieces: Iterable[memoryview], hashes: list[str]) -> list[Chunk]:
            if all(map(known.__contains__, hashes)):
                return [known[xxh3] for xxh3 in hashes]
            return [keep(piece, xxh3) for piece, xxh3 in zip(pieces, hashes, strict=True)]

        def keep_stream(stream: Stream) -> list[Chunk]:
            cuts = [0, *streams.cuts_by_content(stream, 0, stream.size, is_coarse=True)]
            return [keep(piece, xxh3_128_hexdigest(piece)) for piece in map(stream.read, cuts, cuts[1:])]

        def keep_buffer(buffer: Any) -> list[Chunk]:
            if isinstance(buffer, memoryview):
                return [keep(piece, xxh3_128_hexdigest(piece)) for piece in arrays.by_size(buffer)]
            return keep_all(arrays.pieces(buffer), self.hashed.of(buffer))  # mostly the pickle's own chunks

        pickler, listed = self._pickler, []
        if (stream := Stream(pickler.file.pieces)).size >= streams.LONG_BYTES:
            longest = max((each.stream for each in earlier), key=len, default=[])
            listed = streams.store(stream, longest, host.put, host.fetch)
        manifest: dict[str, Any] = {
            "names": list(self._group.values),
            "stream": host.put_list([each.address for each in listed]) if listed else keep_stream(stream),
            "arrays": list(map(keep_all, map(arrays.pieces, pickler.arrays), self._array_hashes)),
            "buffers": list(map(keep_all, map(arrays.by_size, pickler.buffers), self._buffer_hashes)),
        }
        if with_data:
            from coldboot.runtime.plain import write

            variables = {name: value for name, value in self._group.values.items() if not is_class_key(name)}
            document, buffers = write(variables, self.size)
            manifest["data"] = {"stream": keep_stream(Stream([document])), "buffers": list(map(keep_buffer, buffers))}
        address = host.put(json.dumps(manifest, separators=(",", ":")).encode())
        return StoredUnit(address, [address, *blobs_of(manifest)], chunks_of(manifest), listed)


def chunks_of(manifest: dict[str, Any]) -> dict[str, Chunk]:
    """Every chunk that a manifest names, by hash."""
    return {chunk[2]: chunk for chunk in _named_chunks(manifest)}


def blobs_of(manifest: dict[str, Any]) -> list[str]:
    """The addresses in a manifest. A long stream has one, which is that of a list."""
    listed = [manifest["stream"]] if isinstance(manifest["stream"], str) else []
    return [*listed, *dict.fromkeys(chunk[0] for chunk in _named_chunks(manifest))]


def _named_chunks(manifest: dict[str, Any]) -> list[Chunk]:
    segments = [manifest["stream"], *manifest["arrays"], *manifest["buffers"]]
    if data := manifest.get("data"):
        segments += [data["stream"], *data["buffers"]]
    return [chunk for segment in segments if not isinstance(segment, str) for chunk in segment]


def _innermost_first(value: object) -> Iterator[list[Any]]:
    """Every so many layers of a value's containers, deepest first. Once those are pickled, no path is long."""
    seen, layer = {id(value)}, [value]
    kept = []
    for depth in count(1):
        children, layer = gc.get_referents(*layer), []
        for child in children:
            kind = type(child)
            is_data = kind in traits.BUILTIN_CONTAINERS or (
                kind.__module__ == "__main__" and not isinstance(child, type)
            )
            if is_data and id(child) not in seen:
                seen.add(id(child))
                layer.append(child)
        if not layer:
            break
        if depth % _LAYERS_AT_A_TIME == 0:
            kept.append(layer)
    return reversed(kept)
