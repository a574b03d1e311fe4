"""Searching with a regular expression that someone else wrote, within a limit of time."""

import json
import re
import sys
import time
from contextlib import suppress

_MOST_MATCHES = 1000


def matching_lines(pattern: str, text: str, seconds: float) -> tuple[list[str], float]:
    """The whole lines around each match, and the processor time that was used.

    Raises:
        TimeoutError: the pattern backtracks for longer than `seconds`.
    """
    from coldboot.base.system import interrupts

    if interrupts.ENDS_LONG_CALLS:
        with suppress(ValueError), interrupts.time_limit(seconds, TimeoutError, of_processor=True):
            return _search(pattern, text)
    return _in_a_process(pattern, text, seconds)


def _search(pattern: str, text: str) -> tuple[list[str], float]:
    began, found = time.thread_time(), []
    for _, match in zip(range(_MOST_MATCHES), re.finditer(pattern, text, re.MULTILINE), strict=False):
        end = text.find("\n", max(match.end() - 1, match.start()))
        found.append(text[text.rfind("\n", 0, match.start()) + 1 : end if end >= 0 else len(text)])
    return found, time.thread_time() - began


def _in_a_process(pattern: str, text: str, seconds: float) -> tuple[list[str], float]:
    """For a thread that no timer can interrupt."""
    import subprocess

    asked, words = json.dumps([pattern, text, seconds]).encode(), [sys.executable, "-IS", __file__]
    done = subprocess.run(words, input=asked, capture_output=True, check=False)
    if done.returncode:
        raise TimeoutError
    found, spent = json.loads(done.stdout)
    return found, spent


if __name__ == "__main__":
    import faulthandler

    *question, limit = json.load(sys.stdin)
    faulthandler.dump_traceback_later(max(limit, 0.001), exit=True)  # its thread does not need the interpreter
    json.dump(_search(*question), sys.stdout)
