"""Selecting the network of a new run from its observation, hyperparameters and the user's class."""

from collections.abc import Sequence

from gymnasium import spaces

from baselines.agents import custom_network, spatial_memory
from baselines.agents.cnn import CnnSpec, get_image_shape
from baselines.agents.network import Architecture, ExtractorSpec, Layout
from baselines.agents.odometry_map import OdometryMap, OdometryMapSpec
from baselines.families.family import get_family
from baselines.planner import Problem
from baselines.storage.wrapper_names import format_wrapper_name
from search_envs.config.settings import Settings
from train.hyperparameters import DQN, MAPPO, Hyperparameters, RecurrentPPO


def find_memory_incompatibility(
    problem: Problem, variants: Sequence[Settings], algorithm: str
) -> str | None:
    """Return why a spatial memory cannot be trained, or None if it can.

    Args:
        problem: The env of the first world.
        variants: The settings of all worlds.
        algorithm: A key of `ALGORITHMS`.
    """
    for settings in variants:
        if reason := spatial_memory.find_incompatibility(
            problem.env_id, problem.settings, settings
        ):
            return reason
    if problem.settings.observation == "full":
        return 'observation="full" is for planners'
    return _find_learner_incompatibility(problem, algorithm)


def find_map_incompatibility(problem: Problem, algorithm: str) -> str | None:
    """Return why `algorithm` cannot train with an odometry map on `problem`, or None if it can."""
    if not get_family(problem.env_id).has_flying_view:
        return f"the view of {problem.env_id} has no window of Beta counts and last move"
    if problem.settings.observation != "view":
        return f'it needs observation="view", not "{problem.settings.observation}"'
    return _find_learner_incompatibility(problem, algorithm)


def _find_learner_incompatibility(problem: Problem, algorithm: str) -> str | None:
    if problem.action_space.shape:
        return "it controls one vehicle. Train it on UncertainSearchTeam-v0, and run it here"
    return None if algorithm in ("PPO", "A2C") else f"it trains with PPO or A2C, not {algorithm}"


def make_architecture(
    problem: Problem, action_features: int, hyperparameters: Hyperparameters, network: type | None
) -> Architecture:
    """Describe the network of a new run.

    Args:
        problem: The env, as seen through any wrappers.
        action_features: The number of values that the view has per action, or 0.
        hyperparameters: Give the layers.
        network: The user's features extractor class, if any.

    Returns:
        The architecture. It scores each action separately if the view has `action_features`, and
        there is no LSTM and no extractor.

    Raises:
        ValueError: If the network or the algorithm cannot read the observation.
    """
    layout = Layout.from_problem(problem, is_joint=network is not None)
    extractor, features = _select_extractor(problem, layout, hyperparameters, network)
    algorithm = type(hyperparameters).__name__
    if extractor and isinstance(hyperparameters, MAPPO):
        raise ValueError("MAPPO needs a flat observation and no --network: use PPO")
    is_dict = isinstance(problem.observation_space, spaces.Dict)
    if is_dict and isinstance(hyperparameters, DQN | RecurrentPPO):
        raise ValueError(f"{algorithm} cannot train on a Dict observation: use PPO or A2C")
    lstm = hyperparameters.lstm if isinstance(hyperparameters, RecurrentPPO) else 0
    hidden, blocks = hyperparameters.hidden, hyperparameters.blocks
    if lstm or extractor or not action_features:
        return Architecture(features, hidden, layout.action_count, 0, lstm, blocks, extractor)
    features -= layout.action_count * action_features
    return Architecture(features, hidden, 1, action_features, 0, blocks)


def _select_extractor(
    problem: Problem, layout: Layout, hyperparameters: Hyperparameters, network: type | None
) -> tuple[ExtractorSpec | None, int]:
    """Return the extractor, if any, and the number of features per vehicle that follow from it."""
    space, parameters = problem.observation_space, hyperparameters.network_parameters
    if network is not None:
        module = custom_network.build_module(network, space, parameters)
        name = format_wrapper_name(network)
        return custom_network.CustomNetworkSpec(name, parameters), int(module.features_dim)
    if parameters:
        raise ValueError("network_parameters does nothing without --network")
    if hyperparameters.spatial_memory:
        memory = spatial_memory.SpatialMemorySpec()
        return memory, memory.feature_count
    if hyperparameters.odometry_map:
        return OdometryMapSpec(), OdometryMap(layout.view_size).feature_count
    if image_shape := get_image_shape(space, layout.vehicle_count):
        cnn = CnnSpec.from_image_shape(image_shape)
        return cnn, cnn.feature_count
    if problem.settings.observation == "full":
        raise ValueError(
            'observation="full" is for planners: leave that setting out, or name a features '
            "extractor that reads it with --network MODULE:CLASS"
        )
    if not isinstance(space, spaces.Box) or len(space.shape) != 1:
        raise ValueError(
            f"the built-in networks read a flat Box or a uint8 image, and this observation is "
            f"{space}: name a features extractor for it with --network MODULE:CLASS"
        )
    return None, layout.view_size
