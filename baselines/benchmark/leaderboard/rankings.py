"""The leaderboard's tables. Each builder returns a header and rows of plain text."""

import math
from dataclasses import replace
from statistics import fmean

from baselines.benchmark.estimates import Estimate
from baselines.benchmark.leaderboard import learners, plan, variants
from baselines.benchmark.leaderboard.board import (
    Entries,
    Entry,
    compute_score,
    estimate_lead,
    estimate_mean,
    select_runs,
)
from baselines.benchmark.leaderboard.plan import REFERENCE_POLICY, EntryKey
from baselines.benchmark.report import (
    MEAN_HEADINGS,
    PENALIZED_HEADING,
    RATE_HEADINGS,
    format_duration,
    format_rate_over_runs,
)
from baselines.benchmark.result_record import format_label
from baselines.benchmark.results import MINIMIZED_METRICS
from baselines.episodes.step_metrics import PENALIZED_RETURN
from baselines.families.family import get_family
from baselines.policies.catalog import SHIPPED_AGENT_NAME
from search_envs.core.registration import ENVS

type Table = tuple[list[str], list[list[str]]]

PPO_NAMES = ("PPO", "IPPO")
"""One algorithm's names on single-agent and on team ids."""


def build_overall_table(entries: Entries) -> Table:
    """Build the table of mean scores over the unsaturated ids: 0 for `random`, 100 for `bayes`.

    Args:
        entries: The leaderboard.

    Returns:
        The header, and a row for each policy that has a score on every unsaturated id, best first.
    """
    env_ids = list(filter(plan.is_unsaturated, ENVS))
    scores: dict[str, dict[str, Estimate]] = {}
    for key, entry in entries.items():
        score = compute_score(entries, select_runs(entries, key.method), REFERENCE_POLICY)
        if key.env_id in env_ids and not key.variant and score:
            name = " or ".join(PPO_NAMES) if key.policy in PPO_NAMES else key.policy
            label = format_label(name, entry.sees_truth, wrappers=entry.wrappers)
            scores.setdefault(label, {})[key.env_id] = score
    means = {
        label: _combine_scores(list(scores_by_env.values()))
        for label, scores_by_env in scores.items()
        if len(scores_by_env) == len(env_ids)
    }
    rows = [
        [label, _format_points(mean)]
        + [str(round(scores[label][env_id].mean)) for env_id in env_ids]
        for label, mean in sorted(means.items(), key=lambda item: -item[1].mean)
    ]
    return ["policy", "score", *env_ids], rows


def build_ranking(env_id: str, entries: Entries, variant: str = "") -> Table:
    """Build one env's table.

    Args:
        env_id: An id that has entries under `variant`.
        entries: The leaderboard.
        variant: The settings; by default the benchmark's.

    Returns:
        The header, and a row per method, best first. Empty columns are omitted.
    """
    keys = {key.method for key in entries if (key.env_id, key.variant) == (env_id, variant)}
    methods = [select_runs(entries, key) for key in sorted(keys, key=str)]
    metric = _select_metric(env_id, [run for runs in methods for run in runs])
    sign = 1 if metric in MINIMIZED_METRICS else -1
    methods.sort(key=lambda runs: sign * estimate_mean(runs, metric).mean)
    scored = [
        (runs, compute_score(entries, runs, "oracle") if metric == PENALIZED_RETURN else None)
        for runs in methods
    ]
    # Unlike means, scores account for the reduced episode count of slow planners.
    if all(score for _, score in scored):
        scored.sort(key=lambda pair: -pair[1].mean if pair[1] else 0)
    return_heading = "found" if scored[0][0][0].counts_finds else "return"
    rows = [_build_row(entries, runs, metric, return_heading, score) for runs, score in scored]
    header = [name for name in rows[0] if any(row[name] for row in rows)]
    return header, [[row[name] for name in header] for row in rows]


def build_shifted_table(env_id: str, entries: Entries) -> Table:
    """Build the table of a mission's shifted test sets.

    Args:
        env_id: A mission.
        entries: The leaderboard.

    Returns:
        The header, and a row per method that played the plain test set and a shifted one, best
        first. A set's cost is the decrease from the plain set, in percent of the difference
        between `bayes` and `random` there. It is empty if either has no entry.
    """
    names = dict.fromkeys(
        key.policy
        for key in entries
        if key.env_id == env_id and key.variant in variants.SHIFTED_VARIANTS
    )
    methods = [runs for name in names if (runs := select_runs(entries, EntryKey(env_id, name)))]
    rows = []
    for runs in sorted(methods, key=lambda runs: -estimate_mean(runs).mean):
        row = [_format_method_label(runs), format_return(entries, runs[0].key)]
        for variant in variants.SHIFTED_VARIANTS:
            key = replace(runs[0].key, variant=variant)
            cost = _estimate_cost(entries, runs, select_runs(entries, key))
            row += [format_return(entries, key), _format_points(cost)]
        rows.append(row)
    set_names = [variant.partition("=")[2] for variant in variants.SHIFTED_VARIANTS]
    return [env_id, "test", *(cell for name in set_names for cell in (name, "cost"))], rows


