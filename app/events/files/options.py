"""What a user can say about a file."""

from dataclasses import dataclass, replace
from typing import Literal

from model.numbers import DecimalMark

DateOrder = Literal["dmy", "mdy", "ymd"]


@dataclass(frozen=True)
class Options:
    """Columns go by name in any letter case, or by number from 1. Several are separated by commas."""

    src: str | None = None
    dst: str | None = None
    time: str | None = None
    label: str | None = None
    field: str | None = None
    kind: str | None = None
    features: str | None = None
    categories: str | None = None
    numbers: str | None = None
    id: str | None = None
    node: str | None = None
    event: str | None = None
    known: str | None = None
    text: str | None = None
    attributes: str | None = None
    task: str | None = None  # the name of a task, and not of a column
    of_kind: str | None = None  # the same, of a kind
    from_start: bool = False
    no_dst: bool = False
    bipartite: bool | None = None
    where: str | None = None
    date_order: DateOrder | None = None
    time_format: str | None = None
    decimal: DecimalMark | None = None
    delimiter: str | None = None
    quote: str | None = None
    sheet: str | None = None
    encoding: str = "utf-8-sig"
    skip_bad_rows: bool = False
    optional_features: bool = False  # a second file need not have the first one's

    def beside_events(self) -> Options:
        """The options for labels or a catalogue, given beside a file of events. These apply only to the events."""
        return replace(self, time=None, label=None, where=None, sheet=None)

    @property
    def columns_mentioned(self) -> str:
        roles = (self.src, self.dst, self.time, self.label, self.field, self.kind, self.id, self.node, self.event)
        others = (self.known, self.features, self.categories, self.numbers, self.text, self.attributes, self.where)
        return " ".join(filter(None, (*roles, *others)))
