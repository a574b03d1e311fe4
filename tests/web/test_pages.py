"""What the pages say, read over HTTP."""

import os
import re
import struct
import subprocess
import zlib
from datetime import timedelta

import pytest
from support import commands, processes
from support.scripted import Scripted

import coldboot
from coldboot.base.errors import Refused
from coldboot.jobs import records
from coldboot.seals.keyring import Keyring
from coldboot.store.kinds import Facts, Kind
from coldboot.web import journal
from coldboot.web.app import PAGES
from coldboot.web.figures import PNG_SIGNATURE, checked_png, png_chunk
from coldboot.web.rendering import Chart, ShownColumn
from coldboot.workspace.internals import internals

DRAW = "from matplotlib.figure import Figure\nfigure = Figure(figsize=(2, 1)); figure.subplots().set_title('Sales')"


def follow(viewer, page):
    """The text of a page, and of those after it."""
    while page is not None:
        found = viewer.get(page).page
        yield found.text
        page = next(iter(found.links(rel="next")), None)


@pytest.mark.on_each_store
def test_an_empty_workspace_has_only_the_pages_that_it_can_use_and_says_how_to_begin(viewer, ws):
    pages = viewer.crawl()
    assert pages.keys() == {"", "memory", "timeline", "compare", "seals"}
    ws.exec("total = 1")
    assert ("variables" in viewer.crawl(), "figures" in viewer.crawl()) == (True, False)
    assert "Nothing needs you" in pages[""].text and "coldboot seal" in pages["seals"].text


@pytest.mark.on_each_store
def test_every_link_leads_somewhere_after_undo_drop_erasure_and_gc_and_reading_writes_nothing(viewer, ws, ask, doubt):
    ws.boot("Count the sales.")
    secret = ws.exec("sales = ['hunter' + str(2)]; print(sales)").seq
    ws.exec("sales = [1, 2]")
    ws.exec("total = sum(sales)")
    ws.exec("1 / 0")
    ws.derive("double", "double = total * 2")
    with ws.fork("try") as other:
        other.exec("extra = total + 1")
        other.exec("total += extra")
    ws.merge("try")
    ws.drop("try")
    ws.undo()
    ws.exec("del sales")
    ws.kv.put("rate", {"eur": 1})
    ws.records.add("sales", [{"n": 1}])
    ws.notes.forget(ws.notes.add("hunter2 again").id)
    window = ws.context(budget=300)
    window.add("Hello")
    window.render()
    coldboot.Agent(ws, [Scripted("answer = 1")]).run("Say one.")
    erased = [secret, ask("a", "hunter2")["shown"], doubt()["shown"], ws.soul.propose("hunter2.", reason="It.").seq]
    ws.handoff("Counted.")
    for seq in [*erased, *(each.seq for each in ws.journal.entries() if each.kind.startswith("agent."))]:
        ws.journal.erase(seq)
    ws.gc(keep_days=0)
    before = ws.journal.entries()
    pages = viewer.crawl()
    assert not [page for page, answer in pages.items() if "hunter2" in answer.text]
    assert {f"entries/{each.seq}" for each in before} <= pages.keys()
    assert "been erased" in pages[f"entries/{secret}"].text
    assert ws.journal.entries() == before


def test_no_page_loads_a_value_runs_a_check_or_takes_in_the_mirror(viewer, ws, folder):
    subprocess.run(["git", "init", "-q"], check=True)
    ws.init()
    with (folder / ".coldboot/config.toml").open("a") as config:
        config.write('[checks.loud]\nrun = "touch ran"\n')
    ws.exec("class Loud:\n    def __reduce__(self): return open, ('ran', 'w')\nloud = Loud()")
    ws.derive("built", "open('ran', 'w').close(); built = 1")
    ws.notes.add("As it was.")
    for file in folder.glob(".coldboot/history/**/*.md"):
        file.write_text(file.read_text().replace("As it was.", "Edited by hand."))
    (folder / "ran").unlink()
    head = internals(ws).store.head()
    assert any(each.startswith("variable?name=loud") for each in viewer.crawl())
    assert viewer.get("memory", q="was").status == 200
    assert (os.path.exists("ran"), internals(ws).store.head()) == (False, head)


def test_the_pages_need_no_other_extra_and_none_of_the_users_libraries(ws, folder):
    ws.exec("import pandas; table = pandas.DataFrame({'n': [1]})")
    coldboot.Agent(ws, [Scripted("answer = 1")]).run("Say one.")
    ws.jobs.add(command=["true"])
    code = """
    import sys
    sys.modules.update(dict.fromkeys("pydantic_ai genai_prices dbos psycopg pandas numpy matplotlib".split()))
    import coldboot
    from support.viewer import serving
    with serving(coldboot.open()) as viewer:
        print(*viewer.crawl(lambda page: "before=" not in page and "entries/" not in page))
    """
    assert {"variable?name=table&at=1", "routines", "trends"} < set(processes.run(folder, code).split())


