"""Input is either understood, refused, or named in the answer."""

import json

import pytest

from app.errors import InvalidError
from app.events.values import loosely
from benchmarks.streams import shop
from tests.deployments import ADMIN, END, HISTORY, refusal


def what_if(client, **features):
    return client.post("/classify", json={"event": {"src": "u3", "dst": "i7", "time": END + 5, "features": features}})


def test_a_what_if_reads_a_number_as_a_file_would_or_refuses_it(one_client):
    def risk(amount):
        return what_if(one_client, amount=amount, kind="buy").raise_for_status().json()["probabilities"]["big"]

    assert risk(1950) > 0.5 > risk(5)
    for written in ("1950", " $1950 ", "1,950.00", "1.950,00", "1950 EUR"):
        assert risk(written) == risk(1950)
    for written in ("1,950", "a lot", "950 dollars"):
        assert "features.amount: the model takes a number" in refusal(what_if(one_client, amount=written))


def test_a_what_if_names_what_it_did_not_use(one_client):
    for name in ("Amount", "amount ", "a_mount"):
        assert "from the known 'amount'" in refusal(what_if(one_client, **{name: 950}))
    answer = what_if(one_client, total=950, kind="Buy", amount="N/A").json()
    assert (answer["unknown_features"], answer["missing_features"]) == (["total"], ["amount"])
    assert answer["unknown_values"] == ["kind"]
    answer = what_if(one_client, amount=1, kind="buy").json()
    assert answer["unknown_features"] == answer["missing_features"] == []


def test_events_are_checked_alike(client, file):
    def post(**features):
        return client.post("/events", json={"src": "u3", "dst": "i7", "time": END + 5, "features": features})

    assert "from the known 'amount'" in refusal(post(Amount=950))
    assert "takes a number" in refusal(post(amount="a lot"))
    for header, value, message in (("Amount", 950, "known 'amount'"), ("amount", "a lot", "takes a number")):
        with pytest.raises(InvalidError, match=message):
            client.deployment.command(
                "import", file([("u", "i", END, value)], f"src,dst,time,{header}"), "--features", 4
            )
    assert client.deployment.head().events == len(HISTORY)

    supposed = what_if(client, amount=950).json()["probabilities"]
    assert post(amount="$950", total=1).json()["unknown_features"] == ["total"]
    assert client.get("/classify?node=u3").json()["probabilities"] == pytest.approx(supposed, abs=1e-5)
    assert "from the known 'total'" in refusal(post(Total=1))


def test_a_file_and_http_read_ids_labels_and_features_alike(empty, file):
    rows = [("x1", "a1", "501.0", 1, 12.5, "False", "False"), ("x2", "a2", "m1", 2, 1200, "True", "True")]
    empty.command(
        "import", file(rows, "n,payer,payee,time,amount,foreign,label"), "--id", "n", "--features", "amount,foreign"
    )
    with empty.serve() as client:
        event = {"src": " a1 ", "dst": 501.0, "time": 3, "features": {"foreign": "true"}, "label": "True"}
        client.post("/events", json=[event, event | {"dst": "501.0", "label": True}]).raise_for_status()
        assert client.post("/labels", json={"event": " x1", "label": "TRUE "}).json()["accepted"] == 1
        again = {"id": "x2", "src": "a2", "dst": "m1", "time": 2, "label": "True"}
        assert client.post("/events", json=again | {"features": {"amount": "1200", "foreign": "true"}}).json()[
            "duplicates"
        ]
        assert client.get("/labels").json()["classes"] == {"true": 4}
        listed = client.get("/admin/events?node=a1", headers=ADMIN).json()
        assert [(each["src"], each["dst"], each["features"]["foreign"]) for each in listed] == [
            ("a1", "501", foreign) for foreign in (1, 1, 0)
        ]
        for src, message in (("NULL", "stands for no value"), (" ", "stands for no value"), ("4.00012E+15", "rounded")):
            assert message in refusal(client.post("/events", json={"src": src, "dst": "m1"}))
        client.post("/events", json={"src": "a", "dst": "b", "time": 9, "features": {"card": 4000123456789012345}})
        assert client.get("/admin/events", headers=ADMIN).json()[0]["features"] == {"card": "4000123456789012345"}


def test_queries_read_ids_as_events_do(one_client):
    for path in ("/score?src={}&dst=i1", "/classify?node={}", "/recommend?src={}", "/embedding?node={}"):
        assert one_client.get(path.format("%20u1%20")).json() == one_client.get(path.format("u1")).json()
    assert "stands for no value" in refusal(one_client.get("/classify?node=null"))


def test_a_near_miss_of_a_class_is_refused_wherever_it_comes(empty, file):
    with empty.serve() as client:
        event = {"src": "a", "dst": "b", "time": 5}
        assert "[1].label" in refusal(client.post("/events", json=[event | {"label": x} for x in ("Fraud", "fraud")]))
        client.post("/events", json=[event | {"id": "p", "label": "fraud"}, event | {"label": "not fraud"}])
        for name in ("Fraud", "fraud!", "NOT_FRAUD"):
            assert "from the known" in refusal(client.post("/events", json=event | {"label": name}))
            assert (
                "from the known"
                in client.post("/labels", json={"event": "p", "label": name}).json()["rejected"][0]["error"]
            )
        assert "from the known" in refusal(
            client.post("/admin/retrain", json={"set": {"default_label": "Not Fraud"}}, headers=ADMIN)
        )
        with pytest.raises(InvalidError, match="'Fraud' differs only"):
            empty.command("import", "--labels", file([("p", "Fraud")], "event,label"))
        assert empty.command("labels", "--json")["classes"] == {"fraud": 1, "not fraud": 1}

        client.post("/labels", json={"event": "p", "label": "not fraud"})
        assert client.post("/labels", json={"event": "p", "label": "Fraud"}).json()["accepted"] == 1


