"""The weight-free inputs against plain counting."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given

from model.state.table import record_type
from model.traces import inputs
from model.traces.record import PARTNERS, RECENT
from tests.model.graphs import events_of, keys, table_after, triples, untrained, view_of

PREDICTOR = untrained()


def record_of(table, name):
    return table.traces[table.index.find(keys(name))[0]]


def pair_inputs(rows, src, dst):
    table = table_after(PREDICTOR, events_of(rows))
    return np.expm1(view_of(PREDICTOR, table, (src, dst), sum(gap for *_, gap in rows) + 1).pair_inputs[0, 0].numpy())


@given(triples)
def test_counts_and_decayed_activity(rows):
    events = events_of(rows)
    for node in table_after(PREDICTOR, events).records()["traces"]:
        sent, received = events.src == node["key"], (events.dst == node["key"]) & (events.src != node["key"])
        assert node["count_as"].tolist() == [received.sum(), sent.sum()]
        decayed = np.exp(-np.outer(PREDICTOR.clock.packed["rates"][0], node["last"] - events.time[sent])).sum(1)
        np.testing.assert_allclose(node["activity"][1], decayed, atol=1e-4)


@pytest.mark.parametrize("gap", [0, 1])
def test_a_full_partner_list_keeps_the_newest(gap):
    node = record_of(table_after(PREDICTOR, events_of([("hub", n, gap) for n in range(100)])), "hub")
    assert set(node["partner_key"]) == set(keys(*range(100 - PARTNERS, 100)))
    assert node["partner_key"][node["recent_partner"]].tolist() == keys(*range(99, 99 - RECENT, -1)).tolist()


@given(triples)
def test_pair_counts_and_shared_partners(rows):
    met, found = Counter((src, dst) for src, dst, _ in rows), pair_inputs(rows, 0, 1)
    assert found[1:3] == pytest.approx([met[1, 0], met[0, 1]], abs=1e-3)
    partners = [{a + b - node for a, b in met if node in (a, b)} for node in (0, 1)]
    assert found[inputs.PATHS + 1] == pytest.approx(len((partners[0] - {0}) & partners[1]), abs=1e-3)


def test_paths_count_those_who_share_an_item_with_the_source():
    rows = [("x", "A", 1), ("x", "B", 1), ("y", "A", 1), ("y", "B", 1), ("z", "B", 1), ("u", "A", 1)]
    assert pair_inputs(rows, "u", "B")[inputs.PATHS + 3] == pytest.approx(2)


def test_the_tally_knows_what_follows_what():
    rows = [(user, item, 1) for user in range(20) for item in ("A", "B", "C")] + [("u", "A", 1)]
    came_from_last = inputs.TALLY + 4
    assert pair_inputs(rows, "u", "B")[came_from_last] == pytest.approx(20, rel=0.02)
    assert pair_inputs(rows, "u", "C")[came_from_last] == 0


def test_the_tally_remembers_a_regular_partner_that_the_list_has_lost():
    rows = [("u", "regular", 1)] * 5 + [("u", n, 1) for n in range(60)]
    found = pair_inputs(rows, "u", "regular")
    assert found[0] == 0
    assert found[inputs.TALLY] == pytest.approx(5, rel=0.1)


def test_a_default_record_fits_a_two_kilobyte_allocation():
    assert record_type(64).itemsize <= 2048 - 16