def test_an_unknown_id_or_a_bad_field_is_refused_by_name(viewer, ws):
    ws.exec("total = 1")
    ws.context(budget=100).add("Hello")
    for page, status, words in [
        ("entries/99", 404, "no entry 99"),
        ("entries/0", 404, "no entry 0"),
        ("entries/-1", 400, "not a whole number"),
        (f"entries/{'9' * 5000}", 400, "not a whole number"),
        ("entries/%D9%A1", 400, "not a whole number"),
        ("entries/1/figures/0", 404, "no figure 0"),
        ("entries/1/text?part=none", 404, "no part 'none'"),
        ("entries/99/text?part=code", 404, "no entry 99"),
        ("entries/99/figures/0", 404, "no figure"),
        ("run?id=r0", 404, "no run 'r0'"),
        ("run", 400, "has no id"),
        ("transcript?id=j0", 404, "'j0'"),
        ("effect?key=%00", 400, "cannot be printed"),
        ("effect?key=k", 404, "no effect 'k'"),
        ("variable?name=x", 404, "no variable 'x'"),
        ("variable?name=total&at=0", 404, "no variable 'total'"),
        ("variables?branch=b", 404, "'b' does not exist"),
        ("context?window=w", 404, "no window 'w'"),
        ("compare?a=1&b=99", 404, "no entry 99"),
        ("memory?q=a&budget=1e3", 400, "not a whole number"),
        ("timeline?kind=" + "k" * 2000, 400, "longer than"),
        ("static/../app.py", 404, "no such page"),
        ("static/%00", 404, "no such page"),
        ("nowhere", 404, "no such page"),
    ]:
        answer = viewer.get(page)
        assert (answer.status, words in answer.text) == (status, True), (page, answer.text)


@pytest.mark.on_each_store
def test_no_field_of_an_address_breaks_a_page(viewer, ws):
    ws.exec("total = 1")
    known = {"name": "total", "a": "0", "b": "1"}
    fields = [
        "start",
        "from",
        "line",
        "depth",
        "old",
        "new",
        "seq",
        "path",
        "id",
        "before",
        "after",
        "at",
        "done",
        "budget",
        "q",
        "topic",
        "prefix",
        "kind",
        "on",
        "actor",
        "run",
    ]
    for value in ("0", "9" * 18, "%'\"\\"):
        for page in PAGES:
            assert viewer.get(page[1:], **known | dict.fromkeys(fields, value)).status < 500, (page, value)
    assert viewer.get("memory", q='\0 "NEAR( *').status == 200


def test_the_overview_leads_with_all_that_waits(viewer, ws, folder, ask, doubt, monkeypatch):
    config = '[checks.old]\nrun = "true"\n[checks.red]\nrun = "false"\n[[guard]]\ncommand = "rm"\nsay = "No."\n'
    (folder / ".coldboot/config.toml").write_text(config)
    ws.check("old")
    (folder / "edited").write_text("since")
    ws.check("red")
    commands.coldboot("routine", "add", "report", "--cron", "* * * * *", "--", "false")
    commands.coldboot("routine", "run", "report", status=1)
    ws.jobs.add(command=["true"], queue="slow")
    code = "import coldboot; from support import processes; (ws := coldboot.open()).boot('Pay Bo.'); processes.die()"
    processes.run(folder, code, status=processes.KILLED)
    ask(), doubt()
    later = records.now() + timedelta(minutes=10)
    monkeypatch.setattr(records, "now", lambda: later)
    text = viewer.get().text
    expected = [
        *(
            "9 things need you",
            "Effect in doubt",
            "Needs your approval",
            "died",
            "Pay Bo.",
            "The routine report failed",
        ),
        *("The check old is stale", "The check red is failing", "Guards are off", "The routine report is overdue"),
        *("No worker serves the queue slow", "Entries per"),
    ]
    assert [each for each in expected if each not in text] == []
    assert sorted(expected, key=text.index) == expected
    assert re.search(r"report ?false ?overdue.*report@\S+ .*failed.*slow ?1 ?0 ?none", viewer.get("routines").text)


