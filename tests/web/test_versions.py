"""Every link to a value opens the very version, and a comparison says what it compared."""

import random
import re
from contextlib import ExitStack, suppress
from itertools import pairwise

import pytest
from support import commands, thorough

import coldboot
from coldboot.web.rendering import clock

pytestmark = pytest.mark.on_each_store


def lineage(viewer, page):
    """The direct inputs, each with the text of the page that its link opens."""
    elements, found = viewer.get(page).page.elements, {}
    for (_, item), (_, link) in pairwise(elements):
        if item.get("class") == "depth-1" and "href" in link:
            found[re.search("name=(\\w+)", link["href"])[1]] = viewer.get(link["href"]).text
    return found


def value_in(text):
    return int(re.search(r"int (-?\d+)", text)[1])


@pytest.mark.parametrize("seed", thorough.beyond(1, range(6), "system"))
def test_each_lineage_link_of_a_random_history_opens_the_value_that_was_read(viewer, ws, seed):
    chance, read, names = random.Random(seed), {}, list("abcd")
    ws.exec("a, b, c, d = 1, 2, 3, 4")
    ws.derive("e", "e = a * 1000 + b")
    with ExitStack() as stack:
        branches = {"main": ws}
        for step in range(45):
            here, name, act = branches[chance.choice(sorted(branches))], chance.choice("xy"), chance.random()
            with suppress(coldboot.Conflict, coldboot.Refused):
                if act < 0.62:
                    target, inputs = chance.choice(names), chance.sample([*names, "e"], 2)
                    cell = here.exec(
                        f"print({', '.join(inputs)}); {target} = ({' + '.join(inputs)}) % 97 + {step * 100}"
                    )
                    read[target, cell.seq] = dict(zip(inputs, map(int, cell.stdout.split()), strict=True))
                elif act < 0.68:
                    here.undo() if step > 12 else None
                elif name not in branches:
                    branches[name] = stack.enter_context(here.fork(name))
                elif act < 0.9 and here is not branches[name]:
                    here.merge(name, prefer="theirs")
                else:
                    ws.drop(name)
                    del branches[name]
    viewer.crawl(lambda page: "compare" not in page or chance.random() < 0.3)
    for (name, seq), inputs in read.items():
        shown = lineage(viewer, f"variable?name={name}&at={seq}")
        assert {each: value_in(shown[each]) for each in inputs} == inputs, (name, seq)


def test_the_first_version_of_a_derived_value_stays_what_it_was(viewer, ws):
    ws.exec("r = 2")
    first = ws.derive("d", "d = r * 10").seq
    ws.exec("r = 3")
    used = ws.exec("u = d + 1").seq
    assert value_in(viewer.get("variable", name="d", at=first).text) == 20
    assert value_in(lineage(viewer, f"variable?name=u&at={used}")["d"]) == 30
    [link] = [each for each in viewer.get("variables").page.links() if "name=d" in each]
    assert value_in(viewer.get(link).text) == 30 and value_in(lineage(viewer, link)["r"]) == 3


def test_a_derived_value_that_was_built_in_the_middle_of_a_cell_is_shown_as_it_was_read(viewer, ws):
    ws.exec("r = 2")
    ws.derive("d", "d = r * 10")
    for code, read in (("r += 5; u = d", 70), ("r = 8; u = d; r = 9", 80), ("u = d; r = 1", 90)):
        assert value_in(lineage(viewer, f"variable?name=u&at={ws.exec(code).seq}")["d"]) == read


def test_direct_inputs_come_first_and_a_cut_is_marked(viewer, ws):
    ws.exec("acc = 0; fudge = 1")
    for _ in range(35):
        ws.exec("acc += 1")
    ws.exec("total = acc + fudge")
    found = ws.vars.why("total")
    assert ([each.name for each in found.lineage[:3]], found.lineage_is_cut) == (["acc", "fudge", "acc"], True)
    assert "It goes further back" in viewer.get("variable", name="total").text


def test_a_run_is_credited_with_its_own_changes_alone(viewer, ws, folder):
    with coldboot.open(folder, actor="bo") as bo, bo.fork("side") as side:
        side.exec("theirs = 1")
        run = ws.boot().run
        bo.kv.put("meanwhile", 1)
        ws.exec("ours = 1")
        side.exec("theirs = 2")
    [link] = [each for each in viewer.get("run", id=run).page.links() if "compare" in each]
    assert re.findall(r"(?:added|removed|changed) (\w+) (?:variable|key)", viewer.get(link).text) == ["ours"]
    assert commands.coldboot("diff", run).stdout == "+ ours: int 1\n"


def test_points_are_taken_as_they_are_printed_and_both_sides_are_named(viewer, ws):
    run = ws.boot().run
    entry = ws.journal.show(ws.kv.put("a", 1)).entry
    with ws.fork("side") as side:
        ws.handoff()
        last = side.kv.put("a", 2)
    for spelled in (
        f"#{entry.seq}",
        f"entry {entry.seq}",
        run,
        f"Run {run}",
        f"{entry.at:%Y-%m-%d %H:%M:%S}Z",
        clock(entry.at),
        clock(entry.at, "%Y-%m-%d"),
    ):
        assert ws.diff(spelled, "side").text == "~ key a: 1 -> 2", spelled
    assert re.search(
        f"From ?main after entry {entry.seq}.*To ?side after entry {last}",
        viewer.get("compare", a=f"#{entry.seq}", b="side").text,
    )
    assert ws.diff("2001-01-01", "main").text == "+ key a: 1"
    with pytest.raises(coldboot.NotFound):
        ws.diff("2001-13-45", "main")


def test_a_windows_chart_has_the_turns_of_its_own_branch(viewer, ws):
    ws.context(budget=300).add("Hello")
    with ws.fork("side") as side:
        ws.context().render(), side.context().render(), side.context().render()
    for branch in ("main", "side"):
        own = {f"#{each.seq}" for each in ws.journal.entries(kind="context.render") if each.branch == branch}
        assert set(re.findall(r"#\d+(?=:)", viewer.get("context", branch=branch).text)) == own


def test_a_variable_shows_its_own_figure_and_text_without_escapes(viewer, ws):
    ws.exec("from matplotlib.figure import Figure\na, b = Figure(), Figure(); a.suptitle('A'); b.suptitle('B'); None")
    assert [each["alt"] for tag, each in viewer.get("variable", name="b").page.elements if each.get("alt")] == ["B"]
    ws.vars["paths"] = ["C:\\it's"]
    assert '"C:\\it\'s"' in viewer.get("variable", name="paths").text
