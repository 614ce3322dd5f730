"""Snapshots, pickling and reseeding of the ActiveSearch tasks."""

import joblib
import numpy as np
import pytest

from search_envs.core.factory import make_task
from search_envs.core.operations import seed_worlds, set_actions
from search_envs.core.snapshots import restore_snapshot, take_snapshot

TEAM = "ActiveSearchTeam-v0"
CASES = [
    ("ActiveSearch-v0", {}),
    ("ActiveSearchCamera-v0", {}),
    (TEAM, {"message_delay": 1.0}),
    (TEAM, {"sensor": "camera"}),
]


def make_running_task(env_id, settings, seed=1):
    task = make_task(env_id, 3, {"observation": "full", "shape": (3, 5), "budget": 14} | settings)
    seed_worlds(task, seed)
    task.reset(task.all_rows)
    run_random_steps(task, 6)
    return task


def run_random_steps(task, steps):
    rng, history = np.random.default_rng(0), []
    for _ in range(steps):
        set_actions(task, rng.integers(task.action_limits, size=task.actions.shape))
        history.append([task.step(), task.rewards.copy(), np.copy(task.turn)])
        if task.done.all():
            history.append([task.metrics(task.all_rows), task.reset(task.all_rows)])
    return history


@pytest.mark.parametrize(("env_id", "settings"), CASES)
def test_snapshot_continues_exactly_in_another_task(env_id, settings):
    task, other = make_running_task(env_id, settings), make_running_task(env_id, settings, seed=50)
    run_random_steps(other, 3)
    saved = take_snapshot(task, task.all_rows)
    expected = run_random_steps(task, 12)
    restore_snapshot(other, saved, other.all_rows)
    np.testing.assert_equal(run_random_steps(other, 12), expected)


@pytest.mark.parametrize(("env_id", "settings"), CASES)
def test_task_continues_after_joblib_round_trip(env_id, settings, tmp_path):
    task = make_running_task(env_id, settings)
    joblib.dump(task, tmp_path / "task")
    np.testing.assert_equal(
        run_random_steps(joblib.load(tmp_path / "task"), 12), run_random_steps(task, 12)
    )


@pytest.mark.parametrize(("env_id", "settings"), CASES)
def test_rekey_preserves_state_and_changes_future_noise(env_id, settings):
    task, other = make_running_task(env_id, settings), make_running_task(env_id, settings)
    rows = task.all_rows
    other.rekey(rows, np.array([7, 8, 9], np.uint64))
    np.testing.assert_equal(other.observe(rows), task.observe(rows))
    run_random_steps(task, 7)
    run_random_steps(other, 7)
    np.testing.assert_equal(other.state(rows), task.state(rows))
    teams = task.worlds.team, other.worlds.team
    same = teams[0].readings == teams[1].readings
    assert same[:, :6].all()
    assert not (same & (teams[0].readings != 0))[:, 6:].any()
    same_end = teams[0].log["end"] == teams[1].log["end"]
    assert same_end[:, :6].all()
    assert same_end[:, 6:13].any() == (env_id != TEAM)
