"""The envs, interfaces and settings that the speed benchmark times."""

import importlib.util
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import gymnasium as gym
import numpy as np
import pettingzoo

import search_envs
from baselines.benchmark.speed import timing
from baselines.families.family import get_family
from search_envs.core.registration import ENVS
from search_envs.core.resolver import resolve_settings

SOLO, TEAM = "UncertainSearch-v0", "UncertainSearchTeam-v0"
ACTIVE, MISSION = "ActiveSearch-v0", "SearchMission-v0"
_INTERFACES = {
    "gymnasium": ("single", "vector", "sb3"),
    "parallel": ("parallel", "aec", "vector", "sb3"),
    "aec": ("aec", "sb3"),
}
_BATCHED = ("vector", "sb3")


@dataclass(frozen=True)
class Case:
    """One env configuration to time.

    Attributes:
        env_id: The env.
        interface: "single", "vector", "sb3", "parallel" or "aec" to time steps through that
            interface; "reset" or "render" to time that method on one world.
        world_count: The batch size.
        settings: The env's keyword arguments.
        threads: The number of threads that step a batch.
    """

    env_id: str
    interface: str
    world_count: int = 1
    settings: dict[str, Any] = field(default_factory=dict)
    threads: int = 1

    @property
    def is_available(self) -> bool:
        """Whether the libraries that the interface needs are installed."""
        return self.interface != "sb3" or importlib.util.find_spec("stable_baselines3") is not None

    def make_env(self) -> Any:
        """Return a new env of this configuration."""
        api, settings = ENVS[self.env_id].api, self.settings
        if self.interface in _BATCHED:
            make_vector = gym.make_vec if api == "gymnasium" else search_envs.make_team_vec
            make: Any = search_envs.make_sb3 if self.interface == "sb3" else make_vector
            return make(self.env_id, self.world_count, threads=self.threads, **settings)
        if self.interface == "render":
            settings = settings | {"render_mode": "rgb_array"}
        if api == "gymnasium":
            return gym.make(self.env_id, **settings)
        return pettingzoo.make("aec" if self.interface == "aec" else api, self.env_id, **settings)

    def make_loop(self, env: Any) -> timing.Loop:
        """Return the workload to time on `env`, which `make_env` returned."""
        if self.interface in _BATCHED:
            task, generator = env.task, np.random.default_rng(0)
            limits = task.action_limits.astype(np.int64)
            shape = (env.num_envs, *limits.shape) if self.interface == "sb3" else task.actions.shape
            return timing.make_batch_loop(
                env, self.world_count, lambda: generator.integers(limits, size=shape)
            )
        if self.interface == "reset":
            return timing.make_call_loop(env.reset)
        loop = (
            timing.make_single_loop(env)
            if isinstance(env, gym.Env)
            else timing.make_aec_loop(env)
            if isinstance(env, pettingzoo.AECEnv)
            else timing.make_parallel_loop(env)
        )
        if self.interface == "render":
            loop.run_calls(24)
            return timing.make_call_loop(env.render)
        return loop


BATCH = Case(SOLO, "vector", 256)
HEADLINE = [
    Case(SOLO, "single"),
    BATCH,
    Case(SOLO, "sb3", 256),
    Case(TEAM, "parallel"),
    Case(TEAM, "vector", 256),
    Case(MISSION, "single"),
    Case(MISSION, "vector", 256),
    Case(ACTIVE, "vector", 256),
]
LARGE_BATCHES = [
    Case(SOLO, "vector", 10_000),
    Case(TEAM, "vector", 1000),
    Case(ACTIVE, "vector", 1000),
]

DECISIONS: list[tuple[str, str, dict[str, Any], int]] = [
    (TEAM, "nominal", {"n_agents": 40}, 1),
    (TEAM, "nominal", {"n_agents": 128}, 1),
    (TEAM, "bayes", {"n_agents": 128}, 4),
    (ACTIVE, "spats", {"shape": (8, 16)}, 64),
    (ACTIVE, "spats", {"shape": (50, 50)}, 64),
]
"""The slowest planning problems, as (env id, planner, settings, step count). A team's first step
is its slowest, because all agents start in one cell."""


def list_option_cases() -> Iterator[Case]:
    """Yield a default batch, the settings that change its cost most, and a large map."""
    variants = [{"stay_weight": weight} for weight in range(6, 14)]
    for settings in ({}, {"variants": variants}, {"observation": "raw"}, {"observation": "map"}):
        yield replace(BATCH, settings=settings)
    large = {"prior_map": np.random.default_rng(0).random((660, 660))}
    yield from (Case(SOLO, "single", 1, large), Case(TEAM, "parallel", 1, large))


def list_step_cases(env_id: str, **settings: Any) -> list[Case]:
    """Return a case for each interface that can step `env_id`, under `settings`."""
    return [
        Case(env_id, interface, 256 if interface in _BATCHED else 1, settings)
        for interface in _INTERFACES[ENVS[env_id].api]
    ]


def list_interface_cases(env_ids: Iterable[str] = ENVS) -> Iterator[Case]:
    """Yield, for each of `env_ids`, all interfaces with both observations, reset and render."""
    for env_id in env_ids:
        yield from list_step_cases(env_id)
        for settings in filter_valid_settings(env_id, [{"observation": "full"}]):
            yield from list_step_cases(env_id, **settings)
        yield Case(env_id, "reset")
        yield Case(env_id, "render")


def list_size_cases(env_ids: Iterable[str] = ENVS) -> Iterator[Case]:
    """Yield, for each of `env_ids`, other grid sizes, target counts, team and batch sizes."""
    for env_id in env_ids:
        api, family = ENVS[env_id].api, get_family(env_id)
        single_interface, *_ = interfaces = _INTERFACES[api]
        variants: list[dict[str, Any]] = [{"shape": shape} for shape in family.timed_shapes]
        variants.append({"shape": family.timed_shapes[1], "n_targets": family.timed_target_count})
        variants += [{"n_agents": 1}, {"n_agents": 64}]
        if env_id == TEAM:
            variants += [{"shape": (256, 256), "n_agents": count} for count in (16, 64)]
        yield from (
            Case(env_id, single_interface, 1, settings)
            for settings in filter_valid_settings(env_id, variants)
        )
        yield from (Case(env_id, interfaces[-2], count) for count in (3, 10_000) if api != "aec")


def filter_valid_settings(
    env_id: str, variants: Iterable[dict[str, Any]]
) -> Iterator[dict[str, Any]]:
    """Yield those dicts of settings in `variants` that `env_id` accepts."""
    for settings in variants:
        try:
            resolve_settings(env_id, settings)
        except ValueError:
            continue
        yield settings
