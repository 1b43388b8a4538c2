"""Consumes product changes, looks each product up, and updates it in OpenSearch through one bulk writer."""

import json
import logging
import os
import signal
import threading
from collections import defaultdict, deque
from contextlib import closing
from dataclasses import dataclass

from common import (
    changes_topic,
    look_up,
    open_catalog,
    options_parser,
    product_id_in,
    retry_topic,
    search_client,
)
from kafka import KafkaConsumer, KafkaProducer, OffsetAndMetadata, TopicPartition
from opentelemetry import propagate, trace

from otel_gap.demo.bulk_writer import Action, BulkWriter, Retries

RECORDS_A_POLL = 50
REPORT_EVERY = 5  # seconds
PATIENCE = 15  # seconds for an orderly stop, which a stalled writer never makes

logger = logging.getLogger("indexer")
tracer = trace.get_tracer("product-indexer")


@dataclass
class Change:
    record: object
    is_settled: bool = False  # indexed, or on the retry topic


class Indexer:
    def __init__(self, options):
        self.options = options
        self.search = search_client(options)
        self.producer = KafkaProducer(bootstrap_servers=options.kafka, acks="all")
        self.writer = BulkWriter(self.send, self.settle, options.mode)
        self.stopping = threading.Event()
        self.indexed = self.set_aside = 0

    def consume(self, partitions):
        """One consumer's thread. It commits an offset only when every change before it is settled."""
        consumer = KafkaConsumer(
            bootstrap_servers=self.options.kafka,
            group_id=f"{self.options.name}.indexer",
            enable_auto_commit=False,
            auto_offset_reset="earliest",
        )
        with closing(consumer), open_catalog(self.options) as catalog:
            consumer.assign(partitions)
            ends = consumer.end_offsets(partitions)
            unsettled = defaultdict(deque)
            while True:
                if self.stopping.is_set():
                    consumer.pause(*partitions)
                for partition, records in consumer.poll(200, RECORDS_A_POLL).items():
                    for record in records:
                        unsettled[partition].append(change := Change(record))
                        self.handle(change, catalog)
                commit_settled(consumer, unsettled)
                caught_up = self.options.drain and all(
                    consumer.position(each) >= ends[each] for each in partitions
                )
                if (caught_up or self.stopping.is_set()) and not any(unsettled.values()):
                    return

    def handle(self, change, catalog):
        headers = {name: value.decode(errors="replace") for name, value in change.record.headers if value}
        with tracer.start_as_current_span(
            "index product", propagate.extract(headers), trace.SpanKind.CONSUMER
        ):
            with tracer.start_as_current_span("look up product", kind=trace.SpanKind.CLIENT):
                product = look_up(catalog, product_id_in(change.record))
            if product is None:
                self.send_to_retry_topic({"no such product": [change]})
                return
            # The document is on the shard of the category that it had. After a move, this misses it.
            target = {
                "update": {"_index": self.options.name, "_id": product["id"], "routing": product["category"]}
            }
            self.writer.add(
                Action(f"{json.dumps(target)}\n{json.dumps({'doc': product})}\n".encode(), change)
            )

    def send(self, actions):
        answer = self.search.bulk(body=b"".join(action.body for action in actions).decode())
        results = [item["update"] for item in answer["items"]]
        return {
            action: result["error"]["type"]
            for action, result in zip(actions, results, strict=True)
            if "error" in result
        }

    def settle(self, batch, failures):
        by_reason = defaultdict(list)
        for action in batch:
            if action in failures:
                by_reason[failures[action]].append(action.origin)
            else:
                action.origin.is_settled = True
        self.indexed += len(batch) - len(failures)
        self.send_to_retry_topic(by_reason)

    def send_to_retry_topic(self, by_reason):
        topic = retry_topic(self.options)
        sends = [
            (
                change,
                self.producer.send(
                    topic, change.record.value or b"", change.record.key, [("reason", reason.encode())]
                ),
            )
            for reason, changes in by_reason.items()
            for change in changes
        ]
        for change, send in sends:
            send.get(timeout=60)
            change.is_settled = True
            self.set_aside += 1

    def report(self):
        logger.info("%d changes indexed, %d sent to the retry topic", self.indexed, self.set_aside)


def commit_settled(consumer, unsettled):
    offsets = {}
    for partition, changes in unsettled.items():
        while changes and changes[0].is_settled:
            offsets[partition] = OffsetAndMetadata(changes.popleft().record.offset + 1, "", -1)
    if offsets:
        consumer.commit(offsets)


def main():
    parser = options_parser(__doc__)
    parser.add_argument("--mode", type=Retries, choices=list(Retries), required=True)
    parser.add_argument("--consumers", type=int, default=8, help="at most one for each partition")
    parser.add_argument("--drain", action="store_true", help="stop at the end of the backlog")
    options = parser.parse_args()
    logging.basicConfig(format="%(asctime)s %(message)s")
    logger.setLevel(logging.INFO)
    indexer = Indexer(options)
    topic = changes_topic(options)
    partitions = [TopicPartition(topic, number) for number in sorted(indexer.producer.partitions_for(topic))]
    count = min(options.consumers, len(partitions))
    finished, crashed = threading.Event(), threading.Event()
    everyone = threading.Barrier(count, finished.set)

    def consume(share):
        try:
            indexer.consume(share)
        except Exception:
            logger.exception("a consumer failed")
            crashed.set()
            indexer.stopping.set()
        everyone.wait()

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: indexer.stopping.set())
    for number in range(count):
        threading.Thread(
            target=consume, args=[partitions[number::count]], name=f"consumer-{number + 1}"
        ).start()
    while not finished.wait(REPORT_EVERY):
        indexer.report()
        if indexer.stopping.is_set() and not finished.wait(PATIENCE):
            logger.error("the writer does not finish; what is not committed will be consumed again")
            os._exit(1)
    indexer.writer.close()
    indexer.producer.close()
    indexer.report()
    raise SystemExit(crashed.is_set())


if __name__ == "__main__":
    main()
