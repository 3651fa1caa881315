"""Saves a small deployment with its answers, so that later releases can be tested against it.

Run `python -m tests.releases.make ARCHIVE` on the released commit. An archive is written once, and never again.
"""

import contextlib
import json
import random
import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.processes import ADMIN_KEY, Api, cpdg
from benchmarks.servers import redis_server

START, STEP, IMPORTED = 1_700_000_000, 600, 500
TRAINING = (
    "width=8 pretrain_epochs=2 finetune_epochs=1 class_epochs=2 checkpoints=2 "
    "default_label=ok label_delay=6h label_inputs=true"
)
PAYERS = [f"payer-{n}" for n in range(24)] + ["501.0"]
SHOPS = [f"shop-{n}" for n in range(10)]
RARE_TEXT = "12 Invented Lane"


def payments(count):
    chance = random.Random(0)
    for n in range(count):
        payer = chance.randrange(len(PAYERS))
        fraud = chance.random() < (0.5 if payer < 4 else 0.03)
        channel = RARE_TEXT if n == 40 else chance.choice(["web", "till", "phone"])
        event = {
            "id": f"p{n}",
            "src": "lone-payer" if n == 40 else PAYERS[payer],
            "dst": SHOPS[(payer + chance.randrange(3)) % len(SHOPS)],
            "time": START + n * STEP,
            "features": {"amount": round(chance.lognormvariate(5 if fraud else 3, 1), 2), "channel": channel},
        }
        yield event, fraud


def questions(time):
    payers = [*PAYERS, " padded "]
    what_if = {"src": "payer-1", "dst": "shop-2", "time": time, "features": {"amount": 400, "channel": "web"}}
    return [
        ("/score", {"pairs": [[payer, shop] for payer in [*payers, "stranger"] for shop in SHOPS[::3]]}),
        ("/classify", {"nodes": payers}),
        ("/classify", {"event": what_if}),
        ("/classify", {"event": what_if | {"features": {"amount": 9, "channel": RARE_TEXT}}}),
        ("/recommend", {"src": "payer-3", "k": 5}),
        ("/recommend", {"src": "501.0", "k": 5, "exclude_seen": True}),
    ]


def write_files(folder, rows):
    lines = ["{id},{src},{dst},{time},{features[amount]},{features[channel]}".format_map(event) for event, _ in rows]
    (folder / "payments.csv").write_text("\n".join(["payment,payer,payee,time,amount,channel", *lines]))
    lines = [f"{event['id']},fraud,{event['time'] + 3600}" for event, fraud in rows if fraud]
    (folder / "reports.csv").write_text("\n".join(["event,label,known", *lines]))


def make(folder, redis):
    environment = {"CPDG_HOME": str(folder / "home"), "CPDG_REDIS_URL": redis.url, "CPDG_ADMIN_KEY": ADMIN_KEY}
    rows = list(payments(IMPORTED + 60))
    write_files(folder, rows[:IMPORTED])
    options = ["--id", "payment", "--features", "amount,channel", "--labels", "reports.csv"]
    cpdg(environment, "import", "payments.csv", *options)
    cpdg(environment, "train", *(part for setting in TRAINING.split() for part in ("--set", setting)))

    end = rows[-1][0]["time"]
    events = [event | {"label": "fraud"} if fraud else event for event, fraud in rows[IMPORTED:]]
    events.append({"src": " padded ", "dst": "shop-1", "time": end, "id": " odd ", "label": "True"})
    labels = [{"event": "p7", "label": "fraud"}, {"event": "p7", "label": "ok"}, {"node": "payer-9", "label": "fraud"}]
    with Api(environment, "--no-trainer") as api:
        post = api.wait_for("ready").client.post
        assert post("/events", json=events).json()["applied"]
        assert post("/labels", json=labels).json()["applied"]
        answers = [[path, body, post(path, json=body).raise_for_status().json()] for path, body in questions(end + 60)]
        status = api.client.get("/status").json()
    cpdg(environment, "backup", "backup")
    cpdg(environment, "export", "events", "events.csv")

    client = type(redis.client).from_url(redis.url)
    records = {
        name.decode(): {field.hex(): value.hex() for field, value in client.hgetall(name).items()}
        for name in client.scan_iter()
    }
    saved = {"answers": answers, "status": status, "posted": events, "redis": records}
    (folder / "saved.json").write_text(json.dumps(saved))


if __name__ == "__main__":
    with TemporaryDirectory() as folder, redis_server() as redis:
        with contextlib.chdir(folder):
            make(Path(folder), redis)
        shutil.make_archive(sys.argv[1], "xztar", folder)
