"""Times what a fraud team calls, on card payments with late reports."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb

from benchmarks.load import load
from benchmarks.processes import ADMIN_KEY, Api, cpdg

SETTINGS = ("default_label=ok", "label_delay=7d", "label_inputs=true", "pretrain_epochs=1", "ranker=false")


def rows(data: Path) -> Iterator[list[object]]:
    file = data / "cards.csv.gz"
    sample = duckdb.sql(f"SELECT payer, payee, amount FROM '{file}' USING SAMPLE 20000 (reservoir, 0)").fetchall()
    events = [{"src": src, "dst": dst, "features": {"amount": amount}} for src, dst, amount in sample]
    thousands = [events[start : start + 1000] for start in range(0, len(events), 1000)]
    calls = {
        "A what-if": [("/classify", {"event": event}) for event in events],
        "A what-if, with reasons": [("/classify?explain=true", {"event": event}) for event in events],
        "1,000 what-ifs in one call": [("/classify", {"events": batch}) for batch in thousands],
        "The same, with reasons": [("/classify?explain=true", {"events": batch}) for batch in thousands],
        "POST /events, one": [("/events", event) for event in events],
    }
    yield ["", "Median, ms", "p99, ms"]
    with TemporaryDirectory() as home:
        environment = {"CPDG_HOME": home, "CPDG_ADMIN_KEY": ADMIN_KEY}
        cpdg(environment, "import", file, "--id", "payment_id", "--features", "amount", "--bipartite", "--shift-to-now")
        cpdg(environment, "train", *(part for setting in SETTINGS for part in ("--set", setting)))
        with Api(environment, "--no-trainer", log=Path(home, "log")) as api:
            api.wait_for("ready")
            for name, requests in (calls | {"POST /events, 1,000": [("/events", each) for each in thousands]}).items():
                timed = load(api.url, requests, 1, 4)
                yield [name, f"{timed.median:.1f}", f"{timed.p99:.1f}"]
