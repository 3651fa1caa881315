"""Tracks time order, known names, shared and held entries, erased nodes, labels' tasks, and jobs' retries."""

import json
import secrets

import sqlalchemy as sa
from alembic import op

from app.events.values import loosely

revision = "2"
down_revision = "1"

KEY = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    for name in ("late", "backfilled", "ordered", "held"):
        op.add_column("head", sa.Column(name, sa.BigInteger(), nullable=False, server_default="0"))
    op.add_column("head", sa.Column("no_dst", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.add_column("head", sa.Column("salt", sa.Text(), nullable=False, server_default=""))
    op.add_column("head", sa.Column("erased_until", sa.BigInteger()))
    op.add_column("versions", sa.Column("ordered", sa.BigInteger(), nullable=False, server_default="0"))
    op.add_column("jobs", sa.Column("retries", sa.BigInteger(), nullable=False, server_default="0"))
    op.add_column("versions", sa.Column("expected", sa.JSON()))
    for table in ("events", "labels"):
        op.add_column(table, sa.Column("task", sa.Text()))
    op.create_index("events_by_time", "events", ["time"])
    unstated = sa.text("known IS NULL")
    op.create_index("labels_unstated", "labels", ["time"], sqlite_where=unstated, postgresql_where=unstated)
    op.create_table(
        "vocabulary",
        sa.Column("kind", sa.Text(), primary_key=True),
        sa.Column("name", sa.Text(), primary_key=True),
        sa.Column("loose", sa.Text(), nullable=False),
    )
    op.create_index("vocabulary_loosely", "vocabulary", ["loose"])
    op.create_table(
        "held_labels",
        sa.Column("offset", KEY, primary_key=True, autoincrement=False),
        sa.Column("event", sa.Text(), nullable=False),
        sa.Column("node", sa.BigInteger(), nullable=False),
        sa.Column("partner", sa.BigInteger(), nullable=False),
        sa.Column("value", sa.Text(), nullable=False),
        sa.Column("known", sa.BigInteger()),
        sa.Column("imported", sa.BigInteger()),
        sa.Column("task", sa.Text()),
    )
    op.create_index("held_labels_by_event", "held_labels", ["event"])
    op.create_table(
        "claims", *(sa.Column(name, sa.BigInteger(), nullable=False) for name in ("importer", "first", "last"))
    )
    op.create_table(
        "tombstones",
        sa.Column("hash", sa.Text(), primary_key=True),
        sa.Column("until", sa.BigInteger(), nullable=False),
    )

    op.execute(f"UPDATE head SET salt = '{secrets.token_hex(16)}'")
    _find_late_events()
    _gather_vocabulary()


def _find_late_events() -> None:
    """A version's state is in time order as far as it was trained. Later events were applied as they came."""
    op.execute('UPDATE versions SET ordered = "offset"')
    op.execute("UPDATE head SET ordered = coalesce((SELECT ordered FROM versions WHERE version = head.version), 0)")
    op.execute(
        """
        UPDATE head SET late = coalesce((
            SELECT max("offset") FROM (
                SELECT "offset", time, max(time) OVER (ORDER BY "offset") AS newest FROM events
            ) AS running WHERE time < newest
        ), 0)
        """
    )
    op.execute("UPDATE head SET backfilled = late")


def _gather_vocabulary() -> None:
    connection = op.get_bind()
    words = {("label", name) for name in connection.scalars(sa.text("SELECT DISTINCT value FROM labels"))}
    query = sa.text("SELECT label, field, features FROM events WHERE coalesce(label, field, features) IS NOT NULL")
    for label, field, features in connection.execute(query, execution_options={"yield_per": 10_000}):
        words.update(
            [("label", label), ("field", field)], (("features", name) for name in json.loads(features or "{}"))
        )
    if rows := [{"kind": kind, "name": name, "loose": loosely(name)} for kind, name in words if name is not None]:
        connection.execute(sa.text("INSERT INTO vocabulary VALUES (:kind, :name, :loose)"), rows)
