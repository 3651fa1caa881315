"""Files that are easy to misread give the right events, or a question."""

import json
from datetime import datetime

import numpy as np
import openpyxl
import pytest

from app.errors import InvalidError
from model.errors import TrainingError
from tests.deployments import QUICK, refusal

DAY = 86400


def column(events, key):
    return [event[key] for event in events]


def test_vague_names_are_not_taken_over_likelier_columns(read):
    content = (
        "Name,Email,Created at,Lineitem sku,Location,Source\n"
        "#1,c1@example.invalid,2025-03-01 10:00:00 -0500,SKU-A,Depot,web\n"
        "#1,c1@example.invalid,2025-03-01 10:00:00 -0500,SKU-B,,\n"
    )
    with pytest.raises(InvalidError, match="only a guess: choose with --src and --dst"):
        read(content)
    with pytest.raises(InvalidError, match="Location as the destination is only a guess"):
        read(content, src="Email")
    assert column(read(content, src="Email", dst="Lineitem sku"), "dst") == ["SKU-A", "SKU-B"]
    assert read("user,location,time,latitude\na,b,5,1\n")


@pytest.mark.parametrize(
    ("content", "option"),
    [
        ("user,item,time\na,b,1\n,b,2\n", "src"),
        ("user,item,date\na,b,01/02/2024\n", "time"),
        ("u,i,ts\n1,4.1E+15,2\n", "dst"),
    ],
)
def test_a_refusal_over_a_guessed_column_says_so(read, content, option):
    with pytest.raises(InvalidError, match=f"was guessed to be the .* --{option}"):
        read(content)


def test_a_file_with_no_header_is_one_network_only_if_its_nodes_answer_each_other(read):
    pairs = np.random.default_rng(0).integers(300, size=(2000, 2))
    ratings = "".join(f"{user} {film} {1_700_000_000 + at}\n" for at, (user, film) in enumerate(pairs))
    for content in (ratings, "1\t2\t4\t1700000000\n2\t3\t5\t1700000500\n2\t1\t1\t1700000300\n"):
        with pytest.raises(InvalidError, match="--bipartite for two kinds"):
            read(content)
    read(ratings + "".join(f"{b} {a} {1_700_100_000 + at}\n" for at, (a, b) in enumerate(pairs[:500])))
    assert read.bipartite is False


@pytest.mark.parametrize("between", [0, 2])
@pytest.mark.parametrize("separator", ["\t", ","])
def test_a_stray_quote_swallows_no_rows(read, separator, between):
    titles = ["First", '"Cut-off', *["Other"] * between, 'Twelve 12"', "Last"]
    content = "user,time,track,title\n" + "".join(f"u{n},{n},t{n},{title}\n" for n, title in enumerate(titles))
    with pytest.raises(InvalidError, match=r"a quote on line 3 .* --quote none"):
        read(content.replace(",", separator))
    assert len(read(content.replace(",", separator), quote="none")) == len(titles)


def test_text_that_really_spans_lines_is_one_cell(read):
    content = 'user,time,item,review\na,1,b,"Good.\nSoft, warm.\nThanks"\na,2,c,"Bad,\nsorry"\n'
    assert len(read(content)) == 2


def test_amounts_are_numbers_and_long_codes_are_not(read):
    content = "user,item,time,amount,total,card\n" + "".join(
        f"u,p,{n},{amount},{total} EUR,400012345678901234{n}\n"
        for n, (amount, total) in enumerate([("#DIV/0!", "12.50"), ("1250.75", "8.00")])
    )
    assert column(read(content, features="amount,total,card"), "features") == [
        {"amount": None, "total": 12.5, "card": "4000123456789012340"},
        {"amount": 1250.75, "total": 8, "card": "4000123456789012341"},
    ]
    assert read.summary["feature_types"] == {"amount": "number", "total": "number", "card": "text"}


