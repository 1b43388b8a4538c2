"""Reads from a function's bytecode where it takes locks.

A lock has no frame and no owner, but the code that takes it shows both.
"""

import dis
from bisect import bisect_right
from functools import lru_cache
from inspect import CO_ASYNC_GENERATOR, CO_VARARGS, CO_VARKEYWORDS
from itertools import pairwise
from types import CodeType
from typing import Any, NamedTuple

from otel_gap.waits.python_catalog import C_WAITS, ENTER_CONTEXT, WITH

# Calls that block inside C, or that start or end the holding of a lock.
_METHODS = frozenset({*C_WAITS, "release", ENTER_CONTEXT}) - {WITH}
_OPERATORS = {("BINARY_SUBSCR", ""): "item", ("BINARY_OP", "[]"): "item", ("BINARY_OP", "%"): "remainder"}
_AWAITING = ("GET_AWAITABLE", "LOAD_CONST", "SEND", "YIELD_VALUE", "RESUME")
_PRECALL = dis.opmap.get("PRECALL")
_MAX_FORWARDER_BYTES = 1500
_STORES = ("STORE_FAST", "STORE_DEREF")


class ExpressionStep(NamedTuple):
    """One step of an expression that was read from bytecode, such as a name or an attribute."""

    kind: (
        str  # "local", "global" or "constant" to begin with; then "attribute", "item", "remainder" or "call"
    )
    value: Any  # a name, a constant, an operand's `Expression`, or one for each positional argument


Expression = tuple[ExpressionStep, ...]


class CallSite(NamedTuple):
    """A `with` statement, or a call of one of a few methods."""

    method: str
    target: Expression | None  # None for one that cannot be worked out without running code
    start: int
    end: int  # the offsets between which the frame is at this site


class CallSites:
    """The calls and `with` blocks of one code object, by instruction."""

    def __init__(self, code: CodeType) -> None:
        bytecode = dis.Bytecode(code)
        instructions = [each for each in bytecode if each.opname not in ("EXTENDED_ARG", "NOP")]
        self._entries = bytecode.exception_entries  # type: ignore[attr-defined]
        self._starts = [entry.start for entry in self._entries]
        self.all, self.returns = _find_sites(instructions, code.co_consts)
        self.assigned = {
            name for each in instructions if each.opname.startswith(_STORES) for name in _names(each)
        }
        # An `await` yields too, but an asynchronous generator wraps what it yields itself.
        is_async = code.co_flags & CO_ASYNC_GENERATOR
        self.yields = [
            second.offset
            for first, second in pairwise(instructions)
            if second.opname == "YIELD_VALUE"
            and (not is_async or "ASYNC_GEN_WRAP" in first.opname + first.argrepr)
        ]
        exits = {
            first.offset for first, second in pairwise(instructions) if second.opname == "WITH_EXCEPT_START"
        }
        # A `with` block is the code whose exceptions reach the handler that calls its `__exit__`.
        self._blocks: dict[int, CallSite] = {}
        for site in (site for site in self.all if site.method == WITH):
            outer = self._handlers(site.start)
            later = (entry.target for entry in self._entries if entry.start >= site.end)
            handler = next((target for target in later if target in exits and target not in outer), None)
            if handler is not None:
                self._blocks[handler] = site

    def at(self, offset: int) -> CallSite | None:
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
def sites_of(code: CodeType) -> CallSites:
    return CallSites(code)


def may_have_sites(code: CodeType) -> bool:
    """A quick test that spares most functions the disassembly."""
    return bool(code.co_exceptiontable) or not _METHODS.isdisjoint(code.co_names)


def c_call_at(code: CodeType, offset: int) -> str | None:
    """The name of the call that may block inside C which a frame at this offset is making."""
    if code.co_qualname == f"_BaseExitStack.{ENTER_CONTEXT}":
        return WITH
    site = sites_of(code).at(offset) if may_have_sites(code) else None
    return site.method if site else None


def passes_on(code: CodeType, offset: int) -> bool:
    """Whether the call at this offset hands all of the function's arguments to a callable that it was given.

    That is `view(request)`, `self.get_response(request)` or `await call_next(request)`, but not
    `json.load(file)`.
    """
    if len(code.co_code) > _MAX_FORWARDER_BYTES or not (code.co_argcount or code.co_flags & CO_VARARGS):
        return False
    stack: list[Expression | None] = []
    call: Expression | None = None
    for instruction in dis.get_instructions(code):
        name = instruction.opname
        if instruction.offset > offset and not (name == "CALL" and code.co_code[offset] == _PRECALL):
            break
        if name == "CALL_FUNCTION_EX" and instruction.offset == offset:
            return bool(code.co_flags & CO_VARARGS and code.co_flags & CO_VARKEYWORDS)
        _apply(instruction, stack, ())
        if name == "CALL":
            call = stack[-1] if stack else None
            if instruction.offset >= offset:
                break
        elif name not in _AWAITING:
            call = None
    if not call or call[-1].kind != "call":
        return False
    *callee, (_, arguments) = call
    if len(callee) > (2 if callee[0] == ("local", "self") else 1):
        return False
    parameters = [
        each for each in code.co_varnames[: code.co_argcount] if each not in ("self", callee[0].value)
    ]
    return bool(parameters) and list(arguments) == [(ExpressionStep("local", each),) for each in parameters]


