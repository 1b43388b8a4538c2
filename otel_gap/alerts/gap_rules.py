"""Rules on hidden time: one set for each site of an export, and one with defaults for every other span."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from otel_gap.alerts import replay, streams
from otel_gap.alerts.conditions import MIN_CALLS, MIN_HITS, Absent, Events, Happened, Share
from otel_gap.alerts.model import Rule, Value
from otel_gap.alerts.observed import Seconds, SiteGaps
from otel_gap.alerts.promql import SERVICE, SERVICE_KEY, Match, equals, regex_literal, window
from otel_gap.alerts.service import ServiceSelector
from otel_gap.alerts.thresholds import BUDGETS, FAST, SLOW, Burn, Incident, edge_text
from otel_gap.analysis.advice import advise
from otel_gap.conventions import CAUSE, DESTINATION, SPAN_NAME, Cause
from otel_gap.span_names import PLACEHOLDER

_RARE_EDGE, _RARE_MINUTES = 3.0, 30
_BURN_EDGE = 1.0
_RARE_ORIGIN = "Default: 3 s is a bucket edge, and a common client timeout."
_GUARD = f"It needs {MIN_HITS} slow calls among at least {MIN_CALLS}."
_FIND_IT = (
    "Export this service's traces and run `otel-gap analyze` on them: it names the site and the next step."
)
_AT = (Value(SPAN_NAME), " in ", Value(SERVICE))


def gap_rules(sites: Sequence[SiteGaps] | None, chosen: Sequence[tuple[SiteGaps, Incident]]) -> list[Rule]:
    """Without an export, `sites` is None."""
    every = [_SiteWithRules(site, incident) for site, incident in chosen]
    rules = [rule for learnt in every for rule in learnt.rules()]
    kafka_edges: dict[ServiceSelector, _SiteWithRules] = {}
    for learnt in sorted(every, key=lambda learnt: -learnt.incident.edge):
        if learnt.cause == Cause.KAFKA_WAIT and not learnt.is_common:
            kafka_edges[learnt.site.service] = learnt
    rules += [learnt.delivery_rule(sites or ()) for learnt in kafka_edges.values()]
    rules += _unwatched(every, kafka_edges)
    hidden = [learnt for learnt in every if not learnt.site.handoff]
    with_budget = [learnt for learnt in hidden if learnt.budget]
    return [
        *rules,
        *(_any_burn(burn, with_budget, sites) for burn in (FAST, SLOW)),
        _any_slow_call(hidden, sites),
        _any_delivery(list(kafka_edges), sites),
    ]


class _SiteWithRules:
    """A site that has rules of its own."""

    def __init__(self, site: SiteGaps, incident: Incident) -> None:
        self.site, self.incident = site, incident
        self.slow = site.ends[site.durations > incident.edge]
        spent: Counter[str] = Counter()
        for cause, duration in zip(site.causes[incident.gaps], site.durations[incident.gaps], strict=True):
            spent[cause] += duration
        self.cause = Cause(max(sorted(spent), key=spent.__getitem__))
        worst = np.argmax(site.durations * (site.causes == self.cause.value))
        self.example, self.advice = site.trace_ids[worst], site.advice[worst]
        # Not by cause: what is `unknown` in this export gets a name once the agent runs.
        self.gaps = (streams.HANDOFFS if site.handoff else streams.HIDDEN).where(
            *site.service.matches, _span_match(site)
        )
        self.budget = incident.budget
        # An alert on each such call would never stop, and the burn rates have them.
        self.is_common = self.budget is not None and (incident.is_routine or incident.is_short)

    def rules(self) -> Iterator[Rule]:
        site, edge = self.site, self.incident.edge
        events = Events(self.gaps, edge)
        wait = "wait in the broker" if site.handoff else "hidden wait"
        what = f"a {wait} of more than {edge_text(edge)}"
        if self.budget:
            calls = streams.OPERATIONS.where(*site.service.matches, *[_span_match(site)] * site.is_entry)
            # A slow burn is made of slow calls, so it would add nothing to a rule on each of them.
            for burn in (FAST, SLOW) if self.is_common else (FAST,):
                above = burn.rate * self.budget
                yield self._rule(
                    burn.name,
                    Share(events, calls.count(), SERVICE_KEY, burn.windows, above),
                    f"More than {_percent(above)} of {'' if site.is_entry else 'all '}calls have {what}",
                    severity=burn.severity,
                    origin=f" {_burn_origin(burn, self.budget)} That budget makes it fire at half or less of "
                    f"the export's worst share, {_percent(self.incident.peak)}. {_GUARD}",
                    fires_on=_burn_words(burn, above, edge),
                    met=replay.when_share(self.slow, site.calls, burn.windows, above),
                )
        if not self.is_common:
            yield self._rule(
                "OtelGapSlowCall",
                Happened(events, SERVICE_KEY, _RARE_MINUTES),
                f"There was {what}",
                severity="warning",
                origin="",
                fires_on=f"one gap over {edge_text(edge)}",
                met=replay.when_happened(self.slow, _RARE_MINUTES),
            )

    def delivery_rule(self, sites: Iterable[SiteGaps]) -> Rule:
        """All that `--gap_detect kafka` can show of a Kafka wait."""
        edge, service = self.incident.edge, self.site.service
        return Rule(
            name=_named("OtelGapKafkaSlowDelivery", service),
            condition=Happened(
                Events(streams.DELIVERIES.where(*service.matches), edge),
                (*SERVICE_KEY, DESTINATION),
                _RARE_MINUTES,
            ),
            is_symptom=True,
            service=service,
            family="delivery",
            summary=_slow_delivery(edge),
            cause=self.cause.value,
            advice=self.advice,
            example_trace=self.example,
            origin=self.incident.origin,
            runbook="slow-kafka-delivery",
            fires_on=f"one delivery over {edge_text(edge)}",
            met=((service, _kafka_waits(sites, service, edge)),),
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
        met: replay.Minutes,
    ) -> Rule:
        site = self.site
        return Rule(
            name=_named(name, site.service, site.span, *["handoff"] * site.handoff),
            condition=condition,
            severity=severity,
            is_symptom=True,
            service=site.service,
            span=_span_match(site),
            family=name,
            summary=f"{summary} at {site.span} in {site.service}.",
            cause=self.cause.value,
            advice=self.advice,
            example_trace=self.example,
            origin=self.incident.origin + origin,
            runbook="hidden-time" if isinstance(condition, Share) else "slow-call",
            fires_on=fires_on,
            met=((site.service, met),),
        )


def _unwatched(chosen: list[_SiteWithRules], with_delivery_rule: Iterable[ServiceSelector]) -> Iterator[Rule]:
    """A site's rules name its service, so they must say if no metric does."""
    for service in dict.fromkeys(learnt.site.service for learnt in chosen):
        causes = {learnt.cause for learnt in chosen if learnt.site.service == service}
        signs = [streams.OPERATIONS.count(), streams.GAPS.count()]
        if causes == {Cause.KAFKA_WAIT} and service in with_delivery_rule:
            signs.append(streams.DELIVERIES.count())
        yield Rule(
            name=_named("OtelGapServiceUnwatched", service),
            condition=Absent(tuple(sign.where(*service.matches) for sign in signs)),
            hold_minutes=30,
            service=service,
            family="unwatched",
            summary=f"The rules for {service} match no metric, so they cannot fire.",
            advice="Run it with --gap_detect all, or send its traces to `otel-gap serve`. If you do, check "
            "--service-label and --translation against the names in Prometheus.",
            origin="Default: half an hour leaves time for a deployment.",
            runbook="missing-metrics",
            fires_on="no metric for 30m",
        )


