"""A few episodes of every policy on every id, pinned, so that no change to one goes undetected.

`python tests/policies/test_pinned_policies.py` adds the pins that the file lacks. To change a
policy on purpose, delete its lines first, and measure the leaderboard again.
"""

import json
from pathlib import Path

import numpy as np
import pytest

import baselines
from baselines.agents import list_shipped_runs
from baselines.policies.catalog import list_policy_names
from search_envs.core.registration import ENVS
from search_envs.core.resolver import resolve_settings

PINNED = Path(__file__).with_name("pinned_policies.json")
CASES = [
    f"{env_id} {name}"
    for env_id in ENVS
    for name in list_policy_names(env_id, resolve_settings(env_id, {}))
]
CASES += [
    f"{env_id} ppo {index}" for env_id in ENVS for index in range(1, len(list_shipped_runs(env_id)))
]


def measure_case(case):
    """Return each episode's return, then the mean of the curve, which reflects reward timing."""
    env_id, name, *index = case.split()
    parameters = {"index": int(index[0])} if index else {}
    result = baselines.evaluate(name, env_id, 3, seed=2027, parameters=parameters, workers=1)
    return np.round([*result.returns, result.curve["mean"].mean()], 3).tolist()


@pytest.mark.parametrize("case", CASES)
def test_policy_results_match_pins(case):
    np.testing.assert_allclose(measure_case(case), json.loads(PINNED.read_text())[case], atol=5e-3)


if __name__ == "__main__":
    pinned = json.loads(PINNED.read_text()) if PINNED.exists() else {}
    lines = [
        f"{json.dumps(case)}: {pinned.get(case) or measure_case(case)}" for case in sorted(CASES)
    ]
    PINNED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
