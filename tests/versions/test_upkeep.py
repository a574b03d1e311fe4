"""Erase, gc, export, import and destroy."""

import os
import random
import shutil
import struct
import subprocess
import zipfile
from contextlib import suppress
from hashlib import sha256

import pytest
import zstandard
from support import processes, storms, thorough

import coldboot
from coldboot.workspace.internals import internals

PLANTED = "planted-7f3a9c"
NOISE = "import random; {} = random.Random({}).randbytes(300_000)"


def holds(folder, text=PLANTED):
    """The files that hold the text, plainly or inside a zstd frame."""
    found = []
    for path in filter(os.path.isfile, (folder / ".coldboot").rglob("*")):
        # In another process: closing a file that this one has open in SQLite would drop its locks.
        content = subprocess.check_output(["cat", path])
        views, start = [content], -1
        while (start := content.find(zstandard.FRAME_HEADER, start + 1)) >= 0:
            with suppress(zstandard.ZstdError):
                views.append(zstandard.ZstdDecompressor().decompressobj().decompress(content[start:]))
        if any(text.encode() in view for view in views):
            found.append(path.name)
    return found


def pack_bytes(folder):
    return sum(pack.stat().st_size for pack in folder.glob(".coldboot/state/packs/*"))


@pytest.mark.parametrize(
    "plant",
    [
        lambda ws: ws.exec(f"private = {PLANTED!r}; print(private); private"),
        lambda ws: ws.exec(f"private = [{PLANTED!r} + str(n) for n in range(90_000)]; print(private)"),
        lambda ws: ws.exec(
            f"import os; private = os.urandom(99_999) + {PLANTED.encode()}; os.environ['T'] = {PLANTED!r}"
        ),
        lambda ws: ws.exec(f"def private(): return {PLANTED!r}\nraise ValueError(private())"),
        lambda ws: ws.vars.update(private={"word": PLANTED}),
        lambda ws: ws.kv.put("private", PLANTED),
        lambda ws: ws.effects.once("private", str, (PLANTED,)),
        lambda ws: ws.boot(PLANTED),
        lambda ws: ws.handoff(PLANTED),
    ],
    ids=["small", "compressed", "packed", "failed", "assigned", "kv", "effect", "job", "handoff"],
)
def test_after_erase_the_text_is_in_no_file_and_the_chain_verifies(ws, folder, plant):
    ws.exec(NOISE.format("kept", 0)), ws.boot()
    plant(ws)
    seq = ws.journal.entries()[-1].seq
    ws.boot(), ws.handoff(), ws.boot()  # each may quote it
    ws.exec("later = 1"), ws.restore(1), ws.undo(), ws.handoff()  # or point to it
    assert holds(folder)
    with coldboot.open(folder) as bystander:
        bystander.kv.put("other", 1)
        assert seq in ws.journal.erase(seq).entries
        assert holds(folder) == []
    report = ws.journal.verify()
    assert (report.problems, seq in report.erased, f"Entry {seq} was erased by ada" in report.notes[0]) == (
        [],
        True,
        True,
    )
    assert ("private" in ws.vars, ws.kv.get("private"), len(ws.vars["kept"])) == (False, None, 300_000)
    assert ws.exec("private").error.type == "NameError"
    assert (ws.journal.erase(seq).seq, ws.journal.show(seq).parts) == (None, {})
    assert PLANTED not in ws.boot().text + ws.diff(0, seq).text


@pytest.mark.on_files
def test_erase_clears_the_files_even_if_the_mirror_then_fails(ws, folder):
    def fail(entries):
        raise OSError("The mirror is read-only.")

    seq = ws.kv.put("private", PLANTED)
    internals(ws).store.after_commit = fail
    with pytest.raises(OSError, match="read-only"):
        ws.journal.erase(seq)
    assert holds(folder) == []


