"""Reads the application's objects without running any of its code.

That rules out `getattr`, `isinstance` (which asks for `__class__`), `==`, `repr` and truth tests.
`inspect.getattr_static` will not do either: it lets a metaclass's `__getattribute__` run.
"""

import asyncio
import sys
from contextlib import suppress
from inspect import CO_OPTIMIZED
from types import FrameType, GetSetDescriptorType, MemberDescriptorType
from typing import Any

_MRO = vars(type)["__mro__"].__get__
_NAMESPACE = vars(type)["__dict__"].__get__

_get_variable: Any = None  # Python 3.12 reads one variable with no side effect, but only from C
if sys.version_info[:2] == (3, 12):
    with suppress(ImportError, AttributeError):
        import ctypes

        _get_variable = ctypes.PYFUNCTYPE(*[ctypes.py_object] * 3)(("PyFrame_GetVar", ctypes.pythonapi))
LOCALS_ARE_SAFE = _get_variable is not None or sys.version_info >= (3, 13)


def is_a(value: object, *types: type) -> bool:
    """For types whose metaclass is `type`."""
    return issubclass(type(value), types)


def attribute(value: object, *path: str) -> Any:
    """`value.a.b`, or None if that is missing or only running code could tell."""
    for name in path:
        value = _attribute(value, name)
    return value


def attributes(value: object) -> dict[str, Any]:
    """An instance's own dictionary."""
    descriptor = in_class(type(value), "__dict__")
    # A proxy written in C would ask the object behind it.
    if is_a(descriptor, GetSetDescriptorType, MemberDescriptorType) and not _is_proxy(value):
        namespace = descriptor.__get__(value)
        if type(namespace) is dict:
            return namespace
    return {}


def local(frame: FrameType, name: str) -> Any:
    """A variable of a running function, or None.

    Unless `LOCALS_ARE_SAFE`, this refreshes the dictionary that the function's `locals()` gave it, and keeps
    its variables alive until it returns. So an application's frame is read only for a confirmed stall.
    """
    if (
        not frame.f_code.co_flags & CO_OPTIMIZED
    ):  # others need not keep theirs in the interpreter's own mapping
        return None
    if _get_variable is None:
        return frame.f_locals.get(name)
    try:
        return _get_variable(frame, name)
    except NameError:
        return None


def _attribute(value: Any, name: str) -> Any:
    if is_a(value, type):
        return in_class(value, name)
    shared = in_class(type(value), name)
    of_asyncio = is_a(shared, GetSetDescriptorType) and (
        shared.__objclass__ is asyncio.Task or shared.__objclass__ is asyncio.Future
    )
    if of_asyncio or is_a(shared, MemberDescriptorType):
        try:
            return shared.__get__(value)
        except (AttributeError, TypeError, RuntimeError):  # an empty slot, or a half-made object
            return None
    if in_class(type(shared), "__set__") is not None:  # a property
        return None
    own = attributes(value).get(name)
    return shared if own is None else own


def item(container: Any, key: Any) -> Any:
    if type(key) is not str and type(key) is not int:  # others may hash with the application's code
        return None
    lookup = in_class(type(container), "__getitem__")
    if lookup is dict.__getitem__:
        return dict.get(container, key)
    if type(key) is int and (lookup is list.__getitem__ or lookup is tuple.__getitem__):
        try:
            return lookup(container, key)
        except IndexError:
            return None
    return None


def in_class(cls: type, name: str) -> Any:
    for base in _MRO(cls):
        if name in (namespace := _NAMESPACE(base)):
            return namespace[name]
    return None


def _is_proxy(value: object) -> bool:
    return is_a(in_class(type(value), "__wrapped__"), GetSetDescriptorType)
