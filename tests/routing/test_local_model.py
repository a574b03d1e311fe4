"""The wiring, with the smallest real model. It is too weak for its answers to matter."""

import pandas as pd
import pytest
from support import local_model, programs

from coldboot import Agent
from coldboot.agent import transcript
from coldboot.agent.routing import report

pytestmark = pytest.mark.system


@pytest.fixture(scope="module")
def server():
    if not local_model.TOOL.exists():
        pytest.skip("../shared/tools/local-model is not here")
    programs.need("bwrap")
    with local_model.serving("135M") as server:
        yield server


@pytest.mark.timeout(2400)  # the first start installs Ollama and converts the weights
def test_a_real_model_is_not_asked_again_after_a_kill_and_its_code_runs_in_the_sandbox(server, ws, folder):
    ws.vars["orders"] = pd.DataFrame({"city": ["Oslo", "Rome"], "units": [4, 5], "price": [30.0, 50.0]})

    before, result = local_model.run_across_a_kill(server, folder, "What is the highest price?", 60, steps=1)

    [job] = transcript.tasks(ws._store)
    [step] = job.attempts[0].steps
    assert job.replies[0].entry.seq <= before[-1].seq < step.observation.entry.seq
    assert step.cell.code in "".join(reply.text for reply in step.replies)
    assert sum(not reply.cut_off for reply in job.replies) <= 1
    assert result["stop"] in ("done", "steps")
    assert not any(reply.estimated for reply in job.replies)
    assert (report(ws).input_tokens, report(ws).cost) == (result["input_tokens"], None)
    assert ws.journal.verify().ok


@pytest.mark.timeout(2400)
def test_a_real_server_is_never_sent_a_prompt_that_it_would_cut(server, ws, monkeypatch):
    server.post("create", model="narrow", parameters={"num_ctx": 2048}, **{"from": server.model})
    monkeypatch.setenv("OLLAMA_BASE_URL", f"{server.url}/v1")
    agent = Agent(ws, ["ollama:narrow"], settings={"max_tokens": 1}, max_steps=1)

    too_long = agent.run(f"Add up the digits of {'123456789' * 228}.")  # by our estimate it fits
    assert (too_long.stop, too_long.input_tokens) == ("overflow", 0) and "the 2,048 tokens" in too_long.message
    assert agent.run("What is 2 + 2?").input_tokens > 0
