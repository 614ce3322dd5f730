"""Writes vehicles' routes as CSV, in cells and optionally in map coordinates.

A route file has a line for each vehicle at each step, with these columns:

- `vehicle`, `step`: counted from 0. Step 0 is the launch.
- `row`, `column`, `heading`: the pose after the step. The heading is `north`, `east`, `south`,
  `west` or empty.
- `x`, `y`: with an origin and a cell size, the cell's centre in their units, with no projection.
- `version`: 1, or 2 if the columns from `action` on follow.
- `simulated_episode`: from `search-bench watch`, the index of the episode.

Version 2, which `search-bench watch` writes, appends these. It also has the lines of a vehicle that
acts but has no position, as on `ActiveSearch-v0`.

- `action`: the action of this step, as the env takes it beneath any wrappers. Spaces separate the
  parts of a `MultiDiscrete` action. It is empty at step 0, and when it is another vehicle's turn.
- `reward`: the env's own reward for that action. Each line repeats a reward that a team shares.
- `altitude`, `charge`, `lost`: on a mission, the level from 0 (low) to 2 (high), the remaining
  fraction of the battery, and 1 once the vehicle is lost, all after the step.
"""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from search_envs.config.checks import is_sequence, make_tuple_validator, number, raise_invalid_value
from search_envs.utils.arrays import Array
from search_envs.utils.files import write_csv

VERSION = 2
HEADINGS = ("north", "east", "south", "west")

_MAX_COORDINATE = 1e12
_validate_coordinate = number(-_MAX_COORDINATE, _MAX_COORDINATE)
_validate_length = number(0, _MAX_COORDINATE, above=True)


class StepDetails(NamedTuple):
    """What one vehicle did in one step, and its state afterwards. None leaves a cell empty."""

    action: tuple[int, ...] | None = None
    reward: float | None = None
    altitude: int | None = None
    charge: float | None = None
    lost: bool | None = None


def validate_georeference(origin: Any, cell_size: Any) -> tuple[float, float, float, float] | None:
    """Validate the position and scale of a grid on a map.

    Args:
        origin: The (x, y) of the grid's north-west corner, or None.
        cell_size: A length or (width, height), or None.

    Returns:
        (x, y, cell width, cell height), or None if both arguments are None.

    Raises:
        ValueError: If only one is given, a value is not finite, or a length is not positive.
    """
    if origin is None and cell_size is None:
        return None
    if origin is None or cell_size is None:
        raise ValueError(
            "map coordinates need both an origin and a cell size, "
            f"not origin={origin!r} and cell_size={cell_size!r}"
        )
    x, y = make_tuple_validator(x=_validate_coordinate, y=_validate_coordinate)("origin", origin)
    if is_sequence(cell_size):
        width, height = make_tuple_validator(width=_validate_length, height=_validate_length)(
            "cell_size", cell_size
        )
    else:
        width = height = _validate_length("cell_size", cell_size)
    return x, y, width, height


def write_routes(
    path: str | os.PathLike[str],
    poses: Array,
    origin: tuple[float, float] | None = None,
    cell_size: float | tuple[float, float] | None = None,
    *,
    episode: int | None = None,
    details: Sequence[Sequence[StepDetails]] | None = None,
) -> None:
    """Write a CSV line for each vehicle at each step.

    Args:
        path: The file to write, with the suffix .csv, .txt or none.
        poses: Integers of shape (steps, vehicles, 3): row, column and heading. A negative row
            means that the vehicle has no position yet, and a negative heading that it has none.
        origin: The (x, y) of the grid's north-west corner. x grows to the east and y to the north.
        cell_size: A length or (width, height). With `origin`, each line also gets the x and y of
            its cell's center.
        episode: Marks the route as that of one simulated episode, which depends on that episode's
            readings and ends with it.
        details: For each step, the `StepDetails` of each vehicle. A field that is always None gets
            no column.

    Raises:
        ValueError: If an argument is invalid. Nothing is written then.
    """
    if Path(path).suffix.lower() not in ("", ".csv", ".txt"):
        raise ValueError(
            f"write_routes writes CSV, so name a .csv file, not {os.fspath(path)}. "
            "For a mission file, use plan_search"
        )
    georeference = validate_georeference(origin, cell_size)
    poses = np.asarray(poses)
    if poses.ndim != 3 or poses.shape[2] != 3 or poses.dtype.kind not in "iu":
        raise_invalid_value("poses", "integers of shape (steps, vehicles, 3)", poses)
    if (poses[..., 2] >= len(HEADINGS)).any():
        raise_invalid_value("a heading in poses", "0 to 3", int(poses[..., 2].max()))
    step_count, vehicle_count, _ = poses.shape
    constants = {"version": 1 if details is None else VERSION}
    constants |= {} if episode is None else {"simulated_episode": episode}
    if details is None:
        details = [[StepDetails()] * vehicle_count] * step_count
    elif (lengths := [len(step) for step in details]) != [vehicle_count] * step_count:
        expected = f"{vehicle_count} for each of {step_count} steps, as in poses"
        raise_invalid_value("the number of details", expected, lengths)
    names = [
        name
        for name in StepDetails._fields
        if any(getattr(entry, name) is not None for step in details for entry in step)
    ]
    pose_names = ["row", "column", "heading", *(["x", "y"] if georeference else [])]
    lines: list[list[Any]] = [["vehicle", "step", *pose_names, *constants, *names]]
    for vehicle, route in enumerate(poses.swapaxes(0, 1).tolist()):
        for step, (row, column, heading) in enumerate(route):
            entry = details[step][vehicle]
            if row >= 0:
                center = _format_center(row, column, *georeference) if georeference else []
                pose = [row, column, HEADINGS[heading] if heading >= 0 else "", *center]
            elif entry.action is not None:
                pose = [""] * len(pose_names)
            else:
                continue
            cells = [_format_detail(getattr(entry, name)) for name in names]
            lines.append([vehicle, step, *pose, *constants.values(), *cells])
    write_csv(path, lines)


def _format_detail(value: tuple[int, ...] | float | None) -> str:
    if isinstance(value, tuple):
        return " ".join(map(str, value))
    return "" if value is None else f"{value:.12g}"


def _format_center(
    row: int, column: int, x: float, y: float, width: float, height: float
) -> list[str]:
    return [f"{x + (column + 0.5) * width:.12g}", f"{y - (row + 0.5) * height:.12g}"]
