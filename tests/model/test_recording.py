"""A frozen model answers a lone query from a recording, and must give what torch gives."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from model.config import Config
from model.files import dump_model
from model.inference import GraphState
from model.recording import Recordings
from model.training.pipeline import train
from tests.model.graphs import SHOP

QUICK = {"width": 8, "pretrain_epochs": 1, "finetune_epochs": 1, "class_epochs": 2, "meeting_rates": False}


@pytest.mark.parametrize(
    "settings",
    [
        {"example_share": 0.01},
        {"backbone": "jodie", "cell": "lstm", "heads": 1, "ranker": False, "trees": False},
        {"backbone": "dyrep", "traces": False, "vectors": 0, "eie": "none"},
    ],
    ids=str,
)
def test_lone_queries_are_recorded_and_equal_a_batch_from_any_thread(settings):
    predictor = train(SHOP, Config.of(**QUICK | settings)).predictor
    if predictor.ranker:
        predictor.ranker.trust.fill_(0.5)
    (state := GraphState.load(dump_model(predictor))).update(SHOP)
    pairs = np.vstack([SHOP.events.ends[-40:], [[1, 2]]])  # The last two nodes are strangers.
    for ask, rows in ((state.score, pairs), (state.embed, pairs[:, 1]), (state.classify, pairs[:, 0])):
        with ThreadPoolExecutor(4) as threads:
            alone = np.concatenate(list(threads.map(lambda row, ask=ask: ask(row[None]), rows)))
        np.testing.assert_allclose(alone, ask(rows), atol=1e-5)
        assert np.ptp(alone, axis=0).max() > 1e-4
    recordings = state._predictor.recordings.made
    assert len(recordings) == 3 and all(recordings.values())


def test_an_operation_with_no_instruction_is_left_to_torch():
    recordings = Recordings()
    for value in (1.0, 2.0):
        assert recordings.call("sine", torch.sin, [np.array([value], np.float32)]) == pytest.approx(np.sin(value))
