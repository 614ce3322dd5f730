"""`render_targets=False`: worlds that differ only in hidden state give identical frames."""

import dataclasses
import pickle

import gymnasium as gym
import numpy as np
import pettingzoo
import pytest
from gymnasium import spaces
from numpy.testing import assert_equal

import search_envs
from search_envs.checker.scripted_env import ScriptedEnv, is_equal
from search_envs.flight.task import SoloFlight
from search_envs.render import legend, style
from search_envs.render.window import pygame
from tests.env_cases import PARALLEL, REGISTRATIONS, make_vec, parametrize_all_ids

SOLO, TEAM, MISSION = "UncertainSearch-v0", "UncertainSearchTeam-v0", "SearchMission-v0"
FLYING = [
    name for name, entry in REGISTRATIONS.items() if entry.family not in ("allocation", "recovery")
]


def render_all_modes(env, render_targets=False):
    """Return the "rgb_array" and "ansi" renderings of the unwrapped `env`."""
    env.render_targets = render_targets
    return [env._render_world(0, mode) for mode in ("rgb_array", "ansi")]


def observe_as(task, agent):
    """Return the full observation of `agent` in world 0, as independent evidence."""
    if task.turn is not None:
        return task.observe(task.all_rows, agent)
    observation = task.observe(task.all_rows)
    return {
        name: array[:, agent] if task.team_size else array for name, array in observation.items()
    }


def move_targets(task):
    """Replace the remaining targets by one target in another cell, and change the random key."""
    if hasattr(task, "worlds"):
        task.worlds.maps[0] = task.worlds.maps[0] == 0
        task.worlds.team.episodes["error"] += 1
        task.worlds.team.episodes["key"] += 1
        return
    world = task.world
    _, _, total, remaining = world.episodes[0].tolist()
    finds = world.targets[0, remaining:total].copy()
    world.targets[0, 1 : 1 + len(finds)] = finds[::-1]
    world.targets["cell"][0, 0] = world.grid.to_cells(np.array([[0, 0]]))[0]
    world.occupancy[0] = np.arange(world.occupancy.shape[1]) == world.targets["cell"][0, 0]
    world.episodes["targets"], world.episodes["at_large"] = 1 + len(finds), 1
    world.episodes["key"] += 1


@parametrize_all_ids
def test_frames_do_not_depend_on_targets(env_id):
    scripted = ScriptedEnv(env_id, observation="full")
    scripted.reset(3)
    scripted.continue_episode(7)
    env, task = scripted.env, scripted.task
    observation = observe_as(task, 0)
    hidden, revealed = render_all_modes(env), render_all_modes(env, render_targets=True)
    move_targets(task)
    assert_equal(observe_as(task, 0), observation)
    assert_equal(render_all_modes(env), hidden)
    assert not any(
        map(np.array_equal, render_all_modes(env, render_targets=True), revealed, strict=True)
    )
    assert hidden[0].shape == revealed[0].shape
    assert not (hidden[0] == style.TARGET).all(axis=2).any()
    assert "target" not in legend.list_entries(task.make_agent_scene(0))


@pytest.mark.parametrize("env_id", FLYING)
def test_frames_do_not_depend_on_true_settings(env_id):
    """The targets start in the last two rows, and stay out of every sensor's range."""
    shape, is_mission = (32, 32), REGISTRATIONS[env_id].family == "mission"
    common = {"prior_map": np.ones(shape), "starts": [(2, 2)], "observation": "full"}
    episodes = []
    for target_count, row, stay_weight, detection in [(1, 31, np.inf, 0.9), (7, 30, 1, 0.6)]:
        true_prior = np.zeros(shape)
        true_prior[row] = 1
        truth = {"prior_map": true_prior, "stay_weight": stay_weight}
        if is_mission:
            truth["sensor"] = {"detection": (detection,) * 3}
        scripted = ScriptedEnv(env_id, n_targets=target_count, truth=truth, **common)
        scripted.reset(1)
        frames = [render_all_modes(scripted.env)]
        for _ in range(3):
            scripted.step()
            frames.append(render_all_modes(scripted.env))
        revealed = render_all_modes(scripted.env, render_targets=True)
        episodes.append((observe_as(scripted.task, 0), frames, revealed))
    assert_equal(episodes[0][:2], episodes[1][:2])
    assert not is_equal(episodes[0][2], episodes[1][2])