def build_training_levels_table(env_id: str, entries: Entries) -> Table:
    """Build the table that compares learners on their training levels and on the test set.

    Args:
        env_id: A mission.
        entries: The leaderboard.

    Returns:
        The header, and a row per learner that played both. Each score is 0 for `random` and 100
        for `bayes` on the same levels.
    """
    rows = []
    for learner in learners.list_learners(env_id):
        for variant in learner.variants:
            setting, _, levels = variant.partition("=")
            if setting != "levels" or variant in variants.SHIFTED_VARIANTS:
                continue
            keys = [EntryKey(env_id, learner.name, item) for item in (variant, "")]
            if not all(key in entries for key in keys):
                continue
            row = [learner.name, "endless" if levels == "train" else levels]
            for key in keys:
                score = compute_score(entries, select_runs(entries, key), REFERENCE_POLICY)
                row += [format_return(entries, key), _format_points(score)]
            rows.append(row)
    return [env_id, "training levels", "on those levels", "score", "on test", "score"], rows


def build_unseen_table(env_id: str, entries: Entries) -> Table:
    """Return a row of `entries` for each of `UNSEEN_VARIANTS` that was evaluated on `env_id`."""
    names = [SHIPPED_AGENT_NAME, *variants.UNSEEN_PLANNERS]
    rows = [
        [variant, *(format_return(entries, EntryKey(env_id, name, variant)) for name in names)]
        for variant in variants.UNSEEN_VARIANTS
    ]
    return [env_id, *names], [row for row in rows if any(row[1:])]


def format_return(entries: Entries, method: EntryKey) -> str:
    """Return the penalized mean of `method` in `entries`, and the plain one too if it differs."""
    if not (runs := select_runs(entries, method)):
        return ""
    return str(estimate_mean(runs).attach_unpenalized(estimate_mean(runs, "return")))


def _select_metric(env_id: str, runs: list[Entry]) -> str:
    """Return the ranking metric of `env_id` if all `runs` have it, else the penalized return."""
    metric = get_family(env_id).ranking_metric if env_id in ENVS else PENALIZED_RETURN
    return metric if all(metric in run.estimates for run in runs) else PENALIZED_RETURN


def _estimate_cost(entries: Entries, plain: list[Entry], shifted: list[Entry]) -> Estimate | None:
    """Return the mean of `plain` minus that of `shifted`, unpaired, in points of the plain set."""
    if not shifted:
        return None
    scores = [compute_score(entries, runs, REFERENCE_POLICY, "") for runs in (plain, shifted)]
    if scores[0] is None or scores[1] is None:
        return None
    return Estimate(scores[0].mean - scores[1].mean, math.hypot(scores[0].margin, scores[1].margin))


def _combine_scores(scores: list[Estimate]) -> Estimate:
    """Return the mean of independent estimates."""
    total_margin = math.hypot(*(score.margin for score in scores))
    return Estimate(fmean(score.mean for score in scores), total_margin / len(scores))


def _format_points(points: Estimate | None) -> str:
    return f"{points.mean:z.0f} ± {points.margin:.0f}" if points else ""


def _format_method_label(runs: list[Entry]) -> str:
    first, unfinished = runs[0], ", ".join(run.unfinished for run in runs if run.unfinished)
    label = format_label(first.key.policy, first.sees_truth, unfinished, first.wrappers)
    return f"{label} (outdated)" if any(run.stale for run in runs) else label


def _format_lead(entries: Entries, runs: list[Entry], metric: str) -> str:
    """Return the paired difference from `bayes` if its whole interval favors `runs`, else ""."""
    lead, first = estimate_lead(entries, runs), runs[0]
    # `episode_values` holds the entry's own ranking metric, which the table may be unable to use.
    if lead is None or first.sees_truth or metric != _select_metric(first.key.env_id, [first]):
        return ""
    is_better = lead.high < 0 if metric in MINIMIZED_METRICS else lead.low > 0
    return f"{lead:+.2f}" if is_better else ""


def _build_row(
    entries: Entries, runs: list[Entry], metric: str, return_heading: str, score: Estimate | None
) -> dict[str, str]:
    """Return one method's cells by heading. The ranking `metric` is the first figure."""
    first, means = runs[0], [run.get_estimate(metric).mean for run in runs]
    available = [name for name in first.estimates if all(name in run.estimates for run in runs)]
    headings = {PENALIZED_RETURN: PENALIZED_HEADING, "return": return_heading} | MEAN_HEADINGS
    mean_cells = {
        headings[name]: str(estimate_mean(runs, name)) if name in available else ""
        for name in dict.fromkeys([metric, *headings])
    }
    rate_cells = {
        heading: format_rate_over_runs([run.estimates[name] for run in runs], first.episodes)
        if name in available
        else ""
        for name, heading in RATE_HEADINGS.items()
    }
    seed_range = f"{min(means):.2f} to {max(means):.2f} ({len(means)})"
    return {
        "policy": _format_method_label(runs),
        **mean_cells,
        "score": "" if score is None else str(round(score.mean)),
        f"better than {REFERENCE_POLICY}": _format_lead(entries, runs, metric),
        **rate_cells,
        "episodes": f"{first.episodes:,}",
        "per decision": format_duration(fmean(run.seconds_per_decision for run in runs)),
        "training seeds": seed_range if len(runs) > 1 else "",
        "training": first.training,
    }
