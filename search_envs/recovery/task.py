"""The ActiveSearch tasks: recover a sparse map from few, noisy measurements.

The final `info` has these keys:

- `recovered_common`, `is_success`: whether the common estimate is exactly right.
- `recovered`: the same. `baselines.evaluate` judges it on the policy's own `estimate(observation,
  state)`, if it has that method. Such an estimate gives each cell's signal. It is right if, once
  rounded, it exceeds half of its maximum on every target and nowhere else.
- `found`, `targets`: the targets with a probability above ½, and all targets.
- `error`: the remaining squared error.
- `elapsed`: the time taken, in mean measurement durations.

`state()` gives the signals. The limits are 128 cells on a side, 2,500 cells in all, 24 targets, a
budget of 4,096 and 64 agents. A world's memory and the number of rectangles both grow with the
square of the cell count.
"""

import functools
import threading
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any, override

import numpy as np
from gymnasium import spaces

from search_envs.compiled.compiling import specialize_kernel
from search_envs.compiled.handles import Handle
from search_envs.compiled.threads import run_in_threads
from search_envs.config.checks import raise_invalid_value, whole
from search_envs.core.task import Task
from search_envs.recovery import view
from search_envs.recovery.observations import (
    MAX_READING,
    ObservationParts,
    make_part_spaces,
    write_parts,
    write_views,
)
from search_envs.recovery.regions import Regions, make_regions
from search_envs.recovery.settings import RecoverySettings, RecoveryTeamSettings
from search_envs.recovery.state import make_handle, make_workspace, make_worlds
from search_envs.recovery.step import reset_worlds, step_worlds
from search_envs.render.scene import Scene, Vehicle, make_empty_cells
from search_envs.utils.arrays import Array, Indices, Observation


