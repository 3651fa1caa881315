"""Model files and snapshots describe themselves."""

import functools

import numpy as np
import pytest

from model import config
from model.archive import pack, unpack
from model.errors import DamagedError, FormatError
from model.files import dump_model, dump_records, load_records
from model.inference import GraphState
from model.inputs import registry
from tests.model.graphs import SHOP, table_after, untrained
from tests.model.test_training import run


@functools.cache
def saved():
    return dump_model(
        run(class_epochs=1, label_inputs=True, tasks={"churn": {"churn": True, "label_horizon": 3600}}).predictor
    )


def answers(data):
    state = GraphState.load(data)
    state.update(SHOP)
    classes = [state.classify(["u1", "u2"], task).tolist() for task in ("default", "churn")]
    return state.score([["u1", "i7", "i8"]]).tolist(), classes


def other_than(default):
    if not isinstance(default, bool | str | int | float):  # It stands for a list that is made when needed.
        return ["changed"]
    return not default if isinstance(default, bool) else "changed" if isinstance(default, str) else default + 1


def test_changing_every_default_changes_no_stored_model(monkeypatch):
    before = answers(saved())
    for group in (*config.GROUPS.values(), config.TaskConfig):
        changed = tuple(map(other_than, group.__init__.__defaults__))
        monkeypatch.setattr(group.__init__, "__defaults__", changed)
    monkeypatch.setattr(registry, "BLOCKS", registry.BLOCKS[::-1])
    assert config.NetworkConfig().neighbours == 11
    assert answers(saved()) == before


@pytest.mark.parametrize(
    "path", ["config.network.neighbours", "config.tasks.churn.label_delay", "tasks.churn.at_event", "clock.step"]
)
def test_a_description_that_leaves_something_out_is_refused(path):
    arrays, about = unpack(saved())
    *parents, name = path.split(".")
    del functools.reduce(dict.get, parents, about["model"])[name]
    with pytest.raises(DamagedError, match=name):
        GraphState.load(pack(arrays, about))


def test_a_model_whose_inputs_have_changed_order_is_refused():
    arrays, about = unpack(saved())
    about["inputs"]["pair"].reverse()
    with pytest.raises(FormatError, match="other inputs"):
        GraphState.load(pack(arrays, about))


def test_a_model_file_states_its_record_and_names_every_input():
    (_, about), state = unpack(saved()), GraphState.load(saved())
    assert about["record"]["size"] == state.record_type.itemsize
    assert about["record"]["fields"]["history.partner_key"][:2] == ["<i8", [32]]
    stated = [*about["inputs"]["node"], *about["inputs"]["pair"], *about["model"]["tasks"]["default"]["inputs"]]
    assert stated == list(state.inputs())
    assert len(set(state.inputs().values())) == len(stated)
    assert not any({"{", "$"} & set(description) for description in state.inputs().values())
    assert not any("label_counts" in name for name in about["model"]["tasks"]["churn"]["inputs"])


def test_a_snapshot_is_read_by_the_names_of_its_fields():
    full, bare = (table_after(untrained(traces=traces), SHOP.events).records() for traces in (True, False))
    assert bare.itemsize < full.itemsize - 800  # A version pays only for the blocks that it has.
    converted = load_records(dump_records(full), bare.dtype)
    assert np.array_equal(converted["activity"], bare["activity"])
    assert np.array_equal(converted["history"], bare["history"])
    with pytest.raises(DamagedError, match=r"lack the model's field partners\.heat"):
        load_records(dump_records(bare), full.dtype)
