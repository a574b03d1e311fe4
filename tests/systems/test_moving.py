"""What one system stored, the other reads. These run on Linux, and start Windows' Python under Wine."""

import subprocess
import sys

import pytest
from support import programs
from support.clones import Remote
from support.manual import ROOT
from support.systems import on_linux

pytestmark = [pytest.mark.system, pytest.mark.timeout(900), on_linux("Wine runs there")]
PYTHONS = {"linux": sys.executable, "windows": ROOT / "scripts/windows"}
WORK = """
import coldboot, pathlib
pathlib.Path("src").mkdir()
pathlib.Path("src/app.py").write_bytes(b"one\\r\\n")
with coldboot.open(actor="ada") as ws:
    ws.boot("Ship it")
    saved = ws.files.save()
    ws.kv.put("saved", saved)
    assert ws.exec("import numpy, pandas\\nframe = pandas.DataFrame({'n': numpy.arange(100_000)})").ok
    assert ws.exec("def total(): return int(frame.n.sum())\\ntexts = [f'é {n}' * 99 for n in range(999)]").ok
    ws.effects.once("pay:1", abs, (-5,))
    ws.notes.add("Totals leave out refunds: 日本語", id="totals", evidence=["src/app.py"])
    ws.handoff("Shipped the totals")
    ws.export("../moved.coldboot", files=True)
"""
IMPORTED = """
import coldboot
coldboot.import_("../moved.coldboot", ".", trust=True)
with coldboot.open() as ws:
    assert ws.journal.verify().problems == []
    assert ws.exec("total(), texts[-1][:5]").value == "(4999950000, 'é 998')"
    assert ws.effects.once("pay:1", lambda cents: 1 / 0, (-5,)) == 5
    assert ws.files.read("src/app.py", at=ws.kv.get("saved").value) == b"one\\r\\n"
    assert ws.exec("frame['n'] += 1").ok and ws.journal.verify().ok
"""
CLONED = """
import coldboot, warnings
warnings.simplefilter("error", coldboot.MirrorWarning)
with coldboot.open() as ws:
    assert "Shipped the totals" in ws.boot().text
    assert ws.notes.get("totals").text == "Totals leave out refunds: 日本語"
    assert ws.effects.once("pay:1", lambda cents: 1 / 0, (-5,)) is not None
"""


def run(system, folder, program):
    folder.mkdir(exist_ok=True)
    (script := folder.parent / "program.py").write_text(program)
    done = subprocess.run([PYTHONS[system], script], cwd=folder, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(("here", "there"), [("linux", "windows"), ("windows", "linux")])
def test_an_export_opens_and_a_clone_boots_on_the_other_system(folder, here, there):
    programs.need("wine")
    remote = Remote(folder)
    run(here, remote.first.path, WORK)
    remote.first.share()
    run(there, folder / "imported", IMPORTED)
    clone = remote.clone("second", f"--config=core.autocrlf={there == 'windows'}")
    assert (b"\r\n" in clone.files()[0].read_bytes()) == (there == "windows")
    run(there, clone.path, CLONED)
    assert clone.changes() == []
