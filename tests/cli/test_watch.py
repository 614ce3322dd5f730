"""The videos, figures and route files of `search-bench watch`."""

import csv
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from env_cases import PARALLEL, REGISTRATIONS, get_short_settings, parametrize_all_ids
from media_readers import compute_local_error, rasterize_figure, read_mp4
from PIL import Image
from typer.testing import CliRunner

import baselines
import search_envs
from baselines.cli import app
from baselines.rollout import Rollout
from search_envs.render.frame import draw

SMALL = {"shape": (5, 7), "horizon": 8}


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_watch(options, env_id="UncertainSearch-v0", settings=SMALL, status=0):
    arguments = ["watch", "--env", env_id, "--policy", "random", *options.split()]
    arguments += [f"--set={name}={value!r}" for name, value in settings.items()]
    result = CliRunner().invoke(app, arguments)
    assert result.exit_code == status, result.output
    return result.output


def read_steps(path):
    """Return the lines of a route file, as a list for each step."""
    lines = list(csv.DictReader(Path(path).read_text().splitlines()))
    step_count = max(int(line["step"]) for line in lines) + 1
    return [[line for line in lines if int(line["step"]) == step] for step in range(step_count)]


def parse_action(line):
    parts = [int(part) for part in line["action"].split()]
    return parts[0] if len(parts) == 1 else parts


@parametrize_all_ids
def test_video_and_figure_show_the_episode(env_id):
    settings = get_short_settings(env_id)
    rollout = Rollout.of("random", env_id, range(1), 0, **settings)
    expected = [draw(rollout.task.scene(0), "random") for _ in rollout]
    run_watch("--out a.mp4", env_id, settings)
    frames = read_mp4("a.mp4")[1]
    assert len(frames) == len(expected)
    assert compute_local_error(frames[-1], expected[-1]).mean() < 3

    path = Path("a.svg" if len(env_id) % 2 else "a.pdf")
    run_watch(f"--step 1 --out {path}", env_id, settings)
    figure = rasterize_figure(path)
    errors = [compute_local_error(figure, frame).mean() for frame in (expected[1], expected[-1])]
    assert errors[0] < 5 and errors[0] <= errors[1]


@parametrize_all_ids
def test_route_actions_reproduce_its_rewards_and_states(env_id):
    """Replay the file through the env's public interface."""
    settings = get_short_settings(env_id)
    run_watch("--episode 1", env_id, settings)
    steps, seed = read_steps("episode-random.csv"), baselines.episode_seed(0, 1)
    is_gymnasium = REGISTRATIONS[env_id].api == "gymnasium"
    make_team = search_envs.parallel_env if env_id in PARALLEL else search_envs.env
    env = (gym.make if is_gymnasium else make_team)(env_id, observation="full", **settings)
    is_mission = REGISTRATIONS[env_id].family == "mission"
    env.reset(seed=seed)
    assert all(line["action"] == line["reward"] == "" for line in steps[0])
    for index, lines in enumerate(steps[1:]):
        acting = [line for line in lines if line["action"]]
        actions = [parse_action(line) for line in acting]
        names, observations = [f"uav_{line['vehicle']}" for line in acting], []
        if is_gymnasium:
            observation, reward, is_done, _, _ = env.step(
                actions if len(actions) > 1 else actions[0]
            )
            rewards, observations = [reward] * len(acting), [observation]
        elif env_id in PARALLEL:
            by_agent, rewards, flags, _, _ = env.step(dict(zip(names, actions, strict=True)))
            rewards, observations = list(rewards.values()), list(by_agent.values())
            is_done = all(flags.values())
        else:
            assert names == [env.agent_selection]
            env.step(actions[0])
            rewards, is_done = [env.rewards[names[0]]], all(env.terminations.values())
        assert [float(line["reward"]) for line in acting] == pytest.approx(rewards)
        assert is_done == (index == len(steps) - 2)
        if env_id == "SearchAllocation-v0":
            (line,) = acting
            assert int(line["vehicle"]) == index % settings["n_agents"]
            assert divmod(actions[0], 5) == (int(line["row"]), int(line["column"]))
        if is_mission:
            for line, observation in zip(lines, observations, strict=True):
                assert int(line["altitude"]) == observation["altitudes"][int(line["vehicle"])]
                charge = observation["charge"].item() / env.unwrapped.task.settings.battery
                assert float(line["charge"]) == pytest.approx(charge)
        else:
            assert "charge" not in lines[0]


def test_route_has_the_envs_rewards_under_a_wrapper():
    settings = SMALL | {"n_targets": 20}
    run_watch("--out plain.gif", "UncertainSearchTeam-v0", settings)
    wrapper = "gymnasium.wrappers.vector:NormalizeReward"
    run_watch(f"--out wrapped.gif --wrapper {wrapper}", "UncertainSearchTeam-v0", settings)
    steps = read_steps("wrapped-random.csv")
    assert steps == read_steps("plain-random.csv")
    assert any(float(lines[0]["reward"]) for lines in steps[1:])


def test_route_marks_a_lost_vehicle(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("forward_policy.py").write_text("def act(view): return 0")
    run_watch("--policy forward_policy:act", "SearchMission-v0", {"shape": (8, 10), "battery": 4})
    lines = [line for (line,) in read_steps("episode-forward_policy-act.csv")]
    assert [line["charge"] for line in lines] == ["1", "0.75", "0.5", "0.25", "0"]
    assert [line["lost"] for line in lines] == ["0", "0", "0", "0", "1"]


def test_formats_share_a_stem_and_overwrite_nothing():
    for options in ("", "--out episode.mp4", "--step 0", "--out episode.png --policy nominal"):
        run_watch(options)
    assert {path.name for path in Path().iterdir()} == {
        *("episode.gif", "episode.mp4", "episode.pdf", "episode.png"),
        *("episode-random.csv", "episode-mp4-random.csv"),
    }
    assert "exists already" in run_watch("--out episode.pdf", status=1)
    rollout = Rollout.of("random", "UncertainSearch-v0", range(1), 0, **SMALL)
    list(rollout)
    left_half = np.split(np.array(Image.open("episode.png")), 2, axis=1)[0]
    np.testing.assert_array_equal(left_half, draw(rollout.task.scene(0), "random", 3))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--out a.webm", ".gif, .mp4"),
        ("--step 2 --out a.mp4", "--step 2 draws one step"),
        ("--step 9", "step must be"),
        ("--step -1", "step must be"),
        ("--step 0 --window", "--window writes nothing"),
        ("--out a.svg --origin 0,0 --cell-size 1", "route files"),
    ],
)
def test_invalid_options_write_nothing(options, cause):
    assert cause in run_watch(options, status=1)
    assert not list(Path().iterdir())


def test_step_after_the_last_find_is_refused():
    settings = {"shape": (1, 2), "horizon": 60, "n_targets": 1}
    length = baselines.evaluate("random", episodes=1, **settings).metrics["length"][0]
    assert f"at most {length}, where" in run_watch("--step 60", settings=settings, status=1)


def test_missing_video_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    monkeypatch.delitem(sys.modules, "search_envs.render.video", raising=False)
    assert run_watch("--out a.mp4", status=1).startswith('Error: an MP4 needs the "video" extra')
    run_watch("--out a.gif")
