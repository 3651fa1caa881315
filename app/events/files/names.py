"""The column names that are recognised without being told."""

import re


def plain(name: str) -> str:
    return re.sub(r"[\W_]+", "", untyped(name).casefold())


def untyped(name: str) -> str:
    """RecBole's headers give each column's type, as in user_id:token."""
    return re.sub(r":(token|float)(_seq)?$", "", name.strip())


def _words(words: str) -> set[str]:
    return set(words.split())


def _with_ids(words: str) -> set[str]:
    return {word + ending for word in _words(words) for ending in ("", "id", "key", "code", "no", "number")}


USERS = _with_ids("user customer client buyer visitor member student reviewer shopper cardholder")
ITEMS = _with_ids("item product stock sku article movie merchant business venue location page song track") | {"asin"}
SOURCES = _with_ids("src source sender from fromnode srcnode sourcenode payer caller origin") | {"u"}
DESTINATIONS = _with_ids("dst dest destination target receiver recipient to tonode dstnode targetnode payee callee") | {
    "i"
}
TIMES = _words(
    "time timestamp ts t date datetime eventtime eventdate eventtimestamp createdat created occurredat sentat "
    "invoicedate orderdate ordertime orderedat transactiondate transactiontime purchasedate unixtime unixreviewtime"
)

ROLES = {
    "src": USERS | SOURCES,
    "dst": ITEMS | DESTINATIONS,
    "time": TIMES,
    "label": {"label", "statelabel"},
    "field": {"field"},  # A column named `kind` is often a feature, so only --kind makes it the kind.
    "node": USERS | SOURCES | _with_ids("node account"),
    "event": _with_ids("event"),
    "known": {"known", "knownat", "reported", "reportedat"},
}
# These names often mean something else, such as a sales channel or a warehouse.
VAGUE = _words("source origin from to target destination location page business stock member client")
HINTS = {"src": USERS | {"email", "account"}, "dst": ITEMS - VAGUE}
NOT_NOUNS = _words("id uuid key code no number name hash node src dst from to")
KNOWN = set().union(*ROLES.values())


def _parts(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Za-z][a-z]*", name)]


def noun_in(name: str) -> str:
    """What a column of ids holds, such as "customer" for CustomerID. It is empty where the name does not tell."""
    noun = " ".join(word for word in _parts(untyped(name).rpartition(".")[2]) if word not in NOT_NOUNS)
    return noun if 2 < len(noun) <= 40 and name.isascii() else ""


def hints_at(role: str, name: str) -> bool:
    """Whether a word in the name suggests this role, as in "Lineitem sku"."""
    return not HINTS[role].isdisjoint(_parts(name))


def implies_seconds(name: str) -> bool:
    """Whether small numbers under this name can be taken for seconds."""
    name = plain(name)
    return name in ("", "t", "ts") or bool(re.search("time|sec", name) and not re.search("step|min|hour|day", name))


def is_header(cells: list[str]) -> bool:
    """Two known names, and not so many other words or numbers that it is more likely a title or a row."""
    names = [plain(cell) for cell in cells if cell.strip()]
    return len(KNOWN.intersection(names)) >= 2 and not any(name[:1].isdigit() for name in names[:3])
