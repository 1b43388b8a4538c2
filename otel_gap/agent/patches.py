"""Replaces methods of other people's classes, and puts them back."""

from collections.abc import Callable
from functools import wraps
from inspect import getattr_static
from typing import Any

Method = Callable[..., Any]


class Patches:
    """Plain functions, not wrapt's proxies: they cost less, and no other instrumentor's undo strips them."""

    def __init__(self) -> None:
        self._made: list[tuple[type, str, Method, Method | None]] = []

    def wrap(self, owner: type, name: str, around: Callable[[Method], Method]) -> None:
        """Replace a method by `around(method)`."""
        original = getattr_static(owner, name)
        wrapper = wraps(original)(around(original))
        self._made.append((owner, name, wrapper, vars(owner).get(name)))
        setattr(owner, name, wrapper)

    def undo(self) -> None:
        while self._made:
            owner, name, wrapper, own_method = self._made.pop()
            if vars(owner).get(name) is not wrapper:
                continue  # someone has wrapped ours since, and removing it would remove theirs
            if own_method is None:
                delattr(owner, name)
            else:
                setattr(owner, name, own_method)
