"""The planners of the environment that keeps no belief."""

from typing import Any

from baselines import flight
from baselines.episodes.progress import EpisodeProgress, read_dict_progress
from baselines.families.family import Family
from baselines.flight.lawnmower import Lawnmower
from baselines.flight.oracle import Oracle
from baselines.memory import counting
from baselines.memory.bayes import Bayes
from baselines.planner import Random
from search_envs.utils.arrays import Observation
from search_envs.world import raw


def _read_progress(settings: Any, batch: Observation) -> EpisodeProgress | None:
    if settings.observation == "view":
        return EpisodeProgress(batch[:, raw.TIME_LEFT.start])
    return read_dict_progress(settings, batch)


FAMILY = Family(
    planners={
        "random": Random,
        "lawnmower": Lawnmower,
        **counting.PLANNERS,
        "bayes": Bayes,
        "oracle": Oracle,
    },
    default_planners=("random", "lawnmower", "nominal", "robust", "oracle"),
    slow_planners=("worst-case", "mbf", "forecast-mbf", "forecast-robust", "spats"),
    reference_planners=("random", "lawnmower", "nominal"),
    read_progress=_read_progress,
    ablation_settings=flight.FAMILY.ablation_settings,
    shipped_agents={"UncertainSearchMemory-v0": "memory"},
    raw_observation="view",
    unsaturated_ids=("UncertainSearchMemory-v0",),
)
