import numpy as np
import pytest
import torch

from benchmarks.base_model import RankingExam
from model.base.corpus import draw_logs
from model.base.generator import STYLES, generate
from model.base.pretraining import Recipe, make_base
from model.config import Config
from model.evaluation.negatives import first_meetings
from model.events import NO_EVENTS, Dataset, Events
from model.files import BASE_WEIGHTS, dump_model, load_base, load_model
from model.index import KeyIndex
from model.training.base import base_version, fit_base
from model.training.callbacks import TrainingCallback
from model.training.log_profile import PROFILE_SIZE, profile_of, set_to_log
from model.training.start import SELF_SUFFICIENT_EVENTS, first_predictor

UNSEEN_SEED = 123_456


def test_the_shipped_weights_are_small_and_know_no_node():
    assert BASE_WEIGHTS.stat().st_size < 5e6
    assert (len(load_base().nodes), len(load_base().destinations)) == (0, 0) and not load_base().taste


@pytest.mark.parametrize("style", STYLES)
def test_it_beats_every_rule_on_a_log_that_it_has_not_seen(style, monkeypatch):
    monkeypatch.setattr("benchmarks.base_model.RANKED_EVENTS", 400)
    events = generate(style, 8000, np.random.default_rng(UNSEEN_SEED))
    assert (np.diff(events.time) >= 0).all()
    assert (first_meetings(KeyIndex().add(events.ends)).mean() > 0.97) or style != "reviews"
    exam = RankingExam.of(events)
    assert exam.mrr(fit_base(Dataset(exam.before), Config.of())) > max(exam.rules().values())


def test_making_it_learns_something_and_gives_a_file_that_loads():
    recipe = Recipe(logs=6, queries=500, ranking_logs=2, lists=40, ranking_epochs=1)
    logs = [log[:1500] for log in draw_logs([], recipe.logs, np.random.default_rng(0))]
    made = load_model(dump_model(make_base(logs, recipe, TrainingCallback())))
    exam = RankingExam.of(generate("browsing", 3000, np.random.default_rng(UNSEEN_SEED)))
    fitted = fit_base(Dataset(exam.before), Config.of(), set_to_log(made, exam.before))
    assert exam.mrr(fitted) > exam.rules()["popularity"]


ONE, MANY = np.ones(1, np.int64), np.arange(1, 301)


@pytest.mark.parametrize(
    "events",
    [NO_EVENTS, Events(ONE, ONE, ONE), Events(MANY, MANY + 1000, 0 * MANY), Events(MANY, MANY // MANY, MANY << 45)],
    ids=["empty", "one self-loop", "all at once", "one destination"],
)
def test_any_log_can_be_fitted(events):
    profile = profile_of(events)
    assert profile.shape == (PROFILE_SIZE,) and (np.abs(profile) <= 1).all()
    fitted = base_version(Dataset(events), Config.of(base_only=True)).predictor
    assert all(part.isfinite().all() for part in fitted.parameters())


def test_training_starts_from_it_unless_the_settings_rule_that_out():
    events = generate("shop", 500, np.random.default_rng(0))

    def is_from_base(**settings):
        ours, base = (
            each.links.head.mlp[-1].weight for each in (first_predictor(Config.of(**settings), events), load_base())
        )
        return torch.equal(ours, base)

    assert is_from_base() and not is_from_base(from_base=False) and not is_from_base(width=16)


@pytest.mark.parametrize("is_large", [False, True])
def test_only_a_small_log_keeps_its_scaling_and_its_ranker(is_large):
    events = generate("shop", 2 * SELF_SUFFICIENT_EVENTS, np.random.default_rng(0))
    events = events[: SELF_SUFFICIENT_EVENTS if is_large else 2000]
    ours, base = first_predictor(Config.of(), events), load_base()
    scaled_like = first_predictor(Config.of(from_base=False), events) if is_large else base
    for part in ("links.encoder.standardise", "links.head.standardise"):
        torch.testing.assert_close(*(each.get_submodule(part).state_dict() for each in (ours, scaled_like)))
    assert torch.equal(ours.links.head.mlp[0].weight, base.links.head.mlp[0].weight)
    assert ours.ranker.trust == (0 if is_large else base.ranker.trust)
    assert ours.ranker.linear.weight.any() != is_large
