import pytest

from benchmarks.waits import Stage


@pytest.fixture
def stage():
    with Stage() as stage:
        yield stage
