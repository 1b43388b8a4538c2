"""The errors that a user can mend. The command line prints them in one line and exits with 2."""

from importlib.util import find_spec


class InputError(ValueError):
    """Bad input or usage. The message names the source or option, the reason and the way out."""


def require_extra(extra: str, *modules: str) -> None:
    """Raise with the install command unless all these top-level modules are installed."""
    for module in modules:
        if find_spec(module) is None:
            raise InputError(
                f"{module} is not installed. In a clone of otel-gap, run: pip install '.[{extra}]'"
            )
