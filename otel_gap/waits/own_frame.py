"""Finds the frame of a stack that its user would change."""

import re

from otel_gap.waits.jvm import JVM_RUNTIME
from otel_gap.waits.model import Frame, Stack
from otel_gap.waits.modules import is_catalogued, is_within, library_module, standard_module

_LAUNCHER = re.compile(r"(^|[/\\])(bin|Scripts)[/\\][^/\\]+$")  # such as `bin/gunicorn`


def own_frame(stack: Stack, package: str = "") -> Frame | None:
    """The innermost frame of the application, which may be installed among its libraries as `package`.

    For a stack that is wholly in libraries, the innermost frame of the least known kind of library.
    """
    for frame in stack:
        module = library_module(frame)
        if is_within(module, package) if module else not _is_runtime(frame):
            return frame
    return min(stack, key=_distance_from_user, default=None)


def _is_runtime(frame: Frame) -> bool:
    if frame.function == "<module>":
        return bool(_LAUNCHER.search(frame.file))
    return frame.module is None and frame.function.startswith(JVM_RUNTIME)


def _distance_from_user(frame: Frame) -> int:
    module = library_module(frame)
    if module is None or standard_module(frame.file) or frame.file.startswith("<"):
        return 2
    return int(is_catalogued(module))
