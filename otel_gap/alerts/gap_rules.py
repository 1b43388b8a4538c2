"""Rules on hidden time: one set for each site of an export, and one with defaults for every other span."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from otel_gap.alerts import replay, streams
from otel_gap.alerts.conditions import FEWEST_CALLS, FEWEST_HITS, Absent, Events, Happened, Share
from otel_gap.alerts.model import Rule, Value
from otel_gap.alerts.observed import Seconds, Site
from otel_gap.alerts.promql import SERVICE, Match, Stream, equals, of_service, regex_literal, window
from otel_gap.alerts.thresholds import Incident, edge_text, incident_of, is_routine
from otel_gap.analysis.advice import advise
from otel_gap.conventions import CAUSE, DESTINATION, SPAN_NAME, Cause
from otel_gap.span_names import PLACEHOLDER

MOST_SITES = 20
_RARE_EDGE, _RARE_MINUTES = 3.0, 30
_BURN_EDGE = 1.0
_BUDGETS = (0.01, 0.005, 0.002, 0.001, 0.0005, 0.0002, 0.0001)  # the share of calls that may be slow
_RARE_ORIGIN = "Default: 3 s is a bucket edge, and a common client timeout."
_GUARD = f"It needs {FEWEST_HITS} slow calls among at least {FEWEST_CALLS}."
_FIND_IT = (
    "Export this service's traces and run `otel-gap analyze` on them: it names the site and the next step."
)
_AT = (Value(SPAN_NAME), " in ", Value(SERVICE))


@dataclass(frozen=True)
class _Burn:
    name: str
    windows: tuple[int, int]
    rate: float  # times the pace that would just use up a month's budget
    severity: str


_FAST = _Burn("OtelGapHiddenTimeFastBurn", (60, 5), 14.4, "critical")
_SLOW = _Burn("OtelGapHiddenTimeSlowBurn", (360, 30), 6, "warning")


def gap_rules(sites: Sequence[Site] | None) -> list[Rule]:
    """Without an export, `sites` is None."""
    chosen = [_Learnt(site, incident_of(site)) for site in (sites or ())[:MOST_SITES]]
    rules = [rule for learnt in chosen for rule in learnt.rules()]
    kafka_edges: dict[str, _Learnt] = {}
    for learnt in sorted(chosen, key=lambda learnt: -learnt.incident.edge):
        if learnt.cause == Cause.KAFKA_WAIT and not learnt.is_common:
            kafka_edges[learnt.site.service] = learnt
    rules += [learnt.delivery_rule(sites or ()) for learnt in kafka_edges.values()]
    rules += _unwatched(chosen, kafka_edges)
    covered = tuple(learnt.gaps.count() for learnt in chosen if not learnt.site.handoff)
    others = None if sites is None else [site for site in sites[MOST_SITES:] if not site.handoff]
    return [*rules, *_everywhere(covered, others), _any_delivery(list(kafka_edges), sites)]


class _Learnt:
    def __init__(self, site: Site, incident: Incident) -> None:
        self.site, self.incident = site, incident
        self.slow = site.ends[site.durations > incident.edge]
        spent: Counter[str] = Counter()
        for cause, duration in zip(site.causes[incident.gaps], site.durations[incident.gaps], strict=True):
            spent[cause] += duration
        self.cause = Cause(max(sorted(spent), key=spent.__getitem__))
        worst = np.argmax(site.durations * (site.causes == self.cause.value))
        self.example, self.advice = site.trace_ids[worst], site.advice[worst]
        self.service = of_service(site.service)
        # Not by cause: what is `unknown` in this export gets a name once the agent runs.
        self.gaps = (streams.HANDOFFS if site.handoff else streams.HIDDEN).where(
            self.service, _span_match(site)
        )
        self.peak = replay.highest_share(self.slow, site.calls, _FAST.windows)
        self.budget = next((budget for budget in _BUDGETS if 2 * _FAST.rate * budget <= self.peak), None)
        # An alert on each such call would never stop, and the burn rates have them.
        self.is_common = self.budget is not None and is_routine(self.slow, site.calls)

    def rules(self) -> Iterator[Rule]:
        site, edge = self.site, self.incident.edge
        events = Events(self.gaps, edge)
        wait = "wait in the broker" if site.handoff else "hidden wait"
        what = f"a {wait} of more than {edge_text(edge)}"
        if len(site.calls):
            budget = self.budget or _BUDGETS[0]
            calls = streams.OPERATIONS.where(self.service, *[_span_match(site)] * site.is_entry).count()
            for burn in (_FAST, _SLOW):
                above = burn.rate * budget
                yield self._rule(
                    burn.name,
                    Share(events, calls, (SERVICE,), burn.windows, above),
                    f"More than {_percent(above)} of {'' if site.is_entry else 'all '}calls have {what}",
                    severity=burn.severity,
                    origin=f" {_burn_origin(burn, budget)} {self._budget_origin()} {_GUARD}",
                    fires_on=_burn_words(burn, above, edge),
                    fired=replay.times_share(self.slow, site.calls, burn.windows, above),
                )
        if not self.is_common:
            yield self._rule(
                "OtelGapSlowCall",
                Happened(events, (SERVICE,), _RARE_MINUTES),
                f"There was {what}",
                severity="warning",
                origin="",
                fires_on=f"one gap over {edge_text(edge)}",
                fired=replay.times_happened(self.slow, _RARE_MINUTES),
            )

    def delivery_rule(self, sites: Iterable[Site]) -> Rule:
        """All that `--gap_detect kafka` can show of a Kafka wait."""
        edge, service = self.incident.edge, self.site.service
        return Rule(
            name=_named("OtelGapKafkaSlowDelivery", service),
            condition=Happened(
                Events(streams.DELIVERIES.where(self.service), edge), (SERVICE, DESTINATION), _RARE_MINUTES
            ),
            subject=(self.service,),
            family="delivery",
            summary=_slow_delivery(edge),
            cause=self.cause.value,
            advice=self.advice,
            example_trace=self.example,
            origin=self.incident.origin,
            runbook="slow-kafka-delivery",
            fires_on=f"one delivery over {edge_text(edge)}",
            fired=replay.times_happened(_kafka_waits(sites, service, edge), _RARE_MINUTES),
        )

    def _budget_origin(self) -> str:
        if self.budget is None:
            return "That budget is the default, since the export has too few such calls to set one."
        return (
            f"That budget makes it fire at half or less of the export's worst share, {_percent(self.peak)}."
        )

    def _rule(
        self,
        name: str,
        condition: Share | Happened,
        summary: str,
        *,
        severity: str,
        origin: str,
        fires_on: str,
        fired: int,
    ) -> Rule:
        site = self.site
        return Rule(
            name=_named(name, site.service, site.span, *["handoff"] * site.handoff),
            condition=condition,
            severity=severity,
            subject=(self.service, _span_match(site)),
            family=f"{name} {site.is_entry}",  # a service's calls include those of its entry spans
            summary=f"{summary} at {site.span} in {site.service}.",
            cause=self.cause.value,
            advice=self.advice,
            example_trace=self.example,
            origin=self.incident.origin + origin,
            runbook="hidden-time" if isinstance(condition, Share) else "slow-call",
            fires_on=fires_on,
            fired=fired,
        )


def _unwatched(chosen: list[_Learnt], with_delivery_rule: Iterable[str]) -> Iterator[Rule]:
    """A site's rules name its service, so they must say if no metric does."""
    for service in dict.fromkeys(learnt.site.service for learnt in chosen):
        causes = {learnt.cause for learnt in chosen if learnt.site.service == service}
        signs = [streams.OPERATIONS.count(), streams.GAPS.count()]
        if causes == {Cause.KAFKA_WAIT} and service in with_delivery_rule:
            signs.append(streams.DELIVERIES.count())
        yield Rule(
            name=_named("OtelGapServiceUnwatched", service),
            condition=Absent(tuple(sign.where(of_service(service)) for sign in signs)),
            hold_minutes=30,
            subject=(of_service(service),),
            family="unwatched",
            summary=f"The rules for {service} match no metric, so they cannot fire.",
            advice="Run it with --gap_detect all, or send its traces to `otel-gap serve`. If you do, check "
            "--service-label and --translation against the names in Prometheus.",
            origin="Default: half an hour leaves time for a deployment.",
            runbook="missing-metrics",
            fires_on="no metric for 30m",
        )


