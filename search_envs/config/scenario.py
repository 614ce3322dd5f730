"""Scenarios: TOML files of settings, in which paths are relative to the file.

A file is UTF-8 or UTF-16, and may state its format as `version = 1`. It cannot name Python code:
`planner` and `rivals` take built-in planners and run directories, and `module:attribute` is
rejected. Results and run directories store every setting with its maps in full, so they do not need
the file. A path in stored settings is rejected and never opened.

The precedence, lowest first, is: the id's defaults, a training preset, the scenario, settings given
by name, and a variant's settings.

- A variant's `scenario` replaces the common scenario entirely. Settings given by name still
  override it.
- Tables merge: `--set truth.stay_weight=2` keeps the rest of the file's `truth`, and `--set
  truth=None` removes it.
- A setting replaces its equivalent in other units at a lower level, and both at one level are
  rejected. The pairs are `duration` and `horizon`; `endurance` and `battery` (`horizon` on an id
  without a battery); `drones` and `n_agents`; `current` and `drift`; `target_speed` and
  `stay_weight`; and `pod` and `visibility`.
- A map that replaces a last known position removes its `spread`. A georeferenced file also removes
  the old prior's `bounds`.
- Envs ignore the options that only `search-plan` uses: `altitude`, `max_altitude`, `elevation`,
  `autopilot`, `acceleration`, `reserve`, `sorties`, `swap_time`, `start`, `max_waypoints`,
  `return_to_base`, `planner`, `rivals`, `effort`, `seed` and `routes`.
"""

import os
import re
import tomllib
from pathlib import Path, PureWindowsPath
from typing import Any

from search_envs.config.checks import format_unknown_name, raise_invalid_value
from search_envs.config.maps.reading import READERS
from search_envs.grid_files.table import read_text
from search_envs.utils.files import is_path

VERSION = 1
_FILE_SUFFIXES = (*READERS, ".geojson", ".json", ".kml", ".kmz", ".nc", ".gpx", ".toml")
_PLANNER_KEYS = ("planner", "rivals")
_SHIPPED_DIRECTORY = Path(__file__).parent.parent / "scenarios"


def list_shipped_scenarios() -> list[str]:
    """Return the names of the scenarios in the package, sorted."""
    return sorted(path.stem for path in _SHIPPED_DIRECTORY.glob("*.toml"))


def read_scenario(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Read a scenario, without validating its settings.

    Args:
        path: A TOML file, or the name of a shipped scenario.

    Returns:
        Values by setting name. Paths are absolute.

    Raises:
        ValueError: If the file is unreadable, empty, of another version, or names Python code.
    """
    file = _find_scenario(path)
    label = f"scenario {os.fspath(path)!r}"
    try:
        values = tomllib.loads(read_text(file))
    except OSError as error:
        raise ValueError(f"{label} cannot be read: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ValueError(f"{label} is not UTF-8 text: save it again as UTF-8") from None
    except ValueError as error:
        raise ValueError(f"{label} is not valid TOML: {error}") from None
    version = values.pop("version", VERSION)
    if version != VERSION:
        raise_invalid_value(f"version in {label}", str(VERSION), version)
    if not values:
        raise ValueError(f"{label} holds no settings")
    directory = file.absolute().parent
    return {
        name: _resolve_planners(f"{name} in {label}", value, directory)
        if name in _PLANNER_KEYS
        else _resolve_paths(value, directory)
        for name, value in values.items()
    }


def _find_scenario(path: str | os.PathLike[str]) -> Path:
    if not is_path(path):
        expected = "the path of a TOML file, or the name of a shipped scenario"
        raise_invalid_value("scenario", expected, path)
    shipped = list_shipped_scenarios()
    if os.fspath(path) in shipped:
        return _SHIPPED_DIRECTORY / f"{path}.toml"
    file = Path(path).expanduser()
    if not file.suffix and not file.is_file():
        message = format_unknown_name(os.fspath(path), shipped, "scenario", "uncertain-search")
        raise ValueError(f"{message} Or give the path of a TOML file.")
    return file


def _join_path(directory: Path, path: str) -> Path:
    """Resolve `path`, written with either kind of slash, against `directory`."""
    return directory / Path(PureWindowsPath(path).as_posix()).expanduser()


def _resolve_paths(value: Any, directory: Path) -> Any:
    """Make every string with a data file's suffix absolute, through dicts and lists."""
    if isinstance(value, dict):
        return {name: _resolve_paths(item, directory) for name, item in value.items()}
    if isinstance(value, list):
        return [_resolve_paths(item, directory) for item in value]
    if isinstance(value, str) and value.lower().endswith(_FILE_SUFFIXES):
        return os.fspath(_join_path(directory, value))
    return value


def _resolve_planners(name: str, value: Any, directory: Path) -> Any:
    """Turn run directories into absolute `Path`s, and reject `module:attribute` strings."""
    if isinstance(value, list):
        return [_resolve_planners(name, item, directory) for item in value]
    if not isinstance(value, str):
        raise_invalid_value(name, "the name of a planner or a run directory", value)
    location = re.split(r"[(@]", value)[0]
    run_files = _join_path(directory, location).glob("**/agent.json")
    if re.search(r"[/\\]", location) or any(run_files):
        return _join_path(directory, value)
    if ":" in value:
        expected = "a built-in planner or a run directory (a data file cannot name Python code)"
        raise_invalid_value(name, expected, value)
    return value
