"""What lives outside variables lasts and rolls back: the environment, options, figures and modules' objects."""

import logging
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.programs import need

import coldboot
from coldboot.workspace.internals import internals

APART = ["worker", pytest.param("sandbox", marks=pytest.mark.system)]


def ok(ws, code):
    cell = ws.exec(code)
    assert cell.ok, cell.error.traceback
    return cell


@pytest.fixture
def restarted(folder):
    """Runs each list of cells in a new process, and returns the last cell. One that ends in `1 / 0` has to fail."""

    def run(*codes, runtime="worker"):
        with coldboot.open(folder, runtime=runtime) as ws:
            for code in codes:
                cell = ws.exec(code)
                assert (cell.error and cell.error.type) == ("ZeroDivisionError" if code.endswith("1 / 0") else None), (
                    cell.error and cell.error.traceback
                )
        return cell

    return run


# The environment


@pytest.mark.parametrize(
    ("was", "code"),
    [
        (None, "os.environ.setdefault('DB_HOST', 'production')"),
        ("old", "os.environ['DB_HOST'] += ':5432'"),
        ("old", "del os.environ['DB_HOST']"),
    ],
)
def test_the_host_outranks_what_a_cell_set_against_an_older_value(either, monkeypatch, was, code):
    def set_by_host(value):
        monkeypatch.setenv("DB_HOST", value) if value else monkeypatch.delenv("DB_HOST", raising=False)

    set_by_host(was)
    own = ok(either, f"import os; {code}; print(os.getenv('DB_HOST'))").stdout
    set_by_host("staging")
    cell = ok(either, "print(os.getenv('DB_HOST'))")
    assert cell.stdout == "staging\n" and "DB_HOST" in cell.stderr
    set_by_host(was)
    cell = ok(either, "print(os.getenv('DB_HOST'))")
    assert (cell.stdout, cell.stderr) == (own, "")


def test_a_cell_can_override_the_hosts_present_value_which_is_not_stored(ws, monkeypatch, folder):
    monkeypatch.setenv("DB_HOST", "the-hosts-own")
    ok(ws, "import os; os.environ['DB_HOST'] = 'mine'")
    assert ok(ws, "os.environ['DB_HOST']").value == "'mine'"
    cell = ok(ws, "os.environ['DB_HOST'] = 'the-hosts' + '-own'")
    assert "the-hosts-own" not in repr(ws.journal.show(cell.seq).writes)


# Options

LIBRARIES = """
import csv, numpy as np, pandas as pd, polars as pl, sklearn as sk, matplotlib.pyplot as plt, cycler
def options():
    return [
        pd.get_option('display.max_rows'), pd.Series([1 / 3]).to_string(), repr(np.array([1 / 3])), repr(np.array([1])),
        np.geterr()['divide'], sk.get_config()['transform_output'], repr(pl.Series([1 / 3] * 9)),
        plt.rcParams['axes.prop_cycle'], plt.rcParams['font.family'][:], csv.field_size_limit(),
    ]
def choose(n):
    pd.set_option('display.max_rows', n); pd.options.display.float_format = lambda x: f'{x:.{n}f}{unit}'
    np.set_printoptions(precision=n, formatter={'int': lambda x: f'#{x * n}'})
    np.seterr(divide=['raise', 'ignore'][n % 2])
    sk.set_config(transform_output=['pandas', 'polars'][n % 2])
    pl.Config.set_float_precision(n); pl.Config.set_tbl_rows(n)
    plt.rc('axes', prop_cycle=cycler.cycler(lw=[n])); plt.rcParams['font.family'].append(f'font {n}')
    csv.field_size_limit(n)
unit = ' kg'
"""


@pytest.mark.parametrize("kind", APART)
@pytest.mark.cold
def test_the_options_of_libraries_survive_a_restart_and_roll_back(restarted, kind):
    if kind == "sandbox":
        need("bwrap")
    chosen = restarted(LIBRARIES, "choose(2); options()", runtime=kind).value
    lean = "import sys; assert not {'pandas', 'numpy', 'sklearn', 'matplotlib', 'polars'} & sys.modules.keys()"
    assert restarted(lean, "assert 'kg' in options()[1]; choose(3); 1 / 0", "options()", runtime=kind).value == chosen


def test_a_cell_runs_under_what_another_writer_has_just_set(ws, folder):
    ok(ws, "import os, csv; x = 1")
    ok(ws, "x += 1")
    with coldboot.open(folder) as other:
        ok(other, "os.environ['REGION'] = 'eu'; csv.field_size_limit(7)")
    assert ok(ws, "os.getenv('REGION'), csv.field_size_limit()").value == "('eu', 7)"


