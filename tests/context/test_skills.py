import os
import shutil
import sys
from hashlib import sha256
from pathlib import Path

import pytest
from support import processes
from support.commands import coldboot as run
from support.commands import json_of
from support.skills import write_skill

import coldboot
from coldboot.base.errors import BadInput, LoadError, NotFound, Refused
from coldboot.store.kinds import Facts
from coldboot.workspace.internals import internals

SHAPES = '''
from __future__ import annotations
import os
from dataclasses import dataclass

__all__ = ["Point", "double", "UNITS"]
with open(os.path.join(os.path.dirname(__file__), ".imported"), "a") as file:
    print(os.getpid(), file=file)
UNITS = ["cm"]

@dataclass
class Point:
    x: int

def double(x: int, *, times=2) -> Point:
    """Scale a length.

    More than a prompt needs."""
    return Point(x * times)
'''


@pytest.fixture
def shapes():
    return write_skill("shapes", code=SHAPES)


def importers(skill):
    return list(map(int, (skill / ".imported").read_text().split())) if (skill / ".imported").exists() else []


def value(ws, code):
    cell = ws.exec(code)
    return cell.value if cell.ok else cell.error.type


def test_loading_gives_the_body_the_files_and_what_cells_can_use(ws, shapes):
    for name in ("scripts/run.py", "scripts/__pycache__/run.pyc", "reference.md", ".DS_Store"):
        (shapes / name).parent.mkdir(exist_ok=True)
        (shapes / name).touch()
    skill = ws.skills.load("shapes")
    assert (skill.description, skill.body) == ("About shapes.", "How to shapes.")
    assert (skill.resources, skill.exports) == (["reference.md", "scripts/run.py"], ["Point", "double", "UNITS"])
    assert skill.text == (
        "Skill shapes. Its paths start from .agents/skills/shapes/.\n\nHow to shapes.\n\nCells can use:\n"
        "- class Point\n- double(x: int, *, times=2) -> Point: Scale a length.\n- UNITS\n\n"
        "Files to read as needed: reference.md, scripts/run.py"
    )
    assert ws.skills.active() == [skill]


def test_loading_is_journaled_once_with_the_hashes_of_its_files(ws, shapes):
    skill = ws.skills.load("shapes")
    assert ws.skills.load("shapes") == skill
    assert [(entry.seq, entry.kind) for entry in ws.journal.entries()] == [(skill.seq, "skill.load")]
    hashes = {name: sha256((shapes / name).read_bytes()).hexdigest() for name in ("SKILL.md", "injection.py")}
    assert vars(internals(ws).store.facts(skill.seq, Facts)) == {"skill": "shapes", "sha256": hashes}
    assert ws.journal.verify().ok


def test_code_runs_only_in_the_runtime_and_only_once_a_cell_uses_it(either, runtime, shapes):
    either.skills.list()
    assert value(either, "double") == "NameError"
    either.skills.load("shapes")
    either.skills.active(), either.boot(), either.journal.verify()
    assert (value(either, "len([1])"), value(either, "other"), importers(shapes)) == ("1", "NameError", [])
    assert (value(either, "double(2)"), value(either, "UNITS")) == ("Point(x=4)", "['cm']")
    assert [pid == os.getpid() for pid in importers(shapes)] == [runtime == "inline"]
    assert (list(either.vars), value(either, "dataclass")) == ([], "NameError")


def test_a_new_process_finds_the_skill_active_and_its_objects_whole(folder, runtime, shapes):
    first_life = """
        import coldboot, sys
        from support.processes import die
        ws = coldboot.open(runtime=sys.argv[1])
        ws.skills.load("shapes")
        assert ws.exec("point = double(2); alias = double\\ndef grow(): return double(5).x").ok
        die()
    """
    processes.run(folder, first_life, runtime, status=processes.KILLED)
    with coldboot.open(runtime=runtime) as ws:
        assert [skill.name for skill in ws.skills.active()] == ["shapes"]
        assert value(ws, "point == Point(4), alias is double, grow()") == "(True, True, 10)"
        assert (ws.exec("point").changed, ws.vars["point"].x, ws.vars["grow"]()) == ([], 4, 10)


