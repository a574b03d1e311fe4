"""The ways in which other tools are reported to have lost their users' files. Each test names its report."""

import os
import shutil
import time

import pytest
from support import processes
from support.hooks import Chat, configure, git
from support.trees import make, numbered, of_git, picture

import coldboot
from coldboot.files import walk

RECORD = ".coldboot/state/local/files"


def test_a_file_is_deleted_only_if_the_undone_call_made_it_and_its_bytes_are_stored(project, ws, chat):
    """github/copilot-cli, issue 1675"""
    chat.run("echo x > made.txt; truncate -s 1G output.dat")
    make(project, {"build/results": "ignored", "later.txt": "untracked"})
    done = ws.files.undo()
    assert (done.deleted, list(done.kept)) == (["made.txt"], ["output.dat"])
    assert all((project / name).exists() for name in ("output.dat", "build/results", "later.txt"))
    assert ws.files.read("made.txt", at=done.seq - 1) == b"x\n"


def test_taking_back_an_ignore_rule_deletes_nothing_that_it_protected(project, ws, chat):
    """cline/cline, issue 14367"""
    first = ws.files.save()
    chat.run("printf 'data/\\n*.key\\n' >> .gitignore")
    make(project, {"data/only.csv": "rows", "my.key": "key"})
    ws.files.restore(first)
    ws.files.restore(first)  # now that nothing ignores them
    assert (project / "data/only.csv").exists() and (project / "my.key").exists()


def test_files_that_an_ignore_rule_hid_are_not_taken_for_new_or_deleted(project, ws, chat):
    make(project, {"build/old.txt": "there all along"})
    chat.run("echo src/ > .gitignore")
    assert ws.files.undo().paths == [".gitignore"]
    assert (project / "build/old.txt").exists() and (project / "src/app.py").exists()


def test_a_nested_repository_without_commits_spoils_nothing(project, ws, chat):
    """anomalyco/opencode, issue 26893"""
    chat.run("git init -q inner && echo x > inner/x && echo today > src/app.py")
    chat.run("echo broken > src/app.py")
    ws.files.undo()
    assert (project / "src/app.py").read_text() == "today\n"


def test_undo_in_one_conversation_leaves_what_another_wrote(project, ws, chat):
    """anomalyco/opencode, issue 33940"""
    other = Chat("claude", project, "two")
    other.start()
    chat.run("echo a > a.txt; sed -i s/'line 1$'/mine/ src/app.py")
    other.run("echo b > b.txt; sed -i s/'line 30'/theirs/ src/app.py")
    with coldboot.open(project, run=ws.files.log("a.txt")[0].run) as mine:
        mine.files.undo()
        with pytest.raises(coldboot.Refused, match="this run"):
            mine.files.undo()
    assert (project / "src/app.py").read_text() == numbered(30).replace("line 30", "theirs")
    assert (project / "b.txt").exists() and not (project / "a.txt").exists()


def test_what_an_editor_saves_around_a_call_is_not_the_agents(project, ws, chat):
    """anomalyco/opencode, pull request 47861"""
    make(project, {"before.txt": "by hand"})
    chat.run("touch a")
    chat.write("b")
    make(project, {"during.txt": "by hand"})
    chat.send("result", tool_name="Write", tool_input={"file_path": "b", "content": "x = 1"})
    assert [ws.files.undo().paths, ws.files.undo().paths] == [["b"], ["a"]]
    assert (project / "before.txt").exists() and (project / "during.txt").exists()


def test_a_restore_moves_no_ref(project, ws):
    """cline/cline, issue 13550"""
    first = ws.files.save()
    make(project, {"src/app.py": "later"})
    git(project, "commit", "-qam", "Later")
    before = of_git(project)
    ws.files.restore(first)
    assert ((project / "src/app.py").read_text(), of_git(project)) == (numbered(30), before)


