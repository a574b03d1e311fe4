"""An agent that pays an invoice. Give it BANK_URL, OPENAI_API_KEY, and for a local model OPENAI_BASE_URL."""

import json
import os
from urllib.parse import quote
from urllib.request import urlopen

from agents import Agent, OpenAIChatCompletionsModel, Runner, function_tool, set_tracing_disabled
from openai import AsyncOpenAI

from coldboot.integrations import DurableSession

BANK = os.environ["BANK_URL"]


def find_payment(invoice: str) -> dict:
    return json.load(urlopen(f"{BANK}/{quote(invoice)}"))


@function_tool
def pay(invoice: str, cents: int, memo: str) -> dict:
    """Pay an invoice, and return the receipt."""
    return json.load(urlopen(f"{BANK}/{quote(invoice)}", json.dumps({"cents": cents, "memo": memo}).encode()))


set_tracing_disabled(True)
model = OpenAIChatCompletionsModel("gpt-5.5", AsyncOpenAI())
session = DurableSession(effects={"pay": {"key": "{invoice}", "ignore": ["memo"], "lookup": find_payment}})
agent = Agent("clerk", model=model, tools=session.tools([pay]))
print(Runner.run_sync(agent, "Pay invoice INV-7, which is for 40 dollars.", session=session).final_output)
