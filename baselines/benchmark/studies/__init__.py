"""Reproductions of the papers' experiments.

A study is a module of this package that defines `run_study`. `search-bench reproduce <name>` calls
that function, and `search-bench list` shows the first line of the module's docstring. Modules
whose names start with "_" are helpers.
"""

import pkgutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from baselines.benchmark.plots import save_figure
from baselines.storage.json_files import write_json


def list_studies() -> list[str]:
    """Return the names of the studies, without importing them."""
    return [
        module.name for module in pkgutil.iter_modules(__path__) if not module.name.startswith("_")
    ]


def write_study(
    output_directory: Path, name: str, content: Mapping[str, Any], figure: Figure
) -> None:
    """Write a study's results as `<name>.json`, with a format version, and `<name>.png`.

    Args:
        output_directory: An existing directory.
        name: The study's name.
        content: JSON values, arrays and dataclasses. A dataclass's field names become keys.
        figure: The study's plot.
    """
    save_figure(figure, output_directory / f"{name}.png")
    write_json(output_directory / f"{name}.json", f"{name} study", content, indent=1)
