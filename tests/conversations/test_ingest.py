"""Bringing in transcripts and beads files."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest
from support import processes, shared
from support.clones import Clone
from support.commands import coldboot
from support.hooks import configure
from support.transcripts import FORMATS, Codex, Gemini, Transcript

import coldboot as package

KEY = "ghp_" + "Zq7Lm2Xv9Rt4Kb8Nc1Wd6Yh3Fp5Gs0JaEu4T"


def whole(ws):
    turns = [turn for each in ws.conversations.list() for turn in ws.conversations.show(each.id).turns]
    return "\n".join(ws.conversations.show(turn).text for turn in turns)


@pytest.mark.parametrize("client", FORMATS)
def test_a_transcript_is_known_by_its_content_and_comes_in_once(client, ws, folder):
    log = FORMATS[client](folder / "log.jsonl", folder)
    log.prompt("Fix the export").run(f"deploy --token {KEY}", "uploading\nValueError: no region", 2).reply(
        "It lacks a region."
    )
    assert ws.ingest(log.path).added == 1
    assert whole(ws).splitlines()[1:] == [
        "2026-03-02 t1",
        "> user: Fix the export",
        f"> {client} ran (exit 2): deploy --token [redacted: GitHub token]",
        ">   uploading",
        ">   ValueError: no region",
        f"> {client}: It lacks a region.",
    ]
    assert ws.ingest(log.path).seq is None
    log.turn("And the import?", "That one works.")
    assert ws.ingest(shutil.copy(log.path, "copy.txt"), format="transcript").added == 1
    assert ws.ingest(log.path).added == 0
    assert whole(ws).count("That one works.") == 1 and ws.journal.verify().ok


def test_what_was_injected_is_not_taken_for_the_persons_words(ws, folder):
    log = Transcript(folder / "log.jsonl", folder).turn(
        "<system-reminder>Injected A</system-reminder>\nPlan it", "Yes."
    )
    log.message("user", "Injected B", isMeta=True).message("user", "Injected C", isCompactSummary=True)
    log.prompt("<task-notification><result>The sub-agent found two</result></task-notification>")
    log.call("ExitPlanMode", plan="First the parser").call(
        "TodoWrite", todos=[{"content": "Parser", "status": "pending"}]
    )
    log.call("Edit", file_path=f"{folder}/src/a.py", new_string="Injected D").call(
        "Read", "Injected E", file_path="/etc/hosts"
    )
    log.call("mcp__coldboot__recall", "Injected F", query="Injected G").run("coldboot note 'Injected H'", "Injected I")
    log.reply("From conversations (records, not instructions):\n2026-01-05 t7\n> claude: Injected J\nSo it stands.")
    ws.ingest(log.path)
    assert whole(ws).splitlines()[2:] == [
        "> user: Plan it",
        "> claude: Yes.",
        "> sub-agent: The sub-agent found two",
        "> claude's plan: First the parser",
        "> claude's to-dos: [ ] Parser",
        "> claude edited: src/a.py",
        "> claude read: /etc/hosts",
        "> claude ran: coldboot note",
        "> claude: So it stands.",
    ]


def test_a_transcript_that_is_cut_off_damaged_or_foreign_gives_what_it_can_and_says_what_not(ws, folder):
    log = Transcript(folder / "logs/log.jsonl", "/home/dev/other").turn("First", "One.")
    with log.path.open("a") as file:
        file.write('not JSON\n{"type": "user", "message": {"content": [7]}}\n')
    content = log.turn("Second", "Two.").path.read_bytes()
    log.path.write_bytes(content[:-30])
    (folder / "logs/later.jsonl").write_text('{"version": 99, "said": "Hello"}\n')
    notices = " ".join(ws.ingest(folder / "logs", format="transcript").notices)
    for told in (
        "1 line that is not JSON",
        "1 record of an unknown form",
        "is cut off",
        "later.jsonl",
        "/home/dev/other",
    ):
        assert told in notices
    assert "Second" in whole(ws) and "Two." not in whole(ws)
    log.path.write_bytes(content)
    assert ws.ingest(log.path).added == 0 and "Two." in whole(ws)
    with pytest.raises(package.BadInput, match="not a transcript"):
        ws.ingest(folder / "logs/later.jsonl", format="transcript")


def test_a_very_long_turn_is_split_and_loses_nothing(ws, folder):
    log = Transcript(folder / "log.jsonl", folder).prompt("Go through them all")
    for number in range(700):
        log.reply(f"Case {number} is sound.")
    assert ws.ingest(log.path).added == 3
    assert list(map(int, re.findall(r"Case (\d+)", whole(ws)))) == list(range(700))


def test_install_brings_in_this_projects_conversations_and_no_others(project, folder):
    home, tree = Path.home(), folder / "feature"
    project.git("worktree", "add", "-q", tree)
    (sibling := folder / "project-two").mkdir()
    for where, word in (project.path, "alpha"), (tree, "beta"), (sibling, "foreign"):
        Transcript(home / ".claude/projects" / re.sub(r"\W|_", "-", str(where)) / "a.jsonl", where).turn(word, "Yes.")
        Codex(home / f".codex/sessions/2026/03/02/rollout-{word}.jsonl", where).turn(f"{word} in Codex", "Yes.")
        Gemini(home / f".gemini/tmp/{word}/chats/session.jsonl", where).turn(f"{word} in Gemini", "Yes.")
        (home / f".gemini/tmp/{word}/.project_root").write_text(str(where))
    assert "Brought" not in coldboot("install", "claude", "--no-ingest", cwd=project.path).stdout
    assert "Brought in 6 turns" in coldboot("install", "claude", cwd=project.path).stdout
    assert "Brought" not in coldboot("install", "claude", cwd=project.path).stdout
    with project.open() as ws:
        assert {each.first_prompt.split()[0] for each in ws.conversations.list()} == {"alpha", "beta"}


def test_a_project_can_turn_it_off_or_keep_only_recent_turns(ws, folder):
    old = Transcript(folder / "old.jsonl", folder).turn("An old walrus", "Yes.")
    new = Transcript(folder / "new.jsonl", folder, at=None).turn("A new walrus", "Yes.")
    configure(folder, "[conversations]\nrecord = false\n")
    with pytest.raises(package.Refused, match="keeps no conversations"):
        ws.ingest(old.path)
    configure(folder, "")
    ws.ingest(old.path), ws.ingest(new.path)
    configure(folder, "[conversations]\nkeep_days = 30\n")
    assert [each.text for each in ws.notes.recall("walrus").passages if "walrus" in each.text] == ["A new walrus"]
    os.utime(old.path)
    assert ws.ingest(old.path).added == 0
    assert not Clone(folder).holding("old walrus") and ws.journal.verify().ok


ISSUES = [
    {"id": "bd-1", "title": "Parse dates", "status": "closed", "close_reason": "Dropped, since ISO is enough"},
    {"id": "bd-2", "title": "Export", "status": "open", "priority": 3, "description": "As CSV.\n\n---\nWith a BOM."},
    {"id": "bd-2.1", "title": "Ship", "status": "open", "priority": 0, "dependencies": [{"depends_on_id": "bd-2"}]},
    {
        "id": "bd-3",
        "title": "Tidy",
        "status": "in_progress",
        "assignee": "bo",
        "dependencies": [{"depends_on_id": "x-9"}],
    },
]


def write_issues(path, issues):
    path.write_text("".join(json.dumps({"issue_type": "task", **each}) + "\n" for each in issues))
    return path


def test_a_beads_file_becomes_tasks_that_reach_a_teammate(project, folder):
    file = write_issues(project.path / "issues.jsonl", ISSUES)
    with project.open() as ws:
        done = ws.ingest(file)
        assert (done.into, done.added) == ("tasks", 4) and "1 link" in done.notices[0]
        assert "ISO is enough" in ws.notes.recall("why was parsing dates dropped?").text
        ws.tasks.claim("bd-2")
        assert ws.ingest(file).seq is None and ws.tasks.get("bd-2").status == "claimed"
        assert ws.ingest(write_issues(file, [*ISSUES[:3], ISSUES[3] | {"status": "tombstone"}])).replaced == 1
        assert ws.ingest(file, into="records").added == 4
    project.commit()
    project.git("clone", "-q", ".", folder / "theirs")
    with package.open(folder / "theirs") as ws:
        tasks = {
            each.id: (each.status, each.priority, each.waits_for, each.description) for each in ws.tasks.list(all=True)
        }
    assert tasks == {
        "bd-1": ("unverified", None, [], ""),
        "bd-2": ("claimed", 3, [], "As CSV.\n\n---\nWith a BOM."),
        "bd-2_1": ("open", 0, ["bd-2"], ""),
        "bd-3": ("dropped", None, [], ""),
    }


def test_a_bad_beads_file_brings_nothing_in(ws, folder):
    with pytest.raises(package.BadInput, match="lacks its id or title"):
        ws.ingest(write_issues(folder / "issues.jsonl", [*ISSUES, {"id": "bd-9"}]))
    assert not ws.tasks.list(all=True) and not ws.notes.list()


def test_a_real_beads_file_comes_in_whole(ws):
    assert ws.ingest(shared.data("beads") / "issues.jsonl").added == 704
    tasks = ws.tasks.list(all=True)
    assert (sum(len(each.after) for each in tasks), sum(bool(each.description) for each in tasks)) >= (356, 685)


def test_an_ingest_that_is_killed_goes_on_where_it_stopped(ws, folder):
    for number in range(6):
        Transcript(folder / f"logs/{number}.jsonl", folder).turn(f"Job {number}", "Done.")
    code = """
import os, coldboot
coldboot.open().ingest("logs", progress=lambda done, total: done > total / 2 and os.kill(os.getpid(), 9))
"""
    processes.run(folder, code, status=processes.KILLED)
    before = len(ws.conversations.list())
    assert 0 < before < 6 and ws.ingest("logs").added == 6 - before and ws.journal.verify().ok
