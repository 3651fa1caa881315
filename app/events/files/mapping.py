"""Which column plays which role. What is not clear is asked, never guessed."""

import fnmatch
from dataclasses import dataclass, field

from duckdb import DuckDBPyConnection

from app.errors import InvalidError
from app.events.files.names import DESTINATIONS, ITEMS, ROLES, SOURCES, USERS, plain
from app.events.files.options import Options
from app.events.files.sheet import Sheet

EVENT_KEYS = {"src", "dst", "time", "id", "features", "label", "field"}
UNIX_FROM = 10**8
MEANINGS = {"src": "source", "dst": "destination"}


@dataclass
class Mapping:
    sheet: Sheet
    layout: str = ""
    roles: dict[str, list[int]] = field(default_factory=dict)  # "packed" is a column of features as JSON
    features: dict[str, int] = field(default_factory=dict)
    categories: set[str] = field(default_factory=set)
    two_kinds: bool | None = None  # what the names say of whether sources and destinations differ in kind

    def name(self, column: int) -> str:
        return self.sheet.names[column] or str(column + 1)

    def find(self, option: str, given: str, optional: bool = False) -> list[int]:
        names, found = self.sheet.names, []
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
        if not self.sheet.headed:
            return f"The file has no header, so its columns go by number, 1 to {len(self.sheet.names)}"
        return f"The columns are: {', '.join(self.name(at) for at in range(len(self.sheet.names))[:40])}"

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
            matches = [at for at, name in enumerate(self.sheet.names) if plain(name) in known and at not in taken]
            if len(matches) > 1:
                both = "; for a date and a time of day, give both" * (role == "time")
                raise InvalidError(
                    f"{' and '.join(map(self.name, matches))} could each be the {MEANINGS.get(role, role)}: "
                    f"choose with --{role}{both}"
                )
            if matches:
                self.roles[role] = matches
        if missing := [role for role in required if role not in self.roles]:
            meanings = " and the ".join(MEANINGS.get(role, role) for role in missing)
            raise InvalidError(
                f"name the column of the {meanings}, with {', '.join(f'--{role}' for role in missing)}. "
                f"{self.listing()}"
            )

    def summary(self) -> dict[str, object]:
        used = {*self.features.values(), *(column for columns in self.roles.values() for column in columns)}
        roles = {
            role.replace("packed", "features"): ", ".join(map(self.name, columns))
            for role, columns in self.roles.items()
        }
        features = {"features": list(self.features)} if self.features else {}
        return {**roles, **features, "unused": [self.name(at) for at in range(len(self.sheet.names)) if at not in used]}


def map_events(duck: DuckDBPyConnection, sheet: Sheet, options: Options) -> Mapping:
    mapping, names = Mapping(sheet), [plain(name) for name in sheet.names]
    if names[:3] == ["userid", "itemid", "timestamp"] and names[4:5] == ["commaseparatedlistoffeatures"]:
        mapping.layout, mapping.features = "JODIE", {str(at - 4): at for at in range(4, len(names))}
    elif {"u", "i", "ts"} <= set(names):
        mapping.layout = "TGN"
    elif not sheet.headed and not (options.src or options.dst or options.time) and _is_snap(duck, len(names)):
        mapping.layout, mapping.two_kinds = "SNAP", False
        mapping.roles = {"src": [0], "dst": [1], "time": [len(names) - 1]}
        mapping.features = {"weight": 2} if len(names) == 4 else {}
    elif {"src", "dst"} <= set(sheet.names) <= EVENT_KEYS and (not sheet.delimiter or "features" in names):
        mapping.layout = "CPDG"
        mapping.roles = {
            role: [names.index(name)] for role, name in (("id", "id"), ("packed", "features")) if name in names
        }
    mapping.assign(options, ("src", "dst", "time", "label", "field", "id"), ("src", "dst", "time"))
    if mapping.roles["src"] == mapping.roles["dst"]:
        raise InvalidError("--src and --dst name the same column")

    if options.features is not None or options.categories:
        mapping.roles.pop("packed", None)
        mapping.features = {}
    for option in ("features", "categories"):
        for column in (
            mapping.find(option, given, options.optional_features) if (given := getattr(options, option)) else ()
        ):
            if [column] == mapping.roles.get("label"):
                raise InvalidError(
                    f"{mapping.name(column)} is the label, so as a feature it would give the answer away"
                )
            mapping.features[mapping.name(column)] = column
            mapping.categories |= {mapping.name(column)} if option == "categories" else set()

    src, dst = (names[mapping.roles[role][0]] for role in ("src", "dst"))
    if (src in USERS and dst in ITEMS) or (src in ITEMS and dst in USERS):
        mapping.two_kinds = True
    elif src in SOURCES and dst in DESTINATIONS:
        mapping.two_kinds = False
    return mapping


def map_labels(sheet: Sheet, options: Options) -> Mapping:
    mapping = Mapping(sheet)
    by_event = options.event or (not options.node and any(plain(name) in ROLES["event"] for name in sheet.names))
    subject = ("event",) if by_event else ("node", "time")
    mapping.assign(options, (*subject, "label", "known"), (*subject, "label"))
    return mapping


def _is_snap(duck: DuckDBPyConnection, width: int) -> bool:
    """Source, destination, perhaps a weight, and last the one column that looks like times."""
    if width not in (3, 4):
        return False
    values = "(SELECT * FROM cells LIMIT 1000)"

    def looks_like_times(at: int) -> bool:
        number = f"try_cast(replace(c{at}, ',', '.') AS DOUBLE)"
        dated = f"regexp_matches(c{at}, '^\\d{{1,4}}[-/.]\\d\\d?[-/.]\\d')"
        return bool(
            duck.sql(
                f"SELECT avg((coalesce({number} >= {UNIX_FROM}, false) OR {dated})::INT) > 0.9 FROM {values}"
            ).fetchall()[0][0]
        )

    def rises(at: int) -> bool:
        steps = (
            f"SELECT try_cast(c{at} AS DOUBLE) - lag(try_cast(c{at} AS DOUBLE)) OVER (ORDER BY row) AS step "
            f"FROM {values}"
        )
        return bool(
            duck.sql(f"SELECT min(step) >= 0 AND count(step) FILTER (step > 0) >= 20 FROM ({steps})").fetchall()[0][0]
        )

    timely = [at for at in range(width) if looks_like_times(at)]
    if len(timely) != 1:
        timely = [at for at in timely or range(width) if rises(at)]
    return timely == [width - 1]
