"""The loop with scripted models: prompts, results, limits, events, rules, skills and the window."""

import asyncio
import dataclasses
import enum
import shutil
import subprocess
import sys
import threading
import time
import warnings

import pandas as pd
import pytest
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.wrapper import WrapperModel
from support.provider import says
from support.scripted import Prose, Scripted, block

import coldboot
from coldboot import Agent
from coldboot.agent import replies, transcript
from coldboot.effects.continuity import Continuity


def kinds(ws):
    return [entry.kind for entry in ws.journal.entries()]


def configure(folder, text):
    (folder / ".coldboot/config.toml").write_text(text)


def test_it_boots_works_on_the_variables_and_hands_off(either):
    either.vars["sales"] = pd.DataFrame({"city": ["Oslo", "Rome", "Oslo"], "units": [1, 2, 4]})
    model = Scripted("totals = sales.groupby('city').sum()\nprint(len(totals))", "answer = totals")
    result = Agent(either, [model]).run("Total the units")
    assert (result.ok, result.verified, result.steps, "unverified" in result.message) == (True, False, 2, True)
    assert result.value["units"].to_dict() == either.vars["totals"]["units"].to_dict() == {"Oslo": 5, "Rome": 2}
    assert all("'units' (int64)" in prompt for prompt in model.prompts)
    steps = [kind for kind in kinds(either) if kind in ("boot", "agent.reply", "cell", "handoff")]
    assert steps == ["boot", "agent.reply", "cell", "agent.reply", "cell", "handoff"]
    assert ([each.name for each in either.branches()], either.windows(), either.run) == (["main"], [], None)
    assert either.journal.verify().ok


def test_the_prompt_does_not_grow_with_the_data(ws):
    sizes = []
    for rows in (1, 100, 10_000):  # the first leaves a handoff for the others' pages
        ws.vars["sales"] = pd.DataFrame({"units": range(rows)})
        ws.vars["names"] = [f"name {n}" for n in range(rows)]
        Agent(ws, [model := Scripted("answer = 1")]).run("Count")
        sizes.append(len(model.prompts[0]))
    assert sizes[2] < 1.05 * sizes[1]


def test_the_journal_has_exactly_what_was_sent(ws):
    model = Scripted("a = 1", "1 / 0", Prose("Hm."), "answer = a")
    result = Agent(ws, [model]).run("Count")
    sent = [reply.messages for reply in transcript.read(ws._store, result.id).replies]
    assert ["\n\n".join(each["content"] for each in messages) for messages in sent] == model.prompts


def test_the_transcript_is_read_without_the_model_library():
    code = "import sys, coldboot.agent.transcript, coldboot; coldboot.Agent; sys.exit('pydantic_ai' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


class Speed(enum.Enum):
    SLOW, FAST = 1, 2


@dataclasses.dataclass
class Parcel:
    """Something to send."""

    grams: int
    speed: Speed


class Depot:
    def stock(self, item: str) -> int:
        """How many are left."""
        return 7


def quote(parcel: Parcel, *, insured: bool = False) -> float:
    """The price in euros."""
    return parcel.grams / 100


def test_tools_objects_and_types_are_described_and_usable(ws):
    for name, thing in {"quote": quote, "depot": Depot(), "Parcel": Parcel, "Speed": Speed}.items():
        ws.provide(name, thing)
    model = Scripted("answer = quote(Parcel(250, Speed.FAST)), depot.stock('box')")
    assert Agent(ws, [model], instructions="Be brief.").run("Price it").value == (2.5, 7)
    for line in (
        "quote(parcel: Parcel, *, insured: bool = False) -> float: The price in euros.",
        "depot.stock(item: str) -> int: How many are left.",
        "Parcel(grams: int, speed: Speed): Something to send.",
        "Speed: one of Speed.SLOW, Speed.FAST",
        "Be brief.",
    ):
        assert line in model.prompts[0]


def test_constraints_notes_and_the_last_handoff_reach_the_model(ws, folder):
    (folder / ".coldboot/constraints.md").write_text("Never round money.")
    ws.notes.add("Invoices are in euros.")
    ws.boot("Earlier work")
    ws.handoff("March is still missing.")
    model = Scripted("import coldboot\ncoldboot.current().notes.add('March has 12 invoices.')\nanswer = 12")
    Agent(ws, [model]).run("Count the invoices")
    assert all(text in model.prompts[0] for text in ("Never round money.", "in euros", "March is still missing."))
    assert "12 invoices" in ws.notes.recall("March").text


