"""The command line, as a user meets it."""

import os
import signal
import subprocess

import pytest
from support import processes
from support.commands import COMMAND, coldboot, json_of


def test_a_session_from_an_empty_folder(folder):
    assert "no workspace" in coldboot("vars", status=2).stderr
    assert not (folder / ".coldboot").exists()
    page = coldboot("boot", "Add up")
    assert ("Created a workspace" in page.stderr, page.stdout.endswith("# Job\nAdd up\n")) == (True, True)
    (folder / "sub").mkdir()
    (folder / "sub/helper.py").write_text("RATE = 2")
    assert (
        coldboot("exec", "-c", "import helper; rows = [helper.RATE]; print('hi'); rows", cwd="sub").stdout
        == "hi\n[2]\n"
    )
    cell = json_of("-C", "sub", "--actor", "bob", "exec", "-", input=b"total = sum(rows)")
    assert (cell["ok"], cell["changed"], cell["error"]) == (True, ["total"], None)
    assert [each["name"] for each in json_of("vars")] == ["helper", "rows", "total"]
    assert coldboot("vars", "rows").stdout.startswith("rows: list of 1: [2]\n")
    assert "by bob" in coldboot("why", "total").stdout
    assert json_of("why", "total")["inputs"] == {"rows": 3}
    assert "total = sum(rows)" in coldboot("show", cell["seq"]).stdout
    assert coldboot("diff", 3, 4).stdout == "+ total: int 2\n"
    assert coldboot("undo", "--actor", "bob").stdout == "Undid entry 4, in entry 5: total\n"
    assert json_of("restore", 4)["names"] == ["total"]
    done = json_of("handoff", "All added.")
    assert [entry["kind"] for entry in json_of("log")] == [
        "run.start",
        "boot",
        "cell",
        "cell",
        "undo",
        "restore",
        "handoff",
    ]
    assert done["run"] in page.stderr
    assert "> All added." in json_of("boot")["text"]
    assert coldboot("log", "-n", 1, "--kind", "cell").stdout.splitlines()[1].endswith("wrote total: total = sum(rows)")
    assert json_of("verify")["ok"]


def test_branches_kv_and_upkeep(folder):
    assert coldboot("kv", "put", "n", "-5").stdout == "1\n"
    coldboot("branch", "fork", "side")
    coldboot("--branch", "side", "kv", "put", "n", "-", input=b"plain text\r\n")
    assert json_of("kv", "put", "n", "1", "--if-version", 0, status=1)["error"]["names"] == ["n"]
    coldboot("kv", "put", "n", '{"a": 1}', "--if-version", 1)
    assert "Both main and side changed 'n'" in coldboot("branch", "merge", "side", status=1).stderr
    coldboot("branch", "merge", "side", "--prefer", "theirs"), coldboot("branch", "drop", "side")
    assert (coldboot("kv", "get", "n").stdout, coldboot("branch", "list").stdout) == ('"plain text"\n', "*  main\n")
    assert "Would remove 2 old values" in coldboot("gc", "--keep-days", 0, "--dry-run").stdout
    coldboot("erase", 1), coldboot("export", "backup")
    assert "Entry 1 was erased" in coldboot("verify").stdout
    coldboot("destroy", status=1, stdin=subprocess.DEVNULL), coldboot("destroy", "--yes")
    assert os.listdir(folder) == ["backup"]
    coldboot("import", "backup")
    assert json_of("kv", "list") == [{"key": "n", "value": "plain text", "version": 5}]
    coldboot("kv", "delete", "n"), coldboot("kv", "get", "n", status=1)


def test_replay_asks_first():
    coldboot("--run", "r", "exec", "-c", "import time; now = time.time()")
    assert "--yes" in coldboot("replay", "r", status=1, stdin=subprocess.DEVNULL).stderr
    assert "Entry 2: variable now" in coldboot("replay", "r", "--yes", status=1).stdout


SCRIPT = "text = 'café'\nif text:\n    print(text)\n"


