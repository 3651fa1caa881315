"""A version's state, from its last snapshot and the log. Live records are never scanned to make one."""

from typing import NamedTuple

from app.errors import NotFoundError
from app.memory.builds import WINDOW, read_step
from app.sql import versions
from app.sql.database import BULK, Database
from app.sql.head import lock_head, read_head
from app.sql.log import CHUNK, read_dataset
from app.storage import Snapshot, Storage
from model.errors import DamagedError
from model.labels.known import apply_log, replayed
from model.predictor import Predictor
from model.state.table import Table


class State(NamedTuple):
    table: Table
    offset: int
    erasures: int  # how many the log had seen
    ordered: int  # Events up to this offset were applied in time order, and the rest as they came.
    live: bool


def newest_time(table: Table) -> int:
    seen = table.traces["last"][table.traces["count"] > 0]
    return int(seen.max()) if len(seen) else 0


def restore(database: Database, storage: Storage, name: str, predictor: Predictor, *, in_order: bool = False) -> State:
    """The state at the log's present end. With `in_order`, late events cost a replay of the whole log."""
    with database.frozen() as connection:
        head, version = read_head(connection), versions.get(connection, name)
    table = predictor.table(WINDOW)
    try:
        if not version.snapshot or (in_order and head.late > version.ordered):
            raise DamagedError("there is no snapshot to start from")
        snapshot = Snapshot.named(version.snapshot)
        for records in storage.load_snapshot(name, snapshot):
            table.load(records)
    except DamagedError:
        table = replayed(
            predictor, predictor.table(WINDOW), read_dataset(database, head.offset, predictor.features.names)
        )
        publish(database, storage, name, state := State(table, head.offset, head.erasures, head.offset, head.live))
        return state
    newest = newest_time(table)
    for start in range(snapshot.offset, head.offset, CHUNK):
        with database.read(BULK) as connection:
            stretch, newest = read_step(connection, predictor, start, min(start + CHUNK, head.offset), newest)
        apply_log(predictor, table, stretch.events, stretch.labels)
    return State(table, head.offset, head.erasures, version.ordered, head.live)


def publish(database: Database, storage: Storage, name: str, state: State) -> None:
    """Keep the state as the version's snapshot, unless the log was rewritten or a better one was kept meanwhile."""
    snapshot = storage.save_snapshot(name, state.table, state.offset, state.erasures)
    try:
        with database.write() as connection:
            erasures, version = lock_head(connection).erasures, versions.get(connection, name)
            theirs = (version.ordered, Snapshot.named(version.snapshot).offset) if version.snapshot else (0, 0)
            if counts := erasures == state.erasures and theirs <= (state.ordered, state.offset):
                versions.change(connection, name, snapshot=snapshot.name, ordered=state.ordered)
    except NotFoundError:
        storage.remove(storage.root / name)
        return
    if superseded := version.snapshot if counts else snapshot.name:
        storage.remove(storage.snapshots(name) / superseded)
    if counts:
        storage.drop_snapshots(name, (state.erasures, state.offset))


def renew(database: Database, storage: Storage, name: str, predictor: Predictor) -> None:
    publish(database, storage, name, restore(database, storage, name, predictor))
