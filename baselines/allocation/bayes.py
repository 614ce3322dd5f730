"""The `bayes` allocator: a per-cell occupancy filter under the env's prior and sensor models."""

import functools
from typing import Any, override

import numpy as np
from scipy import special

from baselines.allocation.allocator import Allocator, declare_travel_weight
from baselines.methods.observations import require_poses_on_grid
from baselines.planner import Memory, Parameter
from search_envs.allocation.prior import MAX_COUNT, MIN_COUNT, TYPICAL_COUNTS
from search_envs.compiled.compiling import inlined, kernel
from search_envs.config.checks import number
from search_envs.utils.arrays import Array, Observation, index_batch
from search_envs.world.priors import compute_prior_counts
from search_envs.world.reachability import compute_start_weights, find_reachable_cells
from search_envs.world.sensors import NO_READING, SEEN, Sensors, make_sensors

_MIN_PROBABILITY = 1e-6
"""Probabilities stay this far from 0 and 1, so that the filter can recover from a wrong model."""
_COUNT_TOLERANCE = 1e-3


class Bayes(Allocator):
    """Assigns vehicles by the predicted occupancy p, plus a bonus for the cells that they observe.

    A cell's bonus is "curiosity" × p (1 − p), weighted by the sensor's reliability at its offset.
    """

    tunable = declare_travel_weight(2.0) | {
        "targets": Parameter(
            16.0, number(1e-3, 1e6), "the assumed number of targets", (4, 8, 16, 32, 64)
        ),
        "curiosity": Parameter(
            0.6,
            number(0, 1000),
            "the score for observing a cell, per unit of its variance; 0 in the last round",
            (0, 0.15, 0.3, 0.6, 1.0, 1.5),
        ),
    }

    @override
    def remember(self, observation: Observation) -> Memory:
        log_odds = self._prior_log_odds + _compute_log_likelihood_ratio(
            self.problem.settings, observation
        )
        return super().remember(observation) | {
            "probabilities": special.expit(log_odds) * self.problem.settings.open_cells,
            "time_left": observation["time_left"][:, 0].copy(),
        }

    @override
    def act(self, observation: Observation, memory: Memory) -> Array:
        indices = np.flatnonzero(observation["time_left"][:, 0] < memory["time_left"])
        if len(indices):
            probabilities = np.ascontiguousarray(
                self.predict_occupancy(memory["probabilities"][indices])
            )
            sensed = index_batch(
                {name: observation[name] for name in ("pose", "readings")}, indices
            )
            require_poses_on_grid(sensed["pose"], self.problem.settings.shape)
            _apply_readings(self._sensors, sensed["pose"], sensed["readings"], probabilities)
            memory["probabilities"][indices] = probabilities
            memory["time_left"][indices] = observation["time_left"][indices, 0]
        return super().act(observation, memory)

    @override
    def score(self, observation: Observation, memory: Memory) -> Array:
        """Select cells greedily, and give each its marginal value at the time of its selection."""
        settings = self.problem.settings
        scores = self.predict_occupancy(memory["probabilities"])
        probabilities = np.minimum(scores, 1)
        has_later_round = observation["time_left"][..., np.newaxis] * settings.rounds > 1.5
        bonuses = (
            self.parameters["curiosity"] * has_later_round * probabilities * (1 - probabilities)
        )
        free = observation["action_mask"].reshape(scores.shape) > 0
        scores, bonuses = np.ascontiguousarray(scores), np.ascontiguousarray(bonuses)
        pick_counts = settings.n_agents - observation["turn"][:, 0].clip(0)
        _add_information_values(self._sensors, pick_counts, free, bonuses, scores)
        return scores

    @functools.cached_property
    def _sensors(self) -> Sensors:
        return make_sensors(self.problem.settings)

    @functools.cached_property
    def _prior_log_odds(self) -> Array:
        settings = self.problem.settings
        weights = compute_start_weights(settings, find_reachable_cells(settings))
        expected = self.parameters["targets"] * weights / weights.sum()
        return np.asarray(
            special.logit((-np.expm1(-expected)).clip(_MIN_PROBABILITY, 1 - _MIN_PROBABILITY))
        )


def _compute_log_likelihood_ratio(settings: Any, observation: Observation) -> Array:
    """Return log P(data | target) / P(data | empty) per cell, for the survey and noisy counts."""
    counts = observation["counts"] - (compute_prior_counts(settings) - 1)
    ratio = np.zeros(counts.shape)
    if "survey" in observation:
        sensor = settings.sensors[0]
        detection, false_alarm = sensor.detection[0], sensor.false_alarm[0]
        counts -= (detection - false_alarm) * observation["survey"]
        detection, false_alarm = np.clip(
            [detection, false_alarm], _MIN_PROBABILITY, 1 - _MIN_PROBABILITY
        )
        per_look = np.log([detection / false_alarm, (1 - detection) / (1 - false_alarm)])
        ratio += per_look.reshape(2, 1, 1) * observation["survey"]
    if settings.prior_noise is not None:
        noise = max(settings.prior_noise, _COUNT_TOLERANCE)
        empty, occupied = (_compute_log_density(counts, mean, noise) for mean in TYPICAL_COUNTS)
        ratio += occupied - empty
    return np.asarray(ratio.sum(axis=1))


