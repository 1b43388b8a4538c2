import asyncio
import gc
import logging
import uuid

import pytest
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from aiokafka.producer.sender import SendProduceReqHandler
from opentelemetry.instrumentation.aiokafka import AIOKafkaInstrumentor
from opentelemetry.trace import StatusCode

from otel_gap import GapInstrumentor
from otel_gap.agent.kafka.progress import SentRecord
from otel_gap.demo.broker import NOT_LEADER, EmbeddedBroker
from tests.agent.clients.drivers import Aiokafka
from tests.agent.traced import Traced, milliseconds, note
from tests.support import eventually

pytestmark = pytest.mark.slow


@pytest.fixture
def driver():
    return Aiokafka


WAYS_TO_WAIT = {
    "await": lambda futures: futures[-1],
    "gather": lambda futures: asyncio.gather(*futures),
    "wait": lambda futures: asyncio.wait(futures),
    "wait_for": lambda futures: asyncio.wait_for(futures[-1], 60),
    "shield": lambda futures: asyncio.shield(futures[-1]),
}


@pytest.mark.parametrize("way", WAYS_TO_WAIT)
def test_each_way_of_waiting_for_futures_is_one_wait(kafka, topic, client, traced, way):
    async def request():
        with traced.request():
            futures = [await client.producer.send(topic, b"x") for _ in range(3)]
            assert all(isinstance(future, asyncio.Future) for future in futures)
            await WAYS_TO_WAIT[way](futures)
            return [(await future).offset for future in futures]

    kafka.proxy.delay_next_ack(0.4)
    first, *others = client.run(request())
    assert others == [first + 1, first + 2]
    wait, parent = traced.span(f"wait {topic}"), traced.span("request")
    assert (wait.parent, note(wait, "phase")) == (parent.context, "in-flight")
    assert wait.end_time <= parent.end_time
    assert wait.attributes["code.file.path"] == __file__
    assert len(traced.spans(f"deliver {topic}")) == (0 if way in ("gather", "wait") else 2)


@pytest.mark.parametrize("way", WAYS_TO_WAIT)
def test_a_cancelled_wait_says_where_the_record_was_and_the_outcome_still_shows(
    kafka, topic, client, traced, way
):
    async def request():
        future = await client.producer.send(topic, b"x")
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0.4):
                await WAYS_TO_WAIT[way]([future])
        return future

    with kafka.proxy.holding_acks():
        future = client.run(request())
        client.idle(0)
    assert future.cancelled() == (way not in ("wait", "shield"))
    wait = traced.span(f"wait {topic}")
    if way != "wait":  # which leaves its futures in the same way when its own timeout ends
        assert (wait.attributes["error.type"], note(wait, "pending_phase")) == ("CancelledError", "in-flight")
    client.call("flush")
    assert traced.span(f"deliver {topic}").status.status_code is StatusCode.UNSET
    assert traced.deliveries()[topic, None].count == 2


def test_a_cancelled_flush_is_an_error(kafka, topic, client, traced):
    with kafka.proxy.holding_acks(), pytest.raises(TimeoutError):
        client.send(topic)
        client.run(asyncio.wait_for(client.producer.flush(), 0.4))
    wait = traced.span("wait flush")
    assert (wait.attributes["error.type"], note(wait, "pending_phase")) == ("CancelledError", "in-flight")


def test_a_done_callback_is_no_wait_and_an_unread_failure_is_still_logged(topic, client, traced, caplog):
    seen = []

    async def request():
        future = await client.producer.send(topic, b"x" * 2000)
        future.add_done_callback(lambda done: seen.append(done is future))
        while not seen:
            await asyncio.sleep(0.01)

    client.run(request())
    gc.collect()
    assert (seen, traced.names()) == ([True], [f"deliver {topic}"])
    assert caplog.text.count("Future exception was never retrieved") == 1


def test_a_send_that_blocks_for_metadata_says_so(kafka, connect, traced):
    async def request():
        with kafka.frozen():
            sending = asyncio.create_task(client.producer.send(fresh, b"x"))
            await asyncio.sleep(0.5)
        await sending

    client, fresh = connect(traced), uuid.uuid4().hex
    client.run(request())
    assert note(traced.span(f"wait {fresh}"), "phase") == "metadata"


def test_a_send_that_blocks_behind_a_full_batch_says_so(kafka, topic, connect, traced):
    client = connect(traced, max_batch_size=1000)
    kafka.proxy.delay_next_ack(0.6)
    for _ in range(3):
        client.send(topic, b"x" * 700)
    assert note(traced.spans(f"wait {topic}")[-1], "phase") == "buffer"


def test_failed_attempts_and_their_back_off_are_retry_time(traced):
    with EmbeddedBroker() as broker:  # which can refuse on demand
        broker.create_topic("orders")
        client = Aiokafka(broker.bootstrap, retry_backoff_ms=250)
        with client.runner:
            client.send_and_wait("orders")
            broker.fail_next(NOT_LEADER, count=2)
            client.send_and_wait("orders")
            client.call("stop")
    wait = traced.spans("wait orders")[-1]
    assert (note(wait, "phase"), note(wait, "attempts")) == ("retry", 3)


def test_a_batch_of_the_applications_own_is_waited_for_too(kafka, topic, client, traced):
    async def request():
        batch = client.producer.create_batch()
        batch.append(key=None, value=b"x", timestamp=None)
        return await (await client.producer.send_batch(batch, topic, partition=0))

    kafka.proxy.delay_next_ack(0.3)
    assert client.run(request()).topic == topic
    assert note(traced.span(f"wait {topic}"), "phase") == "in-flight"


def test_on_other_internals_the_wait_is_still_timed_with_one_warning(
    kafka, topic, connect, monkeypatch, caplog
):
    traced = Traced()
    client = connect(traced)
    monkeypatch.delattr(SendProduceReqHandler, "_can_retry")
    traced.instrument()
    kafka.proxy.delay_next_ack(0.3)
    client.send_and_wait(topic)
    wait = traced.span(f"wait {topic}")
    assert (milliseconds(wait) > 200, note(wait, "phase")) == (True, None)
    (warning,) = [record for record in caplog.records if record.levelno >= logging.WARNING]
    assert "aiokafka" in warning.getMessage()


def test_nothing_is_kept_of_a_record_once_its_future_is_dropped(topic, client):
    def records():
        gc.collect()
        return sum(type(item) is SentRecord for item in gc.get_objects())

    async def request():
        await asyncio.gather(*[await client.producer.send(topic, b"x") for _ in range(30)])

    before = records()
    client.run(request())
    client.send_and_wait(topic)  # the client itself holds on to its last request
    eventually(lambda: client.idle(0) or records() <= before + 1, "the records to be freed", timeout=10)


@pytest.mark.parametrize("loading", [1, -1])
@pytest.mark.parametrize("unloading", [1, -1])
def test_the_agent_and_the_stock_instrumentation_come_and_go_in_any_order(loading, unloading):
    classes, instrumentors = (AIOKafkaProducer, AIOKafkaConsumer), (GapInstrumentor(), AIOKafkaInstrumentor())

    def members():  # by identity, since a proxy equals what it wraps
        return [{name: id(member) for name, member in vars(owner).items()} for owner in classes]

    untouched = members()
    for instrumentor in instrumentors[::loading]:
        instrumentor.instrument(detect="all")
    for instrumentor in instrumentors[::unloading]:
        assert members() != untouched
        instrumentor.uninstrument()
    assert members() == untouched
