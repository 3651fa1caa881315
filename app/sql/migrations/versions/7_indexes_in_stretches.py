"""On SQLite, divides the indexes on an event's source by stretches of the log."""

from alembic import op

revision = "7"
down_revision = "6"

STRETCH = '"offset" >> 19'


def upgrade() -> None:
    if op.get_bind().dialect.name != "sqlite":
        return
    op.drop_index("events_by_source", "events")
    op.drop_index("events_by_kind", "events")
    op.execute(f"CREATE INDEX events_by_source ON events ({STRETCH}, src, dst)")
    op.execute(f"CREATE INDEX events_by_kind ON events ({STRETCH}, src, kind) WHERE kind IS NOT NULL")
    # The planner skips from stretch to stretch only if it knows that there are few. So it is given fixed statistics:
    # the rows in all, and those for each value of the first one, two and three columns.
    op.execute("ANALYZE sqlite_schema")
    op.execute("DELETE FROM sqlite_stat1")
    for index, rows in (("events_by_source", "1000000 500000 2000 2"), ("events_by_kind", "1000000 500000 2000 3")):
        op.execute(f"INSERT INTO sqlite_stat1 VALUES ('events', '{index}', '{rows}')")
    op.execute("ANALYZE sqlite_schema")
