"""A scene as plain text, for terminals and logs."""

import math

import numpy as np

from search_envs.config.maps.reading import resample_map
from search_envs.render.scene import Scene, format_altitude
from search_envs.utils.arrays import Array

_MAX_CHARACTERS = 64  # Per side. On a larger grid, a character covers a square block of cells.
_ARROWS = "^>v<"


def describe(scene: Scene) -> str:
    """Return `scene` as lines of text: the status, one character per cell, and a legend."""
    block_side = math.ceil(max(scene.mean.shape) / _MAX_CHARACTERS)
    tenths = (10 * _compute_block_means(scene.mean, block_side)).clip(0, 9).astype(np.int64)
    cells = tenths.astype("U1")
    legend = [f"0-9 {scene.mean_label} in tenths"]
    if not scene.has_belief:
        cells[...], legend = ".", []
    regions = [
        ("~", "water", scene.water),
        ("/", "no-fly", scene.no_fly),
        ("#", "blocked", scene.blocked),
    ]
    for symbol, name, region in regions:
        if region is not None and region.any():
            cells[_compute_block_means(region, block_side) >= 0.5] = symbol
            legend.append(f"{symbol} {name}")
    marks = [
        *[("!", "detection", vehicle.detections) for vehicle in scene.vehicles],
        ("H", "base", scene.bases),
        ("*", "found", scene.finds),
        ("T", "target", scene.targets),
    ]
    for vehicle in scene.vehicles:
        if vehicle.cell is not None:
            symbol = "@" if vehicle.heading is None else _ARROWS[vehicle.heading]
            marks.append((symbol, "vehicle", np.array([vehicle.cell])))
    for symbol, name, positions in marks:
        if len(positions):
            cells[tuple(positions.T // block_side)] = symbol
            legend.append(f"{_ARROWS if symbol in _ARROWS else symbol} {name}")
    if block_side > 1:
        legend.append(f"each is {block_side}x{block_side} cells")
    status = scene.status + "".join(
        f" · {format_altitude(vehicle)}, battery {vehicle.charge:.0%}"
        for vehicle in scene.vehicles
        if vehicle.charge is not None
    )
    return "\n".join([status, *map(" ".join, cells.tolist()), "  ".join(dict.fromkeys(legend))])


def _compute_block_means(values: Array, block_side: int) -> Array:
    rows, columns = (math.ceil(side / block_side) for side in values.shape)
    padding = [(0, -side % block_side) for side in values.shape]
    return resample_map(np.pad(values, padding, mode="edge"), (rows, columns)) / block_side**2
