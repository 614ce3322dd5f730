"""Parses policy strings such as "robust(alpha=2)", for the library and the command line alike."""

import ast
import contextlib
import re
import tomllib
from pathlib import Path
from typing import Any

_CALL_PATTERN = re.compile(r"([\w.:-]+)\((.*)\)")


def parse_value(text: str) -> Any:
    """Return the Python or TOML literal in `text`, such as 3, inf, true or 12,20; else `text`."""
    with contextlib.suppress(ValueError, SyntaxError, TypeError):
        return ast.literal_eval(text.strip())
    with contextlib.suppress(tomllib.TOMLDecodeError):
        return tomllib.loads(f"value = {text}")["value"]
    return text


def parse_policy(policy: Any) -> tuple[Any, dict[str, Any]]:
    """Split a policy string into its name and its parameters. Nothing in it is evaluated.

    Args:
        policy: Any policy. Only a string of the form "name(key=value, ...)" that is not an existing
            directory has parameters.

    Returns:
        The name, or else `policy` unchanged, and the parameters by key.

    Raises:
        ValueError: If the parentheses hold anything but keyword arguments with distinct keys.
    """
    match = _CALL_PATTERN.fullmatch(policy) if isinstance(policy, str) else None
    if match is None or Path(policy).is_dir():
        return policy, {}
    with contextlib.suppress(SyntaxError):
        match ast.parse(f"_({match[2]})", mode="eval").body:
            case ast.Call(func=ast.Name(), args=[], keywords=keywords):
                parameters = {
                    item.arg: parse_value(ast.unparse(item.value)) for item in keywords if item.arg
                }
                if len(parameters) == len(keywords):
                    return match[1], parameters
    raise ValueError(f"parameters are written as name(key=value, key=value), not {policy!r}")
