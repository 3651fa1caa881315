"""Nodes' attributes: how they merge, and how they go through files, backups and erasure."""

import json
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from app import backup, limits
from app.catalogue.conditions import read_where
from app.catalogue.index import AttributeIndex
from app.errors import InvalidError
from app.sql import catalogue
from app.sql.catalogue import Entry
from benchmarks.servers import until
from model.attributes import FROM_THE_START
from model.ids import node_key
from tests.deployments import ADMIN, HISTORY, refusal
from tests.service.shop import END, ITEMS, describe, item, listed


def history(deployment):
    with deployment.database.read() as connection:
        return list(catalogue.read_history(connection, deployment.head().offset))


def test_attributes_merge_and_a_repeat_is_a_duplicate(empty):
    with empty.serve() as client:
        first = {"node": "item:1", "attributes": {"title": "<b>Mug</b>", "price": 3, "tags": ["a", 2], "new": True}}
        assert client.post("/nodes?dry_run=true", json=first).json()["accepted"] == 1
        assert not client.get("/nodes?node=item:1").json()["known"]
        stored = client.post("/nodes", json=[first, first]).json()
        assert (stored["accepted"], stored["duplicates"], stored["offset"]) == (1, 1, 1)
        client.post("/nodes", json={"node": "item:1", "attributes": {"price": 2.5, "new": None}, "hidden": True})
        attributes = {"title": "<b>Mug</b>", "price": 2.5, "tags": ["a", 2]}
        assert client.get("/nodes?node=1").json() == {
            "node": "item:1",
            "attributes": attributes,
            "hidden": True,
            "known": True,
        }
        assert "only an item's: write 'item:1' or 'user:1'" in refusal(
            client.post("/nodes", json={"node": "1", "hidden": False})
        )

        lines = '{"node": "item:2", "attributes": {"price": 1}}\n{"node": "item:3", "attributes": {"Price": 1}}\n{'
        streamed = client.post("/nodes", content=lines, headers={"Content-Type": "application/x-ndjson"})
        assert (streamed.status_code, streamed.json()["accepted"]) == (207, 1)
        assert [each["line"] for each in streamed.json()["rejected"]] == [2, 3]
    start, changed = (each.since for each in history(empty) if each.key == node_key("item:1"))
    assert start == FROM_THE_START and changed == pytest.approx(time.time() * 1e6, abs=60e6)


def test_dated_changes_apply_in_the_order_of_their_times(empty):
    changes = [
        (30, {"price": 3}),
        (10, {"price": 1, "size": "S"}),
        (20, {"price": 3, "size": None}),
        (25, {"price": 9}),
    ]
    posted = [{"node": "item:1", "time": END + at, "attributes": attributes} for at, attributes in changes]
    assert [describe(empty, some).accepted for some in (posted[:2], posted, posted)] == [2, 2, 0]
    assert [each.attributes for each in history(empty)] == [
        {"price": 1, "size": "S"},
        {"price": 3},
        {"price": 9},
        {"price": 3},
    ]
    with empty.database.read() as connection:
        assert catalogue.entries(connection, [node_key("item:1")])[node_key("item:1")].attributes == {"price": 3}


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({f"a{n}": 1 for n in range(limits.ATTRIBUTES + 1)}, "at most 64"),
        ({f"a{n}": 1 for n in range(limits.ATTRIBUTES)}, "a node may have at most 64"),
        ({"text": "x" * (limits.ATTRIBUTE_LENGTH + 1)}, "at most 10,000 characters"),
        ({f"text{n}": "x" * limits.ATTRIBUTE_LENGTH for n in range(7)}, "65,536 bytes"),
        ({"tags": list(range(limits.ATTRIBUTE_ELEMENTS + 1))}, "a list of at most 100"),
        ({"size": {"width": 3}}, "must be a finite number"),
        ({"PRICE": 3}, "differs only in case"),
    ],
)
def test_attributes_past_a_limit_are_refused_whole(one_shop, attributes, message):
    assert message in refusal(one_shop.post("/nodes", json=[item(5000), {"node": "item:1", "attributes": attributes}]))
    assert not one_shop.get("/nodes?node=item:5000").json()["known"]


