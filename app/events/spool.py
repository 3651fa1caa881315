"""Gathers a long log into memory-mapped columns, which the system can page out."""

import numpy as np

from model.events import Events
from model.paging import mapped_zeros


class Spool:
    """Takes up to `most` events, a chunk at a time. A column that a chunk lacks is missing there."""

    def __init__(self, most: int) -> None:
        self.most, self.count = most, 0
        self.whole = Events(mapped_zeros(most, np.int64), mapped_zeros(most, np.int64), mapped_zeros(most, np.int64))

    def add(self, events: Events) -> None:
        whole, at = self.whole, slice(self.count, self.count + len(events))
        whole.src[at], whole.dst[at], whole.time[at] = events.src, events.dst, events.time
        for name, column in events.numbers.items():
            if name not in whole.numbers:
                whole.numbers[name] = mapped_zeros(self.most, np.float64)
                whole.numbers[name].fill(np.nan)
            whole.numbers[name][at] = column
        # Text columns hold references to shared strings, which cannot be mapped.
        for gathered, added in ((whole.texts, events.texts), (whole.tags, events.tags)):
            for name, column in added.items():
                if name not in gathered:
                    gathered[name] = np.full(len(whole), None)
                gathered[name][at] = column
        self.count = at.stop

    def events(self) -> Events:
        return self.whole[: self.count]
