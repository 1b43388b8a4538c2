"""Every source in turn, as batches of the span table."""

import os
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from otel_gap.errors import InputError
from otel_gap.sources.options import ReadLog, ReadOptions
from otel_gap.sources.otlp_json import Requests
from otel_gap.sources.spans import BAD_JSON, Harvest


def read(sources: Sequence[Any], options: ReadOptions, log: ReadLog) -> Iterator[pa.RecordBatch]:
    for name in map(os.fspath, sources):
        log.names.append(name)
        harvest = Harvest()
        requests = Requests(harvest)
        try:
            with open(name, "rb", buffering=1 << 20) as file:
                for line in file:
                    requests.add(line + file.read() if line.strip() == b"{" else line)
                    yield from harvest.batches
                    harvest.batches.clear()
        except (OSError, *BAD_JSON) as error:
            raise InputError(f"{name}: {error}") from None
        requests.flush()
        yield from harvest.batches
