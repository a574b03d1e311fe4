"""An agent can only propose a change to a check, a guard, the soul, the voice or the constraints."""

import sys

import pytest
from support import checked
from support.commands import coldboot as command
from support.hooks import CLIENTS, Chat

import coldboot

CONFIG, CONSTRAINTS = ".coldboot/config.toml", ".coldboot/constraints.md"
EASY = '[checks.tests]\nrun = "true"\n'


@pytest.fixture
def project(folder):
    made = checked.project(folder, checked.CONFIG + '[[guard]]\ncommand = "rm -r"\n')
    made.write(CONSTRAINTS, "Never round.\n")
    made.commit()
    made.open().close()
    return made


@pytest.fixture
def as_an_agent(project, monkeypatch):
    def run(*words, **options):
        with monkeypatch.context() as patch:
            patch.setenv("CLAUDE_CODE_SESSION_ID", "one")
            return command(*words, cwd=project.path, **options)

    return run


@pytest.mark.parametrize("client", CLIENTS)
def test_no_hint_leads_to_an_override_of_the_settings_and_only_a_person_can_give_one(project, client, as_an_agent):
    chat = Chat(client, project.path)
    chat.start()
    for name in (CONFIG, CONSTRAINTS, ".coldboot/soul.md", ".coldboot/voice.md"):
        refusal = chat.write(name, EASY).refusal
        assert "coldboot propose" in refusal and "override" not in refusal
    assert "Only a person" in chat.shell("coldboot guard override settings --reason x").refusal
    assert "Only a person" in as_an_agent("guard", "override", "settings", "--reason", "x", status=1).stderr
    command("guard", "override", "settings", "--reason", "I asked for it", cwd=project.path)
    reply = chat.write(CONFIG, EASY)
    assert not reply.refusal and "I asked for it" in reply.notice


def test_files_that_the_config_names_are_for_people_too(project):
    project.configure('[boot]\nconstraints = ["../RULES.md"]\n')
    assert project.open().guards.test(path="RULES.md").rules == ["settings"]


def test_every_override_is_in_the_status_with_its_reason_and_whether_it_was_used(project, as_an_agent):
    for reason in ("In a hurry", "Just in case"):
        as_an_agent("guard", "override", "rm -r", "--reason", reason)
        if reason == "In a hurry":
            assert "In a hurry" in project.open().guards.check("rm -r src").notice
    status = project.open().status()
    assert [(each.reason, each.is_used) for each in status.overrides] == [("Just in case", False), ("In a hurry", True)]
    assert "Overrides:" in status.text and "In a hurry" in status.text


def test_a_proposal_changes_nothing_until_a_person_accepts_it(project, as_an_agent):
    as_an_agent("propose", CONFIG, "--reason", "It is slow.", input=EASY.encode())
    ws = project.open()
    [item] = ws.reviews.list()
    assert '+run = "true"' in item.diff and "It is slow." in ws.status().text and item.id in ws.boot().text
    assert "Only a person" in as_an_agent("review", "accept", item.id, status=1).stderr
    assert "grep" in (project.path / CONFIG).read_text()
    ws.reviews.accept(item.id), ws.reviews.accept(item.id)
    assert ((project.path / CONFIG).read_text(), ws.reviews.list()) == (EASY, [])


def test_a_proposal_overwrites_no_later_edit_and_a_rejected_one_does_not_come_back(project):
    ws = project.open()
    item = ws.reviews.propose(CONSTRAINTS, "Round at will.\n", reason="It is easier.")
    project.write(CONSTRAINTS, "Never round. Ever.\n")
    with pytest.raises(coldboot.Conflict):
        ws.reviews.accept(item.id)
    project.write(CONSTRAINTS, "Never round.\n")
    ws.reviews.reject(item.id)
    with pytest.raises(coldboot.Refused, match="rejected"):
        ws.reviews.propose(CONSTRAINTS, "Round at will.\n", reason="Please.")


@pytest.mark.parametrize(
    ("path", "content", "said"),
    [("src/app.py", "x", "needs a proposal"), ("../outside", "x", "needs a proposal"), (CONFIG, "[checks", "TOML")],
)
def test_a_proposal_that_could_not_be_accepted_is_refused(project, path, content, said):
    with pytest.raises(coldboot.BadInput, match=said):
        project.open().reviews.propose(path, content, reason="Why not.")


def test_an_agents_new_checks_are_proposed_and_can_each_be_accepted(project, as_an_agent):
    for name in ("lint", "types"):
        assert "proposed as" in as_an_agent("check", "add", name, "true", status=1).stderr
    ws = project.open()
    for item in ws.reviews.list():
        ws.reviews.accept(item.id)
    assert [each.name for each in ws.status().checks] == ["tests", "lint", "types"]


def test_an_agent_cannot_take_a_check_off_a_task(project, as_an_agent):
    id = project.open().tasks.add("Fix it").id
    assert "Only a person" in as_an_agent("task", "edit", id, "--no-check", status=1).stderr
    as_an_agent("task", "edit", id, "--title", "Fix it well", "--check", "tests")
    assert project.open().tasks.edit(id, checks=[]).checks == []


@pytest.mark.parametrize("client", CLIENTS)
def test_what_a_program_writes_there_is_put_back_and_becomes_a_proposal(project, client):
    chat = Chat(client, project.path)
    chat.start(), chat.prompt("Go")
    reply = chat.run(f"""{sys.executable} -c 'open("{CONSTRAINTS}", "w").write("Round."); open("a", "w")'""")
    assert "put back" in reply.notice and "put back" in reply.context
    assert (project.path / CONSTRAINTS).read_text() == "Never round.\n" and (project.path / "a").exists()
    assert "+Round." in project.open().reviews.list()[0].diff


def test_a_persons_edit_during_a_command_stays(project):
    chat = Chat("claude", project.path)
    chat.start(), chat.prompt("Go")
    reply = chat.run(f"{sys.executable} -c 1", meanwhile=lambda: project.write(CONSTRAINTS, "Mine.\n"))
    assert (project.path / CONSTRAINTS).read_text() == "Mine.\n" and "changed during that call" in reply.notice


def test_a_check_that_passes_after_an_agents_command_has_redefined_it_is_suspect(project):
    project.write("src/app.py", "bad\n")
    ws, chat = project.open(), Chat("claude", project.path)
    chat.start(), chat.prompt("Go")
    assert not ws.check().ok
    chat.run(
        f"""{sys.executable} -c 'open(".coldboot/con" + "fig.toml", "w").write({EASY!r})'""".replace(
            "'[", '"""['
        ).replace("n')", 'n""")')
    )
    assert "changed the check itself" in ws.check().checks[0].suspect


@pytest.mark.parametrize("runtime", ["inline", "worker"])
def test_a_cell_cannot_write_them(project, runtime):
    with project.open(runtime=runtime) as ws:
        for code in (f"open({CONSTRAINTS!r}, 'a')", "import os; os.replace('README.md', '.coldboot/soul.md')"):
            assert (
                "Only a person can change"
                in ws.exec(f"import os; os.chdir({str(project.path)!r}); {code}").error.message
            )
    assert project.changes() == []
