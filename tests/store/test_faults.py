"""A store that cannot be used says why, and loses nothing."""

import os
import random
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from support import processes, thorough
from support.commands import coldboot as command
from support.disks import can_run, on_a_small_disk

import coldboot
from coldboot.base.system import anchor

BIG = "import random; big = random.Random(0).randbytes(300_000)"


@pytest.fixture(autouse=True)
def state(folder):
    with coldboot.open(folder) as ws:
        ws.exec(BIG)
        ws.exec("small = [1]")
    return folder / ".coldboot" / "state"


def test_the_state_is_private_and_ignored_by_git_and_refused_if_tracked(state):
    assert state.stat().st_mode & 0o777 == 0o700
    subprocess.run("git init -q && git add -A", shell=True, check=True)
    coldboot.open().close()
    shutil.rmtree(state / ".git")  # with it, git takes the folder for a repository of its own
    subprocess.run("git add -f .coldboot/state", shell=True, check=True)
    with pytest.raises(coldboot.Error, match="git tracks"):
        coldboot.open()


@pytest.mark.parametrize("damage", thorough.beyond(2, ["torn", "changed", "missing"], "system"))
def test_a_bad_pack_costs_only_its_own_values_and_heals_when_they_are_made_again(state, runtime, damage):
    [pack] = state.glob("packs/*")
    pack.unlink() if damage == "missing" else pack.write_bytes(bytes(1000 if damage == "torn" else 400_000))
    with coldboot.open(runtime=runtime) as ws:
        error = ws.exec("len(big)").error
        assert "'big' cannot be loaded" in error.message
        assert "coldboot verify" in error.hint
        with pytest.raises(coldboot.StoreError, match="'big' cannot be loaded"):
            ws.vars["big"]
        assert ws.exec("small.append(2)").ok
        assert "var 'big'" in ws.journal.verify().problems[0]
        assert ws.exec(BIG).ok
        assert len(ws.vars["big"]) == 300_000
        assert ws.journal.verify().ok


@pytest.mark.parametrize("content", [b"", b"not a database" * 999, None], ids=["empty", "garbage", "missing"])
def test_a_ruined_database_is_reported_and_never_replaced(state, content):
    database = state / "journal.db"
    database.unlink() if content is None else database.write_bytes(content)
    for words in (["exec", "-c", "x = 1"], ["vars"], ["boot"], ["verify"]):
        result = command(*words, status=1)
        assert "is damaged" in result.stdout + result.stderr
    assert (database.read_bytes() if database.exists() else None) == content


def is_noticed(state, intact, start, damage):
    """Anything but the right answer or our own error fails the test."""
    for leftover in state.glob("journal.db-*"):
        leftover.unlink()
    (state / "journal.db").write_bytes(intact[:start] + damage + intact[start + len(damage) :])
    try:
        with coldboot.open() as ws:
            whole = ws.journal.verify().ok
            ws.journal.entries(), ws.vars.descriptions(), ws.exec("x = 1"), ws.boot()
            assert not whole or ws.vars["small"] == [1]
    except coldboot.Error:
        return True
    return not whole


@pytest.mark.parametrize("random_hits", thorough.beyond(1, [5, 120], "system"))
def test_damage_to_any_page_gives_the_right_answer_or_our_own_error(state, random_hits):
    with closing(sqlite3.connect(state / "journal.db")) as database:
        roots = "SELECT name, (rootpage - 1) * page_size FROM sqlite_master, pragma_page_size WHERE rootpage"
        starts = dict(database.execute(roots))
    intact, chance = (state / "journal.db").read_bytes(), random.Random(0)
    assert "entries" in starts and not is_noticed(state, intact, 0, b"")
    assert [name for name, start in starts.items() if not is_noticed(state, intact, start, bytes(8))] == []
    for _ in range(random_hits):  # which of these hit anything depends on the random salts
        is_noticed(state, intact, chance.randrange(len(intact)), chance.randbytes(chance.choice([1, 50, 4096])))


def test_a_store_that_was_replaced_takes_no_more_commits(state, ws):
    ws.kv.put("a", 1)
    shutil.rmtree(state.parent)
    coldboot.open().close()
    with pytest.raises(coldboot.StoreError, match="removed or replaced"):
        ws.effects.once("pay", pytest.fail)


def test_a_read_only_workspace_can_be_read_and_refuses_writes(folder, state):
    unprivileged = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-all"] if os.geteuid() == 0 else []
    if unprivileged and not can_run(*unprivileged):
        pytest.skip("root ignores permissions, and setpriv cannot drop that here")
    (folder / "empty").mkdir()
    subprocess.run(["chmod", "-R", "a-w", folder], check=True)
    try:
        assert "small" in command("vars", prefix=unprivileged).stdout
        assert "OK" in command("verify", prefix=unprivileged).stdout
        assert "read-only" in command("exec", "-c", "x = 1", prefix=unprivileged, status=1).stderr
        program = "import coldboot\ntry: coldboot.open('empty')\nexcept coldboot.StoreError as error: print(error)"
        assert "read-only" in subprocess.check_output([*unprivileged, sys.executable, "-c", program], text=True)
    finally:
        subprocess.run(["chmod", "-R", "u+w", folder], check=True)


