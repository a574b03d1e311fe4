"""The steps that need no extra."""

import os
import shlex
from decimal import Decimal
from pathlib import Path

import coldboot
from support import processes
from support.hooks import Chat
from support.surface import EVERY_CONFIG_KEY
from support.tour.driving import die, in_python, run
from support.transcripts import Transcript

FILES = {
    "migrations.md": "Never edit a migration that has shipped.\n",
    "orders.csv": "order,cents\n1,250\n2,1999\n",
    "ideas.md": "# Ideas\n\nCache the exchange rates.\n",
    ".agents/skills/slugs/SKILL.md": "---\nname: slugs\ndescription: Make a slug.\n---\nUse `slugify`.\n",
    ".agents/skills/slugs/injection.py": '__all__ = ["slugify"]\ndef slugify(text): return text.replace(" ", "-")\n',
}
CELL = """
import dataclasses, datetime, enum, random, xml.dom
import numpy, pandas

@dataclasses.dataclass
class Order:
    cents: int

class Size(enum.Enum):
    SMALL = 1

def total(orders):
    return sum(order.cents for order in orders)

orders = [Order(250), Order(1999)]
first, size, double = orders[0], Size.SMALL, lambda n: 2 * n
grid = numpy.arange(20_000) % 7
table = pandas.DataFrame({"city": ["Oslo", "Lima"], "rain": [763.0, 16.0]})
day, handle = datetime.date(2026, 1, 2), open("app.py")
random.seed(1)
noise = random.randbytes(40_000)  # large enough for a pack
print("loaded")
"""


def set_up():
    for name, text in FILES.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    run("init")
    Path(".coldboot/config.toml").write_text(EVERY_CONFIG_KEY)
    run("guard add --command 'grep -r' --say 'Use rg.' --reason 'It is slow.' --example 'grep -r x .'")


def files():
    saved = run("files save 'before the draft'")["seq"]
    run("""exec -c 'open("draft.txt", "w").write("one")' """)
    run("files log")
    run(f"files diff {saved}")
    run("files why draft.txt:1")
    run(f"files show {saved} ideas.md")
    undone = run("files undo")["seq"]
    run(f"files undo {undone}")
    run(f"files restore {saved} draft.txt")


def conversations():
    log = Transcript("../talk.jsonl", Path.cwd()).turn("From now on, never use pip.", "I use uv, since it locks.")
    run(f"ingest {log.turn('Thanks', 'Good.').path}")
    newest = run("conversations list")[-1]["id"]
    turns = run(f"conversations show {newest}")["turns"]
    run("recall 'why uv?'")
    run(f"forget {turns[-1]}")
    [rule] = run("rules list")
    for action in ("accept", "share", "guard"):
        run(f"rules {action} {rule['id']}")
    run(f"rules edit {rule['id']} {shlex.quote(rule['text'])}")
    for action in ("accept", "drop"):
        run(f"""exec -c 'import coldboot; coldboot.current().notes.add("Do {action} it.", topic="rules")' """)
        run(f"rules {action} {run('rules')[-1]['id']}")
    Path("../issues.jsonl").write_text('{"id": "bd-1", "title": "Ship", "status": "open", "issue_type": "task"}')
    run("ingest ../issues.jsonl")
    run("task show bd-1")


def reviews():
    Path("../judge.sh").write_text("grep -q DROP && exit 2\nexit 0\n")
    Path("judge.sh").write_text(Path("../judge.sh").read_text())
    run("guard add --script judge.sh --reason 'A table was lost.' --example 'psql -c DROP'")
    run("guard trust judge.sh")
    for action in ("accept", "reject"):
        Path("../voice.md").write_text(f"Be brief, and {action} little.\n")
        id = run("propose .coldboot/voice.md --from ../voice.md --reason 'It was asked for.'")["id"]
        run("review list")
        run(f"review show {id}")
        run(f"review {action} {id}")
    run("check add own 'sh test_own.sh'")
    for action in ("reject", "accept"):
        for status in (1, 0):
            Path("test_own.sh").write_text(f"exit {status}  # {action}\n")
            run("check own", status=status)
        run(f"review {action} {run('review')[0]['id']}")
    chat = Chat("claude", Path.cwd(), "boasting")
    chat.start(), chat.prompt("Is the linter content?")
    Chat("claude", Path.cwd(), "boasting", agent="helper").send("start", hook_event_name="SubagentStart")
    app = Path("app.py").read_text()
    chat.edit("app.py", f"{app}# so that no check is passing\n")
    for _ in range(3):
        chat.stop("The linter passes.")
    chat.end()
    Path("app.py").write_text(app)


