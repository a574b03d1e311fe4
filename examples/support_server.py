"""A support agent for many customers, on Starlette and LangGraph. Each customer is a tenant.

    pip install 'coldboot[langgraph,postgres,ui]' openai
    export BANK_URL=... OPENAI_API_KEY=...    # and COLDBOOT_STORE=postgresql://... for several machines
    python examples/support_server.py 8000

    POST   /customers/NAME/messages  {"id": "m1", "text": "Refund order 7"}   # send it again until it is answered
    GET    /staff/waiting
    POST   /staff/decisions          {"tenant": NAME, "key": KEY, "approve": true, "by": "grace"}
    DELETE /customers/NAME

It listens on loopback and authenticates nobody: put your own login in front of it.
"""

import asyncio
import json
import os
import sys
import weakref
from urllib.error import HTTPError
from urllib.parse import quote
from urllib.request import urlopen

import uvicorn
from langchain_core.messages import HumanMessage, convert_to_openai_messages
from langchain_core.runnables import RunnableConfig
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from openai import AsyncOpenAI
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

import coldboot
from coldboot.integrations import DurableCheckpointer

BANK, LARGE = os.environ["BANK_URL"], 10_000  # cents


def refund(order: str, cents: int, memo: str) -> dict:
    """Refund one of the customer's orders, and return the receipt."""
    # A real one first checks that the order is this customer's, and raises coldboot.NotDone if it is not.
    body = json.dumps({"cents": cents, "memo": memo}).encode()
    return json.load(urlopen(f"{BANK}/{quote(f'refund:{order}')}", body, timeout=60))


def find_refund(key: str) -> dict:
    try:
        return json.load(urlopen(f"{BANK}/{quote(key)}", timeout=60))
    except HTTPError as error:
        if error.code == 404:
            raise coldboot.NotDone from None
        raise


def customer_of(config: RunnableConfig) -> str:
    return config["configurable"]["customer"]


ws = coldboot.open(actor="support")  # once, since its tenants share its connections
terms = {"key": "refund:{order}", "ignore": ["memo"], "lookup": find_refund, "approval": lambda cents: cents > LARGE}
saver = DurableCheckpointer(ws, effects={"refund": terms}, tenant=customer_of)
client, tools = AsyncOpenAI(), [convert_to_openai_tool(refund)]


async def model(state: MessagesState) -> dict:
    messages = convert_to_openai_messages(state["messages"])
    reply = (await client.chat.completions.create(model="gpt-5.5", messages=messages, tools=tools)).choices[0].message
    return {"messages": [reply.model_dump(exclude_none=True) | {"content": reply.content or ""}]}


builder = StateGraph(MessagesState).add_node(model).add_node(ToolNode(saver.tools([refund])))
builder.add_edge(START, "model").add_conditional_edges("model", tools_condition).add_edge("tools", "model")
graph = builder.compile(checkpointer=saver)
busy = weakref.WeakValueDictionary[str, asyncio.Lock]()  # a thread takes one run at a time


async def carry_on(customer: str, message: HumanMessage | None = None) -> dict:
    """Finish what a kill or an approval has left open, and then answer the message if it is new."""
    config = {"configurable": {"thread_id": "chat", "customer": customer}}
    async with busy.setdefault(customer, asyncio.Lock()):
        before = await graph.aget_state(config)
        state = await graph.ainvoke(None, config, durability="sync") if before.tasks else before.values
        is_new = message and all(each.id != message.id for each in state.get("messages", ()))
        if is_new and "__interrupt__" not in state:
            state = await graph.ainvoke({"messages": [message]}, config, durability="sync")
    if "__interrupt__" in state:
        return {"waiting": True, "reply": "A colleague has to look at that. We will be in touch."}
    return {"waiting": False, "reply": state["messages"][-1].content if state else None}


async def post_message(request):
    body = await request.json()
    return JSONResponse(await carry_on(request.path_params["name"], HumanMessage(body["text"], id=body["id"])))


async def waiting(request):
    found = await ws.aio.tenants.waiting()
    return JSONResponse(
        [{"tenant": e.tenant, "key": e.key, "status": e.status, "arguments": e.arguments} for e in found]
    )


async def decide(request):
    body = await request.json()
    async with await ws.aio.tenants.open(body["tenant"], create=False) as tenant:
        decision = tenant.aio.effects.approve if body["approve"] else tenant.aio.effects.deny
        await decision(body["key"], by=body["by"], reason=body.get("reason"))
    return JSONResponse(await carry_on(body["tenant"]))


async def erase(request):
    await ws.aio.tenants.erase(request.path_params["name"])
    return JSONResponse({"erased": True})


def refuse(request, error):
    status = 404 if isinstance(error, coldboot.NotFound) else 503 if isinstance(error, coldboot.StoreError) else 409
    return JSONResponse({"error": str(error), "hint": error.hint}, status)


routes = [
    Route("/customers/{name}/messages", post_message, methods=["POST"]),
    Route("/customers/{name}", erase, methods=["DELETE"]),
    Route("/staff/waiting", waiting),
    Route("/staff/decisions", decide, methods=["POST"]),
]
app = Starlette(routes=routes, exception_handlers={coldboot.Error: refuse})

if __name__ == "__main__":
    uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]), log_level="warning")
