"""`baselines.evaluate`: runs any policy on any env, in batches and on several cores."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from baselines.agents.custom_network import Networks
from baselines.benchmark.batches import run_batches
from baselines.benchmark.estimates import compute_margin
from baselines.benchmark.pairing import EpisodeFingerprint, find_episode_parent
from baselines.benchmark.parallel import validate_worker_count
from baselines.benchmark.results import Result
from baselines.benchmark.sampling import enable_sampling
from baselines.families.family import get_family
from baselines.policies import catalog
from baselines.policies.assignment import PolicyAssignment
from baselines.policies.spec import parse_policy
from baselines.rollout import MAX_EPISODES, validate_benchmark_seed
from search_envs.adapters.wrappers import Wrapper
from search_envs.config.checks import validate_bool, whole
from search_envs.config.settings import omit_observation
from search_envs.core.registry import resolve_env_id

validate_episode_count = whole(1, MAX_EPISODES)


def evaluate(
    policy: Any,
    env_id: str = "UncertainSearch-v0",
    episodes: int = 1000,
    seed: int = 0,
    *,
    deterministic: bool = True,
    parameters: Mapping[str, Any] | None = None,
    wrappers: Sequence[Wrapper | str] = (),
    network: Networks = None,
    workers: int | None = None,
    ray: str | None = None,
    progress: Callable[[int], object] | None = None,
    **settings: Any,
) -> Result:
    """Play the first episodes of a benchmark seed, which are the same for every policy.

    On a finite level set, such as `levels="test"`, each level is played once before any repeats.

    Args:
        policy: A name, with or without parameters ("robust(alpha=2)"), a run directory, a
            directory of training seeds, "module:attribute", a `Planner` class or instance, an
            object with `predict`, or a function of one observation. For a team, also a list or
            dict with a policy per agent.
        env_id: A registered id, or "module:id" to import that module first.
        episodes: The number of episodes.
        seed: The benchmark seed. 0 is for reported results.
        deterministic: If False, trained agents sample their actions, and `predict` is called with
            `deterministic=False`. `seed` and `episodes` then fix the draws from the global
            generators of Python, NumPy and torch. If True, an agent follows its run's `sample`.
        parameters: The parameters of every planner. Those in a policy string override them.
        wrappers: Gymnasium vector wrappers or their "module:Class" names, innermost first. Their
            statistics are frozen, and they do not change the rewards that are scored.
        network: The features extractor class that a run was trained with, its "module:Class"
            name, or a list of those. Other policies ignore it.
        workers: The number of processes. By default, a long evaluation uses every core.
        ray: The address of a Ray cluster to use instead.
        progress: Called with the number of episodes in each batch as it ends.
        settings: The env's settings, including `scenario`.

    Returns:
        The result; for a directory of training seeds, one result over all of them.

    Raises:
        ValueError: If an argument is invalid, or a policy does not fit the env or returns an
            invalid action.
    """
    parameters = {**(parameters or {}), **parse_policy(policy)[1]}
    runs = catalog.list_seed_directories(catalog.resolve_policy(policy, resolve_env_id(env_id)))
    results = []
    for run in runs or [policy]:
        assignment = PolicyAssignment.resolve(run, env_id, parameters, settings, wrappers, network)
        if not validate_bool("deterministic", deterministic):
            assignment = enable_sampling(assignment)
        results.append(evaluate_assignment(assignment, episodes, seed, workers, ray, progress))
    return Result.of_seeds(os.fspath(policy), results) if runs else results[0]


def evaluate_assignment(
    assignment: PolicyAssignment,
    episodes: int,
    seed: int,
    workers: int | None = None,
    ray: str | None = None,
    progress: Callable[[int], object] | None = None,
) -> Result:
    """Evaluate policies that are resolved already.

    Args:
        assignment: The env, its wrappers and each agent's policy.
        episodes: As for `evaluate`.
        seed: As for `evaluate`.
        workers: As for `evaluate`.
        ray: As for `evaluate`.
        progress: As for `evaluate`.

    Returns:
        The result.

    Raises:
        ValueError: If an argument is invalid, or a policy returns an invalid action.
    """
    episodes = validate_episode_count("episodes", episodes)
    seed, workers = validate_benchmark_seed("seed", seed), validate_worker_count("workers", workers)
    batches = []
    for batch in run_batches(assignment, episodes, seed, workers, ray):
        batches.append(batch)
        if progress is not None:
            progress(len(batch.returns))
    curves = np.concatenate([batch.curves for batch in batches])
    settings = omit_observation(assignment.settings.to_json())
    family = get_family(assignment.env_id)
    return Result(
        policy=assignment.name,
        parameters=assignment.parameters,
        wrappers=assignment.wrapper_names,
        unfinished=assignment.unfinished,
        sees_truth=any(planner.sees_truth for planner in assignment.planners),
        env_id=assignment.env_id,
        settings=settings,
        seed=seed,
        returns=np.concatenate([batch.returns for batch in batches]),
        metrics={
            name: np.concatenate([batch.metrics[name] for batch in batches])
            for name in batches[0].metrics
        },
        curve={
            "steps": batches[0].steps,
            "mean": curves.mean(axis=0, dtype=np.float64),
            "margin": compute_margin(curves),
        },
        seconds_per_decision=sum(batch.seconds for batch in batches)
        / sum(batch.decisions for batch in batches),
        loss_penalty=family.get_loss_penalty(assignment.settings),
        fingerprint=EpisodeFingerprint(
            level_count=family.count_levels(assignment.settings),
            parent_id=find_episode_parent(assignment.registration, assignment.settings),
            digests=tuple(digest for batch in batches for digest in batch.digests),
        ),
    )
