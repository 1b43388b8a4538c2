"""Reads from a Python dump's source files which lines take and hold which locks."""

import ast
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from otel_gap.waits.model import Frame, On, Wait
from otel_gap.waits.python_catalog import C_WAITS

_MAX_BYTES = 2 * 2**20  # bytes
_LOCK_TYPES = ("Lock", "RLock", "Condition")
_LOCK_NAME = re.compile(r"(?<!b)(?<!c)lock|mutex", re.IGNORECASE)
_Function = ast.FunctionDef | ast.AsyncFunctionDef


@dataclass(frozen=True)
class LockName:
    """A lock, by how the source spells it."""

    module: str  # the last part of its name
    scope: str  # the class for `self.x`, the function for a local, and empty for a global
    text: str
    reentrant: bool = field(default=False, compare=False)  # known only in its own module


class SourceLine(NamedTuple):
    """What the source says of one frame."""

    takes: LockName | None  # on this line
    holds: tuple[LockName, ...]
    waits: Wait | None  # in a sleep or on a socket, which have no frames
    opened: tuple[str, ...]  # the calls that made what is still open at this line


class Sources:
    """The source files of a dump's frames. They are parsed, never run."""

    def __init__(self, folders: list[Path]) -> None:
        self._folders = folders
        self._modules: dict[str, _Module | None] = {}
        self._lines: dict[Frame, SourceLine | None] = {}

    def line_of(self, frame: Frame) -> SourceLine | None:
        """None if the file is not here, or is not the version that the process runs."""
        if frame not in self._lines:
            if frame.file not in self._modules:
                self._modules[frame.file] = self._load(frame.file)
            module = self._modules[frame.file]
            self._lines[frame] = module.line_of(frame) if module else None
        return self._lines[frame]

    def _load(self, file: str) -> "_Module | None":
        for path in (folder / file for folder in self._folders if file.endswith(".py")):
            try:
                if path.is_file() and path.stat().st_size <= _MAX_BYTES:
                    with warnings.catch_warnings(action="ignore"):
                        return _Module(path, ast.parse(path.read_bytes()))
            except (OSError, SyntaxError, ValueError, RecursionError):
                continue
        return None


class _Module:
    """One parsed source file."""

    def __init__(self, path: Path, tree: ast.Module) -> None:
        self._name, self._tree = path.parent.name if path.stem == "__init__" else path.stem, tree
        self._imported = {
            alias.asname or alias.name: f"{getattr(node, 'module', None) or ''}.{alias.name}"
            for node in ast.walk(tree)
            if isinstance(node, ast.Import | ast.ImportFrom)
            for alias in node.names
        }
        self._made_as_locks = {
            _last_name(target): _last_name(value.func)
            for node in ast.walk(tree)
            if isinstance(node, ast.Assign | ast.AnnAssign) and node.value
            for target, value in _assignments(node)
            if isinstance(value, ast.Call) and _last_name(value.func) in _LOCK_TYPES
        }

    def line_of(self, frame: Frame) -> SourceLine | None:
        line = frame.line or 0
        around = list(_around(self._tree, line))
        functions = [node for node in around if isinstance(node, _Function)]
        name = frame.function.rpartition(".")[2]
        if not around or name != (functions[-1].name if functions else "<module>"):
            return None
        owner = next((node.name for node in reversed(around) if isinstance(node, ast.ClassDef)), "")
        inside = around[around.index(functions[-1]) + 1 :] if functions else around
        takes = waits = None
        acquired, opened = _left_open(functions[-1] if functions else self._tree, line)
        holds = [lock for node in acquired if (lock := self._lock(node, owner, functions))]
        for node in inside:
            if isinstance(node, ast.With):
                locks = [
                    lock for item in node.items if (lock := self._lock(item.context_expr, owner, functions))
                ]
                if line >= node.body[0].lineno and line > node.lineno:
                    holds += locks
                    opened += [item.context_expr for item in node.items]
                elif len(locks) == 1 and node.body[0].lineno > node.lineno:  # else the line is ambiguous
                    takes = locks[0]
            elif isinstance(node, ast.Call):
                if (wait := C_WAITS.get(_last_name(node.func))) and wait.on in (On.SLEEP, On.IO):
                    waits = wait
                if isinstance(node.func, ast.Attribute) and node.func.attr == "acquire":
                    takes = self._lock(node.func.value, owner, functions)
        return SourceLine(takes, tuple(holds), waits, tuple(map(ast.unparse, opened)))

    def _lock(self, node: ast.expr, owner: str, functions: list[_Function]) -> LockName | None:
        base = node
        while isinstance(base, ast.Attribute):
            base = base.value
        last = _last_name(node)
        if not isinstance(base, ast.Name) or not (last in self._made_as_locks or _LOCK_NAME.search(last)):
            return None
        scope = next((function.name for function in reversed(functions) if _binds(function, base.id)), "")
        scope = owner if base.id in ("self", "cls") and owner else scope
        reentrant = self._made_as_locks.get(last, "Lock") != "Lock"
        module, name = self._name, ast.unparse(node)
        if not scope and base.id in self._imported:
            *_, module, name = f"{self._imported[base.id]}{name.removeprefix(base.id)}".split(".")
        return LockName(module, scope, f"the lock {name}", reentrant)


def _left_open(function: _Function | ast.Module, line: int) -> tuple[list[ast.expr], list[ast.expr]]:
    """What the statements on the way to this line have acquired, and have opened, and not let go of since."""
    acquired: dict[str, ast.expr] = {}
    opened: dict[str, ast.expr] = {}
    for node in _statements_before(function, line):
        if isinstance(node, ast.Assign) and isinstance(node.value, ast.Call):
            opened[ast.unparse(node.targets[0])] = node.value
        for call in (each for each in ast.walk(node) if isinstance(each, ast.Call)):
            if isinstance(call.func, ast.Attribute):
                method, target = call.func.attr, ast.unparse(call.func.value)
                if method == "acquire" and isinstance(node, ast.Expr):
                    acquired[target] = call.func.value
                elif method in ("release", "close"):
                    acquired.pop(target, None)
                    opened.pop(target, None)
    return list(acquired.values()), list(opened.values())


def _statements_before(block: ast.AST, line: int) -> Iterator[ast.stmt]:
    """Those that come earlier in the line's own block, and in each block around that."""
    for _, body in ast.iter_fields(block):
        statements = [each for each in body if isinstance(each, ast.stmt)] if isinstance(body, list) else []
        for at, statement in enumerate(statements):
            if statement.lineno <= line <= (statement.end_lineno or 0):
                yield from statements[:at]
                yield from _statements_before(statement, line)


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
