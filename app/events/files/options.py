"""What a user can say about a file."""

from dataclasses import dataclass
from typing import Literal

DateOrder = Literal["dmy", "mdy", "ymd"]
Decimal = Literal["point", "comma"]


@dataclass(frozen=True)
class Options:
    """Columns go by name in any letter case, or by number from 1. Several are separated by commas."""

    src: str | None = None
    dst: str | None = None
    time: str | None = None
    label: str | None = None
    field: str | None = None
    features: str | None = None
    categories: str | None = None
    id: str | None = None
    node: str | None = None
    event: str | None = None
    known: str | None = None
    bipartite: bool | None = None
    where: str | None = None
    date_order: DateOrder | None = None
    time_format: str | None = None
    decimal: Decimal | None = None
    encoding: str = "utf-8-sig"
    skip_bad_rows: bool = False
    optional_features: bool = False  # a second file need not have the first one's
