"""Read from a running function's bytecode where it is, and which variables it may yet need."""

import dis
import inspect
import re
from bisect import bisect_right
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from types import CodeType, FrameType

_ACCESS = re.compile(r"(LOAD|STORE|DELETE)_(?:FAST|DEREF|CLOSURE|CLASSDEREF|FROM_DICT_OR_DEREF)")
_NEVER_GOES_ON = (
    *("JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT"),
    *("RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE"),
)
_READ_ALL = ("locals", "eval", "exec")
_READ_ALL_IF_BARE = ("vars", "dir")


def place_of(frame: FrameType) -> int:
    """Which instruction it is at. On Python 3.12, `f_lasti` moves within one as that gets hot."""
    return bisect_right(_instructions(frame.f_code), frame.f_lasti, key=lambda one: one.offset) - 1


def begins_a_for(frame: FrameType) -> bool:
    """Whether a `for` or a `yield from` asks for an iterator, and not a call such as `zip`."""
    instruction = _instructions(frame.f_code)[place_of(frame)]
    return instruction.opname in ("GET_ITER", "GET_YIELD_FROM_ITER")


def loop_variable(frame: FrameType) -> str | None:
    """Of the `for` statement that is asking for its next item, if that has a single one."""
    instructions, place = _instructions(frame.f_code), place_of(frame)
    if instructions[place].opname != "FOR_ITER":
        return None
    first = next(one for one in instructions[place + 1 :] if one.opname != "EXTENDED_ARG")
    return next((name for is_read, name in _accesses(first) if not is_read), None)


def live_variables(frame: FrameType) -> frozenset[str]:
    """Those that some path from the next instruction reads before it assigns them.

    In a `for` statement, that is from the top of its body. A batch or a loss is not among them.
    """
    return _live_from(frame.f_code, place_of(frame) + 1, _reads_of_all_locals(frame))


def may_hide_errors(frame: FrameType) -> bool:
    """Whether the function could find a variable unassigned, and go on: by `try` or `locals()`."""
    instructions = _instructions(frame.f_code)
    handlers = (b for a, b in pairwise(instructions) if a.opname == "PUSH_EXC_INFO")
    has_try = any(first.opname != "WITH_EXCEPT_START" for first in handlers)
    return has_try or "suppress" in frame.f_code.co_names or bool(_reads_of_all_locals(frame))


def reads_attribute(frame: FrameType, name: str) -> bool:
    return any(
        one.opname == "LOAD_ATTR" and one.argval == name for one in _instructions(frame.f_code)
    )


@lru_cache(maxsize=64)
def _live_from(code: CodeType, start: int, reads_of_all: frozenset[int]) -> frozenset[str]:
    variables = frozenset((*code.co_varnames, *code.co_cellvars, *code.co_freevars))
    accesses = _outside_comprehensions(code)
    successors = list(_successors(code))

    def is_live(variable: str) -> bool:
        waiting, seen = [start], {start}
        while waiting:
            place = waiting.pop()
            is_read = next((read for read, name in accesses[place] if name == variable), None)
            if is_read or place in reads_of_all:
                return True
            if is_read is None:
                waiting += successors[place] - seen
                seen |= successors[place]
        return False

    return frozenset(filter(is_live, variables))


def _reads_of_all_locals(frame: FrameType) -> frozenset[int]:
    """The places of `locals()` and its kin. Not so `vars(args)`, or an `eval` of the user's own."""
    found = set()
    for place, (one, after) in enumerate(pairwise(_instructions(frame.f_code))):
        if one.opname == "LOAD_GLOBAL" and one.argval not in frame.f_globals:
            has_arguments = "NULL" in one.argrepr and after.opname not in ("PRECALL", "CALL")
            if one.argval in _READ_ALL or (one.argval in _READ_ALL_IF_BARE and not has_arguments):
                found.add(place)
    return frozenset(found)


def _outside_comprehensions(code: CodeType) -> list[list[tuple[bool, str]]]:
    """The accesses of each instruction, but for those to a comprehension's own variables.

    From Python 3.12, a comprehension borrows the function's variable of the same name, and puts
    its value back after its `for`.
    """
    instructions = _instructions(code)
    accesses = [list(_accesses(one)) for one in instructions]
    if code.co_flags & inspect.CO_COROUTINE:  # an `async for` has no FOR_ITER
        return accesses
    for start, borrowing in enumerate(instructions):
        if borrowing.opname != "LOAD_FAST_AND_CLEAR" or not accesses[start]:
            continue
        name = borrowing.argval
        end = next(one.argval for one in instructions[start:] if one.opname == "FOR_ITER")
        for place in range(start, len(instructions)):
            if instructions[place].offset < end:
                accesses[place] = [access for access in accesses[place] if access[1] != name]
            elif (False, name) in accesses[place]:
                accesses[place].remove((False, name))
                break
    return accesses


def _accesses(instruction: dis.Instruction) -> Iterator[tuple[bool, str]]:
    """Whether each one reads, and its variable. From Python 3.13 an instruction may have two."""
    names = instruction.argval if isinstance(instruction.argval, tuple) else [instruction.argval]
    for action, name in zip(_ACCESS.findall(instruction.opname), names, strict=False):
        yield action != "STORE", name


def _successors(code: CodeType) -> Iterator[set[int]]:
    instructions = _instructions(code)
    places = {one.offset: place for place, one in enumerate(instructions)}
    handlers = dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
    for place, one in enumerate(instructions):
        found = {places[h.target] for h in handlers if h.start <= one.offset < h.end}
        if one.opcode in dis.hasjrel:
            found.add(places[one.argval])
        if one.opname not in _NEVER_GOES_ON and place + 1 < len(instructions):
            found.add(place + 1)
        yield found


@lru_cache(maxsize=64)
def _instructions(code: CodeType) -> list[dis.Instruction]:
    return list(dis.get_instructions(code))
