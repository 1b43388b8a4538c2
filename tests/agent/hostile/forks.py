"""Forks in mid-gap and just after one, through `os` and `multiprocessing`."""

import multiprocessing
import os
import signal
import subprocess
import sys
import time

import host

host.start(min_gap=0.01)


def job(number):
    with host.request():
        time.sleep(0.03)
    host.expect("gap")
    return number * number


for code in range(5):
    with host.request():
        time.sleep(0.02)
        child = os.fork() if code % 2 else None
    if (os.fork() if child is None else child) == 0:
        host.ended.clear()
        job(code)
        os._exit(code + len(signal.pthread_sigmask(signal.SIG_BLOCK, ())))
    print(os.waitstatus_to_exitcode(os.wait()[1]))

with multiprocessing.get_context("fork").Pool(2) as pool:
    print(pool.map(job, range(4)))

mask = "import signal; print(signal.pthread_sigmask(signal.SIG_BLOCK, ()))"
print(
    subprocess.run([sys.executable, "-c", mask], capture_output=True, text=True, preexec_fn=os.setsid).stdout
)
