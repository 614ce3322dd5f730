"""The missions' `bayes`: an occupancy filter, then dynamic programming over cell and altitude.

If the battery reaches farther than `depth`, a second program with a longer horizon runs too, and
the one with the higher reward per step is followed.
"""

from typing import Any, ClassVar, cast, override

import numpy as np

from baselines.flight.base import TEAMMATES, require_state_shape
from baselines.flight.posterior_sampling import (
    RECORD_PREFIX,
    PosteriorPlanner,
    get_recorded_observation,
)
from baselines.methods.observations import decode_team
from baselines.methods.occupancy_filter import Components
from baselines.mission.base import TUNED_RANGE, MissionPlanner
from baselines.mission.filter import MissionFilter
from baselines.mission.value_iteration import ValueModel, build_reward_table
from baselines.planner import Memory, Parameter, Problem, Requirement
from search_envs.adapters.vector import SearchVectorEnv
from search_envs.config.checks import chance, number, validate_bool, whole
from search_envs.mission.camera import ALTITUDE_COUNT, LOW
from search_envs.mission.settings import MissionSettings
from search_envs.mission.state_injection import KnownMission, inject_missions
from search_envs.mission.task import MissionFlight
from search_envs.utils.arrays import Array, Observation
from search_envs.world.grid import CLOSED

_MIN_PROBABILITY = 1e-15
"""The floor on open cells in the exposed posterior, so that some cell is always possible."""


