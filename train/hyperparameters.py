"""Hyperparameters: their schemas, and their sources in order of precedence.

The sources are `presets/defaults.toml`, the env's preset, a user's file, then explicit overrides.
Names that SB3 also has are passed to it unchanged. A default in a schema is the value for stored
runs that lack the name.
"""

import tomllib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic import BeforeValidator, ConfigDict, Field, JsonValue, StrictBool, ValidationError

from baselines.agents.network import MAX_BLOCKS
from baselines.agents.run_directory import METADATA_FILE, RunMetadata
from baselines.storage.json_files import Record, format_validation_error
from search_envs.config.checks import raise_invalid_value, require_known_names
from search_envs.core.registry import get_registration
from search_envs.world.pieces import assign_find_rewards

PRESET_DIRECTORY = Path(__file__).parent / "presets"

type Count = Annotated[int, Field(strict=True, ge=1, le=10**12)]
type BatchSize = Annotated[int, Field(strict=True, ge=2, le=10**7)]
type Width = Annotated[int, Field(strict=True, ge=1, le=4096)]
type Widths = Annotated[
    tuple[Width, ...],
    Field(max_length=8),
    BeforeValidator(lambda value: (value,) if isinstance(value, int) else value),  # one layer
]
type Fraction = Annotated[float, Field(strict=True, ge=0, le=1)]
type Rate = Annotated[float, Field(strict=True, gt=0, le=1)]
type Weight = Annotated[float, Field(strict=True, ge=0, le=1000)]
type PositiveLimit = Annotated[float, Field(strict=True, gt=0, le=1000)]


class Hyperparameters(Record):
    """The hyperparameters of every algorithm.

    Attributes:
        TABLES: The tables of a TOML file that apply, lowest precedence first.
        steps: The number of agent decisions to train on.
        num_envs: The number of worlds that step together.
        hidden: The widths of the policy's hidden layers.
        blocks: The number of residual blocks after them.
        spatial_memory: Whether the network writes the raw readings into a learned map.
        odometry_map: Whether the network also reads a map that it builds from its past views, by
            dead reckoning. It is for PPO and A2C, on the view of the flying ids or the relay.
        network_parameters: Keyword arguments for the constructor of a user's features extractor.
        learning_rate: Adam's initial learning rate.
        muon_rate: Muon's initial learning rate for the hidden matrices and convolution kernels;
            with 0, Adam trains them.
        final_rate_fraction: Both rates decay linearly to this fraction of their initial values.
            A rollout learns at the rate of its first step.
        gamma: The discount factor.
        max_grad_norm: The gradient clipping threshold.
        bfloat16: Whether hidden layers compute in bfloat16, on a CPU with AVX-512 BF16.
        n_steps: The rollout length per env; for DQN, the length of the n-step return. A rollout
            whose observations would exceed 8 GiB is refused.
    """

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    TABLES: ClassVar[tuple[str, ...]]

    steps: Count
    num_envs: Count
    hidden: Annotated[Widths, Field(min_length=1)]
    blocks: Annotated[int, Field(strict=True, ge=0, le=MAX_BLOCKS)] = 0
    spatial_memory: StrictBool = False
    odometry_map: StrictBool = False
    network_parameters: dict[str, JsonValue] = Field(default_factory=dict)
    learning_rate: Rate
    muon_rate: Fraction = 0.0
    final_rate_fraction: Fraction
    gamma: Fraction
    max_grad_norm: PositiveLimit
    bfloat16: StrictBool
    n_steps: Count


class DQN(Hyperparameters):
    """The hyperparameters of DQN.

    Attributes:
        buffer_size: The capacity of the replay buffer. Observations of over 8 GiB are refused.
        learning_starts: The steps to collect before the first update. `steps` must exceed it.
        batch_size: The number of transitions in a minibatch.
        train_freq: The number of vector env steps between updates.
        gradient_steps: The number of gradient steps per update.
        target_update_interval: The steps between copies to the target network.
        exploration_fraction: The fraction of training over which ε decays.
        exploration_final_eps: The final probability ε of a random action.
    """

    TABLES = ("DQN",)

    buffer_size: Count
    learning_starts: Count
    batch_size: BatchSize
    train_freq: Count
    gradient_steps: Count
    target_update_interval: Count
    exploration_fraction: Rate
    exploration_final_eps: Fraction


class OnPolicy(Hyperparameters):
    """The hyperparameters of the actor-critic algorithms.

    Attributes:
        gae_lambda: The lambda of generalized advantage estimation.
        ent_coef: The weight of the entropy bonus.
        vf_coef: The weight of the value loss.
        critic_hidden: The widths of the critic's hidden layers. If empty, it shares the policy's.
            MAPPO needs its own, which read the agent's observation and the env's state; its values
            are not normalized.
        sample: Whether the trained agent samples its actions, instead of taking the argmax.
        symmetric: Whether the weights are tied so that left mirrors right.
    """

    gae_lambda: Fraction
    ent_coef: Weight
    vf_coef: Weight
    critic_hidden: Widths
    sample: StrictBool
    symmetric: StrictBool


class A2C(OnPolicy):
    """The hyperparameters of A2C.

    Attributes:
        normalize_advantage: Whether each batch's advantages are standardized.
    """

    TABLES = ("A2C",)

    normalize_advantage: StrictBool


