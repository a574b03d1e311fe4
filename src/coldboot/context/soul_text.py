"""The text of a soul: what an agent is shown of it, its short form, and the lines that belong elsewhere."""

import posixpath
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass

from coldboot.base import config, lazy

# What `init` leaves in soul.md. Each question is a comment, so that none of it is taken for identity.
SCAFFOLD = """\
<!--
The soul is the short why behind this agent's work. A person writes it, and every run reads it first.
Answer each question on the line below it. Comments like this one are never shown to the agent.
Your first four lines have to stand alone, since a tight budget gets only those.
Rules go in constraints.md, and reminders in notes. `coldboot soul` checks what you write.
-->

<!-- Who is this agent, and whom does it work for? -->

<!-- Why does the work matter? -->

<!-- What does good work look like here? -->

<!-- When two good things conflict, which one wins? -->

<!-- Only if it is needed: what did you learn the hard way that changed how you judge the work? -->
"""
_COMMENT = lazy.regex(r"[ \t]*+<!(?=--).*?--> *\n?", re.DOTALL)
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # scripts without spaces, where two characters make a word
_WORD = lazy.regex(f"[{_UNSPACED}]{{1,2}}|[^\\W_{_UNSPACED}][^\\s{_UNSPACED}]*")


def is_soul(name: str) -> bool:
    return posixpath.basename(name).casefold() == config.SOUL


def visible(source: str) -> str:
    """The text without its comments, as an agent is shown it."""
    return re.sub(r"\n{3,}", "\n\n", "\n".join(line for _, line in _numbered(source))).strip()


def count_words(source: str) -> int:
    return len(_WORD.findall(visible(source)))


def _numbered(source: str) -> Iterator[tuple[int, str]]:
    """The lines outside of comments. A comment starts a line, and one that is never closed is text."""
    start, number, last_close = 0, 1, source.rfind("-->")
    while start < len(source):
        if comment := start < last_close and _COMMENT.match(source, start):
            start, number = comment.end(), number + comment[0].count("\n")
            continue
        if (end := source.find("\n", start)) < 0:
            end = len(source)
        yield number, source[start:end].rstrip()
        start, number = end + 1, number + 1


SHORT_LINES = 4
_SHORT_WORDS = 120
_NOT_PROSE = lazy.regex(r"\s*+(#{1,6}(\s.*)?|[-=*_ ]*)")
_UNDERLINE = lazy.regex(r" {0,3}(=+|-{2,})\s*")
_BULLET = lazy.regex(r"^\s*(?:[-*+>]|\d+[.)])\s+")
_SENTENCE_END = lazy.regex(r"[.!?\u2026\u3002\uff01\uff1f\u0964\u061f][\"'\u201d\u2019*_)\]]*$")
_DANGLING = lazy.regex(r"(?:,|\b(?:and|or|but|because|that|which|when|if|so|the|an?|of|than|my|our))$")
_POINTS_AHEAD = lazy.regex(r"\b(?:(?:see|described|listed|explained) below|below(?=[.,:)]|$)|the following|as follows)")


def short_form(text: str) -> str:
    """Visible text up to its fourth line of prose. Headings, rules and blank lines do not count."""
    lines = text.split("\n")
    places = [
        place
        for place, (line, below) in enumerate(zip(lines, [*lines[1:], ""], strict=True))
        if not _NOT_PROSE.fullmatch(line) and not _UNDERLINE.fullmatch(below)
    ]
    return "\n".join(lines[: places[SHORT_LINES - 1] + 1]) if len(places) > SHORT_LINES else text


def flaws_of_short_form(text: str) -> list[str]:
    """Why the short form cannot stand alone, as far as its shape shows."""
    short = short_form(text)
    last, rest = short.rpartition("\n")[2], text[len(short) + 1 :]
    following = rest.partition("\n")[0]
    flaws = []
    if rest and last.endswith(":"):
        flaws.append("it ends by introducing what is cut off")
    elif rest and (_runs_on(last, following) or last.endswith((",", ";"))):
        flaws.append("it ends in the middle of a sentence")
    elif _BULLET.match(last) and _BULLET.match(following):
        flaws.append("it ends in the middle of a list")
    if rest and (ahead := _POINTS_AHEAD.search(short.lower())):
        flaws.append(f"it points to what is cut off ({ahead[0]!r})")
    if (words := count_words(short)) > _SHORT_WORDS:
        flaws.append(f"it has {words:,} words, and over {_SHORT_WORDS} is not short")
    if any(operational(short)):
        flaws.append("it has an operational line")
    return flaws


def _runs_on(line: str, following: str) -> bool:
    """Whether a sentence goes on from one line to the next."""
    is_open = bool(line) and not _SENTENCE_END.search(line[-20:]) and not _NOT_PROSE.fullmatch(line)
    return is_open and bool(following.lstrip()[:1].islower() or (following and _DANGLING.search(line[-20:])))


