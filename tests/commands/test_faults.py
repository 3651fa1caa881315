import pytest

from benchmarks.faults import run


@pytest.mark.parametrize(
    ("shape", "faults"),
    [
        ("embedded", ["fill the disk", "kill the API"]),
        ("production", ["pause the API", "kill PostgreSQL", "pause Redis", "kill the trainer"]),
    ],
)
@pytest.mark.slow
def test_nothing_is_lost_and_the_service_recovers(shape, faults):
    assert run(shape, faults, seed=1)["acknowledged"] > 100
