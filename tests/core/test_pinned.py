"""A short episode of each id, pinned. If one changes, the id needs a new version.

`python tests/core/test_pinned.py` adds the ids that the file lacks, and changes no others.
"""

import json
from pathlib import Path

import numpy as np
import pytest

from search_envs.core.factory import make_task
from search_envs.core.operations import seed_worlds, set_actions
from search_envs.core.registration import ENVS

PINNED = Path(__file__).with_name("pinned.json")


def compute_checksum(array):
    """Return a position-weighted sum, so that order matters."""
    return float(np.cos(np.arange(array.size)) @ array.ravel().astype(float))


def record_trajectory(env_id):
    """Return each output's checksums at intervals through one episode and into the next."""
    task = make_task(env_id, 2, {"observation": "full"})
    seed_worlds(task, [2027, 2028])
    observation, reward_sum, checkpoints = task.reset(task.all_rows), 0.0, []
    for step in range(task.max_steps + 8):
        if step % 10 == 0 or task.done.all():
            parts = observation | {"state": task.state(task.all_rows), "paid": np.array(reward_sum)}
            checkpoints.append(
                {name: round(compute_checksum(part), 4) for name, part in parts.items()}
            )
        if task.done.all():
            task.reset(task.all_rows)
        numbers = 7919 * (step + 1) ** 2 // 13 + 31 * np.arange(task.actions.size) * step // 7
        set_actions(task, numbers.reshape(task.actions.shape) % task.action_limits.astype(int))
        observation = task.step()
        reward_sum += task.rewards.sum()
    return {
        name: [checkpoint[name] for checkpoint in checkpoints] for name in sorted(checkpoints[0])
    }


@pytest.mark.parametrize("env_id", ENVS)
def test_trajectory_matches_pinned_values(env_id):
    expected, rollout = json.loads(PINNED.read_text())[env_id], record_trajectory(env_id)
    assert rollout.keys() == expected.keys()
    for name in expected:
        np.testing.assert_allclose(rollout[name], expected[name], atol=2e-3, err_msg=name)


if __name__ == "__main__":
    pinned = json.loads(PINNED.read_text()) if PINNED.exists() else {}
    pinned |= {env_id: record_trajectory(env_id) for env_id in ENVS if env_id not in pinned}
    lines = [f"{json.dumps(env_id)}: {json.dumps(parts)}" for env_id, parts in pinned.items()]
    PINNED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
