"""Records a policy's episodes as a local Minari data set."""

import itertools
import re
import shutil
import tempfile
from collections.abc import Callable, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

try:
    from minari import MinariDataset
    from minari.data_collector import EpisodeBuffer
    from minari.dataset.minari_dataset import DATASET_ID_RE
    from minari.dataset.minari_storage import MinariStorage
    from minari.namespace import create_namespace, list_local_namespaces
    from minari.storage import get_dataset_path
except ModuleNotFoundError as error:
    raise ValueError(
        'record needs the "minari" extra: in the checkout, run pip install ".[minari]"'
    ) from error

from baselines.benchmark.batches import split_episodes
from baselines.benchmark.evaluation import validate_episode_count
from baselines.benchmark.parallel import limit_blas_threads
from baselines.benchmark.result_record import format_label
from baselines.benchmark.results import summarize_unfinished
from baselines.policies.assignment import PolicyAssignment
from baselines.rollout import Rollout, episode_seed, validate_benchmark_seed
from baselines.storage.output_paths import lock_path
from search_envs.adapters import infos
from search_envs.adapters.team_single import get_world_infos, get_world_rewards
from search_envs.config.checks import raise_invalid_value
from search_envs.config.settings import Settings
from search_envs.core.factory import build_task
from search_envs.core.operations import seed_worlds, set_actions
from search_envs.core.registration import EnvRegistration
from search_envs.core.task import Task
from search_envs.utils.arrays import index_batch, list_arrays, map_batches

_MAX_EPISODE_BYTES = 2**30
_ID_FORMAT = 'a Minari id such as "mine/bayes-v0", with two or more characters before any "/"'


def record_dataset(
    assignments: Sequence[PolicyAssignment],
    settings: Settings,
    episodes: int,
    seed: int,
    policy: str,
    dataset_id: str | None = None,
    progress: Callable[[int], object] = lambda episodes: None,
) -> MinariDataset:
    """Write the episodes of `baselines.evaluate` as a data set, atomically.

    Args:
        assignments: The policy on its env, once per training seed. Each plays all the episodes, in
            turn. If there are several, each episode's metadata has its `run_index` in this list.
        settings: The settings of the recorded env. It has no wrappers, and its observation type
            need not be the one that the policy acts on.
        episodes: The number of episodes per assignment.
        seed: The benchmark seed.
        policy: The policy's name. The metadata adds a note if its training is unfinished.
        dataset_id: The Minari id; by default the first unused "uncertain-search/ENV/POLICY-vN".
        progress: Called with the number of episodes in each batch as it ends.

    Returns:
        The data set.

    Raises:
        ValueError: If an argument is invalid, the data set exists, the disk lacks space, or the
            episodes do not replay from their seeds and actions.
    """
    validate_episode_count("episodes", episodes)
    validate_benchmark_seed("seed", seed)
    registration = assignments[0].registration
    dataset_id = _find_unused_id(registration.id, policy) if dataset_id is None else dataset_id
    namespace, directory = _parse_namespace(dataset_id), Path(get_dataset_path(dataset_id))
    spec = _make_env_spec(registration, settings)
    env: Any = gymnasium.make(spec).unwrapped
    episode_bytes = _require_disk_space(env, episodes * len(assignments))
    unfinished = summarize_unfinished([assignment.unfinished for assignment in assignments])
    label = format_label(policy, unfinished=unfinished)
    with (
        lock_path(directory),
        tempfile.TemporaryDirectory(prefix=".partial-", dir=directory.parent) as temporary_parent,
    ):
        if directory.exists():
            raise ValueError(
                f"{dataset_id} exists already, in {directory}: choose another --dataset"
            )
        staging = Path(temporary_parent) / directory.name
        staging.mkdir()
        # Minari would otherwise store maps as JPEG, and lose their exact values.
        storage = MinariStorage.new(
            staging / "data", env.observation_space, env.action_space, spec, jpeg_encoding=False
        )
        storage.update_metadata(
            {
                "dataset_id": dataset_id,
                "minari_version": version("minari"),
                "algorithm_name": label,
                "description": f"{label} on {registration.id}, episodes of benchmark seed {seed}.",
                "requirements": [f"uncertain-search>={version('uncertain-search')}"],
            }
        )
        for run_index, assignment in enumerate(assignments):
            run_metadata = {"run_index": run_index} if len(assignments) > 1 else {}
            for batch in split_episodes(episodes, assignment.bytes_per_world() + 2 * episode_bytes):
                recorded_task = build_task(registration, env.task.settings, len(batch))
                with limit_blas_threads():
                    buffers, metrics = _record_batch(assignment, recorded_task, batch, seed)
                storage.update_episodes(buffers)
                storage.update_episode_metadata(
                    [episode_metrics | run_metadata for episode_metrics in metrics],
                    [run_index * episodes + episode for episode in batch],
                )
                progress(len(batch))
        staging.rename(directory)
    if namespace and namespace not in list_local_namespaces():
        create_namespace(namespace)
    return MinariDataset(directory / "data")


