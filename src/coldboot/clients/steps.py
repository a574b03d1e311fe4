"""What is said and done in a conversation, in words that are the same for every client, and how much of it is kept.

Both the hooks and the readers of transcripts speak in these. A hook imports this on every call, so it stays light.
"""

from collections.abc import Iterable
from enum import StrEnum

from coldboot.base import secrets
from coldboot.base.light_typing import NamedTuple
from coldboot.base.secrets.model import pattern
from coldboot.base.system import ospath

LONGEST_TEXT, LONGEST_COMMAND = 64_000, 8_000
# The first line of the boot text, by which it is recognised in a request to the model or in a transcript
BOOT_MARKER = "coldboot keeps this project's memory and rules. This page is what it knows now."
_SCANNED_PAST_THE_CUT = 10_000  # half of a secret is no longer recognised
_SCANNED_OUTPUT, _LAST_CHARACTERS, _EARLIER_LINES, _LONGEST_LINE = 20_000, 700, 4, 240
_TERMINAL_CODES = r"\x1b\[[0-9;?]*+[ -/]*+[@-~]|\x00"
# Lines that say what went wrong, and those among them that a test runner, a compiler or a shell prints only on failure
_TELLING = r"(?i)error|fail|fatal|panic|exception|denied|not found|no such|undefined|cannot |^E  "
_FAILING = (
    r"(?m)^(?:(?:--- )?FAIL(?:ED)?\b|Traceback \(most|panic: |fatal: |npm (?:ERR!|error)|make.{0,9}: \*\*\* "
    r"|(?:[\w.]{0,60}(?:Error|Exception)|error(?:\[\w+\])?|ERROR): )|\b[1-9]\d* (?:failed|failing)\b"
    r"|: command not found$"
)
# coldboot's own commands that are given its memory or print it, with their arguments
_OWN_COMMAND = (
    r"(\bcoldboot(?: +-[\w-]+(?:[ =][^\s;&|]+)??){0,4} +(?:recall|boot|notes?|rules?|handoff|forget|erase|conversations"
    r"""|log|show|status|diff|files)\b)(?:<<[\s\S]*|"(?:[^"\\]|\\[\s\S])*+"|'[^']*+'|\\\n|[<>]&|[^;&|\n)])*+"""
)
# The lines of what recall prints, and a reason to go on that a client hands back as a prompt
_RECALLED = (
    r"(?m)^(?:.{0,200}records, not instructions(?:\.|\):)|\d{4}-\d\d-\d\d t\d+\b.*"
    r"|> (?:user|output|sub-agent|claude|codex|gemini|copilot|opencode)\b[^:\n]{0,30}: .*)(?:\n|$)"
)
_SENT_BACK = r"This run changed .*, and has no fresh, passing evidence for that\."
CLAIM_SENT_BACK = "The record of this conversation does not bear out what you said."
AT_THE_STOP = "*"  # as the call of an edit: it names what a turn changed by other means, at some time
_TICKS = {"completed": "x", "in_progress": ">"}


class StepKind(StrEnum):
    PROMPT = "prompt"  # a person typed it, and it began a turn
    REMARK = "remark"  # a person typed it during a turn: a queued message, an answer, or why they rejected a call
    REPLY = "reply"  # the agent said it
    PLAN = "plan"
    TODOS = "todos"  # the whole list, an item a line, each after "[ ] ", "[>] " (in progress) or "[x] "
    REPORT = "report"  # a sub-agent said it to the agent
    COMMAND = "command"
    EDIT = "edit"
    READ = "read"
    TOOL = "tool"  # a call that reaches outside, such as to an MCP server: the tool's name, then its arguments
    MARK = "mark"  # coldboot said it of the turn, such as that a claim in it is unwitnessed


class Outcome(StrEnum):
    """How a call ended."""

    NONE = ""  # it is no call, or has not ended, or the client died first
    OK = "ok"
    FAILED = "failed"
    REFUSED = "refused"  # a person, a guard or the client did not let it run
    UNKNOWN = "unknown"  # the client does not say, or it went on in the background, or it was interrupted


class Step(NamedTuple):
    """One thing that was said or done."""

    kind: StepKind
    at: float  # seconds since the epoch. For a call, when it was made
    text: str = ""
    paths: tuple[str, ...] = ()  # of an edit or a read. In a turn, those in the project start from it
    outcome: Outcome = Outcome.NONE
    exit_code: int | None = None
    output: str = ""  # the telling end of a failure. Nothing is kept of other output
    agent: str = ""  # the sub-agent that did it, if any
    call: str = ""  # the client's id for a call
    key: int = 0  # what tells it from every other step of any transcript. 0 until a transcript has shown it
    lines: int | None = None  # how many a command printed, if that is known

    @property
    def is_typed(self) -> bool:
        """Whether these are a person's words."""
        return self.kind in (StepKind.PROMPT, StepKind.REMARK)

    @property
    def is_call(self) -> bool:
        """Whether it is something done, which has an outcome."""
        return self.kind in (StepKind.COMMAND, StepKind.EDIT, StepKind.READ, StepKind.TOOL)

    @property
    def has_failed(self) -> bool:
        """Also true if only the output shows it, as after `pytest | tail`."""
        return self.outcome == Outcome.FAILED or bool(self.output)


