"""`bayes` for two roles: every agent filters its own readings and the packets that it receives.

A packet lists the newest sightings first. So those of age 0 determine the sender's current
readings, misses included. An older one is a delayed measurement of a target that has moved since.
"""

import dataclasses
from typing import Any, ClassVar, NamedTuple, override

import numpy as np

from baselines.flight.bayes import planner
from baselines.flight.bayes.association import CANNOT_FIND
from baselines.flight.bayes.sensor_model import SensorModel
from baselines.flight.bayes.tracks import (
    MIN_EXISTENCE,
    PATCH_RADIUS,
    PATCH_SIDE,
    Belief,
    get_belief,
    get_patch_origin,
)
from baselines.methods.observations import TeamState, decode_team, require_poses_on_grid
from baselines.methods.occupancy_filter import TransitionModel, predict_occupancy
from baselines.planner import Memory, Problem
from baselines.relay.coordination import (
    COORDINATION_PARAMETERS,
    Coordinator,
    select_rescuers,
    select_scouts,
)
from search_envs.compiled.compiling import inlined, kernel
from search_envs.relay.settings import RelaySettings
from search_envs.relay.task import AGE
from search_envs.utils.arrays import Array, Observation
from search_envs.world.actions import Action
from search_envs.world.grid import COLUMN, HEADING, ROW
from search_envs.world.sensors import MISS, NO_READING, SEEN

_DETECTION_THRESHOLD = 0.25
"""A rescuer does not return to its scout while it expects more targets than this in some cell."""


class Bayes(planner.Bayes):
    """Filter readings and packets. Rescuers beam-search over paths, and scouts stay near them."""

    settings: RelaySettings
    supports_imagine = False
    tunable: ClassVar = (
        planner.Bayes.tunable
        | {"targets": dataclasses.replace(planner.Bayes.tunable["targets"], default=6.0)}
        | COORDINATION_PARAMETERS
    )

    def __init__(self, problem: Problem, seed: int = 0, **parameters: Any) -> None:
        super().__init__(problem, seed, **parameters)
        sensors = self.settings.sensors
        self.coordinator = Coordinator(self.settings, self.graph, self.parameters)
        self.rescuer_sensors = SensorModel.from_sensors(sensors[self.settings.n_scouts :])
        # A packet gives a sighting's weight, detection − false alarm, which identifies its rates.
        false_alarm, detection = np.hstack([sensor.compute_tap_rates() for sensor in sensors])
        order = np.argsort(detection - false_alarm, kind="stable")
        clutter = np.maximum(false_alarm, 1e-6) / np.maximum(detection, 1e-6)
        self._clutter_by_weight = (detection - false_alarm)[order], clutter[order]

    @override
    def update_belief(self, observation: Observation, team: TeamState, memory: Memory) -> Array:
        delayed, buffers = self._decode_delayed(observation), np.empty((2, self.cell_count), "f")
        apply_delayed_sightings(self.get_beliefs(memory), self.motion, delayed, buffers)

        local = observation["readings"]
        readings = np.full((*team.ages.shape, local.shape[1]), NO_READING, np.int8)
        readings[np.arange(len(local)), team.agent_index] = local
        infer_readings(self.sensors, team, observation["sightings"], readings)
        finds = observation["finds"].copy()
        finds[:, : self.settings.n_scouts] = CANNOT_FIND
        observation = observation | {"readings": readings, "finds": finds}
        return super().update_belief(observation, team, memory)

    def _decode_delayed(self, observation: Observation) -> DelayedSightings:
        is_delayed = (observation["news"] > 0) & (observation["sightings"][..., AGE] > 0)
        indices, sightings = np.nonzero(is_delayed)[0].copy(), observation["sightings"][is_delayed]
        require_poses_on_grid(sightings * (1, 1, 0), self.settings.shape)
        cells = sightings[:, :AGE] @ (self.graph.columns, 1)
        ages = np.minimum(sightings[:, AGE], self.settings.horizon)
        clutter = np.interp(observation["weights"][is_delayed], *self._clutter_by_weight)
        return DelayedSightings(indices, cells, ages, clutter)

    @override
    def act(self, observation: Observation, memory: Memory) -> Array:
        team = decode_team(observation, self.settings)
        expected = self.update_belief(observation, team, memory)
        expected += self.intensity_floor
        moves = np.full(len(expected), Action.HOVER)
        indices, rescuers = select_rescuers(team, self.settings)
        actions = self.lookahead.plan_actions(
            self.graph, self.rescuer_sensors, rescuers, expected[indices]
        )
        moves[indices] = rescuers.select_actions(actions)
        indices, _ = select_scouts(team, self.settings)
        undetected = memory["background"][indices].reshape(-1, self.cell_count)
        has_detection = expected.max(axis=1) > _DETECTION_THRESHOLD
        return self.coordinator.compose_actions(team, moves, has_detection, undetected)


