"""The shapes of condition that rules have. Each writes its PromQL, and series that do and do not meet it."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import ceil
from typing import ClassVar, Protocol

from otel_gap.alerts.promql import (
    SERVICE,
    SERVICE_KEY,
    SOURCE,
    Names,
    SeriesSelector,
    aggregated,
    enclosed,
    label_replace,
    number,
    window,
)
from otel_gap.alerts.streams import ALSO_FROM_SERVE
from otel_gap.conventions import NAMESPACE, SPAN_NAME

Labels = Mapping[str, str]
Example = dict[str, str]  # series -> its values, one a minute, in promtool's notation
EXAMPLE_MINUTES = 90

# The low-traffic guard of every ratio: both must be reached in its longest window.
MIN_CALLS = 20
MIN_HITS = 5


class Condition(Protocol):
    """What a rule tests: its PromQL, and example series that do and do not meet it."""

    @property
    def by(self) -> tuple[str, ...]:
        """The attributes that the alert has as labels."""

    @property
    def met_at(self) -> int:
        """The minute from which the firing example meets it."""

    def expression(self, names: Names) -> str: ...

    def example(self, names: Names, labels: Labels, fires: bool) -> Example: ...


@dataclass(frozen=True)
class Events:
    """What a counter counts, or the observations of a histogram that took longer than `over`."""

    stream: SeriesSelector
    over: float | None = None

    def within(self, names: Names, minutes: int, by: tuple[str, ...]) -> str:
        if self.over is None:
            return _counted(self.stream, names, minutes, by)
        every = _counted(self.stream.count(), names, minutes, by)
        quick = _counted(self.stream.bucket(self.over), names, minutes, by)
        return enclosed("", f"{every}\n- {quick}")

    def example(self, names: Names, labels: Labels, hits: str, others: str, both: str) -> Example:
        if self.over is None:
            return {self.stream.example(names, labels): hits}
        return {
            self.stream.count().example(names, labels): both,
            self.stream.bucket(self.over).example(names, labels): others,
        }


@dataclass(frozen=True)
class Happened:
    """The condition of at least `times` events in the window, except at the spans that `but_for` selects."""

    events: Events
    by: tuple[str, ...]
    minutes: int
    but_for: tuple[SeriesSelector, ...] = ()
    times: int = 1
    met_at: ClassVar[int] = 5

    def expression(self, names: Names) -> str:
        # increase() extrapolates, so counts are not whole.
        body = f"{self.events.within(names, self.minutes, (*self.by, SOURCE))} > {number(self.times - 0.5)}"
        return _once(names, self.events.stream, self.by, body + _except(names, self.but_for, self.minutes))

    def example(self, names: Names, labels: Labels, fires: bool) -> Example:
        def born_with(value: int) -> str:
            return f"_ _ {value}+0x{EXAMPLE_MINUTES}"

        hits = self.times if fires else self.times - 1
        others = self.times - hits
        return self.events.example(names, labels, born_with(hits), born_with(others), born_with(self.times))


@dataclass(frozen=True)
class Share:
    """The condition that `events` are more than `above` of `among` in each window.

    The longest window comes first.
    """

    events: Events
    among: SeriesSelector
    by: tuple[str, ...]
    windows: tuple[int, ...]
    above: float
    rest: SeriesSelector | None = None  # the others of `among`, if it applies only where there have been any
    but_for: tuple[SeriesSelector, ...] = ()
    met_at: ClassVar[int] = 5

    def expression(self, names: Names) -> str:
        by, ratios = (*self.by, SOURCE), []
        for minutes in self.windows:
            hits, calls = self.events.within(names, minutes, by), _counted(self.among, names, minutes, by)
            if minutes == self.windows[0]:
                hits = enclosed("", f"{hits} > {number(MIN_HITS - 0.5)}")
                calls = enclosed("", f"{calls} > {number(MIN_CALLS - 0.5)}")
            ratios.append(f"{hits}\n/ {calls} > {number(self.above)}")
        body = "\nand\n".join(ratios) + _except(names, self.but_for, self.windows[0])
        text = _once(names, self.events.stream, self.by, body)
        if self.rest:
            had_any = _once(names, self.rest, self.by, f"{self.rest.selector(names)} > 0")
            text += f"\nand {had_any}"
        return text

    def example(self, names: Names, labels: Labels, fires: bool) -> Example:
        calls = 1_000_000  # the same in every example, since sites may share their calls
        hits = round(calls * self.above * (1.5 if fires else 0.5))
        series = self.events.example(names, labels, _steady(hits), _steady(calls - hits), _steady(calls))
        if self.rest:
            return {**series, self.rest.example(names, labels): _steady(calls - hits)}
        return {**series, self.among.example(names, labels): _steady(calls)}


@dataclass(frozen=True)
class Above:
    """The condition that a gauge is over a limit."""

    stream: SeriesSelector
    by: tuple[str, ...]
    limit: float
    met_at: ClassVar[int] = 0

    def expression(self, names: Names) -> str:
        return _once(names, self.stream, self.by, f"{self.stream.selector(names)} > {number(self.limit)}")

    def example(self, names: Names, labels: Labels, fires: bool) -> Example:
        return {self.stream.example(names, labels): _level(self.limit + 30 if fires else self.limit)}


# A rate now is set against the rate in the half hour before.
NOW_MINUTES = 5
_NOW, _BEFORE = f"[{NOW_MINUTES}m]", f"[30m] offset {NOW_MINUTES}m"
_FALLS_AT = 35


@dataclass(frozen=True)
class RateFalls:
    """The condition that a histogram's rate falls below `share` of what it was, with a flat mean."""

    stream: SeriesSelector
    by: tuple[str, ...]
    share: float
    min_rate: float  # a second, before the fall
    flat: float  # the mean may grow by this factor
    met_at: ClassVar[int] = _FALLS_AT + NOW_MINUTES

    def expression(self, names: Names) -> str:
        by = (*self.by, SOURCE)
        now, before = (_rate(self.stream.count(), names, by, span) for span in (_NOW, _BEFORE))
        time_now, time_before = (_rate(self.stream.sum(), names, by, span) for span in (_NOW, _BEFORE))
        # With no call at all the mean is NaN, which is not slower: hence `unless`.
        body = (
            f"{now}\n< {number(self.share)} * {enclosed('', f'{before} >= {number(self.min_rate)}')}\n"
            f"unless\n{time_now}\n/ {now}\n> {number(self.flat)} * {time_before}\n/ {before}"
        )
        return _once(names, self.stream, self.by, body)

    def example(self, names: Names, labels: Labels, fires: bool) -> Example:
        """The rate falls in both. In the quiet one that is because calls became slow."""
        calls = 100 * ceil(60 * self.min_rate)
        return {
            self.stream.count().example(names, labels): _changing(calls, calls // 100),
            self.stream.sum().example(names, labels): _changing(calls, calls // 100 if fires else calls),
        }


@dataclass(frozen=True)
class LagRises:
    """The condition that lag grows by over `growth` messages while consumption falls.

    It must fall below `share` of what it was.
    """

    lag: SeriesSelector
    offset: SeriesSelector
    growth: int
    share: float
    # Each exporter has one name for the group and one for the topic; the last of each is KMinion's.
    by: ClassVar[tuple[str, ...]] = ("consumergroup", "group", "group_id", "topic", "topic_name")
    met_at: ClassVar[int] = _FALLS_AT + NOW_MINUTES

    def expression(self, names: Names) -> str:
        grown = aggregated("sum", names, self.by, f"delta({self.lag.selector(names)}{_NOW})")
        now, before = (_rate(self.offset, names, self.by, span) for span in (_NOW, _BEFORE))
        return f"{grown} > {self.growth}\nand\n{now}\n< {number(self.share)} * {before}"

    def example(self, names: Names, labels: Labels, fires: bool) -> Example:
        """Lag rises in both. In the quiet one that is because more is produced."""
        return {
            self.lag.example(names, labels): _changing(0, self.growth),
            self.offset.example(names, labels): _changing(6000, 6 if fires else 6000),
        }


@dataclass(frozen=True)
class Lacking:
    """The condition that a service's metrics are missing.

    It had one of `had` in the last `had_minutes`, but none of `needs` in the last `minutes`.
    """

    had: tuple[SeriesSelector, ...]
    had_minutes: int
    needs: tuple[SeriesSelector, ...]
    minutes: int
    by: ClassVar[tuple[str, ...]] = SERVICE_KEY

    @property
    def met_at(self) -> int:
        return self.minutes + 5

    def expression(self, names: Names) -> str:
        had = aggregated("group", names, self.by, _any(self.had, names, self.had_minutes))
        return f"{had}\nunless {aggregated('group', names, self.by, _any(self.needs, names, self.minutes))}"

    def example(self, names: Names, labels: Labels, fires: bool) -> Example:
        return {
            self.had[0].example(names, labels): _level(1),
            self.needs[0].example(names, labels): "1 1" if fires else _level(1),
        }


@dataclass(frozen=True)
class Absent:
    """The condition that none of these metrics has any series."""

    streams: tuple[SeriesSelector, ...]
    by: ClassVar[tuple[str, ...]] = ()
    met_at: ClassVar[int] = 0

    def expression(self, names: Names) -> str:
        return enclosed("absent", _any(self.streams, names, NOW_MINUTES))

    def example(self, names: Names, labels: Labels, fires: bool) -> Example:
        return {} if fires else {self.streams[0].example(names, labels): _level(1)}


def _counted(stream: SeriesSelector, names: Names, minutes: int, by: tuple[str, ...]) -> str:
    """The increase of a counter, with the events that a series was born with.

    increase() misses those, and a rare wait is just such an event. A series is new if the hour before the
    window has no sample of it, so that a few failed scrapes do not make old events count again.
    """
    series, span = stream.selector(names), window(minutes)
    body = (
        f"max_over_time({series}[{span}])\n"
        f"  unless last_over_time({series}[1h] offset {span})\n"
        f"or increase({series}[{span}])"
    )
    return aggregated("sum", names, by, body)


def _once(names: Names, stream: SeriesSelector, by: tuple[str, ...], body: str) -> str:
    """The agent and the receiver may both see a gap, so each is judged alone and they are never added.

    The agent's service may be `namespace/name` where the receiver's is `name`. Left apart they would
    raise two alerts, or none from a rule that sets the label, since Prometheus refuses equal alerts.
    """
    job, namespace = names.label(SERVICE), names.label(NAMESPACE)
    # The copy keeps the series apart until they are aggregated.
    body = enclosed("label_join", f'{body},\n"otel_gap_full_name", ";", "{namespace}", "{job}"')
    body = label_replace(body, namespace, "otel_gap_full_name", ";(.+)/.+")
    if stream.metric in ALSO_FROM_SERVE or any(m.attribute == SERVICE for m in stream.matches):
        body = label_replace(body, job, job, ".*/(.+)")
    return aggregated("max", names, by, body)


def _except(names: Names, covered: tuple[SeriesSelector, ...], minutes: int) -> str:
    head = f"\nunless on ({names.labels([*SERVICE_KEY, SPAN_NAME])}) "
    return enclosed(head, _any(covered, names, minutes)) if covered else ""


def _any(streams: tuple[SeriesSelector, ...], names: Names, minutes: int) -> str:
    return "\nor ".join(f"last_over_time({stream.selector(names)}[{window(minutes)}])" for stream in streams)


def _rate(stream: SeriesSelector, names: Names, by: tuple[str, ...], span: str) -> str:
    return aggregated("sum", names, by, f"rate({stream.selector(names)}{span})")


def _level(value: float) -> str:
    return f"{number(value)}+0x{EXAMPLE_MINUTES}"


def _steady(per_minute: int) -> str:
    return f"0+{per_minute}x{EXAMPLE_MINUTES}"


def _changing(before: int, after: int) -> str:
    return f"0+{before}x{_FALLS_AT} {before * _FALLS_AT + after}+{after}x{EXAMPLE_MINUTES - _FALLS_AT}"
