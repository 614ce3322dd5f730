"""Level numbers in `info` and the metrics, and the reset option `level`, on every interface."""

import copy
import pickle

import gymnasium as gym
import numpy as np
import pettingzoo
import pytest
from gymnasium.vector import AutoresetMode, VectorWrapper
from gymnasium.wrappers.vector import NormalizeReward

import search_envs

SOLO, TEAM = "SearchMission-v0", "SearchMissionTeam-v0"
HOVER = 4
OWN_AREA = {"visibility": np.ones((32, 32))}


class RecordLevels(VectorWrapper):
    def step(self, actions):
        *result, infos = self.env.step(actions)
        self.levels = infos["level"].tolist()
        return *result, infos


def make_env(**settings):
    return gym.make(SOLO, observation="full", **settings).unwrapped


def generate_covers(level_numbers, **settings):
    """Return the cover of each of `level_numbers`, from a single env."""
    env = make_env(**settings)
    return np.array([env.reset(options={"level": level})[0]["cover"] for level in level_numbers])


@pytest.mark.parametrize("levels", ["train", 16, "test"])
def test_reported_level_reproduces_the_episode(levels):
    env, other_env = make_env(levels=levels), make_env(levels=levels)
    for seed in range(5):
        observation, info = env.reset(seed=seed)
        options = {"level": info["level"]}
        assert type(info["level"]) is int
        np.testing.assert_equal(other_env.reset(seed=seed, options=options), (observation, info))
        np.testing.assert_equal(other_env.state(), env.state())
        other_observation, _ = other_env.reset(seed=seed + 100, options=options)
        np.testing.assert_equal(other_observation["cover"], observation["cover"])
        assert (other_env.state() != env.state()).any()


def test_limited_sets_share_their_numbers_with_the_training_levels():
    covers = generate_covers([0, 15], levels=16)
    np.testing.assert_equal(generate_covers([0, 15]), covers)
    assert (generate_covers([0, 15], levels="test") != covers).any(axis=(1, 2)).all()


def test_every_step_reports_the_level_and_the_option_applies_once():
    env, reference_env = make_env(levels="test", horizon=3), make_env(levels="test", horizon=3)
    assert env.reset(seed=0, options={"level": 12})[1]["level"] == 12
    assert [env.step(HOVER)[-1]["level"] for _ in range(3)] == [12] * 3
    reference_env.reset(seed=0)
    np.testing.assert_equal(env.reset(), reference_env.reset())


@pytest.mark.parametrize(
    ("settings", "options", "message"),
    [
        ({"levels": "test"}, {"level": 1000}, "from 0 to 999 with levels='test', not 1000"),
        ({"levels": 16}, {"level": 16}, "from 0 to 15 with levels=16, not 16"),
        ({}, {"level": 2**53}, "level must be an integer from 0"),
        *(({}, {"level": level}, "level must be an integer") for level in (-1, 1.0, True, "3")),
        ({}, {"level": [1, 2]}, "a list of 1: one per world"),
        ({}, {"level": 3, "targets": [(99, 99)]}, "targets"),
        (OWN_AREA, {"level": 0}, "your own area, which has no levels"),
    ],
)
def test_invalid_option_changes_nothing(settings, options, message):
    env = make_env(**settings)
    env.reset(seed=0)
    reference_env = copy.deepcopy(env)
    with pytest.raises(ValueError, match=message):
        env.reset(seed=1, options=options)
    np.testing.assert_equal(env.step(HOVER), reference_env.step(HOVER))
    np.testing.assert_equal(env.reset(), reference_env.reset())


def test_level_survives_snapshots_and_pickling():
    env = make_env(levels="test")
    env.reset(options={"level": 12})
    saved, unpickled_env = env.snapshot(), pickle.loads(pickle.dumps(env))
    env.reset(options={"level": 13})
    env.restore(saved)
    assert env.step(HOVER)[-1]["level"] == unpickled_env.step(HOVER)[-1]["level"] == 12
    assert unpickled_env.reset(options={"level": 14})[1]["level"] == 14


