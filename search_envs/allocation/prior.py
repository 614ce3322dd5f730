"""The initial belief of the allocation environment: the paper's noisy counts, and a survey.

A noisy count is `TYPICAL_COUNTS` + N(0, prior_noise²), clipped to [`MIN_COUNT`, `MAX_COUNT`]. A
survey is a random number of sensor readings of each cell before the first round.
"""

from typing import NamedTuple

import numpy as np

from search_envs.allocation.settings import AllocationSettings
from search_envs.compiled.compiling import inlined
from search_envs.utils.arrays import Array
from search_envs.world.belief import ALPHA, BETA
from search_envs.world.grid import CLOSED, get_cell
from search_envs.world.random import Bits, derive_key, sample_integer, sample_normal, uniform
from search_envs.world.state import PRIOR, World

TYPICAL_COUNTS = np.array([(3.0, 5.0), (4.0, 3.0)])
"""The (a, b) of an empty cell and of an occupied one, before the noise."""
MIN_COUNT, MAX_COUNT = 1.0, 5.0

_SURVEY_STREAM = 2  # a cell's key uses the counters ALPHA and BETA for its noisy counts


class Prior(NamedTuple):
    """The parameters of the initial counts, and the survey's results.

    Attributes:
        has_noisy_counts: Whether noisy counts are added.
        noise: Their standard deviation.
        min_looks: The minimum number of survey readings per cell.
        max_looks: The maximum; 0 without a survey.
        survey_counts: int16 (worlds, 2, rows, columns), detections and misses. Empty without a
            survey.
    """

    has_noisy_counts: bool
    noise: float
    min_looks: int
    max_looks: int
    survey_counts: Array


def make_prior(settings: AllocationSettings, world_count: int) -> Prior:
    """Return the `Prior` for `world_count` worlds with these `settings`."""
    min_looks, max_looks = settings.survey_looks
    survey_counts = np.zeros((world_count * (max_looks > 0), 2, *settings.shape), np.int16)
    noise = settings.prior_noise
    return Prior(noise is not None, noise or 0.0, min_looks, max_looks, survey_counts)


@inlined
def _sample_noisy_count(key: Bits, noise: float, occupied: int, component: int) -> float:
    count = TYPICAL_COUNTS[occupied, component] + noise * sample_normal(key, component)
    return float(min(max(count, MIN_COUNT), MAX_COUNT))


@inlined
def _sample_survey(prior: Prior, key: Bits, rate: float, cell_counts: Array) -> None:
    look_count = prior.min_looks + sample_integer(key, 0, prior.max_looks - prior.min_looks + 1)
    detection_count = 0
    for look in range(look_count):
        detection_count += uniform(key, 1 + look) < rate
    cell_counts[ALPHA], cell_counts[BETA] = detection_count, look_count - detection_count


@inlined
def add_prior(world: World, world_index: int, prior: Prior) -> None:
    """Add the noisy counts and the survey to every cell that is not blocked.

    The survey uses the first vehicle's sensor at distance 1.

    Args:
        world: The batch, after its targets are placed. `counts` is modified in place.
        world_index: The world.
        prior: The parameters. `survey_counts` is overwritten.
    """
    grid, counts, key = (
        world.grid,
        world.counts[world_index, 0],
        derive_key(world.episodes[world_index].key, PRIOR),
    )
    for row in range(grid.rows):
        for column in range(grid.columns):
            cell = get_cell(grid, row, column)
            if grid.terrain[cell] == CLOSED:
                continue
            cell_key = derive_key(key, row * grid.columns + column)
            occupied = int(world.occupancy[world_index, cell] > 0)
            if prior.has_noisy_counts:
                for component in range(2):
                    counts[component, cell] += (
                        _sample_noisy_count(cell_key, prior.noise, occupied, component) - 1
                    )
            if prior.max_looks > 0:
                cell_counts, rate = (
                    prior.survey_counts[world_index, :, row, column],
                    world.sensors.rates[0, occupied, 0],
                )
                _sample_survey(prior, derive_key(cell_key, _SURVEY_STREAM), rate, cell_counts)
                for component in range(2):
                    counts[component, cell] += world.sensors.weights[0, 0] * cell_counts[component]
