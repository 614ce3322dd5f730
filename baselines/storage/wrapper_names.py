"""The names under which results and run directories record wrappers."""

import functools
import sys
from collections.abc import Sequence
from typing import Any


def format_wrapper_name(wrapper: Any) -> str:
    """Return "module:Class" for `wrapper`, with a partial's arguments; a string is unchanged."""
    if isinstance(wrapper, str):
        return wrapper
    if isinstance(wrapper, functools.partial):
        keywords = [f"{name}={value!r}" for name, value in wrapper.keywords.items()]
        arguments = ", ".join([*map(repr, wrapper.args), *keywords])
        return f"{format_wrapper_name(wrapper.func)}({arguments})"
    named = wrapper if hasattr(wrapper, "__qualname__") else type(wrapper)
    return f"{named.__module__}:{named.__qualname__}"


def contains_wrappers(names: Sequence[str], required_names: Sequence[str]) -> bool:
    """Return whether `required_names` is a subsequence of `names`, ignoring re-exports."""
    remaining = map(_canonicalize_name, names)
    return all(_canonicalize_name(name) in remaining for name in required_names)


def _canonicalize_name(name: str) -> str:
    """Return the class's name in its defining module, if already imported. Imports nothing."""
    module, _, attribute = name.partition(":")
    wrapper = vars(sys.modules[module]).get(attribute) if module in sys.modules else None
    return format_wrapper_name(wrapper) if isinstance(wrapper, type) else name
