"""/recommend gives the lists that the report measured, and a version with worse lists does not take over."""

import numpy as np
import pytest

from benchmarks.streams import clubs, dataset
from model.evaluation.lists import ListEvaluator
from model.ids import node_keys
from model.inference import GraphState
from model.weighted import first_distinct
from tests.deployments import assert_parity
from workers.gate import worse_figures

EVENTS = clubs(6600, items=600)
TRAINED_ON, POSTED = 6000, 6300


@pytest.mark.parametrize(("kind", "settings"), [("embedded", {}), ("production", {"cached_nodes": 1000})])
def test_live_lists_and_scores_are_the_evaluators(deploy, kind, settings):
    deployment = deploy(kind, **settings)
    deployment.append(EVENTS[:TRAINED_ON])
    deployment.train(ranker=True, class_epochs=0)
    predictor, later = deployment.predictor(), [*EVENTS[TRAINED_ON:POSTED], {**EVENTS[POSTED - 1], "dst": "novelty"}]
    assert predictor.taste
    assert predictor.ranker.trust > 0

    events = dataset([*EVENTS[:TRAINED_ON], *later, *EVENTS[POSTED:]]).events
    evaluator, state = ListEvaluator(events, np.arange(POSTED + 1, len(events)), seed=0), GraphState(predictor)
    state.update(dataset([*EVENTS[:TRAINED_ON], *later]))
    candidates, logits = evaluator.scored(state)
    name_of = dict(zip(node_keys(names := [event["src"] for event in EVENTS]), names, strict=True))
    with deployment.serve() as client:
        client.post("/events", json=later).raise_for_status()
        assert_parity(
            client, [[f"u{user}", item] for user in (1, 2, 30, 999) for item in ("i1", "i12", "novelty", "i0")]
        )
        for source, past, keys, scores in list(zip(evaluator.sources, evaluator.past, candidates, logits, strict=True))[
            :15
        ]:
            ranked = first_distinct(keys[np.argsort(-scores)], np.zeros(1, np.int64))
            for exclude_seen, measured in ((False, ranked), (True, first_distinct(ranked, past))):
                live = client.get("/recommend", params={"src": name_of[source], "exclude_seen": exclude_seen}).json()
                assert node_keys(item["dst"] for item in live["items"]).tolist() == measured[:10].tolist()


def test_the_gate_follows_lists_before_link_ap():
    def compared(metric, new, serving):
        return {"metric": metric, "new": new, "serving": serving, "clearly_worse": new < 0.9 * serving}

    worse_lists = {"recommend": compared("ndcg", 0.1, 0.2), "link": compared("ap", 0.95, 0.9)}
    assert list(worse_figures(worse_lists)) == ["its top-10 NDCG is 0.100 against the serving version's 0.200"]
    assert not list(worse_figures({"recommend": compared("ndcg", 0.3, 0.2), "link": compared("ap", 0.7, 0.9)}))
    assert len(list(worse_figures({"recommend": None, "link": compared("ap", 0.7, 0.9)}))) == 1
