"""Runs a model once on made-up events, so that no request waits for compiled code to load."""

import numpy as np

from model.events import Events
from model.predictor import Predictor
from model.state.needs import missing_keys
from model.state.replay import apply, look


def warm_up(predictor: Predictor) -> None:
    table, keys = predictor.table(2), np.array([1, 2])
    apply(predictor, table, predictor.stream(table, Events(keys, keys[::-1], keys)))
    missing_keys(table.traces, table.index.cells, np.zeros(3, np.uint8), keys, 1)
    rows = table.index.find(keys)
    predictor.link(look(predictor, table, rows[None], keys[1:]))
    if predictor.question:
        predictor.classify(look(predictor, table, rows[:, None], keys))
