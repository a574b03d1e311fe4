"""What users stored with a release opens, whole, in this version: as files, as an export, and on PostgreSQL."""

import json
import re
import shutil
import tarfile
from decimal import Decimal
from pathlib import Path

import pytest
from support import kept, postgres, processes
from support.clones import Clone
from support.commands import coldboot as command
from support.manual import ROOT, shell, with_the_release

import coldboot
from coldboot.agent.routing import report
from coldboot.store.kinds import Facts, may_have

# An import warns of what it may lack, and Python 3.12 of unpacking with no filter.
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore:Python 3.14 will")
VALUES = {
    "orders, first is orders[0], total(orders), cents": "([Order(cents=250), Order(cents=1999)], True, 2249, 2249)",
    "size is Size.SMALL, double(4), str(day), xml.dom.__name__": "(True, 8, '2026-01-02', 'xml.dom')",
    "int(grid.sum()), len(noise), table.to_dict('list')['city']": "(59997, 40000, ['Oslo', 'Lima'])",
    "str(boxed['price']), list(boxed_table.city)": "('2.50', ['Oslo', 'Lima'])",
    "lines, slugify('a b'), from_merged, answer": "(4, 'a-b', True, 'shipped')",
}


@pytest.fixture(params=kept.ARCHIVES, ids=lambda archive: archive.name.removesuffix(".tar.xz"))
def project(request, folder):
    shutil.unpack_archive(request.param, folder)
    return folder / "project"


def as_an_export(project, monkeypatch):
    shutil.rmtree(project / ".coldboot/state")
    coldboot.import_("export.coldboot", project, trust=True)


def on_postgresql(project, monkeypatch):
    shutil.rmtree(project / ".coldboot/state")
    server = postgres.shared()
    database = server.new_database()
    shell(postgres.programs() / "psql", "--file=postgres.sql", server.url(database=database))
    monkeypatch.setenv("COLDBOOT_STORE", server.url("kept", database=database))


@pytest.mark.parametrize("move", [None, as_an_export, pytest.param(on_postgresql, marks=pytest.mark.system)])
def test_it_opens_whole_verifies_and_carries_on(project, move, monkeypatch):
    if move:
        move(project, monkeypatch)
    monkeypatch.chdir(project)
    with coldboot.open(project, actor="ada", create=False) as ws:
        recorded = json.loads((project.parent / "contents.json").read_text())
        found = kept.contents(ws)
        del found["entries"][len(recorded["entries"]) :]  # an import or a migration may add its own
        assert found == recorded
        audit = ws.seals.verify(project.parent / "last.seal", keys=project.parent / "trusted.keys", level="witnessed")
        assert audit.ok, audit.problems

        assert "Look back" in ws.boot().text
        assert {code: ws.exec(code).value for code in VALUES} == VALUES
        assert [ws.exec(name).error.type for name in ("handle.read()", "boxed_function")] == ["NotStored", "Untrusted"]
        assert ws.notes.recall("refund").notes[0].id == "totals"
        assert ws.effects.once("pay:1", lambda cents: 1 / 0, (250,)) == {"paid": Decimal("2.5")}
        with pytest.raises(coldboot.EffectUnknown):
            ws.effects.once("pay:4", print)
        assert report(ws, kind="shipping").passed == 1
        assert ws.guards.test("grep -r x .").message
        assert ws.merge("kept").names == ["from_kept"]
        ws.undo()
        ws.handoff()
    for line in ("status", "habits", "routine list", "gc", "verify"):
        command(*line.split())


@pytest.mark.system
@pytest.mark.cold
@pytest.mark.on_files
def test_a_release_that_still_has_it_open_cannot_erase_what_this_version_stores(folder):
    program = """
        ws = coldboot.open()
        ws.notes.add("Soon gone", id="gone")
        input("open\\n")
        try:
            ws.notes.forget("gone")
        except coldboot.Error as error:
            print(error)
    """
    with processes.start(folder, with_the_release(folder, program)) as release:
        assert release.stdout.readline() == "open\n"
        with coldboot.open() as ws:
            assert ws.exec("import os; texts = [os.urandom(500).hex() for _ in range(500)]").ok
        assert "restart this program" in release.communicate("\n")[0]
    with coldboot.open() as ws:
        ws.notes.forget("gone")
        assert (len(ws.vars["texts"]), ws.journal.verify().problems) == (500, [])


def test_its_receipt_verifies_by_itself(project):
    fact = coldboot.verify_receipt(Path("table.receipt"), keys=Path("trusted.keys"), nonce="audit", level="quoted")
    assert fact.name == "table"


def test_a_fresh_clone_boots_from_its_mirror(project):
    shutil.rmtree(project / ".coldboot/state")
    Clone(project).git("init", "-q")
    with coldboot.open(project) as ws:
        assert ws.notes.get("lima").text == "Lima is very dry"
        assert [task.title for task in ws.tasks.list()].count("Say goodbye") == 1
        assert ws.effects.once("pay:1", lambda cents: 1 / 0, (250,)) == {"paid": Decimal("2.5")}


def test_every_fact_that_was_stored_is_declared(project):
    """Erasure looks for a fact such as `quotes` only in the kinds that declare it."""
    with coldboot.open(project, create=False) as ws:
        stored = {(entry.kind, fact) for entry in ws.journal.entries() for fact in ws.journal.show(entry.seq).facts}
    assert {(kind, fact) for kind, fact in stored if not may_have(kind, fact) and not hasattr(Facts, fact)} == set()


def test_the_format_lists_every_kind_of_entry_that_was_kept_and_a_release_keeps_them_all():
    table = (ROOT / "docs/format.md").read_text().partition("<!-- kinds:")[2].partition("<!-- end of kinds")[0]
    listed = set(re.findall(r"^\| `([\w.]+)`", table, re.MULTILINE))
    with tarfile.open(kept.ARCHIVES[-1]) as tar:
        stored = {line.split()[1] for line in json.load(tar.extractfile("contents.json"))["entries"]}
    assert stored <= listed
    assert stored == listed or "## Unreleased" in (ROOT / "CHANGELOG.md").read_text()
