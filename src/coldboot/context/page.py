"""A boot page: blocks of text in sections, fitted into a budget of tokens. Whatever does not fit is named.

Pieces of text are fetched only as far as they are tried, so a page costs its budget however much there is to show.
Only the page starts a line with `# `: stored text is either one line after a prefix of ours, or quoted line by line.
"""

import re
import shlex
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, IntEnum, auto
from itertools import groupby, islice

from coldboot.base import secrets
from coldboot.base.errors import BadInput
from coldboot.base.text import inert, one_line
from coldboot.base.tokens import Count
from coldboot.context import work
from coldboot.effects.ledger import StoreLedger
from coldboot.store.model import MAIN
from coldboot.store.session import Session
from coldboot.store.store import Store

_SECTION = re.compile(r"^ {0,3}#(?=\s+(?:identity|constraints|tools|history|job)\W*$)", re.IGNORECASE)
_PHRASE = re.compile(r".{1,120}(?=\s|$)|.{1,120}")
_FEWEST_TOKENS_A_LINE = 4
_MOST_CHARACTERS_A_TOKEN = 64  # longer text than this allows is not worth counting
_MOST_NAMES = 8
_KEPT_HERE = "\n[From conversations, which stay on their machine.]"


class Need(Enum):
    """A block's claim on the budget."""

    REQUIRED = auto()  # served before all else, and the page warns if it is cut
    WANTED = auto()  # served whole if it can be; if not, it shares
    SHARED = auto()  # takes a share of what is left


class Rank(IntEnum):
    """The order in which blocks of one need are served from the budget, which is not their order on the page."""

    PENDING = 0  # a block's default
    CONSTRAINTS = auto()
    IDENTITY = auto()
    HANDOFF = auto()
    UNFINISHED = auto()
    THIS_RUN = auto()
    STATUS = auto()
    TOPIC = auto()
    SKILLS = auto()
    PROVIDED = auto()
    VARIABLES = auto()
    KEYS = auto()
    RECALL = auto()
    CHANGES = auto()


class Local(str):
    """Text that stays on this machine. The journal's copy of a page has a mark in its place."""


@dataclass(eq=False)
class Block:
    """Pieces of text that are shown from the first on. A piece that begins a line starts with its line break."""

    name: str
    heading: str
    fetch: str  # the command that gets what is left out
    pieces: Iterable[str]
    need: Need = Need.SHARED
    rank: int = 0  # among blocks of one need, the lowest is served first
    short: int | None = None  # this many pieces are a short form, which stands in if the whole does not fit
    has_more: Callable[[], bool] = bool  # asked after the last piece: whether `fetch` gets still more
    shown: int = field(default=0, init=False)  # how many pieces are on the page
    _taken: list[str] = field(default_factory=list, init=False)

    def __post_init__(self) -> None:
        self.pieces = iter(self.pieces)

    def first(self, count: int) -> list[str]:
        self._taken += islice(self.pieces, max(count - len(self._taken), 0))
        return self._taken[:count]

    @property
    def upcoming(self) -> str | None:
        """The first piece that is not shown."""
        return next(iter(self.first(self.shown + 1)[self.shown :]), None)

    @property
    def text(self) -> str:
        if not self.shown:
            return ""
        stops_in_a_line = not (self.upcoming or "\n").startswith("\n")
        return "".join([self.heading, *self.first(self.shown), "..." if stops_in_a_line else ""]).strip("\n")

    @property
    def stored_text(self) -> str:
        pieces = self.first(self.shown)
        if not any(isinstance(each, Local) for each in pieces):
            return self.text
        runs = groupby(pieces, lambda each: isinstance(each, Local))
        return "".join([self.heading, *(_KEPT_HERE if is_local else "".join(run) for is_local, run in runs)]).strip(
            "\n"
        )

    @property
    def omission(self) -> str | None:
        """What the page calls the part that is left out, if any is."""
        if self.upcoming is None and not self.has_more():
            return None
        if self.shown and self.shown == self.short:
            return f"{self.name} beyond its short form"
        return f"the rest of {self.name}" if self.shown else self.name


