"""How one version reads attributes. It knows values only by their hashes, so that its file holds nobody's text."""

import bisect
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from functools import cached_property, lru_cache
from typing import Literal, NamedTuple, Self

import numpy as np
from xxhash import xxh3_64_intdigest

from model.attributes import Attributes, Scalar, Value, as_text, elements
from model.compiled import kernel
from model.content.tables import MOST_TERMS, TOPICS
from model.events import NOTHING, Array
from model.index import KeyIndex
from model.numbers import read_plain

# Chinese and Japanese are written with no spaces, so each of their characters counts as a word.
WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\W_\u3040-\u30ff\u3400-\u9fff]{2,}")
MOST_WORDS = 200  # that are read of one text
RANGES, WIDE_RANGE = 16, 4  # A number falls in one of so many ranges, and in a wider one made of so many of those.
LARGEST = 1e9


@lru_cache(2**16)
def _hash(text: str) -> int:
    return xxh3_64_intdigest(text.encode()) >> 2


def words_in(text: str) -> list[str]:
    return WORD.findall(unicodedata.normalize("NFKC", text).casefold())[:MOST_WORDS]


def as_number(value: Value | None) -> float | None:
    if isinstance(value, str):
        return read_plain(value)
    return None if value is None or isinstance(value, list | bool) else value


@dataclass(frozen=True)
class Attribute:
    """What training found out about one attribute."""

    name: str
    type: Literal["number", "category", "text"]
    edges: list[float]  # between a number's ranges
    spread: float  # a number's usual size
    commonest: list[int]  # the hashes of a category's commonest values
    of_destinations: float  # the share of destinations among the nodes in events that have it

    def terms(self, value: Value) -> Iterator[int]:
        """Hashes. A category of several words is like those that share some."""
        salt = _hash(self.name)
        for each in elements(value):
            if self.type == "number":
                if (number := as_number(each)) is not None:
                    place = bisect.bisect_left(self.edges, number)
                    yield from (salt + place, salt - 1 - place // WIDE_RANGE)
                continue
            words = words_in(as_text(each))
            if self.type == "category":
                yield salt + category_hash(each)
            if self.type == "text" or len(words) > 1:
                yield from (salt - _hash(word) for word in words)

    def value(self, given: Value | None) -> float:
        """For a classifier: a number in its spread, or a category's place among the commonest. NaN if it is missing."""
        if self.type == "number":
            number = as_number(given)
            return np.nan if number is None else min(max(number / self.spread, -LARGEST), LARGEST)
        if self.type == "text" or given is None or given == []:
            return np.nan
        hashes = [category_hash(each) for each in elements(given)]
        return min(
            (self.commonest.index(each) for each in hashes if each in self.commonest), default=len(self.commonest)
        )


def category_hash(value: Scalar) -> int:
    return _hash(as_text(value))


class Encoded(NamedTuple):
    """Some nodes, in the columns of ContentTables."""

    terms: Array
    scale: Array
    values: Array


@dataclass(frozen=True, eq=False)
class ContentEncoder:
    """Term 0 is no term, and the others are numbered from the commonest. Shapes: V terms."""

    attributes: list[Attribute]
    hashes: Array  # [V]
    holders: Array  # [V] the nodes that had the term
    weights: Array  # [V]
    groups: Array  # [V]
    topics: Array  # [V, TOPICS], or with no rows where there is no text

    def __bool__(self) -> bool:
        return bool(self.attributes)

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        return self  # It never changes.

    def arrays(self) -> dict[str, Array]:
        return {each.name: getattr(self, each.name) for each in fields(self) if each.name != "attributes"}

    @cached_property
    def by_name(self) -> dict[str, Attribute]:
        return {each.name: each for each in self.attributes}

    @cached_property
    def _vocabulary(self) -> KeyIndex:
        return KeyIndex(self.hashes[1:])

    def encode(self, nodes: Sequence[Attributes]) -> Encoded:
        hashes, ends = term_hashes(self.by_name, nodes)
        terms, scale, topics = _rarest(self._vocabulary.find(hashes), ends, self.weights, self.topics)
        columns = [[each.value(node.get(each.name)) for node in nodes] for each in self.attributes]
        return Encoded(terms, scale, np.column_stack([topics, *columns]).astype(np.float32))

    def describes_an_item(self, attributes: Attributes) -> bool:
        """Whether these are attributes that destinations have, for a node that nothing else tells the side of."""
        shares = [self.by_name[name].of_destinations for name in attributes if name in self.by_name]
        return bool(shares) and min(shares) >= 0.5


def term_hashes(by_name: dict[str, Attribute], nodes: Sequence[Attributes]) -> tuple[Array, Array]:
    """All the nodes' terms, with any repeats, and where each node's end."""
    hashes: list[int] = []
    ends = []
    for node in nodes:
        for name, value in node.items():
            if name in by_name:
                hashes += by_name[name].terms(value)
        ends.append(len(hashes))
    return np.array(hashes, np.int64), np.array(ends, np.int64)


@kernel
def _rarest(found: Array, ends: Array, weights: Array, topics: Array) -> tuple[Array, Array, Array]:
    """Each node's rarest terms, the scale that gives them length 1, and the topics of all its terms."""
    terms, scale = np.zeros((len(ends), MOST_TERMS), np.uint16), np.zeros(len(ends), np.float32)
    summed = np.zeros((len(ends), TOPICS), np.float32)
    for node in range(len(ends)):
        own, squares = np.unique(found[ends[node - 1] if node else 0 : ends[node]])[::-1], 0.0
        for at, term in enumerate(own):
            if at < MOST_TERMS:
                terms[node, at] = term
                squares += weights[term] ** 2
            if len(topics):
                summed[node] += topics[term]
        scale[node] = 1 / np.sqrt(squares) if squares else 0
    return terms, scale, summed * scale.reshape(-1, 1)


_BLANK = np.zeros(1, np.int64)
NO_ENCODER = ContentEncoder(
    [], _BLANK, _BLANK, np.zeros(1, np.float32), np.zeros(1, np.uint8), NOTHING.reshape(0, TOPICS).astype(np.float32)
)
