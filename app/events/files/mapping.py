"""Which column plays which role. What is not clear is asked, never guessed."""

import fnmatch
from collections.abc import Iterable
from dataclasses import dataclass, field

from duckdb import DuckDBPyConnection

from app.errors import InvalidError
from app.events.files.layouts import is_snap
from app.events.files.names import (
    DESTINATIONS,
    ITEMS,
    KNOWN,
    ROLES,
    SOURCES,
    USERS,
    VAGUE,
    hints_at,
    noun_in,
    plain,
    untyped,
)
from app.events.files.options import Options
from app.events.files.raw_table import RawTable
from app.events.files.structured import inner_keys
from app.events.schema import Event
from model.attributes import Side
from model.events import TAGS

EVENT_KEYS = {*Event.__annotations__, "known"}
ROWS_SAMPLED = 100
MEANINGS = {"src": "source", "dst": "destination"}


@dataclass
class Mapping:
    table: RawTable
    layout: str = ""
    roles: dict[str, list[int]] = field(default_factory=dict)  # "features_json" is a column of features as JSON
    features: dict[str, int] = field(default_factory=dict)
    categories: set[str] = field(default_factory=set)
    numbers: set[str] = field(default_factory=set)
    guessed: set[str] = field(default_factory=set)  # the roles that no option named
    two_kinds: bool | None = None  # what the names say of whether sources and destinations differ in kind
    # In a catalogue, `features` are the attributes.
    side: Side | None = None
    texts: set[str] = field(default_factory=set)

    @property
    def is_catalogue(self) -> bool:
        return "node" in self.roles and "label" not in self.roles

    def name(self, column: int) -> str:
        return self.table.names[column] or str(column + 1)

    def guesses(self, roles: Iterable[str]) -> str:
        """Sentences to end a refusal that is about these roles."""
        return "".join(
            f". Column {self.name(self.roles[role][0])} was guessed to be the {MEANINGS.get(role, role)}: "
            f"if it is not, name another with --{role}"
            for role in roles
            if role in self.guessed
        )

    def find(self, option: str, given: str, optional: bool = False) -> list[int]:
        names, found = self.table.names, []
        for wanted in [given] if given in names else [part.strip() for part in given.split(",")]:
            matches = (
                [at for at, name in enumerate(names) if name == wanted]
                or [at for at, name in enumerate(names) if name and plain(name) == plain(wanted) and "*" not in wanted]
                or [at for at in range(len(names)) if wanted == str(at + 1)]
            )
            if len(matches) > 1:
                raise InvalidError(
                    f"several columns are named {wanted!r}: give --{option} one by number: {[at + 1 for at in matches]}"
                )
            matches = matches or [
                at for at, name in enumerate(names) if name and fnmatch.fnmatch(name.lower(), wanted.lower())
            ]
            if not matches and not optional:
                raise InvalidError(f"--{option}: there is no column {wanted!r}. {self.listing()}")
            found += matches
        return found

    def listing(self) -> str:
        if not self.table.headed:
            return f"The file has no header, so its columns go by number, 1 to {len(self.table.names)}"
        return f"The columns are: {', '.join(self.name(at) for at in range(len(self.table.names))[:40])}"

    def assign(self, options: Options, roles: tuple[str, ...], required: tuple[str, ...]) -> None:
        for role in roles:
            if given := getattr(options, role):
                self.roles[role] = self.find(role, given)
                if len(self.roles[role]) > 1 and role not in ("id", "time"):
                    raise InvalidError(f"--{role} takes one column")
        taken = {column for role, columns in self.roles.items() if role != "id" for column in columns}
        for role in roles:
            if role in self.roles:
                continue
            known = ROLES.get(role, ())
            matches = [at for at, name in enumerate(self.table.names) if plain(name) in known and at not in taken]
            if len(matches) > 1:
                both = "; for a date and a time of day, give both" if role == "time" else ""
                raise InvalidError(
                    f"{' and '.join(map(self.name, matches))} could each be the {MEANINGS.get(role, role)}: "
                    f"choose with --{role}{both}"
                )
            if matches:
                self.roles[role] = matches
                self.guessed.add(role)
        if missing := [role for role in required if role not in self.roles]:
            meanings = " and the ".join(MEANINGS.get(role, role) for role in missing)
            flags = ", ".join(f"--{role}" for role in missing)
            no_dst = ". If the events have no destination, add --no-dst" if "dst" in missing else ""
            raise InvalidError(f"name the column of the {meanings}, with {flags}. {self.listing()}{no_dst}")

    @property
    def sides(self) -> tuple[str, str]:
        """What the file calls a source and a destination, where its columns' names tell."""
        source, destination = (noun_in(self.name(self.roles[end][0])) if end in self.roles else "" for end in MEANINGS)
        return source, destination

    def unused_columns(self) -> list[int]:
        used = {*self.features.values(), *(column for columns in self.roles.values() for column in columns)}
        return [at for at in range(len(self.table.names)) if at not in used]

    def summary(self) -> dict[str, object]:
        roles = {role.removesuffix("_json"): ", ".join(map(self.name, columns)) for role, columns in self.roles.items()}
        features = {"attributes" if self.is_catalogue else "features": list(self.features)} if self.features else {}
        return {**roles, **features, "unused": list(map(self.name, self.unused_columns()))}


