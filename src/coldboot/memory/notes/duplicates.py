"""Whether a note already says this. It goes by words alone, so that every clone gives the same answer."""

import math
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from difflib import SequenceMatcher

from coldboot import terms
from coldboot.base import lazy
from coldboot.memory.notes import question
from coldboot.memory.notes.note import Note, note_at
from coldboot.store.model import NOTES
from coldboot.store.queries import Snapshot

DUPLICATE = 0.75
_WORTH_SHOWING = 0.3
_CANDIDATES = 25
_LONGEST = 20_000  # characters that are compared, unless the texts are the same throughout
_MOST_WEIGHED = 400


@dataclass(frozen=True)
class Match:
    """A note that is like a given text."""

    note: Note
    score: float  # from 0 to 1 for the same words
    duplicate: bool  # whether `unique=True` would refuse
    differs: str | None  # why the two are taken for different facts, however alike their words are


def similar(snapshot: Snapshot, text: str, topic: str | None, but: str | None = None) -> list[Match]:
    """The notes like a text, `but` for one id: duplicates first, and then the likest."""
    index, ours = snapshot.search(NOTES), Counter(terms.telling(text[:_LONGEST]))
    asked = [*question.read_question(index, text[:_LONGEST]).weights]
    found = index.find(asked, topic, _CANDIDATES) if asked else index.newest(topic, _CANDIDATES)
    notes = [note_at(snapshot, passage) for passage in found if passage.key != but]
    frequencies = index.frequencies([term for term, _ in ours.most_common(_MOST_WEIGHED)])
    matches = []
    for note in notes:
        theirs = Counter(terms.telling(note.text[:_LONGEST]))
        frequencies |= index.frequencies(
            [term for term, _ in theirs.most_common(_MOST_WEIGHED) if term not in frequencies]
        )
        is_same = note.text.casefold().split() == text.casefold().split()
        score = 1.0 if is_same else _cosine(ours, theirs, frequencies, index.totals().passages)
        if score >= _WORTH_SHOWING:
            differs = None if note.text == text else _difference(note.text, text)
            matches.append(Match(note, round(score, 3), score >= DUPLICATE and not differs, differs))
    return sorted(matches, key=lambda match: (not match.duplicate, -match.score, match.note.at))


def _cosine(ours: Counter[str], theirs: Counter[str], frequencies: Mapping[str, int], passages: float) -> float:
    """How alike two texts' terms are. Those that every note has, such as a log's template, count for little."""

    def weighed(counts: Counter[str]) -> dict[str, float]:
        return {
            term: (1 + math.log(count)) * question.rarity(max(1, frequencies.get(term, 1)), max(passages, 1))
            for term, count in counts.items()
        }

    first, second = weighed(ours), weighed(theirs)
    shared = sum(weight * second[term] for term, weight in first.items() if term in second)
    return shared / (math.hypot(*first.values()) * math.hypot(*second.values()) or 1)


# Why two texts in much the same words may be different facts

_NEGATION = lazy.regex(
    r"""\b(?:no|not|non|never|none|nothing|nobody|nowhere|neither|nor|without|cannot|hardly|barely|rarely|seldom|except
    |unless|only|almost|formerly|avoid|stop(?:s|ped)?|(?:fail|refus|ceas)(?:e|s|es|ed)?\ to
    |(?:do|does|did|is|are|was|has|ca|wo|should|must)nt)\b|n['\u2019]t\b|!=|[\u2260\u274c\u2717]""",
    re.IGNORECASE | re.VERBOSE,
)
_AMOUNT = lazy.regex(r"([$\u00a2-\u00a5\u20a0-\u20bf]?)\s?(\d++(?:[.,:]\d++)*+)\s?([%\u00b0]?[^\W\d]*+)")
_FIGURE = lazy.regex(r"(?<![\w.])[-+]\d(?:[\w.]*\w)?|(?<!\w)[^\W\d]*+\d(?:[\w.,:/-]*\w)?", re.ASCII)
_HAN_FIGURE = lazy.regex("[\u4e00\u4e8c\u4e09\u56db\u4e94\u516d\u4e03\u516b\u4e5d\u5341\u767e\u5343\u4e07]+")
_PROPER = lazy.regex(r"(?<=\w )[A-Z]\w+")
_NAME = lazy.regex(r"\w\w[_./]\w\w|[a-z][A-Z]")
_SIGN = lazy.regex(
    r"(?<!\S)-[A-Za-z]\b|(?<=\w )[A-Z]\b[-+#]*+|\b[A-Za-z][+#]++|[<>]=?|[\u2264\u2265]|(?<= )[-+*/](?= )"
)
_TOKEN = lazy.regex(r"\w+|[<>]")
_NUMBERS = {
    word: str(number)
    for number, word in enumerate("zero one two three four five six seven eight nine ten eleven twelve".split())  # noqa: SIM905
}
_OPPOSITES = [
    pair.split("/")
    for pair in """on/off before/after above/below over/under up/down more/less true/false yes/no </> min/max
    minimum/maximum first/last old/new left/right read/write open/closed start/stop started/stopped pass/fail
    passes/fails passed/failed succeeded/failed allow/deny allowed/denied accepted/rejected approved/rejected
    enable/disable enabled/disabled added/removed increase/decrease increased/decreased include/exclude
    public/private required/optional staging/production is/was are/were""".split()  # noqa: SIM905
]
_UNDOING = ("un", "in", "dis", "non")
_SYMMETRIC = {"and", "or", "vs", "versus"}
_FILLERS = {"a", "an", "the", "this", "that", "our", "is", "are", "s"}
_LONGEST_ALIGNED = 1000  # words