FILL = """
import coldboot, os
ws = coldboot.open("disk", runtime={runtime!r})
ws.exec("import os; kept = [1]")
{fill}
for new in (3_000_000, 200_000, 0):
    try:
        for _ in range(100):
            size = len(ws.vars["kept"])
            assert ws.exec(f"kept.append(2); new = os.urandom({{new}})").ok
        raise SystemExit("it never filled")
    except coldboot.StoreError as error:
        assert "space" in error.hint and len(ws.vars["kept"]) == size, error
{free}
assert ws.exec("len(kept)").value == str(size) and ws.exec("new = os.urandom(3_000_000)").ok and ws.journal.verify().ok
"""


def test_a_full_disk_refuses_the_commit_and_work_goes_on_once_there_is_room(runtime):
    fill = "with open('disk/filler', 'wb', 0) as filler: filler.write(bytes(9_000_000))"
    on_a_small_disk(FILL.format(runtime=runtime, fill=fill, free="os.unlink('disk/filler')"), 8)


CROWD = """
import contextlib, os, pathlib, shutil, coldboot
with coldboot.open("disk") as ws, contextlib.suppress(coldboot.base.errors.DiskFull):
    ws.notes.add("The lift is stuck.", id="lift")
    for _ in range({writes}):
        ws.vars["x"] = last = os.urandom({size})
if {no_index}:
    for each in pathlib.Path("disk/.coldboot/state").glob("journal.db-*"):
        each.unlink()
with open("disk/filler", "wb", 0) as filler, contextlib.suppress(OSError):
    while True:
        filler.write(bytes(4096))
assert shutil.disk_usage("disk").free == 0
with coldboot.open("disk") as ws:
    assert ws.journal.entries() and ws.status() and ws.notes.recall("lift").notes and len(ws.vars["x"]) == {size}
    assert ws.journal.verify().ok and ws.export("all.coldboot").entries
    kept = ws.vars["x"]
    assert ws.gc(keep_days=0).compacted and shutil.disk_usage("disk").free > 1_000_000
    assert ws.vars["x"] == kept and ws.notes.forget("lift") and ws.exec("y = 1").ok and ws.journal.verify().ok
"""


@pytest.mark.parametrize(
    ("writes", "size", "no_index"),
    [
        pytest.param(999, 200_000, False, id="by packs"),
        pytest.param(999, 20_000, False, id="by the database", marks=pytest.mark.system),
        pytest.param(70, 30_000, True, id="by another file", marks=pytest.mark.system),
    ],
)
def test_a_disk_that_was_filled_can_be_read_and_exported_and_gc_makes_room(writes, size, no_index):
    on_a_small_disk(CROWD.format(writes=writes, size=size, no_index=no_index), 6)


UNFINISHED = """
import contextlib, os, coldboot, pytest
with coldboot.open("disk") as ws:
    for number in range(60):
        ws.vars[f"x{number}"] = os.urandom(30_000)
with open("disk/filler", "wb", 0) as filler, contextlib.suppress(OSError):
    while True:
        filler.write(bytes(4096))
with coldboot.open("disk") as ws:
    with pytest.raises(coldboot.StoreError, match="gone from the journal, but .* too full"):
        ws.journal.erase(1)
    assert "x0" not in ws.vars and not ws.gc().compacted and "has not finished" in ws.journal.verify().notes[-1]
    os.unlink("disk/filler")
    assert ws.gc().compacted and len(ws.journal.verify().notes) == 1
"""


def test_an_erasure_that_has_no_room_to_finish_says_so_and_gc_finishes_it_later():
    on_a_small_disk(UNFINISHED, 12)


def test_a_quota_on_file_size_does_the_same(folder):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, ({}, -1))"
    processes.run(folder, FILL.format(runtime="inline", fill=limit.format(150_000), free=limit.format(-1)))


@pytest.mark.parametrize("has_description_locks", [True, False])
def test_a_cell_that_reads_the_stores_own_files_costs_no_commit(request, monkeypatch, has_description_locks):
    if not has_description_locks:
        monkeypatch.setattr(anchor, "_DESCRIPTION_LOCKS", {})
    ws = request.getfixturevalue("ws")

    def in_another_process(code):
        code = f"import coldboot\nwith coldboot.open() as ws: {code}"
        return subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout

    assert ws.exec("import pathlib; [p.read_bytes() for p in pathlib.Path().rglob('*') if p.is_file()] and 1").ok
    in_another_process("ws.kv.put('theirs', 1)")
    ws.kv.put("ours", 2)
    assert in_another_process("print([item.key for item in ws.kv.list()])") == "['ours', 'theirs']\n"
    assert ws.journal.verify().ok
