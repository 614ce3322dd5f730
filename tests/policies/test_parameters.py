"""A parameter that is declared inactive must have no effect."""

import numpy as np
import pytest

from baselines.policies import catalog
from baselines.rollout import Rollout
from search_envs.core.resolver import resolve_settings

FLIGHT = {"shape": (9, 13), "horizon": 12}
RECOVERY = {"shape": (4, 6), "n_targets": 2, "budget": 6}


def list_actions(name, env_id, settings, parameters):
    rollout = Rollout.of(name, env_id, range(3), seed=1, parameters=parameters, **settings)
    return np.array([rollout.task.actions.copy() for _ in rollout])


@pytest.mark.parametrize(
    ("env_id", "settings", "expected_names"),
    [
        ("UncertainSearch-v0", FLIGHT, {"spacing", "detour", "patience", "courtesy"}),
        ("UncertainSearchCentral-v0", FLIGHT, {"patience"}),
        ("UncertainSearchTeam-v0", FLIGHT, {"spacing", "detour"}),
        ("SearchAllocation-v0", {"rounds": 2}, {"travel_weight"}),
        ("ActiveSearch-v0", RECOVERY, {"haste", "hash_ties"}),
        ("ActiveSearchCamera-v0", RECOVERY, {"hash_ties", "particles", "expected_targets"}),
        (
            "ActiveSearchCamera-v0",
            RECOVERY | {"speed": "inf"},
            {"haste", "hash_ties", "particles", "expected_targets"},
        ),
    ],
)
def test_inactive_parameters_are_refused_and_have_no_effect(
    env_id, settings, expected_names, monkeypatch
):
    parsed = resolve_settings(env_id, settings)
    planners = catalog.list_planners(env_id, parsed)
    inactive = {name: planner.get_inactive_parameters(parsed) for name, planner in planners.items()}
    assert set().union(*inactive.values()) == expected_names
    for name in filter(inactive.get, inactive):
        changed = {key: {"courtesy": 0, "hash_ties": False}.get(key, 20) for key in inactive[name]}
        with pytest.raises(ValueError, match="does nothing"):
            list_actions(name, env_id, settings, changed)
        default_actions = list_actions(name, env_id, settings, {})
        monkeypatch.setattr(planners[name], "get_inactive_parameters", lambda *_: {})
        assert np.array_equal(list_actions(name, env_id, settings, changed), default_actions), name
