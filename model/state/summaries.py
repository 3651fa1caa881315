"""What a table's histories say about nodes, in forms that need no knowledge of a record."""

from typing import NamedTuple

import numpy as np

from model.compiled import kernel
from model.events import Array
from model.index import row_of
from model.inputs.history import AS_DESTINATION, AS_SOURCE, MOST_BY_ROLE, MOST_MEETINGS, PARTNERS
from model.lookup import distinct
from model.state.table import Table

NEVER_SEEN, DESTINATION, SOURCE = 0, 1, 2  # The roles that a node has had are the sum of these bits.


@kernel
def roles_of(histories: Array, index: Array, keys: Array) -> Array:
    roles = np.empty(len(keys), np.int64)
    for at in range(len(keys)):
        count_as = histories[row_of(index, keys[at])].count_as
        roles[at] = DESTINATION * (count_as[AS_DESTINATION] > 0) + SOURCE * (count_as[AS_SOURCE] > 0)
    return roles


class Activity(NamedTuple):
    """One node's counts of events, and the times of its first and its newest."""

    events: int
    as_source: int
    as_destination: int
    exact: bool  # If not, the counts by role are lower bounds.
    first: int
    last: int

    @classmethod
    def of(cls, table: Table, row: int) -> "Activity":
        node = table.histories[row]
        total, sent, received = (int(n) for n in (node["count"], *node["count_as"][[AS_SOURCE, AS_DESTINATION]]))
        # A count by role stops growing at some point, but the total makes up for one that has.
        exact = min(sent, received) < MOST_BY_ROLE
        if exact:
            sent, received = (sent, total - sent) if received > sent else (total - received, received)
        return cls(total, sent, received, exact, int(node["first"]), int(node["last"]))


class Partners(NamedTuple):
    """Some nodes' newest partners, in no order. Each array has a row for each node."""

    listed: Array  # which places of the row hold a partner
    key: Array
    last: Array  # when they last met
    sent: Array  # the node's events to the partner
    received: Array
    exact: Array  # If not, the counts are lower bounds: one is full, or the partner may have left the list before.

    @classmethod
    def of(cls, table: Table, rows: Array) -> "Partners":
        histories = table.histories
        distinct, counts = histories["distinct"][rows, None], histories["partner_count"][rows]
        sent, received = counts[..., AS_SOURCE], counts[..., AS_DESTINATION]
        exact = (np.maximum(sent, received) < MOST_MEETINGS) & (distinct <= PARTNERS)
        keys, last = histories["partner_key"][rows], histories["partner_last"][rows]
        return cls(np.arange(PARTNERS) < distinct, keys, last, sent, received, exact)


def recent_partners(table: Table, row: int) -> Array:
    """The key of the partner in each of the node's newest events, newest first."""
    node = table.histories[row]
    return node["partner_key"][node["recent_partner"][: min(node["count"], table.dynamics.memory.neighbours)]]


def with_neighbours(table: Table, rows: Array) -> Array:
    """Row 0, these rows, and those of the partners in their newest events, in order."""
    histories, rows = table.histories, distinct(rows)
    entries = histories["recent_partner"][rows, : table.dynamics.memory.neighbours]
    partners = table.index.find(histories["partner_key"][rows[:, None], entries])
    return distinct(np.concatenate([[0], rows, partners.ravel()]))


def records_around(table: Table, keys: Array, forgotten: Array, window: int) -> Table:
    """A small table on which to try out events among these nodes. It has their neighbours' records too."""
    rows = with_neighbours(table, table.index.find(keys))[1:]
    trial = Table(table.dynamics, window)
    trial.load(table.records(np.setdiff1d(rows, table.index.find(forgotten), True) if len(forgotten) else rows))
    return trial