@kernel
def infer_readings(
    sensors: SensorModel, team: TeamState, sightings: Array, readings: Array
) -> None:
    """Reconstruct the current readings of the teammates whose packets arrived.

    If a packet is full of current sightings, the taps that it omits get `NO_READING`.

    Args:
        sensors: All agents' sensors.
        team: A batch of agents' observations.
        sightings: Int64 (batch, senders, packet size, 3): row, column and age.
        readings: Int8 (batch, senders, taps). Only those teammates' entries are overwritten.
    """
    for index, sender in np.ndindex(team.ages.shape):
        packet, pose = sightings[index, sender], team.poses[index, sender]
        if team.ages[index, sender] > 0 or sender == team.agent_index[index] or len(packet) == 0:
            continue
        is_truncated = packet[-1, AGE] == 0
        for tap in range(sensors.tap_counts[sender]):
            offset = sensors.offsets[sender, pose[HEADING], tap]
            position = pose[ROW] + offset[ROW], pose[COLUMN] + offset[COLUMN]
            readings[index, sender, tap] = NO_READING if is_truncated else MISS
            for sighting in packet:
                if sighting[AGE] == 0 and (sighting[ROW], sighting[COLUMN]) == position:
                    readings[index, sender, tap] = SEEN


class DelayedSightings(NamedTuple):
    """Sightings from earlier steps that are new to their receivers. Each array is (sightings,).

    Attributes:
        batch_indices: Int64: the receiver.
        cells: Int64: where the target was sighted.
        ages: Int64: steps since then.
        clutter: Float64: the reading's false-alarm rate over its detection rate.
    """

    batch_indices: Array
    cells: Array
    ages: Array
    clutter: Array


@kernel
def apply_delayed_sightings(
    beliefs: Belief, motion: TransitionModel, sightings: DelayedSightings, buffers: Array
) -> None:
    """Attribute each sighting to the tracks, the background and clutter, by Bayes' rule.

    The likelihood P(in the sighted cell then | here now) is approximated by the forward
    P(here now | in that cell then). They are equal if every move is as likely as its reverse.

    Args:
        beliefs: A batch of beliefs. Modified in place.
        motion: The targets' motion.
        sightings: The measurements.
        buffers: Float32 (2, cells) scratch space.
    """
    for index in range(len(sightings.cells)):
        belief, columns = get_belief(beliefs, sightings.batch_indices[index]), motion.columns
        for cell in range(buffers.shape[1]):
            buffers[0, cell] = cell == sightings.cells[index]
        for step in range(sightings.ages[index]):
            predict_occupancy(motion, buffers[step & 1], buffers[~step & 1])
        likelihood = buffers[sightings.ages[index] & 1]
        total = sightings.clutter[index]
        for cell in range(len(likelihood)):
            total += belief.background[cell] * likelihood[cell]
        for track in range(len(belief.existence)):
            total += _compute_track_rate(belief, track, columns, likelihood)
        for track in range(len(belief.existence)):
            rate = _compute_track_rate(belief, track, columns, likelihood)
            if rate > 0:
                _update_track(belief, track, columns, likelihood, rate, total)
        _add_track(belief, sightings.cells[index], columns, likelihood, total)


@inlined
def _compute_track_rate(belief: Belief, track: int, columns: int, likelihood: Array) -> float:
    """Return the dot product of a track's patch and `likelihood`."""
    rate, origin = 0.0, get_patch_origin(belief, track, columns)
    if belief.existence[track] > 0:
        for row in range(PATCH_SIDE):
            for column in range(PATCH_SIDE):
                probability = belief.patches[track, row, column]
                if probability > 0:
                    rate += probability * likelihood[origin + row * columns + column]
    return rate


@inlined
def _update_track(
    belief: Belief, track: int, columns: int, likelihood: Array, rate: float, total: float
) -> None:
    """Mix the track with its posterior if it was the one sighted, with weight `rate` / `total`."""
    patch, origin, existence = belief.patches[track], get_patch_origin(belief, track, columns), 0.0
    for row, column in np.ndindex(PATCH_SIDE, PATCH_SIDE):
        if patch[row, column] > 0:
            patch[row, column] *= 1 + (likelihood[origin + row * columns + column] - rate) / total
            existence += patch[row, column]
    belief.existence[track] = min(existence, 1.0)


@inlined
def _add_track(belief: Belief, center: int, columns: int, likelihood: Array, total: float) -> None:
    """Make a track of the background's part, if one is free and `MIN_EXISTENCE` is reached."""
    track = 0
    while track < len(belief.existence) and belief.existence[track] > 0:
        track += 1
    if track == len(belief.existence):
        return
    center_row, center_column = divmod(center, columns)
    belief.centers[track, ROW], belief.centers[track, COLUMN] = center_row, center_column
    existence = 0.0
    for patch_row, patch_column in np.ndindex(PATCH_SIDE, PATCH_SIDE):
        column = center_column + patch_column - PATCH_RADIUS
        cell = (center_row + patch_row - PATCH_RADIUS) * columns + column
        is_inside = 0 <= column < columns and 0 <= cell < len(likelihood)
        probability = belief.background[cell] * likelihood[cell] / total if is_inside else 0.0
        belief.patches[track, patch_row, patch_column] = probability
        existence += probability
    belief.existence[track] = existence if existence >= MIN_EXISTENCE else 0.0
