"""Gives events a kind, and nodes attributes."""

import sqlalchemy as sa
from alembic import op

revision = "4"
down_revision = "3"


def upgrade() -> None:
    key, has_kind = sa.BigInteger().with_variant(sa.Integer(), "sqlite"), sa.text("kind IS NOT NULL")
    op.add_column("events", sa.Column("kind", sa.Text()))
    op.create_index("events_by_kind", "events", ["src", "kind"], sqlite_where=has_kind, postgresql_where=has_kind)
    op.add_column("head", sa.Column("described", sa.BigInteger(), nullable=False, server_default="0"))
    op.create_table(
        "attribute_changes",
        sa.Column("offset", key, primary_key=True, autoincrement=False),
        sa.Column("node", sa.BigInteger(), nullable=False),
        sa.Column("time", sa.BigInteger(), nullable=False),
        sa.Column("attributes", sa.Text()),
        sa.Column("hidden", sa.Boolean()),
        sa.Column("side", sa.Text()),
        sa.Column("imported", sa.BigInteger()),
    )
    op.create_index("attribute_changes_by_node", "attribute_changes", ["node"])
    op.create_table(
        "catalogue",
        sa.Column("node", key, primary_key=True, autoincrement=False),
        sa.Column("attributes", sa.Text()),
        sa.Column("hidden", sa.Boolean(), nullable=False),
        sa.Column("side", sa.Text()),
        sa.Column("time", sa.BigInteger(), nullable=False),
        sa.Column("offset", sa.BigInteger(), nullable=False),
    )
    op.create_index("catalogue_by_offset", "catalogue", ["offset"])
