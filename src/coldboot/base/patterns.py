"""Searching with a regular expression that someone else wrote, within a limit of time."""

import _signal  # type: ignore[import-not-found]  # `signal` builds enums, which a hook has no time for
import json
import re
import sys
import time

_MOST_MATCHES = 1000


def matching_lines(pattern: str, text: str, seconds: float) -> tuple[list[str], float]:
    """The whole lines around each match, and the processor time that was used.

    Raises:
        TimeoutError: the pattern backtracks for longer than `seconds`.
    """

    def give_up(*_: object) -> None:
        raise TimeoutError

    try:
        before = _signal.signal(_signal.SIGVTALRM, give_up)
    except ValueError:  # only the main thread can be interrupted, so another has a process do it
        return _in_a_process(pattern, text, seconds)
    began, found = time.thread_time(), []
    _signal.setitimer(_signal.ITIMER_VIRTUAL, seconds)
    try:
        for _, match in zip(range(_MOST_MATCHES), re.finditer(pattern, text, re.MULTILINE), strict=False):
            end = text.find("\n", max(match.end() - 1, match.start()))
            found.append(text[text.rfind("\n", 0, match.start()) + 1 : end if end >= 0 else len(text)])
    finally:
        _signal.setitimer(_signal.ITIMER_VIRTUAL, 0)
        _signal.signal(_signal.SIGVTALRM, before)
    return found, time.thread_time() - began


def _in_a_process(pattern: str, text: str, seconds: float) -> tuple[list[str], float]:
    import subprocess

    asked = json.dumps([pattern, text, seconds])
    done = subprocess.run([sys.executable, "-IS", __file__], input=asked, capture_output=True, text=True, check=False)
    if done.returncode:
        raise TimeoutError
    found, spent = json.loads(done.stdout)
    return found, spent


if __name__ == "__main__":
    json.dump(matching_lines(*json.load(sys.stdin)), sys.stdout)
