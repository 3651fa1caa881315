"""The base model serves a deployment that has trained nothing."""

import pytest
import torch

from benchmarks.servers import until
from benchmarks.streams import clubs
from model.files import BASE_WEIGHTS, dump_model, load_base
from tests.deployments import ADMIN, END, HISTORY, assert_parity, refusal


@pytest.fixture(autouse=True)
def prompt_fits(monkeypatch):
    monkeypatch.setattr("app.base_keeper.GROWTH_AND_WAIT", ((0.02, 0),))


def status(client):
    return client.get("/status", headers=ADMIN).json()


def fitted_to(client, events):
    """Waits for the fit to so many events, and returns its name."""
    until(lambda: (status(client)["base"] or {}).get("events") == events)
    client.deployment.await_version(client)
    return status(client)["model"]


def names(client):
    return [each["version"] for each in client.get("/admin/models", headers=ADMIN).json()]


def test_it_answers_from_the_first_event_and_is_fitted_again_as_the_log_grows(empty):
    with empty.serve() as client:
        assert client.get("/health/ready").status_code == 200
        assert status(client)["base"] == {"reason": status(client)["base"]["reason"], "events": 0}
        assert "no version has been trained yet" in status(client)["base"]["reason"]
        assert client.get("/recommend?src=u1").json()["items"] == []

        assert client.post("/events", json=HISTORY[0]).json()["applied"]
        src, dst = HISTORY[0]["src"], HISTORY[0]["dst"]
        answer = client.get("/recommend", params={"src": src}).json()
        assert ([item["dst"] for item in answer["items"]], answer["model"][:4]) == ([dst], "base")
        assert client.get("/similar", params={"node": dst}).status_code == 200
        assert "labels" in refusal(client.get("/classify", params={"node": src}), 503)

        client.post("/events", json=HISTORY[1:1400])
        assert fitted_to(client, 1400) != answer["model"]
        client.post("/events", json=HISTORY[1400:1420])
        assert_parity(client)
        assert {item["dst"] for item in client.get("/recommend?src=u1&k=3").json()["items"]} == {"i7", "i8", "i9"}
        assert not any(loop["retries"] for loop in status(client)["loops"].values())


def test_with_no_training_it_recommends_new_items_by_taste(deploy):
    deployment, events = deploy(), clubs(6000)
    deployment.append(events)
    with deployment.serve() as client:
        fitted_to(client, len(events))

        def share_of_own_club(path, key, name, **more):
            listed = client.post(path, json={key: name, **more}).json()["items"]
            return sum(int(each.get("dst", each.get("node"))[1:]) % 10 == int(name[1:]) % 10 for each in listed) / 10

        assert sum(share_of_own_club("/recommend", "src", f"u{n}", exclude_seen=True) for n in range(10)) > 7
        assert sum(share_of_own_club("/similar", "node", f"i{n}") for n in range(10)) > 7


def test_a_stored_version_is_untouched_by_new_weights_in_the_package(deploy, monkeypatch, tmp_path):
    deployment = deploy()
    deployment.append(HISTORY)
    with deployment.serve() as client:
        name, before = fitted_to(client, len(HISTORY)), assert_parity(client)

    newer = load_base()
    with torch.no_grad():
        newer.links.head.mlp[0].weight.neg_()
    (weights := tmp_path / BASE_WEIGHTS.name).write_bytes(dump_model(newer))
    monkeypatch.setattr("model.files.BASE_WEIGHTS", weights)
    with deployment.serve() as client:
        assert (status(client)["model"], assert_parity(client)) == (name, before)
        client.post("/events", json=[{"src": "x", "dst": "y", "time": END}] * 100)
        assert fitted_to(client, len(HISTORY) + 100) != name
        assert torch.equal(deployment.predictor().links.head.mlp[0].weight, newer.links.head.mlp[0].weight)


