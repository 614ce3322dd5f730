"""The planners of the environments in which UAVs fly cell by cell."""

from baselines.episodes.progress import read_flight_progress
from baselines.families.family import Family
from baselines.families.navigator import BaseNavigator
from baselines.flight.bayes.planner import Bayes
from baselines.flight.lawnmower import Lawnmower
from baselines.flight.oracle import Oracle
from baselines.flight.pomcp.planner import Pomcp
from baselines.flight.scoring import RULES
from baselines.flight.spats import Spats
from baselines.planner import Planner, Random

PLANNERS: dict[str, type[Planner]] = {
    "random": Random,
    "lawnmower": Lawnmower,
    **RULES,
    "spats": Spats,
    "bayes": Bayes,
    "pomcp": Pomcp,
    "oracle": Oracle,
}

FAMILY = Family(
    planners=PLANNERS,
    default_planners=(
        *("random", "lawnmower", "nominal", "robust", "mbf"),
        *("forecast-mbf", "forecast-robust", "oracle"),
    ),
    slow_planners=("pomcp",),
    reference_planners=("random", "nominal", "robust", "forecast-mbf"),
    read_progress=read_flight_progress,
    navigator=BaseNavigator,
    ablation_settings=(
        *("sensor", "half_life", "prior_strength", "report_chance", "false_reports", "report_loss"),
        *("message_loss", "radio_range", "reward"),
    ),
    implicit_settings={"n_agents": 1, "launch": "together"},
    shipped_agents={
        "UncertainSearch-v0": "solo",
        "UncertainSearchTeam-v0": "team",
        "UncertainSearchTeamHard-v0": "hard-team",
        "UncertainSearchCentral-v0": "team",
    },
    view_per_vehicle=True,
    raw_observation="raw",
    has_flying_view=True,
    symmetric=True,
    unsaturated_ids=("UncertainSearchTeamHard-v0",),
)
