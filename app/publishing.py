"""The steps by which a model becomes a version: it gets a name, then files, and then a row."""

from dataclasses import asdict, dataclass
from typing import Any, Self

from sqlalchemy import Connection

from app.events.expected import Expected
from app.events.times import now
from app.sql import versions
from app.sql.database import Database
from app.sql.head import BASE, lock_head, next_number
from app.storage import Snapshot, Storage
from model.inference import GraphState


@dataclass(frozen=True)
class Draft:
    """A version that is not in the database yet. Its state is as of this offset, after so many erasures."""

    name: str
    state: GraphState
    offset: int
    erasures: int

    @classmethod
    def named(cls, database: Database, state: GraphState, offset: int, erasures: int) -> Self:
        prefix = BASE if state.description.config.pretrain.base_only else "v"
        with database.write() as connection:
            number = next_number(connection, "last_base" if prefix == BASE else "last_version")
        return cls(f"{prefix}{number}", state, offset, erasures)

    def write_files(self, storage: Storage) -> Snapshot:
        storage.write(storage.model_file(self.name), self.state.dump_model())
        return storage.save_snapshot(self.name, self.state, self.offset, self.erasures)

    def register(self, connection: Connection, snapshot: Snapshot, report: dict[str, Any], *, pretrained: bool) -> None:
        head, model, fit = lock_head(connection), self.state.description, report.get("base")
        versions.add(
            connection,
            version=self.name,
            trained_through=(head.newest or now()) if fit else model.trained_through,
            offset=self.offset,
            ordered=self.offset,
            expected=asdict(Expected.of(model)),
            config=model.config.settings(),
            metrics=report | {"base": fit | {"erasures": self.erasures}} if fit else report,
            pretrained=pretrained,
            snapshot=snapshot.name if head.erasures == self.erasures else None,
        )