def spell(expression: Expression) -> str:
    """`self.locks[...]`: names from the code, and never a value."""
    signs = {"item": "[...]", "call": "(...)", "remainder": "...", "constant": "..."}
    return "".join(
        f".{step.value}" if step.kind == "attribute" else signs.get(step.kind) or step.value
        for step in expression
    )


def _names(instruction: dis.Instruction) -> tuple[str, ...]:
    value = instruction.argval
    return value if isinstance(value, tuple) else (value,)


def _find_sites(
    instructions: list[dis.Instruction], constants: tuple[Any, ...]
) -> tuple[list[CallSite], list[Expression | None]]:
    """Also what each `return` gives."""
    returns: list[Expression | None] = []
    keywords: tuple[str, ...] = ()
    sites = []
    stack: list[Expression | None] = []
    calls: dict[object, tuple[str, Expression | None]] = {}  # a call starts where its callee does
    entering: tuple[str, Expression | None] | None = None
    for index, instruction in enumerate(instructions):
        name, value = instruction.opname, instruction.argval
        place = instruction.positions and (instruction.positions.lineno, instruction.positions.col_offset)
        start, end = instruction.offset, instructions[min(index + 1, len(instructions) - 1)].offset
        if instruction.is_jump_target:
            stack.clear()
        top = stack[-1] if stack else None
        if name in ("BEFORE_WITH", "BEFORE_ASYNC_WITH"):
            sites.append(CallSite(WITH, top, start, end))
        elif name in ("RETURN_VALUE", "RETURN_CONST"):
            returns.append(top if name == "RETURN_VALUE" else None)
        elif name == "LOAD_SPECIAL" and "exit" in instruction.argrepr:  # from 3.14, `with` is a plain call
            entering = WITH, top
        elif name in ("LOAD_ATTR", "LOAD_METHOD") and value in _METHODS:
            calls[place] = value, top
        elif name in ("LOAD_GLOBAL", "LOAD_NAME") and value == "sleep":
            calls[place] = value, None
        elif name in ("CALL", "CALL_KW") and (call := entering or calls.pop(place, None)):
            before = instructions[index - 1]  # 3.11 makes a warmed-up call to C from PRECALL
            sites.append(CallSite(*call, before.offset if before.opname == "PRECALL" else start, end))
            entering = None
        if name == "KW_NAMES":  # before 3.13
            keywords = constants[instruction.arg or 0]
        _apply(instruction, stack, keywords)
        keywords = () if name == "CALL" else keywords
    return sites, returns


def _apply(instruction: dis.Instruction, stack: list[Expression | None], keywords: tuple[str, ...]) -> None:
    """Follows the few instructions that make a plain path to an object. Any other forgets the stack."""
    name, value = instruction.opname, instruction.argval
    if name == "STORE_FAST_LOAD_FAST":
        stack[:] = [(ExpressionStep("local", value[1]),)]
    elif name.startswith("LOAD_FAST") or name == "LOAD_DEREF":
        stack += [(ExpressionStep("local", each),) for each in _names(instruction)]
    elif name in ("LOAD_GLOBAL", "LOAD_NAME"):
        stack.append((ExpressionStep("global", value),))
    elif name in ("LOAD_CONST", "LOAD_SMALL_INT"):
        stack.append((ExpressionStep("constant", value),))
    elif name in ("LOAD_ATTR", "LOAD_METHOD") and stack:
        stack[-1] = stack[-1] and (*stack[-1], ExpressionStep("attribute", value))
    elif (kind := _OPERATORS.get((name, instruction.argrepr))) and len(stack) > 1:
        right, left = stack.pop(), stack.pop()
        stack.append(right and left and (*left, ExpressionStep(kind, right)))
    elif (name, value) == ("COPY", 1) and stack:
        stack.append(stack[-1])
    elif name in ("CALL", "CALL_KW") and len(stack) > (count := value + (name == "CALL_KW")):
        callee, *arguments = stack[-count - 1 :]
        if name == "CALL_KW":
            keywords = (arguments.pop() or (ExpressionStep("constant", ()),))[0].value
        positional = tuple(each or () for each in arguments[: value - len(keywords)])
        stack[-count - 1 :] = [callee and (*callee, ExpressionStep("call", positional))]
    elif name not in ("PUSH_NULL", "PRECALL", "KW_NAMES"):
        stack.clear()
