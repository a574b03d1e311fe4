"""Recall by meaning, with the embedding model of the `semantic` extra.

The notes' vectors are an index: tagged with their model, and made on demand. Only `download_model` uses the network.
"""

import hashlib
import os
import shutil
import threading
import warnings
import weakref
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from itertools import groupby
from pathlib import Path
from typing import Any

from coldboot.base import libraries, locks, system
from coldboot.base.errors import Error, Refused, StoreError
from coldboot.memory.notes.note import value_at
from coldboot.store.model import ITEMS, NOTES, Space
from coldboot.store.store import Store
from coldboot.store.verify import Progress

REPOSITORY, REVISION = "Xenova/all-MiniLM-L6-v2", "751bff37182d3f1213fa05d7196b954e230abad9"
MODEL_NAME = f"{REPOSITORY}@{REVISION[:12]}"
_FILES = {
    "tokenizer.json": "da0e79933b9ed51798a3ae27893d3c5fa4a201126cef75586296df9b4d2c62a0",
    "onnx/model.onnx": "759c3cd2b7fe7e93933ad23c4c9181b7396442a2ed746ec7c1d46192c469c46e",
}
_READY = "ready"
_LONGEST = 256  # tokens: the model was trained on no more
_BATCH = 16
_MOST_AT_A_RECALL = 2000  # notes that a recall will embed before it answers
_STEP = 500
_RELATED, CLOSE, _ABOUT = 0.15, 0.35, 0.5  # cosines
_FEW = 50  # below about this many notes, their mean and spread say little


class Nearness:
    """How near each note is to one query in meaning."""

    def __init__(self, ids: Any, scores: Any, cosines: Any) -> None:
        self._ids = ids
        self._scores = scores
        self._related = cosines >= _RELATED
        self.is_close = bool((cosines >= CLOSE).any())
        self.about = set(ids[cosines >= _ABOUT].tolist())  # those that it is plainly about

    def nearest(self, limit: int) -> list[int]:
        ids, scores = self._ids[self._related], self._scores[self._related]
        return [int(each) for each in ids[scores.argsort()[-limit:]]]

    def of(self, passage: int) -> float:
        """A note's nearness, in standard deviations above the mean."""
        place = self._ids.searchsorted(passage)
        return float(self._scores[place]) if place < len(self._ids) and self._ids[place] == passage else 0.0


def nearness(store: Store, query: str, topic: str | None) -> Nearness | None:
    """How near each note is to a query. None if the search has to go by keyword alone."""
    if (model := installed_model()) is None:
        return None
    try:
        asked = embed(model, [query])[0]
        ids, cosines, with_total, total = _products(store, model, asked)
    except StoreError:
        raise
    except Error as error:
        warnings.warn(f"{error} {error.hint}", stacklevel=3)
        return None
    if not len(ids):
        return None
    import numpy

    scores = _scores(asked, cosines, with_total, total)
    if topic is not None:
        with store.snapshot() as snapshot:
            kept = numpy.isin(ids, snapshot.search(NOTES).ids(topic))
        ids, scores, cosines = ids[kept], scores[kept], cosines[kept]
    return Nearness(ids, scores, cosines)


def _scores(asked: Any, cosines: Any, with_total: Any, total: Any) -> Any:
    """What all the notes have in common says nothing about which is wanted, so distances are from their centre."""
    centre, on_centre = total / (len(cosines) + _FEW), with_total / (len(cosines) + _FEW)
    scores = (cosines - on_centre - centre @ (asked - centre)) / (1 - 2 * on_centre + centre @ centre) ** 0.5
    return (scores - scores.mean()) / max(scores.std(), 0.05)


_of_items = weakref.WeakKeyDictionary[Store, dict[str, dict[int, bytes]]]()  # for the window that was searched last


