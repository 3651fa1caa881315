"""Samplers and losses against section IV, written out plainly."""

from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from model.config import PretrainConfig
from model.evaluation.negatives import other_destinations
from model.pretrain.adjacency import index_events
from model.pretrain.contrasts import Contrasts, other_nodes
from model.pretrain.readouts import bags_of, readout
from model.pretrain.samplers import CHRONOLOGICAL, NEWEST, REVERSE, sample_subgraphs
from model.state.stream import Stream
from model.training.links import link_loss
from tests.model.graphs import triples


def stream_of(rows):
    array = np.array(rows)
    return Stream(
        array[:, :2].copy(), array[:, 2].cumsum(), np.zeros((len(rows), 0), np.float32), np.zeros((len(rows), 0))
    )


def earlier(stream, node, time):
    return [
        (a + b - node, t)
        for (a, b), t in zip(stream.ends.tolist(), stream.time.tolist(), strict=True)
        if node in (a, b) and t < time
    ]


def sample(stream, events, rule, width, hops, tau=0.7):
    history = index_events(stream.ends, stream.time, 10)
    return sample_subgraphs(
        history, stream.ends[events, 0], history.earlier[events], stream.time[events], rule, width, hops, tau, 1
    )


def each(subgraphs):
    return [part.tolist() for part in np.split(subgraphs.nodes, subgraphs.hop_ends[:-1, -1])]


def depth_first(stream, node, time, width, hops):
    """Eq. 5."""
    newest = earlier(stream, node, time)[-width:] if hops else []
    return [node, *(found for partner, then in newest for found in depth_first(stream, partner, then, width, hops - 1))]


@given(triples, st.integers(1, 4), st.integers(1, 3))
def test_the_structural_sampler_takes_the_newest_at_each_hop(rows, width, hops):
    stream = stream_of(rows)
    for (src, _), time, nodes in zip(
        stream.ends, stream.time, each(sample(stream, np.arange(len(rows)), NEWEST, width, hops)), strict=True
    ):
        assert nodes[0] == src
        assert sorted(nodes) == sorted(depth_first(stream, src, time, width, hops))


@given(triples, st.sampled_from([CHRONOLOGICAL, REVERSE]))
def test_the_temporal_sampler_never_reaches_the_future(rows, rule):
    stream = stream_of(rows)
    for (src, _), time, nodes in zip(
        stream.ends, stream.time, each(sample(stream, np.arange(len(rows)), rule, 3, 2)), strict=True
    ):
        assert set(nodes) <= set(depth_first(stream, src, time, 99, 2))
        assert len(nodes) >= 4 if earlier(stream, src, time) else nodes == [src]


@pytest.mark.parametrize("tau", [0.2, 0.7, 5])
@pytest.mark.parametrize("rule", [CHRONOLOGICAL, REVERSE])
def test_the_temporal_sampler_draws_by_equations_6_to_8(rule, tau):
    stream = stream_of([(0, 1, 10), (2, 0, 5), (0, 3, 40), (0, 4, 0), (0, 5, 30), (0, 6, 25)])
    partners, times = np.array(earlier(stream, 0, stream.time[-1])).T
    scaled = (times - times.min()) / (stream.time[-1] - times.min())
    weights = np.exp((scaled if rule == CHRONOLOGICAL else 1 - scaled) / tau)
    drawn = Counter(sample(stream, np.full(10_000, 5), rule, 10, 1, tau).nodes.tolist())
    np.testing.assert_allclose([drawn[partner] / 100_000 for partner in partners], weights / weights.sum(), atol=0.005)


@given(triples)
def test_readouts_pool_the_real_nodes(rows):
    states, subgraphs = (
        torch.randn(10, 4, generator=torch.Generator().manual_seed(0)),
        sample(stream_of(rows), np.arange(len(rows)), NEWEST, 2, 1),
    )
    pools = {
        "mean": lambda part: part.mean(0),
        "min": lambda part: part.amin(0),
        "max": lambda part: part.amax(0),
        "weighted": lambda part: (part[0] + part[1:].mean(0)) / 2 if len(part) > 1 else part[0],
    }
    for kind, pool in pools.items():
        torch.testing.assert_close(
            readout(states, bags_of(subgraphs, kind, states.device), kind),
            torch.stack([pool(states[nodes]) for nodes in each(subgraphs)]),
        )


@given(triples, st.sampled_from([0.0, 0.3, 1.0]))
def test_the_contrast_loss_is_equations_11_14_and_17(rows, beta):
    stream, config, random = (
        stream_of(rows),
        PretrainConfig(eta=2, epsilon=2, beta=beta),
        torch.Generator().manual_seed(0),
    )
    contrasts, states, sources = (
        Contrasts(config, 4, stream, 10),
        torch.randn(10, 4, generator=random),
        torch.randn(len(rows), 4, generator=random),
    )
    samples = contrasts.sample(np.arange(len(rows)), np.random.default_rng(0))
    anchors = [e for e in range(len(rows)) if earlier(stream, stream.ends[e, 0], stream.time[e])]
    assert np.flatnonzero(samples.is_anchor).tolist() == anchors

    def hinge(e, near, far):
        return max(
            float((sources[e] - states[near].mean(0)).norm() - (sources[e] - states[far].mean(0)).norm())
            + config.margin,
            0,
        )

    expected, own = 0, each(samples.own)
    for e in anchors:
        expected += (1 - beta) * hinge(e, each(samples.recent)[e], each(samples.agelong)[e]) / len(anchors)
        if len(set(stream.ends[anchors, 0])) > 1:
            expected += beta * hinge(e, own[e], own[samples.others[e]]) / len(anchors)
    pooled = contrasts.pool(states, contrasts.draw(samples, states.device))
    assert float(contrasts.loss(sources, pooled)) == pytest.approx(expected, abs=1e-4)


@given(st.lists(st.integers(0, 3), min_size=2, max_size=30).filter(lambda roots: len(set(roots)) > 1))
def test_the_structural_negative_is_another_node(roots):
    roots = np.array(roots)
    assert (roots[other_nodes(roots, np.random.default_rng(0))] != roots).all()


def test_the_link_loss_is_binary_cross_entropy():
    logits = torch.tensor([[2.0, -1.0], [-0.5, 0.3]])
    chance = logits.sigmoid()
    assert link_loss(logits) == pytest.approx(-(chance[:, 0].log() + (1 - chance[:, 1]).log()).mean())


@pytest.mark.parametrize("pool", [[4, 9], [1, 4, 9, 12]])
def test_a_training_negative_is_any_other_destination(pool):
    drawn = other_destinations(np.array(pool), np.array(pool), 200, np.random.default_rng(0))
    assert [set(row) for row in drawn.tolist()] == [set(pool) - {true} for true in pool]
