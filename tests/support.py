"""Paths and helpers that tests of every part use."""

import subprocess
import sys
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
INCIDENTS = ROOT / "tests" / "data" / "incidents"
_CORPUS = ROOT.parent / "shared" / "corpus"


def corpus(relative=""):
    """A path in the optional corpus of public exports, which is not part of the project."""
    if not _CORPUS.is_dir():
        pytest.skip("the optional corpus of public exports is absent")
    return _CORPUS / relative


def otel_gap_cli(*arguments, **options):
    """Run the command line as a user does."""
    options = {"capture_output": True, "text": True, "timeout": 120, **options}
    return subprocess.run([sys.executable, "-m", "otel_gap", *map(str, arguments)], **options)


def eventually(probe, what, timeout=60, interval=0.05):
    """The first true value of `probe()`."""
    deadline = time.monotonic() + timeout
    while not (value := probe()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout} s for {what}")
        time.sleep(interval)
    return value
