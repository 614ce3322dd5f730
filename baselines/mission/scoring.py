"""Convert a map of scores to mission actions: a goal, an altitude, and when to return to a base.

The vehicle cruises toward the cell with the best score less travel cost. If that cell's log odds
reach `descend_from`, it descends there and reads until they have fallen. The distance to a cell
beyond its charge is that of the path through a base, if bases recharge.

`nominal`, `robust`, `forecast-mbf`, `spats`, `lawnmower` and `oracle` all fly this way, at the
cruise `altitude` and within the action mask. A cell of visibility 0 is never a goal. Beyond its
32nd step, a path costs a twentieth of `travel_cost` per step. In a team, each vehicle prefers the
cells that are nearer to it than to any teammate's last received position.
"""

from abc import abstractmethod
from typing import Any, NamedTuple, override

import numpy as np

from baselines.flight.base import TEAMMATES
from baselines.mission.base import (
    TUNED_RANGE,
    MissionPlanner,
    MissionState,
    PathBuffers,
    compute_paths,
    mark_teammate_cells,
)
from baselines.planner import Memory, Parameter
from search_envs.compiled.compiling import inlined, kernel
from search_envs.config.checks import number, whole
from search_envs.mission.actions import UNREACHABLE, MissionAction, get_endurance, get_next_cell
from search_envs.mission.camera import ALTITUDE_COUNT, LOW, VISIBILITY_STEPS
from search_envs.utils.arrays import Array, Observation
from search_envs.world.grid import MARGIN, cell_or_spare, get_pose_cell

DETOUR = {
    "detour": Parameter(
        8.0,
        number(0, 1e4),
        "steps added to the distance of a cell in a teammate's Voronoi region",
        (0.0, 4.0, 8.0, 16.0, 40.0),
        TEAMMATES,
    )
}
GUIDANCE_PARAMETERS = DETOUR | {
    "altitude": Parameter(2, whole(LOW, ALTITUDE_COUNT - 1), "cruise altitude", (0, 1, 2)),
    "descend_from": Parameter(
        2.5,
        number(-100, 100),
        "threshold: descend over a goal whose log odds a − b ≥ descend_from",
        (1.5, 2.0, 2.5, 3.0, 3.5, 4.0, 5.0),
    ),
}
_LONG_RANGE_COST_FACTOR = 0.05
"""The factor on the cost of each step beyond `TUNED_RANGE`. At full cost no far goal would win."""


class Guidance(NamedTuple):
    """The values of `travel_cost` and of `GUIDANCE_PARAMETERS`, for the kernel."""

    travel_cost: float
    detour: float
    altitude: int = LOW
    descend_from: float = 0.0


def get_visible_mask(observation: Observation) -> Array:
    """Return where a reading changes the belief in `observation`; bool (batch, rows, columns).

    Over any other goal a vehicle would hover indefinitely.
    """
    return np.asarray(observation["visibility"] >= 0.5 / VISIBILITY_STEPS)


class MissionScorePlanner(MissionPlanner):
    """Subclasses write `score_cells`. `tunable` holds `travel_cost` and `GUIDANCE_PARAMETERS`."""

    @abstractmethod
    def score_cells(self, observation: Observation, memory: Memory) -> Array:
        """Return scores (batch, rows, columns) from `observation` and `memory`; −inf excludes."""

    def get_guidance(self) -> Guidance:
        """Return the kernel's parameters."""
        return Guidance(**{name: self.parameters[name] for name in Guidance._fields})

    @override
    def bytes_per_row(self) -> int:
        return 64 * len(self.grid.terrain)

    @override
    def act(self, observation: Observation, memory: Memory) -> Array:
        state, counts = self.decode_state(observation), observation["counts"]
        scores = self.score_cells(observation, memory)
        scores = np.ascontiguousarray(np.where(get_visible_mask(observation), scores, -np.inf), "d")
        actions, mask = np.zeros(len(scores), np.int64), np.zeros(self.settings.shape, np.bool_)
        paths = PathBuffers.from_grid(self.grid)
        _select_actions(self.get_guidance(), paths, state, scores, counts, mask, actions)
        return actions


