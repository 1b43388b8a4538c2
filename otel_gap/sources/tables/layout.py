"""Which of a table's columns hold what, and in which unit."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from otel_gap.sources import attributes
from otel_gap.sources.limits import NotTraces, Unreadable
from otel_gap.sources.options import ReadOptions

# Each field's well-known columns, best first, without their case, punctuation and unit.
FIELDS = {
    "trace_id": "traceid tracetraceid contexttraceid trace",
    "span_id": "spanid tracespanid contextspanid id",
    "parent_id": "parentid parentspanid traceparentid parent",
    "name": "spanname operationname name operation",
    "start": "start starttime starttimestamp timestamp time",
    "end": "end endtime endtimestamp",
    "duration": "duration spanduration",
    "service": "service servicename resourceservicename resourcestringservicename",
    "kind": "kind spankind kindstring",
    "status": "statuscode status statuscodestring",
    "error": "error iserror haserror",
    "success": "",
    "instance": "instance serviceinstanceid podname k8spodname pod hostname host",
    "version": "version serviceversion",
    "scope": "scope scopename otelscopename instrumentationlibraryname libraryname",
    "follows_from": "followsfrom",
    "messaging_system": "messagingsystem",
    "messaging_operation": "messagingoperation",
    "destination": "destination",
    "partition": "partition",
    "broker": "broker",
    "thread_id": "threadid",
    "thread_name": "threadname",
    "pid": "pid processpid",
    "host": "host hostname",
    "route": "route httproute attributestringhttproute",
    "namespace": "namespace servicenamespace",
    "environment": "environment deploymentenvironmentname deploymentenvironment",
    "language": "language telemetrysdklanguage",
    "peer_system": "peersystem",
    "peer_address": "peeraddress",
    "queue_header": "queueheader",
    "delay": "delay",
    "attributes": "spanattributes attributes attributesstring stringtagmap tags details",
    "number_attributes": "attributesnumber numbertagmap",
    "resource": "resourceattributes resource resourcesstring resourcetagsmap servicetags",
    "links": "links references",
    "link_trace_ids": "linkstraceid",
    "link_span_ids": "linksspanid",
    "row_type": "metaannotationtype",  # of a table that also holds events or logs
}
_ALIASES = {
    "start_ns": "start",
    "end_ns": "end",
    "start_time": "start",
    "end_time": "end",
    "parent_span_id": "parent_id",
}


@dataclass(frozen=True)
class _Tool:
    """A tool whose table is known by some of its columns, which then settles what they leave open."""

    signature: str
    duration_unit: str
    columns: Mapping[str, str] = field(default_factory=dict)  # in place of those in `FIELDS`


_APPLICATION_INSIGHTS = {
    "trace_id": "operationid",
    "span_id": "id",
    "parent_id": "operationparentid parentid",
    "name": "name",
    "start": "timestamp timegenerated",
    "service": "cloudrolename approlename",
    "instance": "cloudroleinstance approleinstance",
    "version": "applicationversion appversion",
    "success": "success",
    "row_type": "itemtype type",
    "peer_system": "dependencytype type",
    "peer_address": "target",
    "attributes": "customdimensions properties",
    "status": "",
}
_ELASTIC = {"name": "spanname", "duration": "spanduration", "success": "eventoutcome", "row_type": "spantype"}
# Elastic keeps these of a transaction in other columns than those of a span.
_OF_TRANSACTIONS = {
    "duration": "transactionduration",
    "span_id": "transactionid",
    "name": "transactionname",
    "row_type": "transactiontype",
}
_TOOLS = (
    _Tool("traceid spanid spanduration transactionduration", "us", _ELASTIC),  # Kibana
    _Tool("timestamp traceid spanid parentspanid spanname duration", "ns"),  # ClickHouse
    _Tool("traceid spanid operationname servicetags starttime duration", "ms"),  # Grafana
    _Tool("operationid operationparentid id duration", "ms", _APPLICATION_INSIGHTS),
    _Tool("operationid parentid id timegenerated", "ms", _APPLICATION_INSIGHTS),  # from a workspace
)
_UNIT = re.compile(
    r"(.*?(?:start|end|time|stamp|duration))(?:unix|epoch|in)?"
    r"(?:(?P<ns>ns|nanos?|nanoseconds)|(?P<us>us|µs|μs|micros?|microseconds)"
    r"|(?P<ms>ms|millis?|milliseconds)|(?P<s>s|secs?|seconds))"
)
_ZONE = re.compile(r"\s(?:\[[^\[\]]*\]|\((?:utc|gmt|local)[^()]*\))\s*$", re.IGNORECASE)  # `timestamp [UTC]`
_ATTRIBUTE_PREFIX = re.compile(r"(?:(?:span|resource)[._]?)?attributes\.|tags?\.|resource\.")
_POD_SUFFIX = re.compile(r"-[0-9a-z]{6,10}-[0-9a-z]{5}$")
_LOG_KEYS = frozenset(("message", "msg", "level", "levelname", "severity", "severitytext", "body"))


@dataclass(frozen=True)
class Layout:
    """The columns and units of one table, by field."""

    columns: dict[str, str]  # by field
    units: dict[str, str]  # by field, where the table itself tells
    attributes: dict[str, str]  # by attribute: those with a column of their own
    service_is_pod: bool
    of_transactions: dict[str, str]  # by field: the column that has it in a row of Elastic's transactions


def _squeezed(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()


@lru_cache(4096)
def _unit_apart(name: str) -> tuple[str, str | None]:
    if match := _UNIT.fullmatch(_squeezed(name[:200])):
        return match[1], match.lastgroup
    last_word = re.search(r"[\W_]([num]?s)\W*$", name[:200].lower())
    return _squeezed(_ZONE.sub("", name[:200])), last_word[1] if last_word else None


def _tool(names: Sequence[str]) -> _Tool | None:
    known = {_unit_apart(name)[0] for name in names}
    return next((tool for tool in _TOOLS if known.issuperset(tool.signature.split())), None)


def match_columns(names: Sequence[str], options: ReadOptions) -> dict[str, str]:
    """The column of each field that has one."""
    known = {_unit_apart(name)[0]: name for name in reversed(names)}
    given = {}
    for field_name, wanted in options.columns.items():
        if (key := _ALIASES.get(field_name, field_name)) not in FIELDS:
            raise Unreadable(f"--column has no field {field_name!r}: use one of {', '.join(FIELDS)}")
        alike = (name for name in names if _squeezed(name) == _squeezed(wanted))
        if found := wanted if wanted in names else next(alike, None):
            given[key] = found
    columns, tool = {}, _tool(names)
    for key, spellings in {**FIELDS, **(tool.columns if tool else {})}.items():
        if found := next((known[s] for s in spellings.split() if s in known), None):
            columns[key] = found
    if "duration" in given and "end" not in given:
        columns.pop("end", None)
    return columns | given


def is_row(keys: Sequence[str], options: ReadOptions) -> bool:
    """Whether a JSON object with these keys is a span, rather than a log's line that mentions one."""
    found = match_columns(keys, options).keys()
    if not (found >= {"trace_id", "span_id", "start"} and found & {"end", "duration"}):
        return False
    if "level" in keys and "msg" in keys:  # as most JSON loggers write, and no store of spans does
        return False
    if "parent_id" in found:
        return True
    return "name" in found and ("kind" in found or _LOG_KEYS.isdisjoint(map(_squeezed, keys)))


