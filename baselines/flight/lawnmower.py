"""`lawnmower`: a boustrophedon sweep that ignores the sensor.

Lanes lie `spacing` cells apart along the grid's longer side. The route is divided into one equal
segment per vehicle, which flies it repeatedly. A vehicle joins its segment at the nearest cell, and
starts toward the farther end.
"""

from typing import Any, ClassVar, override

import numpy as np
from scipy import ndimage

from baselines.flight.base import FlightPlanner, require_state_shape
from baselines.methods.grid_graph import (
    GridGraph,
    SearchBuffers,
    find_best_goal,
    get_cell,
    select_move,
)
from baselines.methods.observations import ALL_VEHICLES, TeamState, decode_team
from baselines.planner import Memory, Parameter, Problem
from search_envs.compiled.compiling import kernel
from search_envs.config.checks import whole
from search_envs.config.sensor import STEP_OFFSETS
from search_envs.grid_files.arrays import MAX_SIDE
from search_envs.utils.arrays import Array, Observation
from search_envs.world.actions import Action
from search_envs.world.grid import HEADING


class Lawnmower(FlightPlanner):
    """Split one route of parallel lanes into a segment per vehicle, and fly each repeatedly.

    Attributes:
        regions: (cells,). The label of each cell's connected component of flyable cells.
        route: The cells of all lanes, in order.
        bounds: (vehicles + 1,). Vehicle k flies `route[bounds[k] : bounds[k + 1]]`.
    """

    tunable: ClassVar = {
        "spacing": Parameter(
            2, whole(1, MAX_SIDE), "distance between adjacent lanes, in cells", (1, 2, 3, 4)
        )
    }

    def __init__(self, problem: Problem, seed: int = 0, **parameters: Any) -> None:
        super().__init__(problem, seed, **parameters)
        flyable = self.settings.flyable_cells
        self.regions = ndimage.label(flyable)[0].ravel()
        route = _build_route(flyable, self.parameters["spacing"])
        self.route = np.resize(route, max(len(route), self.settings.n_agents))
        self.bounds = np.linspace(0, len(self.route), self.settings.n_agents + 1).astype(np.int64)

    @override
    def remember(self, observation: Observation) -> Memory:
        """Return two int64 (batch, vehicles) arrays.

        `waypoints` is each vehicle's next index into `route`, at first the nearest one.
        `directions` is +1 or −1 along the route: toward the farther end of the segment at launch.
        """
        team = decode_team(observation, self.settings)
        waypoints = np.tile(self.bounds[:-1], (len(team.agent_index), 1))
        for vehicle, segment in enumerate(np.split(self.route, self.bounds[1:-1])):
            is_controlled = np.isin(team.agent_index, (vehicle, ALL_VEHICLES))
            positions = np.stack(np.divmod(segment, self.graph.columns), axis=-1)
            poses = team.poses[is_controlled, vehicle, np.newaxis]
            offsets = positions - poses[..., :HEADING]
            # Penalize waypoints behind the vehicle, or a stateless caller would oscillate.
            is_behind = (offsets * STEP_OFFSETS[poses[..., HEADING]]).sum(axis=-1) < 0
            distances = np.abs(offsets).sum(axis=-1) + is_behind * self.parameters["spacing"]
            waypoints[is_controlled, vehicle] += distances.argmin(axis=1)
        in_second_half = 2 * waypoints >= self.bounds[:-1] + self.bounds[1:]
        at_launch = observation["time_left"] == 1  # later, a stateless caller needs one direction
        return {"waypoints": waypoints, "directions": np.where(in_second_half & at_launch, -1, 1)}

    @override
    def bytes_per_row(self) -> int:
        return 40 * len(self.route) // self.settings.n_agents

    @override
    def plan_actions(self, observation: Observation, team: TeamState, memory: Memory) -> Array:
        for name in ("waypoints", "directions"):
            require_state_shape(memory, name, (self.settings.n_agents,))
        actions, scores = np.full(team.ages.shape, Action.HOVER), np.zeros((1, self.cell_count))
        plan = self.route, self.bounds, self.regions, memory["waypoints"], memory["directions"]
        _advance_on_route(
            self.graph, SearchBuffers.from_graph(self.graph), team, *plan, scores, actions
        )
        return actions


def _build_route(flyable: Array, spacing: int) -> Array:
    """Return the flyable cells of every `spacing`th lane along the longer side, alternating."""
    cells = np.arange(flyable.size).reshape(flyable.shape)
    lanes = cells if flyable.shape[0] <= flyable.shape[1] else cells.T
    lanes = lanes[flyable.flat[lanes].any(axis=1)]
    lanes = lanes[(len(lanes) - 1) % spacing // 2 :: spacing]
    lanes[1::2] = lanes[1::2, ::-1]
    return np.asarray(lanes[flyable.flat[lanes]])


@kernel
def _advance_on_route(
    graph: GridGraph,
    buffers: SearchBuffers,
    team: TeamState,
    route: Array,
    bounds: Array,
    regions: Array,
    waypoints: Array,
    directions: Array,
    scores: Array,
    actions: Array,
) -> None:
    """Head for each vehicle's next reachable waypoint. `scores` is a zeroed (1, cells) buffer."""
    cell_count = len(regions)
    for batch_index, vehicle in np.ndindex(actions.shape):
        if team.agent_index[batch_index] not in (vehicle, ALL_VEHICLES):
            continue
        pose, first = team.poses[batch_index, vehicle], bounds[vehicle]
        cell, length = get_cell(graph, pose), bounds[vehicle + 1] - first
        for skipped in range(length):
            offset = waypoints[batch_index, vehicle] - first
            waypoint = first + (offset + skipped * directions[batch_index, vehicle]) % length
            goal = route[waypoint]
            if goal != cell and regions[goal] == regions[cell]:
                scores[0, goal] = cell_count  # exceeds the cost of any path
                _, _, moves = find_best_goal(
                    graph, buffers, pose, scores, cell_count, 1.0, cell_count
                )
                actions[batch_index, vehicle] = select_move(graph, pose, moves, scores)
                scores[0, goal], waypoints[batch_index, vehicle] = 0, waypoint
                break
