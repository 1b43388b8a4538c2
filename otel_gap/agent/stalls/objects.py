"""Reads the application's objects without running any of its code.

That rules out `getattr`, `isinstance` (which asks for `__class__`), `==`, `repr` and truth tests.
`inspect.getattr_static` will not do either: it lets a metaclass's `__getattribute__` run.
"""

import asyncio
from inspect import CO_OPTIMIZED
from types import FrameType, GetSetDescriptorType, MemberDescriptorType
from typing import Any

_MRO = vars(type)["__mro__"].__get__
_NAMESPACE = vars(type)["__dict__"].__get__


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
    """Before 3.13 this keeps the frame's variables alive until it returns, so it is for stalls alone."""
    # Only a function's variables are sure to be in a mapping of the interpreter's own.
    return frame.f_locals.get(name) if frame.f_code.co_flags & CO_OPTIMIZED else None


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