@pytest.mark.parametrize("env_id", PARALLEL)
def test_frames_do_not_depend_on_teammates_out_of_contact(env_id):
    """The teammates take different actions in the two episodes, and every message is lost."""
    episodes = []
    for teammate_action in (0, 1):
        env = pettingzoo.make(
            "parallel",
            env_id,
            message_loss=1.0,
            reward="finder",
            observation="full",
            render_agent=1,
        )
        agents = [(8, 8, heading % 4) for heading in range(len(env.possible_agents))]
        agents[1] = (20, 20, 0)
        env.reset(seed=0, options={"agents": agents, "targets": [(7, 8), (30, 30)]})
        for _ in range(3):
            env.step(dict.fromkeys(env.agents, teammate_action) | {"uav_1": 4})
        revealed = render_all_modes(env, render_targets=True)
        episodes.append(((observe_as(env.task, 1), render_all_modes(env)), revealed))
    assert_equal(episodes[0][0], episodes[1][0])
    assert not is_equal(episodes[0][1], episodes[1][1])


def test_team_scene_has_what_the_messages_carried():
    scripted = ScriptedEnv("SearchMissionTeam-v0", message_loss=0.5, observation="full")
    scripted.reset(0)
    arrivals = set()
    for _ in range(8):
        observation = scripted.step()[0]["uav_0"]
        for index, vehicle in list(enumerate(scripted.task.make_agent_scene(0).vehicles))[1:]:
            assert (*vehicle.cell, vehicle.heading) == tuple(observation["team_poses"][index])
            assert len(vehicle.footprint) == (observation["readings"][index] >= 0).sum()
            assert len(vehicle.detections) == (observation["readings"][index] == 1).sum()
            altitude = -1 if vehicle.altitude is None else vehicle.altitude
            assert altitude == observation["altitudes"][index]
            assert (vehicle.charge, len(vehicle.trail)) == (None, 0)
            arrivals.add(observation["team_ages"][index] == 0)
    assert arrivals == {True, False}


def test_active_search_frames_do_not_depend_on_unannounced_regions():
    episodes = []
    for teammate_action in ([0, 0], [3, 5]):
        env = pettingzoo.make("aec", "ActiveSearchTeam-v0", message_loss=1.0)
        env.reset(seed=0)
        for _ in range(9):
            env.step(np.array([1, 1] if env.agent_selection == "uav_0" else teammate_action))
        episodes.append((render_all_modes(env), render_all_modes(env, render_targets=True)))
    assert_equal(episodes[0][0], episodes[1][0])
    assert not is_equal(episodes[0][1], episodes[1][1])


def test_memory_frames_show_no_belief():
    env = gym.make("UncertainSearchMemory-v0").unwrapped
    env.reset(seed=0)
    env.step(0)
    before = render_all_modes(env)
    env.task.world.counts[:, :, 0] += 9
    assert_equal(render_all_modes(env), before)


def test_own_finds_are_shown_without_the_total():
    env = gym.make(SOLO, render_mode="ansi", render_targets=False, stay_weight=np.inf)
    env.reset(seed=0, options={"agents": [(5, 5, 1)], "targets": [(5, 6), (5, 6), (9, 9)]})
    assert [env.step(0)[1] for _ in range(2)] == [2, 0]
    status, *rows, _ = env.render().splitlines()
    assert status == "step 2 of 64 · found 2"
    assert rows[5].split()[6:8] == ["*", ">"]
    assert "T" not in "".join(rows)


def render_window(env):
    env.render()
    return pygame.surfarray.array3d(env.unwrapped._window._window.get_surface()).swapaxes(0, 1)


def make_torchrl(env_id, **options):
    pytest.importorskip("torchrl")
    return search_envs.make_torchrl(env_id, 1, **options)


