"""The entry point, and the one place where errors become exit codes."""

import gc
import os
import sys
from importlib import import_module
from typing import Annotated

import typer

from otel_gap import processes
from otel_gap.errors import InputError
from otel_gap.report.terminal import printable

# Each is a module of this package whose `command` is a function or a Typer group.
COMMANDS = ("demo", "analyze", "show", "convert", "run", "doctor", "threads", "alerts", "serve", "outbox")
BAD_INPUT = 2


class _WithoutPandas:
    """An import hook that hides pandas: no command needs it, and Arrow would spend half a second on it."""

    def find_spec(self, name: str, *_: object, **__: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("the command line does without pandas", name=name)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        print(f"otel-gap {version('otel-gap')}")
        raise typer.Exit


def _root(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Find the time that a trace does not explain, and say what it was."""


def build_app(arguments: list[str]) -> typer.Typer:
    app = typer.Typer(
        callback=_root,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    # A command starts faster without the others' imports.
    for name in [name for name in COMMANDS if arguments[:1] == [name]] or COMMANDS:
        command = import_module(f"otel_gap.cli.{name}").command
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name, context_settings=getattr(command, "context_settings", None))(command)
    return app


def main() -> None:
    if sys.argv[1:2] != ["run"]:  # whose program would inherit it
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its threads would only spin
    if sys.argv[1:2] in (["analyze"], ["show"], ["convert"], ["alerts"]):
        processes.prepare_command()
    sys.meta_path.insert(0, _WithoutPandas())
    try:
        build_app(sys.argv[1:])(prog_name="otel-gap")
    except InputError as error:
        print(f"otel-gap: {printable(str(error))}", file=sys.stderr)
        sys.exit(BAD_INPUT)
    finally:
        gc.freeze()  # spares the interpreter's last collections a walk through everything