def _compute_log_density(counts: Array, typical: Array, noise: float) -> Array:
    """Return the log density of clipped normal counts, up to a constant.

    A count at a limit has the probability of the whole tail beyond it.
    """
    typical = typical.reshape(2, 1, 1)
    density: Array = np.select(
        [counts < MIN_COUNT + _COUNT_TOLERANCE, counts > MAX_COUNT - _COUNT_TOLERANCE],
        [
            special.log_ndtr((MIN_COUNT - typical) / noise),
            special.log_ndtr((typical - MAX_COUNT) / noise),
        ],
        -0.5 * ((counts - typical) / noise) ** 2,
    )
    return density


@kernel
def _apply_readings(sensors: Sensors, poses: Array, readings: Array, probabilities: Array) -> None:
    """Apply Bayes' rule to `probabilities` (batch, rows, columns); zero the vehicles' cells."""
    rows, columns = probabilities.shape[1:]
    for world_index in range(len(probabilities)):
        for agent in range(poses.shape[1]):
            offsets, rates = (
                sensors.offsets[agent, poses[world_index, agent, 2]],
                sensors.rates[agent],
            )
            for tap in range(readings.shape[2]):
                row = poses[world_index, agent, 0] + offsets[0, tap]
                column = poses[world_index, agent, 1] + offsets[1, tap]
                reading = readings[world_index, agent, tap]
                if reading != NO_READING and 0 <= row < rows and 0 <= column < columns:
                    probability = min(
                        max(probabilities[world_index, row, column], _MIN_PROBABILITY),
                        1 - _MIN_PROBABILITY,
                    )
                    occupied = probability * (
                        rates[1, tap] if reading == SEEN else 1 - rates[1, tap]
                    )
                    empty = (1 - probability) * (
                        rates[0, tap] if reading == SEEN else 1 - rates[0, tap]
                    )
                    if occupied + empty > 0:
                        probabilities[world_index, row, column] = occupied / (occupied + empty)
        for agent in range(poses.shape[1]):
            probabilities[
                world_index, poses[world_index, agent, 0], poses[world_index, agent, 1]
            ] = 0


@kernel
def _add_information_values(
    sensors: Sensors, pick_counts: Array, free: Array, bonuses: Array, scores: Array
) -> None:
    """Add to each cell's score the bonuses that it observes and no earlier selection does.

    `pick_counts` (batch,) is the number of cells to select. `free`, `bonuses` and `scores` are
    (batch, rows, columns), and are modified in place.
    """
    offsets, weights = sensors.offsets[0, 0], sensors.weights[0]
    for world_index in range(len(scores)):
        bonus, score, is_free = bonuses[world_index], scores[world_index], free[world_index]
        for row in range(score.shape[0]):
            for column in range(score.shape[1]):
                _add_to_observers(offsets, weights, row, column, bonus[row, column], is_free, score)
        for _ in range(pick_counts[world_index]):
            row, column = _find_best_free_cell(is_free, score)
            is_free[row, column] = False
            _add_to_observers(offsets, weights, row, column, -bonus[row, column], is_free, score)
            bonus[row, column] = 0
            for tap in range(len(weights)):
                tap_row, tap_column = row + offsets[0, tap], column + offsets[1, tap]
                if 0 <= tap_row < score.shape[0] and 0 <= tap_column < score.shape[1]:
                    used = weights[tap] * bonus[tap_row, tap_column]
                    bonus[tap_row, tap_column] -= used
                    _add_to_observers(offsets, weights, tap_row, tap_column, -used, is_free, score)


@inlined
def _add_to_observers(
    offsets: Array, weights: Array, row: int, column: int, amount: float, free: Array, scores: Array
) -> None:
    """Add `amount` × the tap's weight to each free cell from which (`row`, `column`) is read."""
    for tap in range(len(weights)):
        other_row, other_column = row - offsets[0, tap], column - offsets[1, tap]
        if (
            0 <= other_row < free.shape[0]
            and 0 <= other_column < free.shape[1]
            and free[other_row, other_column]
        ):
            scores[other_row, other_column] += weights[tap] * amount


@inlined
def _find_best_free_cell(free: Array, scores: Array) -> tuple[int, int]:
    best, best_cell = -np.inf, (0, 0)
    for row in range(free.shape[0]):
        for column in range(free.shape[1]):
            if free[row, column] and scores[row, column] > best:
                best, best_cell = scores[row, column], (row, column)
    return best_cell