def test_changed_files_take_effect_only_when_the_skill_is_loaded_again(either, runtime, shapes):
    either.skills.load("shapes")
    either.exec("point = double(1)")
    write_skill("shapes", code=SHAPES.replace("times=2", "times=3").replace(', "UNITS"', ""))
    assert [(skill.changed, "UNITS" in skill.exports) for skill in either.skills.active()] == [(True, True)]
    with coldboot.open(runtime=runtime) as fresh:
        assert value(fresh, "double(1).x") == "2"
    assert not either.skills.load("shapes").changed
    assert (value(either, "point == Point(2), double(1).x"), value(either, "UNITS")) == ("(True, 3)", "NameError")
    either.undo()
    assert value(either, "double(1).x, UNITS") == "(2, ['cm'])"


def test_a_skill_whose_folder_is_gone_stays_active_until_it_is_unloaded(ws):
    skill = write_skill("gone", code="__all__ = ['answer']; answer = 42")
    ws.skills.load("gone")
    shutil.rmtree(skill)
    ws.gc(keep_days=0)
    kept = ws.skills.load("gone")
    assert (kept.body, kept.changed, value(ws, "answer")) == ("How to gone.", True, "42")
    assert (ws.skills.unload("gone"), ws.skills.unload("gone"), ws.skills.active()) == (True, False, [])


def test_unloading_withdraws_the_exports_and_loses_no_variable(either, shapes):
    either.skills.load("shapes")
    either.exec("point = double(1)")
    either.skills.unload("shapes")
    assert value(either, "double") == "NameError"
    assert "from a skill that is not active" in either.exec("point").error.message
    with pytest.raises(LoadError):
        either.vars["point"]
    either.skills.load("shapes")
    assert value(either, "point") == "Point(x=2)"


def test_active_skills_fork_and_merge_with_their_branch(ws, shapes):
    write_skill("other", code="__all__ = ['answer']; answer = 42")
    side = ws.fork("side")
    side.skills.load("other"), side.skills.load("shapes"), ws.skills.load("shapes")
    assert (value(side, "answer"), value(ws, "answer")) == ("42", "NameError")
    ws.merge("side")
    assert ([skill.name for skill in ws.skills.active()], value(ws, "answer")) == (["other", "shapes"], "42")


def test_a_replay_has_the_skills_that_the_run_had(ws, shapes):
    page = ws.boot()
    ws.skills.load("shapes")
    assert value(ws, "point = double(1); point") == "Point(x=2)"
    ws.skills.unload("shapes")
    ws.handoff()
    assert ws.replay(page.run, confirm=True).divergences == []


def test_a_skill_finds_its_files_after_the_project_has_moved(folder):
    write_skill("here", root="old/.agents/skills", code="__all__ = ['where']; where = __file__")
    write_skill("mine", root=Path.home() / ".agents/skills", code="__all__ = ['home']; home = __file__")
    with coldboot.open("old") as ws:
        ws.skills.load("here"), ws.skills.load("mine")
    with coldboot.open(shutil.move("old", "new")) as ws:
        files = f"{folder}/new/.agents/skills/here/injection.py", f"{Path.home()}/.agents/skills/mine/injection.py"
        assert value(ws, "where, home") == repr(files)


def test_code_that_fails_or_hangs_costs_only_the_cell_that_used_it(either):
    write_skill("fails", code="__all__ = ['broken']\nbroken = {}['key']")
    write_skill("hangs", code="__all__ = ['stuck']\nwhile True: pass")
    either.skills.load("fails"), either.skills.load("hangs")
    error = either.exec("x = 1; broken").error
    assert (error.type, "injection.py" in error.hint) == ("LoadError", True)
    assert error.message == "The code of skill 'fails' failed on line 2: KeyError: 'key'"
    assert either.exec("stuck", timeout=0.2).error.type == "TimeoutError"
    assert (value(either, "1 + 1"), list(either.vars)) == ("2", [])


def test_exports_work_in_threads_and_with_await(either):
    write_skill("later", code="__all__ = ['fetch', 'one']\nasync def fetch(): return 7\ndef one(): return 1")
    either.skills.load("later")
    either.exec("from concurrent.futures import ThreadPoolExecutor")
    assert value(either, "ThreadPoolExecutor().submit(lambda: one()).result(), await fetch()") == "(1, 7)"


def test_a_skill_written_for_cave_agent_loads_without_it(either):
    code = """
        from cave_agent.runtime import Function, Type, Variable
        class Lamp: pass
        def switch(on): return not on
        __exports__ = [
            Function(switch, description="Flip it"), Type(Lamp), Variable(name="rooms", value=["hall"]), Variable("out")
        ]
    """
    write_skill("home", code=code)
    assert "- switch(on): Flip it" in either.skills.load("home").text
    assert value(either, "switch(True), Lamp.__name__, rooms, out") == "(False, 'Lamp', ['hall'], None)"
    assert "cave_agent" not in sys.modules


