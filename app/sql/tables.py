"""The schema. Times are microseconds since 1970, and nodes are the 64-bit keys that `nodes` names."""

from typing import Any

from sqlalchemy import JSON, BigInteger, Boolean, Column, Index, Integer, MetaData, Table, Text, text

metadata = MetaData()

Key = BigInteger().with_variant(Integer, "sqlite")  # so that SQLite stores rows by it


def required(name: str, kind: Any = BigInteger) -> Column[Any]:
    return Column(name, kind, nullable=False)


def primary(name: str, kind: Any = Key) -> Column[Any]:
    return Column(name, kind, primary_key=True, autoincrement=False)


# One row. Appenders lock it, so offsets commit in order, which a sequence would not promise.
head = Table(
    "head",
    metadata,
    primary("deployment", Text),
    required("offset"),
    required("events"),
    required("labels"),
    Column("newest", BigInteger),
    required("live", Boolean),  # the newest event arrived at about its own time
    Column("bipartite", Boolean),
    required("erasures"),
    *(required(f"last_{kind}") for kind in ("job", "version", "import", "build")),
    Column("version", Text),  # that should serve
    Column("build", Text),  # that does
)

nodes = Table("nodes", metadata, primary("key"), required("id", Text), required("destination", Boolean))

events = Table(
    "events",
    metadata,
    primary("offset"),
    required("src"),
    required("dst"),
    required("time"),
    Column("id", Text),
    Column("digest", BigInteger),  # of the content of an event that has an id
    Column("features", Text),
    Column("label", Text),
    Column("field", Text),
    Column("imported", BigInteger),
    Index(
        "events_by_id", "id", unique=True, sqlite_where=text("id IS NOT NULL"), postgresql_where=text("id IS NOT NULL")
    ),
    Index("events_by_source", "src", "dst"),
)

# Labels that came apart from their events. They share the events' offsets.
labels = Table(
    "labels",
    metadata,
    primary("offset"),
    required("node"),
    required("time"),
    Column("event", BigInteger),
    required("partner"),  # that event's destination, or else the node again
    required("value", Text),
    Column("known", BigInteger),
    Column("replaces", Text),
    Column("imported", BigInteger),
    Index("labels_by_node", "node", "time"),
)

imports = Table(
    "imports",
    metadata,
    primary("id"),
    required("file", Text),
    required("fingerprint", Text),
    required("contents", Text),  # what it took besides who met whom and when
    required("started"),
    required("shift"),
    required("rows_read"),
    required("stored"),
    required("finished", Boolean),
)

# Nodes that are erased from the log, but still in the build that serves.
erased = Table("erased", metadata, primary("erasure"), required("key"))

jobs = Table(
    "jobs",
    metadata,
    primary("id"),
    required("state", Text),
    required("request", JSON),
    required("created"),
    Column("started", BigInteger),
    Column("finished", BigInteger),
    required("attempts"),
    Column("offset", BigInteger),  # of the log that it trains on, so that a second attempt sees the same
    Column("erasures", BigInteger),
    Column("progress", JSON),
    Column("losses", JSON),
    Column("version", Text),
    Column("activated", Boolean),
    Column("note", Text),
    Column("metrics", JSON),
    Column("error", Text),
)

versions = Table(
    "versions",
    metadata,
    primary("version", Text),
    required("created"),
    Column("activated", BigInteger),
    required("trained_through"),
    required("offset"),
    required("config", JSON),
    required("metrics", JSON),
    required("pretrained", Boolean),
    Column("snapshot", Text),
)

leases = Table(
    "leases",
    metadata,
    primary("name", Text),
    required("epoch"),
    required("expires"),
    Column("report", JSON),  # what the holder wants other processes to know
)
