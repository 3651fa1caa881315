"""Kinds, filters, sessions, similar nodes, audiences and reasons, through HTTP on both stores."""

import json
from collections import Counter

import numpy as np
import pytest

from app import limits
from app.sql.log import read_dataset, with_attributes
from benchmarks.streams import dataset
from model.content.contents import Contents
from model.evaluation.lists import ListEvaluator
from model.events import Dataset
from model.ids import node_keys
from model.inference import GraphState
from tests.deployments import ADMIN, refusal
from tests.service.shop import END, EVENTS, ITEMS, NODES, USERS, category_of, item, listed

ATTRIBUTES = {node["node"]: node["attributes"] for node in NODES}


def share_in_category(client, shift, **query):
    lists = {user: listed(client, "/recommend", src=user, **query) for user in map(str, range(0, USERS, 4))}
    return np.mean([category_of(each) == category_of(user, shift) for user, top in lists.items() for each in top])


def test_a_query_gets_the_kind_that_it_asks_for(one_shop):
    assert share_in_category(one_shop, 0, kind="purchase") >= 0.8
    assert share_in_category(one_shop, 2, kind="purchase") < 0.02
    assert share_in_category(one_shop, 1, kind="view", exclude_seen=True) >= 0.8
    assert share_in_category(one_shop, 2) < 0.02
    bought, viewed = (
        [one_shop.get(f"/score?src=0&dst={dst}&kind={kind}").json()["score"] for dst in (6, 7)]
        for kind in ("purchase", "view")
    )
    assert bought[0] > bought[1] and viewed[0] < viewed[1]
    assert "does not know 'buy', but only" in refusal(one_shop.get("/recommend?src=1&kind=buy"))
    report = one_shop.get("/admin/models", headers=ADMIN).json()[0]["metrics"]
    assert (sorted(report["kinds"]["targets"]), report["kinds"]["others"]) == (["purchase", "view"], ["dislike"])


def test_an_item_that_was_turned_down_is_not_offered_until_it_is_wanted_again(shop):
    (best,) = listed(shop, "/recommend", src="0", k=1)
    stored = shop.post("/events", json={"src": "0", "dst": best, "kind": "order_refunded", "time": END + 1}).json()
    assert stored["unknown_kinds"] == ["order_refunded"]
    assert best not in listed(shop, "/recommend", src="0", k=ITEMS)
    assert "user:0" not in listed(shop, "/audience", dst=best, k=USERS)
    assert listed(shop, "/recommend", src="0", allow=[best]) == [best]
    shop.post("/events", json={"src": "0", "dst": best, "kind": "purchase", "time": END + 1})
    assert best in listed(shop, "/recommend", src="0", k=ITEMS)
    assert "differs only in case" in refusal(
        shop.post("/events", json={"src": "0", "dst": "1", "kind": "View", "time": END + 2})
    )


def offline_state(deployment):
    """By one replay, with the attributes as training reads them."""
    head, predictor = deployment.head(), deployment.predictor()
    log = with_attributes(deployment.database, head.offset, read_dataset(deployment.database, head.offset))
    predictor.contents = Contents.of_history(predictor.contents.encoder, log.described)
    return GraphState(predictor), log.events


