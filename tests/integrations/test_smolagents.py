import subprocess
import threading

import pytest
from smolagents import AgentError, AgentGenerationError, ChatMessage, CodeAgent, FinalAnswerTool, Model, Tool, tool
from smolagents.local_python_executor import InterpreterError
from support import programs, thorough
from support.plugins import die, killed, killed_after_each_commit
from support.receiver import Client
from support.systems import on_linux

import coldboot
from coldboot.integrations import DurableExecutor

TASK = "Pay invoice 7."
PAY, PAY_AGAIN = "paid = pay('7', 4000, 'rent')", "paid = pay(memo='the rent', cents=40 * 100, invoice='7')"
DEFAULTS = {"unconfined": False}


class Script(Model):
    """Writes each of its steps in turn."""

    def __init__(self, *steps):
        super().__init__()
        self.steps, self.requests = list(steps), []

    def generate(self, messages, **options):
        self.requests.append([part["text"] for message in messages for part in message.content])
        step = self.steps.pop(0)
        return ChatMessage("assistant", f"<code>\n{step() if callable(step) else step}\n</code>")

    def told(self, request=-1):
        return "\n".join(self.requests[request][1:])


@pytest.fixture
def sandbox():
    programs.need("bwrap")


@pytest.fixture(params=["worker", pytest.param("sandbox", marks=pytest.mark.system)])
def each_runtime(request, monkeypatch):
    """Where the cells run of an agent that is given no workspace."""
    if request.param == "sandbox":
        programs.need("bwrap")
    monkeypatch.setitem(DEFAULTS, "unconfined", request.param == "worker")


def agent_for(*steps, ws=None, tools=(), durable=None, **options):
    executor = DurableExecutor(ws or ".", unconfined=ws is not None or DEFAULTS["unconfined"], **durable or {})
    return CodeAgent(list(tools), Script(*steps), executor=executor, verbosity_level=-1, **options)


def payer(bank, *steps, ws=None, **options):
    @tool
    def pay(invoice: str, cents: int, memo: str = "") -> dict:
        """Pay.

        Args:
            invoice: Its number.
            cents: The amount.
            memo: Some words.
        """
        return Client(bank.port).pay(f"pay:{invoice}", cents, memo)

    effects = {"pay": {"key": "pay:{invoice}", "ignore": ["memo"], **options}}
    return agent_for(*steps, ws=ws, tools=[pay], durable={"effects": effects})


def handoffs(ws):
    return [each.summary for each in ws.journal.entries(kind="handoff")]


# Across a kill


def test_killed_after_the_receipt_a_reworded_call_gets_the_first_result(bank, each_runtime):
    killed(lambda: payer(bank, "def double(n): return 2 * n\nprint('defined')", PAY, die).run(TASK))

    with payer(bank, PAY_AGAIN, "final_answer(double(paid['receipt']))") as agent:
        assert agent.run(TASK) == 2

    assert bank.keys() == ["pay:7"]
    assert all(each in agent.model.told(0) for each in (PAY, "defined\n", "Carry on"))
    assert " died." in agent.model.requests[0][0] and "was not sent again" in agent.model.told()
    with coldboot.open() as ws:
        assert handoffs(ws)[-1] == "Answered: 2" and ws.journal.verify().ok


def test_killed_before_the_receipt_a_lookup_finds_the_payment_and_the_step_left_nothing(bank, each_runtime):
    lookup = Client(bank.port).find
    killed(lambda: payer(bank, "tries = 0", f"tries += 1\n{PAY}", lookup=lookup).run(TASK), bank)

    with payer(bank, f"{PAY_AGAIN}\nfinal_answer([tries, paid['receipt']])", lookup=lookup) as agent:
        assert agent.run(TASK) == [0, 1]
    assert len(bank.requests) == 1 and "[Interrupted." in agent.model.told()


def test_killed_before_the_receipt_with_no_lookup_the_model_is_told_even_if_its_code_hides_it(bank, each_runtime):
    killed(lambda: payer(bank, PAY).run(TASK), bank)

    with payer(bank, f"try:\n    {PAY_AGAIN}\nexcept:\n    pass", "final_answer('Unsure.')") as agent:
        agent.run(TASK)
    assert len(bank.requests) == 1 and "Effects in doubt" in agent.model.requests[0][0]
    assert "the staff will check it" in agent.model.told() and "new key" not in agent.model.told()


