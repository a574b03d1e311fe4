"""Rules on text that must not be written to some paths."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from coldboot.base import patterns
from coldboot.base.text import legible, one_line
from coldboot.clients.events import Action, ActionKind
from coldboot.guards.paths import WrittenFiles, is_covered
from coldboot.guards.rules import Judge, Rule, RuleMatch, Rules
from coldboot.guards.shell.calls import Call
from coldboot.guards.shell.options import arguments, program
from coldboot.guards.writes import writes

_LARGEST_FILE = 4 << 20
_SUBSTITUTION = r"s([/|#,:@])(?:\\.|(?!\1)[^\\])*+\1((?:\\.|(?!\1)[^\\])*+)\1"
_ADDITION = r"(?s)^(?:[\d$,]*+|/[^/]*+/)\s*+[aic]\\?\s*(.*)"


def of_write(rules: Rules, action: Action, reach: WrittenFiles, judge: Judge) -> Iterator[RuleMatch]:
    is_commit = action.kind == ActionKind.COMMIT
    for rule, name in _covering(rules, reach):
        if rule.commit or not is_commit:
            yield from _matches(rule, name, action.text, "" if is_commit else _text_of(rules, name), judge)


def of_command(rules: Rules, calls: Iterable[Call], judge: Judge) -> Iterator[RuleMatch]:
    for call in calls:
        if text := _written_by(call):
            for rule, name in _covering(rules, WrittenFiles(rules.project, writes(call), expand=True)):
                yield from _matches(rule, name, text, _text_of(rules, name), judge)


def _covering(rules: Rules, reach: WrittenFiles) -> Iterator[tuple[Rule, str]]:
    for rule in rules.rules:
        if rule.content:
            yield from ((rule, name) for name in reach.named if not rule.paths or is_covered(rule.paths, name))


def _matches(rule: Rule, name: str, text: str, present: str, judge: Judge) -> Iterator[RuleMatch]:
    """Lines that the file has already do not count, or nobody could edit a file that is older than its rule."""
    if not judge.seconds_for_patterns:
        return
    try:
        found, spent = patterns.matching_lines(rule.content or "", text, judge.seconds_for_patterns)
    except TimeoutError:
        judge.seconds_for_patterns = 0
        judge.troubles.append(
            f"The pattern of the guard {rule.name!r} took too long on {name}, so what is written there is not checked. "
            "Simplify it: a repeat inside a repeat, as in (a+)+, can take for ever."
        )
        return
    judge.seconds_for_patterns = max(judge.seconds_for_patterns - spent, 0.05)
    old = set(map(str.strip, present.splitlines()))
    if new := next((lines for lines in found if not old.issuperset(map(str.strip, lines.splitlines()))), None):
        yield RuleMatch(rule.name, f"This must not be written to {name}: `{one_line(new, 120)}`.", rule.say, rule.doc)


def _text_of(rules: Rules, name: str) -> str:
    with suppress(OSError, ValueError):
        if (file := Path(rules.project, name)).is_file() and file.stat().st_size <= _LARGEST_FILE:
            return legible(file.read_bytes())
    return ""


def _written_by(call: Call) -> str:
    """The text that a command line spells out for a call to write. Of a substitution, only what is put in."""
    name = program(call.words)
    if name in ("echo", "printf"):
        return " ".join(word for word in call.words[1:] if word not in ("-n", "-e")).replace("\\n", "\n")
    if name in ("sed", "perl"):
        given = arguments(call.words)
        return "\n".join(_put_in(given.values("-e", "-E", "--expression") or given.operands[:1]))
    return call.stdin or "" if name in ("cat", "tee") else ""


def _put_in(scripts: Sequence[str]) -> Iterator[str]:
    for script in scripts:
        added = re.findall(_ADDITION, script) or [put for _, put in re.findall(_SUBSTITUTION, script)]
        yield from (each.replace("\\n", "\n") for each in added)
