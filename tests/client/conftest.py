import pytest

from cpdg_client import Client


@pytest.fixture
def new(deploy):
    """A client of a server with an empty log."""
    with deploy().listen() as (port, _), Client(f"http://127.0.0.1:{port}", admin_key="admin-secret") as cpdg:
        yield cpdg