@dataclass(frozen=True)
class Sources:
    """What the blocks of one page are made from."""

    session: Session
    ledger: StoreLedger
    count: Count
    budget: int
    run: str
    quotes: set[int] = field(default_factory=set)  # the entries that the page repeats, so that erase can follow
    sees_conversations: bool = True
    lists_state: bool = True  # the variables and the tables

    @property
    def store(self) -> Store:
        return self.session.store

    @property
    def most_lines(self) -> int:
        """More than this cannot fit, so no list is read further."""
        return self.budget // _FEWEST_TOKENS_A_LINE + 1

    def job_at(self, seq: int | None) -> str:
        if seq:
            self.quotes.add(seq)
        return work.job_at(self.store, seq)

    def on_this_branch(self, *words: str) -> str:
        branch = self.session.branch
        return command(*words) if branch == MAIN else command(*words, "--branch", branch)


def lines(texts: Iterable[str]) -> Iterable[str]:
    """Each text as one piece, which is shown whole or not at all."""
    return (type(text)(f"\n{text}") for text in texts)


def phrases(lines: Iterable[str]) -> Iterator[str]:
    """Lines in pieces, so that a part of a long one can be shown."""
    for line in lines:
        found = (phrase[0] for phrase in _PHRASE.finditer(line))
        yield type(line)("\n" + next(found, ""))
        yield from map(type(line), found)


def quoted(text: str) -> Iterator[str]:
    return phrases(f"> {line}".rstrip() for line in inert(text).splitlines())


def own_words(text: str) -> list[str]:
    """The lines of a file or a job, as written. A heading that is also one of the page's goes one level down."""
    return [_SECTION.sub("##", line) for line in inert(secrets.redact(text.strip()).text).splitlines()]


def brief(text: str, longest: int) -> str:
    """Text on one line. It is redacted before it is cut, since half of a secret is no longer recognised."""
    return one_line(secrets.redact(text[: longest * 20]).text, longest)


def command(*words: object) -> str:
    return shlex.join(["coldboot", *map(str, words)])


@dataclass(frozen=True)
class Page:
    text: str  # as it is sent
    stored_text: str  # the same, without what is `Local`
    tokens: int
    budget: int = field(compare=False)
    left_out: list[str]


NO_PAGE = Page("", "", 0, 0, [])


def fit(
    sections: dict[str, list[Block]], budget: int, count: Count, *, omissions_under: str, heading: str = ""
) -> Page:
    """The page within the budget, after a `heading`. What is left out is named under `omissions_under`."""
    layout = _Layout(sections, omissions_under, budget, count)
    required, wanted, shared = ([block for block in layout.blocks if block.need is need] for need in Need)
    if not layout.show_whole(layout.blocks):
        layout.begin_tersely()
        # First what is required, in its short form if it has one, and then what is wanted and fits whole.
        layout.share([block for block in required if not layout.show_whole([block], block.short)])
        too_long = [block for block in wanted if not layout.show_whole([block])]
        layout.spell_out()
        # Then the long forms, and a share of the rest for every other block.
        for block in required:
            if block.short is not None:
                layout.show_whole([block])
        layout.share(too_long + shared)
        layout.spell_out()
    left_out = [f"{block.omission}: {block.fetch}" for block in layout.blocks if block.omission]
    sent, stored = (
        "\n\n".join(filter(None, [heading, _joined(layout.bodies(stored=each))])) + "\n" for each in (False, True)
    )
    clean = secrets.redact(sent).text
    return Page(clean, clean if stored == sent else secrets.redact(stored).text, layout.tokens, budget, left_out)


def _joined(sections: dict[str, str]) -> str:
    return "\n\n".join(f"# {title}\n{body}" for title, body in sections.items())


