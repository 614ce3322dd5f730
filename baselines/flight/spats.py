"""SPATS of Ghods et al. (sparse Thompson sampling), for vehicles that fly among moving targets.

1. Each cell's counts become one reading of its occupancy, corrected for the sensor's rates. The
   counts are propagated and decayed, so an old reading has less weight.
2. Expectation maximisation fits a sparse prior with blocks of one cell, and a map is sampled from
   the posterior.
3. A pose's score is `curiosity` × the reduction in squared error that its readings would give if
   the sample were true, plus its cell's posterior mean if that exceeds `likely`. Travel is charged
   as for the rules.

As in the paper, the agents of a team do not avoid one another: only their samples differ. A
controller draws one sample, scores poses with the first vehicle's sensor, and assigns goals as for
the rules.
"""

import dataclasses
from typing import Any, ClassVar, override

import numpy as np

from baselines.flight.base import CONTROLLER
from baselines.flight.scoring import SHARING, ScorePlanner, travel_cost
from baselines.methods.sparse import sample_independent_cells
from baselines.planner import Parameter, Problem
from search_envs.compiled.compiling import kernel
from search_envs.config.checks import chance, number
from search_envs.utils.arrays import Array

_MIN_CONTRAST = 1e-3
"""The floor of a reading's contrast: detection rate − false-alarm rate."""


class Spats(ScorePlanner):
    """Fly to the view that best recovers a map sampled from the posterior, or to a likely target.

    The Beta counts serve as its measurements, since they hold the prior and every delivered
    reading, propagated and decayed. Teammates differ by their samples alone.
    """

    headings = 4
    tunable: ClassVar = (
        travel_cost(0.15, 0.1, 0.15, 0.25, 0.4)
        | {
            "noise": Parameter(
                0.2,
                number(1e-3, 1e3),
                "standard deviation of a perfect reading: variance = noise² / contrast",
                (0.07, 0.12, 0.2, 0.3),
            ),
            "curiosity": Parameter(
                0.06,
                number(0, 1e6),
                "exploration weight: score = mean + curiosity × reduction in squared error",
                (0.015, 0.03, 0.06, 0.12),
            ),
            "likely": Parameter(
                0.1,
                chance,
                "threshold: a cell's mean counts toward its score only if mean > likely",
                (0.0, 0.1, 0.3),
            ),
        }
        | {name: dataclasses.replace(value, need=CONTROLLER) for name, value in SHARING.items()}
    )

    def __init__(self, problem: Problem, seed: int = 0, **parameters: Any) -> None:
        super().__init__(problem, seed, **parameters)
        sensors = self.settings.sensors
        self.taps = {sensor: sensor.compute_taps_by_heading() for sensor in set(sensors)}
        # The counts mix all the team's readings, each weighted by its contrast.
        false_alarm, detection = np.hstack([sensor.compute_tap_rates() for sensor in sensors])
        contrast = np.maximum(detection - false_alarm, _MIN_CONTRAST)
        self.false_alarm = float(np.average(false_alarm, weights=contrast))
        self.contrast = float(np.average(contrast, weights=contrast))

    @override
    def bytes_per_row(self) -> int:
        return 128 * self.cell_count

    @override
    def score(self, counts: Array, keys: Array, agent_indices: Array) -> Array:
        noise, gain_weight, threshold = (
            self.parameters[name] for name in ("noise", "curiosity", "likely")
        )
        detections, reading_count = counts[:, 0] - 1, counts.sum(axis=1) - 2
        occupancy = (detections - self.false_alarm * reading_count) / self.contrast
        mean, variance, sample = sample_independent_cells(
            reading_count / noise**2, occupancy / noise**2, keys, np.float32
        )
        error = mean - sample

        scores = np.where(mean > threshold, mean, 0.0).astype(float)
        scores = scores[:, np.newaxis].repeat(4, axis=1)
        # A controller's vehicles use one map of scores, computed for the first vehicle's sensor.
        sensors = [self.settings.sensors[max(index, 0)] for index in agent_indices]
        for sensor, taps in self.taps.items():
            contrast = np.subtract(sensor.detection, sensor.false_alarm)
            noises = noise**2 / np.maximum(contrast, _MIN_CONTRAST)
            indices = np.flatnonzero([other == sensor for other in sensors])
            buffer = np.empty((len(noises), *counts.shape[2:]))
            add_error_reductions(
                indices, error, variance, taps, noises, gain_weight, buffer, scores
            )
        return scores


@kernel
def add_error_reductions(
    indices: Array,
    error: Array,
    variance: Array,
    taps: Array,
    noises: Array,
    weight: float,
    reductions: Array,
    scores: Array,
) -> None:
    """Add to each pose the expected reduction in squared error from its view, given the sample.

    With the Kalman gain g = variance / (variance + noise), reading a cell reduces the squared
    error by g (2 − g) error² − g² noise.

    Args:
        indices: The entries of the batch to process.
        error: (batch, rows, columns): posterior mean − sample.
        variance: (batch, rows, columns): the posterior variance.
        taps: Integers (4 headings, taps, 3): row offset, column offset and distance from 1.
        noises: (distances,): the variance of a reading.
        weight: The factor on each reduction.
        reductions: A float64 (distances, rows, columns) buffer.
        scores: Float64 (batch, 4, rows, columns). Modified in place.
    """
    rows, columns = error.shape[1:]
    for index in indices:
        for distance in range(len(noises)):
            for row in range(rows):
                for column in range(columns):
                    cell_variance, noise = variance[index, row, column], noises[distance]
                    gain = cell_variance / (cell_variance + noise)
                    reduction = gain * (2 - gain) * error[index, row, column] ** 2
                    reductions[distance, row, column] = weight * (reduction - gain * gain * noise)
        for heading in range(4):
            for tap in taps[heading]:
                first = max(-tap[1], 0)
                for row in range(max(-tap[0], 0), min(rows - tap[0], rows)):
                    destination = scores[index, heading, row, first:]
                    source = reductions[tap[2] - 1, row + tap[0], first + tap[1] :]
                    for column in range(columns - abs(tap[1])):
                        destination[column] += source[column]
