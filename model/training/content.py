"""Fits a version's reading of attributes: the type of each, and the vocabulary of terms."""

import fnmatch
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import sparse
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd

from model.attributes import Described, Value, as_text, elements
from model.config import Config
from model.content.encoder import (
    NO_ENCODER,
    RANGES,
    Attribute,
    ContentEncoder,
    as_number,
    category_hash,
    term_hashes,
    words_in,
)
from model.content.tables import GROUPS, TOPICS
from model.errors import TrainingError
from model.events import Array, Dataset, Events
from model.index import KeyIndex
from model.lookup import distinct
from model.numbers import MOSTLY

MOST_TERMS = 2**16 - 1  # They are stored in 16 bits.
MOST_ATTRIBUTES, MOST_VALUES = 32, 128
MOST_NODES, TYPING_SAMPLE = 300_000, 20_000
TEXT_WORDS, DISTINCT_SHARE = 2.5, 0.5  # Text has this many words on average, and this share of its values differ.
ID_SHARE = 0.9  # A category with this share of distinct values is a code for each node, which says nothing.


def fit_encoder(data: Dataset, events: Events, config: Config) -> ContentEncoder:
    """Fit it to the attributes as they stood at the end of these events."""
    ignored, names = config.data.ignore_attributes, {name for each in data.described for name in each.attributes}
    if mistyped := [each for each in ignored if names and not fnmatch.filter(names, each) and each not in names]:
        raise TrainingError(f"ignore_attributes: no node has {mistyped[0]!r}, but only {', '.join(sorted(names)[:20])}")
    names -= {name for name in names for each in ignored if name == each or fnmatch.fnmatchcase(name, each)}
    newest = {each.key: each for each in data.described if each.since <= events.time[-1]}
    nodes = [newest[key] for key in sorted(newest)[:MOST_NODES]]  # Keys are hashes, so the lowest are a random sample.
    if not (config.network.traces and names) or not (
        attributes := _attributes(nodes, names, data.text_attributes, events)
    ):
        return NO_ENCODER
    return _with_vocabulary(attributes, nodes)


def _attributes(nodes: list[Described], names: set[str], texts: frozenset[str], events: Events) -> list[Attribute]:
    """The attributes that could tell nodes apart, with those that most nodes have first."""
    values, holders = defaultdict(list), defaultdict(list)
    for node in nodes:
        for name in names.intersection(node.attributes):
            values[name].append(node.attributes[name])
            holders[name].append(node.key)
    destinations, everyone = distinct(events.dst), distinct(events.ends)
    found = []
    for name in sorted(values, key=lambda name: (-len(values[name]), name)):
        in_events = np.intersect1d(holders[name], everyone)
        share = float(np.isin(in_events, destinations).mean()) if len(in_events) else 0.0
        found.append(_typed(name, values[name][:TYPING_SAMPLE], name in texts, share))
    return [each for each in found if each][:MOST_ATTRIBUTES]


def _typed(name: str, values: list[Value], is_text: bool, of_destinations: float) -> Attribute | None:
    given = [each for value in values for each in elements(value)]
    amounts = (each for each in given if not (isinstance(each, str) and each.isdigit()))  # Such text is a code.
    numbers = np.array([number for each in amounts if (number := as_number(each)) is not None])
    if not is_text and len(numbers) and len(numbers) >= MOSTLY * len(given):
        edges = np.unique(np.quantile(numbers, np.arange(1, RANGES) / RANGES, method="lower"))
        spread = float(np.median(np.abs(numbers[numbers != 0]))) if numbers.any() else 1.0
        return Attribute(name, "number", edges.tolist(), spread, [], of_destinations)
    counts = Counter(map(as_text, given))
    words = sum(count * len(words_in(text)) for text, count in counts.items())
    if is_text or (words >= TEXT_WORDS * len(given) and len(counts) >= DISTINCT_SHARE * len(given)):
        return Attribute(name, "text", [], 1.0, [], of_destinations)
    if len(counts) > ID_SHARE * len(given) and words <= len(given):
        return None
    commonest = [category_hash(text) for text, _ in counts.most_common(MOST_VALUES)]
    return Attribute(name, "category", [], 1.0, commonest, of_destinations)


def _with_vocabulary(attributes: list[Attribute], nodes: Sequence[Described]) -> ContentEncoder:
    """A term that only one node has could match nothing, and is left out."""
    index, holdings, owners = KeyIndex(), [], list[int]()
    for place, attribute in enumerate(attributes):
        hashes, ends = term_hashes({attribute.name: attribute}, [node.attributes for node in nodes])
        holdings.append((np.repeat(np.arange(len(nodes)), np.diff(ends, prepend=0)), index.add(hashes)))
        owners += [place] * (index.size - 1 - len(owners))
    rows, columns = map(np.concatenate, zip(*holdings, strict=True))
    held = sparse.csc_array((np.ones(len(rows), np.float32), (rows, columns)), (len(nodes), index.size)).sign()
    holders, owner = np.diff(held.indptr), np.array([0, *owners])
    kept = np.lexsort((index.keys(), -holders))[: min(MOST_TERMS, np.count_nonzero(holders > 1))]
    kept = np.append(0, kept)

    of_attribute = np.array([sum(each.name in node.attributes for node in nodes) for each in attributes])
    weights = (1 + np.log((1 + of_attribute[owner[kept]]) / (1 + holders[kept]))).astype(np.float32)
    weights[0] = 0
    groups = np.minimum(owner[kept], GROUPS - 1).astype(np.uint8)
    encoder = ContentEncoder(
        attributes, index.keys()[kept], holders[kept].astype(np.int64), weights, groups, NO_ENCODER.topics
    )
    text_weights = weights * np.array([each.type == "text" for each in attributes])[owner[kept]]
    return replace(encoder, topics=_topics(held[:, kept], text_weights)) if text_weights.any() else encoder


def _topics(held: sparse.sparray, weights: Array) -> Array:
    """What each term adds to the main directions of the texts, by a truncated SVD."""
    rank, topics = min(TOPICS, *held.shape), np.zeros((len(weights), TOPICS), np.float32)
    _, _, directions = randomized_svd(normalize((held * weights).tocsr()[:TYPING_SAMPLE]), rank, random_state=0)
    topics[:, :rank] = directions.T * weights[:, None]
    return topics
