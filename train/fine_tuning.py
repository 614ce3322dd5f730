"""New runs that start from a trained agent: what they inherit from it, and what must match.

The source is a shipped agent or a run directory, which may be a `best/`. The new run copies the
weights and records their `origin`, so it resumes without the source. Its env may be another of the
same family, if the network fits the observations and actions.

- `hidden`, `blocks`, `lstm`, `spatial_memory`, `odometry_map`, `network_parameters`, `observation`
  and `map_radius` come from the agent, and another value is refused. The env's other settings are
  not inherited.
- The algorithm is the agent's. PPO, MAPPO and A2C can replace one another.
- `learning_rate` and `muon_rate` are a quarter of the agent's, or the same if it was itself
  fine-tuned.
- `steps` comes from the env's preset, and there is no `teacher`.
- `symmetric` can be turned off, but not on.
- The other hyperparameters are the agent's. Under another algorithm, only `gamma`, `sample` and
  `critic_hidden` are. `--config` and `--hyper` override them.
- The agent's wrappers and custom network must be named again. The wrappers' statistics carry over.

An agent holds no critic, and the advantages of an untrained critic are noise. So the critic is
first trained with the policy frozen, for four episodes per world, or for `steps` if that is less.
These steps do not count toward `steps`. With a `teacher`, imitation trains the critic instead.
"""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from baselines.agents import find_shipped_run
from baselines.agents.agent import require_wrappers
from baselines.agents.run_directory import Origin, RunMetadata, read_weights
from baselines.cli.common import DEFAULT_ENV
from baselines.families.family import NO_FAMILY, get_family
from baselines.policies import catalog
from baselines.policies.spec import parse_policy
from search_envs.config.checks import require_known_names
from search_envs.config.settings import OBSERVATION_SETTINGS
from search_envs.core.registry import resolve_env_id
from search_envs.core.resolver import resolve_settings
from train import run_setup
from train.hyperparameters import (
    parse_stored_hyperparameters,
    resolve_algorithm,
    resolve_hyperparameters,
)
from train.user_code import UserCode, import_object

RATE_FRACTION = 0.25
"""Scales the learning rates, which were chosen for random initial weights."""
_ARCHITECTURE_NAMES = (
    "hidden",
    "blocks",
    "lstm",
    "spatial_memory",
    "odometry_map",
    "network_parameters",
)
_ACTOR_CRITIC_FAMILY = {"PPO", "MAPPO", "A2C"}
"""The algorithms whose stored agents are interchangeable."""


class Source(NamedTuple):
    """The agent to start from: its `name` as the user gave it, its `directory` and its `run`."""

    name: str
    directory: Path
    run: RunMetadata


def find_source(
    agent: str | os.PathLike[str], env: str | None, settings: Mapping[str, Any]
) -> Source:
    """Locate the agent that `init_from` names.

    Args:
        agent: "ppo", "ppo(index=N)" or a run directory.
        env: The env of the new run, if the user named it. It selects the shipped agent.
        settings: The new run's settings, with `scenario` unexpanded.

    Returns:
        The agent.

    Raises:
        ValueError: If there is no such agent.
    """
    name, parameters = parse_policy(agent)
    if name == catalog.SHIPPED_AGENT_NAME:
        env_id = resolve_env_id(env or DEFAULT_ENV)
        catalog.resolve_policy(agent, env_id)  # refuses a name that is also a run directory
        require_known_names(parameters, ["index"], "parameter", name)
        directory = find_shipped_run(env_id, resolve_settings(env_id, settings), **parameters)
    elif not (directory := Path(agent)).is_dir():
        raise ValueError(f'init_from must be "ppo" or a run directory, not {os.fspath(agent)!r}')
    return Source(os.fspath(agent), directory, RunMetadata.read(directory))


