"""Reads numbers as people write them. Files, HTTP and training all use these rules."""

import math
import re
from typing import Literal

DecimalMark = Literal["point", "comma"]

MOSTLY = 0.9  # A feature is numeric when at least this share of its values are numbers.
EXACT_DIGITS = 15  # A float cannot hold every whole number that is longer.
FLAGS = {"true": 1.0, "false": 0.0}
SPREADSHEET_ERRORS = ("#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!")
MISSING = ("", "na", "n/a", "nan", "null", "none", "\\n", "-", *SPREADSHEET_ERRORS)

CURRENCIES = (
    "USD|EUR|GBP|JPY|CNY|CHF|CAD|AUD|NZD|HKD|SGD|SEK|NOK|DKK|PLN|CZK|HUF|RON|TRY|RUB|UAH|INR|IDR|KRW|THB|MYR|PHP|VND|"
    "TWD|BRL|MXN|ARS|CLP|COP|ZAR|NGN|KES|EGP|AED|SAR|ILS"
)
DECORATION = re.compile(rf"^(?:{CURRENCIES})|(?:{CURRENCIES})$|R\$|[$€£¥₹₩%\s'’]")
ACCOUNTANTS_NEGATIVE = re.compile(r"^\((.*)\)$|^(.*\d)-$")
MARKS: dict[DecimalMark, tuple[str, str]] = {"point": (".", ","), "comma": (",", ".")}
PATTERNS = {
    name: re.compile(
        rf"[-+]?(\d*|[1-9]\d{{0,2}}([{group}]\d{{2,3}})*[{group}]\d{{3}})([{decimal}]\d*)?([eE][-+]?\d+)?", re.ASCII
    )
    for name, (decimal, group) in MARKS.items()
}
PLAIN = re.compile(r"[-+]?[0-9]+(\.[0-9]+)?")


def is_missing(text: str) -> bool:
    """Whether this text, in a numeric feature, says that there is no value."""
    return text.strip().lower() in MISSING


def read_with_mark(text: str, mark: DecimalMark) -> float | None:
    """The number in a text that uses this decimal mark, or None if there is none."""
    text = text.strip()
    if (flag := FLAGS.get(text.lower())) is not None:
        return flag
    bare = ACCOUNTANTS_NEGATIVE.sub(r"-\1\2", DECORATION.sub("", text.replace("\u2212", "-")))
    if not PATTERNS[mark].fullmatch(bare):
        return None
    decimal, group = MARKS[mark]
    try:
        number = float(bare.replace(group, "").replace(decimal, "."))
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def read_plain(text: str) -> float | None:
    """The number in a text that has only a sign, digits and a decimal point."""
    return float(text) if PLAIN.fullmatch(text) else None


def read_number(text: str) -> float | None:
    """The number in a text that stands alone. It is None for "1,950", which the two decimal marks read differently."""
    point, comma = read_with_mark(text, "point"), read_with_mark(text, "comma")
    if point is None or comma is None:
        return comma if point is None else point
    return point if point == comma or PLAIN.fullmatch(text.strip()) else None