def test_a_stored_option_of_pythons_applies_to_a_cell_on_plain_data(ws):
    ok(ws, "import sys; sys.set_int_max_str_digits(0)")
    assert ok(ws, "len(str(10 ** 5000))").value == "5001" and sys.get_int_max_str_digits() > 0


def test_options_belong_to_a_branch_and_are_not_the_hosts(ws):
    import pandas

    rows = "pd.get_option('display.max_rows')"
    ok(ws, "import pandas as pd; pd.set_option('display.max_rows', 7)")
    with ws.fork("side") as side:
        ok(side, "pd.set_option('display.max_rows', 8)")
        assert (ok(ws, rows).value, ok(side, rows).value, pandas.get_option("display.max_rows")) == ("7", "8", 60)
    ws.merge("side")
    assert ok(ws, rows).value == "8"
    ws.undo()
    assert ok(ws, rows).value == "7"


def test_inline_cells_that_overlap_keep_their_options_and_figures_apart(ws, folder):
    import matplotlib.pyplot as plt

    ok(ws, "import logging, matplotlib.pyplot as plt; logging.getLogger('overlap').setLevel(7); plt.plot([1]); None")
    (folder / "other").mkdir()
    began, may_end, hosts_figures = threading.Event(), threading.Event(), plt.get_fignums()
    with coldboot.open(folder / "other") as other, ThreadPoolExecutor() as pool:
        other.provide("wait", lambda: began.set() or may_end.wait())
        code, later = "import matplotlib.pyplot as plt; wait(); plt.get_fignums()", []
        ws.provide("start_other", lambda: later.append(pool.submit(other.exec, code)) or began.wait())
        ok(ws, "start_other(); plt.title('mine'); None")
        may_end.set()
        cell = later[0].result()
        assert (cell.value, {each.space for each in other.journal.show(cell.seq).writes} - {"import"}) == (
            "[]",
            {"var"},
        )
    assert (logging.getLogger("overlap").level, plt.get_fignums()) == (0, hosts_figures)
    assert ok(ws, "logging.getLogger('overlap').level, plt.gca().get_title()").value == "(7, 'mine')"


def test_options_set_in_a_cell_that_awaits_last(ws):
    ok(ws, "import asyncio, decimal, numpy; await asyncio.sleep(0); numpy.set_printoptions(precision=2)")
    assert ok(ws, "numpy.get_printoptions()['precision']").value == "2"


def test_a_recipe_leaves_options_alone(ws):
    ws.derive("x", "import numpy; numpy.set_printoptions(precision=2); 1")
    with coldboot.open() as again:
        assert ok(again, "import numpy; x, numpy.get_printoptions()['precision']").value == "(1, 8)"


def test_logging_goes_on_in_the_same_file_after_a_restart(restarted, folder):
    restarted(
        "import logging, logging.handlers\n"
        "logging.basicConfig(filename='run.log', filemode='w', level=logging.INFO, format='%(name)s %(message)s')\n"
        "class Loud(logging.Formatter):\n    def format(self, record): return record.getMessage().upper()\n"
        "handler = logging.handlers.RotatingFileHandler('job.log', maxBytes=999); handler.setFormatter(Loud())\n"
        "log = logging.getLogger('job'); log.addHandler(handler); log.addHandler(logging.StreamHandler())\n"
        "logging.getLogger('noisy').setLevel('ERROR'); log.info('one')"
    )
    last = restarted(
        "handler.setLevel('ERROR'); log.setLevel('ERROR'); log.addHandler(logging.FileHandler('bad.log')); 1 / 0",
        "assert handler in log.handlers; log.info('two'); logging.getLogger('noisy').warning('no')",
    )
    logs = [(folder / name).read_text() for name in ("run.log", "job.log", "bad.log")]
    assert (logs, last.stderr, last.changed) == (["job one\njob two\n", "ONE\nTWO\n", ""], "two\n", [])


def test_the_hosts_handlers_and_filters_stay_its_own(ws, caplog):
    before = logging.root.handlers[:], warnings.filters[:], logging.root.level
    code = "import logging, warnings; logging.root.addHandler(logging.NullHandler()); warnings.simplefilter('ignore')"
    assert ok(ws, f"{code}; logging.root.setLevel('INFO')").lost == {}
    ok(ws, "logging.info('heard')")
    assert (logging.root.handlers, warnings.filters, logging.root.level) == before
    assert caplog.messages == ["heard"]


