"""Every word that a model is told.

It is written for small models: one worked example, one code block a reply, the columns in every turn, and an
assignment to finish. What never changes comes first, so that servers reuse their cache.
"""

from collections.abc import Mapping, Sequence

from coldboot.agent import tools
from coldboot.agent.config import AgentConfig
from coldboot.agent.replies import Message, storable
from coldboot.agent.transcript import AgentTask
from coldboot.base.text import one_line
from coldboot.context import boot
from coldboot.effects.model import DONE, PENDING, UNKNOWN, Effect
from coldboot.effects.register import INTENT
from coldboot.memory.conversations import settings as conversation_settings
from coldboot.runtime.host.variables import Variable
from coldboot.runtime.values.descriptions import preview
from coldboot.store.kinds import Quoting
from coldboot.workspace.facade import Workspace
from coldboot.workspace.internals import internals

SYSTEM = """\
You solve tasks by writing Python. Reply with one ```python code block. It is run, and you see what it prints.
The listed variables already exist: use them, and do not create them again.
When you have the result, assign it to `answer`. That ends the task."""

BEFORE_THE_PAGE = """\
If you learn something that later runs should know, note it before you finish: \
`import coldboot; coldboot.current().notes.add(text, topic="notes")`. `.notes.recall(words).text` searches the notes.
This project's first page follows. You cannot run the `coldboot` commands that it names."""
LOADING_SKILLS = ' To read a skill\'s instructions, run load_skill("NAME").'
CHOFF = """\
You may use CHOFF markers outside your code. {state:NAME}, &pattern:NAME|FLOW| and [context:NAME] are kept for you.
To try several ideas side by side, give each in one reply after its own {branch:NAME}. Each runs on a copy of the \
variables, and you are told what it found. Then keep the one that you choose, with →merge{branch:NAME}."""

EXAMPLE_VARIABLES = ["orders: DataFrame with 120 rows. Columns: 'city' (str), 'units' (int64), 'price' (float64)"]
EXAMPLE_TASK = "What is the mean price of the orders in Oslo?"
EXAMPLE_REPLY = """\
```python
rows = orders[orders['city'] == 'Oslo']
answer = rows['price'].mean()
```"""

NO_CODE = "Your reply had no code. Reply with one ```python code block, and assign the result to `answer`."
CUT_OFF = "Your reply was cut off, so nothing was run. Reply with one short ```python code block."
CONTINUE = "Your reply was cut off. Continue from exactly where it stopped, and repeat nothing."
ONLY_FIRST_BLOCK = "Only your first code block was run."
LEFT_OUT = "[Earlier steps are left out. The variables keep their values.]"
EMPTY = "(no reply)"

_MOST_EFFECTS, _MOST_NAMES = 30, 40
_WIDTHS = (None, 12)  # how many of a table's columns are shown: all, or a few


# Before the first step


