"""Export and import between the back ends, and the server's own backups."""

import os
import subprocess

import pandas
import pytest
from support import postgres, processes
from support.commands import coldboot as command

import coldboot
from coldboot.base.errors import Refused

LARGE = os.urandom(9 << 20)  # more than waits in memory


def fill(ws):
    ws.boot("count the stock")
    ws.exec("import pandas\ntable = pandas.DataFrame({'n': range(5000)})\ndef twice(n): return 2 * n")
    ws.vars["large"] = LARGE
    ws.journal.erase(ws.exec("token = 'oops'").seq)
    ws.kv.put("key", {"é\0": 2**80})
    ws.notes.extend({"text": f"Shelf {n} holds lamps.", "id": f"shelf-{n}"} for n in range(30))
    ws.notes.forget("shelf-3")
    ws.records.add("stock", [{"item": "lamp", "count": 3}])
    ws.effects.once("pay", lambda: "sent")
    with ws.fork("trial") as trial:
        trial.kv.put("key", "on a branch")
    ws.handoff("Counted.")
    return ws.seals.seal()


def everything(ws):
    """Each entry's header and parts, byte for byte, and each blob."""
    with ws._store._backend.reading() as reader:
        entries = [(entry.hash, reader.journal.parts(entry.seq)) for entry in ws.journal.entries()]
        return entries, {address: bytes(ws._store.blob(address)) for address in list(reader.blobs.addresses())}


def assert_usable(ws, seal_file):
    assert ws.vars["table"].equals(pandas.DataFrame({"n": range(5000)}))
    assert (ws.vars["twice"](2), ws.vars["large"] == LARGE, "token" in ws.vars) == (4, True, False)
    assert (ws.kv.get("key").value, ws.effects.once("pay", pytest.fail)) == ({"é\0": 2**80}, "sent")
    assert ws.notes.recall("shelf 7").notes[0].id == "shelf-7"
    assert [row["count"] for row in ws.records.query("SELECT count FROM stock")] == [3]
    assert ws.seals.verify(seal_file).problems == []


@pytest.mark.filterwarnings("ignore::coldboot.LedgerWarning")
def test_there_and_back_keeps_every_hash_value_and_seal(folder, point_at):
    url, seal = os.environ["COLDBOOT_STORE"], folder / "first.seal"
    point_at(None)
    with coldboot.open() as ws:
        seal.write_text(fill(ws).text)
        ws.export("there.coldboot")
        before = everything(ws)

    point_at(url)
    coldboot.import_("there.coldboot", trust=True)
    with coldboot.open(create=False) as ws:
        assert ws._store.address
        assert everything(ws) == before
        assert_usable(ws, seal)
        ws.kv.put("made on the server", 1)
        seal.write_text(ws.seals.seal().text)
        ws.export("back.coldboot")
        between = everything(ws)

    point_at(None)
    coldboot.import_("back.coldboot", trust=True, replace=True)
    with coldboot.open(create=False) as ws:
        assert not ws._store.address
        assert everything(ws) == between
        assert between[0][: len(before[0])] == before[0]
        assert_usable(ws, seal)


@pytest.mark.filterwarnings("ignore::coldboot.LedgerWarning")
def test_an_import_replaces_only_when_told_and_keeps_the_effects(ws):
    ws.kv.put("a", "old")
    ws.export("old.coldboot")
    ws.kv.put("a", "new")
    ws.effects.once("pay", lambda: "sent")
    with pytest.raises(Refused, match="already has a workspace"):
        coldboot.import_("old.coldboot")
    assert ws.kv.get("a").value == "new"
    coldboot.import_("old.coldboot", replace=True)
    with pytest.raises(coldboot.StoreError, match="removed or replaced"):
        ws.kv.put("late", 1)
    with coldboot.open(create=False) as again:
        assert (again.kv.get("a").value, again.effects.once("pay", pytest.fail)) == ("old", "sent")


def test_an_import_that_is_killed_leaves_the_old_workspace_whole(folder, ws):
    ws.kv.put("a", "old")
    ws.export("old.coldboot")
    ws.kv.put("a", "new")
    program = """
        import coldboot
        from coldboot.store.postgres.transactions import WriteTransaction
        from support import processes
        WriteTransaction.commit = lambda draft: (draft.rows("SELECT $1::bigint"), processes.die())
        coldboot.import_("old.coldboot", replace=True)
    """
    processes.run(folder, program, status=processes.KILLED, env={"TMPDIR": str(folder)})
    assert (ws.kv.put("b", 1), ws.kv.get("a").value, ws.journal.verify().problems) == (3, "new", [])


