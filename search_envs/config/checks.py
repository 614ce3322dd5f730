"""Validators for settings and parameters.

A validator is called as `validator(name, value)`. It returns the value in a canonical type, or
raises a `ValueError` that states the name, the expected values and the actual value.
"""

import difflib
import math
import numbers
import reprlib
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, NoReturn

import numpy as np

type Validator = Callable[[str, Any], Any]


def raise_invalid_value(name: str, expected: str, value: Any) -> NoReturn:
    """Raise `ValueError("<name> must be <expected>, not <value>")`, abbreviating `value`."""
    raise ValueError(f"{name} must be {expected}, not {reprlib.repr(value)}")


def require_known_names(
    names: Iterable[Any], known: Collection[str], category: str, owner: str
) -> None:
    """Check that every name is known.

    Args:
        names: The names to check.
        known: The valid names.
        category: What the names denote, such as "setting".
        owner: What they belong to, such as an env id.

    Raises:
        ValueError: For the first unknown name, with the closest valid one.
    """
    for name in names:
        if name not in known:
            raise ValueError(format_unknown_name(name, known, category, owner))


def format_unknown_name(name: Any, known: Collection[str], category: str, owner: str) -> str:
    """Return the message that `require_known_names` raises for `name`."""
    matches = difflib.get_close_matches(str(name), known, n=1)
    hint = f" Did you mean {matches[0]!r}?" if matches else ""
    return f"{owner} has no {category} {name!r}.{hint} Allowed: {', '.join(known) or 'none'}."


def is_integer(value: Any) -> bool:
    """Return whether `value` is a Python or NumPy integer, and not a bool."""
    return isinstance(value, numbers.Integral) and not isinstance(value, bool)


def is_sequence(value: Any) -> bool:
    """Return whether `value` is a sequence or an array with an axis, and not a string."""
    if isinstance(value, np.ndarray):
        return value.ndim > 0
    return isinstance(value, Sequence) and not isinstance(value, str | bytes)


def whole(low: int, high: int) -> Validator:
    """Return a validator for an integer from `low` to `high`, both inclusive."""

    def validate_integer(name: str, value: Any) -> int:
        if not (is_integer(value) and low <= value <= high):
            raise_invalid_value(name, f"an integer from {low:,} to {high:,}", value)
        return int(value)

    return validate_integer


def number(low: float, high: float = math.inf, *, above: bool = False) -> Validator:
    """Make a validator for a real number.

    Args:
        low: The lower bound.
        high: The upper bound, inclusive.
        above: Whether `low` itself is excluded.

    Returns:
        A validator that returns a float. It reads "inf", as stored in JSON, as infinity.
    """
    expected = f"a number {'above' if above else 'of at least'} {low:g}"
    expected += f" and at most {high:g}" if high < math.inf else ""

    def validate_number(name: str, value: Any) -> float:
        if isinstance(value, str) and value == "inf":
            value = math.inf
        is_real = isinstance(value, numbers.Real) and not isinstance(value, bool)
        if not (is_real and low <= value <= high) or (above and value == low):
            raise_invalid_value(name, expected, value)
        return float(value)

    return validate_number


chance = number(0, 1)
"""The validator for a probability."""
validate_seed = whole(0, 2**64 - 1)


def make_choice_validator(*choices: str) -> Validator:
    """Return a validator that accepts only the strings `choices`."""

    def validate_choice(name: str, value: Any) -> str:
        if not (isinstance(value, str) and value in choices):
            raise_invalid_value(name, " or ".join(map(repr, choices)), value)
        return value

    return validate_choice


def validate_bool(name: str, value: Any) -> bool:
    """Return `value` as a bool; raise `ValueError` naming `name` if it has another type."""
    if not isinstance(value, bool | np.bool_):
        raise_invalid_value(name, "True or False", value)
    return bool(value)


def allow_none(validator: Validator) -> Validator:
    """Return a validator that accepts None, and passes other values to `validator`."""
    return lambda name, value: None if value is None else validator(name, value)


def make_tuple_validator(**fields: Validator) -> Validator:
    """Return a validator for a tuple with one item per keyword, such as (row, column)."""

    def validate_tuple(name: str, value: Any) -> tuple[Any, ...]:
        if not (is_sequence(value) and len(value) == len(fields)):
            raise_invalid_value(name, f"({', '.join(fields)})", value)
        pairs = zip(fields.items(), value, strict=True)
        return tuple(validator(f"{field} in {name}", item) for (field, validator), item in pairs)

    return validate_tuple


def make_sequence_validator(validator: Validator, min_length: int, max_length: int) -> Validator:
    """Return a validator for `min_length` to `max_length` items that each pass `validator`."""

    def validate_sequence(name: str, value: Any) -> tuple[Any, ...]:
        if not (is_sequence(value) and min_length <= len(value) <= max_length):
            length = f"{min_length} to {max_length:,}" if min_length < max_length else max_length
            raise_invalid_value(name, f"a list of length {length}", value)
        return tuple(validator(f"{name}[{index}]", item) for index, item in enumerate(value))

    return validate_sequence


def make_range_validator(low: int, high: int) -> Validator:
    """Make a validator for an integer or an inclusive (min, max) range.

    Args:
        low: The smallest valid integer.
        high: The largest valid integer.

    Returns:
        A validator that always returns (min, max).
    """
    validate_bound = whole(low, high)
    validate_pair = make_tuple_validator(min=validate_bound, max=validate_bound)

    def validate_range(name: str, value: Any) -> tuple[int, int]:
        minimum, maximum = (
            validate_pair(name, value) if is_sequence(value) else (validate_bound(name, value),) * 2
        )
        if minimum > maximum:
            raise_invalid_value(name, "(min, max) in that order", value)
        return minimum, maximum

    return validate_range
