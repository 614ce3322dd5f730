"""The leaderboard's entries, stored in a JSON file so that any subset can be evaluated again."""

import dataclasses
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Self, override

import numpy as np
from pydantic import Field, field_validator, model_validator

from baselines.agents import list_shipped_runs
from baselines.agents.run_directory import METADATA_FILE, RunMetadata
from baselines.benchmark import seeds
from baselines.benchmark.estimates import Estimate, StoredEstimate
from baselines.benchmark.leaderboard import plan, training
from baselines.benchmark.leaderboard.plan import EntryKey, count_reduced_episodes
from baselines.benchmark.report import MEAN_HEADINGS, RATE_HEADINGS
from baselines.benchmark.results import Result
from baselines.benchmark.speed.measure import describe_machine
from baselines.episodes.step_metrics import PENALIZED_RETURN
from baselines.families.family import get_family
from baselines.policies.catalog import SHIPPED_AGENT_NAME, list_seed_directories
from baselines.storage.json_files import Document, Record
from search_envs.core.registration import ENVS
from search_envs.core.resolver import resolve_settings
from search_envs.utils.arrays import Array


class Entry(Record):
    """The summary of one evaluation.

    Attributes:
        key: What was evaluated. The file calls it `contest`.
        episodes: The number of episodes.
        estimates: The mean and margin of the return, and of the other metrics that tables show.
        early_mean: The mean penalized return of the first episodes, which slow planners play too.
        counts_finds: Whether the return is the number of targets found.
        sees_truth: Whether the policy reads the true state.
        seconds_per_decision: The CPU time per decision.
        parameters: The policy's parameters.
        machine: The CPU, the operating system and the Python version.
        stale: Whether the entry is due to be evaluated again: from the start of a rebuild, or
            because an earlier release played other episodes.
        training: A description of how a learned policy was trained.
        unfinished: The progress of a training run that did not finish.
        wrappers: The names of the wrappers, innermost first.
        curve: For a run trained from scratch, pairs of steps and mean training return.
        command: The command that trains a learned policy.
        loss_penalty: The price of a lost vehicle. If positive, `estimates` has "penalized_return".
        episode_values: Each episode's ranking metric, for paired differences. It is one string of
            numbers, to keep the file short, and empty under a variant that has no ranking.
        weights_digest: Identifies a learned policy's weights, which two rows may share.
    """

    key: EntryKey = Field(alias="contest")
    episodes: int = Field(gt=0)
    estimates: dict[str, StoredEstimate]
    early_mean: float
    counts_finds: bool
    sees_truth: bool
    seconds_per_decision: float
    parameters: dict[str, Any]
    machine: str
    stale: bool = False
    training: str = ""
    unfinished: str = ""
    wrappers: tuple[str, ...] = ()
    curve: tuple[tuple[int, float], ...] = ()
    command: str = ""
    loss_penalty: float = 0.0
    episode_values: str = ""
    weights_digest: str = ""

    @field_validator("estimates")
    @classmethod
    def _require_return(cls, estimates: dict[str, Estimate]) -> dict[str, Estimate]:
        if "return" not in estimates:
            raise ValueError(f"expected the key 'return' among {list(estimates)}")
        return estimates

    @model_validator(mode="after")
    def _validate_episode_values(self) -> Self:
        if (value_count := len(self.parse_episode_values())) not in (0, self.episodes):
            raise ValueError(f"episode_values has {value_count} numbers; expected {self.episodes}")
        return self

    @classmethod
    def from_result(cls, key: EntryKey, result: Result, seed_count: int = 1) -> Entry:
        """Return the entry for `key` of `result`, which is one of `seed_count` training seeds."""
        metrics = [name for name in RATE_HEADINGS | MEAN_HEADINGS if name in result.metrics]
        metrics += [PENALIZED_RETURN] if result.loss_penalty else []
        early_values = result.get_values()[: count_reduced_episodes(len(result.returns))]
        ranking_metric = get_family(key.env_id).ranking_metric
        ranking_metric = ranking_metric if ranking_metric in result.metrics else PENALIZED_RETURN
        is_ranked = key.variant in plan.list_ranked_variants(key.env_id)
        ranked_values = result.get_values(ranking_metric).tolist() if is_ranked else []
        return cls(
            contest=key,
            episodes=len(result.returns),
            estimates={
                name: Estimate.from_samples(result.get_values(name))
                for name in ["return", *metrics]
            },
            early_mean=float(early_values.mean()),
            counts_finds=result.counts_finds,
            sees_truth=result.sees_truth,
            seconds_per_decision=result.seconds_per_decision,
            parameters=result.parameters,
            machine=describe_machine(),
            unfinished=result.unfinished,
            wrappers=result.wrappers,
            loss_penalty=result.loss_penalty,
            episode_values=" ".join(f"{value:.6g}" for value in ranked_values),
            **_read_training_fields(key, Path(result.policy), seed_count),
        )

    @property
    def mean(self) -> float:
        """The mean penalized return."""
        return self.get_estimate(PENALIZED_RETURN).mean

    def get_estimate(self, metric: str) -> Estimate:
        """Return the estimate of `metric`. Without a penalty, "penalized_return" is the return."""
        is_plain_return = metric == PENALIZED_RETURN and metric not in self.estimates
        return self.estimates["return" if is_plain_return else metric]

    def parse_episode_values(self) -> Array:
        """Return `episode_values` as float64 of shape (episodes,), or (0,) if it is empty."""
        return np.array(self.episode_values.split(), np.float64)

    def get_prefix_mean(self, episode_count: int) -> float | None:
        """Return `mean` over the first `episode_count` episodes, or None if it is not stored."""
        means = {count_reduced_episodes(self.episodes): self.early_mean, self.episodes: self.mean}
        return means.get(episode_count)


