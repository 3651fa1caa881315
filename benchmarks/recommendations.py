"""How often the next destination is among ten recommended, through the service's own code."""

import asyncio
from collections import Counter, defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from app.events.files.events import event_chunks
from app.events.files.options import Options
from app.events.files.reader import open_rows
from app.events.schema import Event
from app.memory.builds import Build
from app.service import Service
from app.serving.ingest import IngestOptions
from app.serving.recommend import popular_destinations
from app.settings import Settings
from app.sql import nodes
from app.sql.append import Batch, append_events
from app.training_requests import Retrain
from model.ids import node_keys
from workers.foreground import train_now

RETAIL = Options(where="Quantity > 0", skip_bad_rows=True)
LOGS = {
    "amazon_beauty": ("amazon_beauty", Options()),
    "gowalla_nyc": ("gowalla_nyc", Options()),
    "retail": ("as-found/online_retail", RETAIL),
}
CASES = 1500
TESTED = 0.1


async def _replay(service: Service, history: list[Event], rest: list[Event], seed: int) -> dict[str, float]:
    """Each case is asked when the events strictly before it have been posted."""
    state, times, own, found = service.state, [event["time"] for event in rest], defaultdict(Counter), Counter()
    for event in history:
        own[event["src"]][event["dst"]] += 1
    assert await state.wait_for_version("v1")
    sent = 0
    for case in np.sort(np.random.default_rng(seed).choice(len(rest), CASES, replace=False)):
        if (before := int(np.searchsorted(times, times[case]))) > sent:
            assert (await service.ingest.events(rest[sent:before], IngestOptions(allow_gap=False, dry_run=False)))[
                "applied"
            ]
            for event in rest[sent:before]:
                own[event["src"]][event["dst"]] += 1
        sent, src, dst = before, rest[case]["src"], rest[case]["dst"]
        wanted = int(node_keys([f"item:{dst}"])[0])
        offered = await service.recommender.recommend(src, 10, exclude_seen=False, allow=None, deny=(), at=times[case])
        found["GET /recommend"] += f"item:{dst}" in dict(offered.items)
        found["Scoring every item"] += wanted in await _best_of_all(service, state.require(), src, times[case])
        found["Trending"] += wanted in (await service.database.read(popular_destinations))[:10]
        found["The source's most frequent"] += dst in dict(Counter(dict(reversed(own[src].items()))).most_common(10))
    return {method: count / CASES for method, count in found.items()}


async def _best_of_all(service: Service, build: Build, src: str, time: int) -> np.ndarray:
    items = await service.database.read(lambda connection: nodes.destinations(connection, 10**9))
    scores = build.graph.score(np.append(node_keys([f"user:{src}"]), items)[None], np.array([time]))[0]
    return items[np.argsort(-scores)[:10]]


def hits(data: Path, seed: int, name: str) -> dict[str, float]:
    file, options = LOGS[name]
    with open_rows(data / f"{file}.csv.gz", options) as rows:
        (events,) = event_chunks(rows, rows.count)
    times = [event["time"] for event in events]
    cut = int(np.searchsorted(times, times[int(len(events) * (1 - TESTED))]))

    async def run(service: Service) -> dict[str, float]:
        async with service.running():
            return await _replay(service, events[:cut], events[cut:], seed)

    with TemporaryDirectory() as home:
        service = Service(settings := Settings.model_construct(home=Path(home)))
        with service.database.blocking.write() as connection:
            append_events(connection, [Batch(events[:cut])], True)
        train_now(settings, service.database.blocking, Retrain(set={"seed": seed}), None, lambda _: None)
        return asyncio.run(run(service))
