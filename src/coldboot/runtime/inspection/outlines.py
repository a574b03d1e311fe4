"""How two versions of a variable differ inside, by the outlines that were noted when they were committed."""

from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import groupby, zip_longest
from typing import Any

from coldboot.base.text import counted, one_line
from coldboot.runtime.values.descriptions import BEFORE_DIGEST, MAX_COLUMNS, MAX_ITEMS, numbered

UNSEEN = "changed past what is shown of it"
IN_BLOCKS = "changed within rows"
_Stored = dict[str, Any]
_Pair = tuple[int | None, int | None]  # a row's place before and after


class Gap(str):
    """A detail that says what was not compared."""


NOT_COMPARED = Gap("its contents were not compared")


def in_variable(before: _Stored, after: _Stored) -> Iterator[str]:
    """How two records of a variable differ inside, by their outlines."""
    old, new = before["about"], after["about"]
    if old["type"] != new["type"]:
        return
    if "shape" in old and "shape" in new and old["shape"] != new["shape"]:
        if "columns" not in old and not len(old["shape"]) == len(new["shape"]) == 1:
            yield from (f"shape: {tuple(old['shape'])} -> {tuple(new['shape'])}", NOT_COMPARED)
            return
        if old["shape"][0] != new["shape"][0]:
            yield f"rows: {old['shape'][0]:,} -> {new['shape'][0]:,}"
    if "columns" in before["outline"] and "columns" in after["outline"]:
        yield from _TablePair(before, after).differences()
    elif "items" in before["outline"] and "items" in after["outline"]:
        yield from _in_items("", before["outline"], after["outline"])
    elif not all(map(_is_summed_up, (before, after))):
        yield NOT_COMPARED


def _is_summed_up(record: _Stored) -> bool:
    """Whether its summary is all of it, as for a number."""
    return bool(record["outline"].get("whole")) or record["about"]["type"] in ("int", "float", "bool", "NoneType")


def _in_items(path: str, before: _Stored, after: _Stored) -> Iterator[str]:
    old, new, noun = before["items"], after["items"], after["noun"]
    if before["length"] != after["length"]:
        yield f"{path}{noun}s: {before['length']:,} -> {after['length']:,}"
    unknown = []
    for label in old | new:
        name = f"{path}{noun} {label}"
        if label not in old:
            if before["length"] <= MAX_ITEMS:
                yield f"{name} added: {new[label]}".removesuffix(": ")
            else:
                unknown.append(label)
        elif label not in new:
            if after["length"] <= MAX_ITEMS:
                yield f"{name} removed"
            else:
                unknown.append(label)
        elif (found := _in_item(name, label, before, after)) is None:
            unknown.append(label)
        else:
            yield from found
    if noun == "key" and [each for each in old if each in new] != [each for each in new if each in old]:
        yield f"{path}the order of the keys changed"
    if unknown:
        yield Gap(f"{path}{counted(len(unknown), noun)} not compared: {one_line(', '.join(unknown), 300)}")
    if max(before["length"], after["length"]) > MAX_ITEMS:
        yield Gap(f"{path}only the first {MAX_ITEMS} {noun}s were compared")


def _in_item(name: str, label: str, before: _Stored, after: _Stored) -> list[str] | None:
    """How one item differs, or None if that cannot be told."""
    was, now = before["items"][label], after["items"][label]
    digests = _digest_of(label, before), _digest_of(label, after)
    if was == now and digests[0] is not None and digests[0] == digests[1]:
        return []
    old, new = (side.get("inner", {}).get(label) for side in (before, after))
    if old and new and old["noun"] == new["noun"] and was[:1] == now[:1]:
        found = list(_in_items(f"{name}, ", old, new))
        if found or was == now:
            return found
    if was != now:
        return [f"{name}: {was} -> {now}"]
    if "digests" not in before or "digests" not in after:
        return None if _is_cut(was) else []
    return None if None in digests else [f"{name} {UNSEEN}"]


def _digest_of(label: str, outline: _Stored) -> str | None:
    """An item's digest. It is empty if the preview shows all of the item, and None if it is not known."""
    if "digests" in outline:
        return outline["digests"].get(label, "")  # type: ignore[no-any-return]
    return None if _is_cut(outline["items"][label]) else ""


def _is_cut(preview: str) -> bool:
    """Whether a preview may hide something. It is for an outline without digests, as version 0.1 wrote them."""
    return any(sign in preview for sign in ("...", "<", "[redacted"))


