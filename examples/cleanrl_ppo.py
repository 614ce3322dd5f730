"""PPO in one file, in the style of CleanRL, for any id with one discrete action.

python examples/cleanrl_ppo.py --env-id UncertainSearch-v0 --total-timesteps 2000000
"""

import argparse
from collections import deque
from dataclasses import dataclass, fields

import gymnasium as gym
import numpy as np
import torch
from torch import nn
from torch.distributions import Categorical

import baselines
import search_envs  # noqa: F401


@dataclass
class Args:
    env_id: str = "UncertainSearch-v0"
    seed: int = 1
    total_timesteps: int = 2_000_000
    num_envs: int = 256
    num_steps: int = 16
    """Steps of each env between updates."""
    learning_rate: float = 2e-3
    """It falls linearly to zero."""
    gamma: float = 0.95
    gae_lambda: float = 0.8
    update_epochs: int = 2
    num_minibatches: int = 8
    clip_coef: float = 0.2
    ent_coef: float = 0.01
    vf_coef: float = 0.5
    max_grad_norm: float = 0.5


def make_mlp(inputs, outputs, last_gain):
    layers = [nn.Linear(inputs, 64), nn.Linear(64, 64), nn.Linear(64, outputs)]
    for layer, gain in zip(layers, [2**0.5, 2**0.5, last_gain], strict=True):
        nn.init.orthogonal_(layer.weight, gain)
        nn.init.zeros_(layer.bias)
    return nn.Sequential(layers[0], nn.Tanh(), layers[1], nn.Tanh(), layers[2])


class Agent(nn.Module):
    def __init__(self, envs):
        super().__init__()
        size = gym.spaces.flatdim(envs.single_observation_space)
        self.actor = make_mlp(size, int(envs.single_action_space.n), last_gain=0.01)
        self.critic = make_mlp(size, 1, last_gain=1)

    def value(self, obs):
        return self.critic(obs.flatten(1)).squeeze(1)

    def policy(self, obs, mask):
        logits = self.actor(obs.flatten(1)).masked_fill(~mask, -1e8)
        return Categorical(logits=logits, validate_args=False)

    @torch.no_grad()
    def predict(self, observation, action_masks=True):
        """Stable-Baselines3's convention, which `baselines.evaluate` understands."""
        policy = self.policy(torch.as_tensor(observation).float(), torch.as_tensor(action_masks))
        return policy.mode.numpy(), None


def train(args, **settings):
    torch.manual_seed(args.seed)
    # An ended row restarts within the step, so every stored step is a real one. An episode's
    # horizon is part of the task and ends it as `terminated`, so there is nothing to bootstrap.
    envs = gym.make_vec(args.env_id, args.num_envs, autoreset_mode="SameStep", **settings)
    if not isinstance(envs.single_action_space, gym.spaces.Discrete):
        raise ValueError(f"{args.env_id} does not have one discrete action")
    agent = Agent(envs)
    optimizer = torch.optim.Adam(agent.parameters(), args.learning_rate, eps=1e-5)

    steps = (args.num_steps, args.num_envs)
    obs = torch.zeros(steps + envs.single_observation_space.shape)
    masks = torch.ones((*steps, envs.single_action_space.n), dtype=torch.bool)
    actions = torch.zeros(steps, dtype=torch.long)
    logprobs, values, rewards, dones, advantages = torch.zeros(5, *steps)
    running_returns, last_returns = np.zeros(args.num_envs), deque(maxlen=1000)

    next_obs, infos = envs.reset(seed=args.seed)
    iterations = max(args.total_timesteps // rewards.numel(), 1)
    for iteration in range(iterations):
        optimizer.param_groups[0]["lr"] = args.learning_rate * (1 - iteration / iterations)

        with torch.no_grad():
            for t in range(args.num_steps):
                obs[t] = torch.from_numpy(next_obs)
                if "action_mask" in infos:
                    masks[t] = torch.from_numpy(infos["action_mask"])
                policy = agent.policy(obs[t], masks[t])
                actions[t] = policy.sample()
                logprobs[t], values[t] = policy.log_prob(actions[t]), agent.value(obs[t])
                next_obs, reward, terminated, truncated, infos = envs.step(actions[t].numpy())
                done = terminated | truncated
                rewards[t], dones[t] = torch.from_numpy(reward), torch.from_numpy(done)
                running_returns += reward
                last_returns.extend(running_returns[done])
                running_returns[done] = 0

            # Generalised advantage estimation
            next_value, advantage = agent.value(torch.from_numpy(next_obs).float()), 0
            for t in reversed(range(args.num_steps)):
                discount = args.gamma * (1 - dones[t])
                error = rewards[t] + discount * next_value - values[t]
                advantages[t] = advantage = error + discount * args.gae_lambda * advantage
                next_value = values[t]

        batch = [
            tensor.flatten(0, 1) for tensor in (obs, masks, actions, logprobs, values, advantages)
        ]
        for _ in range(args.update_epochs):
            for indices in torch.randperm(rewards.numel()).chunk(args.num_minibatches):
                observation, mask, action, old_logprob, old_value, advantage_batch = (
                    tensor[indices] for tensor in batch
                )
                value_loss = (
                    agent.value(observation) - (old_value + advantage_batch)
                ).square().mean() / 2
                policy = agent.policy(observation, mask)
                ratio = (policy.log_prob(action) - old_logprob).exp()
                clipped = ratio.clamp(1 - args.clip_coef, 1 + args.clip_coef)
                advantage_batch = (advantage_batch - advantage_batch.mean()) / (
                    advantage_batch.std() + 1e-8
                )
                policy_loss = -torch.min(ratio * advantage_batch, clipped * advantage_batch).mean()
                entropy = policy.entropy().mean()

                optimizer.zero_grad()
                (policy_loss + args.vf_coef * value_loss - args.ent_coef * entropy).backward()
                nn.utils.clip_grad_norm_(agent.parameters(), args.max_grad_norm)
                optimizer.step()

        if last_returns and iteration % 20 == 19:
            print(f"step {(iteration + 1) * rewards.numel():,}: return {np.mean(last_returns):.2f}")
    return agent


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for field in fields(Args):
        flag = f"--{field.name.replace('_', '-')}"
        parser.add_argument(flag, type=field.type, default=field.default, help="%(default)s")
    args = Args(**vars(parser.parse_args()))
    for name, policy in ("PPO", train(args)), ("random", "random"):
        print(f"{name}: {baselines.evaluate(policy, args.env_id, workers=1).estimate()}")