def test_lists_scores_and_probabilities_are_the_evaluators(shop):
    newcomers = [item(number) | {"time": END} for number in range(ITEMS, ITEMS + 30)]
    shop.post("/nodes", json=[*newcomers, {"node": "item:6", "attributes": {"category": "maps"}, "time": END + 5}])
    later = [event | {"time": END + 10 + at} for at, event in enumerate(EVENTS[:300])]
    shop.post("/events", json=later[:200])
    state, events = offline_state(shop.deployment)
    state.update(Dataset(events))
    whole = dataset(EVENTS + later, bipartite=True).events
    evaluator = ListEvaluator(whole, np.arange(len(events), len(whole)), seed=0, sources=15)
    name_of = dict(zip(node_keys(names := [f"user:{n}" for n in range(USERS)]).tolist(), names, strict=True))
    for source, candidates, logits in zip(evaluator.sources, *evaluator.scored(state), strict=True):
        live = shop.get("/recommend", params={"src": name_of[source]}).json()["items"]
        best = np.argsort(-np.where(candidates, logits, -np.inf))[:10]
        np.testing.assert_allclose([each["score"] for each in live], 1 / (1 + np.exp(-logits[best])), atol=1e-4)

    pairs = [[str(user), str(dst)] for user in range(0, 40, 7) for dst in (6, 7, ITEMS + 1)]
    live = shop.post("/score", json={"pairs": pairs, "kind": "view", "within": "2d"}).json()
    np.testing.assert_allclose(live["scores"], state.score(pairs, kind="view")[:, 0], atol=1e-4)
    np.testing.assert_allclose(
        live["probabilities"], state.meeting_probability(pairs, 2 * 86400, kind="view")[:, 0], atol=1e-4
    )


FILTERS = [
    (
        {"category": ["tea", "soap"], "in_stock": True, "price": {"lte": 20}},
        lambda a: a["category"] in ("tea", "soap") and a["in_stock"] and a["price"] <= 20,
    ),
    (
        {"tags": "sale", "brand": {"not": ["brand 1", "brand 2"]}},
        lambda a: "sale" in a["tags"] and a["brand"] not in ("brand 1", "brand 2"),
    ),
    ({"price": "7", "tags": None}, lambda a: a["price"] == 7 and not a["tags"]),
    ({"price": {"gt": 10, "lt": 13}}, lambda a: 10 < a["price"] < 13),
    ({"brand": "x' OR '1'='1"}, lambda a: False),
]


@pytest.mark.parametrize(("where", "passes"), FILTERS)
def test_a_filter_gives_exactly_the_matches(one_shop, where, passes):
    matches = {name for name, attributes in ATTRIBUTES.items() if name.startswith("item") and passes(attributes)}
    assert set(listed(one_shop, "/recommend", src="stranger", k=ITEMS, where=where)) == matches
    assert set(listed(one_shop, "/similar", node="9", k=ITEMS, where=where)) == matches - {"item:9"}
    by_get = one_shop.get(
        "/recommend", params={"src": "3", "k": 3, "where": json.dumps(where), "kind": "dislike"}
    ).json()["items"]
    assert len(by_get) == min(3, len(matches)) and {each["dst"] for each in by_get} <= matches


def test_k_come_back_when_one_item_in_a_thousand_matches(shop):
    stock = [
        {
            "node": f"item:{n}",
            "attributes": {"category": "tea", "rare": n % 1000 == 0, "brand": "big" if n % 900 else f"b{n}"},
        }
        for n in range(1000, 9000)
    ]
    assert shop.post("/nodes", json=stock).json()["applied"]
    rare = {f"item:{n}" for n in range(1000, 9000, 1000)}
    assert set(listed(shop, "/recommend", src="1", k=8, where={"rare": True})) == rare
    assert set(listed(shop, "/similar", node="1", k=8, where={"rare": True})) == rare
    assert len(listed(shop, "/recommend", src="1", k=16, max_per="brand:1")) == 16  # That is every brand there is.
    shop.post(
        "/nodes", json=[{"node": "item:1000", "hidden": True}, {"node": "item:1001", "attributes": {"rare": True}}]
    )
    assert set(listed(shop, "/recommend", src="1", k=9, where={"rare": True})) == rare - {"item:1000"} | {"item:1001"}


