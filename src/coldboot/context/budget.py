"""Fitting a page into a budget of tokens, and naming whatever does not fit."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from coldboot.errors import BadInput

Count = Callable[[str], int]
_SLACK = 16  # the next boot has another run id, which may take more tokens


@dataclass
class Block:
    """Lines that are shown from the first on, as far as the budget allows."""

    name: str
    heading: str
    fetch: str  # how to get what was left out
    priority: int  # the lowest is served first
    total: int
    lines: Iterator[str]
    noun: str = "lines"
    taken: list[str] = field(default_factory=list)
    shown: int = 0

    def take(self, count: int) -> None:
        """Lines are fetched only as far as they are tried, so a boot pays for its budget."""
        while len(self.taken) < count:
            self.taken.append(next(self.lines))
        self.shown = count

    @property
    def omission(self) -> str | None:
        missing = self.total - self.shown
        if not missing:
            return None
        return f"{self.name}{f', {missing} more {self.noun}' if self.shown else ''}: {self.fetch}"


def lines_block(name: str, heading: str, fetch: str, priority: int, lines: list[str], noun: str = "lines") -> Block:
    return Block(name, heading, fetch, priority, len(lines), iter(lines), noun)


@dataclass(frozen=True)
class Page:
    text: str
    tokens: int
    left_out: list[str]


def fit(sections: dict[str, list[Block]], footer: str, budget: int, count: Count) -> Page:
    blocks = sorted((block for section in sections.values() for block in section), key=lambda block: block.priority)

    def fits(*, terse: bool) -> bool:
        return count(_render(sections, footer, terse=terse)) <= budget

    terse = not fits(terse=False)
    for block in blocks:
        low, high = 0, 1
        while low < block.total:  # double until it no longer fits, then halve the gap
            block.take(min(high, block.total))
            if not fits(terse=terse) and not (block.shown < block.total <= 50 and _fits_whole(block, fits, terse)):
                break
            low, high = block.shown, high * 2
        high = block.shown
        while high - low > 1:
            block.take((low + high) // 2)
            low, high = (block.shown, high) if fits(terse=terse) else (low, block.shown)
        block.take(low)
    text = _render(sections, footer, terse=terse and not fits(terse=False))
    if count(text) > budget:
        raise BadInput(
            f"A budget of {budget} tokens cannot even say what it leaves out.", hint=f"Allow {count(text) + _SLACK}."
        )
    return Page(text, count(text), [block.omission for block in blocks if block.omission])


def _fits_whole(block: Block, fits: Callable[..., bool], terse: bool) -> bool:
    """All of a short block can cost less than a part of it with the note about the rest."""
    tried = block.shown
    block.take(block.total)
    if fits(terse=terse):
        return True
    block.take(tried)
    return False


def _render(sections: dict[str, list[Block]], footer: str, *, terse: bool) -> str:
    paragraphs = []
    for title, blocks in sections.items():
        shown = ["\n".join([each.heading, *each.taken[: each.shown]]).strip("\n") for each in blocks if each.shown]
        if shown:
            paragraphs += [f"# {title}\n{shown[0]}", *shown[1:]]
        if title == "History":
            paragraphs += [_omissions(sections, terse=terse), footer]
    return "\n\n".join(filter(None, paragraphs)) + "\n"


def _omissions(sections: dict[str, list[Block]], *, terse: bool) -> str:
    cut = [block for blocks in sections.values() for block in blocks if block.omission]
    if not cut:
        return ""
    if terse:
        return f"Cut: {', '.join(block.name for block in cut)}. Raise the budget."
    return "\n".join(["Left out to fit the budget:", *(f"- {block.omission}" for block in cut)])
