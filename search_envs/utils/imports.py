"""Importing a module or attribute that a user names."""

import importlib
import os
import pkgutil
import sys
from typing import Any


def import_by_name(name: str) -> Any:
    """Import `"module"` or `"module:attribute"`. Never call this with a name from a data file.

    The working directory is added to `sys.path` and stays there, so that worker processes find the
    module too.

    Args:
        name: The dotted module name, optionally followed by a colon and an attribute.

    Returns:
        The module or the attribute.

    Raises:
        ValueError: If the import fails or the attribute does not exist.
    """
    directory = os.getcwd()  # noqa: PTH109
    if name.partition(":")[0] not in sys.modules and directory not in sys.path:
        sys.path.insert(0, directory)
    importlib.invalidate_caches()
    try:
        return pkgutil.resolve_name(name if ":" in name else f"{name}:")
    except (ImportError, AttributeError) as error:
        raise ValueError(f"cannot import {name!r}: {error}") from error
