"""An agent that pays an invoice. Give it BANK_URL, and ANTHROPIC_API_KEY."""

import asyncio
import json
import os
from urllib.parse import quote
from urllib.request import urlopen

from claude_agent_sdk import ClaudeAgentOptions, ResultMessage, create_sdk_mcp_server, query, tool

BANK = os.environ["BANK_URL"]


def find_payment(invoice: str) -> dict:
    return json.load(urlopen(f"{BANK}/{quote(invoice)}"))


@tool("pay", "Pay an invoice, and return the receipt.", {"invoice": str, "cents": int, "memo": str})
async def pay(given: dict) -> dict:
    with await asyncio.to_thread(urlopen, f"{BANK}/{quote(given['invoice'])}", json.dumps(given).encode()) as reply:
        return {"content": [{"type": "text", "text": reply.read().decode()}]}


def with_tools(tools: list) -> dict:
    return {"mcp_servers": {"bank": create_sdk_mcp_server("bank", tools=tools)}, "allowed_tools": ["mcp__bank__pay"]}


async def main() -> None:
    options = ClaudeAgentOptions(**with_tools([pay]))
    async for message in query(prompt="Pay invoice INV-7, which is for 40 dollars.", options=options):
        if isinstance(message, ResultMessage):
            print(message.result)


asyncio.run(main())
