"""Region Sensing Index, from Ma, Garnett and Schneider, "Active Search for Sparse Signals with
Region Sensing", with a hypothesis that no target is left.
"""

from typing import ClassVar, override

import numpy as np

from baselines.planner import Memory, Parameter, Requirement
from baselines.recovery.base import (
    TRAVEL_DISCOUNT,
    EstimatingPlanner,
    find_maxima,
    get_received_readings,
)
from search_envs.config.checks import number, validate_bool
from search_envs.utils.arrays import Array, Observation, get_batch_size
from search_envs.world.random import derive_keys


class Rsi(EstimatingPlanner):
    """Searches for one more target at a time, by information gain. It is deterministic.

    Let D be the declared cells, μ the amplitude, X the design matrix and e = y − μX1_D. The next
    target is in cell j with odds exp(μXⱼ·e − μ²‖Xⱼ‖² / 2) against there being none. A cell joins
    D once its probability exceeds 1 − `doubt`, and is never removed.
    """

    tunable: ClassVar[dict[str, Parameter]] = {
        "haste": TRAVEL_DISCOUNT,
        "doubt": Parameter(
            0.05,
            number(1e-9, 0.5),
            "a cell is declared a target once its probability of being empty is below this",
        ),
        "hash_ties": Parameter(
            True,
            validate_bool,
            "break ties by a hash of the measured regions, so that teammates with different "
            "readings choose different regions; if false, take the first",
            need=Requirement("a team", lambda settings: settings.n_agents > 1),
        ),
    }

    @override
    def remember(self, observation: Observation) -> Memory:
        return {"declared": np.zeros((get_batch_size(observation), self.settings.cells), np.bool_)}

    @override
    def choose_region(self, observation: Observation, memory: Memory) -> int:
        probabilities = self._declare_targets(observation, memory["declared"])
        power = self.settings.amplitude**2
        gains = self.regions.compute_gains(
            lambda probability, precision: _compute_information(probability, power * precision),
            probabilities,
        )
        ties = find_maxima(self.discount_by_travel(gains, observation["cell"][0]))
        if self.settings.n_agents == 1 or not self.parameters["hash_ties"]:
            return int(ties[0])
        return int(
            ties[int(derive_keys(get_received_readings(observation)[0].sum(), 0)) % len(ties)]
        )

    @override
    def estimate_map(self, observation: Observation, memory: Memory) -> Array:
        self._declare_targets(observation, memory["declared"])
        return np.asarray(self.settings.amplitude * memory["declared"])

    def _declare_targets(self, observation: Observation, declared: Array) -> Array:
        """Extend `declared`, and return each cell's probability of holding the next target."""
        design, readings = self.regions.build_design(*get_received_readings(observation))
        signals = self.settings.amplitude * design
        energies = np.einsum("tc,tc->c", signals, signals)
        while True:
            log_odds = (readings - signals @ declared) @ signals - energies / 2
            log_odds[declared] = -np.inf
            max_log_odds = max(log_odds.max(), 0)
            odds = np.exp(log_odds - max_log_odds)
            probabilities: Array = odds / (odds.sum() + np.exp(-max_log_odds))
            if not probabilities.max() > 1 - self.parameters["doubt"]:  # so NaN ends the loop too
                return probabilities
            declared[find_maxima(probabilities)[0]] = True


def _compute_information(probability: Array, power: Array) -> Array:
    """Approximate a reading's information about a target that is in its region with `probability`.

    With p = `probability`, q = 1 − p, λ² = `power` and the standard normal density φ, this is
    −q ln(qφ(0) + pφ(λ)) − p ln(qφ(λ) + pφ(0)) + ln φ(0), in nats.
    """
    complement, separation = 1 - probability, -np.expm1(-np.minimum(power, 50) / 2)
    return np.asarray(
        -complement * np.log1p(-probability * separation)
        - probability * np.log1p(-complement * separation)
    )
