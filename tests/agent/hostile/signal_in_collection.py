"""A handler exits, as on SIGTERM, while the program builds objects and so collects all the time."""

import gc
import signal
import sys

import host

host.start()
gc.set_threshold(20)


def handler(*_):
    global fired
    fired = True
    sys.exit("terminated")


def work():
    rows = []
    while not fired:
        rows.append({"tags": [1, 2]})


signal.signal(signal.SIGALRM, handler)
lost = 0
for turn in range(1000):
    fired = False
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.0003 + turn % 50 / 1e5)
        work()
        lost += 1
    except SystemExit:
        pass
print(lost, "of 1000 lost")