def cells_and_versions():
    booted = run("boot 'Add up the orders'")["run"]
    run(f"--run {booted} kv put begun true")
    run(f"--run {booted} exec -c 'cents = 1'")
    run(f"--run {booted} handoff 'The sum is begun.'")
    loaded = run(f"exec -c {shlex.quote(CELL)}")["seq"]
    run("exec -c 'cents = total(orders)'")
    run("exec -c 'orders.clear(); 1 / 0'", status=1)
    run('derive lines -c \'open("orders.csv").read().count("\\n")\' --watch orders.csv')
    Path("orders.csv").write_text(FILES["orders.csv"] + "3,5\n")
    run("exec -c lines")

    @in_python()
    def assigns(ws):
        ws.vars["spare"] = b"x" * 100
        del ws.vars["spare"]
        ws.vars["private"] = "to be erased"

    run(f"erase {run('why private')['seq']}")
    for line in ("exec -c 'cents = 0'", "undo", "exec -c 'cents = -1'"):
        seq = run(line)["seq"]
    run(f"restore {seq - 1}")
    for name in ("merged", "dropped", "kept"):
        run(f"branch fork {name}")
        run(f"--branch {name} exec -c 'from_{name} = True'")
    for line in ("branch merge merged", "branch drop dropped", "branch list", f"diff {loaded} main"):
        run(line)
    for line in ("vars", "vars table", "why cents", "log", f"show {loaded}", f"replay {booted} --yes"):
        run(line)
    run("vars nothing", status=2)
    run("gc --keep-days 0")


def effects():
    run("once greet -- echo hello")
    for key, verb in (("refund", "approve"), ("wipe", "deny")):
        run(f"once {key} --approval -- true", status=1)
        run(f"effects {verb} {key}")

    def refuse():
        raise coldboot.NotDone("the card was declined")

    @in_python()
    def pays(ws):
        ws.effects.once("pay:1", lambda cents: {"paid": Decimal(cents) / 100}, (250,))
        for key, function in (("pay:2", refuse), ("pay:3", lambda: 1 / 0)):
            try:
                ws.effects.once(key, function)
            except (coldboot.NotDone, coldboot.EffectUnknown, ZeroDivisionError):
                continue

    @in_python(status=processes.KILLED, run="doomed")
    def dies_paying(ws):
        ws.boot("Pay the fourth")
        ws.effects.once("pay:4", die)

    @in_python(status=processes.KILLED, run="doomed")
    def dies_again(ws):
        ws.kv.put("resumed", True)
        die()

    run("effects resolve pay:3 --done --result 3")
    run("effects list")
    run("effects accept")


def memory():
    run("note 'Totals leave out refunds' --id totals --evidence file:orders.csv")
    run("note 'Totals leave out refunds and tax' --id totals")
    run("note 'A note to forget' --id gone")
    for line in ("forget gone", "recall refunds", "notes list", "notes show totals", "notes similar 'totals, refunds'"):
        run(line)
    for line in ("put rate 1.5", "put old 1", "delete old", "get rate", "list"):
        run(f"kv {line}")
    for line in (
        "ingest ideas.md",
        "ingest orders.csv",
        "query 'select * from orders'",
        "tables",
        "tables orders",
        "placement",
    ):
        run(line)

    @in_python()
    def keeps_records(ws):
        ws.records.add("cities", [{"name": "Oslo"}, {"name": "Lima"}])
        ws.records.delete("cities", "name = ?", ["Lima"])
        ws.records.add("scratch", [{"n": 1}])
        ws.records.drop("scratch")


