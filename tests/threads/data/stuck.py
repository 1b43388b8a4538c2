"""The program behind the py-spy dumps, whose line numbers refer to this file."""

import faulthandler
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

ACCOUNTS = threading.Lock()
LEDGER = threading.Lock()
BOTH = threading.Barrier(2)


class Writer:
    def __init__(self):
        self.guard = threading.Lock()
        self.in_flight = threading.Semaphore(0)

    def add(self):
        with self.guard:
            pass

    def flush(self):
        with self.guard:
            self.in_flight.acquire()


def debit():
    with ACCOUNTS:
        BOTH.wait()
        with LEDGER:
            pass


def credit():
    with LEDGER:
        BOTH.wait()
        with ACCOUNTS:
            pass


def poll():
    time.sleep(600)


def start(target, name):
    threading.Thread(target=target, name=name).start()


if __name__ == "__main__":
    faulthandler.register(signal.SIGUSR1)
    writer, scheduler = Writer(), ThreadPoolExecutor(1, "bulk-scheduler")
    if sys.argv[1] == "stuck":
        scheduler.submit(writer.flush)
        while not writer.guard.locked():
            time.sleep(0.01)
        start(debit, "debit")
        start(credit, "credit")
    else:
        scheduler.submit(writer.add).result()
    for number in range(5):
        start(writer.add, f"consumer-{number}")
        start(poll, f"poller-{number}")
    time.sleep(0.3)
    print("ready", flush=True)
    threading.Event().wait()
