"""The base class of the flying planners that run the track filter: `bayes` and `pomcp`.

A step is the measurement update, then the prediction. Expected counts and samples are conditional
on at least one target being left, since an episode ends with its last target.
"""

from typing import Any, ClassVar, override

import numpy as np

from baselines.flight.base import FlightPlanner, require_state_shape
from baselines.flight.bayes.association import (
    AssociationBuffers,
    collect_measurements,
    update_belief,
)
from baselines.flight.bayes.prior import Prior
from baselines.flight.bayes.sensor_model import SensorModel
from baselines.flight.bayes.tracks import (
    PATCH_SIDE,
    Belief,
    add_patch,
    copy_belief,
    get_belief,
    get_patch_origin,
    predict_belief,
)
from baselines.flight.posterior_sampling import PosteriorPlanner
from baselines.methods.grid_graph import GridGraph
from baselines.methods.observations import TeamState, decode_team
from baselines.methods.occupancy_filter import Components, TransitionModel
from baselines.planner import Memory, Parameter, Problem
from search_envs.compiled.compiling import kernel
from search_envs.config.area import MAX_TARGETS
from search_envs.config.checks import number
from search_envs.flight.settings import FlightSettings
from search_envs.utils.arrays import Array, Observation
from search_envs.world.random import derive_key, sample_categorical

_FLOOR_FRACTION = 1e-15
_RADIO_COUNTERS = ("unreceived_steps", "received_steps", "received_finds")
"""Keys of the state: totals over all vehicles and steps so far."""


class FilterPlanner(FlightPlanner, PosteriorPlanner[FlightSettings]):
    """A planner with a Poisson multi-Bernoulli filter. `plan_actions` calls `update_belief` once.

    The state holds the fields of two `Belief`s: the prediction for the next step and, with the
    prefix `posterior_`, the belief at the last observation.

    Attributes:
        prior: Builds the initial belief.
        sensors: The vehicles' believed sensors.
        motion: The targets' believed motion.
        intensity_floor: Float32 (cells,): a tiny multiple of the prior. Adding it keeps some
            cell possible after all have been ruled out.
    """

    tunable: ClassVar = {
        "targets": Parameter(
            9.0,
            number(1e-3, MAX_TARGETS),
            "prior mean of the number of targets per vehicle; the reports update it",
        )
    }

    def __init__(self, problem: Problem, seed: int = 0, **parameters: Any) -> None:
        super().__init__(problem, seed, **parameters)
        settings = self.settings
        self.prior_target_count = self.parameters["targets"] * settings.n_agents
        self.prior = Prior(settings, self.prior_target_count)
        self.sensors = SensorModel.from_sensors(settings.sensors)
        self.motion = TransitionModel.from_settings(settings)
        self.intensity_floor = (_FLOOR_FRACTION * self.prior.distribution).astype("f").ravel()

    @override
    def bytes_per_row(self) -> int:
        return 24 * self.cell_count + 16 * self.prior.track_count * PATCH_SIDE**2

    @override
    def remember(self, observation: Observation) -> Memory:
        team = decode_team(observation, self.settings)
        at_launch = team.steps_left == self.settings.horizon
        beliefs = self.prior.make_beliefs(observation["counts"], team.poses[..., :2], at_launch)
        maps = beliefs.background.reshape(len(at_launch), *self.settings.shape)
        predicted = beliefs._asdict() | {"background": maps}
        posteriors = {f"posterior_{name}": array.copy() for name, array in predicted.items()}
        counters = {name: np.zeros(len(at_launch)) for name in _RADIO_COUNTERS}
        return predicted | posteriors | counters | self.record_observation(observation)

    def update_belief(self, observation: Observation, team: TeamState, memory: Memory) -> Array:
        """Run one step of the filter.

        Args:
            observation: A batch of `"full"` observations.
            team: The vehicles' state, decoded from `observation`.
            memory: The batch's state. Modified in place.

        Returns:
            Float32 (batch, cells): the expected number of targets after their next move.

        Raises:
            ValueError: If `memory` comes from another planner or from other settings.
        """
        beliefs, posteriors = self.get_beliefs(memory), self.get_beliefs(memory, "posterior_")
        memory |= self.record_observation(observation)
        has_readings = team.steps_left < self.settings.horizon
        readings, finds = observation["readings"], observation["finds"]
        readings = readings.reshape(*team.ages.shape, readings.shape[-1])
        if self.settings.belief_count > 1:
            silent_count = np.count_nonzero(team.ages, axis=1)
            memory["unreceived_steps"] += silent_count
            memory["received_steps"] += has_readings * (self.settings.n_agents - silent_count)
            memory["received_finds"] += finds.clip(0).sum(axis=1)
        expected = np.empty_like(beliefs.background)
        _filter_batch(
            self.motion,
            self.graph,
            self.sensors,
            AssociationBuffers.from_sizes(self.cell_count, self.sensors, self.prior.track_count),
            np.empty((PATCH_SIDE + 2, PATCH_SIDE + 2), np.float32),
            beliefs,
            posteriors,
            team,
            has_readings,
            readings,
            finds,
            expected,
        )
        return expected

    def get_beliefs(self, memory: Memory, prefix: str = "") -> Belief:
        """View a state's arrays as a batch of beliefs.

        Args:
            memory: The state.
            prefix: `""` for the prediction, or `"posterior_"`.

        Returns:
            Views, not copies.

        Raises:
            ValueError: If `memory` comes from another planner or from other settings.
        """
        require_state_shape(memory, f"{prefix}background", self.settings.shape)
        require_state_shape(memory, f"{prefix}existence", (self.prior.track_count,))
        beliefs = Belief(*(memory[prefix + name] for name in Belief._fields))
        return beliefs._replace(background=beliefs.background.reshape(-1, self.cell_count))

    @override
    def compute_expected_targets(self, state: Memory) -> Array:
        beliefs = self._get_posteriors(state)
        expected = beliefs.background.astype(np.float64)
        _add_tracks(beliefs, self.graph.columns, expected)
        components = Components(beliefs.existence, beliefs.background)
        return np.asarray(expected / components.compute_nonempty_probability())

    @override
    def sample_targets(self, state: Memory, keys: Array) -> Array:
        beliefs = self._get_posteriors(state)
        targets = Components(beliefs.existence, beliefs.background).sample_indices(keys)
        patches = beliefs.patches.reshape(*beliefs.existence.shape, -1).cumsum(-1, np.float64)
        _convert_to_cells(beliefs, self.graph.columns, patches, keys, targets)
        return targets

    def _get_posteriors(self, state: Memory) -> Belief:
        """Return the posteriors, thinned as if silent teammates find at the received rate."""
        beliefs = self.get_beliefs(state, "posterior_")
        beliefs = beliefs._replace(background=beliefs.background + self.intensity_floor)
        unreceived_steps, received_steps, received_finds = (state[key] for key in _RADIO_COUNTERS)
        finds = unreceived_steps * received_finds / np.maximum(received_steps, 1)
        return _remove_unobserved_finds(beliefs, finds) if finds.any() else beliefs


