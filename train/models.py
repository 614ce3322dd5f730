"""Building the SB3 model of a run, and exporting its weights for inference."""

import copy
import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from sb3_contrib import MaskablePPO, RecurrentPPO
from stable_baselines3 import A2C, DQN
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.type_aliases import Schedule
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import VecEnv, VecTransposeImage

from baselines.agents.custom_network import Networks
from baselines.agents.network import EXTRACTOR_PREFIX
from baselines.agents.odometry_map import OdometryMapSpec, extend_mirror
from baselines.agents.run_directory import RunMetadata
from baselines.agents.spatial_memory import SpatialMemorySpec
from search_envs.core.factory import make_task
from search_envs.utils.arrays import Array
from train.buffers import SequenceBuffer, TorchBuffer
from train.envs import AppendState, Seeds
from train.extractors import build_extractor, list_extractor_matrices
from train.hyperparameters import PPO as PPOHyperparameters
from train.hyperparameters import Hyperparameters, OnPolicy, parse_stored_hyperparameters
from train.muon import MuonWithAdam
from train.networks import (
    ActorCritic,
    Critic,
    LstmEncoder,
    Scorer,
    SharedActorCritic,
    list_hidden_matrices,
)
from train.policies import MaskablePolicy, Policy, QPolicy, RecurrentPolicy
from train.ppo import BatchedPPO
from train.run_setup import compute_rollout_size
from train.symmetry import make_symmetric

EPISODE_BUFFER_SIZE = 100_000  # between two points of the learning curve
_OUTPUT_GAIN = 0.01  # makes the initial policy nearly uniform
_CLASSES: dict[str, tuple[Any, Any, Any]] = {
    "PPO": (BatchedPPO, MaskablePolicy, TorchBuffer),
    "MAPPO": (BatchedPPO, MaskablePolicy, TorchBuffer),
    "A2C": (A2C, Policy, TorchBuffer),
    "DQN": (DQN, QPolicy, None),
    "RecurrentPPO": (RecurrentPPO, RecurrentPolicy, None),
}
"""By algorithm name: SB3's class, the policy class, and the rollout buffer class."""


def resolve_device(name: str) -> torch.device:
    """Return the torch device `name`; raise `ValueError` if torch cannot compute on it."""
    try:
        return torch.ones(1, device=name).sum().cpu().to(name).device
    except (RuntimeError, AssertionError, ImportError) as error:  # torch raises all three
        raise ValueError(f"torch cannot use the device {name!r}: {error}") from None


def select_precision(hyperparameters: Hyperparameters, device: torch.device) -> torch.dtype:
    """Return bfloat16 if `hyperparameters` allow it and `device` has it natively, else float32.

    Emulated bfloat16 is slower than float32.
    """
    is_native = device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16", False)
    return torch.bfloat16 if is_native and hyperparameters.bfloat16 else torch.float32


def build_model(
    run: RunMetadata, env: VecEnv, device: torch.device, network: Networks = None
) -> BaseAlgorithm:
    """Build an untrained model, and seed torch and the env.

    Args:
        run: Gives the algorithm, hyperparameters, architecture and seeds.
        env: The result of `train.envs.make_env`.
        device: Where the networks compute.
        network: The features extractor class that the user named, if any.

    Returns:
        The model.

    Raises:
        ValueError: If the run's hyperparameters are invalid, or `network` is not the run's.
    """
    hyperparameters, seeds = parse_stored_hyperparameters(run), Seeds.from_run(run)
    precision, rollout_size = (
        select_precision(hyperparameters, device),
        compute_rollout_size(hyperparameters, env.num_envs),
    )
    algorithm, policy, buffer = _CLASSES[run.algorithm]
    accepted = inspect.signature(MaskablePPO if algorithm is BatchedPPO else algorithm).parameters
    options = {name: value for name, value in hyperparameters if name in accepted}
    rollout_fraction = rollout_size / hyperparameters.steps
    options["learning_rate"] = _make_linear_decay(
        hyperparameters.learning_rate, hyperparameters.final_rate_fraction, rollout_fraction
    )
    team_size = _get_team_size(run, hyperparameters)
    if isinstance(hyperparameters, PPOHyperparameters):
        options["batch_size"] += -options["batch_size"] % team_size
        # A last minibatch of one sample has no standard deviation to normalize its advantage by.
        while rollout_size % options["batch_size"] == 1:
            options["batch_size"] += 1
        if algorithm is BatchedPPO:
            options["entropy_schedule"] = _make_linear_decay(
                hyperparameters.ent_coef, hyperparameters.final_entropy_fraction, rollout_fraction
            )
    if buffer:
        buffer_options = {
            "precision": torch.float32 if run.network.extractor else precision,
            "team_size": team_size,
        }
        options.update(rollout_buffer_class=buffer, rollout_buffer_kwargs=buffer_options)
    torch.manual_seed(seeds.networks)
    networks = _build_networks(run, hyperparameters, env, device)
    modules = torch.nn.ModuleList(m for m in networks.values() if isinstance(m, torch.nn.Module))
    matrices = list_hidden_matrices(modules)
    if (extractor := build_extractor(run.network, env.observation_space, network)) is not None:
        matrices += list_extractor_matrices(extractor.to(device))
        # DQN asks for a second extractor, for its target network.
        extractors = [copy.deepcopy(extractor)] * (algorithm is DQN) + [extractor]
        networks["features_extractor_class"] = lambda _space: extractors.pop()
    muon_options = {
        "matrices": matrices if hyperparameters.muon_rate else [],
        "rate_ratio": hyperparameters.muon_rate / hyperparameters.learning_rate,
    }
    model: BaseAlgorithm = algorithm(
        policy,
        _disable_transposition(env),
        policy_kwargs=networks
        | {"optimizer_class": MuonWithAdam, "optimizer_kwargs": muon_options},
        stats_window_size=EPISODE_BUFFER_SIZE,
        seed=seeds.networks,
        device=device,
        **options,
    )
    if isinstance(model, RecurrentPPO):
        model.rollout_buffer = SequenceBuffer.from_buffer(model.rollout_buffer)
    env.seed(seeds.episodes)
    return model


