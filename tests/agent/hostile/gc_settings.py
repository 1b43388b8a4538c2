"""Changes the collector's settings while it is being sampled, and expects to find them as it left them."""

import gc
import sys
import threading
import time

import host

host.start(min_gap=0.01)
sys.setswitchinterval(0.0001)
idle = threading.Event()


def wait():
    with host.request():
        idle.wait()


threads = [threading.Thread(target=wait) for _ in range(20)]
for thread in threads:
    thread.start()
seen = set()
with host.request():
    gc.set_threshold(1234, 5, 6)
    gc.disable()
    end = time.monotonic() + 0.5
    while time.monotonic() < end:
        seen.add(
            (gc.isenabled(), gc.get_threshold()[sys.version_info < (3, 12) :][:2])
        )  # 3.11 needs the hold
idle.set()
for thread in threads:
    thread.join()
host.expect("gap")
time.sleep(0.1)
print(seen, gc.get_threshold()[:2], gc.isenabled())

gc.set_threshold(0)  # first, or the count of allocations so far could start a collection
gc.enable()
phases = []
gc.callbacks.append(lambda phase, info: phases.append((phase, info["generation"])))
gc.collect(1)
gc.callbacks.pop()
gc.freeze()
print(phases, gc.garbage)
