"""What a cell returns, and how it fails."""

import asyncio
import os
import random
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import processes, thorough

import coldboot
from coldboot.runtime import output


def test_a_cell_reports_its_output_value_and_changes(either):
    cell = either.exec("import sys\nx = 6\nprint('é', end='')\nprint('oh', file=sys.stderr)\nx * 7")
    assert (cell.ok, cell.stdout, cell.stderr, cell.value, cell.error) == (True, "é", "oh\n", "42", None)
    assert (cell.changed, cell.lost, cell.seq) == (["sys", "x"], {}, 1)
    assert [either.exec(code).value for code in ("", "# nothing", "None", "'text'", "y = 1")] == [
        None,
        None,
        None,
        "'text'",
        None,
    ]
    assert either.exec("import sys; x; del y").changed == ["y"]


def test_changed_names_every_alias_that_changed_and_no_other(either):
    either.exec("inner = [1]; outer = {'inner': inner, 'n': 0}")
    assert either.exec("inner.append(2)").changed == ["inner", "outer"]
    assert either.exec("outer['n'] = 1").changed == ["outer"]
    assert either.exec("for item in outer.values(): break").changed == ["item"]
    assert (either.vars.why("inner").seq, either.vars.why("outer").seq) == (2, 3)


def test_a_traceback_shows_the_cells_lines_after_a_restart_and_none_of_ours(folder, runtime):
    processes.run(folder, "import coldboot; coldboot.open().exec('x = 1\\n\\ndef share(n):\\n    return 100 / n')")
    with coldboot.open(runtime=runtime) as ws:
        error = ws.exec("y = 2\nshare(0)").error
        assert ws.exec("import inspect; inspect.getsource(share)").value == repr("def share(n):\n    return 100 / n\n")
    assert (error.type, error.message) == ("ZeroDivisionError", "division by zero")
    assert "line 2, in <module>\n    share(0)" in error.traceback
    assert "line 4, in share\n    return 100 / n" in error.traceback
    assert error.traceback.count("File ") == 2


@pytest.mark.parametrize(
    ("code", "kind", "said"),
    [
        ("if x", "SyntaxError", "if x\n"),
        ("return 1", "SyntaxError", "outside function"),
        ("a\0b", "SyntaxError", "null bytes"),
        ("(" * 300, "SyntaxError", "too many nested"),
        ("import sys; sys.exit(0)", "SystemExit", "cannot end the process"),
        ("exit()", "SystemExit", "cannot end the process"),
        ("raise KeyboardInterrupt", "KeyboardInterrupt", "raise KeyboardInterrupt"),
        ("input('name? ')", "EOFError", "no keyboard"),
        ("def f(): f()\nf()", "RecursionError", "repeated"),
        ("import asyncio; await asyncio.sleep(0); raise SystemExit", "SystemExit", "cannot end"),
        ("class Odd(Exception):\n  def __str__(self): raise KeyError\nraise Odd", "Odd", "failed"),
        ("raise ValueError('\\ud800' + 'long' * 99_999)", "ValueError", "characters cut"),
        ("bytearray(1 << 50)", "MemoryError", "less data"),
    ],
)
def test_a_failure_is_a_result_that_leaves_nothing(either, code, kind, said):
    either.exec("kept = [1]")
    cell = either.exec(f"kept.append(2); new = 1\n{code}")
    assert (cell.ok, cell.error.type, cell.changed) == (False, kind, [])
    assert said in f"{cell.error.traceback}{cell.error.hint}"
    assert "coldboot/" not in cell.error.traceback
    assert len(cell.error.traceback) + len(cell.error.message) < 12_000
    assert either.exec("kept, 'new' in dir()").value == "([1], False)"
    assert either.journal.show(cell.seq).facts["error"] == kind


def test_a_cell_that_closes_or_replaces_its_streams_harms_no_other(either):
    assert either.exec("import sys; print('a', end=''); sys.stdout.close(); sys.stderr = None").stdout == "a"
    cell = either.exec("print('b'); print('c', file=sys.stderr); sys.stdout.buffer.write(b'\\xff');")
    assert (cell.stdout, cell.stderr) == ("b\n\ufffd", "c\n")