@pytest.mark.parametrize(
    "content",
    [
        SCRIPT.encode("utf-8-sig"),
        SCRIPT.replace("\n", "\r\n").encode("utf-16"),
        SCRIPT.replace("\n", "\r").encode(),
        f"#!/usr/bin/env python\n# -*- coding: mac-roman -*-\n{SCRIPT}".encode("mac-roman"),
        f"# coding: latin-1\n{SCRIPT}".encode("utf-16"),
    ],
    ids=range(5),
)
def test_a_script_reads_the_same_however_it_was_saved(folder, content):
    (folder / "script.py").write_bytes(content)
    no_locale = os.environ | {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    assert coldboot("exec", "script.py", env=no_locale).stdout == "café\n"


@pytest.mark.parametrize(
    ("words", "status", "said"),
    [
        (["exec"], 2, "either -c"),
        (["exec", "absent.py"], 2, "cannot be read"),
        (["exec", "total = 2"], 2, "put -c before it"),
        (["exec", "."], 2, "cannot be read"),
        (["exec", "binary"], 2, "cannot be read"),
        (["exec", "coded.py"], 2, "coding line"),
        (["exec", "-c", "x ="], 1, "SyntaxError"),
        (["exec", "-c", "input()"], 1, "no keyboard"),
        (["exec", "-c", "import os; os.abort()"], 1, "SIGABRT"),
        (["exec", "-c", "while True: pass", "--timeout", "0.2"], 1, "timeout"),
        (["why", "tota"], 2, "Did you mean 'total'?"),
        (["show", "9" * 30], 2, "no entry"),
        (["--branch", "absent", "vars"], 2, "does not exist"),
        (["-C", "absent", "vars"], 2, "does not exist"),
        (["boot", "--budget", "0"], 2, "budget"),
        (["kv", "put", "k", "{'a': 1}"], 2, "not valid JSON"),
        (["import", "coded.py"], 2, "not a coldboot export"),
        (["once", "", "--", "true"], 2, "empty"),
        (["routine", "add", "r", "--cron", *"09***", "--function", "a:b"], 2, "in quotes"),
        (["effects", "resolve", "k"], 2, "--not-done"),
    ],
)
def test_bad_input_gets_a_clear_error(ws, folder, words, status, said):
    ws.exec("total = 1")
    (folder / "binary").write_bytes(b"\x7fELF\0\1\2\xff" * 9)
    (folder / "coded.py").write_text("# coding: klingon\n")
    assert said in coldboot(*words, status=status).stderr
    assert dict(ws.vars) == {"total": 1}


def test_ctrl_c_rolls_back_without_a_traceback(ws, folder):
    code = "import time; n = 1; open('started', 'w').close(); time.sleep(600)"
    process = subprocess.Popen([*COMMAND, "exec", "-c", code], stderr=subprocess.PIPE, text=True)
    processes.wait_until((folder / "started").exists)
    process.send_signal(signal.SIGINT)
    assert process.communicate()[1].startswith("\nError: The cell was interrupted and rolled back (entry 1).\nHint: ")
    assert (process.returncode, list(ws.vars)) == (1, [])


def test_stored_text_cannot_drive_the_terminal_and_a_closed_pipe_is_quiet(ws):
    ws.exec("print('\\x1b]0;title\\x07\\n' * 50_000)")
    assert "\x1b" not in coldboot("show", 1).stdout
    piped = subprocess.run(f"{' '.join(COMMAND)} show 1 | head -n 1", shell=True, capture_output=True, text=True)
    assert (piped.stdout.startswith("Entry 1"), piped.stderr) == (True, "")


def test_long_work_shows_progress_on_a_terminal(folder):
    ours, theirs = os.openpty()
    code = "import os, time\nwhile not os.path.exists('seen'): time.sleep(0.02)\n7"
    with subprocess.Popen(
        [*COMMAND, "exec", "-c", code], stdout=subprocess.PIPE, stderr=theirs, env=os.environ | {"TERM": "xterm"}
    ) as process:
        shown = b""
        while b"Running" not in shown:
            shown += os.read(ours, 1000)
        (folder / "seen").touch()
        assert process.stdout.read() == b"7\n"
    os.close(ours), os.close(theirs)


def test_bash_completes_commands_options_and_choices():
    script = coldboot("completion", "bash").stdout
    assert "complete -o nosort -F _coldboot_completion coldboot" in script
    for typed, offered in {
        "ins": "install",
        "files un": "undo",
        "install --pr": "--private",
        "install co": "copilot",
    }.items():
        asking = {"_COLDBOOT_COMPLETE": "bash_complete", "COMP_WORDS": f"coldboot {typed}"}
        asking["COMP_CWORD"] = str(len(typed.split()))
        assert f"plain,{offered}" in coldboot(env=os.environ | asking).stdout.split()
