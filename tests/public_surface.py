"""Lists what programs may rely on, one fact a line.

At a release, `python -m tests.public_surface > tests/data/public-surface/facts.txt` pins it.
"""

import csv
import dataclasses
import inspect
import io
import json
import re
import socket
import sqlite3
import tempfile
import tomllib
from contextlib import closing
from enum import Enum
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import get_args, get_type_hints

import typer.main
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from werkzeug.test import Client

import otel_gap
from otel_gap import conventions
from otel_gap.cli.main import build_app
from otel_gap.outbox import Outbox, wsgi_app
from tests.receiver.running import receiver
from tests.support import INCIDENTS, ROOT, eventually, otel_gap_cli

FOLDER = ROOT / "tests" / "data" / "public-surface"
_EXPORT = FOLDER / "spans.parquet"  # has a row for every list of the JSON report
_PACKAGES = ("otel_gap", "otel_gap.alerts", "otel_gap.outbox", "otel_gap.spark")
_SPECIAL_METHODS = ("__enter__", "__exit__", "_repr_html_")
_FRAMES = ("spans", "gaps", "findings", "endpoints", "pauses", "cliffs", "stalls")


def python():
    """Each public name, with its members and arguments."""
    for package in map(import_module, _PACKAGES):
        for name in package.__all__:
            path, value = f"{package.__name__}.{name}", getattr(package, name)
            yield path
            yield from _members(path, value) if inspect.isclass(value) else _arguments(path, value)
    # The base class's `instrument()` passes its arguments on to this method.
    yield from _arguments("otel_gap.GapInstrumentor.instrument", otel_gap.GapInstrumentor._instrument)


def _members(path, cls):
    ours = [base for base in cls.__mro__ if base.__module__.startswith("otel_gap")]
    yield from (f"{path} is a {base.__name__}" for base in cls.__mro__[:-1] if base not in ours)
    names = {name for base in ours for name in vars(base)}
    if dataclasses.is_dataclass(cls):
        yield from (f"{path}.{field.name}" for field in dataclasses.fields(cls) if field.name[0] != "_")
    elif "__init__" in names and not issubclass(cls, otel_gap.Analysis):  # only `analyze` makes those
        yield from _arguments(path, cls.__init__)
    for name in sorted(name for name in names if name[0] != "_" or name in _SPECIAL_METHODS):
        member = inspect.getattr_static(cls, name)
        if isinstance(member, property | cached_property) or not callable(member):
            yield f"{path}.{name}"
        else:
            yield f"{path}.{name}()"
            if name not in _SPECIAL_METHODS:
                yield from _arguments(f"{path}.{name}", member)


def _arguments(path, function):
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    for position, each in enumerate(parameters, 1):
        if each.kind is each.VAR_POSITIONAL:
            yield f"{path} takes any number of arguments from position {position}"
        elif each.kind is each.VAR_KEYWORD:
            yield f"{path} takes any keyword"
        else:
            if each.kind is not each.POSITIONAL_ONLY:
                yield f"{path} takes {each.name}"
            if each.kind is not each.KEYWORD_ONLY:
                yield f"{path} takes {each.name} at position {position}"
            yield _default(path, each.name, each.default is each.empty, each.default)


def _default(path, name, is_required, value):
    value = value.value if isinstance(value, Enum) else str(value) if isinstance(value, Path) else value
    shown = "a function" if callable(value) else repr(value)
    return f"{path} requires {name}" if is_required else f"{path} defaults {name} to {shown}"


def commands():
    """Each command, with its arguments, flags and their variables."""
    pending = [("otel-gap", typer.main.get_command(build_app([])))]
    while pending:
        path, command = pending.pop(0)
        yield path
        pending += [(f"{path} {name}", each) for name, each in getattr(command, "commands", {}).items()]
        arguments = [each for each in command.params if each.param_type_name == "argument"]
        for position, each in enumerate(arguments, 1):
            yield f"{path} takes argument {position}"
            yield from [f"{path} repeats argument {position}"] * (each.nargs == -1)
            yield from [f"{path} requires argument {position}"] * each.required
        for each in (each for each in command.params if each not in arguments):
            flag = max(each.opts, key=len)
            for spelling in (*each.opts, *each.secondary_opts):
                yield f"{path} takes {spelling}{'' if each.is_flag else ' VALUE'}"
            yield _default(path, flag, each.required, each.default)
            yield from [f"{path} repeats {flag}"] * each.multiple
            yield from (f"{path} takes {flag} {choice}" for choice in _choices(command, each))
            yield from [f"{path} reads {flag} from {each.envvar}"] * bool(each.envvar)


def _choices(command, option):
    hint = get_type_hints(inspect.unwrap(command.callback))[option.name]
    enums = [each for each in (hint, *get_args(hint)) if inspect.isclass(each) and issubclass(each, Enum)]
    return [member.value for each in enums for member in each]


