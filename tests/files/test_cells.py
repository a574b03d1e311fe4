"""A cell is a transaction over files too."""

import os
import subprocess
import threading
import time

import pytest
from support import processes
from support.commands import coldboot as command
from support.hooks import configure
from support.programs import need
from support.scripted import Scripted
from support.systems import WINE
from support.trees import make, picture

import coldboot

OPEN = "coldboot.open(runtime=sys.argv[1], sandbox={'write': ['out']} if sys.argv[1] == 'sandbox' else None)"
DIE = "import os; os.kill(os.getpid(), 9)"


@pytest.fixture(params=["inline", "worker", "sandbox"])
def runtime(request):
    if request.param == "sandbox":
        need("bwrap")
    return request.param


@pytest.fixture
def cells(folder, runtime):
    make(folder, {"out/rows.csv": "id\n", "out/keep.txt": "old", "out/tree/a": "a", "out/tree/sub/b": "b"})
    (folder / "out/keep.txt").chmod(0o600)
    with coldboot.open(folder, runtime=runtime, sandbox={"write": ["out"]} if runtime == "sandbox" else None) as ws:
        yield ws


EVERY_WRITE = """
import os, pathlib, shutil, tempfile, threading
from concurrent.futures import ThreadPoolExecutor
open("out/rows.csv", "a").write("1\\n")
with tempfile.NamedTemporaryFile("w", dir="out", delete=False) as draft:
    draft.write("new")
os.replace(draft.name, "out/keep.txt")
shutil.copytree("out/tree", "out/copy")
os.rename("out/tree/sub", "out/moved")
shutil.rmtree("out/tree")
os.makedirs("out/x/y"), os.symlink("rows.csv", "out/link"), os.chmod("out/keep.txt", 0o640)
with ThreadPoolExecutor() as pool:
    pool.submit(pathlib.Path("out/x/y/z").write_text, "from a thread").result()
del draft, pool
"""
if WINE:  # which cannot make a link
    EVERY_WRITE = EVERY_WRITE.replace("os.symlink(", "shutil.copy('out/' + ")
WRITTEN = "copy/a copy/sub/b keep.txt link moved/b rows.csv tree/a tree/sub/b x/y/z"


def test_a_failed_cell_leaves_no_write_and_says_how_to_get_them_back(cells):
    before = picture(cells.path)
    cell = cells.exec(f"{EVERY_WRITE}\n1 / 0")
    assert (cell.files, picture(cells.path)) == ([f"out/{name}" for name in WRITTEN.split()], before)
    assert "Rolled back: out/copy/a" in cell.error.traceback
    cells.files.undo(int(cell.error.traceback.split("coldboot files undo ")[1]))
    assert (cells.path / "out/rows.csv").read_text() == "id\n1\n" and (cells.path / "out/moved/b").exists()


@pytest.mark.on_each_store
def test_undo_takes_a_cells_files_back_with_its_variables_and_restore_merge_and_drop_do_not(cells):
    before, first = picture(cells.path), cells.exec("x = 1").seq
    cell = cells.exec(EVERY_WRITE)
    [change] = cells.files.log("out/link")
    assert (change.seq, change.paths, cells.files.read("out/keep.txt", at=cell.seq)) == (cell.seq, cell.files, b"new")
    assert (cells.undo().files, picture(cells.path)) == (cell.files, before)
    with cells.fork("side") as side:
        side.exec("open('out/side', 'w').close()")
    after = picture(cells.path)
    cells.merge("side"), cells.drop("side"), cells.restore(first)
    assert picture(cells.path) == after != before


def test_a_cell_that_only_wrote_a_file_can_be_undone_and_a_later_edit_is_kept(cells):
    cells.exec("x = 1")
    cells.exec("open('out/keep.txt', 'w').write('cell'); open('out/new', 'w').close()")
    make(cells.path, {"out/keep.txt": "by hand"})
    done = cells.undo()
    assert (done.files, list(done.files_kept), cells.vars["x"]) == (["out/new"], ["out/keep.txt"], 1)
    assert (cells.path / "out/keep.txt").read_text() == "by hand"


