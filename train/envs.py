"""The env that a run trains on: its seeds, its curriculum, and additions to its observations."""

from collections.abc import Sequence
from typing import Any, NamedTuple, override

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper

import search_envs
from baselines.agents.odometry_map import OdometryMap, OdometryMapSpec
from baselines.agents.run_directory import RunMetadata
from baselines.agents.spatial_memory import SpatialMemorySpec, TraceMap
from search_envs.core.factory import make_task
from search_envs.core.resolver import parse_stored_settings
from search_envs.utils.arrays import Array, Observation, index_batch
from train.curriculum import find_stage


class Seeds(NamedTuple):
    """Independent seeds for one session of training. A resumed run gets new ones.

    Attributes:
        networks: Seeds torch and NumPy's global generator.
        episodes: Seeds the training env.
        demonstrations: Seeds the envs and the teacher during imitation.
    """

    networks: int
    episodes: int
    demonstrations: int

    @classmethod
    def from_run(cls, run: RunMetadata) -> Seeds:
        """Return the seeds derived from `run.seed` and `run.steps`."""
        sequence = np.random.SeedSequence(run.seed, spawn_key=(run.steps,))
        networks, episodes, demonstrations = sequence.generate_state(3, np.uint64).tolist()
        # NumPy's global generator takes 32 bits. The benchmark's env seeds start above 2**59.
        return cls(networks % 2**32, episodes % 2**59, demonstrations % 2**59)


def make_env(run: RunMetadata, world_count: int, wrappers: Sequence[Any] = ()) -> VecEnv:
    """Make the unseeded training env of a run.

    Args:
        run: Gives the id, and the settings or the curriculum stage at `run.steps`.
        world_count: The number of worlds.
        wrappers: Gymnasium vector wrapper classes, innermost first.

    Returns:
        The env; for MAPPO inside `AppendState`, and for a spatial memory inside `ReadWindows`.
    """
    settings = (
        {"variants": find_stage(run.curriculum, run.steps).variants}
        if run.curriculum
        else run.settings
    )
    env = search_envs.make_sb3(run.env_id, world_count, threads=1, wrappers=wrappers, **settings)
    if isinstance(run.network.extractor, SpatialMemorySpec):
        public_settings = parse_stored_settings(run.env_id, run.settings).without_secrets()
        return ReadWindows(env, TraceMap(public_settings))
    if isinstance(run.network.extractor, OdometryMapSpec):
        return ReadWindows(env, OdometryMap(spaces.flatdim(env.observation_space)))
    if run.algorithm != "MAPPO":
        return env
    tasks = (make_task(run.env_id, 1, variant) for variant in run.all_variants)
    return AppendState(env, max(spaces.flatdim(task.state_space) for task in tasks))


class CurriculumCallback(BaseCallback):
    """Sets the env's variants at the first rollout of each later stage of `run.curriculum`."""

    def __init__(self, run: RunMetadata) -> None:
        super().__init__()
        self.curriculum = run.curriculum
        self.stage = find_stage(run.curriculum, run.steps)

    @override
    def _on_step(self) -> bool:
        return True

    @override
    def _on_rollout_start(self) -> None:
        stage = find_stage(self.curriculum, self.model.num_timesteps)
        if stage is not self.stage:
            self.stage = stage
            self.training_env.env_method("set_variants", stage.variants)


class ReadWindows(VecEnvWrapper):
    """Replaces each observation of `env` by what `trace_map` reads from that agent's map."""

    def __init__(self, env: VecEnv, trace_map: TraceMap | OdometryMap) -> None:
        self._trace_map = trace_map
        self._traces = np.zeros((env.num_envs, *trace_map.trace_shape), trace_map.trace_dtype)
        super().__init__(env, trace_map.window_space)

    @override
    def reset(self) -> Observation:
        self._traces[...] = 0
        return self._trace_map.advance_traces(np.asarray(self.venv.reset()), self._traces)

    @override
    def step_wait(self) -> tuple[Observation, Array, Array, list[dict[str, Any]]]:
        observations, rewards, dones, infos = self.venv.step_wait()
        if len(ended := np.flatnonzero(dones)):
            final = np.stack([infos[index]["terminal_observation"] for index in ended])
            windows = self._trace_map.advance_traces(final, self._traces[ended])
            for position, index in enumerate(ended):
                infos[index]["terminal_observation"] = index_batch(windows, position)
            self._traces[ended] = 0
        windows = self._trace_map.advance_traces(np.asarray(observations), self._traces)
        return windows, rewards, dones, infos


class AppendState(VecEnvWrapper):
    """Appends the world's state to each agent's observation, for a centralized critic.

    Observations are float32, shape (num_envs, view_size + state_size).

    Args:
        env: An env from `make_sb3`.
        state_size: The largest state of any variant. A shorter state is padded with zeros.
    """

    def __init__(self, env: VecEnv, state_size: int) -> None:
        self.state_size = state_size
        self._view_size = spaces.flatdim(env.observation_space)
        self._latest = np.zeros((env.num_envs, self._view_size + state_size), np.float32)
        super().__init__(env, spaces.Box(-np.inf, np.inf, self._latest.shape[1:]))

    @override
    def reset(self) -> Array:
        return self._append_state(self.venv.reset())

    @override
    def step_wait(self) -> tuple[Array, Array, Array, list[dict[str, Any]]]:
        observations, rewards, dones, infos = self.venv.step_wait()
        for index in np.flatnonzero(dones):
            # SB3 bootstraps from this observation after a truncation. The world has already been
            # reset, so the previous step's state approximates the final state.
            parts = infos[index]["terminal_observation"], self._latest[index, self._view_size :]
            infos[index]["terminal_observation"] = np.concatenate(parts, dtype=np.float32)
        return self._append_state(observations), rewards, dones, infos

    def _append_state(self, observations: Any) -> Array:
        states = self.venv.get_attr("state", 0)[0]()
        self._latest = np.zeros_like(self._latest)
        by_world = self._latest.reshape(len(states), -1, self._latest.shape[1])
        self._latest[:, : self._view_size] = observations
        by_world[..., self._view_size : self._view_size + states.shape[1]] = states[:, np.newaxis]
        return self._latest
