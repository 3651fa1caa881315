"""A model file in a notebook gives the server's answers."""

import re
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest

from benchmarks.streams import shop
from model.errors import QueryError
from model.inference import GraphState
from tests.deployments import END, HISTORY, PAIRS

PAGE = Path(__file__).parents[2] / "docs" / "model.md"


def test_the_example_on_the_model_page(deploy, trained_backup, tmp_path, monkeypatch, capsys):
    deploy(home=tmp_path / "cpdg-data").restore(trained_backup)
    monkeypatch.chdir(tmp_path)
    example = re.search(r"```python\n(from model.inference.*?)```", PAGE.read_text(), re.S)[1]
    assert len(example.splitlines()) <= 10
    exec(example, {})
    scores, classes, supposed = capsys.readouterr().out.splitlines()
    assert len(set(re.findall(r"0\.\d+", scores))) == 2
    assert "small" in classes
    assert len(re.findall(r"\d\.\d+", supposed)) == 2


@pytest.mark.parametrize("settings", [{}, {"label_state": "before"}], ids=str)
def test_it_answers_as_the_server_does_with_bare_ids_and_waiting_labels(deploy, settings):
    events = [event for event in HISTORY + shop(200, seed=4, start=END) if event["src"] != event["dst"]]
    deployment = deploy(bipartite=True)
    deployment.append([event | {"task": "size"} for event in events[:-200]])
    deployment.train(tasks={"size": {"class_epochs": 1, "label_inputs": True, "label_delay": "30m", **settings}})
    deployment.append(events[-200:])
    state = GraphState.load(str(deployment.storage.model_file("v1")))
    for start in range(0, len(events), 70):  # Here no label names its task.
        state.update(events[start : start + 70])
    pairs, later = PAIRS[:-2], events[-1]["time"] + 900
    users, event = [src for src, _ in pairs], {"src": "u3", "dst": "i7", "time": later, "features": {"amount": 900}}

    with deployment.serve() as client:
        np.testing.assert_allclose(
            state.score(pairs)[:, 0], client.post("/score", json={"pairs": pairs}).json()["scores"], atol=1e-4
        )
        np.testing.assert_allclose(
            state.embed(["u3"])[0], client.get("/embedding?node=u3").json()["embedding"], atol=1e-4
        )
        supposed = client.post("/classify", json={"event": event}).json()["probabilities"]
        np.testing.assert_allclose(state.what_if(event), list(supposed.values()), atol=1e-4)
        live = client.post("/classify", json={"nodes": users, "time": later}).json()["results"]
        ours = state.classify(users, time=datetime.fromtimestamp(later, UTC))
        np.testing.assert_allclose(ours, [list(each["probabilities"].values()) for each in live], atol=1e-4)
    with pytest.raises(QueryError, match="no task 'fraud', but only size"):
        state.classify(users, "fraud")
    for nodes, time in ((["u1", "i7"], None), ([["u1", "i7"], ["u1"]], None), ([], None), (pairs, np.array([1.8e15]))):
        with pytest.raises(QueryError):
            state.score(nodes, time)
