"""The odometry map, against maps that are drawn from the true poses and Beta counts."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from tiny_runs import SHORT

import baselines
import search_envs
from baselines import agents
from baselines.agents import odometry_map
from baselines.agents.odometry_map import EDGES, EVIDENCE, UNEXPLORED, OdometryMap
from baselines.agents.run_directory import RunMetadata
from baselines.families.family import make_problem
from train import models

SOLO, RELAY = "UncertainSearch-v0", "UncertainSearchRelay-v0"
MARGIN = 10


def read_blocks(plane, pose):
    """Return the (7, 3, 7, 3) blocks of a padded `plane` around `pose`, with the heading up."""
    row, column, heading = pose
    return np.rot90(plane[row : row + 21, column : column + 21], heading).reshape(7, 3, 7, 3)


@pytest.mark.parametrize(("env_id", "agent"), [(SOLO, 0), (RELAY, 1)])
def test_features_equal_maps_drawn_at_the_true_poses(env_id, agent):
    blocked, no_fly = np.zeros((2, 13, 22), np.bool_)
    blocked[3, 4:7], no_fly[7, 10:14] = True, True
    settings = {"blocked": blocked, "no_fly": no_fly, "n_targets": 40, "horizon": 200}
    env = search_envs.make_sb3(env_id, 1, observation="full", **settings)
    env.seed(1)
    observation, random = env.reset(), np.random.default_rng(0)
    maps = OdometryMap(observation["view"].shape[1])
    traces = np.zeros((1, *maps.trace_shape), maps.trace_dtype)
    coverage, evidence = np.zeros((2, 13 + 2 * MARGIN, 22 + 2 * MARGIN))
    is_edge_known, blocked_turn_count = np.zeros(4, np.bool_), 0
    for step in range(1, 150):
        row, column, heading = pose = observation["pose"][agent]
        if step % 8 == 0:
            coverage, evidence = np.floor(np.array([coverage, evidence]) * 235 / 256)
        a, b = observation["counts"][agent].astype(np.float64)
        window = np.s_[row + 6 : row + 15, column + 6 : column + 15]
        sensed = np.pad(np.where(blocked, 1, (b - 1).clip(0, 1)), MARGIN, constant_values=1)
        coverage[window] = np.maximum(coverage, np.round(255 * sensed))[window]
        evidence[window] = np.pad(255 * np.sqrt((a - b).clip(0, 1)) * ~blocked, MARGIN)[window]
        distances = np.array([row, 21 - column, 12 - row, column])
        is_edge_known |= distances < 4
        distances = np.where(is_edge_known, distances, 24)
        rows, columns = np.indices(coverage.shape) - MARGIN - np.reshape(pose[:2], (2, 1, 1))
        is_inside = np.all(distances >= np.array([-rows, columns, rows, -columns]).T, axis=2).T
        unexplored = read_blocks(is_inside * (1 - coverage / 255), pose).mean(axis=(1, 3))

        view = observation["view"][agent : agent + 1]
        features = maps.advance_traces(view, traces)[0]
        np.testing.assert_array_equal(features[: view.size], view[0])
        actual = features[view.size :]
        np.testing.assert_allclose(actual[UNEXPLORED], 2 * unexplored.ravel() - 1, atol=0.01)
        expected = 2 * read_blocks(evidence, pose).max(axis=(1, 3)).ravel() / 255
        np.testing.assert_allclose(actual[EVIDENCE], expected, atol=0.02)
        np.testing.assert_allclose(actual[EDGES], np.roll(distances, -heading) / 8 - 2)

        actions = random.choice(5, env.num_envs, p=[0.6, 0.15, 0.05, 0.15, 0.05])
        observation, _, dones, _ = env.step(actions)
        assert not dones.any()
        moved = observation["pose"][agent] != pose
        blocked_turn_count += moved[2] and not moved[:2].any()
    assert blocked_turn_count > 0 and is_edge_known.sum() >= 2


def test_map_does_not_alias_on_a_long_grid():
    env = gym.make(SOLO, shape=(9, 200), starts=[(4, 0, 1)], n_targets=(300, 300), horizon=180)
    view = env.reset(seed=0)[0]
    maps = OdometryMap(len(view))
    traces = np.zeros((1, *maps.trace_shape), maps.trace_dtype)
    for _ in range(150):
        unexplored = maps.advance_traces(view[np.newaxis], traces)[0, len(view) :][UNEXPLORED]
        assert unexplored.reshape(7, 7)[0, 3] == pytest.approx(1)  # 8 to 10 cells ahead
        view = env.step(0)[0]


def test_mirrored_views_give_mirrored_features():
    env = search_envs.make_sb3(RELAY, 2, shape=(12, 15))
    order, signs, _ = env.task.get_mirror()
    feature_order, feature_signs = odometry_map.extend_mirror(order, signs)
    maps, random, views = OdometryMap(len(order)), np.random.default_rng(0), env.reset()
    traces = np.zeros((2, env.num_envs, *maps.trace_shape), maps.trace_dtype)
    for _ in range(30):
        expected = maps.advance_traces(views, traces[0])[:, feature_order] * feature_signs
        np.testing.assert_allclose(
            maps.advance_traces(views[:, order] * signs, traces[1]), expected
        )
        views = env.step(random.integers(15, size=env.num_envs))[0]


def test_agent_equals_torch_across_episodes(make_untrained):
    run, env, model = make_untrained(
        RELAY, settings={"horizon": 5}, odometry_map=True, symmetric=False, sample=False
    )
    plain_env = search_envs.make_sb3(RELAY, 8, horizon=5)
    weights = models.export_actor_weights(model)
    agent = agents.make_agent(run, weights, make_problem(plain_env.task))
    env.seed(3), plain_env.seed(3)
    features, views, state = env.reset(), plain_env.reset(), None
    for _ in range(12):
        actions, state = agent.predict(views, state)
        with torch.no_grad():
            scores = model.policy.mlp_extractor.forward_actor(torch.from_numpy(features))
        assert actions.tolist() == scores.argmax(dim=1).tolist()
        features, views = env.step(actions)[0], plain_env.step(actions)[0]


def test_team_run_under_variants_controls_the_central_env(run_command, no_report):
    options = "--env UncertainSearchTeam-v0 --variant shape=9,9 --variant shape=12,12"
    assert run_command(f"{options} {SHORT} --hyper odometry_map=true --out a").exit_code == 0
    assert RunMetadata.read(Path("a")).network.extractor == odometry_map.OdometryMapSpec()
    result = baselines.evaluate("a", "UncertainSearchCentral-v0", 2, horizon=8)
    assert len(result.returns) == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--set observation=raw", 'needs observation="view", not "raw"'),
        ("--env SearchMission-v0", "has no window of Beta counts"),
        ("--env UncertainSearchCentral-v0", "controls one vehicle"),
        ("--algo DQN", "not DQN"),
    ],
)
def test_unsupported_use_is_rejected(run_command, options, message):
    assert message in run_command(f"{options} --hyper odometry_map=true").output


def test_shipped_relay_agent_finds_more_than_bayes():
    agent, planner = (baselines.evaluate(name, RELAY, 60, seed=1) for name in ("ppo", "bayes"))
    lead = baselines.compare(agent, planner)
    assert lead.mean > lead.margin
