"""The recorded dumps, and a writer of small ones in jstack's format."""

import gzip
from itertools import count
from pathlib import Path

from otel_gap.threads.dumps import diagnose
from otel_gap.threads.readers.files import read_text
from tests.support import INCIDENTS

DATA = Path(__file__).parent / "data"
CASES, HANGS = DATA / "cases", DATA / "hangs"
STALL = INCIDENTS / "jdk17-bulk-writer-stall.txt"
HEALTHY = INCIDENTS / "jdk17-bulk-writer-healthy.txt"

PARK = "at jdk.internal.misc.Unsafe.park(Native Method)"
SLEEP = "at java.lang.Thread.sleep(Native Method)"
WORKER = "at java.util.concurrent.ThreadPoolExecutor.runWorker(ThreadPoolExecutor.java:1136)"


def answers(diagnosis):
    return [(stall.kind, stall.root, stall.blocked) for stall in diagnosis.stalls]


def unpacked(path):
    return gzip.decompress(path.read_bytes()).decode()


def diagnose_texts(*texts, folder=DATA):
    return diagnose([snapshot for text in texts for snapshot in read_text(text, "dump", folder)])


def jstack(*threads):
    """Each thread is its name, its state, and its lines."""
    numbers = count(1)
    blocks = [
        f'"{name}" prio=5 tid=0x{next(numbers):x} nid=0x1 runnable\n   java.lang.Thread.State: {state}\n'
        + "".join(f"\t{line}\n" for line in lines)
        for name, state, *lines in threads
    ]
    return "\n".join(["Full thread dump OpenJDK:\n", *blocks, "JNI global refs: 4\n"])


def locked(monitor):
    return f"- locked <0x{monitor:x}> (a Shop)"


def blocked(name, monitor, *lines):
    return (
        name,
        "BLOCKED",
        "at Shop.enter(Shop.java:1)",
        f"- waiting to lock <0x{monitor:x}> (a Shop)",
        *lines,
    )


def on_semaphore(name, *lines):
    parking = "- parking to wait for  <0x5e> (a java.util.concurrent.Semaphore$NonfairSync)"
    return name, "WAITING", PARK, parking, "at Shop.send(Shop.java:2)", *lines


def idle_worker(name):
    return name, "WAITING", PARK, "at java.util.concurrent.ThreadPoolExecutor.getTask(Unknown Source)", WORKER
