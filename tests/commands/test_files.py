"""A file as people really save it gives the clean file's events, or a message that names the cause."""

import bz2
import gzip
import json
from datetime import UTC, datetime

import duckdb
import pytest

from app.errors import InvalidError

ROWS = [
    ("007", "85123A", datetime(2024, 1, 2, 15, 4, tzinfo=UTC), 1234.5),
    ("1234567890123456789", "b c", datetime(2024, 1, 13, 0, 30, tzinfo=UTC), -0.25),
]
EXPECTED = [
    {"src": src, "dst": dst, "time": int(time.timestamp()) * 10**6, "features": {"price": price}}
    for src, dst, time, price in ROWS
]


def text(header="src,dst,time,price", separator=",", time="%Y-%m-%d %H:%M:%S", number=str, end="\n", quote=""):
    lines = [header.split(","), *([src, dst, moment.strftime(time), number(price)] for src, dst, moment, price in ROWS)]
    return "".join(separator.join(f"{quote}{cell}{quote}" for cell in line) + end for line in lines)


SAME = {
    "clean": text(),
    "semicolons and decimal commas": text(separator=";", number=lambda n: str(n).replace(".", ",")),
    "thousands marks": text(separator="\t", number=lambda n: f"${n:,.2f}"),
    "byte-order mark and CRLF": "\ufeff" + text(end="\r\n"),
    "quoted": text(quote='"'),
    "bars and padding": text(separator=" | "),
    "title and empty rows": "Orders, January\n,,,\n\n" + text(end="\n,,,\n\n"),
    "separator hint": "sep=;\n" + text(separator=";"),
    "repeated header": text().replace("\n1234", "\nsrc,dst,time,price\n1234"),
    "trailing separators": text(end=",\n"),
    "usual names": text("Sender ID,RECIPIENT,Created_At,price"),
    "day first": text(time="%d.%m.%Y %H:%M"),
    "month first": text(time="%m/%d/%y %I:%M %p"),
    "month names": text(time="%a, %b %d, %Y %I:%M:%S %p", quote='"'),
    "zones": text(time="%Y-%m-%dT%H:%M:%S.000+00:00").replace("15:04:00.000+00:00", "10:04:00.000-05:00"),
    "milliseconds": "src,dst,time,price\n"
    + "".join(f"{e['src']},{e['dst']},{e['time'] // 1000},{e['features']['price']}\n" for e in EXPECTED[::-1]),
    "JSON Lines": "".join(
        json.dumps({"src": src, "dst": dst, "time": time.isoformat(), "price": price}) + "\n\n"
        for src, dst, time, price in ROWS
    ).replace('"1234567890123456789"', "1234567890123456789"),
}


@pytest.mark.parametrize("name", SAME)
def test_the_same_events(read, name):
    assert read(SAME[name], features="price") == EXPECTED


def test_compressed_parquet_and_other_encodings(read, tmp_path):
    assert read(gzip.compress(text().encode()), "a[1].csv.gz", features="price") == EXPECTED
    assert read(bz2.compress(text().encode()), "a.csv.bz2", features="price") == EXPECTED
    assert read(text().encode("utf-16"), encoding="utf-16", features="price") == EXPECTED
    values = ", ".join(f"('{src}', '{dst}', '{time}'::TIMESTAMPTZ, {price}::DOUBLE)" for src, dst, time, price in ROWS)
    duckdb.sql(f"COPY (FROM (VALUES {values}) t(src, dst, time, price)) TO '{tmp_path}/made' (FORMAT parquet)")
    assert read((tmp_path / "made").read_bytes(), "a.parquet", features="price") == EXPECTED


def test_no_column_becomes_a_feature_unasked(read):
    assert "features" not in read(text())[0]
    assert read.summary["columns"]["unused"] == ["price"]
    assert read(text(), categories="price")[0]["features"] == {"price": "1234.5"}


@pytest.mark.parametrize(
    ("content", "first", "bipartite"),
    [
        (
            "user_id,item_id,timestamp,state_label,comma_separated_list_of_features\n1,1,0.0,0,0.5,2\n2,1,6.0,1,0.1,3\n",
            {"label": "0", "features": {"0": 0.5, "1": 2}},
            True,
        ),
        (",u,i,ts,label,idx\n0,1,1,0.0,0.0,1\n1,2,1,6.0,0.0,2\n", {"label": "0"}, False),
        ("# Nodes: 2\n1  1 1082040961\n2 1  1082155839\n", {"time": 1082040961000000}, False),
        ("1,1,-4,1289241911.5\n2,1,2,1289241941.25\n", {"time": 1289241911500000, "features": {"weight": -4}}, False),
        (
            '{"src": 1, "dst": 1, "time": 0, "id": "a", "features": {"k": "v"}}\n',
            {"id": "a", "features": {"k": "v"}},
            False,
        ),
    ],
    ids=["JODIE", "TGN", "SNAP", "SNAP with weights", "our own"],
)
def test_known_layouts(read, content, first, bipartite):
    assert read(content)[0] == {"src": "1", "dst": "1", "time": 0} | first
    assert read.bipartite == bipartite


