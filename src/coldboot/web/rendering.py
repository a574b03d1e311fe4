"""The templates, their filters, and charts. All stored text is escaped, and what would be invisible is spelled out."""

import ast
import math
import pprint
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from itertools import count, cycle, zip_longest
from typing import Any, NamedTuple

import jinja2
from markupsafe import Markup
from pygments import highlight
from pygments.formatters.html import HtmlFormatter
from pygments.lexer import Lexer
from pygments.lexers import get_lexer_by_name

from coldboot.base import markdown, text

_LONGEST_HIGHLIGHTED = 20_000  # some texts take a lexer quadratic time
_LONGEST_HIGHLIGHTED_LINE, _LINES_AT_ONCE = 1000, 250
_FORMATTER = HtmlFormatter(nowrap=True, classprefix="t-")
_LANGUAGES = {  # by suffix
    **{each: each for each in ("c", "cpp", "css", "diff", "go", "html", "java", "json", "jsx", "php", "sql", "swift")},
    **{each: each for each in ("toml", "tsx", "xml", "yaml")},
    "py": "python",
    "js": "javascript",
    "ts": "typescript",
    "rs": "rust",
    "rb": "ruby",
    "sh": "bash",
    "yml": "yaml",
    "h": "c",
    "cs": "csharp",
    "kt": "kotlin",
}
_COLOURS = re.compile(r"\x1b\[[0-9;]{0,30}m")
_MARKDOWN = re.compile(r"(?<!`)`([^`\n]{1,500})`(?!`)|\*\*([^*\n]{1,500})\*\*|^#{1,4} (.+)", re.MULTILINE)
_NOT_ASCII = re.compile(r"[^\n\t -~]")
_TONES = {
    "good": "done passing closed approved accepted alive active passed signed witnessed quoted added ok",
    "warn": "waiting stale paused unverified parked retrying changed suspect refused proposed",
    "bad": "unknown failing failed died dead denied rejected removed overdue interrupted",
    "busy": "working pending claimed running",
}
_TONE_OF = {status: tone for tone, statuses in _TONES.items() for status in statuses.split()}


def render(template: str, shown: Mapping[str, Any]) -> bytes:
    return _environment.get_template(f"{template}.html").render(shown).encode(errors="backslashreplace")


def _finalize(value: Any) -> Any:
    """Jinja calls this for every value that a template prints."""
    if type(value) is str:
        return text.inert(value.replace("\r\n", "\n"))
    return "" if value is None else value


def tone(status: str) -> str:
    """The CSS class that gives a status its colour."""
    return _TONE_OF.get(status, "plain")


def highlighted(code: str, name: str = ".py") -> str:
    """Code as HTML, in the language that a file's name suggests."""
    code, language = text.inert(code.replace("\r\n", "\n")), _LANGUAGES.get(name.rpartition(".")[2].lower())
    if not language or len(code) > _LONGEST_HIGHLIGHTED or max(map(len, code.split("\n"))) > _LONGEST_HIGHLIGHTED_LINE:
        return code
    return Markup(highlight(code, _lexer(language), _FORMATTER).removesuffix("\n"))


@cache
def _lexer(language: str) -> Lexer:
    return get_lexer_by_name(language, stripnl=False)


def highlighted_lines(lines: Sequence[str], name: str) -> list[str]:
    shown: list[str] = []
    for start in range(0, len(lines), _LINES_AT_ONCE):
        some = lines[start : start + _LINES_AT_ONCE]
        pieces = highlighted("\n".join(some) + "\n", name).split("\n")[: len(some)]
        shown += pieces if len(pieces) == len(some) else some
    return shown


def readable(preview: str) -> str:
    """The preview of a text, without the escapes that Python writes it with."""
    with suppress(ValueError, SyntaxError):
        if "\\" in preview and preview[0] in "'\"" and isinstance(found := ast.literal_eval(preview), str):
            return f"{preview[0]}{found}{preview[0]}"
    return preview


def uncoloured(output: str) -> str:
    return _COLOURS.sub("", output)


def sentence(words: str) -> str:
    """With a capital, unless it begins with a name such as a file's."""
    return words[:1].upper() + words[1:] if words.partition(" ")[0].isalpha() else words


def prose_and_code(reply: str) -> Iterator[tuple[str, str | None]]:
    """A model's reply in pieces: some prose, and the fenced code that follows it if there is any."""
    position = 0
    for fence in markdown.fences(reply, loose=True):
        yield reply[position : reply.index("```", fence.start)].strip(), fence.code.removesuffix("\n")
        position = fence.end
    yield reply[position:].strip(), None


def quoting(sentence: str) -> Markup:
    """One of our own messages as HTML, with what is between backticks as code."""
    pieces = re.split("`([^`]+)`", text.inert(sentence))
    return Markup().join(Markup("<code>%s</code>") % each if place % 2 else each for place, each in enumerate(pieces))


