"""A task in plain NumPy: walk along a road to a beacon, guided by its noisy signal.

python examples/numpy_task.py
"""

from dataclasses import dataclass

import numpy as np
from gymnasium import spaces

import baselines
import search_envs
from search_envs import NumpyTask, Settings, setting
from search_envs.config.checks import number, whole


@dataclass(frozen=True, kw_only=True, eq=False)
class BeaconSettings(Settings):
    length: int = setting(20, whole(2, 1000), "the cells of the road")
    noise: float = setting(0.3, number(0), "the standard deviation of the signal")


class Beacon(NumpyTask):
    """Walk along a road to a beacon."""

    def __init__(self, env_id, settings, num_worlds):
        super().__init__(env_id, settings, num_worlds)
        self.observation_space = spaces.Box(-1, 1, (2,), np.float32)
        self.declare_actions(spaces.Discrete(2))  # left, right
        self.walker = np.zeros(num_worlds, int)
        self.beacon = np.zeros(num_worlds, int)
        self.signal = np.zeros(num_worlds)

    @property
    def max_steps(self):
        return self.settings.length

    def begin(self, rows):
        length = self.settings.length
        self.walker[rows] = self.integers(rows, length)
        self.beacon[rows] = (self.walker[rows] + 1 + self.integers(rows, length - 1)) % length
        self.measure_signal(rows)

    def advance(self, rows, actions):
        self.walker[rows] = (self.walker[rows] + 2 * actions - 1).clip(0, self.settings.length - 1)
        self.measure_signal(rows)
        found = self.walker[rows] == self.beacon[rows]
        return found, found  # the reward, and whether the episode ends

    def measure_signal(self, rows):
        offset = (self.beacon[rows] - self.walker[rows]) / self.settings.length
        self.signal[rows] = (offset + self.settings.noise * self.normal(rows)).clip(-1, 1)

    def observe(self, rows):
        position = self.walker[rows] / self.settings.length
        return np.stack([position, self.signal[rows]], axis=1, dtype=np.float32)

    def metrics(self, rows):
        return {"is_success": self.walker[rows] == self.beacon[rows]}


search_envs.register("Beacon-v0", task=Beacon, settings=BeaconSettings)


def follow_the_signal(observation):
    return int(observation[1] > 0)


if __name__ == "__main__":
    search_envs.check_task("Beacon-v0")
    result = baselines.evaluate(follow_the_signal, "Beacon-v0", episodes=1000)
    print(f"Share of beacons found: {result.estimate()}")