class _Layout:
    """How much of each block is shown. Each step leaves a page that fits, of `tokens` tokens, or changes nothing.

    Pieces are costed one by one to plan, but only a count of the whole text decides.
    """

    def __init__(self, sections: dict[str, list[Block]], omissions_under: str, budget: int, count: Count) -> None:
        blocks = (block for section in sections.values() for block in section)
        self.blocks = sorted(blocks, key=lambda block: (block.need.value, block.rank))
        self.tokens = 0
        self._sections = sections
        self._omissions_under = omissions_under
        self._budget = budget
        self._count = count
        self._is_terse = False

    def _cost(self, text: str) -> int:
        return self._count(text) if len(text) <= self._budget * _MOST_CHARACTERS_A_TOKEN else self._budget + 1

    def _fits(self) -> bool:
        tokens = self._cost(self._render())
        if tokens <= self._budget:
            self.tokens = tokens
        return tokens <= self._budget

    def begin_tersely(self) -> None:
        """Name what is left out without its commands, so that those never crowd out what is required."""
        self._is_terse = True
        if not self._fits():
            least = self._count(self._render())
            raise BadInput(
                f"A budget of {self._budget} tokens cannot even say what it leaves out.", hint=f"Allow {least}."
            )

    def spell_out(self) -> None:
        """Give the commands for what is left out, if they fit."""
        if self._is_terse:
            self._is_terse = False
            self._is_terse = not self._fits()

    def show_whole(self, blocks: Sequence[Block], upto: int | None = None) -> bool:
        """Show all of these blocks, or each `upto` a number of pieces. If that does not fit, change nothing.

        The amount that is tried doubles, so a long block is not fetched to its end.
        """
        before, amount = [block.shown for block in blocks], 16
        while True:
            for block in blocks:
                block.shown = len(block.first(min(amount, upto or amount)))
            if all(block.upcoming is None or block.shown == upto for block in blocks):
                if self._fits():
                    return True
                break
            if self._cost("\n".join(block.text for block in blocks)) > self._budget:
                break
            amount *= 2
        for block, shown in zip(blocks, before, strict=True):
            block.shown = shown
        return False

    def share(self, blocks: Sequence[Block]) -> None:
        """Fill the room that is left. Each block first gets a third of it, so that a long one hides no others."""
        waiting = [block for block in blocks if block.upcoming is not None]
        for place, block in enumerate(waiting):
            self._grow(block, (self._budget - self.tokens) // min(len(waiting) - place, 3))
        for block in waiting:
            self._grow(block, self._budget - self.tokens)

    def _grow(self, block: Block, room: int) -> None:
        before = block.shown
        if not before:  # a first piece is not held to a share, or lesser blocks would take its place
            room = max(room - self._cost(block.heading), self._cost(block.upcoming or ""))
        while (piece := block.upcoming) is not None and block.shown != block.short:
            room -= self._cost(piece)
            is_last = len(block.first(block.shown + 2)) == block.shown + 1
            if room < 0 and not (is_last and room + self._cost(block.name + block.fetch) >= 0):
                break  # unless the last piece costs less than naming it would
            block.shown += 1
        step = 1
        while block.shown > before and not self._fits():
            block.shown, step = max(block.shown - step, before), step * 2

    def bodies(self, *, stored: bool = False) -> dict[str, str]:
        bodies = {}
        for title, blocks in self._sections.items():
            shown = [block.stored_text if stored else block.text for block in blocks]
            shown += self._omissions() if title == self._omissions_under else []
            if body := "\n\n".join(filter(None, shown)):
                bodies[title] = body
        return bodies

    def _render(self) -> str:
        return _joined(self.bodies()) + "\n"

    def _omissions(self) -> list[str]:
        cut = [block for block in self.blocks if block.omission]
        if cut and self._is_terse:
            names = [str(block.omission) for block in cut[:_MOST_NAMES]]
            if len(cut) > _MOST_NAMES:
                names.append(f"{len(cut) - _MOST_NAMES} more")
            return [f"Over budget, so left out: {', '.join(names)}. Boot with a higher --budget."]
        required = [block for block in cut if block.need is Need.REQUIRED]
        lists = {
            "The budget is too small for these, so read them before you act:": required,
            "Left out, with the way to get it:": [block for block in cut if block not in required],
        }
        return [
            "\n".join([heading, *(f"- {block.omission}: {block.fetch}" for block in blocks)])
            for heading, blocks in lists.items()
            if blocks
        ]
