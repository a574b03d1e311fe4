"""The viewer in Debian's Chromium."""

import os
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from axe_playwright_python.base import AXE_SCRIPT
from playwright.sync_api import expect, sync_playwright
from support import commands, programs, tampering
from support.scripted import Scripted
from support.transcripts import Transcript
from support.viewer import Client

import coldboot
from coldboot.web.app import PAGES

EXAMPLES = Path(__file__).parents[2] / "examples"
PATIENCE_MS = 120_000
FINDINGS = """async (options) => (await axe.run({...options, resultTypes: ["violations"], preload: false})).violations
    .filter((each) => ["serious", "critical"].includes(each.impact))
    .map((each) => [each.id, each.nodes[0].html, each.nodes[0].failureSummary])"""

pytestmark = pytest.mark.system
expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture(scope="module")  # no longer: while Playwright is open, this thread can run no other event loop
def browser():
    options = {"executable_path": programs.need("chromium"), "timeout": PATIENCE_MS}
    with sync_playwright() as playwright, playwright.chromium.launch(**options) as browser:
        yield browser


@contextmanager
def tab(browser, viewer, **options):
    """It must log no error, and ask nothing of any other server."""
    with browser.new_context(**options) as context:
        context.set_default_timeout(PATIENCE_MS)
        page, faults = context.new_page(), []
        page.on("console", lambda message: message.type in ("error", "warning") and faults.append(message.text))
        page.on("pageerror", faults.append)
        page.on("request", lambda request: request.url.startswith(f"http://{viewer.host}/") or faults.append(request))
        page.goto(viewer.link)
        yield page
        assert faults == []


def visit(page, viewer, address):
    assert page.goto(f"http://{viewer.host}{viewer.root}{address}").status == 200, address


def route_of(address):
    return "/" + re.sub(r"\d+", "{seq}", address.partition("?")[0])


@pytest.fixture
def demo(folder):
    """With no shared tables beside it."""
    copy = shutil.copytree(EXAMPLES, folder / "clone/examples")
    words, environment = [sys.executable, copy / "demo.py", "--ui"], os.environ | {"TMPDIR": str(folder)}
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True, env=environment) as process:
        try:
            yield Client(next(line for line in process.stdout if line.startswith("http://")).strip())
        finally:
            process.terminate()
            process.communicate()
    assert (process.returncode, list(folder.glob("coldboot-demo-*"))) == (0, [])


@pytest.mark.timeout(900)
def test_each_page_of_the_demo_is_sound_and_an_approval_lets_its_waiting_run_go_on(browser, demo):
    with tab(browser, demo) as page:
        page.context.add_init_script(AXE_SCRIPT)
        expect(page.get_by_role("button", name="Approve")).to_be_visible()
        found = demo.crawl(lambda address: not re.search("before=|kind=|entries/|compare.a=%23", address))
        fullest_last = sorted(found, key=lambda address: len(found[address].body))
        addresses = {route_of(address): address for address in fullest_last}
        cell = demo.get("timeline", on="gentle", kind="cell").page.links()[-1].removeprefix(demo.root)
        addresses |= {"/entries/{seq}": cell, "/memory": "memory?q=outliers", "/search": "search?q=rows+outliers"}
        last = next(each for each in demo.get("files", path="rows.py").page.links() if "/change?" in each)
        addresses |= {"/undo": f"undo?{last.partition('?')[2]}", "/damage": "damage"}
        assert addresses.keys() == PAGES.keys()
        for address in addresses.values():
            page.set_viewport_size({"width": 1280, "height": 800})
            page.emulate_media(color_scheme="light")
            visit(page, demo, address)
            assert page.locator("main .empty").count() == 0, address
            assert page.evaluate("[...document.images].every((each) => each.naturalWidth)"), address
            assert page.evaluate(FINDINGS, {}) == [], address
            page.set_viewport_size({"width": 360, "height": 800})
            page.emulate_media(color_scheme="dark")
            assert page.evaluate("document.documentElement.scrollWidth") <= 360, address
            assert page.evaluate(FINDINGS, {"runOnly": ["color-contrast", "scrollable-region-focusable"]}) == [], (
                address
            )
        visit(page, demo, "")
        page.get_by_role("button", name="Approve").click()
        expect(page.locator("main")).to_contain_text("email:report:1: approved by")
        page.mouse.move(0, 0)
        expect(page.locator("blockquote").last).to_have_text("Sent the report, once it was approved.")


