"""The context window keeps its budget, its pins and everything that it was given."""

import json
import re
import subprocess
import sys
import tempfile

import pytest
from hypothesis import strategies as st
from support import commands, processes
from support.properties import given_examples
from support.tokens import exact

import coldboot
from coldboot.store import chain


@pytest.fixture
def ws(folder):
    with coldboot.open(folder, actor="ada", count_tokens=exact) as workspace:
        yield workspace


def chatter(window, turns, start=0):
    for n in range(start, start + turns):
        window.add(f"Remark number {n} concerns weather{n} and little else.", kind=("user", "assistant")[n % 2])


def is_on_disk(folder, content):
    return any(content in path.read_bytes() for path in folder.rglob("*") if path.is_file())


def use_tool(window, name, output):
    call = window.add({"path": name}, kind="tool_call", tool="read")
    return call, window.add(output, kind="tool_result", call_id=call.call_id)


def assert_calls_are_paired(messages):
    waiting = []
    for message in messages:
        if message["role"] == "tool":
            assert waiting.pop(0) == message["tool_call_id"]
        else:
            assert not waiting
            waiting = [call["id"] for call in message.get("tool_calls", ())]
    assert not waiting or messages[-1]["role"] == "assistant"


def turns_of(window, style):
    """Each message as the kinds of its parts: t for text, c for a call and r for a result."""
    shown = window.render(style=style).messages
    if style == "openai":
        assert_calls_are_paired(shown)
        kinds = ("r" if each["role"] == "tool" else "t" * bool(each["content"]) for each in shown)
        said = " ".join(kind + "c" * len(each.get("tool_calls", ())) for kind, each in zip(kinds, shown, strict=True))
        return re.sub("(?<=r) (?=r)", "", said)
    kinds = {"tool_use": "c", "tool_result": "r", "functionCall": "c", "functionResponse": "r", "text": "t"}
    parts = (each.get("content") or each["parts"] for each in shown)
    return " ".join("".join(kinds[part.get("type") or next(iter(part))] for part in turn) for turn in parts)


