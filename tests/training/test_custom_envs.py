"""Training on custom envs, under wrappers, and on variants."""

import sys
from pathlib import Path

import numpy as np
import pytest
from env_cases import unregister_user_envs
from tiny_runs import SHORT, TINY_PPO, read_layer

import baselines
from baselines.agents.run_directory import LearningCurve, RunMetadata
from train import session

WRAPPERS = """
import numpy as np
from gymnasium.spaces import Box
from gymnasium.wrappers import vector

class Bonus(vector.TransformReward):
    def __init__(self, env):
        super().__init__(env, lambda rewards: rewards + 100)

class Same(vector.TransformReward):
    def __init__(self, env):
        super().__init__(env, lambda rewards: rewards)

class FirstTen(vector.TransformObservation):
    def __init__(self, env):
        spaces = [Box(-np.inf, np.inf, shape) for shape in ((env.num_envs, 10), (10,))]
        super().__init__(env, lambda views: views[:, :10], *spaces)
"""
TASK = """
import numpy as np
from gymnasium import spaces
import search_envs
from search_envs.flight.task import TeamFlight

class Parity(search_envs.Task):
    max_steps = 1
    observation_space = spaces.Box(0, 1, (1,))

    def __init__(self, env_id, settings, num_worlds):
        super().__init__(env_id, settings, num_worlds)
        self.declare_actions(spaces.Discrete(2))
        self.bits = self.all_rows % 2

    def reset(self, rows, options=None):
        self.done[rows] = False
        return self.observe(rows)

    def step(self):
        self.rewards[:] = (self.actions == self.bits) & ~self.done
        self.done[:] = True
        return self.observe(self.all_rows)

    def observe(self, rows):
        return self.bits[rows, None].astype(np.float32)

class Team(TeamFlight):
    pass

search_envs.register("Parity-v0", task=Parity)
search_envs.register("MyTeam-v0", task=Team)
"""
QUICK = "--hyper learning_rate=0.03 --hyper gamma=0 --steps 2048"
STAGES = """
[[stage]]
variants = [{ horizon = 2 }]
[[stage]]
start = 256
variants = [{ horizon = 4, shape = [24, 24] }, { horizon = 4, prior_map = "map.csv" }]
"""


def unload_user_code():
    for module in ("my_wrappers", "my_task"):
        sys.modules.pop(module, None)
    unregister_user_envs()


@pytest.fixture(autouse=True)
def user_modules(run_command, monkeypatch):
    Path("my_wrappers.py").write_text(WRAPPERS)
    Path("my_task.py").write_text(TASK)
    Path("train.py").write_text("raise SystemExit('the wrong train')")
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    unload_user_code()


def test_custom_task_trains_in_workers_under_wrapper(run_command):
    code_options = "--env my_task:Parity-v0 --wrapper my_wrappers:Same"
    result = run_command(f"{TINY_PPO} {code_options} {QUICK} --seeds 2 --workers 2 --out a")
    assert result.exit_code == 0, result.output
    for directory in ("a/seed-0", "a/seed-1"):
        points = LearningCurve.from_directory(Path(directory)).points
        assert points[0].mean_return < 0.7 < points[-1].mean_return


def test_resume_requires_naming_custom_task(run_command, run_interrupted):
    output = run_interrupted(f"{SHORT} --env my_task:MyTeam-v0 --out a", 256)
    assert "--resume a --env my_task:MyTeam-v0" in output
    run = RunMetadata.read(Path("a"))
    assert run.settings["reward"] == "finder"  # its parent's
    assert not run.hyperparameters["symmetric"]
    unload_user_code()
    assert "name the env as 'my_task:MyTeam-v0'" in run_command("--resume a").output
    with pytest.raises(ValueError, match="name the env as"):
        baselines.evaluate("a", "UncertainSearchTeam-v0", episodes=2)
    assert "my_task" not in sys.modules
    assert "was started on MyTeam-v0" in run_command("--resume a --env my_task:Parity-v0").output
    result = run_command("--resume a --env my_task:MyTeam-v0")
    assert result.exit_code == 0 and "nominal" in result.output, result.output
    assert RunMetadata.read(Path("a")).finished


def test_custom_task_without_family_trains_and_evaluates(run_command):
    result = run_command(f"{TINY_PPO} --env my_task:Parity-v0 {QUICK} --out a")
    assert result.exit_code == 0 and "Planners: random" in result.output, result.output
    assert baselines.evaluate("a", "Parity-v0", episodes=10).returns.mean() == 1


