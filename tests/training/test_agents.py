"""The NumPy agents, against the torch models that they were exported from."""

import json
import subprocess
import sys

import numpy as np
import pytest
import torch

import baselines
from baselines import agents
from baselines.agents.run_directory import WEIGHTS_FILE, read_arrays, write_arrays
from baselines.families.family import make_problem
from search_envs.core.factory import make_task
from search_envs.core.operations import seed_worlds
from search_envs.core.registration import ENVS
from train import models


@pytest.fixture
def save_agent(make_untrained, tmp_path):
    def save_untrained(*arguments, **overrides):
        run, env, model = make_untrained(*arguments, **overrides)
        run.save(tmp_path)
        write_arrays(tmp_path / WEIGHTS_FILE, models.export_actor_weights(model))
        return env, model

    return save_untrained


def reset_task(env_id, world_count=1, **settings):
    task = make_task(env_id, world_count, settings)
    seed_worlds(task, 3)
    return make_problem(task), task.reset(task.all_rows)


@pytest.mark.parametrize(
    ("env_id", "algorithm"),
    [
        *[(env_id, "PPO") for env_id in ENVS if env_id != "UncertainSearchMemory-v0"],
        *[("UncertainSearch-v0", name) for name in ("A2C", "DQN", "RecurrentPPO")],
        ("ActiveSearchCamera-v0", "DQN"),
        ("ActiveSearch-v0", "RecurrentPPO"),
    ],
)
def test_numpy_actions_equal_torch_actions(save_agent, tmp_path, env_id, algorithm):
    env, model = save_agent(env_id, algorithm, odometry_map=False)  # it has its own test
    agent = agents.load_agent(tmp_path, make_problem(env.task))
    agent.sample = False
    observation, done, state, memory, seen = env.reset(), None, None, None, set()
    random = np.random.default_rng(0)
    for _ in range(70):  # past the end of an episode
        masks = {"action_masks": env.action_masks()} if env.task.has_masks else {}
        expected, state = model.predict(observation, state, done, deterministic=True, **masks)
        actions, memory = agent.predict(observation, memory, done)
        assert actions.shape == expected.shape
        if agent.network.architecture.action_features:  # torch may round ties apart
            scores = agent.compute_scores(observation, memory)
            offsets = np.cumsum([0, *agent.layout.action_sizes[:-1]])
            actual_indices, expected_indices = (
                choices.reshape(len(scores), -1) + offsets for choices in (actions, expected)
            )
            gaps = np.take_along_axis(scores, actual_indices, 1) - np.take_along_axis(
                scores, expected_indices, 1
            )
            assert np.abs(gaps).max() < 1e-5
        else:
            np.testing.assert_array_equal(actions, expected)
        seen.add(actions.tobytes())
        random_actions = random.integers(env.task.action_limits.astype(int), size=actions.shape)
        observation, _, done, _ = env.step(random_actions)
    assert len(seen) > 3


@pytest.mark.parametrize("env_id", ["SearchAllocation-v0", "ActiveSearch-v0"])
def test_shared_scores_equal_torch_on_another_grid(save_agent, tmp_path, env_id):
    _, model = save_agent(env_id)
    problem, views = reset_task(env_id, 5, shape=(7, 12))
    agent = agents.load_agent(tmp_path, problem)
    expected = model.policy.mlp_extractor.forward_actor(torch.from_numpy(views)).detach()
    np.testing.assert_allclose(
        agent.compute_scores(views, agent.remember(views)), expected, atol=1e-4
    )


@pytest.mark.parametrize("sample", [False, True])
def test_agent_obeys_action_masks(save_agent, tmp_path, sample):
    env, _ = save_agent("SearchAllocation-v0", sample=sample)
    agent = agents.load_agent(tmp_path, make_problem(env.task))
    observation = env.reset()
    for _ in range(30):
        actions, _ = agent.predict(observation)
        assert env.action_masks()[np.arange(env.num_envs), actions].all()
        observation = env.step(actions)[0]


def test_team_agent_runs_on_central_env_of_any_size(save_agent, tmp_path):
    save_agent("UncertainSearchTeam-v0")
    problem, views = reset_task("UncertainSearchCentral-v0", 6, n_agents=7, observation="full")
    together, _ = agents.load_agent(tmp_path, problem).predict(views)
    alone = agents.load_agent(tmp_path, reset_task("UncertainSearchTeam-v0", n_agents=2)[0])
    assert together.ravel().tolist() == alone.predict(views["view"].reshape(42, -1))[0].tolist()