def _any_burn(burn: Burn, covered: list[_SiteWithRules], sites: Sequence[SiteGaps] | None) -> Rule:
    above = burn.rate * BUDGETS[0]
    events, calls = Events(streams.HIDDEN, _BURN_EDGE), streams.OPERATIONS.count()
    but_for = tuple(learnt.gaps.count() for learnt in covered)
    met = tuple(
        (
            site.service,
            replay.when_share(site.ends[site.durations > _BURN_EDGE], site.calls, burn.windows, above),
        )
        for site in _others(sites, covered)
        if site.is_entry
    )
    return Rule(
        name=burn.name,
        condition=Share(events, calls, (*SERVICE_KEY, SPAN_NAME), burn.windows, above, but_for=but_for),
        severity=burn.severity,
        is_symptom=True,
        summary=(f"More than {_percent(above)} of calls have a hidden wait of more than 1 s at ", *_AT, "."),
        advice=_FIND_IT,
        origin=f"Default: 1 s is a bucket edge. {_burn_origin(burn, BUDGETS[0])} {_GUARD}",
        runbook="hidden-time",
        fires_on=_burn_words(burn, above, _BURN_EDGE),
        met=None if sites is None else met,
    )


def _any_slow_call(covered: list[_SiteWithRules], sites: Sequence[SiteGaps] | None) -> Rule:
    but_for = tuple(learnt.gaps.count() for learnt in covered)
    met = tuple(
        (site.service, replay.when_happened(_longer(site, _RARE_EDGE, cause), _RARE_MINUTES))
        for site in _others(sites, covered)
        for cause in sorted(set(site.causes[site.durations > _RARE_EDGE]))
    )
    return Rule(
        name="OtelGapSlowCall",
        condition=Happened(
            Events(streams.HIDDEN, _RARE_EDGE), (*SERVICE_KEY, SPAN_NAME, CAUSE), _RARE_MINUTES, but_for
        ),
        is_symptom=True,
        summary=("There was a hidden wait of more than 3 s at ", *_AT, "."),
        cause=(Value(CAUSE),),
        advice=_FIND_IT,
        origin=_RARE_ORIGIN,
        runbook="slow-call",
        fires_on="one gap over 3 s",
        met=None if sites is None else met,
    )


