"""What the agent says of a stall, and when."""

import logging
import threading
from functools import partial

from opentelemetry import context, trace
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF

from otel_gap import GapInstrumentor
from tests.support import eventually


def jam(service, waiters, lock=None):
    """A holder that waits to be released, and threads behind it."""

    def hold():
        with lock:
            service.release.wait()

    def enter():
        with lock:
            pass

    if lock is None:
        lock = threading.Lock()
        service.start("holder", hold, span=None)
        eventually(lock.locked, "the holder")
    for number in range(waiters):
        service.start(f"waiter-{number}", enter)
    return lock


def test_one_report_stands_for_124_threads_from_start_to_end(serve, caplog):
    service = serve(stall_after=2)
    assert service.gauges() == (0, 0)
    jam(service, 124)
    stall = service.stall(kind="blocked", root="holder", blocked=124, basis="proven")
    age, threads = service.gauges()
    assert (age >= 2, threads) == (True, 124)
    assert stall.end_time - stall.start_time >= 2e9
    assert stall.attributes["code.function.name"] == f"{__name__}.jam.<locals>.hold"
    assert [(link["count"], link["waits_for"], link["held_by"]) for link in service.chain(stall)] == [
        (124, "the lock lock", "holder"),
        (1, "an event", None),
    ]
    eventually(lambda: "124 threads are behind holder" in caplog.text, "the diagnosis in the log")

    service.finish()
    eventually(lambda: "has cleared" in caplog.text, "the word that it is over")
    assert service.gauges() == (0, 0)
    service.provider.force_flush()
    requests = {
        span.context.span_id for span in service.exporter.get_finished_spans() if span.name == "request"
    }
    assert {link.context.span_id for link in stall.links} == requests
    assert len(service.stalls()) == 1


def test_a_stall_that_grows_is_updated_under_its_id(serve):
    service = serve()
    lock = jam(service, 2)
    first = service.stall(blocked=2)
    jam(service, 3, lock)
    assert service.stall(blocked=5).attributes["otel_gap.stall.id"] == first.attributes["otel_gap.stall.id"]


def test_threads_stuck_at_one_place_get_one_report(serve):
    service = serve()
    for number in range(20):
        service.start(f"caller-{number}", partial(service.release.wait, 600))
    eventually(lambda: service.gauges()[1] == 19, "all of them")
    assert len({span.attributes["otel_gap.stall.id"] for span in service.stalls()}) <= 1
    service.stall(root="caller-0", blocked=0)


def test_a_stall_is_exported_though_nothing_is_sampled(serve):
    service = serve(sampler=ALWAYS_OFF)
    jam(service, 3)
    assert service.stall(root="holder", blocked=3).context.trace_flags.sampled


def test_progress_idleness_and_exempt_spans_are_no_stall(serve):
    service = serve(stall_after=2, stall_exempt="stream *")
    turn, other_turn, busy = threading.Lock(), threading.Lock(), threading.Lock()

    def step_by_step():
        while not service.release.wait(0.05):
            with service.tracer.start_as_current_span("step"):
                pass

    def contend():
        while not service.release.wait(0.001):
            with service.tracer.start_as_current_span("step"), busy:
                service.release.wait(0.01)

    def delegate():
        parent = context.get_current()
        service.start("helper", lambda: (context.attach(parent), step_by_step()), span=None)
        service.release.wait()

    def listen_in_turn():
        with turn, idle:
            idle.wait_for(service.release.is_set)

    def poll_in_turn():
        with other_turn:
            while not service.release.wait(0.05):
                pass

    def leak():
        kept.append(service.tracer.start_span("never ended"))
        with idle:
            idle.wait_for(service.release.is_set)

    idle, kept = threading.Condition(), []
    service.start("long job", step_by_step)
    service.start("delegator", delegate)
    service.start("stream", service.release.wait, span="stream prices")
    service.start("leaker", leak, span=None)
    for number in range(3):
        service.start(f"contender-{number}", contend, span=None)
        service.start(f"listener-{number}", listen_in_turn, span=None)
        service.start(f"poller-{number}", poll_in_turn, span=None)
    try:
        service.assert_no_stall()
    finally:
        service.release.set()
        with idle:
            idle.notify_all()


def test_a_span_that_was_never_made_current_still_counts(serve):
    service = serve()

    def work():
        span = service.tracer.start_span("job")
        assert trace.get_current_span() is not span
        service.release.wait()
        span.end()

    service.start("worker", work, span=None)
    assert len(service.stall(root="worker").links) == 1


def test_a_held_logging_lock_does_not_keep_the_span_back(serve):
    service = serve()
    handler = logging.StreamHandler()
    logging.getLogger("otel_gap").addHandler(handler)

    def hold():
        with handler.lock:
            service.release.wait()

    try:
        service.start("logger", hold)
        service.stall(root="logger")
        service.start("later", service.release.wait)
        service.stall(root="later")
    finally:
        logging.getLogger("otel_gap").removeHandler(handler)


def test_a_dead_exporter_does_not_stop_the_watch(serve, caplog):
    class Dead(InMemorySpanExporter):
        def export(self, spans):
            service.release.wait()
            return super().export(spans)

    service = serve(exporter=Dead())
    jam(service, 1)
    eventually(lambda: "behind holder" in caplog.text, "the first stall")
    service.start("later", service.release.wait)
    eventually(lambda: "later is stuck" in caplog.text, "the second stall")


def test_the_gauges_follow_an_agent_that_is_turned_off_and_on(serve):
    service = serve()
    jam(service, 2)
    service.stall(blocked=2)
    GapInstrumentor().uninstrument()
    assert service.gauges() == (0, 0)
    service.instrument(stall_after=0.4)
    eventually(lambda: service.gauges()[1] == 2, "the new watch to see the stall")
