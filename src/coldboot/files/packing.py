"""Keeping the stored bytes small: compression, retention and removal. Each costs what it changes.

All of it runs inside a transaction, and stops at a deadline. What is left over is done the next time.
"""

import os
import time
from contextlib import suppress

from coldboot.base.errors import Damaged
from coldboot.base.system import fs
from coldboot.files import codec
from coldboot.files.contents import DELTA, DUE, WHOLE, Blob, Contents
from coldboot.files.model import MIB, Settings

BY_ERASE, BY_RETENTION = "erased", "removed for their age, under files.keep_days"
LASTING_FOR = 6  # times `keep_days`: how long each day's last version is kept
_DAY = 24 * 3600
_SMALLEST_WASTE = MIB // 4


def _blobs(contents: Contents, where: str, *parameters: object) -> list[Blob]:
    return list(map(Blob._make, contents.database.run(f"SELECT * FROM blobs {where}", *parameters)))


def pack(contents: Contents, deadline: float) -> None:
    """Empty the spool, and turn replaced versions into deltas."""
    contents.database.run("UPDATE packs SET is_spool = NULL WHERE is_spool")
    for blob in _blobs(contents, "INDEXED BY blobs_to_pack WHERE form < 2"):
        if time.monotonic() > deadline:
            break
        try:
            _pack(contents, blob)
        except Damaged:  # verify tells of it, and it must not stop all recording
            continue
    contents.needs_packing = False
    sweep(contents, deadline)


def _pack(contents: Contents, blob: Blob) -> None:
    data = contents.read(blob.hash)
    delta = codec.compress(data, contents.read(blob.base)) if blob.base else None
    if delta is not None and len(delta) < blob.length // 2:
        contents.put_blob(contents.moved(blob, blob, delta, DELTA))
    elif blob.form == DUE:
        contents.put_blob(blob._replace(form=WHOLE, base=None))
    else:
        contents.put_blob(contents.moved(blob, blob._replace(base=None), codec.compress(data), WHOLE))


def thin(contents: Contents, settings: Settings, deadline: float) -> None:
    """Remove the versions that were replaced long ago. When room runs short, each day's last goes sooner too."""
    kept, has_removed = settings.keep_days * _DAY, False
    is_short = contents.room(settings) < settings.max_total_mb * MIB / 10
    due = (
        "INDEXED BY blobs_by_age WHERE is_lasting = ? AND left_at < ? AND left_at IS NOT NULL ORDER BY left_at LIMIT 1"
    )
    for is_lasting, seconds in ((False, kept), (True, kept if is_short else kept * LASTING_FOR)):
        while time.monotonic() < deadline and (found := _blobs(contents, due, is_lasting, time.time() - seconds)):
            if contents.database.one("SELECT 1 FROM files WHERE hash = ? LIMIT 1", found[0].hash):  # another path's
                contents.put_blob(found[0]._replace(left_at=None))
            else:
                remove(contents, found[0].hash, BY_RETENTION)
                has_removed = True
    if has_removed:
        sweep(contents, deadline)


def remove(contents: Contents, hash: bytes, why: str) -> None:
    """Give up a blob's bytes. Its row stays, to say why they are gone. Follow it with `wipe` or `sweep`."""
    if (blob := contents.blob(hash)) is None:
        return
    for resting in _blobs(contents, "WHERE base = ?", hash):
        freed = resting._replace(base=None, form=WHOLE if resting.form == DUE else resting.form)
        if resting.form == DELTA:
            with suppress(Damaged):  # it was lost already
                freed = contents.moved(resting, freed, codec.compress(contents.read(resting.hash)), WHOLE)
        contents.put_blob(freed)
    contents.vacate(blob)
    contents.put_blob(blob._replace(pack=0, length=0, form=WHOLE, base=None, depth=0, left_at=None, removed=why))


def wipe(contents: Contents) -> None:
    """Overwrite every place where removed bytes have lain, and all that killed writers have left."""
    database = contents.database
    database.commit()  # first, since a kill must not leave a row that points at zeros
    removed = "FROM holes WHERE (SELECT removed FROM blobs WHERE blobs.hash = holes.hash) IS NOT NULL"
    holes: dict[int, list[tuple[int, int]]] = {}
    for number, start, length in database.run(f"SELECT pack, start, length {removed}"):
        holes.setdefault(number, []).append((start, length))
    sizes = dict(database.run("SELECT id, size FROM packs"))
    for name in os.listdir(database.folder):
        if name.endswith(".pack") and name[:-5].isdecimal():
            path = contents.pack_path(number := int(name[:-5]))
            if number not in sizes:
                os.unlink(path)
            elif number in holes or os.path.getsize(path) > sizes[number]:
                _zero(path, sizes[number], holes.get(number, []))
    database.run(f"DELETE {removed}")


def _zero(path: str, size: int, holes: list[tuple[int, int]]) -> None:
    with open(path, "r+b") as file:
        file.truncate(size)
        for start, length in holes:
            file.seek(start)
            file.write(bytes(length))
        file.flush()
        fs.sync(file.fileno())


def sweep(contents: Contents, deadline: float) -> None:
    """Give back the space of the packs that are mostly holes."""
    database = contents.database
    sql = "SELECT id FROM packs WHERE live = 0 OR (size > 2 * live AND size - live > ?) ORDER BY live"
    for (number,) in database.run(sql, _SMALLEST_WASTE):
        blobs = _blobs(contents, "WHERE pack = ? AND length > 0 ORDER BY start", number)
        if blobs and time.monotonic() > deadline:
            return
        database.run("UPDATE packs SET is_spool = NULL WHERE id = ?", number)
        try:
            for blob in blobs:
                contents.put_blob(contents.moved(blob, blob, contents.stored(blob), blob.form))
        except Damaged:
            continue
        database.commit()
        with suppress(FileNotFoundError):
            os.unlink(contents.pack_path(number))
        database.run("DELETE FROM holes WHERE pack = ?", number)
        database.run("DELETE FROM packs WHERE id = ?", number)