@pytest.mark.cold
def test_a_warning_filter_survives_a_restart_and_imports_nothing(restarted):
    restarted(
        "import warnings, numpy as np\nclass Mine(Warning): pass\nwarnings.simplefilter('ignore')\n"
        "for each in (Mine, np.exceptions.RankWarning, DeprecationWarning): warnings.simplefilter('error', each)\n"
        "del each"
    )
    cell = restarted(
        "import sys; assert 'numpy' not in sys.modules; warnings.resetwarnings(); 1 / 0",
        "def raises(kind):\n    try: warnings.warn('x', kind)\n    except kind: return True\n"
        "[raises(each) for each in (Mine, np.exceptions.RankWarning, DeprecationWarning, UserWarning)]",
    )
    assert (cell.value, cell.stderr) == ("[True, True, True, None]", "")


def test_what_a_module_sets_as_it_is_imported_is_neither_lost_nor_doubled(restarted, folder, monkeypatch):
    (folder / "setup_logs.py").write_text(
        "import logging\nlog = logging.getLogger('app')\nlog.setLevel(20)\nlog.addHandler(logging.StreamHandler())\n"
    )
    monkeypatch.syspath_prepend(folder)
    assert restarted("import setup_logs; 1 / 0", "import setup_logs; setup_logs.log.info('a')").stderr == "a\n"
    restarted("import setup_logs")
    assert restarted("import logging; logging.getLogger('app').level").value == "20"
    restarted("setup_logs.log.setLevel('DEBUG')")
    assert restarted("setup_logs.log.debug('b')").stderr == "b\n"


@pytest.mark.cold
def test_importing_a_library_stores_no_setting(restarted, folder):
    cell = restarted("import numpy, requests")
    with coldboot.open(folder) as ws:
        assert {write.space for write in ws.journal.show(cell.seq).writes} == {"var"}


# Figures


@pytest.mark.parametrize("kind", APART)
def test_pyplots_figures_survive_a_restart(restarted, kind):
    if kind == "sandbox":
        need("bwrap")
    restarted(
        "import matplotlib.pyplot as plt; fig, ax = plt.subplots(); ax.set_title('one')",
        "plt.figure('second'); plt.bar([1, 2], [3, 4]); plt.figure(7); plt.figure('second')",
        runtime=kind,
    )
    restarted(
        "plt.bar([3], [5]); plt.figure(1); plt.title('bad'); plt.close(7); plt.figure(); 1 / 0",
        "assert (len(plt.gca().patches), plt.get_fignums(), plt.gcf().get_label()) == (2, [1, 2, 7], 'second')",
        "plt.close(); plt.sca(ax); assert plt.gcf() is fig and plt.gca().get_title() == 'one'",
        "assert plt.get_fignums() == [1, 7]; plt.close('all')",
        "fig.axes; assert plt.get_fignums() == []",
        runtime=kind,
    )


def test_open_figures_cost_other_cells_nothing_and_undo_and_merge(ws, monkeypatch):
    from coldboot.runtime.values import heap

    ok(ws, "import matplotlib.pyplot as plt; plt.plot([1], 'o--'); plt.legend(['a']); None")
    ok(ws, "plt.figure(); plt.scatter([1], [2]); plt.figure(); plt.imshow([[1]]); plt.colorbar(); None")
    pickled, real = [], vars(heap)["PickledGroup"]
    monkeypatch.setattr(
        heap, "PickledGroup", lambda group, *a, **k: pickled.extend(group.values) or real(group, *a, **k)
    )
    ok(ws, "other = 1")
    assert pickled == ["other"]
    with ws.fork("side") as side:
        ok(side, "plt.title('theirs'); None"), ok(ws, "plt.title('ours'); other = 2")
    ws.merge("side")
    assert ok(ws, "plt.gca().get_title()").value == "'ours'"
    ws.undo()
    assert ok(ws, "plt.gca().get_title()").value == "''"


# Objects of modules

SETTINGS = """
import dataclasses, queue, sqlite3
ready = queue.Queue()
SKIP = ['test']
CONFIG = {'db': {'host': 'HOST'}}
PAIR = ('HOST', 1)
@dataclasses.dataclass
class Limits:
    host: str
limits = Limits('HOST')
class Repository:
    def __init__(self): self.con = sqlite3.connect(':memory:')
repository = Repository()
def is_skipped(name): return name in SKIP
"""


@pytest.fixture
def write_settings(folder, monkeypatch):
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")

    def write(host):
        (folder / "app_settings.py").write_text(SETTINGS.replace("HOST", host))

    write("old")
    yield write
    sys.modules.pop("app_settings", None)


