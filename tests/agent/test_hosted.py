"""The manual's hosted model, which is reached by the Responses API and not by the chat protocol."""

import json
import re
from itertools import pairwise

import pytest
from support.provider import fails, hangs_up, says

from coldboot import Agent
from coldboot.agent import routing

MODEL = ["openai:gpt-6.1-sol"]
HALF = "```python\nanswer = 12"
pytestmark = pytest.mark.parametrize("streaming", [False, True], ids=["whole", "streamed"])


def test_a_task_is_done_and_priced(ws, hosted, streaming):
    hosted.script = [fails(429), "half = 21", "answer = half * 2"]
    result = Agent(ws, MODEL, max_cost=0.1, streaming=streaming).run("Count")
    assert (result.value, result.steps, result.input_tokens, result.output_tokens) == (42, 2, 200, 20)
    assert 0 < result.cost < 0.1
    assert ("input" in hosted.requests[-1], "half = 21" in hosted.prompt(), len(hosted.requests)) == (True, True, 3)


def test_each_request_begins_with_the_one_before_and_asks_for_it_to_be_cached(ws, hosted, streaming):
    hosted.script = ["third = 14", "half = 21", "answer = half * 2"]
    result = Agent(ws, MODEL, streaming=streaming).run("Count")
    assert all("prompt_cache_options" in request for request in hosted.requests)
    texts = [re.findall(r'"(?:text|content)": (".*?(?<!\\)")', json.dumps(each["input"])) for each in hosted.requests]
    for (*earlier, last), later in pairwise(texts):  # only the list of variables moves, to stay at the end
        assert later[: len(earlier)] == earlier != []
        assert later[len(earlier)].startswith(last.partition("\\n\\nVariables:")[0])
    assert (result.cached_tokens, routing.report(ws).cached_tokens) == (120, 120)

    Agent(ws, MODEL, streaming=streaming, settings={"cache": False}).run("Count again")
    assert hosted.requests[-1].get("prompt_cache_options") != hosted.requests[0]["prompt_cache_options"]


def test_half_of_a_reply_is_never_run(ws, hosted, streaming):
    agent = Agent(ws, MODEL, streaming=streaming)
    only_thought, cut = says("", "length"), [says(HALF, why) for why in ("length", "error", "unexplained")]
    for fault in (only_thought, *cut, says(HALF, then=hangs_up)):
        hosted.script = [fault, "answer = 1234"]
        result = agent.run("Count")
        assert (result.value, result.steps) == (1234, 1)


def test_a_refusal_is_a_typed_stop(ws, hosted, streaming):
    agent = Agent(ws, MODEL, retries=0, streaming=streaming)
    too_long = fails(400, "Your input exceeds the context window of this model.", "context_length_exceeded")
    faults = {
        "no_key": fails(401, f"Incorrect API key provided: {hosted.key}"),
        "rejected": says("", "content_filter"),
        "overflow": too_long,
        "unavailable": says("", "error"),
    }
    for stop, fault in faults.items():
        hosted.script = [fault]
        result = agent.run("Count")
        assert (result.stop, result.resumable, hosted.key in result.message) == (stop, True, False)