def current(deployment, name):
    with deployment.database.read() as connection:
        return catalogue.entries(connection, [node_key(name)]).get(node_key(name))


@pytest.mark.parametrize(
    ("changes", "attributes", "hidden"),
    [
        ([{"hidden": True, "time": END}, {"hidden": False}], None, False),
        (
            [{"hidden": True}, {"attributes": {"a": 1}, "hidden": False}, {"attributes": {"a": 2}, "time": END}],
            {"a": 2},
            False,
        ),
        ([{"attributes": {"a": 1}}, {"attributes": {"a": True}}], {"a": True}, False),
        ([{"attributes": {"a": value}, "time": END} for value in (1, 2, 1)], {"a": 1}, False),
    ],
)
def test_the_last_word_stands(deploy, changes, attributes, hidden):
    deployment = deploy()
    assert all(describe(deployment, [{"node": "item:1", **change}]).accepted for change in changes)
    entry = current(deployment, "item:1")
    assert (json.dumps(entry.attributes), entry.hidden) == (json.dumps(attributes), hidden)


def test_undoing_an_import_keeps_what_another_sender_confirmed(deploy, file):
    deployment, header = deploy(), "item_id,title,price"
    deployment.command("import", "--items", file([[1, "mug", 5], [2, "cup", 5], [3, "jug", 5]], header))
    assert describe(deployment, [{"node": "item:1", "attributes": {"title": "mug"}}]).duplicates == 1
    describe(deployment, [{"node": "item:2", "attributes": {"price": 6}}])
    assert deployment.command("import", "--items", file([[2, "cup", 6]], header), "--json")["duplicates"] == 1
    deployment.command("undo-import", 1)
    left = [entry and entry.attributes for entry in (current(deployment, f"item:{n}") for n in (1, 2, 3))]
    assert left == [{"title": "mug"}, {"title": "cup", "price": 6}, None]


def test_a_second_files_attributes_are_reported_as_late_until_they_are_dated_back(deploy, file):
    deployment, colours = deploy(), file([[f"i{n}", "ab"[n % 2]] for n in range(30)], "item_id,colour", "colours.csv")
    deployment.append(HISTORY[:400])
    assert "write 'i1'" in str(describe(deployment, [{"node": "item:i1", "hidden": True}]).refused)
    deployment.command("import", "--items", file([[f"i{n}", n] for n in range(30)], "item_id,price"))
    for options, read, late in (((), ["price"], ["colour"]), (["--from-start"], ["colour", "price"], None)):
        deployment.command("import", "--items", colours, *options)
        report = deployment.train(pretrain_epochs=0, class_epochs=0).metrics
        assert (list(report["attributes"]), report.get("late_attributes")) == (read, late)


def test_flags_and_dates_match_as_they_are_usually_written():
    index, rows = (
        AttributeIndex(),
        [{"on": 1, "until": "9999-12-31"}, {"on": "TRUE", "until": "2020-01-01"}, {"on": False}],
    )
    index.update([Entry(key, attributes) for key, attributes in enumerate(rows, 1)])
    for where, expected in (('{"on": true}', [1, 2]), ('{"until": {"gt": "2027-01-01T10:00Z"}}', [1])):
        assert np.flatnonzero(index.matches(read_where(where))).tolist() == expected


def test_a_log_has_a_limited_number_of_names(deploy):
    nodes = [{"node": f"item:{n}", "attributes": {f"name{n}": 1}} for n in range(limits.ATTRIBUTE_NAMES + 1)]
    ((position, error),) = describe(deploy(), nodes).refused
    assert position == limits.ATTRIBUTE_NAMES and "past the 256 names" in str(error)


values = st.sampled_from([None, 1, 2.5, "1", "a", True, ["a", 1], []])


