"""The missions' occupancy filter: an independent Bernoulli component per cell."""

from typing import NamedTuple

import numpy as np

from baselines.methods.observations import decode_steps_left
from baselines.methods.occupancy_filter import TransitionModel, predict_occupancy, update_occupancy
from baselines.mission.base import MissionState
from baselines.planner import Memory
from search_envs.compiled.compiling import kernel
from search_envs.mission.camera import LOW, MAX_LOG_ODDS
from search_envs.mission.settings import MissionSettings
from search_envs.mission.state import compute_belief_period
from search_envs.mission.target_motion import compute_believed_transitions
from search_envs.utils.arrays import Array, Observation
from search_envs.world.grid import COLUMN, HEADING, ROW
from search_envs.world.motion import EAST, NORTH, SOUTH, WEST, scale_transition_odds
from search_envs.world.sensors import NO_READING, SEEN

_MAX_PROBABILITY = 0.98
"""No reading could lower a probability of 1."""
_MIN_PRIOR_WEIGHT = np.exp(-MAX_LOG_ODDS)
"""The least weight that the env's belief gives a cell, relative to the mean."""


class _CameraModel(NamedTuple):
    """Tap offsets (4 headings, taps, row or column), and float32 rates per altitude."""

    taps: Array
    detection: Array
    false_alarm: Array


class MissionFilter:
    """Estimates each cell's probability of holding a target from the raw readings.

    Args:
        settings: The env's public settings.
        target_count: The expected number of targets.
        prior_exponent: The power to which the prior map is raised, in case it is wrong.
    """

    def __init__(
        self, settings: MissionSettings, target_count: float, prior_exponent: float
    ) -> None:
        self.settings, self.target_count = settings, target_count
        self.prior_exponent, self.period = prior_exponent, compute_belief_period(settings)
        camera = settings.sensor
        rates = np.array([camera.detection, camera.false_alarm], np.float32)
        self.camera = _CameraModel(camera.compute_taps_by_heading(), *rates)

    def make_state(self, observation: Observation) -> Memory:
        """Initialize from the tempered prior map and any further evidence in the counts.

        Args:
            observation: A batch of `"full"` observations.

        Returns:
            `occupancy`, float32 (batch, rows, columns); the `transitions` over one period, float32
            (batch, 5, cells); and `steps_left` at the last update, int64 (batch,).
        """
        settings, prior = self.settings, observation["prior"]
        a, b = observation["counts"].swapaxes(0, 1)
        strength = settings.prior_strength if settings.has_prior else 0
        evidence = a - b - strength * np.log(np.maximum(prior, _MIN_PRIOR_WEIGHT))
        weights = prior**self.prior_exponent * (prior > 0)
        if not settings.is_generated:  # a level's zeros are certain, and a user's are not
            weights = np.maximum(weights, _MIN_PRIOR_WEIGHT * settings.open_cells)
        scale = self.target_count / np.maximum(weights.sum(axis=(1, 2), keepdims=True), 1e-30)
        odds = scale * weights * np.exp(np.minimum(evidence, 30))
        transitions = compute_believed_transitions(settings, observation["cover"])
        transitions = scale_transition_odds(transitions, self.period).reshape(len(prior), -1, 5)
        return {
            "occupancy": np.minimum(odds / (1 + odds), _MAX_PROBABILITY).astype(np.float32),
            "transitions": np.ascontiguousarray(transitions.swapaxes(1, 2), np.float32),
            "steps_left": decode_steps_left(observation, settings.horizon),
        }

    def update_state(
        self, memory: Memory, state: MissionState, readings: Array, visibility: Array
    ) -> None:
        """Predict once per period, and apply the readings. A repeated observation is skipped.

        Args:
            memory: The arrays of `make_state`. Modified in place.
            state: The decoded observations.
            readings: Int8 (batch, vehicles, taps), or (batch, taps) for one vehicle.
            visibility: Float32 (batch, rows, columns): the factor on the detection rate.
        """
        indices = np.flatnonzero(state.steps_left != memory["steps_left"])
        memory["steps_left"][:] = state.steps_left
        occupancy, steps = memory["occupancy"], self.settings.horizon - state.steps_left[indices]
        flat, moving = occupancy.reshape(len(occupancy), -1), indices[steps % self.period == 0]
        columns = self.settings.shape[1]
        _predict_batch(moving, memory["transitions"], columns, np.empty_like(flat[0]), flat)
        readings = readings.reshape(*state.ages.shape, -1)
        _apply_readings(indices, self.camera, state, readings, visibility, occupancy)


@kernel
def _predict_batch(
    indices: Array, transitions: Array, columns: int, buffer: Array, occupancy: Array
) -> None:
    for index in indices:
        for cell in range(len(buffer)):
            buffer[cell] = occupancy[index, cell]
        model = TransitionModel(transitions[index], columns, (SOUTH, NORTH, WEST, EAST))
        predict_occupancy(model, buffer, occupancy[index])


@kernel
def _apply_readings(
    indices: Array,
    camera: _CameraModel,
    state: MissionState,
    readings: Array,
    visibility: Array,
    occupancy: Array,
) -> None:
    rows, columns = occupancy.shape[1:]
    for index in indices:
        for sender in range(readings.shape[1]):
            pose, altitude = state.poses[index, sender], state.altitudes[index, sender]
            for tap in range(readings.shape[2] * (altitude >= 0)):
                reading, offset = readings[index, sender, tap], camera.taps[pose[HEADING], tap]
                row, column = pose[ROW] + offset[ROW], pose[COLUMN] + offset[COLUMN]
                if reading == NO_READING or not (0 <= row < rows and 0 <= column < columns):
                    continue
                posterior = update_occupancy(
                    min(occupancy[index, row, column], _MAX_PROBABILITY),
                    camera.detection[altitude] * visibility[index, row, column],
                    camera.false_alarm[altitude],
                    reading == SEEN,
                )
                is_find = reading == SEEN and altitude == LOW
                occupancy[index, row, column] = 0 if is_find else posterior
