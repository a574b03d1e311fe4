"""The pages of files: changes, a file's lines and history, two versions side by side, and the preview of an undo."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import groupby
from typing import NamedTuple
from urllib.parse import quote, unquote_to_bytes

from coldboot.base.errors import NotFound
from coldboot.base.system import ospath
from coldboot.files import worktree
from coldboot.files.browsing import Browser, Change, Comparison, browsing
from coldboot.files.model import Version
from coldboot.memory.conversations import reading
from coldboot.project.turns import TurnFinder
from coldboot.runtime.inspection.points import resolve
from coldboot.web.conversations import record_of
from coldboot.web.request import PageData, PageRequest

_CHANGES_ON_A_PAGE, _FILES_ON_A_PAGE, _VERSIONS_ON_A_PAGE = 30, 20, 15
_ROWS_OF_A_FILE, _ROWS_ON_A_PAGE, _LARGEST_AMONG_OTHERS = 80, 500, 2 << 20
_USUAL_DEPTH, _COLOURS = 25, 6


class Author(NamedTuple):
    """The turn that a change was made in, or else the change itself."""

    words: str
    link: str
    is_a_turn: bool


def address_of(path: str) -> str:
    """A path as a field of an address. A file's name need not be text."""
    return quote(os.fsencode(path), safe="/ ")


def name_of(path: str) -> str:
    return os.fsencode(worktree.shown(path)).decode(errors="backslashreplace")


def _path(request: PageRequest, field: str = "path") -> str:
    return ospath.fsdecode(unquote_to_bytes(request.fields.get(field, ""))).removeprefix("./").strip("/")


def _entry(request: PageRequest, field: str) -> int:
    with request.store.snapshot() as snapshot:
        return resolve(snapshot, request.needed_name(field), request.ws.branch)[0].upto


@contextmanager
def _browser(request: PageRequest) -> Iterator[Browser]:
    with browsing(request.session) as browser:
        if browser is None:
            raise NotFound("No file has been recorded on this machine.", hint="A coding client's hooks record them.")
        yield browser


def has_change(request: PageRequest, seq: int) -> bool:
    with browsing(request.session) as browser:
        return bool(browser and browser.find(seq))


def _authors(request: PageRequest, changes: list[Change]) -> dict[int, Author]:
    found = {each.seq: Author(each.cause, request.url("change", seq=each.seq), False) for each in changes}
    with record_of(request) as record:
        for each in changes:
            if record and each.run and (turn := reading.turn_at(record, each.run, each.at.timestamp())):
                found[each.seq] = Author(turn[1] or each.cause, request.url("turn", id=turn[0]), True)
    return found


def files(request: PageRequest) -> PageData:
    before, path = request.number("before"), _path(request)
    with browsing(request.session) as browser:
        found = browser.changes(before, _CHANGES_ON_A_PAGE + 1, path) if browser else []
    changes = found[:_CHANGES_ON_A_PAGE]
    older = changes[-1].seq if found[_CHANGES_ON_A_PAGE:] else None
    return {
        "changes": changes,
        "authors": _authors(request, changes),
        "path": path,
        "older": older,
        "is_paged": bool(before),
    }


def change(request: PageRequest) -> PageData:
    start = request.number("start") or 0
    with _browser(request) as browser:
        found = browser.change(request.needed_number("seq"), start, _FILES_ON_A_PAGE)
        diffs = _diffs(browser, found.versions)
    author = _authors(request, [found])[found.seq]
    asked = TurnFinder(request.session)(found.run, found.at)[0] if found.run and not author.is_a_turn else None
    more = start + _FILES_ON_A_PAGE if start + _FILES_ON_A_PAGE < found.files else None
    return {"change": found, "diffs": diffs, "author": author, "asked": asked, "start": start, "more": more}


def _diffs(browser: Browser, versions: list[Version]) -> list[Comparison]:
    return [browser.compare(each, (0, 0), _ROWS_OF_A_FILE, _LARGEST_AMONG_OTHERS) for each in versions]


def undo(request: PageRequest) -> PageData:
    """What taking a change back would do to the files as they are now. For that, it records how they are."""
    seq, start = request.needed_number("seq"), request.number("start") or 0
    planned = request.ws.files.undo(seq, dry_run=True)
    with _browser(request) as browser:
        versions = browser.undoing(seq)
        more = start + _FILES_ON_A_PAGE if versions[start + _FILES_ON_A_PAGE :] else None
        diffs = _diffs(browser, versions[start : start + _FILES_ON_A_PAGE])
        return {"change": browser.change(seq, 0, 0), "planned": planned, "diffs": diffs, "more": more, "pulse": None}


def file(request: PageRequest) -> PageData:
    """A file as it was after entry `at`, with the turn that wrote each line."""
    path, at = _path(request), request.number("at") or request.store.head()
    start, depth = max((request.number("line") or 1) - 1, 0), request.number("depth") or _USUAL_DEPTH
    with _browser(request) as browser:
        text = browser.text(path, at, start, _ROWS_ON_A_PAGE, depth)
        history = browser.changes(request.number("before"), _VERSIONS_ON_A_PAGE + 1, path)
        own = browser.changes(at + 1, 1, path)
    writers = {change.seq: change for _, change in text.lines if change}
    authors = _authors(request, [*writers.values(), *history])
    links = list(dict.fromkeys(authors[seq].link for seq in sorted(writers, reverse=True)))
    stretches = [
        (author, links.index(author.link) % _COLOURS if author else None, [number for number, _ in numbered])
        for author, numbered in groupby(enumerate(text.lines), lambda each: each[1][1] and authors[each[1][1].seq])
    ]
    return {
        "path": path,
        "at": at,
        "version": own[0].seq if own else None,
        "text": text,
        "start": start,
        "stretches": stretches,
        "page": _ROWS_ON_A_PAGE,
        "deeper": depth * 10 if text.may_be_older else None,
        "history": history[:_VERSIONS_ON_A_PAGE],
        "older": history[_VERSIONS_ON_A_PAGE - 1].seq if history[_VERSIONS_ON_A_PAGE:] else None,
        "authors": authors,
    }


def versions(request: PageRequest) -> PageData:
    """A file after entry `a`, beside the same file after entry `b`."""
    path, a, b = _path(request), _entry(request, "a"), _entry(request, "b")
    start = request.number("old") or 0, request.number("new") or 0
    with _browser(request) as browser:
        version = Version(path, browser.state(path, a), browser.state(path, b))
        return {"path": path, "a": a, "b": b, "diff": browser.compare(version, start, _ROWS_ON_A_PAGE), "start": start}
