"""Which column plays which role in a catalogue: a file with a row for each node, whose other columns are attributes."""

import re

from app import limits
from app.errors import InvalidError
from app.events.files.mapping import Mapping
from app.events.files.names import ITEMS, USERS, plain, untyped
from app.events.files.options import Options
from app.events.files.raw_table import RawTable
from model.attributes import Side

OWN_COLUMNS = {"node", "time", "attributes", "hidden", "side"}  # as `cpdg export nodes` writes them
ID_NAMES = {"item": ITEMS, "user": USERS, None: ITEMS | USERS}
CODE = re.compile(r"(?:^|[\W_])(?i:id|code|sku|upc|ean|isbn|zip|no)$|[a-z](?:Id|ID|Code)$")


def map_catalogue(table: RawTable, options: Options, side: Side | None) -> Mapping:
    mapping, names = Mapping(table, side=side), [plain(name) for name in table.names]
    if not table.headed:
        raise InvalidError("a catalogue needs a header, which names the attributes")
    if {"node", "attributes"} <= set(names) <= OWN_COLUMNS:
        mapping.layout = "CPDG"
        mapping.roles = {"attributes_json" if name == "attributes" else name: [at] for at, name in enumerate(names)}
        return mapping
    candidates = [at for at, name in enumerate(names) if name in {*ID_NAMES[side], "id", "node", "nodeid"}]
    if not options.node and (len(candidates) == 1 or 0 in candidates):
        mapping.roles["node"], mapping.guessed = candidates[:1], {"node"}
    elif not options.node:
        raise InvalidError(f"name the column of the ids, with --node. {mapping.listing()}")
    mapping.assign(options, tuple(role for role in ("node", "time") if getattr(options, role)), ())
    if hidden := [at for at in mapping.unused_columns() if names[at] == "hidden"]:
        mapping.roles["hidden"] = hidden[:1]
    _choose_attributes(mapping, options)
    return mapping


def _choose_attributes(mapping: Mapping, options: Options) -> None:
    def named(option: str) -> set[int]:
        given, may_be_elsewhere = (
            getattr(options, option),
            options.optional_features or option in ("categories", "numbers"),
        )
        return set(mapping.find(option, given, may_be_elsewhere)) if given else set()

    texts, categories, numbers = map(named, ("text", "categories", "numbers"))
    chosen = named("attributes") | texts if options.attributes else set(mapping.unused_columns())
    for column in filter(chosen.__contains__, mapping.unused_columns()):
        name = untyped(mapping.table.names[column])
        if name in mapping.features:
            raise InvalidError(f"several columns are named {name!r}: choose with --attributes, by number")
        if name:  # A column with no name is a table's index.
            mapping.features[name] = column
        if column in texts:
            mapping.texts.add(name)
        elif column in numbers:
            mapping.numbers.add(name)
        elif column in categories or CODE.search(name):
            mapping.categories.add(name)
    if len(mapping.features) > limits.ATTRIBUTES:
        raise InvalidError(
            f"it has {len(mapping.features)} attributes, and the most is {limits.ATTRIBUTES}: choose with --attributes"
        )