def test_wrappers_shape_training_and_must_be_named_again(run_command, run_interrupted):
    code_options = "--wrapper my_wrappers:Bonus --wrapper my_wrappers:FirstTen"
    assert f"--resume a {code_options}" in run_interrupted(f"{SHORT} {code_options} --out a", 128)
    run = RunMetadata.read(Path("a"))
    assert run.wrappers == ("my_wrappers:Bonus", "my_wrappers:FirstTen")
    assert run.network.features == 10 and not run.hyperparameters["symmetric"]
    del sys.modules["my_wrappers"]
    assert "'my_wrappers:Bonus', 'my_wrappers:FirstTen'" in run_command("--resume a").output
    with pytest.raises(ValueError, match="trained under the wrappers"):
        baselines.evaluate("a", episodes=2)
    assert "my_wrappers" not in sys.modules
    assert run_command(f"--resume a {code_options}").exit_code == 0
    assert len(baselines.evaluate("a", episodes=2, wrappers=run.wrappers).returns) == 2


def test_reward_wrapper_changes_weights_but_not_hyperparameters(run_command):
    run_command(f"{SHORT} --out plain")
    assert run_command(f"{SHORT} --wrapper my_wrappers:Bonus --out paid").exit_code == 0
    plain, shaped = (RunMetadata.read(Path(name)) for name in ("plain", "paid"))
    assert shaped.hyperparameters == plain.hyperparameters and shaped.network == plain.network
    assert LearningCurve.from_directory(Path("paid")).points[-1].mean_return > 400
    assert not np.array_equal(read_layer("plain"), read_layer("paid"))


@pytest.mark.parametrize("algorithm", ["PPO", "MAPPO"])
def test_a_curriculum_changes_the_worlds_and_resumes_in_its_stage(
    run_command, run_interrupted, monkeypatch, algorithm
):
    Path("plan").mkdir()
    Path("plan/stages.toml").write_text(STAGES)
    Path("plan/map.csv").write_text("2,7,3,1\n4,1,0,1\n5,1,1,1\n")
    lengths, add_point = {}, session.Recorder._add_point

    def record_lengths(recorder):
        lengths[recorder.steps] = {episode["l"] for episode in recorder.model.ep_info_buffer}
        add_point(recorder)

    monkeypatch.setattr(session.Recorder, "_add_point", record_lengths)
    run_interrupted(f"{TINY_PPO} --algo {algorithm} --curriculum plan/stages.toml --out a", 384)
    Path("plan/map.csv").unlink()
    assert run_command("--resume a").exit_code == 0
    assert list(lengths.values()) == [{2}] * 4 + [{2, 4}] + [{4}] * 3
    large, mapped = RunMetadata.read(Path("a")).curriculum[1].variants
    assert (large["false_reports"], mapped["shape"]) == (9, [3, 4])  # derived for each anew


@pytest.mark.parametrize("options", ["", "--env UncertainSearchTeam-v0 --algo MAPPO"])
def test_variants_partition_worlds(run_command, monkeypatch, options):
    lengths = set()

    def record_lengths(recorder):
        lengths.update(episode["l"] for episode in recorder.model.ep_info_buffer)
        return True

    monkeypatch.setattr(session.Recorder, "_on_step", record_lengths)
    variants = "--variant horizon=3 --variant 'horizon=5 stay_weight=2'"
    result = run_command(f"{TINY_PPO} {options} {variants} --out a")
    assert result.exit_code == 0, result.output
    assert lengths == {3, 5} and "Planners" not in result.output


@pytest.mark.parametrize(
    ("options", "stages", "message"),
    [
        ("--variant horizn=3", "", "Did you mean 'horizon'"),
        ("--variant horizon", "", "--variant takes KEY=VALUE"),
        ("--variant horizon=3 --variant observation=raw", "", "space"),
        ("--variant horizon=3 --hyper teacher=nominal", "", "use no teacher"),
        ("--variant horizon=3 --curriculum c.toml", "", "mutually exclusive"),
        ("--curriculum c.toml", "[[stage]]\nstart = 5\nvariants = [{}]", "must start at 0"),
        ("--curriculum c.toml", "[[stage]]\nvariant = [{}]", "no entry stage[0].variants"),
        (
            "--curriculum c.toml --steps 200",
            STAGES.replace('prior_map = "map.csv"', "stay_weight = 2"),
            "would never begin",
        ),
        ("--wrapper os:sep", "", "a Gymnasium vector wrapper"),
        ("--wrapper absent:Wrapper", "", "No module named 'absent'"),
        ("--env absent:Mine-v0", "", "No module named 'absent'"),
    ],
)
def test_invalid_option_is_reported_before_training(run_command, options, stages, message):
    Path("c.toml").write_text(stages)
    result = run_command(options)
    assert result.exit_code == 1 and message in result.output
    assert not Path("runs").exists()