def test_pages_join_up_and_keep_to_max_per(one_shop):
    for query in ({}, {"max_per": ["brand:20", "category:30"]}):
        pages = [listed(one_shop, "/recommend", src="5", k=35, offset=offset, **query) for offset in range(0, 140, 35)]
        whole = listed(one_shop, "/recommend", src="5", k=140, **query)
        assert sorted(name for page in pages for name in page) == sorted(whole)
        assert pages[0] == whole[:35] and len(whole) > 130
    assert max(Counter(ATTRIBUTES[name]["brand"] for name in whole).values()) == 20
    top = one_shop.get("/recommend?src=5&max_per=brand:2&attributes=true").json()["items"]
    assert len(top) == 10 and max(Counter(each["attributes"]["brand"] for each in top).values()) == 2


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ({"where": '{"colour": "red"}'}, "no node has the attribute 'colour', but only age, brand"),
        ({"where": '{"In Stock": true}'}, "did you mean 'in_stock'"),
        ({"where": "price < 20"}, "It takes JSON"),
        ({"where": '{"price": {"below": 3}}'}, "is not a known key"),
        ({"where": '{"price": {"lte": "cheap"}}'}, "must be a number"),
        ({"where": '{"brand": {"lte": 3}}'}, "so it has no range"),
        ({"max_per": "brand"}, "such as brand:2"),
        ({"max_per": "maker:2"}, "no node has the attribute 'maker'"),
        ({"offset": limits.RECOMMENDATIONS - 5}, "a list ends at 1,000"),
    ],
)
def test_a_filter_that_cannot_be_meant_is_refused(one_shop, query, message):
    assert message in refusal(one_shop.get("/recommend", params={"src": "1", **query}))


def test_max_per_counts_each_element_of_a_list(one_shop):
    top = listed(one_shop, "/recommend", src="5", max_per="tags:1", where={"tags": {"not": None}})
    assert len(top) == 1  # Every list here has "gift".


def test_a_hidden_node_is_in_no_list(shop):
    (best,), (member,) = listed(shop, "/recommend", src="0", k=1), listed(shop, "/audience", dst="6", k=1)
    shop.post("/nodes", json=[{"node": best, "hidden": True}, {"node": member, "hidden": True}])
    assert best not in listed(shop, "/recommend", src="0", k=ITEMS) + listed(shop, "/similar", node="1", k=ITEMS)
    assert listed(shop, "/recommend", src="0", allow=[best]) == []
    assert member not in listed(shop, "/audience", dst="6", k=USERS)
    shop.post("/nodes", json={"node": best, "hidden": False})
    assert listed(shop, "/recommend", src="0", k=1) == [best]


@pytest.mark.parametrize("src", ["4", "newcomer", None])
def test_a_session_is_answered_as_if_it_had_been_posted(shop, src):
    events = [
        {"dst": dst, "kind": kind, "time": END + 60}
        for dst, kind in (("3", "purchase"), ("9", "purchase"), ("unheard-of", "view"), ("15", "dislike"))
    ]
    before, query = shop.get("/recommend?src=4").json(), {"k": 30, "kind": "purchase", "explain": True}
    supposed = shop.post("/recommend", json={"src": src, "events": events, **query}).json()
    assert shop.get("/recommend?src=4").json() == before
    assert shop.get("/status").json()["events"] == len(EVENTS)

    shop.post("/events", json=[event | {"src": src or "visitor"} for event in events])
    posted = shop.post("/recommend", json={"src": src or "visitor", **query}).json()
    for answer in (supposed, posted):
        for each in answer["items"]:
            each["score"], each["reasons"] = (
                pytest.approx(each["score"], abs=1e-5) if answer is posted else each["score"],
                [reason["dst"] for reason in each["reasons"]],
            )
    assert supposed == posted
    assert (
        src == "4"
        or Counter(category_of(each["dst"]) for each in posted["items"][:10] if each["dst"][-1].isdigit())["games"] >= 8
    )


def test_similar_nodes_are_of_one_side_and_a_new_one_goes_by_content(shop):
    assert Counter(map(category_of, listed(shop, "/similar", node="8")))["lamps"] >= 9
    assert all(name.startswith("user:") for name in listed(shop, "/similar", node="user:8", k=50))
    assert Counter(map(category_of, listed(shop, "/similar", node="user:8")))["lamps"] >= 8
    shop.post("/nodes", json=item(1001, "soap"))
    answer = shop.get("/similar?node=1001").json()
    assert answer["cold"] == ["1001"] and {category_of(each["node"]) for each in answer["items"]} == {"soap"}


