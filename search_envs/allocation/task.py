"""The allocation task: assign a cell to each vehicle, then step the world once.

The mask excludes the cells assigned in this round and those that no vehicle can reach, but a masked
action is allowed. A second vehicle in a cell finds nothing, though it still senses. A vehicle that
is sent to an unreachable cell stays where it is; without `starts`, that is a random cell until its
first flight.

A round's finds are rewarded at its last step. The travel cost is charged at the assignment, and
ignores obstacles. Without `starts`, the first round has no travel cost. The final `info` has
`found`, `targets`, `is_success` and `flown`, the distance in cells.

Targets start on distinct cells, and there is at most one vehicle per reachable cell. A `prior_map`
replaces the noisy prior counts, unless `prior_noise` is also given. A survey uses the first
vehicle's sensor rates at distance 1. Vehicles face north unless `starts` gives a heading. `starts`
is rejected where it has no effect: with no travel cost, no closed cell and no triangular sensor.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, override

import numpy as np
from gymnasium import spaces

from search_envs.allocation.observations import FEATURE_COUNT, SUMMARY_SIZE, get_action_masks
from search_envs.allocation.prior import make_prior
from search_envs.allocation.settings import AllocationSettings
from search_envs.allocation.state import PROGRESS, AllocationState
from search_envs.allocation.step import reset_worlds, step_worlds
from search_envs.compiled.compiling import specialize_kernel
from search_envs.compiled.handles import Handle
from search_envs.compiled.threads import run_in_threads
from search_envs.core.belief_task import BeliefTask
from search_envs.render.scene import Scene, Vehicle
from search_envs.utils.arrays import Array, Indices, Observation
from search_envs.world.grid import HEADING
from search_envs.world.motion import NORTH
from search_envs.world.reachability import compute_start_weights, find_reachable_cells
from search_envs.world.reset import RANDOM, make_start_config
from search_envs.world.state import estimate_world_bytes, make_world


class Allocation(BeliefTask[AllocationSettings]):
    """A controller with one belief, whose vehicles move directly to their assigned cells.

    One step assigns one vehicle, so a round is `n_agents` steps.

    Args:
        env_id: The registered id.
        settings: The settings of every world.
        num_worlds: The batch size.

    Raises:
        ValueError: If `n_agents` or `n_targets` exceeds the number of usable cells.
    """

    has_masks = True
    bytes_per_thread = 2**23
    action_features = FEATURE_COUNT

    def __init__(self, env_id: str, settings: AllocationSettings, num_worlds: int) -> None:
        super().__init__(env_id, settings, num_worlds)
        reachable = find_reachable_cells(settings)
        weights = compute_start_weights(settings.apply_truth(), reachable)
        _require_cells("n_agents", settings.n_agents, reachable, "a vehicle can be sent to")
        _require_cells("n_targets", settings.n_targets[1], weights, "a target can start in")

        self.world = make_world(settings, self.num_worlds, settings.rounds)
        grid = self.world.grid
        self._start = make_start_config(settings, grid, reachable, scattered=False)
        headings = self._start.poses[:, HEADING]
        headings[headings == RANDOM] = NORTH
        self._state = AllocationState(
            settings.travel_cost,
            reachable,
            start_weights=np.zeros(len(grid.terrain)),
            prior=make_prior(settings, self.num_worlds),
            progress=np.zeros(self.num_worlds, PROGRESS),
            views=np.zeros(
                (self.num_worlds, reachable.size * FEATURE_COUNT + SUMMARY_SIZE), np.float32
            ),
        )
        grid.to_maps(self._state.start_weights)[...] = weights

        self.declare_actions(spaces.Discrete(reachable.size))
        parts = self._make_spaces()
        self._is_full = settings.observation == "full"
        self.observation_space = spaces.Dict(parts) if self._is_full else parts["view"]

    def _make_spaces(self) -> dict[str, spaces.Space[Any]]:
        settings = self.settings
        parts = self._make_common_spaces((settings.n_agents,))
        parts |= {
            "view": spaces.Box(-1, 1, self._state.views.shape[1:], np.float32),
            "turn": spaces.Box(0, max(settings.n_agents - 1, 1), (1,), np.int64),
            "fare": spaces.Box(0, max(settings.travel_cost, 1), (1,), np.float64),
            "action_mask": spaces.Box(0, 1, (math.prod(settings.shape),), np.int8),
        }
        if max_looks := self._state.prior.max_looks:
            parts["survey"] = spaces.Box(0, max_looks, (2, *settings.shape), np.int16)
        return parts

    @classmethod
    @override
    def bytes_per_world(cls, settings: AllocationSettings) -> int:
        view_bytes, survey_bytes = 2 * 4 * FEATURE_COUNT, 4 * (settings.survey_looks[1] > 0)
        per_cell = view_bytes + survey_bytes + 16 * (settings.observation == "full")
        map_bytes = int(per_cell * math.prod(settings.shape))
        return estimate_world_bytes(settings, 1, settings.rounds) + map_bytes

    @property
    @override
    def max_steps(self) -> int:
        return self.settings.rounds * self.settings.n_agents

    @override
    def reset(self, rows: Indices, options: Mapping[str, Any] | None = None) -> Observation:
        start = self._get_start_handle(options)
        self._reset_kernel(*self._handles, start, self.streams, rows)
        self.done[rows] = False
        return self.observe(rows)

    @override
    def step(self) -> Observation:
        if self.threads == 1:
            self._step_kernel(0, self.num_worlds)
            return self.observe(self.all_rows)
        views = np.empty_like(self._state.views)
        run_in_threads(functools.partial(self._step_range, views), self.num_worlds, self.threads)
        return self._make_observation(self.all_rows, views)

    def _step_range(self, views: Array, start_index: int, stop_index: int) -> None:
        """Step a range of worlds and copy their views, which is most of a step's cost."""
        self._step_kernel(start_index, stop_index)
        views[start_index:stop_index] = self._state.views[start_index:stop_index]

    @override
    def observe(self, rows: Indices) -> Observation:
        return self._make_observation(rows, self._state.views.take(rows, axis=0))

    def _make_observation(self, rows: Indices, views: Array) -> Observation:
        if not self._is_full:
            return views
        progress = self._state.progress[rows, np.newaxis]
        parts = self._gather_full_observation(rows) | {
            "view": views,
            "turn": progress["turn"].copy(),
            "fare": progress["launched"] * self.settings.travel_cost,
            "action_mask": get_action_masks(views).view(np.int8),
        }
        if self._state.prior.max_looks:
            parts["survey"] = self._state.prior.survey_counts.take(rows, axis=0)
        return parts

    @override
    def world_arrays(self) -> dict[str, Array]:
        state = self._state
        survey = {"survey": state.prior.survey_counts} if state.prior.max_looks else {}
        return super().world_arrays() | {"progress": state.progress, "views": state.views} | survey

    def get_turns(self) -> Array:
        """Return the vehicle that each world assigns next, integers of shape (worlds,)."""
        return np.array(self._state.progress["turn"])

    @override
    def action_masks(self, rows: Indices) -> Array:
        return get_action_masks(self._state.views, rows)

    @override
    def metrics(self, rows: Indices) -> dict[str, Array]:
        return super().metrics(rows) | {"flown": self._state.progress["flown"][rows]}

    @override
    def _describe_world(self, world_index: int, agent: int) -> Scene:
        """Draw vehicles assigned in this round on their new cells, without a footprint."""
        scene = super()._describe_world(world_index, agent)
        turn, launched, _ = self._state.progress[world_index].tolist()
        vehicles = []
        for index, vehicle in enumerate(scene.vehicles if launched else scene.vehicles[:turn]):
            is_directional = self.settings.sensors[index].footprint == "triangle"
            # Without trails, which would cover the map.
            drawing = Vehicle(vehicle.cell, vehicle.heading if is_directional else None)
            if index >= turn:
                drawing = dataclasses.replace(
                    drawing, footprint=vehicle.footprint, detections=vehicle.detections
                )
            vehicles.append(drawing)
        return dataclasses.replace(
            scene, vehicles=vehicles, status=scene.status.replace("step", "round")
        )

    @functools.cached_property
    def _handles(self) -> tuple[Handle, Handle]:
        return Handle(self.world), Handle(self._state)

    @functools.cached_property
    def _reset_kernel(self) -> Callable[..., None]:
        arguments = (*self._handles, self._default_start_handle, self.streams)
        return specialize_kernel(reset_worlds, *arguments, self.all_rows)

    @functools.cached_property
    def _step_kernel(self) -> Callable[[int, int], None]:
        arguments = (*self._handles, self.actions, self.rewards, self.done)
        return functools.partial(specialize_kernel(step_worlds, *arguments, 0, 0), *arguments)


def _require_cells(name: str, count: int, cells: Array, purpose: str) -> None:
    if count > (available := np.count_nonzero(cells)):
        raise ValueError(
            f"{name} is {count:,}, but there are only {available:,} cells that {purpose}"
        )
