"""Computing a derived column of numbers, such as log(x) or I(a / b), from its steps."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from service.design.columns.schema import Derived, Schema
from service.runtime.errors import RowError, quote
from solvers.linalg.arrays import Floats, Mask, densify


class Operation(NamedTuple):
    compute: np.ufunc
    onnx: str
    # Whether finite arguments can give infinity, which a later step might hide.
    has_poles: bool = False


OPERATIONS = {
    "+": Operation(np.add, "Add"),
    "-": Operation(np.subtract, "Sub"),
    "*": Operation(np.multiply, "Mul"),
    "/": Operation(np.divide, "Div", has_poles=True),
    "^": Operation(np.power, "Pow", has_poles=True),
    "max": Operation(np.maximum, "Max"),
    "negative": Operation(np.negative, "Neg"),
    "abs": Operation(np.abs, "Abs"),
    "sqrt": Operation(np.sqrt, "Sqrt"),
    "log": Operation(np.log, "Log", has_poles=True),
    "log1p": Operation(np.log1p, "Log1p", has_poles=True),
}


def run(derived: Derived, feature: Callable[[int], Any], apply: Callable[..., Any]) -> Any:
    """`apply` takes an operation and its arguments. A malformed list raises an exception."""
    stack: list[Any] = []
    for left, step in enumerate(derived.steps, 1 - len(derived.steps)):
        if not isinstance(step, str):
            stack.append(step)
        elif step[0] == "$":
            stack.append(feature(int(step[1:])))
        else:
            operation = OPERATIONS[step]
            last = stack.pop()
            binary = operation.compute.nin == 2
            result = apply(operation, stack.pop(), last) if binary else apply(operation, last)
            if operation.has_poles and left:  # Infinity times zero is NaN, which spreads.
                result = apply(OPERATIONS["+"], result, apply(OPERATIONS["*"], result, 0.0))
            stack.append(result)
    [result] = stack
    return result


def computed(derived: Derived, values: Floats) -> Floats:
    """Not finite outside a function's domain. The caller tells NumPy not to warn of that."""
    if len(derived.steps) == 1:
        return values[:, int(str(derived.steps[0])[1:])]
    result: Floats = run(derived, values.T.__getitem__, _applied)
    return result


def _applied(operation: Operation, *arguments: Any) -> Any:
    return operation.compute(*arguments)


def gaps_in(derived: Derived, values: Floats) -> Mask:
    return np.asarray(np.isnan(values[:, derived.sources]).any(axis=1))


def with_derived(schema: Schema, values: Floats) -> Floats:
    """The features and then the derived numbers, each at its position. Other columns are zero.

    The caller tells NumPy not to warn.
    """
    if not schema.derived:
        return values
    features, first = len(schema.features), len(schema.features) + len(schema.extras)
    wide = np.zeros((values.shape[0], first + len(schema.derived)), order="F")
    wide[:, :features] = densify(values)[:, :features]
    for position, derived in enumerate(schema.derived, first):
        if derived.part is None:
            column = computed(derived, wide)
            if schema.imputes:  # Only a gap may be NaN, since what is NaN gets filled.
                column = np.where(gaps_in(derived, wide), np.nan, np.fmin(column, np.inf))
            wide[:, position] = column
    return wide


@np.errstate(all="ignore")
def outside_domains(
    schema: Schema, values: Floats, among: Mask | None = None, *, remedy: str | None
) -> Mask | None:
    """The rows that some function cannot take, if any. With a `remedy`, the first is refused."""
    found, values = None, densify(values) if schema.derived else values
    for derived in schema.derived:
        if len(derived.steps) == 1 or (finite := np.isfinite(computed(derived, values))).all():
            continue
        rows = ~finite & ~gaps_in(derived, values) & (True if among is None else among)
        if rows.any() and remedy is not None:
            row, names = int(rows.argmax()), [schema.features[j] for j in derived.sources]
            pairs = zip(names[:5], values[row, derived.sources], strict=False)
            where = " and ".join(f"{quote(name)} is {value:g}" for name, value in pairs)
            detail = f"{quote(derived.name)} has no finite value where {where}. {remedy}"
            raise RowError("outside_domain", row, detail, names[-1])
        found = rows if found is None else found | rows
    return found
