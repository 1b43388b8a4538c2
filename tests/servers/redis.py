"""Redis, set up as the outbox needs it: it writes a log, and does not evict."""

import os
import signal
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import redis

from tests.servers import free_port, program, running


class Redis:
    """A server for the length of a `with` block. Arguments are added to its command line."""

    def __init__(self, *arguments):
        self._arguments = arguments

    def __enter__(self):
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        with ExitStack() as stack:
            self._folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="redis-")))
            self.client = stack.enter_context(redis.Redis.from_url(self.url))
            self._running = stack.enter_context(ExitStack())
            self.start()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def start(self):
        command = [program("redis-server"), "--bind", "127.0.0.1", "--port", self.port, "--dir", self._folder]
        command += ["--save", "", "--appendonly", "yes", *self._arguments]
        self._process = self._running.enter_context(running(command, self._folder / "log", self._answers))

    def kill(self):
        """SIGKILL. The data and the port are kept for `start`."""
        self._running.close()

    @contextmanager
    def frozen(self):
        """Connections stay open and take requests, which are carried out only after the block."""
        os.kill(self._process.pid, signal.SIGSTOP)
        os.waitpid(self._process.pid, os.WUNTRACED)
        try:
            yield
        finally:
            os.kill(self._process.pid, signal.SIGCONT)

    def _answers(self):
        with suppress(redis.RedisError):
            return self.client.ping()
