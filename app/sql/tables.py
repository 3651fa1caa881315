"""The schema. Times are microseconds since 1970, and nodes are the 64-bit keys that `nodes` names."""

from typing import Any, NamedTuple

from sqlalchemy import JSON, BigInteger, Boolean, Column, Double, Index, Integer, MetaData, Table, Text, text

from app.events.schema import TEXT_KEYS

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
    required("late"),  # the offset of the last event that arrived after a later one
    required("backfilled"),  # the same, for one that was over ten minutes late
    required("ordered"),  # The build that serves took the events up to this offset in time order.
    required("held"),  # how many of the labels are in held_labels
    required("no_dst", Boolean),  # Events have no destination, and are stored as self-loops.
    required("salt", Text),
    Column("erased_until", BigInteger),  # the latest of the tombstones' times
    required("described"),  # the offset of the newest change to a node's attributes
    required("last_base"),
    required("lost_version", Boolean),  # A restore has left out the trained version that should serve.
    required("trimming", Boolean),  # Old events have been deleted, and all that derives from them is still to follow.
)

nodes = Table("nodes", metadata, primary("key"), required("id", Text), required("destination", Boolean))

HAS_KIND = text("kind IS NOT NULL")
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
    Column("imported", BigInteger),
    *(Column(key, Text) for key in TEXT_KEYS),  # `task` is NULL for the default task, here and in the labels.
    Column("sent_time", BigInteger),  # of a trial event whose `time` was moved back to meet an old log
    Index(
        "events_by_id", "id", unique=True, sqlite_where=text("id IS NOT NULL"), postgresql_where=text("id IS NOT NULL")
    ),
    # On SQLite, this index and the one on kinds begin with the stretch of the log that the offset lies in. An append
    # then touches only the newest stretch's pages, and costs the same however long the log is. SQLite cannot use
    # such an index for a bare EXISTS in a WHERE clause, so use `nodes.has_row`.
    Index("events_by_source", "src", "dst"),
    Index("events_by_time", "time"),
    Index("events_by_kind", "src", "kind", sqlite_where=HAS_KIND, postgresql_where=HAS_KIND),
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
    Column("task", Text),
    Index("labels_by_node", "node", "time"),
    Index("labels_unstated", "time", sqlite_where=text("known IS NULL"), postgresql_where=text("known IS NULL")),
)

# Labels whose event was removed. They return to the log if an event with that id arrives.
held_labels = Table(
    "held_labels",
    metadata,
    primary("offset"),
    required("event", Text),
    required("node"),
    required("partner"),
    required("value", Text),
    Column("known", BigInteger),
    Column("imported", BigInteger),
    Column("task", Text),
    Index("held_labels_by_event", "event"),
)

# Changes to nodes. They share the events' offsets, and NULL stands for no change.
attribute_changes = Table(
    "attribute_changes",
    metadata,
    primary("offset"),
    required("node"),
    required("time"),  # FROM_THE_START for a node's first attributes, if they came with none
    Column("attributes", Text),  # JSON, in which null removes one
    Column("hidden", Boolean),
    Column("side", Text),
    Column("imported", BigInteger),
    Index("attribute_changes_by_node", "node"),
)

# Each node as those changes leave it, with the time and the offset of its newest.
catalogue = Table(
    "catalogue",
    metadata,
    primary("node"),
    Column("attributes", Text),
    required("hidden", Boolean),
    Column("side", Text),
    required("time"),
    required("offset"),
    Index("catalogue_by_offset", "offset"),
)

# The classes, tasks, tags, features and attributes in the log. `loose` is the name without case, spaces or punctuation.
vocabulary = Table(
    "vocabulary",
    metadata,
    primary("kind", Text),
    primary("name", Text),
    required("loose", Text),
    Index("vocabulary_loosely", "loose"),
)

# Runs of offsets that an import also had, though another stored them.
claims = Table("claims", metadata, required("importer"), required("first"), required("last"))

# A salted hash of each erased id, and the time up to which its events stay out.
tombstones = Table("tombstones", metadata, primary("hash", Text), required("until"))

imports = Table(
    "imports",
    metadata,
    primary("id"),
    required("file", Text),
    required("fingerprint", Text),
    required("contents", Text),  # a digest of all that it took, and the log's erasures by then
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
    required("retries"),  # after passing faults, such as a store that could not be reached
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
    required("ordered"),  # The snapshot took the events up to this offset in time order.
    Column("expected", JSON(none_as_null=True)),  # its features, classes and tasks
)

leases = Table(
    "leases",
    metadata,
    primary("name", Text),
    required("epoch"),
    required("expires"),
    Column("report", JSON),  # what the holder wants other processes to know
)

# What each task answered about a sample of the stored events or nodes, kept until their outcomes are known.
watched_cases = Table(
    "watched_cases",
    metadata,
    required("task", Text),
    required("version", Text),
    required("time"),
    required("node"),
    Column("event", BigInteger),
    required("risk", Double),
    required("alert", Boolean),
    required("weight", Double),  # the number of cases that it stands for
    Index("watched_cases_by_time", "task", "time"),
)

watched_periods = Table(
    "watched_periods",
    metadata,
    primary("task", Text),
    primary("version", Text),
    primary("start", BigInteger),
    required("end"),
    required("question", Text),
    required("tally", JSON),
    required("outcomes", JSON),
)


class LabelRow(NamedTuple):
    """A row of `labels`."""

    offset: int
    node: int
    time: int
    event: int | None
    task: str | None
    partner: int
    value: str
    known: int | None
    replaces: str | None
    imported: int | None