def test_a_column_that_is_only_partly_numbers_is_asked_about(read):
    content = "user,item,time,size\n" + "".join(f"u,p,1,{size}\n" for size in (38, 40, 42, "XL"))
    with pytest.raises(InvalidError, match="75% of size are numbers, but 'XL' is not"):
        read(content, features="size")
    assert read(content, categories="size")[-1]["features"] == {"size": "XL"}
    assert read(content, numbers="size", skip_bad_rows=True)[-1]["features"] == {"size": 42}


def test_ids_saved_as_floats_are_whole_and_rounded_ones_are_refused(read):
    content = "CustomerID,StockCode,time,line\n501.0,A1,1,2.0\n,A2,2,1\n501,1.10,3,1\n"
    events = read(content, skip_bad_rows=True, id="CustomerID,line")
    assert [(each["src"], each["dst"], each["id"]) for each in events] == [
        ("501", "A1", "501|2"),
        ("501", "1.10", "501|1"),
    ]
    with pytest.raises(InvalidError, match=r"has rounded ids such as 4\.00012E\+15"):
        read("card,merchant,time\n4.00012E+15,m1,1\n600012345678,m3,2\n", src="card", skip_bad_rows=True)


def test_steps_need_their_unit(read):
    content = "step,src,dst\n1,a,b\n700,a,b\n"
    for asked in (content, "src,dst,time\n" + "".join(f"a,b,{n // 50}\n" for n in range(2000))):
        with pytest.raises(InvalidError, match="--time-format seconds, minutes, hours or days"):
            read(asked, time="step" if asked is content else None)
    assert [read(content, time="step", time_format=unit)[1]["time"] for unit in ("minutes", "hours")] == [42e9, 2520e9]


@pytest.mark.parametrize("form", ["JSON Lines", "CSV"])
def test_a_path_reaches_into_nested_objects(read, form):
    inner = [{"product_id": f"p{n}", "price": {"net": 4.5 * n}} for n in (1, 2, 2)]
    content = "".join(json.dumps({"userId": "u", "timestamp": 5, "properties": each}) + "\n" for each in inner)
    if form == "CSV":
        quoted = (json.dumps(each).replace('"', '""') for each in inner)
        content = "userId,timestamp,properties\n" + "".join(f'u,5,"{each}"\n' for each in quoted)
    events = read(content, dst="properties.product_id", features="properties.price.net")
    assert column(events, "dst") == ["p1", "p2", "p2"]
    assert (events[0]["features"], read.bipartite) == ({"properties.price.net": 4.5}, True)
    with pytest.raises(InvalidError, match=r"A path reaches into JSON: .*properties\.product_id"):
        read(content)
    assert len(read(content, dst="properties.product_id", where='"properties.price.net" > 5')) == 2
    with pytest.raises(
        InvalidError, match=r"holds JSON objects: give --dst a path into them: .*properties\.product_id"
    ):
        read(content, dst="properties")


RATING = {"src": "1", "dst": "20", "time": 1_700_000_000 * 10**6}


def test_double_colons_typed_headers_and_any_named_separator(read):
    assert read("1::20::4::1700000000\n2::30::5::1700000500\n")[0] == RATING | {"features": {"weight": 4}}
    assert read("src~dst~time\n1~20~1700000000\n", delimiter="~") == [RATING]
    typed = "user_id:token\titem_id:token\trating:float\ttimestamp:float\n1\t20\t4\t1700000000\n"
    assert read(typed, "a.inter", features="rating") == [RATING | {"features": {"rating": 4}}]
    assert read.bipartite


