"""Stacks as places in code. They hold no frame, and so none of the application's values."""

import re
from collections.abc import Iterable
from functools import lru_cache
from itertools import islice
from pathlib import Path
from types import CodeType, FrameType
from typing import NamedTuple

from opentelemetry.util.types import AttributeValue

from otel_gap import conventions
from otel_gap.threads.model import Frame
from otel_gap.threads.places import library_module

_DEEPEST = 256  # frames read
_MOST_SHOWN = 48
_AGENT = f"{Path(__file__).parents[1]}"
_LIVE = f"{Path(__file__).parent}"
_INSTALLED = re.compile(r".*[/\\](?:site|dist)-packages[/\\](.*)")
_NO_FILE = re.compile(r"<(?!stdin|string|ipython).*>")  # generated code, but not `python -c` or a cell


class Call(NamedTuple):
    code: CodeType
    offset: int
    line: int | None

    @property
    def frame(self) -> Frame:
        return Frame(self.code.co_qualname, self.code.co_filename, self.line)


Calls = tuple[Call, ...]  # innermost first


def read(frames: Iterable[FrameType]) -> Calls:
    calls = tuple(Call(each.f_code, each.f_lasti, each.f_lineno) for each in islice(frames, _DEEPEST))
    # What the tracker or the collection timer is doing is not the application's work.
    ours = [depth for depth, call in enumerate(calls) if call.code.co_filename.startswith(_LIVE)]
    return calls[ours[-1] + 1 :] if ours else calls


@lru_cache(maxsize=4096)
def module_of(file: str) -> str | None:
    """`asyncio.locks` or `httpx._client`; None for the application's own file."""
    if file.startswith(_AGENT):
        inside = f"otel_gap/agent{file.removeprefix(_AGENT)}"
    elif installed := _INSTALLED.fullmatch(file):
        inside = installed[1]
    else:
        return library_module(file) or (file if _NO_FILE.fullmatch(file) else None)
    return re.sub(r"[/\\]", ".", inside.removesuffix(".py"))


def own_call(calls: Calls, package: str) -> Call | None:
    """The innermost call in the application's code, which may be installed as `package`."""
    modules = [module_of(call.code.co_filename) for call in calls]
    for call, module in zip(calls, modules, strict=True):
        if module.partition(".")[0] == package if module else not _is_launcher(call):
            return call
    # Wholly in libraries: the innermost line of one is still better than the runtime's.
    outside = (call for call in calls if _INSTALLED.fullmatch(call.code.co_filename))
    return next(outside, calls[0] if calls else None)


def _is_launcher(call: Call) -> bool:
    """A script such as `bin/gunicorn`, which is at the bottom of every stack."""
    return call.code.co_name == "<module>" and Path(call.code.co_filename).parent.name in ("bin", "Scripts")


def code_attributes(calls: Calls, package: str) -> dict[str, AttributeValue]:
    own = own_call(calls, package)
    if own is None:
        return {}
    shown = list(calls[:_MOST_SHOWN])
    if own not in shown:
        shown[-1] = own
    # No source text: a line can hold a secret.
    lines = [
        f'  File "{call.code.co_filename}", line {call.line}, in {call.code.co_qualname}'
        for call in reversed(shown)
    ]
    return {
        conventions.CODE_FILE: own.code.co_filename,
        conventions.CODE_LINE: own.line or own.code.co_firstlineno,
        conventions.CODE_FUNCTION: own.code.co_qualname,
        conventions.CODE_STACKTRACE: "\n".join(lines),
    }
