"""Where vehicles may launch and targets may start, so that every target can be found."""

import numpy as np

from search_envs.config.area import AreaSettings
from search_envs.config.sensor import STEP_OFFSETS
from search_envs.utils.arrays import Array
from search_envs.world.motion import STAY, compute_transitions


def find_reachable_cells(settings: AreaSettings) -> Array:
    """Find the cells that a vehicle can fly to.

    Args:
        settings: The area.

    Returns:
        bool (rows, columns): the connected components of flyable cells that contain `starts` or,
        without `starts`, the largest component.
    """
    flyable = settings.flyable_cells
    if flyable.all():
        return flyable
    from scipy import ndimage  # The import is slow, and areas without obstacles do not need it.

    labels, _ = ndimage.label(flyable)
    if settings.starts is not None:
        return np.isin(labels, [labels[start[:2]] for start in settings.starts])
    return np.asarray(labels == np.bincount(labels[flyable]).argmax())


def find_target_start_cells(settings: AreaSettings, reachable: Array) -> Array:
    """Find the cells from which a target can move into a reachable cell.

    Args:
        settings: The area and its target motion.
        reachable: bool (rows, columns), from `find_reachable_cells`.

    Returns:
        bool (rows, columns), which includes `reachable`.
    """
    if np.array_equal(reachable, settings.open_cells):
        return reachable
    from scipy.sparse import coo_array, csgraph

    is_possible = compute_transitions(settings)[..., :STAY].reshape(-1, 4) > 0
    origins, directions = np.nonzero(is_possible & ~reachable.reshape(-1, 1))
    destinations = origins + (STEP_OFFSETS @ (settings.shape[1], 1))[directions]
    edges = (destinations.astype(np.int32), origins.astype(np.int32))
    reversed_graph = coo_array((np.ones(len(origins)), edges), shape=(reachable.size,) * 2)
    distances = csgraph.dijkstra(reversed_graph, indices=np.flatnonzero(reachable), min_only=True)
    return np.asarray(np.isfinite(distances).reshape(settings.shape))


def compute_start_weights(settings: AreaSettings, reachable: Array) -> Array:
    """Compute the distribution of a target's initial cell.

    Args:
        settings: The area, its target motion and its `prior_map`.
        reachable: bool (rows, columns), from `find_reachable_cells`.

    Returns:
        float64 (rows, columns), not normalised.

    Raises:
        ValueError: If `prior_map` is 0 in every cell from which a target could be found.
    """
    weights = find_target_start_cells(settings, reachable).astype(float)
    if settings.prior_map is not None:
        weights *= settings.prior_map / settings.prior_map.max()
    if not weights.any():
        raise ValueError(
            "prior_map has no weight in any cell where a vehicle could find a target; "
            "expected a positive value in a cell that no_fly and blocked leave reachable"
        )
    return weights
