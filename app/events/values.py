"""The one reading of an id, a class and a name, for files and for HTTP."""

import re
import unicodedata
from collections.abc import Callable, Collection

from app.errors import InvalidError
from model.ids import ITEM, USER
from model.numbers import FLAGS, read_plain

Role = str  # the key of an event or a label that a value stands under, such as "src" or "label"
Stored = Callable[[Role, set[str]], set[str]]  # Which of these values the log holds exactly as they are written.

SPACES = " \t\r\n\u00a0"
PLACEHOLDERS = ("", "null", "nan", "n/a", "#n/a", "\\n")
MANY = 10
# Every value that is read as anything but itself matches this, so a file need only look at those.
SUSPECT = r"(?i)[.,]0+($|\|)|e\+\d|^(null|nan|na|#?n/a|\\n|true|false)$"

PART = rf"(^|\||^{USER}|^{ITEM}){{}}(?=$|\|)"  # An event's id may join several columns with bars.
SAVED_AS_FLOAT = re.compile(PART.format(r"(0|-?[1-9]\d{0,255})\.00?"))
ROUNDED = re.compile(PART.format(r"\d([.,]\d+)?[eE]\+\d\d"))
LARGEST_EXACT = 2**53  # of the whole numbers that a float holds
WHOLE_CLASS = re.compile(r"^(-?\d+)[.,]0+$")


def is_odd(text: str) -> bool:
    """Whether an id might be read as anything but itself. It is far quicker than reading it."""
    return ".0" in text or "+" in text or text != text.strip(SPACES) or text.lower() in PLACEHOLDERS


def any_odd(texts: Collection[str]) -> bool:
    """Whether any of these ids is odd. With many, one look at them all for an odd character is quicker."""
    if len(texts) < MANY:
        return any(map(is_odd, texts))
    joined = "\0".join(texts)
    if any(mark in joined for mark in (".0", "+", *SPACES)):
        return any(map(is_odd, texts))
    return not set(PLACEHOLDERS).isdisjoint(joined.lower().split("\0"))


def read_id(text: str) -> str | None:
    """None if the text stands for no id. A table with gaps often saves the id 501 as 501.0."""
    text = text.strip(SPACES)
    if text.lower() in PLACEHOLDERS:
        return None
    as_float = SAVED_AS_FLOAT.search(text) if ".0" in text else None
    if ("+" in text and ROUNDED.search(text)) or (as_float and abs(int(as_float[2])) > LARGEST_EXACT):
        raise ValueError(
            f"a spreadsheet has rounded ids such as {text}, which merges different ones: export the column as text"
        )
    return SAVED_AS_FLOAT.sub(r"\1\2", text) if as_float else text


def read_class(text: str) -> str | None:
    """None if the text stands for no label."""
    text = text.strip(SPACES)
    if text.lower() in PLACEHOLDERS or text == "NA":
        return None
    return text.lower() if text.lower() in FLAGS else WHOLE_CLASS.sub(r"\1", text)


def readings(role: Role, texts: Collection[str], stored: Stored) -> dict[str, str | ValueError | None]:
    """What each text means, for those that do not simply mean themselves. One that is stored already does."""
    if role != "label" and not any_odd(texts):
        return {}
    read, changed = read_class if role == "label" else read_id, dict[str, str | ValueError | None]()
    for text in texts if role == "label" else filter(is_odd, texts):
        try:
            if (value := read(text)) != text:
                changed[text] = value
        except ValueError as error:
            changed[text] = error
    kept = stored(role, set(changed)) if changed else ()
    return {text: value for text, value in changed.items() if text not in kept}


def required(role: Role, text: str, reading: str | ValueError | None) -> str:
    if isinstance(reading, str):
        return reading
    raise InvalidError(f"{role}: {reading or f'{text!r} stands for no value, as it does in a file'}")


def nothing_stored(role: Role, texts: set[str]) -> set[str]:
    return set()


def loosely(name: str) -> str:
    """The name without case, spaces or punctuation. Two names that differ only in those are near misses.

    Numbers stay whole, and so does a sign at either end: -1 is not 1, and A- is not A.
    """
    name = unicodedata.normalize("NFKC", name).strip(SPACES).casefold()
    if read_plain(name) is not None:
        return name
    letters = "".join(letter for letter in name if unicodedata.category(letter)[0] not in "PZC")
    return "-" * name.startswith("-") + letters + "-" * name.endswith("-") if letters else name


def near_miss(name: str, known: str) -> str:
    return f"{name!r} differs only in case, spaces or punctuation from the known {known!r}: write that, or another name"
