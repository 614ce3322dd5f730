"""Both missions with gusts that drain the batteries at random, and a mask that stays safe."""

from dataclasses import dataclass

import numpy as np

from search_envs import register, setting
from search_envs.compiled.compiling import inlined
from search_envs.config.checks import chance, whole
from search_envs.mission import settings, task
from search_envs.mission.pieces import drain_battery, fly_on_battery
from search_envs.world import pieces, random, state


@dataclass(frozen=True, kw_only=True, eq=False)
class GustSettings(settings.MissionSettings):
    gust_drain: int = setting(2, whole(0, 1000), "the charge that a gust takes from each vehicle")
    gust_interval: int = setting(8, whole(1, 1000), "the fewest steps from one gust to the next")
    gust_probability: float = setting(0.25, chance, "the probability of a gust in any later step")

    def get_max_drain(self, step_count):  # The mask, the view and the planners read this.
        return self.gust_drain * (1 + (step_count - 1) // self.gust_interval)


@dataclass(frozen=True, kw_only=True, eq=False)
class TeamGustSettings(settings.MissionTeamSettings, GustSettings): ...


@inlined
def fly_in_gusts(world, world_index, actions):
    fly_on_battery(world, world_index, actions)
    calm_until, drain, interval, probability = world.extras
    step, key = world.episodes[world_index].step, pieces.step_key(world, world_index, state.OWN)
    if step >= calm_until[world_index] and random.uniform(key, 0) < probability:
        calm_until[world_index] = step + interval
        for agent in range(len(actions)):
            drain_battery(world, world_index, agent, drain)


class GustMixin:
    rules = task.SoloMission.rules._replace(flight=fly_in_gusts)

    def make_extras(self):
        calm_until, values = np.zeros(self.num_worlds, np.int64), self.settings
        return calm_until, values.gust_drain, values.gust_interval, values.gust_probability

    def reset(self, rows, options=None):
        self.world.extras[0][rows] = 0  # calm_until
        return super().reset(rows, options)


class GustyMission(GustMixin, task.SoloMission): ...


class GustyMissionTeam(GustMixin, task.TeamMission): ...


register("GustyMission-v0", task=GustyMission, settings=GustSettings)
register("GustyMissionTeam-v0", task=GustyMissionTeam, settings=TeamGustSettings)
