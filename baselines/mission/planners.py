"""The missions' planners that only score cells (see `scoring.py`), and `random`.

They are the rules of Bertuccelli and How (see `baselines.scores`), SPATS of Ghods et al.,
`lawnmower`, and `oracle`, a practical upper reference that reads the true state.
"""

import math
from typing import ClassVar, override

import numpy as np
from scipy import ndimage

from baselines.flight.scoring import RuleMixin, travel_cost
from baselines.methods.sparse import sample_independent_cells
from baselines.mission.scoring import (
    DETOUR,
    GUIDANCE_PARAMETERS,
    Guidance,
    MissionScorePlanner,
    get_visible_mask,
)
from baselines.planner import Memory, Parameter, Planner
from search_envs.config.checks import number, whole
from search_envs.grid_files.arrays import MAX_SIDE
from search_envs.mission.view import decode_action_masks
from search_envs.utils.arrays import Array, Observation
from search_envs.world.random import uniforms

_MEAN_COST = travel_cost(0.01, 0.003, 0.006, 0.01, 0.016, 0.025, 0.04)
_LOG_ODDS_COST = travel_cost(0.12, 0.04, 0.07, 0.12, 0.2, 0.3, 0.45)


class Rule(RuleMixin, MissionScorePlanner):
    """A mission planner that scores cells with `rule`."""

    tunable: ClassVar = GUIDANCE_PARAMETERS

    @override
    def score_cells(self, observation: Observation, memory: Memory) -> Array:
        return self.rule(observation["counts"][:, 0], observation["counts"][:, 1], self.parameters)


class Nominal(Rule, rule="nominal", cost=_MEAN_COST):
    """Fly to the highest posterior mean."""


class Robust(Rule, rule="robust", cost=_MEAN_COST):
    """Fly to the highest mean − `alpha` × standard deviation."""


class ForecastMbf(Rule, rule="forecast-mbf", cost=_LOG_ODDS_COST):
    """Fly to the highest modified Bayes factor after pseudomeasurements."""


class SafeRandom(Planner):
    """Choose uniformly among the actions after which the vehicle can still land at a base."""

    observation = None
    takes_masks = True  # a wrapper may have changed the view

    @override
    def act(self, observation: Observation, memory: Memory) -> Array:
        if "masks" in memory:
            masks = memory["masks"]
        elif self.problem.settings.observation == "map":
            raise ValueError('random finds no masks in observation="map": pass action_masks=')
        else:
            is_full = type(observation) is dict
            masks = decode_action_masks(observation["view"] if is_full else observation)
        noise = uniforms(memory["key"][:, None], range(masks.shape[1]))
        return np.asarray((noise + masks).argmax(axis=1))


class Spats(MissionScorePlanner):
    """Fly to the view that best recovers a map sampled from the posterior, or to a likely target.

    The Beta counts serve as its measurements. The reduction in squared error is that of the flying
    `spats`, summed over the footprint at the cruise altitude.
    """

    tunable: ClassVar = (
        travel_cost(0.03, 0.008, 0.015, 0.03, 0.06)
        | {
            "noise": Parameter(
                1.0,
                number(1e-3, 1e3),
                "standard deviation of the measurement that one count represents",
                (0.3, 0.6, 1.0, 1.5, 2.2),
            ),
            "curiosity": Parameter(
                0.03,
                number(0, 1e6),
                "exploration weight: score = mean + curiosity × reduction in squared error",
                (0.003, 0.01, 0.03, 0.1),
            ),
        }
        | GUIDANCE_PARAMETERS
    )

    @override
    def score_cells(self, observation: Observation, memory: Memory) -> Array:
        counts, noise = observation["counts"], self.parameters["noise"] ** 2
        detections, reading_count = counts[:, 0] - 1, counts.sum(axis=1) - 2
        mean, variance, sample = sample_independent_cells(
            reading_count / noise, detections / noise, memory["key"], np.float32
        )
        gain = variance / (variance + noise)
        reductions = gain * (2 - gain) * (mean - sample) ** 2 - gain * gain * noise
        side = 2 * self.settings.sensor.radius[self.parameters["altitude"]] + 1
        totals = side**2 * ndimage.uniform_filter(reductions, side, mode="constant", axes=(1, 2))
        return np.asarray(mean + self.parameters["curiosity"] * totals)