class Recovery(Task[RecoverySettings]):
    """Agents measure regions of a static, sparse map until their shared budget is spent.

    One step starts one measurement. In a team, it belongs to the agent in `turn`.

    Args:
        env_id: The registered id.
        settings: The settings of every world.
        num_worlds: The batch size.

    Attributes:
        worlds: The batch's arrays.
    """

    def __init__(self, env_id: str, settings: RecoverySettings, num_worlds: int) -> None:
        super().__init__(env_id, settings, num_worlds)
        self.worlds = make_worlds(settings, self.regions, self.num_worlds)
        self.declare_actions(self.regions.action_space)
        self.action_features = view.ACTION_FEATURES[settings.sensor]
        self._view_size = int(self.action_limits.sum()) * self.action_features + view.SUMMARY_SIZE
        parts = make_part_spaces(settings, self.regions)
        self._part_types = [
            (parts[name].shape, parts[name].dtype) for name in ObservationParts._fields
        ]
        self._is_full = settings.observation == "full"
        self.observation_space = spaces.Box(0, 1, (self._view_size,), np.float32)
        if self._is_full:
            self.observation_space = spaces.Dict(parts, view=self.observation_space)
        self.state_space = spaces.Box(-MAX_READING, MAX_READING, (settings.cells,), np.float32)

    @functools.cached_property
    def regions(self) -> Regions:
        """The regions that the sensor can measure."""
        return make_regions(self.settings)

    @functools.cached_property
    @override
    def turn(self) -> Array | None:  # type: ignore[override]
        return self.worlds.team.turn if isinstance(self.settings, RecoveryTeamSettings) else None

    @override
    def world_arrays(self) -> dict[str, Array]:
        return (
            {"maps": self.worlds.maps} | self.worlds.team._asdict() | self.worlds.beliefs._asdict()
        )

    @override
    def rekey(self, rows: Indices, keys: Array) -> None:
        """Change the future random draws. The map, started measurements and sent messages stay."""
        self.worlds.team.episodes["key"][rows] = keys

    @classmethod
    @override
    def bytes_per_world(cls, settings: RecoverySettings) -> int:
        agent_count, cells = settings.n_agents, settings.cells
        belief_bytes = 100 * cells if settings.sensor == "camera" else 4 * cells * (cells + 32)
        message_bytes = settings.budget * (200 + 24 * agent_count) + 8 * agent_count**2
        return (agent_count + (agent_count > 1)) * belief_bytes + message_bytes

    @property
    @override
    def max_steps(self) -> int:
        return self.settings.budget

    @override
    def reset(self, rows: Indices, options: Mapping[str, Any] | None = None) -> Observation:
        self._reset_kernel(self._handle, self.streams, self.all_rows[rows])
        self.done[rows] = False
        return self.observe(rows)

    @override
    def step(self) -> Observation:
        views = np.empty((self.num_worlds, self._view_size), np.float32)
        if self.threads == 1:
            self._step_kernel(self._workspace, views, 0, self.num_worlds)
        else:
            run_in_threads(
                functools.partial(self._step_range, views), self.num_worlds, self.threads
            )
        return (
            self._make_full_observation(self.all_rows, self.worlds.team.turn, views)
            if self._is_full
            else views
        )

    def _step_range(self, views: Array, start: int, stop: int) -> None:
        self._step_kernel(self._thread_workspaces[threading.get_ident()], views, start, stop)

    @functools.cached_property
    def _thread_workspaces(self) -> dict[int, Handle]:
        """The workspaces by thread id, created on first use."""
        return defaultdict(self._make_workspace)

    def _make_workspace(self) -> Handle:
        return make_handle(make_workspace(self.settings), self.settings)

    @functools.cached_property
    def _workspace(self) -> Handle:
        return self._make_workspace()

    @functools.cached_property
    def _handle(self) -> Handle:
        return make_handle(self.worlds, self.settings)

    @override
    def observe(self, rows: Indices, agent: int | None = None) -> Observation:
        """Observe some worlds.

        Args:
            rows: int64 (n,), the worlds.
            agent: The observing agent, which has its belief as of its last turn. By default, the
                agent whose turn it is.

        Returns:
            A batch of n observations.

        Raises:
            ValueError: If `agent` is out of range.
        """
        rows, agents, views = self._compute_views(rows, agent)
        return self._make_full_observation(rows, agents, views) if self._is_full else views

    def observe_pooled(self, rows: Indices) -> Observation:
        """Return full observations of the worlds `rows`, with every agent's finished readings."""
        return self._make_full_observation(*self._compute_views(rows), pooled=True)

    def _compute_views(
        self, rows: Indices, agent: int | None = None
    ) -> tuple[Indices, Array, Array]:
        rows = self.all_rows[rows]
        agents = self.worlds.team.turn[rows]
        if agent is not None:
            agents[:] = whole(0, self.settings.n_agents - 1)("agent", agent)
        views = np.empty((len(rows), self._view_size), np.float32)
        self._view_kernel(self._handle, self._workspace, rows, agents, views)
        return rows, agents, views

    def _make_full_observation(
        self, rows: Indices, agents: Array, views: Array, pooled: bool = False
    ) -> Observation:
        parts = self._allocate_parts(len(rows))
        self._parts_kernel(self.worlds.team, self.worlds.beliefs, rows, agents, pooled, parts)
        return dict(zip(ObservationParts._fields, parts, strict=True), view=views)

    def _allocate_parts(self, batch_size: int) -> tuple[Array, ...]:
        return tuple([np.empty((batch_size, *shape), dtype) for shape, dtype in self._part_types])

    def get_common_estimate(self, rows: Indices) -> Array:
        """Return the pooled estimate of each cell's signal in the worlds `rows`, (n, cells)."""
        probabilities = self.worlds.beliefs.probabilities[rows, -1, : self.settings.cells]
        return self.settings.amplitude * probabilities

    def is_recovered(self, rows: Indices, estimates: Array) -> Array:
        """Test estimates by the half-maximum rule.

        Args:
            rows: int64 (n,), the worlds.
            estimates: (n, cells), each cell's estimated signal.

        Returns:
            bool (n,): whether {j: round(estimate[j]) > max(estimate) / 2} is the set of targets.

        Raises:
            ValueError: If `estimates` has another shape.
        """
        estimates, shape = np.asarray(estimates), (len(rows), self.settings.cells)
        if estimates.shape != shape:
            raise_invalid_value("estimates.shape", str(shape), estimates.shape)
        declared = np.round(estimates) > estimates.max(axis=1, keepdims=True) / 2
        return np.asarray((declared == (self.worlds.maps[rows] != 0)).all(axis=1))

    def _get_found(self, rows: Indices) -> Array:
        """Return bool (n, cells): the targets whose pooled probability is above ½."""
        is_likely = self.get_common_estimate(rows) > self.settings.amplitude / 2
        return np.asarray(is_likely & (self.worlds.maps[rows] != 0))

    @override
    def metrics(self, rows: Indices) -> dict[str, Array]:
        episodes, targets = self.worlds.team.episodes[rows], self.worlds.maps[rows] != 0
        recovered = self.is_recovered(rows, self.get_common_estimate(rows))
        return {
            "found": self._get_found(rows).sum(axis=1),
            "targets": targets.sum(axis=1),
            "is_success": recovered,
            "recovered": recovered.copy(),
            "recovered_common": recovered.copy(),
            "error": episodes["error"].copy(),
            "elapsed": episodes["time"].copy(),
        }

    @override
    def state(self, rows: Indices) -> Array:
        return self.worlds.maps[rows]

    @override
    def scene(self, row: int, agent: int = 0) -> Scene:
        team, regions = self.worlds.team, self.regions
        episode = team.episodes[row]
        log = team.log[row, : episode["started"]]
        targets = self.worlds.maps[row].reshape(regions.shape) != 0
        finds = self._get_found(self.all_rows[[row]]).reshape(regions.shape)
        probabilities = self.worlds.beliefs.probabilities[row, agent, : targets.size]
        agents = range(self.settings.n_agents)
        return Scene(
            status=f"reading {episode['finished']} of {self.settings.budget} · "
            f"time {episode['time']:.1f} · found {finds.sum()} of {targets.sum()}",
            mean=probabilities.reshape(regions.shape).astype(np.float64),
            certainty=None,
            vehicles=[regions.make_vehicle(log["region"][log["agent"] == i]) for i in agents],
            targets=np.argwhere(targets & ~finds),
            finds=np.argwhere(finds),
            viewer=agent if len(agents) > 1 else None,
            mean_label="chance of a target",
        )

    @override
    def make_agent_scene(self, row: int, agent: int = 0) -> Scene:
        """Omit the finds, which need the true map, and the teammates' unannounced regions."""
        team, beliefs, regions = self.worlds.team, self.worlds.beliefs, self.regions
        log = team.log[row, : team.episodes[row]["started"]]
        observation = self._make_full_observation(*self._compute_views(self.all_rows[[row]], agent))
        vehicles = [
            Vehicle(None, footprint=regions.make_vehicle(region).footprint)
            if region >= 0
            else Vehicle(None)
            for region in observation["announced"][0, :, np.newaxis]
        ]
        vehicles[agent] = regions.make_vehicle(log["region"][log["agent"] == agent])
        return Scene(
            status=f"reading {beliefs.reading_counts[row, agent]} of {self.settings.budget}",
            mean=observation["estimate"].reshape(regions.shape).astype(np.float64),
            certainty=None,
            vehicles=vehicles,
            targets=make_empty_cells(),
            viewer=agent if len(vehicles) > 1 else None,
            mean_label="chance of a target",
            shows_targets=False,
        )

    @functools.cached_property
    def _reset_kernel(self) -> Callable[..., None]:
        return specialize_kernel(reset_worlds, self._handle, self.streams, self.all_rows)

    @functools.cached_property
    def _view_kernel(self) -> Callable[..., None]:
        examples = (self._workspace, self.all_rows, self.worlds.team.turn, self.worlds.maps)
        return specialize_kernel(write_views, self._handle, *examples)

    @functools.cached_property
    def _parts_kernel(self) -> Callable[..., None]:
        team, parts = self.worlds.team, self._allocate_parts(1)
        examples = (team, self.worlds.beliefs, self.all_rows, team.turn, False, parts)
        return specialize_kernel(write_parts, *examples)

    @functools.cached_property
    def _step_kernel(self) -> Callable[..., None]:
        arguments = (
            self._handle,
            self.actions.reshape(self.num_worlds, -1),
            self.rewards,
            self.done,
        )
        step = specialize_kernel(step_worlds, *arguments, self._workspace, self.worlds.maps, 0, 0)
        return functools.partial(step, *arguments)