def test_new_items_are_ranked_by_their_attributes_which_take_effect_at_once(shop):
    new = [f"item:{number}" for number in range(600, 612)]
    assert shop.post("/nodes", json=[item(number) for number in range(600, 612)]).json()["applied"]
    firsts = {
        user: listed(shop, "/recommend", src=user, allow=new, kind="purchase", k=1)[0] for user in map(str, range(30))
    }
    assert np.mean([category_of(first) == category_of(user) for user, first in firsts.items()]) > 0.8
    before = shop.get("/score?src=0&dst=600&kind=purchase").json()["score"]
    shop.post("/nodes", json=item(600, "lamps"))
    assert shop.get("/score?src=0&dst=600&kind=purchase").json()["score"] < before - 0.01


def test_an_audience_is_ranked_by_the_probability_of_a_meeting(shop):
    answer = shop.get("/audience?dst=8&within=2d&kind=purchase&k=20").json()
    assert answer["within"] == 2 * 86400
    assert np.mean([category_of(each["src"]) == "lamps" for each in answer["items"]]) > 0.8
    first = answer["items"][0]
    chances = [
        shop.get(f"/score?src={first['src']}&dst=8&kind=purchase&within={span}").json()["probability"]
        for span in ("1h", "2d", "9d")
    ]
    assert chances == sorted(chances) and chances[1] == pytest.approx(first["score"], abs=1e-5)

    buyers = {f"user:{event['src']}" for event in EVENTS if event["dst"] == "8"}
    assert (
        set(listed(shop, "/audience", dst="8", k=USERS, exclude_seen=True))
        == {f"user:{n}" for n in range(USERS)} - buyers
    )
    assert {ATTRIBUTES[name]["plan"] for name in listed(shop, "/audience", dst="8", where={"plan": "trial"})} == {
        "trial"
    }
    shop.post(
        "/nodes", json=[{"node": "user:new", "attributes": {"plan": "gold"}}, {"node": "item:typo", "hidden": False}]
    )
    assert listed(shop, "/audience", dst="8", where={"plan": "gold"}) == ["user:new"]
    assert "item:typo" not in listed(shop, "/recommend", src="1", k=1000) + listed(shop, "/audience", dst="8", k=1000)
    assert "at most 10." in refusal(shop.get("/audience?dst=8&within=52w"))
    assert "needs a unit" in refusal(shop.get("/score?src=1&dst=8&within=7"))
    assert "sources' side" in refusal(shop.get("/audience?dst=user:8"))


def test_predicted_meetings_match_the_rate_at_which_they_come(one_shop):
    """The generator's rates never change, so the last three days stand for the next three."""
    pairs = [[str(user), str(dst)] for user in range(0, USERS, 3) for dst in range(0, ITEMS, 5)]
    predicted = np.mean(one_shop.post("/score", json={"pairs": pairs, "within": "3d"}).json()["probabilities"])
    recent = {
        (event["src"], event["dst"])
        for event in EVENTS
        if event["time"] > END - 3 * 86400 and event["kind"] != "dislike"
    }
    assert predicted == pytest.approx(len(recent) / USERS / ITEMS, rel=0.2)


def test_reasons_are_earlier_items_that_go_with_the_suggestion(one_shop):
    wanted = {f"item:{event['dst']}" for event in EVENTS if event["src"] == "2" and event["kind"] != "dislike"}
    for each in one_shop.get("/recommend?src=2&kind=purchase&exclude_seen=true&explain=true").json()["items"]:
        reasons = [reason["dst"] for reason in each["reasons"]]
        assert set(reasons) <= wanted and category_of(reasons[0]) == category_of(each["dst"])
    (repeat,) = one_shop.post("/recommend", json={"src": "2", "allow": [min(wanted)], "explain": True}).json()["items"]
    assert repeat["reasons"][0]["dst"] == min(wanted)
    assert not any(each["reasons"] for each in one_shop.get("/recommend?src=stranger&explain=true").json()["items"])