def test_long_output_is_cut_and_says_where_the_rest_is(either):
    cell = either.exec("for n in range(100_000): print(n)\n'v' * 50_000")
    assert len(cell.stdout) < 8000 > len(cell.value)
    assert cell.stdout.startswith("0\n1\n")
    assert cell.stdout.endswith("99999\n")
    assert f"`coldboot show {cell.seq}`" in cell.stdout
    parts = either.journal.show(cell.seq).parts
    assert (parts["stdout"].split(), parts["result"]) == ([str(n) for n in range(100_000)], repr("v" * 50_000))


@pytest.mark.parametrize("runtime", thorough.beyond(1, ["inline", "worker"], "system"))
def test_endless_output_stops_the_cell(either):
    cell = either.exec("n = 1\nprint('start')\nwhile True: print('x' * 10_000)")
    assert (cell.error.type, "n" in either.vars) == ("OutputLimit", False)
    kept = either.journal.show(cell.seq).parts["stdout"]
    assert kept.startswith("start\n")
    assert "were not kept" in kept
    assert len(kept) < output.KEPT + 100


STUBBORN = "while True:\n  try:\n    while True: pass\n  except Exception: pass"


@pytest.mark.parametrize("code", ["while True: pass", "time.sleep(600)", "await asyncio.sleep(600)", STUBBORN])
def test_a_timeout_rolls_back_and_keeps_live_objects(either, code):
    either.exec("import asyncio, threading, time; kept = [1]; lock = threading.Lock()")
    cell = either.exec(f"kept.append(2); print('so far')\n{code}", timeout=1)
    assert (cell.error.type, cell.stdout) == ("TimeoutError", "so far\n")
    assert "Stopped" not in cell.error.traceback
    assert either.exec("kept, lock.locked()").value == "([1], False)"


def test_a_timeout_works_off_the_main_thread_and_on_a_cell_that_catches_it(either):
    code = "try:\n  while True: pass\nexcept BaseException: late = 1"
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(either.exec, code, timeout=0.3).result().error.type == "TimeoutError"
    assert "late" not in either.vars


@pytest.mark.parametrize(
    ("code", "kind", "said"),
    [
        ("os._exit(7)", "WorkerDied", "status 7"),
        ("os._exit(0)", "WorkerDied", "status 0"),
        ("import ctypes; ctypes.string_at(0)", "WorkerDied", "SIGSEGV"),
        ("os.kill(os.getpid(), 9)", "WorkerDied", "memory runs out"),
        ("os.closerange(3, 1 << 16)", "WorkerDied", "worker"),
        (
            "import resource as r; r.setrlimit(r.RLIMIT_AS, (1 << 29,) * 2)\nwhile 1: kept.append(bytearray(1 << 20))",
            "MemoryError",
            "",
        ),
        ("sum(range(1 << 60))", "TimeoutError", "timeout"),
        ("os.kill(os.getpid(), signal.SIGSTOP)", "TimeoutError", "timeout"),
    ],
)
def test_in_a_worker_a_crash_fails_that_cell_only(folder, code, kind, said):
    with coldboot.open(folder, runtime="worker") as ws:
        ws.provide("twice", lambda n: n * 2)
        ws.exec("import os, signal; kept = [1]")
        cell = ws.exec(f"kept.append(2); print('so far')\n{code}", timeout=1 if kind == "TimeoutError" else None)
        assert (cell.error.type, cell.stdout) == (kind, "so far\n")
        assert said in cell.error.message
        assert ws.exec("twice(kept), len(bytes(1 << 29))").value == f"([1, 1], {1 << 29})"


def test_a_worker_captures_what_its_child_processes_print(folder):
    with coldboot.open(folder, runtime="worker") as ws:
        assert ws.exec("import os; os.system('echo out; echo err >&2; cat');").stdout == "out\n"


def test_a_worker_and_its_children_die_with_their_host(folder):
    cell = "import os, subprocess as s; tell(os.getpid(), s.Popen(['sleep', '600']).pid); sum(range(1 << 60))"
    host = processes.start(
        folder, f"import coldboot; ws = coldboot.open(runtime='worker'); ws.provide('tell', print); ws.exec({cell!r})"
    )
    pids = host.stdout.readline().split()
    assert len(pids) == 2
    processes.kill(host)
    processes.wait_until(lambda: not any(map(processes.is_running, pids)))


