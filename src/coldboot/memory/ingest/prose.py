"""Markdown and text, cut into passages that are short enough to recall and whole enough to make sense."""

import re
import unicodedata
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, groupby, islice, pairwise
from typing import NamedTuple

from coldboot.base import markdown, secrets
from coldboot.base.errors import SecretWarning
from coldboot.memory.ingest import logs
from coldboot.memory.ingest.files import LONGEST, File

PASSAGE_CHARACTERS = 1200  # about 300 tokens, so that one fits the usual budget of a recall
_WHOLE_BLOCK_CHARACTERS = 4 * PASSAGE_CHARACTERS  # a fence or a table up to this size is never cut
_WINDOW_CHARACTERS = 64 << 10
_LONGEST_HEADING = 300  # a longer one is a paragraph that happens to have a rule below it
_ITEMS_LOOKED_AT = 20
_FRONT_MATTER_LINES = 5000
_FRONT_MATTER = {"---": r"---|\.\.\.", r"\+\+\+": r"\+\+\+"}  # how it opens and closes, in YAML and TOML
_FIELD = re.compile(r"""\s*(?:[\w$@.-]+(?: [\w-]+){0,2}|"[^"]*"|'[^']*')\s*(?::(\s|$)|=)|\s*[{[]""")
_CUTS = ("\n", ". ", "。", " ")


@dataclass(frozen=True)
class ProsePassage:
    line: int
    headings: tuple[str, ...]
    body: str
    opens_section: bool
    log: tuple[str, ...] | None = None  # for an item of a log: all the headings above it


class _Block(NamedTuple):
    line: int
    text: str  # with the empty lines after it
    level: int = 0  # above 0 for a heading, whose text is its title
    is_prose: bool = True
    is_item: bool = False  # of a list


_END = _Block(0, "", level=1)


def passages(file: File, *, splits_logs: bool = False) -> Iterator[ProsePassage]:
    lines = (unicodedata.normalize("NFC", line).rstrip() + "\n" for line in file.lines(share=1))
    if file.format == "markdown":
        return _by_section(_with_whole_keys(_markdown_blocks(file, lines)), file if splits_logs else None)
    paragraphs = _with_whole_keys(_paragraphs(lines))
    return (ProsePassage(piece.line, (), piece.text.strip(), False) for block in paragraphs for piece in _pieces(block))


def _by_section(blocks: Iterator[_Block], file: File | None) -> Iterator[ProsePassage]:
    """Passages under their headings. A heading with nothing under it is one too: some rules are no more.

    With a `file`, each item of a log in it is a passage.
    """
    path: list[_Block] = []
    is_bare = False  # whether the last heading has had no passage yet
    for is_heading, run in groupby(chain(blocks, [_END]), lambda block: block.level > 0):
        if is_heading:
            for heading in run:
                if is_bare and heading.level <= path[-1].level and path[-1].text:
                    yield ProsePassage(path[-1].line, _titles(path), "", opens_section=True)
                path, is_bare = [*(each for each in path if each.level < heading.level), heading], True
        else:
            opens = True
            for is_log, some in groupby(_with_logs(run, path, file), lambda block: block.is_item):
                for piece in chain.from_iterable(map(_pieces, some)) if is_log else _packed(some):
                    line, body = path[-1].line if path and opens and not is_log else piece.line, piece.text.strip("\n")
                    yield ProsePassage(
                        line,
                        _titles(path, is_log),
                        body.rstrip(),
                        opens and not is_log,
                        _titles(path) if is_log else None,
                    )
                    opens = is_bare = False


def _with_logs(blocks: Iterator[_Block], path: list[_Block], file: File | None) -> Iterator[_Block]:
    """One section's blocks, of which only the items of a log are still marked as items.

    A list right under the title of a file that is ingested into a topic is one, whatever it is called.
    """
    for is_list, run in groupby(blocks, lambda block: block.is_item):
        first, is_log = list(islice(run, _ITEMS_LOOKED_AT)), False
        if is_list and file:
            is_the_topic = bool(file.options.topic) and len(path) <= 1 and len(first) > 2
            is_log = is_the_topic or logs.is_log([each.text for each in first], [file.path.stem, *_titles(path)])
        yield from (block._replace(is_item=is_log) for block in chain(first, run))


def _titles(path: list[_Block], is_log: bool = False) -> tuple[str, ...]:
    """A log's title says nothing about any one item."""
    has_title = is_log and path and path[0].level == 1 and not logs.day_in(path[0].text)
    return tuple(heading.text for heading in path[bool(has_title) :] if heading.text)


def _packed(blocks: Iterable[_Block]) -> Iterator[_Block]:
    line, text = 0, ""
    for piece in chain.from_iterable(map(_pieces, blocks)):
        if text and len(text) + len(piece.text) > PASSAGE_CHARACTERS:
            yield _Block(line, text)
            text = ""
        line, text = line if text else piece.line, text + piece.text
    if text:
        yield _Block(line, text)