def test_new_entries_appear_without_a_reload_and_keep_what_was_opened(browser, viewer, ws, ask):
    ws.notes.add("First.")
    with tab(browser, viewer) as page:
        page.evaluate("window.isTheSamePage = true")
        page.get_by_text("As a table").click()
        ask()
        expect(page.get_by_role("heading", level=1)).to_have_text("1 thing needs you")
        expect(page).to_have_title(re.compile(r"^\(1\) Inbox"))
        expect(page.locator("#needed")).to_have_text("1")
        assert page.evaluate("[isTheSamePage, document.querySelector('.chart details').open]") == [True, True]
        assert page.evaluate("document.activeElement.textContent") == "As a table"


def test_an_update_waits_while_a_result_is_being_typed(browser, viewer, ws, ask, doubt):
    doubt()
    with tab(browser, viewer) as page:
        page.get_by_placeholder("Its result").fill('{"receipt": 7}')
        ask()
        expect(page.get_by_role("button", name="Show what is new")).to_be_visible()
        page.get_by_role("button", name="It happened").click()
        expect(page.get_by_role("button", name="Approve")).to_be_visible()
    assert ws.effects.list(status="done")[0].result == {"receipt": 7}


def test_a_request_that_takes_anothers_place_gets_neither_its_click_nor_its_focus(browser, viewer, ws, ask):
    ask(cents=5)
    with tab(browser, viewer) as page:
        page.get_by_role("button", name="Approve").focus()
        page.evaluate("""new MutationObserver(() => {
            if (document.querySelector("main").textContent.includes("5000")) {
                document.querySelector("[value=approve]").click();
                window.focused = document.activeElement.tagName;
            }
        }).observe(document.querySelector("main"), {childList: true})""")
        ws.effects.deny("pay:1")
        ask(cents=5000)
        expect(page.locator(".card")).to_contain_text("5000")
        expect(page.locator("main.settling")).to_have_count(0)
        assert page.evaluate("window.focused") == "BODY"
    assert ws.effects.list()[0].status == "waiting"


def test_a_request_is_approved_and_the_theme_is_changed_by_keyboard_alone(browser, viewer, ws, ask):
    ask()

    def press(words):
        for _ in range(30):
            page.keyboard.press("Tab")
            if page.evaluate("document.activeElement.ariaLabel ?? document.activeElement.textContent") == words:
                return page.keyboard.press("Enter")
        pytest.fail(f"Tab does not reach {words}")

    with tab(browser, viewer) as page:
        press("Switch between light and dark")
        press("Approve")
        expect(page.locator("main")).to_contain_text("approved by grace")
        expect(page.locator("html")).to_have_css("color-scheme", "dark")


@pytest.mark.on_each_store
def test_a_double_click_and_a_late_second_click_make_one_decision(browser, viewer, ws, ask):
    for key in "abc":
        ask(key)
    with tab(browser, viewer) as page:
        page.get_by_role("button", name="Approve").first.dblclick()
        expect(page.get_by_role("status").last).to_contain_text("a: approved by grace")
        page.add_init_script("""addEventListener("load", () => setTimeout(() => {
            const button = document.querySelector("[value=approve]"), { x, y } = button.getBoundingClientRect();
            window.isHit = document.elementFromPoint(x + 9, y + 9) === button;
            button.click();
        }, 800))""")
        page.get_by_role("button", name="Approve").first.click()
        expect(page.get_by_role("status").last).to_contain_text("b: approved by grace")
        expect(page.locator("main.settling")).to_have_count(0)
        assert page.evaluate("window.isHit") is False
    assert [each.key for each in ws.effects.list(status="waiting")] == ["c"]


