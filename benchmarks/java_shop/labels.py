"""What each request truly waits for. The labels are model-labelled, from the service's source alone."""

from benchmarks.applications.labels import NO_LINE, Case

HIKARI_CONNECTIONS = 6
# The broker's next ack comes late for these.
SLOW_ACK = (
    "fire-and-forget",
    "template-get",
    "template-join",
    "template-flush",
    "producer-get",
    "full-buffer",
    "commit-transaction",
)


def _lock(name, holder, *marks, **more):
    return Case(name, "lock", marks=(name, *marks), behind=(holder,), **more)


def _pool(name, holder, connections):
    return Case(name, "lock", "connection-pool", behind=(holder,) * connections)


CASES = (
    Case("fast"),
    Case("slow-query"),
    Case("many-slow-queries"),
    Case("locked-row", behind=("lock-row",)),
    Case("slow-peer"),
    Case("slow-peer-jdk-client"),
    Case("slow-peer-url-connection"),
    Case("fan-out"),
    Case("traced-task"),
    Case("traced-compute"),
    Case("prompt-ack"),
    Case("fire-and-forget"),
    Case("beside-a-lock", path="slow-peer", behind=("refresh-rates",), during=("synchronized-block",)),
    Case("template-get", "kafka-wait"),
    Case("template-join", "kafka-wait"),
    Case("template-flush", "kafka-wait"),
    Case("producer-get", "kafka-wait"),
    Case("linger", "kafka-wait"),
    Case("no-metadata", "kafka-wait"),
    Case("full-buffer", "kafka-wait"),
    _pool("hikari-pool", "slow-report", HIKARI_CONNECTIONS),
    _pool("hikari-transaction", "slow-report", HIKARI_CONNECTIONS),
    _pool("http-pool", "slow-search", 2),
    # The JVM gives a thread that waits for a monitor either the line that asks for it or the first within.
    _lock("synchronized-block", "refresh-rates", "synchronized-block-body"),
    _lock("synchronized-method", "refresh-token", "synchronized-method-body"),
    _lock("reentrant-lock", "count-stock"),
    _lock("read-lock", "reload-settings"),
    _lock("semaphore", "slow-export"),
    _lock("cache-load", "load-price", setup="expire-prices"),
    Case("completable-future", "future"),
    Case("invoke-all", "future"),
    Case("latch", "future"),
    Case("reply-queue", "future"),
    Case("thread-join", "future"),
    Case("busy-executor", "pool-queue", wider_cause="future", behind=("start-thumbnails",)),
    Case("retry-backoff", "sleep"),
    Case("spring-retry", "sleep"),
    Case("rate-limiter", "sleep"),
    Case("throttled-loop", "sleep"),
    Case("polling", "sleep"),
    Case("sleep-in-span", "sleep"),
    Case("async-sleep", "sleep"),
    Case("listener-sleep", "sleep"),
    Case("send-mail", "io"),
    Case("converter", "io"),
    Case("slow-body", "io"),
    Case("dns", "io", "dns"),
    Case("tls", "io", "tls"),
    Case("connect", "io", "connect"),
    Case("ranking", "cpu"),
    Case("password-hash", "cpu"),
    Case("pattern", "cpu"),
    Case("many-rows", "cpu"),
    Case("serializer", "cpu", "serialization"),
    Case("large-response", "cpu", "serialization", marks=NO_LINE),
    Case("template", "cpu", "template"),
    Case("traced-calls"),
    Case("traced-socket"),
    Case("commit-transaction", "kafka-wait"),
    Case("partitions-for", "kafka-wait"),
    _lock("stamped-lock", "rebuild-index"),
    _lock("spring-cache", "load-tax-rate", setup="expire-tax-rates"),
    Case("fork-join", "future"),
    Case("phaser", "future"),
    Case("object-wait", "future"),
    Case("process-output", "io"),
    Case("download", "io"),
    Case("log-appender", "io", "logging"),
    Case("compression", "cpu"),
    # These come last, since their large heap stays.
    Case("collection", "gc", optional=("line",), setup="load-catalog"),
    Case("collection-elsewhere", "gc", optional=("line",), setup="load-catalog", during=("collection",)),
)
