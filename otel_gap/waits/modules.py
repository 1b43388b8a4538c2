"""Tells which library's module a Python frame is in."""

import re
import sys
from functools import lru_cache
from itertools import chain

from otel_gap.waits.model import Frame
from otel_gap.waits.python_catalog import ACTIVITIES, DISPATCHERS, LIBRARY_WAITS

# py-spy leaves out the library's folder; every other source gives the whole path.
_STANDARD = re.compile(
    r"(?:.*/(?:python3\.\d+t?|Lib)/)?(?P<module>(?P<top>\w+)(?:/\w+)*)\.py|<frozen (?P<frozen>[\w.]+)>"
)
_INSTALLED = re.compile(r".*/(?:site|dist)-packages/(.*)")
_GENERATED = re.compile(r"<(?!stdin|string|ipython).*>")  # but not `python -c` or a notebook's cell
_TEMPLATE_FILES = (".html", ".j2", ".jinja", ".jinja2", ".txt", ".xml")  # Jinja names its code after them
TRACING = ("otel_gap.agent", "opentelemetry", "wrapt")

# These are libraries wherever they lie, as after `pip install --target`.
_CATALOGUED = {
    module for module, _, _ in LIBRARY_WAITS if module.split(".")[0] not in sys.stdlib_module_names
}
_KNOWN_PACKAGES = (*{module.split(".")[0] for module in _CATALOGUED} - {"otel_gap"}, *TRACING)
_FRAMEWORKS = {
    module.split(".")[0] for module in (*chain(*ACTIVITIES.values()), *(module for module, _ in DISPATCHERS))
} - sys.stdlib_module_names
# A dump gives no module's name. Its path must then hold two names of a known one, such as `kafka/producer`.
_KNOWN_PATHS = sorted({"/".join(module.split(".")[:2]) for module in _CATALOGUED if "." in module})
_KNOWN_PATH = re.compile(rf"(?<=/)({'|'.join(_KNOWN_PATHS)})(/|\.py$)")


@lru_cache(maxsize=4096)
def standard_module(file: str) -> str | None:
    """`concurrent.futures.thread`, if this is that file of Python's standard library."""
    match = _STANDARD.fullmatch(file.replace("\\", "/"))
    if match and match["top"] in sys.stdlib_module_names:
        return match["module"].replace("/", ".")
    return match["frozen"] if match else None


def library_module(frame: Frame) -> str | None:
    """`asyncio.locks` or `httpx._client`; None for the application's own code."""
    return _library_module(frame.file, frame.module)


@lru_cache(maxsize=16_384)
def is_within(module: str | None, *packages: str) -> bool:
    return module is not None and f"{module}.".startswith(tuple(f"{package}." for package in packages))


def is_catalogued(module: str) -> bool:
    return is_within(module, *_KNOWN_PACKAGES)


@lru_cache(maxsize=4096)
def _library_module(file: str, module: str | None) -> str | None:
    path = file.replace("\\", "/")
    if path.endswith(_TEMPLATE_FILES) or path == "<template>":
        return "jinja2.compiled"
    if installed := _INSTALLED.fullmatch(path):
        return _dotted(installed[1])
    if standard := standard_module(file):
        return standard
    # Decorators and dataclasses compile code from a string too, but not as the main module.
    if _GENERATED.fullmatch(file) or (file == "<string>" and module not in (None, "__main__")):
        return file
    if module is not None:
        # A lone `redis.py` is the application's own.
        is_known = is_within(module, *_KNOWN_PACKAGES, *_FRAMEWORKS)
        return module if is_known and f"/{module.split('.')[0]}/" in path else None
    if "/" in path and is_catalogued(_dotted(path)):  # as py-spy shortens it
        return _dotted(path)
    known = _KNOWN_PATH.search(path)
    return _dotted(path[known.start() :]) if known else None


def _dotted(path: str) -> str:
    return path.removesuffix(".py").replace("/", ".")