@pytest.mark.parametrize("env_id", ["UncertainSearch-v0", "SearchAllocation-v0"])
def test_scores_do_not_depend_on_the_batch(save_agent, tmp_path, env_id):
    save_agent(env_id)
    problem, views = reset_task(env_id, 101)
    agent = agents.load_agent(tmp_path, problem)
    together = agent.compute_scores(views, agent.remember(views))
    alone = [agent.compute_scores(view[None], agent.remember(view[None]))[0] for view in views]
    np.testing.assert_array_equal(together, alone)


def test_a_sampling_agent_follows_the_softmax(save_agent, tmp_path):
    _, model = save_agent(sample=True)
    problem, view = reset_task("UncertainSearch-v0")
    probabilities = model.policy.mlp_extractor.forward_actor(torch.from_numpy(view)).softmax(1)[0]
    actions, _ = agents.load_agent(tmp_path, problem).predict(view.repeat(20_000, axis=0))
    assert np.bincount(actions, minlength=5) / 20_000 == pytest.approx(
        probabilities.tolist(), abs=0.015
    )


def test_an_agent_runs_without_torch(save_agent, tmp_path):
    save_agent()
    here = baselines.evaluate(tmp_path, episodes=5, seed=1).returns.tolist()
    script = (
        "import sys; sys.modules['torch'] = None; import baselines;"
        "print(baselines.evaluate(sys.argv[1], episodes=5, seed=1).returns.tolist())"
    )
    assert json.loads(subprocess.check_output([sys.executable, "-c", script, tmp_path])) == here


def make_metadata_edit(**changes):
    def apply_damage(directory):
        path = directory / "agent.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | changes))

    return apply_damage


def make_bias_edit(bias):
    def apply_damage(directory):
        np.savez(
            directory / WEIGHTS_FILE,
            **read_arrays(directory / WEIGHTS_FILE) | {"layers.0.bias": bias},
        )

    return apply_damage


def make_truncation(name):
    return lambda directory: (directory / name).write_bytes((directory / name).read_bytes()[:500])


@pytest.mark.parametrize(
    ("apply_damage", "message"),
    [
        (lambda directory: (directory / "agent.json").unlink(), "not a run directory"),
        (lambda directory: (directory / WEIGHTS_FILE).unlink(), "weights.npz is missing"),
        (make_truncation("agent.json"), "agent.json is not JSON"),
        (make_truncation(WEIGHTS_FILE), "weights.npz is damaged"),
        (make_metadata_edit(version=3), "version 3"),
        (make_metadata_edit(network={"features": 179}), "agent.json is damaged"),
        (make_metadata_edit(sample="no"), "agent.json is damaged"),
        (make_bias_edit(np.zeros(3)), "does not hold the network"),
        (make_bias_edit(np.full(16, np.nan)), "finite"),
        (make_bias_edit(np.array([None] * 16)), "weights.npz is damaged"),  # would need unpickling
    ],
)
def test_damaged_run_directory_is_rejected(save_agent, tmp_path, apply_damage, message):
    env, _ = save_agent()
    apply_damage(tmp_path)
    with pytest.raises(ValueError, match=message):
        agents.load_agent(tmp_path, make_problem(env.task))


@pytest.mark.parametrize("env_id", ["UncertainSearchTeam-v0", "SearchAllocation-v0"])
def test_agent_for_another_env_is_rejected(save_agent, tmp_path, env_id):
    save_agent()
    with pytest.raises(ValueError, match=f"on UncertainSearch-v0, and does not fit {env_id}"):
        agents.load_agent(tmp_path, reset_task(env_id)[0])


def test_shipped_agents_are_found_by_env_and_index(make_untrained, tmp_path, monkeypatch):
    monkeypatch.setattr(agents, "SHIPPED_DIRECTORY", tmp_path)
    run, env, model = make_untrained()
    problem = make_problem(env.task)
    with pytest.raises(ValueError, match="no trained agent ships"):
        agents.load_shipped_agent(problem)
    for seed in range(2):
        directory = tmp_path / "solo" / f"seed-{seed}"
        run.model_copy(update={"sample": bool(seed)}).save(directory)
        write_arrays(directory / WEIGHTS_FILE, models.export_actor_weights(model))
    assert [agents.load_shipped_agent(problem, index).sample for index in range(2)] == [False, True]
    with pytest.raises(ValueError, match="index must be"):
        agents.load_shipped_agent(problem, 2)
