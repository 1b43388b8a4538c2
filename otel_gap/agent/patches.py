"""Replaces methods of other people's classes, and puts them back."""

from collections.abc import Callable
from functools import wraps
from inspect import getattr_static
from types import ModuleType
from typing import Any

import wrapt

from otel_gap.agent.guard import guarded

Method = Callable[..., Any]

_PROXY = getattr(wrapt, "BaseObjectProxy", wrapt.ObjectProxy)


class Patches:
    """A set of wrapped methods that can be undone together.

    The wrappers are plain functions, not wrapt's proxies: they cost less, and no other instrumentor's undo
    strips them.
    """

    def __init__(self) -> None:
        self._made: list[tuple[object, str, Method, Method | None]] = []
        self._beneath: list[tuple[type, str, Method, Method]] = []

    def wrap(self, owner: object, name: str, around: Callable[[Method], Method]) -> None:
        """Replace a method by `around(method)`."""
        original = getattr_static(owner, name)
        wrapper = wraps(original)(around(original))
        self._made.append((owner, name, wrapper, vars(owner).get(name)))
        setattr(owner, name, wrapper)

    def wrap_beneath(self, owner: type, name: str, around: Callable[[Method], Method]) -> None:
        """For a method that a stock instrumentation wraps too.

        Its undo strips the outermost wrapper, and only if that is a proxy. So ours goes beneath,
        whichever comes first.
        """
        holder, attribute, original = _beneath_proxies(owner, name)
        wrapper = wraps(original)(around(original))
        self._beneath.append((owner, name, wrapper, original))
        setattr(holder, attribute, wrapper)

    def undo(self) -> None:
        while self._beneath:
            wrapped, name, wrapper, original = self._beneath.pop()
            holder, attribute, current = _beneath_proxies(wrapped, name)
            if current is wrapper:
                setattr(holder, attribute, original)
        while self._made:
            owner, name, wrapper, own_method = self._made.pop()
            if vars(owner).get(name) is not wrapper:
                continue  # someone has wrapped ours since, and removing it would remove theirs
            if own_method is None:
                delattr(owner, name)
            else:
                setattr(owner, name, own_method)


def when_imported(
    module: str, having: str, install: Callable[[ModuleType], Callable[[], None]]
) -> Callable[[], None]:
    """Call `install`, which returns its undo, now or once the application imports `module`.

    A module that lacks the name `having` is the application's own. Returns the undo of it all.
    """
    undos: list[Callable[[], None]] = []
    is_wanted = True

    @guarded
    def on_import(imported: ModuleType) -> None:
        if is_wanted and hasattr(imported, having):
            undos.append(install(imported))

    def undo() -> None:
        nonlocal is_wanted
        is_wanted = False
        while undos:
            undos.pop()()

    wrapt.register_post_import_hook(on_import, module)
    return undo


def _beneath_proxies(owner: type, name: str) -> tuple[Any, str, Method]:
    """Where the innermost function hangs, under what name, and the function itself."""
    holder: Any = owner
    current = vars(owner)[name]
    while isinstance(current, _PROXY):
        holder, name, current = current, "__wrapped__", current.__wrapped__
    return holder, name, current
