"""User-defined tasks: registration, and use through every interface."""

import runpy
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import gymnasium as gym
import numpy as np
import pettingzoo
import pytest
from gymnasium import spaces
from numpy.testing import assert_equal
from scipy import stats
from walk_task import Walk

import search_envs
from baselines import evaluate
from search_envs import Settings, register, setting
from search_envs.checker.scripted_env import ScriptedEnv
from search_envs.config.checks import validate_bool, whole
from search_envs.core import registry
from search_envs.core.operations import seed_worlds
from search_envs.flight.settings import HardTeamSettings, SoloSettings
from search_envs.flight.task import SoloFlight, TeamFlight

EXAMPLE = Path(__file__).parents[2] / "examples" / "numpy_task.py"

pytestmark = pytest.mark.usefixtures("temporary_registry")


class Pair(Walk):
    has_masks = True

    def __init__(self, env_id, settings, num_worlds):
        super().__init__(env_id, settings, num_worlds)
        self.declare_actions(spaces.Discrete(3), team_size=2)

    def advance(self, rows, actions):
        super().advance(rows, actions[:, 0])
        return actions, False

    def observe(self, rows):
        return np.stack([self.position[rows], -self.position[rows]], axis=1)

    def action_masks(self, rows):
        return self.observe(rows) > self.moves

    def step_infos(self):
        return {"cost": self.steps[:, np.newaxis] * [1.0, 2.0], "clock": self.steps}


def test_numpy_example_runs(capsys):
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    assert 0.6 < float(capsys.readouterr().out.split()[4]) <= 1


def test_numpy_task_works_in_every_interface():
    register("Mine-v0", task=Walk)
    assert (
        registry.get_registration("Mine-v0").family
        is registry.get_registration("Mine-v0").parent
        is None
    )
    assert registry.get_registration("Mine-v0").summary == "Drift along a line."
    search_envs.check_task("Mine-v0")
    first, _ = gym.make("Mine-v0").reset(seed=4)
    assert_equal(gym.make_vec("Mine-v0", 3, variants=[{}, {}]).reset(seed=4)[0][0], first)
    env = search_envs.make_sb3("Mine-v0", 3)
    env.seed(4)
    assert_equal(env.reset()[0], first)


def test_numpy_team_reports_masks_and_infos_in_every_interface():
    register("Mine-v0", task=Pair, api="parallel")
    search_envs.check_task("Mine-v0")
    team, turns = search_envs.parallel_env("Mine-v0"), search_envs.env("Mine-v0")
    arrays, rows = search_envs.make_team_vec("Mine-v0", 3), search_envs.make_sb3("Mine-v0", 3)
    assert set(team.reset(seed=1)[1]["uav_0"]) == {"cost", "clock", "action_mask"}
    turns.reset(seed=1)
    arrays.reset(seed=1)
    rows.seed(1)
    rows.reset()
    views, rewards, *_, infos = team.step({"uav_0": 1, "uav_1": 2})
    mask = (views["uav_1"] > [-1, 0, 1]).astype(np.int8)
    assert_equal(infos["uav_1"], {"cost": 2.0, "clock": 1, "action_mask": mask})
    turns.step(1)
    turns.step(2)
    assert_equal((turns.rewards, turns.infos), (rewards, infos))
    batched = arrays.step(np.tile([1, 2], (3, 1)))[-1]
    assert_equal((batched["cost"][0], batched["action_mask"][0, 1]), ([1, 2], mask))
    assert rows.step(np.tile([1, 2], 3))[-1][1] == {"cost": 2.0, "clock": 1}
    assert_equal(rows.action_masks()[1], mask)


def test_numpy_team_follows_turn_order():
    @dataclass(frozen=True, kw_only=True, eq=False)
    class Three(Settings):
        n_agents: int = setting(3, whole(1, 9), "how many take turns")

    class Relay(Walk):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.turn = np.zeros(self.num_worlds, int)

        def observe(self, rows, agent=None):
            self.turn[rows] = self.steps[rows] // 2 % 3
            observer = self.turn[rows] if agent is None else agent
            return self.position[rows] + np.float32(observer).reshape(-1, 1)

    register("Mine-v0", task=Relay, settings=Three, api="aec")
    search_envs.check_task("Mine-v0")
    env, order = search_envs.env("Mine-v0"), []
    env.reset(seed=0)
    assert env.observe("uav_2") == pytest.approx(env.observe("uav_0") + 2)
    for agent in env.agent_iter(6):
        order.append(agent[-1])
        env.step(1)
    assert "".join(order) == "001122"


def test_lookup_table_of_batch_length_is_not_inferred_as_state():
    register("Mine-v0", task=Walk)
    envs = gym.make_vec("Mine-v0", 3)
    envs.reset(seed=0)
    envs.restore(envs.snapshot(rows=2))
    assert envs.task.moves.tolist() == [-1, 0, 1]
    assert len(np.unique(envs.observe())) == 1


def test_numpy_task_samples_match_their_distributions():
    task = Walk("Mine-v0", Settings(), 500)
    seed_worlds(task, 0)
    task.reset(rows := task.all_rows)
    assert stats.kstest(task.uniform(rows, 2, 4).ravel(), stats.uniform.cdf).pvalue > 0.01
    assert stats.kstest(task.normal(rows, 8).ravel(), stats.norm.cdf).pvalue > 0.01
    assert stats.chisquare(np.bincount(task.integers(rows, 5, 8).ravel())).pvalue > 0.01
    assert abs(np.corrcoef(task.uniform(rows), task.uniform(rows))[0, 1]) < 0.15


