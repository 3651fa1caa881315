import csv

import duckdb
import pytest

from app.errors import ConflictError, InvalidError
from app.events.times import now
from app.sql.log import read_dataset
from tests.deployments import END, HISTORY


def test_a_file_goes_in_once_however_often_it_is_imported_or_interrupted(empty, file, monkeypatch):
    from app import importer

    path, append, calls = file([("a", "b", n // 2) for n in range(50)]), importer.append_events, []

    def dying(*arguments):
        calls.append(append(*arguments))
        if len(calls) == 3:
            raise OSError("interrupted")
        return calls[-1]

    monkeypatch.setattr(importer, "ROWS_A_TRANSACTION", 10)
    monkeypatch.setattr(importer, "append_events", dying)
    assert "dry run" in empty.command("import", path, "--dry-run")
    with pytest.raises(OSError, match="interrupted"):
        empty.command("import", path)
    assert empty.head().events == 20
    assert [empty.command("import", path, "--json")["accepted"] for _ in range(2)] == [30, 0]
    assert read_dataset(empty.database, 50).events.time.tolist() == [n // 2 * 10**6 for n in range(50)]


def test_overlapping_exports_add_nothing_twice_with_an_id(empty, file):
    def night(orders, item="x"):
        return empty.command(
            "import",
            file([(n, 1, "a", item, n) for n in orders], "order,line,src,dst,time"),
            "--id",
            "order,line",
            "--json",
        )

    assert night(range(10))["accepted"] == 10
    second = night(range(5, 15))
    assert (second["accepted"], second["duplicates"]) == (5, 5)
    with pytest.raises(ConflictError, match=r"'14\|1' is taken by an event with other content"):
        night([14, 15], "y")
    assert empty.head().events == 15


def test_one_bad_file_keeps_all_the_others_out(empty, file):
    with pytest.raises(InvalidError, match=r"bad\.csv"):
        empty.command("import", file([("a", "b", 1)]), file([("a", "", 1), ("a", "b", 2)], name="bad.csv"))
    assert empty.head().events == 0


def test_user_1_and_item_1_are_two_nodes_in_files_and_over_http(empty, file):
    empty.command(
        "import", file([(n % 9, n % 7, 1000 + n) for n in range(300)], "user_id,item_id,time"), "--shift-to-now"
    )
    assert 0 <= now() - empty.head().newest < 60 * 10**6
    empty.train()
    with empty.serve() as client:
        before = [client.get(f"/neighbourhood?node={name}").json()["events"] for name in ("user:1", "item:1")]
        client.post("/events", json={"src": 1, "dst": 1})
        assert [client.get(f"/neighbourhood?node={name}").json()["events"] - 1 for name in ("1", "item:1")] == before
        bare, full = client.post("/score", json={"pairs": [[1, 1], ["user:1", "item:1"]]}).json()["scores"]
        assert bare == pytest.approx(full)


def test_labels_that_all_miss_point_to_the_id_option(empty, file):
    events = file([("p1", "a", "b", 10)], "payment,src,dst,time")
    labels = file([("p1", "fraud")], "event_id,label", "reports.csv")
    assert "imported with --id" in empty.command("import", events, "--labels", labels)


def test_labels_come_from_a_file_by_event_or_by_node(empty, file):
    events = file([("p1", "a", "b", 10), ("p2", "c", "b", 20)], "payment,src,dst,time")
    by_event = file([("p1", "fraud", "2020-01-05"), ("p7", "fraud", "")], "event_id,label,reported_at", "reports.csv")
    result = empty.command("import", events, "--id", "payment", "--labels", by_event, "--json")["files"][1]
    assert (result["accepted"], result["rejections"]) == (1, ["event: no event has the id 'p7'"])
    by_node = file([("c", "TRUE", 25)], "customer,label,date", "nodes.csv")
    assert [empty.command("import", "--labels", by_node, "--json")["accepted"] for _ in range(2)] == [1, 0]
    labels = read_dataset(empty.database, 4).labels
    assert list(zip(labels.value, labels.event, labels.time // 10**6, labels.known > 0, strict=True)) == [
        ("fraud", 0, 10, True),
        ("true", -1, 25, False),
    ]


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_exported_events_import_as_the_same_log(trained, deploy, tmp_path, suffix):
    path, other = tmp_path / f"events.{suffix}", deploy()
    assert trained.command("export", "events", path, "--json")["rows"] == len(HISTORY)
    other.command("import", path)
    ours, theirs = (read_dataset(each.database, len(HISTORY)) for each in (trained, other))
    assert ours.events.ends.tolist() == theirs.events.ends.tolist()
    assert ours.events.time.tolist() == theirs.events.time.tolist()
    assert ours.events.numbers["amount"].tobytes() == theirs.events.numbers["amount"].tobytes()
    assert ours.labels.value.tolist() == theirs.labels.value.tolist()


def test_exported_answers_are_the_live_ones_and_formulas_stay_text(one_client, tmp_path):
    client, deployment = one_client, one_client.deployment
    client.post("/events", json=[{"src": name, "dst": "i1", "time": END} for name in ("=1+1", "@SUM(A1)", "-5")])
    for kind in ("embeddings", "classes", "recommendations"):
        deployment.command("export", kind, tmp_path / f"{kind}.parquet", "-k", 3)

    def rows(kind):
        return duckdb.sql(f"SELECT * FROM '{tmp_path}/{kind}.parquet' WHERE #1 = '=1+1'").fetchall()

    asked = {"node": "=1+1"}
    assert list(rows("embeddings")[0][1:]) == pytest.approx(
        client.get("/embedding", params=asked).json()["embedding"], abs=1e-4
    )
    live = client.get("/classify", params=asked).json()
    assert list(rows("classes")[0][2:]) == pytest.approx([*live["probabilities"].values(), live["alert"]], abs=1e-5)
    assert [row[2] for row in rows("recommendations")] == [
        item["dst"] for item in client.get("/recommend", params={"src": "=1+1", "k": 3}).json()["items"]
    ]
    deployment.command("export", "classes", tmp_path / "classes.csv")
    with (tmp_path / "classes.csv").open() as written:
        assert {"'=1+1", "'@SUM(A1)", "-5", "u1"} <= {row["node"] for row in csv.DictReader(written)}


def test_the_same_events_with_other_options_are_refused_and_not_doubled(deploy, file):
    deployment, path = deploy(), file([(n, "a", "b", n) for n in range(5)], "order,src,dst,time")
    deployment.command("import", path)
    for options, remedy in [("--id order", "--replace"), ("--features order", "--replace"), ("--shift-to-now", "undo")]:
        with pytest.raises(ConflictError, match=remedy):
            deployment.command("import", path, *options.split())
    assert deployment.head().events == 5


def test_old_files_all_move_by_the_first_shift(deploy, file):
    deployment = deploy()
    deployment.command("import", file([("a", "b", 100)]), "--shift-to-now")
    with pytest.raises(InvalidError, match="add --shift-to-now"):
        deployment.command("import", file([("a", "b", 40)]))
    with pytest.raises(InvalidError, match="in the future"):
        deployment.command("import", file([("a", "b", 90_000)]), "--shift-to-now")
    deployment.command("import", file([("a", "b", 40)]), "--shift-to-now")
    first, second = read_dataset(deployment.database, 2).events.time
    assert first - second == 60 * 10**6


def test_a_file_of_labels_does_not_undo_a_later_correction(deploy, file):
    deployment, labels = deploy(), file([("p1", "ok")], "event,label", "labels.csv")
    deployment.command("import", file([("p1", "a", "b", 10)], "n,src,dst,time"), "--id", "n", "--labels", labels)
    with deployment.serve() as client:
        client.post("/labels", json={"event": "p1", "label": "fraud"})
    assert deployment.command("import", "--labels", labels, "--json")["accepted"] == 0


def test_a_csv_export_keeps_two_kinds_of_node_and_formula_like_ids(deploy, file, tmp_path):
    first, second = deploy(), deploy()
    first.command("import", file([(7, 7, 1, "+44")], "user,item,time,label"))
    first.command("export", "events", tmp_path / "out.csv")
    second.command("import", tmp_path / "out.csv")
    assert second.head().bipartite
    assert read_dataset(second.database, 1).labels.value.tolist() == ["+44"]