@inlined
def _scale_distance(steps: Any) -> float:
    return float(min(steps, TUNED_RANGE) + _LONG_RANGE_COST_FACTOR * max(steps - TUNED_RANGE, 0))


@inlined
def _select_goal(
    guidance: Guidance,
    paths: PathBuffers,
    state: MissionState,
    index: int,
    scores: Array,
    teammate_mask: Array,
) -> tuple[int, bool]:
    """Return the best cell, and whether the vehicle must return to a base first."""
    altitude, charge = state.altitudes[index, state.agent_index[index]], state.charge[index]
    cell_count = compute_paths(paths, state, index, min(state.battery, state.steps_left[index]))
    start = paths.queue[0]
    best_value, goal, must_return = -np.inf, start, True
    for position in range(cell_count):
        cell = paths.queue[position]
        row, column = divmod(np.uint32(cell), np.uint32(paths.grid.stride))
        steps, to_base = np.int64(paths.distances[cell]), np.int64(paths.base_distances[cell])
        is_too_far = altitude + to_base > get_endurance(state.endurance, charge - max(steps, 1))
        cost = _scale_distance(steps)
        if is_too_far:
            cost = (
                _scale_distance(paths.base_distances[start]) + altitude + _scale_distance(to_base)
            )
        cost = max(cost, 1) + guidance.detour * teammate_mask[row - MARGIN, column]
        value = scores[row - MARGIN, column] - guidance.travel_cost * cost
        if (
            value > best_value
            and to_base <= get_endurance(state.endurance, state.battery - to_base)
            and (state.recharge or not is_too_far)
        ):
            best_value, goal, must_return = value, cell, is_too_far
    return goal, must_return


@inlined
def _find_first_move(paths: PathBuffers, pose: Array, goal: int) -> int:
    """Trace a shortest path back from `goal`, and return its first move; HOVER at the goal."""
    grid, cell = paths.grid, int(np.int64(goal))
    while paths.distances[cell] > 1:
        row, column = cell // grid.stride - MARGIN, cell % grid.stride
        previous = cell
        for row_offset, column_offset in ((-1, 0), (0, 1), (1, 0), (0, -1)):
            other = int(np.int64(cell_or_spare(grid, row + row_offset, column + column_offset)))
            previous = other if paths.distances[other] < paths.distances[previous] else previous
        cell = previous
    for move in range(4):
        if paths.distances[cell] == 1 and get_next_cell(grid, pose, move) == cell:
            return move
    return MissionAction.HOVER.value


@inlined
def _select_return_action(paths: PathBuffers, pose: Array) -> int:
    """Return a move toward the nearest base, or DESCEND there."""
    steps = paths.base_distances[get_pose_cell(paths.grid, pose)]
    for move in range(4):
        if paths.base_distances[get_next_cell(paths.grid, pose, move)] < min(steps, UNREACHABLE):
            return move
    return MissionAction.DESCEND.value


@kernel
def _select_actions(
    guidance: Guidance,
    paths: PathBuffers,
    state: MissionState,
    scores: Array,
    counts: Array,
    teammate_mask: Array,
    actions: Array,
) -> None:
    for index in range(len(actions)):
        agent_index, action_mask = state.agent_index[index], state.action_masks[index]
        pose, altitude = state.poses[index, agent_index], state.altitudes[index, agent_index]
        mark_teammate_cells(state, index, teammate_mask)
        goal, must_return = _select_goal(
            guidance, paths, state, index, scores[index], teammate_mask
        )
        row, column = goal // paths.grid.stride - MARGIN, goal % paths.grid.stride
        log_odds = counts[index, 0, row, column] - counts[index, 1, row, column]
        action = _find_first_move(paths, pose, goal)
        if log_odds >= guidance.descend_from:
            action = MissionAction.DESCEND.value if action == MissionAction.HOVER else action
        elif altitude > guidance.altitude:
            action = MissionAction.DESCEND.value
        elif altitude < guidance.altitude and action_mask[MissionAction.CLIMB.value]:
            action = MissionAction.CLIMB.value
        is_safe = action_mask[action] and not must_return
        actions[index] = action if is_safe else _select_return_action(paths, pose)
