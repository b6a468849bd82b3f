"""What the pieces of a formula mean, before any column is known."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, NamedTuple, Self, TypeAlias

from service.design.columns.schema import CALENDAR_PARTS
from service.design.language.grammar import invalid, tree_of
from service.design.terms.fourier import MAX_PAIRS
from service.design.terms.powers import MAX_DEGREE
from service.design.terms.spline import MAX_DF
from service.runtime.errors import UnusableError, listing, quote, suggestion


class Column(NamedTuple):
    name: str


# Arithmetic in postfix order: columns, constants, and the names of operations.
Steps: TypeAlias = tuple[Column | float | str, ...]

_ARITHMETIC = ("log", "log1p", "sqrt", "abs")
# Each function's parameters after the first, with the largest value of those that are counts.
_PARAMETERS: dict[str, dict[str, int | None]] = {
    **{name: {} for name in ("I", *_ARITHMETIC, *CALENDAR_PARTS)},
    "hinge": {"knot": None},
    "poly": {"degree": MAX_DEGREE},
    "spline": {"df": MAX_DF},
    "fourier": {"period": None, "pairs": MAX_PAIRS},
    "C": {"baseline": None},
}
_FOREIGN = {"ns": "spline", "bs": "spline", "cr": "spline", "factor": "C", "as.factor": "C"}


@dataclass(frozen=True)
class Variable:
    """What a formula multiplies. Two are the same if they differ only in spelling."""

    steps: Steps
    # What is made of the steps' result, such as "spline", if anything is.
    function: str = ""
    numbers: tuple[float, ...] = ()
    baseline: str | None = field(default=None, compare=False)
    # How its columns' names start, and where it was written.
    name: str = field(default="", compare=False)
    position: int | None = field(default=None, compare=False)

    @staticmethod
    def of(column: str) -> "Variable":
        return Variable((Column(column),), name=column)

    @property
    def columns(self) -> list[str]:
        return [step.name for step in self.steps if isinstance(step, Column)]

    @property
    def column(self) -> str | None:
        """Its argument, if that is a column as it stands."""
        return self.columns[0] if len(self.steps) == 1 else None

    @property
    def width(self) -> int:
        """How many columns it makes. A category counts as one."""
        return int(self.numbers[-1]) * (1 + (self.function == "fourier")) if self.numbers else 1

    @property
    def within(self) -> list["Variable"]:
        """Those whose columns it holds, as poly(x, 3) holds x. It is the last."""
        if self.function != "poly":
            return [self]
        lower = [replace(self, numbers=(float(k),)) for k in range(2, int(*self.numbers))]
        return [replace(self, function="", numbers=()), *lower, self]

    def respelled(self, spelling: Callable[[str], str]) -> Self:
        steps = tuple(Column(spelling(s.name)) if isinstance(s, Column) else s for s in self.steps)
        found = replace(self, steps=steps)
        if found.column and self.function in ("", "poly", "C"):
            return replace(found, name=found.column)
        return found


class Chain(NamedTuple):
    """Operands, each with the operator before it. The first has + or -."""

    links: tuple[tuple[str, "Node"], ...]


# An integer is the intercept, 1, or its absence, 0. None is the dot.
Node: TypeAlias = Chain | Variable | int | None


@dataclass(frozen=True)
class Parsed:
    target: str
    log_target: bool
    terms: Node
    absorb: tuple[str, ...]

    @property
    def variables(self) -> list[Variable]:
        return [leaf for leaf in leaves(self.terms) if isinstance(leaf, Variable)]

    @property
    def has_dot(self) -> bool:
        return None in leaves(self.terms)

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(name for each in self.variables for name in each.columns))


def leaves(node: Node) -> Iterator[Variable | int | None]:
    if isinstance(node, Chain):
        for _, operand in node.links:
            yield from leaves(operand)
    else:
        yield node


@lru_cache(maxsize=16)
def parse(text: str) -> Parsed:
    left, right, *rest = tree_of(text).children
    logged = left.data == "call" and left.children[0] == "log" and len(left.children) == 2
    target = left.children[1] if logged else left
    if target.data != "column":
        raise _fault(left, "the target must be a column, or log() of one.")
    absorbed = rest[0].children if rest and rest[0].data == "sum" else rest
    for node in absorbed:
        if node != "+" and getattr(node, "data", None) != "column":
            raise _fault(node, "after | come only columns, joined by +, such as unit + year.")
    absorb = tuple(map(_name, absorbed[::2]))
    return Parsed(_name(target), logged, _terms(right, text), absorb)


def _start(node: Any) -> int:
    return int(getattr(node, "meta", node).start_pos)


def _fault(node: Any, detail: str) -> UnusableError:
    return invalid(_start(node), detail)


def _name(node: Any) -> str:
    name = str(node.children[0])
    return name[1:-1].replace("\\`", "`") if name.startswith("`") else name


def _links(node: Any) -> Iterator[tuple[Any, Any]]:
    """Each operand of a chain with the operator before it, which for the first may be None."""
    parts = [None] * (len(node.children) % 2) + node.children
    return zip(parts[::2], parts[1::2], strict=True)


def _terms(node: Any, text: str) -> Node:
    match node.data:
        case "brackets":
            return _terms(node.children[0], text)
        case "dot":
            return None
        case "column" | "call":
            return _variable(node, text)
        case "number" if float(node.children[0]) in (0, 1):
            return int(float(node.children[0]))
        case "number" | "text":
            raise _fault(node, "a term is a column, or 0 or 1. Put a column's name in backticks.")
        case "power":
            detail = "^ works only inside I(). For x and its square, write poly(x, 2)."
            raise _fault(node.children[1], detail)
    links = []
    for operator, operand in _links(node):
        if operator == "/":
            raise _fault(operator, "/ works only inside I(). To nest b in a, write a + a:b.")
        links.append((str(operator or "+"), inner := _terms(operand, text)))
        if node.data in ("product", "interaction") and {0, 1} & {*leaves(inner)}:
            raise _fault(operand, "0 and 1 cannot be multiplied. For arithmetic, use I().")
    return Chain(tuple(links))


def _variable(node: Any, text: str) -> Variable:
    function, argument, numbers, baseline = "", node, list[float](), None
    if node.data == "call" and node.children[0] not in ("I", "hinge", *_ARITHMETIC):
        function, argument, others = _call(node)
        if function == "C":
            baseline = _level(others["baseline"]) if others else None
        else:
            numbers = [_parameter(function, *item) for item in others.items()]
        if function in ("C", *CALENDAR_PARTS) and argument.data != "column":
            inner = _variable(argument, text) if argument.data == "call" else None
            if function != "C" or inner is None or inner.function not in CALENDAR_PARTS:
                raise _fault(argument, f"{function}() takes a column as it stands.")
            return replace(inner, baseline=baseline)
        if function == "poly" and numbers == [1]:
            function, numbers, node = "", [], argument
    named = argument if function == "poly" else node
    written = text[named.meta.start_pos : named.meta.end_pos]
    if function in ("", "poly") and named.data not in ("call", "column"):
        written = f"I({written})"
    steps = tuple(_steps(argument))
    variable = Variable(steps, function, tuple(numbers), baseline, written, _start(node))
    if not variable.columns:
        raise _fault(node, f"{quote(written)} uses no column.")
    return variable


def _call(node: Any) -> tuple[str, Any, dict[str, Any]]:
    """The function, its first argument, and the others in the order of its parameters."""
    function, arguments = str(node.children[0]), node.children[1:]
    if function not in _PARAMETERS:
        known = [*_PARAMETERS]
        hint = suggestion(_FOREIGN.get(function, function.removeprefix("np.")), known)
        detail = f"there is no function {quote(function)}.{hint} There are {listing(known)}."
        raise _fault(node, detail)
    names = ["x", *_PARAMETERS[function]]
    given = dict(zip(names, (a for a in arguments if a.data != "keyword"), strict=False))
    given |= {str(a.children[0]): a.children[1] for a in arguments if a.data == "keyword"}
    needed = {"x"} if function == "C" else {*names}
    if len(given) < len(arguments) or not needed <= given.keys() <= {*names}:
        raise _fault(node, f"write {function}({', '.join(names)}).")
    return function, given["x"], {name: given[name] for name in names[1:] if name in given}


def _constant(node: Any) -> float:
    sign = 1.0
    if node.data == "signed":
        sign, node = -1.0 if node.children[0] == "-" else 1.0, node.children[1]
    if node.data != "number" or not math.isfinite(number := float(node.children[0])):
        raise _fault(node, "a number should stand here.")
    return sign * number


def _parameter(function: str, name: str, node: Any) -> float:
    number, most = _constant(node), _PARAMETERS[function][name]
    if most is not None and number not in range(1, most + 1):
        raise _fault(node, f"{function}'s {name} must be a whole number from 1 to {most}.")
    if number <= 0:
        raise _fault(node, f"{function}'s {name} must be above 0.")
    return number


def _level(node: Any) -> str:
    if node.data == "text":
        return str(node.children[0])[1:-1]
    return _name(node) if node.data == "column" else f"{_constant(node):.15g}"


def _steps(node: Any) -> Iterator[Column | float | str]:
    match node.data:
        case "column":
            yield Column(_name(node))
        case "number":
            yield _constant(node)
        case "brackets":
            yield from _steps(node.children[0])
        case "signed":
            yield from _steps(node.children[1])
            yield from ["negative"] * (node.children[0] == "-")
        case "sum" | "product" | "power":
            for operator, operand in _links(node):
                yield from _steps(operand)
                yield from [str(operator).replace("**", "^")] if operator else ()
        case "call":
            function, argument, others = _call(node)
            yield from _steps(argument)
            if function == "hinge":
                yield from (_constant(others["knot"]), "-", 0.0, "max")
            elif function in _ARITHMETIC:
                yield function
            elif function != "I":
                raise _fault(node, f"{function}() makes several terms, so it cannot be nested.")
        case _:
            raise _fault(node, "arithmetic takes only columns, numbers, functions and + - * / ^.")
