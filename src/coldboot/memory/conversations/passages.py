"""Cutting a turn into passages: stretches of a few sentences, short enough that a small budget holds several."""

import re
from collections.abc import Iterator
from enum import StrEnum
from typing import NamedTuple

from coldboot.memory.conversations.turn import Outcome, Step, StepKind, Turn

_LENGTH = 240  # characters. A passage is longer only to finish a sentence
_SHORTEST, _LONGEST = _LENGTH // 4, 2 * _LENGTH
_BREAK = re.compile(r"\n\s*|(?<=[^\d\s][.!?])\s++(?=[^a-z])|(?<=[\u3002\uff01\uff1f])")


class Source(StrEnum):
    """Where a passage comes from."""

    USER = "user"
    REPLY = "reply"
    CLOSING = "closing"  # the agent's last reply of a turn, which tends to sum it up
    PLAN = "plan"
    COMMAND = "command"
    ASIDE = "aside"  # a to-do list, a sub-agent's report, a tool's call, a file's name or a failure's output


_SOURCES = {
    StepKind.PROMPT: Source.USER,
    StepKind.REMARK: Source.USER,
    StepKind.REPLY: Source.REPLY,
    StepKind.PLAN: Source.PLAN,
    StepKind.COMMAND: Source.COMMAND,
}


class Span(NamedTuple):
    """Where a passage is in its turn."""

    step: int
    is_output: bool
    start: int
    end: int

    def whole(self, turn: Turn) -> str:
        """The text that it is a part of."""
        step = turn.steps[self.step]
        return step.output if self.is_output else step.text or " ".join(step.paths)

    def text(self, turn: Turn) -> str:
        return self.whole(turn)[self.start : self.end]


class Cut(NamedTuple):
    span: Span
    source: Source
    position: int  # how many passages of its message come before it


def cut(turn: Turn) -> Iterator[Cut]:
    """A turn's passages in order. What it repeats comes once, and of its to-do lists only the last."""
    last = {step.kind: number for number, step in enumerate(turn.steps)}
    seen: set[tuple[StepKind, str, Outcome]] = set()
    for number, step in enumerate(turn.steps):
        if step.kind == StepKind.TODOS and number != last[step.kind]:
            continue
        source = Source.CLOSING if number == last.get(StepKind.REPLY) else _SOURCES.get(step.kind, Source.ASIDE)
        for is_output in (False, True):
            text = Span(number, is_output, 0, 0).whole(turn)
            if (step.kind, text, step.outcome) not in seen:
                seen.add((step.kind, text, step.outcome))
                for position, (start, end) in enumerate(stretches(text)):
                    yield Cut(Span(number, is_output, start, end), Source.ASIDE if is_output else source, position)


def stretches(text: str) -> list[tuple[int, int]]:
    """Ranges that cover a text. They end with a line or a sentence, and by choice with a paragraph."""
    cuts, earlier = [0], 0
    for gap in (*_BREAK.finditer(text), None):
        end = gap.end() if gap else len(text)
        if end - cuts[-1] > _LENGTH and earlier - cuts[-1] >= _SHORTEST:
            cuts.append(earlier)
        while end - (start := cuts[-1]) > _LONGEST:
            cuts.append(text.rfind(" ", start + _LENGTH // 2, start + _LENGTH) + 1 or start + _LENGTH)
        if gap and _ends_a_passage(text, gap, end - cuts[-1]):
            cuts.append(end)
        earlier = end
    if len(cuts) > 1 and len(text) - cuts[-1] < _SHORTEST:
        cuts.pop()
    return list(zip(cuts, [*cuts[1:], len(text)], strict=True)) if text.strip() else []


def _ends_a_passage(text: str, gap: re.Match[str], length: int) -> bool:
    if text.startswith("#", gap.end()):  # a heading goes with what follows
        return length >= _SHORTEST
    return gap[0].count("\n") > 1 and length >= 0.6 * _LENGTH and text[gap.start() - 1] != ":"


def speaker(turn: Turn, span: Span) -> str:
    """Who said a passage, or what it is if nobody did."""
    step = turn.steps[span.step]
    if span.is_output:
        return "output"
    if step.is_typed:
        return "user"
    if step.kind == StepKind.MARK:
        return "coldboot"
    who = "sub-agent" if step.agent or step.kind == StepKind.REPORT else turn.client
    return who + _DOINGS.get(step.kind, "") + _ending(step)


_DOINGS = {
    StepKind.PLAN: "'s plan",
    StepKind.TODOS: "'s to-dos",
    StepKind.COMMAND: " ran",
    StepKind.EDIT: " edited",
    StepKind.READ: " read",
    StepKind.TOOL: " called",
}


def _ending(step: Step) -> str:
    if step.outcome == Outcome.REFUSED:
        return " (refused)"
    if step.has_failed:
        return f" (exit {step.exit_code})" if step.exit_code else " (failed)"
    return ""