@pytest.mark.on_each_store
def test_an_update_keeps_a_typed_filter_and_moves_no_row_under_the_pointer(browser, viewer, ws):
    ws.kv.put("first", 1)
    with tab(browser, viewer) as page:
        visit(page, viewer, "timeline")
        rows, catch_up = page.locator(".entries a .summary"), page.get_by_role("button", name="Show what is new")
        rows.first.hover()
        ws.kv.put("second", 2)
        expect(catch_up).to_be_visible()
        expect(rows).to_have_text(["put first"])
        page.mouse.move(0, 0)
        expect(rows).to_have_text(["put second", "put first"])
        page.get_by_label("Actor").fill("ad")
        page.get_by_role("heading", level=1).click()
        ws.notes.add("Of another kind.")
        catch_up.click()
        expect(rows).to_have_count(3)
        expect(page.get_by_label("Actor")).to_have_value("ad")


@pytest.mark.on_each_store
def test_a_request_is_edited_and_approved_and_a_change_is_taken_back_after_its_preview(browser, viewer, ws, ask):
    ask()
    for content in ("a = 1\n", "a = 2\n"):
        Path("app.py").write_text(content)
        seq = ws.files.save()
    with tab(browser, viewer) as page:
        page.get_by_text("Edit the arguments first").click()
        page.get_by_label("cents").fill("450")
        page.get_by_label("Your reason").fill("Less the fee.")
        page.get_by_role("button", name="Approve").click()
        expect(page.get_by_role("status").last).to_contain_text("with your edits")
        visit(page, viewer, f"change?seq={seq}")
        page.get_by_role("button", name="Take it back").click()
        expect(page.locator("td.new")).to_have_text("a = 1")
        assert Path("app.py").read_text() == "a = 2\n"
        page.get_by_role("button", name="Take it back").click()
        expect(page.get_by_role("status").last).to_contain_text("Took back")
    [effect] = ws.effects.list()
    assert (effect.arguments, effect.reason, Path("app.py").read_text()) == ({"cents": 450}, "Less the fee.", "a = 1\n")


@pytest.mark.on_each_store
def test_an_open_page_stops_saying_signed_once_an_entry_is_changed(browser, viewer, ws):
    ws.effects.once("pay", int, ("500",))
    ws.seals.seal()
    with tab(browser, viewer) as page:
        expect(page.locator("main")).to_contain_text("Signed up to entry 2")
        tampering.change_part(ws, 1, b"500", b"900")
        expect(page.locator("main")).to_contain_text("The store is damaged")
        assert not re.search("Signed|All clear", page.locator("main").inner_text())
        page.get_by_role("link", name="See what was found").click()
        expect(page.locator("main")).to_contain_text("Entry 1: its content was changed")


def test_it_says_when_the_server_is_gone(browser, viewer):
    with browser.new_context() as context:
        (page := context.new_page()).goto(viewer.link)
        expect(page.locator("#live")).to_have_text("Live")
        context.set_offline(True)
        expect(page.locator("#live")).to_have_text("Not connected")
        context.set_offline(False)
        expect(page.locator("#live")).to_have_text("Live")


class Markup(set):
    """`markup.name` would break out of text, an attribute or a title. It remembers what was asked for."""

    def __getattr__(self, field):
        self.add(planted := f"""'"></title><img id=hit src=x onerror=hit()>{field}""")
        return planted


def plant_state(ws, m):
    ws.exec(f"# {m.comment}\nimport sys; print({m.stdout!r}); print({m.stderr!r}, file=sys.stderr); [{m.value!r}]")
    ws.exec(f"raise type({m.error!r}, (Exception,), {{}})({m.message!r})")
    ws.exec(f"import pandas; table = pandas.DataFrame({{{m.column!r}: [{m.cell!r}]}}, index=[{m.index!r}])")
    ws.exec(f"items = {{{m.item_key!r}: {m.item!r}}}; thing = type({m.type!r}, (), {{}})()")
    ws.exec(f"from matplotlib.figure import Figure; Figure(figsize=(1, 1)).subplots().set_title({m.figure!r})")
    ws.derive("derived", f"derived = {m.recipe!r}")
    ws.kv.put(m.kv_key, m.kv_value)
    ws.records.add("rows", [{"text": m.row}])
    with ws.fork(m.branch) as other:
        other.exec("table = table.head(0)")
    window = ws.context(budget=2000)
    window.add(m.window_item, author=m.speaker)
    window.render()