def _get_team_size(run: RunMetadata, hyperparameters: Hyperparameters) -> int:
    """Return the number of consecutive envs that share one value."""
    is_shared = isinstance(hyperparameters, PPOHyperparameters) and hyperparameters.team_critic
    return int(run.settings["n_agents"]) if is_shared else 1


def _disable_transposition(env: VecEnv) -> VecEnv:
    """Keep the axes of images: SB3 would take the shortest for the channels, as in a small crop."""
    space = env.observation_space
    parts = space.values() if isinstance(space, spaces.Dict) else [space]
    return VecTransposeImage(env, skip=True) if any(map(is_image_space, parts)) else env


def _make_linear_decay(initial: float, final_fraction: float, rollout_fraction: float) -> Schedule:
    """Return a linear decay, evaluated at each rollout's start so that the last value is not 0."""
    schedule = LinearSchedule(initial, initial * final_fraction, 1.0)
    return lambda remaining: schedule(min(1.0, remaining + rollout_fraction))


def _build_networks(
    run: RunMetadata, hyperparameters: Hyperparameters, env: VecEnv, device: torch.device
) -> dict[str, Any]:
    """Return the networks, as keyword arguments of the policy class."""
    precision = select_precision(hyperparameters, device)
    state_size = env.state_size if isinstance(env, AppendState) else 0
    actor = Scorer(run.network, _OUTPUT_GAIN, precision, state_size).to(device)
    if not isinstance(hyperparameters, OnPolicy):
        return {"scorer": actor}
    widths = hyperparameters.critic_hidden
    networks = (
        ActorCritic(actor, Critic(run.network, widths, precision, state_size))
        if widths
        else SharedActorCritic(actor)
    ).to(device)
    encoder = LstmEncoder(run.network, precision).to(device) if run.network.lstm else None
    if hyperparameters.symmetric:
        make_symmetric(networks, encoder, _get_mirror(run))
    space: Any = env.action_space
    sizes = np.atleast_1d(space.n if isinstance(space, spaces.Discrete) else space.nvec)
    arguments = {
        "networks": networks,
        "action_sizes": tuple(sizes.tolist()),
        "team_size": _get_team_size(run, hyperparameters),
    }
    return arguments | ({"lstm_encoder": encoder} if encoder else {})


def _get_mirror(run: RunMetadata) -> Any:
    """Return the reflection of the input of the policy's layers, and of the actions."""
    if isinstance(spec := run.network.extractor, SpatialMemorySpec):
        return spec.compute_mirror()
    task: Any = make_task(run.env_id, 1, run.settings)
    order, signs, actions = task.get_mirror()
    if isinstance(spec, OdometryMapSpec):
        order, signs = extend_mirror(order, signs)
    return order, signs, actions


def list_actor_modules(model: BaseAlgorithm) -> list[torch.nn.Module]:
    """Return the modules of `model` whose `state_dict`s together are the inference weights."""
    policy: Any = model.policy
    owner = policy.q_net if isinstance(model, DQN) else policy
    actor = owner.q_net[0] if isinstance(model, DQN) else policy.mlp_extractor.forward_actor
    extractor = torch.nn.ModuleDict({EXTRACTOR_PREFIX.rstrip("."): owner.features_extractor})
    return [actor, extractor, *([policy.lstm_encoder] if isinstance(model, RecurrentPPO) else [])]


def export_actor_weights(model: BaseAlgorithm) -> dict[str, Array]:
    """Return the inference weights of `model`, named as in `get_weight_shapes`."""
    return {
        name: tensor.cpu().numpy()
        for module in list_actor_modules(model)
        for name, tensor in module.state_dict().items()
    }


def load_actor_weights(model: BaseAlgorithm, weights: Mapping[str, Array]) -> None:
    """Set the inference weights of a model: the inverse of `export_actor_weights`.

    Args:
        model: Updated in place, with DQN's target network.
        weights: Arrays by name.

    Raises:
        ValueError: If a name or a shape differs from the model's.
    """
    expected, actual = (
        {name: array.shape for name, array in arrays.items()}
        for arrays in (export_actor_weights(model), weights)
    )
    for name in sorted(expected | actual):
        if actual.get(name) != expected.get(name):
            raise ValueError(
                f"the stored array {name} has shape {actual.get(name)}; "
                f"expected {expected.get(name)}"
            )
    for module in list_actor_modules(model):
        module.load_state_dict({name: torch.tensor(weights[name]) for name in module.state_dict()})
    if isinstance(model, DQN):
        model.q_net_target.load_state_dict(model.q_net.state_dict())