type Entries = Mapping[EntryKey, Entry]


def select_runs(entries: Entries, method: EntryKey) -> list[Entry]:
    """Return those of `entries` that belong to `method`: one per training seed."""
    return [entry for key, entry in entries.items() if key.method == method]


def estimate_mean(runs: list[Entry], metric: str = PENALIZED_RETURN) -> Estimate:
    """Return the mean of `metric` over `runs`, with a margin that covers the training seeds."""
    return seeds.combine_run_estimates([run.get_estimate(metric) for run in runs])


def compute_score(
    entries: Entries, runs: list[Entry], reference_policy: str, variant: str | None = None
) -> Estimate | None:
    """Normalize a method's penalized return, on the episodes that it played.

    Args:
        entries: The leaderboard.
        runs: The method's entries.
        reference_policy: The policy that scores 100. `random` scores 0.
        variant: The variant under which those two set the scale. By default that of `runs`.

    Returns:
        The score. None if either of those policies has no mean over these episodes, or if
        `reference_policy` is no better than `random`.
    """
    key, episode_count = runs[0].key, runs[0].episodes
    variant = key.variant if variant is None else variant
    anchor_keys = (EntryKey(key.env_id, name, variant) for name in ("random", reference_policy))
    anchors = map(entries.get, anchor_keys)
    low, high = (entry.get_prefix_mean(episode_count) if entry else None for entry in anchors)
    if low is None or high is None or high <= low:
        return None
    estimate, width = estimate_mean(runs), high - low
    return Estimate(100 * (estimate.mean - low) / width, 100 * estimate.margin / width)


def estimate_lead(entries: Entries, runs: list[Entry]) -> Estimate | None:
    """Subtract the ranking metric of `bayes` from a method's, paired by episode.

    Args:
        entries: The leaderboard.
        runs: The method's entries.

    Returns:
        The difference over the episodes that both played, with a margin that covers the training
        seeds. None if an entry is missing or has no `episode_values`.
    """
    key = runs[0].key
    reference = entries.get(EntryKey(key.env_id, plan.REFERENCE_POLICY, key.variant))
    if reference is None:
        return None
    columns = [entry.parse_episode_values() for entry in (reference, *runs)]
    episode_count = min(map(len, columns))
    values = np.array([column[:episode_count] for column in columns])
    return seeds.estimate_difference(values[1:], values[:1]) if episode_count else None


