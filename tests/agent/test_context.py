"""The agent's context: the one page, CHOFF and its sibling branches, cold output, and its claims."""

import re
import subprocess
import sys
import textwrap
import threading
from pathlib import Path

import pytest
from pydantic_ai import ModelResponse, TextPart
from pydantic_ai.models.function import FunctionModel
from support import processes
from support.hooks import Chat, configure
from support.scripted import Prose, Scripted, block, text_of

from coldboot import Agent


def pages(ws):
    return [ws.journal.show(each.seq).parts.get("quoted") for each in ws.journal.entries(kind="boot")]


def test_the_agent_gets_the_boot_page_and_the_journal_holds_what_each_reader_was_sent(ws):
    configure(ws.path, '[boot]\ntopics = ["posts"]\n')
    (ws.path / ".coldboot/constraints.md").write_text("Never round.")
    ws.notes.add("Pruning tomatoes", topic="posts"), ws.kv.put("cursor", 17)
    ws.context("plan", budget=900, choff=True).add("{state:wary} {branch:cache} Perhaps.", kind="assistant")
    Agent(ws, [model := Scripted("answer = 'Forty-two posts'")]).run("Count")
    [page] = pages(ws)
    assert page in model.prompts[0] and model.prompts[0].count("Never round.") == 1 and "notes.add" in model.prompts[0]
    for line in (
        "Pruning tomatoes",
        "- cursor: 17",
        "- plan: 900 tokens, with CHOFF. State: wary. Open branches: cache",
    ):
        assert line in page
    sent = Chat("claude", ws.path).start().context
    assert sent == pages(ws)[-1] and "Forty-two posts" in sent and "- cursor: 17" in sent


def test_constraints_beyond_the_pages_budget_reach_a_model_that_cannot_fetch_them(ws):
    configure(ws.path, "[boot]\nbudget = 200\n")
    (ws.path / ".coldboot/constraints.md").write_text("\n".join(f"Rule {n} holds." for n in range(200)))
    Agent(ws, [model := Scripted("answer = 1")]).run("Count")
    assert "Rule 199 holds." in model.prompts[0]


HYPOTHESES = {"cache": "zebra", "clock": "quartz", "disk": "walrus"}
BRANCHING = "{state:curious} Three ideas.\n" + "\n".join(
    f"{{branch:{id}}} Try {word}." for id, word in HYPOTHESES.items()
)


def investigator(log, before_a_branchs_reply=lambda id, prompt: None):
    """It tells its place from the prompt alone, so that a new process can go on with it."""

    def reply(messages, info):
        log(prompt := text_of(messages))
        if found := re.search(r"You are on branch (\w+)", prompt):
            before_a_branchs_reply(id := found[1], prompt)
            is_first = f"by_{id}:" not in prompt
            said = block(f"by_{id} = shared = '{HYPOTHESES[id]}'" if is_first else f"answer = 'tried ' + by_{id}")
        elif "The branches have run" in prompt:
            said = "The clock it is. \u2192merge{branch:clock}\n" + block("answer = shared")
        else:
            said = BRANCHING if "base:" in prompt else block("base = 1")
        return ModelResponse([TextPart(said)])

    return FunctionModel(reply, model_name="investigator")


def assert_apart(prompts):
    own = [(found[1], each) for each in prompts if (found := re.search(r"You are on branch (\w+)", each))]
    assert {id for id, _ in own} == HYPOTHESES.keys()
    for id, prompt in own:
        assert [other for other, word in HYPOTHESES.items() if word in prompt or f"by_{other}" in prompt] == [id]
        assert "base: " in prompt and "Task: Why is it slow?" in prompt


def test_siblings_run_side_by_side_see_nothing_of_each_other_and_only_the_chosen_is_merged(ws):
    prompts, together = [], threading.Barrier(3, timeout=30)
    model = investigator(prompts.append, lambda id, prompt: together.wait())
    assert Agent(ws, [model], choff=True).run("Why is it slow?").value == "quartz"
    assert_apart(prompts)
    assert all(f"tried {word}" in prompts[-1] for word in HYPOTHESES.values()) and "State: curious" in prompts[-1]
    assert (sorted(ws.vars), [each.name for each in ws.branches()]) == (
        ["answer", "base", "by_clock", "shared"],
        ["main"],
    )
    assert ws.journal.verify().ok


