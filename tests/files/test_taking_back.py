"""Undo, restore, diff and why."""

import os
import sqlite3
from contextlib import closing

import pytest
from support import processes
from support.commands import coldboot as command
from support.commands import json_of
from support.hooks import Chat, configure, git
from support.mcp_client import Server
from support.trees import make, numbered, picture

import coldboot


def saved(ws, files=None, *removed):
    make(ws.path, files or {})
    for name in removed:
        (ws.path / name).unlink()
    return ws.files.save()


def test_undo_keeps_a_later_change_elsewhere_in_the_file_and_can_itself_be_undone(project, ws):
    saved(ws)
    bad = saved(ws, {"src/app.py": numbered(30).replace("line 3\n", "bad\n")})
    make(project, {"src/app.py": (project / "src/app.py").read_text().replace("line 25\n", "good\n")})
    before = picture(project)
    done = ws.files.undo(bad)
    assert (project / "src/app.py").read_text() == numbered(30).replace("line 25\n", "good\n")
    assert done.merged == ["src/app.py"] and f"coldboot files undo {done.seq}" in done.text
    ws.files.undo(done.seq)
    assert picture(project) == before


@pytest.mark.parametrize("later", [numbered(30).replace("line 3\n", "worse\n"), b"\0binary", None])
def test_undo_refuses_whole_where_a_later_change_is_in_the_way(project, ws, later):
    saved(ws)
    bad = saved(ws, {"src/app.py": numbered(30).replace("line 3\n", "bad\n"), "other.py": "new"})
    make(project, {"src/app.py": later}) if later else (project / "src/app.py").unlink()
    before = picture(project)
    with pytest.raises(coldboot.Conflict, match="Nothing was changed") as raised:
        ws.files.undo(bad)
    assert (raised.value.names, picture(project)) == (["src/app.py"], before)
    assert ws.files.undo(bad, paths="other.py").deleted == ["other.py"]


def test_undo_without_a_number_walks_back_through_the_agents_changes_and_passes_over_a_persons(project, ws, chat):
    chat.run("echo 1 > one")
    chat.run("mkdir -p deep/er && echo 2 > deep/er/two")
    make(project, {"mine": "by hand"})
    assert [ws.files.undo().paths, ws.files.undo().paths] == [["deep/er/two"], ["one"]]
    assert sorted(os.listdir(project)) == [".coldboot", ".env", ".git", ".gitignore", "mine", "src"]
    with pytest.raises(coldboot.Refused, match="left to take back"):
        ws.files.undo()


@pytest.mark.on_each_store
def test_restore_puts_back_the_tree_or_some_paths_and_first_records_what_it_displaces(project, ws):
    first, then = saved(ws, {"a/b.txt": "one"}), picture(project)
    saved(ws, {"new/c.txt": "new", "src/app.py": "two"}, "a/b.txt")
    (project / "a").rmdir()
    make(project, {"a": "now a file", "src/app.py": "never saved"})
    now = picture(project)
    trial = ws.files.restore(first, dry_run=True)
    assert (trial.seq, trial.paths, picture(project)) == (None, ["a", "a/b.txt", "new/c.txt", "src/app.py"], now)
    whole = ws.files.restore(first)
    assert picture(project) == then
    ws.files.undo(whole.seq)
    assert picture(project) == now
    assert ws.files.restore(first, paths=[project / "src"]).paths == ["src/app.py"]
    assert ws.files.restore(first, paths=["src"]).seq is None


KILLED = """
import sys, coldboot
from coldboot.files import writer
from support.processes import die
put, left = writer.put, [int(sys.argv[2])]
def put_and_die(*arguments, **options):
    left[0] or die()
    left[0] -= 1
    put(*arguments, **options)
writer.put = put_and_die
coldboot.open().files.restore(int(sys.argv[1]))
"""


@pytest.mark.parametrize("written", [0, 2, 4])
def test_a_restore_that_is_killed_is_finished_by_the_next_hook_which_spares_a_later_edit(project, ws, written):
    first, then = saved(ws, dict.fromkeys("abcde", "old")), picture(project)
    saved(ws, dict.fromkeys("abcde", "new"))
    processes.run(project, KILLED, first, written, status=processes.KILLED)
    make(project, {"e": "by hand"})
    Chat("claude", project).shell("ls")
    assert picture(project) == then | {"e": (then["e"][0], b"by hand")}
    assert [(each.kind, each.paths) for each in ws.files.log(last=2)] == [("outside", ["e"]), ("restore", [*"abcd"])]
    assert ws.journal.verify().ok


def test_diff_is_a_patch_that_git_applies(project, ws):
    first = saved(ws, {"gone.txt": "bye\n"})
    before = picture(project)
    changed = numbered(30).replace("line 2\n", "").replace("line 20\n", "x\ny\n") + "no end"
    second = saved(ws, {"src/app.py": changed, "new.txt": "hi\n"}, "gone.txt")
    patch = ws.files.diff(first).text
    assert patch == ws.files.diff(first, second).text and ws.files.diff(second).text == ""
    assert ws.files.diff(first, paths="new.txt").paths == ["new.txt"]
    (project / ".git/p").write_text(patch)
    git(project, "apply", "--reverse", ".git/p")
    assert picture(project) == before


