"""Evaluate an agent with a spatial memory, with that memory intact and cleared every 8 steps.

python examples/spatial_memory_ablation.py ppo  # or a run directory
"""

import sys

import gymnasium as gym

import baselines

ENV_ID = "UncertainSearchMemory-v0"
CLEAR_INTERVAL = 8


class ClearedMemory:
    """Acts as `agent` does, but erases its traces every `CLEAR_INTERVAL` steps."""

    def __init__(self, agent):
        self.agent = agent

    def predict(self, observation, state=None):
        """Return the actions, and the next state: the step count and the agent's memory."""
        step, memory = state or (0, None)
        if memory is not None and step % CLEAR_INTERVAL == 0:
            memory["traces"][...] = 0
        actions, memory = self.agent.predict(observation, memory)
        return actions, (step + 1, memory)


if __name__ == "__main__":
    agent = baselines.make(sys.argv[1], gym.make(ENV_ID))
    for label, policy in (("intact", agent), ("cleared", ClearedMemory(agent))):
        print(label, baselines.evaluate(policy, ENV_ID, workers=1).estimate())