def _difference(earlier: str, new: str) -> str | None:
    """Why two texts may be different facts, or None. In English, a word that only one adds is just more detail.

    A doubt counts as a difference, since a refused fact is lost and a repeated one is not.
    """
    earlier, new = terms.without_colours(earlier), terms.without_colours(new)
    if len(_NEGATION.findall(earlier)) != len(_NEGATION.findall(new)):
        return "only one of them is negated"
    first, second = (_TOKEN.findall(text.casefold()) for text in (earlier, new))
    swap = (
        _other_particular(earlier, new)
        or _other_sign(earlier, new)
        or _other_unit(earlier, new)
        or _opposite(set(first), set(second))
        or _changed_round(first, second)
        or _replaced(first, second)
    )
    if swap:
        return f"one has {swap[0][:40]} where the other has {swap[1][:40]}"
    if not terms.is_english(f"{earlier} {new}") or not _is_in_latin_script({*first} ^ {*second}):
        added = Counter(first) - Counter(second) or Counter(second) - Counter(first)
        if added:  # any word or syllable of an unknown language may be its negation
            return f"only one of them has {min(added)[:40]}"
    return None


def _other_particular(earlier: str, new: str) -> tuple[str, str] | None:
    """A figure or a name that only one has, where the other has another."""
    for particulars in (_figures, _names):
        first, second = particulars(earlier), particulars(new)
        only_first = first - second - set(new.casefold().split())
        only_second = second - first - set(earlier.casefold().split())
        if only_first and only_second:
            return min(only_first), min(only_second)
    return None


def _figures(text: str) -> set[str]:
    spelled = (_NUMBERS[word] for word in _TOKEN.findall(text.casefold()) if word in _NUMBERS)
    return {*spelled, *_HAN_FIGURE.findall(text), *(each.casefold().replace(",", "") for each in _FIGURE.findall(text))}


def _names(text: str) -> set[str]:
    """Code names, paths, and words with a capital within a sentence, unless most have one, as in a headline."""
    words = terms.words(text)
    is_headline = 2 * sum(word[0].isupper() for word in words) > len(words)
    proper = [] if is_headline else _PROPER.findall(text)
    return {word.casefold() for word in (*proper, *filter(_NAME.search, words))}


def _other_sign(earlier: str, new: str) -> tuple[str, str] | None:
    """A letter or a sign in place of another, as in `plan A`, `-v`, `C#` or `>=`. A comparison of words misses it."""
    first, second = (set(_SIGN.findall(text)) for text in (earlier, new))
    return (min(first - second), min(second - first)) if first - second and second - first else None


def _other_unit(earlier: str, new: str) -> tuple[str, str] | None:
    """The same figure in another unit or currency."""
    first, second = ({match[2]: match for match in _AMOUNT.finditer(text)} for text in (earlier, new))
    first_words, second_words = ({"", *map(_unit, _TOKEN.findall(text))} for text in (earlier, new))
    for figure in sorted(first.keys() & second.keys()):
        one, other = first[figure], second[figure]
        is_moved = _unit(one[3]) in second_words and _unit(other[3]) in first_words  # no unit, but the next word
        if one[1] != other[1] or (_unit(one[3]) != _unit(other[3]) and not is_moved):
            return one[0].strip(), other[0].strip()
    return None


def _unit(word: str) -> str:
    return word if len(word) == 2 and word.istitle() else word.casefold()  # Mb is not MB


def _opposite(first: set[str], second: set[str]) -> tuple[str, str] | None:
    only_first, only_second = first - second, second - first
    undone = [[word, prefix + word] for word in sorted(first ^ second) if len(word) > 3 for prefix in _UNDOING]
    pairs = ((one, other) for pair in (*_OPPOSITES, *undone) for one, other in (pair, pair[::-1]))
    return next(((one, other) for one, other in pairs if one in only_first and other in only_second), None)


def _changed_round(first: list[str], second: list[str]) -> tuple[str, str] | None:
    """Two words that have changed places: `from 3 to 4` and `from 4 to 3`, but not around `and`."""
    if len(first) != len(second):
        return None
    match [place for place, word in enumerate(first) if word != second[place]]:
        case [one, other] if (first[one], first[other]) == (second[other], second[one]):
            return None if _SYMMETRIC.issuperset(first[one + 1 : other]) else (first[one], second[one])
    return None


def _replaced(first: list[str], second: list[str]) -> tuple[str, str] | None:
    """A word that stands where the other text has another one. Nothing here can tell a synonym from a change."""
    texts = [[word for word in words[:_LONGEST_ALIGNED] if word not in _FILLERS] for words in (first, second)]
    one, other = ([" ".join(terms.of(word)) for word in words] for words in texts)
    for change, start, end, other_start, other_end in SequenceMatcher(None, one, other).get_opcodes():
        if change == "replace" and "".join(texts[0][start:end]) != "".join(texts[1][other_start:other_end]):
            gone, come = set(one[start:end]) - set(other), set(other[other_start:other_end]) - set(one)
            if (gone and come) or end - start == other_end - other_start == 1:
                return " ".join(texts[0][start:end]), " ".join(texts[1][other_start:other_end])
    return None


def _is_in_latin_script(words: set[str]) -> bool:
    return all(word.isascii() for word in terms.words(" ".join(words)))
