"""The weight-free part of a node's record."""

import numpy as np

from model.clock import SCALES

PARTNERS = 32
REPORTED = 2  # classes whose labels a record counts
RECENT = 16
TALLY_SETS = 8
TALLY_WAYS = 16
MOST_MEETINGS = 0xFFFF  # where partner_count stops
MOST_BY_ROLE = 2**24  # where count_as does

TRACES = np.dtype(
    [
        ("key", "i8"),
        ("count", "i8"),
        ("first", "i8"),
        ("last", "i8"),
        ("last_as", "i8", 2),  # index 0 is as destination and 1 as source, here and below
        ("report_last", "i8", (REPORTED, 2)),
        # Distinct partners, in no order. The one met longest ago makes room for a new one.
        ("partner_key", "i8", PARTNERS),
        ("partner_last", "i8", PARTNERS),
        ("partner_heat", "u2", PARTNERS),  # a decayed count of occasions, in 64ths
        ("partner_count", "u2", (PARTNERS, 2)),
        ("known", "i4"),  # the node's row in its version's per-node tables, or 0
        ("report_count", "i4", (REPORTED, 2)),
        ("in_interval", "i4"),
        ("distinct", "i4"),
        ("novelty", "f4"),
        ("count_as", "f4", 2),
        ("activity", "f4", (2, SCALES)),
        ("rhythm", "f4", (2, 2)),  # the mean phase of its events in the day and in the week, as cosine and sine
        ("tally_step", "f4"),
        ("tally_weight", "f4", (TALLY_SETS, TALLY_WAYS)),
        # The newest events, newest first.
        ("recent_gap", "f4", RECENT),
        ("tally_token", "u2", (TALLY_SETS, TALLY_WAYS)),
        ("recent_partner", "u1", RECENT),
        ("recent_role", "u1", RECENT),
    ],
    align=True,
)
