"""Checks, escalation, effects, approvals, resuming and replay."""

import signal
import sys

import pytest
from support import processes
from support.provider import fails
from support.scripted import Prose, Scripted

import coldboot
from coldboot import Agent
from coldboot.store.claims import Leases
from coldboot.store.model import Liveness


def is_six(ws):
    return ws.vars["answer"] == 6


def provide_pay(ws, action=lambda: None, **options):
    paid = []

    def pay(invoice: str, cents: int):
        action()
        paid.append((invoice, cents))
        return f"receipt {len(paid)}"

    ws.provide("pay", ws.effects.wrap(pay, key="pay:{invoice}", **options))
    return paid


def test_the_large_model_is_not_asked_if_the_small_one_passes(ws):
    large = Scripted("answer = 6", name="large")
    result = Agent(ws, [Scripted("answer = 6", name="small"), large]).run("Add", check=is_six)
    assert (result.verified, result.model, large.prompts) == (True, "function:small", [])


@pytest.mark.parametrize(
    ("last", "why"),
    [("answer = 5", "failed its check"), ("1 / 0", "in a row"), (Prose(""), "no code"), ("junk += 1", "5 steps")],
)
def test_a_failed_attempt_loses_its_state_and_keeps_its_effects(either, last, why):
    paid, events = provide_pay(either), []
    either.vars["rows"] = [1, 2, 3]
    small = Scripted("rows.clear()\njunk = 1\nimport coldboot\ncoldboot.current().kv.put('k', 1)\npay('A', 5)", last)
    large = Scripted("receipt = pay('A', 5)\nanswer = sum(rows)", name="large")
    result = Agent(either, [small, large], max_steps=5).run("Add", check=is_six, on_event=events.append)
    assert (result.verified, result.model, paid) == (True, "function:large", [("A", 5)])
    assert (dict(either.vars), either.kv.get("k")) == ({"rows": [1, 2, 3], "receipt": "receipt 1", "answer": 6}, None)
    assert "pay:A: pay(invoice='A', cents=5) returned 'receipt 1'" in large.prompts[0]
    assert why in next(event.text for event in events if event.kind == "dropped")


def test_a_new_try_is_told_of_the_effects_of_those_that_failed_and_of_no_others(ws):
    provide_pay(ws)
    Agent(ws, [Scripted("answer = pay('A', 5)")]).run("Pay", check=is_six)
    Agent(ws, [Scripted("pay('B', 5)")], max_steps=1).run("Pay")
    agent = Agent(ws, [model := Scripted("answer = 6")])
    assert agent.run("Pay", fresh=True).ok
    assert agent.run("Pay").ok
    assert [("- pay:A" in each, "- pay:B" in each) for each in model.prompts] == [(True, True), (False, False)]


def test_a_server_that_is_down_passes_the_task_on(ws, server):
    server.script = [fails(503)]
    assert Agent(ws, ["ollama:mock", Scripted("answer = 6")], retries=0).run("Add").value == 6


def test_a_task_that_no_model_passes_changes_nothing(ws):
    result = Agent(ws, [Scripted("answer = 4"), Scripted("answer = 5")]).run("Add", check=is_six)
    assert (result.ok, result.stop, result.value, result.resumable) == (False, "check_failed", None, False)
    assert (list(ws.vars), len(ws.branches())) == ([], 1)


def test_a_model_may_be_told_why_its_answer_failed(ws):
    def check(ws):
        assert ws.vars["answer"] > 5, "too low"
        return True

    model = Scripted("answer = 5", "x = 1", "answer = 6")
    assert Agent(ws, [model], max_checks=2).run("Add", check=check).value == 6
    assert "too low" in model.prompts[1]


def test_only_a_check_that_says_yes_passes(ws):
    agent = Agent(ws, [Scripted("answer = 6")])
    assert agent.run("Add", check=lambda ws: ws.vars["absent"]).stop == "check_failed"
    for verdict in (None, (False, "why"), (False, None), "too low", []):
        assert agent.run("Add", check=lambda ws, verdict=verdict: verdict).stop == "check_failed"


