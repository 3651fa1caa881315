"""Makes or upgrades the tables, and refuses a database that cannot hold them."""

from pathlib import Path

from sqlalchemy import Connection, inspect, text
lazy from alembic import command, config

from app.errors import InvalidError
from app.sql.tables import metadata
from model.errors import check_format

FORMAT = 7  # the newest Alembic revision
MIGRATION_LOCK = 0x43504447


def needs_migrating(connection: Connection) -> bool:
    tables = set(inspect(connection).get_table_names())
    ours = {"head", "alembic_version"} <= tables
    if not ours and (taken := sorted(tables & {"alembic_version", *metadata.tables})):
        raise InvalidError(
            f"the database has another application's table {taken[0]}: give CPDG a database of its own, or a schema "
            "with ?options=-csearch_path=NAME in CPDG_DATABASE_URL"
        )
    if not ours and connection.dialect.name == "postgresql":
        encoding = connection.scalar(text("SHOW server_encoding"))
        if encoding not in ("UTF8", "SQL_ASCII"):
            raise InvalidError(f"the database's encoding is {encoding}, which cannot hold every id: create one in UTF8")
    found = int(connection.scalar(text("SELECT version_num FROM alembic_version")) or 0) if ours else 0
    check_format("the database", found, FORMAT)
    return found < FORMAT


def migrate(connection: Connection) -> None:
    if connection.dialect.name == "postgresql":
        connection.execute(text(f"SELECT pg_advisory_xact_lock({MIGRATION_LOCK})"))
    alembic = config.Config(attributes={"connection": connection})
    alembic.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
    command.upgrade(alembic, "head")
