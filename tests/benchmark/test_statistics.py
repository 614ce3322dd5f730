"""Pairing, intervals, and the statistics over training seeds, against plain references."""

import dataclasses
import itertools
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import baselines
from baselines.benchmark import plots, report, seeds
from baselines.benchmark.estimates import Estimate
from baselines.benchmark.results import Result, save_results
from search_envs.core.factory import make_task
from search_envs.core.operations import seed_worlds
from search_envs.core.resolver import resolve_settings

SOLO, TEAM, CENTRAL = (f"UncertainSearch{suffix}-v0" for suffix in ("", "Team", "Central"))
AREA = {"shape": (5, 7), "horizon": 6, "n_targets": (1, 9)}


def make_result(returns, env_id=SOLO, policy="policy", first_find=None, **settings):
    returns = np.asarray(returns, float)
    metrics = {"found": returns, "length": np.full(len(returns), 9)}
    return Result(
        policy=policy,
        parameters={},
        sees_truth=False,
        env_id=env_id,
        settings=resolve_settings(env_id, settings).to_json(),
        seed=1,
        returns=returns,
        metrics=metrics | ({} if first_find is None else {"first_find": np.array(first_find)}),
        curve={"steps": np.arange(2), "mean": np.array([0, returns.mean()]), "margin": np.ones(2)},
        seconds_per_decision=1e-6,
    )


def make_method_result(values):
    return Result.of_seeds("method", [make_result(row) for row in values])


def sample_returns(generator, runs, episodes, mean=5.0):
    """Return shape (runs, episodes), with a random effect per run and one per episode."""
    noise = generator.normal(size=(runs, episodes))
    return mean + generator.normal(0, 0.3, (runs, 1)) + generator.normal(size=episodes) + noise


@pytest.mark.parametrize(
    ("env_id", "change"),
    [
        (CENTRAL, {}),
        (TEAM, {"message_loss": 1, "reward": "finder", "half_life": 3, "report_chance": 0.1}),
        (TEAM, {"stay_weight": 2, "truth": {"stay_weight": 10}}),
        ("UncertainSearchTeamHard-v0", {}),
    ],
)
def test_paired_results_have_identical_episodes(env_id, change):
    baseline = baselines.evaluate("lawnmower", TEAM, 12, 1, **AREA)
    other = baselines.evaluate("lawnmower", env_id, 12, 1, **AREA, **change)
    # lawnmower ignores its readings, so equal finds imply equal targets.
    assert baseline.returns.any() and baselines.compare(baseline, other) == Estimate(0, 0)


@pytest.mark.parametrize(
    ("env_id", "baseline", "change"),
    [
        ("UncertainSearchRelay-v0", {}, {"collisions": False, "packet_size": 0, "symbols": 3}),
        ("UncertainSearchRelay-v0", {}, {"n_scouts": 1, "radio_range": 0}),
        ("SearchMission-v0", {}, {"recharge": False, "climb_cost": 1}),
        ("SearchMission-v0", {"visibility": np.ones((8, 9))}, {"visibility": np.eye(8, 9)}),
    ],
)
def test_ablations_are_paired_and_move_no_target(env_id, baseline, change):
    overrides = [baseline, baseline | change]
    assert baselines.compare(*(make_result([1, 2], env_id, **item) for item in overrides)).mean == 0
    tasks = [make_task(env_id, 4, item) for item in overrides]
    for task in tasks:
        seed_worlds(task, 3)
        task.reset(task.all_rows)
    np.testing.assert_array_equal(*(task.world.poses for task in tasks))
    np.testing.assert_array_equal(*(np.sort(task.world.targets) for task in tasks))


@pytest.mark.parametrize(
    ("env_id", "change", "cause"),
    [
        (SOLO, {}, "n_agents"),
        (TEAM, {"shape": (7, 5)}, "shape"),
        (TEAM, {"horizon": 7}, "horizon"),
        (TEAM, {"truth": {"stay_weight": 2}}, "stay_weight"),
        (TEAM, {"prior_map": [[1, 2]]}, "prior_map"),
        (TEAM, {"launch": "scattered"}, "launch"),
    ],
)
def test_compare_refuses_different_episodes(env_id, change, cause):
    with pytest.raises(ValueError, match=f"share no episodes.*{cause}"):
        baselines.compare(make_result([1], TEAM, **AREA), make_result([1], env_id, **AREA | change))


