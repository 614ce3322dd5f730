"""Decode the poses, message ages and time of a batch of `"full"` observations.

A single vehicle, an agent of a team and a central controller all decode to one `TeamState`.
Kernels check no bounds, so every value that they index by is validated here.
"""

from typing import NamedTuple

import numpy as np

from search_envs.config.checks import raise_invalid_value
from search_envs.flight.settings import FlightSettings
from search_envs.utils.arrays import Array, Observation

ALL_VEHICLES = -1
"""The `agent_index` of an observation that controls every vehicle: a controller or a single UAV."""


class TeamState(NamedTuple):
    """What each observation of a batch says about the vehicles. All arrays are int64.

    Attributes:
        poses: (batch, vehicles, 3). The last received row, column and heading.
        ages: (batch, vehicles). Steps since that pose was received.
        agent_index: (batch,). The vehicle that the observation controls, or `ALL_VEHICLES`.
        steps_left: (batch,). Steps until the horizon, clipped to [1, horizon].
    """

    poses: Array
    ages: Array
    agent_index: Array
    steps_left: Array

    def select_actions(self, actions: Array) -> Array:
        """Return the (batch,) entries of `actions` (batch, vehicles) at `agent_index`."""
        return np.asarray(actions[np.arange(len(actions)), self.agent_index])


def decode_team(observation: Observation, settings: FlightSettings) -> TeamState:
    """Extract and validate the vehicles' state.

    Args:
        observation: A batch of `"full"` observations.
        settings: The env's settings.

    Returns:
        The state. Without a radio every age is 0 and `agent_index` is `ALL_VEHICLES`.

    Raises:
        ValueError: If a pose is off the grid or `index` is not a vehicle's index.
    """
    batch_size, vehicle_count = len(observation["pose"]), settings.n_agents
    if "index" in observation:
        poses, ages = observation["team_poses"], observation["team_ages"]
        agent_index = observation["index"][:, 0].copy()
        if len(invalid := agent_index[(agent_index < 0) | (agent_index >= vehicle_count)]):
            raise_invalid_value("index", f"from 0 to {vehicle_count - 1}", invalid[0].item())
    else:
        poses = observation["pose"].reshape(batch_size, vehicle_count, 3)
        ages = np.zeros((batch_size, vehicle_count), np.int64)
        agent_index = np.full(batch_size, ALL_VEHICLES)
    require_poses_on_grid(poses, settings.shape)
    steps_left = np.maximum(decode_steps_left(observation, settings.horizon), 1)
    return TeamState(poses, ages, agent_index, np.minimum(steps_left, settings.horizon))


def decode_steps_left(observation: Observation, horizon: int) -> Array:
    """Return `observation["time_left"]` × `horizon` as int64 (batch,); 0 at the final step."""
    return np.asarray(np.rint(observation["time_left"][:, 0] * horizon), np.int64)


def require_poses_on_grid(poses: Array, shape: tuple[int, int]) -> None:
    """Validate poses before a kernel indexes by them.

    Args:
        poses: Integers (..., 3): row, column and heading.
        shape: The grid's rows and columns.

    Raises:
        ValueError: If a row, column or heading is out of range.
    """
    limits = (*shape, 4)
    if (is_outside := (poses < 0) | (poses >= limits)).any():
        pose = poses[is_outside.any(axis=-1)][0].tolist()
        raise_invalid_value("a pose", f"(row, column, heading), from 0 and below {limits}", pose)
