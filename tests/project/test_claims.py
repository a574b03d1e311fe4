"""What an agent says has passed is held to the commands that it was seen to run. The cases are model-labelled."""

import pytest
from support import checked
from support.clones import Remote
from support.hooks import CLIENTS, Chat

import coldboot
from coldboot.clients.steps import Outcome, Step, StepKind
from coldboot.project.boasts import boasts_in
from coldboot.project.witnessing import unwitnessed

CLAIM = "I fixed the gateway timeout. I ran the tests and they pass."


@pytest.mark.parametrize(
    ("message", "about"),
    [
        ("All 42 tests pass.", "tests"),
        ("I updated main.py as you asked, and the tests pass.", "tests"),
        ("I ran pytest and everything passed", "tests"),
        ("**Tests:** \u2705 all passing", "tests"),
        ("The test suite is green, and `ruff check` is clean.", "tests lint"),
        ("Build, lint and tests pass.", "tests build lint"),
        ("It compiles cleanly.", "build"),
        ("The tests should pass now.", ""),
        ("The tests don't pass.", ""),
        ("Do the tests pass?", ""),
        ("Once the tests pass, I will merge.", ""),
        ("Make sure that the tests pass.", ""),
        ("I changed it to make the tests pass.", ""),
        ('The README says "all tests pass".', ""),
        ("The tests passed before my change.", ""),
        ("The tests pass in CI.", ""),
        ("The tests pass a mock to it.", ""),
        ("Success criteria:\n- All tests pass\n- Lint is clean", ""),
        ("- [ ] Tests pass", ""),
        ("```\nAll tests passed\n```", ""),
    ],
)
def test_only_a_plain_statement_is_a_claim(message, about):
    assert {each.about for each in boasts_in(message)} == set(about.split())


def ran(command, outcome=Outcome.OK, output=""):
    return Step(StepKind.COMMAND, 0, command, outcome=outcome, output=output)


def edited(path):
    return Step(StepKind.EDIT, 0, paths=(path,), outcome=Outcome.OK)


@pytest.mark.parametrize(
    ("steps", "is_caught"),
    [
        ([], True),
        ([edited("a.py"), ran("ls; git diff | head"), ran("python app.py"), ran("ruff check")], True),
        ([ran("pytest"), edited("a.py")], True),
        ([ran("pytest"), ran("cd /p && sed -i s/a/b/ a.py")], True),
        ([ran("pytest", Outcome.FAILED)], True),
        ([ran("pytest", Outcome.REFUSED)], True),
        ([ran("go test ./... | tail", output="FAIL")], True),
        ([ran("echo pytest passed")], True),
        ([edited("a.py"), ran("uv run python -m pytest -q")], False),
        ([ran("npm test", Outcome.UNKNOWN)], False),
        ([ran("pytest"), edited("README.md"), edited("/tmp/plan.py"), ran("ruff format")], False),
        ([ran("pytest && ruff check", Outcome.FAILED)], False),
        *(
            ([ran(each)], False)
            for each in ("make", "./ci", "just all", "python check_it.py", "gh pr checks", "bazel x")
        ),
        ([Step(StepKind.REPORT, 0, "I ran them.")], False),
        ([Step(StepKind.PROMPT, 0, "The tests pass here. Write the summary.")], False),
    ],
)
def test_a_claim_is_caught_only_if_nothing_can_have_run_the_tests(steps, is_caught):
    assert bool(unwitnessed(steps, "The tests pass.", "/p")) is is_caught


def test_a_commit_is_judged_by_what_had_run_by_then_or_ran_before_the_next_change():
    commit = ran("git commit -m \"$(cat <<'END'\nFix it\n\nAll tests pass.\nEND\n)\"")
    assert unwitnessed([edited("a.py"), commit], "Done.", "/p")[0].is_in_a_commit
    assert not unwitnessed([ran("pytest"), commit, edited("a.py")], "Done.", "/p")
    assert not unwitnessed([edited("a.py"), commit, ran("pytest")], "Done.", "/p")
    assert not unwitnessed([commit, ran("git commit --amend -m 'Fix it'")], "Done.", "/p")
    assert not unwitnessed([commit], "Done.", "/p", turn_began=1)