def test_a_window_renders_for_each_kind_of_api(ws):
    window = ws.context(budget=500)
    window.add("Be brief.", kind="system")
    window.add("Read it.")
    window.add({"path": "a"}, kind="tool_call", tool="read", call_id="c1")
    window.add("contents", kind="tool_result")
    assert window.render().messages == [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Read it."},
        {
            "role": "assistant",
            "content": None,
            "tool_calls": [
                {"id": "c1", "type": "function", "function": {"name": "read", "arguments": '{"path": "a"}'}}
            ],
        },
        {"role": "tool", "tool_call_id": "c1", "content": "contents"},
    ]
    anthropic, gemini = window.render(style="anthropic"), window.render(style="gemini")
    assert anthropic.system == gemini.system == "Be brief."
    assert anthropic.messages[1:] == [
        {"role": "assistant", "content": [{"type": "tool_use", "id": "c1", "name": "read", "input": {"path": "a"}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1", "content": "contents"}]},
    ]
    assert [each["role"] for each in gemini.messages] == ["user", "model", "user"]


@pytest.mark.parametrize("style", ["openai", "anthropic", "gemini"])
@pytest.mark.parametrize(
    ("steps", "turns"),
    [
        ("say a b A B", "t tcc rr"),
        ("a b c C A B say", "t ccc rrr t"),
        ("say a A", "t tc r"),
        ("a A b B", "t c r c r"),
        ("a b A B c d D C", "t cc rr cc rr"),
        ("a b B", "t cc rr"),
        ("a b say", "t cc rr t"),
        ("a b", "t cc"),
    ],
)
def test_calls_that_were_made_together_are_one_turn_with_their_results_after_it(ws, steps, turns, style):
    window = ws.context(budget=1000)
    window.add("How warm is it?")
    for step in steps.split():
        if step == "say":
            window.add("I will check.", kind="assistant")
        elif step.islower():
            window.add({"city": step}, kind="tool_call", tool="weather", call_id=step)
        else:
            window.add(f"Warm in {step}.", kind="tool_result", call_id=step.lower())
    assert turns_of(window, style) == turns


def test_parallel_calls_with_one_id_or_with_text_between_them_each_keep_their_own_result(ws):
    window = ws.context(budget=1000)
    first = window.add({"n": 1}, kind="tool_call", tool="get", call_id="same")
    window.add("And the other.", kind="assistant")
    second = window.add({"n": 2}, kind="tool_call", tool="get", call_id="same")
    window.add("two", kind="tool_result", call_id=second.id)
    window.add("one", kind="tool_result", call_id=first.id)
    turn, *results = messages = window.render().messages
    assert_calls_are_paired(messages)
    assert (turn["content"], [each["content"] for each in results]) == ("And the other.", ["one", "two"])
    assert len({call["id"] for call in turn["tool_calls"]}) == 2


def test_a_result_that_could_be_either_calls_is_refused_unless_its_tool_tells(ws):
    window = ws.context(budget=1000)
    for id, tool in (("a", "weather"), ("b", "time"), ("c", "time")):
        window.add({}, kind="tool_call", tool=tool, call_id=id)
    assert window.add("Warm.", kind="tool_result", tool="weather").call_id == "a"
    with pytest.raises(coldboot.Error, match="Several calls await a result: 'b', 'c'"):
        window.add("Noon.", kind="tool_result")


def test_a_call_for_gemini_has_the_stand_in_for_a_signature(ws):
    use_tool(window := ws.context(budget=500), "a", "contents")
    [call] = window.render(style="gemini").messages[1]["parts"]
    assert call["thoughtSignature"] == "skip_thought_signature_validator" and call["functionCall"]["name"] == "read"


def test_consumed_tool_output_goes_first_and_its_pointer_brings_it_back(ws):
    window = ws.context(budget=600)
    first = window.add("Summarise the log.")
    log = " ".join(f"line{n}" for n in range(200))
    _, result = use_tool(window, "log", log)
    window.add("It shows two restarts.", kind="assistant")
    use_tool(window, "other", "word " * 150)
    shown = window.render()
    assert first.text in shown.text
    assert "word " * 150 in shown.text
    assert f"coldboot context get {result.id}" in shown.text
    assert shown.left_out == [result.id]
    assert window.get(result.id).text == log
    window.promote(result.id)
    assert log in window.render().text


def test_collection_keeps_what_bears_on_the_work_and_what_was_asked_for(ws):
    window = ws.context(budget=400)
    relevant = window.add("The ledger export rounds half to even.", kind="document")
    wanted = window.add("The office plants are watered on Fridays.", kind="document")
    idle = window.add("Guests may comment on a shared page.", kind="document")
    chatter(window, 6)
    window.promote(wanted.id)
    window.add("Look at how the ledger export rounds.")
    for n in range(99):
        if window.get(idle.id).form != "whole":
            break
        window.add(f"Step{n}.", kind="assistant")
    assert window.get(idle.id).form == "stored"
    assert window.get(relevant.id).form == "whole"
    assert window.get(wanted.id).form == "whole"


def test_our_commands_can_be_reworded_for_a_model_that_cannot_run_them(ws):
    window = ws.context(budget=200)
    chatter(window, 20)
    large = window.add("word " * 500, kind="document")
    messages = window.plain_messages()
    [pointer] = [each for each in messages if each.is_pointer]
    assert f"`coldboot context get {large.id}`" in pointer.text
    assert pointer.text_with(lambda id: f"read {id}").endswith(f"| read {large.id}]")
    assert not any("coldboot" in each.text_with(str) for each in messages)


def test_collection_comes_in_batches_so_the_prefix_repeats(ws):
    window, previous, broken = ws.context(budget=600), "", 0
    for n in range(100):
        chatter(window, 1, n)
        text = window.render().text
        broken += not text.startswith(previous)
        previous = text
    assert 2 <= broken <= 8


def test_a_request_pulls_in_what_it_calls_for_and_the_window_grows(ws):
    window = ws.context(budget=400)
    window.add("The staging database listens on port 6543.", kind="document")
    use_tool(window, "hosts", "filler text. " * 300 + "The failover host is osprey. " + "more filler. " * 300)
    chatter(window, 60)
    assert "6543" not in window.render().text
    window.add("Which port does the staging database use?")
    shown = window.render()
    assert "6543" in shown.messages[-2]["content"]
    assert shown.messages[-1]["content"].startswith("Which port")
    assert "The failover host is osprey" in window.render("failover host").text


def test_an_item_larger_than_the_budget_is_stored_and_pointed_to(ws):
    window = ws.context(budget=200)
    window.add("Keep me.")
    large = window.add("word " * 300_000, kind="document")
    assert large.form == "pointer"
    assert "Keep me." in window.render().text
    assert window.get(large.id).text == "word " * 300_000
    for refused in (window.promote, window.pin):
        with pytest.raises(coldboot.Error, match="tokens"):
            refused(large.id)
    assert window.get(large.id).form == "pointer"


def test_pinned_items_that_do_not_fit_are_an_error_and_never_dropped(ws):
    ws.context(budget=200).add("rule " * 100, kind="system")
    with pytest.raises(coldboot.Error, match="pinned items"):
        ws.context(budget=50).render()
    assert "rule " * 100 in ws.context().render().text


def test_a_call_left_without_a_result_gets_a_stand_in_until_it_has_one(ws):
    window = ws.context(budget=300)
    window.add("{}", kind="tool_call", tool="pay", call_id="c1")
    window.add("Did it work?")
    assert "No result was recorded" in window.render().messages[1]["content"]
    chatter(window, 40)
    window.add("paid", kind="tool_result", call_id="c1")
    messages = window.render().messages
    assert_calls_are_paired(messages)
    assert {"role": "tool", "tool_call_id": "c1", "content": "paid"} in messages


def test_a_summariser_keeps_the_originals_and_may_fail(ws):
    window = ws.context(budget=300, summarise=lambda items: f"{len(items)} remarks about the weather")
    first = window.add("The very first thing.")
    chatter(window, 30)
    assert "remarks about the weather" in window.render().text
    assert (window.get(first.id).form, window.get(first.id).text) == ("stored", "The very first thing.")
    with pytest.warns(UserWarning, match="summariser failed"):
        chatter(ws.context(summarise=lambda items: 1 / 0), 20)


def test_costs_add_up_to_what_was_rendered(ws):
    window = ws.context(budget=300)
    rule = window.add("Be brief.", kind="system")
    sent = 0
    for n in range(30):
        chatter(window, 1, n)
        sent += window.render().tokens
    window.render(charge=False)
    costs = {each.item: each for each in window.costs()}
    assert sum(each.tokens for each in costs.values()) == sent
    assert costs[rule.id].turns == 30


def test_a_window_survives_a_kill_and_a_new_process_reads_only_its_slice(ws, monkeypatch):
    code = """
import coldboot, os
window = coldboot.open().context(budget=200)
window.add("Never push to main.", kind="system")
for n in range(60):
    window.add(f"step {n} is finished", kind="assistant")
os.kill(os.getpid(), 9)
"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == processes.KILLED
    decoded, decode = [], chain.decode_part
    monkeypatch.setattr(chain, "decode_part", lambda *row: decoded.append(part := decode(*row)) or part)
    text = ws.context().render(charge=False).text
    assert "Never push to main." in text
    assert "step 59 is" in text
    read = {part.content["text"] for part in decoded if isinstance(part.content, dict) and "text" in part.content}
    assert read == {each.text for each in ws.context().items()}
    assert len(read) < 30 < len(ws.context().items(stored=True)) == 61


def test_a_window_takes_over_pins_and_patterns(ws):
    old = ws.context("old", budget=300, choff=True)
    old.add("Never push to main.", kind="system")
    old.add("&pattern:bisecting|steady| Nothing else here matters.", kind="assistant")
    new = ws.context("new", budget=300)
    new.inherit("old")
    new.inherit("old")
    assert [(each.text, each.pinned) for each in new.items()] == [("Never push to main.", True)]
    assert new.stance.patterns == {"bisecting": "steady"}


def test_a_quote_follows_the_store_or_is_marked(ws):
    ws.vars["rows"] = [1, 2]
    ws.kv.put("cursor", 5)
    note = ws.notes.add("Deploys go out on Monday.")
    window = ws.context(budget=400)
    window.quote(variable="rows")
    marked = window.quote(key="cursor", refresh=False)
    window.quote(note=note.id)
    ws.vars["rows"] = [1, 2, 3]
    ws.kv.put("cursor", 6)
    ws.notes.add("Deploys go out on Friday.", id=note.id)
    text = window.render().text
    assert "[1, 2, 3]" in text
    assert "cursor: 5 [out of date" in text
    assert "Friday" in text
    assert window.get(marked.id).stale
    ws.notes.forget(note.id)
    assert "Deploys" not in window.render().text


def test_windows_fork_with_the_workspace_and_merge_by_union(ws):
    ws.context(budget=300).add("Why is it slow?", pin=True)
    chatter(ws.context(), 12)
    for name in ("cache", "index"):
        with ws.fork(name) as side:
            side.vars[name] = True
            chatter(side.context(), 20)
            side.context().add(f"It is the {name}.", kind="assistant", pin=True)
    chatter(ws.context(), 9)
    assert "It is the" not in ws.context().render().text
    assert ws.merge("cache").conflicts == ws.merge("index").conflicts == []
    shown = ws.context().render()
    assert shown.tokens <= 300
    assert all(each in shown.text for each in ("Why is it slow?", "It is the cache.", "It is the index."))
    assert len(ws.context().items(stored=True)) == 1 + 12 + 2 * 21 + 9
    assert ws.journal.verify().ok


def test_undo_takes_back_an_add_and_erase_leaves_no_trace(ws, folder):
    window = ws.context(budget=300)
    window.add("first")
    window.add("second")
    window.render()
    ws.undo()
    assert [each.text for each in window.items(stored=True)] == ["first"]
    window.add("The zebrafish lives here.")
    seq = ws.journal.entries(kind="context.add")[-1].seq
    chatter(window, 40)
    assert "zebrafish lives" in window.render("zebrafish").text
    ws.journal.erase(seq)
    assert "zebrafish" not in window.render().text
    assert not is_on_disk(folder, b"zebrafish")
    assert ws.journal.verify().ok


def test_erasing_the_first_item_keeps_the_window_and_leaves_nothing_of_its_markers(ws, folder):
    ws.context(budget=300).add("oops")
    ws.journal.erase(1)
    window = ws.context(choff=True)
    window.add("{state:zebrafish} &pattern:zebrafish|rising|", kind="assistant")
    seq = ws.journal.entries(kind="context.add")[-1].seq
    window.add("later")
    ws.journal.erase(seq)
    assert ws.context().render().text == "user: later\n\n"
    assert not is_on_disk(folder, b"zebrafish")
    assert ws.journal.verify().ok


def test_a_forgotten_note_does_not_live_on_in_a_summary(ws, folder):
    note = ws.notes.add("The zebrafish lives here.")
    window = ws.context(budget=300, summarise=lambda items: items[0].text)
    window.quote(note=note.id)
    chatter(window, 30)
    ws.notes.forget(note.id)
    assert "Summary" in window.render().text
    assert not is_on_disk(folder, b"zebrafish")


@pytest.mark.on_each_store
def test_erasing_an_item_takes_its_summaries_and_copies_with_it_and_no_other_item(ws, folder):
    window = ws.context(budget=300, summarise=lambda items: "On a zebrafish." if "zebra" in str(items) else "Weather.")
    first = window.add("The zebrafish lives here.", pin=True)
    seq = ws.journal.entries(kind="context.add")[-1].seq
    ws.context("other", budget=300).inherit("main")
    window.unpin(first.id)
    chatter(window, 90)
    assert sum("On a zebrafish" in each.text for each in window.items(stored=True)) > 1

    ws.journal.erase(seq)

    kept = window.items(stored=True)
    assert "zebrafish" not in f"{kept} {window.render().text} {ws.context('other').render().text}"
    assert sum(each.text.startswith("Remark") for each in kept) == 90
    assert not is_on_disk(folder, b"zebrafish") and ws.journal.verify().ok


def test_an_item_that_is_erased_while_it_is_summarised_leaves_no_summary(ws, folder):
    def summarise(items):
        ws.journal.erase(seq)
        return " ".join(each.text for each in items if "zebra" in each.text)

    ws.context(budget=300).add("The zebrafish lives here.")
    seq = ws.journal.entries()[-1].seq
    chatter(ws.context(summarise=summarise), 30)
    assert ws.journal.entries(kind="erase") and not is_on_disk(folder, b"zebrafish")


def test_a_secret_in_a_label_is_redacted(ws, folder):
    with pytest.warns(coldboot.base.errors.SecretWarning):
        ws.context(budget=99).add("hello", author="ghp_" + "a1B2" * 9)
    assert not is_on_disk(folder, b"a1B2")


def test_pins_that_a_merge_made_too_many_can_be_taken_off_one_by_one(ws):
    ws.context(budget=500).add("Start.")
    with ws.fork("side") as side:
        pins = [each.context().add("word " * 100, pin=True) for each in (ws, side) for _ in range(4)]
    ws.merge("side")
    with pytest.raises(coldboot.Error, match="pinned items"):
        ws.context().render()
    for each in pins[:4]:
        ws.context().unpin(each.id)
    assert ws.context().render().tokens <= 500


def test_the_work_goes_on_after_a_query_has_pulled_items_in(ws):
    window = ws.context(budget=300)
    window.add("The staging port is 6543.", kind="document")
    chatter(window, 30)
    assert "6543" in window.render("staging port").text
    chatter(window, 30)
    assert window.render().tokens <= 300


def test_the_items_of_another_branch_do_not_hide_what_this_one_has_stored(ws):
    window = ws.context(budget=200)
    window.add("The staging port of the old cluster is 6543.", kind="document")
    chatter(window, 20)
    with ws.fork("side") as side:
        for n in range(140):
            side.context().add(f"Staging port {n}", kind="document")
    assert "6543" in window.render("staging port").text


@pytest.mark.parametrize("arguments", ["ls -l", "", "[1]", '{"a": 1e999}', '{"a": "\\ud800"}'])
def test_odd_calls_still_make_messages_that_apis_accept(ws, arguments):
    window = ws.context(budget=400)
    for _ in range(2):
        window.add(arguments, kind="tool_call", tool="run", call_id="run:0")
        window.add("done", kind="tool_result")
    function = window.render().messages[0]["tool_calls"][0]["function"]
    assert json.loads(function["arguments"]) == {"input": arguments}
    messages = window.render(style="anthropic").messages
    json.dumps(messages, ensure_ascii=False, allow_nan=False).encode()
    assert [each["role"] for each in messages] == ["user", "assistant", "user", "assistant", "user"]
    ids = [each["content"][0].get("id") or each["content"][0]["tool_use_id"] for each in messages[1:]]
    assert "run_0" == ids[0] == ids[1] != ids[2] == ids[3]


def test_placement_goes_by_when_an_item_was_added_and_not_by_its_own_time(ws):
    ws.context(budget=99).add("Long ago.", at="1999-01-01")
    assert ws.placement()[0].used == ws.journal.entries()[-1].at


@pytest.mark.parametrize(
    "call",
    [
        lambda ws: ws.context("a/b", budget=10),
        lambda ws: ws.context(budget=-1),
        lambda ws: ws.context().render(),
        lambda ws: ws.context(budget=99).add(""),
        lambda ws: ws.context(budget=99).add(5),
        lambda ws: ws.context(budget=99).add("x", kind="robot"),
        lambda ws: ws.context(budget=99).add("x", kind="tool_result"),
        lambda ws: ws.context(budget=99).add({"a": {1}}, kind="tool_call", tool="t"),
        lambda ws: ws.context(budget=99).add("x" * (9 << 20)),
        lambda ws: ws.context(budget=99).get("1"),
        lambda ws: ws.context(budget=99).quote(key="absent"),
        lambda ws: ws.context(budget=99).render(style="morse"),
        lambda ws: ws.context(budget=99).render(style=[]),
        lambda ws: ws.context(budget=99, choff="no"),
    ],
)
def test_bad_input_is_refused_with_a_hint_and_writes_nothing(ws, call):
    with pytest.raises(coldboot.Error) as refusal:
        call(ws)
    assert refusal.value.hint
    assert ws.journal.entries() == []


TEXTS = st.builds(
    lambda piece, times: (piece + " ") * times,
    st.sampled_from(["port?", "the queue", "数据库", "🔴", "<|endoftext|>", "\n\n0x1f/"])
    | st.text(min_size=1, max_size=9),
    st.sampled_from([1, 1, 3, 20, 200]),
).filter(str.strip)
STEPS = st.sampled_from(
    ["user", "assistant", "document", "call", "tool", "pin", "promote", "demote", "query", "shrink"]
)


@given_examples(
    8, 40, st.sampled_from([0, 5, 40, 150, 150, 600]), st.lists(st.tuples(STEPS, TEXTS), min_size=8, max_size=25)
)
def test_any_history_keeps_the_budget_the_pins_and_all_that_was_left_out(budget, steps):
    with tempfile.TemporaryDirectory() as folder, coldboot.open(folder, count_tokens=exact) as ws:
        window, texts, pinned = ws.context(budget=budget), {}, set()
        for number, (step, text) in enumerate(steps):
            some = sorted(texts, key=texts.get)[number % len(texts)] if texts else None
            if step in ("call", "tool"):
                texts[window.add(text, kind="tool_call", tool="t").id] = text
            if step in ("user", "assistant", "document", "tool"):
                texts[window.add(text, kind=step.replace("tool", "tool_result")).id] = text
            elif step == "shrink" and not pinned:
                window = ws.context(budget=(budget := budget * 2 // 3))
            elif step in ("pin", "promote", "demote") and some:
                try:
                    getattr(window, step)(some)
                    pinned |= {some} if step == "pin" else set()
                except coldboot.Error as refusal:
                    assert "pinned" in str(refusal) or "room" in str(refusal)
            shown = window.render(text if step == "query" else None)
            contents = (each["content"] or each["tool_calls"][0]["function"]["arguments"] for each in shown.messages)
            assert max(exact(shown.text), sum(map(exact, contents))) <= shown.tokens <= budget
            assert_calls_are_paired(shown.messages)
            assert not pinned.intersection(shown.left_out)
            assert all(id in shown.left_out or said in shown.text for id, said in texts.items())
        assert {id: window.get(id).text for id in texts} == texts
        json.dumps(window.render(style="anthropic").messages)


def test_the_command_line_clears_and_deletes_a_window(ws):
    ws.context("chat", budget=200).add("Hello.")
    commands.coldboot("context", "clear", "--window", "chat")
    assert (ws.windows(), ws.context("chat").items()) == (["chat"], [])
    commands.coldboot("context", "delete", "chat")
    assert ws.windows() == []
    assert "chat" in commands.coldboot("context", "delete", "chat", status=2).stderr