def _everywhere(covered: tuple[Stream, ...], sites: list[Site] | None) -> Iterator[Rule]:
    for burn in (_FAST, _SLOW):
        above = burn.rate * _BUDGETS[0]
        events, calls = Events(streams.HIDDEN, _BURN_EDGE), streams.OPERATIONS.count()
        fired = sum(
            replay.times_share(site.ends[site.durations > _BURN_EDGE], site.calls, burn.windows, above)
            for site in sites or ()
            if site.is_entry
        )
        yield Rule(
            name=burn.name,
            condition=Share(events, calls, (SERVICE, SPAN_NAME), burn.windows, above, but_for=covered),
            severity=burn.severity,
            summary=(
                f"More than {_percent(above)} of calls have a hidden wait of more than 1 s at ",
                *_AT,
                ".",
            ),
            advice=_FIND_IT,
            origin=f"Default: 1 s is a bucket edge. {_burn_origin(burn, _BUDGETS[0])} {_GUARD}",
            runbook="hidden-time",
            fires_on=_burn_words(burn, above, _BURN_EDGE),
            fired=None if sites is None else fired,
        )
    fired = sum(
        replay.times_happened(
            site.ends[(site.durations > _RARE_EDGE) & (site.causes == cause)], _RARE_MINUTES
        )
        for site in sites or ()
        for cause in set(site.causes)
    )
    yield Rule(
        name="OtelGapSlowCall",
        condition=Happened(
            Events(streams.HIDDEN, _RARE_EDGE), (SERVICE, SPAN_NAME, CAUSE), _RARE_MINUTES, but_for=covered
        ),
        summary=("There was a hidden wait of more than 3 s at ", *_AT, "."),
        cause=(Value(CAUSE),),
        advice=_FIND_IT,
        origin=_RARE_ORIGIN,
        runbook="slow-call",
        fires_on="one gap over 3 s",
        fired=None if sites is None else fired,
    )