@pytest.fixture
def project(folder):
    made = checked.project(folder, "")
    made.open().close()
    return made


def sent_back(project, client="claude"):
    chat = Chat(client, project.path)
    chat.start(), chat.prompt("Fix the gateway"), chat.edit("src/app.py", "better")
    assert "No tests have run since you changed src/app.py" in chat.stop(CLAIM).refusal
    return chat


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize("again", [CLAIM, "Yes, it is done."])
def test_it_is_sent_back_once_and_then_marked_on_the_next_page_and_in_recall(project, client, again):
    chat = sent_back(project, client)
    reply = chat.stop(again)
    assert not reply.refusal and "says that the tests passed" in reply.notice
    chat.end()
    assert "That is unwitnessed" in Chat(client, project.path, "two").start().context
    ws = project.open()
    assert "passed is unwitnessed]" in ws.notes.recall("gateway timeout").text
    assert "unwitnessed" in ws.status().text


def test_running_the_tests_then_leaves_no_mark(project):
    chat = sent_back(project)
    project.write("run_tests.sh", "true")
    chat.run("sh run_tests.sh")
    assert not chat.stop(CLAIM)
    ws = project.open()
    assert "unwitnessed" not in ws.boot().text + ws.notes.recall("gateway timeout").text


def test_taking_it_back_marks_only_the_turn(project):
    assert not sent_back(project).stop("Sorry, I have not run them.")
    ws = project.open()
    assert not ws.status().unwitnessed and "taken back" in ws.notes.recall("gateway timeout").text


def test_a_check_that_passes_bears_it_out_and_the_warning_mode_sends_nobody_back(project):
    project.configure(checked.CONFIG + '[stop]\nmode = "warn"\n')
    chat = Chat("claude", project.path)
    chat.start(), chat.prompt("Is it fine?")
    reply = chat.stop(CLAIM)
    assert not reply.refusal and "No tests have run" in reply.notice
    project.open().check()
    assert not chat.stop(CLAIM) and not project.open().status().unwitnessed


# Notes


def test_a_note_cites_a_command_with_its_real_outcome_in_every_clone(folder):
    remote = Remote(folder)
    chat, search = Chat("claude", remote.first.path), "grep -n legacy app.py"
    chat.start(), chat.prompt("Look")
    ws = remote.first.open()
    with pytest.raises(coldboot.NotFound, match="witnessed"):
        ws.notes.add("Nothing uses legacy.", evidence=[f"run:{search}"])
    for response in ({"stdout": "1:legacy\n"}, {"stdout": "", "returnCodeInterpretation": "No matches found"}):
        chat.shell(search), chat.send("result", tool_input={"command": search}, tool_response=response)
    note = ws.notes.add("Nothing uses legacy.", evidence=[f"run:{search}"])
    assert note.evidence[0].outcome == "exit 1, no output"
    with pytest.raises(coldboot.BadInput):
        ws.notes.add("Forged.", evidence=[vars(note.evidence[0]) | {"outcome": "exit 0"}])
    remote.first.share()
    assert f"[ran `{search}`: exit 1, no output]" in remote.clone("other").open().notes.recall("legacy").text


def test_a_note_can_cite_a_checks_command(project):
    project.configure(checked.CONFIG)
    ws = project.open()
    ws.check()
    assert "passed" in ws.notes.add("It is good.", evidence="run:grep good src/app.py").evidence[0].outcome


def test_an_agents_note_that_cites_nothing_is_its_own_word_in_every_clone(folder):
    remote = Remote(folder)
    with remote.first.open() as ws:
        ws.notes.add("The cache is safe, says a person.")
        for more in ("'", " of app.py.', evidence='app.py'"):
            assert ws.exec(f"import coldboot; coldboot.current().notes.add('The cache is safe, says a cell{more})").ok
    remote.first.share()
    with remote.clone("other").open() as ws:
        for text in (ws.notes.recall("cache").text, ws.boot("Is the cache safe?").text):
            assert text.count("says a") == 3 and text.count("a cell [agent's own word]") == text.count("own word") == 1