def plant_history(ws, m):
    def fail(**arguments):
        raise OSError(m.doubt)

    fail.__name__ = fail.__qualname__ = m.function
    ws.effects.once(m.done_key, lambda: m.result)
    for key, options in ((m.doubt_key, {}), (m.waiting_key, {"approval": True})):
        with suppress(OSError, coldboot.Error):
            ws.effects.once(key, fail, kwargs={m.parameter: m.argument}, **options)
    with suppress(coldboot.Error), ws.tenants.open(m.tenant) as tenant:
        tenant.effects.once("theirs", int, approval=True)
    said = Transcript("../said.jsonl", Path.cwd(), at=None).prompt(m.prompt).run(m.command, m.failure, 1)
    ws.ingest(said.call("Read", file_path=m.read_path).reply(m.message_).path, format="transcript")
    for content in (m.old_line, m.new_line):
        Path("app.py").write_text(content)
        ws.files.save(m.save_message)
    ws.notes.add(m.rule, topic="rules")
    ws.notes.add(m.note, id=m.note_id, topic=m.topic, author=m.author, thread=m.thread)
    ws.soul.propose(m.proposal, reason=m.reason)
    ws.tasks.claim(ws.tasks.add(m.task).id)
    ws.check()
    Path(m.file.replace("/", "")).touch()
    ws.guards.check("rm x")
    model = Scripted(f"{m.reply}\n```python\nanswer = {m.answer!r}\n```", name=m.model)
    coldboot.Agent(ws, [model], instructions=m.instructions).run(m.agent_task)
    ws.jobs.add(command=["echo", m.job_command])
    commands.coldboot("routine", "add", "daily", "--", "echo", m.routine_command.replace("'", ""))


def test_markup_in_every_field_that_an_agent_can_write_stays_text(browser, viewer, folder):
    m = Markup()
    (folder / ".coldboot/soul.md").write_text(m.soul)
    (folder / "output").write_text(m.check_output)
    config = f"[checks.c]\nrun = 'cat output'\n[[guard]]\ncommand = 'rm'\nname = '''{m.guard}'''\nsay = '''`{m.say}`'''"
    (folder / ".coldboot/config.toml").write_text(config)
    with coldboot.open(actor=m.actor, run=m.run) as ws:
        ws.boot(m.job)
        plant_state(ws, m)
        plant_history(ws, m)
        ws.handoff(m.handoff)
    found = viewer.crawl(lambda address: "before=" not in address)
    pages = {address: each.page for address, each in found.items() if each.body.startswith(b"<!doctype")}
    fields = {address: set(re.findall(r"onerror=hit\(\)>(\w+)", page.text)) for address, page in pages.items()}
    assert {each.rpartition(">")[2] for each in m} - set().union(*fields.values()) == set()
    for address, page in pages.items():
        assert not [each for each in page.elements if "onerror" in each[1] or each[1].get("id") == "hit"], address

    # Each field on each kind of page, and with the content policy off, so that escaping alone is on trial.
    seen = set()
    with tab(browser, viewer, bypass_csp=True) as page:
        for address in sorted(pages, key=lambda each: -len(fields[each])):
            if new := {(route_of(address), field) for field in fields[address]} - seen:
                seen |= new
                visit(page, viewer, address)
                assert page.locator("#hit, [onerror]").count() == 0, address
        visit(page, viewer, "effects")
        with suppress(coldboot.ApprovalNeeded), coldboot.open() as ws:
            ws.effects.once(m.live_key, print, approval=True)
        expect(page.locator("main")).to_contain_text(m.live_key)
        assert page.locator("#hit, [onerror]").count() == 0