def entry_points():
    """The scripts and plugins of the distribution, and the variables that become launcher flags."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    yield from (f"script {name}" for name in project["scripts"])
    yield from (f"extra {name}" for name in project["optional-dependencies"])
    for group, entries in project["entry-points"].items():
        yield from (f"{group} {name}" for name in entries)
    module = import_module(project["entry-points"]["opentelemetry_environment_variables"]["gap"])
    yield from (f"variable {getattr(module, name)}" for name in vars(module) if name.startswith("OTEL_"))


def names():
    """The names of spans, attributes and metrics, and their fixed values."""
    for name, value in vars(conventions).items():
        if inspect.isclass(value) and issubclass(value, Enum):
            yield from (f"{name.lower()} {member.value}" for member in value)
        elif name.isupper() and isinstance(value, str):
            yield value
    yield from map(conventions.phase_attribute, conventions.Phase)
    yield from map(conventions.cause_attribute, conventions.Cause)
    yield f"bucket edges {conventions.BUCKET_EDGES}"


def reports():
    """The keys and columns of what the analyzer, `threads` and `outbox status` write."""
    analysis = otel_gap.analyze(_EXPORT, baseline=INCIDENTS / "stock-4s.otlp.jsonl")
    yield from _keys("analyze json ", json.loads(analysis.report("json")))
    table = analysis.report("csv", trace_url="http://127.0.0.1/{trace_id}")
    yield from (f"analyze csv {name}" for name in next(csv.reader(io.StringIO(table))))
    for frame in _FRAMES:
        yield from (f"Analysis.{frame} {name}" for name in getattr(analysis, frame).columns)
    threads = otel_gap_cli("threads", INCIDENTS / "jdk17-bulk-writer-stall.txt", "--format", "json")
    yield from _keys("threads json ", json.loads(threads.stdout))
    with tempfile.TemporaryDirectory() as folder:
        with closing(sqlite3.connect(f"{folder}/outbox.db")) as database:
            database.executescript((ROOT / "tests" / "outbox" / "format_v1" / "tables.sql").read_text())
        status = otel_gap_cli(
            "outbox", "status", "--sql", f"sqlite:///{folder}/outbox.db", "--format", "json"
        )
    yield from _keys("outbox status json ", json.loads(status.stdout))


def _keys(path, value):
    if isinstance(value, dict):
        for key, item in value.items():
            yield f"{path}.{key}"
            yield from _keys(f"{path}.{key}", item)
    elif isinstance(value, list):
        for item in value:
            yield from _keys(f"{path}[]", item)


def routes():
    """What a running `serve` answers, and the series on its /metrics."""
    request = ExportTraceServiceRequest()
    spans = request.resource_spans.add().scope_spans.add().spans
    spans.add(trace_id=b"t" * 16, span_id=b"s" * 8, name="GET /", kind=2, start_time_unix_nano=10**18)
    spans[0].end_time_unix_nano = 10**18 + 10**9
    with tempfile.TemporaryDirectory() as folder, receiver(folder, "--quiet-after", "100ms") as server:
        yield f"POST /v1/traces answers {server.post(request.SerializeToString()).status_code}"
        eventually(lambda: server.total("serve_spans_total", outcome="analyzed"), "the span's analysis")
        for path in ("/", "/healthz", "/metrics"):
            reply = server.get(path)
            kind = re.split("[; ]", reply.headers["Content-Type"])[0]
            yield f"GET {path} answers {reply.status_code} with {kind}"
        for sample in server.samples():
            yield f"series {sample.name}"
            for label, value in sample.labels.items():
                is_fixed = sample.name.startswith("otel_gap_serve_")
                yield f"series {sample.name} has {label}" + f"={value}" * is_fixed


def outbox_callback():
    """The request that consumers send to the outbox, and the keys of its answer."""
    with tempfile.TemporaryDirectory() as folder, socket.create_server(("127.0.0.1", 0)) as silent_broker:
        kafka = f"127.0.0.1:{silent_broker.getsockname()[1]}"
        with Outbox(kafka=kafka, sql=f"sqlite:///{folder}/outbox.db") as outbox:
            client = Client(wsgi_app(outbox, secret="secret"))
            reply = client.post("/", json={"ids": ["f" * 32]}, headers={"Authorization": "Bearer secret"})
    yield f'POST {{"ids": [...]}} with a bearer secret answers {reply.status_code}'
    yield from _keys("answer ", reply.json)


SECTIONS = {
    each.__name__: each for each in (python, commands, entry_points, names, reports, routes, outbox_callback)
}


def pinned():
    """The released facts of each section."""
    blocks = (FOLDER / "facts.txt").read_text().strip().split("\n\n")
    return {title.strip("[]"): facts for title, *facts in map(str.splitlines, blocks)}


if __name__ == "__main__":
    print("\n\n".join("\n".join([f"[{name}]", *dict.fromkeys(facts())]) for name, facts in SECTIONS.items()))
