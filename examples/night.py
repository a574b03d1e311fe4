"""The night after the demo, so that each page of the viewer has something to show. `demo.py --ui` runs it.

The agents and both "models" are scripts, and the prices are made up. What the viewer says of them is real. At the end
a publisher waits for your approval, and goes on when it has it.
"""

import json
import os
import signal
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path

import coldboot

FILES = {
    ".coldboot/soul.md": "I turn tables into reports that people act on.\nA late figure is better than a wrong one.\n",
    ".coldboot/config.toml": """
[checks.table]
run = "test -s table.csv"
paths = ["table.csv"]

[checks.report]
run = "grep -q Means report.md"
paths = ["report.md"]

[habits]
values = ["verify", "handoff"]

[[guard]]
path = "table.csv"
say = "Leave the source alone, and clean a copy in a variable."
""",
}
CLEAN = """
values = table[means.columns]
spread = (values - values.mean()).abs() / values.std()
table = table[~(spread > {limit}).any(axis=1)]
print(f"Kept {{len(table)}} of {{len(values)}} rows, within {limit} standard deviations.")
"""
DRAW = """
from matplotlib.figure import Figure

figure = Figure(figsize=(6.4, 3.6), layout="constrained")
axes = figure.subplots()
x, y = means.columns[0], means.columns[-1]
for name, rows in table.groupby(table[label] if label else lambda row: "all"):
    {marks}
axes.set(xlabel=x, ylabel={up}, title={title})
axes.spines[["top", "right"]].set_visible(False)
axes.legend(title=label, frameon=False)
"""
FIGURES = [
    {
        "marks": "axes.hist(rows[x].dropna(), bins=14, alpha=0.7, label=name)",
        "up": "'rows'",
        "title": "f'Spread of {x}'",
    },
    {"marks": "axes.scatter(rows[x], rows[y], s=22, alpha=0.75, label=name)", "up": "y", "title": "f'{y} against {x}'"},
]
SCRIPT = """import csv


def count(file):
    rows = csv.reader(file)
    return sum(1 for _ in rows)


with open("{name}", newline="", encoding="utf-8") as file:
    print(count(file))
"""
# Each question, with its answer as code. The small model knows only those that are marked easy.
QUESTIONS = {
    "How many rows are left?": ("len(table)", "easy"),
    "How many cells are empty?": ("int(table.isna().sum().sum())", "easy"),
    "Which column varies most for its size?": ("(values.std() / values.mean()).idxmax()", "hard"),
    "How many groups are there?": ("len(means)", "easy"),
}


def run(ws, code):
    if error := ws.exec(code.strip()).error:
        sys.exit(f"night: {error.type}: {error.message}")


def has(module, extra):
    if not (found := find_spec(module)):
        print(f"Skipped what needs {module}. To see it: pip install 'coldboot[{extra}]'")
    return found


def clean(ws):
    ws.boot("Take the outliers out of the table, and chart it.")
    task = ws.tasks.add("Take out the outliers", checks=["table"])
    ws.tasks.claim(task.id)
    ws.guards.check(path="table.csv")
    with ws.fork("strict") as strict, ws.fork("gentle") as gentle:
        run(strict, CLEAN.format(limit=1.5))
        run(gentle, CLEAN.format(limit=2.5))
        strict.exec("assert len(table) > 0.9 * len(values), 'too many rows were dropped'")
        run(gentle, "means = table[means.columns].groupby(groups).mean().round(1)")
    ws.merge("gentle")
    ws.notes.add(
        "Outliers are cut at 2.5 standard deviations. 1.5 was tried too.",
        topic="method",
        evidence=[ws.vars.why("table").seq],
    )
    ws.notes.add("table.csv is the only copy of the source, so it is never edited.", evidence=["file:table.csv"])
    if has("matplotlib", "demo"):
        for words in FIGURES:
            run(ws, DRAW.format(**words))
    Path("report.md").write_text(ws.vars["report"])
    ws.check()
    ws.tasks.done(task.id)
    ws.handoff("Cut the outliers at 2.5 standard deviations, and charted what is left.")


def review(ws):
    ws.boot("Go through the table, column by column.")
    window, table = ws.context(budget=600), ws.vars["table"]
    window.add("You review tables. Say only what the figures show.", kind="system")
    for name in list(table)[:10]:
        window.add(f"Describe {name}.")
        window.render()
        window.add(table[name].describe().to_string(float_format="{:.1f}".format), kind="assistant")
    ws.soul.propose("What I left out matters as much as what I kept.", reason="The first report hid its outliers.")
    ws.notes.add("The first report was posted before the outliers were cut.", topic="mistakes")
    ws.tasks.add("Say in the report how many rows were cut", checks=["report"])
    Path("report.md").write_text(f"{ws.vars['report']}\n\nThese figures include the outliers.\n")
    ws.handoff("Reviewed the columns, and added a caveat to report.md. I did not run its check again.")


