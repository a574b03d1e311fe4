"""Each tool, through one server that the tests share, since the SDK takes a second to import."""

import json
from concurrent.futures import wait

import pytest
from support import tokens
from support.mcp_client import Server
from support.processes import wait_until

import coldboot

KEY = "ghp_" + "a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8"


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    (folder / "src").mkdir()
    coldboot.open(folder).close()
    return folder


@pytest.fixture(scope="module")
def call(project, tmp_path_factory):
    with Server(project / "src", HOME=str(tmp_path_factory.mktemp("home")), COLDBOOT_SEMANTIC="off") as server:
        yield server


@pytest.fixture
def ws(project):
    with coldboot.open(project, create=False) as workspace:
        yield workspace


def test_the_tools_are_few_cheap_and_none_is_a_persons(call):
    tools = call.tools()
    assert " ".join(tools) == "boot exec vars why recall note kv query tasks check files status attest handoff"
    reading = [name for name, tool in tools.items() if tool.annotations and tool.annotations.read_only_hint]
    assert reading == ["vars", "why", "recall", "query", "status"]
    assert tools["exec"].annotations is tools["check"].annotations is None
    shown = [[tool.name, tool.description, tool.input_schema] for tool in tools.values()]
    assert tokens.exact(json.dumps(shown, separators=(",", ":"))) < 1150
    assert "The tools are boot, exec" in call.fails("approve", key="pay:1")


def test_read_only_tools_write_nothing(call, ws):
    before = len(list(ws.journal.entries()))
    for tool, arguments in {"vars": {}, "recall": {"query": "x"}, "query": {}, "status": {}}.items():
        call(tool, **arguments)
    assert len(list(ws.journal.entries())) == before


def test_a_cell_cannot_do_what_is_for_people(call, ws):
    with pytest.raises(coldboot.ApprovalNeeded):
        ws.effects.once("pay:1", dict, approval=True)
    assert "A cell cannot" in call.fails("exec", code="import coldboot; coldboot.current().effects.approve('pay:1')")
    with pytest.raises(coldboot.ApprovalNeeded):
        ws.effects.once("pay:1", dict, approval=True)


def test_a_cell_gives_its_output_value_and_changes(call, ws):
    answer = call("exec", code="import sys; total = 6 * 7; print('out'); print('err', file=sys.stderr); total")
    assert answer.startswith("out\n42\nstderr:\nerr\n(Entry ")
    assert ws.vars["total"] == 42
    assert call("vars", name="total") == "total: int 42"
    assert "total" in call.fails("vars", name="totl")


def test_cells_run_in_the_projects_folder_and_import_from_it(call, project):
    (project / "rates.py").write_text("VAT = 19\n")
    assert call("exec", code="import os, rates; os.getcwd(), rates.VAT").startswith(f"({str(project)!r}, 19)")


def test_what_is_not_stored_is_named_and_lives_on_in_the_worker(call):
    assert "Not stored: squares" in call("exec", code="squares = (n * n for n in (2, 3))")
    assert call("exec", code="next(squares)").startswith("4")


@pytest.mark.parametrize(
    ("ending", "said"),
    [("1 / 0", "ZeroDivisionError"), ("import os; os._exit(3)", "3"), ("while True: pass", "Timeout"), ("input()", "")],
)
def test_a_cell_that_fails_is_rolled_back_and_the_server_goes_on(call, ending, said):
    call("exec", code="kept = [1]")
    assert said in call.fails("exec", code=f"kept.append(2)\n{ending}", timeout=0.5 if said == "Timeout" else 60)
    assert call("exec", code="kept") == "[1]"


def test_a_long_cell_blocks_no_other_tool_and_a_cancelled_one_is_rolled_back(call, ws, project):
    slow = call.begin("exec", code="import time; half = 1; open('began', 'w').close(); time.sleep(90)")
    wait_until((project / "began").exists)
    assert call("note", text="Written while a cell ran").startswith("Kept as note")
    assert not slow.done()
    slow.cancel()
    assert "NameError" in call.fails("exec", code="half")
    assert "half" not in ws.vars


def test_calls_at_the_same_time_all_land(call, ws):
    call("exec", code="count = 0")
    cells = [call.begin("exec", code="count += 1") for _ in range(5)]
    keys = [call.begin("kv", action="put", key=f"many/{number}", value=number) for number in range(5)]
    assert not any(each.result().is_error for each in wait(cells + keys).done)
    assert (ws.vars["count"], len(ws.kv.list("many/"))) == (5, 5)


