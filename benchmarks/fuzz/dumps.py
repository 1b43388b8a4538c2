"""Sound thread dumps to mutate, and what `otel-gap threads` makes of a damaged one."""

from pathlib import Path

from otel_gap.errors import InputError
from otel_gap.report.threads import render_json, render_text
from otel_gap.threads.dumps import diagnose_files
from tests.threads.dumps import DATA, unpacked


def recorded(*patterns):
    """The tests' dumps whose names match."""
    files = [file for pattern in patterns for file in sorted(DATA.glob(pattern))]
    return lambda: [unpacked(file).encode() if file.suffix == ".gz" else file.read_bytes() for file in files]


def dump_outcome(path: Path) -> tuple[int, str]:
    """The number of threads, and the messages. Any exception from here is a fault."""
    try:
        diagnosis = diagnose_files([str(path)])
    except InputError as error:
        return 0, str(error)
    render_text(diagnosis).encode()
    render_json(diagnosis)
    return diagnosis.threads, " ".join((*diagnosis.warnings, *(stall.kind for stall in diagnosis.stalls)))