def _read_training_fields(key: EntryKey, directory: Path, seed_count: int) -> dict[str, Any]:
    """Return the fields of `Entry` that describe a run; none if the policy is not one."""
    if key.policy == SHIPPED_AGENT_NAME:
        directory = list_shipped_runs(key.env_id)[key.index]
    directory = next(iter(list_seed_directories(directory)), directory)  # it has a single seed
    if not (directory / METADATA_FILE).is_file():
        return {}
    run, learner = RunMetadata.read(directory), plan.map_learner_keys(key.env_id).get(key.method)
    command = run.command
    if learner and learner.seed_count == seed_count and learner.is_matching_run(run):
        command = learner.format_command()
    is_ranked = key.variant in plan.list_ranked_variants(key.env_id)
    return {
        "training": training.describe_training(run, key.env_id),
        "curve": training.summarize_curve(run, directory) if is_ranked else (),
        "command": command,
        "weights_digest": training.compute_weights_digest(directory),
    }


class _LeaderboardFile(Document):
    """Version 2 adds the last four fields of `Entry`, and plays each test level once."""

    FORMAT = "leaderboard"
    VERSION = 2

    entries: list[Entry]

    @override
    def migrate_from(self, version: int) -> None:
        """Add the loss penalty to the missions' entries, and mark them as stale."""
        for entry in self.entries:
            if (env_id := entry.key.env_id) not in ENVS or "lost" not in entry.estimates:
                continue
            family = get_family(env_id)
            settings = resolve_settings(env_id, family.benchmark_settings)
            entry.stale |= family.count_levels(settings) > 1
            if penalty := family.get_loss_penalty(settings):
                found, lost = entry.estimates["return"], entry.estimates["lost"]
                entry.loss_penalty = penalty
                entry.early_mean -= penalty * lost.mean
                # The covariance was not stored, so this margin is an upper bound.
                entry.estimates[PENALIZED_RETURN] = Estimate(
                    found.mean - penalty * lost.mean, found.margin + penalty * lost.margin
                )


class Leaderboard:
    """The entries of a leaderboard file. Every change is saved at once.

    Attributes:
        path: The JSON file, which need not exist yet.
        entries: The entries by key.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        entries = _LeaderboardFile.read(path).entries if path.exists() else []
        self.entries = {entry.key: entry for entry in entries}

    def is_current(self, key: EntryKey) -> bool:
        """Return whether `key` has an entry that is not stale."""
        return key in self.entries and not self.entries[key].stale

    def mark_stale(self, keys: Iterable[EntryKey]) -> None:
        """Mark the entries of `keys` as stale, so that an interrupted rebuild can resume."""
        for key in self.entries.keys() & set(keys):
            self.entries[key].stale = True
        self.save()

    def record_result(self, key: EntryKey, result: Result) -> None:
        """Store a result, as one entry per training seed.

        The method's previous entries are removed, except those of agents that still ship.

        Args:
            key: The key of the first training seed in `result`.
            result: The evaluation.
        """
        kept_count = len(list_shipped_runs(key.env_id)) if key.policy == SHIPPED_AGENT_NAME else 0
        self.entries = {
            old_key: entry
            for old_key, entry in self.entries.items()
            if old_key.method != key.method or old_key.index < kept_count
        }
        runs = result.runs or (result,)
        for index, run in enumerate(runs, key.index):
            run_key = dataclasses.replace(key, index=index)
            self.entries[run_key] = Entry.from_result(run_key, run, len(runs))
        self.save()

    def save(self) -> None:
        """Write the entries to `path` atomically."""
        _LeaderboardFile(entries=list(self.entries.values())).write(self.path, indent=1)
