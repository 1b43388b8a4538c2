import sys

import pytest

from tests.servers import install_step
from tests.support import ROOT


@pytest.fixture(scope="session")
def agent_packages(tmp_path_factory):
    """The sdist of otel-gap-agent, and the wheel that is built from it."""
    folder = tmp_path_factory.mktemp("dist")
    install_step(
        sys.executable, "-m", "build", "--no-isolation", "-o", folder, ROOT / "distributions" / "agent"
    )
    return {"sdist": next(folder.glob("*.tar.gz")), "wheel": next(folder.glob("*.whl"))}


@pytest.fixture(scope="session")
def agent_folder(agent_packages, tmp_path_factory):
    """otel-gap-agent, installed in a folder for PYTHONPATH."""
    folder = tmp_path_factory.mktemp("agent")
    install_step(
        sys.executable, "-m", "pip", "install", "--no-deps", "--target", folder, agent_packages["wheel"]
    )
    return folder
