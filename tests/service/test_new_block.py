"""A new input block takes one file, tests/model/toy_block.py, and one line in the registry."""

import numpy as np
import pytest

from model.errors import FormatError
from model.ids import node_keys
from model.inference import GraphState
from model.inputs import registry
from model.state.advance import look
from model.state.replay import apply
from tests.deployments import END, HISTORY, assert_parity, awkward
from tests.model.graphs import dataset

WITH_TOY = [*registry.BLOCKS, "tests.model.toy_block"]


@pytest.mark.slow
def test_a_toy_block_is_trained_saved_loaded_and_served(deploy, trained_backup, monkeypatch):
    deployment = deploy("production").restore(trained_backup)
    with deployment.serve() as client:
        without = assert_parity(client)
        monkeypatch.setattr(registry, "BLOCKS", WITH_TOY)
        assert assert_parity(client) == without  # A stored version keeps the blocks that it was trained with.

        deployment.train()
        deployment.await_version(client)
        events = awkward(100)
        assert client.post("/events", json=events).json()["applied"]
        assert assert_parity(client) != without
        assert "night" in client.app.state.service.state.build.graph.record_type.names

    model, predictor = GraphState.load(deployment.storage.model_file("v2").read_bytes()), deployment.predictor()
    assert model.inputs()["night.events"] == "its events before six in the morning"
    table, at = predictor.table(), list(predictor.layout.node_inputs).index("night.events")
    apply(table, table.stream(dataset(HISTORY + events).in_time_order().events))
    view = look(table, table.index.find(node_keys(["u3", "i21"]))[None], np.array([END * 10**6]))
    counts = [
        sum(n in (e["src"], e["dst"]) and e["time"] % 86400 < 21600 for e in HISTORY + events) for n in ("u3", "i21")
    ]
    assert view.node_inputs[0, :, at].expm1().tolist() == pytest.approx(counts)
    assert view.pair_inputs[0, 0, -1].expm1() == pytest.approx(min(counts)) != 0
    assert predictor.links.head.standardise.shift[-1] != 0

    assert deployment.train(mode="finetune", version="v1").state == "succeeded"
    assert "night" in deployment.predictor().description.blocks  # Fine-tuning takes in what pre-training lacked.
    monkeypatch.undo()
    with pytest.raises(FormatError, match="the input block 'night', which this release lacks"):
        deployment.predictor("v2")