def _find_unused_id(env_id: str, policy: str) -> str:
    env, name = ("-".join(re.findall(r"\w+", Path(text).name))[:60] for text in (env_id, policy))
    ids = (f"uncertain-search/{env}/{name or 'policy'}-v{number}" for number in itertools.count())
    return next(dataset_id for dataset_id in ids if not get_dataset_path(dataset_id).exists())


def _parse_namespace(dataset_id: str) -> str | None:
    match = DATASET_ID_RE.fullmatch(dataset_id)
    if match is None or match["version"] is None or "//" in dataset_id:
        raise_invalid_value("--dataset", _ID_FORMAT, dataset_id)
    namespace: str | None = match["namespace"]
    # Minari treats any directory with a subdirectory named "data" as a data set.
    if "data" in (namespace or "").split("/"):
        raise ValueError(f'Minari cannot list {dataset_id}: no namespace may be called "data"')
    return namespace


def _make_env_spec(registration: EnvRegistration, settings: Settings) -> EnvSpec:
    """Return a spec that holds every setting, maps too, so the data set needs no other file."""
    adapter = "single:SearchEnv" if registration.api == "gymnasium" else "team_single:TeamEnv"
    spec = EnvSpec(
        registration.id,
        f"search_envs.adapters.{adapter}",
        order_enforce=False,
        disable_env_checker=True,
        kwargs={"env_id": registration.id, **settings.to_json()},
    )
    return EnvSpec.from_json(spec.to_json())


def _require_disk_space(env: Any, episodes: int) -> int:
    """Check that `episodes` of maximal length fit on the disk; return the bytes of one."""
    step_bytes = sum(array.nbytes for array in list_arrays(env.reset(seed=0)))
    episode_bytes = int(step_bytes * (env.task.max_steps + 1))
    if episode_bytes > _MAX_EPISODE_BYTES:
        raise ValueError(
            f"an episode could take {episode_bytes / 2**30:.1f} GiB, and the limit is 1 GiB: "
            "record a smaller kind of observation, or shorter episodes"
        )
    root = get_dataset_path()
    if (total_bytes := episodes * episode_bytes) > (free_bytes := shutil.disk_usage(root).free):
        raise ValueError(
            f"{episodes:,} episodes could take {total_bytes / 2**30:.1f} GiB, and {root} has "
            f"{free_bytes / 2**30:.1f} GiB free: record fewer, or set MINARI_DATASETS_PATH"
        )
    return episode_bytes


def _record_batch(
    assignment: PolicyAssignment, recorded: Task, episodes: range, seed: int
) -> tuple[list[EpisodeBuffer], list[dict[str, Any]]]:
    """Return each episode's data and metrics, from `recorded`, which repeats the policy's task."""
    rollout = Rollout(assignment, episodes, seed)
    played = rollout.task
    seeds = [episode_seed(seed, episode) for episode in episodes]
    seed_worlds(recorded, np.array(seeds, np.uint64))
    observations = [recorded.reset(recorded.all_rows, rollout.reset_options)]
    step_infos = [get_world_infos(recorded, stepped=False)]
    actions, rewards = [], []
    truncated = np.zeros(len(episodes), np.bool_)
    while not played.done.all():
        rollout.step()
        set_actions(recorded, played.actions)
        observations.append(recorded.step())
        step_infos.append(get_world_infos(recorded, stepped=True))
        actions.append(recorded.actions.copy())
        rewards.append(get_world_rewards(recorded))
        truncated |= played.done & ~recorded.done  # a wrapper ended the episode
        recorded.done[truncated] = True
    if not np.array_equal(recorded.state(recorded.all_rows), played.state(played.all_rows)):
        raise ValueError(
            "these episodes do not replay from their seeds and actions: does a wrapper skip steps?"
        )
    all_observations, all_infos, all_actions, all_rewards = (  # each of shape (worlds, steps, ...)
        map_batches(lambda *arrays: np.stack(arrays, axis=1), *steps)
        for steps in (observations, step_infos, actions, rewards)
    )
    buffers = []
    for world_index, length in enumerate(rollout.lengths.tolist()):
        is_last = np.arange(1, length + 1) == length
        options = {
            name: int(values[world_index]) for name, values in (rollout.reset_options or {}).items()
        }
        buffers.append(
            EpisodeBuffer(
                seed=seeds[world_index],
                options=options or None,
                observations=index_batch(all_observations, np.s_[world_index, : length + 1]),
                infos=index_batch(all_infos, np.s_[world_index, : length + 1]),
                actions=all_actions[world_index, :length],
                rewards=all_rewards[world_index, :length],
                terminations=is_last & ~truncated[world_index],
                truncations=is_last & truncated[world_index],
            )
        )
    return buffers, infos.unbatch_infos(recorded.metrics(recorded.all_rows), len(episodes))