def test_erase_rewrites_a_pack_that_it_shares_and_says_who_may_hold_copies(ws, folder):
    first = ws.exec(f"import os; a = os.urandom(2_000_000) + {PLANTED.encode()}").seq
    second = ws.exec("a = a[:-99]").seq
    erased = ws.journal.erase(first)
    assert (erased.shared_with, erased.read_by, holds(folder), ws.journal.verify().ok) == ([second], [second], [], True)
    assert len(ws.vars["a"]) == 2_000_000 + len(PLANTED) - 99


def test_erase_follows_a_replay_and_points_to_effects_and_readers(ws, folder):
    run = ws.boot().run
    put = ws.kv.put("k", 1)
    cell = ws.exec("import coldboot; c = coldboot.current(); c.effects.once('e', str, (c.kv.get('k').value,))").seq
    planted = ws.exec(f"private = {PLANTED!r}").seq
    ws.replay(run, confirm=True)
    assert (len(ws.journal.erase(planted).entries), holds(folder)) == (2, [])
    assert cell in ws.journal.erase(put).read_by
    [intent] = ws.journal.erase(cell).effects
    assert ws.journal.erase(intent).names == ["e"]


def test_neither_erase_nor_import_touches_an_effect_in_flight(ws):
    def meddle():
        for action in (lambda: ws.journal.erase(1), lambda: coldboot.import_("older", replace=True)):
            with pytest.raises(coldboot.Error, match="in flight"):
                action()
        return "sent"

    ws.export("older")
    assert ws.effects.once("k", meddle) == "sent"


def test_neither_erase_nor_gc_frees_a_key_or_revives_an_approval(ws):
    with pytest.raises(coldboot.ApprovalNeeded):
        ws.effects.once("paid", int, approval=True)
    ws.effects.approve("paid"), ws.effects.once("paid", int)
    with pytest.raises(ZeroDivisionError):
        ws.effects.once("doubt", lambda: 1 / 0)
    for entry in ws.journal.entries():
        ws.journal.erase(entry.seq)
    ws.gc(keep_days=0)
    assert "erased" in ws.effects.once("paid", pytest.fail, approval=True).note
    with pytest.raises(coldboot.EffectUnknown):
        ws.effects.once("doubt", pytest.fail, dedupe_for=1e12)
    assert (ws.effects.resolve("doubt", done=True, result=1).result, ws.journal.verify().ok) == (1, True)


def test_gc_keeps_its_retention_and_whatever_a_branch_uses(ws, folder):
    seqs = [ws.exec(NOISE.format("v", seed)).seq for seed in range(4)]
    ws.fork("old", at=seqs[1]).close()
    assert ws.gc().values == 0
    before, dry = pack_bytes(folder), ws.gc(keep_days=0, dry_run=True)
    assert (dry.values, dry.seq, pack_bytes(folder), len(ws.journal.entries())) == (2, None, before, 5)
    assert (
        ws.gc(keep_days=0).bytes == dry.bytes >= before - pack_bytes(folder) > 530_000
    )  # the first 32 kB of each are in the database
    for reach_back in (ws.undo, lambda: ws.restore(seqs[0]), lambda: ws.fork("older", at=seqs[0])):
        with pytest.raises(coldboot.Error, match="removed by gc"):
            reach_back()
    ws.restore(seqs[1])
    assert ws.vars["v"] == random.Random(1).randbytes(300_000)
    assert (ws.journal.verify().ok, "code" in ws.journal.show(seqs[0]).parts) == (True, True)


def test_gc_removes_what_a_killed_commit_left_and_spares_one_in_progress(ws, folder):
    program = """
        import coldboot, sys
        from support import processes as p
        ws = coldboot.open()
        p.at_point(ws, "blobs_durable", {})
        ws.exec(sys.argv[1])
    """
    processes.run(folder, program.format("p.die"), NOISE.format("dead", 1), status=processes.KILLED)
    live = processes.start(folder, program.format("lambda: (print(), input())"), NOISE.format("live", 2))
    live.stdout.readline()
    assert ws.gc(dry_run=True).bytes > 260_000
    ws.gc()
    live.communicate("\n")
    assert (len(ws.vars["live"]), pack_bytes(folder) < 310_000, ws.journal.verify().ok) == (300_000, True, True)


