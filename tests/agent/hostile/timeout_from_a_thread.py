"""A timer raises into the job's thread, as job queues do where they cannot use a signal."""

import ctypes
import sys
import threading

import host

host.start()
sys.setswitchinterval(0.0002)


class JobTimeout(Exception):
    def __init__(self):
        super().__init__("the job took too long")


def fire(job):
    global fired
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(job), ctypes.py_object(JobTimeout))
    fired = True


def work():
    start.set()
    while not fired:
        host.tracer.start_span("step").end()


lost = 0
for _ in range(300):
    fired, start = False, threading.Event()
    job = threading.get_ident()
    timer = threading.Thread(target=lambda: (start.wait(), threading.Event().wait(0.0005), fire(job)))  # noqa: B023
    timer.start()
    try:
        work()
        timer.join()
        lost += 1
    except JobTimeout:
        timer.join()
print(lost, "of 300 lost")
