"""A version's memory, from its last snapshot and the log. Live records are never scanned to make one."""

from typing import NamedTuple

from app.errors import NotFoundError
from app.memory.builds import WINDOW
from app.memory.changes import read_change
from app.sql import versions
from app.sql.database import BULK, Database
from app.sql.head import lock_head, read_head
from app.sql.log import CHUNK, read_dataset
from app.storage import Snapshot, Storage
from model.errors import DamagedError
from model.inference import GraphState


class Restored(NamedTuple):
    """Memory as of one offset of the log."""

    graph: GraphState
    offset: int
    erasures: int  # how many the log had seen
    ordered: int  # Events up to this offset were applied in time order, and the rest as they came.
    live: bool
    described: int


def restore(database: Database, storage: Storage, name: str, model: GraphState, *, in_order: bool = False) -> Restored:
    """Memory at the log's present end. With `in_order`, late events cost a replay of the whole log."""
    with database.frozen() as connection:
        head, version = read_head(connection), versions.get(connection, name)
    snapshot = Snapshot.named(version.snapshot) if version.snapshot else None
    is_outdated = in_order and head.late > version.ordered
    graph = _load(storage, name, snapshot, model) if snapshot and not is_outdated else None
    if not snapshot or not graph:
        graph = model.emptied(WINDOW)
        graph.update(read_dataset(database, head.offset, model.description.features.names).in_time_order(), waiting={})
        replayed = Restored(graph, head.offset, head.erasures, head.offset, head.live, head.described)
        publish(database, storage, name, replayed)
        return replayed
    for start in range(snapshot.offset, head.offset, CHUNK):
        with database.read(BULK) as connection:
            change = read_change(connection, model.description, start, min(start + CHUNK, head.offset), graph.newest)
        change.apply_to(graph)
    return Restored(graph, head.offset, head.erasures, version.ordered, head.live, head.described)


def _load(storage: Storage, name: str, snapshot: Snapshot, model: GraphState) -> GraphState | None:
    """None if the snapshot is damaged. Memory can then be made again from the log."""
    graph = model.emptied(WINDOW)
    try:
        storage.load_snapshot(name, snapshot, graph)
    except DamagedError:
        return None
    return graph


def publish(database: Database, storage: Storage, name: str, restored: Restored) -> None:
    """Keep this as the version's snapshot, unless the log was rewritten or a better one was kept meanwhile."""
    snapshot = storage.save_snapshot(name, restored.graph, restored.offset, restored.erasures)
    try:
        with database.write() as connection:
            erasures, version = lock_head(connection).erasures, versions.get(connection, name)
            theirs = (version.ordered, Snapshot.named(version.snapshot).offset) if version.snapshot else (0, 0)
            is_kept = erasures == restored.erasures and theirs <= (restored.ordered, restored.offset)
            if is_kept:
                versions.change(connection, name, snapshot=snapshot.name, ordered=restored.ordered)
    except NotFoundError:  # The version has been pruned.
        storage.remove(storage.root / name)
        return
    if superseded := version.snapshot if is_kept else snapshot.name:
        storage.remove(storage.snapshots(name) / superseded)
    if is_kept:
        storage.drop_snapshots(name, (restored.erasures, restored.offset))


def renew(database: Database, storage: Storage, name: str, model: GraphState) -> None:
    publish(database, storage, name, restore(database, storage, name, model))
