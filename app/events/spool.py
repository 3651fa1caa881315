"""Gathers a long log into memory-mapped columns, which the system can page out."""

import os
from dataclasses import replace
from tempfile import TemporaryFile

import numpy as np

from model.events import Array, Events


def _mapped(size: int, kind: type) -> Array:
    with TemporaryFile() as file:  # the mapping outlives the name, and the space is freed with it
        file.truncate(length := max(size, 1) * np.dtype(kind).itemsize)
        if hasattr(os, "posix_fallocate"):  # a full disk must be an error now, and not a bus error later
            os.posix_fallocate(file.fileno(), 0, length)
        return np.asarray(np.memmap(file, kind, "r+", shape=max(size, 1)))


class Spool:
    def __init__(self, most: int) -> None:
        self.most, self.count = most, 0
        self.whole = Events(_mapped(most, np.int64), _mapped(most, np.int64), _mapped(most, np.int64))
        self.fields: Array | None = None

    def add(self, events: Events) -> None:
        whole, at = self.whole, slice(self.count, self.count + len(events))
        whole.src[at], whole.dst[at], whole.time[at] = events.src, events.dst, events.time
        for name, column in events.numbers.items():
            if name not in whole.numbers:
                whole.numbers[name] = _mapped(self.most, np.float64)
                whole.numbers[name].fill(np.nan)
            whole.numbers[name][at] = column
        for name, column in events.texts.items():  # references to shared strings, which cannot be mapped
            if name not in whole.texts:
                whole.texts[name] = np.full(len(whole), None)
            whole.texts[name][at] = column
        if events.fields is not None:
            self.fields = np.full(len(whole), None) if self.fields is None else self.fields
            self.fields[at] = events.fields
        self.count = at.stop

    def events(self) -> Events:
        return replace(self.whole, fields=self.fields)[: self.count]