class PPO(OnPolicy):
    """The hyperparameters of PPO, and of the imitation that may precede it.

    Attributes:
        batch_size: The number of steps in a minibatch. It is raised if the last minibatch would
            have one sample, or if it would split a team under `team_critic`.
        n_epochs: The number of passes over each rollout.
        clip_range: The clipping threshold of the probability ratio.
        final_entropy_fraction: `ent_coef` decays linearly to this fraction of its initial value.
            It must be 1 for RecurrentPPO.
        team_critic: Whether a team with a shared reward has one value, the mean of its agents'.
            The critic then sees every agent's observation, and the policy still only its own.
        teacher: The name of a built-in planner to imitate first, or "".
        teacher_parameters: That planner's parameters.
        imitation_steps: The number of decisions that the teacher labels.
        imitation_epochs: How often each label is used, on average.
        imitation_rate: Adam's learning rate during imitation.
    """

    TABLES: ClassVar[tuple[str, ...]] = ("PPO",)

    batch_size: BatchSize
    n_epochs: Count
    clip_range: PositiveLimit
    final_entropy_fraction: Fraction = 1.0
    team_critic: StrictBool = False
    teacher: str
    teacher_parameters: dict[str, Any]
    imitation_steps: Count
    imitation_epochs: Count
    imitation_rate: Rate


class RecurrentPPO(PPO):
    """The hyperparameters of PPO with an LSTM.

    Attributes:
        lstm: The width of the LSTM.
    """

    TABLES = ("RecurrentPPO",)

    lstm: Width


class MAPPO(PPO):
    """The hyperparameters of PPO with a critic that also reads the env's state."""

    TABLES = ("PPO", "MAPPO")


ALGORITHMS: dict[str, type[Hyperparameters]] = {
    schema.__name__: schema for schema in (PPO, A2C, DQN, RecurrentPPO, MAPPO)
}


def resolve_algorithm(name: str) -> str:
    """Return the key in `ALGORITHMS` for `name`, ignoring case, or raise `ValueError`."""
    canonical = ({key.lower(): key for key in ALGORITHMS} | {"ippo": "PPO"}).get(name.lower(), name)
    require_known_names([canonical], ALGORITHMS, "algorithm", "search-train")
    return canonical


def resolve_hyperparameters(
    env_id: str,
    algorithm: str,
    config_file: Path | None,
    overrides: Mapping[str, Any],
    *,
    disabled: Collection[str] = (),
    inherited: Mapping[str, Any] | None = None,
) -> Hyperparameters:
    """Merge and validate the hyperparameters of a new run.

    Args:
        env_id: Selects the presets.
        algorithm: A key of `ALGORITHMS`.
        config_file: The user's TOML file, if any.
        overrides: Values by name, with the highest precedence.
        disabled: The boolean hyperparameters that only the user can set to True.
        inherited: Values that override the presets only.

    Returns:
        An instance of the algorithm's schema.

    Raises:
        ValueError: If a name is unknown, or a value is invalid or would have no effect.
        OSError: If `config_file` cannot be read.
    """
    schema = ALGORITHMS[algorithm]
    merged: dict[str, Any] = {}
    for path in (PRESET_DIRECTORY / "defaults.toml", *_list_preset_files(env_id)):
        merged |= _read_hyperparameters(path, schema)
    merged.pop("settings", None)
    merged |= inherited or {}
    merged |= dict.fromkeys(merged.keys() & disabled, False)
    user_values = (_read_hyperparameters(config_file, schema) if config_file else {}) | dict(
        overrides
    )
    require_known_names(user_values, schema.model_fields, "hyperparameter", algorithm)
    hyperparameters = _validate_hyperparameters(
        schema, merged | user_values, "invalid hyperparameters"
    )
    if isinstance(hyperparameters, RecurrentPPO) and hyperparameters.final_entropy_fraction != 1:
        raise ValueError("final_entropy_fraction must be 1 for RecurrentPPO, which cannot anneal")
    for name in ("teacher_parameters", "imitation_steps", "imitation_epochs", "imitation_rate"):
        if name in user_values and not dict(hyperparameters)["teacher"]:
            raise ValueError(f"{name} does nothing without a teacher")
    return hyperparameters


def parse_stored_hyperparameters(run: RunMetadata) -> Hyperparameters:
    """Return the hyperparameters stored in `run`; raise `ValueError` if they are invalid."""
    schema = ALGORITHMS[resolve_algorithm(run.algorithm)]
    return _validate_hyperparameters(
        schema, run.hyperparameters, f"{METADATA_FILE} has invalid hyperparameters"
    )


def read_preset_settings(env_id: str) -> dict[str, Any]:
    """Return the settings in the presets of `env_id`, for the resolver's `defaults`."""
    tables = [_read_toml(path).get("settings", {}) for path in _list_preset_files(env_id)]
    settings = {name: value for table in tables for name, value in table.items()}
    task_class: Any = get_registration(env_id).task_class
    if "reward" in settings and task_class.rules.reward is not assign_find_rewards:
        del settings["reward"]  # the task's own rule may not sum to the team's return
    return settings


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise ValueError(f"{path} is not a UTF-8 TOML file: {error}") from None


def _list_preset_files(env_id: str) -> list[Path]:
    """Return the presets of the ids that `env_id` extends, followed by its own."""
    parent, path = get_registration(env_id).parent, PRESET_DIRECTORY / f"{env_id}.toml"
    return [*(_list_preset_files(parent) if parent else []), *([path] if path.exists() else [])]


def _read_hyperparameters(path: Path, schema: type[Hyperparameters]) -> dict[str, Any]:
    """Return the file's top-level values, overridden by the tables in `schema.TABLES`."""
    content = _read_toml(path)
    values = {name: value for name, value in content.items() if name not in ALGORITHMS}
    for name in schema.TABLES:
        if not isinstance(table := content.get(name, {}), dict):
            raise_invalid_value(f"{name} in {path}", "a table", table)
        values |= table
    return values


def _validate_hyperparameters(
    schema: type[Hyperparameters], values: Mapping[str, Any], error_prefix: str
) -> Hyperparameters:
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        raise ValueError(f"{error_prefix}: {format_validation_error(error)}") from None
