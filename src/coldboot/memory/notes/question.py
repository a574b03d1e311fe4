"""What a query asks for: terms, and perhaps an author or a date. It is text throughout, never search syntax."""

import math
import re
from calendar import monthrange
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from itertools import pairwise, product
from typing import NamedTuple, Protocol

from coldboot import terms
from coldboot.base import lazy
from coldboot.store import search
from coldboot.store.model import Totals

_MOST_LOOKED_UP = 1000
_MOST_TERMS = 64
_MANY = 1000
_COMPOUND = 1.5  # how much more a name weighs whole than its parts do
_TITLE = 3  # how much more the words of its first line weigh
_NAME_WITHIN = lazy.regex(r"(?<=\w )[A-Z][a-z]+")


class Vocabulary(Protocol):
    """What a question needs to know of the index that it is put to."""

    def totals(self) -> Totals: ...

    def frequencies(self, terms: Sequence[str]) -> dict[str, int]: ...

    def completions(self, start: str, limit: int) -> list[str]: ...


@dataclass(frozen=True)
class When:
    """A year, a month or a day that a query names. Any of the three may be open."""

    year: int | None
    month: int | None = None
    day: int | None = None

    def labels(self) -> list[str]:
        month = [search.date_label(self.year, self.month)]
        return [*month, search.date_label(self.year, self.month, self.day)] if self.day else month

    def days_to(self, day: date) -> int:
        """How long after this time a day is: 0 within it, and negative before it."""
        year, first_month, last_month = self.year or day.year, self.month or 1, self.month or 12
        first = date(year, first_month, 1).toordinal() + (self.day or 1) - 1
        last = first if self.day else date(year, last_month, monthrange(year, last_month)[1]).toordinal()
        return min(0, day.toordinal() - first) or max(0, day.toordinal() - last)


@dataclass(frozen=True)
class Question:
    """A query as the ranking needs it."""

    weights: dict[str, float]  # of the terms that some passage has
    own: frozenset[str]  # those of them that are not guesses
    common: frozenset[str]  # those that most passages of a large store have
    unknown: float  # the weight of the terms that none has
    authors: dict[str, str]  # each term that is also an author's, with its label
    pairs: list[tuple[str, str]]  # terms that it has side by side
    times: list[When]
    mean_length: float

    def labels(self) -> list[str]:
        return [*self.authors.values(), *(label for when in self.times for label in when.labels())]


def read_question(index: Vocabulary, text: str) -> Question:
    asked, totals = terms.telling(text), index.totals()
    repeats = dict(Counter(asked).most_common(_MOST_LOOKED_UP))
    names = terms.of(" ".join(_NAME_WITHIN.findall(text)[:_MOST_TERMS]))  # Will and May are stop words too
    labels = {term: search.author_label(term) for term in (*list(repeats)[:_MOST_TERMS], *names)}
    frequencies = index.frequencies([*repeats, *labels.values()])
    weights = {term: rarity(frequencies[term], totals.passages) * (1 + math.log(n)) for term, n in repeats.items()}
    for term in weights.keys() & terms.telling(terms.title(text)):
        weights[term] *= _TITLE
    for term in weights.keys() & terms.compounds(text):
        weights[term] *= _COMPOUND
    authors = {term: label for term, label in labels.items() if frequencies[label]}
    known = sorted((term for term in weights if frequencies[term]), key=weights.__getitem__, reverse=True)
    unknown = [term for term in weights if not frequencies[term] and term not in authors]
    guessed = _guesses(index, text, [*weights], unknown)
    kept = {term: rarity(guess.frequency, totals.passages) * guess.trust for term, guess in guessed.items()}
    kept |= {term: weights[term] for term in known[:_MOST_TERMS]}
    explained = {guess.stands_for for guess in guessed.values()}
    return Question(
        weights=kept,
        own=frozenset(known[:_MOST_TERMS]),
        common=frozenset(term for term in known[:_MOST_TERMS] if frequencies[term] > max(_MANY, totals.passages / 2)),
        unknown=sum(weights[term] for term in unknown if term not in explained),
        authors=authors,
        pairs=[pair for pair in dict.fromkeys(pairwise(asked)) if pair[0] in kept and pair[1] in kept][:_MOST_TERMS],
        times=list(dict.fromkeys(_times(text)))[:3],
        mean_length=totals.length / totals.passages if totals.length else 1,
    )


