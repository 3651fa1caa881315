"""The η-BFS and ε-DFS samplers of section IV-A.

Both grow a tree from a root, and each later hop looks only before the event that led to it. They differ in how a
node's events are chosen. (Depth first or breadth first, ε-DFS reaches the same nodes.)
"""

from typing import NamedTuple

import numpy as np

from model.compiled import kernel
from model.events import Array
from model.pretrain.adjacency import Adjacency

CHRONOLOGICAL, REVERSE, NEWEST = 0, 1, 2


class Subgraphs(NamedTuple):
    nodes: Array  # rows, subgraph after subgraph, each with its root first; a node drawn twice stands twice
    hop_ends: Array  # [roots, 1 + hops] where each hop's nodes end in `nodes`


@kernel
def sample_subgraphs(
    adjacency: Adjacency,
    roots: Array,
    earlier: Array,
    times: Array,
    rule: int,
    width: int,
    hops: int,
    tau: float,
    seed: int,
) -> Subgraphs:
    """Grow a tree of `hops` levels from each root, with `width` children for each node.

    `earlier` is the number of events that each root had strictly before its time.
    """
    most = 1
    for _ in range(hops):
        most = most * width + 1
    nodes, hop_ends = np.empty(len(roots) * most, np.int32), np.empty((len(roots), 1 + hops), np.int64)
    counts, reached_at = np.empty(most, np.int64), np.empty(most, np.int64)
    start, entries = adjacency.start, adjacency.entries
    random, base = np.uint64(seed), 0
    for r in range(len(roots)):
        nodes[base], counts[0], reached_at[0] = roots[r], earlier[r], times[r]
        done, size = 0, 1
        hop_ends[r, 0] = base + 1
        for hop in range(hops):
            for parent in range(done, size):
                done += 1
                first, count = start[nodes[base + parent]], counts[parent]
                if count == 0:
                    continue
                oldest, newest = entries[first].time, entries[first + count - 1].time
                # Eq. 7 and 8, as weights relative to the likeliest event's, for rejection sampling.
                likeliest = newest if rule == CHRONOLOGICAL else oldest
                sharpness = 1 / (tau * (reached_at[parent] - oldest))
                goal = size + (min(width, count) if rule == NEWEST else width)
                while size < goal:
                    # One step of a linear congruential generator gives both an event and a threshold to accept it by.
                    random = random * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
                    drawn = np.int64((random >> np.uint64(32)) * np.uint64(count) >> np.uint64(32))
                    entry = entries[first + (count - goal + size if rule == NEWEST else drawn)]
                    nodes[base + size], counts[size] = entry.partner, entry.partner_earlier
                    reached_at[size] = entry.time
                    threshold = THRESHOLDS[(random >> np.uint64(20)) & np.uint64(len(THRESHOLDS) - 1)]
                    size += (rule == NEWEST) | (abs(entry.time - likeliest) * sharpness <= threshold)
            hop_ends[r, hop + 1] = base + size
        base += size
    return Subgraphs(nodes[:base], hop_ends)


# Quantiles of the exponential distribution: one drawn at random exceeds x with probability exp(-x), to 1 in 8,192.
THRESHOLDS = -np.log((np.arange(4096) + 0.5) / 4096).astype(np.float32)
