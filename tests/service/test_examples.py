"""What "Try it out" sends from /docs works, and changes nothing."""

import json

import pytest
from sqlalchemy import select

from app.sql.tables import leases, metadata, watched_cases, watched_periods
from tests.deployments import ADMIN, END


def contents(deployment):
    """All but what background loops write."""
    tables = [table for table in metadata.sorted_tables if table not in (leases, watched_cases, watched_periods)]
    with deployment.database.read() as connection:
        return [connection.execute(select(table)).all() for table in tables]


def calls(schema):
    for path, methods in schema["paths"].items():
        for method, operation in methods.items():
            assert operation["description"], path
            given = {"path": {}, "query": {}}
            for parameter in operation.get("parameters", []):
                assert "examples" in parameter or not parameter["required"], (path, parameter["name"])
                if "examples" in parameter:
                    assert "default" not in parameter["schema"]
                    given[parameter["in"]][parameter["name"]] = parameter["examples"]["example"]["value"]
            request = {"method": method, "url": path.format(**given["path"]), "params": given["query"]}
            if "requestBody" not in operation:
                yield request | {"headers": ADMIN}
            for kind, body in operation.get("requestBody", {}).get("content", {}).items():
                assert body["examples"]
                for example in (each["value"] for each in body["examples"].values()):
                    content = example if isinstance(example, str) else json.dumps(example)
                    yield request | {"content": content, "headers": ADMIN | {"Content-Type": kind}}


@pytest.mark.parametrize("has_the_examples_ids", [False, True])
def test_every_example_runs_as_given_and_does_no_harm(client, file, has_the_examples_ids):
    deployment = client.deployment
    if has_the_examples_ids:
        deployment.command("import", file([("order-881", "alice", "book-9", END)], "n,src,dst,time"), "--id", "n")
        deployment.train(pretrain_epochs=0, meeting_rates=True)
        deployment.await_version(client)
    before, requests = contents(deployment), list(calls(client.get("/openapi.json").json()))
    assert len(requests) > 30
    for request in requests:
        response = client.request(**request)
        assert response.status_code in (200, 202), (request, response.text)
    assert contents(deployment) == before


def test_a_dry_run_tells_what_would_happen(one_client):
    events = [{"src": "a", "dst": "b", "time": END, "features": {name: 1}} for name in ("amount", "Amount")]
    assert one_client.post("/events?dry_run=true", json=events[0]).json()["accepted"] == 1
    assert one_client.post("/events?dry_run=true", json=events).json()["rejected"][0]["line"] == 2
    erased = one_client.delete("/admin/nodes?node=u3&dry_run=true", headers=ADMIN).json()
    assert erased["would"]["events"] == one_client.get("/neighbourhood?node=u3").json()["events"] > 0
    assert "no event" in one_client.delete("/admin/nodes?node=nobody&dry_run=true", headers=ADMIN).json()["refused"]
