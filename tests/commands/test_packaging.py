import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import yaml

from benchmarks.processes import ADMIN_KEY, Api, Command
from benchmarks.servers import Redis, free_port, until
from tests.deployments import HISTORY, QUICK

ROOT = Path(__file__).parents[2]
COMPOSE = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]


def test_compose_publishes_only_the_api_and_has_no_default_secret():
    assert [name for name, service in COMPOSE.items() if "ports" in service] == ["api"]
    required = re.findall(r"\$\{(\w+):\?", (ROOT / "docker-compose.yml").read_text())
    assert set(required) == {"CPDG_DATABASE_PASSWORD", "CPDG_API_KEY", "CPDG_ADMIN_KEY"}
    assert all(COMPOSE[name]["env_file"][0]["path"] == ".env" for name in ("api", "trainer"))
    assert re.search(r"^USER cpdg$.*^HEALTHCHECK", (ROOT / "Dockerfile").read_text(), re.M | re.S)


@pytest.mark.slow
def test_the_compose_commands_and_settings_work_as_local_processes(tmp_path, postgres_server):
    secrets = {"CPDG_DATABASE_PASSWORD": "p@ss/word#1", "CPDG_API_KEY": "api-secret", "CPDG_ADMIN_KEY": ADMIN_KEY}
    database, port = postgres_server.new_database(password=secrets["CPDG_DATABASE_PASSWORD"]), str(free_port())
    with Redis(str(tmp_path), *COMPOSE["redis"]["command"][1:]) as redis:
        here = {
            "postgresql://cpdg@postgres:5432/cpdg": database,
            "redis:6379": f"127.0.0.1:{redis.port}",
            "/data": str(tmp_path),
            "0.0.0.0": "127.0.0.1",
        }

        def local(text):
            text = re.sub(r"\$\{(\w+):.([^}]*)\}", lambda match: secrets.get(match[1], match[2]), text)
            return (
                port if text == "8000" else re.sub("|".join(map(re.escape, here)), lambda match: here[match[0]], text)
            )

        def started(name):
            return {key: local(value) for key, value in COMPOSE[name]["environment"].items()}, *map(
                local, COMPOSE[name]["command"]
            )

        api = Api({})
        api.client.base_url = f"http://127.0.0.1:{port}"
        with Command(*started("api")), Command(*started("trainer")):
            api.wait_for("live").client.post("/events", json=HISTORY)
            assert (
                api.finish(api.client.post("/admin/retrain", json={"set": QUICK}).json()["id"])["state"] == "succeeded"
            )
            asked = {"url": "/score?src=u1&dst=i7", "headers": {"Authorization": "Bearer api-secret"}}
            until(lambda: api.client.get(**asked).json().get("model") == "v1")
            until(lambda: redis.client.dbsize() == 1)


def test_a_wheel_holds_every_file(tmp_path):
    assert (unpacked_wheel(tmp_path) / "app" / "console" / "index.html").exists()


def unpacked_wheel(tmp_path):
    packages = ("app", "cpdg", "model", "workers")
    for name in packages:
        shutil.copytree(ROOT / name, tmp_path / "source" / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, tmp_path / "source")
    wanted = {
        str(file.relative_to(tmp_path / "source"))
        for name in packages
        for file in (tmp_path / "source" / name).rglob("*.*")
    }
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", tmp_path, tmp_path / "source"],
        check=True,
        capture_output=True,
    )
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert wanted <= set(wheel.namelist())
        # The model's code is left to come from the checkout, since Numba would compile it again for a new path.
        wheel.extractall(tmp_path / "site", [name for name in wheel.namelist() if not name.startswith("model/")])
    return tmp_path / "site"


@pytest.mark.slow
def test_a_wheel_runs_the_demo_elsewhere(tmp_path):
    api, own_data = Api({}), tmp_path / "own"
    demo = Command(
        {"PYTHONPATH": str(unpacked_wheel(tmp_path)), "CPDG_HOME": str(own_data), "TMPDIR": str(tmp_path)},
        "demo",
        "--port",
        api.port,
    )
    demo.options["cwd"] = tmp_path
    api.client.headers.clear()
    with demo:
        api.wait_for("ready", 300)
        assert 0 < api.client.get("/score?src=9&dst=12").json()["score"] < 1
        assert set(api.client.get("/classify?node=9").json()["probabilities"]) == {"active", "quiet"}
        events = api.client.get("/status").json()["events"]
        until(lambda: api.client.get("/status").json()["events"] > events)
    assert not own_data.exists()
    assert not list(tmp_path.glob("cpdg-demo-*"))