def _any_delivery(covered: list[ServiceSelector], sites: Sequence[SiteGaps] | None) -> Rule:
    others = {site.service for site in sites or () if Cause.KAFKA_WAIT.value in site.causes}.difference(
        covered
    )
    but_for = tuple(streams.DELIVERIES.where(*service.matches).count() for service in covered)
    return Rule(
        name="OtelGapKafkaSlowDelivery",
        condition=Happened(
            Events(streams.DELIVERIES, _RARE_EDGE), (*SERVICE_KEY, DESTINATION), _RARE_MINUTES, but_for
        ),
        is_symptom=True,
        summary=_slow_delivery(_RARE_EDGE),
        cause=Cause.KAFKA_WAIT.value,
        advice=advise(Cause.KAFKA_WAIT),
        origin=_RARE_ORIGIN,
        runbook="slow-kafka-delivery",
        fires_on="one delivery over 3 s",
        met=None
        if sites is None
        else tuple((each, _kafka_waits(sites, each, _RARE_EDGE)) for each in others),
    )


def _others(sites: Sequence[SiteGaps] | None, covered: list[_SiteWithRules]) -> Iterator[SiteGaps]:
    have_rules = {id(learnt.site) for learnt in covered}
    return (site for site in sites or () if not site.handoff and id(site) not in have_rules)


def _span_match(site: SiteGaps) -> Match:
    """The receiver's labels have ids taken out, and the agent's are as the spans were named."""
    if not site.had_ids:
        return equals(SPAN_NAME, site.span)
    an_id = f"({regex_literal(PLACEHOLDER)}|[^/]*[0-9@][^/]*|[a-fA-F]{{16,}})"
    pattern = an_id.join(map(regex_literal, site.span.split(PLACEHOLDER)))
    return Match(SPAN_NAME, "=~", f"{pattern}([?].*)?", site.span)


def _slow_delivery(edge: float) -> tuple[str | Value, ...]:
    took = f" took more than {edge_text(edge)} to be acknowledged."
    return ("A record from ", Value(SERVICE), " to ", Value(DESTINATION), took)


def _kafka_waits(sites: Iterable[SiteGaps], service: ServiceSelector, edge: float) -> replay.Minutes:
    """The slow deliveries that traces show are those that somebody waited for."""
    waits = [_longer(site, edge, Cause.KAFKA_WAIT.value) for site in sites if site.service == service]
    return replay.when_happened(np.concatenate(waits), _RARE_MINUTES)


def _longer(site: SiteGaps, edge: float, cause: str) -> Seconds:
    ends: Seconds = site.ends[(site.durations > edge) & (site.causes == cause)]
    return ends


def _burn_origin(burn: Burn, budget: float) -> str:
    return f"{_percent(burn.rate * budget)} is {burn.rate:g} times a budget of {_percent(budget)} of calls."


def _burn_words(burn: Burn, above: float, edge: float) -> str:
    return f"{_percent(above)} over {edge_text(edge)}, {' and '.join(map(window, burn.windows))}"


def _percent(share: float) -> str:
    return f"{share * 100:.3g}%"


def _named(kind: str, service: ServiceSelector, *site: str) -> str:
    """Readable, and the same in every export. The digest tells apart names that differ in punctuation."""
    subject = (service.name, *service.qualifiers, *site)
    words = "_".join(re.findall(r"[A-Za-z0-9]+", " ".join(subject)))[:60]
    return f"{kind}_{words}_{hashlib.sha256(ascii(subject).encode()).hexdigest()[:4]}"
