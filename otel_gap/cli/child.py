"""Runs a child program so that it gets each signal once, whether that was sent to us or to our group."""

import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import ExitStack

from otel_gap.errors import InputError

_FORWARDED = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2")
_KILLED_BY = 128  # plus the signal's number, as a shell reports it


class _GroupSignalDetector:
    """An idle process in our group. If a signal ends it, the whole group got that signal, as with Ctrl-C."""

    def __init__(self) -> None:
        self._start()

    def _start(self) -> None:
        self._process = subprocess.Popen(["sh", "-c", "ulimit -c 0; read line"], stdin=subprocess.PIPE)

    def was_signalled(self) -> bool:
        try:
            self._process.wait(timeout=0.2)
        except subprocess.TimeoutExpired:
            return False
        self.close()
        self._start()
        return True

    def close(self) -> None:
        self._process.communicate()


def run_child(command: Sequence[str], environment: Mapping[str, str]) -> int:
    """The program's exit code, once it has ended."""
    with ExitStack() as stack:
        detector = _GroupSignalDetector()
        stack.callback(detector.close)
        try:
            # It inherits what we inherited, such as a supervisor's listening socket.
            child = subprocess.Popen(command, env=environment, close_fds=False)
        except OSError as error:
            raise InputError(f"cannot run {command[0]}: {error.strerror}") from None

        def forward(number: int, _frame: object) -> None:
            if not detector.was_signalled():
                child.send_signal(number)

        for number in (signal.Signals[name] for name in _FORWARDED):
            if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                stack.callback(signal.signal, number, signal.signal(number, forward))
        code = child.wait()
    return code if code >= 0 else _KILLED_BY - code