def rarity(frequency: int, passages: float) -> float:
    """BM25's weight of a term. It is above zero even if every passage has it, as is common in a small store."""
    return math.log(1 + (passages - frequency + 0.5) / (frequency + 0.5))


_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_MONTH = "|".join(f"{name[:3]}(?:{name[3:]}|\\.)?" for name in (*_MONTHS, "sept"))
_DAY = r"(\d{1,2})(?:st|nd|rd|th)?"
_DATE = lazy.regex(
    r"\b(?:(\d{4})[-/\u5e74](\d\d?)(?:[-/\u6708](\d\d?))?(?:T\d\d)?"
    rf"|(?:{_DAY} (?:of )?)?({_MONTH})(?: {_DAY})?(?:,? ?(\d{{4}}))?"
    r"|((?:19|20)\d\d)|(today|yesterday))(?![a-z0-9])",
    re.IGNORECASE | re.ASCII,
)


def _times(text: str) -> Iterator[When]:
    for match in _DATE.finditer(text):
        iso_year, iso_month, iso_day, day_before, name, day_after, year, lone_year, relative = match.groups()
        year, day = iso_year or year or lone_year, iso_day or day_before or day_after
        if relative:
            then = datetime.now(UTC) - timedelta(days=1 if relative.lower() == "yesterday" else 0)
            yield When(then.year, then.month, then.day)
        elif year or day or _is_plainly_a_month(name, text[max(0, match.start() - 3) : match.start()]):
            month = [each[:3] for each in _MONTHS].index(name[:3].lower()) + 1 if name else iso_month
            with suppress(ValueError):
                when = When(*(int(each) if each else None for each in (year, month, day)))
                date(2000 if when.year is None else when.year, when.month or 1, when.day or 1)  # is there such a day?
                yield when


def _is_plainly_a_month(name: str, before: str) -> bool:
    return before.lower() == "in " or (name.lower() in _MONTHS and name.lower() not in ("may", "march"))


# Terms that a query may mean and does not have: other forms and spellings of its words

_MOST_WORDS = 6  # that are guessed at, in each way
_MOST_COMPLETED = 4
_SHORTEST_START = 4
_SHORTEST_SLIP, _LONGEST_SLIP = 7, 24  # a shorter word with a slip in it is too often another word
_LONGEST_ENDING = 2
_LONGEST_JOINED = 100  # characters of a query
_INFLECTED = lazy.regex("[\u0370-\u06ff\u0900-\u0dff\u10a0-\u10ff]")  # from Greek to Georgian: no stemmer here
_HANGUL = lazy.regex("[\uac00-\ud7af]")  # a particle follows even a word of one syllable
_ATTACHED = {  # articles and prepositions that are written as part of the next word
    lazy.regex("[\u05d0-\u05ea]{3}"): ("", "\u05d4", "\u05d5", "\u05d1", "\u05dc", "\u05d5\u05d4"),
    lazy.regex("[\u0621-\u064a]{3}"): ("", "\u0627\u0644", "\u0648", "\u0628", "\u0644\u0644", "\u0648\u0627\u0644"),
}
# Letters that Arabic, Persian and Urdu keyboards spell differently: kaf, yeh, and at the end of a word yeh or heh.
_SAME_LETTERS = {
    lazy.regex(f"[{letters}]{where}"): letters
    for letters, where in [
        ("\u0643\u06a9", ""),
        ("\u064a\u06cc", ""),
        ("\u064a\u06cc\u0649", "$"),
        ("\u0647\u0629\u06c1", "$"),
    ]
}
# Endings of case, number and article in the Germanic, Romance, Slavic, Uralic and Turkic languages, without accents.
_LATIN_ENDINGS = [
    "",
    *"""a e i o u y n s t ie ia iu ae as es os is en em er et ar or na ne an ok ek ak ul om ow ou ov ami ach ech emi ich
    ych ego owi iem ova ove ern ene ele ena erna arna orna ului ilor ssa sta lla lta lle ksi ban ben nak nek val vel da
    de ta te in un si lar ler dan den nin lari leri""".split(),  # noqa: SIM905
]


class _Guess(NamedTuple):
    stands_for: str | None  # a term of the query, or None for two of them joined
    frequency: int

    @property
    def trust(self) -> float:
        """The share of its weight that it gets. Two words found as one are no coincidence."""
        return 0.5 if self.stands_for else 1


