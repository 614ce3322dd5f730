"""The spatial memory, against maps that are written and rotated in plain NumPy."""

import json
import runpy
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from tiny_runs import SHORT

import baselines
import search_envs
from baselines import agents
from baselines.agents import spatial_memory
from baselines.agents.run_directory import RunMetadata
from baselines.agents.spatial_memory import SpatialMemorySpec, TraceMap
from baselines.families.family import make_problem
from search_envs.core.factory import make_task
from search_envs.core.operations import seed_worlds
from search_envs.world import raw
from train import models

MEMORY, TEAM = "UncertainSearchMemory-v0", "UncertainSearchTeam-v0"
MARGIN = 10


def read_reference_windows(maps, pose):
    """Return the fine and coarse windows of `maps` (rows, columns, 6) around `pose`."""
    row, column, heading = pose
    padded = np.pad(maps, [(MARGIN, MARGIN), (MARGIN, MARGIN), (0, 0)])
    square = np.rot90(padded[row : row + 21, column : column + 21], heading)
    blocks = square.reshape(7, 3, 7, 3, 6)
    coarse = np.dstack([blocks.max(axis=(1, 3))[..., :2], blocks.mean(axis=(1, 3))[..., 2:]])
    return square[5:14, 6:15].reshape(-1, 6), coarse.reshape(-1, 6)


@pytest.mark.parametrize(
    ("env_id", "observation_type"), [(MEMORY, "view"), (TEAM, "raw")], ids=["solo", "team"]
)
def test_windows_equal_reference(env_id, observation_type):
    blocked, no_fly = np.zeros((2, 11, 17), np.bool_)
    blocked[3, 4:9], no_fly[7, 10:14] = True, True
    settings = {"blocked": blocked, "no_fly": no_fly, "n_targets": 30}
    task, full_task = (
        make_task(env_id, 1, settings | {"observation": name})
        for name in (observation_type, "full")
    )
    for item in (task, full_task):
        seed_worlds(item, 1)
    observation, full = (item.reset(item.all_rows) for item in (task, full_task))
    trace_map, random = TraceMap(task.settings), np.random.default_rng(0)
    traces, maps = np.zeros((1, *trace_map.trace_shape), np.float32), np.zeros((11, 17, 6))
    maps[..., 5] = 1 - blocked - 2 * no_fly
    for _ in range(60):
        if env_id == TEAM:  # the third agent's knowledge, in its order of the vehicles
            observation, order = observation[:, 2], [2, 3, 0, 1]
            poses, readings, ages = (
                full[name][0, 2][order] for name in ("team_poses", "readings", "team_ages")
            )
        else:
            poses, readings, ages = full["pose"], full["readings"], [0]
        maps[..., :5] *= spatial_memory.DECAY_RATES
        for pose, values, age in zip(poses, readings, ages, strict=True):
            if age == 0:
                maps[pose[0], pose[1], [0, 1, 4]] = 0, 0, 1
                cells = pose[:2] + task.settings.sensors[0].taps(pose[2])[:, :2]
                maps[*cells[values == 1].T, 0:2] += 1
                maps[*cells[values == 0].T, 2:4] += 1
        windows = trace_map.advance_traces(observation, traces)
        fine, coarse = read_reference_windows(maps, poses[0])
        np.testing.assert_allclose(windows["fine"][0], fine, atol=1e-4)
        np.testing.assert_allclose(windows["coarse"][0], coarse, atol=1e-4)
        assert windows["status"][0, 5] == observation[0, raw.TIME_LEFT.start]
        task.actions[...] = full_task.actions[...] = random.integers(5, size=task.actions.shape)
        observation, full = task.step(), full_task.step()
    assert maps[..., 1].max() > 1


def test_invalid_observations_stay_in_bounds():
    trace_map = TraceMap(make_task(MEMORY, 1, {}).settings)
    storage = np.zeros((6, *trace_map.trace_shape), np.float32)
    observations = np.float32([[np.nan], [1e30], [-1e30], [1]]).repeat(113, axis=1)
    trace_map.advance_traces(observations, storage[1:5])
    assert not storage[[0, 5]].any()
    with pytest.raises(ValueError, match="49 or more"):
        trace_map.advance_traces(observations[:, :20], storage[1:5])


def test_mirrored_episode_gives_mirrored_scores(make_untrained):
    run, env, model = make_untrained(MEMORY, n_steps=8, steps=1024)
    assert run.hyperparameters["symmetric"] and run.network.extractor == SpatialMemorySpec()
    initial = models.export_actor_weights(model)["extractor.fine_weight"].copy()
    weights = models.export_actor_weights(model.learn(1024))
    assert np.abs(weights["extractor.fine_weight"] - initial).max() > 1e-3
    agent = agents.make_agent(run, weights, make_problem(env.task))
    taps = env.task.settings.sensors[0].taps(0)[:, :2].tolist()
    order = np.arange(113)
    order[[1, 3, 10, 12]] = 3, 1, 12, 10  # right and left; east and west
    order[14:49] = [14 + taps.index([row, -column]) for row, column in taps]
    single, random = gym.make(MEMORY), np.random.default_rng(0)
    observation = single.reset(seed=0)[0]
    memory = agent.remember(np.zeros((2, 113)))
    for _ in range(40):
        pair = np.stack([observation, observation[order]])
        pair[1, 8] = 1 - pair[1, 8]  # the column
        scores, mirrored = agent.compute_scores(pair, memory)
        np.testing.assert_allclose(mirrored[[0, 3, 2, 1, 4]], scores, atol=1e-4)
        observation = single.step(random.integers(5))[0]
    assert abs(scores[1] - scores[3]) > 1e-3