def nearness_of_items(store: Store, query: str, window: str) -> Nearness | None:
    """The same for one window's items. They get their vectors when it is first searched, the newest first."""
    if (model := installed_model()) is None or not query.strip():
        return None
    import numpy

    known = _of_items.get(store, {}).get(window, {})
    with store.snapshot() as snapshot:
        index = snapshot.search(ITEMS)
        ids = sorted(index.ids(window))
        if missing := set(ids) - known.keys():
            known |= {id: vector for id, vector in index.vectors(MODEL_NAME, min(missing) - 1) if id in missing}
    try:
        made = _vectors_for(store, model, sorted(missing - known.keys())[-_STEP:], ITEMS)
        asked = embed(model, [query])[0]
    except Error as error:
        warnings.warn(f"{error} {error.hint}", stacklevel=3)
        return None
    with suppress(StoreError), locks.briefly():
        _save(store, made, ITEMS)
    _of_items[store] = {window: (known := known | made)}
    if not (ids := [id for id in ids if id in known]):
        return None
    rows = numpy.frombuffer(b"".join(known[id] for id in ids), "<f2").reshape(len(ids), -1).astype("f4")
    cosines, total = rows @ asked, rows.sum(axis=0)
    return Nearness(numpy.array(ids), _scores(asked, cosines, rows @ total, total), cosines)


def _products(store: Store, model: Path, asked: Any) -> tuple[Any, ...]:
    """The fields of the store's `Products`, as arrays. If the database can compute them, the vectors stay there."""
    import numpy

    vectors = _loaded.setdefault(store, _Vectors())
    with vectors.lock:
        missing = _missing(store, vectors.last, _MOST_AT_A_RECALL + 1)
        if len(missing) > _MOST_AT_A_RECALL:
            raise Error(f"Over {_MOST_AT_A_RECALL:,} notes have no vector yet.", hint="Run `coldboot semantic`.")
        unsaved = _vectors_for(store, model, missing) if missing else {}
        if unsaved:
            with suppress(StoreError), locks.briefly():  # one that is read-only, full or locked can be searched
                _save(store, unsaved)
                unsaved = {}
        if not unsaved and vectors.rows is None:
            with store.snapshot() as snapshot:
                found = snapshot.search(NOTES).products(MODEL_NAME, asked.tolist())
            if found:
                return numpy.array(found.ids, numpy.int64), *(numpy.array(each, "f4") for each in found[1:])
        vectors.read(store, unsaved)
        ids, rows = vectors.ids, vectors.rows
    if rows is None:
        return (), (), (), ()
    total = rows.sum(axis=0)
    return ids, rows @ asked, rows @ total, total


class _Vectors:
    """The vectors of one store, in memory. A passage never changes, so only later ids are ever read."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.ids: Any = ()
        self.rows: Any = None

    def read(self, store: Store, unsaved: dict[int, bytes]) -> None:
        import numpy

        with store.snapshot() as snapshot:
            new = sorted((dict(snapshot.search(NOTES).vectors(MODEL_NAME, self.last)) | unsaved).items())
        if new:
            rows = numpy.frombuffer(b"".join(vector for _, vector in new), "<f2").reshape(len(new), -1).astype("f4")
            self.rows = rows if self.rows is None else numpy.vstack([self.rows, rows])
            self.ids = numpy.array([*self.ids, *(each for each, _ in new)], numpy.int64)

    @property
    def last(self) -> int:
        return int(self.ids[-1]) if len(self.ids) else 0


_loaded = weakref.WeakKeyDictionary[Store, _Vectors]()


def embed_all(store: Store, model: Path, progress: Progress | None) -> int:
    """Make the vectors that notes lack, and return how many. Each step is kept, so it is safe to kill."""
    ids = _missing(store, 0, 1 << 62)
    for start in range(0, len(ids), _STEP):
        _save(store, _vectors_for(store, model, ids[start : start + _STEP]))
        if progress:
            progress(min(start + _STEP, len(ids)), len(ids))
    return len(ids)


def _missing(store: Store, after: int, limit: int) -> list[int]:
    with store.snapshot() as snapshot:
        return snapshot.search(NOTES).without_vector(MODEL_NAME, after, limit)


def _vectors_for(store: Store, model: Path, ids: list[int], space: Space = NOTES) -> dict[int, bytes]:
    with store.snapshot() as snapshot:
        values = {passage.id: value_at(snapshot, passage) for passage in snapshot.search(space).get(ids)}
    rows = (
        embed(model, [f"{value['author'] or value['kind']}: {value['text']}" for value in values.values()])
        if values
        else ()
    )
    return {each: row.astype("<f2").tobytes() for each, row in zip(values, rows, strict=True)}


def _save(store: Store, vectors: dict[int, bytes], space: Space = NOTES) -> None:
    if vectors:
        store.check_writable()
        store.write(lambda batch: batch.search(space).put_vectors(MODEL_NAME, list(vectors.items())))


@dataclass(frozen=True)
class DownloadedModel:
    name: str
    folder: Path
    bytes: int


def installed_model() -> Path | None:
    """The model's folder, if it is downloaded, switched on and can run."""
    is_on = os.environ.get("COLDBOOT_SEMANTIC") != "off" and os.access(_folder() / _READY, os.F_OK)
    return _folder() if is_on and _has_libraries() else None