def test_an_undo_leaves_what_is_staged(project, ws, chat):
    """openai/codex, pull request 8303"""
    make(project, {"src/app.py": "staged"})
    git(project, "add", "-A")
    chat.run("echo agent > src/app.py")
    before = of_git(project)
    ws.files.undo()
    assert (of_git(project), git(project, "show", ":src/app.py")) == (before, "staged")


def test_a_nested_repository_is_walked_into_and_its_git_folder_is_never_touched(project, ws):
    """cline/cline, issue 9590"""
    make(project, {"inner/lib.py": "x"})
    git(project / "inner", "init", "--quiet")
    stamp, before = (project / "inner/.git").stat().st_ctime_ns, of_git(project / "inner")
    first = ws.files.save()
    (project / "inner/lib.py").unlink()
    assert ws.files.restore(first).paths == ["inner/lib.py"]
    assert ((project / "inner/.git").stat().st_ctime_ns, of_git(project / "inner")) == (stamp, before)


def test_each_file_and_the_total_are_capped_and_what_a_killed_writer_left_is_reused(project, ws):
    """anomalyco/opencode, issue 15977"""
    configure(project, "[files]\nmax_file_mb = 1\nmax_total_mb = 3\n")
    first = ws.files.save()
    killed = """
        import os, coldboot
        from coldboot.base.system import fs
        from support.processes import die
        open("a.dat", "wb").write(os.urandom(900_000))
        ws, fs.sync = coldboot.open(), lambda descriptor: die()
        ws.files.save()
    """
    for _ in range(5):
        processes.run(project, killed, status=processes.KILLED)
    for _ in range(6):
        make(project, {"a.dat": os.urandom(900_000), "b.dat": os.urandom(1_100_000)})
        ws.files.save()
    assert sum(each.stat().st_size for each in (project / RECORD).glob("*.pack")) <= 3 << 20
    assert ["max_total_mb" in (gaps := ws.status().files.gaps)["a.dat"], "max_file_mb" in gaps["b.dat"]] == [True, True]
    assert ws.files.read("src/app.py", at=first) and ws.journal.verify().ok


def test_a_home_folder_is_refused_and_its_edits_are_still_recorded(folder, monkeypatch):
    """anomalyco/opencode, issue 8577"""
    monkeypatch.setenv("HOME", str(folder))
    make(folder, {"private.txt": "not to be copied", "app.py": "old"})
    with coldboot.open(folder) as ws:
        chat = Chat("claude", folder)
        assert "home folder" in chat.start().notice and "home folder" in ws.status().text
        chat.edit("app.py", "new")
        assert (ws.files.undo().paths, ws.status().files.files) == (["app.py"], 1)
        with pytest.raises(coldboot.Refused, match="home folder"):
            ws.files.save()


def test_files_and_bytes_are_counted_before_any_is_copied(project, ws, monkeypatch):
    configure(project, "[files]\nmax_total_mb = 1\n")
    make(project, {f"photos/{number}": os.urandom(100_000) for number in range(12)})
    ws.files.save()
    assert ws.status().files.files == 0 and "max_total_mb" in ws.status().text
    shutil.rmtree(project / "photos")
    ws.files.save()
    assert ws.status().files.files == 4
    monkeypatch.setattr(walk, "MAX_FILES", 2)
    with pytest.raises(coldboot.Refused, match="has over"):
        ws.files.save()


def test_no_setting_or_filter_of_gits_changes_a_byte(project, ws):
    """vybestack/llxprt-code, pull request 3557"""
    git(project, "config", "core.autocrlf", "true")
    git(project, "config", "filter.up.clean", "tr a-z A-Z")
    make(project, {".gitattributes": "* text=auto filter=up\n", "unix": b"a\nb\n", "dos": b"a\r\nb\r\n"})
    first, before = ws.files.save(), picture(project)
    make(project, {"unix": "x", "dos": "x"})
    ws.files.restore(first)
    assert picture(project) == before


