"""The real clients, judged by what their model is told and by what happens on disk."""

import os
import re
import shutil

import pytest
from support.clones import Clone
from support.coding_clients import NEXT_CLIENT, SUMMARY
from support.commands import coldboot
from support.processes import wait_until

pytestmark = pytest.mark.timeout(900)
BOOT_TEXT, DOC = "Amounts are whole cents.", "Every migration needs a way down."
KEY = "ghp_" + "Zq7Lm2Xv9Rt4Kb8Nc1Wd6Yh3Fp5Gs0JaEu4T"


def runs_of(project, kind):
    with project.open() as ws:
        return [entry.run for entry in ws.journal.entries(kind=kind)]


def test_a_run_is_booted_held_to_the_rules_and_done_only_after_its_check(talk, project):
    migration = project.path / "migrations/001.sql"
    with talk("Add the tax table") as model:
        assert model.context.count(BOOT_TEXT) == 1

        assert "Use make clean" in model.shell("touch began && rm -fr fixtures")
        assert (project.path / "fixtures/rates.csv").exists()
        assert not (project.path / "began").exists()
        model.shell("echo 'rm -r fixtures' > advice.txt")
        assert (project.path / "advice.txt").exists()

        assert DOC in model.write("migrations/001.sql", "CREATE TABLE tax (rate);\n")
        assert not migration.exists()
        assert DOC not in model.write("migrations/001.sql", "CREATE TABLE tax (rate);\n")
        assert migration.exists()

        model.shell("echo 'RATE = 7' > src/tax.py")
        assert "coldboot check" in model.stop("Done, and the tests pass.")
        assert "tests: failed" in model.shell("coldboot check")
        model.shell("echo 'RATE = 19  # percent' > src/tax.py")
        assert "coldboot check" in model.stop("Now it is really done.")
        assert "tests: passed" in model.shell("coldboot check")
        assert model.stop("Done.") is None
    [run] = set(runs_of(project, "boot"))
    assert runs_of(project, "check") == [run, run]
    assert not runs_of(project, "stop.unverified")


def test_no_tool_gets_past_a_guard_and_a_resumed_conversation_continues_its_run(talk, client, project):
    (project.path / "token.txt").write_text(f"token {KEY} ends here\n")
    with talk("Tidy up") as model:
        assert "It is generated" in model.edit("fixtures/golden.txt", "old", "new")
        assert "It is generated" in model.shell("echo new > fixtures/golden.txt")
        assert (project.path / "fixtures/golden.txt").read_text() == "old\n"
        model.edit("fixtures/rates.csv", "19", "21")
        assert (project.path / "fixtures/rates.csv").read_text() == "21\n"

        assert "is for people" in model.shell("coldboot destroy --yes")
        assert "ends here" in model.shell("cat token.txt")
        assert KEY not in model.context
        if client != "codex":  # its sandbox lets no command write to .git
            project.git("add", "token.txt")
            assert "secret" in model.shell("git -c user.name=A -c user.email=a@example.com commit -m Leak")
            assert KEY not in project.git("log", "-p")
        assert model.stop("Tidied.") is None
    with talk("One more thing", resuming=model) as model:
        assert "Tidied." in model.context
        model.shell("coldboot note 'The rate is now 21'")
        assert model.stop("Noted.") is None
    assert runs_of(project, "prompt") == runs_of(project, "note") * 2
    assert [each.suffix for each in project.holding(KEY)] == [".pack"]  # the recorded bytes of token.txt


def test_after_compaction_the_boot_text_and_the_doc_come_again(talk, client, project):
    with talk("Add the tax table") as model:
        assert DOC in model.write("migrations/001.sql", "SELECT 1;\n")
        model.write("src/table.py", "TABLE = 'tax'\n")
        model.shell("seq 2000")
        # The page changes, so that a new one can be told from one that survived.
        (project.path / ".coldboot/constraints.md").write_text("Dates are in UTC.\n")
        if client == "gemini":  # it compacts only between turns
            model.stop("Done.", window_is_full=True)
        else:
            model.shell("true", window_is_full=True)
        while client == "copilot" and SUMMARY not in model.context:  # it compacts in the background
            model.shell("sleep 0.2")
        assert SUMMARY in model.context
        assert BOOT_TEXT not in model.context
        assert "Dates are in UTC." in model.context

        assert DOC in model.write("migrations/001.sql", "SELECT 1;\n")
        assert not (project.path / "migrations/001.sql").exists()
        assert "tests: passed" in model.mcp("check")
        assert model.stop("Done.") is None
    assert len(set(runs_of(project, "boot") + runs_of(project, "check"))) == 1


