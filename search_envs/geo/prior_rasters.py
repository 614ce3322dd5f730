"""Conversion of weighted points and shapes to rasters."""

import logging
import math
from collections import defaultdict

import numpy as np
import shapely
from pyproj import CRS
from scipy import ndimage, spatial

from search_envs.geo.features import Feature, select_areas
from search_envs.geo.frame import WGS84, Frame, Window, compute_bounding_box, transform_points
from search_envs.geo.raster import NO_CRS_MESSAGE, Raster
from search_envs.geo.shapes import rasterize_area
from search_envs.geo.tables import POA_NAMES, Points
from search_envs.utils.arrays import Array

_LOGGER = logging.getLogger("search_envs")
_MAX_GENERATED_PIXELS = 4_000_000
_CUTOFF_DEVIATIONS = 4.5
_POA_TOLERANCE = 0.015  # A total this close to 1, such as 3 × 0.33, is 1 with rounding errors.


def compute_unmapped_probability(poa: Array) -> float:
    """Compute the probability that the subject is in none of the listed areas, and log it.

    Args:
        poa: Each area's probability, (areas,): fractions, or percentages if any exceeds 1.

    Returns:
        1 minus their total; or 0 if the total is at least 1, so that they are relative weights.
    """
    total = float(poa.sum()) / (100 if poa.max() > 1 else 1)
    if not 0 < total < 1 - _POA_TOLERANCE:
        return 0.0
    _LOGGER.warning(
        "the prior's POA values total %.3g%%, so the subject is elsewhere with a probability of "
        '%.3g%%. If they are relative, name them "weight"',
        100 * total,
        100 * (1 - total),
    )
    return 1 - total


def smooth_points(points: Points, spread: float | None, sweep_width: float) -> Raster:
    """Replace each point by a normal distribution.

    Args:
        points: Points with valid weights.
        spread: The standard deviation in metres. None selects the smallest that a sweep resolves.
        sweep_width: In metres.

    Returns:
        A raster of the weights.

    Raises:
        ValueError: If the points have no CRS, or do not fit it.
    """
    crs: CRS | None = points.crs
    if crs is None:
        raise ValueError(NO_CRS_MESSAGE)
    # Use a frame at the first point: a mistyped launch could be far away.
    origin = transform_points(points.coordinates, crs, WGS84)
    if not (np.abs(origin) <= (720, 90)).all():
        raise ValueError(f"its coordinates do not fit its CRS, {crs.name}")
    local_frame = Frame(*origin[0, ::-1])
    coordinates = transform_points(points.coordinates, crs, local_frame.crs)
    spread = spread or max(_estimate_grid_spacing(coordinates) * 0.6, sweep_width / 6)
    window = _make_limited_window(
        compute_bounding_box(coordinates, _CUTOFF_DEVIATIONS * spread),
        min(spread, max(sweep_width, spread / 10)) / 4,
    )
    totals = window.sum_weights(coordinates, points.weights)
    blurred = ndimage.gaussian_filter(
        totals, spread / window.side, mode="constant", truncate=_CUTOFF_DEVIATIONS
    )
    return Raster.of_window(blurred, window, local_frame)


def _estimate_grid_spacing(coordinates: Array) -> float:
    """Return the distance between nearest neighbours if it is uniform, as on a grid, or else 0."""
    if len(coordinates) < 9:
        return 0.0
    nearest = spatial.KDTree(coordinates).query(coordinates, k=2)[0][:, 1]
    low, high = np.quantile(nearest, [0.1, 0.9])
    return float(high) if high < 1.1 * low else 0.0


def convert_shapes(
    shapes: list[Feature], frame: Frame, sweep_width: float
) -> tuple[Raster | Points, float]:
    """Convert the shapes of a prior.

    Args:
        shapes: Points, or areas. Either all or none of them have a `weight`, `poa` or `poc`. Other
            markers and lines are not used.
        frame: The frame of `shapes`.
        sweep_width: In metres. It sets the resolution.

    Returns:
        Weighted points, or a raster in which each area holds its weight uniformly; and the
        probability that the subject is in none of them.

    Raises:
        ValueError: If there are no shapes, a weight is missing or invalid, or a line has no radius.
    """
    if not shapes:
        raise ValueError("it holds no shapes")
    keys = (
        key
        for key in ("weight", *sorted(POA_NAMES))
        if any(shape.get_number(key) is not None for shape in shapes)
    )
    key = next(keys, None)
    weighted = [shape for shape in shapes if key and shape.get_number(key) is not None]
    if all(shape.has_area for shape in weighted):
        shapes = select_areas("prior", shapes)
    members = defaultdict(list)  # The parts of one multi-geometry divide its weight.
    for shape in shapes:
        members[id(shape.properties)].append(shape)
    weights = np.array([_get_weight(parts[0], key) for parts in members.values()])
    unmapped = compute_unmapped_probability(weights) if key in POA_NAMES else 0.0
    if all(shape.shape.geom_type == "Point" and not shape.radius for shape in shapes):
        counts = [len(parts) for parts in members.values()]
        coordinates = np.array([shape.shape.coords[0] for shape in shapes])
        point_weights = np.repeat(weights / counts if key else weights, counts)
        return Points(coordinates, point_weights, frame.crs), unmapped
    areas = [shapely.union_all([part.to_area() for part in parts]) for parts in members.values()]
    box = compute_bounding_box(shapely.bounds(areas), sweep_width)
    window = _make_limited_window(box, sweep_width / 8)
    if not key:  # All ground is equally probable, so an overlap counts once.
        areas = list(shapely.get_parts(shapely.union_all(areas)))
        weights = shapely.area(areas)
    values = np.zeros(window.shape)
    for area, weight in zip(areas, weights, strict=True):
        if not (covered := rasterize_area(area, window)).any():
            covered = rasterize_area(area, window, touched=True)
        values += weight * covered / covered.sum()
    return Raster.of_window(values, window, frame), unmapped


def _get_weight(shape: Feature, key: str | None) -> float:
    if (weight := shape.get_number(key) if key else 1.0) is None:
        raise ValueError(f"{shape.name!r} has no {key}, as others do")
    return weight


def _make_limited_window(box: Array, side: float) -> Window:
    """Cover `box` with cells of `side`, or larger ones to respect `_MAX_GENERATED_PIXELS`."""
    return Window.from_box(
        box, max(side, math.sqrt(np.ptp(box, axis=0).prod() / _MAX_GENERATED_PIXELS))
    )