def test_a_note_is_recalled_with_its_evidence_and_can_be_replaced(call, ws, project):
    (project / "export.py").write_text("pass\n")
    id = call("note", text="Exports round half up", topic="money", evidence=["file:export.py"], id=None).split()[-1][
        :-1
    ]
    call("note", text="Exports round half to even", topic="money", evidence=["file:export.py"], id=id)
    assert "half to even" in (found := call("recall", query="how do exports round?", topic="money"))
    assert "half up" not in found
    assert ws.notes.get(id).evidence[0].ref == "export.py"
    assert "Raise the budget" in call("recall", query="exports", budget=1)


def test_the_model_is_told_each_time_that_a_secret_was_redacted(call, ws):
    for place in ("CI", "staging"):
        assert "Warning: " in call("note", text=f"The token for {place} is {KEY}")
    assert KEY not in call("recall", query="token for staging")


@pytest.mark.parametrize("value", [None, "007", "[1]", {"page": [3, "é"]}, False, 2**70])
def test_a_value_comes_back_as_it_was_put(call, ws, value):
    call("kv", action="put", key="cursor", value=value)
    assert json.loads(call("kv", action="get", key="cursor"))["value"] == ws.kv.get("cursor").value == value


def test_kv_compares_versions_lists_and_deletes(call):
    call("kv", action="put", key="lock/a", value=1, if_version=0)
    assert "a new key was expected" in call.fails("kv", action="put", key="lock/a", value=2, if_version=0)
    assert call("kv", action="list", key="lock/").endswith("): 1")
    call("kv", action="delete", key="lock/a")
    assert "no key 'lock/a'" in call.fails("kv", action="get", key="lock/a")


def test_query_lists_tables_reads_them_and_changes_nothing(call, ws):
    ws.records.add("sales", [{"n": number, "region": "north"} for number in range(150)])
    assert call("query").startswith("sales, 150 rows: ")
    assert call("query", sql="SELECT n, region FROM sales WHERE n = ?", params=[7]) == '["n","region"]\n[7,"north"]'
    assert "Cut after 100 rows" in call("query", sql="SELECT * FROM sales")
    call.fails("query", sql="DELETE FROM sales")
    assert ws.records.tables()[0].rows == 150


def test_a_task_is_done_only_after_its_check_has_passed(call, ws, project):
    (project / ".coldboot/config.toml").write_text('[checks.tests]\nrun = "cat src/app.py"\npaths = ["src/**"]\n')
    call("tasks", action="add", title="Write the app")
    [task] = ws.tasks.list()
    assert "waits for" in call("tasks", action="add", title="Ship it", after=[task.id])
    call("tasks", action="claim", id=task.id)
    assert "No such file" in call.fails("check")
    assert "no fresh, passing evidence" in call.fails("tasks", action="done", id=task.id)
    (project / "src/app.py").write_text("pass\n")
    assert "tests: passed" in call("check", name="tests")
    call("tasks", action="done", id=task.id)
    assert ws.tasks.get(task.id).status == "done"
    assert "Ship it" in call("tasks")
    assert call("status") == ws.status().text


def test_answers_are_bounded_and_say_how_to_get_the_rest(call, ws):
    ws.kv.put("large", "word " * 100_000)
    for answer in (call("kv", action="get", key="large"), call("exec", code="print('word ' * 100_000)")):
        assert len(answer) <= 30_000
        assert "characters cut" in answer


def test_odd_characters_neither_break_the_wire_nor_drive_a_terminal(call):
    assert call("exec", code=r"print('\x1b[2J\ud800 é')").startswith(r"\x1b[2J")


@pytest.mark.parametrize(
    ("tool", "arguments", "said"),
    [
        ("note", {}, "text: Field required"),
        ("note", {"text": "x", "tags": []}, "It takes text, topic"),
        ("note", {"text": " "}, "Error"),
        ("recall", {"query": ["x"]}, "query: Input should be a valid string"),
        ("recall", {"query": "x", "budget": -1}, "budget"),
        ("exec", {"code": "1", "timeout": 0}, "above 0"),
        ("kv", {"action": "drop"}, "'get', 'put', 'delete' or 'list'"),
        ("kv", {"action": "put", "key": "k"}, "lacks value"),
        ("tasks", {"action": "done"}, "lacks id"),
        ("check", {"name": "nope"}, "Error"),
        ("boot", {"budget": 0}, "budget"),
    ],
)
def test_a_wrong_call_says_what_is_wrong_and_writes_nothing(call, ws, tool, arguments, said):
    before = len(list(ws.journal.entries()))
    assert said in call.fails(tool, **arguments)
    assert len(list(ws.journal.entries())) == before
