"""The planners of the missions."""

from typing import Any

from baselines import flight
from baselines.episodes.progress import EpisodeProgress, read_flight_progress
from baselines.episodes.step_metrics import update_first_find
from baselines.families.family import Family
from baselines.mission import losses, planners
from baselines.mission.bayes import Bayes
from baselines.mission.navigator import MissionNavigator
from search_envs.mission import view
from search_envs.utils.arrays import Observation
from search_envs.world.sensors import count_max_taps


def _read_progress(settings: Any, batch: Observation) -> EpisodeProgress | None:
    match settings.observation:
        case "view":
            return EpisodeProgress(batch[:, view.TIME_LEFT.start])
        case "raw":
            start = view.get_flight_raw_start(count_max_taps(settings))
            return read_flight_progress(settings, batch[:, start:])
    return read_flight_progress(settings, batch)


FAMILY = Family(
    planners={
        "random": planners.SafeRandom,
        "lawnmower": planners.Lawnmower,
        "nominal": planners.Nominal,
        "robust": planners.Robust,
        "forecast-mbf": planners.ForecastMbf,
        "spats": planners.Spats,
        "bayes": Bayes,
        "oracle": planners.Oracle,
    },
    default_planners=("random", "lawnmower", "nominal", "robust", "bayes", "oracle"),
    reference_planners=("random", "nominal", "bayes"),
    shipped_agents={"SearchMission-v0": "mission", "SearchMissionTeam-v0": "mission-team"},
    read_action_masks=view.decode_action_masks,
    read_progress=_read_progress,
    navigator=MissionNavigator,
    symmetric=True,
    ablation_settings=(*flight.FAMILY.ablation_settings, "visibility", "climb_cost", "recharge"),
    implicit_settings=flight.FAMILY.implicit_settings,
    count_levels=lambda settings: settings.level_count or 0,
    get_loss_penalty=losses.get_loss_penalty,
    step_metrics={"first_find": update_first_find, "stranded": losses.update_stranded},
    benchmark_settings={"levels": "test"},
    unsaturated_ids=("SearchMission-v0", "SearchMissionTeam-v0"),
    timed_shapes=((9, 13), (100, 37), (256, 256)),
)
