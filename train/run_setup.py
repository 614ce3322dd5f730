"""Resolving a user's options into the metadata of a new run, and validating them before training.

This module imports torch only for a curriculum or a network, so most errors are reported fast.
"""

import functools
import importlib.metadata
import platform
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from gymnasium import spaces
from gymnasium.vector.utils import create_empty_array

import search_envs
from baselines.agents.custom_network import import_networks
from baselines.agents.network import Layout
from baselines.agents.odometry_map import OdometryMap
from baselines.agents.run_directory import Curriculum, RunMetadata, Stage
from baselines.agents.spatial_memory import TraceMap
from baselines.families.family import get_family, make_problem
from baselines.planner import Planner, Problem
from baselines.policies import catalog
from search_envs.adapters.wrappers import make_driver
from search_envs.config.checks import require_known_names
from search_envs.config.settings import Settings, omit_observation
from search_envs.core.factory import make_task
from search_envs.core.registry import get_registration, resolve_env_id
from search_envs.core.resolver import parse_stored_settings, resolve_settings, resolve_variants
from search_envs.core.task import MAX_BYTES, Task
from search_envs.utils.arrays import list_arrays
from train.architecture import (
    find_map_incompatibility,
    find_memory_incompatibility,
    make_architecture,
)
from train.hyperparameters import (
    DQN,
    MAPPO,
    PPO,
    Hyperparameters,
    OnPolicy,
    RecurrentPPO,
    read_preset_settings,
    resolve_algorithm,
    resolve_hyperparameters,
)
from train.user_code import UserCode, import_object

_RECORDED_PACKAGES = ("uncertain-search", "stable-baselines3", "sb3-contrib", "torch", "numpy")


def make_run_metadata(
    user_code: UserCode,
    algorithm: str = "PPO",
    *,
    settings: Mapping[str, Any] | None = None,
    curriculum: Curriculum = (),
    hyperparameter_overrides: Mapping[str, Any] | None = None,
    config_file: Path | None = None,
    inherited_hyperparameters: Mapping[str, Any] | None = None,
    command: str = "",
) -> RunMetadata:
    """Resolve and validate the options of a new run. This writes nothing.

    Args:
        user_code: The env, which is required, the wrappers and the network.
        algorithm: An algorithm's name, in any case.
        settings: The env's keyword arguments, with `scenario` unexpanded. They override the
            settings in the env's preset.
        curriculum: Stages whose variants are layers over `settings`.
        hyperparameter_overrides: Values that override `config_file`.
        config_file: A TOML file of hyperparameters, which overrides the presets.
        inherited_hyperparameters: Values that override the presets, but not `config_file`.
        command: The command line to record.

    Returns:
        Metadata with seed 0 and no steps, in which all settings are values.

    Raises:
        ValueError: If an option is invalid, or the combination cannot be trained.
        OSError: If `config_file` cannot be read.
    """
    wrappers, env_id = user_code.import_wrappers(), resolve_env_id(user_code.env or "")
    algorithm = resolve_algorithm(algorithm)
    values, curriculum = _resolve_training_settings(env_id, settings or {}, curriculum)
    task = make_task(env_id, 1, values)
    driver = make_driver(task, wrappers)
    problem = make_problem(task, driver=driver)
    (network,) = import_networks(import_object(user_code.network)) or (None,)
    # Mirrors and the spatial memory rely on the layout of the task's own view and actions.
    has_layout = (
        network is None
        and task.observation_space == driver.observation_space
        and task.action_space == driver.action_space
    )
    variants = [item for stage in curriculum for item in stage.variants] or [values]
    all_settings = [parse_stored_settings(env_id, item) for item in variants]
    layout_problem = (
        None if has_layout else "it excludes --network, and wrappers that change the spaces"
    )
    map_problems = {
        "spatial_memory": find_memory_incompatibility(problem, all_settings, algorithm)
        or layout_problem,
        "odometry_map": find_map_incompatibility(problem, algorithm) or layout_problem,
    }
    resolve = functools.partial(
        resolve_hyperparameters,
        env_id,
        algorithm,
        config_file,
        hyperparameter_overrides or {},
        inherited=inherited_hyperparameters,
    )
    # A user's task may extend the id of a preset with another view, or with asymmetric rules.
    disabled = [
        name
        for name, reason in (map_problems | {"symmetric": None}).items()
        if (reason or not get_registration(env_id).is_built_in)
        and not (inherited_hyperparameters or {}).get(name)
    ]
    if not (has_shared_reward := _has_shared_reward(env_id, all_settings)):
        disabled.append("team_critic")
    requested = resolve(disabled=disabled)
    for name, reason in map_problems.items():
        if reason and getattr(requested, name):
            raise ValueError(f"{name} cannot be used: {reason}")
    can_mirror = requested.spatial_memory or (has_layout and _has_mirror(task, problem))
    hyperparameters = resolve(disabled=disabled + ["symmetric"] * (not can_mirror))
    architecture = make_architecture(problem, driver.action_features or 0, hyperparameters, network)
    _validate_algorithm(problem, hyperparameters, can_mirror, has_shared_reward)
    _validate_sizes(make_task(env_id, hyperparameters.num_envs, values), problem, hyperparameters)
    if curriculum:
        _validate_curriculum(env_id, curriculum, hyperparameters)
    if isinstance(hyperparameters, PPO) and hyperparameters.teacher:
        if wrappers or curriculum:
            raise ValueError(
                "teacher cannot be combined with wrappers or variants: use no teacher, or neither"
            )
        make_teacher(
            hyperparameters,
            make_task(env_id, 1, omit_observation(values) | {"observation": "full"}),
            0,
        )
    versions = {name: importlib.metadata.version(name) for name in _RECORDED_PACKAGES}
    return RunMetadata(
        env_id=env_id,
        algorithm=algorithm,
        seed=0,
        command=command,
        network=architecture,
        sample=isinstance(hyperparameters, OnPolicy) and hyperparameters.sample,
        hyperparameters=hyperparameters.model_dump(),
        versions=versions | {"python": platform.python_version()},
        settings=values,
        env_module=user_code.env_module,
        wrappers=user_code.wrapper_names,
        curriculum=curriculum,
    )


