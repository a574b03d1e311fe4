"""What is kept at commit time for people to look at: pictures of figures, and the heads of tables."""

import io

import pytest
from PIL import Image
from support import thorough

import coldboot
from coldboot.base.errors import Damaged
from coldboot.workspace.internals import internals

pyplot = pytest.importorskip("matplotlib.pyplot")


@pytest.fixture(autouse=True)
def no_open_figures():
    yield
    pyplot.close("all")


def drawn(ws, code):
    cell = ws.exec(code)
    assert cell.ok, cell.error
    return ws.journal.show(cell.seq).parts.get("figures", [])


def titles(ws, code):
    return [each["title"] for each in drawn(ws, code)]


@pytest.mark.parametrize("runtime", thorough.beyond(1, ["inline", "worker"], "system"))
def test_a_figure_is_pictured_by_each_cell_that_draws_on_it_and_by_no_other(either):
    (figure,) = drawn(either, "import matplotlib.pyplot as plt\nplt.plot([1, 3, 2]); plt.title('Sales'); None")
    assert figure["title"] == "Sales"
    assert Image.open(io.BytesIO(internals(either).store.blob(figure["png"]))).format == "PNG"
    assert titles(either, "x = 1") == []
    assert titles(either, "plt.plot([2, 2, 2]); None") == ["Sales"]
    assert titles(either, "fig, ax = plt.subplots(); ax.set_title('Closed'); plt.close(fig)") == ["Closed"]
    assert titles(either, "fig") == ["Closed"]
    assert either.exec("len(fig.axes)").changed == []
    assert either.journal.verify().ok


def test_the_hosts_own_figure_is_not_pictured_and_one_that_cannot_be_drawn_is_named(ws):
    pyplot.plot([1, 2])
    assert drawn(ws, "x = 1") == []
    code = r"from matplotlib.figure import Figure; bad = Figure(); _ = bad.suptitle('$\\nonsense$')"
    assert drawn(ws, code) == [{"title": r"$\nonsense$", "png": None, "names": ["_", "bad"]}]


def test_a_figure_that_is_saved_and_closed_is_kept_once(ws):
    loop = (
        "for name in 'AB':\n plt.plot([1, 2]); plt.title(name); plt.savefig('a.png'); plt.savefig('a.svg'); plt.close()"
    )
    found = drawn(ws, f"import matplotlib.pyplot as plt\n{loop}")
    assert [(each["title"], bool(each["png"])) for each in found] == [("A", True), ("B", True)]
    assert titles(ws, "plt.plot([1]); plt.title('Open'); plt.savefig('a.png')") == ["Open"]
    assert titles(ws, "plt.title('Later'); plt.savefig('a.png'); plt.clf(); plt.close()") == ["Later"]


def test_closing_figures_writes_no_variable_and_pictures_none_again(ws):
    ws.exec("import matplotlib.pyplot as plt")
    code = "a, ax = plt.subplots(); ax.set_title('A')\nb = plt.figure(); b.suptitle('B'); None"
    assert [(each["title"], each["names"]) for each in drawn(ws, code)] == [("A", ["a", "ax"]), ("B", ["b"])]
    closing = ws.exec("plt.close('all')")
    assert (closing.changed, "figures" in ws.journal.show(closing.seq).parts) == ([], False)


def test_a_picture_outlives_gc_and_export_and_goes_with_its_entry(ws, folder):
    (figure,) = drawn(ws, "import matplotlib.pyplot as plt\nplt.bar('a', 1); None")
    seq = ws.journal.entries()[-1].seq
    ws.gc(keep_days=0)
    ws.export("all.coldboot")
    (folder / "copy").mkdir()
    coldboot.import_("all.coldboot", folder / "copy", trust=True)
    with coldboot.open(folder / "copy") as copy:
        assert internals(copy).store.blob(figure["png"]) == internals(ws).store.blob(figure["png"])
    ws.journal.erase(seq)
    with pytest.raises(Damaged):
        internals(ws).store.blob(figure["png"])


@pytest.mark.parametrize(
    ("value", "columns", "index", "first"),
    [
        ("pandas.DataFrame({'n': range(5000), 's': 'a'}).set_index('s')", ["n"], ["a"] * 10, ["0"]),
        ("pandas.Series(pandas.to_datetime(['2026-01-02', None]))", [""], ["0", "1"], ["2026-01-02 00:00:00"]),
        ("polars.DataFrame({'s': ['x y'], 'f': [None]})", ["s", "f"], None, ["x y", "None"]),
        (r"polars.Series('s', ['C:\\it\'s\n'])", [""], None, ["C:\\it's\n"]),
        ("pyarrow.table({'n': range(50)})", ["n"], None, ["0"]),
        ("numpy.ones((30, 30))", list(map(str, range(20))), None, ["1.0"] * 20),
    ],
)
def test_a_table_keeps_its_head(ws, value, columns, index, first):
    cell = ws.exec(f"import {value.partition('.')[0]}\nt = {value}")
    (head,) = (each.value["outline"]["head"] for each in ws.journal.show(cell.seq).writes if each.key == "t")
    assert (head["columns"], head["index"], head["rows"][0]) == (columns, index, first)
    assert len(head["rows"]) <= 10
