import itertools
import os
import zlib

import filelock
import pytest
import torch
from hypothesis import HealthCheck, settings

from benchmarks import servers
from tests.deployments import Deployment
from tests.service.shop import trained_shop

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=25, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

torch.set_num_threads(1)
os.environ["OMP_NUM_THREADS"] = "1"
for name in [name for name in os.environ if name.startswith("CPDG_")]:
    del os.environ[name]
os.environ["CPDG_IGNORE_ENV_FILE"] = "1"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """The quick suite gives each test of both pairs of stores one of them, which its name decides."""
    for item in items:
        stores = hasattr(item, "callspec") and item.callspec.params.get("empty")
        if stores and (stores == "production") == zlib.crc32(item.nodeid.replace(stores, "").encode()) % 2:
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session")
def redis_server():
    with servers.redis_server() as server:
        yield server


@pytest.fixture(scope="session")
def postgres_server():
    with servers.postgres_server(durable=False) as server:
        yield server


@pytest.fixture
def deploy(request, tmp_path):
    """Makes empty deployments: "embedded" on SQLite and process memory, or "production" on PostgreSQL and Redis."""
    made, numbers = [], itertools.count()

    def make(kind="embedded", **settings):
        if kind == "production":
            urls = {
                "database_url": request.getfixturevalue("postgres_server").new_database(),
                "redis_url": request.getfixturevalue("redis_server").url,
            }
            settings = urls | settings
        made.append(Deployment(**{"home": tmp_path / f"home{next(numbers)}"} | settings))
        return made[-1]

    yield make
    for deployment in made:
        deployment.close()


@pytest.fixture(params=["embedded", "production"])
def empty(request, deploy):
    return deploy(request.param)


def made_once(tmp_path_factory, name, make):
    """A backup that all of pytest's workers share. The first to need it makes it."""
    run = tmp_path_factory.getbasetemp()
    folder = (run.parent if "PYTEST_XDIST_WORKER" in os.environ else run) / name
    with filelock.FileLock(f"{folder}.lock"):
        return folder / "backup" if (folder / "backup").exists() else make(folder)


@pytest.fixture(scope="session")
def trained_backup(tmp_path_factory):
    return made_once(tmp_path_factory, "trained", Deployment.trained_backup)


@pytest.fixture
def trained(empty, trained_backup):
    return empty.restore(trained_backup)


@pytest.fixture
def client(trained):
    with trained.serve() as client:
        yield client


@pytest.fixture
def one_client(deploy, trained_backup):
    """For what does not depend on the stores."""
    with deploy().restore(trained_backup).serve() as client:
        yield client


@pytest.fixture(scope="session")
def shop_backup(tmp_path_factory):
    return made_once(tmp_path_factory, "shop", trained_shop)


@pytest.fixture
def shop(empty, shop_backup):
    """A client of the generated shop, on each pair of stores."""
    with empty.restore(shop_backup).serve() as client:
        yield client


@pytest.fixture(scope="module")
def one_shop(tmp_path_factory, shop_backup):
    """The same, for tests that change nothing."""
    deployment = Deployment(tmp_path_factory.mktemp("one_shop")).restore(shop_backup)
    with deployment.serve() as client:
        yield client
    deployment.close()


@pytest.fixture
def file(tmp_path):
    def write(rows, header="src,dst,time", name="events.csv"):
        (tmp_path / name).write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]))
        return tmp_path / name

    return write
