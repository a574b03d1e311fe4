"""Which system the tests are on, and the marks for those that cannot run on all."""

import os
import shutil
import signal
import sys
import tomllib
from pathlib import Path

import pytest

WINDOWS = sys.platform == "win32"
WINE = WINDOWS and "WINEPREFIX" in os.environ
PORTABLE = bool(os.environ.get("COLDBOOT_PORTABLE"))
LINUX = sys.platform == "linux" and not PORTABLE


def on_linux(reason):
    return pytest.mark.skipif(not LINUX, reason=f"Only on Linux: {reason}")


def on_windows(reason):
    return pytest.mark.skipif(not WINDOWS, reason=f"Only on Windows: {reason}")


def windows_skips():
    """The reason for each test that is skipped there."""
    groups = tomllib.loads((Path(__file__).parents[1] / "windows/skips.toml").read_text(encoding="utf-8"))["skip"]
    return {test: f"Not on Windows: {group['reason']}" for group in groups for test in group["tests"]}


def adapt_to_windows():
    """For the tests' own calls. Those of coldboot meet Windows as it is."""
    sys.executable = Path(sys.executable).as_posix()  # which tests put into TOML, JSON and Python
    _use_utf_8_and_lf()
    _remove_read_only_files_too()
    _skip_at(os, "chown fork geteuid getuid killpg mkfifo openpty setsid WIFSTOPPED")
    _skip_at(signal, "SIGCONT SIGHUP SIGKILL SIGSTOP")
    if WINE:
        os.symlink = Path.symlink_to = _no_link


def _no_link(*_, **__):
    if _is_a_tests_call():
        pytest.skip("Not under Wine: it cannot make a symbolic link")
    raise OSError("Wine cannot make a symbolic link")


def _is_a_tests_call():
    return Path(sys._getframe(2).f_code.co_filename).is_relative_to(Path(__file__).parents[1])


def _skip_at(module, names):
    def missing(name):
        if name in names.split() and _is_a_tests_call():
            pytest.skip(f"Not on Windows: it has no {module.__name__}.{name}")
        raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")

    module.__getattr__ = missing


def _remove_read_only_files_too():
    """git's objects are read-only."""
    remove = shutil.rmtree

    def rmtree(path, *arguments, **options):
        for file in Path(path).rglob("objects/*/*") if _is_a_tests_call() else ():
            file.chmod(0o666)
        remove(path, *arguments, **options)

    shutil.rmtree = rmtree


def _use_utf_8_and_lf():
    def with_defaults(method, **defaults):
        def call(path, *arguments, **options):
            is_ours = _is_a_tests_call() and len(arguments) < len(defaults)
            return method(path, *arguments, **(defaults | options if is_ours else options))

        return call

    Path.read_text = with_defaults(Path.read_text, encoding="utf-8")
    Path.write_text = with_defaults(Path.write_text, encoding="utf-8", newline="\n")
