"""Installed as a tool, in an environment of its own, from outside the checkout."""

import json
import os
import subprocess
import sys
import urllib.request
from http.cookiejar import CookieJar

import pytest
from support import thorough
from support.clones import Clone
from support.hooks import Chat
from support.manual import ROOT, shell
from support.packaging import url_of

pytestmark = [pytest.mark.system, pytest.mark.timeout(900)]  # the time is for downloads
PINNED = ROOT / "constraints.txt"
INSTALLERS = {
    "uv": [sys.executable, "-m", "uv", "tool", "install", "--quiet", "--python", sys.executable, "-c", PINNED],
    "pipx": [sys.executable, "-m", "pipx", "install", "--quiet", f"--pip-args=--constraint={PINNED} --no-compile"],
}
WAYS = thorough.beyond(2, [("uv", "git"), ("pipx", "wheel"), ("uv", "wheel"), ("pipx", "git")])


def run(*words, **options):
    return subprocess.run(["coldboot", *words], capture_output=True, text=True, timeout=120, **options)


@pytest.mark.parametrize("way", WAYS, ids=str)
def test_one_line_gives_a_coding_agents_user_everything(way, folder, monkeypatch):
    installer, url = way[0], url_of(way[1], folder)
    for name in ("UV_TOOL_BIN_DIR", "PIPX_BIN_DIR"):
        monkeypatch.setenv(name, str(folder / "bin"))
    monkeypatch.delenv("VIRTUAL_ENV", raising=False)
    shell(*INSTALLERS[installer], f"coldboot[ui] @ {url}")
    monkeypatch.setenv("PATH", f"{folder / 'bin'}{os.pathsep}{os.defpath}")
    (project := folder / "project").mkdir()
    monkeypatch.chdir(project)

    Clone(project).git("init", "-q")
    for line in ("init", "install claude", "install opencode", "doctor", "handoff Totals"):
        assert (done := run(*line.split())).returncode == 0, done.stdout + done.stderr
    assert "Totals" in run("hook", "claude", input=json.dumps(Chat("claude", project).payload("start"))).stdout
    with subprocess.Popen(["coldboot", "ui", "--port", "0"], stdout=subprocess.PIPE, text=True) as viewer:
        try:
            handlers = urllib.request.ProxyHandler({}), urllib.request.HTTPCookieProcessor(CookieJar())
            assert urllib.request.build_opener(*handlers).open(viewer.stdout.readline().split()[-1]).status == 200
        finally:
            viewer.terminate()
    assert f"{installer} " in run("worker").stderr.partition("Hint:")[2]

    where = "exec", "-c", "import sys; print(sys.prefix)"
    assert "the project has no virtual environment" in run(*where).stderr
    shell(sys.executable, "-m", "venv", "--without-pip", ".venv")
    assert "has no coldboot" in run(*where).stderr
    assert "in the project's" in run("exec", "-c", "import numpy").stderr
    shell(sys.executable, "-m", "uv", "pip", "install", "--quiet", "--python", ".venv/bin/python", "-c", PINNED, url)
    done = run("-C", "project", *where, cwd=folder)
    assert (done.stdout, "own environment" in done.stderr) == (f"{project / '.venv'}\n", False)
    Clone(project).git("add", "--force", ".venv/pyvenv.cfg")
    assert "git tracks" in run(*where).stderr
