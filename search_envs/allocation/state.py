"""The state that the allocation environment adds to a `World`."""

from typing import NamedTuple

import numpy as np

from search_envs.allocation.prior import Prior
from search_envs.utils.arrays import Array

PROGRESS = np.dtype([("turn", np.int64), ("launched", np.bool_), ("flown", np.int64)], align=True)
"""The vehicle that is assigned next; whether flights have a starting cell, without which they
are free; and the total distance flown, in cells."""


class AllocationState(NamedTuple):
    """The constants and per-world arrays of a batch.

    Attributes:
        travel_cost: The reward lost per cell flown.
        reachable: bool (rows, columns), the cells that a vehicle can be assigned to.
        start_weights: float64, indexed by padded cell: the weight of a target's first cell.
        prior: The parameters of the initial counts, and the survey's results.
        progress: `PROGRESS` (worlds,).
        views: float32 (worlds, view size), updated incrementally by each step.
    """

    travel_cost: float
    reachable: Array
    start_weights: Array
    prior: Prior
    progress: Array
    views: Array
