"""What to do about a wait that does not end."""

from otel_gap.conventions import Detail, Phase
from otel_gap.waits.model import On, Wait

_BY_DETAIL = {
    Detail.CONNECTION_POOL: "A connection pool is empty. Look for connections that are not given back and "
    "for work that takes a second while it has one, and set a timeout for taking one.",
    Detail.DNS: "Check the host's DNS resolver. A timeout on the connection does not cover the look-up.",
}
_BY_PHASE = {
    Phase.METADATA: "send() blocks until it knows the topic's partitions. Check that the brokers can be "
    "reached at their advertised addresses and that the topic exists, and lower max.block.ms.",
    Phase.BUFFER: "send() blocks because the producer's buffer is full: the brokers take records more "
    "slowly than they come, or not at all. Check them, and lower max.block.ms to fail sooner.",
}
_BY_WAIT = {
    On.LOCK: "No thread is seen to hold this lock. Look for a path that takes it and does not release it, "
    "such as an exception before the release, and for a reader of a read-write lock that asks to write.",
    On.SEMAPHORE: "Find who has the semaphore's permits, release them on every path, "
    "and acquire with a timeout.",
    On.FUTURE: "Find the work that should complete this future, and wait for it with a timeout.",
    On.LATCH: "Find the work that should give this signal, make it do so on failure too, "
    "and wait with a timeout.",
    On.CONDITION: "Find the work that should notify this condition, and wait with a timeout.",
    On.QUEUE: "Check that the other end of the queue is alive, and wait with a timeout.",
    On.THREAD: "Find out why that thread does not end, and join it with a timeout.",
    On.KAFKA: "Check the Kafka brokers and the producer's delivery timeout, and wait with a timeout.",
    On.SLEEP: "Shorten the sleep, or bound the loop that it is in.",
    On.IO: "Check the other end of this call, and give the call a timeout.",
}


def advice_for(wait: Wait) -> str:
    if wait.phase in _BY_PHASE:
        return _BY_PHASE[wait.phase]
    return _BY_DETAIL[wait.detail] if wait.detail in _BY_DETAIL else _BY_WAIT[wait.on]
