"""Projects in places, and with files, that some systems make awkward."""

import os
import threading
from pathlib import Path

import pytest
from support import trees
from support.commands import coldboot as command
from support.hooks import Chat, configure, git
from support.systems import WINDOWS, on_windows

import coldboot
from coldboot.base.system import disks, ospath


def do_a_bit_of_everything(project):
    trees.make(project, {"src/app.py": b"one\r\ntwo\r\n"})
    git(project, "init", "-q")
    command("init", cwd=project)
    with coldboot.open(project, runtime="worker") as ws:
        before = ws.files.save()
        assert ws.exec("word = 'привет 世界'; print(word)").stdout == "привет 世界\n"
        assert not ws.exec(f"open({str(project / 'src/app.py')!r}, 'w').write('x'); 1 / 0").ok
        assert ws.effects.once("pay:CON", abs, (-1,)) == 1
        ws.notes.add("Café rule: 日本語", id="aux")
        (project / "src/app.py").unlink()
        ws.files.restore(before)
        ws.handoff("Done")
    assert (project / "src/app.py").read_bytes() == b"one\r\ntwo\r\n"
    assert "привет 世界" in command("exec", "-c", "word", cwd=project, env=os.environ).stdout  # through a real pipe
    assert "Café rule" in Chat("claude", project).prompt("What is the Café rule for 日本語?").context
    assert command("verify", cwd=project).stdout.startswith("OK")


@pytest.mark.parametrize("name", ["My Project (old) & 100%", "проект 项目"])
def test_a_project_works_whatever_its_folder_is_called(folder, name):
    do_a_bit_of_everything(folder / name)
    for file in (folder / name).glob(".coldboot/history/*/*"):
        assert file.name.isascii() and len(file.relative_to(folder / name).as_posix()) < 170


@pytest.mark.parametrize(
    ("mark", "service"), [(".dropbox.cache", "Dropbox"), (".stfolder", "Syncthing"), ("", "OneDrive")]
)
def test_no_workspace_is_made_in_a_synced_folder_but_one_that_is_there_opens(folder, monkeypatch, mark, service):
    (project := folder / "synced/work/app").mkdir(parents=True)
    if mark:
        (folder / "synced" / mark).mkdir()
    else:
        monkeypatch.setenv("OneDriveCommercial", str(folder / "synced"))
    assert f"{service} syncs" in command("note", "Hello", cwd=project, status=1).stderr
    assert list(project.iterdir()) == []
    with monkeypatch.context() as once:
        once.setenv("COLDBOOT_ANY_DISK", "1")
        command("note", "Hello", cwd=project)
    assert "Hello" in command("recall", "hello", cwd=project).stdout


@pytest.mark.skipif(WINDOWS, reason="Not on Windows: it has drives, and no table of mounts")
def test_no_workspace_is_made_on_a_network_drive(folder, monkeypatch):
    mounts = [("/", "ext4"), (str(folder), "nfs4"), (str(folder / "local"), "tmpfs")]
    monkeypatch.setattr(disks, "_mounts", lambda: mounts)
    with pytest.raises(coldboot.Refused, match=r"on a network drive \(nfs4\)"):
        coldboot.open(folder / "app")
    coldboot.open(folder / "local/app").close()


def test_a_guard_minds_case_just_where_the_file_system_does(folder, ws):
    configure(folder, '[[guard]]\npath = "src/gen/**"\nsay = "It is generated."')
    ignores_case = (folder / ".COLDBOOT").exists()
    for line in ("echo x > SRC/Gen/api.py", "rm -r .Coldboot/STATE"):
        assert ws.guards.test(line).allowed != ignores_case, line
    assert not ws.guards.test("echo x > src/gen/api.py").allowed


@on_windows("only it has drives")
def test_a_guard_knows_a_path_however_windows_spells_it(folder, ws):
    configure(folder, '[[guard]]\npath = "src/gen/*.py"\nsay = "It is generated."')
    whole = str(folder / "src/gen/api.py")
    spellings = [whole, whole.lower(), Path(whole).as_posix(), ospath.for_sh(whole), rf"\\?\{whole}", r".\src\gen\a.py"]
    for path in [*spellings, "src/gen/a.py.", "src/gen/a.py ", "src/gen./a.py", "src/gen/a.py::$DATA"]:
        assert not ws.guards.test(path=path).allowed, path
        assert not ws.guards.test(f"echo x > '{path}'").allowed, path
    assert ws.guards.test(path=r"C:\elsewhere\src\gen\a.py").allowed


@on_windows("only it reserves names")
@pytest.mark.parametrize("name", ["nul", "src/CON.txt", "a:b", "what?", "GIT~1/config"])
def test_a_reserved_name_is_never_written(folder, ws, name):
    from coldboot.files import worktree, writer

    with pytest.raises(coldboot.Refused, match="never written"):
        writer.put(ospath.slashed(folder), name, worktree.Content(b"x", 0o100644), expected=None)


@on_windows("elsewhere an open file is in nobody's way")
def test_a_file_that_a_scanner_holds_is_waited_for_and_else_left_whole(folder, ws, monkeypatch):
    from coldboot.base.system import fs_windows

    trees.make(folder, {"app.py": "good"})
    before = ws.files.save()
    trees.make(folder, {"app.py": "bad"})
    with open(folder / "app.py") as scanner, monkeypatch.context() as briefly:
        briefly.setattr(fs_windows, "_PATIENCE", 0.2)
        assert "another program has it open): app.py" in command("files", "restore", before).stdout
        assert scanner.read() == "bad"
    threading.Timer(0.5, open(folder / "app.py").close).start()  # noqa: SIM115
    ws.files.restore(before)
    assert (folder / "app.py").read_text() == "good"
