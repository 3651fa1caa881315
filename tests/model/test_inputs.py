"""The weight-free inputs against plain counting."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given

from model.inputs.history import AS_SOURCE, PARTNERS, RECENT
from tests.model.graphs import events_of, keys, table_after, triples, untrained, view_of

PREDICTOR = untrained()


def record_of(table, name):
    return table.histories[table.index.find(keys(name))[0]]


def pair_inputs(rows, src, dst):
    """By name."""
    view = view_of(PREDICTOR, table_after(PREDICTOR, events_of(rows)), (src, dst), sum(gap for *_, gap in rows) + 1)
    return dict(zip(PREDICTOR.layout.pair_inputs, np.expm1(view.pair_inputs[0, 0].numpy()), strict=True))


@given(triples)
def test_counts_and_decayed_activity(rows):
    events = events_of(rows)
    for record in table_after(PREDICTOR, events).records():
        node = record["history"]
        sent, received = events.src == node["key"], (events.dst == node["key"]) & (events.src != node["key"])
        assert node["count_as"].tolist() == [received.sum(), sent.sum()]
        decayed = np.exp(
            -np.outer(PREDICTOR.description.clock.packed["rates"][0], node["last"] - events.time[sent])
        ).sum(1)
        np.testing.assert_allclose(record["activity"]["decayed"][AS_SOURCE], decayed, atol=1e-4)


@pytest.mark.parametrize("gap", [0, 1])
def test_a_full_partner_list_keeps_the_newest(gap):
    node = record_of(table_after(PREDICTOR, events_of([("hub", n, gap) for n in range(100)])), "hub")
    assert set(node["partner_key"]) == set(keys(*range(100 - PARTNERS, 100)))
    assert node["partner_key"][node["recent_partner"]].tolist() == keys(*range(99, 99 - RECENT, -1)).tolist()


@given(triples)
def test_pair_counts_and_shared_partners(rows):
    met, found = Counter((src, dst) for src, dst, _ in rows), pair_inputs(rows, 0, 1)
    assert [found[f"partners.source.meetings.as_{role}"] for role in ("destination", "source")] == pytest.approx(
        [met[1, 0], met[0, 1]], abs=1e-3
    )
    partners = [{a + b - node for a, b in met if node in (a, b)} for node in (0, 1)]
    assert found["paths.shared"] == pytest.approx(len((partners[0] - {0}) & partners[1]), abs=1e-3)


def test_paths_count_those_who_share_an_item_with_the_source():
    rows = [("x", "A", 1), ("x", "B", 1), ("y", "A", 1), ("y", "B", 1), ("z", "B", 1), ("u", "A", 1)]
    assert pair_inputs(rows, "u", "B")["paths.peers"] == pytest.approx(2)


def test_the_transitions_know_what_follows_what():
    rows = [(user, item, 1) for user in range(20) for item in ("A", "B", "C")] + [("u", "A", 1)]
    came_from_last = "transitions.count.came_from.back_0"
    assert pair_inputs(rows, "u", "B")[came_from_last] == pytest.approx(20, rel=0.02)
    assert pair_inputs(rows, "u", "C")[came_from_last] == 0


def test_the_transitions_remember_a_regular_partner_that_the_list_has_lost():
    rows = [("u", "regular", 1)] * 5 + [("u", n, 1) for n in range(60)]
    found = pair_inputs(rows, "u", "regular")
    assert found["partners.source.met"] == 0
    assert found["transitions.count.went_to"] == pytest.approx(5, rel=0.1)


def test_a_default_record_fits_a_two_kilobyte_allocation():
    assert (
        untrained(width=64, label_inputs=True).table().record_type.itemsize
        - 4 * len(PREDICTOR.description.features.columns)
        <= 2048 - 16
    )
