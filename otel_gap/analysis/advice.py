"""The next step for each cause, in the terms of the runtime that the service has."""

from otel_gap.conventions import Cause, Detail, Phase

N_PLUS_ONE = "Make the repeated calls as one, with a join or a batch: the time between them often goes too."
BY_DESIGN = {
    "stream": "Nothing, if this is a stream: it takes as long as its two ends like.",
    "countdown": "Nothing: the sender asked for this message to be late.",
}

# For Python, and for a service whose language is not known.
_BY_CAUSE = {
    Cause.KAFKA_WAIT: (
        "Stop waiting in the request: drop the get() or flush() after send(), and handle the result in a "
        "callback. If it must wait, lower linger_ms. If no message may be lost either, send through a "
        "retry outbox; for Python there is otel_gap.outbox."
    ),
    Cause.MESSAGING_WAIT: (
        "Look for a call after the send that waits for the broker's confirmation, and confirm in a "
        "callback instead. If there is none, add a span there; in Python, --gap_detect all gives the line."
    ),
    Cause.BROKER_QUEUE: (
        "Check the consumer group's lag. Add consumers or partitions if it is behind; look for a stall or "
        "a rebalance if the wait comes in bursts."
    ),
    Cause.TRANSIT: (
        "Check the network to the peer, and its accept queue and workers. Time before the call points to "
        "connecting or queueing; time after it, to a slow or large reply."
    ),
    Cause.ASYNC_CHILD: (
        "Work that an earlier step started was still running. Speed it up or stop waiting for it, and "
        "keep its parent span open until it ends."
    ),
    Cause.GC: (
        "Keep fewer objects alive, call gc.freeze() after start-up, or raise the thresholds with "
        "gc.set_threshold()."
    ),
    Cause.CPU: "Profile the line shown; then cache its result, or move the work out of the request.",
    Cause.GIL: (
        "Another thread held the interpreter. Move the heavy computation or C call to a process of its own."
    ),
    Cause.SLEEP: "Remove or shorten the sleep at the line shown. If it is a back-off, find what is failing.",
    Cause.LOCK: (
        "Find what holds the lock or the pool's connections, and hold them for less time or make the pool "
        "larger."
    ),
    Cause.IO: "Put a span and a timeout around the call at the line shown, then look at what it talks to.",
    Cause.FUTURE: (
        "Find the work that this line waits for, and pass it the trace context so that its spans show here."
    ),
    Cause.POOL_QUEUE: "Give the pool more workers, or move its slow tasks to a pool of their own.",
    Cause.EVENT_LOOP: (
        "Make the blocking call at the line shown asynchronous, or run it with asyncio.to_thread()."
    ),
    Cause.STARVED: (
        "The thread could run but had no core. Raise the container's CPU limit, or move other work off "
        "this machine."
    ),
    Cause.SERVER_QUEUE: (
        "Requests waited for a worker. Add workers, or shorten the slow requests that hold them. If the "
        "wait never varies, compare the proxy's clock with this host's."
    ),
    Cause.MISSING_SPANS: (
        "Look for spans that were dropped (a full export queue, sampling, a cut-off export) or never "
        "ended. Raise OTEL_BSP_MAX_QUEUE_SIZE if the SDK logs drops."
    ),
    Cause.UNKNOWN: (
        "In Python, run the service with --gap_detect all to get the cause and its line. Elsewhere, add "
        "a span around the code that runs here."
    ),
}

_PYTHON = {
    Cause.MESSAGING_WAIT: (
        "Look for a call after the send that waits for the broker's confirmation, and confirm in a "
        "callback instead. If there is none, add a span there; under OpenTelemetry, --gap_detect all "
        "gives the line."
    ),
    Cause.UNKNOWN: (
        "Run the service with --gap_detect all to get the cause and its line. If its tracer is not "
        "OpenTelemetry, add a span around the code that runs here."
    ),
}
_ANY_OTHER = {
    Cause.KAFKA_WAIT: (
        "Stop waiting for the ack in the request, and handle the result when it comes. If it must wait, "
        "check the broker's produce latency, the topic's metadata and linger.ms."
    ),
    Cause.MESSAGING_WAIT: (
        "Look for a call after the send that waits for the broker's confirmation, and confirm in a "
        "callback instead. If there is none, add a span around the code that runs here."
    ),
    Cause.GC: "Read the collector's log; then allocate less, keep fewer objects alive, or enlarge the heap.",
    Cause.EVENT_LOOP: "Find the call that blocks the loop, and move it to another thread.",
    Cause.UNKNOWN: "Add a span around the code that runs here, or take a wall-clock profile of a slow call.",
}
_BY_LANGUAGE = {
    "python": _PYTHON,
    "java": _ANY_OTHER
    | {
        Cause.KAFKA_WAIT: (
            "Stop waiting in the request: drop the get(), join() or flush() after send(), and pass a "
            "Callback. If it must wait, check the broker's produce latency, acks and linger.ms. If send() "
            "itself blocks, it is waiting for the topic's metadata or for buffer.memory."
        ),
    },
    "nodejs": _ANY_OTHER
    | {
        Cause.EVENT_LOOP: (
            "Synchronous code or a collection held the loop, often in the request that began last. Find it "
            "with node --cpu-prof, and move it to a worker thread or split it up."
        ),
        Cause.UNKNOWN: (
            "Add a span around what is awaited here. If nothing is, node --cpu-prof shows the code that ran."
        ),
    },
    "go": _ANY_OTHER
    | {Cause.UNKNOWN: "Add a span around the code that runs here, or record a slow call with runtime/trace."},
    "dotnet": _ANY_OTHER
    | {Cause.UNKNOWN: "Add a span around the code that runs here, or record a call with dotnet-trace."},
}