def _pieces(block: _Block) -> Iterator[_Block]:
    """A long block is cut after a line, a sentence or a word. None of the pieces is empty."""
    text, line, start = block.text, block.line, 0
    if len(text) > (PASSAGE_CHARACTERS if block.is_prose else _WHOLE_BLOCK_CHARACTERS):
        text, kinds = secrets.redact(text)  # half of a secret might not be recognised
        if kinds:
            warnings.warn(f"Redacted {', '.join(kinds)} before storing the text.", SecretWarning, stacklevel=2)
        while len(text) - start > PASSAGE_CHARACTERS:
            low, high = start + PASSAGE_CHARACTERS // 3, start + PASSAGE_CHARACTERS
            end = next((at + len(cut) for cut in _CUTS if (at := text.rfind(cut, low, high)) >= 0), high)
            if text[start:end].strip():
                yield _Block(line, text[start:end])
            line, start = line + text.count("\n", start, end), end
    if text[start:].strip():
        yield _Block(line, text[start:])


def _with_whole_keys(blocks: Iterator[_Block]) -> Iterator[_Block]:
    """Join a private key that has an empty line in it, since its second half alone would not look like one."""
    for block in blocks:
        is_open = not block.level and block.text.rfind("-----BEGIN ") > block.text.rfind("-----END ")
        following = next(blocks, None) if is_open else None
        if following and not following.level:
            yield block._replace(text=block.text + following.text)
        else:
            yield from filter(None, (block, following))


def _paragraphs(lines: Iterator[str]) -> Iterator[_Block]:
    """The paragraphs of plain text. One that goes on and on, as a log does, is let go in pieces."""
    for is_empty, run in groupby(enumerate(lines, 1), lambda pair: pair[1].isspace()):
        while not is_empty and (piece := list(islice(run, 2000))):
            yield _Block(piece[0][0], "".join(line for _, line in piece))


def _markdown_blocks(file: File, lines: Iterator[str]) -> Iterator[_Block]:
    """Markdown's blocks, parsed a window at a time. The last may go on, so the next window starts with it."""
    start = list(islice(lines, _FRONT_MATTER_LINES))
    first = 1
    if span := _front_matter(start):
        yield _Block(span.start + 1, "".join(start[span]) + "\n", is_prose=False)
        first = span.stop + 2
    window, characters, limit = [], 0, _WINDOW_CHARACTERS
    for line in chain(start[first - 1 :], lines):
        window.append(line)
        characters += len(line)
        if characters >= limit:
            *whole, last = _blocks_in(file, list(window), first)
            yield from whole
            window, first = window[last.line - first :], last.line
            characters = sum(map(len, window))
            limit = max(_WINDOW_CHARACTERS, 2 * characters)
            if characters > LONGEST:
                raise file.too_long(first, "the block")
    yield from _blocks_in(file, window, first)


def _front_matter(lines: list[str]) -> slice | None:
    """The lines of its fields. Markdown would take a comment there for a heading, and the last field too."""
    text = "".join(lines)
    fronts = (markdown.front_matter(text, opening, closing) for opening, closing in _FRONT_MATTER.items())
    front = next((each for each in fronts if each and each.is_closed), None)
    if front is None:
        return None
    first = next(at for at, line in enumerate(lines) if line.strip())
    last = first + 1 + front.source.count("\n")
    inside = lines[first + 1 : last]
    field = next((line for line in inside if line.strip() and not line.lstrip().startswith("#")), None)
    is_fields = _FIELD.match(field) if field else all(map(str.strip, inside))
    has_section = any(a.startswith("#") and b.isspace() for a, b in pairwise(inside)) and inside[-1].isspace()
    return slice(first + 1, last) if is_fields and not has_section else None  # else these are rules between slides


def _blocks_in(file: File, window: list[str], first: int) -> list[_Block]:
    """The outermost blocks, with each item of a list as one. Rules and comments are blanked in `window`."""
    starts = {0: _Block(first, "")}
    for token, following in pairwise([*markdown.block_tokens("".join(window)), None]):
        if token and token.map and "comment" in token.meta:
            _blank_comment(window, slice(*token.map), *token.meta["comment"])
            file.notice("left out what is commented out.")
        if token and token.map and (token.level == 0 or (token.level == 1 and token.type == "list_item_open")):
            start, end = token.map
            if token.type == "heading_open" and following and len(following.content) <= _LONGEST_HEADING:
                starts[start] = _Block(first + start, " ".join(following.content.split()), int(token.tag[1]))
                if end < len(window):
                    starts[end] = _Block(first + end, "")  # link definitions have no token of their own
            else:
                is_prose = token.type not in ("fence", "code_block", "table_open", "verbatim")
                starts[start] = _Block(first + start, "", is_prose=is_prose, is_item=token.type == "list_item_open")
                if token.type == "hr":
                    window[start] = "\n"
    spans = pairwise([*sorted(starts), len(window)])
    return [starts[a] if starts[a].level else starts[a]._replace(text="".join(window[a:b])) for a, b in spans]


def _blank_comment(window: list[str], lines: slice, opening: str, closing: str) -> None:
    """Take a comment out. Whatever shares its first or last line stays, and its other lines become empty."""
    before, _, rest = "".join(window[lines]).partition(opening)
    left = before + (opening + rest)[2:].partition(closing)[2].lstrip(" ")
    window[lines] = [left if left.strip() else "", *[""] * (lines.stop - lines.start - 1)]
