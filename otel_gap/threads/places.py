"""Tells the runtime's own frames from the application's."""

import re
import sys
from functools import lru_cache

from otel_gap.threads.model import Frame, Stack

_JAVA_RUNTIME = ("java.", "javax.", "jdk.", "sun.", "com.sun.")
# py-spy leaves out the library's folder; every other source gives the whole path.
_PYTHON_LIBRARY = re.compile(
    r"(?:.*/(?:python3\.\d+t?|Lib)/)?(?P<module>(?P<top>\w+)(?:/\w+)*)\.py|<frozen (?P<frozen>[\w.]+)>"
)
_PLUMBING = re.compile(r"otel_gap[/\\]agent[/\\]|kafka[/\\]producer[/\\]")


@lru_cache(maxsize=4096)
def library_module(file: str) -> str | None:
    """`concurrent.futures.thread`, if this is that file of Python's standard library."""
    match = _PYTHON_LIBRARY.fullmatch(file.replace("\\", "/"))
    if match and match["top"] in sys.stdlib_module_names:
        return match["module"].replace("/", ".")
    return match["frozen"] if match else None


def own_frame(stack: Stack) -> Frame | None:
    """The innermost frame outside the runtime, the agent and Kafka's producer, or else the innermost."""
    for frame in stack:
        if frame.function.startswith(_JAVA_RUNTIME) or library_module(frame.file):
            continue
        if not _PLUMBING.search(frame.file):
            return frame
    return stack[0] if stack else None
