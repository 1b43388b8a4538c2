"""The silent stall and its two cures, against real Kafka and real OpenSearch."""

import json
import os
import subprocess
import sys
import uuid
from contextlib import closing

import pytest
from kafka import KafkaConsumer, TopicPartition
from opensearchpy import OpenSearch

from otel_gap.agent import launch
from tests.servers import running
from tests.servers.kafka import shared_kafka
from tests.servers.opensearch import opensearch
from tests.support import ROOT, otel_gap_cli

pytestmark = pytest.mark.slow

EXAMPLE = ROOT / "examples" / "product_indexer"
CONSUMERS = 4


@pytest.fixture(scope="module")
def search_url():
    with opensearch() as url:
        yield url


class Shop:
    """A catalog, an index and topics of its own, with a backlog whose first change is a move."""

    def __init__(self, folder, search_url, changes):
        self.name = f"products-{uuid.uuid4().hex[:8]}"
        self.kafka, self.search = shared_kafka().bootstrap, OpenSearch(search_url)
        self.traces, self.log = folder / "traces.jsonl", folder / "indexer.log"
        self._options = [
            "--kafka",
            self.kafka,
            "--opensearch",
            search_url,
            "--name",
            self.name,
            "--catalog",
            folder / "catalog.db",
        ]
        self.traces.touch()
        self.run("seed", "--products", changes, "--partitions", CONSUMERS)
        self.run("change", "--changes", changes, "--moves", 1)

    def command(self, script, *arguments):
        return list(map(str, [sys.executable, EXAMPLE / f"{script}.py", *self._options, *arguments]))

    def run(self, script, *arguments, **options):
        result = subprocess.run(
            self.command(script, *arguments), capture_output=True, text=True, timeout=200, **options
        )
        assert result.returncode == 0, result.stderr
        return result.stderr

    def agent(self, stall_after):
        settings = {"OTEL_PYTHON_GAP_DETECT": "all", "OTEL_PYTHON_GAP_STALL_AFTER": f"{stall_after}s"}
        return {**os.environ, **launch.environment(self.traces, service="indexer"), **settings}

    def has_stalled(self):
        return '"name":"stall"' in self.traces.read_text()

    def prices(self):
        self.search.indices.refresh(index=self.name)
        hits = self.search.search(index=self.name, body={"size": 10_000})["hits"]["hits"]
        return sorted((hit["_source"]["id"], hit["_source"]["price"]) for hit in hits)

    def set_aside(self):
        with closing(KafkaConsumer(bootstrap_servers=self.kafka, auto_offset_reset="earliest")) as consumer:
            partition = TopicPartition(f"{self.name}.retry", 0)
            consumer.assign([partition])
            records = [next(consumer) for _ in range(consumer.end_offsets([partition])[partition])]
        return [(json.loads(record.value)["product"], dict(record.headers)["reason"]) for record in records]

    def committed(self):
        with closing(
            KafkaConsumer(bootstrap_servers=self.kafka, group_id=f"{self.name}.indexer")
        ) as consumer:
            return sum(
                consumer.committed(TopicPartition(f"{self.name}.changes", n)) or 0 for n in range(CONSUMERS)
            )


def test_the_shared_scheduler_stalls_and_is_diagnosed(tmp_path, search_url):
    shop = Shop(tmp_path, search_url, changes=3000)
    command = shop.command("indexer", "--mode", "shared-scheduler")

    def stalls():
        return json.loads(otel_gap_cli("analyze", shop.traces, "--format", "json").stdout)["stalls"]

    with running(command, shop.log, shop.has_stalled, env=shop.agent(stall_after=3)):
        (stall,) = stalls()
    assert (stall["kind"], stall["root"], stall["blocked"]) == (
        "pool-starvation",
        "bulk-scheduler_0",
        CONSUMERS,
    )
    assert [
        (link["count"], link["waits_for"], link["held_by"], link["basis"]) for link in stall["chain"]
    ] == [
        (CONSUMERS, "the lock BulkWriter._lock", "bulk-scheduler_0", "proven"),
        (1, "a semaphore", None, "proven"),
        (0, "a free worker", "bulk-scheduler_0", "inferred"),
    ]
    assert shop.committed() <= sum(price == 101 for _, price in shop.prices())  # so a restart loses nothing


@pytest.mark.parametrize("mode", ["separate-pool", "no-retries"])
def test_a_cured_writer_finishes_its_backlog(tmp_path, search_url, mode):
    changes = 600
    shop = Shop(tmp_path, search_url, changes)
    # Five retries a second apart do hold the consumers up for five seconds.
    log = shop.run("indexer", "--mode", mode, "--drain", env=shop.agent(stall_after=15))
    assert f"{changes - 1} changes indexed, 1 sent to the retry topic" in log
    assert "index product" in shop.traces.read_text()
    assert not shop.has_stalled()
    assert shop.prices() == [(0, 100), *((number, 101) for number in range(1, changes))]
    assert shop.set_aside() == [(0, b"document_missing_exception")]
    assert shop.committed() == changes
    shop.run("repair")
    assert shop.prices() == [(number, 101) for number in range(changes)]
