"""MAPPO: a critic that reads the env's state, and an actor that does not."""

from pathlib import Path

import numpy as np
import pytest
import torch

import baselines
from baselines.agents.run_directory import RunMetadata, read_arrays

TEAMS = ["UncertainSearchTeam-v0", "ActiveSearchTeam-v0"]


@pytest.mark.parametrize("env_id", TEAMS)
def test_the_critic_sees_the_state_and_the_actor_cannot(make_untrained, env_id):
    _, env, model = make_untrained(env_id, "MAPPO", n_steps=4)
    inputs = torch.from_numpy(env.reset()).requires_grad_()
    scores, values = model.policy.mlp_extractor(inputs)
    from_scores, from_values = (
        torch.autograd.grad(item.sum(), inputs)[0] for item in (scores, values)
    )
    state = slice(-env.state_size, None)
    assert from_values[:, state].any() and from_scores.any() and not from_scores[:, state].any()
    poisoned = inputs.detach().clone()
    poisoned[:, state] = torch.nan
    assert torch.equal(model.policy.mlp_extractor.forward_actor(poisoned), scores)


def test_agents_receive_current_state_of_their_world(make_untrained):
    _, env, _ = make_untrained(TEAMS[0], "MAPPO", {"horizon": 2, "n_agents": 3})
    task = env.unwrapped.task
    env.reset()
    for _ in range(3):  # past the end of an episode
        inputs = env.step(np.zeros(env.num_envs, int))[0].reshape(task.num_worlds, 3, -1)
        views, states = np.split(inputs, [-env.state_size], axis=2)
        assert np.array_equal(views, task.observe(task.all_rows))
        assert (states == task.state(task.all_rows)[:, np.newaxis]).all()


def test_mappo_learns_a_small_team_task_and_stores_the_actor_alone(run_command, no_report):
    task = "--set shape=10,10 --set n_agents=2 --set n_targets=8 --set horizon=16 --set reward=team"
    small = "--hyper num_envs=32 --hyper batch_size=512 --hyper hidden=[32]"
    result = run_command(f"--env {TEAMS[0]} --algo mappo {task} {small} --steps 80000 --out a")
    assert result.exit_code == 0, result.output
    run = RunMetadata.read(Path("a"))
    stored = {name: array.shape for name, array in read_arrays(Path("a/weights.npz")).items()}
    assert stored == run.network.get_weight_shapes() and run.network.features == 230
    found = [
        baselines.evaluate(item, TEAMS[0], 200, seed=1, **run.settings).returns.mean()
        for item in ("a", "random")
    ]
    assert found[0] > 2 * found[1]
