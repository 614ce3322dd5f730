"""The leaderboard's protocol: which policy runs on which env, settings and episode count."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, override

from baselines.agents import list_shipped_runs
from baselines.benchmark.leaderboard import variants
from baselines.benchmark.leaderboard.learners import Learner, list_learners
from baselines.families.family import get_family
from baselines.policies import catalog
from search_envs.core.registration import ENVS
from search_envs.core.resolver import resolve_settings

SEED = 0
REFERENCE_POLICY = "bayes"


def count_reduced_episodes(episode_count: int) -> int:
    """Return how many of `episode_count` episodes a slow planner plays."""
    return max(1, episode_count // 5)


@dataclass(frozen=True)
class EntryKey:
    """Identifies one evaluation on the leaderboard.

    Attributes:
        env_id: The env.
        policy: A policy string, or the name of a `Learner`.
        variant: The settings, as the module `variants` names them; "" for the benchmark's.
        index: The index of a learned policy's training seed.
    """

    env_id: str
    policy: str
    variant: str = ""
    index: int = 0

    @property
    def method(self) -> EntryKey:
        """The key with `index` 0, which stands for all training seeds of the policy."""
        return replace(self, index=0)

    def count_episodes(self, full_count: int) -> int:
        """Return `full_count`, or the reduced count if the policy is a slow planner."""
        is_slow = self.policy in get_family(self.env_id).slow_planners
        return count_reduced_episodes(full_count) if is_slow else full_count

    def get_overrides(self) -> dict[str, Any]:
        """Return the env settings that differ from the defaults in this evaluation."""
        return variants.get_overrides(self.env_id, self.variant)

    @override
    def __str__(self) -> str:
        seed = f"training seed {self.index}" if self.index else ""
        return ", ".join(filter(None, [self.env_id, self.variant, self.policy, seed]))


def list_reference_keys(env_id: str) -> Iterator[EntryKey]:
    """Yield the keys of the planners and shipped agents on `env_id`, under every variant."""
    settings = resolve_settings(env_id, get_family(env_id).benchmark_settings)
    planners = {"": tuple(catalog.list_planners(env_id, settings))}
    indices = range(len(list_shipped_runs(env_id)))
    if env_id in variants.UNSEEN_ENVS:
        planners |= dict.fromkeys(variants.UNSEEN_VARIANTS, variants.UNSEEN_PLANNERS)
    planners |= dict.fromkeys(list_shifted_variants(env_id), variants.SHIFTED_PLANNERS)
    for variant, names in planners.items():
        yield from (EntryKey(env_id, name, variant) for name in names)
        yield from (EntryKey(env_id, catalog.SHIPPED_AGENT_NAME, variant, i) for i in indices)
    for variant in dict.fromkeys(key.variant for key in map_learner_keys(env_id)):
        if variant not in planners:
            yield from (EntryKey(env_id, name, variant) for name in ("random", REFERENCE_POLICY))


def map_learner_keys(env_id: str) -> dict[EntryKey, Learner]:
    """Return the from-scratch rows of `env_id`, by the key of each of their evaluations."""
    return {
        EntryKey(env_id, learner.name, variant): learner
        for learner in list_learners(env_id)
        for variant in learner.variants
    }


def get_ranked_key(learner: Learner) -> EntryKey:
    """Return the key of the evaluation that ranks `learner`."""
    return EntryKey(learner.env_id, learner.name, learner.variants[0])


def list_ranked_variants(env_id: str) -> list[str]:
    """Return the variants of `env_id` that have a ranking: "", then those of its learners."""
    return list(dict.fromkeys(["", *(learner.variants[0] for learner in list_learners(env_id))]))


def list_shifted_variants(env_id: str) -> list[str]:
    """Return the variants of the shifted test sets of `env_id`, if it has any."""
    return list(variants.SHIFTED_VARIANTS) if env_id in variants.SHIFTED_ENVS else []


def is_unsaturated(env_id: str) -> bool:
    """Return whether the best known policy on `env_id` leaves room for improvement."""
    return env_id in ENVS and env_id in get_family(env_id).unsaturated_ids
