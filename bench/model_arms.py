"""The ways in which bench/models.py puts one task to the models. Each returns what it saw, as JSON values."""

import tempfile
from pathlib import Path

import pandas as pd
import pasting
import table_tasks
from measure import scratch
from pydantic_ai.models.ollama import OllamaModel
from pydantic_ai.providers.ollama import OllamaProvider
from support import local_model, shared
from table_tasks import same, scalar

import coldboot
from coldboot.agent import transcript

REPLY_TOKENS = 150
LIMITS = {"max_steps": 3, "max_errors": 2}
GREEDY = {"temperature": 0, "max_tokens": REPLY_TOKENS}
SAMPLED = GREEDY | {"temperature": 0.7, "seed": 1}


def sliced(task):
    return table_tasks.sliced(shared.data("tables"), task.table)


def whole(task):
    return table_tasks.whole(shared.data("tables"), task.table)


def agent_on(ws, servers, settings=GREEDY, limits=LIMITS):
    models = [OllamaModel(each.model, provider=OllamaProvider(base_url=f"{each.url}/v1")) for each in servers]
    return coldboot.Agent(ws, models, settings=settings, idle_timeout=3600, streaming=False, **limits)


def solve(servers, task, df, *, check=None, on_event=None, settings=GREEDY, limits=LIMITS):
    """In a new workspace, so that no task learns from another and no model is ever skipped."""
    with scratch(runtime="sandbox") as ws:
        ws.vars["df"] = df
        return outcome(
            ws, agent_on(ws, servers, settings, limits).run(task.question, check=check, on_event=on_event), task, df
        )


def outcome(ws, result, task, df):
    job = transcript.read(ws._store, result.id)
    if not job.replies or result.stop in ("unavailable", "rejected", "no_key"):
        raise RuntimeError(result.message)  # no figure should blame a model for its server
    answer = answer_in(ws) if result.ok else None
    return {
        "answer": answer,
        "right": same(answer, task.right_answer(df)),
        "accepted": result.ok,
        "stop": result.stop,
        "tier": job.attempts[-1].tier,
        "asked": " ".join(attempt.model for attempt in job.attempts),
        "replies": [reply.text for reply in job.replies],
        "first_prompt": job.replies[0].input_tokens,
        "input_tokens": result.input_tokens,
        "output_tokens": result.output_tokens,
    }


def answer_in(ws):
    try:
        return scalar(ws.vars.get("answer"))
    except coldboot.Error:  # it is not plain data
        return None


def runtime(small, large, task):
    return solve([large], task, sliced(task))


def pasted(small, large, task, rows=sliced):
    try:
        return pasting.ask(large, rows(task), task.question, REPLY_TOKENS)
    except pasting.Overflow as overflow:
        return {"overflow": str(overflow)}


def is_right_in_words(task, df, seen):
    return any(same(each, task.right_answer(df)) for each in pasting.readings(seen.get("answer", "")))


def pasted_whole(small, large, task):
    return pasted(small, large, task, whole)


def exact(small, large, task):
    df = sliced(task)
    return solve([small, large], task, df, check=lambda ws: same(answer_in(ws), task.right_answer(df)))


def plausibility(task, df):
    return lambda ws: task.plausible(df, answer_in(ws))


def plausible(small, large, task):
    df = sliced(task)
    return solve([small, large], task, df, check=plausibility(task, df))


def agreed(small, large, task):
    """The smaller model's answer also has to equal that of a second, sampled run of its own."""
    df, events, seconds = sliced(task), [], []

    def check(ws):
        if not task.plausible(df, answer := answer_in(ws)):
            return False
        if next(event.model for event in reversed(events) if event.model).endswith(large.model):
            return True
        seconds.append(solve([small], task, df, settings=SAMPLED))
        return same(answer, seconds[-1]["answer"])

    seen = solve([small, large], task, df, check=check, on_event=events.append)
    return seen | {name: sum(each[name] for each in (seen, *seconds)) for name in ("input_tokens", "output_tokens")}


def growth(small, large, task):
    """The first request's tokens as the server counts them, with the table as it is and with 100 copies of its rows."""
    df, brief = whole(task), {"settings": GREEDY | {"max_tokens": 1}, "limits": {"max_tokens": 1}}
    frames = df, pd.concat([df] * 100, ignore_index=True)
    return {"rows": len(df), "prompts": [solve([large], task, each, **brief)["first_prompt"] for each in frames]}


def killed(small, large, task):
    """Through the command line, on the whole table."""
    df = whole(task)
    with tempfile.TemporaryDirectory() as folder, coldboot.open(folder) as ws:
        ws.vars["df"] = df
        before, result = local_model.run_across_a_kill(large, Path(folder), task.question, REPLY_TOKENS)
        [job] = transcript.tasks(ws._store)
        answer = answer_in(ws)
        return {
            "rows": len(df),
            "killed_after": before[-1].kind,
            "replies_before": sum(entry.kind == transcript.REPLY for entry in before),
            "replies": [reply.text for reply in job.replies],
            "steps": result["steps"],
            "stop": result["stop"],
            "answer": answer,
            "right": result["ok"] and same(answer, task.right_answer(df)),
            "journal_ok": ws.journal.verify().ok,
        }
