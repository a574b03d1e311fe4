"""Counting tests: those that a runner says it ran, and those that a source file defines."""

import re
from collections.abc import Callable, Iterator

_OUTCOME = re.compile(r"(\d+) (?:passed|passing|failed|failing|errors?)\b")


def _summed(lines: str) -> Callable[[str], Iterator[int]]:
    """For runners that list outcomes on one line, as in `2 failed, 5 passed, 1 skipped`."""
    return lambda output: (sum(map(int, _OUTCOME.findall(line))) for line in re.findall(lines, output, re.MULTILINE))


def _less_skipped(total: str) -> Callable[[str], Iterator[int]]:
    """For runners that give a total, with the skipped tests in it."""

    def counts(output: str) -> Iterator[int]:
        for found in re.finditer(total, output, re.MULTILINE):
            yield int(found["all"]) - int(found["skipped"] or 0)

    return counts


def _go(output: str) -> Iterator[int]:
    """Without -v it names only the tests that fail."""
    if re.search(r"(?m)^=== RUN ", output):
        yield len(re.findall(r"(?m)^\s*--- (?:PASS|FAIL): ", output))


_RUNNERS = (
    _summed(r"^(?:=+ )?(?:\d+ \w+(?:, )?|no tests ran)+ in [\d.]+ ?s.*"),  # pytest
    _summed(r"^test result: .*"),  # cargo
    _summed(r"^\s*Tests:? +\d+ (?:passed|failed|skipped|todo).*"),  # jest and vitest
    _summed(r"^\s*\d+ (?:passing|failing|passed|failed)(?: \(.*\))?$"),  # mocha and playwright
    _less_skipped(r"^Ran (?P<all>\d+) tests? in .*\s*(?:(?:OK|FAILED) \(.*skipped=(?P<skipped>\d+))?"),  # unittest
    _less_skipped(r"^[#\u2139] tests (?P<all>\d+)\n(?:.*\n){0,4}?[#\u2139] skipped (?P<skipped>\d+)"),  # node --test
    _less_skipped(r"^(?P<all>\d+) examples?, \d+ failures?(?:, (?P<skipped>\d+) pending)?"),  # rspec
    _less_skipped(r"^(?P<all>\d+) runs, \d+ assertions, .* (?P<skipped>\d+) skips"),  # minitest
    _less_skipped(r"Tests run: (?P<all>\d+), Failures: \d+, Errors: \d+, Skipped: (?P<skipped>\d+)$"),  # maven
    _less_skipped(r"^\w+! +- Failed: .*Skipped: +(?P<skipped>\d+), Total: +(?P<all>\d+)"),  # dotnet
    _go,
)


def in_output(output: str) -> int | None:
    """How many tests ran, without those that were skipped. None if no known runner says."""
    short = "\n".join(line for line in output.splitlines() if len(line) < 300)
    counts = [count for runner in _RUNNERS for count in runner(short)]
    return sum(counts) if counts else None


_DEFINED = re.compile(
    r"^[ \t]*+(?:(?:async )?def test|func Test|x?(?:it|test|specify)(?:\.\w+)*+[( ]['\"`]|#\[(?:\w+::)?test\b"
    r"|@(?:Test|test)\b|\[(?:Fact|Test|Theory)\b|(?:public )?function test|TEST(?:_F)?\()",
    re.MULTILINE,
)
_SKIPPED = re.compile(
    r"^[ \t]*+(?:@(?:pytest\.mark\.(?:skip|xfail)|(?:unittest\.)?(?:skip|expectedFailure)|Disabled|Ignore)\b"
    r"|(?:pytest\.skip|self\.skipTest|t\.Skip(?:f|Now)?)\(|x(?:it|test|describe)\b|(?:it|test|describe)\.(?:skip|todo)\b"
    r"|#\[ignore\b)",
    re.MULTILINE,
)


def in_source(text: str) -> tuple[int, int]:
    """How many tests a file defines, and how many marks in it have one skipped."""
    return len(_DEFINED.findall(text)), len(_SKIPPED.findall(text))