def make_teacher(hyperparameters: PPO, task: Task, seed: int) -> Planner:
    """Make the planner to imitate.

    Args:
        hyperparameters: Give `teacher` and `teacher_parameters`.
        task: A task with `observation="full"`.
        seed: The planner's seed.

    Returns:
        The planner.

    Raises:
        ValueError: If the task is turn-based, or `teacher` is not a built-in planner of its
            family, or reads the true state.
    """
    if task.turn is not None:
        raise ValueError(f"imitation does not support the turn-based {task.env_id}: use no teacher")
    planners = catalog.list_planners(task.env_id, task.settings)
    names = [name for name, planner in planners.items() if not planner.sees_truth]
    require_known_names([hyperparameters.teacher], names, "teacher", task.env_id)
    return catalog.build_planner(
        hyperparameters.teacher, make_problem(task), seed, hyperparameters.teacher_parameters
    )


def compute_rollout_size(hyperparameters: Hyperparameters, env_count: int) -> int:
    """Return the steps between two updates under `hyperparameters`, for SB3's `env_count` envs."""
    if isinstance(hyperparameters, DQN):
        return env_count * hyperparameters.train_freq
    return env_count * hyperparameters.n_steps


def _resolve_training_settings(
    env_id: str, overrides: Mapping[str, Any], curriculum: Curriculum
) -> tuple[dict[str, Any], Curriculum]:
    """Return the first world's settings, and `curriculum` with all settings in each variant."""
    defaults = read_preset_settings(env_id)
    if not curriculum:
        return resolve_settings(env_id, overrides, defaults=defaults).to_json(), ()
    stages = []
    for stage in curriculum:
        variants = resolve_variants(env_id, overrides, stage.variants, defaults=defaults)
        values = tuple(variant.to_json() for variant in variants)
        stages.append(Stage(start=stage.start, variants=values))
    return stages[0].variants[0], tuple(stages)


def _has_mirror(task: Any, problem: Problem) -> bool:
    """Return whether `task.get_mirror` covers every value of the view, and every action."""
    if not get_family(task.env_id).symmetric or task.settings.observation != "view":
        return False
    (order, _, actions), layout = task.get_mirror(), Layout.from_problem(problem)
    return (len(order), len(actions)) == (layout.view_size, layout.action_count)


def _has_shared_reward(env_id: str, all_settings: Sequence[Settings]) -> bool:
    """Return whether the agents act at once and get the same reward, under all the settings."""
    is_individual = map(get_family(env_id).has_individual_rewards, all_settings)
    return get_registration(env_id).api == "parallel" and not any(is_individual)


