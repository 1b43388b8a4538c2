"""Puts a subclass in the place of an extension type, whose own methods cannot be replaced."""

from collections.abc import Callable
from types import ModuleType
from typing import Any, Self

from otel_gap.agent.guard import tolerating


class ExtensionSubclass:
    """A mixin for such a subclass.

    The subclass must have empty `__slots__`: only a class with the extension type's own layout can
    take its place among the bases of classes that already exist.
    """

    __slots__ = ()

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if ExtensionSubclass in cls.__bases__:
            _WITH_ATTRIBUTES[cls] = type(cls.__name__, (cls,), {"__module__": cls.__module__})

    def __new__(cls, /, *args: Any, **kwargs: Any) -> Self:
        made: type[Self] = _WITH_ATTRIBUTES.get(cls, cls)
        return super().__new__(made)


_WITH_ATTRIBUTES: dict[type, Any] = {}  # for each, a further subclass whose instances can hold our notes


def substitute(package: ModuleType, original: type, subclass: type) -> Callable[[], None]:
    """Under the package's name for `original`, and beneath its subclasses. Returns the undo."""
    name = original.__name__
    subclasses: list[type] = original.__subclasses__()
    subclasses = [each for each in subclasses if not issubclass(each, ExtensionSubclass)]
    _rebase(subclasses, original, subclass)
    if getattr(package, name) is original:  # or else it is one of those subclasses
        setattr(package, name, subclass)

    def undo() -> None:
        if getattr(package, name) is subclass:
            setattr(package, name, original)
        _rebase(subclasses, subclass, original)

    return undo


def _rebase(classes: list[type], old: type, new: type) -> None:
    for each in classes:
        with tolerating(TypeError):  # another extension type: it stays unwatched
            each.__bases__ = tuple(new if base is old else base for base in each.__bases__)