_BY_DETAIL: dict[str | None, str] = {
    Detail.CONNECTION_POOL: "Every pooled connection was in use: return them sooner, or enlarge the pool.",
    Detail.DNS: "A name look-up was slow: check the resolver and its search domains, and reuse connections.",
    Detail.CONNECT: "Connecting was slow: reuse connections, and check the network and the peer.",
    Detail.TLS: "The TLS handshake was slow: reuse connections, and make the TLS context only once.",
    Detail.CPU_QUOTA: "The container's CPU quota throttled it: raise the limit, or run fewer workers.",
    Detail.IMPORT: "A module was imported during the request: import it at start-up.",
    Detail.TEMPLATE: "A template was slow to render: cache its parts, and move loops and queries out of it.",
    Detail.SERIALIZATION: "Encoding or decoding was slow: send less, or use a faster library.",
    Detail.LOGGING: "Logging was slow: log less here, or hand the records to a queue.",
}

# By detail or phase, where Java has other words.
_IN_JAVA: dict[str | None, str] = {
    Detail.IMPORT: "Classes were loaded during the request: warm this path up at start-up.",
    Phase.BUFFER: "The producer's buffer was full: raise buffer.memory, or send more slowly.",
}

# Where the usual step is to turn on live gaps, and they were on.
_IF_WATCHED = {
    Cause.MESSAGING_WAIT: (
        "Look for a call after the send that waits for the broker's confirmation, and confirm in a "
        "callback instead. If there is none, read what the agent saw in its `gap` span."
    ),
    Cause.UNKNOWN: (
        "The agent watched this gap, but no one cause took half of it. Read what it saw in its `gap` span, "
        "and add spans around the code that runs here."
    ),
}

_BY_PHASE: dict[str | None, str] = {
    Phase.METADATA: "Check that the topic exists and the brokers answer, and fetch its metadata at start-up.",
    Phase.BUFFER: "The producer's buffer was full: raise buffer_memory, or send more slowly.",
    Phase.QUEUE: "The record sat in the producer: check linger_ms, and that its partition has a leader.",
    Phase.IN_FLIGHT: "The broker was slow to ack: check its request latency, disks and replicas.",
    Phase.RETRY: "The first attempt failed: check the brokers' logs for leader changes and errors.",
    Phase.THROTTLE: "The broker throttled this client: raise its quota, or send less.",
    Phase.CALLBACK: "A delivery callback held the sender thread: move its work elsewhere.",
}


def advise(
    cause: Cause,
    phase: str | None = None,
    *,
    watched: bool = False,
    language: str | None = None,
    detail: str | None = None,
) -> str:
    """`language` is the SDK's, as `telemetry.sdk.language` spells it."""
    if watched and cause in _IF_WATCHED:
        return _IF_WATCHED[cause]
    if language == "java" and (step := _IN_JAVA.get(detail or phase)):
        return step
    if detail in _BY_DETAIL:
        return _BY_DETAIL[detail]
    step = (_BY_LANGUAGE.get(language, _ANY_OTHER) if language else {}).get(cause, _BY_CAUSE[cause])
    if cause == Cause.KAFKA_WAIT and phase in _BY_PHASE:
        # Dropping get() does not help a send() that blocks by itself.
        blocks_send = phase in (Phase.METADATA, Phase.BUFFER)
        return _BY_PHASE[phase] if blocks_send else f"{_BY_PHASE[phase]} {step}"
    return step
