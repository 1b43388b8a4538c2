"""Tells an exception that interrupted the agent from one that the agent caused.

A signal's handler runs inside whatever code the main thread is in, and a job's time limit can be raised
into any thread. Such an exception is the application's, and must reach it.
"""

import _signal  # type: ignore[import-not-found]  # `signal` wraps it in Python code, and gevent patches that
import dis
import sys
import threading
from functools import partial
from inspect import CO_VARARGS
from itertools import pairwise
from types import CodeType, FrameType, FunctionType, MethodType, TracebackType

from otel_gap.agent import THREAD_PREFIX

_RAISING = (dis.opmap["RAISE_VARARGS"], dis.opmap["RERAISE"])


def is_interrupt(error: BaseException) -> bool:
    """For an exception that is being handled, so that its traceback starts in a frame of the agent."""
    steps: list[TracebackType] = []
    step = error.__traceback__
    while step is not None:
        steps.append(step)
        step = step.tb_next
    thread = threading._active.get(threading.get_ident())  # type: ignore[attr-defined]
    if not steps or (thread and thread.name.startswith(THREAD_PREFIX)):
        return False
    handlers = [_code_of(_signal.getsignal(number)) for number in _signal.valid_signals()]
    for outer, inner in pairwise(steps):
        frame = inner.tb_frame
        # A handler may have uninstalled itself, or deleted its arguments, but hardly both.
        if any(frame.f_code is code for code in handlers) or _was_given(frame, outer.tb_frame):
            return True
    return _came_from_another_thread(error, steps[-1])


def _code_of(handler: object) -> CodeType | None:
    while type(handler) in (partial, MethodType):
        handler = getattr(handler, "func" if type(handler) is partial else "__func__")
    if type(handler) is not FunctionType:
        handler = vars(type(handler)).get("__call__")
    return handler.__code__ if type(handler) is FunctionType else None


def _was_given(frame: FrameType, interrupted: FrameType) -> bool:
    """Whether its arguments hold a number and then its caller's frame, as a handler's do."""
    code, values = frame.f_code, frame.f_locals
    arguments = [values.get(name) for name in code.co_varnames[: code.co_argcount]]
    if code.co_flags & CO_VARARGS:
        rest = values.get(code.co_varnames[code.co_argcount + code.co_kwonlyargcount])
        arguments += rest if type(rest) is tuple else ()
    pairs = pairwise(arguments)
    return any(type(number) is int and given is interrupted for number, given in pairs)


def _came_from_another_thread(error: BaseException, innermost: TracebackType) -> bool:
    """As by `PyThreadState_SetAsyncExc`: no `raise` made it, and it lacks the message that C code gives."""
    if innermost.tb_frame.f_code.co_code[innermost.tb_lasti] in _RAISING:
        return False
    kind = type(error)
    if kind.__module__.partition(".")[0] in sys.stdlib_module_names:
        return kind.__module__ == "builtins" and not error.args and kind not in (MemoryError, StopIteration)
    return not error.args or type(kind.__init__) is FunctionType  # which may have made its own