def test_a_worker_is_shown_alive_and_then_dead_with_no_new_entry(viewer, ws, folder):
    code = """
    import coldboot
    from coldboot.jobs.worker import Roster
    from coldboot.workspace.internals import internals
    ws = coldboot.open()
    Roster(internals(ws).store, "w1", ["default"], 2).keep()
    print(flush=True), input()
    """
    worker = processes.start(folder, code)
    worker.stdout.readline()
    text, pulse = viewer.get("routines").text, viewer.get("pulse").text
    processes.kill(worker)
    assert re.search("w1.*0 of 2 jobs.*alive", text)
    assert viewer.get("pulse").text != pulse
    assert "Worker w1 is dead" in viewer.get().text


def test_a_broken_config_is_a_concern_and_hides_no_request(viewer, folder, ask):
    ask()
    (folder / ".coldboot/config.toml").write_text("[checks\n")
    text = viewer.get().text
    assert "pay:1" in text and "config.toml" in text


def test_a_seal_is_shown_with_what_it_covers_until_it_no_longer_holds(viewer, ws):
    ws.kv.put("a", 1)
    ws.seals.seal()
    ws.kv.put("b", 2)
    viewer.check_all()
    assert re.search("Level ?Signed ?Entries covered ?1 ?Later entries not covered ?1", viewer.get("seals").text)
    with internals(ws).session.begin() as transaction:
        transaction.commit(Kind.named("seal"), "forged", Facts(seal="not a checkpoint"))
    viewer.check_all()
    assert "The seals cannot be confirmed" in viewer.get().text
    assert "Broken" in viewer.get("seals").text


def test_a_damaged_key_folder_is_named_and_hides_no_request(viewer, ws, ask):
    ws.seals.seal()
    ask()
    (Keyring().folder / "pinned").write_text("not a key")
    viewer.check_all()
    assert "pinned" in viewer.get("seals").text and "Signed" not in viewer.get().text
    assert "pay:1" in viewer.get().text


def test_branches_that_do_not_overlap_share_a_lane(ws):
    for name in "abcdefgh":
        ws.fork(name).kv.put(name, 1)
        ws.merge(name)
    with ws.fork("x") as x, ws.fork("y") as y:
        x.kv.put("x", 1), y.kv.put("y", 1)
    rows = journal.timeline_rows(internals(ws).store, ws.journal.entries()[::-1])
    assert {row.entry.branch: row.lane for row in rows} == {"main": 0, "y": 1, "x": 2} | dict.fromkeys("abcdefgh", 1)


def test_a_run_shows_its_boot_text_exactly(viewer, ws):
    ws.notes.add("Fish & <chips>  twice.")
    boot = ws.boot("Cook.")
    seq = ws.journal.entries(kind="boot")[0].seq
    ws.notes.add("Added later.")
    assert " ".join(boot.text.split()) in viewer.get("run", id=boot.run).text
    assert viewer.get(f"entries/{seq}/text", part="quoted").body.decode() == boot.text


def test_recall_is_what_the_agent_would_get(viewer, ws):
    ws.notes.extend({"text": f"Invoice {number} was paid late."} for number in range(40))
    recall = ws.notes.recall("late invoice", budget=120)
    text = viewer.get("memory", q="late invoice", budget=120).text
    assert " ".join(recall.text.split()) in text and f"{recall.left_out} left out" in text


def test_a_variable_has_its_preview_versions_and_lineage(viewer, ws):
    ws.exec("cities = ['Oslo', 'Lima']")
    first = ws.exec("import pandas; table = pandas.DataFrame({'city': cities, 'n': [1, 2]})").seq
    ws.exec("table.loc[1, 'n'] = 77")
    now, then = viewer.get("variable", name="table").text, viewer.get("variable", name="table", at=first).text
    assert ("Lima77" in now, "row 1: 2 -> 77" in now, "Lima2" in then) == (True, True, True)
    assert "cities" in now.partition("Lineage")[2]


def test_an_entry_has_its_code_output_and_diff_and_long_output_is_one_link_away(viewer, ws):
    ws.exec("total = 1")
    seq = ws.exec("total += 1; print('x' * 50_000 + 'end')").seq
    page = viewer.get(f"entries/{seq}").page
    assert "total += 1" in page.text and re.search("changed total variable.*1.*2", page.text)
    [whole] = [link for link in page.links() if "part=stdout" in link]
    assert viewer.get(whole).body.endswith(b"xend\n")