@pytest.mark.parametrize("wrappers", [[], [NormalizeReward]])
@pytest.mark.parametrize("variants", [None, [{"n_targets": 4}, {"n_targets": 5}]])
def test_vector_env_takes_one_level_or_one_per_world(wrappers, variants):
    settings = {"levels": "test", "shape": (32, 32), "observation": "full"}
    envs = search_envs.make_team_vec(TEAM, 5, wrappers=wrappers, variants=variants, **settings)
    assert envs.reset(options={"level": 7})[1]["level"].tolist() == [7] * 5
    assert envs.reset(options={"level": np.arange(5)})[1]["level"].tolist() == [0, 1, 2, 3, 4]
    mask = np.array([False, True, False, False, True])
    envs.reset(options={"level": [None, 11, 12, None, 14], "reset_mask": mask})
    with pytest.raises(ValueError, match="not 1000"):
        envs.reset(options={"level": [5, 1000, 5, 5, 5]})
    with pytest.raises(ValueError, match="a list of 5"):
        envs.reset(options={"level": [5, 5]})
    observations, *_, infos = envs.step(np.full((5, 3), HOVER))
    assert infos["level"].tolist() == [0, 11, 2, 3, 14]
    expected = generate_covers(infos["level"], levels="test")
    np.testing.assert_equal(observations["cover"][:, 0], expected)


def test_levels_follow_worlds_to_new_variants_and_own_area_has_none():
    envs = gym.make_vec(SOLO, 4)
    envs.reset(seed=0)
    envs.set_variants([{"levels": 16}, OWN_AREA])
    assert envs.reset(options={"level": [3, None, 9, None]})[1]["level"].tolist() == [3, -1, 9, -1]


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
@pytest.mark.parametrize("env_id", [SOLO, TEAM])
def test_level_describes_the_returned_observation_across_autoresets(env_id, mode):
    make_batch = gym.make_vec if env_id == SOLO else search_envs.make_team_vec
    envs = make_batch(env_id, 2, observation="full", shape=(32, 32), horizon=2, autoreset_mode=mode)
    _, infos = envs.reset(seed=0, options={"level": [5, 6]})
    for _ in range(5):
        previous_levels = infos["level"]
        observations, _, terminated, _, infos = envs.step(np.full(envs.action_space.shape, HOVER))
        covers = observations["cover"].reshape(2, -1, 32, 32)[:, 0]
        np.testing.assert_equal(covers, generate_covers(infos["level"]))
        if terminated.all():
            np.testing.assert_equal(infos.get("final_info", infos)["level"], previous_levels)
    assert infos["level"].min() > 6


@pytest.mark.parametrize("wrappers", [[], [RecordLevels]])
@pytest.mark.parametrize("mode", AutoresetMode)
def test_running_worlds_keep_their_level_when_another_ends(mode, wrappers):
    settings = {"variants": [{"horizon": 1}, {"horizon": 5}], "wrappers": wrappers}
    envs = search_envs.make_team_vec(TEAM, 2, autoreset_mode=mode, **settings)
    envs.reset(options={"level": [5, 6]})
    *_, terminated, _, infos = envs.step(np.full((2, 3), HOVER))
    assert terminated.tolist() == [True, False]
    assert infos["_level"].all() and infos["level"][1] == 6
    assert infos.get("final_info", infos)["level"][0] == 5
    for wrapper in envs.wrappers:
        assert wrapper.levels == [5, 5, 5, 6, 6, 6]


@pytest.mark.parametrize(("env_id", "agent_count"), [(SOLO, 1), (TEAM, 3)])
def test_sb3_reports_the_ended_level_in_infos_and_the_new_one_in_reset_infos(env_id, agent_count):
    def get_levels(infos):
        return [info["level"] for info in infos]

    envs = search_envs.make_sb3(env_id, 2, horizon=2)
    expected, actions = [5] * agent_count + [6] * agent_count, np.full(envs.num_envs, HOVER)
    for options in ({"level": [5, 6]}, [{"level": level} for level in expected]):
        envs.set_options(options)
        envs.reset()
        assert get_levels(envs.reset_infos) == expected
        assert [get_levels(envs.step(actions)[-1]) for _ in range(2)] == [expected] * 2
        assert get_levels(envs.step(actions)[-1]) == get_levels(envs.reset_infos) != expected


def test_pettingzoo_reports_the_level_to_every_agent():
    env = pettingzoo.make("parallel", TEAM, levels="test")
    _, reset_infos = env.reset(options={"level": 12})
    step_infos = env.step(dict.fromkeys(env.agents, HOVER))[-1]
    assert [info["level"] for info in (*reset_infos.values(), *step_infos.values())] == [12] * 6
    aec_env = pettingzoo.make("aec", TEAM, levels="test")
    aec_env.reset(options={"level": 13})
    assert aec_env.last()[-1]["level"] == 13
