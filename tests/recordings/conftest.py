import pytest

from tests.recordings import jvm


@pytest.fixture(scope="session")
def default_run(tmp_path_factory):
    """The spans and the recording of a JVM with secrets, under the JDK's default settings."""
    environment = {"HOSTNAME": "web-1-secret", "PASSWORD": "secret-variable"}
    folder = tmp_path_factory.mktemp("jvm")
    return jvm.record(17, folder, "default", "-Dtoken=secret-property", environment=environment)
