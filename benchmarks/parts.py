"""What each part of a production deployment costs when no record is cached, as on a graph far larger than the cache."""

import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import psycopg

from benchmarks import servers, serving
from benchmarks.load import load
from benchmarks.processes import ADMIN_KEY, Api, cpdg
from benchmarks.skewed import skewed_pairs, write_skewed

EVENTS, NODES = 500_000, 100_000
BACKLOG = 200_000
SECONDS = 5


def processor_seconds(children: Sequence[servers.Process]) -> float:
    return sum(sum(each.cpu_times()[:4]) for child in children for each in child.family())


def costs(parts: dict[str, Sequence[servers.Process]], unit: str, rate: Callable[[], float]) -> dict[str, str]:
    before = {name: processor_seconds(part) for name, part in parts.items()}
    count = rate() * SECONDS
    return {
        f"{name}, processor µs {unit}": f"{1e6 * (processor_seconds(part) - before[name]) / count:.0f}"
        for name, part in parts.items()
    }


def catching_up(environment: dict[str, str], api: Api) -> float:
    """Seconds an event that the updater takes over a backlog, with nothing else running."""
    file = write_skewed(Path(environment["CPDG_HOME"], "backlog.csv"), BACKLOG, NODES, skew=3.01)
    number = cpdg(environment, "import", file, "--shift-to-now", "--append")["files"][0]["import"]
    with api:
        lag, began = api.wait_for("ready").client.get("/status").json()["lag"], time.perf_counter()
        assert lag > BACKLOG / 2
        servers.until(lambda: time.sleep(0.1) or not api.client.get("/status").json()["lag"], 300)
        seconds = time.perf_counter() - began
    cpdg(environment, "undo-import", number)
    return seconds / lag


def takeover(holder: Api, other: Api) -> float:
    """Seconds from the death of the updater's process until another has applied an event."""
    with other:
        other.wait_for("ready")
        holder.kill()
        began = time.perf_counter()
        servers.until(lambda: other.client.post("/events", json={"src": 1, "dst": 1}).json()["applied"])
        return time.perf_counter() - began


def measure(environment: dict[str, str], postgres: servers.Postgres, redis: Sequence[servers.Redis]) -> dict[str, str]:
    pairs = [(str(user), str(item)) for user, item in zip(*skewed_pairs(100_000, NODES, seed=1), strict=True)]
    posts, scores = [("/events", batch) for batch in serving.batches(pairs, 1000)], serving.scores(pairs)
    with Api(environment, "--no-trainer") as api:
        servers.until(lambda: not api.wait_for("ready").client.get("/status").json()["lag"])
        parts = {"API": [api], "Redis": redis}
        rows = costs(parts, "a score", lambda: load(api.url, scores, 64, SECONDS).rate)
        rows |= costs(
            parts | {"PostgreSQL": [postgres]}, "an event", lambda: 1e3 * load(api.url, posts, 4, SECONDS).rate
        )
    rows["The updater alone, µs an event"] = f"{1e6 * catching_up(environment, api):.0f}"
    with api:
        servers.until(lambda: api.wait_for("ready").client.post("/events", json=posts[0][1]).json()["applied"])
        rows["The lease moves after a kill, s"] = f"{takeover(api, Api(environment, '--no-trainer')):.1f}"
    return rows


def rows() -> Iterator[list[object]]:
    with TemporaryDirectory() as home, servers.postgres_server() as postgres:
        url = postgres.new_database()
        shared = {"CPDG_HOME": home, "CPDG_ADMIN_KEY": ADMIN_KEY, "CPDG_DATABASE_URL": url, "CPDG_CACHED_NODES": "1"}
        cpdg(shared, "import", write_skewed(Path(home, "events.csv"), EVENTS, NODES), "--shift-to-now")
        with psycopg.connect(url) as connection:
            ((size,),) = connection.execute("SELECT pg_total_relation_size('events')")
        cpdg(shared, "train", "--set", "pretrain_epochs=0", "--set", "newest_events=20000")
        with servers.redis_server() as redis:
            single = measure(shared | {"CPDG_REDIS_URL": redis.url}, postgres, [redis])
        with servers.redis_cluster() as cluster:
            clustered = {"CPDG_REDIS_URL": cluster.url, "CPDG_REDIS_CLUSTER": "true"}
            several = measure(shared | clustered, postgres, cluster.primaries())
    yield ["", "One Redis", "Three primaries, with replicas and TLS"]
    yield from ([name, value, several[name]] for name, value in single.items())
    yield ["PostgreSQL, bytes an event", f"{size / EVENTS:.0f}", ""]
