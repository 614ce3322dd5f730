"""The metrics that an evaluation updates at every step, since the final state lacks them."""

from collections.abc import Callable
from functools import partial

import numpy as np

from search_envs.core.task import Task
from search_envs.utils.arrays import Array

type StepMetric = Callable[[Task, int, Array], None]
"""Called with (task, step, values) after the reset (step 0) and after each step. It updates in
place `values`, float64 of shape (worlds,), which start as infinity."""

TIME_TO_EVENT_METRICS = ("first_find", "first_recovery")
"""The metrics that stay infinite if their event never happens."""
IDENTIFIER_METRICS = ("level",)
"""The metrics that identify an episode, and are never averaged."""
LOSS_METRICS = ("lost", "stranded")
"""The counts of vehicles that each incur the family's loss penalty."""
PENALIZED_RETURN = "penalized_return"
"""The name of the return less that penalty. It equals the return if no vehicle is lost."""


def update_rounds_to_find(task: Task, step: int, values: Array) -> None:
    """If `step` begins a round, add to `values` the fraction of targets that `task` has not found.

    The sum is the mean round in which a target is found. A target that is never found counts as
    one round past the last.
    """
    if step == 0:
        values[:] = 0
    if step % task.settings.n_agents == 0:
        metrics = task.metrics(task.all_rows)
        values += 1 - metrics["found"] / metrics["targets"]


def _record_first_positive(metric: str, task: Task, step: int, values: Array) -> None:
    pending = np.flatnonzero(values == np.inf)
    if len(pending):
        values[pending[task.metrics(pending)[metric] > 0]] = step


update_first_find: StepMetric = partial(_record_first_positive, "found")
"""Records the step of each world's first find."""
update_first_recovery: StepMetric = partial(_record_first_positive, "recovered_common")
"""Records the step at which each world's common estimate is first exact."""
