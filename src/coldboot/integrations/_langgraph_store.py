"""A LangGraph store whose search is coldboot's recall.

Its items are indexed as a window's are. They are not notes, which every run may be shown and which go into git.
"""

import operator
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from itertools import islice
from typing import Any
from urllib.parse import quote, unquote

from langchain_core.runnables import ensure_config
from langgraph.store.base import (
    BaseStore,
    GetOp,
    Item,
    ListNamespacesOp,
    MatchCondition,
    Op,
    PutOp,
    Result,
    SearchItem,
    SearchOp,
    get_text_at_path,
)

from coldboot.base import data
from coldboot.base.errors import BadInput
from coldboot.base.text import storable
from coldboot.base.threads import in_thread
from coldboot.integrations._places import Places, ToTenant, Where
from coldboot.memory.notes import embeddings, question, ranking
from coldboot.store import chain, search
from coldboot.store.kinds import Facts, Kind
from coldboot.store.model import ITEMS, Record
from coldboot.store.session import Session
from coldboot.store.transaction import Transaction, retried
from coldboot.workspace.internals import internals

STORED = Kind("graph.store", Facts, "Items were put in a LangGraph store, or deleted from it.")
_PREFIX, _UNINDEXED = "/store/", "stored"  # no window's name begins so
_BREADTH, _WIDEST = 50, 1 << 14
_ORDERS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}


class DurableStore(BaseStore):
    """Long-term memory for a graph. `tenant` is a function from a run's config to the name of its tenant."""

    def __init__(self, workspace: Where = None, *, tenant: ToTenant = None) -> None:
        self._places = Places(workspace, tenant, has_effects=False)

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        """Its reads see the store as it was before it, and its writes are one entry."""
        config, ops = ensure_config(), list(ops)
        ws = self._places.of(config, is_start="__pregel_checkpointer" not in config["configurable"])
        session = internals(ws).session
        results = [_read(session, op) for op in ops]
        if puts := [op for op in ops if isinstance(op, PutOp)]:
            retried(lambda: _write(session, puts))
        return results

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        return await in_thread(self.batch, list(ops))


def _folder(namespace: Iterable[str]) -> str:
    return _PREFIX + "".join(f"{quote(label, safe='')}/" for label in namespace)


def _key(namespace: Iterable[str], key: str) -> str:
    return f"{_folder(namespace)}#{quote(key, safe='')}"


def _namespace_in(key: str) -> tuple[str, ...]:
    return tuple(map(unquote, key.removeprefix(_PREFIX).split("/")[:-1]))


def _read(session: Session, op: Op) -> Result:
    if isinstance(op, GetOp):
        record = session.store.record(ITEMS, _key(op.namespace, op.key), on=session.branch)
        return Item(**_fields(record)) if record else None
    if isinstance(op, SearchOp):
        return list(islice(_search(session, op), op.offset, op.offset + op.limit))
    if isinstance(op, ListNamespacesOp):
        every = map(_namespace_in, session.store.versions(ITEMS, _PREFIX, on=session.branch))
        found = {each[: op.max_depth] for each in every if all(_fits(each, one) for one in op.match_conditions or ())}
        return sorted(found)[op.offset : op.offset + op.limit]
    return None


def _fields(record: Record) -> dict[str, Any]:
    return {
        "namespace": _namespace_in(record.key),
        "key": unquote(record.key.rpartition("#")[2]),
        "value": data.decode(record.value["value"]),
        "created_at": datetime.fromisoformat(record.value["created"]),
        "updated_at": datetime.fromisoformat(record.value["at"]),
    }


def _fits(namespace: tuple[str, ...], condition: MatchCondition) -> bool:
    size = len(condition.path)
    labels = namespace[:size] if condition.match_type == "prefix" else namespace[max(len(namespace) - size, 0) :]
    return len(labels) == size and all(
        wanted in ("*", label) for wanted, label in zip(condition.path, labels, strict=True)
    )


# Searching