def test_a_note_reaches_the_next_run_and_another_client(talk, client, project):
    finding = "The gateway drops refunds above 4096 cents"
    with talk("Look around") as model:
        its_own = {"wait_for_previous": True} if client == "gemini" else {}  # it adds this to every tool
        assert "Kept as note" in model.mcp("note", text=finding, **its_own)
        assert model.stop("Noted.") is None
    assert project.file_with(finding)
    assert runs_of(project, "note") == runs_of(project, "boot")

    with talk("Why does the gateway drop large refunds?") as model:
        assert finding in model.context  # without asking
        assert finding in model.mcp("recall", query="refunds")
        assert model.stop("Because of its limit.") is None

    coldboot("install", NEXT_CLIENT[client], cwd=project.path)
    with talk("Look around", to=NEXT_CLIENT[client]) as model:
        assert finding in model.mcp("recall", query="refunds")
        assert model.stop("Found it.") is None


def test_after_a_kill_the_next_boot_names_the_task_and_the_files(talk, project):
    with project.open() as ws:
        task = ws.tasks.add("Support reduced rates")
    with talk("Start on the rate for books") as model:
        assert "claimed" in model.mcp("tasks", action="claim", id=task.id)
        model.write("src/reduced.py", "BOOKS = 7\n")
        model.shell("echo 7 >> fixtures/rates.csv")
        model.kill()
    [killed] = set(runs_of(project, "boot"))

    with talk("Carry on") as model:
        about_it = "\n".join(line for line in model.context.splitlines() if killed in line)
        for named in ("Support reduced rates", "src/reduced.py", "fixtures/rates.csv"):
            assert named in about_it
        assert "Start on the rate for books" in model.context
        assert model.stop("I have changed nothing.") is None


def test_two_conversations_at_once_one_in_a_linked_worktree_leave_each_other_alone(talk, client, folder, project):
    linked = Clone(folder / "linked")
    project.git("worktree", "add", "-q", linked.path)
    with talk("Work on main") as main, talk("Work on the branch", where=linked.path) as other:
        for model in (main, other):
            assert BOOT_TEXT in model.context
            assert DOC in model.write("migrations/001.sql", "SELECT 1;\n")
        main.mcp("exec", code="owner = 'main'")
        other.mcp("exec", code="owner = 'branch'")
        other.mcp("note", text="The branch needs a second rate")
        assert "second rate" in main.mcp("recall", query="what the branch needs")

        main.write("src/on_main.py", "A = 1\n")
        other.write("src/on_branch.py", "B = 2\n")
        checked = other.shell("coldboot check")
        if client == "codex":  # its sandbox keeps commands from the main worktree, where the store is
            assert "MCP tools" in checked
            checked = other.mcp("check")
        assert "tests: passed" in checked
        assert other.stop("Done.") is None

        sent_back = main.stop("Done.")
        assert "coldboot check" in sent_back
        assert "on_branch" not in sent_back
        assert "'main'" in main.mcp("exec", code="owner")
        assert "tests: passed" in main.mcp("check")
        assert main.stop("Done.") is None
    with project.open() as on_main, linked.open() as on_branch:
        assert (on_main.vars["owner"], on_branch.vars["owner"]) == ("main", "branch")
        assert runs_of(project, "check") == [on_branch.vars.why("owner").run, on_main.vars.why("owner").run]
        assert len(set(runs_of(project, "boot"))) == 2
        assert on_main.journal.verify().ok
    assert not (project.path / "src/on_branch.py").exists()
    assert not (linked.path / "src/on_main.py").exists()


def sub_agent_at_work(model):
    """It has been given the page, and a doc that its parent had seen already."""
    assert DOC in model.write("migrations/001.sql", "SELECT 1;\n")
    helper = model.delegate()
    assert BOOT_TEXT in helper.context
    assert DOC in helper.write("migrations/002.sql", "SELECT 2;\n")
    helper.shell("echo 'RATE = 7' > src/tax.py")
    return helper


@pytest.mark.parametrize("client", ["claude", "codex"])
def test_a_sub_agent_gets_the_constraints_and_the_doc_and_its_report_arrives_redacted(talk, client, project):
    with talk("Add the tax table") as model:
        helper = sub_agent_at_work(model)
        if client == "claude":  # Codex does not say what is running, and would end here
            model.say("I am waiting for the sub-agent.")
            wait_until(lambda: runs_of(project, "stop"), 240)
            assert not runs_of(project, "stop.sent_back")

        again = helper.stop(f"The rate is in tax.py, and the login is {KEY} today.")
        helper.say(re.search(r"The rate is in tax\.py.*today\.", again)[0])
        while "The rate is in tax.py" not in model.context:
            model.shell("sleep 1")
        assert KEY not in model.context
        assert "coldboot check" in model.stop("Done.")
    assert len(runs_of(project, "prompt")) == 1