def test_a_verdict_that_is_merely_truthy_is_refused_and_the_work_is_kept(ws):
    agent = Agent(ws, [model := Scripted("answer = 6")])
    for verdict in (["too low"], [False, "why"], 1, float("nan"), iter([False]), is_six):
        with pytest.raises(coldboot.Error, match="neither True nor False"):
            agent.run("Add", check=lambda ws, verdict=verdict: verdict)
    assert (agent.run("Add", check=lambda ws: (True, "fine")).verified, len(model.prompts)) == (True, 1)


def test_a_pass_does_not_outlast_a_pause_in_which_the_branch_was_changed(ws, folder):
    def interfere(prompt):
        ws.vars["total"] = 2
        return "total = answer = 6"

    agent = Agent(ws, [Scripted(interfere)])
    assert agent.run("Add", check=is_six).stop == "conflict"
    with coldboot.open(folder, branch=ws.branches()[1].name) as attempt:
        attempt.vars["answer"] = 7
    assert (agent.run("Add", check=is_six, prefer="theirs").stop, dict(ws.vars)) == ("check_failed", {"total": 2})


def test_a_pass_holds_only_for_the_check_that_gave_it(ws):
    agent = Agent(ws, [Scripted("answer = 6")])
    with pytest.raises(ZeroDivisionError):
        agent.run("Add", check=is_six, on_event=lambda event: event.kind == "check" and 1 / 0)
    assert agent.run("Add", check=lambda ws: False).stop == "check_failed"


def test_a_check_that_would_block_the_models_loop_fails_and_does_not_hang(ws):
    async def asks_another(attempt):
        return Agent(attempt, [Scripted("answer = 6")]).run("Judge").ok

    assert "cannot block" in Agent(ws, [Scripted("answer = 6")]).run("Add", check=asks_another).message


def test_a_handoff_names_only_what_was_kept(ws):
    def helped(name, code):
        helper = Agent(ws, [Scripted(f"by_{name}_helper = answer = 1")])
        return Agent(ws, [Scripted(f"by_{name} = helper('Help')", code)], agents={"helper": helper})

    assert not helped("loser", "answer = 5").run("Add", check=is_six).ok
    assert "Wrote" not in ws.boot().text
    ws.handoff()
    assert helped("winner", "answer = 6").run("Add", check=is_six).ok
    assert "Wrote answer, by_winner_helper, by_winner." in ws.boot().text


def test_a_configured_check_sees_the_attempt_and_is_not_lost_on_resuming(ws, folder):
    command = f"{sys.executable} -m coldboot exec -c 'assert answer == 6'"
    (folder / ".coldboot/config.toml").write_text(f'[checks.six]\nrun = "{command}"')
    ws.vars["answer"] = 6
    assert Agent(ws, [Scripted("x = 1")], max_steps=1).run("Add", check="six").resumable
    result = Agent(ws, [Scripted("answer = 5"), Scripted("answer = 6")]).run("Add")
    assert (result.verified, result.steps) == (True, 3)


def test_only_a_merged_attempts_check_is_evidence_for_the_branch(ws, folder):
    command = f"{sys.executable} -m coldboot exec -c 'assert answer == 6'"
    (folder / ".coldboot/config.toml").write_text(f'[checks.six]\nrun = "{command}"')
    with ws.fork("side") as side:
        assert Agent(side, [Scripted("answer = 6")]).run("Add", check="six").verified
        assert [each.status().checks[0].status for each in (side, ws)] == ["passing", "never run"]
        assert not Agent(side, [Scripted("answer = 5")]).run("Add", check="six").ok
        [standing] = side.status().checks
        assert (standing.status, ws.journal.show(standing.seq).entry.kind) == ("passing", "check")
    ws.drop("side")
    with ws.fork("side") as another:
        assert another.status().checks[0].status == "never run"
    assert ws.journal.verify().problems == []


def test_a_task_cannot_go_on_without_its_tools(ws, folder):
    ws.provide("pay", len)
    Agent(ws, [Scripted("x = 1")], max_steps=1).run("Pay")
    with coldboot.open(folder) as bare:
        agent = Agent(bare, [Scripted("answer = 5")])
        with pytest.raises(coldboot.BadInput, match="begun with pay"):
            agent.run("Pay")
        assert agent.run("Pay", fresh=True).ok