def test_words_are_an_answer_only_after_code_that_worked(ws):
    model = Scripted(Prose("It is 3."), "1 / 0", Prose("It is 4."), "print(5)", Prose("It is 5."))
    result = Agent(ws, [model], max_errors=4).run("Count")
    assert (result.value, result.steps) == ("It is 5.", 5)


def test_an_earlier_answer_ends_no_task_and_the_same_one_again_does(ws):
    for _ in range(2):
        result = Agent(ws, [Scripted("x = 1", "answer = 1")]).run("Count")
        assert (result.value, result.steps) == (1, 2)


def test_an_answer_that_cannot_be_stored_goes_back_to_the_model(ws):
    model = Scripted("answer = (n for n in range(3))", "answer = [0, 1, 2]")
    assert Agent(ws, [model]).run("Count").value == [0, 1, 2]
    assert "`answer` was not kept" in model.prompts[1]


def test_long_output_is_kept_as_a_variable(either):
    model = Scripted("print('word ' * 3000)", "answer = _output_1.count('word')")
    assert Agent(either, [model]).run("Count").value == 3000
    assert "`_output_1`" in model.prompts[1]
    assert model.prompts[1].count("word") < 500


@pytest.mark.parametrize(
    ("limit", "stop", "steps"),
    [
        ({"max_steps": 2}, "steps", 2),
        ({"max_tokens": 300}, "tokens", 3),
        ({"max_input_tokens": 200}, "tokens", 2),
        ({"max_output_tokens": 10}, "tokens", 1),
        ({"max_cost": 0.25}, "cost", 3),
    ],
)
def test_a_limit_stops_the_task_and_only_a_higher_one_lets_it_go_on(ws, server, limit, stop, steps):
    ws.vars["n"], server.script, prices = 0, ["n += 1"], {"ollama:mock": (1000, 0)}
    for _ in range(2):
        result = Agent(ws, ["ollama:mock"], prices=prices, **limit).run("Count")
        assert (result.stop, result.steps, len(server.requests), ws.vars["n"]) == (stop, steps, steps, 0)
    assert (result.input_tokens, result.output_tokens) == (100 * steps, 10 * steps)
    assert (result.cost, next(iter(limit)) in result.hint) == (pytest.approx(steps / 10), True)
    server.script = ["answer = n"]
    assert Agent(ws, ["ollama:mock"]).run("Count").value == steps


def test_the_time_limit_ends_a_cell(ws):
    assert Agent(ws, [Scripted("while True: pass")], max_seconds=1).run("Count").stop == "time"


def test_tokens_are_estimated_if_the_server_counts_none(ws, server):
    server.script = [says(block("x = 1"), counts=False)]
    assert Agent(ws, ["ollama:mock"], max_tokens=50).run("Count").stop == "tokens"


def test_settings_reach_the_server(ws, server):
    server.script = ["answer = 1"]
    Agent(ws, ["ollama:mock"], settings={"temperature": 0, "max_tokens": 77}).run("Count")
    assert (server.requests[0]["temperature"], server.requests[0]["max_tokens"]) == (0, 77)


def test_events_come_in_order_and_text_as_it_arrives(ws, server):
    server.script = [says(block("print('a long enough line')"), thinking="Hm."), "import os", "1 / 0", "answer = 1"]
    agent = Agent(ws, ["ollama:mock"], forbid={"imports": ["os"]})
    events = list(agent.stream("Count", check=lambda ws: True))
    assert " ".join(event.kind for event in events if event.kind != "text") == (
        "task attempt thinking thought reply code output reply refused reply code error reply code answer check stopped"
    )
    pieces = [event.text for event in events if (event.kind, event.step) == ("text", 1)]
    assert (len(pieces) > 1, "".join(pieces)) == (True, block("print('a long enough line')"))
    assert events[-1].result.verified


def test_the_event_of_an_answer_has_what_its_step_printed(ws):
    events = Agent(ws, [Scripted("print('checked\\nanswer: no')\nanswer = 1")]).stream("Count")
    assert [event.printed for event in events if event.kind == "answer"] == ["checked\nanswer: no"]


def test_a_wrapped_model_that_cannot_stream_still_gives_events(ws):
    events = list(Agent(ws, [FallbackModel(WrapperModel(Scripted("answer = 1")))]).stream("Count"))
    assert events[-1].result.value == 1


def test_an_error_of_the_listener_is_its_own(ws, server):
    def listen(event):
        return event.kind == "text" and 1 / 0

    server.script = ["answer = 1"]
    with pytest.raises(ZeroDivisionError):
        Agent(ws, ["ollama:mock"]).run("Count", on_event=listen)
    assert len(server.requests) == 1


