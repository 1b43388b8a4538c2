"""Works out which object an expression stands for, by reading the code that it would run.

It follows names, attributes and items, and into getters, properties and `@contextmanager` functions.
"""

from collections.abc import Callable
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import partial
from types import FrameType, FunctionType
from typing import Any, NamedTuple

from otel_gap.agent.observe.bytecode import Expression, sites_of
from otel_gap.agent.observe.objects import attribute, in_class, item, local
from otel_gap.waits.modules import standard_module

_MAX_DEPTH = 4  # calls within calls
_BUILTINS = {"hash": hash, "len": len}  # which pick one of several locks
_DECORATED = [each(iter).__code__ for each in (contextmanager, asynccontextmanager)]  # type: ignore[arg-type]


class HeldByGenerator(NamedTuple):
    """What a `@contextmanager` function holds while it is suspended, and so on no stack."""

    entered: list[Any]
    acquired: list[Any]


class _Scope(NamedTuple):
    """The variables that an expression can name, and how many calls deep it is."""

    local: Callable[[str], Any]
    globals: dict[str, Any]
    depth: int


def evaluate(expression: Expression, frame: FrameType, reads_locals: bool = True) -> Any:
    """None if only running code could tell, or only an application's variable that is not to be read."""
    variable = (
        partial(local, frame) if reads_locals or standard_module(frame.f_code.co_filename) else lambda _: None
    )
    return _evaluate(expression, _Scope(variable, frame.f_globals, 0))


def _evaluate(expression: Expression, scope: _Scope) -> Any:
    value: Any = None
    bound: list[Any] = []  # the object whose method `value` is
    for kind, operand in expression:
        receiver, bound = bound, []
        if kind == "local":
            value = scope.local(operand)
        elif kind == "global":
            value = dict.get(scope.globals, operand, _BUILTINS.get(operand))
        elif kind == "constant":
            value = operand
        elif kind == "item":
            value = item(value, _evaluate(operand, scope))
        elif kind == "remainder":
            divisor = _evaluate(operand, scope)
            value = value % divisor if type(value) is int and type(divisor) is int and divisor else None
        elif kind == "call":
            value = _call(value, [*receiver, *(_evaluate(each, scope) for each in operand)], scope.depth)
        elif type(shared := in_class(type(value), operand)) is property:
            value = _call(shared.fget, [value], scope.depth)
        else:
            owner, value = value, attribute(value, operand)
            bound = [owner] if value is shared else []
    return value


def _call(function: Any, arguments: list[Any], depth: int) -> Any:
    if function is dict.get or function is dict.setdefault:
        return item(*arguments[:2]) if len(arguments) > 1 else None
    if (function is hash or function is len) and len(arguments) == 1:
        is_plain = any(
            type(arguments[0]) is each for each in ((str, int) if function is hash else (list, tuple))
        )
        return function(arguments[0]) if is_plain else None
    if type(function) is not FunctionType or depth >= _MAX_DEPTH:
        return None
    if is_manager := any(function.__code__ is code for code in _DECORATED):
        function = _closure(function).get("func")
        if type(function) is not FunctionType:
            return None
    code = function.__code__
    sites = sites_of(code)
    known = _closure(function) | dict(zip(code.co_varnames[: code.co_argcount], arguments, strict=False))
    known = {name: value for name, value in known.items() if name not in sites.assigned}
    scope = _Scope(known.get, function.__globals__, depth + 1)
    if not is_manager:
        return _evaluate(sites.returns[0] or (), scope) if len(sites.returns) == 1 else None
    if len(sites.yields) != 1:  # or it is not known which one it is at
        return None
    return HeldByGenerator(
        [_evaluate(each, scope) for each in sites.entered(sites.yields[0])],
        [_evaluate(each, scope) for each in sites.acquired(sites.yields[0])],
    )


def _closure(function: FunctionType) -> dict[str, Any]:
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # an empty cell
            found[name] = cell.cell_contents
    return found