# Lines that say what to do, where a soul says why

_OPENING = r"(?:^|[.!?:;]\s+)(?:please |also |and )?"
_CHORES = (
    "run|commit|push|pull|rebase|merge|deploy|install|lint|format|bump|edit|delete|restart|rebuild|update|back up|tag"
)
_LITERAL = r"`[^`]{1,200}`|(?<!\S)--?[a-z][\w-]*|\w\.(?:py|md|toml|json|ya?ml|sh|txt|js|ts|env|lock|csv)\b|\w/(?!\S)"
_REMINDER = lazy.regex(
    rf"\b(?:remember|(?:don'?t|do not|never) forget|be sure) to\b|{_OPENING}(?:make sure|ensure that|note to self)\b"
    r"|\b(?:todo|fixme|reminder):|^(?:todo\b|\[[ x]\])"
)
_RULE = lazy.regex(rf"{_OPENING}(?:you |i |we )?(?:must |should )?(?:always|never|do not|don'?t|must|only)\b")
_CHORE = lazy.regex(
    rf"\b(?:{_CHORES}) (?:the |all |your |a )?(?:tests?|linter|formatter|build|migrations?|changelog|version|server)\b"
    r"|\bforce[- ]push|\b(?:push|commit|merge) (?:directly |straight )?(?:to|into|on) (?:main|master)\b"
    r"|\bbefore (?:(?:you|i|we|each|every|a) )?(?:commit|push|deploy)(?:s|ting|ing)?\b(?! to)"
)
_ORDER = lazy.regex(rf"{_OPENING}(?:{_CHORES}|use|call|check|read|set|prefer)\b")
_NEVER = r"(?i:\b(?:never|do not|don'?t|must not)(?: ever)?\**) "
_FORBIDS_COMMAND = lazy.regex(
    rf"(?:{_NEVER}(?:run |use |call )?|\b(?:instead of|rather than) )`(?P<quoted>[a-z.][\w ./=:@+-]{{0,150}})`"
    rf"|{_NEVER}(?:run|use) (?P<bare>[a-z][\w-]{{0,20}}(?: [a-z]{{1,20}})?(?<! with)(?: --?[a-z][\w-]{{0,30}})++)"
)
_FORBIDS_PATH = lazy.regex(
    rf"{_NEVER}(?:hand-)?(?:edit|touch|change|modify|delete|write to) (?:the |(?:anything|files) (?:in|under) )?"
    r"`?(?=[\w*-]{0,60}+(?:/|\.\w))([\w.*][\w./*-]{0,150}[\w/*])"
)
_FORBIDS_FORCE = lazy.regex(rf"{_NEVER}force[- ]push")


@dataclass(frozen=True)
class Operational:
    """A line that says what to do, where a soul says why."""

    line: int
    text: str
    belongs: str  # in a "guard", if a machine could enforce it, else in a "note"
    command: str


def operational(source: str) -> Iterator[Operational]:
    """The lines that belong in a guard or a note, each with the command that puts it there."""
    for number, text in _statements(source):
        said = re.sub(r"[*]|(?<!\w)_|_(?!\w)", "", text.lower().replace("\u2019", "'"))
        is_concrete = bool(re.search(_LITERAL, said) or _CHORE.search(said))
        is_rule = is_concrete and bool(_RULE.search(said))
        if is_rule or _REMINDER.search(said) or (is_concrete and _ORDER.search(said)):
            yield Operational(number, text, "guard" if is_rule else "note", _as_guard(text) or _as_note(text))


def _statements(source: str) -> Iterator[tuple[int, str]]:
    """Each line, with those that its last sentence wraps onto."""
    first, held = 0, [""]
    for number, line in _numbered(source):
        if _runs_on(held[-1], line):
            held.append(line.strip())
            continue
        yield first, " ".join(held)
        first, held = number, [_BULLET.sub("", line).strip()]
    yield first, " ".join(held)


def _as_guard(text: str) -> str | None:
    """Only for a line that forbids a command or a path. `pytest` in "Never commit without `pytest`" is not that."""
    plain = text.replace("\u2019", "'")
    if found := _FORBIDS_COMMAND.search(plain):
        example = found["quoted"] or found["bare"]
        rule = ["--command", example]
    elif found := _FORBIDS_PATH.search(plain):
        rule, example = ["--path", found[1]], found[1].replace("*", "x") + ("x" if found[1].endswith("/") else "")
    elif _FORBIDS_FORCE.search(plain):
        rule, example = ["--command", "git push --force", "--command", "git push -f"], "git push --force"
    else:
        return None
    return shlex.join(["coldboot", "guard", "add", *rule, "--reason", text, "--example", example])


def _as_note(text: str) -> str:
    return shlex.join(["coldboot", "note", "--", text] if text.startswith("-") else ["coldboot", "note", text])
