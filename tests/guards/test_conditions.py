"""Guards on a tool, on text and by a script, and the guard that is suggested after two corrections."""

import os
import shlex
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import checked
from support.commands import coldboot as command
from support.hooks import CLIENTS, Chat

import coldboot

JUDGE = """import json, sys
call = json.load(sys.stdin)
open("calls.log", "a").write("x")
if "DROP" in (call["command"] or call["text"]):
    print("Tables are never dropped.")
    sys.exit(2)
"""


@pytest.fixture
def project(folder):
    return checked.project(folder, "")


@pytest.fixture
def guards(project):
    return project.open().guards


def test_a_rule_can_name_a_clients_tool(project, guards):
    with pytest.raises(coldboot.BadInput, match="does not trigger"):
        guards.add(tool="Grep", reason="Slow.", example="Glob")
    guards.add(tool=["Grep", "mcp__github__*"], say="Use rg.", reason="Slow.", example="Grep")
    chat = Chat("claude", project.path)
    for tool, is_refused in {
        "Grep": True,
        "mcp__github__merge": True,
        "Glob": False,
        "mcp__gitlab__merge": False,
    }.items():
        assert ("Use rg." in chat.send("shell", tool_name=tool, tool_input={"pattern": "x"}).refusal) is is_refused
    assert guards.check(tool="Grep").rules == ["Grep"] and guards.check("grep x").allowed


@pytest.fixture
def no_print(guards):
    guards.add(content=r"^\s*print\(", path="src/**", say="Log it.", reason="Noise.", example="print(1)")


@pytest.mark.parametrize("client", CLIENTS)
def test_text_is_kept_out_of_some_paths(project, no_print, client):
    chat = Chat(client, project.path)
    chat.start()
    assert "Log it." in chat.write("src/new.py", "print(x)").refusal
    assert not chat.write("src/new.py", "log(x)").refusal and not chat.write("tools/new.py", "print(x)").refusal


@pytest.mark.parametrize(
    ("line", "is_refused"),
    [
        ("echo 'print(1)' >> src/app.py", True),
        ("cat > src/a.py <<E\nx = 1\nprint(x)\nE", True),
        ("printf 'x\\nprint(1)\\n' | tee src/a.py", True),
        ("sed -i 's/log(/print(/' src/app.py", True),
        ("sed -i 's/print(/log(/' src/app.py", False),
        ("echo 'print(1)' > a.py; echo x > src/a.py", False),
        ("grep 'print(' src/app.py > src/found.txt", False),
    ],
)
def test_so_is_text_that_a_command_writes(guards, no_print, line, is_refused):
    assert guards.test(line).allowed is not is_refused


def test_lines_that_a_file_has_already_may_stay_and_a_commit_is_held_to_the_rule(project, guards, no_print):
    project.write("src/app.py", "print(1)\n")
    assert guards.test(path="src/app.py", text="x = 2\nprint(1)\n").allowed
    assert not guards.test(path="src/app.py", text="print(1)\nprint(2)\n").allowed
    project.git("add", "-A")
    assert "Log it." in command("pre-commit", cwd=project.path, status=3).stderr


@pytest.mark.parametrize(
    ("rule", "said"),
    [
        ({"content": "(", "example": "("}, "wrong pattern"),
        ({"content": "a", "example": "b"}, "does not trigger"),
        ({"content": "(a+)+$", "example": "a" * 60 + "!"}, "too long"),
        ({"tool": "Grep", "content": "a", "example": "a"}, "both"),
        ({"script": "../judge.py", "example": "a"}, "not one of the project's"),
        ({"script": "absent.py", "example": "a"}, "missing"),
    ],
)
def test_a_rule_that_would_not_work_is_not_added(project, guards, rule, said):
    with pytest.raises(coldboot.BadInput, match=said):
        guards.add(reason="Why.", **rule)
    assert project.changes() == []


def test_a_pattern_that_backtracks_is_given_up_in_any_thread_and_the_user_is_told(project, guards):
    guards.add(content="(a+)+$", reason="Why.", example="aa")
    chat, text = Chat("claude", project.path), "a" * 60 + "!"
    chat.start()
    reply = chat.write("a.txt", text)
    assert not reply.refusal and "took too long on a.txt" in reply.notice
    with ThreadPoolExecutor() as pool:
        assert "took too long" in pool.submit(guards.test, path="b.txt", text=text).result().notice
        assert not pool.submit(guards.test, path="b.txt", text="aa").result().allowed