def context():
    for line in ("list", "load slugs", "unload slugs", "load slugs"):
        run(f"skills {line}")
    item = run("context add 'Add up the orders' --budget 2000")["id"]
    for verb in ("pin", "unpin", "demote", "promote", "get"):
        run(f"context {verb} {item}")
    for line in ("show --charge", "items", "costs", "list"):
        run(f"context {line}")
    run("context add Hello --window spare --budget 100")
    run("context clear --window spare")
    run("context delete spare")

    @in_python()
    def steers(ws):
        window = ws.context("plan", budget=2000, choff=True)
        window.inherit("main")
        window.quote(variable="cents")
        window.load("slugs")
        window.unload("slugs")
        window.add("{state:wary} {branch:cache} Perhaps the cache is stale.", kind="assistant")
        window.add("It is. →merge{branch:cache}", kind="assistant")
        ws.context("other", budget=2000, choff=True).add("{state:calm}", kind="assistant")
        ws.skills.load("slugs")
        brief = ws.context("brief", budget=400, summarise=lambda items: "Some orders were read.")
        for number in range(12):
            brief.add(f"Order {number} is for {number * 100} cents, and was paid by card on delivery. " * 3)
        brief.render()

    for verb in ("accept", "reject", None):
        proposal = run(f"soul propose 'I check before I {verb or 'claim'}.' --reason 'It went wrong once.'")["id"]
        run(f"soul {verb} {proposal}" if verb else "soul")


def evidence():
    task = run("task add 'Greet the user'")["id"]
    for line in (f"edit {task} --title 'Say hello'", f"claim {task}", f"release {task}", f"drop {task}"):
        run(f"task {line}")
    run(f"task reopen {task}")
    run("check", status=1)
    Path("app.py").write_text("print('hello')\n")
    run("check greets")
    run(f"task done {task}")
    run("task add 'Say goodbye'")
    run("task list --all")


def coding_client(clone):
    run("install claude")
    chat = Chat("claude", clone.path)
    chat.start()
    chat.prompt("Add a migration")
    chat.shell("grep -r x .")
    run("guard override 'grep -r' --reason 'rg is not installed.'")
    for line in ("grep -r x .", "echo 'unclosed"):
        chat.shell(line)
    for _ in range(2):
        chat.write("migrations/2.sql")
    chat.start("compact")
    chat.stop()
    chat.write("app.py", "print('hello', 'again')\n")
    chat.stop()
    chat.stop()
    chat.end()
    chat.start("resume")
    chat.end()
    run("check")
    card = clone.file_with("Say goodbye")
    as_written = card.read_text()
    card.write_text(as_written.replace("status: open", "status: done"))
    clone.git("add", "-A")
    Path("app.py").write_text("print('hello')\n")
    clone.git("commit", "-am", "A claim with no evidence", status=1)
    card.write_text(as_written)
    run("check")
    run("guard test 'grep -r x .'", status=1)
    for line in ("guard list", "habits", "doctor claude", "completion bash", "uninstall claude"):
        run(line)


def another_clone(remote):
    remote.first.share()
    other = remote.clone("second")
    os.chdir(other.path)
    for line in (
        "boot 'Help out'",
        "note 'Lima is dry' --id lima",
        "note 'Oslo is wet' --id oslo",
        "note 'Short-lived' --id brief",
        "forget brief",
        "once greet:lima -- true",
        "task add 'Look at Lima'",
        "handoff 'Two cities are noted.'",
    ):
        last = run(f"--actor grace --run visit {line}")
    other.share()
    os.chdir(remote.first.path)
    remote.first.pull()
    run("notes list")
    remote.first.edit("Lima is dry", "Lima is very dry")
    os.chdir(other.path)
    run("forget oslo")
    run(f"erase {last['seq']}")
    run("once greet:both -- true")
    other.share()
    os.chdir(remote.first.path)
    run("once greet:both -- true")
    remote.first.share()
    run("effects accept greet:both")


def runs():
    booted = run("boot 'Look back'")["run"]
    run("job add --id unserved --queue nowhere -- true")
    run("inbox list")
    run("inbox dismiss queue:nowhere")
    run("job cancel unserved")
    for line in ("list", f"show {booted}", f"compare doomed {booted}", "dismiss doomed"):
        run(f"runs {line}")
    run("status")
    run(f"--run {booted} handoff")


def upkeep():
    for line in ("export ../moved.coldboot", "import ../moved.coldboot --trust --replace", "verify"):
        run(line)
    os.chdir("../second")
    run("destroy --yes")
    os.chdir("../first")
