"""The base classes of the recovery planners, which choose a region for one agent at a time."""

import math
from abc import abstractmethod
from typing import Any, ClassVar, override

import numpy as np

from baselines.methods.flattening import flatten_observation, restore_batch_shape
from baselines.planner import (
    Memory,
    Parameter,
    Planner,
    Problem,
    Requirement,
    require_matching_state,
)
from search_envs.config.checks import number
from search_envs.recovery.regions import make_regions
from search_envs.recovery.settings import RecoverySettings
from search_envs.utils.arrays import Array, Observation, get_batch_size, index_batch

TRAVEL_DISCOUNT = Parameter(
    1.0,
    number(0, 1000),
    "a pose's gain is divided by 1 + haste × its travel time",
    (0.0, 1.0, 2.0, 4.0, 8.0, 16.0, 32.0),
    Requirement("a camera that travels", lambda settings: settings.speed not in (None, math.inf)),
)
TIE_TOLERANCE = 1e-9
"""Gains within this relative difference are equal, so that rounding, which differs between
processors, does not decide between them.
"""


class RegionPlanner(Planner[RecoverySettings]):
    """A planner whose subclasses implement `choose_region`.

    Args:
        problem: The env's id, public settings and spaces.
        seed: The seed of the planner's random numbers.
        **parameters: Values for the names in `tunable`.

    Attributes:
        settings: The env's public settings.
        regions: The regions that its sensor can measure.
    """

    tunable: ClassVar[dict[str, Parameter]] = {"haste": TRAVEL_DISCOUNT}

    def __init__(
        self, problem: Problem[RecoverySettings], seed: int = 0, **parameters: Any
    ) -> None:
        super().__init__(problem, seed, **parameters)
        self.settings = problem.settings
        self.regions = make_regions(problem.settings)

    @abstractmethod
    def choose_region(self, observation: Observation, memory: Memory) -> int:
        """Choose one agent's next measurement.

        Args:
            observation: Its full observation, without a batch axis.
            memory: Its entries of the planner's state, to be modified in place.

        Returns:
            A region index.
        """

    @override
    def act(self, observation: Observation, memory: Memory) -> Array:
        self._validate_indices(observation)
        batch_indices = range(get_batch_size(observation))
        regions = [
            self.choose_region(
                index_batch(observation, batch_index), index_batch(memory, batch_index)
            )
            for batch_index in batch_indices
        ]
        return self.regions.to_actions(np.array(regions, np.int64))

    def _validate_indices(self, observation: Observation) -> None:
        """Check the observation's indices, since kernels use them without bounds checks."""
        for name in ("regions", "serials"):
            space: Any = self.problem.observation_space
            if np.any(observation[name] < -1) or np.any(observation[name] > space[name].high):
                raise ValueError(f"observation[{name!r}] has values outside {space[name]}")

    def discount_by_travel(self, gains: Array, cell: int) -> Array:
        """Return `gains` (regions,) / (1 + haste × the travel time from `cell`)."""
        return np.asarray(gains / (1 + self.parameters["haste"] * self.compute_travel_times(cell)))

    def compute_travel_times(self, cell: int) -> Array | float:
        """Return the travel time from `cell` to each region: (regions,), or 0 for all."""
        return self.regions.compute_distances(cell) / (self.settings.speed or math.inf)

    def select_best_region(self, gains: Array, cell: int) -> int:
        """Return the first region that maximises `discount_by_travel(gains, cell)`."""
        return int(find_maxima(self.discount_by_travel(gains, cell))[0])


class EstimatingPlanner(RegionPlanner):
    """A planner with its own estimate of the map, which the metric `recovered` evaluates."""

    @abstractmethod
    def estimate_map(self, observation: Observation, memory: Memory) -> Array:
        """Estimate one agent's map.

        Args:
            observation: Its full observation, without a batch axis.
            memory: A copy of its entries of the planner's state.

        Returns:
            (cells,), each cell's signal.
        """

    def estimate(self, observation: Observation, state: Memory | None = None) -> Array:
        """Estimate each cell's signal.

        Args:
            observation: A full observation, or a batch of them.
            state: The state from `predict`, which is not modified; None for an initial state.

        Returns:
            (..., cells), with the observation's batch axes.

        Raises:
            ValueError: If `observation` is outside its space, or `state` has another batch size.
        """
        batch, batch_shape = flatten_observation(observation, self.problem.observation_space)
        self._validate_indices(batch)
        require_matching_state(batch, state)
        batch_indices = range(get_batch_size(batch))
        if state is None:
            state = self.create_memory(batch, np.zeros(len(batch_indices), np.int64))
        copies = (
            {name: array[batch_index].copy() for name, array in state.items()}
            for batch_index in batch_indices
        )
        maps = np.array(
            [
                self.estimate_map(index_batch(batch, batch_index), memory)
                for batch_index, memory in enumerate(copies)
            ]
        )
        return np.asarray(restore_batch_shape(maps, batch_shape))


def find_maxima(gains: Array) -> Array:
    """Return the ascending indices of `gains` (n,) within `TIE_TOLERANCE` of their maximum."""
    best = gains.max()
    return np.flatnonzero(~(gains < best - TIE_TOLERANCE * abs(best)))  # never empty, even with NaN


def get_received_readings(observation: Observation) -> tuple[Array, Array]:
    """Return the regions (n,) and float64 readings (n, taps) in one agent's `observation`."""
    is_received = observation["regions"] >= 0
    return observation["regions"][is_received], observation["readings"][is_received].astype(
        np.float64
    )


def get_pending_regions(observation: Observation) -> Array:
    """Return the regions (n,) that one agent's `observation` lists as announced but not read."""
    return np.asarray(observation["announced"][observation["announced"] >= 0])


def make_generator(memory: Memory) -> np.random.Generator:
    """Return the random generator for the current decision, from one agent's `memory`."""
    return np.random.default_rng(int(memory["key"]))
