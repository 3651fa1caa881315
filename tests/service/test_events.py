import json
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest
from hypothesis import given
from hypothesis import strategies as st

from app import limits
from app.events.lines import numbered_lines
from app.sql.head import change_head
from app.sql.log import read_dataset
from model.times import parse_time
from tests.deployments import END

JSON, NDJSON = {"Content-Type": "application/json"}, {"Content-Type": "application/x-ndjson"}


@pytest.fixture
def fresh(empty):
    with empty.serve() as client:
        yield client


def stored(client):
    return client.get("/status").json()["events"]


def test_with_no_version_to_serve_events_are_kept_and_queries_say_how_to_train(empty):
    with empty.database.write() as connection:
        change_head(connection, lost_version=True)  # The base model must not hide that.
    with empty.serve() as client:
        assert client.post("/events", json={"src": "a", "dst": "b"}).json() == {
            "accepted": 1,
            "duplicates": 0,
            "rejected": [],
            "rejected_total": 0,
            "offset": 1,
            "applied": False,
        }
        for path in ("/score?src=a&dst=b", "/classify?node=a", "/recommend?src=a", "/health/ready"):
            response = client.get(path)
            assert (response.status_code, response.headers["content-type"]) == (503, "application/problem+json")
            assert "cpdg train" in response.json()["detail"]
        assert client.get("/health/live").status_code == 200


BAD = {
    '{"src": "a"}': "[1].dst: Field required",
    '{"src": "", "dst": "b"}': "[1].src: must be an integer or a string",
    '{"src": 1.5, "dst": "b"}': "[1].src",
    '{"src": true, "dst": "b"}': "[1].src",
    '{"src": "a\\u0000", "dst": "b"}': "[1].src",
    '{"src": "\\ud800", "dst": "b"}': "Invalid JSON",
    json.dumps({"src": "x" * 257, "dst": "b"}): "1 to 256 characters",
    '{"src": "a", "dst": "b", "tme": 5}': "[1].tme: is not a known key",
    '{"src": "a", "dst": "b", "time": NaN}': "[1].time",
    '{"src": "a", "dst": "b", "time": 1e999}': "[1].time",
    '{"src": "a", "dst": "b", "time": 1e17}': "out of range",
    '{"src": "a", "dst": "b", "time": "01/02/2024"}': "neither ISO 8601 nor Unix",
    '{"src": "a", "dst": "b", "time": "2999-01-01"}': "ahead of the clock",
    '{"src": "a", "dst": "b", "features": {"x": NaN}}': "[1].features.x: must be a finite number",
    '{"src": "a", "dst": "b", "features": {"x": 1e999}}': "[1].features.x",
    '{"src": "a", "dst": "b", "features": [1, Infinity]}': "[1].features.1",
    '{"src": "a", "dst": "b", "features": {"x": {"y": 1}}}': "[1].features.x",
    json.dumps({"src": "a", "dst": "b", "features": [0] * 257}): "at most 256",
    '{"src": "a", "dst": "b", "label": 0.5}': "[1].label",
    "{": "Invalid JSON",
}


def test_a_bad_event_is_named_and_nothing_of_its_array_is_stored(fresh):
    for bad, message in BAD.items():
        response = fresh.post("/events", content=f'[{{"src": "a", "dst": "b"}}, {bad}]', headers=JSON)
        assert response.status_code == 422, bad
        assert message in response.json()["detail"]
    assert stored(fresh) == 0


def test_an_id_makes_a_repeat_harmless_and_other_content_a_conflict(fresh):
    event = {"src": "a", "dst": 7, "id": "order-1", "features": {"x": 1, "y": "z"}}
    assert fresh.post("/events", json=[event, event]).json()["duplicates"] == 1
    assert fresh.post("/events", json={**event, "dst": "7", "features": {"y": "z", "x": 1.0}}).json()["duplicates"] == 1
    lines = fresh.post("/events", json=[{"src": "a", "dst": n, "id": "order-2"} for n in range(10)])
    assert lines.status_code == 409
    assert "[1].id: 'order-2'" in lines.json()["detail"]
    assert (
        fresh.post("/events", json=[{"src": "a", "dst": 0, "id": "order-2"}, *[{"src": "a", "dst": "b"}] * 2]).json()[
            "accepted"
        ]
        == 3
    )
    assert stored(fresh) == 4


