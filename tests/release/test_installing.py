"""The package as users get it: installed into a fresh environment, with the clone out of reach."""

import os
import shutil
import subprocess
import sys
import urllib.request
from http.cookiejar import CookieJar
from pathlib import Path

import pytest
from support import postgres, thorough
from support.manual import README, ROOT, blocks, shell
from support.packaging import url_of

pytestmark = [pytest.mark.system, pytest.mark.timeout(900)]  # the time is for downloads
PIP = (sys.executable, "-m", "pip", "--python", "fresh/bin/python", "--quiet")
NEEDING = {
    "agent": "coldboot run Add --model test --unconfined",
    "smolagents": "python -c 'from coldboot.integrations import DurableExecutor'",
    "ui": "coldboot ui",
    "postgres": "COLDBOOT_STORE='postgresql:///?host=/nowhere' coldboot log",
    "routines": "coldboot worker",
    "semantic": "COLDBOOT_SEMANTIC= coldboot semantic",
    "magics": "coldboot exec -c '%time 1'",
}


def install(source, extras, folder, monkeypatch):
    url = url_of(source, folder)
    shell(sys.executable, "-m", "venv", "--without-pip", "fresh")
    shell(*PIP, "install", "--no-compile", "-c", ROOT / "constraints.txt", f"coldboot{extras} @ {url}")
    shutil.rmtree(folder / "copy")
    monkeypatch.setenv("PATH", f"{folder / 'fresh/bin'}{os.pathsep}{os.defpath}")


def do_the_main_job():
    shown = shell("python", "-c", blocks(README, "python")[0])
    assert (shown.startswith("sent\n200\n# History"), shown.count("sent\n")) == (True, 1)
    assert shell("coldboot", "exec", "-c", "sales") == "[120, 80]\n"
    assert shell("coldboot", "verify").startswith("OK")


@pytest.mark.parametrize("source", thorough.beyond(1, ["wheel", "git"]))
def test_with_no_extras_it_works_and_names_each_missing_one(source, folder, monkeypatch):
    install(source, "", folder, monkeypatch)
    do_the_main_job()
    assert list(folder.glob("fresh/lib/*/site-packages/coldboot/py.typed"))
    assert "routine" in shell("coldboot", "--help")  # which imports every command
    for extra, line in NEEDING.items():
        done = subprocess.run(line, shell=True, capture_output=True, text=True, timeout=120)
        assert done.returncode == 1 and f"pip install 'coldboot[{extra}]'" in done.stderr, done.stderr


def test_with_every_extra_it_works_on_postgresql_and_in_the_viewer(folder, monkeypatch):
    server = postgres.shared()
    for source in ("git", "wheel"):  # in one environment, since the extras' own packages take a minute to install
        install(source, "[all]", folder, monkeypatch)
        monkeypatch.setenv("COLDBOOT_STORE", server.new_workspace())
        do_the_main_job()
        use_the_extras()
        shell(*PIP, "uninstall", "--yes", "coldboot")


def use_the_extras():
    assert not list(Path().rglob("journal.db"))
    shell("python", "-c", "from coldboot import Agent; from coldboot.integrations import *; import dbos, onnxruntime")
    with subprocess.Popen(["coldboot", "ui", "--port", "0"], stdout=subprocess.PIPE, text=True) as viewer:
        try:
            url = viewer.stdout.readline().split()[-1]
            browser = urllib.request.build_opener(
                urllib.request.ProxyHandler({}), urllib.request.HTTPCookieProcessor(CookieJar())
            )
            assert "Finish the report" in browser.open(url).read().decode()
        finally:
            viewer.terminate()
