"""The conversion of a task's arrays to one info per sub-env."""

import numpy as np
import pytest
from numpy.testing import assert_equal

from search_envs.adapters.infos import InfoUnbatcher, unbatch_infos


@pytest.mark.parametrize("team_size", [None, 2])
def test_unbatcher_equals_unbatch_infos_and_returns_independent_dicts(team_size):
    rng, unbatcher = np.random.default_rng(0), InfoUnbatcher(5, team_size)
    agent_shape = (5, team_size) if team_size else (5,)
    arrays = {
        "cost": np.zeros(agent_shape),
        "level": np.zeros(5, np.int64),
        "position": np.zeros((*agent_shape, 3)),
    }
    results, expected = [], []
    for step in range(30):
        for array in arrays.values():  # Tasks update their arrays in place.
            array[rng.integers(5, size=step % 3)] = rng.integers(4)
        arrays["cost"][0] = np.nan if step % 4 == 0 else 0
        values = {name: array for name, array in arrays.items() if name != "level" or step != 9}
        for info in unbatcher.unbatch(values):
            info["position"][:] = -1
            info.clear()
        results.append(unbatcher.unbatch(values))
        copies = {name: array.copy() for name, array in values.items()}
        expected.append(unbatch_infos(copies, 5, team_size))
    assert_equal(results, expected)
