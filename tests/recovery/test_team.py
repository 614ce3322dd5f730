"""Turn order, message loss and message delay in ActiveSearchTeam-v0."""

import numpy as np
import pettingzoo
import pytest
from pettingzoo.test import api_test, seed_test

from search_envs.core.factory import make_task
from search_envs.core.operations import seed_worlds, set_actions

TEAM = "ActiveSearchTeam-v0"


def iterate_turns(world_count=1, **settings):
    """Yield the task and the observation before each step. Step t measures region t."""
    task = make_task(TEAM, world_count, {"observation": "full", "shape": (3, 6)} | settings)
    seed_worlds(task, 5)
    observation = task.reset(task.all_rows)
    for step in range(task.max_steps):
        yield task, observation
        set_actions(task, task.regions.to_actions(np.full(world_count, step)))
        observation = task.step()


def list_valid_entries(observation, part="regions"):
    return sorted(observation[part][0][observation[part][0] >= 0].tolist())


def test_equal_durations_deliver_all_but_last_round():
    for step, (task, observation) in enumerate(iterate_turns(duration_spread=0, message_loss=0)):
        assert task.turn[0] == step % 4
        assert list_valid_entries(observation) == list(range(step - 3))
        assert list_valid_entries(observation, "announced") == list(range(max(step - 3, 0), step))
        assert observation["serial"][0, 0] == step
    assert list_valid_entries(task.observe_pooled(task.all_rows)) == list(range(64))
    assert task.metrics(task.all_rows)["elapsed"] == 16


def test_first_agent_to_finish_acts_next():
    order, active_entries = [], {}
    for step, (task, observation) in enumerate(
        iterate_turns(n_agents=3, duration_spread=0.9, message_loss=0)
    ):
        ends, now = task.worlds.team.log["end"][0], task.worlds.team.episodes["time"][0]
        if step >= 3:
            assert task.turn[0] == min(
                active_entries, key=lambda agent: ends[active_entries[agent]]
            )
            assert now == ends[active_entries[task.turn[0]]]
        assert list_valid_entries(observation) == np.flatnonzero(ends[:step] <= now).tolist()
        active_entries[task.turn[0]] = step
        order.append(task.turn[0])
    assert (np.diff(order) == 0).any()
    durations = [np.diff(ends[np.equal(order, agent)], prepend=0) for agent in range(3)]
    assert 0.1 <= np.hstack(durations).min() < 0.4 and 1.6 < np.hstack(durations).max() <= 1.9


@pytest.mark.parametrize("loss", [0.3, 1.0])
def test_messages_are_lost_at_the_set_rate(loss):
    *_, (task, observation) = iterate_turns(
        200, n_agents=2, duration_spread=0, message_loss=loss, budget=22
    )
    senders = np.where(observation["serials"] >= 0, observation["serials"] % 2, -1)
    assert ((senders == 1).sum(axis=1) == 10).all()  # its own
    assert (senders == 0).sum() / 2000 == pytest.approx(1 - loss, abs=0.03)
    assert (observation["announced"][:, 0] == 20).mean() == pytest.approx(1 - loss, abs=0.1)
    assert (task.observe_pooled(task.all_rows)["regions"] >= 0).all()


def test_delays_are_exponential():
    settings = {"n_agents": 2, "duration_spread": 0, "message_loss": 0, "message_delay": 2}
    *_, (_, observation) = iterate_turns(1000, budget=12, **settings)
    for age, region in enumerate([8, 6, 4, 2]):
        arrived = (observation["regions"] == region).any(axis=1).mean()
        assert arrived == pytest.approx(1 - np.exp(-age / 2), abs=0.05)


def test_announce_false_sends_no_announcements():
    assert not any(
        list_valid_entries(observation, "announced")
        for _, observation in iterate_turns(announce=False)
    )


def test_agent_estimate_uses_only_received_readings():
    *_, (task, observation) = iterate_turns(sensor="camera", message_loss=0.7, shape=(8, 16))
    seen = task.regions.masks(np.array(list_valid_entries(observation))).any(axis=0)
    assert ((observation["estimate"][0] != np.float32(4 / 128)) == seen).all()
    pooled = task.observe_pooled(task.all_rows)["estimate"][0]
    assert (pooled[~seen] != np.float32(4 / 128)).any()


def test_every_agent_receives_team_reward():
    env = pettingzoo.make("aec", TEAM, n_agents=3, budget=20)
    env.reset(seed=2)
    first_error = env.unwrapped.task.worlds.team.episodes["error"].item()
    returns = dict.fromkeys(env.agents, 0.0)
    for agent in env.agent_iter():
        _, reward, ended, _, info = env.last()
        returns[agent] += reward
        env.step(None if ended else env.action_space(agent).sample())
    assert list(returns.values()) == pytest.approx([first_error - info["error"]] * 3)


def test_max_cycles_truncates():
    env = pettingzoo.make("aec", TEAM, n_agents=3, max_cycles=2)
    env.reset(seed=2)
    for _ in range(6):
        assert not any(env.truncations.values())
        env.step([0, 0])
    assert all(env.truncations.values()) and not any(env.terminations.values())


@pytest.mark.parametrize("settings", [{"sensor": "camera"}, {"n_agents": 9, "budget": 5}])
def test_pettingzoo_checks_pass_with_non_default_settings(settings):
    api_test(pettingzoo.make("aec", TEAM, **settings), num_cycles=30)
    seed_test(lambda: pettingzoo.make("aec", TEAM, **settings), num_cycles=30)
