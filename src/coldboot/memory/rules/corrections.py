"""Noticing that a person has corrected the same thing twice, and wording the guard that spares them a third."""

import re
import shlex
from collections.abc import Iterator, Sequence

from coldboot.clients.steps import Step, StepKind
from coldboot.memory.rules import wording

_OBJECTS = re.compile(
    r"(?i)\b(?:never|don.?t|do not|stop|quit|no more|not to|shouldn.?t|mustn.?t)\s+(?:ever\s+)?"
    r"(?:(?P<runs>us(?:e|ing)|run(?:ning)?|call(?:ing)?)|(?P<edits>(?:edit|touch|modify)(?:ing)?|chang(?:e|ing)))\s+"
    r"(?:the\s+)?(?P<what>.+)"
    r"|\b(?:use|run)\s+\S+(?: \S+){0,3},? (?:not|instead of|rather than) (?P<other>.+)"
)
_WORDS = re.compile(r"`([^`\n]{1,100})`|((?:[\w./*-]*[\w/*] ?){1,4})")
_NOT_A_PROGRAM = frozenset({"it", "that", "this", "them", "those", "these", "a", "an", "any", "test", "time", "more"})


def may_object(said: str) -> bool:
    return bool(_OBJECTS.search(said[:5000]))


def guards_for(said: str, before: Sequence[Step]) -> list[str]:
    """The options of `guard add` for each thing that is objected to. `before` are the agent's latest steps.

    A bare word counts only if the agent has just run a program of that name, or edited such a file.
    """
    return list(dict.fromkeys(found for each in wording.lasting_sentences(said) for found in _of(each, before)))


def _of(sentence: str, before: Sequence[Step]) -> Iterator[str]:
    found = _OBJECTS.search(sentence)
    if found is None or (named := _WORDS.match(found["what"] or found["other"])) is None:
        return
    words = (named[1] or named[2]).split()
    if not words or words[0].lower() in _NOT_A_PROGRAM:
        return
    if found["edits"]:
        edited = (path for step in before if step.kind == StepKind.EDIT for path in step.paths)
        name = words[0].removeprefix("./")
        if any(f"/{name.rstrip('/')}/" in f"/{each}/" for each in edited):
            yield shlex.join(["--path", name, "--example", f"{name}file" if name.endswith("/") else name])
    elif [each.lower() for each in words[1:2]] == ["tool"] or (
        named[1] and re.match(r"`[^`]*` tool\b", found["what"] or "")
    ):
        if re.fullmatch(r"[A-Z]\w+|\w+_\w+", words[0]):
            yield shlex.join(["--tool", words[0], "--example", words[0]])
    elif command := _as_run(words, before, is_quoted=bool(named[1])):
        yield shlex.join(["--command", command, "--example", command])


def _as_run(words: list[str], before: Sequence[Step], *, is_quoted: bool) -> str:
    """The longest start of these words with which a command began."""
    commands = "\n".join(step.text for step in before if step.kind == StepKind.COMMAND)
    for count in range(len(words), len(words) - 1 if is_quoted else 0, -1):
        start = " ".join(words[:count])
        if re.search(rf"(?m)(?:^|[;&|(] *|sudo ){re.escape(start)}(?:\s|$)", commands):
            return start
    # Backticks also hold names from the code, so without a step it has to look like a command line.
    return " ".join(words) if is_quoted and re.fullmatch(r"[a-z][\w.-]*(?: [\w./=-]+)+", " ".join(words)) else ""


def suggestion(options: str) -> str:
    return (
        "You have corrected this twice. A guard would refuse it every time: "
        f"coldboot guard add {options} --reason 'The user has corrected this twice.'"
    )