@pytest.mark.parametrize("stride", thorough.beyond(1, [4, 1], "system"))
def test_killed_after_any_commit_it_pays_once_and_finishes(folder, stride):
    def attempt(ws, bank, word):
        steps = f"paid = pay('7', 4000, {word!r})", "final_answer(paid['receipt'])"
        return payer(bank, *steps, ws=ws, lookup=Client(bank.port).find).run(TASK)

    assert killed_after_each_commit(folder, attempt, stride) > 12


def test_a_resend_to_a_receiver_that_dedupes_is_the_first_request(bank, each_runtime):
    bank.dedupes = True
    killed(lambda: payer(bank, PAY, dedupe_for=3600).run(TASK), bank)
    with payer(bank, f"{PAY_AGAIN}\nfinal_answer(1)", dedupe_for=3600) as agent:
        agent.run(TASK)
    assert ([each["request_id"] for each in bank.requests], len(bank.payments)) == (["rent", "rent"], 1)


def test_a_resumed_task_keeps_what_its_steps_made_of_its_arguments_and_a_new_one_does_not(each_runtime):
    given = {"additional_args": {"todo": [1, 2], "lock": threading.Lock(), "not a name": 0}}
    killed(lambda: agent_for("todo.pop()", die).run(TASK, **given))

    with agent_for(*["final_answer([todo, lock.locked()])"] * 2) as agent:
        assert [agent.run(TASK, **given), agent.run(TASK, **given)] == [[[1], False], [[1, 2], False]]


def test_a_managed_agent_resumes_too_with_variables_of_its_own(bank, each_runtime):
    def team(boss, clerk):
        managed = payer(bank, *clerk)
        managed.name, managed.description = "clerk", "Pays."
        return agent_for(*boss, managed_agents=[managed])

    killed(lambda: team(["x = 'boss'", "clerk('Pay 7.')"], [f"x = 'clerk'\n{PAY}", die]).run(TASK))

    clerk = [f"{PAY_AGAIN}\nfinal_answer(f\"{{x}} paid {{paid['receipt']}}\")"]
    with team(["final_answer(clerk('Pay 7.') + ' for the ' + x)"], clerk) as agent:
        assert agent.run(TASK).endswith("clerk paid 1 for the boss")
    assert bank.keys() == ["pay:7"] and "Carry on" in agent.managed_agents["clerk"].model.told()


def test_a_team_can_share_a_workspace_but_not_an_executor(either):
    clerk = agent_for(*["x = 'clerk'\nfinal_answer(x)"] * 2, ws=either, name="clerk", description="Answers.")
    boss = agent_for("x = 'boss'\nclerk('a')", "final_answer(clerk('b') + x)", ws=either, managed_agents=[clerk])
    assert boss.run(TASK).endswith("clerkboss") and len(handoffs(either)) == 1
    clerk.python_executor = boss.python_executor
    with pytest.raises(coldboot.Error, match="same executor"):
        boss.run(TASK)


# Confinement


@pytest.mark.system
def test_by_default_the_models_code_cannot_read_the_hosts_files_and_only_data_comes_out(sandbox, tmp_path_factory):
    planted = tmp_path_factory.mktemp("outside") / "planted.txt"
    planted.write_text("for the host alone")
    steps = f"print(open({str(planted)!r}).read())", "class Own: pass\nfinal_answer(Own())"
    table = "import pandas\nfinal_answer(pandas.DataFrame({'n': [1, 2]}))"
    with agent_for(*steps, table, additional_authorized_imports=["pandas"]) as agent:
        assert agent.run(TASK)["n"].tolist() == [1, 2]
    assert "FileNotFoundError" in agent.model.told() and "Only plain data can leave" in agent.model.told()


def test_a_workspace_that_is_no_sandbox_takes_an_explicit_flag(ws):
    with pytest.raises(coldboot.Error, match="could do whatever this process can"):
        DurableExecutor(ws)


