"""Leaves the project in FOLDER/first and what it hands out in FOLDER, and prints the fields that it saw."""

import os
import sys
from pathlib import Path

from support.clones import Remote
from support.tour import agents, daily, driving, sealing, serving

folder = Path(sys.argv[1]).resolve()
(folder / "home").mkdir()
os.environ.update(COLDBOOT_ACTOR="ada", COLDBOOT_SEMANTIC="off", HOME=str(folder / "home"))
remote = Remote(folder)
os.chdir(remote.first.path)
daily.set_up()
daily.cells_and_versions()
daily.files()
daily.effects()
daily.memory()
daily.context()
daily.evidence()
daily.coding_client(remote.first)
daily.conversations()
daily.reviews()
daily.another_clone(remote)
agents.in_the_sandbox()
agents.tasks()
agents.plug_in()
serving.tenants()
serving.frameworks()
agents.routines()
agents.workers()
daily.runs()
daily.upkeep()
sealing.seals(folder)
print(*sorted(driving.fields), sep="\n")