class Lawnmower(MissionScorePlanner):
    """Fly to the nearest cell of a lane that no vehicle is known to have visited."""

    tunable: ClassVar = GUIDANCE_PARAMETERS | {
        "spacing": Parameter(
            5, whole(1, MAX_SIDE), "distance between adjacent lanes, in cells", (1, 2, 3, 4, 5, 7)
        ),
        "least_prior": Parameter(
            1.0,
            number(0, 1e6),
            "threshold: lanes cover the cells whose prior ≥ least_prior × the mean prior",
            (0.25, 0.5, 0.75, 1.0, 1.5),
        ),
        "diversion": Parameter(
            10.0,
            number(0, 1e6),
            "score of a detection, in steps: the largest extra distance to fly to one",
            (3.0, 6.0, 10.0, 20.0),
        ),
    }

    @override
    def get_guidance(self) -> Guidance:
        return Guidance(1.0, *(self.parameters[name] for name in Guidance._fields[1:]))

    @override
    def remember(self, observation: Observation) -> Memory:
        return {"lanes": self._build_lanes(observation["prior"])}

    def _build_lanes(self, prior: Array) -> Array:
        """Return the cells to visit, bool (batch, rows, columns). One lane crosses the peak."""
        rows = np.arange(prior.shape[1]) - prior.max(axis=2).argmax(axis=1)[:, np.newaxis]
        floor = np.minimum(self.parameters["least_prior"], prior.max(axis=(1, 2), keepdims=True))
        on_lane = rows[..., np.newaxis] % self.parameters["spacing"] == 0
        return np.asarray(on_lane & (prior >= floor) & (prior > 0))

    @override
    def score_cells(self, observation: Observation, memory: Memory) -> Array:
        lanes, state = memory["lanes"], self.decode_state(observation)
        lanes[np.arange(len(lanes))[:, None], state.poses[..., 0], state.poses[..., 1]] = False
        in_range = 2 * state.base_distances.astype(np.int64) < state.battery - 3 * state.climb_cost
        in_range &= get_visible_mask(observation)
        if len(finished := np.flatnonzero(~(lanes & in_range).any(axis=(1, 2)))):
            lanes[finished] = self._build_lanes(observation["prior"][finished])
        counts = observation["counts"]
        is_detected = counts[:, 0] - counts[:, 1] >= self.parameters["descend_from"]
        lane_scores = np.where(lanes & in_range, 0, -np.inf)
        return np.where(is_detected, self.parameters["diversion"], lane_scores)


class Oracle(MissionScorePlanner):
    """Stay low, and fly to the target that takes the fewest steps to reach and to detect."""

    sees_truth = True
    tunable: ClassVar = DETOUR | {
        "hover_cost": Parameter(
            1.0,
            number(0, 1e6),
            "a target's cost = distance + hover_cost / its detection probability",
            (0.0, 0.5, 1.0, 2.0),
        )
    }

    @override
    def get_guidance(self) -> Guidance:
        return Guidance(1.0, self.parameters["detour"])

    @override
    def score_cells(self, observation: Observation, memory: Memory) -> Array:
        shape = self.settings.shape
        is_occupied = observation["state"][:, : math.prod(shape)].reshape(-1, *shape) > 0
        detection = self.settings.sensor.detection[0] * observation["visibility"]
        expected_steps = 1 / np.maximum(detection, 1e-6)
        return np.where(is_occupied, -self.parameters["hover_cost"] * expected_steps, -np.inf)
