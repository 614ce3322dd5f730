"""Reads the time left in an episode, and the observing agent, from each type of observation."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from search_envs.allocation import observations as allocation_view
from search_envs.recovery import view as recovery_view
from search_envs.utils.arrays import Array, Observation
from search_envs.world import image, raw, view

_ROUND_AND_VEHICLE_WEIGHTS = np.array([1 - 2**-20, 2**-20])
"""Under these weights, all the vehicles of a round count for less than the shortest round."""


class EpisodeProgress(NamedTuple):
    """The progress of each episode in a batch of observations.

    Attributes:
        time_left: Floats of shape (batch,), at most 1. Each decreases strictly from one of an
            agent's decisions to its next.
        start: `time_left` is at least this at an agent's first decision, and less at any other.
        agent: The observing agent's index, shape (batch,); None if the observation omits it.
    """

    time_left: Array
    start: float = 1
    agent: Array | None = None

    @property
    def is_first(self) -> Array:
        """Whether each observation is its agent's first of an episode, shape (batch,)."""
        return (self.time_left >= self.start) & (self.time_left <= 1)


type ProgressReader = Callable[[Any, Observation], EpisodeProgress | None]
"""Takes the settings and a batch of observations; returns None if they do not hold the time."""


def read_no_progress(_settings: Any, _batch: Observation) -> None:
    """Return None: the `ProgressReader` for observations that do not hold the time."""


def read_dict_progress(_settings: Any, batch: Observation) -> EpisodeProgress | None:
    """Read `batch["time_left"]` and any `batch["index"]`; return None without the former."""
    if type(batch) is not dict or "time_left" not in batch:
        return None
    index = batch.get("index")
    return EpisodeProgress(batch["time_left"].ravel(), 1, None if index is None else index.ravel())


def read_flight_progress(settings: Any, batch: Observation) -> EpisodeProgress | None:
    """Return the progress in a flying env's `batch`, whose type is `settings.observation`."""
    match settings.observation:
        case "view":
            return EpisodeProgress(batch[:, view.TIME_LEFT.start])
        case "raw":
            return EpisodeProgress(batch[:, raw.TIME_LEFT.start])
        case "map" if settings.horizon <= 255:  # a uint8 cannot distinguish more steps
            return EpisodeProgress(batch[:, image.TIME_LEFT, 0, 0] / 255)
    return read_dict_progress(settings, batch)


def read_allocation_progress(_settings: Any, batch: Observation) -> EpisodeProgress:
    """Return the progress in an allocation `batch`, counting rounds and then vehicles."""
    views = batch["view"] if type(batch) is dict else batch
    fractions = views[:, allocation_view.TIME_LEFT :]  # rounds left, vehicles left
    return EpisodeProgress(fractions.dot(_ROUND_AND_VEHICLE_WEIGHTS))


def read_recovery_progress(settings: Any, batch: Observation) -> EpisodeProgress:
    """Return the progress in a recovery `batch`, under `settings.budget` and `n_agents`."""
    agent_count = settings.n_agents
    # A team's agents take their first turns in order, one measurement apart.
    start = 1 - (agent_count - 0.5) / settings.budget if agent_count > 1 else 1
    if type(batch) is not dict:
        return EpisodeProgress(batch[:, recovery_view.TIME_LEFT], start)
    agent = batch["serial"].ravel() % agent_count if agent_count > 1 else None
    return EpisodeProgress(batch["time_left"].ravel(), start, agent)
