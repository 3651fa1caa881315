"""Notes a trim of the log that is not finished."""

import sqlalchemy as sa
from alembic import op

revision = "6"
down_revision = "5"


def upgrade() -> None:
    op.add_column("head", sa.Column("trimming", sa.Boolean(), nullable=False, server_default=sa.false()))
