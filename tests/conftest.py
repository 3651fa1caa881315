import itertools
import os

import pytest
import torch
from hypothesis import HealthCheck, settings

from benchmarks import servers
from tests.deployments import Deployment

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=25, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

torch.set_num_threads(1)
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["TRITON_INTERPRET"] = "1"  # Triton reads it once, as it is imported.
for name in [name for name in os.environ if name.startswith("CPDG_")]:
    del os.environ[name]
os.environ["CPDG_IGNORE_ENV_FILE"] = "1"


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


@pytest.fixture(scope="session")
def trained_backup(tmp_path_factory):
    return Deployment.trained_backup(tmp_path_factory.mktemp("trained"))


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


@pytest.fixture
def file(tmp_path):
    def write(rows, header="src,dst,time", name="events.csv"):
        (tmp_path / name).write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]))
        return tmp_path / name

    return write
