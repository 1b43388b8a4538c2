"""The connection to Redis, Valkey, Sentinel or a cluster, which follows the primary through a failover."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar
from urllib.parse import unquote, urlsplit

import redis
from redis.backoff import NoBackoff
from redis.connection import parse_url
from redis.exceptions import RedisClusterException
from redis.retry import Retry

from otel_gap.errors import InputError
from otel_gap.outbox.deadline import DeadlineRunner
from otel_gap.outbox.failures import OutboxError, describe, log

T = TypeVar("T")

_SENTINEL_PORT = 26379
_CHECK_EVERY = 2.0  # seconds between looks at which server is the primary now
# A primary that loses its last replica may be the loser of a failover, whose writes will be discarded.
_REPLICA_GRACE = 10.0
_FAILURES = (redis.RedisError, RedisClusterException, OSError, TypeError)  # the last: an unknown URL option


class RedisAddress:
    """A checked Redis URL. A parser's own complaint can quote a password, so none is shown."""

    def __init__(self, url: str) -> None:
        full_scheme, _, rest = url.strip().partition("://")
        scheme, _, self.kind = full_scheme.partition("+")
        self.url = f"{scheme}://{rest}"
        self.sentinels: list[tuple[str, int]] = []
        try:
            self._parse(scheme, rest)
        except ValueError:
            form = "redis://[user:password@]host[:port][/db]"
            if self.kind == "sentinel":
                form = "redis+sentinel://[user:password@]host[:port],host[:port]/service[/db]"
            raise InputError(
                f"the Redis URL is not valid: write {form}, and percent-encode the password"
            ) from None
        if "decode_responses" in self.options:
            raise InputError("entries are binary: take decode_responses out of the Redis URL")

    def _parse(self, scheme: str, rest: str) -> None:
        # `urlsplit` refuses a list of IPv6 hosts in their brackets.
        parts = urlsplit(f"//{rest}".replace("[", "%5B").replace("]", "%5D"))
        user, at, hosts = parts.netloc.rpartition("@")
        hosts, url = unquote(hosts), self.url
        if self.kind == "sentinel":
            for host in (urlsplit(f"//{each}") for each in hosts.split(",")):
                self.sentinels.append((host.hostname or "", host.port or _SENTINEL_PORT))
            service, _, db = parts.path.strip("/").partition("/")
            if not (service and all(host for host, _ in self.sentinels)):
                raise ValueError
            self.service = unquote(service)
            url = f"{scheme}://{user}{at}primary/{int(db or 0)}?{parts.query}"
        self.options: dict[str, Any] = parse_url(url)  # type: ignore[no-untyped-call]
        has_server = "host" in self.options or "path" in self.options
        is_cut = "@" in parts.path + parts.query + parts.fragment  # by a character of the password
        if is_cut or not has_server or self.kind not in ("", "cluster", "sentinel"):
            raise ValueError
        self.shown = f"{scheme}{'+sentinel' * bool(self.sentinels)}://{hosts}{parts.path}"


@dataclass(frozen=True)
class _Server:
    """A client, and what INFO said of each primary behind it. Hosted services turn CONFIG off."""

    client: Any
    address: object
    infos: list[dict[str, Any]]  # none if INFO is refused

    @property
    def identity(self) -> object:
        return self.address, [info.get("run_id") for info in self.infos]

    @property
    def is_replica(self) -> bool:
        return any(info.get("role") == "slave" for info in self.infos)

    @property
    def has_replica(self) -> bool:
        fields = (field for info in self.infos for name, field in info.items() if name.startswith("slave"))
        return any(isinstance(field, dict) and field.get("state") == "online" for field in fields)


