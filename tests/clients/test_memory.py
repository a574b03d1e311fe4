"""Memory that forms by itself, with the real clients and an agent that never calls a coldboot tool."""

import pytest
from support.coding_clients import CLIENTS, NEXT_CLIENT
from support.commands import coldboot

pytestmark = pytest.mark.timeout(900)
REASON = "I rejected the retry loop because the gateway charges twice on a timeout."
PREAMBLE = " ".join(f"Part {number} has {number**3} lines." for number in range(30))  # more than a page quotes
FAILING = "ls src/missing.py"


def test_a_reason_a_rule_and_a_failure_reach_later_conversations(talk, client, project):
    other = NEXT_CLIENT[client]
    coldboot("install", other, cwd=project.path)
    with talk("Make refunds robust. Never use pip here. Remember that.") as model:
        model.shell("ls src")
        assert model.stop(f"{PREAMBLE}\n\n{REASON}") is None
    homes = [model.home]
    with talk("Change the rate") as model:
        assert "Never use pip here." in model.context.partition("standing rules:")[2]
        model.shell("echo 'RATE = 7' > src/tax.py")
        model.shell(FAILING)
        model.kill()
    with talk("Carry on", to=other) as model:
        assert f"Its last failure: `{FAILING}` (exit 2)" in model.context and "No such file" in model.context
        model.shell("echo 'RATE = 19 ' > src/tax.py")
        model.shell("grep -q 'RATE = 19' src/tax.py")
        assert model.stop("The rate is back.") is None  # its own run of the check's command counts
    for asked in (client, other):
        with talk("Why did we reject the retry loop?", to=asked) as model:
            assert REASON in model.context
    with project.open() as ws:
        first = ws.conversations.show(ws.conversations.list()[-1].id)
        lines = ws.conversations.show(*first.turns).text.splitlines()[2:]
        assert [line.partition(":")[0] for line in lines if ":" in line] == ["> user", f"> {client} ran", f"> {client}"]
        if client == "opencode":  # it has no transcripts
            return
        assert ws.ingest(homes[0], format="transcript").added == 0
    (fresh := project.path.parent / "fresh").mkdir()
    coldboot("ingest", "--format", "transcript", homes[0], cwd=fresh)
    assert coldboot("conversations", "show", "t1", cwd=fresh).stdout.splitlines()[2:] == lines


def test_the_tools_are_in_view_where_a_client_would_defer_them(talk, client, monkeypatch):
    launch = CLIENTS[client].launch

    def with_tool_search(*arguments):
        words, environment = launch(*arguments)
        return words, environment | {"ENABLE_TOOL_SEARCH": "true"}

    monkeypatch.setattr(CLIENTS[client], "launch", with_tool_search)
    with talk("Hello") as model:
        model.mcp("recall", query="anything")
        assert "Search notes and earlier conversations" in model.tools