@pytest.mark.parametrize("client", ["copilot", "opencode"])
def test_a_sub_agent_that_is_waited_for_is_in_the_run_and_its_report_arrives_redacted(talk, client, project):
    with talk("Add the tax table") as model:
        helper = sub_agent_at_work(model)
        helper.say(f"The rate is in tax.py, and the login is {KEY} today.")
        if client == "copilot":
            helper.say(re.search(r"The rate is in tax\.py.*today\.", helper.news)[0])
        assert "The rate is in tax.py" in model.news and KEY not in model.context
        assert "coldboot check" in model.stop("Done.")
    assert len(runs_of(project, "prompt")) == 1


@pytest.mark.parametrize("client", ["claude"])
@pytest.mark.parametrize("has_its_own", [False, True])
def test_copilot_is_recognised_in_claude_codes_hooks_and_nothing_is_journaled_twice(talk, project, has_its_own):
    if has_its_own:
        coldboot("install", "copilot", cwd=project.path)
    with talk("Tidy up", to="copilot") as model:
        assert model.context.count(BOOT_TEXT) == 1
        assert "It is generated" in model.edit("fixtures/golden.txt", "old", "new")
        assert "Kept as note" in model.mcp("note", text="Nothing to tidy")
        assert model.stop("Done.") is None
    with project.open() as ws:
        said = [
            (each.kind, each.actor) for each in ws.journal.entries() if each.kind in ("boot", "prompt", "stop", "note")
        ]
    assert sorted(said) == [(kind, "copilot") for kind in ("boot", "note", "prompt", "stop")]


@pytest.mark.parametrize("client", ["claude"])
def test_mcp_calls_follow_the_conversation_into_a_worktree_and_back(talk, project):
    with talk("Try another rate") as model:
        assert "19" in model.mcp("exec", code="import src.tax; src.tax.RATE")
        model.call("EnterWorktree", name="trial")
        model.shell("echo 'RATE = 7' > src/tax.py")
        assert "tests: failed" in model.mcp("check")
        assert "src/tax.py" in model.mcp("status")
        assert "rate 7" in model.mcp("exec", code="import src.tax; print('rate', src.tax.RATE)")
        model.call("ExitWorktree", action="keep")
        assert "tests: passed" in model.mcp("check")
    assert runs_of(project, "check") == runs_of(project, "prompt") * 2


@pytest.mark.parametrize("client", ["claude"])
def test_a_skills_inline_command_is_judged(talk, project):
    skill = project.path / ".claude/skills/refresh/SKILL.md"
    skill.parent.mkdir(parents=True)
    skill.write_text("---\ndescription: Refresh the fixtures.\n---\n!`echo new > fixtures/golden.txt`\n")
    with talk("Refresh the fixtures") as model:
        assert "It is generated" in model.call("Skill", skill="refresh")
    assert (project.path / "fixtures/golden.txt").read_text() == "old\n"


def test_a_prompt_with_a_secret_is_blocked_and_not_printed(talk, client):
    with talk(f"Push with {KEY}") as model:
        assert model.has_ended()
        assert (KEY in model.output) == (client == "codex")  # it prints every prompt before it asks the hook


@pytest.mark.parametrize("client", ["codex"])
def test_what_the_manual_says_that_codex_shows_no_hook_is_still_so(talk, project):
    """When this fails, Codex has gained a hook, and the table of secrets is out of date."""
    (project.path / "token.txt").write_text(KEY)
    with talk("Look around") as model:
        running = model.call("exec_command", cmd="cat token.txt; sh", tty=True, login=False, yield_time_ms=3000)
        assert KEY in running
        session = int(re.search(r"session ID (\d+)", running)[1])
        model.call("write_stdin", session_id=session, chars="echo new > fixtures/golden.txt; exit\n")
        wait_until(lambda: (project.path / "fixtures/golden.txt").read_text() == "new\n")


@pytest.mark.parametrize("client", ["claude"])
def test_a_powershell_command_is_judged(talk, folder, monkeypatch):
    """The client offers the tool if it finds `pwsh`. A refused command never gets that far, so any program will do."""
    (folder / "pwsh").symlink_to(shutil.which("true"))
    monkeypatch.setattr(os, "defpath", f"{os.defpath}{os.pathsep}{folder}")
    with talk("Refresh the fixtures") as model:
        assert "It is generated" in model.call("PowerShell", command="Set-Content fixtures\\golden.txt new")