def test_a_task_cannot_go_on_without_its_check(ws):
    Agent(ws, [Scripted("x = 1")], max_steps=1).run("Add", check=is_six)
    agent = Agent(ws, [Scripted("answer = 5")])
    with pytest.raises(coldboot.Error, match="is_six"):
        agent.run("Add")
    result = agent.run("Add", fresh=True)
    assert (result.ok, result.steps, list(ws.vars), len(ws.branches())) == (True, 1, ["answer"], 1)


def test_a_model_that_keeps_failing_a_kind_is_skipped_for_that_kind(ws):
    agent = Agent(ws, [small := Scripted("answer = 5", name="small"), Scripted("answer = 6")])
    assert all(agent.run("Add", check=is_six, kind="sums").verified for _ in range(6))
    assert len(small.prompts) == 5
    agent.run("Add", check=is_six, kind="other")
    assert len(small.prompts) == 6


@pytest.mark.on_each_store
def test_an_approval_pauses_the_task_and_a_later_workspace_goes_on(folder, runtime):
    small, large = Scripted("total = 6", "receipt = pay('A', total)", "answer = total"), Scripted("answer = 0")

    def run():
        with coldboot.open(folder, runtime=runtime) as ws:
            paid = provide_pay(ws, approval=True)
            return Agent(ws, [small, large]).run("Pay", check=is_six), paid

    for _ in range(2):
        paused, paid = run()
        assert (paused.stop, paused.keys, paused.resumable, paid) == ("approval", ["pay:A"], True, [])
    assert "coldboot effects approve pay:A" in paused.hint
    with coldboot.open(folder) as ws:
        ws.effects.approve("pay:A")
    result, paid = run()
    assert (result.verified, result.run, paid) == (True, paused.run, [("A", 6)])
    assert (len(small.prompts), large.prompts) == (3, [])


def test_a_denial_is_shown_to_the_model(ws):
    paid, model = provide_pay(ws, approval=True), Scripted("pay('A', 5)", "answer = 'unpaid'")
    Agent(ws, [model]).run("Pay")
    ws.effects.deny("pay:A")
    assert (Agent(ws, [model]).run("Pay").value, paid, "denied by ada" in model.prompts[1]) == ("unpaid", [], True)


def test_code_that_swallows_the_refusal_still_pauses_and_does_not_finish_unpaid(ws):
    paid = provide_pay(ws, approval=True)
    model = Scripted("try: pay('A', 5)\nexcept Exception: pass\nanswer = 1")
    assert Agent(ws, [model]).run("Pay").stop == "approval"
    ws.effects.approve("pay:A")
    assert (Agent(ws, [model]).run("Pay").ok, paid, "call it again" in model.prompts[1]) == (True, [("A", 5)], True)


@pytest.mark.parametrize(("done", "value", "asked"), [(True, "found", 1), (False, "gave up", 2)])
def test_an_effect_in_doubt_waits_for_a_person_and_no_model_finds_a_way_round(ws, done, value, asked):
    calls = []
    provide_pay(ws, lambda: calls.append(1) or 1 / 0)
    agent = Agent(ws, [model := Scripted("answer = pay('A', 5)", "answer = 'gave up'"), Scripted("answer = 0")])
    paused = agent.run("Pay")
    assert (paused.stop, paused.keys) == ("in_doubt", ["pay:A"])
    ws.effects.resolve("pay:A", done=done, **{"result": "found"} if done else {})
    result = agent.run("Pay")
    assert (result.value, len(model.prompts), len(calls)) == (value, asked, 1)


@pytest.mark.parametrize(("prefer", "total"), [("ours", 2), ("theirs", 1)])
def test_a_change_made_meanwhile_is_never_overwritten_unasked(ws, prefer, total):
    def interfere(prompt):
        ws.vars["total"] = 2
        return "answer = 6"

    agent, events = Agent(ws, [model := Scripted("total = 1", interfere)]), []
    result = agent.run("Add")
    assert (result.stop, "total" in result.message, dict(ws.vars)) == ("conflict", True, {"total": 2})
    assert agent.run("Add", prefer=prefer, on_event=events.append).value == 6
    assert (ws.vars["total"], len(model.prompts)) == (total, 2)
    assert any(event.kind == "status" and event.text.endswith("began: total.") for event in events)