def make_run_metadata(
    source: Source,
    user_code: UserCode,
    algorithm: str | None,
    settings: Mapping[str, Any],
    **options: Any,
) -> RunMetadata:
    """Resolve and validate the options of a run that starts from an agent. This writes nothing.

    Args:
        source: The agent.
        user_code: The env, which is required, and the wrappers and network of the agent.
        algorithm: By default the agent's.
        settings: The env's settings. Only the observation type is inherited.
        options: The other keywords of `train.run_setup.make_run_metadata`.

    Returns:
        Metadata with the agent's architecture and its `origin`.

    Raises:
        ValueError: If an option is invalid or conflicts with the agent, or its files are damaged.
    """
    original, env_id = source.run, resolve_env_id(user_code.env or "")
    family = get_family(original.env_id)
    if family is not get_family(env_id) or (family is NO_FAMILY and original.env_id != env_id):
        raise ValueError(
            f"{source.name} was trained on {original.env_id}, and does not fit {env_id}"
        )
    require_wrappers(original, user_code.wrapper_names)
    original.require_network(import_object(user_code.network))
    algorithm = resolve_algorithm(algorithm or original.algorithm)
    if not {algorithm, original.algorithm} <= _ACTOR_CRITIC_FAMILY:
        _require_equal(source, "algorithm", original.algorithm, algorithm)
    observation = {
        key: original.settings[key] for key in OBSERVATION_SETTINGS if key in original.settings
    }
    for name, value in observation.items():
        _require_equal(source, name, value, settings.get(name, value))
    stored = parse_stored_hyperparameters(original).model_dump()
    run = run_setup.make_run_metadata(
        user_code,
        algorithm,
        settings={**observation, **settings},
        inherited_hyperparameters=_inherit_hyperparameters(original, stored, env_id, algorithm),
        **options,
    )
    for name in _ARCHITECTURE_NAMES:
        _require_equal(source, name, stored.get(name), run.hyperparameters.get(name))
    if run.hyperparameters.get("symmetric"):  # tied gradients keep only tied weights tied
        _require_equal(source, "symmetric", stored["symmetric"], True)
    _require_equal(source, "observation", original.observation, run.observation)
    if run.network != original.network:
        raise ValueError(
            f"{source.name} does not fit the observations or actions of {env_id} with these "
            f"settings: its network is {original.network}, and they need {run.network}"
        )
    _, wrapper_statistics = read_weights(source.directory, original)
    origin = Origin(agent=source.name, env_id=original.env_id, steps=original.steps)
    changes = {"origin": origin, "has_wrapper_statistics": bool(wrapper_statistics)}
    return run.model_copy(update=changes)


def _inherit_hyperparameters(
    original: RunMetadata, stored: dict[str, Any], env_id: str, algorithm: str
) -> dict[str, Any]:
    """Return the new run's defaults, given the `stored` hyperparameters of `original`."""
    presets = resolve_hyperparameters(env_id, algorithm, None, {}).model_dump()
    if algorithm == original.algorithm:
        inherited = {
            name: value
            for name, value in stored.items()
            if name != "steps" and not name.startswith(("teacher", "imitation"))
        }
    else:
        # A trunk is shared only if it was trained for both outputs, and never under MAPPO.
        names = [*_ARCHITECTURE_NAMES, "sample", "symmetric", "gamma"]
        names += ["critic_hidden"] if stored["critic_hidden"] else []
        inherited = {name: stored[name] for name in names if name in presets and name in stored}
    if original.origin is None or algorithm != original.algorithm:  # else they are scaled already
        for name in ("learning_rate", "muon_rate"):
            inherited[name] = RATE_FRACTION * inherited.get(name, presets[name])
    return inherited | ({"teacher": ""} if "teacher" in presets else {})


def _require_equal(source: Source, name: str, expected: Any, value: Any) -> None:
    if value != expected:
        raise ValueError(
            f"{source.name} was trained with {name}={expected!r}, and cannot start a run with "
            f"{name}={value!r}: leave {name} out"
        )