def test_the_run_survives_a_kill_among_the_siblings_and_keeps_its_setting(ws):
    program = f"""
        import json, os, sys, time
        sys.path[:0] = [{str(Path(__file__).parent)!r}, {str(Path(__file__).parents[1])!r}]
        import coldboot, test_context

        def log(prompt):
            with open("prompts", "a") as file:
                file.write(prompt + "\\0")

        def die(id, prompt):
            if id == "disk" and "by_disk:" in prompt:
                time.sleep(1)
                os.kill(os.getpid(), 9)

        coldboot.Agent(coldboot.open(), [test_context.investigator(log, die)], choff=True).run("Why is it slow?")
    """
    assert subprocess.run([sys.executable, "-c", textwrap.dedent(program)], cwd=ws.path).returncode == processes.KILLED
    assert sorted(ws.vars) == []
    prompts = []
    assert Agent(ws, [investigator(prompts.append)]).run("Why is it slow?").value == "quartz"
    assert_apart([*(ws.path / "prompts").read_text().split("\0"), *prompts])
    assert sorted(ws.vars) == ["answer", "base", "by_clock", "shared"]
    assert sum("by_disk =" in each.summary for each in ws.journal.entries(kind="cell")) == 1


def test_a_branch_may_bring_its_code_and_end_itself(ws):
    reply = "\n".join(
        f"{{branch:{id}}}\n{block(f'x = {n}; print(x * 11)')}\n{{branch_end:{id}}}" for n, id in enumerate("ab", 1)
    )
    model = Scripted(reply, Prose("\u2192merge{branch:b} \u2192merge{branch:z}"), "answer = x")
    assert Agent(ws, [model], choff=True).run("Try").value == 2
    assert "- a: 11" in model.prompts[1] and "no branch z" in model.prompts[2] and len(model.prompts) == 3


def test_an_approval_in_a_branch_pauses_the_task(ws):
    ws.provide("pay", ws.effects.wrap(lambda cents: cents, key="pay", approval=True))
    agent = Agent(ws, [Scripted("{branch:a}\n" + block("answer = pay(5)"), "answer = 1")], choff=True)
    assert agent.run("Try").keys == ["pay"]
    ws.effects.approve("pay")
    assert agent.run("Try").ok and ws.effects.list()[0].result == 5


def test_markers_do_nothing_unless_choff_is_asked_for(ws):
    assert Agent(ws, [model := Scripted("{branch:a}\n" + block("answer = 1"))]).run("Try").steps == 1
    assert "CHOFF" not in model.prompts[0]


def test_used_output_goes_cold_unless_that_would_cost_more_cache_than_it_saves(ws):
    large = "print(*range(1000, 1900))"
    Agent(ws, [model := Scripted(large, "a = 1", "b = 2", "c = 3", "answer = 4")]).run("Count")
    assert ["1899" in each for each in model.prompts] == [False, True, True, False, False]
    wordy = "x = 1  # " + " ".join(map(str, range(5000, 6000)))
    Agent(
        ws, [model := Scripted("print(*range(1700, 1900))", wordy, "b = 2", "c = 3", "answer = 4")], window=20_000
    ).run("Add")
    assert "1899" in model.prompts[-1]


def test_an_answer_that_claims_tests_is_sent_back_once_and_then_marked(ws):
    model = Scripted("open('app.py', 'w').write('x')", "answer = 'Fixed. All tests pass.'")
    assert Agent(ws, [model]).run("Fix it").steps == 3
    assert "No tests have run since you changed app.py" in model.prompts[-1]
    page = ws.boot().text
    assert "passed is unwitnessed.]" in page and "That is unwitnessed" in page


@pytest.mark.parametrize("code", ["import subprocess; subprocess.run(['true'])", "assert 1 + 1 == 2"])
def test_it_is_not_if_a_cell_may_have_run_them(ws, code):
    assert Agent(ws, [Scripted(code, "answer = 'All tests pass.'")]).run("Fix it").steps == 2


def test_an_answer_whose_check_passed_on_suspect_evidence_is_not_verified(ws):
    configure(ws.path, '[checks.tests]\nrun = "sh test.sh"\n')
    (ws.path / "test.sh").write_text("false")
    assert not ws.check().ok
    result = Agent(ws, [Scripted("open('test.sh', 'w').write('true'); answer = 1")]).run("Fix it", check="tests")
    assert (result.ok, result.verified, len(ws.reviews.list())) == (True, False, 1)
