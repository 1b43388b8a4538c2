"""What a caller tells the readers, and what they tell the caller."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from otel_gap.errors import InputError
from otel_gap.sources.formats import FORMATS

if TYPE_CHECKING:
    from otel_gap.recording import Chunk

INPUT_FORMATS = (*dict.fromkeys(each.name for each in FORMATS), "tempo")
TIME_UNITS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}  # in nanoseconds


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """How to read the sources, and what to ask a backend for."""

    input_format: str | None = None  # None: know it from the content
    columns: Mapping[str, str] = field(default_factory=dict)  # our name -> a table's column
    time_unit: str | None = None  # of a table's numeric times, where they do not show it
    # The rest is the query for a backend. Files are read whole, and the analysis filters them.
    headers: Mapping[str, str] = field(default_factory=dict)
    trace_ids: Sequence[str] = ()
    services: Sequence[str] = ()
    since_ns: int | None = None
    until_ns: int | None = None
    limit: int = 1000  # traces

    def __post_init__(self) -> None:
        if self.input_format not in (None, *INPUT_FORMATS):
            raise InputError(
                f"unknown input format {self.input_format!r}: use one of {', '.join(INPUT_FORMATS)}"
            )
        if self.time_unit not in (None, *TIME_UNITS):
            raise InputError(f"unknown time unit {self.time_unit!r}: use one of {', '.join(TIME_UNITS)}")


@dataclass(kw_only=True)
class ReadLog:
    """What the readers met besides spans: warnings, the sources' names, and recordings."""

    warnings: list[str] = field(default_factory=list)
    names: list[str] = field(default_factory=list)  # each file or URL that was read
    recordings: "list[Chunk] | None" = None  # None where a flight recording is of no use
    # Called with the bytes read so far and the total, where that is known.
    on_progress: Callable[[int, int | None], None] = lambda done, total: None
