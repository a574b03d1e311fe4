from unittest.mock import patch

import pytest

import coldboot
from coldboot.agent import routing
from coldboot.store.kinds import Kind
from coldboot.store.queries import Queries

MODELS = ["small", "large"]


def offer(ws, *, small_fails, kind="sums"):
    """One task. Returns whether the small model was skipped."""
    with ws._session.begin() as transaction:
        skipped = routing.skipped_models(transaction, kind, MODELS)
        if not skipped:
            routing.record_outcome(transaction, kind, "small", small_fails)
        transaction.commit(Kind.named("test"), "a task")
    return bool(skipped)


def pattern(ws, tasks, **options):
    return "".join("s" if offer(ws, **options) else "." for _ in range(tasks))


def test_a_model_that_keeps_failing_rests_twice_as_long_each_time_up_to_a_limit(ws):
    rests = pattern(ws, 140, small_fails=True).split(".")

    assert [len(rest) for rest in rests[:12]] == [0, 0, 0, 0, 0, 2, 4, 8, 16, 32, 32, 32]


def test_one_success_brings_a_skipped_model_back_for_good(ws):
    assert pattern(ws, 5, small_fails=True) == "....."
    assert pattern(ws, 5, small_fails=False) == "ss..."
    assert pattern(ws, 6, small_fails=True) == ".....s"


def test_failures_at_one_kind_of_task_do_not_count_against_another(ws):
    pattern(ws, 5, small_fails=True)

    assert not offer(ws, small_fails=True, kind="prose")
    assert offer(ws, small_fails=True)


def test_the_last_model_is_never_skipped(ws):
    with ws._session.begin() as transaction:
        for name in MODELS * 10:
            routing.record_outcome(transaction, "sums", name, failed=True)

        assert list(routing.skipped_models(transaction, "sums", MODELS)) == ["small"]
        assert routing.skipped_models(transaction, "sums", ["small"]) == {}


def test_a_record_outlives_the_process_and_a_restore(tmp_path):
    with coldboot.open(tmp_path) as ws:
        ws.kv.put("early", 1)
        pattern(ws, 5, small_fails=True)
        ws.restore(1)
    with coldboot.open(tmp_path) as ws:
        assert offer(ws, small_fails=True)
        assert ws.journal.verify().ok


def test_a_decision_reads_one_key_however_many_tasks_came_before(ws):
    pattern(ws, 60, small_fails=True)

    with (
        ws._session.begin() as transaction,
        patch.object(Queries, "read", autospec=True, side_effect=Queries.read) as read,
    ):
        routing.skipped_models(transaction, "sums", MODELS)

    assert read.call_count == 1


def test_tasks_side_by_side_do_not_conflict(ws):
    with ws._session.begin() as first, ws._session.begin() as second:
        for transaction in (first, second):
            routing.record_outcome(transaction, "sums", "small", failed=True)

        assert first.commit(Kind.named("test"), "one") + 1 == second.commit(Kind.named("test"), "two")


@pytest.mark.parametrize("kind", ["", "two\nlines", "k" * 201, 7])
def test_a_bad_kind_is_refused(ws, kind):
    with pytest.raises(coldboot.Error, match="kind of task"):
        offer(ws, small_fails=True, kind=kind)


def cost_against_the_large_alone(ws, small, large, is_right, tasks=60):
    spent = 0
    with ws._session.begin() as transaction:
        for number in range(tasks):
            is_served = False
            if not routing.skipped_models(transaction, "sums", MODELS):
                is_served, spent = is_right(number), spent + (small.dollars or small.seconds)
                routing.record_outcome(transaction, "sums", "small", not is_served, small, "large")
            if not is_served:
                spent += large.dollars or large.seconds
                routing.record_outcome(transaction, "sums", "large", False, large, "large")
    return spent / tasks / (large.dollars or large.seconds)


@pytest.mark.parametrize("spending", [lambda n: routing.Spending(n / 1000), lambda n: routing.Spending(0.0, n)])
@pytest.mark.parametrize(("cost", "every", "low", "high"), [(8, 4, 1, 1.15), (9, 3, 1, 1.15), (1, 3, 0.7, 0.8)])
def test_a_small_model_is_used_only_while_it_saves_more_than_it_costs(ws, spending, cost, every, low, high):
    ratio = cost_against_the_large_alone(ws, spending(cost), spending(10), lambda number: number % every == 1)

    assert low < ratio < high


def test_a_small_model_that_gets_better_is_found_out_by_a_probe(ws):
    ratio = cost_against_the_large_alone(ws, routing.Spending(0.5), routing.Spending(1.0), lambda n: n > 30, 400)

    assert ratio < 0.6
