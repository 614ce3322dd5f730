"""`check_task` on user-defined tasks, with and without defects."""

from dataclasses import dataclass

import gymnasium as gym
import numpy as np
import pytest
from walk_task import Walk

import search_envs
from search_envs import Settings, register, setting
from search_envs.config.checks import whole

pytestmark = pytest.mark.usefixtures("temporary_registry")


class GlobalNoise(Walk):
    def begin(self, rows):
        self.position[rows] = np.random.default_rng().random()


class NoNoise(Walk):
    def uniform(self, rows, *shape):
        return 0.5


class KeepsStateAcrossResets(Walk):
    def begin(self, rows):
        self.position[rows] = self.position[rows] / 9 + self.uniform(rows, 1)


class LeavesObservationSpace(Walk):
    def observe(self, rows):
        return 100 + self.position[rows]


class ReturnsFloat64(Walk):
    def observe(self, rows):
        return self.position[rows].astype(np.float64)


class ReusesItsBuffer(Walk):
    def step(self):
        super().step()
        return self.position


class ResetsEveryWorld(Walk):
    def begin(self, rows):
        super().begin(self.all_rows)


class OneStepTooLong(Walk):
    def step(self):
        observations = super().step()
        self.done[:] = self.steps > self.max_steps
        return observations


class RewardsWhenDone(Walk):
    def step(self):
        observations = super().step()
        self.rewards += 1
        return observations


class HidesItsState(Walk):
    def world_arrays(self):
        return {"steps": self.steps}


class KeepsAView(Walk):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.position_view = self.position[:]

    def observe(self, rows):
        return self.position_view[rows]


class SamplesWhileRendering(Walk):
    def scene(self, row, agent=0):
        self.uniform(self.all_rows)
        return super().scene(row, agent)


@pytest.mark.parametrize(
    ("task", "message"),
    [
        (GlobalNoise, "one seed gave two different episodes"),
        (NoNoise, "all alike"),
        (KeepsStateAcrossResets, "A reset must set every array"),
        (LeavesObservationSpace, "observation 0 is outside its space"),
        (ReturnsFloat64, "it is float64"),
        (ReusesItsBuffer, "a later step changed an earlier output"),
        (ResetsEveryWorld, "only the given rows"),
        (OneStepTooLong, "still running after max_steps"),
        (RewardsWhenDone, "must get reward 0"),
        (HidesItsState, "world_arrays must give"),
        (KeepsAView, "a copy continues differently"),
        (SamplesWhileRendering, "scene changed the episode"),
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_check_task_reports_each_defect(task, message):
    register("Mine-v0", task=task)
    with pytest.raises(AssertionError, match=message):
        search_envs.check_task("Mine-v0")


class VisitedSets(Walk):
    """Keeps a mutable set per world."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.visited = np.array([set() for _ in self.all_rows])

    def begin(self, rows):
        super().begin(rows)
        for index in rows:
            self.visited[index].clear()

    def advance(self, rows, actions):
        super().advance(rows, actions)
        for index, action in zip(rows, actions, strict=True):
            self.visited[index].add(int(action))
        return [len(self.visited[index]) for index in rows], False


def test_object_array_is_restored_without_shared_objects():
    register("Mine-v0", task=VisitedSets)
    search_envs.check_task("Mine-v0")
    envs = gym.make_vec("Mine-v0", 3)
    envs.reset(seed=0)
    envs.step([0, 1, 2])
    saved = envs.snapshot(rows=0)
    envs.step([1, 2, 0])
    for _ in range(2):
        envs.restore(saved)
        assert envs.step([0, 1, 2])[1].tolist() == [1, 2, 2]
        assert envs.task.visited.tolist() == [{0}, {0, 1}, {0, 2}]


def test_check_task_leaves_local_classes_unchanged():
    @dataclass(frozen=True, kw_only=True, eq=False)
    class LocalSettings(Settings):
        length: int = setting(3, whole(1, 9), "a length")

    class LocalWalk(Walk):
        def observe(self, rows):
            return self.position[rows]

    observe = LocalWalk.observe
    register("Mine-v0", task=LocalWalk, settings=LocalSettings)
    search_envs.check_task("Mine-v0")

    @dataclass(frozen=True, kw_only=True, eq=False)
    class DerivedSettings(LocalSettings):
        width: int = setting(2, whole(1, 9), "a width")

    assert DerivedSettings().to_json() == {"observation": "view", "length": 3, "width": 2}
    assert LocalWalk.observe is observe


def test_check_task_reports_state_outside_arrays():
    class VisitedList(VisitedSets):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.visited = list(self.visited)

    register("Mine-v0", task=VisitedList)
    with pytest.raises(AssertionError, match="world_arrays must give"):
        search_envs.check_task("Mine-v0")
