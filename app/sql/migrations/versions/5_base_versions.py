"""Counts versions of the base model, and keeps the time that a trial event was sent with."""

import sqlalchemy as sa
from alembic import op

revision = "5"
down_revision = "4"


def upgrade() -> None:
    op.add_column("head", sa.Column("last_base", sa.BigInteger(), nullable=False, server_default="0"))
    op.add_column("head", sa.Column("lost_version", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.add_column("events", sa.Column("sent_time", sa.BigInteger()))
