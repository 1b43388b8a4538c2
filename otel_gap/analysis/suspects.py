"""Ranks the services to look at first, by the slow time that each would explain.

Slow time on the way goes to the callee if the way from its other callers is slow too, and to the caller if
all of its traffic is. The score is the excess times the share of calls that are slow, so that many small
excesses beat a few long ones.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from otel_gap.analysis.arrays import NS_PER_MS
from otel_gap.analysis.slow_calls import Link, Service, find_links
from otel_gap.durations import format_ms

MAX_SUSPECTS = 10
_MIN_SHARE_OF_FIRST = 0.1
_CALLER_DISCOUNT = 0.9  # where both ends fit alike, the callee is the likelier
_MIN_FIT = 0.5
_FULL_VOTE_CALLS = 20  # a busier link says no more about the service at its end
_NOTABLE_SLOWDOWN = 1.25


@dataclass(frozen=True, kw_only=True)
class Suspect:
    """A service to look at, with its excess time and the reason."""

    service: str
    namespace: str | None
    environment: str | None
    excess_ms: float  # the time of its slow calls beyond the usual; with a baseline, the growth of that
    why: str


def find_suspects(times: Sequence[pa.Table], baseline: Sequence[pa.Table], min_gap_ns: int) -> list[Suspect]:
    """The likeliest first, from the `count_call_times` of an export and of its baseline, if any.

    Slow time within a service is that service's. Slow time between two services may be the fault of either.
    The service that would explain the most takes what it fits, and the next is chosen from what is left.
    """
    links, slowdown = find_links(times, baseline, min_gap_ns / NS_PER_MS)
    fits = _fits(links)
    suspects: list[Suspect] = []
    first_score = 0.0
    while fits and len(suspects) < MAX_SUSPECTS:
        scores: dict[Service, float] = defaultdict(float)
        for link, ends in fits.items():
            for service, fit in ends.items():
                scores[service] += _weight(link) * fit
        service = max(scores, key=scores.__getitem__)
        first_score = first_score or scores[service]
        if scores[service] < _MIN_SHARE_OF_FIRST * first_score:
            break
        taken = [
            link for link, ends in fits.items() if ends.get(service, -1) >= min(_MIN_FIT, max(ends.values()))
        ]
        for link in taken:
            del fits[link]
        for ends in fits.values():
            ends.pop(service, None)
        if taken:
            suspects.append(_suspect(service, taken, slowdown))
    return suspects


def _weight(link: Link) -> float:
    """A fault slows many calls. A few long ones are more often chance."""
    return link.excess_ms * max(link.slow_share, 1 / link.calls)


def _fits(links: Sequence[Link]) -> dict[Link, dict[Service, float]]:
    """For each slow link, how well a fault in the service at either end fits the other links, from 0 to 1.

    A fault in the callee slows the way from each of its callers. One in the caller slows all of its traffic.
    """
    inward, either_way = defaultdict(list), defaultdict(list)
    for link in links:
        if link.caller:
            inward[link.service].append(link)
            either_way[link.service].append(link)
            either_way[link.caller].append(link)
    as_callee, as_caller = (
        {end: _slow_share(each) for end, each in by.items()} for by in (inward, either_way)
    )
    fits = {}
    for link in links:
        if link.excess_ms and link.caller:
            share = max(link.slow_share, 1 / link.calls)
            fits[link] = {
                link.caller: min(as_caller[link.caller] / share, 1) * _CALLER_DISCOUNT,
                link.service: min(max(as_callee[link.service], as_caller[link.service]) / share, 1),
            }
        elif link.excess_ms:
            fits[link] = {link.service: 1}
    return fits


def _slow_share(links: Sequence[Link]) -> float:
    votes = [min(link.calls, _FULL_VOTE_CALLS) for link in links]
    return sum(vote * link.slow_share for vote, link in zip(votes, links, strict=True)) / sum(votes)


def _suspect(service: Service, links: Sequence[Link], slowdown: float) -> Suspect:
    sides = defaultdict(list)
    for link in sorted(links, key=_weight, reverse=True):
        sides[link.caller and link.service == service].append(link)
    largest = max(sum(map(_weight, side)) for side in sides.values())
    sentences = [
        _sentence(service, side)
        for side in sides.values()
        if sum(map(_weight, side)) >= _MIN_SHARE_OF_FIRST * largest
    ]
    if slowdown >= _NOTABLE_SLOWDOWN:
        sentences.append(f"That is beyond the {slowdown:.1f} times by which most services slowed.")
    name, namespace, environment = service
    return Suspect(
        service=name or "",
        namespace=namespace,
        environment=environment,
        excess_ms=sum(link.excess_ms for link in links),
        why=" ".join(sentences),
    )


def _sentence(service: Service, links: Sequence[Link]) -> str:
    """About links of one side, the worst first: the service's own, those to it, or those from it."""
    worst = links[0]
    slow, calls = sum(link.slow_calls for link in links), sum(link.calls for link in links)
    counts, were = (
        f"{slow:,} of {calls:,} calls" if calls > 1 else "The one call",
        "were" if slow > 1 else "was",
    )
    if not worst.caller:
        where = (
            "waiting for callees that send no spans" if worst.untraced_share > 0.5 else "within the service"
        )
        what, peers = f"{counts} {were} slow {where}", "the typical service"
    elif worst.service == service:
        callers = _named([link.caller[0] for link in links if link.caller])
        what, peers = f"{counts} from {callers} {were} slow on the way to it or back", "the typical call"
    else:
        callees = _named([link.service[0] for link in links])
        what, peers = f"{counts} that it made to {callees} {were} slow on the way", "the typical call"
    against = ""
    if worst.usual_ms is not None and worst.usual_ms < worst.slow_ms / _NOTABLE_SLOWDOWN:
        standard = "in the baseline" if worst.has_baseline else f"for {peers}"
        against = f", against {format_ms(worst.usual_ms)} {standard}"
    return f'{what}: {format_ms(worst.slow_ms)} for "{worst.span}"{against}.'


def _named(services: Sequence[str | None]) -> str:
    names = [name or "" for name in dict.fromkeys(services)]
    return " and ".join(names) if len(names) <= 2 else f"{names[0]} and {len(names) - 1} other services"
