"""Leaves in the middle of a gap, in the way that its second argument names, beside a stuck request."""

import atexit
import os
import signal
import sys
import threading
import time

import host

host.start()
atexit.register(print, "atexit ran")
WAYS = {
    "exit": lambda: sys.exit(3),
    "error": lambda: 1 / 0,
    "interrupt": lambda: signal.raise_signal(signal.SIGINT),
    "terminate": lambda: os.kill(os.getpid(), signal.SIGTERM),
    "handler": lambda: signal.raise_signal(signal.SIGUSR1),
    "_exit": lambda: os._exit(4),
    "exec": lambda: os.execv("/bin/echo", ["echo", "replaced"]),
}
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGUSR1, lambda *_: (host.provider.shutdown(), sys.exit(5)))


def stuck():
    with host.request():
        time.sleep(600)


threading.Thread(target=stuck, daemon=True).start()
with host.request():
    time.sleep(0.2)
    print("leaving", flush=True)
    WAYS[sys.argv[2]]()
    time.sleep(600)
