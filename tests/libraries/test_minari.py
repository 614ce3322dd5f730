"""`search-bench record`, read back by Minari itself."""

import minari
import numpy as np
import pytest
from env_cases import PARALLEL, get_short_settings, parametrize_all_ids
from gymnasium.vector import VectorActionWrapper, VectorWrapper
from typer.testing import CliRunner

import baselines
from baselines.benchmark.recording import record_dataset
from baselines.cli import app
from baselines.policies.assignment import PolicyAssignment
from search_envs.core.resolver import resolve_settings
from search_envs.utils.arrays import index_batch

SOLO = "UncertainSearch-v0"
SMALL = ("--set", "shape=3,5", "--set", "horizon=9", "--episodes", "3")
equal = np.testing.assert_equal


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "datasets"))
    monkeypatch.chdir(tmp_path)
    return tmp_path / "datasets"


def run_record(*arguments, fails=False):
    result = CliRunner().invoke(app, ["record", *arguments])
    assert result.exit_code == fails, result.output
    return result.output


def verify_replay(dataset_id):
    """Checks every stored value against the recovered env. Returns the data set and its notes."""
    dataset = minari.load_dataset(dataset_id)
    env = dataset.recover_environment()
    assert (env.observation_space, env.action_space) == (
        dataset.observation_space,
        dataset.action_space,
    )
    episode_metadata = list(dataset.storage.get_episode_metadata(dataset.episode_indices))
    for episode, metadata in zip(dataset, episode_metadata, strict=True):
        observation, info = env.reset(seed=metadata["seed"], options=metadata.get("options"))
        for step, action in enumerate(episode.actions):
            equal(index_batch(episode.observations, step), observation)
            equal(index_batch(episode.infos, step), info)
            observation, reward, terminated, _, info = env.step(action)
            assert (reward, terminated) == (episode.rewards[step], episode.terminations[step])
        equal(index_batch(episode.observations, -1), observation)
        assert terminated != episode.truncations[-1]
        equal({name: info[name] for name in episode.infos}, index_batch(episode.infos, -1))
        if terminated:
            assert metadata["found"] == info["found"]
    return dataset, episode_metadata


def record_with_wrappers(policy, wrappers):
    assignment = PolicyAssignment.resolve(policy, SOLO, None, get_short_settings(SOLO), wrappers)
    return record_dataset(
        [assignment], resolve_settings(SOLO, get_short_settings(SOLO)), 4, 2, "mine", "mine-v0"
    )


@parametrize_all_ids
def test_recorded_episodes_equal_evaluate_and_replay(env_id):
    settings = [
        part
        for item in get_short_settings(env_id).items()
        for part in ("--set", "{}={}".format(*item))
    ]
    run_record("--env", env_id, "--policy", "random", "--episodes", "10", *settings)
    dataset, episode_metadata = verify_replay(f"uncertain-search/{env_id}/random-v0")
    result = baselines.evaluate(
        "random", env_id, 10, seed=2, workers=1, **get_short_settings(env_id)
    )
    equal([len(episode) for episode in dataset], result.metrics["length"])
    equal([metadata["found"] for metadata in episode_metadata], result.metrics["found"])
    if env_id not in PARALLEL:
        np.testing.assert_allclose([item.rewards.sum() for item in dataset], result.get_values())


def test_recorded_episodes_of_a_level_set_play_the_levels_of_evaluate():
    env_id, settings = "SearchMission-v0", ["--set", "levels=3", "--set", "horizon=5"]
    run_record("--env", env_id, "--policy", "random", "--episodes", "5", *settings)
    _, episode_metadata = verify_replay(f"uncertain-search/{env_id}/random-v0")
    assert [metadata["level"] for metadata in episode_metadata] == [0, 1, 2, 0, 1]


@pytest.mark.parametrize("observation", ["view", "full"])
def test_requested_observation_type_is_stored_for_any_policy(observation):
    run_record(
        *SMALL, "--policy", "nominal", "--policy", "ppo", "--set", f"observation={observation}"
    )
    for policy in "nominal", "ppo":
        dataset, _ = verify_replay(f"uncertain-search/{SOLO}/{policy}-v0")
        assert isinstance(dataset[0].observations, dict) == (observation == "full")


def test_dataset_needs_no_map_file(tmp_path):
    (tmp_path / "prior.csv").write_text("1,2,3\n4,5,6\n")
    run_record(
        "--policy", "random", "--episodes", "2", "--set", "prior_map=prior.csv", "--dataset=a-v0"
    )
    (tmp_path / "prior.csv").unlink()
    assert verify_replay("a-v0")[0].recover_environment().unwrapped.task.settings.shape == (2, 3)


def test_example_replays_default_policy(load_example):
    assert "Wrote mine/bayes-v0: 3 episodes" in run_record(*SMALL, "--dataset", "mine/bayes-v0")
    recorded, rebuilt = load_example("minari_replay").replay("mine/bayes-v0")
    assert recorded == rebuilt and sum(recorded) > 0
    assert minari.list_local_datasets()["mine/bayes-v0"]["algorithm_name"] == "bayes"
    assert minari.namespace.list_local_namespaces() == ["mine"]


def test_example_replays_the_recorded_levels(load_example):
    mission = ["--env", "SearchMission-v0", "--set", "levels=test", "--episodes", "3"]
    run_record(*mission, "--policy", "lawnmower", "--dataset", "levels-v0")
    recorded, replayed = load_example("minari_replay").replay("levels-v0")
    assert recorded == replayed and sum(recorded) > 0


def test_existing_dataset_is_not_overwritten():
    for _ in range(2):
        run_record(*SMALL, "--policy", "random")
    names = [f"uncertain-search/{SOLO}/random-v{number}" for number in range(2)]
    assert list(minari.list_local_datasets()) == names
    assert "exists already" in run_record("--policy", "random", "--dataset", names[0], fails=True)
    assert minari.load_dataset(names[0]).total_episodes == 3


def test_inner_actions_and_truncations_are_stored_under_wrappers():
    class Shifted(VectorActionWrapper):
        def actions(self, actions):
            return actions + 1

    class OneStep(VectorWrapper):
        def step(self, actions):
            *before, truncated, infos = self.env.step(actions)
            return *before, ~truncated, infos

    record_with_wrappers(lambda observation: 0, [Shifted, OneStep])
    episodes = list(verify_replay("mine-v0")[0])
    assert [item.actions.tolist() for item in episodes] == [[1]] * 4
    assert any(item.truncations[0] for item in episodes)


def test_unreplayable_episodes_write_no_dataset(root):
    class Twice(VectorWrapper):
        def step(self, actions):
            self.env.step(actions)
            return self.env.step(actions)

    with pytest.raises(ValueError, match="do not replay"):
        record_with_wrappers("random", [Twice])
    assert not list(root.iterdir())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--dataset ../mine-v0", "a Minari id"),
        ("--dataset /mine/a-v0", "a Minari id"),
        ("--dataset mine", "a Minari id"),
        ("--dataset mine/data/a-v0", "no namespace"),
        ("--dataset mine-v0 --policy nominal", "one --policy"),
        ("--episodes 0", "episodes must be"),
        ("--set observation=full --set shape=300,300 --set horizon=9000", "limit is 1 GiB"),
        ("--set observation=full --set shape=300,300 --episodes 1000000", "GiB free"),
    ],
)
def test_invalid_arguments_are_rejected_before_writing(arguments, message, root):
    assert message in run_record("--policy", "random", *arguments.split(), fails=True)
    assert not list(root.glob("*"))
