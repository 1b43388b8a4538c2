"""The agent's memory over a million sends that nobody waits for.

    python -m benchmarks.kafka_memory [--sends 1000000]

Nothing calls `get()` or `flush()`. kafka-python's own queue has no limit, so the loop stays at most
10,000 records ahead of the acks. Linux only.
"""

import argparse
import gc
import resource
import threading
from pathlib import Path

import kafka

from benchmarks.kafka_send import TOPIC, VALUE, broker, providers
from benchmarks.sdk import instrumented
from otel_gap import GapInstrumentor

STRIDE = 1000
STRIDES_AHEAD = 10


def resident_mb():
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sends", type=int, default=1_000_000)
    sends = parser.parse_args().sends
    room = threading.Semaphore(STRIDES_AHEAD)
    sizes = []
    with broker("kafka") as config, instrumented(GapInstrumentor(), detect="kafka", **providers()):
        producer = kafka.KafkaProducer(**config)
        print(f"kafka-python {kafka.__version__}\n{'sends':>10}{'resident MB':>14}{'objects':>10}")
        for sent in range(1, sends + 1):
            future = producer.send(TOPIC, VALUE)
            if sent % STRIDE == 0:
                future.add_both(lambda _: room.release())
                room.acquire()
            if sent % (sends // 10) == 0:
                sizes.append(resident_mb())
                print(f"{sent:10,}{sizes[-1]:14.1f}{len(gc.get_objects()):10,}", flush=True)
        producer.close()
    print(f"resident memory at the end / after the first tenth: {sizes[-1] / sizes[0]:.3f}")


if __name__ == "__main__":
    main()
