"""The served page of findings, for the time range, service and environment in its address."""

import time
from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, NamedTuple
from urllib.parse import urlencode

from otel_gap.analysis.endpoints import Endpoint
from otel_gap.history.queries import History, Overview, Query, Service, finding_id
from otel_gap.receiver.pages.addresses import ALL_TIME, between, findings_address, with_dates
from otel_gap.report import series, wording
from otel_gap.report.html.sections import Sections, example_titles
from otel_gap.report.html.traces import GapRow, TraceLinks

_DEFAULT_SINCE = "1h"
_PRESETS = ("15m", _DEFAULT_SINCE, "6h", "24h", "7d", ALL_TIME)
_NAMING_A_FINDING = ("finding", "span", "cause")  # the last two are what an alert knows
_MAX_CHOICES = 1000
_NS_PER_MINUTE = 60 * 10**9


class Choice(NamedTuple):
    """A time range, service or environment that a reader can choose, and its address."""

    label: str
    href: str
    is_chosen: bool


def findings_page(history: History, parameters: Mapping[str, str], trace_url: str | None) -> dict[str, Any]:
    """The values for served.html. With no range, it is the last hour, or all time if that has no answer."""
    has_range = parameters.get("since") or parameters.get("until")
    for default in [{}] if has_range else [{"since": _DEFAULT_SINCE}, {"since": ALL_TIME}]:
        chosen = with_dates(parameters, datetime.now(UTC)) | default
        query = Query.of(chosen | {"since": ""} if chosen.get("since") == ALL_TIME else chosen)
        overview = history.overview(query)
        sections = _ServedSections(overview, query, chosen, trace_url)
        is_empty = not (overview.result.findings or overview.result.endpoints or overview.result.stalls)
        misses = any(map(parameters.get, _NAMING_A_FINDING)) and not sections.asked_for
        if not (overview.held and (is_empty or misses)):
            break
    values = sections.values()
    if is_empty:
        values["answer"] = (
            "No span matches this choice." if overview.held else "No trace has been analysed yet."
        )
    return values | {
        **choices(chosen, overview.services),
        "overview": overview,
        "query": query,
        "is_empty": is_empty,
        "misses": misses,
    }


def choices(parameters: Mapping[str, str], services: list[Service]) -> dict[str, Any]:
    """The values for the bar in which a reader chooses."""
    now = {name: parameters.get(name) or None for name in ("since", "until", *Service._fields)}

    def choice(label: str, **changes: str | None) -> Choice:
        return Choice(label, findings_address(now | changes), changes.items() <= now.items())

    # What is chosen is listed even if this range has nothing of it.
    known = [*services[:_MAX_CHOICES], Service(now["service"] or "", now["namespace"], now["environment"])]
    names = {(each.namespace or "", each.service) for each in known if each.service or each.namespace}
    return {
        "chosen": now,
        "presets": [choice(since, since=since, until=None) for since in _PRESETS],
        "services": [
            choice("All services", service=None, namespace=None),
            *(
                choice(f"{space}/{name}" if space else name, service=name or None, namespace=space or None)
                for space, name in sorted(names)
            ),
        ],
        "environments": [
            choice("All environments", environment=None),
            *(choice(name, environment=name) for name in sorted({e.environment or "" for e in known} - {""})),
        ],
    }


class _ServedSections(Sections):
    """Names each finding by its lasting id, and leaves its traces to be loaded once it is opened."""

    def __init__(
        self, overview: Overview, query: Query, parameters: Mapping[str, str], trace_url: str | None
    ) -> None:
        super().__init__(overview.result, TraceLinks(trace_url, served=True))
        self._overview, self._query = overview, query
        self._names = {name: getattr(query, name) for name in Service._fields}
        self._time_links: dict[tuple[float, float], str] = {}
        if wanted := {name: parameters[name] for name in _NAMING_A_FINDING if parameters.get(name)}:
            self.asked_for = [
                number
                for number, (each, key) in enumerate(zip(self.result.findings, overview.ids, strict=True))
                if wanted.items() <= {"finding": key, "span": each.span, "cause": each.cause}.items()
            ]

    def key(self, number: int) -> str:
        return self._overview.ids[number]

    def endpoint_key(self, number: int, endpoint: Endpoint) -> str:
        return finding_id(repr((wording.service_name(endpoint), endpoint.span)))

    def link(self, number: int) -> str:
        """With fixed times, since "the last hour" will be another by the time that the link is read."""
        next_minute = (time.time_ns() // _NS_PER_MINUTE + 1) * _NS_PER_MINUTE
        latest = max(next_minute, self._overview.held[1] + 1 if self._overview.held else 0)
        times = between(self._query.since_ns, self._query.until_ns or latest)
        return findings_address(times | self._names | {"finding": self.key(number)})

    def time_link(self, start_ns: float, end_ns: float) -> str:
        if (start_ns, end_ns) not in self._time_links:  # every chart has the same bins
            self._time_links[start_ns, end_ns] = findings_address(between(start_ns, end_ns) | self._names)
        return self._time_links[start_ns, end_ns]

    def course(self, number: int) -> series.Bins:
        return series.Bins(self._overview.course_edges, self._overview.courses[number])

    def timeline(self) -> series.Bins | None:
        courses = self._overview.courses
        return series.Bins(self._overview.course_edges, courses.sum(axis=0)) if len(courses) else None

    def gap_rows(self, number: int) -> list[GapRow]:
        finding, rows = self.result.findings[number], []
        for trace_id, title in example_titles(finding.examples, finding.typical).items():
            link = self.links.to(trace_id)
            link = replace(link, href=f"{link.href}&finding={self.key(number)}")
            rows.append(GapRow(title=title, trace=link, start_ns=None, duration_ms=None))
        return rows

    def examples_link(self, number: int) -> str:
        finding = self.result.findings[number]
        wanted = {"finding": self.key(number), "worst": finding.examples, "typical": finding.typical or ""}
        return f"examples?{urlencode(wanted, doseq=True)}"
