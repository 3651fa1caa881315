"""The model's answers about rows of a table. Routes, recommendations and exports all come here."""

from collections.abc import Callable

import numpy as np
import torch

from app.errors import UnavailableError
from app.serving.roles import require_links
from model.events import Array
from model.predictor import Predictor, Question
from model.state.replay import NODES_AT_ONCE, look
from model.state.table import Table

Reader = Callable[[Predictor, Table, Array, Array], Array]  # rows [Q, N] and times [Q] -> a row of numbers a query


def question_of(predictor: Predictor) -> Question:
    if not predictor.question:
        raise UnavailableError(f"the serving model has no classifier: {predictor.no_classifier}. Then retrain")
    return predictor.question


def link_scores(predictor: Predictor, table: Table, rows: Array, times: Array) -> Array:
    require_links(predictor)
    return predictor.link(look(predictor, table, rows, times)).double().sigmoid().numpy()


def class_probabilities(predictor: Predictor, table: Table, rows: Array, times: Array) -> Array:
    if question_of(predictor).at_event:
        times = np.where(table.traces["count"][rows[:, 0]], table.traces["last"][rows[:, 0]], times)
    return predictor.classify(look(predictor, table, rows, times)).double().softmax(1).numpy()


def embeddings(predictor: Predictor, table: Table, rows: Array, times: Array) -> Array:
    require_links(predictor)
    return predictor.embed(look(predictor, table, rows, times)).numpy()


@torch.inference_mode()
def answer(reader: Reader, predictor: Predictor, table: Table, rows: Array, times: Array) -> Array:
    """In pieces, so that memory stays bounded however many rows there are."""
    if rows.shape[1] > NODES_AT_ONCE:  # one source with very many candidates
        pieces = np.array_split(rows[:, 1:], 2, axis=1)
        return np.hstack([answer(reader, predictor, table, np.hstack([rows[:, :1], piece]), times) for piece in pieces])
    step = max(1, NODES_AT_ONCE // rows.shape[1])
    if len(rows) <= step:
        return reader(predictor, table, rows, times)
    return np.concatenate(
        [reader(predictor, table, rows[at : at + step], times[at : at + step]) for at in range(0, len(rows), step)]
    )
