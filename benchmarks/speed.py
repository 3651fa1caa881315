"""Times every interface, beside its peer where it has one.

python -m benchmarks.speed --data FOLDER [--write] [training] [race] [serving] [decisions] [commands] [growth] ...
"""

import argparse
import contextlib
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb

from benchmarks import catalogue, decisions, growth, host, parts, servers, serving
from benchmarks.pages import publish
from benchmarks.processes import ADMIN_KEY, Api, cpdg
from benchmarks.skewed import skewed, write_skewed
from benchmarks.streams import real
from benchmarks.training import our_rates, peer_rate, race

Rows = Iterator[list[object]]

TUNED_ON = ("wikipedia", "mooc", "amazon_beauty")
BRIEFLY = ("--set", "pretrain_epochs=1", "--set", "finetune_epochs=1", "--set", "class_epochs=1")


def training(data: Path) -> Rows:
    yield ["Events a second", "PyG", "Pre-training", "Fine-tuning"]
    logs = {name: lambda name=name: real(data, name).events for name in (*TUNED_ON, "bitcoin_otc", "mathoverflow")}
    logs["generated, 27% of events on one hub"] = lambda: skewed(200_000, 1000, skew=3.5)
    logs["generated, sparse"] = lambda: skewed(200_000, 200_000, skew=1.2)
    ratios = []
    for name, read in logs.items():
        peer = peer_rate(events := read()[:200_000])
        for backbone in ("tgn", "jodie", "dyrep") if name == "wikipedia" else ("tgn",):
            rates = our_rates(events, backbone=backbone)
            ratios += [[rate / peer for rate in rates]] * (name in TUNED_ON and backbone == "tgn")
            yield [
                name + f", {backbone}" * (backbone != "tgn"),
                f"{peer:,.0f}",
                *(f"{rate:,.0f} ({rate / peer:.1f}×)" for rate in rates),
            ]
    yield [
        f"geometric mean of {', '.join(TUNED_ON)}",
        "",
        *(f"{statistics.geometric_mean(column):.1f}×" for column in zip(*ratios, strict=True)),
    ]


def racing(data: Path) -> Rows:
    yield ["", "PyG's best AP", "PyG's time to it", "Our time to pass it", "Our AP then", "Sooner by"]
    for name in ("wikipedia", "uci"):
        goal, theirs, ours, reached = race(real(data, name).events)
        yield [
            name,
            f"{100 * goal:.2f}",
            f"{theirs:.0f} s",
            f"{ours:.1f} s",
            f"{100 * reached:.2f}",
            f"{theirs / ours:.0f}×" if reached >= goal else "not reached",
        ]


def endpoints(data: Path) -> Rows:
    columns = {}
    shapes = [("wikipedia", "SQLite and Redis"), ("wikipedia", "PostgreSQL and Redis"), ("gowalla_nyc", "embedded")]
    for name, stores in shapes:
        with contextlib.ExitStack() as stack:
            environment = {"CPDG_HOME": stack.enter_context(TemporaryDirectory()), "CPDG_ADMIN_KEY": ADMIN_KEY}
            if "Redis" in stores:
                environment["CPDG_REDIS_URL"] = stack.enter_context(servers.redis_server()).url
            if "PostgreSQL" in stores:
                environment["CPDG_DATABASE_URL"] = stack.enter_context(servers.postgres_server()).new_database()
            cpdg(environment, "import", file := data / f"{name}.csv.gz", "--shift-to-now")
            cpdg(
                environment,
                "train",
                *BRIEFLY,
                *(() if name == "wikipedia" else ("--set", "churn=true", "--set", "label_horizon=14d")),
            )
            pairs = duckdb.sql(f"SELECT #1::TEXT, #2::TEXT FROM '{file}' USING SAMPLE 20000 (reservoir, 0)").fetchall()
            with Api(environment, log=Path(environment["CPDG_HOME"], "log")) as api:
                api.wait_for("ready")
            empty, unrouted = (
                serving.limit(),
                serving.limit("unrouted"),
            )  # A machine's speed drifts, so each shape has its own.
            limits = {
                title: f"{each[64].rate:,.0f}/s with 64 clients; {each[1].median:.2f} ms with 1"
                for title, each in (
                    ("An empty endpoint, through FastAPI's router", empty),
                    ("The same with no router", unrouted),
                )
            }
            began = time.perf_counter()
            with api:
                api.wait_for("ready")
                rows = {"Restart until ready": f"{time.perf_counter() - began:.1f} s"}
                columns[f"{name}, {stores}"] = limits | serving.measure(api, pairs, empty, with_trainer=True) | rows
    yield ["", *columns]
    yield from ([row, *(column[row] for column in columns.values())] for row in next(iter(columns.values())))


def commands(data: Path) -> Rows:
    def timed(run: Callable[[], object]) -> float:
        began = time.perf_counter()
        run()
        return time.perf_counter() - began

    yield ["Seconds", "uci, 59,835 events", "generated, 1,000,000 events"]
    with TemporaryDirectory() as folder, servers.postgres_server() as postgres:
        columns = []
        for at, file in enumerate((data / "uci.csv.gz", write_skewed(Path(folder, "large.csv"), 1_000_000, 100_000))):
            home, other = {"CPDG_HOME": f"{folder}/home{at}"}, {"CPDG_HOME": f"{folder}/other{at}"}
            steps = {
                "import, SQLite": (home, "import", file),
                "import, PostgreSQL": (other | {"CPDG_DATABASE_URL": postgres.new_database()}, "import", file),
                "import, the same file again": (home, "import", file),
                "train, one epoch of each stage": (home, "train", *BRIEFLY),
                "evaluate, the same": (home, "evaluate", file, *BRIEFLY),
                "export events": (home, "export", "events", f"{folder}/events.parquet"),
                "export embeddings": (home, "export", "embeddings", f"{folder}/embeddings.parquet"),
                "backup": (home, "backup", f"{folder}/backup{at}"),
                "restore, into PostgreSQL": (
                    other | {"CPDG_DATABASE_URL": postgres.new_database()},
                    "restore",
                    f"{folder}/backup{at}",
                ),
                "erase": (home, "erase", "9"),
            }
            columns.append({name: f"{timed(lambda step=step: cpdg(*step)):.1f}" for name, step in steps.items()})
    yield from ([f"cpdg {name}", *(column[name] for column in columns)] for name in columns[0])
    helping = [
        timed(lambda: subprocess.run([sys.executable, "-m", "cpdg", "--help"], check=True, capture_output=True))
        for _ in range(5)
    ]
    yield ["cpdg --help", f"{statistics.median(helping):.2f}", ""]


PARTS = {
    "training": training,
    "race": racing,
    "host": host.rows,
    "serving": endpoints,
    "decisions": decisions.rows,
    "commands": commands,
    "growth": lambda _: growth.rows(),
    "retraining": lambda _: growth.retraining(),
    "catalogue": lambda _: catalogue.rows(),
    "parts": lambda _: parts.rows(),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help="all, if none is named")
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--write", action="store_true", help="put the tables in the docs")
    given = parser.parse_args()
    for part in given.parts or PARTS:
        began, rows = time.perf_counter(), list(PARTS[part](given.data))
        page = "scaling.md" if part in ("growth", "retraining", "catalogue", "parts") else "performance.md"
        publish(page, part, rows, f"speed --data DATA {part}", time.perf_counter() - began, given.write)
