"""The variants of an env: the settings, other than its defaults, that the leaderboard evaluates.

A variant is "" for the benchmark's settings, a name in `UNSEEN_VARIANTS`, or one "KEY=VALUE".
"""

from typing import Any

import numpy as np

from baselines.families.family import get_family
from baselines.policies.spec import parse_value
from search_envs.core.resolver import resolve_settings
from search_envs.utils.arrays import Array

SHIFTED_ENVS = ("SearchMission-v0", "SearchMissionTeam-v0")
"""The ids on which the shipped agents are also evaluated under `SHIFTED_VARIANTS`."""
SHIFTED_PLANNERS = ("random", "lawnmower", "robust", "bayes")
SHIFTED_VARIANTS = {
    "levels=test-forest": "mostly dense cover, with clearings",
    "levels=test-obstacles": "no-fly walls and dead ends",
    "levels=test-misleading": "every last known position is wrong",
}
"""Descriptions of the level sets that training never draws from, by variant."""

UNSEEN_ENVS = ("UncertainSearch-v0", "UncertainSearchTeam-v0")
"""The ids on which the shipped agents are also evaluated under `UNSEEN_VARIANTS`."""
UNSEEN_PLANNERS = ("bayes", "nominal", "random", "oracle")
UNSEEN_VARIANTS = {
    "larger grid": "each side and the horizon are twice as long",
    "fewer targets": "a third as many",
    "more targets": "three times as many",
    "faster targets": "`stay_weight` is 2",
    "worse sensor": "detection is 0.7, 0.6, 0.5 and false alarms are 0.1, 0.15, 0.2",
    "wrong prior": "the map peaks in the north-west, and the targets start around the south-east",
}
"""Descriptions of the settings that the agents were not trained on, by name."""


def get_overrides(env_id: str, variant: str) -> dict[str, Any]:
    """Return the settings in which `variant` differs from the defaults of `env_id`."""
    overrides = dict(get_family(env_id).benchmark_settings)
    if variant in UNSEEN_VARIANTS:
        return overrides | _make_unseen_overrides(env_id)[variant]
    name, _, text = variant.partition("=")
    return overrides | {name: parse_value(text)} if variant else overrides


def _make_unseen_overrides(env_id: str) -> dict[str, dict[str, Any]]:
    defaults: Any = resolve_settings(env_id, {})
    rows, columns = defaults.shape
    return {
        "larger grid": {"shape": (2 * rows, 2 * columns), "horizon": 2 * defaults.horizon},
        "fewer targets": {"n_targets": [count // 3 for count in defaults.n_targets]},
        "more targets": {"n_targets": [count * 3 for count in defaults.n_targets]},
        "faster targets": {"stay_weight": 2},
        "worse sensor": {"sensor": {"detection": (0.7, 0.6, 0.5), "false_alarm": (0.1, 0.15, 0.2)}},
        "wrong prior": {
            "prior_map": _make_gaussian_map(defaults.shape, 0.25),
            "truth": {"prior_map": _make_gaussian_map(defaults.shape, 0.75)},
        },
    }


def _make_gaussian_map(shape: tuple[int, int], center: float) -> Array:
    """Return a Gaussian at the fraction `center` of the diagonal; sigma is a quarter of a side."""
    row_z, column_z = (((np.arange(side) + 0.5) / side - center) / 0.25 for side in shape)
    return np.asarray(np.exp(-(row_z[:, np.newaxis] ** 2 + column_z**2) / 2))
