import csv
import itertools
import math

import numpy as np
import pytest
import torch
from benchmarl.algorithms import MappoConfig, QmixConfig
from env_cases import PARALLEL, get_short_settings
from gymnasium import spaces

import search_envs
from search_envs.adapters.benchmarl import SearchTask

both = pytest.mark.parametrize("algorithm", [MappoConfig, QmixConfig])


class Dials(search_envs.NumpyTask):
    """Two agents set two dials each. Only the first dial's 0 and the second's 1 are masked."""

    observation_space = spaces.Box(0, 9, (1,))
    has_masks = True
    max_steps = 4

    def __init__(self, env_id, settings, num_worlds):
        super().__init__(env_id, settings, num_worlds)
        self.declare_actions(spaces.MultiDiscrete([2, 3]), team_size=2)

    def begin(self, rows):
        pass

    def advance(self, rows, actions):
        return actions @ [10, 1], False

    def observe(self, rows):
        return np.tile(self.steps[rows, None, None], (1, 2, 1)).astype(np.float32)

    def action_masks(self, rows):
        return np.tile([False, True, True, False, True], (len(rows), 2, 1))


search_envs.register("Dials-v0", task=Dials, api="parallel")


def read_curve(experiment, name):
    (file,) = experiment.folder_name.glob(f"*/scalars/{name}.csv")
    return [float(value) for _, value in csv.reader(file.read_text().splitlines())]


@both
@pytest.mark.parametrize("env_id", PARALLEL)
def test_experiment_runs_on_every_team(load_example, env_id, algorithm):
    task = SearchTask(env_id, **get_short_settings(env_id))
    experiment = load_example("benchmarl_team").run(algorithm, task, iterations=2, num_envs=2)
    assert experiment.total_frames == 256 and math.isfinite(experiment.mean_return)
    assert [type(item).__name__ for item in experiment.logger.loggers] == ["CSVLogger"]
    assert max(read_curve(experiment, "collection_metrics_found")) > 0


@both
def test_experiment_improves_return(load_example, algorithm):
    task = SearchTask(horizon=16)
    experiment = load_example("benchmarl_team").run(algorithm, task, iterations=10, num_envs=32)
    found = read_curve(experiment, "collection_metrics_found")
    np.testing.assert_allclose(
        found, read_curve(experiment, "collection_reward_episode_reward_mean"), rtol=1e-5
    )
    assert found[-1] > 1.2 * found[0]


def test_multi_discrete_action_is_flattened_with_masks():
    env = SearchTask("Dials-v0").get_env_fun(6, False, 0, "cpu")()
    step = env.reset().set(env.action_key, torch.arange(6).unsqueeze(1).expand(6, 2))
    dials = list(itertools.product(range(2), range(3)))
    allowed = [first != 0 and second != 1 for first, second in dials]
    assert step["agents", "action_mask"][0, 0].tolist() == allowed
    expected_rewards = env.step(step)["next", "agents", "reward"][:, 0, 0]
    assert expected_rewards.tolist() == [10 * first + second for first, second in dials]


@both
def test_learners_obey_masks(load_example, algorithm):
    experiment = load_example("benchmarl_team").run(
        algorithm, SearchTask("Dials-v0"), 1, num_envs=2
    )
    assert set(experiment.replay_buffers["agents"][:]["agents", "action"].unique().tolist()) == {
        3,
        5,
    }


def test_frames_render_and_single_agent_ids_are_rejected():
    task = SearchTask()
    env = task.get_env_fun(2, False, 0, "cpu")()
    assert task.render_callback(None, env, env.reset()).std() > 0
    with pytest.raises(ValueError, match=r"gym\.make"):
        SearchTask("UncertainSearch-v0")
