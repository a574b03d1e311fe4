"""Blobs are addressed by the blake3 of their plain bytes, and checked against it on every read."""

import threading

import zstandard
from blake3 import blake3

from coldboot.base.errors import Damaged
from coldboot.store.backend import StoredBlob
from coldboot.store.model import Bytes

MAX_BLOB_BYTES = 64 << 20
_SHORTEST_COMPRESSED, _SMALL_BYTES, _SAMPLE_BYTES = 256, 64 << 10, 2048
_LIST_MARK = b"listlist".hex()  # takes the place of the first bytes of a list's hash


class _Codecs(threading.local):
    """Each thread's own. To make one takes longer than to use it on a small blob."""

    def __init__(self) -> None:
        self.compressor = zstandard.ZstdCompressor(level=1)
        self.decompressor = zstandard.ZstdDecompressor()


_codecs = _Codecs()


def address_of(data: Bytes) -> str:
    return blake3(data).hexdigest()


def address_of_list(data: Bytes) -> str:
    """The address of a blob that lists others, as `blob_lists` describes."""
    return _LIST_MARK + address_of(data)[len(_LIST_MARK) :]


def is_list(address: str) -> bool:
    return address.startswith(_LIST_MARK)


def pack(data: Bytes) -> StoredBlob:
    """Compress a large blob only if it shrinks well: on noisy numbers zstd costs several times more than the write."""
    if len(data) < _SHORTEST_COMPRESSED:
        return StoredBlob(False, data)
    compressor = _codecs.compressor
    if len(data) <= _SMALL_BYTES:
        compressed = compressor.compress(data)
        return StoredBlob(True, compressed) if len(compressed) < 0.9 * len(data) else StoredBlob(False, data)
    middle = (len(data) - _SAMPLE_BYTES) // 2
    if len(compressor.compress(data[middle : middle + _SAMPLE_BYTES])) < _SAMPLE_BYTES // 2:
        return StoredBlob(True, compressor.compress(data))
    return StoredBlob(False, data)


def unpack(address: str, blob: StoredBlob) -> Bytes:
    data = blob.data
    if blob.compressed:
        try:
            if not 0 <= zstandard.frame_content_size(data) <= MAX_BLOB_BYTES:
                raise damaged_blob(address, "was changed")
            data = _codecs.decompressor.decompress(data)
        except zstandard.ZstdError:
            raise damaged_blob(address, "was changed") from None
    if (address_of_list if is_list(address) else address_of)(data) != address:
        raise damaged_blob(address, "was changed")
    return data


def damaged_blob(address: str, what: str) -> Damaged:
    return Damaged(
        f"Blob {address[:12]} {what}.",
        hint="`coldboot verify` names the values that need it. Restore the store from a backup, "
        "or assign those values again.",
    )
