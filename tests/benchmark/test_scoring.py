"""What an evaluation scores: the task's own rewards, under any wrappers and their statistics."""

import shutil

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.wrappers.vector import NormalizeObservation, NormalizeReward
from typer.testing import CliRunner

import baselines
import search_envs
from baselines import agents
from baselines.agents.run_directory import WEIGHTS_FILE, RunMetadata, read_arrays, write_arrays
from baselines.benchmark.estimates import Estimate
from baselines.cli import app
from baselines.rollout import Rollout
from search_envs.compiled.compiling import inlined
from search_envs.flight.task import SoloFlight, TeamFlight

SOLO, TEAM = "UncertainSearch-v0", "UncertainSearchTeam-v0"
SMALL = {"shape": (5, 7), "horizon": 12, "n_targets": (1, 4)}
USER_ID = "Scored-v0"

pytestmark = pytest.mark.usefixtures("temporary_registry")


@pytest.mark.parametrize("env_id", [SOLO, TEAM])
@pytest.mark.parametrize(("episodes", "workers"), [(3, 1), (50, 1), (50, 2)])
def test_normalize_reward_changes_no_score(env_id, episodes, workers):
    plain = baselines.evaluate("nominal", env_id, 50, 1, workers=1, **SMALL)
    wrapped = baselines.evaluate(
        "nominal", env_id, episodes, 1, wrappers=[NormalizeReward], workers=workers, **SMALL
    )
    assert wrapped.returns.any()
    assert wrapped.returns.tolist() == plain.metrics["found"][:episodes].tolist()
    assert baselines.compare(wrapped, plain) == Estimate(0, 0)


@inlined
def assign_step_penalty(world, world_index, rewards):
    for agent in range(len(rewards)):
        rewards[agent] = -1


def test_team_return_is_the_reward_of_a_custom_piece():
    class PenalizedTeam(TeamFlight):
        rules = TeamFlight.rules._replace(reward=assign_step_penalty)

    search_envs.register(USER_ID, task=PenalizedTeam)
    result = baselines.evaluate("random", USER_ID, 12, 1, n_agents=2, **SMALL)
    assert result.metrics["found"].any() and not result.counts_finds
    assert result.returns.tolist() == (-result.metrics["length"]).tolist()


@pytest.mark.parametrize("name", ["return", "length", "first_find"])
def test_metric_with_a_reserved_name_is_refused(name):
    class ExtraMetric(SoloFlight):
        def metrics(self, rows):
            return super().metrics(rows) | {name: np.zeros(len(rows))}

    search_envs.register(USER_ID, task=ExtraMetric)
    with pytest.raises(ValueError, match=f"'{name}'"):
        baselines.evaluate("random", USER_ID, 2, 1, **SMALL)


def write_normalized_run(path, env_id, mean):
    """Copy a shipped agent as if trained under `NormalizeObservation`, with a variance of 4."""
    shutil.copytree(agents.list_shipped_runs(env_id)[0], path)
    changes = {
        "wrappers": ("gymnasium.wrappers.vector:NormalizeObservation",),
        "has_wrapper_statistics": True,
    }
    RunMetadata.read(path).model_copy(update=changes).save(path)
    shape = search_envs.make_sb3(env_id).observation_space.shape
    fields = {
        "mean": np.full(shape, mean, np.float32),
        "var": np.full(shape, 4, np.float32),
        "count": np.array(10.0),
    }
    statistics = {f"NormalizeObservation.0.obs_rms.{key}": value for key, value in fields.items()}
    write_arrays(path / WEIGHTS_FILE, read_arrays(path / WEIGHTS_FILE), statistics)
    return path


def test_evaluation_restores_and_freezes_the_statistics_of_a_run(tmp_path):
    run = write_normalized_run(tmp_path / "run", SOLO, mean=0.25)
    rollout = Rollout.of(run, SOLO, range(3), 1, wrappers=[NormalizeObservation])
    for _ in rollout:
        views = rollout.task.observe(rollout.task.all_rows)
        np.testing.assert_allclose(rollout.observation, (views - 0.25) / 2, atol=1e-6)
    for workers in (1, 2):
        result = baselines.evaluate(
            run, SOLO, 12, 1, wrappers=[NormalizeObservation], workers=workers
        )
        assert result.returns[:3].tolist() == rollout.returns().tolist()