def test_a_link_that_is_put_back_is_not_followed(project, ws, chat, tmp_path_factory):
    """anomalyco/opencode, pull request 46947"""
    make(outside := tmp_path_factory.mktemp("outside"), {"file": "precious", "app.py": "precious"})
    (project / "shared").symlink_to(outside)
    chat.run("rm shared && mkdir shared && echo new > shared/file")
    ws.files.undo()
    assert (project / "shared").readlink() == outside
    first = ws.files.save()
    shutil.rmtree(project / "src")
    (project / "src").symlink_to(outside)
    assert ws.files.restore(first, paths="src/app.py").kept
    assert [each.read_text() for each in outside.iterdir()] == ["precious"] * 2


def test_a_write_through_a_link_stores_the_file_that_it_leads_to(project, ws, chat):
    """patchloom/patchloom, issue 2491"""
    (project / "alias.py").symlink_to("src/app.py")
    make(project, {"src/app.py": "not yet recorded"})
    chat.edit("alias.py", "agent")
    assert ws.files.undo().paths == ["src/app.py"]
    assert not ws.exec("open('alias.py', 'w').write('cell'); 1 / 0").ok
    assert (project / "alias.py").is_symlink() and (project / "alias.py").read_text() == "not yet recorded"


def test_every_permission_bit_comes_back(project, ws, chat):
    """lire1131/dsh-undo-savepoint, pull request 22"""
    (project / ".env").chmod(0o600)
    (project / "src/app.py").chmod(0o2751)
    before = picture(project)
    chat.run("rm .env; chmod 666 src/app.py; chmod 700 src")
    ws.files.undo()
    assert picture(project) == before


def test_a_rename_that_changes_only_case_is_taken_back_by_removing_first(project, ws, chat, monkeypatch):
    """patchloom/patchloom, pull request 2346. Where case is ignored, the other order would delete the file."""
    from coldboot.files import writer

    chat.run("mv src/app.py src/App.py")
    order, put = [], writer.put
    monkeypatch.setattr(writer, "put", lambda *given, **more: (order.append(given[1]), put(*given, **more)))
    ws.files.undo()
    assert (os.listdir(project / "src"), order) == (["app.py"], ["src/App.py", "src/app.py"])


def test_ignore_decisions_are_kept_and_a_call_that_was_not_recorded_is_told(project, ws, chat, monkeypatch):
    """git-ai-project/git-ai, issue 2292"""
    from coldboot.base import locks
    from coldboot.files import ignores

    make(project, {"build/x": "x", "lib/deep/x": "x"})
    time.sleep(0.05)
    ws.files.save()
    with monkeypatch.context() as patch:
        patch.setattr(ignores, "Ignores", None)
        make(project, {"lib/deep/y": "y", "z": "z"})
        assert ws.files.read("z", at=ws.files.save()) == b"z"
    with locks.locked(project / RECORD):
        assert "not being recorded" in chat.shell("rm z").notice
    assert "not being recorded" in ws.status().text


def test_a_first_copy_that_is_killed_goes_on_where_it_was_and_no_file_is_read_twice(project, ws, monkeypatch):
    """pingdotgg/t3code, issue 12924"""
    from coldboot.files import worktree

    make(project, {f"many/{number}": str(number) for number in range(700)})
    time.sleep(0.05)
    killed = """
        import coldboot
        from coldboot.files import recorder
        from support.processes import die
        recorder.give_way = die
        coldboot.open().files.save()
    """
    processes.run(project, killed, status=processes.KILLED)
    done, reads, read = ws.status().files.files, [], worktree.Reader.read
    monkeypatch.setattr(worktree.Reader, "read", lambda *given: (reads.append(given[1]), read(*given))[1])
    ws.files.save(), ws.files.save()
    assert 0 < done < 703 and (len(reads), ws.status().files.files) == (703 - done, 703)
