"""The built-in rule that keeps `[redacted: KIND]` from being written over a real value."""

import os
from collections.abc import Iterable, Iterator, Sequence

from coldboot.base.secrets import marks
from coldboot.base.secrets.model import MARKS, pattern
from coldboot.base.system import ospath
from coldboot.clients.events import Action
from coldboot.guards.rules import REDACTION, RuleMatch
from coldboot.guards.shell.calls import Call
from coldboot.guards.shell.options import arguments, program
from coldboot.guards.writes import only_reads

# Files that act on the files that they name
_SCRIPTS = (".py", ".sh", ".bash", ".js", ".mjs", ".cjs", ".rb", ".pl", ".ps1", ".patch", ".diff")
_MOST_FILES = 20


def of_write(action: Action, targets: Sequence[str]) -> Iterator[RuleMatch]:
    yield from _over(targets, action.text)
    if scripts := [path for path in targets if path.endswith(_SCRIPTS)]:
        yield from _over(marks.named_files(action.text, [action.cwd, os.path.dirname(scripts[0])]), action.text)
    if len(action.paths) > 1:  # a move
        yield from _carried(targets, targets)


def of_other_tool(action: Action, project: str) -> Iterator[RuleMatch]:
    """Nothing is known of the tool, so any argument that is a file's path may be where it writes."""
    lines = [line for line in action.text.split("\n") if line and len(line) < 1000][:2000]
    paths = (ospath.join(folder, ospath.expanduser(line)) for folder in {action.cwd, project} for line in lines)
    yield from _over(filter(os.path.isfile, paths), action.text)


def of_command(action: Action, calls: Sequence[Call], targets: Sequence[str], project: str) -> Iterator[RuleMatch]:
    folders = list(dict.fromkeys([action.cwd, *(call.cwd for call in calls if call.cwd)]))[:_MOST_FILES]
    if files := list(filter(os.path.isfile, targets[:1000])):
        operands = (ospath.join(call.cwd or "", word) for call in calls[:100] for word in call.words[1:10])
        yield from _carried([*filter(os.path.isfile, operands), *marks.named_files(action.text, folders)], files)
    if not marks.has_mark(action.text):
        return
    yield from _over(files, action.text)
    for call in filter(_may_set_values, calls):
        given = "\n".join([*call.words, call.stdin or ""])
        if not marks.has_mark(given):
            continue
        is_git = program(call.words) == "git" and arguments(call.words).operands[:1] != ["apply"]
        yield from _over([f"{project}/.git/config"] if is_git else marks.named_files(given, folders), given)
        if any(pattern(rf"\S*{MARKS}\S*").fullmatch(word[:1000]) for word in call.words):
            yield RuleMatch(REDACTION, f"This gives `{program(call.words)}` a redaction mark as a value.", marks.ADVICE)
    if any(path.endswith(_SCRIPTS) for path in targets):
        yield from _over(marks.named_files(action.text, folders), action.text)


def _may_set_values(call: Call) -> bool:
    """Not so a command that searches for a mark, or speaks of one in a message."""
    name, operands = program(call.words), arguments(call.words).operands
    if name in ("git", "gh"):
        return operands[:1] in (["apply"], ["config"], ["remote"], ["secret"], ["variable"]) and not only_reads(call)
    return name == "awk" or not (only_reads(call) or name in ("tee", "pytest", "apply_patch"))


def _carried(sources: Iterable[str], targets: Sequence[str]) -> Iterator[RuleMatch]:
    """A file that has the mark in it can be copied or moved over the one that has the value."""
    for source in list(dict.fromkeys(sources))[:_MOST_FILES]:
        if marks.has_mark(text := marks.text_of(source)):
            yield from _over(targets[:_MOST_FILES], text)


def _over(paths: Iterable[str], new: str) -> Iterator[RuleMatch]:
    for path in paths:
        if marks.covers_a_value(marks.text_of(path), new):
            yield RuleMatch(
                REDACTION,
                f"This would put a redaction mark over a real value in {os.path.basename(path)}.",
                marks.ADVICE,
            )
            return
