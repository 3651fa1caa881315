"""Memory against Eq. 2 to 4, applied one event at a time."""

from collections import defaultdict

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from model.backbone.gru_chain import gru_chain
from model.config import Config
from model.evaluation.splits import PAPER_SHARES
from model.events import SECOND, Events
from model.files import dump_model
from model.state.advance import advance
from model.state.last_steps import LastSteps, redo
from model.state.replay import replay
from model.state.stream import windows
from model.state.sweeping import sweep_windows
from model.training.pipeline import train
from tests.deployments import QUICK
from tests.model.graphs import SHOP, events_of, keys, score, table_after, triples, untrained, view_of

VARIANTS = [
    {},
    {"backbone": "jodie"},
    {"backbone": "dyrep", "neighbours": 3},
    {"message": "mlp", "cell": "lstm"},
    {"aggregator": "last", "interval": 100},
    {"aggregator": "mean", "interval": 100, "cell": "lstm"},
]


def edge(clock, gap, role):
    x = 2 * np.log1p(min(max(gap, 0), clock.span) / clock.unit) / np.log1p(clock.span / clock.unit) - 1
    return [*np.cos(np.arange(1, 7) * np.arccos(np.clip(x, -1, 1))), role, 1]


def brute_force(predictor, events):
    memory, config, clock, width = (
        predictor.memory,
        predictor.config.network,
        predictor.description.clock,
        predictor.memory.width,
    )
    cell = memory.cell if config.aggregator == "none" else memory.cell.cell
    state, past, interval = defaultdict(lambda: torch.zeros(1, cell.size)), defaultdict(list), {}
    for src, dst, time, features in zip(
        events.src, events.dst, events.time, predictor.description.features.encode(events), strict=True
    ):
        new = {}
        for node, other, role in [(src, dst, 1), (dst, src, 0)][: 1 + (src != dst)]:
            own = edge(clock, time - past[node][-1][1], role) if past[node] else [0] * 6 + [role, 0]
            context = memory.timing(torch.tensor([own], dtype=torch.float32)) + memory.vectors[0]
            context += torch.from_numpy(features) @ memory.features
            tokens = torch.zeros(1, config.neighbours, width + 8)
            for at, (partner, then, was) in enumerate(past[other][::-1][: config.neighbours]):
                tokens[0, at] = torch.cat([state[partner][0, :width], torch.tensor(edge(clock, time - then, was))])
            message, start = (
                memory.message(state[node][:, :width], state[other][:, :width], context, tokens),
                state[node],
            )
            if config.aggregator != "none":
                if interval.get(node, (None,))[0] != time // clock.interval:
                    interval[node] = (time // clock.interval, state[node], [])
                _, start, messages = interval[node]
                messages.append(message)
                message = torch.stack(messages).mean(0) if config.aggregator == "mean" else message
            new[node] = (cell(message, start, None), other, role)
        for node, (made, other, role) in new.items():
            state[node] = made
            past[node].append((other, time, role))
    return {node: made[0, :width] for node, made in state.items()}


@pytest.mark.parametrize("settings", VARIANTS, ids=str)
def test_memory_equals_the_equations_whatever_the_window(settings):
    predictor = untrained(**settings)

    @given(triples, st.sampled_from([1, 7, 1000]))
    def check(rows, window):
        events = events_of(rows)
        table, expected = table_after(predictor, events, window), brute_force(predictor, events)
        for record in table.records():
            np.testing.assert_allclose(record["memory"][:8], expected[record["history"]["key"]], atol=2e-5)

    check()


@pytest.mark.parametrize("settings", VARIANTS[:3], ids=str)
def test_a_query_among_events_sees_only_those_strictly_before_it(settings):
    predictor = untrained(**settings)

    @given(triples, st.sampled_from([3, 1000]))
    def check(rows, window):
        events, table = events_of(rows), predictor.table(window)
        stream = table.stream(events)
        views = replay(table, stream, stream.queries_before(stream.ends, stream.time))
        together = torch.cat([predictor.link(view) for view in views])[:, 0]
        for (src, dst, _), time, got in list(zip(rows, events.time, together, strict=True))[::3]:
            alone = score(predictor, table_after(predictor, events[events.time < time]), src, dst, time // SECOND)
            assert got == pytest.approx(alone, abs=1e-4)

    check()


@pytest.mark.parametrize("settings", VARIANTS, ids=str)
def test_the_step_taken_again_with_gradients_gives_the_stored_state(settings):
    predictor = untrained(**settings).requires_grad_(True)
    table = predictor.table()
    stream = table.stream(events_of([(a % 5, a * a % 7, 30) for a in range(60)]))
    last_steps = LastSteps(len(table.states))
    for part in (stream.cut(slice(30)), stream.cut(slice(30, None))):
        whole = list(windows(part, part.queries_before(part.ends, part.time), table.window, 30))
        view = advance(table, *sweep_windows(table, part, whole), last_steps)
        again = redo(predictor.memory, view.states, last_steps.recalled)
        torch.testing.assert_close(again, view.states, atol=1e-5, rtol=0)
    again.sum().backward()
    assert predictor.memory.timing.weight.grad.any()


@pytest.mark.parametrize("scale", [0.1, 30])
def test_the_compiled_chain_is_torchs_gru(scale):
    torch.manual_seed(0)
    cell, states, context = (
        torch.nn.GRUCell(13 + 5, 13).requires_grad_(False),
        torch.rand(3, 13),
        scale * torch.randn(1, 5),
    )
    expected = cell(torch.cat([states[2:], context], dim=1), states[1:2])
    weights = (cell.weight_ih.T, cell.bias_ih, cell.weight_hh.T, cell.bias_hh)
    gru_chain(states.numpy(), np.array([[1, 2]]), context.numpy(), *(part.contiguous().numpy() for part in weights))
    torch.testing.assert_close(states[:1], expected, atol=2e-6, rtol=0)


@given(triples, st.lists(st.booleans(), min_size=8, max_size=8))
def test_a_table_keeps_the_records_retained_and_no_trace_of_the_rest(rows, mask):
    table = table_after(untrained(), events_of(rows), window=64)
    before, kept = table.keys(), np.array(mask[: len(table) + 1])
    records = table.records(1 + np.flatnonzero(kept[1:])).tobytes()
    old = table.retain(kept)
    assert table.keys().tolist() == before[old[1:] - 1].tolist()
    assert table.records(table.index.find(before[kept[1:]])).tobytes() == records
    blank = table.records(table.admit(before[~kept[1:]]))
    assert not blank["history"]["count"].any() and not blank["memory"].any()


def test_a_self_loop_counts_once():
    table = table_after(untrained(), events_of([("a", "b", 1), ("b", "c", 1), ("c", "c", 1)]))
    assert table.histories["count"][table.index.find(keys("a", "b", "c"))].tolist() == [1, 2, 2]


def test_a_late_event_counts_as_simultaneous_with_the_last():
    predictor = untrained()
    late, tied = (
        table_after(predictor, events_of([("a", "b", 500), ("a", "b", time)], gaps=False)) for time in (3, 500)
    )
    assert late.records().tobytes() == tied.records().tobytes()


@pytest.mark.slow
def test_one_pair_meeting_ten_million_times_stays_finite():
    predictor, count = untrained(width=4), 10_000_000
    table, time = predictor.table(), np.arange(count) * 1000
    stream = table.stream(Events(keys("a").repeat(count // 100), keys("b").repeat(count // 100), time[: count // 100]))
    for part in np.split(time, 100):
        list(replay(table, stream._replace(time=part), stream.queries_before(stream.ends[:0], part[:0])))
    assert table.histories["count"][1] == count
    assert all(part.isfinite().all() for part in view_of(predictor, table, "ab", 10_001))
    assert np.isfinite(score(predictor, table, "a", "b", 10_001))


def test_only_tgn_reads_a_neighbours_state():
    history = [("a", "b", 1), ("b", "c", 50)]
    for backbone, changes in (("tgn", True), ("jodie", False)):
        predictor = untrained(backbone=backbone)
        before, after = (
            predictor.links.enhanced(
                view_of(predictor, table_after(predictor, events_of(history[:n])), "a", 99)
            ).embedding
            for n in (1, 2)
        )
        assert torch.equal(before, after) != changes


def test_unix_times_a_second_apart_give_distinct_states():
    predictor = untrained()
    states = {
        table_after(predictor, events_of([("a", "b", 1_700_000_000), ("a", "b", gap)])).records()["memory"].tobytes()
        for gap in (0, 1, 2)
    }
    assert len(states) == 3


def test_a_huge_feature_leaves_memory_finite():
    events = events_of([("a", "b", 1)] * 2)
    events.numbers["amount"][:] = [1e300, -1.7e308]
    assert np.isfinite(table_after(untrained(), events).records()["memory"]).all()


def test_training_gives_the_same_model_on_any_number_of_lanes(monkeypatch):
    def trained_on(lanes):
        for module in ("model.state.sweeping", "model.training.streaming"):
            monkeypatch.setattr(f"{module}.lane_count", lambda device: lanes)
        settings = {"batch_size": 20, "label_inputs": True, "class_encoder": True, "finetune_epochs": 1}
        return train(SHOP, Config.of(**QUICK | settings), PAPER_SHARES)

    monkeypatch.setattr("model.state.replay.NODES_AT_ONCE", 50)
    one, three = trained_on(1), trained_on(3)
    assert dump_model(one.predictor) == dump_model(three.predictor)
    assert one.report["link"] == three.report["link"]
    assert one.state.dump_snapshot(one.state.keys()) == three.state.dump_snapshot(one.state.keys())