@kernel
def _filter_batch(
    motion: TransitionModel,
    graph: GridGraph,
    sensors: SensorModel,
    buffers: AssociationBuffers,
    patch_buffer: Array,
    beliefs: Belief,
    posteriors: Belief,
    team: TeamState,
    has_readings: Array,
    readings: Array,
    finds: Array,
    expected: Array,
) -> None:
    """Update `beliefs`, copy them to `posteriors`, and predict them and `expected` a step on."""
    for index in range(len(expected)):
        belief, poses, ages = get_belief(beliefs, index), team.poses[index], team.ages[index]
        if has_readings[index]:
            count = collect_measurements(
                buffers, graph, sensors, poses, ages, readings[index], finds[index]
            )
            update_belief(belief, buffers, count, graph.columns)
        copy_belief(belief, get_belief(posteriors, index))
        predict_belief(belief, motion, patch_buffer, expected[index])


_MIN_SURVIVAL = 0.1
_UNTRACKED_FIND_RATE = 0.65
"""The rate at which a target without a track is found, relative to one with a track."""


def _remove_unobserved_finds(beliefs: Belief, find_counts: Array) -> Belief:
    """Thin beliefs for targets that were found earlier, in unknown cells.

    It scales each cell's odds, not its probability, so a target just detected stays likely.

    Args:
        beliefs: A batch of beliefs.
        find_counts: Floats (batch,): the estimated number of such finds.

    Returns:
        New beliefs.
    """
    total = beliefs.background.sum(axis=1) + beliefs.existence.sum(axis=1)
    survival = np.maximum(1 - find_counts / total, _MIN_SURVIVAL).astype(np.float32)
    surviving = beliefs.patches * survival.reshape(-1, 1, 1, 1)
    patches = surviving / (surviving + 1 - beliefs.patches)
    existence = patches.sum(axis=(2, 3)) * (beliefs.existence > 0)
    background = beliefs.background * survival[:, np.newaxis] ** _UNTRACKED_FIND_RATE
    return Belief(background, patches, beliefs.centers, existence)


@kernel
def _add_tracks(beliefs: Belief, columns: int, expected: Array) -> None:
    for batch_index, track in np.ndindex(beliefs.existence.shape):
        if beliefs.existence[batch_index, track] > 0:
            add_patch(get_belief(beliefs, batch_index), track, columns, expected[batch_index])


@kernel
def _convert_to_cells(
    beliefs: Belief, columns: int, cumulative_patches: Array, keys: Any, targets: Any
) -> None:
    """Replace each component index in `targets` by a cell: a track's is sampled from its patch."""
    track_count = beliefs.existence.shape[1]
    for batch_index, sample, slot in np.ndindex(targets.shape):
        component = targets[batch_index, sample, slot]
        if component >= track_count:
            targets[batch_index, sample, slot] = component - track_count
        elif component >= 0:
            key = derive_key(keys[batch_index, sample], 1 + slot)
            row, column = divmod(
                sample_categorical(key, 0, cumulative_patches[batch_index, component]), PATCH_SIDE
            )
            origin = get_patch_origin(get_belief(beliefs, batch_index), component, columns)
            targets[batch_index, sample, slot] = origin + row * columns + column
