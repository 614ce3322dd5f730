"""Independent PPO with shared weights for a team, built from TorchRL's parts.

python examples/torchrl_team.py
"""

import torch
from tensordict.nn import TensorDictModule
from torchrl.envs import RewardSum
from torchrl.modules import MLP, ProbabilisticActor
from torchrl.objectives import ClipPPOLoss

import search_envs

OBSERVATION = ("agents", "observation")


def train(iterations=40, num_envs=64, seed=0, **settings):
    """Return the team's mean return in each iteration."""
    torch.manual_seed(seed)
    env = search_envs.make_torchrl("UncertainSearchTeam-v0", num_envs, **settings)
    env = env.append_transform(RewardSum(reset_keys=["_reset"]))
    env.set_seed(seed)

    def make_network(outputs, name):
        mlp = MLP(env.observation_spec[OBSERVATION].shape[-1], outputs, num_cells=[64, 64])
        return TensorDictModule(mlp, [OBSERVATION], [("agents", name)])

    policy = ProbabilisticActor(
        make_network(env.full_action_spec[env.action_key].space.n, "logits"),
        in_keys={"logits": ("agents", "logits")},
        out_keys=[env.action_key],
        distribution_class=torch.distributions.Categorical,
        return_log_prob=True,
    )
    loss = ClipPPOLoss(
        policy,
        make_network(1, "state_value"),
        normalize_advantage=True,
        normalize_advantage_exclude_dims=[-2],
    )
    per_agent = {name: ("agents", name) for name in ("action", "reward", "done", "terminated")}
    loss.set_keys(value=("agents", "state_value"), **per_agent)
    loss.make_value_estimator(gamma=0.95, lmbda=0.8)
    optimizer = torch.optim.Adam(loss.parameters(), 2e-3)

    returns = []
    for _ in range(iterations):
        with torch.no_grad():
            batch = env.rollout(env.worlds.task.max_steps, policy, break_when_any_done=False)
            after = batch["next"]
            for name in "done", "terminated":  # a team ends as one, and GAE wants it per agent
                after["agents", name] = after[name].unsqueeze(-1).expand_as(after[env.reward_key])
            loss.value_estimator(batch, params=loss.critic_network_params)
        returns.append(after["agents", "episode_reward"][after["agents", "done"]].mean().item())
        steps = batch.reshape(-1)
        for indices in torch.randperm(len(steps)).chunk(16):
            losses = loss(steps[indices])
            optimizer.zero_grad()
            (losses["loss_objective"] + losses["loss_critic"] + losses["loss_entropy"]).backward()
            optimizer.step()
    return returns


if __name__ == "__main__":
    print("Targets found per episode:", [round(value, 2) for value in train()[::4]])