def opening(
    home: Workspace,
    fork: Workspace,
    config: AgentConfig,
    task: AgentTask,
    failed_before: Sequence[AgentTask],
    *,
    window: int,
    gives_job: bool,
) -> tuple[list[Message], list[int]]:
    """Boot, and return the messages that stay in the window, and the entries that they quote.

    They hold descriptions and no data, so they do not grow with the workspace. The last is the task.
    """
    inner, quotes = internals(home), {task.entry.seq}
    effects = _earlier_effects(fork, [*reversed(failed_before), task], quotes)
    stand = _listed("An earlier attempt failed, but these actions stand. Do not repeat them:", effects)
    turns = [
        ("user", with_variables(f"Task: {EXAMPLE_TASK}", EXAMPLE_VARIABLES, is_first=True)),
        ("assistant", EXAMPLE_REPLY),
        ("user", _paragraphs(stand, f"Task: {task.task}")),
    ]
    system = _system(fork, config)
    reader = boot.Reader(
        has_its_job=True,
        has_the_state=True,
        sees_conversations=conversation_settings.read(fork.path)[0].agent,
        most_tokens=max((window - inner.count_tokens(_paragraphs(system, *(text for _, text in turns)))) * 2 // 3, 1),
    )
    job = task.task if gives_job else None
    page = boot.boot(inner.session, inner.ledger, {}, inner.count_tokens, job, None, reader, about=task.task)
    quotes.update([page.seq, *inner.store.facts(page.seq, Quoting).quotes])
    turns.insert(0, ("system", _paragraphs(system, page.text)))
    return [Message(role=role, content=storable(text)) for role, text in turns], sorted(quotes)


def _system(fork: Workspace, config: AgentConfig) -> str:
    provided, types = tools.describe_provided(internals(fork).runtime)
    provided += [_sub_agent(name, agent.instructions) for name, agent in config.agents.items()]
    return _paragraphs(
        SYSTEM,
        CHOFF if config.choff else "",
        config.instructions or "",
        _listed("You can also use:", provided),
        _listed("Types:", types),
        _listed("Your code may not use:", config.rules.described()),
        BEFORE_THE_PAGE + (LOADING_SKILLS if fork.skills.list().offered else ""),
    )


def _sub_agent(name: str, instructions: str | None) -> str:
    return (
        f"{name}(task: str): gives a task to another agent and returns its answer. Given a list of tasks, it does them "
        "in parallel and returns a list. It sees the variables of your earlier steps, and you see its own in your "
        f"next. {one_line(instructions or '', 200)}"
    ).strip()


def _earlier_effects(fork: Workspace, tasks: list[AgentTask], quotes: set[int]) -> list[str]:
    """A line for each effect that was sent in these tasks' runs while they lasted, or may have been."""
    inner, keys = internals(fork), list[str]()
    for task in tasks:
        ended = task.ending.entry.seq if task.ending else None
        for run in task.runs if task.replies else ():
            keys += [
                each.facts.key for each in inner.store.entries(INTENT, run=run, after=task.entry.seq, before=ended)
            ]
    found = filter(None, map(inner.ledger.register.get, dict.fromkeys(keys)))
    effects = [each for each in found if each.status in (DONE, PENDING, UNKNOWN)]
    quotes.update(each.seq for each in effects)
    lines = list(map(_effect_line, effects[-_MOST_EFFECTS:]))
    if len(effects) > _MOST_EFFECTS:
        lines.append(f"and {len(effects) - _MOST_EFFECTS} more: coldboot.current().effects.list()")
    return lines


def _effect_line(effect: Effect) -> str:
    function = (effect.function or "").rpartition(".")[2]
    arguments = ", ".join(f"{name}={preview(value, name)}" for name, value in effect.arguments.items())
    if effect.status != DONE:
        fate = "may have happened"
    else:
        fate = f"returned {preview(effect.result)}" if effect.has_result else "was done"
    return one_line(f"{effect.key}: {function}({arguments}) {fate}", 400)


# With every request


def variables(fork: Workspace, tokens: int) -> tuple[list[str], list[int]]:
    """A line for each variable and table, and the entries that wrote them.

    If they do not all fit in `tokens`, tables and the newest come first, and a wide table shows only a few columns.
    """
    candidates = []  # each has a name, an entry, and its line in full and in short
    for table in reversed(fork.records.tables()):
        columns = list(table.columns.items())
        forms = (_table(table.name, "SQL table", table.rows, columns[:most], len(columns)) for most in _WIDTHS)
        lines = [f"{form}. Read it with coldboot.current().records.query(sql)" for form in forms]
        candidates.append((table.name, table.seq, lines))
    for each in sorted(fork.vars.descriptions(), key=lambda each: (each.columns is None, -each.seq)):
        candidates.append((each.name, each.seq, [_variable(each, most) for most in _WIDTHS]))

    count, shown, unshown = internals(fork).count_tokens, [], []
    for name, seq, lines in candidates:
        if line := next((each for each in lines if tokens > 0 and count(each) <= tokens), None):
            shown.append((seq, line))
            tokens -= count(line) + 2
        else:
            unshown.append(name)
    lines = [line for _, line in sorted(shown)]
    if unshown:
        lines.append(f"and {len(unshown)} more, which dir() lists: {', '.join(unshown[:_MOST_NAMES])}")
    return lines, [seq for seq, _ in shown]


def _variable(variable: Variable, most_columns: int | None) -> str:
    if variable.columns is None or variable.dtypes is None or variable.shape is None:
        line = f"{variable.name}: {variable.summary}"
        return f"{line} ({variable.remark})" if variable.remark else line
    columns = list(zip(variable.columns, variable.dtypes, strict=True))[:most_columns]
    return _table(variable.name, variable.type, variable.shape[0], columns, variable.shape[-1])


def _table(name: str, kind: str, rows: int, columns: Sequence[tuple[str, str]], width: int) -> str:
    listed = ", ".join(f"{column!r} ({dtype})" for column, dtype in columns)
    if more := width - len(columns):
        listed += f", and {more} more"
    return f"{name}: {kind} with {rows} rows. Columns: {listed}"


def with_variables(text: str, variables: Sequence[str], *, is_first: bool) -> str:
    """The latest message as it is sent. The list is not kept in the window, so each request has it once."""
    listed = _listed("Variables:", variables)
    return _paragraphs(listed, text) if is_first else _paragraphs(text, listed)


# After a step


def ran(output: str, remarks: Sequence[str]) -> str:
    shown = f"Output:\n{output}" if output else "It ran, and printed nothing."
    return go_on([shown, *remarks])


def failed(output: str, error: str, remarks: Sequence[str]) -> str:
    advice = "No variable was changed. Fix the code, and send all of it again."
    return _paragraphs(f"Error: {error}", output and f"Output before the error:\n{output}", *remarks, advice)


def done_anyway(key: str) -> str:
    return f"The action {key!r} was done, and stands."


def approved(key: str) -> str:
    return f"The action {key!r} is approved now, and not done yet: call it again."


def not_kept(name: str, reason: str) -> str:
    return f"`{name}` was not kept: {reason}"


def clashed(names: Sequence[str]) -> str:
    return f"More than one agent changed {', '.join(names)}. The first change was kept."


def refused(reason: str) -> str:
    return f"Your code was not run. {reason}"


def long_output(start: str, characters: int, variable: str) -> str:
    return f"{start}\n[This is the start of {characters:,} characters. All of it is in the variable `{variable}`.]"


def left_out(characters: int) -> str:
    return f"[{characters:,} characters are left out. Print them again if you need them.]"


def on_a_branch(id: str, preface: str, stretch: str) -> str:
    advice = f"You are on branch {id} alone. Try only this, and assign what you find to `answer`:"
    return _paragraphs(preface and f"You said: {preface}", advice, stretch.strip())


def branched(findings: Mapping[str, str]) -> str:
    listed = _listed("The branches have run:", [f"{id}: {found}" for id, found in findings.items()])
    return _paragraphs(listed, "Their variables are not yours yet. To keep one's, write →merge{branch:NAME}.")


def merged(id: str, clashes: Sequence[str]) -> str:
    return f"Branch {id} is merged." + (f" Its {', '.join(clashes)} replaced yours." if clashes else "")


def no_branch(id: str) -> str:
    return f"There is no branch {id} to merge."


def go_on(remarks: Sequence[str]) -> str:
    return _paragraphs(*remarks, "Go on. When you have the result, assign it to `answer`.")


def check_failed(text: str) -> str:
    return _paragraphs("Your answer is wrong.", text, "Try again, and assign the result to `answer`.")


def _listed(heading: str, items: Sequence[str]) -> str:
    return "\n".join([heading, *(f"- {item}" for item in items)]) if items else ""


def _paragraphs(*texts: str) -> str:
    return "\n\n".join(filter(None, texts))
