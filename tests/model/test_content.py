"""Kinds and attributes as the model reads them."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.feature_extraction.text import TfidfVectorizer

from benchmarks.streams import clubs, dataset
from model.attributes import Described
from model.config import Config
from model.content.contents import Contents
from model.content.tables import likeness
from model.errors import TrainingError
from model.events import Dataset, Events
from model.files import dump_model
from model.ids import node_key
from model.inference import GraphState
from model.kinds import MOST_KINDS, Kinds, is_negative, negative_events
from model.rows import text_column
from model.training.companions import count_companions
from model.training.content import fit_encoder
from model.training.start import adopt
from tests.deployments import trusted_ranker
from tests.model.graphs import SHOP, events_of, score, table_after, untrained
from tests.model.test_ranking import run

WORDS = ["red", "blue", "steel", "mug", "lamp", "small", "gift", "set"]


def titled(titles):
    return [Described(key, {"title": " ".join(words)}) for key, words in enumerate(titles, 1)]


def encoder_of(nodes, texts=("title",), **settings):
    return fit_encoder(
        Dataset(SHOP.events, described=nodes, text_attributes=frozenset(texts)), SHOP.events, Config.of(**settings)
    )


titles = st.lists(st.lists(st.sampled_from(WORDS), min_size=1, max_size=5), min_size=4, max_size=12)


@given(titles)
def test_likeness_is_the_cosine_of_tf_idf(some):
    nodes = titled([*some, WORDS, WORDS])
    contents, keys = Contents.of_history(encoder_of(nodes), nodes), np.arange(1, len(nodes) + 1)
    vectors = TfidfVectorizer(binary=True).fit_transform(each.attributes["title"] for each in nodes)
    ours = likeness(contents.tables, contents.profile(keys[:1], np.ones(1), 0), contents.rows(keys, 0))
    np.testing.assert_allclose(ours, (vectors @ vectors[0].T).toarray()[:, 0], atol=1e-5)


@given(titles, titles)
def test_a_search_does_not_depend_on_when_its_index_was_made(first, second):
    encoder = encoder_of(titled([WORDS, WORDS, *first]))
    changed, fresh = Contents(encoder), Contents(encoder)
    changed.update(titled(first))
    changed.prepare_search()
    changed.update(titled(second))
    fresh.update(titled(first) + titled(second))
    found = [each.most_like(each.profile(np.array([1]), np.ones(1), 0), 100, 0) for each in (changed, fresh)]
    assert set(found[0]) == set(found[1]) and 1 in found[0]


def test_attributes_are_typed_and_codes_and_ignored_ones_are_left_out():
    def described(n):
        title = f"a fine {WORDS[n % 8]} thing, number {n}"
        return Described(
            n + 1, {"title": title, "sku": f"X{n}", "zip": str(10 + n % 3), "price": n / 2, "rating": n % 5}
        )

    nodes = list(map(described, range(40)))
    read = encoder_of(nodes, (), ignore_attributes=["rat*"]).attributes
    assert {each.name: each.type for each in read} == {"title": "text", "zip": "category", "price": "number"}
    with pytest.raises(TrainingError, match="no node has 'prise'"):
        encoder_of(nodes, ignore_attributes=["prise"])


def test_training_never_sees_an_attribute_from_after_its_events_and_the_file_holds_no_value():
    log = dataset(clubs(2500))
    first = [Described(node_key(f"i{n}"), {"club": f"secret{n % 10}"}, "item") for n in range(400)]
    later = [
        each._replace(attributes={"club": "secret0", "sold": 1}, since=int(log.events.time[-200])) for each in first
    ]
    with trusted_ranker():
        plain, changed = (run(replace(log, described=each)) for each in (first, first + later))
    assert all(map(torch.equal, plain.predictor.parameters(), changed.predictor.parameters(), strict=True))
    assert changed.report["late_attributes"] == ["sold"]
    assert plain.report["recommend"] == changed.report["recommend"]  # Its cut comes before the change.
    assert plain.report["link"]["ap"] != changed.report["link"]["ap"]

    file = dump_model(plain.predictor)
    assert b"secret" not in file
    state, pairs = GraphState.load(file), [["u1", "i11", "i12"]]
    state.update(log)
    state.describe({f"i{n}": each.attributes for n, each in enumerate(first)})
    state.use_taste(plain.state._table.dynamics.taste)
    np.testing.assert_allclose(state.score(pairs), plain.state.score(pairs), atol=1e-5)


def with_kinds(events, kinds):
    return replace(events, tags={"kind": text_column(np.resize(np.array(kinds, object), len(events)).tolist())})


def test_negative_kinds_are_told_by_a_whole_word_unless_they_are_targets():
    assert all(map(is_negative, ["return", "Order Refunded", "order_cancelled", "itemReturned", "dislike"]))
    assert not any(map(is_negative, ["purchase", "returning_visit", "like", None]))
    events = with_kinds(SHOP.events[:2], ["return_visit", "refund"])
    assert negative_events(events, ["return_visit"]).tolist() == [False, True]


def test_rare_kinds_share_a_place_and_unknown_ones_count_as_the_nearest():
    many = Kinds.fit(
        with_kinds(SHOP.events, [*(f"k{n}" for n in range(10) for _ in range(3)), "refund", "buy"]), ["buy"]
    )
    assert len(many.names) == MOST_KINDS and {"buy", "refund", ""} <= set(many.names)
    assert [many.names[many.code_of(kind)] for kind in ("k9", "return", None)] == ["", "refund", ""]
    few = Kinds.fit(with_kinds(SHOP.events, ["view", "view", "buy", "return"]), [])
    assert (few.targets, few.code_of(None), few.code_of("cancel")) == (["view", "buy"], 0, 2)
    with pytest.raises(TrainingError, match="The kinds are: view"):
        Kinds.fit(with_kinds(SHOP.events, ["view"]), ["buy"])


def test_a_pre_trained_model_takes_in_kinds_with_no_change_to_its_answers():
    before, events = untrained(vectors=0), with_kinds(SHOP.events, ["view", "buy"])
    after = adopt(before, before.config, events, before.contents).requires_grad_(False)
    assert "kinds" in after.description.blocks
    old, new = (
        score(each, table_after(each, events), "u1", "i7", events.time[-1] // 10**6 + 5) for each in (before, after)
    )
    assert new == pytest.approx(old, abs=1e-5)


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(1, 5)), min_size=1, max_size=30))
def test_companions_count_each_basket_once(lines):
    sources, items = np.array(lines).T.copy()
    counted = count_companions(Events(sources + 100, items, 0 * items), Kinds([], []), items, 6)
    for item in range(1, 6):
        own = slice(*counted.companion_starts[item : item + 2])
        holding = set(sources[items == item])
        assert set(counted.companions[own]) == {other for source, other in lines if source in holding} - {item}
        assert all(counted.together[own] <= counted.baskets[item] + 1e-6)


def test_supposing_leaves_a_state_as_it_was():
    state = GraphState(untrained())
    state.update(SHOP)
    keys = state.keys()
    before, events = (
        state.records(keys).tobytes(),
        events_of([(f"new{n}", "i1", 2 * 10**9) for n in range(100)], gaps=False),
    )
    with state.supposing(state.records_after(events)):
        assert all(state.roles(events.src))
    assert not any(state.roles(events.src))
    assert (state.keys().tolist(), state.records(keys).tobytes()) == (keys.tolist(), before)
