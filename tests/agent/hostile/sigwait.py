"""Collects its signals with `sigwait`, which works only if no other thread takes them."""

import logging
import os
import signal
import threading
import time

import host

logging.disable()
host.start(stall_after=0.2)
with host.request():
    time.sleep(1.5)  # so that the threads which report a stall exist too
host.expect("gap")


def collect():
    # After a fork the SDK detects its resource on a thread, which would take a signal while it ends.
    while len(os.listdir("/proc/self/task")) > sum("ThreadPool" not in t.name for t in threading.enumerate()):
        time.sleep(0.01)
    wanted = {signal.SIGTERM, signal.SIGUSR1, signal.SIGHUP}
    print(sorted(signal.pthread_sigmask(signal.SIG_BLOCK, wanted)))
    for number in sorted(wanted):
        os.kill(os.getpid(), number)
        time.sleep(0.05)
        print(signal.sigwait(wanted), flush=True)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, wanted)


collect()
if child := os.fork():
    print(os.waitpid(child, 0)[1])
else:
    collect()
    os._exit(0)
