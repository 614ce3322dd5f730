"""The compiled reset and step of the flying envs, for a batch of worlds."""

import functools
from collections.abc import Callable, Set
from typing import Any, NamedTuple

import numpy as np

from search_envs.compiled.compiling import inlined, kernel
from search_envs.compiled.handles import ConstantAxes, select_constant_axes
from search_envs.compiled.simd import LANE_COUNT
from search_envs.utils.arrays import Array, Indices
from search_envs.world.priors import Reports
from search_envs.world.reset import (
    StartConfig,
    apply_reports,
    begin_episode,
    launch_vehicles,
    spawn_targets,
)
from search_envs.world.rules import Rules, compose_advance
from search_envs.world.state import World


class Batch(NamedTuple):
    """The arrays of a task that its kernels use. It is passed to them as one `Handle`.

    Attributes:
        world: The state.
        reports: The parameters of the field reports.
        streams: STREAM (worlds,), each world's seed and episode index.
        actions: int64 (worlds, vehicles).
        rewards: float64 (worlds, agents).
        done: bool (worlds,).
    """

    world: World
    reports: Reports
    streams: Array
    actions: Array
    rewards: Array
    done: Array


AXIS_NAMES = {
    "actions": "world agent",
    "rewards": "world belief",
    "world.grid.stride": "column",
    "world.motion.is_anchored": "flag",
    "world.areas.terrain": "area cell",
    "world.areas.exits": "area cell heading",
    "world.areas.inflow": "area direction offset",
    "world.sensors.offsets": "agent heading component tap",
    "world.sensors.rates": "agent side tap",
    "world.sensors.weights": "agent tap",
    "world.sensors.block_indices": "agent tap",
    "world.poses": "world agent component",
    "world.moves": "world agent",
    "world.trails": "world trail agent",
    "world.finds": "world agent",
    "world.footprints": "world agent tap",
    "world.readings": "world agent tap",
    "world.counts": "world belief side cell",
    "world.saved_rows": "world side column",
    "world.heard": "world belief agent component",
    "world.ages": "world belief agent",
}
"""By field path in `Batch`: a name for each axis of an array, or one name for a number.

`Handle` ignores a path that does not exist, so a test checks them.
"""


def select_constants(world: World, standard_tap_count: int, axis_names: Set[str]) -> ConstantAxes:
    """Select the sizes to compile into the step.

    Each combination is compiled separately, so only the most common sizes are selected. Omitting
    them adds 39% to the step of one vehicle, and 13% to that of a team.

    Args:
        world: The batch.
        standard_tap_count: The footprint size of the task's default sensor.
        axis_names: The names in `AXIS_NAMES` that the task always compiles in.

    Returns:
        The `constants` of a `Handle` to a `Batch`.
    """
    vehicle_count, tap_count = world.sensors.weights.shape
    names = {"side", "component", "heading", *axis_names}
    if vehicle_count in (1, 4):
        names |= {"agent", "belief"}
    if tap_count == standard_tap_count:
        names |= {"tap", "column"} if world.grid.stride <= 2 * LANE_COUNT else {"tap"}
    return select_constant_axes(AXIS_NAMES, names)


@kernel
def reset_worlds(batch: Batch, start: StartConfig, indices: Indices) -> None:
    """Begin the next episode, sampled from `start`, in the worlds `indices` of `batch`."""
    world = batch.world
    for world_index in indices:
        begin_episode(world, world_index, start, batch.streams[world_index])
        spawn_targets(world, world_index, start)
        launch_vehicles(world, world_index, start)
        apply_reports(world, world_index, batch.reports)


@inlined
def _normalize_index(batch: Batch, index: int) -> Any:
    """Wrap a negative world index. The cast lets the compiler drop all later sign tests."""
    return np.int64(np.uint32(index + len(batch.done) * (index < 0)))


@functools.cache
def compose_step(rules: Rules) -> Callable[..., None]:
    """Return the kernel that steps and observes worlds with the pieces of `rules`."""
    flight, advance_world, reward = rules.flight, compose_advance(rules), rules.reward
    ending, observation, fetching = rules.ending, rules.observation, rules.fetching

    @kernel
    def step_worlds(
        batch: Batch, is_step: bool, indices: Indices, observations: Array, stride: int
    ) -> None:
        """Step and observe each world in one pass, while its arrays are in the CPU cache.

        Args:
            batch: The task's arrays.
            is_step: If false, only observe. A world that is done does not step; its reward is 0.
            indices: The worlds.
            observations: (n, vehicles, ...), the output.
            stride: The observation of `indices[i]` is written to `observations[i * stride]`.
        """
        world = batch.world
        for position in range(len(indices)):
            world_index = _normalize_index(batch, indices[position])
            if position + 1 < len(indices):
                fetching(world, _normalize_index(batch, indices[position + 1]))
            if is_step and batch.done[world_index]:
                for agent in range(batch.rewards.shape[1]):
                    batch.rewards[world_index, agent] = 0
            elif is_step:
                flight(world, world_index, batch.actions[world_index])
                advance_world(world, world_index)
                reward(world, world_index, batch.rewards[world_index])
                batch.done[world_index] = ending(world, world_index)
            for agent in range(world.poses.shape[1]):
                observation(world, world_index, agent, observations[position * stride, agent])

    return step_worlds
