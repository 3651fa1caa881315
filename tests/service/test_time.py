"""Neither the order of arrival nor one outlying time may change the answers."""

import numpy as np
import pytest

from app.errors import InvalidError
from app.events.times import now
from app.memory.order import ReorderTimer
from app.sql.head import change_head
from app.sql.log import read_slice
from app.sql.nodes import in_newest_events
from benchmarks.streams import shop
from model.ids import node_keys
from model.pace import longest_pause
from model.times import parse_time
from tests.deployments import ADMIN, END, HISTORY, PAIRS, assert_parity, offline, refusal

DAY = 86400
FIRST = HISTORY[0]["time"]


def rows_of(events):
    return [(event["src"], event["dst"], event["time"]) for event in events]


def assert_in_time_order(client):
    deployment = client.deployment
    deployment.await_order(client)
    live = client.post("/score", json={"pairs": PAIRS}).json()
    expected, _ = offline(deployment, PAIRS, live["time"], deployment.head().offset)
    np.testing.assert_allclose(live["scores"], expected, atol=1e-4)
    return assert_parity(client)


@pytest.mark.parametrize("by", ["import", "HTTP"])
def test_after_a_backfill_answers_come_to_equal_a_replay_in_time_order(trained, file, monkeypatch, by):
    earlier = [{**event, "dst": f"old-{event['dst']}"} for event in shop(1500, seed=5, start=FIRST - 2 * DAY)]
    with trained.serve() as client:
        with monkeypatch.context() as patch:
            patch.setattr(ReorderTimer, "is_due", lambda *_: False)
            assert client.get("/status").json()["in_order"]
            trained.command("import", file(rows_of(earlier))) if by == "import" else client.post(
                "/events", json=earlier
            )
            trained.await_version(client)
            assert client.get("/status").json()["in_order"] is False
            assert "cpdg_in_order 0.0" in client.get("/metrics").text
            as_they_came = assert_parity(client)
        in_order = assert_in_time_order(client)
        assert np.abs(np.subtract(in_order, as_they_came)).max() > 0.05
        trending = client.portal.call(client.app.state.service.recommender.trend.now)
        assert not set(trending.keys[:20]) & set(node_keys(event["dst"] for event in earlier))
    with trained.serve() as client:
        assert client.get("/status").json()["in_order"]
        assert assert_parity(client) == pytest.approx(in_order, abs=1e-5)


def test_one_slightly_late_event_is_put_in_order_too(one_client):
    one_client.post(
        "/events", json=[{"src": "u3", "dst": dst, "time": END + gap} for dst, gap in (("i7", 90), ("i0", 1))]
    )
    assert_in_time_order(one_client)


def test_a_backfill_while_the_server_is_down_is_in_order_in_an_export_and_after_the_start(
    deploy, trained_backup, tmp_path
):
    deployment = deploy().restore(trained_backup)
    deployment.append(shop(300, seed=5, start=FIRST - DAY))
    deployment.command("export", "recommendations", tmp_path / "top.csv", "-k", 1)
    with deployment.serve() as client:
        assert_in_time_order(client)
        src, _, dst, score = (tmp_path / "top.csv").read_text().splitlines()[1].split(",")
        assert client.get("/score", params={"src": src, "dst": dst}).json()["score"] == pytest.approx(
            float(score), abs=1e-4
        )


def test_a_large_log_is_rebuilt_soon_after_a_backfill_but_seldom_for_slight_lateness(deploy, monkeypatch):
    clock, head = [100.0], deploy().head()
    monkeypatch.setattr("app.memory.order.time.monotonic", lambda: clock[0])
    head.events = head.late = 1_000_000

    def seconds_until_due(timer):
        began = clock[0]
        while not timer.is_due(head, 5):
            clock[0] += 1
        timer.note_rebuilt()
        return clock[0] - began

    assert seconds_until_due(timer := ReorderTimer()) == 1001
    head.backfilled = head.late
    assert [seconds_until_due(ReorderTimer()), seconds_until_due(timer)] == [2, 39]


@pytest.mark.parametrize("time", [0, 2027, FIRST - 4 * 365 * DAY])
def test_a_time_far_before_the_log_is_refused(one_client, file, time):
    event = {"src": "u1", "dst": "i1", "time": time}
    assert "over a year before the log's first event" in refusal(one_client.post("/events", json=event))
    assert "over a year before" in one_client.post("/labels", json={"node": "u1", "label": "big", "time": time}).text
    with pytest.raises(InvalidError, match=r"over a year before the rest of the log .*--allow-gap.*line 3"):
        one_client.deployment.command("import", file([("u1", "i1", END), ("u1", "i1", time)]))
    assert one_client.deployment.head().offset == len(HISTORY)
    assert one_client.post("/events?allow_gap=true", json=event).json()["accepted"] == 1
    refusal(one_client.post("/events", json=event))


def test_years_of_history_may_come_before_the_log_as_long_as_they_lead_up_to_it(one_client, file):
    years = [{"src": "u1", "dst": "i1", "time": FIRST - days * DAY} for days in range(1500, 0, -10)]
    assert one_client.deployment.command("import", file(rows_of(years)), "--json")["accepted"] == len(years)


