"""Planners for `SearchAllocation-v0`."""

from baselines.allocation import rules
from baselines.allocation.allocator import Oracle, RandomAllocator
from baselines.allocation.bayes import Bayes
from baselines.allocation.spats import Spats
from baselines.episodes.progress import read_allocation_progress
from baselines.episodes.step_metrics import update_first_find, update_rounds_to_find
from baselines.families.family import Family
from search_envs.allocation.observations import get_action_masks

FAMILY = Family(
    planners={
        "random": RandomAllocator,
        "nominal": rules.Nominal,
        "worst-case": rules.WorstCase,
        "robust": rules.Robust,
        "budget": rules.Budget,
        "mbf": rules.Mbf,
        "forecast-mbf": rules.ForecastMbf,
        "forecast-robust": rules.ForecastRobust,
        "spats": Spats,
        "bayes": Bayes,
        "oracle": Oracle,
    },
    default_planners=(
        *("random", "nominal", "robust", "mbf", "forecast-mbf", "forecast-robust"),
        *("worst-case", "budget", "oracle"),
    ),
    reference_planners=("random", "nominal", "robust"),
    read_progress=read_allocation_progress,
    shipped_agents={"SearchAllocation-v0": "allocation"},
    reward_settings=("travel_cost",),
    ablation_settings=(
        *("sensor", "half_life", "prior_strength", "prior_noise", "survey_looks"),
        "travel_cost",
    ),
    read_action_masks=get_action_masks,
    get_turns=lambda task: task.get_turns(),
    step_metrics={"first_find": update_first_find, "rounds_to_find": update_rounds_to_find},
    ranking_metric="rounds_to_find",
)
