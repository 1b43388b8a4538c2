"""Which quiet spans to look at now."""

from opentelemetry.trace import SpanKind

from otel_gap.agent.live.tracker import Node

_MOST_AT_ONCE = 128
_PATIENCE = 25  # a gap is looked at again after this part of its age
_LONGEST_PAUSE = 5_000_000_000
_PAUSE_PER_SPAN = 3_000_000  # in which the watchdog earns about one look
_YOUNG = 2_000_000_000
_CLIENT_TICKS = 4  # a client's span seldom gets a child, and without one it has no gap


def have_just_begun(spans: dict[int, Node], now: int, tick: int) -> bool:
    """Whether the process is as good as idle, as one that serves only quick requests always is."""
    moment = now - tick // 4
    return all(node.span.start_time > moment for node in spans.values())


def choose(spans: dict[int, Node], now: int, tick: int) -> list[tuple[int, Node]]:
    quiet_since = now - tick
    due = [
        (key, node)
        for key, node in spans.items()
        if (since := node.since) <= quiet_since
        and not node.running
        and ((trail := node.trail) is None or trail.next_look <= now or trail.since != since)
    ]
    if len(due) > _MOST_AT_ONCE:
        # Half are the newest spans, which a heap of abandoned ones must not crowd out, and half take turns.
        half = _MOST_AT_ONCE // 2
        due = due[-half:] + sorted(due[:-half], key=_last_look)[:half]
    young = now - _CLIENT_TICKS * tick
    return [(key, node) for key, node in due if node.since <= young or not _is_plain_client(node)]


def crowd_of(spans: dict[int, Node], now: int) -> int:
    """The gaps that are young, and so looked at often."""
    young = now - _YOUNG
    return sum(node.since > young and not node.running and node.trail is not None for node in spans.values())


def next_look(since: int, now: int, was_found: bool, crowd: int) -> int:
    """In a crowd, looking again must not use up the budget for other gaps' first looks."""
    age = now - since
    pause = max(age // _PATIENCE, min(age, crowd * _PAUSE_PER_SPAN))
    return now + (min(_LONGEST_PAUSE, pause) if was_found else age // 2)


def _last_look(each: tuple[int, Node]) -> int:
    return each[1].trail.until if each[1].trail else each[1].since


def _is_plain_client(node: Node) -> bool:
    return not node.had_child and node.span.kind is SpanKind.CLIENT