@pytest.mark.parametrize(
    ("content", "message", "remedy"),
    [
        (
            "src,dst,time\na,b,01/02/2024\n",
            "day or the month first: say which with --date-order dmy or mdy",
            {"date_order": "dmy"},
        ),
        (
            "src,dst,time\na,b,13/02/2024\na,b,02/13/2024\n",
            "mix day-first and month-first",
            {"date_order": "dmy", "skip_bad_rows": True},
        ),
        ("src,dst,time\na,b,45300.5\n", "--time-format excel", {"time_format": "excel"}),
        ("src,dst,time\na,b,1.70424E+09\n", "has rounded times", {"time_format": "seconds"}),
        ("who,what,time\na,b,5\n", "with --src, --dst. The columns are: who, what, time", {"src": "WHO", "dst": "2"}),
        ("user,customer,item,time\na,b,c,5\n", "user and customer could each be the source", {"src": "user"}),
        ("src,dst,date,time\na,b,2024-01-02,10:00\n", "give both", {"time": "date,time"}),
        ("user,dst,time\n1,2,5\n2,3,6\n", "'2' stand in both columns .* --bipartite", {"bipartite": True}),
        ("1,2,3\n4,5,6\n", "no header, so its columns go by number", {"src": "1", "dst": "2", "time": "3"}),
        ("src,dst,time\né,b,5\n".encode("cp1252"), "--encoding", {"encoding": "cp1252"}),
    ],
)
def test_what_is_ambiguous_stops_and_names_the_option(read, content, message, remedy):
    with pytest.raises(InvalidError, match=message):
        read(content)
    assert read(content, **remedy)


def test_a_mark_that_may_be_decimal_or_thousands_is_not_guessed(read):
    content = "src;dst;time;x\na;b;5;1.234\n"
    with pytest.raises(InvalidError, match="--decimal"):
        read(content, features="x")
    assert [read(content, features="x", decimal=mark)[0]["features"]["x"] for mark in ("point", "comma")] == [
        1.234,
        1234,
    ]


def test_unusable_rows_are_counted_by_reason_with_their_lines(read):
    content = 'Title\nsrc,dst,time,note\na,b,1,"two\nlines"\n\n'
    content += ",b,2,\na,b,soon,\nNULL,b,3,\na,b,4,x,y\na,b,2999-01-01,\nc,d,5\n"
    with pytest.raises(InvalidError, match=r"src is empty in 2 \(line 6, 8\).*--skip-bad-rows"):
        read(content)
    assert [event["src"] for event in read(content, skip_bad_rows=True)] == ["a", "c"]
    assert [bad["lines"] for bad in read.summary["bad_rows"]] == [[6, 8], [9], [10], [7]]


@pytest.mark.parametrize(
    "content",
    [
        "",
        "src,dst,time\n",
        'src,dst,time,note\na,b,1,"open\nc,d,2,x\ne,f,3,y\n',
        b"\x00\x01\x02",
        b"PAR1broken",
        "just words\n",
        '{"src": \n',
    ],
    ids=repr,
)
def test_a_broken_file_is_refused(read, content):
    with pytest.raises(InvalidError, match=r"events\.csv: "):
        read(content)


def test_where_compares_numbers_as_numbers_and_text_as_text(read):
    content = (
        "src,dst,time,Invoice No,Quantity\n"
        + "".join(f"a,b,{n},{n},10\n" for n in range(20))
        + "a,b,30,C7,5\na,b,31,8,-1\n,b,32,9,-1\n"
    )
    assert len(read(content, where="""quantity > 2 AND "Invoice No" NOT LIKE 'C%'""")) == 20
    assert read.summary["filtered_out"] == 3
    with pytest.raises(InvalidError, match="--where"):
        read(content, where="missing > 0")


def test_users_and_items_cannot_merge_into_a_log_with_one_kind_of_node(read):
    with pytest.raises(InvalidError, match="the log has one kind of node"):
        read("user_id,item_id,time\n1,1,5\n", bipartite_log=False)


def test_where_compares_the_time_as_a_time(read):
    content = "src,dst,Date\na,b,12/1/2010 8:26\nc,d,7/13/2011 9:00\ne,f,3/1/2011 9:00\n"
    assert [event["src"] for event in read(content, where="Date >= '2011-06-01'")] == ["c"]


def test_a_placeholder_among_compact_dates_is_one_bad_row(read):
    content = "src,dst,date\na,b,00000000\n" + "a,b,20240102\n" * 20
    assert {event["time"] for event in read(content, skip_bad_rows=True)} == {1704153600 * 10**6}
    assert read.summary["bad_rows"][0]["lines"] == [2]


def test_no_row_is_mistaken_for_a_title_or_a_header(read):
    assert len(read("1,2,5,\n1,3,6,x\n1,4,7,x\n", src="1", dst="2", time="3")) == 3
    assert (
        len(read("actor,kind,object,type,when\nu1,user,p9,item,2024-01-02\n", src="actor", dst="object", time="when"))
        == 1
    )