@pytest.mark.parametrize(
    ("env_id", "settings"), [(MEMORY, {}), (TEAM, {"observation": "raw"})], ids=["solo", "team"]
)
def test_numpy_agent_equals_torch_across_episodes(make_untrained, env_id, settings):
    settings = settings | {"horizon": 9}
    run, env, model = make_untrained(
        env_id, settings=settings, spatial_memory=True, symmetric=False
    )
    raw_env = search_envs.make_sb3(env_id, 8, **run.settings)
    agent = agents.make_agent(run, models.export_actor_weights(model), make_problem(raw_env.task))
    env.seed(3), raw_env.seed(3)
    windows, observation, state, seen = env.reset(), raw_env.reset(), None, set()
    for _ in range(30):
        actions, state = agent.predict(observation, state)
        assert actions.tolist() == model.predict(windows, deterministic=True)[0].tolist()
        seen.add(actions.tobytes())
        moves = np.random.default_rng(len(seen)).integers(5, size=len(actions))
        windows, observation = env.step(moves)[0], raw_env.step(moves)[0]
    assert len(seen) > 3


def test_final_windows_belong_to_the_ended_episode(make_untrained):
    short, long = (make_untrained(MEMORY, settings={"horizon": steps})[1] for steps in (3, 4))
    short.reset(), long.reset()
    for _ in range(3):
        infos, windows = short.step(np.zeros(8, int))[3], long.step(np.zeros(8, int))[0]
    torch.testing.assert_close(infos[5]["terminal_observation"]["fine"], windows["fine"][5])


def test_stored_agent_runs_without_torch_on_another_grid(run_command, no_report):
    teacher = "--hyper teacher=nominal --hyper imitation_steps=256"
    assert run_command(f"--env {MEMORY} {SHORT} {teacher} --out a").exit_code == 0
    call = f"baselines.evaluate('a', '{MEMORY}', 5, shape=(9, 12)).returns.tolist()"
    script = f"import sys; sys.modules['torch'] = None; import baselines; print({call})"
    expected = baselines.evaluate("a", MEMORY, 5, shape=(9, 12)).returns.tolist()
    assert json.loads(subprocess.check_output([sys.executable, "-c", script])) == expected
    envs = gym.make_vec(MEMORY, 2, variants=[{"shape": (9, 9)}, {"shape": (12, 12)}])
    with pytest.raises(ValueError, match="the worlds differ in shape"):
        baselines.make("a", envs)


def test_short_run_exceeds_bayes_with_a_memory_of_eight_steps(run_command, no_report):
    options = "--steps 100000 --hyper num_envs=64 --hyper batch_size=256"
    assert run_command(f"--env {MEMORY} {options} --out a").exit_code == 0
    assert baselines.evaluate("a", MEMORY, 100, seed=1).returns.mean() > 8.5  # bayes(window=8): 8.4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", 'needs observation="raw", not "view"'),
        ("--env SearchMission-v0 --set observation=raw", "no raw readings of a fixed sensor"),
        ("--env UncertainSearchTeamHard-v0 --set observation=raw", "footprints differ"),
        ("--env UncertainSearchCentral-v0 --set observation=raw", "controls one vehicle"),
        (f"--env {MEMORY} --algo MAPPO", "not MAPPO"),
        (f"--env {MEMORY} --variant shape=9,9 --variant shape=12,12", "differ in shape"),
    ],
)
def test_unsupported_use_is_rejected(run_command, options, message):
    assert message in run_command(f"{options} --hyper spatial_memory=true").output


def test_preset_omits_the_memory_where_it_does_not_fit(run_command, no_report):
    variants = "--variant shape=9,9 --variant shape=12,12"
    assert run_command(f"--env {MEMORY} {SHORT} {variants} --out a").exit_code == 0
    assert RunMetadata.read(Path("a")).network.extractor is None


def test_ablation_example_clears_the_traces(make_untrained):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples/spatial_memory_ablation.py"))
    run, env, model = make_untrained(MEMORY)
    agent = agents.make_agent(run, models.export_actor_weights(model), make_problem(env.task))
    policy, single = example["ClearedMemory"](agent), gym.make(MEMORY)
    observation, state, visits = single.reset(seed=0)[0], None, []
    for _ in range(17):
        _, state = policy.predict(observation, state)
        visits.append(np.count_nonzero(state[1]["traces"][..., spatial_memory.VISITS]))
        observation = single.step(1)[0]
    assert visits[::8] == [1, 1, 1] and min(visits[7::8]) > 1


def test_shipped_agent_loses_a_quarter_of_its_finds_when_cleared():
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples/spatial_memory_ablation.py"))
    agent = baselines.make("ppo", gym.make(MEMORY))
    intact, cleared = (
        baselines.evaluate(policy, MEMORY, 40, seed=1, workers=1).returns.mean()
        for policy in (agent, example["ClearedMemory"](agent))
    )
    assert cleared < 0.75 * intact