@pytest.mark.cold
def test_a_worker_never_loads_the_store(folder):
    with coldboot.open(folder, runtime="worker") as ws:
        code = "import coldboot, sys; coldboot.current().kv.put('a', 1); 'sqlite3' in sys.modules"
        assert ws.exec(code).value == "False"
        assert "second time" in ws.exec("coldboot.open()").error.message


@pytest.mark.parametrize(
    "code", ["time.sleep(600)", "await asyncio.sleep(600)", "nap(600)", "while True: coldboot.current().kv.get('a')"]
)
def test_ctrl_c_rolls_back_and_reaches_the_host(folder, runtime, code):
    program = f"""
        import coldboot, time
        ws = coldboot.open(runtime={runtime!r})
        ws.provide("nap", time.sleep)
        ws.exec("import asyncio, coldboot, time; kept = [1]")
        try:
            ws.exec("kept.append(2); open('started', 'w').close()\\n{code}")
        except KeyboardInterrupt:
            print(ws.exec("kept").value, ws.journal.show(2).facts["error"])
    """
    host = processes.start(folder, program)
    processes.wait_until((folder / "started").exists)
    host.send_signal(signal.SIGINT)
    assert host.communicate(timeout=30)[0] == "[1] KeyboardInterrupt\n"


def test_an_inline_cell_leaves_the_hosts_process_as_it_was(ws, capsys):
    def process():
        return dict(os.environ), os.getcwd(), list(sys.path), random.getstate(), sys.stdout, sys.modules["__main__"]

    before, go = process(), threading.Event()
    bystander = threading.Thread(target=lambda: go.wait() and print("host"))
    bystander.start()
    ws.provide("wait_for_host", lambda: go.set() or bystander.join())
    code = "import os, random, sys; os.environ['A'] = '1'; os.chdir('/'); sys.path.append('x'); random.seed(1)"
    assert ws.exec(f"{code}; wait_for_host(); print('cell')").stdout == "cell\n"
    assert (process(), capsys.readouterr().out) == (before, "host\n")


def test_unseeded_random_numbers_are_not_repeated_on_a_fork(either):
    either.exec("import random; random.random()")
    with either.fork("twin") as twin:
        assert twin.exec("random.random()").value != either.exec("random.random()").value


def test_a_thread_that_outlives_its_cell_is_committed_by_the_next(either, folder):
    either.exec("import os, time; results = []; state = 'new'")
    code = """
import threading
def work():
    global state
    while not os.path.exists('go'): time.sleep(0.01)
    results.append(1); state = 'done'
    open('finished', 'w').close()
threading.Thread(target=work).start()"""
    either.exec(code)
    (folder / "go").touch()
    processes.wait_until((folder / "finished").exists)
    assert either.exec("pass").changed == ["results", "state"]
    assert (either.vars["results"], either.vars["state"]) == ([1], "done")


def test_aexec_leaves_the_loop_free_and_awaits_the_hosts_coroutines(either):
    async def main():
        ready = asyncio.Event()

        async def fetch(n):
            await ready.wait()
            return n * 2

        either.provide("fetch", fetch)
        running = asyncio.ensure_future(either.aexec("import asyncio; await asyncio.gather(fetch(1), fetch(2))"))
        await asyncio.sleep(0.2)
        ready.set()
        assert (await running).value == "[2, 4]"
        assert (
            await either.aexec("await asyncio.sleep(0)\nwhile True: pass", timeout=0.3)
        ).error.type == "TimeoutError"
        assert either.exec("await asyncio.sleep(0, 'plain exec inside a loop')").ok

    asyncio.run(main())


@pytest.mark.parametrize("wait", ["while True: pass", "await asyncio.sleep(600)"])
def test_cancelling_aexec_rolls_the_cell_back(either, folder, wait):
    async def main():
        running = asyncio.ensure_future(either.aexec(f"import asyncio; n = 1; open('started', 'w').close()\n{wait}"))
        while not (folder / "started").exists():
            await asyncio.sleep(0.01)
        running.cancel()
        with pytest.raises(asyncio.CancelledError):
            await running
        assert (await either.aexec("'n' in dir()")).value == "False"

    asyncio.run(main())