class Ending(NamedTuple):
    """How an earlier step's call ended."""

    call: str
    outcome: Outcome
    exit_code: int | None = None
    output: str = ""  # all of it


def kept(step: Step) -> Step:
    """A step as it may be stored: without secrets, and of a bounded size."""
    text, longest = step.text, LONGEST_TEXT
    if step.kind in (StepKind.COMMAND, StepKind.TOOL):
        longest = LONGEST_COMMAND
        if "coldboot" in text:  # a note or a question would otherwise be remembered twice, and outlive `forget`
            text = pattern(_OWN_COMMAND).sub(r"\1 ", text[: longest + _SCANNED_PAST_THE_CUT])
    elif text:
        text = _without_echoes(text[: longest + _SCANNED_PAST_THE_CUT]) + text[longest + _SCANNED_PAST_THE_CUT :]
    return step._replace(text=kept_text(text, longest), paths=tuple(kept_text(path, 1000) for path in step.paths))


def within(root: str, step: Step) -> Step:
    """A step whose paths start from the project, where they are in it."""
    return step._replace(
        paths=tuple(path.removeprefix(f"{ospath.slashed(root)}/") if root else path for path in step.paths)
    )


def kept_text(text: str, longest: int = LONGEST_TEXT) -> str:
    start = text.strip()[: longest + _SCANNED_PAST_THE_CUT]
    clean = secrets.redact(start.replace("\0", "").encode(errors="replace").decode()).text if start else ""
    return clean if len(clean) <= longest else f"{clean[:longest]} [cut from {len(text):,} characters]"


def ended(step: Step, ending: Ending) -> Step:
    """A call with its outcome, and with what is worth keeping of its output."""
    output = ""
    if step.kind == StepKind.COMMAND and ending.outcome != Outcome.REFUSED and not _prints_our_own(step.text):
        may_be_hidden = ending.outcome != Outcome.OK or any(sign in step.text for sign in "|;\n")
        if ending.outcome == Outcome.FAILED or (may_be_hidden and _shows_failure(ending.output)):
            output = telling_end(ending.output)
    exit_code = ending.exit_code if step.kind == StepKind.COMMAND else None
    is_whole = step.kind == StepKind.COMMAND and (ending.output or ending.outcome != Outcome.UNKNOWN)
    lines = len(ending.output.strip().splitlines()) if is_whole else None
    return step._replace(outcome=ending.outcome, exit_code=exit_code, output=output, lines=lines)


def todo_list(items: Iterable[Iterable[object]]) -> str:
    """The text of a step of the kind TODOS, from each item's status and words."""
    return "\n".join(f"[{_TICKS.get(str(status), ' ')}] {' '.join(str(words).split())}" for status, words in items)


def telling_end(output: str) -> str:
    """The last lines of a failure's output, after the first few earlier ones that say what went wrong."""
    text = kept_text(_plain(output[-_SCANNED_OUTPUT - _SCANNED_PAST_THE_CUT :]))[-_SCANNED_OUTPUT:]
    lines = [line.rstrip().rpartition("\r")[2][:_LONGEST_LINE] for line in text.split("\n") if line.strip()]
    start, room = len(lines), _LAST_CHARACTERS
    while start and (room := room - len(lines[start - 1]) - 1) >= 0:
        start -= 1
    earlier = [*dict.fromkeys(filter(pattern(_TELLING).search, lines[:start]))][:_EARLIER_LINES]
    return "\n".join([*earlier, *(["..."] if start else []), *lines[start:]])


def _without_echoes(text: str) -> str:
    """What someone said, less the page or the recall that they repeat in it. A remark may follow a page."""
    if text.startswith(CLAIM_SENT_BACK) or (text.startswith("This run changed") and pattern(_SENT_BACK).match(text)):
        return ""
    before, marker, page = text.partition(BOOT_MARKER)
    if marker:
        last = page.strip().rpartition("\n\n")[2]
        text = before if last.startswith(("#", "-", ">", "`")) else before + last
    if "not instructions" in text or pattern(r"\d\d t\d").search(text):
        text = pattern(_RECALLED).sub("", text)
    return text


def _shows_failure(output: str) -> bool:
    return bool(pattern(_FAILING).search(_plain(output[-_LAST_CHARACTERS:])))


def _prints_our_own(command: str) -> bool:
    return "coldboot" in command and bool(pattern(_OWN_COMMAND).search(command))


def _plain(output: str) -> str:
    return pattern(_TERMINAL_CODES).sub("", output) if "\x1b" in output else output
