"""Which episodes an evaluation plays on a level set, and which results `compare` pairs."""

import csv
import dataclasses

import gymnasium as gym
import numpy as np
import pytest
from env_cases import unregister_user_envs
from gymnasium.vector import VectorWrapper
from gymnasium.wrappers.vector import RecordEpisodeStatistics

import baselines
import search_envs
from baselines.benchmark import report
from baselines.benchmark.estimates import Estimate
from baselines.benchmark.results import save_results
from baselines.rollout import Rollout
from search_envs.config.checks import whole
from search_envs.mission.settings import MissionSettings
from search_envs.mission.task import SoloMission
from search_envs.world.pieces import do_nothing

SOLO, TEAM, CUSTOM = "SearchMission-v0", "SearchMissionTeam-v0", "PairedMission-v0"
SHORT = {"shape": (16, 16), "horizon": 6}


class DropOptions(VectorWrapper):
    def reset(self, *, seed=None, options=None):
        return self.env.reset(seed=seed)


@pytest.mark.parametrize("env_id", [SOLO, TEAM])
def test_each_test_level_is_played_once_before_any_repeats(env_id):
    result = baselines.evaluate("random", env_id, 1003, workers=1, levels="test", **SHORT)
    assert result.metrics["level"].tolist() == [*range(1000), 0, 1, 2]


@pytest.mark.parametrize(
    "options",
    [{"workers": 2}, {"wrappers": [RecordEpisodeStatistics]}, {"wrappers": [DropOptions]}],
)
def test_workers_and_wrappers_do_not_change_the_episodes(options):
    plain, other = (
        baselines.evaluate("random", SOLO, 50, 3, levels=7, **SHORT, **item)
        for item in ({}, options)
    )
    assert other.metrics["level"].tolist() == [episode % 7 for episode in range(50)]
    assert other.fingerprint == plain.fingerprint and len(set(plain.fingerprint.digests)) == 50
    np.testing.assert_array_equal(other.returns, plain.returns)


@pytest.mark.parametrize("wrappers", [[], [DropOptions]])
def test_rollout_and_a_single_env_replay_an_episode(wrappers):
    rollout = Rollout.of("random", SOLO, range(8, 11), 3, wrappers=wrappers, levels=7, **SHORT)
    env = gym.make(SOLO, levels=7, **SHORT)
    view, _ = env.reset(seed=baselines.episode_seed(3, 9), options={"level": 2})
    np.testing.assert_array_equal(rollout.observation[1], view)


def test_level_numbers_stay_exact_in_files_and_out_of_tables(tmp_path):
    run = baselines.evaluate("random", SOLO, 5, 1, **SHORT)
    levels = run.metrics["level"].tolist()
    save_results(tmp_path / "results.json", [baselines.Result.of_seeds("method", [run] * 3)])
    (method,) = baselines.load_results(tmp_path)
    assert method.metrics["level"].tolist() == levels and max(levels) > 10**13
    report.write_csv(tmp_path / "results.csv", [method])
    rows = csv.DictReader((tmp_path / "results.csv").read_text().splitlines())
    assert [int(row["level"]) for row in rows] == levels * 3
    assert all("level" not in header for _, header, _ in report.build_tables([method]))


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class CustomSettings(MissionSettings):
    moved_from: int = search_envs.setting(99, whole(0, 99), "the first level whose launch turns")


class Custom(SoloMission):
    def reset(self, rows, options=None):
        observation = super().reset(rows, options)
        turned = rows[self.metrics(rows)["level"] >= self.settings.moved_from]
        self.world.poses[turned, :, 2] ^= 1
        return observation


class StaticTargets(Custom):
    rules = SoloMission.rules._replace(motion=do_nothing)


@pytest.fixture
def evaluate_custom():
    """Return a function that registers a task, and evaluates `random` on it."""

    def evaluate_task(task=Custom, episodes=6, **settings):
        search_envs.register(CUSTOM, task=task, settings=CustomSettings)
        return baselines.evaluate("random", CUSTOM, episodes, levels="test", **SHORT | settings)

    yield evaluate_task
    unregister_user_envs()


@pytest.fixture(scope="module")
def parent():
    return baselines.evaluate("random", SOLO, 9, levels="test", **SHORT)


def test_custom_task_pairs_with_its_parent_even_if_unregistered(evaluate_custom, parent, tmp_path):
    custom = evaluate_custom()
    assert baselines.compare(custom, parent) == Estimate(0, 0)
    assert baselines.compare(custom, evaluate_custom(moved_from=50)) == Estimate(0, 0)
    save_results(tmp_path / "results.json", [custom])
    unregister_user_envs()
    (loaded,) = baselines.load_results(tmp_path)
    assert baselines.compare(parent, loaded) == Estimate(0, 0) and loaded.loss_penalty == 20


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"moved_from": 4}, "episode 4 starts with different"),
        ({"stay_weight": 3}, "differ in stay_weight"),
    ],
)
def test_custom_task_with_other_episodes_is_refused(evaluate_custom, parent, settings, reason):
    with pytest.raises(ValueError, match=f"share no episodes.*{reason}"):
        baselines.compare(evaluate_custom(**settings), parent)


def test_custom_target_motion_is_refused_despite_equal_starts(evaluate_custom, parent):
    custom = evaluate_custom(StaticTargets)
    assert custom.fingerprint.digests == parent.fingerprint.digests[:6]
    with pytest.raises(ValueError, match=r"share no episodes.*rules\.motion"):
        baselines.compare(custom, parent)
    assert baselines.compare(custom, custom) == Estimate(0, 0)