def download_model() -> DownloadedModel:
    """Fetch what is missing, with the hub's progress bars, and check every file against its hash."""
    if os.environ.get("COLDBOOT_SEMANTIC") == "off":
        raise Refused("COLDBOOT_SEMANTIC is off, so the model would not be used.", hint="Unset it, then try again.")
    if not (_has_libraries() and find_spec("huggingface_hub")):
        raise libraries.missing("semantic", "onnxruntime")
    from huggingface_hub import hf_hub_download

    folder = _folder()
    for name, digest in _FILES.items():
        if _hash_of(folder / name) != digest:
            (folder / _READY).unlink(missing_ok=True)
            try:
                hf_hub_download(REPOSITORY, name, revision=REVISION, local_dir=folder, force_download=True)
            except Exception as error:  # the hub's errors share no base but this
                raise Error(
                    f"{name} of {REPOSITORY} could not be downloaded: {str(error).partition(chr(10))[0]}",
                    hint=f"Check the network, or copy that file into {folder}. Recall works by keyword meanwhile.",
                ) from None
            if _hash_of(folder / name) != digest:
                raise Error(f"{name} of {REPOSITORY} is not the pinned file.", hint="Check any mirror, and try again.")
    (folder / _READY).touch()
    return DownloadedModel(MODEL_NAME, folder, sum((folder / name).stat().st_size for name in _FILES))


def remove_model() -> None:
    shutil.rmtree(_folder(), ignore_errors=True)


def _folder() -> Path:
    """The model's folder. COLDBOOT_SEMANTIC is `on`, `off`, or a folder to keep models in."""
    chosen = os.environ.get("COLDBOOT_SEMANTIC", "")
    return Path(system.cache_folder() if chosen in ("", "on", "off") else chosen).absolute() / MODEL_NAME.replace(
        "/", "--"
    )


def _has_libraries() -> bool:
    return all(map(find_spec, ("numpy", "onnxruntime", "tokenizers")))


def _hash_of(path: Path) -> str | None:
    if not path.is_file():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@cache
def _load(folder: Path) -> tuple[Any, Any]:
    import onnxruntime
    import tokenizers

    try:
        tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
        options = onnxruntime.SessionOptions()
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # or idle threads burn a core
        session = onnxruntime.InferenceSession(folder / "onnx/model.onnx", options, ["CPUExecutionProvider"])
    except Exception as error:  # both libraries raise the bare class
        raise Error(
            f"The model in {folder} does not load: {error}", hint="Run `coldboot semantic` to mend it."
        ) from None
    tokenizer.no_padding()
    tokenizer.enable_truncation(_LONGEST)
    return tokenizer, session


def embed(folder: Path, texts: Sequence[str]) -> Any:
    """A row of unit length for each text. Texts of one length go together, so nothing is padded."""
    import numpy

    tokenizer, session = _load(folder)
    ids = [tokenizer.encode(text[: 10 * _LONGEST]).ids for text in texts]
    rows: dict[int, Any] = {}
    for _, alike in groupby(sorted(range(len(ids)), key=lambda place: len(ids[place])), lambda place: len(ids[place])):
        places = list(alike)
        for batch in (places[start : start + _BATCH] for start in range(0, len(places), _BATCH)):
            tokens = numpy.array([ids[place] for place in batch], numpy.int64)
            inputs = {
                "input_ids": tokens,
                "attention_mask": numpy.ones_like(tokens),
                "token_type_ids": numpy.zeros_like(tokens),
            }
            rows.update(zip(batch, session.run(None, inputs)[0].mean(axis=1), strict=True))
    vectors = numpy.array([rows[place] for place in range(len(ids))])
    return vectors / numpy.linalg.norm(vectors, axis=1, keepdims=True)
