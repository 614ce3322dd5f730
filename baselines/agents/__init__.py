"""Trained agents as planners: run directories, and the agents that ship with the package."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from baselines.agents.agent import Agent, Extractor, require_wrappers
from baselines.agents.cnn import Cnn, CnnSpec, get_image_shape
from baselines.agents.custom_network import CustomNetwork, CustomNetworkSpec, Networks
from baselines.agents.network import EXTRACTOR_PREFIX, Layout, Network
from baselines.agents.odometry_map import OdometryMap, OdometryMapSpec
from baselines.agents.run_directory import METADATA_FILE, RunMetadata, read_weights
from baselines.agents.spatial_memory import SpatialMemory, SpatialMemorySpec
from baselines.families.family import NO_FAMILY, get_family, resolve_reference_id
from baselines.planner import Problem
from search_envs.config.checks import whole
from search_envs.config.settings import Settings
from search_envs.core.registry import get_registration
from search_envs.utils.arrays import Array

SHIPPED_DIRECTORY = Path(__file__).parent / "shipped"


def load_agent(
    run_directory: str | os.PathLike[str], problem: Problem, seed: int = 0, network: Networks = None
) -> Agent:
    """Load a trained agent. This imports torch only for a user's network.

    Args:
        run_directory: A directory that `search-train` wrote.
        problem: The env that the agent is to act in.
        seed: Seeds the action sampling. A greedy agent ignores it.
        network: The user's features extractor classes. A run with a built-in network ignores them.

    Returns:
        The agent.

    Raises:
        ValueError: If a file is missing or damaged, or as `make_agent` does.
    """
    run = RunMetadata.read(Path(run_directory))
    weights, statistics = read_weights(Path(run_directory), run)
    return make_agent(run, weights, problem, seed, network, statistics, os.fspath(run_directory))


def make_agent(
    run: RunMetadata,
    weights: Mapping[str, Array],
    problem: Problem,
    seed: int = 0,
    network: Networks = None,
    wrapper_statistics: Mapping[str, Array] | None = None,
    name: str = "this agent",
) -> Agent:
    """Build a trained agent from the content of a run directory.

    Args:
        run: The metadata.
        weights: The network's arrays, as `read_weights` returns them.
        problem: As for `load_agent`.
        seed: As for `load_agent`.
        network: As for `load_agent`.
        wrapper_statistics: The statistics of the run's wrappers, if any.
        name: The agent's name in error messages.

    Returns:
        The agent.

    Raises:
        ValueError: If the agent was trained for another env family, observation type, observation
            size, action count or list of wrappers, or with a class that `network` lacks.
    """
    require_wrappers(run, problem.wrappers)
    architecture = run.network
    layout = Layout.from_problem(problem, is_joint=architecture.is_custom)
    mismatch = f"{name} was trained on {run.env_id}, and does not fit {problem.env_id}"
    family = get_family(run.env_id)
    if family is not get_family(problem.env_id) or (
        family is NO_FAMILY and run.env_id != problem.env_id
    ):
        raise ValueError(f"{mismatch}: select its env, as with --env {run.env_id}")
    observation_type = problem.settings.observation
    # The full observation contains the view.
    if (run.observation, observation_type) not in ((observation_type,) * 2, ("view", "full")):
        raise ValueError(
            f'{name} was trained on observation="{run.observation}", not on "{observation_type}"'
        )
    mismatch += " with these settings"
    extractor = _make_extractor(run, weights, problem, network, mismatch)
    action_count = layout.action_count if architecture.action_features else architecture.outputs
    view_size = action_count * architecture.action_features + architecture.features
    actual_size = extractor.feature_count if extractor else layout.view_size
    if (view_size, action_count) != (actual_size, layout.action_count):
        raise ValueError(
            f"{mismatch}: it takes a view of {view_size:,} numbers and "
            f"{action_count:,} actions, not {actual_size:,} and {layout.action_count:,}"
        )
    layers = Network(architecture, weights)
    return Agent(problem, seed, layers, run, dict(wrapper_statistics or {}), extractor)


def _make_extractor(
    run: RunMetadata,
    weights: Mapping[str, Array],
    problem: Problem,
    network: Networks,
    mismatch: str,
) -> Extractor | None:
    """Return the extractor of `run` for `problem`. `mismatch` begins an error message."""
    arrays = {
        name.removeprefix(EXTRACTOR_PREFIX): array
        for name, array in weights.items()
        if name.startswith(EXTRACTOR_PREFIX)
    }
    space: Any = problem.observation_space
    space = space if run.observation == problem.settings.observation else space["view"]
    match spec := run.network.extractor:
        case CnnSpec():
            if (
                get_image_shape(space, Layout.from_problem(problem).vehicle_count)
                != spec.image_shape
            ):
                raise ValueError(
                    f"{mismatch}: it takes images of shape {spec.image_shape}, with map_radius="
                    f"{run.settings.get('map_radius')}, not {space.shape}"
                )
            return Cnn(spec, arrays)
        case SpatialMemorySpec():
            return SpatialMemory(spec, problem, arrays)
        case OdometryMapSpec():
            return OdometryMap(Layout.from_problem(problem).view_size)
        case CustomNetworkSpec():
            return CustomNetwork(spec, network, space, arrays)
    return None


def list_shipped_runs(env_id: str) -> list[Path]:
    """Return the run directories that ship for `env_id`, one per training seed, sorted."""
    name = get_family(env_id).shipped_agents.get(get_registration(env_id).parent or env_id)
    metadata_files = (SHIPPED_DIRECTORY / name).glob(f"seed-*/{METADATA_FILE}") if name else ()
    return sorted(path.parent for path in metadata_files)


def find_shipped_run(env_id: str, settings: Settings, index: int = 0) -> Path:
    """Return the run of `ppo(index)` for `env_id` under `settings`, or raise `ValueError`."""
    directories = list_shipped_runs(resolve_reference_id(env_id, settings))
    if not directories:
        raise ValueError(f"no trained agent ships for {env_id}: search-train makes one")
    return Path(directories[whole(0, len(directories) - 1)("index", index)])


def load_shipped_agent(problem: Problem, index: int = 0, seed: int = 0) -> Agent:
    """Load the policy `ppo`.

    Args:
        problem: The env that the agent is to act in.
        index: Selects one of the shipped training seeds.
        seed: Seeds the action sampling.

    Returns:
        The agent.

    Raises:
        ValueError: If no agent ships for the env, `index` is out of range, or the agent does not
            fit the env's settings.
    """
    return load_agent(find_shipped_run(problem.env_id, problem.settings, index), problem, seed)
