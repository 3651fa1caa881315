"""A damaged or missing file is named, and costs no more than it must."""

import shutil

import pytest
from upath import UPath

from app.errors import ConflictError, InvalidError
from app.storage import Storage
from benchmarks.servers import until
from model.errors import DamagedError
from model.files import load_model
from tests.deployments import ADMIN, Deployment, assert_parity, refusal


def flip_a_bit(file):
    data = bytearray(file.read_bytes())
    data[len(data) // 2] ^= 1
    file.write_bytes(bytes(data))


DAMAGE = {
    "cut short": lambda file: file.write_bytes(file.read_bytes()[:-100]),
    "one bit": flip_a_bit,
    "missing": lambda file: file.unlink(),
}


@pytest.fixture
def deployment(deploy, trained_backup):
    return deploy().restore(trained_backup)


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_version_is_not_activated_and_not_backed_up(deployment, deploy, tmp_path, damage):
    deployment.train(pretrain_epochs=0)
    DAMAGE[damage](file := deployment.storage.model_file("v1"))
    with deployment.serve() as client:
        for path in ("/admin/models/rollback", "/admin/models/v1/activate"):
            assert str(file) in refusal(client.post(path, headers=ADMIN), 409)
            assert str(file) in client.post(f"{path}?dry_run=true", headers=ADMIN).json()["refused"]
        with pytest.raises(ConflictError, match=r"v1/model\.safetensors"):
            deployment.command("rollback")
        assert deployment.head().version == "v2"
    assert f"Left out, as {file}" in deployment.command("backup", tmp_path / "backup")
    assert not (tmp_path / "backup" / "models" / "v1").exists()
    with deploy().restore(tmp_path / "backup").serve() as client:
        assert [each["version"] for each in client.get("/admin/models", headers=ADMIN).json()] == ["v2"]
        assert_parity(client)


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_snapshot_is_made_again(deployment, damage):
    DAMAGE[damage](next(deployment.storage.snapshots("v1").rglob("*.safetensors")))
    with deployment.serve() as client:
        assert_parity(client)
    (remade,) = deployment.storage.snapshots("v1").rglob("*.safetensors")
    assert deployment.storage.read_checked(remade)


@pytest.mark.slow
def test_a_damaged_serving_model_is_named_and_a_retraining_mends_it(deployment):
    flip_a_bit(deployment.storage.model_file("v1"))
    with deployment.serve(wait=False) as client:
        until(lambda: "v1/model.safetensors is damaged" in client.get("/status").json()["problem"])
        assert "cpdg train" in refusal(client.get("/score?src=u1&dst=i1"), 503)
        (listed,) = client.get("/admin/models", headers=ADMIN).json()
        assert (listed["active"], listed["serving"]) == (True, False)
        until(lambda: "is damaged" in deployment.command("models"))
        assert deployment.train(activate="auto").activated
        deployment.await_version(client)
        until(lambda: client.get("/status").json()["problem"] is None)


def test_a_damaged_pre_trained_model_stops_only_fine_tuning(deployment, tmp_path):
    flip_a_bit(deployment.storage.model_file("v1", pretrained=True))
    assert deployment.command("backup", tmp_path / "backup", "--json")["versions"] == 1
    with pytest.raises(DamagedError, match="train in full"):
        deployment.train(mode="finetune")


def test_stray_files_are_ignored(deployment, tmp_path):
    storage = deployment.storage
    for folder in (storage.root, storage.root / "v1", storage.snapshots("v1"), storage.root / "jobs"):
        storage.write(folder / ".DS_Store", b"")
    with deployment.serve() as client:
        client.delete("/admin/nodes?node=u3", headers=ADMIN).raise_for_status()
        deployment.await_version(client)
        assert_parity(client)
    assert "left_out" not in deployment.command("backup", tmp_path / "backup", "--json")


def test_a_replica_that_cannot_load_the_new_version_still_reports_and_erases(
    deploy, trained_backup, redis_server, tmp_path
):
    deployment = deploy(redis_url=redis_server.url).restore(trained_backup)
    own_files = shutil.copytree(deployment.storage.root.path, tmp_path / "models")
    replica = Deployment(deployment.settings.home, redis_url=redis_server.url, models_url=str(own_files))
    with deployment.serve() as holder, replica.serve() as other:
        deployment.train(pretrain_epochs=0)
        deployment.await_version(holder)
        status = other.get("/status").raise_for_status().json()
        assert "v2/model.safetensors is missing" in status["problem"]
        assert not status["ready"]
        assert "cpdg_problem 1" in other.get("/metrics").text
        assert other.delete("/admin/nodes?node=u3", headers=ADMIN).json()["events"] > 0


def test_a_backup_copied_without_its_models_is_refused(deploy, trained_backup, tmp_path):
    partial = shutil.copytree(trained_backup, tmp_path / "partial", ignore=shutil.ignore_patterns("models"))
    with pytest.raises(InvalidError, match="copy the whole backup"):
        (deployment := deploy()).restore(partial)
    (partial / "models").mkdir()
    assert deployment.restore(partial).head().events > 0


def test_an_error_does_not_show_the_model_stores_password():
    storage = Storage(UPath("memory://user:secret@store/models"))
    with pytest.raises(DamagedError, match=r"^memory://store/models/v1/model\.safetensors is missing"):
        storage.load_model("v1", load_model)