def test_a_workbook(read, tmp_path):
    book = openpyxl.Workbook()
    for row in (["Orders"], [], ["user", "item", "time", "price"], [1, 20, datetime(2023, 11, 14, 22, 13, 20), 2.5]):
        book.active.append(row)

    def saved(**options):
        book.save(tmp_path / "made")
        return read((tmp_path / "made").read_bytes(), "orders.xlsx", **options)

    assert saved(features="price") == [RATING | {"features": {"price": 2.5}}]
    book.create_sheet("Notes").append(["Some words"])
    with pytest.raises(InvalidError, match=r"--sheet\. The sheets are: Sheet, Notes"):
        saved()
    assert saved(sheet="1") == [RATING]
    book["Sheet"].append([4000123456789012345, 20, datetime(2023, 11, 15)])
    with pytest.raises(InvalidError, match="has rounded ids"):
        saved(sheet="Sheet")
    with pytest.raises(InvalidError, match="cannot be read as a workbook"):
        read("no workbook", "orders.xlsx")


@pytest.mark.slow
def test_a_log_with_no_destination_gives_a_churn_model(empty, deploy, file, tmp_path):
    random, start, rows = np.random.default_rng(0), 1_700_000_000, []
    for customer in range(100):
        days = 80 if customer % 2 else int(random.integers(10, 60))
        rows += [(f"c{customer}", start + random.integers(days * DAY), 12.5) for _ in range(days // 2)]
    path = file(rows, "customer_id,date,amount")
    with pytest.raises(InvalidError, match="add --no-dst"):
        empty.command("import", path)
    assert "no destination" in empty.command("import", path, "--no-dst", "--features", "amount")
    with pytest.raises(TrainingError, match="churn=true"):
        empty.train()
    assert empty.train(churn=True, label_horizon="7d").metrics["classify"]["auc"] > 0.8
    assert "class AUC" in empty.command("models")

    with empty.serve() as client:
        event = {"src": "c0", "time": start + 80 * DAY, "features": {"amount": 5}}
        gone = client.get("/classify?node=c0").json()["probabilities"]["quiet"]
        supposed = client.post("/classify", json={"event": event}).json()["probabilities"]
        assert client.post("/events", json=event).json()["applied"]
        assert client.get("/classify?node=c0").json()["probabilities"] == pytest.approx(supposed, abs=1e-5)
        assert gone > 0.8 > supposed["quiet"]
        assert "--no-dst" in refusal(client.post("/events", json=event | {"dst": "x"}))
        for query in ("/score?src=c0&dst=c1", "/recommend?src=c0", "/embedding?node=c0"):
            assert "learned no links" in refusal(client.get(query), 409)

    empty.command("export", "events", tmp_path / "out.csv")
    assert deploy().command("import", tmp_path / "out.csv", "--no-dst", "--json")["accepted"] == len(rows) + 1
    settings = QUICK | {"churn": "true", "label_horizon": "3d"}
    changes = [part for name, value in settings.items() for part in ("--set", f"{name}={value}")]
    assert "No links" in empty.command("evaluate", path, "--no-dst", *changes)


def test_a_list_or_a_rounded_float_is_no_id(read):
    def lines(*items):
        return "".join(f'{{"user": "u", "item": {item}, "time": 5}}\n' for item in items)

    with pytest.raises(InvalidError, match="item is a JSON object or list in 2"):
        read(lines(*range(200), '["x", "y"]', '{"id": 3}'))
    with pytest.raises(InvalidError, match="has rounded ids"):
        read(lines("4000120000000000123.0"))
    with pytest.raises(InvalidError, match="--quote must differ"):
        read("src,dst,time\na,b,5\n", quote=",")


def test_a_category_stays_one_in_training_and_live(deploy, file):
    deployment, values = deploy(), [("10115", "1.1", "true"), ("114 55", "1.10", "false")]
    rows = [(n % 9, n % 7, n, *values[n % 2]) for n in range(300)]
    deployment.command("import", file(rows, "src,dst,time,zip,version,plan"), "--categories", "zip,version,plan")
    deployment.train()
    features = deployment.predictor("v1").description.features
    assert (features.numbers, [len(known) for known in features.texts.values()]) == ({}, [2, 2, 2])
    assert deployment.append(
        [{"src": 1, "dst": 2, "time": 301, "features": {"zip": "SW1A", "version": "2.1.3"}}]
    ).accepted
