"""`coldboot run`, against a model's server on loopback."""

import os
import signal
import subprocess

import pytest
from support import processes, programs, thorough
from support.commands import COMMAND, coldboot, json_of
from support.provider import stalls
from support.systems import on_linux

from coldboot.base.system import interrupts

MODEL = ("--model", "ollama:mock")
SEES = "import os\nanswer = [os.path.exists({!r}), 'OLLAMA_API_KEY' in os.environ]"


@pytest.mark.system
def test_the_code_is_confined_unless_a_flag_says_otherwise(server, folder):
    programs.need("bwrap")
    (private := folder / "private").touch()
    server.script = [SEES.format(str(private))]
    shown = coldboot("run", "Look", *MODEL)
    assert (shown.stdout, "unverified" in shown.stderr) == ("[False, False]\n", True)
    assert json_of("run", "Look", *MODEL, "--read", "private")["value"] == [True, False]
    assert json_of("run", "Look", *MODEL, "--unconfined")["value"] == [True, True]


@on_linux("the sandbox")
def test_without_bubblewrap_no_model_is_asked(server):
    shown = coldboot("run", "Look", *MODEL, status=1, env=os.environ | {"PATH": ""})
    assert ("apt install bubblewrap" in shown.stderr, server.requests) == (True, [])


@pytest.mark.parametrize("how", thorough.beyond(1, [interrupts.KILL, signal.SIGINT], "system"))
@pytest.mark.parametrize("flags", [("--unconfined",), pytest.param((), marks=pytest.mark.system, id="sandbox")])
def test_a_killed_command_goes_on_by_its_run_and_its_result_needs_no_model(ws, server, how, flags):
    if not flags:
        programs.need("bwrap")
    server.script = ["half = 21", stalls, "import numpy\nanswer = numpy.int64(half * 2)"]
    with subprocess.Popen([*COMMAND, "run", "Count", *MODEL, *flags], stderr=subprocess.PIPE, text=True) as process:
        processes.wait_until(lambda: len(server.requests) == 2, 120)
        run = next(iter(ws.journal.entries(kind="agent.start"))).run
        if how == interrupts.KILL:
            assert "another process" in coldboot("--run", run, "run", *flags, *MODEL, status=1).stderr
        process.send_signal(how)
        assert ("again to go on" in process.stderr.read()) == (how == signal.SIGINT)
    assert "--model ollama:mock" in coldboot("--run", run, "run", *flags, status=2).stderr
    assert coldboot("--run", run, "run", *flags, *MODEL).stdout == "42\n"
    assert (json_of("--run", run, "run", *flags)["value"], len(server.requests)) == (42, 3)


def test_a_stop_is_told_in_the_terms_of_the_command_line(server, monkeypatch):
    monkeypatch.setenv("COLDBOOT_MODEL", "ollama:mock")
    server.script = ["x = 1"]
    words = ("run", "-", "--unconfined", "--max-steps", 1, "--setting", "temperature=0.5")
    shown = coldboot(*words, input="\ufeffCount\r\nthem\r\n".encode(), status=1)
    assert (shown.stdout, "higher max_steps (--max-steps)" in shown.stderr) == ("", True)
    assert ("Task: Count\nthem" in server.prompt(), server.requests[0]["temperature"]) == (True, 0.5)


@pytest.mark.system
def test_what_the_sandbox_has_to_say_is_shown_up_to_the_last_step(server):
    programs.need("bwrap")
    server.script = ["open('sales.csv')", "open('report.csv', 'w').close()\nanswer = None"]
    shown = coldboot("run", "Report", *MODEL)
    assert (shown.stdout, "--read PATH" in shown.stderr, "sandbox's own folder" in shown.stderr) == (
        "None\n",
        True,
        True,
    )


def test_a_table_is_printed_whole(server):
    server.script = ["import pandas\nanswer = pandas.DataFrame({'n': range(100)}).rename_axis('row')"]
    rows = json_of("--run", "r", "run", "List", *MODEL, "--unconfined")["value"]
    assert rows == [{"row": n, "n": n} for n in range(100)]
    assert len(coldboot("--run", "r", "run", "--unconfined").stdout.splitlines()) == 102


@pytest.mark.parametrize("words", [(), ("Count",), ("Count", *MODEL, "--setting", "x"), ("", *MODEL, "--unconfined")])
def test_a_wrong_call_makes_no_workspace(folder, words):
    coldboot("run", *words, status=2)
    assert not (folder / ".coldboot").exists()
