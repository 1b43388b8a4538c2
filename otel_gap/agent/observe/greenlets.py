"""What a suspended greenlet waits for, and whether that is ready. Of variables, it reads only libraries'."""

import _socket
from math import inf
from types import FrameType

from otel_gap.agent.observe.awaits import Awaiting, has_data
from otel_gap.agent.observe.bytecode import c_call_at
from otel_gap.agent.observe.objects import attribute, is_a, local
from otel_gap.agent.observe.stacks import outwards, read_stack
from otel_gap.conventions import Cause
from otel_gap.waits.model import Stack
from otel_gap.waits.modules import is_within, library_module
from otel_gap.waits.python import greenlet_wait

_MAX_DEPTH = 4
_READING = ("recv", "recv_into", "read")


def inspect_greenlet(innermost: FrameType, seen_for: float) -> Awaiting:
    """It has been in this call for `seen_for` seconds at least."""
    stack = read_stack(outwards(innermost))
    found = Awaiting(stack, greenlet_wait(stack, c_call_at(innermost.f_code, innermost.f_lasti)).cause)
    if not is_within(library_module(stack[0]), "gevent"):
        return found
    if found.cause is Cause.SLEEP:
        seconds = local(innermost, "seconds")
        if type(seconds) in (int, float) and seen_for > seconds:
            found.ready_for = seen_for - seconds
    elif found.cause is Cause.IO and has_data(_descriptor_read(innermost, stack)):
        found.ready_for = inf
    return found


def _descriptor_read(innermost: FrameType, stack: Stack) -> int:
    for frame, read in zip(outwards(innermost), stack[:_MAX_DEPTH], strict=False):
        module = library_module(read)
        if module == "psycopg.waiting" and type(descriptor := local(frame, "fileno")) is int:
            return descriptor
        if is_within(module, "gevent") and frame.f_code.co_name in _READING:
            raw = attribute(local(frame, "self"), "_sock")
            return _socket.socket.fileno(raw) if is_a(raw, _socket.socket) else -1
    return -1
