"""What each request truly waits for. The labels are model-labelled, from the applications' source alone."""

from dataclasses import dataclass

NO_LINE = ()


@dataclass(frozen=True)
class Case:
    """One request. Without a cause it is a control: healthy, or slow only because its peer is."""

    name: str
    cause: str | None = None
    detail: str | None = None
    marks: tuple[str, ...] | None = None  # the `# blame:` comments of its lines; by default its own name
    optional: tuple[str, ...] = ()  # "detail" or "line", where leaving it out is as true as giving it
    wider_cause: str | None = None  # true, but says less, so it counts as missed
    path: str | None = None  # by default its name
    setup: str | None = None  # a request that ends before it starts
    behind: tuple[str, ...] = ()  # requests that start just before it
    during: tuple[str, ...] = ()  # requests that start just after it
    proxy_header: str | None = None  # the proxy holds it, and gives the time of arrival in this format


def _pool(name, holder):
    return Case(name, "lock", "connection-pool", behind=(holder,))


def _blocked_loop(name, blocker, mark):
    return Case(name, "event-loop", marks=(mark,), during=(blocker,))


def _queued(name, header):
    return Case(name, "server-queue", marks=NO_LINE, path="fast", proxy_header=header)


# It comes last, since its large heap stays.
_COLLECTION = Case("collection", "gc", setup="load-catalog")
# A driver's parser is serialization in the wide sense only.
_LARGE_REDIS_REPLY = Case("large-reply", "cpu", "serialization", optional=("detail",))
_CONTROLS = (Case("fast"), Case("slow-query"), Case("slow-peer"))

CASES = {
    "django": (
        *_CONTROLS,
        Case("locked-row", behind=("lock-row",)),
        Case("healthy-stream"),
        _pool("psycopg-pool", "slow-report"),
        Case("n-plus-one", "cpu"),
        Case("throttled-loop", "sleep"),
        Case("template", "cpu", "template"),
        Case("library-view", "cpu", "template", marks=NO_LINE),
        Case("serializer", "cpu", "serialization"),
        Case("many-models", "cpu"),
        Case("password-hash", "cpu"),
        Case("log-handler", "io", "logging"),
        Case("stream-pause", "sleep"),
        _queued("nginx-queue", "t={seconds:.3f}"),
        Case("cache-lock", "lock", behind=("refresh-rates",)),
        # The line that waited and the line that kept the GIL are both true answers.
        Case(
            "gil-during-query",
            "gil",
            marks=("gil-during-query", "pattern"),
            optional=("line",),
            during=("validate-address",),
        ),
        Case("retry-backoff", "sleep"),
        Case("dns", "io", "dns"),
        Case("tls", "io", "tls"),
        Case("converter", "io"),
        Case("busy-executor", "pool-queue", behind=("start-thumbnails",)),
        Case("lazy-import", "cpu", "import"),
        _COLLECTION,
    ),
    "flask": (
        *_CONTROLS,
        Case("blocking-pop"),
        Case("traced-template"),  # Jinja's own span covers it
        _pool("sqlalchemy-pool", "slow-report"),
        _pool("redis-pool", "wait-for-job"),
        _pool("urllib3-pool", "slow-search"),
        Case("semaphore", "lock", behind=("slow-export",)),
        Case("retry-backoff", "sleep"),
        Case("polling", "sleep"),
        Case("batch-result", "future"),
        Case("ranking", "cpu"),
        _blocked_loop("hub-blocked-by-python", "long-ranking", "ranking"),
        _blocked_loop("hub-blocked-by-c", "derive-key", "derive-key"),
        Case("large-response", "cpu", "serialization"),
        Case("large-reply", "cpu", "serialization"),
        Case("dns", "io", "dns"),
        Case("connect", "io", "connect"),
        _queued("router-queue", "{milliseconds:.0f}"),
        _COLLECTION,
    ),
    "fastapi": (
        *_CONTROLS,
        Case("fan-out"),
        Case("healthy-stream"),
        Case("slow-sync-handler"),
        _pool("asyncpg-pool", "slow-report"),
        _pool("redis-pool", "wait-for-job"),
        _pool("httpx-pool", "slow-search"),
        _pool("aiohttp-pool", "slow-image"),
        Case("async-lock", "lock", behind=("refresh-token",)),
        Case("retry-backoff", "sleep"),
        Case("ranking-per-item", "cpu", marks=("ranking",)),
        Case("blocking-sleep", "sleep"),
        _blocked_loop("loop-blocked-by-sleep", "blocking-sleep", "blocking-sleep"),
        _blocked_loop("loop-blocked-by-client", "blocking-client", "blocking-client"),
        _blocked_loop("loop-blocked-by-python", "long-ranking", "ranking"),
        Case("stream-pause", "sleep"),
        Case("stream-lock", "lock", behind=("refresh-token",)),
        Case("worker-thread", "pool-queue", marks=NO_LINE, behind=("slow-sync-handler",) * 2),
        Case("sync-handler-sleep", "sleep"),
        Case("response-encoding", "cpu", "serialization", marks=NO_LINE),
        _LARGE_REDIS_REPLY,
        Case("dns", "io", "dns"),
        Case("tls", "io", "tls"),
        Case("connect", "io", "connect"),
        _queued("apache-queue", "t={microseconds:.0f}"),
        _COLLECTION,
    ),
    "celery": (
        *_CONTROLS,
        Case("many-slow-queries"),
        Case("settle", "sleep"),
        Case("ranking", "cpu"),
        Case("rate-limited-calls", "sleep"),
        Case("file-lock", "lock", behind=("rebuild-index",)),
        Case("send-mail", "io"),
        Case("redis-reconnect", "sleep"),
        _LARGE_REDIS_REPLY,
        Case("dns", "io", "dns"),
        Case("no-core", "starved", marks=("ranking",), optional=("line",), behind=("transcode",)),
    ),
}