def _search(session: Session, op: SearchOp) -> Iterator[SearchItem]:
    """The matches, the best first. Then the rest with no score, the newest first, as a search by vectors has them."""
    store = session.store
    versions = store.versions(ITEMS, _folder(op.namespace_prefix), on=session.branch)
    current = {search.passage_id(each.origin, each.origin_part): key for key, each in versions.items()}
    scores: dict[str, float] = {}
    for topic in {key.rpartition("#")[0] for key in versions} if op.query and op.query.strip() else ():
        scores |= _scores(session, op.query or "", topic, current, len(versions) if op.filter else op.offset + op.limit)
    for key in sorted(versions, key=lambda key: (key in scores, scores.get(key, 0), versions[key].seq), reverse=True):
        fields = _fields(store.read(versions[key]))
        if _matches(fields["value"], op.filter or {}):
            yield SearchItem(**fields, score=scores.get(key))


def _scores(session: Session, query: str, topic: str, current: Mapping[int, str], wanted: int) -> dict[str, float]:
    """The index also has the items that were replaced or deleted, so it is asked again if too few are current."""
    nearness, breadth = embeddings.nearness_of_items(session.store, query, topic), _BREADTH + wanted
    while True:
        with session.store.snapshot() as snapshot:
            index = snapshot.search(ITEMS)
            hits = ranking.rank(index, question.read_question(index, query), topic, breadth, nearness)
        found = {current[hit.passage.id]: hit.score for hit in hits if hit.passage.id in current}
        if len(found) >= wanted or len(hits) < _BREADTH or breadth >= _WIDEST:
            return found
        breadth *= 4


def _matches(value: Any, wanted: Any) -> bool:
    """LangGraph's filters: a dict matches by its fields, or by operators such as `$gt`."""
    if not isinstance(wanted, Mapping):
        return bool(value == (list(wanted) if isinstance(wanted, tuple) else wanted))
    if not any(str(name).startswith("$") for name in wanted):
        return isinstance(value, Mapping) and all(_matches(value.get(name), each) for name, each in wanted.items())
    return all(_compares(value, name, other) for name, other in wanted.items())


def _compares(value: Any, name: str, other: Any) -> bool:
    if name in ("$eq", "$ne"):
        return (value == other) is (name == "$eq")
    if name not in _ORDERS:
        raise BadInput(f"A filter has no operator {name!r}.", hint=f"Use one of: $eq, $ne, {', '.join(_ORDERS)}.")
    with suppress(TypeError):
        return bool(_ORDERS[name](value, other))
    return False


# Writing


def _write(session: Session, puts: list[PutOp]) -> None:
    with session.begin() as transaction:
        for op in puts:
            earlier = transaction.get(ITEMS, key := _key(op.namespace, op.key))
            if op.value is not None:
                _put(transaction, key, op, earlier)
            elif earlier:
                transaction.delete(ITEMS, key)
        if count := len(transaction.written()):
            transaction.commit(STORED, f"changed {count} of a store's items")


def _put(transaction: Transaction, key: str, op: PutOp, earlier: Record | None) -> None:
    try:
        value = data.encode(dict(op.value or {}), limit=data.MAX_KV_BYTES)
    except data.NoStoredForm as problem:
        raise BadInput(f"The item {op.key!r} cannot be stored: {problem}.", hint="Give plain data.") from None
    plain, now = data.decode(value), chain.now()
    texts = (
        _texts(plain)
        if op.index is None
        else (each for path in op.index or () for each in get_text_at_path(plain, path))
    )
    indexed = {"text": storable("\n".join(texts)), "topic": key.rpartition("#")[0], "thread": None, "author": None}
    stored = indexed | {
        "kind": "document",
        "value": value,
        "at": now,
        "created": earlier.value["created"] if earlier else now,
    }
    transaction.put(ITEMS, key, stored, tag=_UNINDEXED if op.index is False else search.LIVE)


def _texts(value: Any, name: str = "") -> Iterator[str]:
    """A field's name says what its value is, as in `allergy: nuts`."""
    if isinstance(value, dict):
        yield from (text for field, each in value.items() for text in _texts(each, str(field)))
    elif isinstance(value, list):
        yield from (text for each in value for text in _texts(each, name))
    elif value is not None and not isinstance(value, bytes):
        yield f"{name}: {value}"
