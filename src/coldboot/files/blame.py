"""Finding the change that wrote a line. It goes by content, so commits and rebases do not disturb it."""

import math
import re
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from coldboot.files import lines, model
from coldboot.files.excerpts import as_utf8
from coldboot.files.model import ABSENT, StoredChange, Version
from coldboot.files.recorder import Recorder

# Changes that bring back or carry over text that was written earlier
_CARRYING = (model.FOUND, model.EDIT, model.OUTSIDE, model.SAVE, model.UNDO, model.RESTORE, model.ROLLBACK)
_CARRYING_COMMAND = re.compile(r"\b(git|jj|hg|gh|mv)\b")
_FURTHEST_BACK, _MOST_CANDIDATES = 50, 50
_Lines = dict[int, list[int]]
_WHOLE = -1  # as a line's index, stands for the file


def writer_of(recorder: Recorder, path: str, line: int | None) -> StoredChange | None:
    """`line` counts from 1, in the file as its row has it. None if no change has touched the path."""
    index = _WHOLE if line is None else line - 1
    return writers_of(recorder, path, math.inf, [index], math.inf).get(index)


def writers_of(
    recorder: Recorder, path: str, point: float, indexes: Iterable[int], depth: float
) -> dict[int, StoredChange]:
    """The change that wrote each of some lines, as they were at a point, if that is within `depth` versions."""
    wanted = {index: [index] for index in indexes}
    with recorder.transaction():
        versions = [each for each in recorder.history.of_path(path) if each.change <= point]
    while _WHOLE not in wanted and versions and not versions[-1].new.hash:
        versions.pop()
    return _Blame(recorder).follow(versions, wanted, depth) if versions and wanted else {}


class _Blame:
    """Lines are followed by their place in some version, each with the places that it has in the first."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder, self._history = recorder, recorder.history

    def follow(self, versions: list[Version], wanted: _Lines, depth: float) -> dict[int, StoredChange]:
        """Go back a version at a time, each line for as long as it was there before."""
        found: dict[int, StoredChange] = {}
        histories, waiting = {versions[-1].path: versions}, {versions[-1]: wanted}
        while waiting and (depth := depth - 1) >= 0:
            left = waiting.pop(version := max(waiting, key=lambda each: each.change))
            with self._recorder.transaction():
                if version.path not in histories:
                    histories[version.path] = self._history.of_path(version.path)
                history, change = histories[version.path], self._history.change(version.change)
                before = history[: bisect_left(history, version.change, key=lambda each: each.change)]
                for source, index, place in self._sources(change, version, before, set(left)):
                    waiting.setdefault(source, {}).setdefault(place, []).extend(left.pop(index))
            found |= {first: change for firsts in left.values() for first in firsts}
        return found

    def _sources(
        self, change: StoredChange, version: Version, before: Sequence[Version], indexes: set[int]
    ) -> Iterator[tuple[Version, int, int]]:
        """For each line that this version has from an earlier one: that one, its place here, and its place there."""
        candidates = list(before[-1:]) if version.old.hash else self._renamed_from(version)
        if _WHOLE not in indexes and self._is_carrying(change):
            candidates += before[: -_FURTHEST_BACK - 1 : -1]
        for number, candidate in enumerate(candidates):
            if not (indexes and candidate.new.hash and version.new.hash):
                continue
            if candidate.new.hash == version.new.hash:
                places = {index: index for index in indexes}
            else:
                places = self._places_in(candidate, version, indexes, number == 0 and bool(version.old.hash))
            yield from ((candidate, index, place) for index, place in places.items())
            indexes -= places.keys()

    def _is_carrying(self, change: StoredChange) -> bool:
        is_command = change.kind == model.CALL and _CARRYING_COMMAND.search(
            self._recorder.contents.read_text(change.text)
        )
        return change.kind in _CARRYING or bool(is_command)

    def _renamed_from(self, version: Version) -> list[Version]:
        """The last versions of the files that the same change deleted, one with the same bytes first."""
        deleted = [each for each in self._history.versions(version.change) if each.old.hash and each.new == ABSENT]
        name = version.path.rpartition("/")[2]
        deleted.sort(key=lambda each: (each.old.hash != version.new.hash, not each.path.endswith(name)))
        histories = (self._history.of_path(each.path) for each in deleted[:_MOST_CANDIDATES])
        return [last for each in histories for last in [one for one in each if one.change < version.change][-1:]]

    def _places_in(self, candidate: Version, version: Version, indexes: set[int], is_previous: bool) -> dict[int, int]:
        contents = self._recorder.contents
        if _WHOLE in indexes or contents.fate(candidate.new.hash) or contents.fate(version.new.hash):
            return {}
        new, old = self._lines(version.new.hash), self._lines(candidate.new.hash)
        in_old = Counter(old)
        if not (wanted := [index for index in indexes if index < len(new) and new[index] in in_old]):
            return {}
        hunks = lines.hunks(old, new)
        is_alike = 2 * sum(len(hunk.new) for hunk in hunks) <= len(new)
        if not (is_previous or is_alike or candidate.path == version.path):
            return {}
        places, stops = {}, [hunk.new.stop for hunk in hunks]
        for index in wanted:
            passed, line = bisect_right(stops, index), new[index]
            if passed == len(hunks) or index not in hunks[passed].new:
                places[index] = index + (hunks[passed - 1].old.stop - stops[passed - 1] if passed else 0)
            elif len(line.strip()) > 10 and in_old[line] == 1 == new.count(line):  # it has only moved within the file
                places[index] = old.index(line)
        return places

    def _lines(self, hash: bytes) -> list[bytes]:
        """A change of line ends or of encoding writes no line."""
        return [line.rstrip(b"\r\n") for line in lines.split(as_utf8(self._recorder.contents.read(hash)))]
