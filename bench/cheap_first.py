"""Cheap first beside the large model alone, each in one workspace, where the router can learn from its journal.

Real SmolLM2 models do the table tasks, which the small one mostly fails, and then tasks that it can do. It takes about
80 minutes of one core.
"""

import sys
from collections import Counter

import model_arms as arms
from measure import heading, ratio, row, score, scratch
from models import cpu_seconds
from support import local_model
from table_tasks import ONE_FILTER, TASKS, same

KINDS = {"tables": TASKS * 3, "one filter": ONE_FILTER}


def work_through(servers, kind):
    """Sums over all tasks of a kind. The check is one that a user could write: the answer's type and range."""
    for server in servers:
        server.reload()  # or an arm would gain from the prompts that the last one left in the cache
    sums, began = Counter(), cpu_seconds(servers)
    with scratch(runtime="sandbox") as ws:
        agent = arms.agent_on(ws, servers)
        for number, task in enumerate(KINDS[kind], 1):
            ws.vars["df"] = df = arms.sliced(task)
            result = agent.run(task.question, check=arms.plausibility(task, df), kind=kind, fresh=True)
            seen = arms.outcome(ws, result, task, df)
            sums.update(right=same(seen["answer"], task.right_answer(df)), asked=servers[0].model in seen["asked"])
            sums.update(stayed=seen["accepted"] and seen["tier"] == 0)
            print(f"{kind}, {len(servers)} models, {number}: {dict(sums)}", file=sys.stderr, flush=True)
    return sums | Counter(cpu=cpu_seconds(servers) - began)


def main():
    with local_model.serving("360M") as small, local_model.serving("1.7B") as large:
        sums = {kind: [work_through(servers, kind) for servers in ([large], [small, large])] for kind in KINDS}
    columns = "1.7B alone: right", "CPU s", "Cheap first: right", "CPU s", "360M asked", "360M served", "Cost", "Target"
    heading("Cheap first, in one workspace", "Tasks", *columns)
    for kind, (alone, both) in sums.items():
        right = score(both["right"], at_least=alone["right"]).replace(".0", "")
        cost = ratio(both["cpu"] / alone["cpu"], at_most=1.15 if kind == "tables" else 1)
        figures = alone["right"], f"{alone['cpu']:,.0f}", right, f"{both['cpu']:,.0f}", both["asked"], both["stayed"]
        row(f"{len(KINDS[kind])}, {kind}", *figures, *cost)
