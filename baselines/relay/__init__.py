"""The planners of the environment in which scouts guide rescuers by radio."""

from baselines import flight
from baselines.episodes.progress import read_flight_progress
from baselines.families.family import Family
from baselines.planner import Random
from baselines.relay import rescuing
from baselines.relay.bayes import Bayes

FAMILY = Family(
    planners={
        "random": Random,
        "lawnmower": rescuing.UNCOORDINATED["lawnmower"],
        **rescuing.COORDINATED,
        "bayes": Bayes,
        "oracle": rescuing.UNCOORDINATED["oracle"],
    },
    default_planners=("random", "lawnmower", "nominal", "bayes", "oracle"),
    slow_planners=("worst-case", "robust", "mbf", "forecast-mbf", "forecast-robust", "spats"),
    reference_planners=("random", "lawnmower", "nominal"),
    has_flying_view=True,
    symmetric=True,
    read_progress=read_flight_progress,
    ablation_settings=(
        *flight.FAMILY.ablation_settings,
        *("n_scouts", "collisions", "packet_size", "symbols"),
    ),
    shipped_agents={"UncertainSearchRelay-v0": "relay"},
    unsaturated_ids=("UncertainSearchRelay-v0",),
)
