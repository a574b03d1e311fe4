"""An agent that pays an invoice. Give it BANK_URL, OPENAI_API_KEY, and for a local model OPENAI_BASE_URL."""

import json
import os
from urllib.parse import quote
from urllib.request import urlopen

from langchain_core.messages import convert_to_openai_messages
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from openai import OpenAI

BANK = os.environ["BANK_URL"]


def find_payment(invoice: str) -> dict:
    return json.load(urlopen(f"{BANK}/{quote(invoice)}"))


def pay(invoice: str, cents: int, memo: str) -> dict:
    """Pay an invoice, and return the receipt."""
    return json.load(urlopen(f"{BANK}/{quote(invoice)}", json.dumps({"cents": cents, "memo": memo}).encode()))


def model(state: MessagesState) -> dict:
    messages, tools = convert_to_openai_messages(state["messages"]), [convert_to_openai_tool(pay)]
    reply = OpenAI().chat.completions.create(model="gpt-5.5", messages=messages, tools=tools)
    return {
        "messages": [
            reply.choices[0].message.model_dump(exclude_none=True) | {"content": reply.choices[0].message.content or ""}
        ]
    }


saver = InMemorySaver()
builder = StateGraph(MessagesState).add_node(model).add_node(ToolNode([pay]))
builder.add_edge(START, "model").add_conditional_edges("model", tools_condition).add_edge("tools", "model")
graph, config = builder.compile(checkpointer=saver), {"configurable": {"thread_id": "invoices"}}
task = None if graph.get_state(config).next else {"messages": "Pay invoice INV-7, which is for 40 dollars."}
print(graph.invoke(task, config, durability="sync")["messages"][-1].content)