class RedisConnection:
    """Runs scripts on the primary, each within `timeout` seconds. It connects on first use.

    Open connections outlive a failover. So all are dropped when one fails, and every few seconds a new
    one checks that the address still leads to the same server. A cluster's client sees to that itself.
    """

    def __init__(self, url: str, *, timeout: float, replicas: int | None, logs_risks: bool) -> None:
        self._address = RedisAddress(url)
        self.name = f"Redis at {self._address.shown}"
        self.is_cluster = self._address.kind == "cluster"
        if self.is_cluster and replicas:
            raise InputError("redis_replicas does not work with a cluster: leave it out")
        self._timeout, self._replicas = timeout, 0 if self.is_cluster else replicas
        self._logs_risks, self._logged = logs_risks, dict[str, object]()
        self._runner = DeadlineRunner(self.name, timeout)
        self._server: _Server | None = None
        self._sentinels = self._address.sentinels
        self._check_at = 0.0
        self._replicated: tuple[object, float] = (None, 0.0)  # which server must replicate, until when

    def run(self, script: str, keys: Sequence[str], *arguments: object) -> Any:
        return self._call(lambda server: server.client.eval(script, len(keys), *keys, *arguments))

    def run_replicated(self, script: str, keys: Sequence[str], *arguments: object) -> None:
        """Also fails unless the replicas have the write, without which a failover would lose it."""
        self._call(partial(self._write, (script, len(keys), *keys, *arguments)))

    def ping(self) -> None:
        self._call(lambda server: server.client.ping())

    def risks(self) -> list[str]:
        """The settings of this Redis that can lose accepted messages."""
        return self._call(self._risks_of)

    def close(self) -> None:
        if server := self._server:
            self._server = None
            server.client.close()
        self._runner.close()

    def _call(self, work: Callable[[_Server], T]) -> T:
        def attempt() -> T:
            try:
                with suppress(redis.ReadOnlyError):  # nothing was written, so the new primary is asked
                    return self._on_primary(work)
                return self._on_primary(work)
            except _FAILURES as error:
                raise OutboxError(f"{self.name} failed: {describe(error)}") from None

        return self._runner.call(attempt)

    def _on_primary(self, work: Callable[[_Server], T]) -> T:
        if (server := self._server) is None:
            self._server = server = self._connect()
        elif time.monotonic() >= self._check_at and not self.is_cluster:
            self._check_at = time.monotonic() + _CHECK_EVERY
            self._runner.start(partial(self._follow_primary, server))
        try:
            return work(server)
        except _FAILURES:
            if self._server is server and not self.is_cluster:
                self._server = None
                _close_idle(server)
            raise

    def _follow_primary(self, known: _Server) -> None:
        """An old primary that was not told of the failover answers no error."""
        found = self._connect()
        if found.identity != known.identity and not found.is_replica and self._server is known:
            self._server, found = found, known
        _close_idle(found)

    def _write(self, arguments: tuple[object, ...], server: _Server) -> None:
        identity, until = self._replicated
        needed = self._replicas
        if needed is None:
            needed = int(identity == server.identity and time.monotonic() < until)
        if not needed:
            server.client.eval(*arguments)
            return
        commands = server.client.pipeline(transaction=False).eval(*arguments)
        commands.execute_command("WAIT", needed, math.ceil(self._timeout * 800))  # ms, inside the deadline
        written, copies = commands.execute(raise_on_error=False)
        if isinstance(written, Exception):
            raise written
        if isinstance(copies, Exception):
            if self._replicas:
                raise copies
            self._log_once(f"{self.name} refuses WAIT, so a failover can lose the last messages")
        elif copies < needed:
            raise redis.RedisError(
                f"{copies} of {needed} replicas took the write in time (see redis_replicas)"
            )

    def _connect(self) -> _Server:
        options: dict[str, Any] = {
            "socket_timeout": self._timeout,
            "socket_connect_timeout": self._timeout,
            "retry": Retry(NoBackoff(), 0),
            "protocol": 2,  # redis-py 8 would open with HELLO, which Redis 5 and some proxies lack
            "max_connections": 2**20,
        }
        address = None
        if self.is_cluster:
            client: Any = redis.RedisCluster.from_url(self._address.url, **options)
            nodes = [client.get_redis_connection(node) for node in client.get_primaries()]
        else:
            options |= self._address.options
            if self._sentinels:
                options["host"], options["port"] = address = self._ask_sentinels(options)
            client = _client(options)
            nodes = [client]
        try:
            server = _Server(client, address, [node.info() for node in nodes])
        except redis.ResponseError:
            server = _Server(client, address, [])
        self._note(server)
        return server

    def _ask_sentinels(self, options: dict[str, Any]) -> tuple[str, int]:
        """The primary's address. Takes Sentinel's own login out of `options`."""
        login = {name: options.pop(f"sentinel_{name}", None) for name in ("username", "password")}
        failures = []
        for sentinel in self._sentinels:
            own = options | login | {"host": sentinel[0], "port": sentinel[1], "db": 0}
            try:
                with _client(own) as client:
                    # redis-py's own lookup goes on naming the old primary until a failover has ended.
                    found = client.execute_command(
                        "SENTINEL", "GET-MASTER-ADDR-BY-NAME", self._address.service
                    )
            except redis.RedisError as error:
                failures.append(describe(error))
                continue
            if found:
                self._sentinels = [sentinel, *(other for other in self._sentinels if other != sentinel)]
                return found[0].decode(), int(found[1])
            failures.append(f"{sentinel[0]}:{sentinel[1]} does not know the service")
        raise redis.ConnectionError(f"no Sentinel named a primary ({'; '.join(failures)})")

    def _note(self, server: _Server) -> None:
        self._check_at = time.monotonic() + _CHECK_EVERY
        identity, until = self._replicated
        if server.has_replica:
            self._replicated = server.identity, math.inf
        elif identity == server.identity:
            self._replicated = identity, min(until, time.monotonic() + _REPLICA_GRACE)
        if self._logs_risks:
            for risk in self._risks_of(server):
                self._log_once(risk)

    def _log_once(self, warning: str) -> None:
        mine = object()
        if self._logged.setdefault(warning, mine) is mine:  # threads connect at the same time
            log.warning("%s", warning)

    def _risks_of(self, server: _Server) -> list[str]:
        if not server.infos:
            return [f"{self.name} refuses INFO: check by hand that it persists and does not evict"]
        # The keys that hold messages never expire, so a volatile-* policy leaves them alone.
        policies = {str(info.get("maxmemory_policy")) for info in server.infos}
        risks = [
            f"{self.name} evicts keys ({policy}), which loses messages: set maxmemory-policy noeviction"
            for policy in sorted(policies)
            if policy.startswith("allkeys")
        ]
        if any(info.get("aof_enabled") == 0 for info in server.infos):
            risks.append(f"{self.name} can lose messages when it restarts: set appendonly yes")
        return risks


def _client(options: dict[str, Any]) -> Any:
    client = redis.Redis(connection_pool=redis.ConnectionPool(**options))
    client.auto_close_connection_pool = True  # as `from_pool` does, which redis-py 5.0.0 lacks
    return client


def _close_idle(server: _Server) -> None:
    """Other threads may be using the rest, which close with the client."""
    server.client.connection_pool.disconnect(inuse_connections=False)