def _any_delivery(covered: list[str], sites: Sequence[Site] | None) -> Rule:
    others = {site.service for site in sites or ()}.difference(covered)
    fired = sum(
        replay.times_happened(_kafka_waits(sites or (), name, _RARE_EDGE), _RARE_MINUTES) for name in others
    )
    but_for = tuple(streams.DELIVERIES.where(of_service(service)).count() for service in covered)
    return Rule(
        name="OtelGapKafkaSlowDelivery",
        condition=Happened(
            Events(streams.DELIVERIES, _RARE_EDGE), (SERVICE, DESTINATION), _RARE_MINUTES, but_for
        ),
        summary=_slow_delivery(_RARE_EDGE),
        cause=Cause.KAFKA_WAIT.value,
        advice=advise(Cause.KAFKA_WAIT),
        origin=_RARE_ORIGIN,
        runbook="slow-kafka-delivery",
        fires_on="one delivery over 3 s",
        fired=None if sites is None else fired,
    )


def _span_match(site: Site) -> Match:
    """The receiver's labels have ids taken out, and the agent's are as the spans were named."""
    if not site.had_ids:
        return equals(SPAN_NAME, site.span)
    an_id = f"({regex_literal(PLACEHOLDER)}|[^/]*[0-9@][^/]*|[a-fA-F]{{16,}})"
    pattern = an_id.join(map(regex_literal, site.span.split(PLACEHOLDER)))
    return Match(SPAN_NAME, "=~", f"{pattern}([?].*)?", site.span)


def _slow_delivery(edge: float) -> tuple[str | Value, ...]:
    took = f" took more than {edge_text(edge)} to be acknowledged."
    return ("A record from ", Value(SERVICE), " to ", Value(DESTINATION), took)


def _kafka_waits(sites: Iterable[Site], service: str, edge: float) -> Seconds:
    """The slow deliveries that traces show are those that somebody waited for."""
    own = (site for site in sites if site.service == service)
    waits = [site.ends[(site.durations > edge) & (site.causes == Cause.KAFKA_WAIT.value)] for site in own]
    return np.concatenate(waits)


def _burn_origin(burn: _Burn, budget: float) -> str:
    return f"{_percent(burn.rate * budget)} is {burn.rate:g} times a budget of {_percent(budget)} of calls."


def _burn_words(burn: _Burn, above: float, edge: float) -> str:
    return f"{_percent(above)} over {edge_text(edge)}, {' and '.join(map(window, burn.windows))}"


def _percent(share: float) -> str:
    return f"{share * 100:.3g}%"


def _named(kind: str, *subject: str) -> str:
    """Readable, and the same in every export. The digest tells apart names that differ in punctuation."""
    words = "_".join(re.findall(r"[A-Za-z0-9]+", " ".join(subject)))[:60]
    return f"{kind}_{words}_{hashlib.sha256(ascii(subject).encode()).hexdigest()[:4]}"
