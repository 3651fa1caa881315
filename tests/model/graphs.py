"""Small graphs and untrained models."""

import numpy as np
import torch
from hypothesis import strategies as st

from benchmarks.streams import dataset, shop
from model.config import Config
from model.events import SECOND, Events
from model.ids import node_keys
from model.state.advance import look
from model.state.replay import apply
from model.training.start import new_predictor

SHOP = dataset(shop(1200))

# (source, destination, seconds since the event before); few nodes and many zeros give self-loops and ties.
triples = st.lists(
    st.tuples(st.integers(0, 6), st.integers(0, 6), st.sampled_from([0, 0, 1, 40, 900])), min_size=1, max_size=40
)


def keys(*names):
    return node_keys(map(str, names))


def events_of(rows, *, gaps=True):
    src, dst, time = zip(*rows, strict=True)
    time = np.cumsum(time) if gaps else np.array(time)
    return Events(keys(*src), keys(*dst), time * SECOND, {"amount": np.arange(len(rows)) % 7 * 10.0})


def untrained(**settings):
    return new_predictor(Config.of(**{"width": 8} | settings), SHOP.events).requires_grad_(False)


def table_after(predictor, events, window=8192):
    table = predictor.table(window)
    apply(table, table.stream(events))
    return table


def view_of(predictor, table, names, seconds):
    return look(table, table.index.find(keys(*names))[None], np.array([seconds * SECOND]))


def score(predictor, table, src, dst, seconds):
    with torch.no_grad():
        return predictor.link(view_of(predictor, table, (src, dst), seconds)).item()
