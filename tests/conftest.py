import gc

import pytest
from hypothesis import settings

from otel_gap.agent import guard

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_collection_modifyitems(config, items):
    """Where several processes share the files, those with slow tests go first, and not last."""
    if hasattr(config, "workerinput"):
        slow = {item.path for item in items if item.get_closest_marker("slow")}
        items.sort(key=lambda item: item.path not in slow)


def pytest_collection_finish():
    gc.freeze()  # or each full collection walks every test's imports, and stops the process meanwhile


@pytest.fixture(autouse=True)
def agent_failures():
    """Fails any test in which the agent swallowed an error of its own.

    A test that provokes one on purpose checks this dictionary and clears it.
    """
    guard._failures.clear()
    guard._warned.clear()
    yield guard._failures
    assert not guard._failures, "the agent swallowed errors; see the captured log"
