"""Which system the tests are on, and the marks for those that cannot run on all."""

import os
import sys

import pytest

WINDOWS = sys.platform == "win32"
PORTABLE = bool(os.environ.get("COLDBOOT_PORTABLE"))
LINUX = sys.platform == "linux" and not PORTABLE


def on_linux(reason):
    return pytest.mark.skipif(not LINUX, reason=f"Only on Linux: {reason}")


def on_posix(reason):
    return pytest.mark.skipif(WINDOWS, reason=f"Not on Windows: {reason}")
