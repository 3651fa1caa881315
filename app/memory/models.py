"""Loads versions' models, and keeps those that this process needs."""

import asyncio

import numpy as np

from app.storage import Storage
from model.events import Dataset, Events
from model.inference import Anchor, GraphState, Scope, Trending, Walk


class LoadedModels:
    """It keeps the last two, which are the one that serves and the one that is about to."""

    def __init__(self, storage: Storage) -> None:
        self.storage = storage
        self._loaded: dict[str, GraphState] = {}
        self._loading = asyncio.Lock()

    async def get(self, version: str) -> GraphState:
        """The version's model, with no memory."""
        async with self._loading:
            model = self._loaded.pop(version, None) or await asyncio.to_thread(self._load, version)
            self._loaded = dict([*self._loaded.items()][-1:]) | {version: model}
            return model

    def forget(self) -> None:
        self._loaded = {}

    def _load(self, version: str) -> GraphState:
        model = self.storage.load_model(version, GraphState.load).emptied(window=1)
        _warm_up(model)
        return model


def _warm_up(model: GraphState) -> None:
    """Run a model once on made-up events, so that no request waits for compiled code to load."""
    trial, keys = model.as_cache(window=2), np.array([1, 2])
    trial.cache.missing(keys, neighbours=True)
    trial.update(Dataset(Events(keys, keys[::-1], keys)))
    trial.roles(keys)
    if not model.description.no_links:
        trial.score(keys[None])
        trial.embed(keys[:1])
        trial.describe({"": {}})
        search = trial.search(Trending.of(keys), Scope(allows=lambda keys: keys > 0, among=keys))
        with trial.supposing(trial.records_after(Events(keys, keys + 2, keys + 2))):
            trial.shortlist(Walk(1), keys[:1], search)
        trial.audience(Walk(1), search)
        trial.reasons(1, keys, keys[:0], keys, search.time)
        trial.similarity(Anchor(1, is_source=False), search).scores(keys)
    for task in model.description.tasks:
        trial.verdicts(keys, task, explain=True)
        trial.verdicts(keys[:1], task)
