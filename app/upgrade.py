"""Brings the versions that an earlier release stored up to date. The database's own migrations are in sql/."""

from dataclasses import asdict

from upath import UPath

from app.events.expected import Expected
from app.sql import versions
from app.sql.database import Database
from app.sql.head import read_head
from app.storage import Storage
from model.archive import pack, unpack
from model.errors import DamagedError
from model.upgrade import upgraded_metrics, upgraded_model
lazy from model.description import ModelDescription


def upgrade_versions(database: Database, storage: Storage) -> None:
    """Rewrite each old version's files and report, and record what it expects of events."""
    with database.read() as connection:
        old = [version for version in versions.newest_first(connection) if version.expected is None]
        bipartite = read_head(connection).ids.bipartite
    for version in old:
        if version.pretrained:
            _rewrite(storage, storage.model_file(version.version, pretrained=True), bipartite)
        expected = _rewrite(storage, storage.model_file(version.version), bipartite)
        with database.write() as connection:
            changes = {"expected": expected and asdict(expected), "metrics": upgraded_metrics(version.metrics)}
            versions.change(connection, version.version, **changes)


def _rewrite(storage: Storage, file: UPath, bipartite: bool) -> Expected | None:
    """A damaged file is left for a later start, by when it may have been put back."""
    try:
        arrays, about = upgraded_model(*storage.read(file, unpack), bipartite=bipartite)
    except DamagedError:
        return None
    storage.write(file, pack(arrays, about))
    return Expected.of(ModelDescription.from_json(about["model"]))
