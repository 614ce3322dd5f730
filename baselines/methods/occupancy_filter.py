"""The operations of a Bayes filter on a grid of expected target counts (an occupancy map).

A posterior is a union of independent components. A Bernoulli component holds at most one target,
with an existence probability. A Poisson component holds any number, with an intensity. The flying
`bayes` has a Bernoulli component per track and a Poisson component per cell; the missions' `bayes`
has a Bernoulli component per cell. A cell is a row-major flat index.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from search_envs.compiled.compiling import inlined, kernel
from search_envs.config.area import MAX_TARGETS, AreaSettings
from search_envs.utils.arrays import Array
from search_envs.world.motion import EAST, NORTH, SOUTH, STAY, WEST, compute_transitions
from search_envs.world.random import derive_key, uniform

NO_COMPONENT = -1
"""Pads a sample that has fewer targets than the largest one of its batch."""


class TransitionModel(NamedTuple):
    """The believed motion of a target.

    Attributes:
        probabilities: Float32 (5, cells). Of moving north, east, south, west, and of staying.
            A move off the grid has probability 0.
        columns: The grid's width.
        summation_order: The order in which inflows are added. It determines the float32
            rounding, and thus how a planner breaks ties.
    """

    probabilities: Array
    columns: int
    summation_order: tuple[int, int, int, int]

    @classmethod
    def from_settings(cls, settings: AreaSettings) -> TransitionModel:
        """Return the model that `settings` gives the agents."""
        probabilities = np.ascontiguousarray(
            compute_transitions(settings).reshape(-1, 5).T, np.float32
        )
        return cls(probabilities, settings.shape[1], (NORTH, EAST, SOUTH, WEST))


@inlined
def predict_occupancy(model: TransitionModel, before: Array, after: Array) -> None:
    """Write to `after` the map `before`, one step of `model` later. Both are float32 (cells,)."""
    cell_count = len(before)
    for cell in range(cell_count):
        after[cell] = model.probabilities[STAY, cell] * before[cell]
    for direction in model.summation_order:
        stride = (-model.columns, 1, model.columns, -1)[direction]
        first = max(-stride, 0)
        source, destination = before[first:], after[first + stride :]
        probabilities = model.probabilities[direction, first:]
        for index in range(cell_count - abs(stride)):
            destination[index] += probabilities[index] * source[index]


@inlined
def update_occupancy(prior: float, detection: float, false_alarm: float, detected: bool) -> float:
    """Apply Bayes' rule to one cell's reading.

    Args:
        prior: The probability that the cell is occupied.
        detection: The probability of detecting a target in it.
        false_alarm: The probability of a spurious detection, independent of that.
        detected: The reading.

    Returns:
        The posterior probability that the cell is occupied.
    """
    if_occupied, if_empty = 1 - detection, 1.0
    if detected:
        if_occupied, if_empty = 1 - (1 - false_alarm) * (1 - detection), false_alarm
    return prior * if_occupied / max(prior * if_occupied + (1 - prior) * if_empty, 1e-30)


class Components(NamedTuple):
    """A batch of posteriors. Components are numbered with the Bernoulli ones first.

    Attributes:
        existence: Floats (batch, Bernoulli components).
        intensity: Floats (batch, Poisson components).
    """

    existence: Array
    intensity: Array

    def compute_nonempty_probability(self) -> Array:
        """Return the probability of at least one target, float64 (batch, 1)."""
        return np.asarray(-np.expm1(-self._accumulate_rates()[:, -1:]))

    def sample_indices(self, keys: Array) -> Array:
        """Sample sets of targets, conditional on there being at least one.

        Args:
            keys: Uint64 (batch, samples). Slot k of a sample uses counter 1 of the key
                `branch(key, 1 + k)`, and leaves counter 0 to the caller.

        Returns:
            Int64 (batch, samples, slots): each target's component, then `NO_COMPONENT`.
        """
        mean = (self.existence.sum(axis=1) + self.intensity.sum(axis=1)).max()
        slot_count = min(int(mean + 8 * math.sqrt(mean)) + 16, MAX_TARGETS)
        indices = np.full((*keys.shape, slot_count), NO_COMPONENT)
        _sample_indices(self._accumulate_rates(), self.existence.shape[1], keys, indices)
        return indices[..., : (indices != NO_COMPONENT).any(axis=(0, 1)).sum()].copy()

    def _accumulate_rates(self) -> Array:
        """Return cumulative Poisson rates. Existence r has the rate −log(1 − r): P(arrival) = r."""
        rates = -np.log1p(-np.minimum(self.existence.astype(np.float64), 1 - 1e-9))
        return np.hstack([rates, self.intensity]).cumsum(axis=1)


@kernel
def _sample_indices(
    cumulative_rates: Array, bernoulli_count: int, keys: Any, indices: Array
) -> None:
    """Run a unit-rate Poisson process along the rates, with its first arrival truncated to them."""
    for batch_index, sample in np.ndindex(keys.shape):
        rates, key = cumulative_rates[batch_index], keys[batch_index, sample]
        total = rates[-1]
        arrival = min(-math.log1p(uniform(key, 0) * math.expm1(-total)), total * (1 - 1e-15))
        for slot in range(indices.shape[2]):
            if arrival >= total:
                break
            component = np.searchsorted(rates, arrival, side="right")
            indices[batch_index, sample, slot] = component
            if component < bernoulli_count:
                arrival = rates[component]  # skip its further arrivals
            arrival -= math.log1p(-uniform(derive_key(key, 1 + slot), 1))
