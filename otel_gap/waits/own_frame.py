"""Finds the frame of a stack that its user would change."""

import re
from functools import lru_cache

from otel_gap.waits.jvm_libraries import JDK, is_library
from otel_gap.waits.model import Frame, Stack
from otel_gap.waits.modules import TRACING, is_catalogued, is_within, library_module, standard_module
from otel_gap.waits.python_catalog import DISPATCHERS

_LAUNCHER = re.compile(r"(^|[/\\])(bin|Scripts)[/\\][^/\\]+$")  # such as `bin/gunicorn`


def own_frame(stack: Stack, package: str = "") -> Frame | None:
    """The innermost frame of the application, which may be installed among its libraries as `package`.

    For a stack that is wholly in libraries, the innermost frame of the least known kind of library.
    """
    request = _within_request(stack, package)
    return _first_own(request, package) or min(request or stack, key=_distance_from_user, default=None)


def application_frame(stack: Stack, package: str = "") -> Frame | None:
    """None if all that the request's own code does there is to pass the call on to a library."""
    return _first_own(_within_request(stack, package), package)


def library_entry(stack: Stack, package: str = "") -> Frame | None:
    """The frame at which a request went into a library. Unlike the innermost, it is the same each time."""
    frames = reversed(_within_request(stack, package))
    return next((frame for frame in frames if _is_third_party(frame)), None)


def _within_request(stack: Stack, package: str) -> Stack:
    """Without the server, and without the middleware that the request passed through."""
    end = next((at for at, frame in enumerate(stack) if at and _dispatches(frame)), len(stack))
    own = [at for at in range(end) if _is_application(stack[at], package)]
    if own and all(stack[at].passes_on for at in own) and any(map(_is_third_party, stack[: own[0]])):
        end = own[0]
    return stack[:end]


def _first_own(stack: Stack, package: str) -> Frame | None:
    return next((frame for frame in stack if _is_application(frame, package)), None)


def _dispatches(frame: Frame) -> bool:
    return _is_dispatcher(library_module(frame), frame.function.rpartition(".")[2])


@lru_cache(maxsize=4096)
def _is_dispatcher(module: str | None, function: str) -> bool:
    return any(name in ("", function) and is_within(module, package) for package, name in DISPATCHERS)


def _is_application(frame: Frame, package: str) -> bool:
    module = library_module(frame)
    return is_within(module, package) if module else not _is_runtime(frame)


def _is_third_party(frame: Frame) -> bool:
    return _distance_from_user(frame) < 2 and not is_within(library_module(frame), *TRACING)


def _is_runtime(frame: Frame) -> bool:
    if frame.function == "<module>":
        return bool(_LAUNCHER.search(frame.file))
    return frame.module is None and is_library(frame.function)


def _distance_from_user(frame: Frame) -> int:
    module = library_module(frame)
    if module is None and frame.module is None and is_library(frame.function):
        return 2 if frame.function.startswith(JDK) else 1
    if module is None or standard_module(frame.file) or frame.file.startswith("<"):
        return 2
    return int(is_catalogued(module))