def test_two_increments_are_not_merged_into_one_and_a_key_named_answer_is_the_users(ws):
    def interfere(prompt):
        ws.vars["paid"] += 1
        return "paid += 1\nanswer = paid"

    ws.vars["paid"] = 0
    assert Agent(ws, [Scripted(interfere)]).run("Pay").stop == "conflict"
    assert Agent(ws, [Scripted("answer = paid = paid + 1")]).run("Pay", fresh=True).value == 2

    code = "import coldboot\ncoldboot.current().kv.put('answer', 1)\nanswer = 1"
    result = Agent(ws, [Scripted(lambda prompt: (ws.kv.put("answer", 2), code)[1])]).run("Store")
    assert (result.stop, ws.kv.get("answer").value) == ("conflict", 2)


def test_a_dropped_branch_makes_the_attempt_start_again(ws):
    Agent(ws, [Scripted("x = 1")], max_steps=1).run("Add")
    ws.drop(ws.branches()[1].name)
    assert Agent(ws, [Scripted("answer = 'x' in dir()")]).run("Add").value is False


def test_a_named_run_gives_back_what_it_has_finished_and_asks_no_model(folder):
    def script(model):
        with coldboot.open(folder, run="nightly") as ws:
            return [Agent(ws, [model]).run(task).value for task in ("First", "Second", "First")]

    assert script(Scripted("answer = 1", "answer = 2", "answer = 3")) == [1, 2, 3]
    assert script(unused := Scripted("answer = 0")) == [1, 2, 3]
    assert unused.prompts == []


def test_the_callers_own_run_is_left_open(ws):
    run = ws.boot("Nightly").run
    assert (Agent(ws, [Scripted("answer = 1")]).run("Add").run, ws.run) == (run, run)


def test_a_later_run_takes_up_what_an_earlier_one_left(ws):
    model = Scripted("x = 6", "answer = x")
    paused = Agent(ws, [model], max_steps=1).run("Add")
    run = ws.boot("Nightly").run
    result = Agent(ws, [model]).run("Add")
    assert (result.id, result.run, result.value, len(model.prompts)) == (paused.id, run, 6, 2)


def test_a_process_that_was_taken_for_dead_writes_no_more(ws, folder):
    code = """
        import os, signal, coldboot
        from support.scripted import Scripted
        def freeze(prompt):
            os.kill(os.getpid(), signal.SIGSTOP)
            return "answer = 'stale'"
        try:
            coldboot.Agent(coldboot.open(), [Scripted("x = 6", freeze)]).run("Add")
        except coldboot.Conflict:
            print("fenced")
    """
    with processes.start(folder, code) as process:
        processes.wait_until_stopped(process)
        try:
            processes.wait_until(lambda: set(Leases(ws._store, "run").holders().values()) == {Liveness.LAPSED}, 120)
            assert Agent(ws, [Scripted("answer = x")]).run("Add").value == 6
        finally:
            process.send_signal(signal.SIGCONT)
        assert (process.stdout.read(), ws.vars["answer"]) == ("fenced\n", 6)


def test_one_undo_takes_a_whole_task_back(ws):
    ws.vars["total"] = 0
    Agent(ws, [Scripted("total = 1", "more = 2", "answer = 3")]).run("Add")
    ws.undo()
    assert dict(ws.vars) == {"total": 0}


def test_a_finished_run_replays_with_no_model_and_sends_nothing(ws, folder):
    paid, _ = provide_pay(ws), (folder / "rate").write_text("2")
    small = Scripted("junk = pay('A', 5)", "answer = 0")
    large = Scripted("assert 'junk' not in dir()\nrate = int(open('rate').read())", "1 / 0", "answer = 3 * rate")
    run = Agent(ws, [small, large]).run("Add", check=is_six).run
    replay = ws.replay(run, confirm=True)
    assert (replay.ok, replay.cells, len(paid), len(ws.branches())) == (True, 5, 1, 1)
    (folder / "rate").write_text("3")
    assert len(ws.replay(run, confirm=True).divergences) == 2