@pytest.mark.parametrize(
    "make_envs",
    [
        lambda: NormalizeObservation(gym.make_vec(SOLO, 2)),
        lambda: search_envs.make_sb3(SOLO, 2, wrappers=[NormalizeObservation]),
    ],
    ids=["gymnasium", "sb3"],
)
def test_make_restores_and_freezes_the_statistics_of_a_run(make_envs, tmp_path):
    envs = make_envs()
    baselines.make(write_normalized_run(tmp_path / "run", SOLO, mean=0.25), envs)
    envs.reset()
    task = envs.unwrapped.task
    for _ in range(3):
        observations = envs.step(np.zeros(2, int))[0]
        np.testing.assert_allclose(
            observations, (task.observe(task.all_rows) - 0.25) / 2, atol=1e-6
        )


def test_team_of_runs_with_different_statistics_is_refused(tmp_path):
    team = [write_normalized_run(tmp_path / f"run-{mean}", TEAM, mean) for mean in (0, 1)]
    with pytest.raises(ValueError, match="different values of NormalizeObservation"):
        baselines.evaluate(team, TEAM, 2, wrappers=[NormalizeObservation], n_agents=2)


def test_sb3_model_is_evaluated_with_the_statistics_of_its_env(tmp_path):
    from stable_baselines3 import A2C

    envs = search_envs.make_sb3(SOLO, 2, wrappers=[NormalizeObservation, NormalizeReward])
    model = A2C("MlpPolicy", envs, seed=0, n_steps=10, device="cpu").learn(40)
    moments = envs.wrappers[0].obs_rms
    rollout = Rollout.of(model, SOLO, range(2), 1, wrappers=[NormalizeObservation])
    rollout.step()
    views = rollout.task.observe(rollout.task.all_rows)
    expected = (views - moments.mean) / np.sqrt(moments.var + 1e-8)
    np.testing.assert_allclose(rollout.observation, expected, rtol=1e-5)
    assert envs.wrappers[0].update_running_mean  # training can continue
    model.save(tmp_path / "model")
    with pytest.raises(ValueError, match="statistics of NormalizeObservation"):
        baselines.evaluate(A2C.load(tmp_path / "model"), SOLO, 2, wrappers=[NormalizeObservation])


def test_record_accepts_a_directory_of_seeds_and_labels_unfinished_runs(tmp_path, monkeypatch):
    minari = pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "datasets"))
    monkeypatch.chdir(tmp_path)
    for index, directory in enumerate(agents.list_shipped_runs(SOLO)[:2]):
        run = shutil.copytree(directory, tmp_path / f"method/seed-{index}")
    changes = {"steps": 4096, "hyperparameters": {"steps": 10**5}}
    RunMetadata.read(run).model_copy(update=changes).save(run)
    for policy, note in [("method/seed-1", "4,096 of 100,000 steps"), ("method", "1 of 2 runs")]:
        dataset_id = f"{policy.replace('/', '-')}-v0"
        arguments = ["record", "--policy", policy, "--episodes", "3", "--dataset", dataset_id]
        result = CliRunner().invoke(app, arguments)
        assert result.exit_code == 0, result.output
        dataset = minari.load_dataset(dataset_id)
        assert dataset.storage.metadata["algorithm_name"] == f"{policy} (unfinished: {note})"
        expected = baselines.evaluate(policy, SOLO, 3, seed=2).get_values_by_run()
        assert [episode.rewards.sum() for episode in dataset] == expected.ravel().tolist()
    metadata = dataset.storage.get_episode_metadata(dataset.episode_indices)
    assert [entry["run_index"] for entry in metadata] == [0, 0, 0, 1, 1, 1]
