"""The running statistics of wrappers such as `NormalizeReward`, as plain arrays.

Each function takes wrapper instances, innermost first, such as the `wrappers` of a batched env.
A key has the form "NormalizeReward.0.return_rms.var": the wrapper's class, its index among the
wrappers of that class, the attribute that holds a `RunningMeanStd`, and its field.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from gymnasium.wrappers.utils import RunningMeanStd

from search_envs.config.checks import raise_invalid_value, require_known_names
from search_envs.utils.arrays import Array


def get_wrapper_statistics(wrappers: Iterable[Any]) -> dict[str, Array]:
    """Return copies of the means, variances and counts of `wrappers`, as float arrays by key."""
    return {key: np.array(getattr(*location)) for key, location in _locate_fields(wrappers).items()}


def set_wrapper_statistics(wrappers: Iterable[Any], statistics: Mapping[str, Array]) -> None:
    """Load statistics. Wrappers that `statistics` does not mention keep theirs.

    Args:
        wrappers: Wrapper instances, innermost first.
        statistics: The result of `get_wrapper_statistics`.

    Raises:
        ValueError: If a key matches no wrapper, or an array has another shape or an impossible
            value. Nothing is then changed.
    """
    locations = _locate_fields(wrappers)
    require_known_names(statistics, locations, "statistic", "this list of wrappers")
    arrays = {key: np.array(value) for key, value in statistics.items()}
    for key, array in arrays.items():
        shape, is_mean = np.shape(getattr(*locations[key])), key.endswith(".mean")
        is_valid = array.shape == shape and array.dtype.kind in "iuf" and np.isfinite(array).all()
        if not (is_valid and (is_mean or (array >= 0).all())):
            expected = f"finite{'' if is_mean else ', non-negative'} numbers of shape {shape}"
            raise_invalid_value(f"statistics[{key!r}]", expected, array)
    for key, array in arrays.items():
        # A NumPy scalar as the count would promote float32 means to float64.
        setattr(*locations[key], array.item() if key.endswith(".count") else array[()])


def freeze_wrapper_statistics(wrappers: Iterable[Any]) -> None:
    """Stop `wrappers` from updating their statistics, through `update_running_mean`."""
    for wrapper in wrappers:
        if hasattr(wrapper, "update_running_mean"):
            wrapper.update_running_mean = False


def _locate_fields(wrappers: Iterable[Any]) -> dict[str, tuple[RunningMeanStd, str]]:
    """Return the object and the attribute name that hold each statistic, by key."""
    locations: dict[str, tuple[RunningMeanStd, str]] = {}
    class_counts: Counter[str] = Counter()
    for wrapper in wrappers:
        class_name = type(wrapper).__name__
        locations |= {
            f"{class_name}.{class_counts[class_name]}.{attribute}.{field}": (value, field)
            for attribute, value in vars(wrapper).items()
            if isinstance(value, RunningMeanStd)
            for field in ("mean", "var", "count")
        }
        class_counts[class_name] += 1
    return locations