def test_an_entry_is_shown_as_its_kind_is_declared_and_an_unknown_kind_stays_readable(viewer, ws):
    ws.exec("print('hello')")
    with internals(ws).session.begin() as transaction:
        transaction.attach("second_opinion", "It needs work.")
        transaction.commit(Kind("review.done", Facts, "Only a later version knows this."), "reviewed", Facts(ok=False))
    assert f"{Kind.named('cell').about} Code print('hello') Output hello" in viewer.get("entries/1").text
    assert re.search("reviewed.*review.done.*failed.*Second opinion It needs work.", viewer.get("entries/2").text)
    elements = viewer.get("timeline").page.elements
    assert [each["class"] for _, each in elements if each.get("class", "").startswith("kind ")] == [
        "kind bad",
        "kind busy",
    ]
    assert {"handoff", "review.done"} <= {each.get("value") for tag, each in elements if tag == "option"}


def test_a_comparison_names_the_windows_that_differ(viewer, ws):
    before = ws.kv.put("key", 1)
    ws.context("chat", budget=400).add("Hello.")
    page = viewer.get("compare", a=before, b="main").text
    assert "items were not compared: chat." in page and "No differences" not in page


def test_a_table_of_records_is_compared_by_the_rows_that_moved(viewer, ws):
    ws.records.add("sales", [{"n": number} for number in range(10)])
    ws.records.delete("sales", "n < 2")
    ws.records.add("sales", [{"n": 10}])
    ws.records.delete("sales", "n = 5")
    ws.records.drop("sales")
    told = [viewer.get(f"entries/{seq}").text for seq in range(1, 6)] + [viewer.get("compare", a=1, b=4).text]
    assert [re.search(r"(\w+) sales table ((?:\d+ rows? \w+ )+)", text).expand(r"\1: \2").strip() for text in told] == [
        *("added: 10 rows added", "changed: 2 rows removed", "changed: 1 row added", "changed: 1 row removed"),
        *("removed: 8 rows removed", "changed: 1 row added 3 rows removed"),
    ]


def test_paging_skips_and_repeats_nothing(viewer, ws, monkeypatch):
    monkeypatch.setattr(journal, "STRETCH", 20)
    with ws.fork("side") as side:
        written = [(side if number % 25 == 0 else ws).kv.put("k", number) for number in range(110)]

    def listed(page):
        return [int(seq) for text in follow(viewer, page) for seq in re.findall(r"#(\d+) kv\.put", text)]

    assert listed("timeline") == listed("timeline?kind=kv.put") == written[::-1]
    assert listed("timeline?on=side") == written[::25][::-1]
    ws.exec("globals().update({f'v{n:03}': n for n in range(205)})")
    assert [name for text in follow(viewer, "variables") for name in re.findall(r"v\d{3}", text)] == list(ws.vars)


def test_trends_agree_with_the_routing_report(viewer, ws):
    models = [Scripted("answer = 0", name="small"), Scripted("answer = 1", name="large")]
    prices = {"function:small": (1000, 1000), "function:large": (9000, 9000)}
    result = coldboot.Agent(ws, models, prices=prices).run("Say one.", check=lambda fork: fork.vars["answer"] == 1)
    assert viewer.get("trends").text.count(f"${result.cost:.2f}") >= 3
    text = viewer.get("transcript", id=result.id).text
    assert re.search("Attempt 1: function:small.*check failed.*Attempt 2: function:large.*check passed", text)


def test_a_figure_is_served_as_bare_pixels(viewer, ws):
    seq = ws.exec(DRAW).seq
    answer = viewer.get(f"entries/{seq}/figures/0")
    assert (answer.headers["Content-Type"], b"Matplotlib" in answer.body) == ("image/png", False)
    assert "Sales" in viewer.get("figures").text and checked_png(answer.body + b"<script>") == answer.body


def picture(width=1, height=1, pixels=b"\0\0"):
    header = png_chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0))
    return PNG_SIGNATURE + header + png_chunk(b"IDAT", zlib.compress(pixels)) + png_chunk(b"IEND", b"")


def test_bytes_that_are_not_a_sound_picture_are_refused():
    sound = picture()
    assert checked_png(sound) == sound
    cut = [sound[:length] for length in range(len(sound))]
    flipped = [sound[:at] + bytes([sound[at] ^ 1]) + sound[at + 1 :] for at in range(len(sound))]
    for bad in [*cut, *flipped, b"<svg onload=hit()>", picture(pixels=bytes(1 << 20)), picture(1 << 20, 1 << 20)]:
        with pytest.raises(Refused):
            checked_png(bad)


@pytest.mark.parametrize(("values", "top"), [([0], 2), ([3, 7], 8), ([10], 10), ([11], 12), ([0.0031], 0.004)])
def test_a_chart_has_a_round_top_and_its_bars_stay_inside(values, top):
    chart = Chart("", "", "", [ShownColumn("", value, "") for value in values])
    assert chart.top == pytest.approx(top)
    assert [bar.height for bar in chart.bars()] == pytest.approx([100 * value / top for value in values])
