"""coldboot once: any command as an effect."""

import json
import signal
import subprocess
import sys

import pytest
from support import processes
from support.commands import COMMAND, coldboot, json_of

from coldboot.base.system import interrupts
from coldboot.effects.command import _script_and_variables


def once(script, *options, **details):
    return coldboot("once", "job:1", *options, "--", "sh", "-c", f"echo ran >> log; {script}", **details)


def runs(folder):
    return len((folder / "log").read_text().split()) if (folder / "log").exists() else 0


def test_it_never_creates_a_workspace_so_a_wrong_folder_sends_nothing(folder):
    assert "no workspace" in once("true", status=2).stderr
    assert list(folder.iterdir()) == []


def test_a_finished_key_replays_its_output_and_exit_status(ws, folder):
    script = 'echo "$COLDBOOT_EFFECT_KEY"; cat; echo warned >&2; exit 3'
    first, again = once(script, "--done", 3, status=3, input=b"in"), once(script, "--done", 3, status=3)
    assert (first.stdout, first.stderr, again.stdout) == ("job:1\nin", "warned\n", "job:1\nin")
    assert again.stderr == "warned\njob:1 was done before, and was not run again.\n"
    assert "command[2] was" in once("other", status=1).stderr
    assert runs(folder) == 1


def test_a_failing_command_is_in_doubt_until_a_person_resolves_it(ws, folder):
    assert "in doubt" in once("exit 7", status=7).stderr
    assert "may or may not have happened" in once("exit 7", "--not-done", 7, status=1).stderr
    assert json_of("effects", "list")[0]["status"] == "unknown"
    coldboot("effects", "resolve", "job:1", "--not-done")
    for _ in range(2):
        assert "may be run again" in once("exit 7", "--not-done", "6,7", status=7).stderr
    once("exit 7", status=7), coldboot("effects", "resolve", "job:1", "--done", "--result", '{"id": 1}')
    once("exit 7")
    assert runs(folder) == 4


def test_a_command_that_cannot_start_frees_its_key(ws):
    assert "could not be started" in coldboot("once", "k", "--", "./absent", status=1).stderr
    assert json.loads(coldboot("once", "k", "--json", "--", "echo", "$HOME; x").stdout)["stdout"] == "$HOME; x\n"


@pytest.mark.parametrize("number", [interrupts.KILL, signal.SIGTERM])
def test_a_killed_command_is_in_doubt_and_does_not_run_on(ws, folder, number):
    process = subprocess.Popen(
        [*COMMAND, "once", "k", "--", "sh", "-c", "echo $$; exec sleep 600"], stdout=subprocess.PIPE
    )
    pid = int(process.stdout.readline())
    process.send_signal(number)
    process.communicate()
    processes.wait_until(lambda: not processes.is_running(pid))
    assert ws.effects.list()[0].status == "unknown"


def test_approval_by_a_person_and_not_from_a_cell(ws, folder):
    assert "effects approve job:1" in once("true", "--approval", status=1).stderr
    from_cell = f"import subprocess; subprocess.run({[*COMMAND, 'effects', 'approve', 'job:1']}).returncode"
    assert coldboot("exec", "-c", from_cell).stdout == "1\n"
    assert "denied" in coldboot("effects", "deny", "job:1").stdout
    assert json_of("--actor", "boss", "effects", "approve", "job:1")["approved_by"] == "boss"
    once("true", "--approval")
    assert runs(folder) == 1


def test_long_output_passes_through_whole_and_its_start_is_kept(ws):
    script = "yes | head -c 3000000"
    assert len(once(script).stdout) == 3_000_000
    again = once(script)
    assert (len(again.stdout), "Only the start" in again.stderr) == (1 << 20, True)


def test_an_approval_covers_standard_input_and_the_script(ws, folder):
    def send(text, *options, status=1):
        return coldboot("once", "k", *options, "--", "sh", "send.sh", input=text, status=status)

    (folder / "send.sh").write_text("cat")
    send(b"a" * 400 + b" the end", "--approval")
    assert "a the end" in coldboot("effects", "list").stdout
    ws.effects.approve("k")
    assert "captured.stdin was" in send(b"unread").stderr
    (folder / "send.sh").write_text("echo unread")
    assert "captured.script was" in send(b"a" * 400 + b" the end", "--approval").stderr
    (folder / "send.sh").write_text("cat")
    assert send(b"a" * 400 + b" the end", "--approval", status=0).stdout.endswith("a the end")


@pytest.mark.parametrize(
    "command",
    [
        ["env", "A=1", "sh", "send"],
        ["timeout", "9", "./send"],
        ["sh", "-c", "echo ran >> log; ./send && echo sent"],
        ["python", "-W", "ignore", "send.py", "log"],
        ["python", "-m", "send"],
        ["uv", "run", "send.py"],
    ],
    ids=" ".join,
)
def test_an_approval_covers_a_script_behind_another_command(folder, command):
    for name in ("send", "send.py", "log"):
        (folder / name).write_text("#!/bin/sh\necho $CENTS")
    (folder / "send").chmod(0o755)
    covered = _script_and_variables(command)
    assert "send" in covered["script"] and "log" not in covered["script"] and "environ.CENTS" in covered


def test_an_approval_covers_the_folder_and_the_variables_that_a_command_names(ws, folder, monkeypatch):
    monkeypatch.setenv("CENTS", "100")
    once("echo $CENTS", "--approval", status=1), ws.effects.approve("job:1")
    monkeypatch.setenv("CENTS", "999999")
    (folder / "below").mkdir()
    said = once("echo $CENTS", "--approval", status=1, cwd=folder / "below").stderr
    assert "CENTS was '100', now '999999'" in said and "folder was absent, now 'below'" in said


def test_standard_input_that_cannot_be_shown_is_refused(ws, folder):
    assert "over 16 MiB" in once("cat", "--approval", input=bytes(17 << 20), status=2).stderr
    impatient = "from coldboot.effects import command; command.INPUT_SECONDS = 0.01; from coldboot.__main__ import main"
    words = [sys.executable, "-c", f"{impatient}; main()", "once", "k", "--approval", "--", "cat"]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert b"has been silent" in process.stderr.read()
    assert ws.effects.list() == []


def test_a_replay_with_no_result_makes_none_up(ws):
    once("exit 7", status=7), ws.effects.resolve("job:1", done=True)
    again = once("exit 7", "--json")
    assert [json.loads(again.stdout)[name] for name in ("exit_status", "stdout")] == [None, None]
    assert "no output to show" in again.stderr
    assert [(each["result"], each["has_result"]) for each in json_of("effects", "list")] == [(None, False)]
