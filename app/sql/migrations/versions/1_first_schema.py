"""The first schema."""

import secrets

import sqlalchemy as sa
from alembic import op

revision = "1"
down_revision = None

KEY = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "erased",
        sa.Column("erasure", KEY, autoincrement=False, nullable=False),
        sa.Column("key", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("erasure"),
    )
    op.create_table(
        "events",
        sa.Column("offset", KEY, autoincrement=False, nullable=False),
        sa.Column("src", sa.BigInteger(), nullable=False),
        sa.Column("dst", sa.BigInteger(), nullable=False),
        sa.Column("time", sa.BigInteger(), nullable=False),
        sa.Column("id", sa.Text()),
        sa.Column("digest", sa.BigInteger()),
        sa.Column("features", sa.Text()),
        sa.Column("label", sa.Text()),
        sa.Column("field", sa.Text()),
        sa.Column("imported", sa.BigInteger()),
        sa.PrimaryKeyConstraint("offset"),
    )
    op.create_index(
        "events_by_id",
        "events",
        ["id"],
        unique=True,
        sqlite_where=sa.text("id IS NOT NULL"),
        postgresql_where=sa.text("id IS NOT NULL"),
    )
    op.create_index("events_by_source", "events", ["src", "dst"])
    op.create_table(
        "head",
        sa.Column("deployment", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("offset", sa.BigInteger(), nullable=False),
        sa.Column("events", sa.BigInteger(), nullable=False),
        sa.Column("labels", sa.BigInteger(), nullable=False),
        sa.Column("newest", sa.BigInteger()),
        sa.Column("live", sa.Boolean(), nullable=False),
        sa.Column("bipartite", sa.Boolean()),
        sa.Column("erasures", sa.BigInteger(), nullable=False),
        sa.Column("last_job", sa.BigInteger(), nullable=False),
        sa.Column("last_version", sa.BigInteger(), nullable=False),
        sa.Column("last_import", sa.BigInteger(), nullable=False),
        sa.Column("last_build", sa.BigInteger(), nullable=False),
        sa.Column("version", sa.Text()),
        sa.Column("build", sa.Text()),
        sa.PrimaryKeyConstraint("deployment"),
    )
    op.create_table(
        "imports",
        sa.Column("id", KEY, autoincrement=False, nullable=False),
        sa.Column("file", sa.Text(), nullable=False),
        sa.Column("fingerprint", sa.Text(), nullable=False),
        sa.Column("contents", sa.Text(), nullable=False),
        sa.Column("started", sa.BigInteger(), nullable=False),
        sa.Column("shift", sa.BigInteger(), nullable=False),
        sa.Column("rows_read", sa.BigInteger(), nullable=False),
        sa.Column("stored", sa.BigInteger(), nullable=False),
        sa.Column("finished", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "jobs",
        sa.Column("id", KEY, autoincrement=False, nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("request", sa.JSON(), nullable=False),
        sa.Column("created", sa.BigInteger(), nullable=False),
        sa.Column("started", sa.BigInteger()),
        sa.Column("finished", sa.BigInteger()),
        sa.Column("attempts", sa.BigInteger(), nullable=False),
        sa.Column("offset", sa.BigInteger()),
        sa.Column("erasures", sa.BigInteger()),
        sa.Column("progress", sa.JSON()),
        sa.Column("losses", sa.JSON()),
        sa.Column("version", sa.Text()),
        sa.Column("activated", sa.Boolean()),
        sa.Column("note", sa.Text()),
        sa.Column("metrics", sa.JSON()),
        sa.Column("error", sa.Text()),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "labels",
        sa.Column("offset", KEY, autoincrement=False, nullable=False),
        sa.Column("node", sa.BigInteger(), nullable=False),
        sa.Column("time", sa.BigInteger(), nullable=False),
        sa.Column("event", sa.BigInteger()),
        sa.Column("partner", sa.BigInteger(), nullable=False),
        sa.Column("value", sa.Text(), nullable=False),
        sa.Column("known", sa.BigInteger()),
        sa.Column("replaces", sa.Text()),
        sa.Column("imported", sa.BigInteger()),
        sa.PrimaryKeyConstraint("offset"),
    )
    op.create_index("labels_by_node", "labels", ["node", "time"])
    op.create_table(
        "leases",
        sa.Column("name", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("epoch", sa.BigInteger(), nullable=False),
        sa.Column("expires", sa.BigInteger(), nullable=False),
        sa.Column("report", sa.JSON()),
        sa.PrimaryKeyConstraint("name"),
    )
    op.create_table(
        "nodes",
        sa.Column("key", KEY, autoincrement=False, nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("destination", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("key"),
    )
    op.create_table(
        "versions",
        sa.Column("version", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("created", sa.BigInteger(), nullable=False),
        sa.Column("activated", sa.BigInteger()),
        sa.Column("trained_through", sa.BigInteger(), nullable=False),
        sa.Column("offset", sa.BigInteger(), nullable=False),
        sa.Column("config", sa.JSON(), nullable=False),
        sa.Column("metrics", sa.JSON(), nullable=False),
        sa.Column("pretrained", sa.Boolean(), nullable=False),
        sa.Column("snapshot", sa.Text()),
        sa.PrimaryKeyConstraint("version"),
    )
    op.execute(
        'INSERT INTO head (deployment, "offset", events, labels, live, erasures, last_job, last_version, '
        "last_import, last_build) "
        f"VALUES ('{secrets.token_hex(4)}', 0, 0, 0, false, 0, 0, 0, 0, 0)"
    )
