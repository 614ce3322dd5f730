"""Keep each scout and its rescuer within radio range, and add the transmissions to their moves.

A scout senses unexplored cells near its rescuer, and returns when it is too far away. A rescuer
flies to detections, and returns to its scout when it has none.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from baselines.flight.bayes.lookahead import Lookahead
from baselines.flight.bayes.sensor_model import SensorModel
from baselines.flight.matching import Matching
from baselines.methods.grid_graph import GridGraph
from baselines.methods.observations import TeamState
from baselines.planner import Parameter, Requirement
from search_envs.config.checks import make_choice_validator, number, whole
from search_envs.config.sensor import STEP_OFFSETS
from search_envs.flight.settings import MAX_HORIZON
from search_envs.relay.actions import SILENT, encode
from search_envs.relay.settings import RelaySettings
from search_envs.utils.arrays import Array, Indices
from search_envs.world.grid import COLUMN, HEADING, ROW

_COLLISIONS = Requirement("collisions", lambda settings: settings.collisions)
PROTOCOL_PARAMETERS = {
    "protocol": Parameter(
        "slotted",
        make_choice_validator("slotted", "always", "scouts", "silent"),
        'who transmits: each agent in its time slots ("slotted"), all at every step ("always"), '
        'only the "scouts", or none ("silent")',
    ),
    "period": Parameter(
        2,
        whole(2, MAX_HORIZON),
        "frame length in steps: rescuers transmit if step mod period = 0, and scouts otherwise",
        (2, 3, 4),
        _COLLISIONS,
    ),
    "wariness": Parameter(
        4,
        whole(0, MAX_HORIZON),
        "backoff in steps: an agent uses only its round-robin slots while a message from "
        "another pair has age < wariness",
        (0, 4, 12, 100),
        _COLLISIONS,
    ),
}
"""The parameter for each field of `Protocol`, in order."""


def assign_partners(settings: RelaySettings) -> Array:
    """Return each agent's partner of the other role in `settings`, round robin; int64 (agents,)."""
    scouts, rescuers = settings.n_scouts, settings.n_rescuers
    return np.concatenate([scouts + np.arange(scouts) % rescuers, np.arange(rescuers) % scouts])


class Protocol(NamedTuple):
    """Time-division multiple access with spatial reuse, by the step number.

    The roles have separate slots. An agent uses all of its role's slots while it receives from its
    partner and no one else. Otherwise packets may be colliding, and the role's agents alternate.

    Attributes:
        mode: `"slotted"` for that schedule, or `"always"`, `"scouts"` or `"silent"`.
        period: The frame length: one rescuers' slot, then `period` − 1 scouts' slots.
        backoff_steps: For how long a message from another pair prevents reuse.
    """

    mode: str
    period: int
    backoff_steps: int

    def should_transmit(self, settings: RelaySettings, team: TeamState, partners: Array) -> Array:
        """Decide which agents send a packet in the next step.

        Args:
            settings: The env's settings.
            team: A batch of agents' observations.
            partners: Int64 (batch,): each agent's partner.

        Returns:
            Bool (batch,).
        """
        indices, is_scout = np.arange(len(partners)), team.agent_index < settings.n_scouts
        if self.mode == "scouts":
            return is_scout
        if self.mode != "slotted" or not settings.collisions:
            return np.full(len(indices), self.mode != "silent")
        frame, slot = np.divmod(settings.horizon - team.steps_left, self.period)
        next_scout = (frame * (self.period - 1) + slot - 1) % settings.n_scouts
        next_rescuer = settings.n_scouts + frame % settings.n_rescuers
        owns_slot = team.agent_index == np.where(slot > 0, next_scout, next_rescuer)
        interferes = team.ages < self.backoff_steps
        interferes[indices, team.agent_index] = interferes[indices, partners] = False
        is_isolated = ~interferes.any(axis=1) & (team.ages[indices, partners] < 2 * self.period)
        return np.asarray(owns_slot | (is_isolated & (is_scout == (slot > 0))))


COORDINATION_PARAMETERS = PROTOCOL_PARAMETERS | {
    "leash": Parameter(
        0.8,
        number(0, 100, above=True),
        "a scout returns to its rescuer if their distance > leash × radio_range",
        (0.6, 0.8, 1.0),
    ),
    "follow": Parameter(
        0.7,
        number(0, 100, above=True),
        "a rescuer without a detection returns to its scout if distance > follow × radio_range",
        (0.4, 0.7, 1.0),
    ),
    "focus": Parameter(
        2.0,
        number(0, 1e6, above=True),
        "a scout weights a cell at distance d from its rescuer by 1 / (1 + (d / focus)²)",
        (1.0, 2.0, 4.0, 16.0),
    ),
    "lead": Parameter(
        3,
        whole(0, 100),
        "dead-reckoning limit: a partner's last pose is extrapolated by min(age + 1, lead) steps",
        (1, 3, 5),
    ),
    "vigil": Parameter(
        24,
        whole(0, MAX_HORIZON),
        "timeout in steps: an agent returns to its partner only while its message has age < vigil",
        (0, 12, 24, 100),
    ),
}

