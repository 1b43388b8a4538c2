import pytest


@pytest.fixture
def saved(tmp_path):
    def save(content, name="export"):
        (tmp_path / name).write_bytes(content)
        return tmp_path / name

    return save
