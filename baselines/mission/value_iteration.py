"""Dynamic programming over cell and altitude, under the battery constraint.

It considers the paths that lead one step farther from the vehicle at every move, at any altitudes,
and that keep enough charge to land at a base. So one backward sweep over the cells, in
breadth-first order, gives the largest discounted sum of rewards.

A reward is the expected finds from one reading of one cell, tabulated by altitude, visibility and
occupancy probability. At the lowest altitude a detection is a find. From higher up, it pays
through the descent that it prompts.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import special

from baselines.mission.base import MissionState, PathBuffers, compute_paths, mark_teammate_cells
from search_envs.compiled.compiling import inlined, kernel
from search_envs.mission.actions import (
    MissionAction,
    get_endurance,
    get_next_altitude,
    get_next_cell,
)
from search_envs.mission.camera import ALTITUDE_COUNT, LOW, Camera
from search_envs.utils.arrays import Array
from search_envs.world.grid import Grid, get_cell

VISIBILITY_BINS, PROBABILITY_BINS = 20, 256
_MAX_HOVER_STEPS = 12


@inlined
def quantize_probability(probability: float) -> np.uint32:
    """Return the bin of `probability`. Bins are uniform in its fourth root: most are small."""
    root = np.sqrt(np.sqrt(np.float32(min(probability, 1))))
    return np.uint32(root * np.float32(PROBABILITY_BINS - 0.01))


def build_reward_table(camera: Camera, step_cost: float, descent_steps: float) -> Array:
    """Compute the table.

    A pass reads a cell as many times as the footprint is long, so one reading gets that fraction
    of the pass's expected gain.

    Args:
        camera: The believed camera.
        step_cost: The opportunity cost of a step, in finds.
        descent_steps: The steps that it takes to descend to a detection.

    Returns:
        Float32 (altitudes, `VISIBILITY_BINS` + 1, `PROBABILITY_BINS`).
    """
    visibility, bins = np.linspace(0, 1, VISIBILITY_BINS + 1)[:, None], np.arange(PROBABILITY_BINS)
    priors = (bins + 0.5) ** 4 / PROBABILITY_BINS**4 * (bins > 0)
    rates = camera.get_seen_probabilities(visibility)

    def compute_hover_value(probability: Array) -> Array:
        """Return finds less step costs, for the best number of readings at the lowest altitude."""
        steps = np.arange(1, _MAX_HOVER_STEPS + 1).reshape(-1, 1, 1)
        finds = probability * (1 - (1 - rates[LOW, 1]) ** steps)
        return np.asarray((finds - step_cost * (steps - 1)).max(axis=0))

    def compute_descent_value(probability: Array) -> Array:
        return np.maximum(compute_hover_value(probability) - step_cost * descent_steps, 0)

    tables = [compute_hover_value(priors) / (2 * camera.radius[LOW] + 1)]
    for radius, (if_empty, if_occupied) in zip(camera.radius[1:], rates[1:], strict=True):
        reading_count, gain = 2 * radius + 1, -compute_descent_value(priors)
        for hits in range(reading_count + 1):
            binomial, misses = special.comb(reading_count, hits), reading_count - hits
            occupied = binomial * priors * if_occupied**hits * (1 - if_occupied) ** misses
            total = occupied + binomial * (1 - priors) * if_empty**hits * (1 - if_empty) ** misses
            gain += total * compute_descent_value(occupied / np.maximum(total, 1e-300))
        tables.append(np.maximum(gain, 0) / reading_count)
    return np.array(tables, np.float32)


_INFEASIBLE = -1e6
"""The value of a state from which the charge does not last. An action that is a no-op or exceeds
`max_altitude` gets twice this, and a masked action three times."""
_MIDDLE, _HIGH = 1, 2


class ValueModel(NamedTuple):
    """The parameters of the dynamic program.

    Attributes:
        reward_table: From `build_reward_table`.
        radius: Int64 (altitudes,): the footprint's radius.
        discounts: Float32 (battery + 1,): the discount factor to the power of each step count.
        climb_discount: The discount factor for a climb.
        view_weight: The factor on rewards from above the lowest altitude.
        teammate_weight: The factor on rewards in a teammate's Voronoi region.
        recharge_weight: The value of a new sortie, as a fraction of that of the last.
        descent_steps: The steps that it takes to descend to a detection.
        max_altitude: The highest altitude to use.
        depth: The planning horizon, in cells from the vehicle.
    """

    reward_table: Array
    radius: Array
    discounts: Array
    climb_discount: float
    view_weight: float
    teammate_weight: float
    recharge_weight: float
    descent_steps: float
    max_altitude: int
    depth: int

    def compute_action_values(
        self,
        grid: Grid,
        state: MissionState,
        occupancy: Array,
        visibility: Array,
        sortie_values: Array,
    ) -> Array:
        """Solve the program for each observation of a batch.

        Args:
            grid: The layout of a plane.
            state: The decoded observations.
            occupancy: Float32 (batch, rows, columns): the probability of a target.
            visibility: Float32 (batch, rows, columns), from 0 to 1.
            sortie_values: Float64 (batch,): the value when the battery was last full. Updated.

        Returns:
            Float64 (batch, actions), in discounted finds.
        """
        buffers = _ValueBuffers(
            np.zeros((grid.rows, grid.columns), np.bool_),
            np.zeros((ALTITUDE_COUNT, grid.rows, grid.columns), np.float32),
            np.zeros((grid.rows + 1, grid.columns + 1)),
            *np.zeros((2, len(grid.terrain), 4), np.float32),
        )
        paths, values = PathBuffers.from_grid(grid), np.zeros((len(occupancy), len(MissionAction)))
        _solve_batch(self, paths, buffers, state, occupancy, visibility, sortie_values, values)
        return values

    def compute_reward_rates(self, action_values: Array) -> Array:
        """Return the constant reward per step, (batch,), that equals the best `action_values`."""
        return np.asarray(action_values.max(axis=1) / self.discounts[: self.depth].sum())


class _ValueBuffers(NamedTuple):
    """Scratch arrays.

    Attributes:
        teammate_mask: (rows, columns): the teammates' Voronoi regions.
        cell_rewards: (altitudes, rows, columns): the reward for one reading of the cell.
        integral_image: (rows + 1, columns + 1): the summed-area table of one altitude's rewards.
        rewards: (plane size, altitudes): the reward for the whole footprint from there.
        values: (plane size, altitudes): the value of the best path onward from there.
    """

    teammate_mask: Array
    cell_rewards: Array
    integral_image: Array
    rewards: Array
    values: Array


@inlined
def _compute_cell_rewards(
    model: ValueModel,
    buffers: _ValueBuffers,
    occupancy: Array,
    visibility: Array,
    view_weight: float,
) -> None:
    for row in range(occupancy.shape[0]):
        for column in range(occupancy.shape[1]):
            scaled = visibility[row, column] * np.float32(VISIBILITY_BINS)
            visibility_bin = np.uint32(scaled + np.float32(0.5))
            probability_bin = quantize_probability(occupancy[row, column])
            factor = model.teammate_weight if buffers.teammate_mask[row, column] else 1.0
            for altitude in range(ALTITUDE_COUNT):
                weight = factor * view_weight if altitude > LOW else factor
                reward = model.reward_table[altitude, visibility_bin, probability_bin]
                buffers.cell_rewards[altitude, row, column] = weight * reward


@inlined
def _sum_footprints(grid: Grid, buffers: _ValueBuffers, altitude: int, radius: int) -> None:
    sums, cell_rewards = buffers.integral_image, buffers.cell_rewards[altitude]
    for row in range(grid.rows):
        row_sum = 0.0
        for column in range(grid.columns):
            row_sum += cell_rewards[row, column]
            sums[row + 1, column + 1] = sums[row, column + 1] + row_sum
    for row in range(grid.rows):
        top, bottom = sums[max(row - radius, 0)], sums[min(row + radius + 1, grid.rows)]
        for column in range(grid.columns):
            left = np.uint64(max(column - radius, 0))
            right = np.uint64(min(column + radius + 1, grid.columns))
            total = bottom[right] - bottom[left] - top[right] + top[left]
            buffers.rewards[np.uint64(get_cell(grid, row, column)), altitude] = total


@inlined
def _update_values(
    model: ValueModel,
    paths: PathBuffers,
    buffers: _ValueBuffers,
    state: MissionState,
    index: int,
    cell: Any,
    sortie_value: float,
) -> None:
    """Apply the Bellman backup to `cell` at each altitude, from the cells one step farther out."""
    steps, to_base, stride = paths.distances[cell], paths.base_distances[cell], paths.grid.stride
    altitude = state.altitudes[index, state.agent_index[index]]
    rewards, values = buffers.rewards, buffers.values
    discount = model.discounts[1]
    margin = get_endurance(state.endurance, state.charge[index] - steps) - to_base
    low = middle = high = np.float32(_INFEASIBLE)
    if margin >= 0:  # the path may end here, and return to a base
        low = np.float32(sortie_value * model.discounts[min(max(to_base, 0), state.battery)])
        middle = low * discount
        high = middle * discount
        column = np.uint32(cell) % np.uint32(stride)
        east, west = cell + np.uint64(column + 1 < stride), cell - np.uint64(column > 0)
        for neighbor in (cell - np.uint64(stride), east, cell + np.uint64(stride), west):
            if paths.distances[neighbor] == steps + 1:
                low = max(low, rewards[neighbor, LOW] + discount * values[neighbor, LOW])
                middle = max(
                    middle, rewards[neighbor, _MIDDLE] + discount * values[neighbor, _MIDDLE]
                )
                high = max(high, rewards[neighbor, _HIGH] + discount * values[neighbor, _HIGH])
    # Landing from altitude k takes k steps.
    if model.max_altitude < _MIDDLE or margin < _MIDDLE + (
        state.climb_cost if altitude < _MIDDLE else altitude - _MIDDLE
    ):
        middle = np.float32(_INFEASIBLE)
    if model.max_altitude < _HIGH or margin < _HIGH + state.climb_cost * (_HIGH - altitude):
        high = np.float32(_INFEASIBLE)
    if margin < altitude:
        low = np.float32(_INFEASIBLE)
    down_to_low = rewards[cell, LOW] + discount * low
    up_to_high = rewards[cell, _HIGH] + model.climb_discount * high
    values[cell, LOW] = max(
        low, rewards[cell, _MIDDLE] + model.climb_discount * max(middle, up_to_high)
    )
    values[cell, _MIDDLE] = max(middle, max(down_to_low, up_to_high))
    values[cell, _HIGH] = max(high, rewards[cell, _MIDDLE] + discount * max(middle, down_to_low))


@kernel
def _solve_batch(
    model: ValueModel,
    paths: PathBuffers,
    buffers: _ValueBuffers,
    state: MissionState,
    occupancy: Array,
    visibility: Array,
    sortie_values: Array,
    action_values: Array,
) -> None:
    for index in range(len(action_values)):
        agent_index, steps_left = state.agent_index[index], state.steps_left[index]
        pose, altitude = state.poses[index, agent_index], state.altitudes[index, agent_index]
        # Near the horizon there is no time to descend to a detection.
        ramp = min(max(steps_left - 2, 0) / (3 * model.descent_steps + 1), 1)
        mark_teammate_cells(state, index, buffers.teammate_mask)
        view_weight = model.view_weight * ramp
        _compute_cell_rewards(model, buffers, occupancy[index], visibility[index], view_weight)
        for level in range(ALTITUDE_COUNT):
            _sum_footprints(paths.grid, buffers, level, model.radius[level])
        max_steps = min(model.depth, steps_left, state.charge[index] + 1)  # Beyond is infeasible.
        cell_count = compute_paths(paths, state, index, max(max_steps, 1))
        needs_recharge = state.recharge and state.charge[index] < min(state.battery / 2, steps_left)
        sortie_value = model.recharge_weight * sortie_values[index] * needs_recharge
        for position in range(cell_count - 1, -1, -1):
            cell = np.uint64(paths.queue[position])
            _update_values(model, paths, buffers, state, index, cell, sortie_value)
        for action in range(action_values.shape[1]):
            cell = get_next_cell(paths.grid, pose, action)
            level = get_next_altitude(altitude, action)
            discount = model.climb_discount if level > altitude else model.discounts[1]
            value = buffers.rewards[cell, level] + discount * buffers.values[cell, level]
            is_no_op = action != MissionAction.HOVER and (cell, level) == (paths.queue[0], altitude)
            if is_no_op or level > max(model.max_altitude, altitude - 1):
                value = 2 * _INFEASIBLE
            is_allowed = state.action_masks[index, action]
            action_values[index, action] = value if is_allowed else 3 * _INFEASIBLE
        if state.charge[index] == state.battery:
            sortie_values[index] = max(buffers.values[paths.queue[0], altitude], 0)
