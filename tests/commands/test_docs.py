"""The how-to pages are run as they are written, on generated files."""

import contextlib
import json
import os
import re
import subprocess
import sys
import time
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest

from app.settings import Settings
from benchmarks.processes import Api
from model.config import Config

DOCS = Path(__file__).parents[2] / "docs"
DAY = 86400
START = int(time.time()) - 80 * DAY


def follow(page, folder, *, serving=False, **files):
    """Runs each sh block in turn, and returns all that was printed."""
    for name, rows in files.items():
        (folder / f"{name}.csv").write_text("\n".join(",".join(map(str, row)) for row in rows))
    environment = {
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "CPDG_HOME": str(folder / "data"),
        "NO_PROXY": "*",
    }
    api, printed = Api(environment, "--no-trainer"), ""
    api.client.headers.clear()
    with contextlib.ExitStack() as stack:
        if serving:
            stack.enter_context(api).wait_for("live")
        for block in re.findall(r"```sh\n(.*?)```", (DOCS / page).read_text(), re.S):
            for line in block.splitlines():
                if line == "cpdg serve":
                    stack.enter_context(api).wait_for("ready")
                    continue
                line = line.replace(":8000", f":{api.port}").replace("curl ", "curl -sS -w '\\n' --fail-with-body ")
                done = subprocess.run(
                    line, shell=True, cwd=folder, env=os.environ | environment, capture_output=True, text=True
                )
                assert done.returncode == 0, (line, done.stdout, done.stderr)
                assert not re.search("leaked|Warning", done.stderr), (line, done.stderr)
                printed += done.stdout
    return printed, [json.loads(line) for line in printed.splitlines() if line.startswith("{")]


def class_auc(printed):
    return [float(figure) for figure in re.findall(r"precision +recall\n +CPDG +(\S+)", printed)]


def test_the_readmes_first_five_minutes(tmp_path):
    rows = [["user_id", "item_id", "time"], *([at % 20, at * at % 23, 1_300_000_000 + 900 * at] for at in range(400))]
    printed, (stored, recommended, scored, similar) = follow("../README.md", tmp_path, serving=True, events=rows)
    assert stored["applied"] and 0 < scored["score"] < 1 and scored["model"].startswith("base")
    assert {item["dst"] for item in recommended["items"]} == {"book-4", "book-9"}
    assert similar["items"][0]["node"] == "book-4"
    assert "3 trial events count as of this log's end" in printed and "v1 " in printed


@pytest.mark.slow
def test_the_tutorial(tmp_path):
    random, products = np.random.default_rng(0), ["85123A", "71053", *range(22000, 22060)]
    rows = [["InvoiceNo", "StockCode", "Description", "Quantity", "InvoiceDate", "UnitPrice", "CustomerID", "Country"]]
    for invoice in range(700):
        customer, moment = int(random.integers(40)), datetime.fromtimestamp(1_290_000_000 + invoice * 9000, UTC)
        for line in random.choice(6, 3, replace=False):
            buyer, quantity = "" if invoice % 9 == 4 else 17850 + customer, -1 if invoice % 25 == 3 else 6
            rows.append(
                [
                    invoice,
                    products[(customer * 3 + line) % 62],
                    '"MUG, RED"',
                    quantity,
                    f"{moment:%Y-%m-%d %H:%M:%S}",
                    2.55,
                    buyer,
                    "UK",
                ]
            )
    catalogue = [
        ["item_id", "title", "price"],
        *([name, f"Mug number {at} of the range", at] for at, name in enumerate(products)),
    ]
    printed, answers = follow("tutorial.md", tmp_path, orders=rows, products=catalogue)
    usual, unseen, cheap, similar, basket, audience, chance, event, stock, in_stock, new, alike = answers
    bought = {f"item:{product}" for product in products[:6]}
    assert "CustomerID is empty" in printed and "predicted and tested: purchase. Also read: return" in printed
    assert len(bought.intersection(item["dst"] for item in usual["items"])) >= 3
    assert not bought.intersection(item["dst"] for item in unseen["items"])
    assert all(item["reasons"] for item in unseen["items"])
    assert [item["attributes"]["price"] <= 5 for item in cheap["items"]] == [True] * 5
    assert similar["items"][0]["node"] in bought and basket["items"][0]["dst"] in bought
    assert 0 < chance["probability"] <= audience["items"][0]["score"] + 1e-6, "The two may be one pair, in float32."
    assert event["applied"] and stock["applied"] and new["applied"]
    assert "item:71053" not in [item["dst"] for item in in_stock["items"]]
    assert alike["cold"] == ["NEW-1"] and len(alike["items"]) == 5
    assert len((tmp_path / "top10.csv").read_text().splitlines()) == 1 + 40 * 10


