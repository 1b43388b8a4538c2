"""`otel-gap threads`: diagnose stalls in thread dumps."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from otel_gap.cli.output import refuse_to_overwrite, warn, write_result
from otel_gap.durations import parse_duration
from otel_gap.errors import InputError


class DiagnosisFormat(StrEnum):
    """The choices of `--format`."""

    TEXT = "text"
    JSON = "json"
    HTML = "html"


def command(
    dumps: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="DUMP...",
            help="A thread dump of a JVM (jstack, jcmd, ThreadMXBean, VisualVM, actuator, javacore) "
            "or of Python (py-spy, pystack, faulthandler), or a log that holds one; - is standard input.",
            show_default=False,
        ),
    ] = None,
    pid: Annotated[
        int | None, typer.Option(min=1, help="Take three dumps of this Java or Python process instead.")
    ] = None,
    interval: Annotated[
        str, typer.Option(metavar="DURATION", help="The time between the dumps of --pid.")
    ] = "2s",
    output_format: Annotated[DiagnosisFormat, typer.Option("--format")] = DiagnosisFormat.TEXT,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Write to this file.")] = None,
) -> None:
    """Say who blocks whom in thread dumps, and what to do about it."""
    from otel_gap.report.threads import render_json, render_text
    from otel_gap.threads.capture import capture
    from otel_gap.threads.dumps import diagnose, diagnose_files

    if bool(dumps) == (pid is not None):
        raise InputError("give either thread dumps or --pid")
    refuse_to_overwrite(output, dumps or ())
    diagnosis = diagnose(capture(pid, parse_duration(interval))) if pid else diagnose_files(dumps or ())
    warn(diagnosis.warnings)
    if output_format is DiagnosisFormat.HTML:
        from otel_gap.report.html import render_diagnosis

        write_result(render_diagnosis(diagnosis), output)
    else:
        write_result(
            (render_json if output_format is DiagnosisFormat.JSON else render_text)(diagnosis), output
        )