@pytest.mark.parametrize(
    "names", [("1", "-1"), ("1.5", "15"), ("A", "A-", "A+"), ("<50K", ">50K"), ("?", "!")], ids=str
)
def test_signs_and_numbers_keep_classes_apart(names):
    assert len(set(map(loosely, names))) == len(names)


@pytest.mark.slow
def test_a_class_of_a_few_cases_blocks_no_later_version(deploy):
    deployment = deploy()
    deployment.append([e | {"id": at} | ({"label": "odd"} if at % 200 == 0 else {}) for at, e in enumerate(HISTORY)])
    assert deployment.train().metrics["classify"]["classes"] == ["small", "big", "odd"]
    with deployment.serve() as client:
        client.post("/labels", json=[{"event": at, "label": "small"} for at in range(0, len(HISTORY), 200)])
    job = deployment.train(activate="auto")
    assert (job.metrics["classify"]["classes"], job.activated) == (["small", "big"], True)


def test_every_call_refuses_an_unknown_parameter(one_client):
    paths = one_client.get("/openapi.json").json()["paths"]
    for path, method in ((path, method) for path, methods in paths.items() for method in methods):
        response = one_client.request(method, path.format(number=1, version="v1") + "?surprise=1", headers=ADMIN)
        assert "surprise: is not a known query parameter" in refusal(response), path
    assert "did you mean exclude_seen" in refusal(one_client.get("/recommend?src=u1&excludeSeen=true"))
    assert "version" in refusal(one_client.get("/classify?node=u1&version=v9"))
    assert "more than once" in refusal(one_client.get("/classify?node=u1&node=u2"))
    assert "deny" in refusal(one_client.post("/recommend?deny=i1", json={"src": "u1"}))


@pytest.mark.parametrize("bipartite", [True, False])
def test_a_role_that_the_model_never_learned_is_refused(deploy, bipartite):
    deployment, item = deploy(bipartite=bipartite), "item:i9" if bipartite else "i9"
    deployment.append([event for event in HISTORY if event["src"] != event["dst"]])
    deployment.train()
    with deployment.serve() as client:
        for path in (f"/recommend?src={item}", f"/score?src={item}&dst=i1", f"/score?src={item}&dst=i1&explain=true"):
            assert "never saw act as a source" in refusal(client.get(path))
        user = "user:u2" if bipartite else "u2"
        assert "never saw as a destination" in refusal(
            client.post("/score", json={"pairs": [["u1", "i1"], ["u1", user]]})
        )
        assert "learned only from sources" in refusal(client.post("/classify", json={"nodes": ["u1", item]}))
        swapped = {"src": item, "dst": user, "time": END}
        assert "never saw act as a source" in refusal(client.post("/classify", json={"event": swapped}))
        assert client.get(f"/embedding?node={item}").is_success
        assert client.get("/recommend?src=item:unheard-of").status_code == (422 if bipartite else 200)


def test_labels_on_destinations_give_a_classifier_of_destinations(deploy, tmp_path):
    deployment = deploy()
    deployment.append([event for event in HISTORY if event["src"] != event["dst"] and not event.get("label")])
    with deployment.serve() as client:
        client.post("/labels", json=[{"node": f"i{n}", "label": n % 2, "time": END} for n in range(30)])
        deployment.train()
        deployment.await_version(client)
        assert client.get("/classify?node=i7").is_success
        assert "learned only from destinations" in refusal(client.get("/classify?node=u1"))
    deployment.command("export", "classes", tmp_path / "classes.csv")
    assert {line[0] for line in (tmp_path / "classes.csv").read_text().splitlines()[1:]} == {"i"}


@pytest.mark.slow
def test_an_unknown_id_gets_the_rate_of_newcomers(deploy):
    deployment = deploy()
    events = shop(3000)
    for at in range(0, 3000, 10):  # Every newcomer leaves at once, and the regulars stay.
        events[at] = events[at] | {"src": f"once{at}"}
    deployment.append(events)
    deployment.train(churn=True, label_horizon="4h")
    with deployment.serve() as client:
        stranger, regular = (client.get(f"/classify?node={name}").json() for name in ("nobody", "u1"))
    assert stranger["cold"] == ["nobody"]
    assert stranger["probabilities"]["quiet"] > 0.9 > 0.5 > regular["probabilities"]["quiet"]


def test_a_stream_reports_unknown_features_and_skips_the_lines_that_it_cannot_read(one_client):
    lines = [{"src": "a", "dst": "b", "time": END, "features": each} for each in ({"new": 1}, {"AMOUNT": 1}, {})]
    receipt = one_client.post(
        "/events", content="\n".join(map(json.dumps, lines)), headers={"Content-Type": "application/x-ndjson"}
    ).json()
    assert (receipt["accepted"], receipt["unknown_features"], receipt["rejected"][0]["line"]) == (2, ["new"], 2)