@pytest.fixture
def judged(project, guards):
    project.write("judge.py", JUDGE)
    with pytest.raises(coldboot.BadInput, match="does not trigger"):
        guards.add(script="judge.py", reason="A table was lost.", example="ls")
    guards.add(script="judge.py", reason="A table was lost.", example="psql -c DROP")
    (project.path / "calls.log").unlink()


@pytest.mark.parametrize("client", CLIENTS)
def test_a_script_judges_each_call_once(project, judged, client):
    chat = Chat(client, project.path)
    chat.start()
    assert "Tables are never dropped." in chat.shell("psql -c 'DROP TABLE a'").refusal
    assert not chat.shell("psql -c 'SELECT 1'")
    assert (project.path / "calls.log").read_text() == "xx"
    assert "Only a person" in chat.write("judge.py", "").refusal


def test_a_script_runs_only_once_a_person_here_has_trusted_it_as_it_is(project, judged, folder, monkeypatch):
    project.commit()
    project.git("clone", "-q", project.path, folder / "clone")
    clone = checked.Project(folder / "clone")
    ws, chat = clone.open(), Chat("claude", clone.path)
    reply = chat.shell("psql -c DROP")
    assert not reply.refusal and "guard trust judge.py" in reply.notice and "guard trust" in ws.status().text
    assert not chat.shell("psql -c DROP") and not (clone.path / "calls.log").exists()
    assert "for people" in chat.shell("coldboot guard trust judge.py").refusal
    ws.guards.trust("judge.py")
    assert chat.shell("psql -c DROP").refusal
    clone.write("judge.py", JUDGE + "# changed by a pull\n")
    assert ws.guards.test("psql -c DROP").allowed
    monkeypatch.setenv("CLAUDE_CODE_SESSION_ID", "one")
    with pytest.raises(coldboot.Refused, match="proposed"):
        ws.guards.add(script="judge.py", command="psql", name="mine", reason="Mine.", example="psql -c DROP")


@pytest.mark.parametrize(
    ("script", "said"),
    [
        ("sleep 100 & echo $! > pid; wait", "no answer"),
        ("echo broken >&2; exit 1", "crashed with exit status 1: broken"),
        (None, "missing"),
    ],
)
def test_a_script_that_gives_no_verdict_stops_nothing_and_the_user_is_told(project, guards, script, said):
    project.configure('[[guard]]\nscript = "judge.sh"\n')
    project.write("judge.sh", script or "")
    guards.trust("judge.sh")
    if script is None:
        (project.path / "judge.sh").unlink()
    reply = Chat("claude", project.path).shell("ls")
    assert not reply.refusal and said in reply.notice
    if said == "no answer":
        time.sleep(0.2)
        status = f"/proc/{(project.path / 'pid').read_text().strip()}/stat"
        assert not os.path.exists(status) or ") Z" in open(status).read()  # noqa: SIM115


def test_a_command_path_or_tool_says_when_the_script_is_asked(project, guards):
    project.write("judge.py", JUDGE)
    guards.add(script="judge.py", path="*.sql", reason="Lost.", example="echo DROP > a.sql")
    assert [guards.test(path=name, text="DROP").allowed for name in ("a.sql", "a.md")] == [False, True]
    assert guards.test(path="a.sql", text="SELECT").allowed


@pytest.mark.parametrize(
    ("did", "first", "second", "refused"),
    [
        (
            "pip install x",
            "Don't use pip install here, use uv.",
            "I said to stop using pip install!",
            {"command": "pip install y"},
        ),
        ("ls", "Never run `git stash` please.", "Use a branch instead of `git stash`.", {"command": "git stash"}),
        ("ls", "Don't use the WebFetch tool.", "Again: do not use the WebFetch tool", {"tool": "WebFetch"}),
    ],
)
def test_a_second_correction_suggests_a_guard_that_works(project, guards, did, first, second, refused):
    notices = []
    for id, said in enumerate([first, second, second]):
        chat = Chat("claude", project.path, str(id))
        chat.start(), chat.prompt("Go"), chat.shell(did), chat.stop()
        notices.append(chat.prompt(said).notice)
    assert [bool(each) for each in notices] == [False, True, False]
    command(*shlex.split(notices[1].rpartition("coldboot ")[2]), cwd=project.path)
    assert not guards.test(**refused).allowed


@pytest.mark.parametrize(
    "said", ["Don't use a global.", "Don't use `user_id` here.", "Don't run pytest for now.", "Never use classes."]
)
def test_other_objections_suggest_nothing(project, guards, said):
    chat = Chat("claude", project.path)
    chat.start(), chat.prompt("Go"), chat.shell("pytest")
    assert not chat.prompt(said).notice and not chat.prompt(f"Listen. {said}").notice