def answer(ws):
    from pydantic_ai import ModelResponse, TextPart
    from pydantic_ai.models.function import FunctionModel

    def model(name, code):
        return FunctionModel(lambda *_: ModelResponse([TextPart(f"```python\nanswer = {code}\n```")]), model_name=name)

    def is_answered(attempt):
        return attempt.vars["answer"] is not None

    ws.boot("Answer the team's questions about the table.")
    prices = {"function:small": (0.25, 1.25), "function:large": (3, 15)}
    for question, (code, level) in QUESTIONS.items():
        models = [model("small", code if level == "easy" else "None"), model("large", code)]
        agent = coldboot.Agent(ws, models, prices=prices)
        agent.run(question, check=is_answered)
    ws.handoff(f"Answered {len(QUESTIONS)} questions. One needed the large model.")


def converse():
    """Play a coding client, which tells coldboot's hooks of each prompt, call and reply."""

    def hook(event, **fields):
        payload = json.dumps({"hook_event_name": event, "session_id": "night", "cwd": os.getcwd(), **fields})
        command = [sys.executable, "-m", "coldboot", "hook", "claude"]
        subprocess.run(command, input=payload, text=True, check=True, capture_output=True)

    def call(tool, act, **given):
        about = {"tool_name": tool, "tool_input": given, "tool_use_id": os.urandom(4).hex()}
        hook("PreToolUse", **about)
        if failure := act():
            hook("PostToolUseFailure", **about, error=failure)
        else:
            hook("PostToolUse", **about, tool_response={"stdout": "", "stderr": ""})

    def write(code):
        call("Write", lambda: Path("rows.py").write_text(code) and None, file_path="rows.py", content=code)

    def count():
        done = subprocess.run([sys.executable, "rows.py"], capture_output=True, text=True)
        return done.returncode and f"Exit code {done.returncode}\n{done.stderr}"

    print("claude: at work")
    hook("SessionStart", source="startup")
    hook("UserPromptSubmit", prompt="Write a script that counts the rows of the table.")
    for name in ("tables.csv", "table.csv"):
        write(SCRIPT.format(name=name))
        call("Bash", count, command="python rows.py")
    hook("Stop", last_assistant_message="`rows.py` prints the number of rows. My first try had the wrong file name.")
    hook("UserPromptSubmit", prompt="It should not count the header.")
    write(SCRIPT.format(name="table.csv").replace("    return sum", "    next(rows)  # the header\n    return sum"))
    call("Bash", count, command="python rows.py")
    hook("Stop", last_assistant_message="It now skips the header.")
    hook("SessionEnd", reason="other")


def upload(file, bucket):
    os.kill(os.getpid(), signal.SIGKILL)


def send_email(to, subject):
    print(f"publisher: this is where {subject!r} would go to {to}.")
    return {"message": 1}


def archive(ws):
    ws.boot("Upload the report to the archive.")
    ws.tasks.claim(ws.tasks.add("Archive the report").id)
    ws.effects.once("archive:report:1", upload, ("report.md", "team-reports"))


def publish(ws):
    ws.boot("Send the report to the team.")
    while True:
        try:
            ws.effects.once("email:report:1", send_email, ("team@example.com", "Your nightly report"), approval=True)
            return ws.handoff("Sent the report, once it was approved.")
        except coldboot.ApprovalNeeded as needed:
            if needed.denied:
                return ws.handoff("The email was denied, so I sent nothing.")
        time.sleep(0.5)


def life(actor, work):
    print(f"{actor}: at work")
    with coldboot.open(actor=actor) as ws:
        work(ws)


def main():
    for name, content in FILES.items():
        Path(name).write_text(content.lstrip())
    with coldboot.open(actor="owner") as ws:
        ws.seals.seal()
    command = [sys.executable, "-m", "coldboot", "--actor", "scheduler", "routine"]
    for words in (["add", "count-rows", "--cron", "0 6 * * *", "--", "wc", "-l", "table.csv"], ["run", "count-rows"]):
        subprocess.run([*command, *words], check=True, capture_output=True)
    subprocess.run([*command, "add", "back-up", "--", "cp", "table.csv", "backups/"], check=True, capture_output=True)
    subprocess.run([*command, "run", "back-up"], capture_output=True)  # it fails, for want of that folder
    life("analyst", clean)
    converse()
    if has("pydantic_ai", "agent"):
        life("helpdesk", answer)
    life("reviewer", review)
    subprocess.run([sys.executable, __file__, "archivist"])


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["archivist"]:
            life("archivist", archive)
        case ["publisher"]:
            life("publisher", publish)
        case _:
            main()
