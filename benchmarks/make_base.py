"""Makes the base weights that ship with the package, from generated logs and the openly licensed ones below.

python -m benchmarks.make_base --data FOLDER
"""

import argparse
import time
from pathlib import Path

import duckdb
import numpy as np

from benchmarks.shop_logs import RETAIL
from model.base.corpus import draw_logs
from model.base.pretraining import Recipe, make_base
from model.events import SECOND, Dataset, Events
from model.files import BASE_WEIGHTS, dump_model
from model.ids import node_keys
from model.training.callbacks import TrainingCallback

OPEN_LOGS = [
    RETAIL,
    "FROM '{}/open/nycflights13.csv.gz'",
    "FROM '{}/open/bikeshare14.csv.gz'",
    "SELECT start_station AS user_id, item_id, time FROM '{}/open/bikeshare14.csv.gz'",
    "FROM '{}/open/git_curl.csv.gz'",
    "FROM '{}/open/git_pytest.csv.gz'",
]
SHOP_WEIGHT = 4  # The shop is drawn so many times as often as each other log.


def open_logs(data: Path) -> list[Events]:
    def read(query: str) -> Events:
        columns = duckdb.sql(query.format(data)).fetchnumpy()
        src, dst = (node_keys(f"{side}:{each}" for each in columns[f"{side}_id"]) for side in ("user", "item"))
        return Dataset(Events(src, dst, (columns["time"] * SECOND).astype(np.int64))).in_time_order().events

    shop, *others = map(read, OPEN_LOGS)
    return [shop] * SHOP_WEIGHT + others


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=Path, default=BASE_WEIGHTS)
    given, recipe, began = parser.parse_args(), Recipe(), time.perf_counter()
    logs = draw_logs(open_logs(given.data), recipe.logs, np.random.default_rng(recipe.seed))
    size = given.out.write_bytes(dump_model(make_base(logs, recipe, TrainingCallback())))
    events, seconds = sum(map(len, logs)), time.perf_counter() - began
    print(f"Wrote {size:,} bytes to {given.out}, from logs of {events:,} events in all, in {seconds:.0f} s")