def test_a_timeout_rolls_files_back(cells):
    cells.exec("import time")
    cell = cells.exec("open('out/rows.csv', 'a').write('1\\n'); time.sleep(60)", timeout=0.5)
    assert (cell.error.type, (cells.path / "out/rows.csv").read_text()) == ("TimeoutError", "id\n")


APPEND = """
import csv, os, time
with open("out/rows.csv", "a", newline="") as file:
    for number in range(10):
        csv.writer(file, lineterminator="\\n").writerow([number])
        file.flush()
        while number == 4 and os.path.exists("out/pause"):
            time.sleep(0.01)
"""
EACH_ONCE = "id\n" + "".join(f"{number}\n" for number in range(10))


def test_a_cell_that_is_killed_half_way_and_run_again_appends_each_row_once(folder, runtime):
    make(folder, {"out/rows.csv": "id\n", "out/pause": ""})
    program, rows = f"import sys, coldboot; assert {OPEN}.exec(sys.argv[2]).ok", folder / "out/rows.csv"
    with processes.start(folder, program, runtime, APPEND) as host:
        processes.wait_until(lambda: rows.read_text().endswith("4\n"))
        time.sleep(1.3 if runtime == "worker" else 0)  # longer than the heartbeat's slack
        processes.kill(host)
    (folder / "out/pause").unlink()
    processes.run(folder, program, runtime, APPEND)
    assert rows.read_text() == EACH_ONCE
    with coldboot.open(folder) as ws:
        again, rollback, killed, *_ = ws.files.log("out/rows.csv")
        assert ((again.kind, rollback.kind), ws.files.read(rows, at=killed.seq)) == (
            ("cell", "rollback"),
            b"id\n0\n1\n2\n3\n4\n",
        )


def test_a_worker_that_dies_has_its_files_rolled_back_at_once(folder):
    with coldboot.open(folder, runtime="worker") as ws:
        cell = ws.exec(f"open('half.csv', 'w').write('x'); {DIE}")
        assert (cell.error.type, cell.files, (folder / "half.csv").exists()) == ("WorkerDied", ["half.csv"], False)


@pytest.mark.parametrize(("point", "stands"), [("begin", False), ("rows_written", False), ("committed", True)])
def test_files_stand_exactly_if_the_cell_was_committed(folder, point, stands):
    program = f"""
        import coldboot
        from support import processes
        ws = coldboot.open()
        processes.at_point(ws, {point!r})
        ws.exec("x = 1; open('a', 'w').close()")
    """
    processes.run(folder, program, status=processes.KILLED)
    with coldboot.open(folder) as ws:
        assert ((folder / "a").exists(), "x" in ws.vars, ws.journal.verify().ok) == (stands, stands, True)


def test_an_undo_that_is_killed_after_its_entry_is_finished(folder):
    program = """
        import coldboot
        from support import processes
        ws = coldboot.open()
        ws.exec("x = 1; open('a', 'w').close()")
        processes.at_point(ws, "committed")
        ws.undo()
    """
    processes.run(folder, program, status=processes.KILLED)
    with coldboot.open(folder) as ws:
        assert ((folder / "a").exists(), "x" in ws.vars) == (False, False)


def test_an_edit_made_well_after_a_kill_is_kept(folder):
    processes.run(
        folder, f"""import coldboot; coldboot.open().exec("open('a', 'w').close(); {DIE}")""", status=processes.KILLED
    )
    time.sleep(1.1)
    make(folder, {"a": "by hand"})
    with pytest.warns(RuntimeWarning, match="after the cell's process had died: a"):
        coldboot.open(folder).close()
    assert (folder / "a").read_text() == "by hand"


TABLES = """
import pandas, polars, pyarrow as pa, pyarrow.csv, pyarrow.feather, pyarrow.parquet as pq
frame, table = pandas.DataFrame({"k": [1, 2], "v": [3, 4]}), pa.table({"k": [1, 2], "v": [3, 4]})
frame.to_parquet("out/a"), frame.to_csv("out/b"), frame.to_feather(path="out/c")
frame.to_parquet("out/parts", partition_cols=["k"])
polars.from_arrow(table).write_csv("out/d"), polars.from_arrow(table).write_parquet(file="out/e")
polars.from_arrow(table).lazy().sink_ipc("out/f")
pq.write_table(table, "out/g"), pa.csv.write_csv(table, "out/h"), pa.feather.write_feather(table, "out/i")
pq.write_to_dataset(table, "out/tree"), pa.ipc.new_file("out/j", table.schema).close()
1 / 0
"""


