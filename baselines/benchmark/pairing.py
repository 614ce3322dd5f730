"""Determines whether two evaluations played the same episodes, so that they can be paired."""

import zlib
from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np
from pydantic import ConfigDict, Field

from baselines.families.family import NO_FAMILY, get_family
from baselines.storage.json_files import Record
from search_envs.config.settings import OBSERVATION_SETTINGS, Settings, get_settable_fields
from search_envs.core.factory import build_task
from search_envs.core.registration import ENVS, EnvRegistration
from search_envs.core.task import Task


class EpisodeFingerprint(Record):
    """What identifies an evaluation's episodes, besides its id, settings and seed.

    Results in a version 1 file have the defaults.

    Attributes:
        level_count: Episode i played level `i % level_count`. It is 0 if the env drew the levels,
            or has none.
        parent_id: For a user's task that keeps the target motion of a built-in id, that id.
        digests: The CRC-32 of each episode's initial targets and poses. It is empty for a task
            that extends no built-in id.
    """

    model_config = ConfigDict(frozen=True)

    level_count: int = Field(default=0, ge=0)
    parent_id: str = ""
    digests: tuple[int, ...] = ()


class Evaluation(Protocol):
    """The attributes of a `Result` that determine its episodes."""

    @property
    def env_id(self) -> str:
        """The registered id."""

    @property
    def settings(self) -> Mapping[str, Any]:
        """The settings, as `Settings.to_json` gives them."""

    @property
    def seed(self) -> int:
        """The benchmark seed."""

    @property
    def fingerprint(self) -> EpisodeFingerprint:
        """The evidence from the episodes themselves."""


def compute_digests(task: Task) -> list[int]:
    """Return `EpisodeFingerprint.digests` for the worlds of `task`, which was just reset."""
    encode_state = get_family(task.env_id).encode_initial_state
    if encode_state is None:
        return []
    return list(map(zlib.crc32, np.ascontiguousarray(encode_state(task), "<i8")))


def find_episode_parent(registration: EnvRegistration, settings: Settings) -> str:
    """Return `EpisodeFingerprint.parent_id` for the task of `registration` under `settings`."""
    if registration.parent is None:
        return ""
    # Target motion may react to the vehicles, so no digest could be independent of the policy.
    motion, parent_motion = (
        getattr(getattr(task, "rules", None), "motion", None)
        for task in (build_task(registration, settings, 1), ENVS[registration.parent].task_class)
    )
    return registration.parent if motion is parent_motion else ""


def find_episode_mismatch(first: Evaluation, second: Evaluation) -> str:
    """Check whether two evaluations played the same episodes.

    Args:
        first: A result.
        second: Another. Only the episodes that both played are compared.

    Returns:
        The reason why the episodes differ, or "" if they are the same.
    """
    if first.seed != second.seed:
        return f"their seeds are {first.seed} and {second.seed}"
    pair = (first, second)
    # A user's task counts as its parent only if the digests can confirm that.
    has_digests = all(item.fingerprint.digests for item in pair)
    env_ids = [(has_digests and item.fingerprint.parent_id) or item.env_id for item in pair]
    if len(set(map(_get_episode_group, env_ids))) > 1:
        return (
            "their ids are of different families, or one is a custom task that replaces "
            "rules.motion or was evaluated by an earlier release"
        )
    left, right = map(_select_episode_settings, env_ids, pair, strict=True)
    if differences := [name for name in left | right if left.get(name) != right.get(name)]:
        return f"they differ in {', '.join(differences)}"
    if len({max(item.fingerprint.level_count, 1) for item in pair}) > 1:
        return "an earlier release drew the levels of one at random; evaluate that policy again"
    if has_digests and any(item.fingerprint.parent_id for item in pair):
        digests = zip(first.fingerprint.digests, second.fingerprint.digests, strict=False)
        for episode, (first_digest, second_digest) in enumerate(digests):
            if first_digest != second_digest:
                return f"episode {episode} starts with different targets or poses"
    return ""


def _get_episode_group(env_id: str) -> str:
    """Return the family of a built-in `env_id`, whose ids share episodes; otherwise `env_id`."""
    registration = ENVS.get(env_id)
    return (registration and registration.is_built_in and registration.family) or env_id


def _select_episode_settings(env_id: str, evaluation: Evaluation) -> dict[str, Any]:
    """Select the settings that determine the area, the targets, the launch and the length.

    Args:
        env_id: The id of `evaluation` or its parent. If it is not registered, every setting but
            `observation` counts.
        evaluation: The result.

    Returns:
        The values by name, without the family's `ablation_settings` and those that a parent lacks.
        Those in `truth` replace the believed ones, since the targets follow them.
    """
    family, settings = get_family(env_id) if env_id in ENVS else NO_FAMILY, evaluation.settings
    if env_id != evaluation.env_id and env_id in ENVS:
        parent_fields = get_settable_fields(ENVS[env_id].settings_class)
        settings = {name: value for name, value in settings.items() if name in parent_fields}
    values = {**family.implicit_settings, **settings, **settings.get("truth", {})}
    ignored_names = {*OBSERVATION_SETTINGS, "truth", *family.ablation_settings}
    return {name: value for name, value in values.items() if name not in ignored_names}
