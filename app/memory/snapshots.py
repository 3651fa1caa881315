"""A version's state, from its last snapshot and the log. Live records are never scanned to make one."""

from app.errors import NotFoundError
from app.memory.builds import WINDOW, apply_stretch
from app.sql import versions
from app.sql.database import Database
from app.sql.head import lock_head, read_head
from app.sql.log import CHUNK, Stretch, read_dataset, read_stretch
from app.storage import Snapshot, Storage
from model.predictor import Predictor
from model.state.table import Table


def restore(database: Database, storage: Storage, version: str, predictor: Predictor) -> tuple[Table, int, int]:
    """The state at the log's present end; that offset; and the number of erasures that it reflects."""
    with database.frozen() as connection:
        head, saved = read_head(connection), versions.get(connection, version).snapshot
    table, features = predictor.table(WINDOW), predictor.features.names
    try:
        if not saved:
            raise FileNotFoundError
        snapshot = Snapshot.named(saved)
        for records in storage.load_snapshot(version, snapshot):
            table.load(records)
    except FileNotFoundError:
        # As the trainer does, replay in time order. The result must be kept, as that order is not the log's.
        table, data = predictor.table(WINDOW), read_dataset(database, head.offset, features).in_time_order()
        apply_stretch(predictor, table, Stretch(data.events, data.labels))
        publish(database, storage, version, table, head.offset, head.erasures)
        return table, head.offset, head.erasures
    for start in range(snapshot.offset, head.offset, CHUNK):
        with database.read() as connection:
            stretch = read_stretch(connection, start, min(start + CHUNK, head.offset), features)
        apply_stretch(predictor, table, stretch)
    return table, head.offset, head.erasures


def publish(database: Database, storage: Storage, version: str, table: Table, offset: int, erasures: int) -> None:
    snapshot = storage.save_snapshot(version, table, offset, erasures)
    try:
        with database.write() as connection:
            counts = lock_head(connection).erasures == erasures
            saved = versions.get(connection, version).snapshot
            if counts := counts and (not saved or Snapshot.named(saved).offset <= offset):
                versions.set_snapshot(connection, version, snapshot.name)
    except NotFoundError:
        storage.remove(storage.root / version)
        return
    if counts:
        storage.drop_snapshots(version, (erasures, offset))
    else:
        storage.remove(storage.snapshots(version) / snapshot.name)


def renew(database: Database, storage: Storage, version: str, predictor: Predictor) -> None:
    publish(database, storage, version, *restore(database, storage, version, predictor))
