import os
import signal
import subprocess
import sys

import pytest
from hypothesis import HealthCheck, Phase, settings
from support import postgres, programs, warm
from support.systems import PORTABLE, WINDOWS, adapt_to_windows, windows_skips

import coldboot

STORES = ("sqlite", "postgres")
SYSTEM_FOLDERS = ("clients", "postgres", "sandbox")
if WINDOWS:
    collect_ignore = list(SYSTEM_FOLDERS)  # their harnesses need Linux's namespaces and Unix sockets
    adapt_to_windows()

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# A suite that a script starts in the background ignores Ctrl-C, and so would every process that its tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption("--store", choices=STORES, help="run every test on this back end")


def pytest_generate_tests(metafunc):
    marked = metafunc.definition.get_closest_marker
    if marked("on_each_store") and not marked("on_files") and not metafunc.config.getoption("store"):
        metafunc.parametrize("store_kind", STORES, indirect=True)


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(items):
    """A test on PostgreSQL or in the sandbox is a system test without saying so."""
    skips = windows_skips() if WINDOWS else {}
    for item in items:
        if reason := skips.get(item.nodeid.removeprefix("tests/").partition("[")[0]):
            item.add_marker(pytest.mark.skip(reason=reason))
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        is_on_a_server = parameters.get("store_kind") == "postgres"
        if item.path.parent.name in SYSTEM_FOLDERS or is_on_a_server or parameters.get("runtime") == "sandbox":
            item.add_marker("system")


@pytest.hookimpl(tryfirst=True)  # before any fixture
def pytest_runtest_setup(item):
    is_slow = item.get_closest_marker("system") or item.get_closest_marker("thorough")
    programs.are_allowed = bool(is_slow or item.config.getoption("store"))


@pytest.fixture
def store_kind(request):
    if request.node.get_closest_marker("on_files"):
        return "sqlite"
    return getattr(request, "param", None) or request.config.getoption("store") or "sqlite"


@pytest.fixture(autouse=True)
def folder(tmp_path, tmp_path_factory, monkeypatch, store_kind):
    """Every test works in an empty folder, with none of the developer's own settings."""
    for name in [name for name in os.environ if name.startswith(("COLDBOOT_", "GIT_", "PG", "XDG_CONFIG_HOME"))]:
        monkeypatch.delenv(name)
    for name in [name for name in os.environ if name.startswith(("CLAUDE", "CODEX", "GEMINI", "COPILOT", "OPENCODE"))]:
        monkeypatch.delenv(name)  # in a coding client's shell, every test would count as an agent
    if store_kind == "postgres":
        monkeypatch.setenv("COLDBOOT_STORE", postgres.shared().new_workspace())
    if PORTABLE:
        monkeypatch.setenv("COLDBOOT_PORTABLE", "1")
    monkeypatch.setenv("HOME", home := str(tmp_path_factory.mktemp("home")))
    if WINDOWS:
        monkeypatch.setenv("USERPROFILE", home)
    monkeypatch.setenv("COLDBOOT_SEMANTIC", "off")
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture(autouse=True)
def _how_programs_start(request, monkeypatch):
    monkeypatch.setattr(warm, "is_wanted", not request.node.get_closest_marker("cold"))
    if sys.platform == "linux" and warm.is_wanted:
        monkeypatch.setattr(subprocess, "Popen", warm.Popen)
    if marker := request.node.get_closest_marker("warm"):
        monkeypatch.setattr(warm, "libraries", marker.args)


@pytest.fixture(params=["inline", "worker"])
def runtime(request):
    return request.param


@pytest.fixture
def ws(folder):
    with coldboot.open(folder, actor="ada") as workspace:
        yield workspace


@pytest.fixture
def either(folder, runtime):
    """A workspace on each runtime."""
    with coldboot.open(folder, actor="ada", runtime=runtime) as workspace:
        yield workspace
