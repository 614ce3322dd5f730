"""The renderer's input: the state of one world at one step, as plain data.

A list of cells is an integer array of (cells, 2): row and column. A map is (rows, columns).
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from gymnasium import spaces

from search_envs.utils.arrays import Array, Observation


def make_empty_cells() -> Array:
    """Return a list of no cells, int64 (0, 2)."""
    return np.empty((0, 2), np.int64)


@dataclass(frozen=True)
class Vehicle:
    """One agent in a scene.

    Attributes:
        cell: (row, column), or None for an agent that has a footprint but no position.
        heading: 0 to 3 for north, east, south and west, or None.
        trail: The visited cells, oldest first, ending at `cell`.
        footprint: The cells of the latest readings.
        detections: The cells of the footprint that read "seen".
        altitude: 0 to 2, or None if the env has no altitudes or it is unknown.
        charge: The remaining fraction of the battery, or None if it has none or it is unknown.
        lost: Whether the vehicle is lost.
        is_scout: Whether it only senses, and cannot find targets.
        is_selected: Whether it is ringed, like the scene's `viewer`.
    """

    cell: tuple[int, int] | None
    heading: int | None = None
    trail: Array = field(default_factory=make_empty_cells)
    footprint: Array = field(default_factory=make_empty_cells)
    detections: Array = field(default_factory=make_empty_cells)
    altitude: int | None = None
    charge: float | None = None
    lost: bool = False
    is_scout: bool = False
    is_selected: bool = False


def format_altitude(vehicle: Vehicle) -> str:
    """Return "low", "mid", "high" or "lost" for `vehicle`, or "?" if its altitude is unknown."""
    if vehicle.lost:
        return "lost"
    return "?" if vehicle.altitude is None else ("low", "mid", "high")[vehicle.altitude]


@dataclass(frozen=True)
class Scene:
    """Everything that one frame shows.

    Attributes:
        status: One line of text, such as "step 12 of 64 · found 3 of 9".
        mean: A float map of the belief's mean, from 0 to 1.
        certainty: A float map from 0 (no information) to 1, or None if `mean` is a probability.
        vehicles: One per agent.
        targets: The cells of the remaining targets.
        finds: The cells where targets were found.
        links: The (sender, receiver) of each message that arrived in this step.
        no_fly: A bool map, or None.
        blocked: A bool map, or None.
        viewer: The index of the agent whose belief is shown, or None for a shared belief.
        mean_label: The label of `mean` in the legend.
        has_belief: If False, `mean` gives only the grid's shape, and the cells are left blank.
        visibility: A float map from 0 (dense cover) to 1 (open ground), or None. If set, it is
            the main map and `mean` is the inset.
        water: A bool map, or None.
        paths: A bool map, or None.
        bases: The cells of the bases.
        shows_targets: False if the targets are hidden, so that the legend omits them.
    """

    status: str
    mean: Array
    certainty: Array | None
    vehicles: list[Vehicle]
    targets: Array
    finds: Array = field(default_factory=make_empty_cells)
    links: list[tuple[int, int]] = field(default_factory=list)
    no_fly: Array | None = None
    blocked: Array | None = None
    viewer: int | None = None
    mean_label: str = "belief mean"
    has_belief: bool = True
    visibility: Array | None = None
    water: Array | None = None
    paths: Array | None = None
    bases: Array = field(default_factory=make_empty_cells)
    shows_targets: bool = True


def make_observation_scene(
    status: str, observation: Observation, space: spaces.Space[Any]
) -> Scene:
    """Show an observation as a grid, with one cell per number: the default scene of a task.

    Args:
        status: The scene's status line.
        observation: One agent's observation. Of a dict, only the first entry is shown.
        space: Its space. Values are scaled by its bounds if finite, or else by their own range.

    Returns:
        A scene with one column per index of the observation's last axis.
    """
    if isinstance(space, spaces.Dict):
        name = next(iter(space))
        return make_observation_scene(status, observation[name], space[name])
    values = np.asarray(observation, np.float64)
    low, high = np.asarray(values.min()), np.asarray(values.max())
    if isinstance(space, spaces.Box) and space.is_bounded():
        low, high = space.low.astype(np.float64), space.high.astype(np.float64)
    shades = np.atleast_2d((values - low) / np.where(high > low, high - low, 1)).clip(0, 1)
    cells = shades.reshape(-1, shades.shape[-1])
    return Scene(status, cells, None, [], make_empty_cells(), mean_label="observation")