def test_why_follows_a_line_through_edits_a_rename_a_commit_a_stash_and_a_rebase(project, ws, chat):
    chat.run("git switch -qc feature")
    chat.run("sed -i 's/^line 9$/retries = 3  # the gateway drops one in ten/' src/app.py")
    chat.stop("Three retries, because of the gateway.")
    chat.prompt("Ship it")
    chat.run("sed -i '1i import os' src/app.py")
    chat.run("git stash -q")
    chat.run("git stash pop -q && git commit -qam Retry")
    chat.run("git switch -q main && echo last >> src/app.py && git commit -qam Other")
    chat.run("git switch -q feature && git rebase -q main")
    chat.run("git mv src/app.py src/main.py && echo more >> src/main.py")
    found = ws.files.why("src/main.py", 10)
    assert ("retries = 3" in found.cause, found.prompt) == (True, "Tidy up")
    assert found.said == "Three retries, because of the gateway."
    assert ["import os" in ws.files.why("src/main.py", 1).cause, ws.files.why("src/main.py", 2).kind] == [True, "found"]
    assert "git mv" in ws.files.why("src/main.py", 33).cause and "git mv" in ws.files.why("src/main.py").cause
    told = command("files", "why", "main.py:10", cwd=project / "src").stdout
    assert "Prompt: Tidy up" in told and "because of the gateway" in told


def test_why_goes_past_an_undo_to_whoever_wrote_the_line(project, ws, chat):
    chat.run("echo 'the first draft' > draft.md")
    chat.run("rm draft.md")
    ws.files.undo()
    assert ws.files.why("draft.md", 1).cause == "echo 'the first draft' > draft.md"


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("undo 999", "There is no entry 999"),
        ("undo 1", "changed no file"),
        ("undo 2", "only found files"),
        ("restore 1", "begins with entry 2"),
        ("restore 2 typo.py", "not on record"),
        ("restore 2 ../elsewhere", "outside the project"),
        ("show 2 src", "is a folder"),
        ("show 2 typo.py", "not on record"),
        ("why src/app.py:31", "It has 30"),
        ("why typo.py", "not on record"),
    ],
)
def test_a_careless_call_gets_its_cause_and_changes_nothing(project, ws, words, said):
    ws.kv.put("first", 1)
    ws.files.save()
    before = picture(project)
    assert said in command("files", *words.split(), status=1 if "only found" in said else 2).stderr
    assert picture(project) == before


def test_the_commands_work_from_an_empty_folder(folder):
    assert "files save" in command("files", "undo", status=2).stderr or command("files", "log", status=2)
    make(folder, {"a.txt": b"one\r\n"})
    first = json_of("files", "save", "before")["seq"]
    make(folder, {"a.txt": "two\n"})
    assert "+two" in command("files", "diff", first).stdout
    assert command("files", "show", first, "a.txt").stdout == "one\r\n"
    assert "would restore a.txt" in command("files", "restore", first, "--dry-run").stdout
    assert json_of("files", "restore", first, "a.txt")["paths"] == ["a.txt"]
    assert [each["kind"] for each in json_of("files", "log", "a.txt")] == ["restore", "outside", "found"]


def test_reading_a_database_that_this_process_has_open_keeps_its_locks(project, ws):
    with closing(sqlite3.connect("app.db", isolation_level=None)) as database:
        database.executescript("CREATE TABLE t (x); BEGIN IMMEDIATE; INSERT INTO t VALUES (1)")
        ws.files.save()
        other = "import sqlite3; sqlite3.connect('app.db', timeout=0).execute('BEGIN IMMEDIATE')"
        processes.run(project, other, status=1)


# Agents


def test_an_agent_takes_back_its_slip_over_mcp_and_restores_an_ignored_file_without_seeing_it(project, ws, chat):
    make(project, {".env": "MODE=hidden-value\n"})
    chat.run("rm .env .gitignore src/app.py")
    seq = ws.files.log()[0].seq
    with Server(project) as call:
        assert "rm .env" in call("files")
        shown = (
            call("files", action="diff", seq=seq - 1),
            call.fails("files", action="show", seq=seq - 1, paths=[".env"]),
        )
        assert "-line 1" in shown[0] and "hidden-value" not in "".join(shown)
        assert "restored .env, .gitignore, src/app.py" in call("files", action="undo")
        assert "there before" in call("files", action="why", paths=["src/app.py"], line=1)
    assert (project / ".env").read_bytes() == ws.files.read(".env", at=seq - 1) == b"MODE=hidden-value\n"


def test_an_agents_restore_overwrites_no_persons_edit_unasked_and_no_guard(project, ws, monkeypatch):
    configure(project, "")
    chat = Chat("claude", project)
    chat.start()
    first = ws.files.log()[0].seq
    chat.run("echo agent > a.txt")
    make(project, {"src/app.py": "by hand"})
    configure(project, '[[guard]]\ncommand = "grep -r"\n')
    monkeypatch.setenv("CLAUDE_CODE_SESSION_ID", "one")
    done = json_of("files", "restore", first)
    assert (done["paths"], done["kept"].keys()) == (["a.txt"], {"src/app.py", ".coldboot/config.toml"})
    assert "Only a person can change" in command("files", "restore", first, ".coldboot/config.toml", status=1).stderr
    assert "not shown to" in command("files", "show", first, ".env", status=1).stderr
    assert "their own terminal" in command("export", "--files", "../all", status=1).stderr
    assert json_of("files", "restore", first, "src/app.py")["paths"] == ["src/app.py"]