def payments_and_reports():
    random = np.random.default_rng(0)
    payments, reports = [["payment_id", "payer", "payee", "time", "amount"]], [["event_id", "label", "reported_at"]]
    for number, moment in enumerate(np.linspace(START, START + 80 * DAY, 3000).astype(int)):
        payer = int(random.integers(150))
        fraud = random.random() < (0.5 if payer < 12 else 0.01)
        payments.append(
            [
                f"p{number}",
                f"user-{payer}",
                f"shop-{random.integers(20)}",
                moment,
                round(random.lognormal(6 if fraud else 3, 1), 2),
            ]
        )
        if fraud and (known := moment + random.integers(DAY, 7 * DAY)) < START + 80 * DAY:
            reports.append([f"p{number}", "fraud", known])
    return {"payments": payments, "reports": reports}


@pytest.mark.slow
def test_the_tasks_page(tmp_path):
    (tmp_path / "tasks.toml").write_text(re.search(r"```toml\n(.*?)```", (DOCS / "tasks.md").read_text(), re.S)[1])
    printed, (churn, fraud, receipt) = follow("tasks.md", tmp_path, **payments_and_reports())
    assert re.findall(r"^Task (\w+)", printed, re.M) == ["fraud", "churn", "churn"]
    assert class_auc(printed)[0] > 0.9
    assert (list(churn["probabilities"]), list(fraud["probabilities"])) == (["active", "quiet"], ["ok", "fraud"])
    assert receipt["applied"]
    assert "v2 is activated" in printed
    assert len((tmp_path / "risk.csv").read_text().splitlines()) == 1 + 150


@pytest.mark.slow
def test_the_fraud_page(tmp_path):
    printed, (verdict, *receipts) = follow("fraud.md", tmp_path, **payments_and_reports())
    assert [auc > 0.9 for auc in class_auc(printed)] == [True, True]
    assert "within 7 days, the class is 'ok'" in verdict["question"]
    assert verdict["probabilities"]["fraud"] > 0.05
    assert "amount" in verdict["reasons"][0]["text"]
    assert (tmp_path / "scored.csv").read_text().startswith("task,id,node,dst,time,label,risk,alert,p_ok,p_fraud\n")
    assert [(each["accepted"], each["applied"]) for each in receipts] == [(1, True)] * 3


@pytest.mark.slow
def test_the_churn_page(tmp_path):
    random, rows = np.random.default_rng(0), [["user_id", "item_id", "time"]]
    for user in range(100):
        days = 20 if user == 17 else 80 if user % 2 == 0 else int(random.integers(10, 80))
        rows += [[user, random.integers(25), START + random.integers(days * DAY)] for _ in range(days // 2 + 3)]
    rows.append([18, 1, START + 80 * DAY])
    printed, (one, many) = follow("churn.md", tmp_path, activity=rows)
    assert class_auc(printed)[0] > 0.8
    assert "no event in the next 7 days" in one["question"]
    assert [each["label"] for each in many["results"][:2]] == ["quiet", "active"]
    assert len((tmp_path / "risk.csv").read_text().splitlines()) == 101


def test_the_settings_page_has_every_setting_with_its_default():
    page = (DOCS / "settings.md").read_text()
    assert all(f"`CPDG_{name.upper()}`" in page for name in Settings.model_fields)
    written = dict(re.findall(r"^\| `([a-z_]+)` \| `?(.*?)`? \|", page, re.M))
    defaults = {name: value for name, value in Config.of().settings().items() if name != "tasks"}
    assert written == {
        name: f"{value:g}" if isinstance(value, float) else str(value).lower().strip("[]")
        for name, value in defaults.items()
    }
