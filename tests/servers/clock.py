"""Python on a host whose clock is wrong, by way of libfaketime."""

import os
import sys
from pathlib import Path

from tests.servers import missing

# Debian 12's libfaketime breaks the system call behind `time.sleep`.
_PRELUDE = "import threading, time; time.sleep = lambda seconds: threading.Event().wait(seconds) and None\n"


def skewed_python(source, hours):
    """The command and the environment that run this code with every wall clock so far ahead."""
    library = next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"), None)
    environment = {
        "LD_PRELOAD": str(library or missing("libfaketime is not installed")),
        "FAKETIME": f"{hours:+}h",
        "FAKETIME_DONT_FAKE_MONOTONIC": "1",
    }
    return [sys.executable, "-c", _PRELUDE + source], os.environ | environment