def test_small_margin_gets_extra_decimals():
    assert str(Estimate(4.8123, 0.004)) == "4.812 ± 0.004"
    assert f"{Estimate(0.5, 0.00012):+.1f}" == "+0.5000 ± 0.0001"
    assert [str(Estimate(2, item)) for item in (0, np.inf)] == ["2.00 ± 0.00", "2.00 ± inf"]


@pytest.mark.parametrize(
    ("steps", "expected"),
    [([2, 4, np.inf], "step 4"), ([2, np.inf, np.inf], "in 1 of 3"), ([np.inf] * 3, "never")],
)
def test_first_find_column_says_never_only_without_finds(steps, expected, capsys):
    report.print_results([make_result([1, 0, 0], first_find=steps)])
    assert f" {expected} " in capsys.readouterr().out


def test_plot_lines_have_distinct_colors():
    names = ["mine", "ppo", "robust", "thompson", "ppo", *map(str, range(30))]
    colors = plots.assign_colors(names)
    assert len(set(colors)) == len(names) and colors[1] == plots.choose_color("ppo")
    _, (axes,) = plots.create_figure()
    for name in names[:12]:
        plots.plot_band(axes, [0], [0], [0], name)
    assert len({line.get_color() for line in axes.lines}) == 12


def test_seed_statistics_match_reference_bootstrap():
    generator = np.random.default_rng(0)
    first, second = sample_returns(generator, 9, 40, 5.2), sample_returns(generator, 5, 40)

    def compute_reference(left, right):
        left, right = left.mean(axis=1), right.mean(axis=1)
        wins = np.mean([(a > b) + (a == b) / 2 for a, b in itertools.product(left, right)])
        trimmed_means = [np.mean(sorted(left)[2:-2]), np.mean(sorted(right)[1:-1])]
        return trimmed_means[0], trimmed_means[0] - trimmed_means[1], wins

    def resample():
        episodes = generator.integers(40, size=40)
        return [generator.choice(item, len(item))[:, episodes] for item in (first, second)]

    difference = baselines.compare(make_method_result(first), make_method_result(second))
    left = make_method_result(first).interquartile_mean()
    intervals = [left, difference.interquartile_mean, difference.probability_of_improvement]
    bounds = np.quantile(
        [compute_reference(*resample()) for _ in range(3000)], [0.025, 0.975], axis=0
    ).T
    for interval, value, (low, high) in zip(
        intervals, compute_reference(first, second), bounds, strict=True
    ):
        assert interval.value == pytest.approx(value)
        assert (interval.low, interval.high) == pytest.approx((low, high), abs=(high - low) / 15)
    scores = first.mean(axis=1), second.mean(axis=1)
    assert left.value == pytest.approx(stats.trim_mean(scores[0], 0.25))
    assert intervals[2].value == pytest.approx(stats.mannwhitneyu(*scores).statistic / (9 * 5))
    assert difference.mean == pytest.approx(first.mean() - second.mean())


def test_planner_counts_as_one_run_and_ties_count_half():
    difference = baselines.compare(
        make_method_result([[1, 2], [2, 3], [3, 4], [9, 9]]), make_result([3, 2, 100])
    )
    assert difference.probability_of_improvement.value == 2.5 / 4
    assert difference.interquartile_mean.value == 3 - 2.5


def test_mean_interval_covers_with_three_seeds():
    generator = np.random.default_rng(1)
    estimates = [seeds.estimate_mean(sample_returns(generator, 3, 300)) for _ in range(1000)]
    assert 0.93 < np.mean([item.low < 5 < item.high for item in estimates]) < 0.99


def test_training_seeds_round_trip_through_file(tmp_path):
    values = sample_returns(np.random.default_rng(2), 3, 5)
    save_results(Path(tmp_path, "results.json"), [make_method_result(values)])
    (loaded,) = baselines.load_results(tmp_path)
    np.testing.assert_array_equal(loaded.get_values_by_run(), values)


def test_of_seeds_refuses_different_episodes():
    reference = make_result([1, 2])
    for other in (
        make_result([1]),
        make_result([1, 2], horizon=3),
        dataclasses.replace(reference, seed=2),
    ):
        with pytest.raises(ValueError, match="differ in"):
            Result.of_seeds("method", [reference, other])
