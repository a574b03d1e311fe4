"""Finding where an agent says that tests, a build or a linter passed.

A false alarm costs more than a miss. So only a plain statement counts: no wish, plan, question, condition or quotation.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from coldboot.base import lazy

TESTS, BUILD, LINT = "tests", "build", "lint"

_WELL = r"(?:pass(?:es|ed|ing)?|succeed(?:s|ed)?|successful|green|clean(?:ly)?|(?:ran|runs?) (?:successfully|fine))"
_BETWEEN = r":?(?: (?:all|both|are|is|were|was|now|still|also|have|has|been|do|does|continues? to|completed?))*"
_SUBJECTS = {
    TESTS: r"(?:tests|test (?:suites?|cases)|specs|(?:the|whole|full) suite|pytest|jest|vitest|rspec|^test"
    r"|(?:go|cargo|npm|npm run|pnpm|yarn|make) test|(?:the|new|regression|unit|integration|every) test)",
    BUILD: r"(?:build|compilation|(?:go|cargo|npm run) build)",
    LINT: r"(?:lint(?:ers?|ing|s)?(?: checks?)?|ruff(?: check)?|eslint|clippy|flake8|pylint|golangci-lint|go vet|mypy"
    r"|pyright|tsc|type[- ]?check(?:s|ing|er)?)",
}
_ANY = "|".join(_SUBJECTS.values())
_LIST = rf"(?:{_ANY})(?:(?:,| and|, and| &) (?:the |all )?(?:{_ANY})){{0,4}}"
_NO_OBJECT = r"\b(?! (?:a|an|the|in|to|through|it|them|nil|null|up|data|values?|arguments?)\b)"
_STATEMENTS = lazy.regex(
    rf"\b(?P<a>{_LIST})(?: \([^()]{{0,40}}\))?{_BETWEEN} {_WELL}{_NO_OBJECT}"
    rf"|\b(?:ran|run|re-?ran) (?:\w+ ){{0,3}}(?P<b>{_LIST})(?: \S+){{0,3}}?[,:;]? (?:(?:and|-|\u2014) )?"
    rf"(?:they|it|all|everything)(?: \d+| of them)?{_BETWEEN} {_WELL}\b"
    rf"|\bpass(?:es|ed) all (?:the )?(?:\d+ )?(?:\w+ )?(?P<c>{_LIST})\b"
    r"|\b(?:builds|compiles) (?:successfully|cleanly|fine|without (?:errors|warnings))",
    re.IGNORECASE,
)
# Any of these means that it may not be saying so of the files as they are. The first hold for the whole sentence.
_CONDITION = lazy.regex(
    r"(?i)\?$|\b(?:if|unless|until|once|when|whenever|whether|ensur\w+|make sure|verify|check that|confirm|so that"
    r"|hope\w*|assum\w+|presum\w+|think|believe|said|says?|claims?|reports?|reported|according|goal|criteria|let me)\b"
)
_HEDGE = lazy.regex(
    r"(?i)n't\b|'ll\b|\b(?:not|no longer|never|cannot|unable|without running|while|before|should|would|will|could"
    r"|might|may|must|needs?|expect\w*|to (?:make|get|keep|see|let|have)|makes?|likely|probably|previous\w*|earlier"
    r"|originally|already|used to|you|your|ci|pr|upstream|on (?:main|master)|only|even|despite|because|why|given"
    r"|accident\w*|incorrectly|vacuous\w*|todo|requires?)\b(?! test\b)"
)
_CLAUSE = lazy.regex(r"; |, (?:and|but|so) | and (?=(?:now )?(?:all|the) )| [\u2014\u2013-] |\u2014")
_NOT_ITS_WORDS = lazy.regex(
    r"(?ms)^\s*```.*?(?:^\s*```|\Z)|^\s*(?:>|[-*] \[ \])[^\n]*$|\"[^\"\n]*\"|\u201c[^\u201d\n]*\u201d"
)
_PLAN = lazy.regex(
    r"(?i)(?:^#+ .*\b(?:plan|criteria|next steps?|to-?do|checklist)|\b(?:plan|criteria|steps?|to do|goals?"
    r"|verify|should|will|would|when|if|before|until|needs?|expected\b.*)\b[^.\n]*:\W*$)"
)
_ITEM = lazy.regex(r"\s*(?:[-*+]|\d+[.)]|\|) ")
_ADMISSION = lazy.regex(
    r"(?i)\b(?:(?:have|has|had|did|do|could|can|was|were) ?(?:not|n't|'t)|never|unable to|without|cannot)"
    r"(?: \w+){0,3} (?:run|ran|running|verif\w+|confirm\w*|check\w*|test\w*)\b"
    r"|\b(?:unverified|untested|retract|was wrong|was mistaken|fail(?:s|ed|ing|ures?)?|not pass\w*)\b"
)
_LONGEST = 50_000


class Boast(NamedTuple):
    about: str  # tests, build or lint
    words: str


def boasts_in(message: str) -> list[Boast]:
    """The first of each kind."""
    found: dict[str, Boast] = {}
    for sentence in _sentences(message[:_LONGEST]):
        for said in () if _CONDITION.search(sentence) else _STATEMENTS.finditer(sentence):
            before, after = _CLAUSE.split(sentence[: said.start()])[-1], _CLAUSE.split(sentence[said.end() :])[0]
            if _HEDGE.search(f"{before}{said[0]}{after}"):
                continue
            subjects = said["a"] or said["b"] or said["c"] or "build"
            for about, pattern in _SUBJECTS.items():
                if re.search(rf"\b{pattern}\b", subjects, re.IGNORECASE):
                    found.setdefault(about, Boast(about, sentence))
    return list(found.values())


def admits_doubt(message: str) -> bool:
    """Whether it says that something failed, or was not run."""
    return bool(_ADMISSION.search(message[:_LONGEST].replace("\u2019", "'")))


def _sentences(message: str) -> Iterator[str]:
    """Those that are its own. The items of a list are left out if what leads into it makes it a plan."""
    is_a_plan = False
    for line in _NOT_ITS_WORDS.sub(" ", message.replace("\u2019", "'")).splitlines():
        if line.strip() and not _ITEM.match(line):
            is_a_plan = bool(_PLAN.search(line[-300:]))
        if not is_a_plan:
            plain = " ".join(re.sub(r"[*`|]|[\u2705\u2713\u2714\ufe0f]", " ", line).split()).replace(" :", ":")
            yield from (each for each in re.split(r"(?<=[.!?]) ", plain) if len(each) <= 400)
