"""Threads that idle for longer than a stall takes, each with a `locals()` that it took earlier."""

import queue
import threading
import time

import host

host.start(stall_after=0.2)


class Worker:
    def __init__(self):
        self.jobs, self.signal = queue.Queue(), threading.Lock()
        self.signal.acquire()

    def on_a_queue(self):
        before = locals()
        later = jobs = self.jobs
        jobs.get()
        print("queue", sorted(before), later is jobs)

    def on_a_lock(self):
        before = locals()
        later = signal = self.signal
        signal.acquire()
        print("lock", sorted(before), later is signal)


worker = Worker()
threads = [threading.Thread(target=each) for each in (worker.on_a_queue, worker.on_a_lock)]
for thread in threads:
    thread.start()
time.sleep(2)
for thread, wake in zip(threads, (lambda: worker.jobs.put(1), worker.signal.release), strict=True):
    wake()
    thread.join()