def layout_of(names: Sequence[str], options: ReadOptions, *, may_lack_columns: bool = False) -> Layout:
    """`may_lack_columns` is for JSON rows, which leave out what they do not have, such as a root's parent."""
    columns = match_columns(names, options)
    listing = f"its columns are {', '.join(names)[:300]}"
    for wanted in () if may_lack_columns else options.columns.values():
        if _squeezed(wanted) not in map(_squeezed, names):
            raise Unreadable(f"it has no column {wanted!r}: {listing}")
    if "end" in columns:
        columns.pop("duration", None)
    for key in ("trace_id", "span_id", "parent_id", "start", "duration" if "duration" in columns else "end"):
        if key not in columns and not (may_lack_columns and key == "parent_id"):
            error = Unreadable if key != "trace_id" else NotTraces
            what = "end or duration" if key == "end" else key
            raise error(f"no column gives the {what}: name it with --column {key}=COLUMN ({listing})")
    units = {key: unit for key, name in columns.items() if (unit := _unit_apart(name)[1])}
    if not options.time_unit and (tool := _tool(names)):
        units.setdefault("duration", tool.duration_unit)
    if columns.get("peer_system") == columns.get("row_type"):
        columns.pop("peer_system", None)
    pod = columns.get("service") or columns.get("instance", "")
    service_is_pod = _squeezed(pod).endswith(("pod", "podname"))
    if service_is_pod:
        columns["service"] = pod
    keys = {_attribute_key(name): name for name in names}
    return Layout(
        columns,
        units,
        {k: name for k, name in keys.items() if "." in k and attributes.is_kept(k)},
        service_is_pod,
        _transaction_columns(names, columns),
    )


def _transaction_columns(names: Sequence[str], columns: Mapping[str, str]) -> dict[str, str]:
    known = {_unit_apart(name)[0]: name for name in reversed(names)}
    found = {key: known[name] for key, name in _OF_TRANSACTIONS.items() if name in known and key in columns}
    return found if "duration" in found and columns["duration"] == known.get("spanduration") else {}


def _attribute_key(name: str) -> str:
    name = name.strip().lower().replace("@", ".")  # as OpenSearch writes a dot
    return name[match.end() :] if (match := _ATTRIBUTE_PREFIX.match(name)) else name


def service_of_pod(pod: str) -> str:
    """A pod's name without what its replica set adds."""
    return _POD_SUFFIX.sub("", pod)