@pytest.fixture
def backup(ws, folder):
    ws.exec(NOISE.format("v", 0) + "\ndef f(): return len(v)"), ws.kv.put("k", 1), ws.effects.once("early", int)
    ws.journal.erase(ws.kv.put("private", PLANTED))
    ws.fork("side").close()
    ws.export(folder / "backup")
    return folder / "backup"


def test_export_and_import_keep_every_entry_and_value(ws, folder, backup):
    with pytest.raises(coldboot.Error, match="pickles"):
        coldboot.import_(backup, "copy")
    assert not (folder / "copy/.coldboot").exists()
    coldboot.import_(backup, "copy", trust=True)
    with coldboot.open("copy", branch="side", create=False) as copy:
        assert copy.journal.entries() == ws.journal.entries()
        assert (copy.journal.verify().erased, copy.exec("f()").value) == (ws.journal.verify().erased, "300000")
        with pytest.warns(coldboot.LedgerWarning, match="imported"):
            assert copy.effects.once("early", pytest.fail) == 0


def test_importing_an_older_copy_frees_no_key_and_revives_no_approval(ws, folder):
    with pytest.raises(coldboot.ApprovalNeeded):
        ws.effects.once("gated", int, approval=True)
    ws.effects.approve("gated"), ws.export("older")
    ws.effects.once("gated", int), ws.effects.once("later", int), ws.kv.put("k", 1)
    with pytest.raises(coldboot.Error, match="already has a workspace"):
        coldboot.import_("older")
    coldboot.import_("older", replace=True), coldboot.import_("older", "elsewhere")
    with pytest.raises(coldboot.StoreError, match="replaced"):
        ws.kv.put("k", 2)
    with coldboot.open() as here, coldboot.open("elsewhere") as elsewhere:
        assert ({each.key: each.status for each in here.effects.list()}, here.kv.list()) == (
            {"gated": "done", "later": "done"},
            [],
        )
        assert [(each.status, each.approved_by) for each in elsewhere.effects.list()] == [("waiting", None)]


def test_an_export_is_one_moment_while_others_write_and_collect(ws, folder):
    program = """
        import coldboot
        from support import storms
        ws = coldboot.open()
        while True:
            ws.exec(storms.NEXT_CELL), ws.gc(keep_days=0), print()
    """
    ws.exec(storms.FIRST_CELL)
    writer = processes.start(folder, program)
    for number in range(5):
        writer.stdout.readline()
        ws.export("backup")
        coldboot.import_("backup", f"copy{number}", trust=True)
        with coldboot.open(f"copy{number}") as copy:
            assert storms.cells_applied(copy) > number
    assert writer.poll() is None
    processes.kill(writer)


def resealed(body):
    """As someone who knows the format would leave it."""
    return body + struct.pack(">BI", ord("Z"), 32) + sha256(body).digest()


def test_a_cut_or_changed_or_foreign_archive_changes_nothing(ws, folder, backup):
    intact, chance = backup.read_bytes(), random.Random(0)
    body = intact[:-37]
    bomb = bytes(32) + b"\1" + zstandard.compress(bytes(60 << 20))
    with zipfile.ZipFile(folder / "zip", "w") as foreign:
        foreign.writestr("../../escaped", "x")
    damaged = [
        b"",
        (folder / "zip").read_bytes(),
        intact + b"x",
        resealed(body + struct.pack(">BI", ord("B"), len(bomb)) + bomb),
    ]
    damaged += [
        resealed(body.replace(b'"actor":"ada"', b'"actor":"eve"', 1)),
        resealed(body.replace(b'"format": 2', b'"format": 3')),
    ]
    for _ in range(40):
        at = chance.choice(
            [chance.randrange(len(intact)), chance.randrange(200), len(body) - chance.randrange(1, 6000)]
        )
        flipped = intact[:at] + bytes([intact[at] ^ 1 << chance.randrange(8)]) + intact[at + 1 :]
        damaged += [intact[:at], flipped, *[resealed(flipped[:-37])] * (300 < at < len(body))]
    entries = ws.journal.entries()
    for content in damaged:
        (folder / "bad").write_bytes(content)
        with pytest.raises(coldboot.Error) as refusal:
            coldboot.import_("bad", trust=True, replace=True)
        assert "bad" in str(refusal.value)
    assert (ws.journal.entries(), list(folder.glob(".coldboot/state.*"))) == (entries, [])


