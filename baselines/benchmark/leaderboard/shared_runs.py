"""From-scratch rows whose training runs also ship as `ppo`."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from baselines.agents import list_shipped_runs
from baselines.agents.run_directory import RunMetadata
from baselines.benchmark.leaderboard.board import Entries, select_runs
from baselines.benchmark.leaderboard.learners import list_learners
from baselines.benchmark.leaderboard.plan import EntryKey
from baselines.benchmark.leaderboard.training import compute_weights_digest
from baselines.benchmark.results import Result
from baselines.policies.catalog import SHIPPED_AGENT_NAME, list_seed_directories


def find_shipped_learner(entries: Entries, env_id: str) -> str | None:
    """Return the name of the from-scratch row in `entries` that has all weights of `ppo`."""

    def collect_digests(policy: str) -> set[str]:
        return {run.weights_digest for run in select_runs(entries, EntryKey(env_id, policy))}

    shipped_digests = collect_digests(SHIPPED_AGENT_NAME)
    if not shipped_digests or "" in shipped_digests:
        return None
    names = (learner.name for learner in list_learners(env_id))
    return next((name for name in names if shipped_digests <= collect_digests(name)), None)


def reuse_shipped_results(
    key: EntryKey, directory: Path, shipped_results: Mapping[EntryKey, Result]
) -> Result | None:
    """Build the result of a from-scratch row from those of `ppo`, without playing any episode.

    Args:
        key: The row's evaluation.
        directory: Holds the row's training seeds.
        shipped_results: The results of `ppo` so far, one per training seed.

    Returns:
        The result over the row's training seeds. None unless each of them is a shipped agent
        that has a result under the variant of `key`.
    """
    results_by_agent = {
        _identify_agent(path): result
        for index, path in enumerate(list_shipped_runs(key.env_id))
        if (result := shipped_results.get(replace(key, policy=SHIPPED_AGENT_NAME, index=index)))
    }
    runs = []
    for path in list_seed_directories(directory):
        if (result := results_by_agent.get(_identify_agent(path))) is None:
            return None
        runs.append(replace(result, policy=str(path), parameters={}))
    return Result.of_seeds(str(directory), runs) if runs else None


def _identify_agent(directory: Path) -> tuple[str, str]:
    """Return what determines the actions of the run in `directory`."""
    fields = RunMetadata.read(directory).model_dump_json(include={"network", "sample"})
    return compute_weights_digest(directory), fields