def test_an_imported_object_is_still_the_modules_own_after_a_restart(restarted, write_settings):
    assert restarted("from app_settings import *; import app_settings; nested = {'skip': SKIP}").lost == {}
    write_settings("newer")
    restarted(
        "assert (CONFIG['db']['host'], limits.host, PAIR[0]) == ('newer',) * 3 and CONFIG is app_settings.CONFIG",
        "repository.con.execute('select 1'); nested['skip'].append('demo'); assert is_skipped('demo')",
    )


def test_a_cells_change_to_an_imported_object_lasts_and_rolls_back(restarted, write_settings):
    restarted(
        "from app_settings import SKIP; SKIP.append('bad'); 1 / 0",
        "from app_settings import SKIP, is_skipped, limits; SKIP.append('demo'); limits.host = 'mine'",
        "import app_settings; app_settings.CONFIG['db']['port'] = 1",
    )
    write_settings("newer")
    restarted(
        "assert is_skipped('demo') and not is_skipped('bad')",
        "SKIP.clear(); 1 / 0",
        "assert is_skipped('demo') and SKIP is app_settings.SKIP and app_settings.limits.host == 'mine'",
        "assert app_settings.CONFIG == {'db': {'host': 'old', 'port': 1}}",
    )


def test_a_part_of_an_imported_object_stays_a_part_of_it(restarted, write_settings):
    restarted("from app_settings import CONFIG; db = CONFIG['db']")
    restarted("db['host'] = 'mine'")
    restarted("import app_settings; assert app_settings.CONFIG['db'] == {'host': 'mine'} and db is CONFIG['db']")


def test_a_change_to_an_imported_object_is_undone_and_stays_on_its_branch(either, write_settings):
    ok(either, "from app_settings import SKIP, is_skipped")
    with either.fork("side") as side:
        ok(either, "SKIP.append('demo')")
        assert [ok(each, "is_skipped('demo')").value for each in (side, either)] == ["False", "True"]
    either.vars["SKIP"].append("only in the copy")
    assert either.vars["SKIP"] == ["test", "demo"]
    either.undo()
    assert ok(either, "is_skipped('demo'), SKIP").value == "(False, ['test'])"


def test_an_assignment_to_a_module_lasts_and_rolls_back(restarted, write_settings, folder):
    restarted("import app_settings as app; from app_settings import SKIP as old", "app.SKIP = ['a']; app.DEBUG = True")
    restarted("app.SKIP.append('b'); app.DEBUG = False; app.PAIR = 0; 1 / 0", "app.SKIP.append('c')")
    restarted("assert (app.SKIP, old, app.DEBUG, app.PAIR) == (['a', 'c'], ['test'], True, ('old', 1))")
    with coldboot.open(folder) as ws:
        ok(ws, "assert app.is_skipped('c')")
        ws.undo(), ws.undo()
        ok(ws, "assert app.SKIP is old and not hasattr(app, 'DEBUG')")


def test_the_live_parts_of_an_imported_object_stay_the_modules_own(restarted, write_settings):
    assert restarted("from app_settings import repository, ready; repository.calls = 1; ready.put(1)").lost == {}
    restarted("assert repository.calls == 1 and repository.con.execute('select 1'); ready.put(2)")


def test_an_imported_object_outlives_its_module(restarted, write_settings, folder):
    restarted("from app_settings import SKIP")
    (folder / "app_settings.py").unlink()
    assert restarted("SKIP").value == "['test']"


# Forks


@pytest.mark.cold
def test_a_forked_child_can_import_a_library_that_has_stored_options(restarted):
    restarted("__import__('numpy').set_printoptions(precision=2)")
    restarted(
        "import multiprocessing\ndef work(n): return int(__import__('numpy').sum([n]))\n"
        "assert multiprocessing.get_context('fork').Pool(1).map(work, [1]) == [1]"
    )


@pytest.mark.parametrize("write", ["kv.put('k', 1)", "vars.__setitem__('k', 1)", "records.add('t', [{'k': 1}])"])
def test_a_write_from_a_forked_child_is_refused(either, write):
    cell = either.exec(
        f"import coldboot, multiprocessing\ndef work(n): coldboot.current().{write}\n"
        "with multiprocessing.get_context('fork').Pool(1) as pool: pool.map(work, [1])"
    )
    assert cell.error.type == "Refused" and "fork" in cell.error.message


def test_a_module_that_was_edited_since_the_worker_imported_it_is_named(write_settings, folder):
    with coldboot.open(folder, runtime="worker") as ws:
        ws.exec("import app_settings; 1 / 0")
        assert internals(ws).runtime.edited_modules() == []
        write_settings("newer")
        assert internals(ws).runtime.edited_modules() == [str(folder / "app_settings.py")]