def test_a_stream_skips_bad_lines_and_lists_them(fresh):
    lines = [
        '\ufeff{"src": 1, "dst": 2, "id": 1}',
        "",
        "nonsense",
        '{"src": 1, "dst": 3, "id": 1}',
        "x" * (limits.LINE_BYTES + 1),
        '{"src": 1, "dst": 4}',
    ]
    response = fresh.post("/events", content="\r\n".join(lines), headers=NDJSON)
    assert (response.status_code, response.json()["accepted"]) == (207, 2)
    assert [each["line"] for each in response.json()["rejected"]] == [3, 4, 5]


@given(st.lists(st.binary(max_size=9).map(lambda line: line.replace(b"\n", b"a")), max_size=9), st.integers(1, 12))
def test_lines_do_not_depend_on_how_the_bytes_are_cut(lines, size):
    data = b"\n".join(lines)

    async def chunks():
        for start in range(0, len(data), size):
            yield data[start : start + size]

    async def read():
        return [line async for some in numbered_lines(chunks(), 5) for line in some]

    assert anyio.run(read) == [
        (at, line if len(line) <= 5 else None) for at, line in enumerate(lines, 1) if len(line) > 5 or line.strip()
    ]


@pytest.mark.parametrize(
    "written",
    [
        1700000000,
        1700000000.0,
        1700000000000,
        "1700000000",
        "1700000000000",
        "2023-11-14T22:13:20Z",
        "2023-11-14 22:13:20",
        "2023-11-15T00:13:20+02:00",
    ],
)
def test_the_spellings_of_one_time(written):
    assert parse_time(written) == 1_700_000_000_000_000


def test_awkward_ids_are_distinct_and_reachable(client):
    ids = [0, "0", "007", 7, 10**15, "a/b?c", "用户", "'; DROP TABLE events; --", "a\tb\\N\nc"]
    client.post("/events", json=[{"src": name, "dst": "i1", "time": END} for name in ids]).raise_for_status()
    counts = [client.get("/neighbourhood", params={"node": name}).json()["events"] for name in ids]
    assert counts == [2, 2] + [1] * 7
    assert {str(name) for name in ids} <= {
        each["node"] for each in client.get("/neighbourhood?node=i1").json()["partners"]
    }


def test_concurrent_appenders_leave_no_gap_for_the_updater_to_skip(client):
    def append(writer):
        for n in range(15):
            client.deployment.append([{"src": f"w{writer}", "dst": "hub", "time": END + n}] * (1 + n % 3))

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(append, range(6)))
    client.deployment.await_version(client)
    assert client.get("/neighbourhood?node=hub").json()["events"] == 6 * 30


def test_labels_find_their_events_correct_each_other_and_report_strangers(fresh):
    fresh.post("/events", json=[{"src": "a", "dst": "b", "id": "p1", "time": 100, "label": "ok"}])
    labels = [
        {"event": "p1", "label": "fraud"},
        {"event": "p9", "label": 1},
        {"node": "zed", "label": 1},
        {"node": "b", "label": True, "time": 200},
    ]
    response = fresh.post("/labels", json=labels)
    assert (response.status_code, response.json()["accepted"]) == (207, 2)
    assert response.json()["rejected"] == [
        {"line": 2, "error": "event: no event has the id 'p9'"},
        {"line": 3, "error": "node: 'zed' is in no event"},
    ]
    assert fresh.post("/labels", json=labels[0]).json()["duplicates"] == 1
    assert fresh.post("/labels", json={"event": "p1", "label": "ok"}).json()["accepted"] == 1
    assert fresh.post("/labels", json={"label": "ok"}).status_code == 422
    read = read_dataset(fresh.deployment.database, 4).labels
    assert list(zip(read.event, read.value, read.replaces, strict=True)) == [
        (0, "ok", None),
        (0, "fraud", "ok"),
        (-1, "true", None),
        (0, "ok", "fraud"),
    ]


def test_a_report_changes_live_answers_and_its_correction_changes_them_back(client):
    def risk():
        return client.get("/classify?node=fresh").json()["probabilities"]["big"]

    client.post("/events", json={"src": "fresh", "dst": "new shop", "time": END + 1, "id": "p"})
    before = risk()
    assert client.post("/labels", json={"event": "p", "label": "big"}).json()["applied"]
    assert risk() != pytest.approx(before, rel=1e-3)
    client.post("/labels", json={"event": "p", "label": "small"})
    assert risk() == pytest.approx(before, rel=1e-5)
