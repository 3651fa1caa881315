"""No query may read the whole log. On SQLite that rests on the planner, so this asks the planner."""

from sqlalchemy import event

from tests.service.shop import END


def test_no_query_scans_the_events(deploy, shop_backup, monkeypatch):
    plans = {}

    def explain(_connection, cursor, statement, parameters, *_):
        if statement.startswith("SELECT") and statement not in plans:
            plans[statement] = [
                row[-1] for row in cursor.connection.execute(f"EXPLAIN QUERY PLAN {statement}", parameters)
            ]

    with deploy().restore(shop_backup).serve() as client:
        client.post("/events", json={"src": "5", "dst": "3", "kind": "return", "time": END + 1}).raise_for_status()
        event.listen(client.app.state.service.database.blocking.engine, "before_cursor_execute", explain)
        for hub_events in (5000, 1):  # A hub's past is looked up in another way.
            monkeypatch.setattr("app.serving.seen.HUB_EVENTS", hub_events)
            for path in ("/recommend?src=5&exclude_seen=true", "/audience?dst=3&exclude_seen=true", "/similar?node=5"):
                client.get(path).raise_for_status()
    steps = [step for plan in plans.values() for step in plan]
    assert sum("events_by_source (ANY" in step for step in steps) >= 3
    assert [step for step in steps if step.startswith("SCAN events") and "events_by_time" not in step] == []
