"""`otel-gap run`: trace a program without a backend, and print the findings when it ends."""

import os
import shutil
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from otel_gap.agent import environment_variables as variables
from otel_gap.cli.output import refuse_to_overwrite, warn, write_result
from otel_gap.conventions import DEFAULT_MIN_GAP, DEFAULT_STALL_AFTER
from otel_gap.errors import InputError


def command(
    program: Annotated[list[str], typer.Argument(metavar="-- PROGRAM [ARGUMENT]...", help="What to run.")],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Keep the spans in this file, as OTLP JSON Lines.")
    ] = None,
    detect: Annotated[
        str, typer.Option("--gap_detect", envvar=variables.OTEL_PYTHON_GAP_DETECT, help="kafka, all or off.")
    ] = "all",
    min_gap: Annotated[
        str, typer.Option("--gap_min", envvar=variables.OTEL_PYTHON_GAP_MIN, help="The shortest gap.")
    ] = DEFAULT_MIN_GAP,
    stall_after: Annotated[
        str,
        typer.Option(
            "--gap_stall_after",
            envvar=variables.OTEL_PYTHON_GAP_STALL_AFTER,
            help="How long without progress is a stall.",
        ),
    ] = DEFAULT_STALL_AFTER,
) -> None:
    """Run a Python program with the agent, and print the findings when it ends."""
    from otel_gap.agent import launch
    from otel_gap.agent.settings import read_settings
    from otel_gap.cli.child import run_child

    read_settings(detect=detect, min_gap=min_gap, stall_after=stall_after)  # refuses a bad one
    if not shutil.which(program[0]):
        raise InputError(
            f"cannot run {program[0]}: no such program. For a script: otel-gap run -- python app.py"
        )
    refuse_to_overwrite(output, program)
    if output and os.path.exists(output) and not os.path.isfile(output):
        raise InputError(f"cannot write {output}: it is not a regular file")

    with tempfile.TemporaryDirectory(prefix="otel-gap-") as scratch:
        traces = output or Path(scratch, "traces.jsonl")
        write_result("", traces)
        script = next((word for word in program if word.endswith(".py")), program[0])
        environment = launch.environment(traces, service=Path(script).stem) | {
            variables.OTEL_PYTHON_GAP_DETECT: detect,
            variables.OTEL_PYTHON_GAP_MIN: min_gap,
            variables.OTEL_PYTHON_GAP_STALL_AFTER: stall_after,
        }
        code = run_child(program, environment)
        try:
            _print_findings(traces, min_gap)
        except (InputError, OSError) as error:  # the exit code stays the program's
            warn([str(error)])
    raise typer.Exit(code)


command.context_settings = {"allow_interspersed_args": False}  # type: ignore[attr-defined]


def _print_findings(traces: Path, min_gap: str) -> None:
    if not os.path.getsize(traces):
        raise InputError(
            "the program ended no span. `opentelemetry-bootstrap -a install` adds the instrumentations "
            "for its libraries"
        )
    from otel_gap.api import analyze

    analysis = analyze(traces, min_gap=min_gap)
    warn(analysis.warnings)
    write_result(str(analysis))