@pytest.mark.slow
def test_a_trained_version_passes_the_gate_and_the_preset_neither_evicts_it_nor_carries_over(deploy):
    deployment = deploy(keep_versions=2)
    deployment.append(HISTORY)
    with deployment.serve() as client:
        fitted_to(client, len(HISTORY))
        poor = deployment.train(activate="auto", learning_rate=1e-6, finetune_rate=1e-6, class_epochs=0)
        assert not poor.activated and "v1 " in status(client)["base"]["reason"]

        assert deployment.train(activate="auto", checkpoints=2).activated, "The base model has no classifier."
        deployment.await_version(client)
        assert (status(client)["model"], status(client)["base"]) == ("v2", None)

        def fit(activate):
            asked = client.post("/admin/retrain", json={"preset": "base", "activate": activate}, headers=ADMIN)
            return deployment.run_job(asked.json()["id"])

        assert "only when you activate it" in fit("auto").note and status(client)["activated"] == "v2"
        for _ in range(3):
            assert fit("always").metrics["recommend"]["all"]["ndcg"] > 0.5
        deployment.await_version(client)
        assert status(client)["base"]["reason"] == "it was activated in place of v2"
        assert [name for name in names(client) if name.startswith("v")] == ["v2", "v1"]

        config = client.post("/admin/retrain?dry_run=true", json={}, headers=ADMIN).json()["would"]["config"]
        assert (config["base_only"], config["checkpoints"]) == (False, 2)
        assert client.post("/admin/models/rollback", headers=ADMIN).json()["version"] == "v2"


def test_it_never_stands_in_for_a_broken_version_but_mends_its_own_file(deploy, trained_backup):
    trained, untrained = deploy().restore(trained_backup), deploy()
    untrained.append(HISTORY)
    with untrained.serve() as client:
        first = fitted_to(client, len(HISTORY))
    for deployment in (trained, untrained):
        deployment.storage.model_file(deployment.head().version).write_bytes(b"damaged")

    with trained.serve(wait=False) as broken, untrained.serve(wait=False) as mended:
        until(lambda: status(mended)["model"] not in (None, first))
        until(lambda: status(broken)["problem"])
        assert "v1" in refusal(broken.get("/score?src=u1&dst=i7"), 503)
        assert (names(broken), status(broken)["base"]) == (["v1"], None)


def test_an_erased_node_leaves_the_next_fit(deploy):
    deployment = deploy()
    deployment.append(HISTORY)
    with deployment.serve() as client:
        fitted_to(client, len(HISTORY))
        erased = client.delete("/admin/nodes?node=u1", headers=ADMIN).json()["events"]
        fitted_to(client, len(HISTORY) - erased)
        assert client.get("/score?src=u1&dst=i7").json()["cold"] == ["u1"]


def test_trial_events_spoil_no_later_import(empty, file):
    """They are of the present and of one kind of node. The file is old and bipartite, and it reuses their ids."""
    rows = [(number % 40, number * 7 % 30, 1_300_000_000 + 600 * number) for number in range(500)]
    with empty.serve() as client:
        client.post("/events", json=[{"src": "1", "dst": "2", "id": "trial", "label": "x"}, {"src": "2", "dst": "3"}])
        client.post("/nodes", json={"node": "3", "attributes": {"title": "Mug"}})
        sent = client.get("/admin/events?oldest=true", headers=ADMIN).json()[0]["time"]
        fitted_to(client, 2)

        (summary,) = empty.command("import", file(rows, "user_id,item_id,time"), "--json")["files"]
        assert (summary["bipartite"], summary["reshaped"], summary["moved_back"]) == (True, 2, 2)
        fitted_to(client, 502)
        assert client.get("/score?src=1&dst=2").json()["time"].startswith("2011-03")
        assert client.get("/nodes?node=item:3").json()["attributes"] == {"title": "Mug"}
        listed = client.get("/admin/events?node=user:1&limit=100", headers=ADMIN).json()
        (trial,) = (event for event in listed if event["id"] == "trial")
        assert (trial["dst"], trial["time"], trial["label"]) == ("item:2", sent, "x")
        empty.await_order(client)
        assert_parity(client, [[f"user:{n}", f"item:{n * 3 % 30}"] for n in range(20)])

        empty.train()
        assert "v1 was trained on it" in refusal(client.post("/events?bipartite=false", json=HISTORY[0]), 409)


