"""The prompt fits the context that an Ollama server really has."""

import json

import pytest
from support.provider import Provider, _Handler, says
from support.scripted import block

from coldboot import Agent
from coldboot.base import tokens

TASK = "Count the zebras."
PRINTING = [f"print(*range({n}000, {n}300))" for n in range(1, 9)]


def count(messages):
    """As small models' tokenizers do, it takes each digit alone."""
    text = "".join(each["content"] for each in messages)
    return tokens.estimate(text) + sum(map(str.isdigit, text)) * 2 // 3


class Ollama(_Handler):
    """Its own API beside OpenAI's, as version 0.24 answers."""

    def do_GET(self):
        self.send(200, json.dumps({"models": self.server.loaded}))

    def do_POST(self):
        if not self.path.startswith("/api/"):
            return super().do_POST()
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.loaded[0] = {"name": f"{body['model']}:latest", "context_length": self.server.context}
        if (read := count(body.get("messages", ()))) > self.server.context:
            return self.send(400, '{"error": "the input length exceeds the context length"}')
        return self.send(200, json.dumps({"prompt_eval_count": read}))


@pytest.fixture
def ollama(server: Provider):
    server.RequestHandlerClass, server.context = Ollama, 4096
    server.loaded = [{"name": "m:latest", "context_length": 65536}, {"name": "other:latest", "context_length": 512}]
    return server


@pytest.mark.parametrize(("context", "window"), [(2048, None), (4096, None), (4096, 6000)])
def test_no_prompt_is_longer_than_the_servers_context_and_each_has_the_task(context, window, ws, ollama):
    ollama.context, ollama.script = context, [*PRINTING, "answer = 1"]
    assert Agent(ws, ["ollama:m"], window=window).run(TASK).ok
    assert max(count(each["messages"]) for each in ollama.requests) <= context * 7 // 8
    assert all(TASK in str(each["messages"]) for each in ollama.requests)


def test_a_server_with_a_large_context_gets_the_whole_history(ws, ollama):
    ollama.context, ollama.script = 32768, [*PRINTING, "answer = 1"]
    Agent(ws, ["ollama:m"]).run(TASK)
    assert PRINTING[0] in ollama.prompt() and "steps are left out" not in ollama.prompt()


def test_a_task_that_cannot_fit_is_a_stop_that_names_the_setting(ws, ollama):
    ollama.script = ["answer = 1"]
    result = Agent(ws, ["ollama:m"]).run(f"Add {'123456789' * 500}.")
    assert (result.stop, ollama.requests) == ("overflow", []) and "OLLAMA_CONTEXT_LENGTH" in result.message


def test_a_server_that_does_not_say_is_taken_to_have_the_smallest_default(ws, server):
    server.script = [says(block(f"print('word{n} ' * 500)")) for n in "abcdefgh"] + ["answer = 1"]
    assert Agent(ws, ["ollama:m"]).run(TASK).ok
    assert max(count(each["messages"]) for each in server.requests) < 4096 * 7 // 8