def _guesses(index: Vocabulary, text: str, asked: list[str], unknown: list[str]) -> dict[str, _Guess]:
    """The guessed terms that some passage has. `unknown` are the terms of `asked` that none has."""
    inflected = [term for term in asked if _INFLECTED.match(term)][:_MOST_WORDS]
    tried: dict[str, str | None] = {}
    for term in dict.fromkeys([*unknown[:_MOST_WORDS], *inflected]):
        forms = [form for each in _spellings(term) for form in (each, *_completions(index, each))]
        forms += [form for each in _spellings(term) for form in _with_other_prefixes(each)]
        tried |= dict.fromkeys([*forms, *_slips(term), *_halves(index, term)] if term in unknown else forms, term)
    if not terms.is_english(text):
        for term in dict.fromkeys([*unknown[:_MOST_WORDS], *asked[:_MOST_WORDS]]):
            tried |= dict.fromkeys(_with_other_endings(term, may_be_english=text.isascii()), term)
    tried |= dict.fromkeys(_joined(text))
    frequencies = index.frequencies(sorted(tried.keys() - set(asked)))
    return {term: _Guess(tried[term], frequency) for term, frequency in frequencies.items() if frequency}


def _completions(index: Vocabulary, term: str) -> list[str]:
    """Longer terms: it may be short for a word, as `auth` is, or the start of a hash, or have another ending."""
    if len(term) < _SHORTEST_START and not _HANGUL.fullmatch(term):
        return []
    start = term[: max(_SHORTEST_START, len(term) - _LONGEST_ENDING)] if _INFLECTED.match(term) else term
    return [start, *index.completions(start, _MOST_COMPLETED)]


def _spellings(term: str) -> list[str]:
    found = [term]
    for pattern, letters in _SAME_LETTERS.items():
        found += [pattern.sub(letter, each) for each, letter in product(found, letters) if pattern.search(each)]
    return list(dict.fromkeys(found))


def _with_other_endings(term: str, *, may_be_english: bool) -> list[str]:
    """The term's other cases. If it may be English, more of it has to stay: `market` is no form of `mark`."""
    if not (term.isascii() and term.isalpha()):
        return []

    def shortest_stem(ending: str) -> int:
        if not may_be_english:
            return 3
        return 4 if ending in "aeiou" else 5

    endings = [each for each in _LATIN_ENDINGS if term.endswith(each)]
    stems = [term.removesuffix(each) for each in endings if len(term) - len(each) >= shortest_stem(each)]
    return [stem + ending for stem in stems for ending in _LATIN_ENDINGS]


def _with_other_prefixes(term: str) -> list[str]:
    prefixes = next((prefixes for script, prefixes in _ATTACHED.items() if script.match(term)), ())
    stems = [term.removeprefix(each) for each in prefixes if term.startswith(each) and len(term) > len(each) + 2]
    return [prefix + stem for stem in stems for prefix in prefixes]


def _can_slip(term: str) -> bool:
    return term.isalpha() and _SHORTEST_SLIP <= len(term) <= _LONGEST_SLIP


def _slips(term: str) -> list[str]:
    """The term with two letters changed round, or one left out, as the e of `mueller` is."""
    places = range(1, len(term) - 1) if _can_slip(term) else ()
    return [term[:at] + middle + term[at + 2 :] for at in places for middle in (term[at + 1] + term[at], term[at + 1])]


def _halves(index: Vocabulary, term: str) -> list[str]:
    """`healthcheck` as two words, if passages have both."""
    cuts = range(_SHORTEST_START, len(term) - _SHORTEST_START + 1) if _can_slip(term) else ()
    pairs = [terms.of(f"{term[:cut]} {term[cut:]}") for cut in cuts]
    frequencies = index.frequencies([half for pair in pairs for half in pair]) if pairs else {}
    return next((pair for pair in pairs if all(map(frequencies.get, pair))), [])


def _joined(text: str) -> list[str]:
    """`health check` as one word."""
    words = [each.lower() for each in terms.words(text)] if len(text) <= _LONGEST_JOINED else []
    pairs = [pair for pair in pairwise(words) if terms.STOP_WORDS.isdisjoint(pair)][:_MOST_WORDS]
    joined = [terms.of(word) for word in map("".join, pairs) if word.isalpha()]
    return [each[0] for each in joined if len(each) == 1]