@on_linux("the sandbox")
def test_without_bubblewrap_it_fails_before_the_model_is_asked(monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(coldboot.Error) as refusal:
        agent_for().run(TASK)
    assert "bubblewrap" in refusal.value.hint and "unconfined=True" in refusal.value.hint


# Effects


def test_another_amount_is_refused_and_a_failed_step_does_not_undo_a_payment(bank, ws):
    agent = payer(bank, f"{PAY}\n1 / 0", "pay('7', 4500)", "final_answer(pay('7', 4000)['receipt'])", ws=ws)
    assert (agent.run(TASK), len(bank.requests), "paid" in ws.vars) == (1, 1, False)
    assert all(each in agent.model.told() for each in ("rolled back", "cents was 4000, now 4500"))


@pytest.mark.parametrize("call", ["pay('7')", "pay('7', 1, 'a', 'b')", "pay('7', 1, note='a')", "pay('', 1)"])
def test_a_call_that_does_not_fit_leaves_nothing_in_doubt(call, bank, ws):
    agent = payer(bank, call, "final_answer(0)", ws=ws)
    agent.run(TASK)
    assert "Code execution failed" in agent.model.told() and (ws.effects.list(), bank.requests) == ([], [])


@pytest.mark.parametrize("approval", [True, lambda cents: cents > 100])
def test_an_effect_that_needs_approval_waits_for_a_person(approval, bank, ws):
    agent = payer(bank, PAY, "final_answer('It waits.')", f"{PAY_AGAIN}\nfinal_answer(1)", ws=ws, approval=approval)
    agent.run(TASK)
    assert "review by the staff" in agent.model.told() and not bank.requests
    ws.effects.approve("pay:7")
    agent.run(TASK)
    assert bank.keys() == ["pay:7"]


class Email(Tool):
    name, description, output_type = "email", "Sends.", "string"
    inputs = {"to": {"type": "string", "description": "Whom."}}  # noqa: RUF012
    sent = 0

    def forward(self, to):
        self.sent += 1
        return f"sent to {to}"


@pytest.mark.parametrize(("effects", "sent", "unprotected"), [(None, 3, ["email"]), ({"email": "email:{to}"}, 1, [])])
def test_a_tool_without_a_key_runs_as_usual_and_is_listed_as_unprotected(effects, sent, unprotected, ws, caplog):
    step = "final_answer([email('ada'), email(to='ada'), email({'to': 'ada'})])"
    agent = agent_for(step, ws=ws, tools=[email := Email()], durable={"effects": effects})
    assert agent.run(TASK) == ["sent to ada"] * 3
    assert (email.sent, agent.python_executor.unprotected) == (sent, unprotected)
    assert ("may run twice: email." in caplog.text) == ("- agent: email" in ws.boot().text) == bool(unprotected)


@pytest.mark.parametrize(
    ("effects", "message"),
    [({"mail": "{to}"}, "would protect nothing"), ({"email": "{whom}"}, "not a parameter")],
)
def test_a_mistake_in_effects_is_refused_before_the_model_is_asked(effects, message, ws):
    with pytest.raises(coldboot.Error, match=message):
        agent_for(ws=ws, tools=[Email()], durable={"effects": effects}).run(TASK)
    assert ws.run is None


# As smolagents' own executor does


@pytest.mark.parametrize(
    "step",
    [
        "final_answer(answer={'a': (1, 2)})\n1 / 0",
        "try:\n    final_answer(1)\nexcept Exception:\n    pass\nfinal_answer(2)",
        "try:\n    final_answer(1)\nexcept:\n    pass\nfinal_answer(2)",
        "try:\n    final_answer(1)\nexcept (ValueError, BaseException) as error:\n    pass\nfinal_answer(2)",
        "def deep():\n    for n in range(3):\n        final_answer(n)\ndeep()",
        "final_answer = 3\nfinal_answer(final_answer)",
        "print('a', 1)\n[1, 'b']",
        "x = 5  # five",
        "x, y = 1, 2",
        "print(sqrt(4), ceil(1.5))",
        "import os",
        "from os import path",
        "email = 1",
        "x = = 1",
        "print('before')\nunknown",
    ],
)
def test_a_step_ends_as_it_does_in_smolagents_own_interpreter(step, ws):
    def ending(executor):
        agent = CodeAgent([Email()], Script(step, "final_answer('later')"), executor=executor, verbosity_level=-1)
        answer, first = agent.run(TASK), agent.memory.steps[1]
        return answer, first.observations, first.error is None

    assert ending(DurableExecutor(ws, unconfined=True)) == ending(None)


def test_the_agents_own_final_answer_tool_and_its_checks_are_used(ws):
    class Doubling(FinalAnswerTool):
        def forward(self, answer):
            return 2 * answer

    checks = [lambda answer, memory, agent: answer == 4]
    agent = agent_for("final_answer(1)", "final_answer(2)", ws=ws, tools=[Doubling()], final_answer_checks=checks)
    assert list(agent.run(TASK, stream=True))[-1].output == 4
    assert handoffs(ws) == ["Answered: 4"]


def test_it_works_by_itself_without_an_agent(ws):
    executor = DurableExecutor(ws, unconfined=True, timeout=1)
    executor.send_variables({"n": 2})
    executor.send_tools({"final_answer": FinalAnswerTool()})
    assert executor("n += 1\nn").output == ws.vars["n"] == 3
    with pytest.raises(InterpreterError, match="Timeout"):
        executor("n = 0\nwhile True: pass")
    assert vars(executor("final_answer(n)")) == {"output": 3, "logs": "", "is_final_answer": True}
    executor.cleanup()
    assert ws.run is None


# Runs


def test_a_single_users_finished_task_starts_afresh_with_boot_text_and_its_variables(ws):
    agent = agent_for(
        "total = 41\nfinal_answer('Kept.')", "final_answer(total + 1)", ws=ws, durable={"single_user": True}
    )
    assert [agent.run(TASK), agent.run(TASK)] == ["Kept.", 42]
    assert "total" not in agent.model.told()
    assert agent.model.requests[-1][0].count("Answered: Kept.") == 1 and "total: int" in agent.model.requests[-1][0]


def test_a_task_that_stops_is_handed_off_and_only_the_same_task_resumes_it(ws):
    agent = agent_for("x = 'first'", lambda: 1 / 0, "final_answer(0)", "x = 'second'", "", "final_answer(x)", ws=ws)
    with pytest.raises(AgentGenerationError):
        agent.run(TASK)
    agent.run("Something else.")
    assert "first" not in agent.model.told()
    agent.run(TASK, max_steps=1)
    assert agent.run(TASK) == "second" and "x = 'first'" in agent.model.told()
    assert [each.split(" before")[0] for each in handoffs(ws)] == [
        "Stopped by AgentGenerationError",
        "Answered: 0",
        "Stopped by its limit of steps",
        "Answered: second",
    ]


def test_an_agent_that_still_remembers_its_steps_is_not_told_them_twice(ws):
    agent = agent_for(lambda: agent.interrupt() or "print('o' + 'nce')", "final_answer(0)", ws=ws)
    with pytest.raises(AgentError):
        agent.run(TASK)
    agent.run(TASK, reset=False)
    assert agent.model.told().count("once\n") == 1


def test_another_agents_answer_is_never_taken_for_its_own(ws):
    agent = agent_for("final_answer('mine')", "final_answer('mine')", ws=ws, durable={"single_user": True})
    run_cell = ws.exec

    def overtaken(code, **options):
        cell = run_cell(code, **options)
        if len(agent.model.steps) == 1:
            run_cell("final_answer('theirs')")
        return cell

    ws.exec = overtaken
    assert agent.run(TASK) == "mine"


# Conversations

PRIVATE = "Elm Street"
KEEP = f"""import coldboot
address = {PRIVATE!r}
coldboot.current().kv.put('address', address)
open('address.txt', 'w').write(address)
final_answer(address)"""
LOOK = """import coldboot, os
final_answer(['gate' in dir(), 'address' in dir(), len(coldboot.current().kv.list()), os.listdir()])"""
ANY_IMPORT = {"additional_authorized_imports": ["*"]}


@pytest.mark.system
def test_the_next_conversation_gets_no_variable_argument_key_or_file_but_the_next_turn_does(sandbox, folder):
    subprocess.run(["git", "init", "-q"], check=True)
    with coldboot.open() as ws:
        ws.init(mirror=True)
        ws.vars["prices"] = [3]
    with agent_for(KEEP, LOOK, LOOK, "final_answer(prices)", **ANY_IMPORT) as agent:
        agent.run(f"I live at {PRIVATE}.", additional_args={"gate": PRIVATE})
        assert agent.run("Where?", reset=False) == [True, True, 1, ["address.txt"]]
        assert agent.run("Where?") == [False, False, 0, []]
        assert PRIVATE not in str(agent.model.requests[-1]) and agent.run("Prices?") == [3]
    with coldboot.open() as ws:
        assert ([each.name for each in ws.branches()], list(ws.vars)) == (["main"], ["prices"])
    assert not list(folder.rglob("address.txt"))
    mirrored = [each.read_text() for each in (folder / ".coldboot/history").rglob("*.md")]
    assert mirrored and not any(word in each for each in mirrored for word in (PRIVATE, "address"))


def test_a_users_variables_outlast_their_tasks_and_they_get_what_the_project_stores_later(ws):
    def ask(user, step):
        return agent_for(step, ws=ws, durable={"user": user}).run(TASK)

    ask("ada", "total = 1\nfinal_answer(0)")
    ws.vars["rate"] = 2
    assert ask("bob", "final_answer(['total' in dir(), rate])") == [False, 2]
    assert ask("ada", "final_answer([total, rate])") == [1, 2]


@pytest.mark.system
def test_a_killed_conversation_keeps_its_variables_and_files_from_the_next_and_for_itself(sandbox):
    killed(lambda: agent_for(KEEP.rpartition("\n")[0], die, **ANY_IMPORT).run(TASK))
    with agent_for(LOOK, LOOK, **ANY_IMPORT) as agent:
        assert agent.run("Where?") == [False, False, 0, []] and PRIVATE not in str(agent.model.requests[-1])
        assert agent.run(TASK)[1:] == [True, 1, ["address.txt"]]


def test_the_same_words_after_other_turns_are_another_task(ws):
    agent = agent_for("final_answer(0)", f"x = {PRIVATE!r}", lambda: 1 / 0, *["final_answer('x' in dir())"] * 2, ws=ws)
    agent.run("I am Ada.")
    with pytest.raises(AgentGenerationError):
        agent.run("Yes.", reset=False)
    agent.run("I am Bob.")
    assert agent.run("Yes.", reset=False) is False and PRIVATE not in agent.model.told()


@pytest.mark.parametrize("call", ["journal.entries()", "effects.list()", "diff(0, 1)", "notes.add('For all.')"])
def test_a_step_cannot_reach_history(call, ws):
    agent = agent_for(f"import coldboot\ncoldboot.current().{call}", "final_answer(0)", ws=ws, **ANY_IMPORT)
    agent.run(TASK)
    assert "Refused" in agent.model.told()


def test_an_effect_of_another_conversation_blocks_and_shows_nothing(bank, ws):
    agent = payer(bank, f"{PAY}\nfinal_answer(0)", PAY, "pay('7', 1)", "final_answer(0)", ws=ws)
    agent.run(TASK)
    agent.run("Pay mine.")
    assert len(bank.requests) == 1 and "result is not shown" in agent.model.told()
    assert "'receipt'" not in agent.model.told() and "was 4000" not in agent.model.told()


def test_each_tenant_has_its_own_keys_and_the_page_can_be_turned_off(ws, folder):
    (folder / ".coldboot/soul.md").write_text("I am the clerk.")
    paid = []

    @tool
    def pay(invoice: str) -> int:
        """Pay.

        Args:
            invoice: Its number.
        """
        paid.append(invoice)
        return len(paid)

    answers = []
    for name, boot in (("ada", True), ("bob", False), ("ada", False)):
        options = {"tenant": lambda given: given["customer"], "boot": boot, "unconfined": True}
        durable = DurableExecutor(ws, effects={"pay": "pay:{invoice}"}, **options)
        with CodeAgent([pay], Script("final_answer(pay('7'))"), executor=durable, verbosity_level=0) as agent:
            agent.run(TASK, additional_args={"customer": name})
        answers.append(len(paid))
        assert ("I am the clerk." in agent.model.requests[0][0]) == boot
    assert answers == [1, 2, 2] and ws.effects.list() == [] and ws.tenants.list() == ["ada", "bob"]