@pytest.mark.parametrize("target", [".coldboot/state/journal.db", "notes.txt", ".", "absent/backup"])
def test_export_overwrites_nothing_but_an_export(ws, folder, target):
    (folder / "notes.txt").write_text("mine")
    with pytest.raises(coldboot.Error):
        ws.export(target)
    assert ((folder / "notes.txt").read_text(), ws.journal.verify().ok) == ("mine", True)


def test_destroy_removes_the_state_and_keeps_peoples_files(ws, folder):
    ws.kv.put("k", PLANTED)
    (folder / ".coldboot/soul.md").write_text("Be kind.")
    ws.destroy()
    assert os.listdir(folder / ".coldboot") == ["soul.md"]


# Dies at the Nth call that can change a file, so that counting N up covers every step of the operation.
STEPWISE = """
import os, sys, coldboot
from support import processes
ws, steps = coldboot.open(), []
def step(*details):
    steps.append(details)
    if len(steps) == int(sys.argv[2]): processes.die()
CHANGES = ("os.rename", "os.remove", "os.rmdir", "os.mkdir", "sqlite3.connect")
sys.addaudithook(lambda event, arguments: event in CHANGES and step())
ws._store._backend.probe = step
exec(sys.argv[1])
"""


OPERATIONS = {
    "erase": "ws.journal.erase(1)",
    "import": "ws.close(); coldboot.import_('backup', trust=True, replace=True)",
    "gc": "ws.gc(keep_days=0)",
    "export": "ws.export('backup')",
    "destroy": "ws.destroy()",
}


@pytest.mark.parametrize("operation", thorough.beyond(1, OPERATIONS, "system"))
def test_upkeep_is_safe_to_kill_at_every_step(folder, operation):
    with coldboot.open(folder / "original") as ws:
        ws.exec(f"import os; a = os.urandom(900_000) + {PLANTED.encode()}"), ws.exec("a = a[:-99]")
        ws.export(folder / "original/backup")
        ws.effects.once("paid", int)
        value = ws.vars["a"]
    for step in range(1, 200):
        project = shutil.copytree(folder / "original", folder / f"step{step}")
        with processes.start(project, STEPWISE, OPERATIONS[operation], step) as process:
            pass
        assert process.returncode in (0, processes.KILLED)
        with coldboot.open(project) as ws:
            if "destroy" not in operation or ws.journal.entries():
                assert (ws.vars["a"], ws.effects.list()[0].status) == (value, "done")
            report = ws.journal.verify()
            assert report.ok
            if report.erased and holds(project):
                assert "has not finished" in report.notes[-1]
            ws.gc()
            assert not (report.erased and holds(project))
        assert [each.name for each in project.glob(".coldboot/state*")] == ["state"]
        assert coldboot.import_(project / "backup", project / "copy", trust=True).entries >= 2
        if process.returncode == 0:
            break
    assert 1 < step < 199


@pytest.mark.on_files
def test_a_damaged_store_is_set_aside_by_a_restore_and_its_lost_effects_are_named(ws, folder):
    ws.export("backup")
    ws.effects.once("pay", lambda: "sent")
    ws.close()
    with (folder / ".coldboot/state/journal.db").open("r+b") as database:
        database.write(bytes(100))
    with pytest.warns(coldboot.LedgerWarning, match="effects accept`. It is now .*state.damaged-"):
        coldboot.import_("backup", replace=True)
    [kept] = folder.glob(".coldboot/state.damaged-*/journal.db")
    assert b"pay" in kept.read_bytes()
    with pytest.raises(coldboot.EffectUnknown, match="lost"):
        coldboot.open().effects.once("pay", pytest.fail)
    coldboot.open(create=False).destroy()
    assert not (folder / ".coldboot").exists()