@pytest.mark.parametrize("holder", ["a stored variable", "provided by the host", "exported by skill 'first'"])
def test_a_skill_cannot_take_a_name_that_is_in_use(ws, shapes, holder):
    write_skill("first", code="__all__ = ['UNITS']; UNITS = 1")
    if "variable" in holder:
        ws.vars["UNITS"] = 1
    else:
        ws.provide("UNITS", 1) if "host" in holder else ws.skills.load("first")
    with pytest.raises(Refused, match=holder):
        ws.skills.load("shapes")
    assert (value(ws, "UNITS"), value(ws, "double")) == ("1", "NameError")


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("def f(:", "not valid Python"),
        ("def f(): pass", "does not say what it exports"),
        ("__all__ = dir()", "by running code"),
        ("__all__ = ['a']\n__all__ += ['b']", "by running code"),
        ("__all__ = ['not a name']", "line 1 that is not a name"),
        ("__all__ = ['open']", "built into Python"),
        (f"__all__ = {[f'n{n}' for n in range(501)]}", "over 500 names"),
        ("__all__ = []\nx = " + "1+" * 100_000 + "1", "nested too deeply"),
        ("__all__ = []\nTOKEN = 'ghp_" + "a1B2c3" * 6 + "'", "holds a secret"),
    ],
    ids=range(9),
)
def test_code_that_cannot_be_exported_is_refused_with_its_cause(ws, code, cause):
    write_skill("bad", code=code)
    with pytest.raises(BadInput, match=cause):
        ws.skills.load("bad")
    assert ws.journal.entries() == []


def test_a_secret_in_the_instructions_is_not_stored(ws):
    write_skill("leaky", "---\ndescription: d\n---\nUse ghp_" + "a1B2c3" * 6)
    with pytest.warns(coldboot.SecretWarning):
        ws.skills.load("leaky")
    assert ws.skills.active()[0].body == "Use [redacted: GitHub token]"


def test_erasing_its_entry_ends_a_skill_and_it_can_be_loaded_again(ws, shapes):
    ws.journal.erase(ws.skills.load("shapes").seq)
    assert (ws.skills.active(), value(ws, "UNITS")) == ([], "NameError")
    ws.skills.load("shapes")
    assert value(ws, "UNITS") == "['cm']"


def test_a_misspelt_name_suggests_the_right_one(ws, shapes):
    with pytest.raises(NotFound) as caught:
        ws.skills.load("Shaeps")
    assert caught.value.hint == "Did you mean 'shapes'?"


def test_the_commands_list_load_and_unload(folder, shapes):
    write_skill("broken", "No front matter.")
    listed = run("skills", "list")
    assert ("About shapes." in listed.stdout, "Skipped: .agents/skills/broken" in listed.stderr) == (True, True)
    assert not (folder / ".coldboot").exists()
    assert "How to shapes." in run("skills", "load", "shapes").stdout
    assert (json_of("skills", "list")["active"], importers(shapes)) == (["shapes"], [])
    assert run("exec", "-c", "double(4).x").stdout == "8\n"
    write_skill("shapes", code=SHAPES + "# edited")
    assert "active, changed" in run("skills", "list").stdout
    run("skills", "unload", "shapes")
    run("skills", "unload", "shapes", status=1)
    run("skills", "load", "absent", status=2)


def test_reading_a_member_of_an_exported_enum_changes_nothing(either, runtime):
    write_skill("modes", code="import enum\n__all__ = ['Mode']\nMode = enum.Flag('Mode', 'READ WRITE')")
    either.skills.load("modes")
    either.exec("one = Mode.READ; both = [Mode.READ | Mode.WRITE]")
    with coldboot.open(runtime=runtime) as fresh:
        cell = fresh.exec("one is Mode.READ, both == [Mode(3)]")
    assert (cell.value, cell.changed) == ("(True, True)", [])


def test_diff_and_undo_name_the_skill(ws, shapes):
    start = ws.kv.put("key", 1)
    ws.skills.load("shapes")
    assert [(each.kind, each.name, each.change) for each in ws.diff(start, "main").changes] == [
        ("skill", "shapes", "added")
    ]
    assert (ws.undo().names, ws.skills.active()) == (["shapes"], [])
