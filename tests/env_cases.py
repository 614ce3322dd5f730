"""Ids, settings and helpers for the tests that cover every built-in id."""

import math

import gymnasium as gym
import numpy as np
import pytest

import search_envs
from search_envs.core.built_in_ids import BUILT_IN_ENVS
from search_envs.core.registration import list_library_registries

REGISTRATIONS = {registration.id: registration for registration in BUILT_IN_ENVS}
GYMNASIUM = [
    name for name, registration in REGISTRATIONS.items() if registration.api == "gymnasium"
]
PETTINGZOO = [name for name in REGISTRATIONS if name not in GYMNASIUM]
PARALLEL = [name for name, registration in REGISTRATIONS.items() if registration.api == "parallel"]
VECTOR = GYMNASIUM + PARALLEL
parametrize_all_ids = pytest.mark.parametrize("env_id", REGISTRATIONS)

PERFECT_SENSOR = {"footprint": "square", "detection": (1,) * 4, "false_alarm": (0,) * 4}
FAMILIES = {
    "flight": {
        "short": {"shape": (3, 5), "n_targets": (1, 3), "horizon": 9},
        "twelve_steps": {"horizon": 12},
        "variants": [{"shape": (4, 3)}, {"stay_weight": 2, "horizon": 5}, {"n_targets": 7}],
        "extreme": [
            {"shape": (1, 1)},
            {
                "shape": (2, 33),
                "horizon": 400,
                "n_targets": 500,
                "stay_weight": 1e-9,
                "sensor": PERFECT_SENSOR,
            },
            {"shape": (9, 1), "horizon": 400, "stay_weight": math.inf, "false_reports": 5000},
        ],
    },
    "mission": {
        "short": {"shape": (8, 10), "n_targets": (1, 3), "horizon": 9},
        "twelve_steps": {"horizon": 12},
        "variants": [{"shape": (9, 8)}, {"stay_weight": 2, "horizon": 5}, {"battery": 4}],
        "extreme": [{"shape": (8, 33), "horizon": 400, "battery": 400, "n_targets": 500}],
    },
    "allocation": {
        "short": {"shape": (3, 5), "n_targets": 2, "n_agents": 3, "rounds": 3},
        "twelve_steps": {"n_agents": 3, "rounds": 4},
        "variants": [{"travel_cost": 0.1}, {"stay_weight": 2, "rounds": 2}, {"n_targets": 7}],
        "extreme": [{"shape": (1, 40), "n_targets": 40, "n_agents": 1, "rounds": 200}],
    },
    "recovery": {
        "short": {"shape": (3, 5), "n_targets": 2, "budget": 9},
        "twelve_steps": {"budget": 12},
        "variants": [{"n_targets": 1}, {"budget": 5}, {"n_targets": 4}],
        "extreme": [{"shape": (1, 7), "n_targets": 6, "budget": 200}],
    },
}
FAMILIES["memory"] = FAMILIES["relay"] = FAMILIES["flight"] | {
    "extreme": [*FAMILIES["flight"]["extreme"][:2], {"shape": (9, 1), "stay_weight": math.inf}]
}


def get_case(env_id, name):
    return FAMILIES[REGISTRATIONS[env_id].family][name]


def get_short_settings(env_id):
    """Return settings under which episodes are short and, where possible, of unequal length."""
    return get_case(env_id, "short")


def make_vec(env_id, num_envs, **settings):
    make = search_envs.make_team_vec if env_id in PARALLEL else gym.make_vec
    return make(env_id, num_envs, **settings)


def make_sb3_actions(env, step):
    limits = env.task.action_limits.astype(int)
    return np.random.default_rng(step).integers(limits, size=(env.num_envs, *limits.shape))


def step_sb3(env, steps):
    """Take a scripted step for each of `steps`; return the results without wall-clock times."""
    results = [env.step(make_sb3_actions(env, step)) for step in steps]
    for info in (info for result in results for info in result[3]):
        info.get("episode", {}).pop("t", None)
    return results


def unregister_user_envs():
    """Leave only the built-in ids, as in a new process."""
    for env_id in search_envs.ENVS.keys() - REGISTRATIONS.keys():
        for registry in (search_envs.ENVS, *list_library_registries()):
            registry.pop(env_id, None)