@pytest.mark.system
def test_the_writers_of_pandas_polars_and_pyarrow_are_rolled_back(cells):
    make(cells.path, {f"out/{name}": "old" for name in "abcdefghij"})
    before, cell = picture(cells.path), cells.exec(TABLES)
    assert (cell.error.type, len(cell.files), picture(cells.path)) == ("ZeroDivisionError", 13, before)


KEPT = """
import coldboot, logging, sqlite3
def send():
    open("out/sent", "w").write("x")
coldboot.current().effects.once("send", send)
tool("out/by_tool"), archive.add()
open("out/both", "a").write("cell"), tool("out/both")
handler = logging.FileHandler("out/events.txt")
handler.emit(logging.makeLogRecord({"msg": "x"})), handler.close()
open("out/run.log", "a").write("x")
sqlite3.connect("out/data").executescript("CREATE TABLE t (x)")
open("out/large", "wb").write(bytes(2 << 20))
open("out/mine", "w").write("x")
1 / 0
"""


class Archive:
    def add(self):
        with open("out/by_object", "w") as file:
            file.write("x")


def test_what_an_effect_the_host_a_log_or_a_database_wrote_is_kept_and_named(cells):
    def tool(path):
        with open(path, "a") as file:
            file.write("tool")

    configure(cells.path, "[files]\nmax_file_mb = 1\n")
    cells.provide("tool", tool), cells.provide("archive", Archive())
    cell = cells.exec(KEPT)
    kept = [f"out/{name}" for name in "both by_object by_tool data events.txt large run.log sent".split()]  # noqa: SIM905
    assert cell.error.type == "ZeroDivisionError" and cell.files == sorted([*kept, "out/mine"])
    assert all(os.path.exists(each) and each in cell.error.traceback for each in kept) and not os.path.exists(
        "out/mine"
    )


def test_what_others_change_during_a_cell_is_named_and_left(cells):
    def meanwhile():
        processes.wait_until((cells.path / "out/began").exists)
        time.sleep(0.02)
        subprocess.run(["sh", "-c", "echo person > out/keep.txt"], check=True)
        make(cells.path, {"out/by_thread": "host"})

    (thread := threading.Thread(target=meanwhile)).start()
    cell = cells.exec("import os\nopen('out/began', 'w')\nwhile not os.path.exists('out/by_thread'): pass\n1 / 0")
    thread.join()
    assert (cell.files, (cells.path / "out/keep.txt").read_text()) == (["out/began"], "person\n")
    assert "something else changed it meanwhile: out/by_thread, out/keep.txt" in cell.error.traceback
    assert cells.files.log("out/keep.txt")[0].kind == "outside"


def test_a_child_process_is_rolled_back_in_a_sandbox_and_elsewhere_only_when_asked(cells, runtime):
    before = picture(cells.path)
    cell = cells.exec("import os; os.system('echo 1 >> out/rows.csv; rm -r out/tree; touch out/new'); 1 / 0")
    assert cell.files == ["out/new", "out/rows.csv", "out/tree/a", "out/tree/sub/b"]
    if runtime != "sandbox":
        assert "another process" in cell.error.traceback and picture(cells.path) != before
        cells.files.undo()
    assert picture(cells.path) == before


@pytest.mark.system
def test_a_sandboxs_own_folder_an_ignored_one_and_one_outside_are_covered(folder, tmp_path_factory):
    need("bwrap")
    make(folder, {".gitignore": "out/\n", "out/a": "1"})
    make(outside := tmp_path_factory.mktemp("outside"), {"a": "1"})
    with coldboot.open(folder, runtime="sandbox", sandbox={"write": ["out", outside]}) as ws:
        ws.exec("import os; open('own', 'w').write('1')")
        for code in ("for p in {}: open(p, 'a').write('2')", "for p in {}: os.system(f'echo 2 >> {{p}}')"):
            assert len(ws.exec(code.format(paths := ["own", "out/a", str(outside / "a")]) + "\n1 / 0").files) == 3
            assert ws.exec(f"[open(p).read() for p in {paths}]").value == "['1', '1', '1']"
        assert (
            "cannot call files.read"
            in ws.exec("import coldboot; coldboot.current().files.read('a', at=1)").error.message
        )


