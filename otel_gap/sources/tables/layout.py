"""Which of a table's columns hold what, and in which unit."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from otel_gap.sources.limits import NotTraces, Unreadable
from otel_gap.sources.options import ReadOptions

# Each field's well-known columns, best first, without their case and punctuation.
FIELDS = {
    "trace_id": "traceid contexttraceid trace",
    "span_id": "spanid contextspanid id",
    "parent_id": "parentid parentspanid parent",
    "name": "spanname operationname name operation",
    "start": "start starttime starttimestamp timestamp time",
    "end": "end endtime endtimestamp",
    "duration": "duration",
    "service": "service servicename resourceservicename",
    "kind": "kind spankind",
    "status": "statuscode status",
    "error": "error iserror haserror",
    "instance": "instance serviceinstanceid podname k8spodname pod hostname host",
    "version": "version serviceversion",
    "scope": "scope scopename otelscopename",
    "follows_from": "followsfrom",
    "messaging_system": "messagingsystem",
    "messaging_operation": "messagingoperation",
    "destination": "destination",
    "partition": "partition",
    "broker": "broker",
    "attributes": "spanattributes attributes tags details",
    "resource": "resourceattributes resource",
    "links": "links",
    "link_trace_ids": "linkstraceid",
    "link_span_ids": "linksspanid",
}
_ALIASES = {
    "start_ns": "start",
    "end_ns": "end",
    "start_time": "start",
    "end_time": "end",
    "parent_span_id": "parent_id",
}
_UNIT = re.compile(
    r"(.*?(?:start|end|time|stamp|duration))(?:unix|epoch|in)?"
    r"(?:(?P<ns>ns|nanos?|nanoseconds)|(?P<us>us|µs|μs|micros?|microseconds)"
    r"|(?P<ms>ms|millis?|milliseconds)|(?P<s>s|secs?|seconds))"
)
_ATTRIBUTE = re.compile(
    r"(?:(?:span[._]?)?attributes\.|tags?\.)?((?:messaging|otel_gap|code|error|server|net)\..+)", re.I
)
_CLICKHOUSE = {"timestamp", "traceid", "spanid", "parentspanid", "spanname", "duration"}
_POD_SUFFIX = re.compile(r"-[0-9a-z]{6,10}-[0-9a-z]{5}$")


@dataclass(frozen=True)
class Layout:
    columns: dict[str, str]  # by field
    units: dict[str, str]  # by field, where the table itself tells
    attributes: dict[str, str]  # by attribute: those with a column of their own
    service_is_pod: bool


def _squeezed(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()


def _unit_apart(name: str) -> tuple[str, str | None]:
    if match := _UNIT.fullmatch(_squeezed(name)):
        return match[1], match.lastgroup
    last_word = re.search(r"[\W_]([num]?s)\W*$", name.lower())
    return _squeezed(name), last_word[1] if last_word else None


def match_columns(names: Sequence[str], options: ReadOptions) -> dict[str, str]:
    """The column of each field that has one."""
    known = {_unit_apart(name)[0]: name for name in reversed(names)}
    given = {}
    for field, wanted in options.columns.items():
        if (key := _ALIASES.get(field, field)) not in FIELDS:
            raise Unreadable(f"--column has no field {field!r}: use one of {', '.join(FIELDS)}")
        if (
            found := wanted
            if wanted in names
            else next((n for n in names if _squeezed(n) == _squeezed(wanted)), None)
        ):
            given[key] = found
    columns = {}
    for field, spellings in FIELDS.items():
        if found := next((known[s] for s in spellings.split() if s in known), None):
            columns[field] = found
    if "duration" in given and "end" not in given:
        columns.pop("end", None)
    return columns | given


def layout_of(names: Sequence[str], options: ReadOptions) -> Layout:
    columns = match_columns(names, options)
    listing = f"its columns are {', '.join(names)[:300]}"
    for wanted in options.columns.values():
        if _squeezed(wanted) not in map(_squeezed, names):
            raise Unreadable(f"it has no column {wanted!r}: {listing}")
    if "end" in columns:
        columns.pop("duration", None)
    for field in (
        "trace_id",
        "span_id",
        "parent_id",
        "start",
        "duration" if "duration" in columns else "end",
    ):
        if field not in columns:
            error = Unreadable if field != "trace_id" else NotTraces
            what = "end or duration" if field == "end" else field
            raise error(f"no column gives the {what}: name it with --column {field}=COLUMN ({listing})")
    units = {field: unit for field, name in columns.items() if (unit := _unit_apart(name)[1])}
    if not options.time_unit and {name.strip().lower() for name in names} >= _CLICKHOUSE:
        units.setdefault("duration", "ns")
    pod = columns.get("service") or columns.get("instance", "")
    service_is_pod = _squeezed(pod).endswith(("pod", "podname"))
    if service_is_pod:
        columns["service"] = pod
    attributes = {match[1].lower(): name for name in names if (match := _ATTRIBUTE.fullmatch(name.strip()))}
    return Layout(columns, units, attributes, service_is_pod)


def service_of_pod(pod: str) -> str:
    """A pod's name without what its replica set adds."""
    return _POD_SUFFIX.sub("", pod)
