"""The rules, through each client's protocol. The commands here are data, and are never run."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from support.commands import coldboot
from support.hooks import CLIENTS, PAYLOADS, Chat, configure, git
from support.thorough import beyond

CASES = json.loads((Path(__file__).parents[1] / "guards/shell.json").read_text())
KEY = "ghp_" + "a1B2c3D4e5" * 4
PROTECTED = '[[guard]]\npath = "vendor/**"\nsay = "Vendored code is not ours."\n'
GOVERNED = '[[guard]]\npath = "db/**"\nread_first = "rules.md"\n'
SHELL_PATCH = "{}apply_patch <<'EOF'\n*** Begin Patch\n*** Add File: {}\n+x\n*** End Patch\nEOF"


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize("cases", beyond(1, [CASES[::14], CASES], "system"), ids=["a few", "all"])
def test_every_shell_case_gets_its_answer_in_the_clients_own_form(client, folder, cases):
    rules = dict.fromkeys(case["rule"] for case in CASES)
    configure(folder, "".join(f'[[guard]]\ncommand = "{rule}"\nsay = "Not <{rule}>."\n' for rule in rules))
    chat = Chat(client, folder)
    chat.start()
    for case in cases:
        reply = chat.shell(case["command"])
        assert (f"Not <{case['rule']}>." in reply.refusal) is case["match"], case
        denial = {
            "hookEventName": "PreToolUse",
            "permissionDecision": "deny",
            "permissionDecisionReason": reply.refusal,
        }
        form = {"decision": "deny", "reason": reply.refusal} if client == "gemini" else {"hookSpecificOutput": denial}
        assert reply == (form if case["match"] else {}), case
    assert len(CASES) == 41


@pytest.mark.parametrize("client", CLIENTS)
def test_every_recorded_payload_is_understood_and_let_through(each):
    each.start()
    for file in sorted((PAYLOADS / each.client).iterdir()):
        reply = each.send(file.stem)
        assert not reply or (file.stem.startswith("SessionStart") and reply.context and not reply.notice), file


@pytest.mark.parametrize(
    ("client", "tool", "given"),
    [
        ("claude", "Write", {"file_path": "vendor/a.py", "content": ""}),
        ("claude", "Edit", {"file_path": "src/../vendor/a.py", "old_string": "a", "new_string": "b"}),
        ("claude", "MultiEdit", {"file_path": "vendor/a.py", "edits": [{"old_string": "a", "new_string": "b"}]}),
        ("claude", "NotebookEdit", {"notebook_path": "vendor/a.ipynb", "new_source": "b"}),
        ("codex", "apply_patch", {"command": "*** Begin Patch\n*** Add File: ok\n+x\n*** Delete File: vendor/a.py\n"}),
        ("codex", "apply_patch", {"command": "*** Begin Patch\r\n*** Update File: a\r\n*** Move to: vendor/a\r\n"}),
        ("codex", "Bash", {"command": SHELL_PATCH.format("cd vendor && ", "a.py")}),
        ("gemini", "write_file", {"file_path": "vendor/a.py", "content": ""}),
        ("gemini", "replace", {"file_path": "vendor/a.py", "old_string": "a", "new_string": "b"}),
        ("gemini", "run_shell_command", {"command": "echo x > a.py", "dir_path": "vendor"}),
    ],
)
def test_a_protected_path_is_refused_for_every_edit_tool_even_in_a_project_with_only_a_config(
    folder, client, tool, given
):
    configure(folder, PROTECTED)
    assert "Vendored code is not ours." in Chat(client, folder).send("write", tool_name=tool, tool_input=given).refusal


def test_a_patch_that_only_quotes_a_heading_does_not_touch_that_file(project):
    configure(project, PROTECTED)
    chat = Chat("codex", project)
    chat.start()
    assert not chat.write("notes.md", "*** Delete File: vendor/a.py")


def test_one_override_covers_a_patch_that_codex_asks_about_twice(project):
    configure(project, PROTECTED)
    chat = Chat("codex", project)
    chat.start()
    coldboot("guard", "override", "vendor/**", "--reason", "A fix that upstream lacks")
    reply = chat.shell(SHELL_PATCH.format("", "vendor/a.py"))
    assert not reply.refusal and "A fix that upstream lacks" in reply.notice
    assert not chat.write("vendor/a.py", "x")
    assert chat.write("vendor/a.py", "x").refusal


def test_a_doc_is_shown_once_and_again_after_compaction(chat, project):
    configure(project, GOVERNED)
    (project / "rules.md").write_text("Never drop a column.")
    chat.start()
    assert "Never drop a column." in chat.write("db/1.sql").refusal
    assert not chat.write("db/1.sql")
    chat.start("compact")
    assert "Never drop a column." in chat.write("db/2.sql").refusal
    assert not chat.write("db/2.sql")


@pytest.mark.parametrize("client", CLIENTS)
def test_a_secret_is_stopped_in_a_prompt_a_write_and_output_and_never_stored(each, project):
    each.start()
    reply = each.prompt(f"Deploy with {KEY} please")
    assert (reply["decision"], KEY in str(reply)) == ("deny" if each.client == "gemini" else "block", False)
    assert "secret" in each.write("settings.py", f"token = '{KEY}'").refusal
    reply = each.result(f"before {KEY} after")
    if each.client == "claude":
        shown = {"stdout": "before [redacted: GitHub token] after", "interrupted": False}
        assert reply.specific["updatedToolOutput"] == shown
    else:
        assert reply["reason"].endswith("before [redacted: GitHub token] after")
    each.stop(f"I used {KEY}.")
    assert "Deploy with [redacted: GitHub token] please" in coldboot("boot").stdout
    assert not [file for file in project.rglob("*") if file.is_file() and KEY.encode() in file.read_bytes()]


def test_no_tool_of_any_client_writes_the_mark_over_a_real_value(each, project):
    each.start()
    (project / "app.yml").write_text(f"token: {KEY}\npool: 5\n")
    seen = "token: [redacted: GitHub token]"
    other_tool = {"tool_name": "mcp__files__write_file", "tool_input": {"path": "app.yml", "content": seen}}
    for reply in (each.write("app.yml", seen), each.shell(f"echo '{seen}' > app.yml"), each.send("mcp", **other_tool)):
        assert "redaction mark over a real value in app.yml" in reply.refusal
    assert not each.shell("sed -i s/5/9/ app.yml").refusal


def test_the_user_is_told_of_a_secret_that_the_client_cannot_hide(chat):
    reply = chat.send("PostToolUseFailure-Bash", error=f"Exit code 1\n{KEY}")
    assert ("reached the model" in reply.notice, KEY in str(reply)) == (True, False)


def test_geminis_commit_is_held_to_the_pre_commit_rules_which_its_shell_skips(project):
    chat = Chat("gemini", project)
    chat.start()
    (project / "settings.py").write_text(f"token = '{KEY}'\n")
    git(project, "add", "settings.py")
    assert "settings.py" in chat.shell("git commit -m 'Add settings'").refusal
    assert not chat.shell("echo git commit")
    git(project, "reset", "--quiet")
    assert not chat.shell("git commit --allow-empty -m Nothing")
    for command in ("git add . && git commit -m Settings", "git commit -am Settings"):
        assert "settings.py" in chat.shell(command).refusal
    (project / "settings.py").write_text("token = None\n")
    assert not chat.shell("git add . && git commit -m Settings")


@pytest.mark.parametrize("event", ["shell", "write", "result", "mcp"])
def test_an_allowed_call_imports_nothing_heavy_and_writes_no_entry(chat, ws, event):
    configure(chat.folder, PROTECTED + '[[guard]]\ncommand = "grep -r"\n')
    chat.start()
    chat.edit("first.py", "x = 1")
    before = len(list(ws.journal.entries()))
    words = [sys.executable, "-X", "importtime", "-m", "coldboot", "hook", "claude"]
    done = subprocess.run(words, input=json.dumps(chat.payload(event)), capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "coldboot.hooks.responder" in imported
    assert not imported & {"click", "dataclasses", "pathlib", "tomllib", "sqlite3", "subprocess", "hashlib", "typing"}
    assert (done.stdout, len(list(ws.journal.entries()))) == ("", before)
