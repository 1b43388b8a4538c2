"""What holds for the consumer of every client, on Apache Kafka."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest
from aiokafka import AIOKafkaConsumer
from kafka import KafkaConsumer, KafkaProducer

from tests.agent.clients.drivers import Aiokafka
from tests.support import eventually

pytestmark = pytest.mark.slow


def fill(kafka, topic, count):
    with closing(KafkaProducer(bootstrap_servers=kafka.bootstrap)) as producer:
        for _ in range(count):
            producer.send(topic, b"x", headers=[("traceparent", f"00-{7:032x}-{9:016x}-01".encode())])
        producer.flush(60)


@pytest.fixture(scope="module")
def changes(kafka):
    fill(kafka, topic := kafka.create_topic("watched-changes"), 3)  # metrics would take an id out of its name
    return topic


@pytest.mark.parametrize(("in_batches", "with_stock"), [(False, False), (True, False), (False, True)])
def test_a_consumer_that_does_not_come_back_is_a_stall(serve, kafka, changes, driver, in_batches, with_stock):
    service = serve(stall_after=1)
    if with_stock:
        driver.stock().instrument(tracer_provider=service.provider)

    def consume():
        driver.consume(kafka.bootstrap, changes, 2, service.release.is_set, in_batches=in_batches)

    service.start("loop" if driver is Aiokafka else "consumer", consume, span=None)
    stall = service.stall(kind="blocked", root="consumer")
    assert 7 in [link.context.trace_id for link in stall.links]
    service.finish()
    eventually(lambda: service.gauges() == (0, 0), "the stall to clear")

    def iterations():
        points = service.points("otel_gap.operation.duration")
        named = [point for point in points if point.attributes == {"span.name": f"consume {changes}"}]
        return [point for point in named if point.count == 2]

    assert eventually(iterations, "both iterations in the histogram", timeout=10)[0].max >= 1


@pytest.mark.parametrize("in_batches", [False, True])
def test_a_consumer_that_waits_for_records_is_not_stalled(serve, kafka, driver, in_batches):
    service, topic, done = serve(stall_after=1), kafka.create_topic(), threading.Event()
    fill(kafka, topic, 1)

    def consume():
        driver.consume(kafka.bootstrap, topic, 2, lambda: done.set() or True, in_batches=in_batches)

    service.start("consumer", consume, span=None)
    try:
        eventually(lambda: service.points("otel_gap.operation.duration"), "the first record")
        service.assert_no_stall()
    finally:
        fill(kafka, topic, 1)
    assert done.wait(60)


def test_a_task_that_waits_for_records_in_a_span_or_has_ended_is_not_stalled(serve, kafka, changes):
    service, empty, ready = serve(stall_after=1), kafka.create_topic(), threading.Event()
    config = {"bootstrap_servers": kafka.bootstrap, "auto_offset_reset": "earliest"}

    async def main():
        async with (
            AIOKafkaConsumer(changes, **config) as unread,
            AIOKafkaConsumer(empty, **config) as waiting,
        ):
            await asyncio.create_task(unread.getone())
            with service.tracer.start_as_current_span("consumer loop"):
                ready.set()
                while not service.release.is_set():
                    await waiting.getmany(timeout_ms=100)

    service.start("loop", lambda: asyncio.run(main()), span=None)
    assert ready.wait(60)
    service.assert_no_stall()


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_a_consumer_that_raised_is_a_stall_until_another_takes_its_place(serve, kafka, changes, driver):
    service = serve(stall_after=1)

    def handle():
        raise LookupError("a value that must stay in the process")

    def consume():
        with suppress(*[LookupError] * (driver is Aiokafka)):  # its task has died, and its thread goes on
            driver.consume(kafka.bootstrap, changes, 1, handle)

    service.start("consumer", consume, span=None)
    stall = service.stall(kind="blocked", root="consumer")
    assert "it raised LookupError" in service.chain(stall)[0]["text"] and "a value" not in stall.to_json()
    assert stall.attributes["code.function.name"].endswith(".handle")
    driver.consume(kafka.bootstrap, changes, 1, lambda: True)
    eventually(lambda: service.gauges() == (0, 0), "the stall to clear")


def test_an_aiokafka_consumer_whose_fetch_task_has_ended_is_a_stall(serve, kafka, changes):
    service = serve(stall_after=1)

    async def main():
        async with AIOKafkaConsumer(changes, bootstrap_servers=kafka.bootstrap) as consumer:
            waiting = asyncio.create_task(consumer.getone())
            await asyncio.sleep(2)
            assert not service.stalls()
            consumer._fetcher._fetch_task.cancel()
            stall = await asyncio.to_thread(service.stall, kind="blocked")
            waiting.cancel()
        return stall

    assert "fetch task has ended" in service.chain(asyncio.run(main()))[0]["text"]


def test_a_consumer_that_raised_in_a_pools_job_is_a_stall(serve, kafka, changes):
    service = serve(stall_after=1)

    def consume():
        config = {"bootstrap_servers": kafka.bootstrap, "auto_offset_reset": "earliest"}
        with closing(KafkaConsumer(changes, **config)) as consumer:
            raise LookupError(next(consumer))

    with ThreadPoolExecutor(1) as pool:
        pool.submit(consume)
        assert "it raised LookupError" in service.chain(service.stall(kind="blocked"))[0]["text"]


def test_tasks_that_share_a_consumer_are_a_stall_once_the_last_has_raised(serve, kafka):
    service, topic = serve(stall_after=1), kafka.create_topic()

    async def consume(consumer):
        raise LookupError(await asyncio.wait_for(consumer.getone(), 120))

    async def main():
        config = {"bootstrap_servers": kafka.bootstrap, "auto_offset_reset": "earliest"}
        async with AIOKafkaConsumer(topic, **config) as consumer:
            ends = asyncio.as_completed([asyncio.create_task(consume(consumer), name="job") for _ in "ab"])
            for check in (service.assert_no_stall, lambda: service.stall(root="job")):
                await asyncio.to_thread(fill, kafka, topic, 1)
                with pytest.raises(LookupError):
                    await next(ends)
                stall = await asyncio.to_thread(check)
        return stall

    assert "it raised LookupError" in service.chain(asyncio.run(main()))[0]["text"]
