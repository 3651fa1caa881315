"""The commands as real processes."""

import http.client
import json
import re
import signal
import socket
import subprocess

import pytest

from benchmarks.processes import Api, Command, all_ended
from benchmarks.servers import until
from benchmarks.streams import shop
from tests.deployments import END, HISTORY, QUICK, assert_parity, awkward

SETTINGS = [part for name, value in QUICK.items() for part in ("--set", f"{name}={value}")]


@pytest.mark.slow
def test_from_an_empty_service_to_answers_and_a_clean_stop(deploy):
    deployment = deploy("production")
    with Api(deployment.settings.environment(), "--workers", 2) as api:
        client = api.wait_for("live").client
        failed = api.finish(client.post("/admin/retrain").json()["id"])
        assert (failed["state"], "at least 100 events" in failed["error"]) == ("failed", True)
        client.post("/events", json=HISTORY)
        job = api.finish(client.post("/admin/retrain", json={"set": QUICK}).json()["id"])
        assert (job["state"], job["activated"]) == ("succeeded", True)
        assert min(job["metrics"]["link"]["auc"], job["metrics"]["link"]["ap"]) > 0.5
        until(lambda: client.get("/status").json()["model"] == "v1")
        assert_parity(client, deployment=deployment)

        # A stream is scoreable as it arrives, does not hold others up, and is drained on SIGTERM.
        stream = http.client.HTTPConnection("127.0.0.1", api.port)
        stream.putrequest("POST", "/events")
        stream.putheader("Content-Type", "application/x-ndjson")
        stream.putheader("Transfer-Encoding", "chunked")
        stream.endheaders()
        line = json.dumps({"src": "streamed", "dst": "i1", "time": END}).encode() + b"\n"
        stream.send(chunk := b"%x\r\n%b\r\n" % (len(line), line))
        until(lambda: client.get("/score?src=streamed&dst=i1").json().get("cold") == [])

        for _ in range(30):  # each on a new connection, so that both workers get some
            client.post("/events", json=awkward(1), headers={"Connection": "close"})
        assert (
            float(re.search(r"^cpdg_accepted_events_total (\S+)", client.get("/metrics").text, re.M)[1])
            == len(HISTORY) + 31
        )

        running = client.post("/admin/retrain", json={"set": {"pretrain_epochs": 1000}}).json()["id"]
        until(lambda: api.job(running)["progress"])
        family = api.family()
        api.child.terminate()
        stream.send(chunk + b"0\r\n\r\n")
        assert json.load(stream.getresponse())["accepted"] == 2
        assert api.child.wait(30) == 0
        until(lambda: all_ended(family), 10)
    assert len(family) >= 5
    assert deployment.head().events == len(HISTORY) + 32


@pytest.mark.slow
def test_a_killed_worker_leaves_no_child_and_its_job_resumes(deploy):
    deployment = deploy(lease_seconds=2)
    deployment.append(HISTORY)
    environment = deployment.settings.environment()
    with deployment.serve() as client, Command(environment, "worker") as worker:
        client.headers["Authorization"] = "Bearer admin-secret"

        def job(number):
            return client.get(f"/admin/jobs/{number}").json()

        def epoch(number):
            return (job(number)["progress"] or {}).get("epoch", 0)

        client.post("/admin/retrain", json={"set": QUICK | {"pretrain_epochs": 1000}})
        until(lambda: epoch(1) >= 10)
        assert {"stage", "loss", "seconds_left"} <= job(1)["progress"].keys()
        family = worker.family()
        worker.kill()
        until(lambda: all_ended(family), 10)
        stopped = job(1)["progress"]
        worker.start()
        resumed = until(lambda: (now := job(1)["progress"]) != stopped and now["loss"] and now)
        assert resumed["epoch"] >= stopped["epoch"]

        children = worker.family()[1:]
        client.post("/admin/jobs/1/cancel")
        until(lambda: all_ended(children) and not deployment.storage.job_folder(1).exists(), 10)
        assert (job(1)["state"], deployment.head().trained_version) == ("cancelled", None)


@pytest.mark.slow
def test_two_ranks_match_one_and_only_one_publishes(deploy):
    scores = []
    for ranks in (1, 2):
        deployment = deploy(trainer_ranks=ranks)
        deployment.append(shop(8000))
        job = (
            deployment.command("train", *SETTINGS, "--set", "pretrain_epochs=2", "--json")
            if ranks > 1
            else deployment.train(pretrain_epochs=2)._asdict()
        )
        assert [each["version"] for each in deployment.command("models", "--json")["models"]] == ["v1"]
        assert job["metrics"]["speed"]["ranks"] == ranks
        scores.append(job["metrics"]["link"]["validation_ap"])
    assert scores[1] == pytest.approx(scores[0], abs=0.015)


@pytest.mark.slow
def test_ctrl_c_cancels_foreground_training(deploy):
    deployment = deploy()
    deployment.append(HISTORY)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job inherits "ignore".
    training = deployment.process("train", "--set", "pretrain_epochs=1000", stderr=subprocess.PIPE)
    signal.signal(signal.SIGINT, previous)
    next(line for line in training.stderr if "pre-training" in line)
    training.send_signal(signal.SIGINT)
    assert training.wait(30) == 130
    with deployment.serve() as client:
        assert client.get("/status").json()["jobs"] == {"cancelled": 1}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("serve --host 0.0.0.0", "set CPDG_API_KEY"),
        ("serve --workers 2", "set CPDG_REDIS_URL"),
        ("serve --port {taken}", "choose another with --port"),
        ("import missing.csv", "missing.csv: there is no such file"),
        ("evaluate x.csv --split 1,2", "four shares"),
        ("activate v9", "there is no version 'v9'"),
    ],
)
def test_a_mistake_gets_one_line_and_status_2(deploy, arguments, message):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        process = deploy().process(*arguments.format(taken=taken.getsockname()[1]).split(), stderr=subprocess.PIPE)
        errors = process.communicate(timeout=60)[1]
    assert process.returncode == 2
    assert message in errors.splitlines()[-1]
    assert "Traceback" not in errors


@pytest.mark.slow
def test_evaluate_reports_and_a_version_moves_to_another_deployment(deploy, trained_backup, tmp_path):
    for name, seed in (("a", 1), ("b", 2)):
        rows = [f"{name}{e['src']},{name}{e['dst']},{e['time']},{e.get('label', '')}\n" for e in shop(800, seed=seed)]
        (tmp_path / f"{name}.csv").write_text("".join(["src,dst,time,label\n", *rows]))
    deployment = deploy()
    report = deployment.command(
        "evaluate", tmp_path / "a.csv", "--pretrain-on", tmp_path / "b.csv", "--seed", 3, *SETTINGS, "--json"
    )
    assert all(0 < value <= 1 for value in (report["link"]["auc"], report["link"]["ap"], report["classify"]["auc"]))
    assert min(report["speed"]["pretrain_events_per_s"], report["speed"]["finetune_events_per_s"]) > 0
    assert (report["config"]["seed"], deployment.head().events) == (3, 0)
    assert "rule: popularity" in deployment.command("evaluate", tmp_path / "a.csv", "--preset", "paper", *SETTINGS)

    deployment.command("import", tmp_path / "a.csv")
    job = deployment.command("train", "--pretrained", trained_backup / "models" / "v1", "--json")
    assert (job["mode"], job["config"]["width"], job["losses"]["pretrain"]) == ("finetune", 16, [])
