"""The user's SB3 callbacks, and the callback that collects the task's metrics.

A callback is an SB3 `BaseCallback` instance, or a class or function that returns one when called
without arguments. Each seed gets its own. Beside SB3's variables, `self.locals["evaluations"]`
lists the evaluations so far, each with `steps`, `mean_return` and `metrics`. A callback that
returns False leaves an unfinished run, which can be evaluated and resumed. A run directory does not
record callbacks, so name them again to resume with them.
"""

import copy
import inspect
from collections.abc import Sequence
from typing import Any, override

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback

from baselines.storage.wrapper_names import format_wrapper_name
from search_envs.config.checks import raise_invalid_value
from train.evaluations import compute_metric_means
from train.user_code import import_object

_EXPECTED_CALLBACK = "an SB3 BaseCallback, or a class or function that makes one without arguments"


class MetricsCollector(BaseCallback):
    """Collects the task's metrics, such as `found`, from the infos of ended episodes."""

    def __init__(self) -> None:
        super().__init__()
        self._columns: dict[str, list[Any]] = {}

    @override
    def _on_training_start(self) -> None:
        task = self.training_env.get_attr("task", 0)[0]
        metrics = task.metrics(task.all_rows[:1])
        self._columns = {name: [] for name in metrics if metrics[name].dtype.kind in "biuf"}

    @override
    def _on_step(self) -> bool:
        if ended := self.locals["dones"].nonzero()[0].tolist():
            infos = list(map(self.locals["infos"].__getitem__, ended))
            for name, values in self._columns.items():
                values += [info[name] for info in infos if name in info]
        return True

    def pop_means(self) -> dict[str, float]:
        """Return each metric's mean over the episodes that ended since the previous call."""
        columns = {name: np.array(values, np.float64) for name, values in self._columns.items()}
        self._columns = {name: [] for name in columns}
        return compute_metric_means(columns)


def validate_callbacks(callbacks: Sequence[Any]) -> None:
    """Import `callbacks` without calling them; raise `ValueError` if one cannot be a callback."""
    for value in callbacks:
        callback = import_object(value)
        if isinstance(callback, BaseCallback):
            continue
        try:
            inspect.signature(callback).bind()
        except TypeError as error:
            name = format_wrapper_name(value)
            raise ValueError(f"callback {name} must be {_EXPECTED_CALLBACK}: {error}") from None
        if isinstance(callback, type) and not issubclass(callback, BaseCallback):
            raise_invalid_value("callback", _EXPECTED_CALLBACK, callback)


def make_callbacks(callbacks: Sequence[Any], copy_instances: bool) -> list[BaseCallback]:
    """Make the user's callbacks for one run.

    Args:
        callbacks: Instances, callables that return one, or the "module:attribute" names of either.
        copy_instances: Whether an instance is copied, so that several runs share no state.

    Returns:
        The instances.

    Raises:
        ValueError: If a callable returns anything else.
    """
    instances = []
    for callback in map(import_object, callbacks):
        if isinstance(callback, BaseCallback):
            instances.append(copy.deepcopy(callback) if copy_instances else callback)
        elif isinstance(instance := callback(), BaseCallback):
            instances.append(instance)
        else:
            name = f"the result of {format_wrapper_name(callback)}"
            raise_invalid_value(name, "an SB3 BaseCallback", instance)
    return instances