_SCOUT_LOOKAHEAD = Lookahead(
    depth=7,
    width=4,
    discount=0.8,
    view_weight=100,  # makes find rewards negligible: a scout cannot find
    distant_weight=100,
    teammate_penalty=0.7,
    max_age=12,
)


def select_scouts(team: TeamState, settings: RelaySettings) -> tuple[Indices, TeamState]:
    """Return the batch indices of the scouts in `team`, and their state with only scouts in it."""
    return _select_role(team, 0, settings.n_scouts)


def select_rescuers(team: TeamState, settings: RelaySettings) -> tuple[Indices, TeamState]:
    """Return the batch indices of the rescuers in `team`, and their state, renumbered from 0."""
    return _select_role(team, settings.n_scouts, settings.n_agents)


def _select_role(team: TeamState, start: int, stop: int) -> tuple[Indices, TeamState]:
    indices = np.flatnonzero((start <= team.agent_index) & (team.agent_index < stop))
    poses, ages = (np.ascontiguousarray(array[indices, start:stop]) for array in team[:2])
    agent_index = team.agent_index[indices] - start
    return indices, TeamState(poses, ages, agent_index, team.steps_left[indices])


class Coordinator:
    """Plans the scouts' moves, each pair's returns and the transmissions.

    Args:
        settings: The env's public settings.
        graph: The flyable cells.
        parameters: A value for each of `COORDINATION_PARAMETERS`.
    """

    def __init__(
        self, settings: RelaySettings, graph: GridGraph, parameters: Mapping[str, Any]
    ) -> None:
        self.settings, self.graph, self.parameters = settings, graph, parameters
        self.partners = assign_partners(settings)
        self.protocol = Protocol(*(parameters[name] for name in PROTOCOL_PARAMETERS))
        self.scout_sensors = SensorModel.from_sensors(settings.sensors[: settings.n_scouts])
        self.flyable = settings.flyable_cells

    def compose_actions(
        self, team: TeamState, moves: Array, has_detection: Array, undetected: Array
    ) -> Array:
        """Complete the rescuers' moves to an action for every agent.

        Args:
            team: A batch of agents' observations.
            moves: Int64 (batch,): the rescuers' planned moves. Modified in place.
            has_detection: Bool (batch,): whether a rescuer has a detection to fly to.
            undetected: Float32 (scouts in the batch, cells): the expected undetected targets.

        Returns:
            Int64 (batch,): a move and a transmission, encoded as one action.
        """
        settings, parameters = self.settings, self.parameters
        indices, partners = np.arange(len(moves)), self.partners[team.agent_index]
        ages = team.ages[indices, partners]
        positions = self._extrapolate_poses(team.poses[indices, partners], ages)
        scout_indices, scouts = select_scouts(team, settings)
        moves[scout_indices] = self._plan_scouts(scouts, positions[scout_indices], undetected)

        is_scout = team.agent_index < settings.n_scouts
        limits = (
            np.where(is_scout, parameters["leash"], parameters["follow"]) * settings.radio_range
        )
        distances = np.hypot(*(team.poses[indices, team.agent_index, :HEADING] - positions).T)
        may_return = (is_scout | ~has_detection) & (ages < parameters["vigil"])
        returning = np.flatnonzero(may_return & (distances > limits))
        returning_team = TeamState(*(array[returning] for array in team))
        moves[returning] = self._move_toward(returning_team, positions[returning])
        transmits = self.protocol.should_transmit(settings, team, partners)
        return encode(moves, np.where(transmits, 0, SILENT))

    def _extrapolate_poses(self, poses: Array, ages: Array) -> Array:
        """Return (batch, 2) positions by dead reckoning; the last received one if not flyable."""
        steps = np.minimum(ages + 1, self.parameters["lead"])[:, np.newaxis]
        positions = poses[:, :HEADING] + steps * STEP_OFFSETS[poses[:, HEADING]]
        positions = positions.clip(0, np.subtract(self.settings.shape, 1))
        is_flyable = self.flyable[tuple(positions.T)][:, np.newaxis]
        return np.where(is_flyable, positions, poses[:, :HEADING])

    def _plan_scouts(self, scouts: TeamState, rescuer_positions: Array, undetected: Array) -> Array:
        row_terms, column_terms = (
            np.square((np.arange(side) - center[:, None]) / self.parameters["focus"], dtype="f")
            for side, center in zip(self.settings.shape, rescuer_positions.T, strict=True)
        )
        divisors = 1 + row_terms[:, :, np.newaxis] + column_terms[:, np.newaxis]
        values = undetected / divisors.reshape(undetected.shape)
        actions = _SCOUT_LOOKAHEAD.plan_actions(self.graph, self.scout_sensors, scouts, values)
        return scouts.select_actions(actions)

    def _move_toward(self, team: TeamState, positions: Array) -> Array:
        cell_count = len(self.graph.neighbors)
        scores = np.zeros((len(positions), 1, cell_count))
        goals = positions[:, ROW] * self.graph.columns + positions[:, COLUMN]
        scores[np.arange(len(positions)), 0, goals] = cell_count  # exceeds the cost of any path
        _, actions = Matching(1.0, max_age=-1).assign_goals(self.graph, team, scores)
        return team.select_actions(actions)
