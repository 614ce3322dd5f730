"""One value per team: the mean of its agents' values."""

import numpy as np
import pytest
import torch

RELAY, TEAM = "UncertainSearchRelay-v0", "UncertainSearchTeam-v0"


@pytest.mark.parametrize("algorithm", ["PPO", "MAPPO"])
def test_minibatches_reproduce_the_team_values_of_the_rollout(make_untrained, algorithm):
    settings = {"n_agents": 3, "n_scouts": 1, "horizon": 5}
    _, _, model = make_untrained(
        RELAY, algorithm, settings, team_critic=True, symmetric=False, n_steps=8
    )
    model.train = lambda: None
    model.learn(8 * 8 * 3)
    buffer = model.rollout_buffer
    with torch.no_grad():
        observations = torch.from_numpy(buffer.observations).flatten(0, 1)
        own_values = model.policy.mlp_extractor(observations)[1].numpy().reshape(8, 8, 3)
        assert np.ptp(own_values, axis=2).min() > 0
        expected = own_values.mean(axis=2).repeat(3, axis=1)
        np.testing.assert_allclose(buffer.values, expected, atol=1e-5)
        assert model.batch_size == 33  # raised from 32 to whole teams
        for batch in buffer.get(model.batch_size):
            values = model.policy.evaluate_actions(batch.observations, batch.actions)[0]
            np.testing.assert_allclose(values.ravel(), batch.old_values, atol=1e-5)


def test_team_critic_changes_the_weights(train_tiny):
    runs = [
        train_tiny(
            TEAM, {"team_critic": flag}, output_directory=str(flag), reward="team", horizon=5
        )
        for flag in (False, True)
    ]
    first, second = (np.load(run / "weights.npz")["layers.0.weight"] for run in runs)
    assert np.isfinite(second).all() and not np.array_equal(first, second)


@pytest.mark.parametrize(
    ("env_id", "algorithm"),
    [("UncertainSearch-v0", "PPO"), (TEAM, "PPO"), (RELAY, "RecurrentPPO")],
)
def test_team_critic_needs_a_shared_reward(make_untrained, env_id, algorithm):
    with pytest.raises(ValueError, match="team_critic is for PPO and MAPPO on a parallel team"):
        make_untrained(env_id, algorithm, team_critic=True)
