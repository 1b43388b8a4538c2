"""Where a function takes locks. A lock has no frame and no owner, but the code that takes it shows both."""

import dis
from bisect import bisect_right
from functools import lru_cache
from itertools import pairwise
from types import CodeType
from typing import Any, NamedTuple

WITH = "with"
# Calls that block inside C, or that start or end the holding of a lock.
SOCKET_CALLS = frozenset({"recv", "recv_into", "recvfrom", "sendall", "connect"})
_METHODS = SOCKET_CALLS | {"acquire", "release", "__enter__", "_acquire_restore", "get", "sleep"}


class Step(NamedTuple):
    kind: str  # "local", "global" or "constant" to begin with; then "attribute" or "item"
    value: Any  # a name, a constant, or an item's `Expression`


Expression = tuple[Step, ...]


class Site(NamedTuple):
    """A `with` statement, or a call of one of a few methods."""

    method: str
    target: Expression | None  # None for one that cannot be worked out without running code
    start: int
    end: int  # the offsets between which the frame is at this site


class Sites:
    def __init__(self, code: CodeType) -> None:
        bytecode = dis.Bytecode(code)
        instructions = [each for each in bytecode if each.opname not in ("EXTENDED_ARG", "NOP")]
        self._entries = bytecode.exception_entries  # type: ignore[attr-defined]
        self._starts = [entry.start for entry in self._entries]
        self.all = _find_sites(instructions)
        exits = {
            first.offset for first, second in pairwise(instructions) if second.opname == "WITH_EXCEPT_START"
        }
        # A `with` block is the code whose exceptions reach the handler that calls its `__exit__`.
        self._blocks: dict[int, Site] = {}
        for site in (site for site in self.all if site.method == WITH):
            outer = self._handlers(site.start)
            later = (entry.target for entry in self._entries if entry.start >= site.end)
            handler = next((target for target in later if target in exits and target not in outer), None)
            if handler is not None:
                self._blocks[handler] = site

    def at(self, offset: int) -> Site | None:
        return next((site for site in self.all if site.start <= offset < site.end), None)

    def entered(self, offset: int) -> list[Expression]:
        """The objects of the `with` blocks around this offset."""
        sites = (self._blocks.get(handler) for handler in self._handlers(offset))
        return [site.target for site in sites if site and site.target]

    def acquired(self, offset: int) -> list[Expression]:
        """The objects whose `acquire()` comes before this offset, with no `release()` in between."""
        held: list[Expression] = []
        for site in self.all:
            if site.target and site.end <= offset:
                if site.method == "acquire":
                    held.append(site.target)
                elif site.method == "release" and site.target in held:
                    held.remove(site.target)
        return held

    def _handlers(self, offset: int) -> list[int]:
        handlers: list[int] = []
        while index := bisect_right(self._starts, offset):
            entry = self._entries[index - 1]
            if offset >= entry.end or entry.target in handlers:
                break
            handlers.append(offset := entry.target)
        return handlers


@lru_cache(maxsize=1024)
def sites_of(code: CodeType) -> Sites:
    return Sites(code)


def may_have_sites(code: CodeType) -> bool:
    """A quick test that spares most functions the disassembly."""
    return bool(code.co_exceptiontable) or not _METHODS.isdisjoint(code.co_names)


def spell(expression: Expression) -> str:
    """`self.locks[...]`: names from the code, and never a value."""
    return "".join(
        {"attribute": f".{step.value}", "item": "[...]", "constant": "..."}.get(step.kind, f"{step.value}")
        for step in expression
    )


def _find_sites(instructions: list[dis.Instruction]) -> list[Site]:
    sites = []
    stack: list[Expression | None] = []
    calls: dict[object, tuple[str, Expression | None]] = {}  # a call starts where its callee does
    entering: tuple[str, Expression | None] | None = None
    for index, instruction in enumerate(instructions[:-1]):
        name, value = instruction.opname, instruction.argval
        place = instruction.positions and (instruction.positions.lineno, instruction.positions.col_offset)
        start, end = instruction.offset, instructions[index + 1].offset
        if instruction.is_jump_target:
            stack.clear()
        top = stack[-1] if stack else None
        if name in ("BEFORE_WITH", "BEFORE_ASYNC_WITH"):
            sites.append(Site(WITH, top, start, end))
        elif name == "LOAD_SPECIAL" and "exit" in instruction.argrepr:  # from 3.14, `with` is a plain call
            entering = WITH, top
        elif name in ("LOAD_ATTR", "LOAD_METHOD") and value in _METHODS:
            calls[place] = value, top
        elif name in ("LOAD_GLOBAL", "LOAD_NAME") and value == "sleep":
            calls[place] = value, None
        elif name in ("CALL", "CALL_KW") and (call := entering or calls.pop(place, None)):
            before = instructions[index - 1]  # 3.11 makes a warmed-up call to C from PRECALL
            sites.append(Site(*call, before.offset if before.opname == "PRECALL" else start, end))
            entering = None
        _apply(instruction, stack)
    return sites


def _apply(instruction: dis.Instruction, stack: list[Expression | None]) -> None:
    """Follows the few instructions that make a plain path to an object. Any other forgets the stack."""
    name, value = instruction.opname, instruction.argval
    if name == "STORE_FAST_LOAD_FAST":
        stack[:] = [(Step("local", value[1]),)]
    elif name.startswith("LOAD_FAST") or name == "LOAD_DEREF":
        stack += [(Step("local", each),) for each in (value if isinstance(value, tuple) else (value,))]
    elif name in ("LOAD_GLOBAL", "LOAD_NAME"):
        stack.append((Step("global", value),))
    elif name in ("LOAD_CONST", "LOAD_SMALL_INT"):
        stack.append((Step("constant", value),))
    elif name == "LOAD_ATTR" and stack:
        stack[-1] = stack[-1] and (*stack[-1], Step("attribute", value))
    elif (name == "BINARY_SUBSCR" or (name, instruction.argrepr) == ("BINARY_OP", "[]")) and len(stack) > 1:
        key, container = stack.pop(), stack.pop()
        stack.append(key and container and (*container, Step("item", key)))
    elif (name, value) == ("COPY", 1) and stack:
        stack.append(stack[-1])
    else:
        stack.clear()