def test_a_rollback_leaves_the_rows_that_another_cell_committed_meanwhile(folder):
    with coldboot.open(folder, runtime="worker") as one, coldboot.open(folder, runtime="worker") as two:
        code = "import os\nopen('rows', 'a').write('one\\n')\nwhile not os.path.exists('go'): pass\n1 / 0"
        results = []
        (thread := threading.Thread(target=lambda: results.append(one.exec(code)))).start()
        processes.wait_until(lambda: (folder / "rows").exists() and (folder / "rows").read_text())
        two.exec("open('rows', 'a').write('two\\n')")
        (folder / "go").touch()
        thread.join()
    assert (folder / "rows").read_text() == "one\ntwo\n" and "another cell wrote it too" in results[0].error.traceback


def test_a_cell_that_loses_to_another_writer_is_rolled_back(folder):
    with coldboot.open(folder) as ws, coldboot.open(folder) as other:
        ws.vars["x"] = 1
        ws.provide("race", lambda: other.vars.update(x=5))
        with pytest.raises(coldboot.Conflict) as raised:
            ws.exec("x += 1; open('a', 'w').close(); race()")
    assert not (folder / "a").exists() and "Rolled back: a." in raised.value.__notes__


def test_a_program_that_has_the_file_open_can_go_on_appending_after_a_rollback(folder):
    with coldboot.open(folder) as ws, open("rows", "a", buffering=1) as file:
        file.write("one\n")
        ws.exec("open('rows', 'a').write('cell\\n'); 1 / 0")
        file.write("two\n")
    assert (folder / "rows").read_text() == "one\ntwo\n"


def test_a_cell_that_writes_nothing_starts_no_record_and_nothing_outside_is_covered(folder, tmp_path_factory):
    make(folder, {"data/a": "1", "helper.py": "x = 1"})
    outside = tmp_path_factory.mktemp("outside") / "a"
    time.sleep(0.02)
    command("exec", "-c", f"import helper; open('data/a').read(); open({str(outside)!r}, 'w'); 1 / 0", status=1)
    assert outside.exists() and not (folder / ".coldboot/state/local").exists()


def test_it_can_be_turned_off(folder):
    configure(folder, "[files]\ncells = false\n")
    with coldboot.open(folder) as ws:
        assert ws.exec("open('a', 'w').close(); 1 / 0").files == [] and (folder / "a").exists()


def test_coldboots_agent_is_told_of_the_rollback_and_why_names_its_task(folder):
    model = Scripted("open('rows', 'a').write('1'); 1 / 0", "open('rows', 'a').write('1'); answer = 1")
    with coldboot.open(folder) as ws:
        coldboot.Agent(ws, [model]).run("Write the row")
        assert "Rolled back: rows." in model.prompts[1] and (folder / "rows").read_text() == "1"
        assert ws.files.why("rows", 1).prompt == "Write the row"


@pytest.mark.system
def test_a_routine_that_is_killed_and_retried_appends_each_row_once(folder):
    crash = f"if not os.path.exists('../crashed'): open('../crashed', 'w').close(); {DIE}"
    make(project := folder / "project", {"out/rows.csv": "id\n", "rows.py": f"{APPEND}{crash}"})
    command("routine", "add", "rows", "--cron", "0 0 * * *", "--", "coldboot", "exec", "rows.py", cwd=project)
    path = {"PATH": f"{os.path.dirname(processes.sys.executable)}:{os.environ['PATH']}"}
    for status in (1, 0):
        command("routine", "run", "rows", cwd=project, status=status, env=os.environ | path)
    assert (project / "out/rows.csv").read_text() == EACH_ONCE