@pytest.mark.filterwarnings("ignore::coldboot.LedgerWarning")
def test_a_dump_restores_to_a_workspace_that_verifies_and_goes_on(folder, server, point_at):
    old, new = (server.url(database=server.new_database()) for _ in range(2))
    point_at(old)
    with coldboot.open() as ws:
        (folder / "kept.seal").write_text(fill(ws).text)
        before = everything(ws)
    for program, *words in [
        ("pg_dump", "--format=custom", "--compress=0", "--schema=coldboot", "--file=dump", old),
        ("pg_restore", "--no-owner", "--single-transaction", f"--dbname={new}", "dump"),
    ]:
        subprocess.run([postgres.programs() / program, *words], check=True)
    point_at(new)
    with coldboot.open(create=False) as ws:
        assert everything(ws) == before
        assert_usable(ws, folder / "kept.seal")
    command("note", "It goes on.")
    point_at(f"{new}&workspace=another")
    command("note", "So can another.")


def test_a_move_leaves_no_payment_behind_and_ends_the_local_stores_writers(point_at):
    url = os.environ["COLDBOOT_STORE"]
    point_at(None)
    with coldboot.open() as local:
        local.export("early.coldboot")
        local.effects.once("pay", lambda: "sent")
        local.export("late.coldboot")
        point_at(url)
        with pytest.raises(Refused, match="has recorded effects since"):
            coldboot.import_("early.coldboot")
        coldboot.import_("late.coldboot")
        for write in (lambda: local.effects.once("pay more", pytest.fail), lambda: local.kv.put("lost", 1)):
            with pytest.raises(Refused, match="keeps its workspace in PostgreSQL"):
                write()


@pytest.mark.filterwarnings("ignore::coldboot.LedgerWarning")
@pytest.mark.parametrize("tried_first", [False, True])
def test_a_move_that_replaces_takes_the_local_stores_effects_along(point_at, tried_first):
    url = os.environ["COLDBOOT_STORE"]
    point_at(None)
    with coldboot.open() as local:
        local.export("early.coldboot")
        local.effects.once("pay", lambda: "sent")
    point_at(url)
    if tried_first:
        command("boot")
    assert "into postgresql://" in command("import", "early.coldboot", "--replace").stdout
    with coldboot.open(create=False) as ws:
        assert (ws.effects.once("pay", pytest.fail), ws.journal.verify().problems) == ("sent", [])


@pytest.mark.filterwarnings("ignore::coldboot.LedgerWarning")
@pytest.mark.parametrize("place", [".", "another machine"])
def test_after_a_move_back_new_effects_wait_for_a_person(ws, point_at, place):
    ws.effects.once("early", lambda: "sent")
    ws.export("back.coldboot")
    ws.effects.once("late", lambda: "sent")
    point_at(None)
    coldboot.import_("back.coldboot", place, replace=True)
    with coldboot.open(place) as local:
        assert local.effects.once("early", pytest.fail) == "sent"
        for key in ("late", "new"):
            with pytest.raises(coldboot.EffectUnknown, match="Nothing was sent"):
                local.effects.once(key, pytest.fail)
        local.effects.accept()
        assert local.effects.once("new", lambda: "sent") == "sent"


def test_a_slip_in_the_name_is_told_which_workspace_the_project_had(ws, point_at):
    point_at(os.environ["COLDBOOT_STORE"] + "x")
    with coldboot.open() as empty, pytest.warns(coldboot.LedgerWarning, match=f"{ws._store.address.workspace}$"):
        empty.effects.once("pay", lambda: "sent")


def test_a_project_is_not_moved_by_a_refused_import_and_never_in_silence(ws, point_at):
    ws.kv.put("theirs", 1)
    url = os.environ["COLDBOOT_STORE"]
    point_at(None)
    with coldboot.open("own") as local:
        local.export("own.coldboot")
        point_at(url)
        with pytest.raises(Refused, match="already has a workspace"):
            coldboot.import_("own.coldboot", "own")
        local.kv.put("ours", 1)
    with pytest.warns(coldboot.LedgerWarning, match="out of use"):
        coldboot.open("own").close()
    coldboot.open("own").close()
