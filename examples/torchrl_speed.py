"""How fast `make_torchrl` steps a team, as a fraction of `make_team_vec`'s speed, on one core.

python examples/torchrl_speed.py
"""

import statistics
import time

import torch

import search_envs

TEAM = "UncertainSearchTeam-v0"


def share_of_speed(num_envs=256, steps=128, rounds=5, **settings):
    """Return the median speed ratio, in CPU time, over rounds with equal steps and resets."""
    arrays = search_envs.make_team_vec(TEAM, num_envs, threads=1, **settings)
    env = search_envs.make_torchrl(TEAM, num_envs, threads=1, **settings)
    arrays.reset(seed=0)
    env.set_seed(0)
    step, ratios = env.reset(), []
    for _ in range(1 + rounds):
        actions = env.full_action_spec[env.action_key].rand([steps])
        start = time.process_time()
        for action in actions.numpy():
            arrays.step(action)
        middle = time.process_time()
        for action in actions:
            _, step = env.step_and_maybe_reset(step.set(env.action_key, action))
        ratios.append((middle - start) / (time.process_time() - middle))
    return statistics.median(ratios[1:])  # the first round loads the kernels


if __name__ == "__main__":
    torch.set_num_threads(1)
    print(f"Default settings: {share_of_speed():.2f}")
    print(f"With one target, so that worlds end at odd times: {share_of_speed(n_targets=1):.2f}")