def _validate_algorithm(
    problem: Problem, hyperparameters: Hyperparameters, can_mirror: bool, has_shared_reward: bool
) -> None:
    env_id, action_space = problem.env_id, problem.action_space
    is_central = Layout.from_problem(problem).vehicle_count > 1
    if is_central and isinstance(hyperparameters, DQN | RecurrentPPO | MAPPO):
        raise ValueError(
            f"{type(hyperparameters).__name__} cannot control several vehicles at once. Train it "
            f"on UncertainSearchTeam-v0: that agent also runs on {env_id}"
        )
    if isinstance(hyperparameters, MAPPO) and not hyperparameters.critic_hidden:
        raise ValueError("critic_hidden must not be empty: MAPPO's critic has its own inputs")
    if action_space.shape and isinstance(hyperparameters, DQN):
        raise ValueError(f"DQN needs Discrete actions, and {env_id} has {action_space}")
    if isinstance(hyperparameters, OnPolicy) and hyperparameters.symmetric and not can_mirror:
        raise ValueError(
            'symmetric is for the flying envs, with observation="view" unchanged or a spatial '
            "memory, and no --network. A task with other actions must override get_mirror"
        )
    can_share_value = has_shared_reward and not isinstance(hyperparameters, RecurrentPPO)
    if isinstance(hyperparameters, PPO) and hyperparameters.team_critic and not can_share_value:
        raise ValueError(
            'team_critic is for PPO and MAPPO on a parallel team env with reward="team"'
        )


def _validate_curriculum(
    env_id: str, curriculum: Curriculum, hyperparameters: Hyperparameters
) -> None:
    """Apply every stage to an env, so that none fails hours into the run."""
    env = search_envs.make_sb3(env_id, hyperparameters.num_envs, variants=curriculum[0].variants)
    for stage in curriculum[1:]:
        if stage.start >= hyperparameters.steps:
            raise ValueError(
                f"the stage from step {stage.start:,} would never begin in "
                f"{hyperparameters.steps:,} steps"
            )
        env.set_variants(stage.variants)


def _validate_sizes(task: Task, problem: Problem, hyperparameters: Hyperparameters) -> None:
    """Check that there is enough data to learn from, and that the buffers fit in `MAX_BYTES`."""
    rollout_size = compute_rollout_size(hyperparameters, task.rewards.size)
    view_counts = {"num_envs or n_steps": rollout_size}
    if isinstance(hyperparameters, DQN):
        if hyperparameters.steps <= hyperparameters.learning_starts:
            raise ValueError(
                f"DQN would learn nothing in {hyperparameters.steps:,} steps: raise them above "
                f"learning_starts, which is {hyperparameters.learning_starts:,}"
            )
        view_counts = {"buffer_size": 2 * hyperparameters.buffer_size}  # current and next view
    elif rollout_size < 2:
        raise ValueError("a rollout needs two decisions or more, not 1: raise num_envs or n_steps")
    if isinstance(hyperparameters, PPO) and hyperparameters.teacher:
        view_counts["imitation_steps"] = hyperparameters.imitation_steps
    state_size = spaces.flatdim(task.state_space) if isinstance(hyperparameters, MAPPO) else 0
    if isinstance(hyperparameters, MAPPO) and not state_size:
        raise ValueError(f"MAPPO's critic needs a state, and {task.env_id} has none: use PPO")
    space, byte_counts = problem.observation_space, {}
    if hyperparameters.spatial_memory or hyperparameters.odometry_map:
        trace_map = (
            TraceMap(problem.settings)
            if hyperparameters.spatial_memory
            else OdometryMap(spaces.flatdim(space))
        )
        space = trace_map.window_space
        byte_counts["num_envs"] = task.rewards.size * trace_map.trace_bytes
    view_bytes = 4 * state_size + sum(
        item.nbytes for item in list_arrays(create_empty_array(space))
    )
    byte_counts |= {name: view_count * view_bytes for name, view_count in view_counts.items()}
    if isinstance(hyperparameters, PPO):  # a minibatch is converted to float32
        batch_size = min(hyperparameters.batch_size, rollout_size)
        byte_counts["batch_size"] = 4 * batch_size * spaces.flatdim(space)
    for name, byte_count in byte_counts.items():
        if byte_count > MAX_BYTES:
            raise ValueError(
                f"training would keep {byte_count / 2**30:,.0f} GiB of observations, and the "
                f"limit is {MAX_BYTES // 2**30} GiB: lower {name}"
            )
