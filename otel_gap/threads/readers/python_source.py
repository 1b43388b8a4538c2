"""A Python dump names no locks. Its source files, where they are at hand, say which lines take which."""

import ast
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from otel_gap.waits.model import Frame

_LARGEST = 2 * 2**20  # bytes
_LOCK_TYPES = ("Lock", "RLock", "Condition")
_LOCK_NAME = re.compile(r"(?<!b)(?<!c)lock|mutex", re.IGNORECASE)
_Function = ast.FunctionDef | ast.AsyncFunctionDef


class LockName(NamedTuple):
    file: Path
    scope: str  # the class for `self.x`, the function for a local, and empty for a global
    text: str


class Place(NamedTuple):
    """What the source says of one frame."""

    takes: LockName | None  # on this line
    holds: tuple[LockName, ...]
    sleeps: bool


class Sources:
    """Files are parsed, never run."""

    def __init__(self, folders: list[Path]) -> None:
        self._folders = folders
        self._modules: dict[str, _Module | None] = {}
        self._places: dict[Frame, Place | None] = {}

    def place(self, frame: Frame) -> Place | None:
        """None if the file is not here, or is not the version that the process runs."""
        if frame not in self._places:
            if frame.file not in self._modules:
                self._modules[frame.file] = self._load(frame.file)
            module = self._modules[frame.file]
            self._places[frame] = module.place(frame) if module else None
        return self._places[frame]

    def _load(self, file: str) -> "_Module | None":
        for path in (folder / file for folder in self._folders if file.endswith(".py")):
            try:
                if path.is_file() and path.stat().st_size <= _LARGEST:
                    with warnings.catch_warnings(action="ignore"):
                        return _Module(path, ast.parse(path.read_bytes()))
            except (OSError, SyntaxError, ValueError, RecursionError):
                continue
        return None


class _Module:
    def __init__(self, path: Path, tree: ast.Module) -> None:
        self._path, self._tree = path, tree
        self._made_as_locks = {
            _last_name(target)
            for node in ast.walk(tree)
            if isinstance(node, ast.Assign | ast.AnnAssign) and node.value
            for target, value in _assignments(node)
            if isinstance(value, ast.Call) and _last_name(value.func) in _LOCK_TYPES
        }

    def place(self, frame: Frame) -> Place | None:
        line = frame.line or 0
        around = list(_around(self._tree, line))
        functions = [node for node in around if isinstance(node, _Function)]
        name = frame.function.rpartition(".")[2]
        if not around or name != (functions[-1].name if functions else "<module>"):
            return None
        owner = next((node.name for node in reversed(around) if isinstance(node, ast.ClassDef)), "")
        inside = around[around.index(functions[-1]) + 1 :] if functions else around
        takes, holds, sleeps = None, [], False
        for node in inside:
            if isinstance(node, ast.With):
                locks = [
                    lock for item in node.items if (lock := self._lock(item.context_expr, owner, functions))
                ]
                if line >= node.body[0].lineno and line > node.lineno:
                    holds += locks
                elif len(locks) == 1 and node.body[0].lineno > node.lineno:  # else the line is ambiguous
                    takes = locks[0]
            elif isinstance(node, ast.Call):
                sleeps |= _last_name(node.func) == "sleep"
                if isinstance(node.func, ast.Attribute) and node.func.attr == "acquire":
                    takes = self._lock(node.func.value, owner, functions)
        return Place(takes, tuple(holds), sleeps)

    def _lock(self, node: ast.expr, owner: str, functions: list[_Function]) -> LockName | None:
        base = node
        while isinstance(base, ast.Attribute):
            base = base.value
        last = _last_name(node)
        if not isinstance(base, ast.Name) or not (last in self._made_as_locks or _LOCK_NAME.search(last)):
            return None
        if base.id in ("self", "cls") and owner:
            return LockName(self._path, owner, ast.unparse(node))
        scope = next((function.name for function in reversed(functions) if _binds(function, base.id)), "")
        return LockName(self._path, scope, ast.unparse(node))


def _around(node: ast.AST, line: int) -> Iterator[ast.AST]:
    """The nodes that span the line, from the outside in."""
    pending = [node]
    while pending:
        for child in ast.iter_child_nodes(pending.pop()):
            if getattr(child, "lineno", line) <= line <= getattr(child, "end_lineno", line):
                if hasattr(child, "lineno"):
                    yield child
                pending.append(child)


def _assignments(node: ast.Assign | ast.AnnAssign) -> Iterator[tuple[ast.expr, ast.expr | None]]:
    for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
        if isinstance(target, ast.Tuple) and isinstance(node.value, ast.Tuple):
            yield from zip(target.elts, node.value.elts, strict=False)
        else:
            yield target, node.value


def _binds(function: _Function, name: str) -> bool:
    return any(
        (isinstance(node, ast.arg) and node.arg == name)
        or (isinstance(node, ast.Name) and node.id == name and isinstance(node.ctx, ast.Store))
        for node in ast.walk(function)
    )


def _last_name(node: ast.expr) -> str:
    return node.attr if isinstance(node, ast.Attribute) else node.id if isinstance(node, ast.Name) else ""
