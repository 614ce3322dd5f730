import math
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest

import search_envs
from search_envs.core.resolver import resolve_settings


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"horizn": 5}, "no setting 'horizn'. Did you mean 'horizon'"),
        ({"n_agents": 2}, "no setting 'n_agents'"),
        ({"message_loss": 0.5}, "no setting 'message_loss'"),
        ({"shape": 16}, r"shape must be \(rows, columns\)"),
        ({"shape": (0, 4)}, "rows in shape must be an integer from 1 to 2,048"),
        ({"shape": (4, 10**9)}, "columns in shape"),
        ({"n_targets": 0}, "n_targets must be"),
        ({"n_targets": (5, 2)}, "in that order"),
        ({"horizon": 2.5}, "horizon must be an integer"),
        ({"horizon": True}, "horizon must be an integer"),
        ({"stay_weight": 0}, "stay_weight must be a number above 0"),
        ({"stay_weight": math.nan}, "stay_weight must be"),
        ({"observation": "pixels"}, "'view' or 'full'"),
        ({"sensor": {"detecton": (1,)}}, "Did you mean 'detection'"),
        ({"sensor": {"detection": (0.9,)}}, "per distance"),
        ({"sensor": {"detection": (0.1, 0.1, 0.05)}}, "at least false_alarm"),
        ({"sensor": {"detection": (1.5, 1, 1)}}, r"detection\[0\]"),
        ({"sensor": [{}, {}]}, "2 sensors for 1 vehicles"),
    ],
)
def test_invalid_setting_is_named_in_error(settings, message):
    with pytest.raises(ValueError, match=message):
        gym.make("UncertainSearch-v0", **settings)


def test_batch_over_memory_limit_is_rejected():
    with pytest.raises(ValueError, match="limit is 8 GiB"):
        gym.make_vec("UncertainSearch-v0", 10_000, shape=(2000, 2000))


@pytest.mark.parametrize("action", [5, -1, 1.0, "0", None, True, [1], np.array([1, 2]), 2**70])
def test_invalid_action_is_rejected(action):
    env = gym.make("UncertainSearch-v0")
    env.reset()
    with pytest.raises(ValueError, match=r"action must be .*Discrete\(5\)"):
        env.step(action)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"agent": []}, "Did you mean 'agents'"),
        ({"agents": [(0, 0)]}, r"\(row, column, heading\)"),
        ({"agents": [(0, 0, 0), (1, 1, 1)]}, "a list of length 1"),
        ({"agents": [(5, 0, 0)]}, "inside the 5×9 grid"),
        ({"agents": [(1, 1, 0)]}, "no_fly"),
        ({"targets": []}, "a list of length 1 to"),
        ({"targets": [(0, -1)]}, r"column in targets\[0\]"),
        ({"targets": [(2, 2)]}, "blocked"),
    ],
)
def test_invalid_reset_option_is_rejected_without_side_effects(options, message):
    settings = {"shape": (5, 9), "no_fly": [(1, 1)], "blocked": [(2, 2)]}
    env, reference_env = (gym.make("UncertainSearch-v0", **settings) for _ in range(2))
    env.reset(seed=1)
    reference_env.reset(seed=1)
    with pytest.raises(ValueError, match=message):
        env.reset(seed=2, options=options)
    np.testing.assert_array_equal(env.step(0)[0], reference_env.step(0)[0])
    np.testing.assert_array_equal(env.reset()[0], reference_env.reset()[0])


def test_targets_option_can_exceed_n_targets():
    env = gym.make("UncertainSearch-v0", n_targets=1, stay_weight=math.inf)
    env.reset(seed=0)
    env.step(0)
    env.reset(options={"agents": [(1, 0, 0)], "targets": [(0, 0)] * 50})
    _, reward, ended, _, info = env.step(0)
    assert (reward, ended) == (50, True)
    assert info == {"found": 50, "targets": 50, "is_success": True}


def test_without_secrets_hides_n_targets_and_truth():
    public = resolve_settings("UncertainSearch-v0", {"truth": {"stay_weight": 1}}).without_secrets()
    assert (public.n_targets, public.truth, public.stay_weight) == (None, None, 10)


def test_make_team_vec_rejects_single_agent_id():
    with pytest.raises(ValueError, match=r"gym\.make"):
        search_envs.make_team_vec("UncertainSearch-v0")


def test_stepping_env_does_not_import_optional_libraries():
    script = (
        "import sys, gymnasium; env = gymnasium.make('search_envs:UncertainSearch-v0');"
        "env.reset(); env.step(0); assert not {'torch', 'matplotlib', 'PIL'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


def test_report_loss_requires_reports():
    hard, mapped = "UncertainSearchTeamHard-v0", {"prior_map": np.ones((8, 8))}
    assert resolve_settings(hard, mapped).report_loss == 0
    assert resolve_settings(hard, mapped | {"report_chance": 0.5}).report_loss == 0.5
    with pytest.raises(ValueError, match=r"report_loss=0\.5 has no effect"):
        resolve_settings(hard, mapped | {"report_loss": 0.5})
