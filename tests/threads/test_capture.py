"""`threads --pid`, where the program that takes the dump is missing or fails."""

import os
import sys

import pytest

from otel_gap.errors import InputError
from otel_gap.threads import capture


@pytest.mark.parametrize(
    ("script", "words"),
    [
        (None, "--pid needs py-spy for this process"),
        ("#!/bin/sh\nexec /bin/sleep 60\n", r"py-spy gave no dump within 0\.2 s"),
        ("#!/no/such/shell\n", "cannot run py-spy: No such file"),
    ],
)
def test_the_cause_is_named(script, words, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(sys, "executable", str(tmp_path / "python"))
    monkeypatch.setattr(capture, "_TIMEOUT_SECONDS", 0.2)
    if script:
        (tmp_path / "py-spy").write_text(script)
        (tmp_path / "py-spy").chmod(0o755)
    with pytest.raises(InputError, match=words):
        capture.capture(os.getpid(), 0)