def test_a_stream_that_is_closed_leaves_the_task_to_be_resumed(either, folder):
    model = Scripted("kept = 2", "import os, time\nwhile not os.path.exists('go'): time.sleep(0.01)\nanswer = kept")
    for event in (events := Agent(either, [model]).stream("Count")):
        if (event.kind, event.step) == ("code", 2):
            events.close()
    (folder / "go").touch()
    assert (Agent(either, [model]).run("Count").value, len(model.prompts)) == (2, 2)


def test_an_async_caller_has_async_tools_and_checks_on_its_own_loop(ws):
    async def main():
        loop = asyncio.get_running_loop()

        async def is_home():
            return asyncio.get_running_loop() is loop

        ws.provide("is_home", is_home)
        agent = Agent(ws, [Scripted("answer = await is_home()")])
        events = [event async for event in agent.astream("Look", check=lambda ws: is_home())]
        return events[-1].result, agent.run("Look, blocking", check=lambda ws: True)

    streamed, blocking = asyncio.run(main())
    assert (streamed.value, streamed.verified, blocking.verified) == (True, True, True)


def test_cancelling_arun_stops_the_cell_and_asks_for_no_reply_twice(ws):
    started, go = threading.Event(), threading.Event()

    def wait():
        started.set()
        while not go.is_set():
            time.sleep(0.01)

    async def main():
        running = asyncio.ensure_future(agent.arun("Wait"))
        await asyncio.to_thread(started.wait)
        running.cancel()
        with pytest.raises(asyncio.CancelledError):
            await running
        go.set()
        return await agent.arun("Wait")

    ws.provide("wait", wait)
    agent = Agent(ws, [model := Scripted("wait()\nanswer = 1")])
    assert (asyncio.run(main()).value, len(model.prompts)) == (1, 1)


@pytest.mark.parametrize(
    ("code", "is_refused"),
    [
        ("import socket", True),
        ("import json, socket as s", True),
        ("from os import path", True),
        ("__import__('socket')", True),
        ("import importlib; importlib.import_module('os.path')", True),
        ("f = eval", True),
        ("from shutil import rmtree as r\nif False: r('x')", True),
        ("(1).__class__", True),
        ("print('DROP TABLE')", True),
        ("!echo hi", True),
        ("import socket\ny = await nothing()", True),
        ("import socketserver, os", False),
        ("evaluate = 'eval socket __class__'", False),
    ],
)
def test_forbidden_code_is_not_run(ws, code, is_refused):
    forbid = {
        "imports": ["socket", "os.path"],
        "calls": ["eval", "shutil.rmtree"],
        "attributes": ["__class__"],
        "patterns": ["(?i)drop table"],
    }
    model = Scripted(f"ran = True\n{code}", "answer = 'ran' not in dir()")
    assert Agent(ws, [model], forbid=forbid).run("Try").value is is_refused
    assert ("was not run" in model.prompts[1]) is is_refused


@pytest.mark.parametrize(
    "code",
    [
        "import os; os.system('touch made')",
        "import subprocess; subprocess.run(['touch', 'made'])",
        "!touch made",
        "open('made', 'w')",
        "import pathlib; pathlib.Path('made').write_text('')",
    ],
)
def test_the_projects_guards_apply_to_the_code(ws, folder, code):
    configure(folder, '[[guard]]\ncommand = "touch"\nsay = "Hands off."\n[[guard]]\npath = "made"\nsay = "Hands off."')
    Agent(ws, [model := Scripted(code, "answer = 1")]).run("Try")
    assert ("Hands off." in model.prompts[1], (folder / "made").exists()) == (True, False)


def test_a_skill_is_listed_then_loaded_and_stays_through_compaction(either, folder):
    (skill := folder / ".coldboot/skills/tax").mkdir(parents=True)
    (skill / "SKILL.md").write_text("---\nname: tax\ndescription: Work out tax.\n---\nAlways use gross().")
    (skill / "injection.py").write_text(
        "from cave_agent.runtime import Function\ndef gross(net): return net * 2\n__exports__ = [Function(gross)]"
    )
    noise = [f"print('line {n} ' * 200)" for n in range(5)]
    model = Scripted("load_skill('taxes')", "load_skill('tax')\nx = gross(1)", *noise, "answer = gross(x)")
    assert Agent(either, [model], window=1500).run("Add tax").value == 4
    assert ("tax: Work out tax." in model.prompts[0], "Did you mean" in model.prompts[1]) == (True, True)
    assert ["Always use gross()." in prompt for prompt in model.prompts] == [False] * 2 + [True] * 6


