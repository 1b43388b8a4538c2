"""Redis, Sentinel and Valkey, set up as the outbox needs them: they write a log, and do not evict."""

import os
import signal
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from tests.servers import free_port, program, running
from tests.servers.registries import conda_package
from tests.support import eventually


def valkey_program():
    return conda_package("valkey-server", "9.1.0") / "bin" / "valkey-server"


class Redis:
    """A server for the length of a `with` block. Arguments are added to its command line."""

    def __init__(self, *arguments, server=None):
        self._arguments, self._server = arguments, server

    def __enter__(self):
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        with ExitStack() as stack:
            self._folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="redis-")))
            # Sentinel disconnects all clients of a server whose role it changes.
            retries = {"retry": Retry(NoBackoff(), 2), "retry_on_error": [redis.ConnectionError]}
            self.client = stack.enter_context(redis.Redis.from_url(self.url, protocol=2, **retries))
            self._running = stack.enter_context(ExitStack())
            self.start()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def start(self):
        command = [self._server or program("redis-server"), *self._settings()]
        command += ["--bind", "127.0.0.1", "--port", self.port, "--dir", self._folder, *self._arguments]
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

    def follow(self, primary):
        """Become a replica, and wait until the data is here."""
        self.client.replicaof("127.0.0.1", primary.port)
        eventually(lambda: self.client.info()["master_link_status"] == "up", "the replica", interval=0.02)

    def promote(self):
        self.client.replicaof("NO", "ONE")

    def _settings(self):
        return "--save", "", "--appendonly", "yes", "--repl-diskless-sync", "no"  # diskless waits 5 s

    def _answers(self):
        with suppress(redis.RedisError):
            return self.client.ping()


class Sentinel(Redis):
    """One Sentinel, which watches `primary` and its replica under the name `outbox`."""

    def __init__(self, primary, *arguments):
        super().__init__(*arguments)
        self._primary = primary

    def fail_over(self):
        """Start a failover, as soon as Sentinel knows a replica. The old primary goes on taking writes."""

        def is_started():
            with suppress(redis.ResponseError):
                return self.client.execute_command("SENTINEL", "FAILOVER", "outbox")

        eventually(is_started, "a replica that Sentinel can promote")

    def primary_port(self):
        return int(self.client.execute_command("SENTINEL", "GET-MASTER-ADDR-BY-NAME", "outbox")[1])

    def _settings(self):
        settings = self._folder / "sentinel.conf"
        settings.write_text(f"sentinel monitor outbox 127.0.0.1 {self._primary.port} 1\n")
        return settings, "--sentinel"
