"""CPDG_KEEP_EVENTS_FOR deletes what is older, and nothing else."""

import pytest
from pydantic import ValidationError
from sqlalchemy import func, select

from app.settings import Settings
from app.sql import catalogue, tables, trimming, vocabulary
from app.sql.log import read_dataset
from app.sql.nodes import names
from benchmarks.servers import until
from model.events import SECOND
from model.ids import node_keys
from tests.deployments import ADMIN, END, HISTORY, assert_parity, awkward

KEEP = 12 * 3600
START = HISTORY[0]["time"]
KEPT = [event for event in HISTORY if event["time"] >= END - KEEP]
GONE = {"src": "gone", "dst": "sold-out", "time": START, "id": "old", "field": "retired"}


def rows(deployment, table):
    with deployment.database.read() as connection:
        return connection.scalar(select(func.count()).select_from(table))


def keeping(deployment, duration=f"{KEEP}s"):
    deployment.settings = deployment.settings.model_copy(update={"keep_events_for": duration})
    return deployment


def await_trim(deployment, client, erasures=1):
    until(lambda: (head := deployment.head()).erasures >= erasures and not head.trimming)
    deployment.await_order(client)


def test_answers_come_to_equal_a_replay_of_what_is_kept_through_rollback_restart_and_erasure(trained, monkeypatch):
    monkeypatch.setattr(trimming, "ROWS_A_TRANSACTION", 100)
    trained.train()
    with trained.serve() as client:
        before = assert_parity(client)
    with keeping(trained).serve(wait=False) as client:
        await_trim(trained, client)
        assert 0 < client.get("/status").json()["events"] == rows(trained, tables.events) == len(KEPT) < len(HISTORY)
        assert assert_parity(client) != before
        client.post("/admin/models/rollback", headers=ADMIN).raise_for_status()
        trained.await_version(client)
        assert trained.head().version == "v1"
        assert_parity(client)
        trained.command("erase", "u3")
        trained.await_version(client)
        assert_parity(client)
    with trained.serve() as client:
        assert_parity(client)
    assert trained.train().state == "succeeded"


def test_the_log_is_trimmed_again_as_it_moves_on(deploy, trained_backup):
    deployment = keeping(deploy().restore(trained_backup))
    with deployment.serve(wait=False) as client:
        await_trim(deployment, client)
        client.post("/events", json=(later := awkward(200))).raise_for_status()
        await_trim(deployment, client, erasures=2)
        horizon = max(event["time"] for event in later) - KEEP
        assert deployment.head().events == sum(event["time"] >= horizon for event in HISTORY + later)
        assert_parity(client)


def test_current_attributes_hidden_and_erasure_hashes_stay_and_unused_ids_go(trained):
    trained.append([GONE, {"src": "private", "dst": "i0", "time": START}])
    trained.command("erase", "private")
    changes = [
        {"node": "i7", "attributes": {"colour": "red", "stock": 1}, "time": START},
        {"node": "i7", "attributes": {"stock": None, "size": 3}, "hidden": True, "time": START + 1},
        {"node": "i7", "attributes": {"size": 4}, "time": END},
        {"node": "never-sold", "attributes": {"colour": "blue"}, "time": START},
    ]
    labels = [{"event": "old", "label": "big"}, *({"node": "u3", "label": "big", "time": at} for at in (START, END))]
    with trained.serve() as client:
        client.post("/nodes", json=changes).raise_for_status()
        client.post("/labels", json=labels).raise_for_status()
    keys = node_keys(["i7", "never-sold", "gone", "sold-out"]).tolist()
    with trained.database.read() as connection:
        described = catalogue.entries(connection, keys)

    trimming.trim(trained.database, (END - KEEP) * SECOND)

    with trained.database.read() as connection:
        assert catalogue.entries(connection, keys) == described
        assert {
            key: catalogue.Entry.of(key, each) for key, each in catalogue.changes_of(connection, keys).items()
        } == described
        assert sorted(names(connection, keys).values()) == ["i7", "never-sold"]
        assert "retired" not in vocabulary.names_of(connection, "field")
    assert described[keys[0]].hidden and described[keys[0]].attributes == {"colour": "red", "size": 4}
    assert rows(trained, tables.attribute_changes) == 3
    assert trained.head().labels == rows(trained, tables.labels) == 1
    assert trained.append([{"src": "private", "dst": "i0", "time": END}]).erased == 1
    log = read_dataset(trained.database, trained.head().offset)
    assert len(log.events) == len(KEPT) and log.labels.time.min() >= (END - KEEP) * SECOND


def test_a_trim_that_was_cut_short_is_finished_even_without_the_setting(trained, monkeypatch):
    with monkeypatch.context() as patched:
        patched.setattr(trimming, "finish", lambda _: None)
        trimming.trim(trained.database, (END - KEEP) * SECOND)
    assert trained.head().trimming and trained.head().erasures == 0
    with trained.serve(wait=False) as client:
        await_trim(trained, client)
        assert_parity(client)


def test_an_old_log_is_measured_from_its_own_end_and_a_little_excess_waits(trained):
    with trained.database.read() as connection:
        span = (END - START) * SECOND
        limits = [trimming.due_before(connection, int(share * span)) for share in (1.5, 0.99, 0.9)]
        assert limits == [None, None, trimming.horizon(connection, int(0.9 * span))]


@pytest.mark.parametrize("given", ["400", "6m", "0d", "-3d", "1y", "long"])
def test_a_duration_that_could_be_misread_is_refused(given):
    with pytest.raises(ValidationError, match="such as 400d"):
        Settings(keep_events_for=given, _env_file=None)
    assert Settings(keep_events_for="400d", _env_file=None).keep_events == 400 * 86400 * SECOND


def test_one_event_with_a_mistyped_year_moves_no_limit(empty):
    empty.append(HISTORY)
    assert empty.append([{"src": "u1", "dst": "i1", "time": END + 400 * 86400}]).accepted == 1
    with empty.database.read() as connection:
        assert trimming.horizon(connection, KEEP * SECOND) == (END - KEEP) * SECOND
        assert trimming.due_before(connection, 30 * 86400 * SECOND) is None


def test_a_held_label_outlasts_a_trim(trained):
    trained.append([recent := {"src": "u1", "dst": "i1", "time": END, "id": "recent"}])
    with trained.serve() as client:
        client.post("/labels", json={"event": "recent", "label": "big"}).raise_for_status()
    trained.command("delete-event", "--id", "recent")
    trained.append(later := [{"src": "u2", "dst": "i2", "time": END + 1}])
    trimming.trim(trained.database, later[0]["time"] * SECOND)
    trained.append([recent])
    assert rows(trained, tables.labels) == 1
