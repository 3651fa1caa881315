"""Which of one task's labels were known when."""

import numpy as np

from model.events import UNSTATED, Array, Labels


def known_at(labels: Labels, delay: int) -> Array:
    """When each label became known. One that does not say is taken to have needed the whole delay."""
    return np.where(labels.known == UNSTATED, labels.time + delay, np.maximum(labels.known, labels.time))


def standing(labels: Labels, delay: int, cutoff: int) -> Labels:
    """The labels known before `cutoff`, less those corrected by then, in the order of the times that they describe."""
    labels = labels[known_at(labels, delay) < cutoff]
    labels = labels[np.lexsort((labels.event, labels.node, labels.time))]
    corrected_by_next = (np.diff(labels.time) == 0) & (np.diff(labels.node) == 0) & (np.diff(labels.event) == 0)
    return labels[np.append(~corrected_by_next, True)[: len(labels)]]