def map_events(duck: DuckDBPyConnection, table: RawTable, options: Options) -> Mapping:
    mapping, names = Mapping(table), [plain(name) for name in table.names]
    ends = ("src",) if options.no_dst else ("src", "dst")
    if options.no_dst and options.dst:
        raise InvalidError("--dst names a destination, but this log has none (--no-dst)")
    if names[:3] == ["userid", "itemid", "timestamp"] and names[4:5] == ["commaseparatedlistoffeatures"]:
        mapping.layout, mapping.features = "JODIE", {str(at - 4): at for at in range(4, len(names))}
    elif {"u", "i", "ts"} <= set(names):
        mapping.layout = "TGN"
    elif (
        not table.headed
        and not (options.src or options.dst or options.time or options.no_dst)
        and is_snap(duck, len(names))
    ):
        mapping.layout, mapping.guessed = "SNAP", {"src", "dst", "time"}
        mapping.roles = {"src": [0], "dst": [1], "time": [len(names) - 1]}
        mapping.features = {"weight": 2} if len(names) == 4 else {}
    elif {*ends} <= set(table.names) <= EVENT_KEYS and (not table.delimiter or "features" in names):
        mapping.layout = "CPDG"
        own_roles = {"id": "id", "features_json": "features"}
        own_roles |= {"task": "task", "known": "known"} if "label" in names else {}
        as_features = ",".join(filter(None, (options.features, options.categories, options.numbers)))
        is_feature = (
            as_features and "kind" in names and names.index("kind") in mapping.find("features", as_features, True)
        )
        own_roles |= {} if is_feature else {"kind": "kind"}
        mapping.roles = {role: [names.index(name)] for role, name in own_roles.items() if name in names}
    try:
        mapping.assign(options, (*ends, "time", "label", *TAGS, "id"), (*ends, "time"))
    except InvalidError as error:
        paths = [path for column in mapping.unused_columns() for path in _paths_into(duck, mapping, column)]
        hint = f". A path reaches into JSON: {', '.join(paths[:20])}" if paths else ""
        raise InvalidError(f"{error}{hint}") from None
    if mapping.roles["src"] == mapping.roles.get("dst"):
        raise InvalidError("--src and --dst name the same column")
    _choose_features(mapping, options)
    _refuse_objects(duck, mapping)

    chosen = (mapping.name(mapping.roles[role][0]) if role in mapping.roles else "" for role in ("src", "dst"))
    src, dst = (plain(path) if plain(path) in KNOWN else plain(path.rpartition(".")[2]) for path in chosen)
    if options.no_dst or (src in SOURCES and dst in DESTINATIONS):
        mapping.two_kinds = False
        return mapping
    _refuse_vague_guesses(mapping)
    if (src in USERS and dst in ITEMS) or (src in ITEMS and dst in USERS):
        mapping.two_kinds = True
    return mapping


def _choose_features(mapping: Mapping, options: Options) -> None:
    if options.features is not None or options.categories or options.numbers:
        mapping.roles.pop("features_json", None)
        mapping.features = {}
    for option, typed in (("features", set[str]()), ("categories", mapping.categories), ("numbers", mapping.numbers)):
        given = getattr(options, option)
        for column in mapping.find(option, given, options.optional_features) if given else ():
            name = mapping.name(column)
            if [column] == mapping.roles.get("label"):
                raise InvalidError(f"{name} is the label, so as a feature it would give the answer away")
            name = name if name in given else untyped(name)
            mapping.features[name] = column
            typed.add(name)


def _paths_into(duck: DuckDBPyConnection, mapping: Mapping, column: int) -> list[str]:
    return [f"{mapping.name(column)}.{key}" for key in inner_keys(duck, column, ROWS_SAMPLED)]


def _refuse_objects(duck: DuckDBPyConnection, mapping: Mapping) -> None:
    """A whole JSON object is neither an id nor a feature."""
    chosen = [
        (role, column) for role, columns in mapping.roles.items() if role != "features_json" for column in columns
    ]
    for option, column in [*chosen, *(("features", column) for column in mapping.features.values())]:
        if paths := ", ".join(_paths_into(duck, mapping, column)[:20]):
            raise InvalidError(f"{mapping.name(column)} holds JSON objects: give --{option} a path into them: {paths}")


def _refuse_vague_guesses(mapping: Mapping) -> None:
    """A vague name is taken only if no other column looks the part, and the other end's name is not vague too."""
    vague = [
        role
        for role in ("src", "dst")
        if role in mapping.guessed and plain(mapping.name(mapping.roles[role][0])) in VAGUE
    ]
    unused = list(map(mapping.name, mapping.unused_columns()))
    if any(hints_at(role, name) for role in vague for name in unused) or (len(vague) == 2 and unused):
        guesses = " and ".join(f"{mapping.name(mapping.roles[role][0])} as the {MEANINGS[role]}" for role in vague)
        options = " and ".join(f"--{role}" for role in vague)
        raise InvalidError(f"taking {guesses} is only a guess: choose with {options}. {mapping.listing()}")


def map_labels(table: RawTable, options: Options) -> Mapping:
    mapping = Mapping(table)
    by_event = options.event or (not options.node and any(plain(name) in ROLES["event"] for name in table.names))
    subject = ("event",) if by_event else ("node", "time")
    mapping.assign(options, (*subject, "label", "known"), (*subject, "label"))
    if tasks := [column for column in mapping.unused_columns() if plain(table.names[column]) == "task"]:
        mapping.roles["task"] = tasks[:1]
    return mapping