@given(st.lists(st.tuples(st.integers(1, 5), values, st.booleans()), min_size=1, max_size=20))
def test_a_filter_that_is_kept_up_to_date_equals_a_fresh_one(changes):
    filters = [{"x": ["a"]}, {"x": {"not": [1]}}, {"x": {"gte": 1.0}}, {"x": [None, True]}]
    kept, fresh, current = AttributeIndex(), AttributeIndex(), {key: Entry(key, {"x": 0}) for key in range(1, 7)}
    kept.update(list(current.values()))
    for key, value, hidden in changes:
        for where in filters:
            kept.matches(where)
        current[key] = Entry(key, {} if value is None else {"x": value}, hidden)
        kept.update([current[key]])
    fresh.update(list(current.values()))
    for where in filters:
        np.testing.assert_array_equal(kept.matches(where), fresh.matches(where))


def test_a_change_reaches_another_replicas_next_answer(deploy, shop_backup):
    deployment = deploy("production").restore(shop_backup)
    with deployment.serve() as first, deployment.serve() as second:
        for writer, reader in ((first, second), (second, first)) * 2:
            (best,) = listed(reader, "/recommend", src="0", k=1, where={"in_stock": True})
            assert writer.post("/nodes", json={"node": best, "attributes": {"in_stock": False}}).json()["applied"]
            assert best not in listed(reader, "/recommend", src="0", where={"in_stock": True})


def test_a_classifier_reads_attributes_and_names_them_in_its_reasons(shop):
    def verdict():
        return shop.get("/classify?node=5&explain=true").json()

    assert verdict()["label"] == "ok"
    shop.post("/nodes", json={"node": "5", "attributes": {"plan": "trial"}})
    assert (verdict()["label"], verdict()["reasons"][0]["text"]) == ("risky", "this user's plan is 'trial'")
    what_if = shop.post("/classify", json={"event": {"src": "5", "dst": "3", "kind": "view", "time": END + 9}}).json()
    shop.post("/events", json={"src": "5", "dst": "3", "kind": "view", "time": END + 9})
    assert what_if["probabilities"] == pytest.approx(verdict()["probabilities"], abs=1e-5)


def test_erasing_a_node_takes_its_attributes_and_a_backup_keeps_the_rest(shop, deploy, file, tmp_path):
    deployment = shop.deployment
    shop.post("/nodes", json=item(900) | {"attributes": {"secret": "only-this-one", "category": "tea"}})
    assert listed(shop, "/recommend", src="1", where={"secret": "only-this-one"}) == ["item:900"]
    assert shop.delete("/admin/nodes?node=item:900", headers=ADMIN).json()["attribute_changes"] == 1
    assert "item:900" not in listed(shop, "/recommend", src="1", k=ITEMS, where={"category": "tea"})
    until(lambda: shop.post("/recommend", json={"src": "1", "where": {"secret": "x"}}).status_code == 422)
    assert not any(
        b"only-this-one" in path.read_bytes() for path in deployment.settings.folder().rglob("*") if path.is_file()
    )
    again = deployment.command("import", "--items", file([[900, "tea"]], "item_id,category"), "--json")
    assert (again["accepted"], again["files"][0]["erased"]) == (0, 1)

    deployment.await_version(shop)
    backup.back_up(deployment.settings, deployment.database, tmp_path / "copy", lambda *_: None)
    with deploy().restore(tmp_path / "copy").serve() as restored:
        query = {"src": "1", "where": {"price": {"lt": 30}}, "kind": "view", "attributes": True}
        ours, theirs = (client.post("/recommend", json=query).json()["items"] for client in (shop, restored))
        assert [each | {"score": pytest.approx(each["score"], abs=1e-5)} for each in ours] == theirs


CATALOGUE = "sku,title,price,in_stock,zip,maker_id,tags,hidden"
ROWS = [
    ["A1", '"Red mug, large"', "$3.50", "TRUE", "01234", 7, '"[""a""]"', 0],
    ["B2", "=1+1", "", "false", "98765", 8, "[]", 1],
]


