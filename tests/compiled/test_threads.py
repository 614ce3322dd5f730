"""A batch gives the same results on any number of threads."""

import numpy as np
import pytest

import search_envs
from search_envs.compiled.threads import run_in_threads
from search_envs.core.registration import ENVS


@pytest.mark.parametrize("env_id", ENVS)
@pytest.mark.parametrize("observation", ["view", "full"])
def test_results_do_not_depend_on_thread_count(env_id, observation):
    one, three = (
        search_envs.make_sb3(env_id, 29, threads=n, observation=observation) for n in (1, 3)
    )
    one.seed(0), three.seed(0), one.action_space.seed(0)
    np.testing.assert_equal(one.reset(), three.reset())
    for _ in range(70):  # past the end of an episode
        actions = np.array([one.action_space.sample() for _ in range(one.num_envs)])
        np.testing.assert_equal(one.step(actions)[:3], three.step(actions)[:3])


@pytest.mark.parametrize(("size", "threads"), [(1, 1), (2, 2), (5, 3), (1000, 2), (1001, 7)])
def test_each_item_is_processed_once(size, threads):
    visits = []
    run_in_threads(lambda first, last: visits.extend(range(first, last)), size, threads)
    assert sorted(visits) == list(range(size))