def spoken(message: str) -> Markup:
    """A message as HTML, with Markdown's code, bold words and headings. The rest of it stays as it was typed."""
    pieces = _MARKDOWN.split(text.inert(message.replace("\r\n", "\n")))
    forms: Iterator[Callable[[str], Markup]] = cycle([Markup.escape, Markup("<code>{}</code>").format, _bold, _bold])
    return Markup().join(form(piece) for form, piece in zip(forms, pieces, strict=False) if piece)


def _bold(words: str) -> Markup:
    return Markup("<b>{}</b>").format(quoting(words))


def exact(value: object) -> str:
    """Data as Python would write it, so that no character is hidden. Text of several lines is shown as lines."""
    if isinstance(value, str) and "\n" in value.strip():
        return _NOT_ASCII.sub(lambda found: repr(found[0])[1:-1], value)
    try:
        flat = repr(value)
    except ValueError:
        return "<an integer with too many digits to show>"
    is_short = len(flat) < _LONGEST_HIGHLIGHTED and not isinstance(value, str | bytes)
    return pprint.pformat(value, width=72, sort_dicts=False) if is_short else flat


def clock(moment: datetime, form: str = "%d %b %Y, %H:%M:%S") -> str:
    """A time in this machine's zone, or as it is if it is too far away for that. A note can have any date."""
    try:
        return moment.astimezone().strftime(form)
    except (OverflowError, ValueError):
        return moment.strftime(form)


def ago(moment: datetime) -> str:
    seconds = (datetime.now(UTC) - moment).total_seconds()
    if abs(seconds) > 14 * 86400:
        return clock(moment, "%d %b %Y")
    return text.ago(seconds)


def dollars(amount: float | None) -> str:
    if amount is None:
        return "unknown"
    return f"${amount:,.2f}" if amount >= 1 or not amount else f"${amount:,.4f}"


_environment = jinja2.Environment(
    loader=jinja2.PackageLoader("coldboot.web"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    finalize=_finalize,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_environment.filters |= {
    "ago": ago,
    "clock": clock,
    "counted": text.counted,
    "dollars": dollars,
    "exact": exact,
    "highlighted": highlighted,
    "highlighted_lines": highlighted_lines,
    "line": text.one_line,
    "number": "{:,}".format,
    "prose_and_code": prose_and_code,
    "quoting": quoting,
    "readable": readable,
    "sentence": sentence,
    "size": text.size,
    "spoken": spoken,
    "span": text.span,
    "moment": lambda seconds: datetime.fromtimestamp(seconds, UTC),
    "tone": tone,
    "uncoloured": uncoloured,
}
_environment.globals["zip_longest"] = zip_longest


# Charts

_MOST_LABELS = 4
_WIDEST_BAR = 9
_ROUND_NUMBERS = (1, 1.2, 1.6, 2, 3, 4, 5, 6, 8)


class ShownColumn(NamedTuple):
    label: str
    value: float
    link: str


class Bar(NamedTuple):
    x: float
    y: float
    width: float
    height: float
    column: ShownColumn


@dataclass(frozen=True)
class Chart:
    """A column chart. Its geometry is in percent, so that it fits any width while its text keeps its size."""

    title: str
    across: str  # the headings of the table that says the same in text
    up: str
    columns: Sequence[ShownColumn]
    limits: Sequence[float] = ()  # one for each column, drawn as a line
    limit_name: str = ""
    spell: Callable[[float], str] = "{:,.0f}".format

    @property
    def top(self) -> float:
        """The top of the scale: a round number that can be halved."""
        highest = max([*(each.value for each in self.columns), *self.limits, 0]) or 1
        is_whole = all(isinstance(each.value, int) for each in self.columns)
        steps = (round(step * 10.0**power, 6) for power in count(-4) for step in _ROUND_NUMBERS)
        return next(step for step in steps if step >= highest and not (is_whole and step % 2))

    @property
    def summary(self) -> str:
        peak, last = max(self.columns, key=lambda each: each.value), self.columns[-1]
        return f"Highest: {self.spell(peak.value)} ({peak.label}). Latest: {self.spell(last.value)}."

    @property
    def _slot(self) -> float:
        return 100 / len(self.columns)

    def bars(self) -> list[Bar]:
        slot, top = self._slot, self.top
        width = min(slot * 0.72, _WIDEST_BAR)
        heights = (max(100 * each.value / top, 1.5) if each.value else 0 for each in self.columns)
        return [
            Bar((place + 0.5) * slot - width / 2, 100 - height, width, height, column)
            for place, (column, height) in enumerate(zip(self.columns, heights, strict=True))
        ]

    def limit_line(self) -> str:
        slot, top = self._slot, self.top
        points = [(place * slot, 100 - 100 * limit / top) for place, limit in enumerate(self.limits)]
        return " ".join(f"{x:.2f},{y:.2f} {x + slot:.2f},{y:.2f}" for x, y in points)

    def labels(self) -> list[tuple[float, str]]:
        """A few labels, each with its place. A narrow last column gets none, since it would run off the edge."""
        every = math.ceil(len(self.columns) / _MOST_LABELS)
        chosen = list(enumerate(self.columns))[every // 2 : -1 if every > 2 else None : every]
        return [(round((place + 0.5) * self._slot, 2), each.label) for place, each in chosen]
