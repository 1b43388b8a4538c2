"""`otel-gap demo`: run one of the two incidents for real."""

from enum import StrEnum
from importlib import import_module
from pathlib import Path
from typing import Annotated

import typer

from otel_gap.errors import InputError


class DemoName(StrEnum):
    """The demos that can be run. Each is a module of `otel_gap.demo` with `run(folder)`."""

    KAFKA = "kafka"
    STALL = "stall"


def command(
    incident: Annotated[DemoName, typer.Argument(help="Which incident.")] = DemoName.KAFKA,
    folder: Annotated[Path, typer.Option("--output", "-o", help="The folder for the exports.")] = Path(
        "otel-gap-demo"
    ),
) -> None:
    """Run an incident for real, and show how otel-gap finds it."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        import_module(f"otel_gap.demo.{incident}").run(folder)
    except OSError as error:
        if error.filename is None:
            raise
        raise InputError(f"cannot write {error.filename}: {error.strerror}; give -o another folder") from None
