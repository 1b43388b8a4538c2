"""Which threads and tasks have a connection of a database's pool, when some wait for one."""

from types import FrameType

from otel_gap.agent.observe.bytecode import may_have_sites, sites_of, spell
from otel_gap.agent.observe.objects import attribute, in_class, local
from otel_gap.agent.observe.survey.live_thread import LiveThread
from otel_gap.threads.connections import awaits_connection
from otel_gap.waits.clients import holds_connection
from otel_gap.waits.modules import library_module


def mark_connection_holders(threads: list[LiveThread]) -> None:
    if any(awaits_connection(live.thread) for live in threads):
        for live in threads:
            live.thread.holds_connection = _holds_one(live)


def _holds_one(live: LiveThread) -> bool:
    places = zip(live.thread.stack, live.frames, live.offsets, strict=False)
    own = [(frame, offset) for read, frame, offset in places if library_module(read) is None]
    blocks = [
        spell(expression)
        for frame, offset in own
        if may_have_sites(frame.f_code)
        for expression in sites_of(frame.f_code).entered(offset)
    ]
    # Reading a variable can keep its value alive, which a thread that is at work should be spared.
    is_readable = live.is_readable and live.thread.wait is not None
    return holds_connection(blocks) or (is_readable and any(_has_one_open(frame) for frame, _ in own))


def _has_one_open(frame: FrameType) -> bool:
    """Whether a variable is a connection of SQLAlchemy's, or a session that has taken one."""
    for name in (*frame.f_code.co_varnames, *frame.f_code.co_cellvars):
        value = local(frame, name)
        module = in_class(type(value), "__module__")
        if type(module) is str and module.startswith("sqlalchemy."):
            taken = attribute(value, "_transaction", "_connections")
            taken = (
                attribute(value, "sync_session", "_transaction", "_connections") if taken is None else taken
            )
            if attribute(value, "_dbapi_connection") is not None or (type(taken) is dict and taken):
                return True
    return False
