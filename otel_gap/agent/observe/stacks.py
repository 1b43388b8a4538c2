"""The one way in which the agent reads a stack."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from types import CodeType, FrameType

from opentelemetry.util.types import AttributeValue

from otel_gap import conventions
from otel_gap.agent.observe.bytecode import passes_on
from otel_gap.agent.observe.gc_hold import collections_held
from otel_gap.waits.model import Frame, Stack
from otel_gap.waits.modules import library_module

MAX_DEPTH = 256
_MAX_SHOWN = 48
_MAX_KNOWN = 16_384
_TRACKER = "otel_gap.agent.observe.tracker"
_SERVERS = ("flask", "gunicorn", "uvicorn", "celery", "pytest", "hypercorn")

# By the code's id, which it keeps in use, and the instruction. Stacks share these, so that a look at
# thousands of threads makes few objects for the application's collector to walk.
_known: dict[tuple[int, int], tuple[CodeType, Frame]] = {}


@contextmanager
def thread_frames() -> Iterator[dict[int, FrameType]]:
    """Every thread's innermost frame, by thread id. Keep no frame past the block, and do not block in it."""
    with collections_held():
        frames = sys._current_frames()
        try:
            yield frames
        finally:
            frames.clear()


def outwards(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def read_frame(frame: FrameType) -> Frame:
    code = frame.f_code
    key = id(code), frame.f_lasti
    if known := _known.get(key):
        return known[1]
    module = dict.get(frame.f_globals, "__name__")
    read = Frame(code.co_qualname, code.co_filename, frame.f_lineno, module if type(module) is str else None)
    if library_module(read) is None and passes_on(code, key[1]):
        read = read._replace(passes_on=True)
    if frame.f_lasti == key[1]:  # or its thread ran on meanwhile, and the line is another instruction's
        if len(_known) >= _MAX_KNOWN:
            _known.clear()
        _known[key] = code, read
    return read


def read_stack(frames: Iterable[FrameType]) -> Stack:
    """Without what the agent's span processor is doing, which is not the application's work."""
    stack = tuple(map(read_frame, islice(frames, MAX_DEPTH)))
    ours = [depth for depth, frame in enumerate(stack[:12]) if frame.module == _TRACKER]
    return stack[ours[-1] + 1 :] if ours else stack


def own_stack() -> Stack:
    """The calling thread's."""
    return read_stack(outwards(sys._getframe(1)))


def main_package() -> str:
    """`shop` after `python -m shop`. An application can be installed among its libraries."""
    spec = getattr(sys.modules.get("__main__"), "__spec__", None)
    package = str(getattr(spec, "name", "")).partition(".")[0]
    return "" if package in _SERVERS else package


def line_attributes(frame: Frame | None) -> dict[str, AttributeValue]:
    if frame is None:
        return {}
    return {
        conventions.CODE_FILE: frame.file,
        conventions.CODE_LINE: frame.line or 0,
        conventions.CODE_FUNCTION: frame.qualified_name,
    }


def stack_attributes(stack: Stack, own: Frame | None) -> dict[str, AttributeValue]:
    """The application's line and the stack. They hold no source text, since a line can hold a secret."""
    if own is None:
        return {}
    shown = list(stack[:_MAX_SHOWN])
    if own not in shown:
        shown[-1] = own
    lines = (f'  File "{frame.file}", line {frame.line}, in {frame.function}' for frame in reversed(shown))
    return line_attributes(own) | {conventions.CODE_STACKTRACE: "\n".join(lines)}
