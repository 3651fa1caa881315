"""A second file may repeat, extend or correct the first."""

import pytest

from app import importer
from app.errors import ConflictError
from tests.deployments import END, assert_parity

PAYMENTS = "payment,src,dst,time,amount"


def stored(deployment, *keys):
    events = deployment.command("events", "--oldest", "--limit", 1000, "--json")["events"]
    return [tuple(event[key] for key in keys) for event in events]


def test_corrected_values_are_a_conflict_before_any_row_is_stored(empty, file, monkeypatch):
    monkeypatch.setattr(importer, "ROWS_A_TRANSACTION", 2)
    options = ["--id", "payment", "--features", "amount"]
    empty.command("import", file([(n, "a", "b", n, 10) for n in (8, 9)], PAYMENTS), *options)
    for rows in ([8, 9], range(10)):
        corrected = file([(n, "a", "b", n, 99 if n == 9 else 10) for n in rows], PAYMENTS)
        for more in ([], ["--dry-run"]):
            with pytest.raises(ConflictError, match=r"'9' is taken by an event with other content.*--replace"):
                empty.command("import", corrected, *options, *more)
    assert empty.head().events == 2
    assert "1 of them with other values" in empty.command("import", corrected, *options, "--replace", "--dry-run")
    assert empty.command("import", corrected, *options, "--skip-existing", "--json")["accepted"] == 8
    assert stored(empty, "features")[-1] == ({"amount": 10},)
    assert empty.command("import", corrected, *options, "--replace", "--json")["files"][0]["replaced"] == 1
    assert stored(empty, "features")[-1] == ({"amount": 99},)


def test_two_files_of_one_command_that_disagree_store_nothing(deploy, file):
    deployment = deploy()
    files = [file([(1, "a", dst, 5)], "n,src,dst,time", f"{dst}.csv") for dst in "bc"]
    with pytest.raises(ConflictError, match=r"c\.csv: id: '1' is taken"):
        deployment.command("import", *files, "--id", "n")
    assert deployment.head().events == 0


def test_more_columns_and_corrected_values_are_one_step_that_keeps_the_labels(client, file):
    deployment = client.deployment
    rows = [(f"p{n}", "u3", "i7", END + n, 500) for n in (1, 2)]
    deployment.command("import", file(rows, PAYMENTS))
    deployment.command("import", file(rows, PAYMENTS), "--id", "payment", "--replace")
    client.post("/labels", json={"event": "p2", "label": "big"})
    before = assert_parity(client)

    corrected = file([rows[0], ("p2", "u6", "i0", END + 3, 7)], PAYMENTS)
    deployment.command("import", corrected, "--id", "payment", "--features", "amount", "--replace")
    deployment.await_order(client)
    assert assert_parity(client) != before
    newest = deployment.command("events", "--limit", 2, "--json")["events"]
    assert [(e["id"], e["src"], e["features"], e["label"]) for e in newest] == [
        ("p2", "u6", {"amount": 7}, "big"),
        ("p1", "u3", {"amount": 500}, None),
    ]
    again = {"id": "p2", "src": "u6", "dst": "i0", "time": END + 3, "features": {"amount": 7}}
    assert client.post("/events", json=again).json()["duplicates"] == 1
    assert deployment.command("import", corrected, "--id", "payment", "--json")["duplicates"] == 2


def test_a_file_that_has_grown_adds_only_its_new_rows(empty, file, monkeypatch):
    monkeypatch.setattr(importer, "ROWS_A_TRANSACTION", 7)
    rows = [(n % 3, "x", n // 20) for n in range(100)]
    assert empty.command("import", file(rows), "--json")["accepted"] == 100
    assert empty.command("import", file([*rows, rows[0]]), "--json")["accepted"] == 1
    assert empty.command("import", file([*rows[60:], ("new", "x", 9)]), "--json")["accepted"] == 1
    assert empty.command("import", file(rows), "--append", "--json")["accepted"] == 100
    assert empty.head().events == 202


def test_a_few_like_rows_among_many_others_are_asked_about(deploy, file):
    deployment = deploy()
    deployment.command("import", file([(n, "x", "2024-01-02") for n in range(10)]))
    second_part = file([(n, "x", "2024-01-02") for n in range(9, 20)])
    with pytest.raises(ConflictError, match=r"--skip-existing if they are the same events, or --append"):
        deployment.command("import", second_part)
    assert deployment.command("import", second_part, "--skip-existing", "--json")["accepted"] == 10


def test_an_export_replaces_only_an_earlier_export(deploy, trained_backup, file, tmp_path):
    deployment = deploy().restore(trained_backup)
    like_ours = file([("a", "b", "2024-01-02", "", "", "", "")], "src,dst,time,id,features,label,field", "like.csv")
    for own in (file([("a", "b", 1)], name="orders.csv"), like_ours, file([], "not parquet", "own.parquet")):
        before = own.read_bytes()
        with pytest.raises(ConflictError, match="--force"):
            deployment.command("export", "events", own)
        assert own.read_bytes() == before
    assert deployment.command("export", "events", own, "--force", "--json")["rows"] == 1500
    for kind, name in [
        ("events", "a[1].csv.gz"),
        ("events", "own.parquet"),
        ("classes", "c.csv"),
        ("embeddings", "e.csv"),
    ]:
        assert len({deployment.command("export", kind, tmp_path / name) for _ in range(2)}) == 1


def test_two_files_with_no_ids_that_disagree_are_asked_about_before_either_is_stored(deploy, file):
    deployment = deploy()
    files = [file([("a", "b", 5, n), ("a", n, 6, 1)], "src,dst,time,amount", f"{n}.csv") for n in (1, 2)]
    with pytest.raises(ConflictError, match="--append if they are two events"):
        deployment.command("import", *files, "--features", "amount", "--dry-run")
    assert deployment.command("import", *files, "--features", "amount", "--append", "--json")["accepted"] == 4


def test_a_label_can_be_corrected_to_nothing_or_back_to_the_events_own(deploy, file):
    deployment, header = deploy(), "n,src,dst,time,label"
    deployment.command("import", file([(1, "a", "b", 5, "ok"), (2, "a", "b", 6, "fraud")], header), "--id", "n")
    deployment.command("import", file([(2, "a", "b", 6, "")], header), "--id", "n", "--replace")
    for value in ("fraud", "ok"):
        deployment.command("import", "--labels", file([(1, value)], "event,label"))
    assert stored(deployment, "label") == [("ok",), (None,)]
