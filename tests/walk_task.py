"""A minimal user-defined task for tests to extend."""

import numpy as np
from gymnasium import spaces

from search_envs import NumpyTask


class Walk(NumpyTask):
    """Drift along a line."""

    max_steps = 6

    def __init__(self, env_id, settings, num_worlds):
        super().__init__(env_id, settings, num_worlds)
        self.observation_space = spaces.Box(-20, 20, (1,), np.float32)
        self.declare_actions(spaces.Discrete(3))
        self.moves = np.array([-1, 0, 1])
        self.position = np.zeros((num_worlds, 1), np.float32)

    def begin(self, rows):
        self.position[rows] = self.uniform(rows, 1)

    def advance(self, rows, actions):
        self.position[rows, 0] += self.moves[actions] + self.uniform(rows)
        return self.position[rows, 0], False

    def observe(self, rows):
        return self.position[rows]
