"""`evaluate` against plain Gymnasium and PettingZoo loops, and its batches and workers."""

import math
import os
import subprocess
import sys
import threading

import gymnasium as gym
import numpy as np
import pytest
from scipy import stats

import baselines
import search_envs
from baselines import agents
from baselines.benchmark import batches, report
from baselines.benchmark.estimates import Estimate
from baselines.benchmark.results import save_results
from baselines.planner import Parameter, Planner, Random
from baselines.policies.assignment import PolicyAssignment
from baselines.rollout import Rollout
from search_envs.config.checks import whole

SOLO, TEAM, AEC_TEAM = "UncertainSearch-v0", "UncertainSearchTeam-v0", "ActiveSearchTeam-v0"
ALLOCATION = "SearchAllocation-v0"
SMALL = {"shape": (5, 7), "horizon": 12, "n_targets": (1, 4)}
SHORT = {"flight": SMALL, "allocation": {"rounds": 2}, "recovery": {"budget": 10}}
SHORT |= {"memory": SMALL, "relay": SMALL, "mission": {"horizon": 12}}


def hash_view(view):
    return int(np.abs(view).sum() * 1000) % 4


class Counter:
    """A recurrent policy: it counts its own decisions, with SB3's layout of state."""

    def __init__(self, action_shape=()):
        self.ones = np.ones(action_shape, int)

    def predict(self, observation, state=None, episode_start=None, deterministic=True):
        assert np.all(episode_start) == (state is None)
        count = np.zeros((1, len(observation)), int) if state is None else state[0] + 1
        return np.multiply.outer(count[0] // 2 % 4, self.ones), (count,)


class CountingPlanner(Planner):
    observation = None
    tunable = {"period": Parameter(2, whole(1, 9), "decisions per action")}  # noqa: RUF012

    def remember(self, observation):
        return {"count": np.zeros(len(observation), int)}

    def act(self, observation, memory):
        memory["count"] += 1
        actions = (memory["count"] - 1) // self.parameters["period"] % 4
        return np.multiply.outer(actions, np.ones(self.problem.action_space.shape, int))


def test_episode_replays_through_gymnasium():
    result = baselines.evaluate(hash_view, SOLO, episodes=45, seed=3, **SMALL)
    env = gym.make(SOLO, **SMALL)
    histories = np.zeros((45, 13))
    for episode in range(45):
        view, _ = env.reset(seed=baselines.episode_seed(3, episode))
        rewards, done = [], False
        while not done:
            view, reward, done, _, info = env.step(hash_view(view))
            rewards.append(reward)
        histories[episode, 1 : len(rewards) + 1] = rewards
        first = np.flatnonzero(rewards)[0] + 1 if any(rewards) else np.inf
        assert result.returns[episode] == sum(rewards)
        assert result.metrics["targets"][episode] == info["targets"]
        assert result.metrics["first_find"][episode] == first
        assert result.metrics["length"][episode] == len(rewards)
    assert result.metrics["length"].min() < 12 and np.isinf(result.metrics["first_find"]).any()
    np.testing.assert_allclose(result.curve["mean"], histories.cumsum(axis=1).mean(axis=0))


def test_team_return_equals_finds_with_a_policy_per_agent():
    settings = SMALL | {"n_agents": 3, "n_targets": 9, "reward": "finder"}
    policies = {"uav_2": hash_view, "uav_0": hash_view, "uav_1": lambda view: 1}
    result = baselines.evaluate(policies, TEAM, episodes=10, seed=1, **settings)
    env = search_envs.parallel_env(TEAM, **settings)
    for episode in range(10):
        views, _ = env.reset(seed=baselines.episode_seed(1, episode))
        total = 0
        while env.agents:
            views, rewards, *_ = env.step({name: policies[name](views[name]) for name in views})
            total += sum(rewards.values())
        assert result.returns[episode] == total


@pytest.mark.parametrize("policy", [Counter((2,)), CountingPlanner])
def test_turn_taking_agents_keep_separate_states(policy):
    result = baselines.evaluate(policy, AEC_TEAM, episodes=4, seed=1, budget=14, n_agents=3)
    env = search_envs.env(AEC_TEAM, budget=14, n_agents=3)
    rollout = Rollout.of(policy, AEC_TEAM, range(4), 1, budget=14, n_agents=3)
    actions = np.array([rollout.task.actions.copy() for _ in rollout])[1:]
    for episode in range(4):
        env.reset(seed=baselines.episode_seed(1, episode))
        counts = dict.fromkeys(env.agents, 0)
        for step in range(result.metrics["length"][episode]):
            action = [counts[env.agent_selection] // 2 % 4] * 2
            counts[env.agent_selection] += 1
            assert actions[step, episode].tolist() == action
            env.step(action)
        assert env.last()[4]["found"] == result.metrics["found"][episode]


def test_predict_object_and_planner_keep_equal_state():
    settings = SMALL | {"n_agents": 2}
    results = [
        baselines.evaluate(policy, TEAM, episodes=30, seed=1, **settings)
        for policy in (Counter(), CountingPlanner, [Counter(), CountingPlanner])
    ]
    assert results[0].returns.tolist() == results[1].returns.tolist() == results[2].returns.tolist()
    assert results[1].parameters == {"period": 2}


@pytest.mark.parametrize("env_id", search_envs.ENVS)
def test_episodes_and_planner_draws_are_independent_of_batch(env_id):
    settings = SHORT[search_envs.ENVS[env_id].family]

    def list_actions(episodes, seed=1):
        rollout = Rollout.of("random", env_id, episodes, seed, **settings)
        return [rollout.task.actions[-1].tolist() for _ in rollout if not rollout.task.done[-1]]

    assert list_actions(range(5)) == list_actions(range(4, 5))
    assert list_actions(range(4, 5)) not in (
        list_actions(range(3, 4)),
        list_actions(range(4, 5), seed=2),
    )


def test_episode_seeds_do_not_overlap_training_seeds():
    assert baselines.episode_seed(0, 0) > 2**32 + 10**6
    assert baselines.episode_seed(0, 999_999) < baselines.episode_seed(1, 0)
    assert baselines.episode_seed(2**32 - 1, 999_999) < 2**63


def test_team_batch_is_ordered_by_world_then_agent():
    class RecordingPolicy:
        def predict(self, observation, **_):
            observations.append(observation)
            return np.zeros(len(observation["index"]), int), None

    observations, env_id, settings = (
        [],
        "UncertainSearchTeam-v0",
        {"observation": "full", "horizon": 1},
    )
    baselines.evaluate(RecordingPolicy(), env_id, 3, seed=1, workers=1, **settings)
    teams = search_envs.make_team_vec(env_id, 3, **settings)
    expected, _ = teams.reset(seed=[baselines.episode_seed(1, world) for world in range(3)])
    for name in ("index", "pose", "counts"):
        np.testing.assert_array_equal(observations[0][name], np.concatenate(expected[name]))


def test_workers_give_equal_results_for_lambda_without_main_guard(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(f"""
import os, baselines
parent_pid = os.getpid()
def run_evaluation(policy, workers):
    return baselines.evaluate(policy, {TEAM!r}, 50, 1, workers=workers, n_agents=2, **{SMALL})
remote = run_evaluation(["nominal", lambda view: int(os.getpid() != parent_pid)], 2)
local = run_evaluation(["nominal", lambda view: 1], 1)
assert remote.returns.tolist() == local.returns.tolist() and local.returns.any()
print("once")
""")
    process = subprocess.run([sys.executable, script], capture_output=True, text=True, check=False)
    assert (process.stdout, process.stderr) == ("once\n", "")


def set_worker_thresholds(monkeypatch, seconds, core_count):
    """With infinite `seconds`, no measured time affects the decision to start workers."""
    monkeypatch.setattr(batches, "_MIN_TIMING_SECONDS", seconds)
    monkeypatch.setattr(batches, "_WORKER_STARTUP_SECONDS", seconds)
    monkeypatch.setattr(batches, "count_local_cores", lambda: core_count)


@pytest.mark.parametrize(
    ("seconds", "core_count", "local_count"),
    [(-math.inf, 2, 8), (math.inf, 2, 50), (-math.inf, 1, 50)],
)
def test_long_evaluation_moves_to_workers_if_cores_allow(
    seconds, core_count, local_count, monkeypatch
):
    set_worker_thresholds(monkeypatch, seconds, core_count)
    parent_pid = os.getpid()
    result = baselines.evaluate(lambda view: int(os.getpid() != parent_pid), SOLO, 50, 1, **SMALL)
    local, remote = (
        baselines.evaluate(
            lambda view, action=action: action, SOLO, 50, 1, workers=1, **SMALL
        ).returns
        for action in (0, 1)
    )
    assert local[8:].tolist() != remote[8:].tolist()
    assert result.returns.tolist() == [*local[:local_count], *remote[local_count:]]


def test_unpicklable_policy_runs_in_calling_process(monkeypatch):
    set_worker_thresholds(monkeypatch, -math.inf, core_count=2)
    lock, calls = threading.Lock(), []
    result = baselines.evaluate(lambda view: calls.append(lock) or 0, SOLO, 50, 1, **SMALL)
    assert len(calls) == result.metrics["length"].sum()


def test_batch_size_respects_memory_limit():
    assignment = PolicyAssignment.resolve("random", SOLO, None, {"shape": (660, 660)})
    episode_ranges = batches.split_episodes(1000, assignment.bytes_per_world())
    assert [episode for batch in episode_ranges for episode in batch] == list(range(1000))
    assert max(map(len, episode_ranges)) * assignment.bytes_per_world() <= 2**27


def test_each_policy_receives_its_observation_type():
    observation_types = set()

    def record_type(observation):
        observation_types.add(type(observation))
        return 0

    baselines.evaluate([record_type, "nominal"], TEAM, 2, 1, n_agents=2, **SMALL)
    assert observation_types == {np.ndarray}
    baselines.evaluate(record_type, SOLO, 2, 1, observation="full", **SMALL)
    assert observation_types == {np.ndarray, dict}


def test_masks_are_passed_to_policies_that_accept_them():
    class Masked:
        def predict(self, observation, state=None, action_masks=None):
            return action_masks.argmax(axis=1), None

    def select_first_allowed(view, action_masks):
        return action_masks.argmax()

    for policy in (Masked(), select_first_allowed):
        rollout = Rollout.of(policy, ALLOCATION, range(2), 1, rounds=1, n_agents=4)
        assert [rollout.task.actions[1] for _ in rollout][1:] == [0, 1, 2, 3]


def test_recovered_metric_uses_policy_estimate():
    class ZeroEstimator(CountingPlanner):
        act = Random.act

        def estimate(self, observation, state):
            return np.zeros((len(state["count"]), 4))

    settings = {"shape": (2, 2), "n_targets": 1, "budget": 30}
    result = baselines.evaluate([ZeroEstimator], "ActiveSearch-v0", 20, 1, **settings)
    assert result.metrics["recovered_common"].any() and not result.metrics["recovered"].any()


@pytest.mark.parametrize("name", ["random", "oracle"])
def test_planner_instance_matches_its_name(name):
    planner = baselines.make(name, gym.make(SOLO, observation="full", **SMALL))
    made, named = (baselines.evaluate(policy, SOLO, 20, 1, **SMALL) for policy in (planner, name))
    assert made.returns.tolist() == named.returns.tolist()
    assert made.sees_truth == (name == "oracle")


def test_make_gives_oracle_state_in_every_vectorization_mode():
    def predict_actions(mode):
        envs = gym.make_vec(SOLO, 6, vectorization_mode=mode, observation="full", **SMALL)
        envs = gym.wrappers.vector.RecordEpisodeStatistics(envs)
        return (
            baselines.make("oracle", envs).predict(envs.reset(seed=list(range(6)))[0])[0].tolist()
        )

    assert predict_actions("sync") == predict_actions("vector_entry_point")
    assert len(set(predict_actions("sync"))) > 1


def test_policy_string_passes_parameters_to_evaluate_and_make():
    default, by_string, by_keyword = (
        baselines.evaluate(policy, SOLO, 8, 1, parameters=parameters)
        for policy, parameters in [("ppo", {}), ("ppo(index=1)", {}), ("ppo", {"index": 1})]
    )
    assert by_string.returns.tolist() == by_keyword.returns.tolist() != default.returns.tolist()
    assert (by_string.policy, by_string.parameters) == ("ppo(index=1)", {"index": 1})
    env = gym.make(SOLO, observation="full")
    planner = baselines.make("robust(alpha=2)", env, alpha=3)
    assert planner.parameters == baselines.make("robust", env).parameters | {"alpha": 2}


def test_policy_strings_in_a_team_have_separate_parameters():
    directories = agents.list_shipped_runs(TEAM)
    by_string, by_directory = (
        baselines.evaluate(team, TEAM, 8, 1, n_agents=2)
        for team in (["ppo(index=1)", "ppo(index=2)"], directories[1:])
    )
    np.testing.assert_equal(by_string.metrics, by_directory.metrics)
    assert by_string.parameters == {"ppo(index=1)": {"index": 1}, "ppo(index=2)": {"index": 2}}


def test_scenario_resolves_as_in_gym_make(tmp_path, monkeypatch):
    directory = tmp_path / "scenario"
    directory.mkdir()
    (directory / "prior.csv").write_text("0,1,2\n3,4,5\n")
    (directory / "area.toml").write_text(
        'prior = "prior.csv"\nhorizon = 5\naltitude = 60\nmax_waypoints = 99\n'
        "[truth]\nstay_weight = 4\nprior_map = [[1, 0, 0], [0, 0, 0]]\n"
    )
    monkeypatch.chdir(tmp_path)
    overrides = {"scenario": "scenario/area.toml", "horizon": 3, "truth": {"stay_weight": 2}}
    settings = baselines.evaluate("random", SOLO, 2, 1, **overrides).settings
    assert (settings["prior_map"], settings["horizon"]) == ([[0, 1, 2], [3, 4, 5]], 3)
    assert settings["truth"] == {"stay_weight": 2, "prior_map": [[1, 0, 0], [0, 0, 0]]}
    assert (
        settings | {"observation": "view"}
        == gym.make(SOLO, **overrides).unwrapped.task.settings.to_json()
    )


def test_scenario_in_real_units_accepts_overrides_in_steps():
    overrides = {"scenario": "island", "horizon": 3}
    result = baselines.evaluate("random", SOLO, 1, 1, **overrides)
    assert result.metrics["length"].tolist() == [3]
    envs = gym.make_vec(SOLO, 2, scenario="town", variants=[overrides])
    assert result.settings | {"observation": "view"} == envs.task.variants[0].to_json()


def test_statistics_match_scipy():
    first, second = (
        baselines.evaluate(policy, SOLO, n, 1) for policy, n in [(hash_view, 40), ("random", 25)]
    )
    difference = baselines.compare(first, second)
    expected = stats.ttest_rel(first.returns[:25], second.returns).confidence_interval()
    assert (difference.low, difference.high) == pytest.approx(expected)
    low, high = stats.binomtest(38, 40).proportion_ci(method="wilson")
    assert report.format_rate(38 / 40, 40) == f"95% ({100 * low:.0f}–{100 * high:.0f})"
    assert Estimate.from_samples([3]).margin == np.inf
    with pytest.raises(ValueError, match="share no episodes"):
        baselines.compare(first, baselines.evaluate("random", SOLO, 2, seed=2))


def test_saved_results_reproduce_without_map_files(tmp_path):
    np.save(tmp_path / "map.npy", np.arange(35.0).reshape(5, 7))
    settings = {"prior_map": tmp_path / "map.npy", "stay_weight": np.inf, "horizon": 3}
    result = baselines.evaluate("nominal", SOLO, 30, 1, n_targets=1, **settings)
    save_results(tmp_path / "results.json", [result])
    (tmp_path / "map.npy").unlink()
    assert "Infinity" not in (tmp_path / "results.json").read_text()
    (loaded,) = baselines.load_results(tmp_path)
    repeated = baselines.evaluate(
        loaded.policy,
        loaded.env_id,
        30,
        loaded.seed,
        parameters=loaded.parameters,
        **loaded.settings,
    )
    np.testing.assert_equal(loaded.metrics, result.metrics)
    np.testing.assert_equal(repeated.metrics, result.metrics)


@pytest.mark.parametrize(
    ("policy", "arguments", "message"),
    [
        ("nominl", {}, "Did you mean 'nominal'"),
        ("no_such_module:policy", {}, "cannot load the policy"),
        (3, {}, "policy must be a name"),
        (lambda view: 5, {}, r"action must be in Discrete\(5\), not 5"),
        (lambda view: -1, {}, "not -1"),
        (lambda view: 1.5, {}, "must be integers"),
        (["random", "random"], {}, r"one per agent \(1\)"),
        ("random", {"episodes": 0}, "episodes must be"),
        ("random", {"seed": -1}, "seed must be"),
        ("random", {"workers": 0}, "workers must be"),
        ("robust(2)", {}, r"written as name\(key=value"),
        ("robust(alpha=1, alpha=2)", {}, r"written as name\(key=value"),
        ("robust(**{'alpha': 1})", {}, r"written as name\(key=value"),
        ("robust(alpha=1)(alpha=2)", {}, r"written as name\(key=value"),
        ("robust(alpha=exit())", {}, "alpha must be"),
        ("random(alpha=1)", {}, "no parameter 'alpha'"),
        ("math:floor(alpha=1)", {}, "no parameter 'alpha'"),
        ("random", {"horizn": 3}, "Did you mean 'horizon'"),
        ("random", {"parameters": {"alpha": 1}}, "no parameter 'alpha'"),
        (hash_view, {"parameters": {"alpha": 1}}, "no parameter 'alpha'"),
    ],
)
def test_invalid_argument_error_names_cause(policy, arguments, message):
    with pytest.raises(ValueError, match=message):
        baselines.evaluate(policy, SOLO, **{"episodes": 2} | arguments)


def test_importing_baselines_registers_envs_without_heavy_imports():
    code = (
        "import sys, gymnasium, baselines.cli; gymnasium.spec('UncertainSearch-v0'); "
        "print({'numba', 'scipy', 'matplotlib', 'torch'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
