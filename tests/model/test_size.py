"""What keeps memory and time from growing with a log must not change what a model answers."""

import mmap
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from app.events.spool import Spool
from benchmarks.streams import dataset, shop
from model import paging
from model.config import Config
from model.evaluation.links import LinkEvaluator
from model.evaluation.splits import Split, serving_shares
from model.ids import node_keys
from model.inference import GraphState
from model.pretrain.checkpoints import NO_CHECKPOINTS
from model.training import older, taste
from model.training.classes import ClassTraining
from model.training.pipeline import train
from model.training.start import without_task

QUICK = {
    "width": 16,
    "pretrain_epochs": 1,
    "finetune_epochs": 1,
    "class_epochs": 1,
    "example_share": 0.01,
    "trees": False,
}
EVENTS = shop(3000)
DORMANT = [{"src": "dormant", "dst": "i3", "time": EVENTS[0]["time"]}] * 3
LOG = dataset(DORMANT + EVENTS)


def replayed(predictor, pieces=1):
    state = GraphState(predictor)
    for positions in np.array_split(np.arange(len(LOG.events)), pieces):
        state.update(dataset((DORMANT + EVENTS)[positions[0] : positions[-1] + 1]))
    return state


@pytest.fixture(scope="module")
def on_the_newest():
    with pytest.MonkeyPatch.context() as patched:
        patched.setattr(older, "FEWEST_WARMING", 100)
        return train(LOG, Config.of(**QUICK, newest_events=600, label_inputs=True, meeting_rates=False))


def test_older_events_count_in_the_records_and_leave_memory_blank(on_the_newest):
    since, state = on_the_newest.predictor.description.memory_since, on_the_newest.state
    assert since == LOG.events.time[-1200]
    dormant, active = state.records(node_keys(["dormant", "u1"]))
    assert dormant["history"]["count"] == 3 and not dormant["memory"].any()
    assert active["history"]["count"] == sum("u1" in (each["src"], each["dst"]) for each in EVENTS)
    assert active["memory"].any()


@pytest.mark.parametrize("pieces", [1, 7])
def test_its_snapshot_is_a_plain_replay_of_the_whole_log(on_the_newest, pieces):
    keys, plain = on_the_newest.state.keys(), replayed(on_the_newest.predictor, pieces)
    ours, theirs = on_the_newest.state.records(keys), plain.records(keys)
    assert len(keys) == len(plain.keys())
    np.testing.assert_allclose(ours["memory"], theirs["memory"], atol=1e-5)
    for name in set(ours.dtype.names) - {"memory"}:
        assert np.array_equal(ours[name], theirs[name]), name


def test_its_test_figures_are_those_of_a_plain_replay(monkeypatch):
    monkeypatch.setattr(older, "FEWEST_WARMING", 100)
    config = Config.of(**QUICK | {"class_epochs": 0}, newest_events=600, ranker=False, meeting_rates=False)
    trained, split = train(LOG, config), Split.of(LOG.events, serving_shares(600, pretrains=True), config)
    again = LinkEvaluator(LOG.events, split.test, config).report(GraphState(trained.predictor), LOG.events)
    assert trained.report["link"]["auc"] == pytest.approx(again["link"]["auc"], abs=1e-6)
    assert trained.report["recommend"] == again["recommend"]


@pytest.mark.parametrize("of_everyone", [False, True])
def test_a_table_of_older_events_takes_later_nodes_without_being_copied(on_the_newest, of_everyone):
    table = older.OlderEvents(LOG.events, 20).table(on_the_newest.predictor, of_everyone=of_everyone)
    records, nodes = table.host, len(table)
    table.stream(LOG.events[20:])
    assert len(table) > nodes and table.host is records


def test_paged_tables_give_the_same_model_and_leave_no_file(monkeypatch, tmp_path):
    config, pairs = Config.of(**QUICK, ranker=False, meeting_rates=False), LOG.events.ends[:200]
    in_memory = train(LOG, config).state.score(pairs)
    monkeypatch.setattr(paging, "FEWEST_PAGED_BYTES", 1)
    monkeypatch.setattr(paging, "_folder", tmp_path)
    assert isinstance(paging.paged_zeros(3, np.int64).base.base.obj, mmap.mmap)
    np.testing.assert_allclose(train(LOG, config).state.score(pairs), in_memory, atol=1e-5)
    assert not list(tmp_path.iterdir())


def test_a_table_in_a_file_is_marked_for_random_access_so_that_its_pages_stay_small(monkeypatch):
    monkeypatch.setattr(paging, "FEWEST_PAGED_BYTES", 1)
    table = paging.paged_zeros((1000, 8), np.int64)
    its_mapping = Path("/proc/self/smaps").read_text().partition(f"\n{table.ctypes.data:x}-")[2]
    assert "rr" in re.search(r"VmFlags: (.*)", its_mapping)[1].split()


def test_a_spool_maps_even_short_columns_as_a_log_may_have_hundreds():
    (spool := Spool(len(LOG.events))).add(replace(LOG.events, numbers={"price": np.ones(len(LOG.events))}))
    for column in (spool.whole.src, spool.whole.numbers["price"]):
        assert isinstance(column.base.base.obj, mmap.mmap)


def test_one_task_learns_only_from_where_the_versions_memory_begins(on_the_newest):
    base = on_the_newest.predictor
    config = replace(base.config, data=replace(base.config.data, newest_events=0))
    classifier = ClassTraining(
        without_task(base, config, "default", base.contents), "default", LOG, None, NO_CHECKPOINTS
    )
    assert classifier.sample.examples.time.min() == pytest.approx(base.description.memory_since, abs=10**9)
    assert classifier.sample.examples.time.min() >= base.description.memory_since


def test_taste_keeps_to_the_busiest_nodes(on_the_newest, monkeypatch):
    monkeypatch.setattr(taste, "MOST_NODES", 10)
    model, (items, counts) = on_the_newest.predictor, np.unique(LOG.events.dst, return_counts=True)
    fitted = taste.fit_taste(LOG.events, model.description.kinds, model.contents)
    assert len(fitted.sources) == 11 and len(fitted.items) <= 11 and fitted.through[0] == LOG.events.time[-1]
    assert counts[np.isin(items, fitted.items)].min() >= np.sort(counts)[-10]