@pytest.mark.parametrize(
    ("make_env", "env_id", "mode", "get_frame"),
    [
        (gym.make, SOLO, "rgb_array", lambda env: env.render()),
        (gym.make, SOLO, "rgb_array_list", lambda env: env.render()[0]),
        (gym.make, SOLO, "human", render_window),
        (lambda *ids, **options: make_vec(*ids, 2, **options), SOLO, "rgb_array", None),
        (lambda *ids, **options: make_vec(*ids, 2, **options), TEAM, "rgb_array", None),
        (
            lambda *ids, **options: make_vec(*ids, 2, variants=[{}, {"horizon": 5}], **options),
            SOLO,
            "rgb_array",
            None,
        ),
        (search_envs.parallel_env, TEAM, "rgb_array", lambda env: env.render()),
        (search_envs.env, TEAM, "rgb_array", lambda env: env.render()),
        (search_envs.make_sb3, SOLO, "rgb_array", lambda env: env.get_images()[0]),
        (make_torchrl, SOLO, "rgb_array", lambda env: env.render()),
    ],
    ids=["single", "list", "human", "vec", "team", "variants", "parallel", "aec", "sb3", "torchrl"],
)
def test_every_interface_hides_targets(make_env, env_id, mode, get_frame):
    for render_targets in (True, False):
        env = make_env(env_id, render_mode=mode, render_targets=render_targets)
        env.reset()
        frame = get_frame(env) if get_frame else env.render()[0]
        assert (frame == style.TARGET).all(axis=2).any() == render_targets
        env.close()


def test_option_survives_pickling_and_changes_no_episode():
    hidden = ScriptedEnv(SOLO, render_mode="ansi", render_targets=False)
    revealed = ScriptedEnv(SOLO, render_mode="ansi")
    assert hidden.task.settings.to_json() == revealed.task.settings.to_json()
    results = [hidden.reset(0)]
    while not hidden.has_ended:
        assert pickle.loads(pickle.dumps(hidden.env)).render() == hidden.env.render()
        results.append(hidden.step())
    assert is_equal(results, revealed.run_episode(0))
    revealed.env.restore(hidden.env.snapshot())


def test_option_must_be_a_bool():
    with pytest.raises(ValueError, match=r"render_targets.*'no'"):
        gym.make(SOLO, render_targets="no")


class SecretInStatus:
    def scene(self, row, agent=0):
        return dataclasses.replace(super().scene(row, agent), status="secret")


class RevealingFlight(SecretInStatus, SoloFlight):
    pass


class RevealingTask(SecretInStatus, search_envs.NumpyTask):
    max_steps = 1

    def __init__(self, env_id, settings, num_worlds):
        super().__init__(env_id, settings, num_worlds)
        self.observation_space = spaces.Box(0, 1, (2,), np.float32)
        self.declare_actions(spaces.Discrete(2))

    def begin(self, rows):
        pass

    def advance(self, rows, actions):
        return 0, False

    def observe(self, rows):
        return np.tile(np.float32([0.25, 0.75]), (len(rows), 1))


@pytest.mark.parametrize("task", [RevealingFlight, RevealingTask])
def test_custom_scene_is_not_drawn_when_truth_is_hidden(task, temporary_registry):
    search_envs.register("Revealing-v0", task=task)
    for render_targets in (True, False):
        env = gym.make("Revealing-v0", render_mode="ansi", render_targets=render_targets)
        env.reset(seed=0)
        assert ("secret" in env.render()) == render_targets


def test_last_frame_has_whole_trail():
    env = gym.make(MISSION, observation="full", battery=400).unwrapped
    poses = [env.reset(seed=0)[0]["pose"]]
    poses += [env.step(step // 5 % 2)[0]["pose"] for step in range(160)]
    assert_equal(env.task.scene(0).vehicles[0].trail, np.array(poses)[:, :2])


def test_trail_beyond_its_limit_keeps_latest_cells(monkeypatch):
    monkeypatch.setattr("search_envs.world.state.MAX_TRAIL_LENGTH", 5)
    env = gym.make(SOLO, observation="full").unwrapped
    env.reset(seed=0)
    poses = [env.step(int(step % 3 == 0))[0]["pose"] for step in range(12)]
    assert_equal(env.task.scene(0).vehicles[0].trail, np.array(poses)[-5:, :2])