@pytest.mark.slow
def test_a_catalogue_is_typed_by_column_and_survives_an_export(empty, deploy, file, tmp_path):
    first = empty.command("import", "--items", file(ROWS, CATALOGUE), "--text", "title", "--json")
    assert first["accepted"] == 2 and first["files"][0]["bipartite"]
    expected = {
        "title": "Red mug, large",
        "price": 3.5,
        "in_stock": True,
        "zip": "01234",
        "maker_id": "7",
        "tags": ["a"],
    }
    with empty.serve() as client:
        assert client.get("/nodes?node=A1").json() == {
            "node": "item:A1",
            "attributes": expected,
            "hidden": False,
            "known": True,
        }
        assert client.get("/nodes?node=B2").json()["hidden"]
    assert empty.command("import", "--items", file(ROWS, CATALOGUE), "--json")["duplicates"] == 2
    second = empty.command("import", "--items", file([["A1", ""], ["B2", 4]], "sku,price", "prices.csv"), "--json")
    assert [each.attributes.get("price") for each in history(empty) if each.key == node_key("item:A1")] == [3.5, None]

    for name in ("nodes.csv", "nodes.parquet"):
        for _ in range(2):  # An earlier export may be replaced.
            empty.command("export", "nodes", tmp_path / name)
        (other := deploy()).command("import", "--nodes", tmp_path / name)
        assert history(other) == history(empty)
        assert empty.command("import", "--nodes", tmp_path / name, "--json")["accepted"] == 0
        empty.command("undo-import", empty.head().last_import)
    empty.command("undo-import", second["files"][0]["import"])
    assert [each.attributes for each in history(empty) if each.key == node_key("item:A1")] == [expected]


@pytest.mark.parametrize(
    ("rows", "header", "message"),
    [
        ([["A1", 1], ["A1", 2]], "sku,price", "that of an earlier row with other attributes"),
        ([["A1", 1]], "thing,price", "name the column of the ids, with --node"),
        ([["A1", "x" * 10_001]], "sku,title", "over 10,000 characters"),
        ([["A1", "maybe"]], "sku,hidden", "hidden is not true or false"),
    ],
)
def test_a_catalogue_that_is_unclear_is_refused(deploy, file, rows, header, message):
    deployment = deploy()
    with pytest.raises(InvalidError, match=message):
        deployment.command("import", "--items", file(rows, header))
    assert not deployment.head().offset


def test_kinds_go_through_files_and_a_feature_named_kind_stays_one(empty, deploy, file, tmp_path):
    events = file([["u1", "i1", END, "view"], ["u1", "i1", END, "cart"]], "user_id,item_id,time,kind")
    assert empty.command("import", events, "--kind", "kind", "--json")["accepted"] == 2
    empty.command("export", "events", tmp_path / "out.csv")
    (other := deploy()).command("import", tmp_path / "out.csv")
    assert [each["kind"] for each in other.command("events", "--oldest", "--json")["events"]] == ["view", "cart"]

    (lines := tmp_path / "lines.jsonl").write_text(json.dumps({"src": "a", "dst": "b", "time": END, "kind": "view"}))
    for path in (events, lines):
        (other := deploy()).command("import", path, "--features", "kind")
        first, *_ = other.command("events", "--oldest", "--json")["events"]
        assert (first["kind"], first["features"]) == (None, {"kind": "view"})


def test_exported_lists_are_those_of_the_api(one_shop, tmp_path):
    options = ["--where", '{"in_stock": true}', "--max-per", "brand:1", "-k", 3, "--offset", 2]
    query = {"where": {"in_stock": True}, "max_per": "brand:1", "k": 3, "offset": 2}
    for what, more, path, subject in (
        ("recommendations", ["--kind", "view"], "/recommend", {"src": "user:7", "kind": "view"}),
        ("similar", [], "/similar", {"node": "item:7"}),
    ):
        one_shop.deployment.command("export", what, tmp_path / "lists.csv", *options, *more)
        rows = [line.split(",") for line in (tmp_path / "lists.csv").read_text().splitlines()]
        own = [(rank, other) for name, rank, other, _ in rows if name in subject.values()]
        assert own == list(zip("345", listed(one_shop, path, **subject, **query), strict=True))
