"""Brings the versions that an earlier release stored up to date. The database's own migrations are in sql/."""

from dataclasses import asdict

from app.events.expected import Expected
from app.sql import versions
from app.sql.database import Database
from app.storage import Storage
from model.archive import pack, unpack
from model.errors import DamagedError
from model.features import FeatureEncoder
from model.upgrade import upgraded


def upgrade_versions(database: Database, storage: Storage) -> None:
    """Rewrite their files, which held text values in the clear, and record what each expects of events."""
    with database.read() as connection:
        old = [version for version in versions.newest_first(connection) if version.expected is None]
    for version in old:
        expected: Expected | None = None
        for pretrained in (True, False)[not version.pretrained :]:
            file = storage.model_file(version.version, pretrained=pretrained)
            try:
                arrays, about = storage.read(file, unpack)
            except DamagedError:
                expected = None
                continue
            storage.write(file, pack(arrays, about := upgraded(about)))
            classes = about["question"]["classes"] if about["question"] else []
            expected = Expected.of(FeatureEncoder(**about["features"]), classes)
        if expected:
            with database.write() as connection:
                versions.change(connection, version.version, expected=asdict(expected))