def test_subclass_of_built_in_task_inherits_registration():
    @dataclass(frozen=True, kw_only=True, eq=False)
    class Mine(HardTeamSettings):
        night: bool = setting(False, validate_bool, "whether it is dark")

    class Night(TeamFlight):
        pass

    register("Mine-v0", task=Night, settings=Mine)
    registration = registry.get_registration("Mine-v0")
    assert (registration.api, registration.family) == ("parallel", "flight")
    assert registration.parent == "UncertainSearchTeamHard-v0"
    assert_equal(
        ScriptedEnv("Mine-v0", night=True).run_episode(0),
        ScriptedEnv(registration.parent).run_episode(0),
    )
    register("Mine-v0", task=SoloFlight)  # again, as a notebook's cell does
    assert registry.get_registration("Mine-v0").settings_class is SoloSettings
    assert "Mine-v0" not in pettingzoo.parallel_registry
    assert_equal(
        ScriptedEnv("Mine-v0").run_episode(0), ScriptedEnv("UncertainSearch-v0").run_episode(0)
    )


class Undecorated(Settings):
    night: bool = setting(False, validate_bool, "whether it is dark")


@dataclass(frozen=True, kw_only=True, eq=False)
class Unchecked(Settings):
    night: bool = False


@pytest.mark.parametrize(
    ("env_id", "arguments", "message"),
    [
        ("UncertainSearch-v0", {}, "built in"),
        ("CartPole-v1", {}, "another package"),
        ("Mine", {}, "a name and a version"),
        ("Mine-v0", {"task": dict}, "subclass of search_envs.Task"),
        ("Mine-v0", {"api": "team"}, "api must be"),
        ("Mine-v0", {"settings": Undecorated}, "needs @dataclass"),
        ("Mine-v0", {"settings": Unchecked}, "search_envs.setting"),
        ("Mine-v0", {"task": SoloFlight, "settings": Settings}, "subclass of .*SoloSettings"),
    ],
)
def test_invalid_registration_is_rejected(env_id, arguments, message):
    before = dict(search_envs.ENVS)
    with pytest.raises(ValueError, match=message):
        register(env_id, **{"task": Walk} | arguments)
    assert before == search_envs.ENVS


def test_team_registered_without_api_raises_type_error():
    register("Mine-v0", task=Pair)
    with pytest.raises(TypeError, match="api='parallel'"):
        gym.make("Mine-v0")


def test_only_resolve_env_id_imports_named_module(tmp_path, monkeypatch):
    (tmp_path / "my_beacon.py").write_bytes(EXAMPLE.read_bytes())
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [item for item in sys.path if item])
    with pytest.raises(ValueError, match="no environment"):
        registry.get_registration("my_beacon:Beacon-v0")
    assert "my_beacon" not in sys.modules
    assert registry.resolve_env_id("my_beacon:Beacon-v0") == "Beacon-v0"
    del sys.modules["my_beacon"]
    with pytest.raises(ValueError, match="cannot import 'no_beacon'"):
        registry.resolve_env_id("no_beacon:Beacon-v0")


NOTEBOOK = """
import sys
import search_envs
assert not {"numba", "scipy", "torch"} & set(sys.modules)

import gymnasium as gym, joblib, numpy as np
from search_envs.core.factory import make_task
from search_envs.core.registry import get_registration
exec(open(sys.argv[1]).read().split("def follow")[0])

spawned = gym.make_vec("Beacon-v0", 1, "async", {"context": "spawn"}, length=7)
np.testing.assert_equal(spawned.reset(seed=3), gym.make_vec("Beacon-v0", length=7).reset(seed=3))
spawned.close()
steps = joblib.delayed(lambda sent: make_task(sent.id, 1, {"length": 7}).max_steps)
assert joblib.Parallel(2)([steps(get_registration("Beacon-v0"))]) == [7]
"""


def test_task_defined_in_main_is_sent_to_workers():
    """With -c, as in a notebook, a worker has no main module to import again."""
    subprocess.run([sys.executable, "-c", NOTEBOOK, EXAMPLE], check=True)


@pytest.mark.parametrize("name", ["return", "length"])
def test_reserved_metric_name_is_rejected(name):
    class ReservedMetric(Walk):
        def metrics(self, rows):
            return {name: self.steps[rows]}

    register("Mine-v0", task=ReservedMetric)
    with pytest.raises(ValueError, match=f"'{name}'"):
        evaluate("random", "Mine-v0", 2, workers=1)
    with pytest.raises(AssertionError, match=f"'{name}'"):
        search_envs.check_task("Mine-v0")


def test_direct_task_subclass_gets_inferred_snapshots():
    class Counter(search_envs.Task):
        max_steps = 5

        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.observation_space = spaces.Box(0, 9, (1,), np.int64)
            self.declare_actions(spaces.Discrete(2))
            self.total = np.zeros((self.num_worlds, 1), np.int64)

        def reset(self, rows, options=None):
            self.total[rows], self.done[rows] = 0, False
            return self.observe(rows)

        def step(self):
            self.total[:, 0] += self.actions
            return self.observe(self.all_rows)

        def observe(self, rows):
            return self.total[rows]

    register("Mine-v0", task=Counter)
    envs = gym.make_vec("Mine-v0", 2, variants=[{}, {}])
    envs.reset(seed=0)
    envs.step([0, 1])
    envs.restore(envs.snapshot(rows=1))
    assert envs.step([1, 0])[0].tolist() == [[2], [1]]


def test_constructor_without_super_call_names_the_missing_step():
    class Uninitialized(Walk):
        def __init__(self, *arguments):
            pass

    register("Mine-v0", task=Uninitialized)
    with pytest.raises(TypeError, match=r"must call super\(\)\.__init__"):
        gym.make("Mine-v0")