@pytest.mark.parametrize("days", [30, 203, 700])
def test_a_leap_is_judged_by_the_logs_own_pace(one_client, days):
    detail = refusal(one_client.post("/events", json={"src": "u1", "dst": "i1", "time": END + days * DAY}))
    assert all(part in detail for part in (f"{days} days past", "allow_gap=true", "--shift-to-now"))
    steps = [{"src": "u1", "dst": "i1", "time": END + day * DAY} for day in range(days, 0, -5)]
    assert one_client.post("/events", json=steps).json()["accepted"] == len(steps)


def test_an_event_with_no_time_cannot_age_an_old_log_unless_that_is_meant(client):
    refusal(client.post("/events", json={"src": "u1", "dst": "i1"}))
    supposed = client.post("/classify", json={"event": {"src": "u1", "dst": "i1"}}).json()
    assert parse_time(supposed["time"]) < (END + 3600) * 10**6
    assert client.post("/events?allow_gap=true", json={"src": "u1", "dst": "i1"}).json()["applied"]
    before = now()
    assert before <= parse_time(client.get("/score?src=u1&dst=i1").json()["time"]) <= now()


def test_a_trial_event_cannot_age_a_log_that_has_no_model_yet(deploy, file):
    first, second, history = deploy(), deploy(), file(rows_of(HISTORY))
    first.command("import", history)
    with first.serve() as client:
        for time in (None, now() / 1e6):
            assert "would age every node" in refusal(
                client.post("/events", json={"src": "a", "dst": "b", "time": time})
            )
    second.append([{"src": "a", "dst": "b"}])
    assert second.command("import", history, "--json")["files"][0]["moved_back"] == 1
    assert second.head().newest == first.head().newest


def test_a_live_log_takes_events_again_after_an_outage(deploy, trained_backup):
    deployment = deploy().restore(trained_backup)
    with deployment.database.write() as connection:
        change_head(connection, live=True)
    assert deployment.append([{"src": "u1", "dst": "i1", "time": END + 60 * DAY}]).accepted == 1


def test_one_stray_row_does_not_set_the_shift(deploy, file):
    deployment, path = deploy(), file([*rows_of(HISTORY), ("u1", "i1", "2099-01-01")])
    with pytest.raises(InvalidError, match="would age every node"):
        deployment.command("import", path, "--shift-to-now")
    summary = deployment.command("import", path, "--shift-to-now", "--skip-bad-rows", "--json")["files"][0]
    assert summary["shifted_by_days"] == pytest.approx((now() / 1e6 - END) / DAY, abs=0.01)


def test_one_event_can_be_found_and_deleted(client):
    deployment, before = client.deployment, assert_parity(client)
    client.post(
        "/events?allow_gap=true", json=[{"src": "u3", "dst": "i7", "time": 0}, {"src": "u3", "dst": "new", "id": "bad"}]
    )
    (oldest,) = client.get("/admin/events?oldest=true&limit=1&node=u3", headers=ADMIN).json()
    assert (oldest["time"], oldest["offset"]) == ("1970-01-01T00:00:00Z", len(HISTORY) + 1)
    assert "bad" in deployment.command("events").splitlines()[0]

    assert deployment.command("delete-event", "--offset", oldest["offset"], "--json") == {"events": 1, "labels": 0}
    assert [client.delete("/admin/events?id=bad", headers=ADMIN).status_code for _ in range(2)] == [200, 404]
    assert "either" in refusal(client.delete("/admin/events", headers=ADMIN))
    deployment.await_order(client)
    assert assert_parity(client) == pytest.approx(before, abs=1e-5)
    assert "new" not in client.get("/recommend?src=u3&k=1000").text


def test_a_what_if_in_the_past_is_refused(one_client):
    event = {"src": "u1", "dst": "i1", "time": END - 35 * DAY}
    assert "memory cannot be wound back" in refusal(one_client.post("/classify", json={"event": event}))


def test_the_log_is_read_in_order_whatever_order_sqlite_scans_in(deploy):
    deployment = deploy()
    deployment.append(HISTORY)
    with deployment.database.read() as connection:
        connection.exec_driver_sql("PRAGMA reverse_unordered_selects = ON")
        assert read_slice(connection, 0, len(HISTORY), ()).offsets.tolist() == list(range(1, len(HISTORY) + 1))
        assert (
            in_newest_events(connection, "dst", 50).tolist() == node_keys(e["dst"] for e in HISTORY[:-51:-1]).tolist()
        )


def test_a_long_log_that_never_paused_may_not_leap_for_months():
    assert 30 < longest_pause(np.arange(3 * 365) * DAY * 10**6) / (DAY * 10**6) < 60


def test_many_placeholder_times_are_strays_too(deploy, file):
    with pytest.raises(InvalidError, match=r"over a year before the rest of the log .* in 150"):
        deploy().command("import", file([*rows_of(HISTORY), *[("u1", "i1", 0)] * 150]))
