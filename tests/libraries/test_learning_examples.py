"""The examples that train do learn, on small worlds and in a few seconds."""

import numpy as np
import pytest

import baselines


@pytest.mark.parametrize(
    ("env_id", "settings"),
    [
        ("UncertainSearch-v0", {"shape": (6, 8), "horizon": 16}),
        ("SearchAllocation-v0", {"shape": (2, 3), "n_targets": 2, "n_agents": 2, "rounds": 2}),
    ],
)
def test_cleanrl_ppo_outperforms_random(load_example, env_id, settings):
    ppo = load_example("cleanrl_ppo")
    agent = ppo.train(ppo.Args(env_id, total_timesteps=50_000, num_envs=64), **settings)
    learned, random = (
        baselines.evaluate(policy, env_id, 500, workers=1, **settings).get_values()
        for policy in (agent, "random")
    )
    gain = learned - random
    assert gain.mean() > 3 * gain.std() / np.sqrt(len(gain))


def test_torchrl_team_example_improves(load_example):
    returns = load_example("torchrl_team").train(iterations=12, horizon=12)
    assert np.mean(returns[-3:]) > 1.2 * returns[0]
