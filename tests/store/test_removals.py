"""What was erased or forgotten comes back by no import, and stays in no copy that a kill has left."""

import os
import tempfile

import pytest
from support import postgres, processes
from support.systems import on_linux

import coldboot
from coldboot.base import disk
from coldboot.base.system import linux
from coldboot.store.archive import MAGIC

pytestmark = pytest.mark.filterwarnings("ignore::coldboot.LedgerWarning")
SECRET = "opens with 5521"


def replace_with(file):
    coldboot.import_(file, trust=True, replace=True)
    return coldboot.open(create=False)


def holding(folder, text=SECRET):
    return [each.name for each in folder.rglob("*") if each.is_file() and text.encode() in each.read_bytes()]


def assert_gone(ws):
    ws.export(ws.path / ".coldboot/again.coldboot")
    assert (holding(ws.path / ".coldboot"), ws.journal.verify().problems) == ([], [])


def remove_one_of_each(ws, *, export):
    ws.notes.add(f"The door {SECRET}.", id="door")
    ws.notes.add("The lift is stuck.", id="lift")
    written = [ws.kv.put("door", SECRET), ws.exec(f"door = {SECRET!r}").seq]
    ws.effects.once("text", str, (SECRET,))
    written.append(ws.journal.entries()[-1].seq)
    ws.boot("door"), ws.handoff("Done.")
    ws.export(export)
    ws.notes.forget("door")
    for seq in written:
        ws.journal.erase(seq)


@pytest.mark.on_each_store
def test_an_older_export_brings_none_of_it_back_however_often_it_is_imported(ws):
    ws.export("before.coldboot")
    remove_one_of_each(ws, export="with.coldboot")
    for file in ("with.coldboot", "with.coldboot", "before.coldboot", "with.coldboot"):
        with replace_with(file) as again:
            assert_gone(again)
    with coldboot.open() as again:
        assert [note.id for note in again.notes.list()] == ["lift"]
        assert (again.kv.get("door"), "door" in again.vars) == (None, False)


def test_nor_does_one_that_replaces_a_damaged_store(folder, ws):
    remove_one_of_each(ws, export="with.coldboot")
    ws.close()
    (folder / ".coldboot/state/journal.db").write_bytes(b"ruined" * 999)
    with replace_with("with.coldboot") as again:
        assert_gone(again)


@pytest.mark.parametrize("way", ["to a server", "back from one"])
@pytest.mark.system
def test_nor_does_a_move(monkeypatch, way):
    places = ["", postgres.shared().new_workspace()]
    first, second = places if way == "to a server" else reversed(places)
    monkeypatch.setenv("COLDBOOT_STORE", first)
    with coldboot.open() as ws:
        remove_one_of_each(ws, export="with.coldboot")
    monkeypatch.setenv("COLDBOOT_STORE", second)
    with replace_with("with.coldboot") as again:
        assert_gone(again)


def test_a_note_that_took_the_id_afterwards_is_not_forgotten_with_it(ws):
    ws.notes.add(f"The door {SECRET}.", id="door")
    ws.export("first.coldboot")
    ws.notes.forget("door")
    ws.notes.add("The door has a key.", id="door")
    ws.export("second.coldboot")
    with coldboot.open("other") as other:
        other.notes.add("Another project's door.", id="door")
        other.export("other.coldboot")
    for file, texts in [("first", []), ("second", ["The door has a key."]), ("other", ["Another project's door."])]:
        with replace_with(f"{file}.coldboot") as again:
            assert [note.text for note in again.notes.list()] == texts


def test_ingest_still_knows_a_forgotten_passage_after_an_import(folder, ws):
    (folder / "doors.md").write_text(f"# Doors\n\nThe side door {SECRET}, day and night.\n")
    ws.export("before.coldboot")
    ws.ingest("doors.md")
    ws.notes.forget(ws.notes.list()[0].id)
    with replace_with("before.coldboot") as again:
        again.ingest((folder / "doors.md").rename(folder / "ways.md"))
        assert_gone(again)


KILLED_EXPORT = """
import os, sys, coldboot
from support import processes
if sys.argv[1] == "named":
    from coldboot.base.system import linux
    linux.open_nameless = lambda *_: None
coldboot.open().export("backups/monday.coldboot", progress=lambda done, total: done > 300 and processes.die())
"""


@pytest.mark.parametrize("draft", [pytest.param("nameless", marks=on_linux("files without a name")), "named"])
def test_a_killed_export_leaves_no_copy_past_the_next(folder, ws, draft):
    (backups := folder / "backups").mkdir()
    seq = ws.kv.put("door", SECRET)
    for number in range(100):
        ws.kv.put(f"row {number}", "." * 200)
    processes.run(folder, KILLED_EXPORT, draft, status=processes.KILLED)
    assert len(holding(backups)) == (draft == "named")
    (backups / ".sunday.coldboot.0123abcd.part").write_bytes(MAGIC + SECRET.encode())
    (backups / ".theirs.0123abcd.part").write_text("another program's, and not ours to remove")
    ws.journal.erase(seq)
    ws.export(backups / "tuesday.coldboot")
    assert sorted(os.listdir(backups)) == [".theirs.0123abcd.part", "tuesday.coldboot"]


def test_a_draft_that_is_being_written_is_not_taken_for_abandoned(folder, monkeypatch):
    monkeypatch.setattr(linux, "open_nameless", lambda *_: None)
    with disk.replacing(folder / "slow") as file:
        file.write(b"first half, ")
        file.flush()
        disk.replace(folder / "quick", b"whole")
        file.write(b"second half")
    assert {each.name: each.read_text() for each in folder.iterdir()} == {
        "slow": "first half, second half",
        "quick": "whole",
    }


@pytest.mark.on_each_store
def test_erasing_also_removes_what_a_killed_import_left(folder, ws, monkeypatch, tmp_path_factory):
    seq = ws.kv.put("door", SECRET)
    ws.export(export := tmp_path_factory.mktemp("backups") / "all.coldboot")
    monkeypatch.setattr(tempfile, "tempdir", str(scratch := tmp_path_factory.mktemp("tmp")))
    program = """
        import sys, coldboot
        from coldboot.store import archive
        from support import processes
        archive.verify = lambda *_, **options: processes.die()
        coldboot.import_(sys.argv[1], replace=True)
    """
    processes.run(folder, program, export, status=processes.KILLED, env={"TMPDIR": str(scratch)})
    assert holding(scratch) or holding(next(folder.glob(".coldboot/state.draft-*")))
    ws.journal.erase(seq)
    assert holding(scratch) + holding(folder) == []