class _TablePair:
    """Two versions of a table or an array."""

    def __init__(self, before: _Stored, after: _Stored) -> None:
        self._old, self._new = before["outline"], after["outline"]
        self._shapes = [side["about"]["shape"] for side in (before, after)]
        self._dtypes = [
            dict(zip(numbered(side["about"].get("columns", [""])), side["about"]["dtypes"], strict=True))
            for side in (before, after)
        ]
        self._shared = [name for name in self._new["columns"] if name in self._old["columns"]]

    def differences(self) -> Iterator[str]:
        old, new = self._old["columns"], self._new["columns"]
        yield from (f"column {name!r} added" for name in new if name not in old)
        yield from (f"column {name!r} removed" for name in old if name not in new)
        if self._shared != [name for name in old if name in new]:
            yield "the order of the columns changed"
        for name in filter(self._is_retyped, self._shared):
            yield f"{_column(name)}: {self._dtypes[0][name]} -> {self._dtypes[1][name]}"
        if self._old["block"] != self._new["block"]:
            yield NOT_COMPARED
        else:
            yield from self._in_blocks() if self._new["block"] else self._in_cells()
        yield from self._in_the_rest()

    def _is_retyped(self, name: str) -> bool:
        return bool(self._dtypes[0][name] != self._dtypes[1][name])

    def _in_the_rest(self) -> Iterator[str]:
        old, new = (side.get("rest", {}) for side in (self._old, self._new))
        yield from (f"its {part} changed" for part in old if part in new and old[part] != new[part])
        if ("index" in self._old) != ("index" in self._new) or None in (*old.values(), *new.values()):
            yield Gap("its index and attributes were not compared")
        if "" not in self._new["columns"] and any(width > MAX_COLUMNS for shape in self._shapes for width in shape[1:]):
            yield Gap(f"only the first {MAX_COLUMNS} columns were compared")

    # A small table has the text of each cell.

    def _in_cells(self) -> Iterator[str]:
        labels = [
            side.get("index") or list(map(str, range(shape[0])))
            for side, shape in zip((self._old, self._new), self._shapes, strict=True)
        ]
        pairs = self._paired(*labels)
        kept = [(was, now) for was, now in pairs if was is not None and now is not None]
        for was, now in pairs:
            if now is None and was is not None:
                yield f"row {_shown(labels[0][was])} removed"
            elif was is None and now is not None:
                cells = ", ".join(_shown(column[now]) for column in self._new["columns"].values())
                yield f"row {_shown(labels[1][now])} added: {one_line(cells, 200)}"
        if kept != sorted(kept):
            yield "the order of the rows changed"
        moved = [(labels[0][was], labels[1][now]) for was, now in kept if labels[0][was] != labels[1][now]]
        if moved and "index" in self._old and "index" in self._new:
            yield f"the index changed in {counted(len(moved), 'row')}, first {' -> '.join(map(_shown, moved[0]))}"
        unknown = []
        for name in self._shared:
            for was, now in kept:
                cells_of = self._old["columns"][name][was], self._new["columns"][name][now]
                where = f"{_column(name)}, row {_shown(labels[1][now])}"
                (old, _, old_digest), (new, _, new_digest) = (each.partition(BEFORE_DIGEST) for each in cells_of)
                if self._comparable(name, old) != self._comparable(name, new):
                    yield f"{where}: {old} -> {new}"
                elif old_digest and new_digest and old_digest != new_digest:
                    yield f"{where} {UNSEEN}"
                elif not (old_digest and new_digest) and any(BEFORE_DIGEST in each for each in cells_of):
                    unknown.append(name)
        if unknown:
            yield Gap(f"some long cells were not compared, in {_listed(list(dict.fromkeys(unknown)))}")

    def _comparable(self, name: str, cell: str) -> str:
        """2 is still 2 when its column has become one of floats."""
        return cell.removesuffix(".0") if self._is_retyped(name) else cell

    def _paired(self, old: list[str], new: list[str]) -> list[_Pair]:
        """Match rows by their own labels. Without those, by place, or by content if some came or went."""
        places = [{label: place for place, label in enumerate(side)} for side in (old, new)]
        is_numbered = new == list(map(str, range(len(new))))
        is_unique = (len(places[0]), len(places[1])) == (len(old), len(new))
        if is_unique and not is_numbered and places[0].keys() & places[1].keys():
            return [(places[0].get(label), places[1].get(label)) for label in places[1] | places[0]]
        if len(old) == len(new):
            return list(zip(range(len(old)), range(len(new)), strict=True))
        rows = [
            [tuple(self._comparable(name, side["columns"][name][row]) for name in self._shared) for row in range(count)]
            for side, count in ((self._old, len(old)), (self._new, len(new)))
        ]
        steps = SequenceMatcher(None, rows[0], rows[1], autojunk=False).get_opcodes()
        return [pair for _, a, a_end, b, b_end in steps for pair in zip_longest(range(a, a_end), range(b, b_end))]

    # A large one has a hash of each block of rows.

    def _in_blocks(self) -> Iterator[str]:
        block, (was, now) = self._new["block"], (shape[0] for shape in self._shapes)
        rows = was if was == now else min(was, now) // block * block
        sides = {_column(name): (self._old["columns"][name], self._new["columns"][name]) for name in self._shared}
        unknown = [name for name in self._shared if self._is_retyped(name) or None in sides[_column(name)]]
        sides = {label: side for label, side in sides.items() if label not in map(_column, unknown)}
        if "index" in self._old and "index" in self._new:
            sides["the index"] = self._old["index"], self._new["index"]
        for label, (old, new) in sides.items():
            if old is None or new is None:
                yield Gap(f"{label} was not compared")
            elif places := [place for place in range(-(-rows // block)) if old[place] != new[place]]:
                yield f"{label} {IN_BLOCKS} {_ranges(places, block, rows)}"
        if unknown:
            yield Gap(f"{counted(len(unknown), 'large column')} not compared: {_listed(unknown)}")
        if rows < min(was, now):
            yield Gap(f"rows {rows:,} to {min(was, now) - 1:,} were not compared")


def _column(name: str) -> str:
    return f"column {name!r}" if name else "values"


def _listed(names: list[str]) -> str:
    return ", ".join(map(repr, names))


def _shown(cell: str) -> str:
    return cell.partition(BEFORE_DIGEST)[0]


def _ranges(places: list[int], block: int, rows: int) -> str:
    runs = ([place for _, place in run] for _, run in groupby(enumerate(places), lambda pair: pair[1] - pair[0]))
    return ", ".join(f"{run[0] * block:,} to {min((run[-1] + 1) * block, rows) - 1:,}" for run in runs)
