"""Planners for the ActiveSearch environments."""

from baselines.episodes.progress import read_recovery_progress
from baselines.episodes.step_metrics import update_first_recovery
from baselines.families.family import Family
from baselines.planner import Random
from baselines.recovery.bayes import Bayes
from baselines.recovery.oracle import Oracle
from baselines.recovery.rsi import Rsi
from baselines.recovery.spats import Spats, Thompson
from baselines.recovery.sweep import Sweep
from search_envs.recovery.settings import MAX_TARGETS

FAMILY = Family(
    planners={
        "random": Random,
        "sweep": Sweep,
        "thompson": Thompson,
        "rsi": Rsi,
        "spats": Spats,
        "bayes": Bayes,
        "oracle": Oracle,
    },
    default_planners=("random", "sweep", "rsi", "spats", "oracle"),
    slow_planners=("bayes", "spats", "thompson"),
    reference_planners=("random", "sweep", "rsi"),
    read_progress=read_recovery_progress,
    shipped_agents={
        "ActiveSearch-v0": "rectangles",
        "ActiveSearchCamera-v0": "camera",
        "ActiveSearchTeam-v0": "turns",
    },
    get_reference_id=lambda env_id, settings: (
        "ActiveSearchCamera-v0" if settings.sensor == "camera" else env_id
    ),
    reward_settings=("travel_cost",),
    get_final_observation=lambda task: task.observe_pooled(task.all_rows),
    score_estimates=lambda task, rows, estimates: {"recovered": task.is_recovered(rows, estimates)},
    ablation_settings=(
        *("sensor", "amplitude", "speed", "travel_cost", "duration_spread"),
        *("message_loss", "message_delay", "announce"),
    ),
    implicit_settings={"n_agents": 1},
    encode_initial_state=lambda task: task.worlds.maps != 0,
    # No `first_find`: a target counts as found by the estimate, so an early guess would qualify.
    step_metrics={"first_recovery": update_first_recovery},
    ranking_metric="first_recovery",
    # The number of rectangles is quadratic in the number of cells, so these grids are small.
    timed_shapes=((7, 13), (20, 37)),
    planner_shape=(12, 19),
    timed_target_count=MAX_TARGETS,
)
