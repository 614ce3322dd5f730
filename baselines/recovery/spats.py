"""Thompson sampling: SPATS, and the plain form that it improves on.

From Ghods, Banerjee, Durkin and Schneider, "Multi-Agent Active Search and Rescue".
"""

import functools
import math
from typing import ClassVar, cast, override

import numpy as np

from baselines.methods import sparse
from baselines.methods.gaussian import Gaussian
from baselines.planner import Memory, Parameter
from baselines.recovery.base import (
    TRAVEL_DISCOUNT,
    EstimatingPlanner,
    get_received_readings,
    make_generator,
)
from baselines.recovery.thompson_gain import compute_wedge_gains, find_best_rectangle
from search_envs.config.checks import number
from search_envs.recovery.regions import Views
from search_envs.utils.arrays import Array, Observation, get_batch_size

MAX_BLOCK_LENGTH = 128
"""The cost of a sample is quadratic in the block length."""
_GIBBS_ROUNDS = 3


class _RectangleRegression:
    """One agent's readings of rectangles, which couple the cells.

    Attributes:
        data: The design matrix and its readings.
    """

    def __init__(self, planner: _SamplingPlanner, observation: Observation) -> None:
        self._shape = planner.settings.shape
        self.data = planner.regions.build_design(*get_received_readings(observation))

    def compute_posterior(self, variances: Array) -> Gaussian:
        """Return the posterior under independent priors with these `variances` (cells,)."""
        return sparse.compute_posterior(variances.reshape(-1, 1, 1).copy(), *self.data)

    def fit_posterior(self, initial: Array) -> Gaussian:
        """Return the posterior under the variances that EM fits, starting from `initial`."""
        return self.compute_posterior(sparse.fit_variances(*self.data, initial))

    def select_region(self, posterior: Gaussian, sample: Array) -> int:
        """Return the region with the highest gain under `posterior` if `sample` is the true map."""
        return find_best_rectangle(self._shape, posterior, sample)


class _CameraRegression:
    """The same interface for a camera's readings, each of which covers one cell."""

    def __init__(self, planner: _SamplingPlanner, observation: Observation) -> None:
        self._planner, self._cell = planner, observation["cell"][0]
        self._views = cast(Views, planner.regions)
        self._received = regions, readings = get_received_readings(observation)
        self._totals = (
            self._views.sum_precisions(regions),
            self._views.sum_precisions(regions, readings),
        )

    @property
    def data(self) -> tuple[Array, Array]:
        return self._views.build_design(*self._received)

    def compute_posterior(self, variances: Array) -> Gaussian:
        precision, weighted_sum = self._totals
        variances = variances / (1 + variances * precision)
        return Gaussian.from_variances(variances * weighted_sum, variances)

    def fit_posterior(self, initial: Array) -> Gaussian:
        return Gaussian.from_variances(*sparse.fit_independent_cells(*self._totals, initial))

    def select_region(self, posterior: Gaussian, sample: Array) -> int:
        return self._planner.select_best_region(
            compute_wedge_gains(self._views, posterior, sample), self._cell
        )


class _SamplingPlanner(EstimatingPlanner):
    """Measures the region that would be best if a posterior sample were the true map."""

    @override
    def estimate_map(self, observation: Observation, memory: Memory) -> Array:
        initial = make_generator(memory).random(self.settings.cells)
        return self._make_regression(observation).fit_posterior(initial).mean

    def _make_regression(
        self, observation: Observation
    ) -> _RectangleRegression | _CameraRegression:
        is_camera = self.settings.sensor == "camera"
        return (_CameraRegression if is_camera else _RectangleRegression)(self, observation)


class Spats(_SamplingPlanner):
    """Thompson sampling under a block-sparse prior, which EM fits anew for each decision.

    An agent's first decision uses a Laplace sample under a fixed prior. Its second uses blocks of
    cells / max(n_agents, 2) cells, and each later one halves that length, down to 1.
    """

    @override
    def choose_region(self, observation: Observation, memory: Memory) -> int:
        rng, cell_count, agent_count = (
            make_generator(memory),
            self.settings.cells,
            self.settings.n_agents,
        )
        regression = self._make_regression(observation)
        decision_count = int(observation["serial"][0]) // agent_count
        if not decision_count:
            return regression.select_region(self._initial_prior, rng.laplace(size=cell_count))
        max_length = min(math.ceil(cell_count / max(agent_count, 2)), MAX_BLOCK_LENGTH)
        length = max(max_length >> (decision_count - 1), 1)
        initial = rng.random(math.ceil(cell_count / length))
        if length == 1:
            posterior = regression.fit_posterior(initial)
        else:
            data = regression.data
            posterior = sparse.compute_posterior(sparse.fit_blocks(*data, initial, length), *data)
        return regression.select_region(
            posterior, posterior.sample(rng.normal(size=cell_count)).clip(0)
        )

    @functools.cached_property
    def _initial_prior(self) -> Gaussian:
        """A block per agent, each with covariance amplitude / 2 × (I + 11ᵀ)."""
        cell_count, variance = self.settings.cells, self.settings.amplitude / 2
        block = np.arange(cell_count) // math.ceil(cell_count / self.settings.n_agents)
        factor = math.sqrt(variance) * (block[:, np.newaxis] == np.arange(block[-1] + 1))
        return Gaussian(
            np.zeros(cell_count), np.full((cell_count, 1, 1), variance), factor, sign=1.0
        )


class Thompson(_SamplingPlanner):
    """Thompson sampling under an independent Laplace prior on each cell.

    A Laplace distribution with scale b is a mixture of Gaussians, so Gibbs sampling alternates
    between β given the variances, and 1 / variance ~ InverseGaussian(1 / (b|β|), 1 / b²).
    """

    tunable: ClassVar[dict[str, Parameter]] = {
        "haste": TRAVEL_DISCOUNT,
        "scale": Parameter(
            0.1,
            number(1e-3, 10),
            "the Laplace prior's scale, as a fraction of the amplitude",
            (0.03, 0.06, 0.1, 0.2, 0.4),
        ),
    }

    @property
    def _scale(self) -> float:
        return float(self.parameters["scale"] * self.settings.amplitude)

    @override
    def remember(self, observation: Observation) -> Memory:
        shape = (get_batch_size(observation), self.settings.cells)
        return {"variances": np.full(shape, 2 * self._scale**2)}

    @override
    def choose_region(self, observation: Observation, memory: Memory) -> int:
        rng, variances = make_generator(memory), memory["variances"]
        regression = self._make_regression(observation)
        for _ in range(_GIBBS_ROUNDS):
            posterior = regression.compute_posterior(variances)
            sample = posterior.sample(rng.normal(size=len(variances)))
            magnitudes = np.maximum(np.abs(sample), 1e-4 * self._scale)
            variances[:] = 1 / rng.wald(1 / (self._scale * magnitudes), 1 / self._scale**2)
        return regression.select_region(posterior, sample)