def test_a_change_of_shape_that_is_refused_changes_nothing(deploy):
    with deploy().serve() as client:

        def post(bipartite, *events):
            return client.post(f"/events?bipartite={bipartite}", json=events)

        post(False, {"src": "7", "dst": "7", "id": "one"})
        assert "Nothing was stored" in refusal(post(True, {"src": "8", "dst": "9", "id": "one"}), 409)
        assert status(client)["bipartite"] is False
        assert post(True, {"src": "7", "dst": "8"}).json()["accepted"]
        assert "'7' is the id of both a user and an item" in refusal(post(False, {"src": "1", "dst": "2"}), 409)
        post(True, *[{"src": "a", "dst": "b"}] * 100)
        assert "only `cpdg import`" in refusal(post(False, {"src": "1", "dst": "2"}), 409)
    with deploy(bipartite=False).serve() as client:
        assert "CPDG_BIPARTITE=false" in refusal(post(True, {"src": "1", "dst": "2"}), 409)


def test_a_log_with_no_destinations_keeps_its_shape(deploy, file):
    deployment = deploy()
    deployment.command("import", file([("a", END), ("b", END + 1)], "src,time"), "--no-dst")
    with deployment.serve() as client:
        assert "no destination" in refusal(client.post("/events?bipartite=true", json={"src": "a"}), 409)


def test_held_labels_can_be_erased_after_a_change_of_shape(empty):
    with empty.serve() as client:
        client.post("/events", json=[{"src": "a", "dst": dst, "id": at} for at, dst in enumerate("bbc")])
        client.post("/labels", json=[{"event": at, "label": "fraud"} for at in (1, 2)])
        for at in (1, 2):
            client.delete(f"/admin/events?id={at}", headers=ADMIN)
        client.post("/events?bipartite=true", json={"src": "a", "dst": "b"})
        assert client.delete("/admin/nodes?node=a", headers=ADMIN).json()["labels"] == 1
        assert (empty.head().held, empty.head().labels) == (0, 0)


def test_an_import_that_changes_the_shape_still_finds_its_events_in_the_log(deploy, file):
    deployment, rows = deploy(), [(f"u{at % 9}", f"i{at % 7}", END + at, at) for at in range(210)]
    deployment.command("import", file(rows[:200], "src,dst,time,id"))
    assert deployment.command("import", file(rows, "src,dst,time,id"), "--bipartite", "--json")["accepted"] == 10


@pytest.mark.parametrize(("has_ids", "by_export"), [(False, False), (False, True), (True, True)])
def test_trial_events_go_back_to_their_own_times_once_the_log_reaches_those(deploy, file, tmp_path, has_ids, by_export):
    deployment, day = deploy(), 86400
    deployment.append([{"src": "a", "dst": "b", "time": END + 200 * day} | ({"id": "trial"} if has_ids else {})])
    deployment.command("import", file([("u", f"i{at}", END + at * day // 4) for at in range(200)]))
    assert deployment.head().newest < (END + 50 * day) * 1e6
    if by_export:
        deployment.command("export", "events", tmp_path / "out.csv")
        assert deployment.command("import", tmp_path / "out.csv", "--allow-gap", "--json")["accepted"] == 0
    else:
        deployment.command("import", file([("u", f"i{at}", END + at * day) for at in range(50, 199)]))
    assert deployment.head().newest == (END + 200 * day) * 1e6


def test_an_export_with_no_server_uses_a_fit_to_the_present_log(deploy, tmp_path):
    deployment = deploy()
    with deployment.serve():
        pass
    deployment.append(HISTORY)
    deployment.command("export", "recommendations", tmp_path / "top.csv")
    assert deployment.command("models", "--json")["models"][0]["metrics"]["base"]["events"] == len(HISTORY)


def test_it_serves_beside_a_version_that_was_never_activated_whose_settings_carry_over(deploy):
    deployment = deploy()
    deployment.append(HISTORY)
    deployment.train(activate="never", class_epochs=0)
    with deployment.serve() as client:
        fitted_to(client, len(HISTORY))
        assert client.post("/admin/retrain", json={}, headers=ADMIN).json()["config"]["width"] == 16
