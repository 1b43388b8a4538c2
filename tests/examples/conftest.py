import pytest

from tests.servers import exclusively, install_step, program
from tests.support import ROOT


@pytest.fixture(scope="session")
def java_downloads():
    """Fills Maven's cache for examples/java, which is not safe while another Maven does the same."""
    with exclusively("maven-cache"):
        install_step(program("mvn"), "--batch-mode", "--quiet", cwd=ROOT / "examples" / "java")