def test_magics(either, folder):
    assert (
        either.exec("name = 'a b; touch injected'\n!echo {name} \"$name\" '{name}'").stdout
        == "a b; touch injected " * 2 + "a b; touch injected\n"
    )
    assert not (folder / "injected").exists()
    assert either.exec("%matplotlib inline\nlines = !printf 'a\\nb'\nlines").value == "['a', 'b']"
    timed = either.exec("%%time\ndef f(): return 3\nf()")
    assert (timed.value, timed.changed, "Wall time" in timed.stdout) == ("3", ["f"], True)
    assert "per loop" in either.exec("%timeit -n 2 -r 1 f()").stdout
    assert either.exec("%%writefile note.txt\nhello").ok
    assert either.exec("%%bash\ncat note.txt; exit 3").error.type == "CalledProcessError"
    assert "%time" in either.exec("%nonsense").error.message
    assert either.exec("text = '''\n%time\n!no'''\n7 % 2").value == "1"


def test_without_ipython_a_magic_says_what_to_install(folder):
    program = (
        "import sys, coldboot; sys.modules['IPython'] = None; print(coldboot.open().exec('%time 1').error.traceback)"
    )
    assert "pip install 'coldboot[magics]'" in processes.run(folder, program)


def test_a_function_stored_by_another_python_is_compiled_again(folder):
    code = "def scale(by):\\n  return (lambda n: n * by), (lambda n: n + by)\\ntimes, plus = scale(3)"
    program = f"import coldboot.runtime.source as s, coldboot; s.PYTHON = 'cpython-99'; coldboot.open().exec('{code}')"
    processes.run(folder, program)
    with coldboot.open(folder) as ws:
        assert ws.exec("times(2), plus(2), scale(1)[0](7)").value == "(6, 5, 7)"


@pytest.mark.parametrize(
    "call",
    [
        lambda ws: ws.exec(b"x = 1"),
        lambda ws: ws.exec("x = 1", timeout=0),
        lambda ws: ws.exec("x = 1", timeout=float("nan")),
        lambda ws: ws.exec("#" * (11 << 20)),
        lambda ws: ws.provide("not a name", 1),
        lambda ws: coldboot.open(runtime="docker"),
        lambda ws: coldboot.open(actor="a\nb"),
        lambda ws: coldboot.open(branch="absent"),
        lambda ws: coldboot.open(Path(__file__)),
        lambda ws: coldboot.open("elsewhere", create=False),
        lambda ws: coldboot.current(),
        lambda ws: ws.close() or ws.exec("x = 1"),
    ],
)
def test_a_wrong_call_is_refused_with_a_hint(ws, folder, call):
    with pytest.raises(coldboot.Error) as refusal:
        call(ws)
    assert refusal.value.hint
    with coldboot.open(folder) as again:
        assert again.journal.entries() == []
    assert not (folder / "elsewhere").exists()


def test_a_stopped_cell_shows_where_it_was(either):
    traceback = either.exec("def spin():\n    while True: pass\nspin()", timeout=0.05).error.traceback
    assert "in spin" in traceback and "Stopped" not in traceback
    assert traceback.endswith("\nTimeoutError: The cell ran past its timeout of 0.05 seconds.\n")


def test_an_exception_can_end_a_cell_early_with_success(either):
    cell = either.exec("x = 1\nend = BaseException(); end.completes_cell = True\nraise end\nx = 2")
    assert cell.ok and either.vars["x"] == 1


def test_the_limit_on_code_counts_utf_8_bytes(ws):
    with pytest.raises(coldboot.BadInput, match="over 10 MiB"):
        ws.exec("#" + "\N{EURO SIGN}" * (4 << 20))


def test_a_profiler_still_works_after_a_cell_was_stopped_off_the_main_thread(folder):
    """Recipes use one, to see which files a library reads."""
    program = """
import coldboot, signal, sys, threading
signal.alarm(60)
thread = threading.Thread(target=lambda: coldboot.open().exec("while True: pass", timeout=0.05))
thread.start(), thread.join()
sys.setprofile(lambda *event: None)
(lambda: None)()
"""
    processes.run(folder, program)


@pytest.mark.parametrize(
    "arguments", ["", "-3", "2**70", "1, 2", "1.5", "1, 1.0", "decimal.Decimal(1), 2", "fractions.Fraction(1, 3)"]
)
def test_a_counter_goes_on_from_where_it_was(ws, arguments):
    make = f"import decimal, fractions, itertools\nids = itertools.count({arguments})"
    assert ws.exec(f"{make}\nnext(ids)").ok
    exec(make, plain := {})
    next(plain["ids"])
    assert repr(ws.vars["ids"]) == repr(plain["ids"])
