"""The built-in CNN, and users' features extractors under `--network`."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, CombinedExtractor
from tiny_runs import SHORT, TINY, read_layer
from typer.testing import CliRunner

import baselines
import search_envs
from baselines import agents
from baselines.agents.run_directory import RunMetadata
from baselines.cli import app as bench_app
from baselines.families.family import make_problem
from train import models

SOLO = "UncertainSearch-v0"
CROP = {"observation": "map", "map_radius": 2}
CROP_OPTIONS = "--set observation=map --set map_radius=2"
MODULE_SOURCE = """
from pathlib import Path
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn

Path("imported").touch()


class Cnn(BaseFeaturesExtractor):
    def __init__(self, space, features_dim=6):
        super().__init__(space, features_dim)
        self.layers = nn.Sequential(
            nn.Conv2d(space.shape[0], 4, 3), nn.BatchNorm2d(4), nn.Flatten(),
            nn.LazyLinear(features_dim), nn.Dropout(0.1),
        )

    def forward(self, images):
        return self.layers(images)


class Other(Cnn):
    pass


class WrongSize(Cnn):
    def forward(self, images):
        return self.layers(images)[:, :2]
"""


class Dense(BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, 12)
        self.layer = torch.nn.Linear(int(np.prod(space.shape)), 12)

    def forward(self, observations):
        return self.layer(observations.flatten(1)).tanh()


@pytest.fixture
def user_module(run_command, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("mynet.py").write_text(MODULE_SOURCE)
    yield
    sys.modules.pop("mynet", None)


@pytest.mark.parametrize(
    ("env_id", "algorithm", "settings", "network"),
    [
        (SOLO, "PPO", {"observation": "map"}, None),
        (SOLO, "DQN", CROP, None),
        (SOLO, "RecurrentPPO", CROP, None),
        ("UncertainSearchCentral-v0", "A2C", CROP, None),
        ("SearchMission-v0", "PPO", CROP, None),
        (SOLO, "DQN", CROP, Dense),
        (SOLO, "PPO", {"observation": "full"}, CombinedExtractor),
        ("UncertainSearchCentral-v0", "PPO", {}, Dense),
        ("SearchAllocation-v0", "PPO", {}, Dense),
    ],
)
def test_agent_equals_trained_torch_model(make_untrained, env_id, algorithm, settings, network):
    quick = {"learning_starts": 16} if algorithm == "DQN" else {"n_steps": 4}
    (run, env, model), (_, _, fresh) = (
        make_untrained(env_id, algorithm, settings, network, **quick) for _ in range(2)
    )
    weights = models.export_actor_weights(model.learn(64))
    for name, initial in models.export_actor_weights(fresh).items():
        assert not np.array_equal(initial, weights[name]), name
    models.load_actor_weights(fresh, weights)
    agent = agents.make_agent(run, weights, make_problem(env.task), network=network)
    observation, done, state, memory = env.reset(), None, None, None
    random = np.random.default_rng(0)
    for _ in range(20):
        masks = {"action_masks": env.action_masks()} if env.task.has_masks else {}
        expected, state = fresh.predict(observation, state, done, deterministic=True, **masks)
        actions, memory = agent.predict(observation, memory, done, **masks)
        np.testing.assert_array_equal(actions, expected)
        observation, _, done, _ = env.step(random.integers(4, size=actions.shape))


@pytest.mark.parametrize("radius", [1, 4, 7, 20])
def test_numpy_cnn_features_equal_torchs(make_untrained, radius):
    run, env, model = make_untrained(settings=CROP | {"map_radius": radius})
    agent = agents.make_agent(run, models.export_actor_weights(model), make_problem(env.task))
    images = np.random.default_rng(0).integers(256, size=(3, *env.observation_space.shape))
    expected = model.policy.extract_features(torch.from_numpy(images)).detach()
    np.testing.assert_allclose(agent.extractor.extract_features(images), expected, atol=1e-4)
    assert expected.any()


def test_cnn_run_brings_its_crop(run_command, no_report):
    assert run_command(f"{SHORT} {CROP_OPTIONS} --out a").exit_code == 0
    results = [
        baselines.evaluate(policy, episodes=6, **settings)
        for policy, settings in [("a", {}), ("a", CROP), ("nominal", CROP)]
    ]
    assert results[0].returns.tolist() == results[1].returns.tolist()
    assert results[0].settings == results[2].settings
    with pytest.raises(ValueError, match=r"shape \(6, 5, 5\), with map_radius=2, not \(6, 7, 7\)"):
        baselines.make("a", search_envs.make_sb3(SOLO, observation="map", map_radius=3))


def test_user_network_trains_resumes_and_is_benchmarked(
    run_command, run_interrupted, user_module, no_report
):
    options = f"{SHORT} {CROP_OPTIONS} --hyper teacher=nominal --hyper imitation_steps=256"
    options += " --network mynet:Cnn --hyper network_parameters.features_dim=5 --seeds 2"
    output = run_interrupted(f"{options} --workers 1 --out a", 256)
    assert "--resume a --network mynet:Cnn" in output
    interrupted = read_layer("a/seed-0", "extractor.layers.0.weight")
    del sys.modules["mynet"]
    Path("imported").unlink()
    assert "name it with --network" in run_command("--resume a").output
    with pytest.raises(ValueError, match="trained with the network 'mynet:Cnn'"):
        baselines.evaluate("a/seed-0", episodes=1)
    assert not Path("imported").exists()
    assert "not mynet:Other" in run_command("--resume a --network mynet:Other").output
    assert run_command("--resume a --network mynet:Cnn --workers 1").exit_code == 0
    run = RunMetadata.read(Path("a/seed-0"))
    assert run.finished and run.network.features == 5
    assert 0 < np.abs(read_layer("a/seed-0", "extractor.layers.0.weight") - interrupted).max() < 0.1

    arguments = "run --policy a --policy nominal --network mynet:Other --network mynet:Cnn"
    result = CliRunner().invoke(bench_app, f"{arguments} --episodes 6 --workers 1 --out table")
    assert result.exit_code == 0, result.output
    expected = baselines.evaluate("a", episodes=6, network=sys.modules["mynet"].Cnn)
    assert baselines.load_results("table")[0].returns.tolist() == expected.returns.tolist()
    env = search_envs.make_sb3(SOLO, 3, **CROP)
    agent, observation = baselines.make("a/seed-0", env, network="mynet:Cnn"), env.reset()
    scores = [agent.compute_scores(observation, agent.remember(observation)) for _ in range(2)]
    np.testing.assert_array_equal(*scores)  # dropout is off

    Path("moved.py").write_text(MODULE_SOURCE.replace("0], 4, 3", "0], 4, 1"))
    with pytest.raises(ValueError, match="stored weights do not fit the network moved:Cnn"):
        baselines.evaluate("a/seed-0", episodes=1, network="moved:Cnn")


def test_teacher_trains_a_network_on_dict_observations(run_command, no_report):
    name = "stable_baselines3.common.torch_layers:CombinedExtractor"
    teacher = "--hyper teacher=nominal --hyper imitation_steps=256"
    result = run_command(f"{SHORT} --set observation=full --network {name} {teacher} --out a")
    assert result.exit_code == 0, result.output
    assert len(baselines.evaluate("a", episodes=3, network=name).returns) == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--network mynet", "network must be a subclass"),
        ("--network mynet:Path", "network must be a subclass"),
        ("--network mynet:Missing", "cannot import 'mynet:Missing'"),
        ("--network mynet:Cnn", "fails on the observation space"),
        (f"--network mynet:WrongSize {CROP_OPTIONS}", "returns shape (2, 2)"),
        (f"--network mynet:Cnn {CROP_OPTIONS} --hyper network_parameters.depth=2", "'depth'"),
        (f"--network mynet:Cnn {CROP_OPTIONS} --hyper symmetric=true", "no --network"),
        (f"--network mynet:Cnn {CROP_OPTIONS} --algo MAPPO", "MAPPO needs a flat observation"),
        ("--hyper network_parameters.depth=2", "does nothing without --network"),
    ],
)
def test_invalid_network_is_rejected_before_writing(run_command, user_module, options, message):
    result = run_command(f"{TINY} {options} --out a")
    assert message in result.output and not Path("a").exists()


def test_edited_extractor_entry_is_rejected(run_command, no_report):
    assert run_command(f"{SHORT} {CROP_OPTIONS} --out a").exit_code == 0
    metadata = json.loads(Path("a/agent.json").read_text())
    metadata["network"]["extractor"]["channels"] = [16, 32]
    Path("a/agent.json").write_text(json.dumps(metadata))
    with pytest.raises(ValueError, match=r"agent\.json is damaged"):
        baselines.evaluate("a", episodes=1)