class Bayes(MissionPlanner, PosteriorPlanner[MissionSettings]):
    """Filter the raw readings, and plan position and altitude within the battery's range."""

    last_move_slice = None
    recorded_keys = (*PosteriorPlanner.recorded_keys, "altitudes", "charge")
    tunable: ClassVar = {
        "targets": Parameter(
            16.0,
            number(1e-3, 1e4),
            "prior mean of the number of targets per vehicle",
            (6.0, 9.0, 12.0, 16.0, 22.0),
        ),
        "trust": Parameter(
            0.8,
            number(0, 10),
            "tempering exponent: the initial odds are proportional to prior^trust",
            (0.5, 0.65, 0.8, 1.0),
        ),
        "discount": Parameter(
            0.9,
            chance,
            "discount factor: a reward t steps ahead counts discount^t",
            (0.8, 0.85, 0.88, 0.91, 0.94),
        ),
        "curiosity": Parameter(
            1.0,
            number(0, 100),
            "exploration weight: the factor on rewards from above the lowest altitude",
            (0.5, 0.7, 1.0, 1.4, 2.0),
        ),
        "step_price": Parameter(
            0.012,
            chance,
            "opportunity cost of a step of hovering or descending, in finds",
            (0.004, 0.008, 0.012, 0.02, 0.03),
        ),
        "descent_steps": Parameter(
            5.0,
            number(0, 1e3),
            "steps to verify a detection: a descent costs descent_steps × step_price",
            (2.0, 3.5, 5.0, 8.0),
        ),
        "climb_steps": Parameter(
            1.5,
            number(0, 1e3),
            "effective duration of a climb: it is discounted by discount^climb_steps",
            (1.0, 1.5, 2.0, 3.0),
        ),
        "homing": Parameter(
            0.9,
            chance,
            "value of recharging = homing × the plan's value when the battery was last full",
            (0.0, 0.4, 0.7, 0.9, 1.0),
            Requirement("a recharge", lambda settings: settings.recharge),
        ),
        "sharing": Parameter(
            0.3,
            chance,
            "factor on the rewards in a teammate's Voronoi region",
            (0.0, 0.15, 0.3, 0.6),
            TEAMMATES,
        ),
        "depth": Parameter(24, whole(1, 10_000), "planning horizon, in cells from the vehicle"),
        "ceiling": Parameter(
            ALTITUDE_COUNT - 1, whole(LOW, ALTITUDE_COUNT - 1), "highest altitude to use"
        ),
        "sees_cover": Parameter(
            True, validate_bool, "if False, the visibility map is replaced by its mean"
        ),
    }

    def __init__(self, problem: Problem, seed: int = 0, **parameters: Any) -> None:
        super().__init__(problem, seed, **parameters)
        values, settings = self.parameters, self.settings
        self.prior_target_count = values["targets"] * settings.n_agents
        self.filter = MissionFilter(settings, self.prior_target_count, values["trust"])
        table = build_reward_table(settings.sensor, values["step_price"], values["descent_steps"])

        def make_model(discount: float, depth: int) -> ValueModel:
            return ValueModel(
                reward_table=table,
                radius=np.array(settings.sensor.radius),
                discounts=(discount ** np.arange(settings.battery + 1)).astype(np.float32),
                climb_discount=discount ** values["climb_steps"],
                view_weight=values["curiosity"],
                teammate_weight=values["sharing"],
                recharge_weight=values["homing"],
                descent_steps=values["descent_steps"],
                max_altitude=values["ceiling"],
                depth=depth,
            )

        self._model, self._long_range_model = make_model(values["discount"], values["depth"]), None
        max_range = min(settings.battery // 2, sum(settings.shape))
        if settings.battery // 2 > TUNED_RANGE and max_range > values["depth"]:
            self._long_range_model = make_model(1 - 1 / max_range, max_range)

    @override
    def bytes_per_row(self) -> int:
        return 128 * len(self.grid.terrain)

    @override
    def remember(self, observation: Observation) -> Memory:
        recorded = self.record_observation(observation)
        # The maps are constant during an episode, so they are copied once.
        maps = ("terrain", "cover", "prior", "homeward")
        recorded |= {RECORD_PREFIX + name: observation[name].copy() for name in maps}
        sortie_values = {"sortie_value": np.zeros(len(observation["pose"]))}
        return self.filter.make_state(observation) | sortie_values | recorded

    @override
    def act(self, observation: Observation, memory: Memory) -> Array:
        return np.asarray(self.compute_action_values(observation, memory).argmax(axis=1))

    def compute_action_values(self, observation: Observation, memory: Memory) -> Array:
        """Update the filter, and evaluate every action.

        Args:
            observation: A batch of `"full"` observations.
            memory: The batch's state. Modified in place.

        Returns:
            Float64 (batch, actions): discounted finds; about −10⁶ or less for an infeasible action.

        Raises:
            ValueError: If `observation` is out of range, or `memory` is not this planner's.
        """
        state, visibility = self.decode_state(observation), observation["visibility"].clip(0, 1)
        if not self.parameters["sees_cover"]:
            visibility[:] = visibility.mean(axis=(1, 2), keepdims=True)
        require_state_shape(memory, "occupancy", self.settings.shape)
        memory |= self.record_observation(observation)
        self.filter.update_state(memory, state, observation["readings"], visibility)
        inputs = (self.grid, state, memory["occupancy"], visibility)
        values = self._model.compute_action_values(*inputs, memory["sortie_value"])
        if (model := self._long_range_model) is not None:
            long_range = model.compute_action_values(*inputs, np.zeros(len(values)))
            rates = self._model.compute_reward_rates(values)
            is_better = model.compute_reward_rates(long_range) > rates
            values[is_better] = long_range[is_better]
        return values

    @override
    def compute_expected_targets(self, state: Memory) -> Array:
        components = self._get_components(state)
        return np.asarray(components.existence / components.compute_nonempty_probability())

    @override
    def sample_targets(self, state: Memory, keys: Array) -> Array:
        return self._get_components(state).sample_indices(keys)

    @override
    def write_worlds(self, envs: SearchVectorEnv, state: Memory, targets: Array) -> None:
        super().write_worlds(envs, state, targets)
        observation = get_recorded_observation(state)
        team = decode_team(observation, self.settings)
        # Messages carry no charge, so teammates are assumed to have a full battery.
        observation["charges"] = charges = np.full(team.ages.shape, self.settings.battery)
        charges[np.arange(len(charges)), team.agent_index] = observation["charge"][:, 0]
        known = KnownMission(*(observation[name] for name in KnownMission._fields))
        inject_missions(cast(MissionFlight, envs.task), known)

    def _get_components(self, state: Memory) -> Components:
        require_state_shape(state, "occupancy", self.settings.shape)
        floor = _MIN_PROBABILITY * (state[RECORD_PREFIX + "terrain"] != CLOSED)
        existence = np.clip(state["occupancy"], floor, 1).reshape(len(floor), -1)
        return Components(existence, np.zeros((len(floor), 0)))