def test_a_long_task_stays_within_its_window_and_keeps_the_task_and_the_latest_step(ws):
    steps = [f"x = {n}  # {'remark ' * 40}\nprint('row {n} ' * 60)" for n in range(14)]
    model = Scripted(*steps, "answer = x")
    assert Agent(ws, [model], window=1200).run("Count the rows").value == 13
    assert max(map(ws._count, model.prompts)) < 1300
    assert all("Count the rows" in each and f"row {n} " * 50 in each for n, each in enumerate(model.prompts[1:]))
    assert "You ran:" in model.prompts[-1]


def all_parts(ws):
    return str([ws._store.parts(entry.seq) for entry in ws.journal.entries()])


def test_an_erased_task_is_gone_from_every_entry(ws):
    Agent(ws, [Scripted("x = 1")], max_steps=1).run("Count the rows of Zanzibar")
    Agent(ws, [Scripted("answer = 1")]).run("Count the rows of Zanzibar")
    Agent(ws, [Scripted("answer = 2")]).run("Count again")
    ws.journal.erase(next(iter(ws.journal.entries(kind="agent.start"))).seq)
    assert ("Zanzibar" in all_parts(ws), ws.journal.verify().ok, ws.vars["answer"]) == (False, True, 2)


def test_a_forgotten_note_leaves_the_prompts_and_a_paused_task_starts_again_without_it(ws):
    note = ws.notes.add("The rows of Zanzibar are private.")
    assert Agent(ws, [first := Scripted("x = 1")], max_steps=2).run("Count the rows").resumable
    ws.notes.forget(note.id)
    assert ("Zanzibar" in first.prompts[0], "Zanzibar" in all_parts(ws)) == (True, False)
    assert Agent(ws, [second := Scripted("answer = 1")]).run("Count the rows").ok
    assert ("Count the rows" in second.prompts[0], "Zanzibar" in second.prompts[0]) == (True, False)
    assert ws.journal.verify().ok


@pytest.mark.parametrize(
    ("reply", "code"),
    [
        ("Sure:\n```python\nx = 1\n```\nOutput:\n```\n1\n```", "x = 1"),
        ("\ufeff```Python\r\nx = 1\r\ny = 2\r\n```\r\n", "x = 1\ny = 2"),
        ("1. Do this:\n   ```py\n   if a:\n       b()\n   ```", "if a:\n    b()"),
        ("Here: ```python\nx = 1\n```", "x = 1"),
        ("```python\nx = 1```", "x = 1"),
        ("```python x = 1```", "x = 1"),
        ("```\nx = 1\n```", "x = 1"),
        ("```sh\nls\n```\n```python\nx = 1\n```\n```python\nx = 2\n```", "x = 1"),
        ("````python\nx = '''\n```\n'''\n````", "x = '''\n```\n'''"),
        ("```python\nprint('```')\n```", "print('```')"),
        ("answer = 1", "answer = 1"),
        ("Answer: 42", None),
        ("Oslo (Norway)", None),
        ("```\n42\n```", None),
        ("```python\n```", None),
    ],
)
def test_the_code_is_found_as_models_write_it(reply, code):
    assert replies.parse(reply).code == code


def test_a_ledger_that_was_lost_pauses_the_task_until_a_person_accepts_it(folder):
    with coldboot.open() as ws:
        ws.effects.once("pay:1", lambda: 1)
    shutil.rmtree(folder / ".coldboot/state")
    with coldboot.open() as ws, warnings.catch_warnings(action="ignore"):
        ws.provide("pay", ws.effects.wrap(lambda invoice: "paid", key="pay:{invoice}"))
        agent = Agent(ws, [Scripted("answer = pay(2)")])
        paused = agent.run("Pay.")
        assert paused.stop == "in_doubt" and "coldboot effects accept" in paused.hint
        Continuity(ws._session).accept()
        assert agent.run("Pay.").value == "paid"


def test_a_task_pauses_only_for_the_calls_that_a_rule_wants_approved(ws):
    ws.provide("pay", ws.effects.wrap(lambda cents: cents, key="pay:{cents}", approval=lambda cents: cents > 100))
    agent = Agent(ws, [Scripted("answer = pay(5) + pay(500)")])
    assert agent.run("Pay.").keys == ["pay:500"]
    ws.effects.approve("pay:500")
    assert agent.run("Pay.").value == 505
